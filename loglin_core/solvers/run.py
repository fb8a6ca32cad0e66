"""Runs one named solver on an objective, until its stopping rule says so."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from loglin_core._native import engine
from loglin_core.solvers import descent, lbfgs, newton
from loglin_core.solvers.likelihood import ColumnRates, ExampleSum, Likelihood
from loglin_core.solvers.monitor import Monitor
from loglin_core.solvers.objective import Objective, Precision
from loglin_core.solvers.sharded import ShardedLikelihood
from loglin_core.solvers.sharded_sdca import sharded_sdca
from loglin_core.solvers.stopping import Check, Iterate, StoppingRule, check_optimum
from loglin_core.support import checks
from loglin_core.support.arrays import Floats

SINGLE_WORK = 5e7  # the multiply-adds of an evaluation from which float32 repays its set-up
SCALING = ("gis", "iis")
STOCHASTIC = ("sgd", "dual", "margin")  # "dual" is SDCA, and "margin" the SVM's dual solver
_IN_SINGLE = ("lbfgs", "owlqn", "dual")
# The least that each solver holds for a weight, with its result. The others take more than 64.
_BYTES_PER_WEIGHT = {"dual": 16, "margin": 16, "perceptron": 16, "sgd": 16, "gis": 32, "iis": 32}
_IN_PYTHON: dict[str, Callable[[Objective, Floats], Iterator[Iterate]]] = {
    "gd": partial(descent.first_order, conjugate=False),
    "cg": partial(descent.first_order, conjugate=True),
    "newton-cg": newton.truncated_newton,
    "newton": newton.newton,
}


class Solution(NamedTuple):
    """Where a solver ended, and where the next one starts. `value` is NaN until it is known."""

    weights: Floats
    value: float = math.nan
    converged: bool = False
    stalled: bool = False

    def evaluated(self, objective: Objective) -> "Solution":
        """Fill in the value, if no solver has taken a step."""
        is_known = not math.isnan(self.value)
        return self if is_known else self._replace(value=objective.value_at(self.weights))


def why_unsuitable(solver: str, objective: Objective) -> str:
    """Say why a solver cannot minimise an objective, or return "" if it can."""
    if objective.l1 and solver in ("lbfgs", "cg", "newton-cg", "gd"):
        return "needs a smooth objective, so l1 must be 0; use 'auto' or 'owlqn'"
    if solver not in SCALING + STOCHASTIC:
        return ""
    if not isinstance(objective, ExampleSum):
        return "serves conditional models only; use 'auto'"
    if objective.traits.remote and solver in ("sgd", "margin"):
        return "visits one example at a time, so it cannot run on a cluster; use 'auto'"
    if objective.traits.can_be_infinite:
        return "cannot keep a grammar's cycles of unary rules from diverging; use 'auto'"
    if solver in ("dual", "margin") and objective.l2 < 1e-100:
        return "needs l2 > 0; use 'auto'"
    if solver == "dual" and not objective.traits.convex:
        return "needs fully observed labels; use 'auto'"
    return ""


def _check_memory(objective: Objective, solver: str, precision: Precision) -> None:
    """Refuse a solver whose vectors cannot fit, before the system ends the process for them."""
    n = objective.n_weights
    n_bytes = n * _BYTES_PER_WEIGHT.get(solver, 64)
    if solver == "dual" and isinstance(objective, Likelihood):
        n_bytes = max(n_bytes, 8 * n + 4 * objective.n_dual_variables(precision))
    advice = "use fewer attributes, or pairs='observed' with MaxEnt or a tagger"
    checks.memory(n_bytes, f"solving for {n:,} weights by {solver!r}", advice)


@dataclass(frozen=True)
class Run:
    """An objective, and the settings that the solvers which take turns on it share."""

    objective: Objective
    monitor: Monitor
    seed: int = 0
    seen: float = 0.0  # the examples of earlier batches, which set an online solver's steps
    check: Check | None = None  # in place of `check_optimum`
    is_rough: bool = False  # whether a solver's estimate needs no check
    column_rates: ColumnRates = field(default_factory=ColumnRates)

    def precision(self, solver: str) -> Precision:
        """Return the precision that a solver begins in: float32 where that pays and is safe."""
        traits = self.objective.traits
        pays = traits.work > SINGLE_WORK and self.monitor.tol >= 1e-6
        return "single" if pays and traits.supports_single and solver in _IN_SINGLE else "double"

    def solve(
        self,
        solver: str,
        start: Solution,
        limit: int | None = None,
        give_up: Callable[[Iterate], bool] | None = None,
        single: bool = True,
    ) -> Solution:
        """Run a solver: in float32 as far as that pays and is safe, and from there in float64.

        It runs for at most `limit` iterations if the monitor has no `max_iter`, and until
        `give_up` returns True. ``single=False`` rules float32 out.
        """
        objective, monitor, traits = self.objective, self.monitor, self.objective.traits
        if limit is None:  # small problems may take many cheap iterations
            bounds = (300, 20_000) if solver in STOCHASTIC else (3000, 200_000)
            limit = int(np.clip(1e11 / (traits.work + 1), *bounds))
        if monitor.iterations_left(limit) <= 0:
            return start
        too_large = objective.n_weights > lbfgs.MAX_WEIGHTS
        if solver == "lbfgs" and (too_large or traits.can_be_infinite):
            solver = "owlqn"  # the compiled L-BFGS, when l1 is 0
        if not single or self.precision(solver) == "double":
            return self._solve_in("double", solver, start.weights, limit, give_up)
        found = self._solve_in("single", solver, start.weights, limit, give_up)
        if self.is_rough and not (found.converged or found.stalled):
            return found
        value = objective.value_at(found.weights)
        # A line search depends on the values, but a duality gap does not.
        allowed = (0.5 if solver == "dual" else 0.03) * monitor.tolerance(value)
        is_doubtful = not abs(found.value - value) <= allowed
        if found.stalled or (found.converged and is_doubtful):
            solver = "owlqn" if traits.remote and solver == "dual" else solver
            return self.solve(solver, Solution(found.weights, value), limit, give_up, single=False)
        return found._replace(value=value)

    def _solve_in(
        self,
        precision: Precision,
        solver: str,
        start: Floats,
        limit: int,
        give_up: Callable[[Iterate], bool] | None,
    ) -> Solution:
        _check_memory(self.objective, solver, precision)
        check: Check | None = self.check or partial(check_optimum, self.objective, precision)
        if self.is_rough or solver in ("newton", "dual", "margin", "perceptron"):
            check = None  # a Newton decrement or a duality gap needs none
        rule = StoppingRule(self.monitor, solver, self.monitor.iterations_left(limit), check)
        if solver == "lbfgs":
            last = lbfgs.lbfgs(self.objective, start, precision, rule.should_stop)
        else:
            if solver in _IN_PYTHON:
                iterates = _IN_PYTHON[solver](self.objective, start)
            elif solver == "dual" and isinstance(self.objective, ShardedLikelihood):
                iterates = sharded_sdca(self.objective, precision, self.seed)
            else:
                iterates = self._compiled(solver, start, precision)
            if solver == "dual":
                iterates = _until_settled(iterates)
            last = next(it for it in iterates if rule.should_stop(it) or (give_up and give_up(it)))
        last.finish()
        return Solution(last.weights(), last.objective, rule.converged, last.stalled)

    def _compiled(self, solver: str, start: Floats, precision: Precision) -> Iterator[Iterate]:
        """Step a solver of src/solvers/, which calls back into Python if the objective is there."""
        objective, lock = self.objective, self.objective.buffer_lock
        method = "sdca" if solver == "dual" else solver
        scales = objective.step_scales() if solver == "owlqn" else None
        target: engine.Likelihood | engine.Callback
        with lock:
            if isinstance(objective, Likelihood):
                target = objective.native
            elif isinstance(objective, ShardedLikelihood) and solver in SCALING:
                target = objective.scaling_callback()
            else:
                evaluate = partial(objective.evaluate, precision=precision)
                sizes = objective.n_weights, objective.n_penalized
                target = engine.Callback(evaluate, *sizes, objective.l1, objective.l2)
            single = precision == "single"
            native = engine.Solver(
                method,
                target,
                start,
                scales,
                self.seed,
                self.seen,
                single,
                *self.column_rates,
                objective.n_threads,
            )

        def weights() -> Floats:
            with lock:
                return native.weights(objective.n_threads)

        while True:
            with lock:
                value, remaining, stalled = native.step(objective.n_threads)
            yield Iterate(value, weights, remaining, stalled, native.finish)


def _until_settled(iterates: Iterator[Iterate]) -> Iterator[Iterate]:
    """SDCA's gap is an estimate, so the objective's changes must have died away too."""
    before = change = math.inf
    for iterate in iterates:
        earlier, change = change, abs(before - iterate.objective)
        ratio = min(change / earlier, 0.9) if 0 < earlier < math.inf else 0.0
        before, rest = iterate.objective, change * max(1.0, ratio / (1 - ratio))
        yield iterate._replace(remaining=max(iterate.remaining, rest))
