"""Runs a named solver, or lets "auto" choose among them."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from loglin_core.solvers import descent, lbfgs
from loglin_core.solvers.likelihood import Likelihood, Summed
from loglin_core.solvers.monitor import (
    Check,
    Iterate,
    Monitor,
    Phase,
)
from loglin_core.solvers.newton import newton
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.optimality import check_optimum
from loglin_core.support import checks
from loglin_core.support.arrays import Floats

DUAL_BYTES = 2**31  # the most that "auto" lets dual passes store
NEWTON_WEIGHTS = 1500
CALL_WORK = 2e5  # the cost of calling a kernel, in multiply-adds
SINGLE_WORK = 5e7  # the multiply-adds of a pass from which single precision repays its set-up
_IN_PYTHON = {
    "gd": descent.gradient_descent,
    "cg": descent.conjugate_gradient,
    "newton-cg": descent.newton_cg,
    "newton": newton,
}


class Driver:
    """Holds the weights as solvers hand them on."""

    def __init__(
        self, objective: Objective, start: Floats, monitor: Monitor, random_state: Any
    ) -> None:
        self.objective, self.monitor = objective, monitor
        self.weights, self.value = start, math.nan
        self.solver, self.converged, self.stalled = "none", False, False
        self.seed = checks.seed(random_state)
        self.seen = 0.0  # examples in earlier batches, for online solvers

    def _cannot(self, solver: str) -> str:
        """Say why a solver cannot serve the objective, if it cannot."""
        objective = self.objective
        if objective.l1 and solver in ("lbfgs", "cg", "newton-cg", "gd"):
            return "needs a smooth objective, so l1 must be 0; use 'auto' or 'owlqn'"
        if solver not in ("gis", "iis", "sgd", "dual", "margin"):
            return ""
        if not isinstance(objective, Summed):
            return "serves conditional models only; use 'auto'"
        if not isinstance(objective, Likelihood) and solver not in ("gis", "iis"):
            return "visits one example at a time, so it cannot run on a cluster; use 'auto'"
        if objective._has_walls:
            return "cannot keep a grammar's cycles of unary rules from diverging; use 'auto'"
        if solver in ("dual", "margin") and objective.l2 < 1e-100:
            return "needs l2 > 0; use 'auto'"
        if solver == "dual" and not objective._convex:
            return "needs fully observed labels; use 'auto'"
        return ""

    def _descend(self, solver: str) -> None:
        if solver == "auto":
            return self._auto()
        too_hard = self.objective.n_weights > lbfgs.MOST_WEIGHTS or self.objective._has_walls
        run = self._narrowly if solver in ("lbfgs", "owlqn", "dual") else self._phase
        run("owlqn" if solver == "lbfgs" and too_hard else solver)

    def _check(self, solver: str) -> Check | None:
        """Return what confirms a solver's estimate, unless that is a gap or a Newton decrement."""
        if solver in ("newton", "dual", "margin", "perceptron") or self.monitor.is_rough:
            return None
        return partial(check_optimum, self.objective)

    def _narrowly(self, solver: str, give_up: Callable[[Iterate], bool] | None = None) -> None:
        """Go as far as is safe in single precision, and from there in double."""
        objective, monitor = self.objective, self.monitor
        wanted = objective._work > SINGLE_WORK and monitor.tol >= 1e-6 and monitor.room(1) > 0
        with objective._in_single(wanted) as single:
            self._phase(solver, give_up=give_up)
        if single:
            rough, self.value = self.value, objective._value(self.weights)
            doubtful = abs(rough - self.value) > 0.03 * monitor.allowed(self.value)
            if self.stalled or (self.converged and doubtful):
                self.converged = False
                self._phase(solver, give_up=give_up)

    def _phase(
        self,
        solver: str,
        limit: int | None = None,
        give_up: Callable[[Iterate], bool] | None = None,
    ) -> None:
        if limit is None:
            # Small problems may take many cheap iterations.
            stochastic = solver in ("sgd", "dual", "margin")
            least, most = (300, 20_000) if stochastic else (3000, 200_000)
            limit = int(np.clip(1e11 / (self.objective._work + 1), least, most))
        phase = Phase(self.monitor, solver, limit, self._check(solver))
        if phase.room <= 0:
            return
        if solver == "lbfgs":
            lbfgs.run_lbfgs(self.objective, self.weights, phase)
        else:
            for iterate in self._iterates(solver):
                if phase.note(iterate) or (give_up and give_up(iterate)):
                    break
        assert phase.last is not None
        self.weights, self.value = phase.last.weights(), phase.last.objective
        self.solver, self.converged, self.stalled = solver, phase.converged, phase.last.final

    def _iterates(self, solver: str) -> Iterator[Iterate]:
        if solver in _IN_PYTHON:
            yield from _IN_PYTHON[solver](self.objective, self.weights)
            return
        objective, before = self.objective, math.inf
        with objective._lock:
            native = objective._solver(solver, self.weights, self.seed, self.seen)

        def weights() -> Floats:
            with objective._lock:
                return native.weights(objective.n_threads)

        while True:
            with objective._lock:
                value, remaining, stalled = native.step(objective.n_threads)
            if solver == "dual":
                # Its gap is an estimate, so the objective must have settled too.
                remaining = max(remaining, abs(before - value))
            yield Iterate(value, weights, remaining, stalled)
            before = value

    def _newton_passes(self) -> float:
        """Estimate what a Newton step costs, in evaluations; infinite if it cannot serve."""
        objective, n = self.objective, self.objective.n_weights
        if not objective._convex or n > NEWTON_WEIGHTS:
            return math.inf
        return objective._hessian_passes() + n**3 / (2 * (objective._work + CALL_WORK))

    def _newton_is_dear(self) -> bool:
        return self._newton_passes() > max(16, 1e8 / (self.objective._work + CALL_WORK))

    def _auto(self) -> None:
        """Choose by counted work and by progress, never by the clock, so that runs repeat."""
        objective, n = self.objective, self.objective.n_weights
        work = objective._work + CALL_WORK
        newton_passes, newton_is_dear = self._newton_passes(), self._newton_is_dear()
        if newton_passes < math.inf:
            # Go on with cheap steps until they have cost what Newton's would.
            if newton_is_dear and not self.converged:
                left = iter(range(int(4 * newton_passes), 0, -1))
                self._phase("owlqn", give_up=lambda _: next(left) == 1)
            if not self.converged:
                self._phase("newton", 50 if objective.l1 and objective._is_whitened else 200)
                if objective._has_outliers and not (self.stalled or objective.l1):
                    return  # a first-order method would take what slowed Newton's for the end
        if not self.converged:
            # scipy spends about as long on a weight as the kernels do on 500 multiply-adds.
            # On a cluster, all workers would wait for that.
            remote = objective._is_remote
            native = objective.l1 or 1000 * n > work or n > lbfgs.MOST_WEIGHTS or remote
            self._narrowly("owlqn" if native or objective._has_walls else "lbfgs")

    def _try_dual(self) -> None:
        objective, start = self.objective, self.weights
        if not isinstance(objective, Likelihood) or self._cannot("dual") or start.any():
            return
        if 4 * objective._native.n_parts > DUAL_BYTES or objective._suits_batches():
            return
        first, gaps = objective._value(start), list[float]()

        def too_slow(iterate: Iterate) -> bool:
            gaps.append(min([iterate.remaining, *gaps[-1:]]))
            if not iterate.objective < first * (30, 10, 3, 1)[min(len(gaps) - 1, 3)]:
                return True
            return len(gaps) > 10 and not gaps[-1] < 0.6 * gaps[-9]

        self._narrowly("dual", too_slow)
        if not self.value < first:
            self.weights, self.value = start, first
