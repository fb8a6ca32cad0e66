"""Runs a named solver, or lets "auto" choose among them."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from loglin_core.solvers import columns, descent, lbfgs, smoothing, variables
from loglin_core.solvers.likelihood import Likelihood, Summed
from loglin_core.solvers.monitor import (
    DEFAULT_TOL,
    Callback,
    Check,
    Iterate,
    Monitor,
    Phase,
    Result,
    Stage,
    Verdict,
)
from loglin_core.solvers.newton import newton
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.optimality import MARGIN, check_optimum
from loglin_core.solvers.smoothing import Reached
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets
from loglin_core.support.errors import warn

SOLVERS = ("auto", "lbfgs", "gis", "iis", "cg", "newton-cg", "gd", "sgd", "owlqn", "dual")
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


def minimize(
    objective: Objective,
    start: Any = None,
    *,
    solver: str = "auto",
    tol: float = DEFAULT_TOL,
    max_iter: int | None = None,
    callback: Callback | None = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> Result:
    """Minimise an objective, as a model's `fit` does.

    Parameters
    ----------
    objective : Objective
    start : array, optional
        The first weights; zeros by default.
    solver : str
        "gis", "iis", "sgd" and "dual" need the objective of a conditional model.
    tol, max_iter, callback, random_state, verbose
        As for the models.

    Returns
    -------
    Result
    """
    weights = np.zeros(objective.n_weights) if start is None else objective._checked(start, "start")
    monitor = Monitor(tol, max_iter, callback, verbose)
    return Run(objective, weights, monitor, random_state).solve(
        checks.choice(solver, "solver", SOLVERS)
    )


class Run:
    """One training run. It holds the weights as solvers hand them on."""

    def __init__(
        self, objective: Objective, start: Floats, monitor: Monitor, random_state: Any
    ) -> None:
        self.objective, self.monitor = objective, monitor
        self.weights, self.value = start, math.nan
        self.solver, self.converged, self.stalled = "none", False, False
        self.seed = checks.seed(random_state)
        self.seen = 0.0  # examples in earlier batches, for online solvers
        self._moments: columns.Moments | None = None  # of the columns, if any may be difficult
        self._subtracted: Floats | None = None  # what centring took from them
        self._optimum: float | None = None

    def solve(self, solver: str, warns: bool = True) -> Result:
        """Run to convergence, and warn if that was not reached."""
        if reason := self._cannot(solver):
            raise ValueError(f"solver={solver!r} {reason}")
        is_rounded = False
        with self.monitor, lbfgs.numpy_blas.held(not self.objective._is_users):
            if not self.objective.n_weights:
                self.converged = True
            elif isinstance(self.objective, Summed):
                is_rounded = self._in_any_units(self.objective, solver)
            else:
                self._descend(solver)
        if self._separable():
            self.converged = False
            warn(
                "the data is separable, so without a penalty the weights grow for ever; set l2 > 0"
            )
        elif is_rounded:
            self.converged = False
            warn(
                "float64 weights cannot hold the optimum, because some features differ only in "
                "their last digits; subtract their offsets or strengthen the penalty"
            )
        elif warns and not self.converged and not self.monitor.stopped:
            who = repr(self.solver) if self.monitor.history else "training"
            advice = "" if solver in ("auto", "margin") else "use solver='auto', "
            warn(
                f"{who} stopped after {len(self.monitor.history)} iterations, short of "
                f"tol={self.monitor.tol:g}; {advice}raise max_iter or tol, or penalise more"
            )
        return self._result(None if self.monitor.settled and not self.converged else self.converged)

    def passes(self, solver: str, default: int) -> Result:
        """Run a set number of passes, with no test of convergence."""
        if reason := self._cannot(solver):
            raise ValueError(f"a stochastic pass {reason}")
        self.monitor.tol = 0
        self.monitor.expect_noise()
        with self.monitor:
            self._phase(solver, default)
        return self._result(None)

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

    def _in_any_units(self, objective: Summed, solver: str) -> bool:
        """Solve on centred columns, and tell whether the user's weights then lose too much."""
        moments = variables.measured(objective)
        if moments is None:
            self._condition(solver)
            return False
        centred, shift, subtracted = variables.centre(objective, moments)
        stage = Stage(self.monitor, lambda w: shift(w, 1))
        run = Run(centred, shift(self.weights, -1), stage, 0)
        run.seed, run._subtracted = self.seed, subtracted
        run._moments = moments if centred is objective else variables.measured(centred)
        run._condition(solver)
        self.weights, self.solver, self.converged = shift(run.weights, 1), run.solver, run.converged
        value_of = smoothing.hinge_of(objective) if solver == "margin" else objective._value
        self.value = value_of(self.weights)
        allowed = MARGIN * self.monitor.allowed(run.value) + 1e-9 * max(1.0, run.value)
        return run.converged and not abs(self.value - run.value) <= allowed

    @cached_property
    def _difficult(self) -> Offsets:
        if self._moments is None or not isinstance(self.objective, Summed):
            return np.empty(0, np.int64)
        return variables.difficult_columns(self.objective, self._moments)

    @property
    def _needs_basis(self) -> bool:
        return len(self._difficult) > 0 and self._basis.is_needed

    @cached_property
    def _basis(self) -> variables.Basis:
        assert isinstance(self.objective, Summed)
        moments = self._moments or self.objective._total(columns.moments)
        return variables.Basis(self.objective, moments, self._difficult, self._subtracted)

    def _condition(self, solver: str) -> None:
        """Run a solver, in whitened variables if it needs only gradients and columns need it."""
        if solver == "margin":
            return self._margin()
        if solver == "auto" and self._newton_is_dear():
            self._try_dual()
        if self.converged or self.monitor.room(1) <= 0:
            return
        if solver in ("gis", "iis", "sgd", "dual") or not self._needs_basis:
            self._descend(solver)
        else:
            descend = partial(self._nested, solver)
            found = smoothing.minimize_likelihood(self._basis, self.weights, self.monitor, descend)
            self.weights, self.value, self.converged = found

    def _nested(self, solver: str, objective: Objective, start: Floats, stage: Monitor) -> Reached:
        run = Run(objective, start, stage, 0)
        if objective.n_weights:
            run._descend(solver)
        self.solver = self.solver if run.solver == "none" else run.solver
        value = objective._value(run.weights) if math.isnan(run.value) else run.value
        return Reached(run.weights, value, run.converged or not objective.n_weights)

    def _margin(self) -> None:
        """Run dual coordinate descent, and where its gap closes slowly smooth the hinge instead."""
        passes, gaps = self._newton_passes(), list[float]()
        window = int(np.clip(10 * passes, 30, 100))

        def too_slow(iterate: Iterate) -> bool:
            gaps.append(min([iterate.remaining, *gaps[-1:]]))
            return len(gaps) > window and not gaps[-1] < 0.5 * gaps[-1 - window] and can_smooth()

        def can_smooth() -> bool:
            return passes < math.inf or self._needs_basis

        self._phase("margin", give_up=too_slow)
        if not self.converged and self.monitor.room(1) > 0 and can_smooth():
            descend = partial(self._nested, "auto")
            found = smoothing.minimize_hinge(self._basis, self.monitor, descend)
            if found.converged or not self.value < found.value:
                self.weights, self.value, self.converged = found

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
        if not self._needs_basis:
            return partial(check_optimum, self.objective)

        def compare(w: Floats, allowed: float, _: int) -> Verdict:
            # A solver that stays in the user's variables is compared with one that does not.
            if self._optimum is None:
                descend = partial(Run(self.objective, w, self.monitor, 0)._nested, "auto")
                quiet = Monitor(self.monitor.tol / 2, None)
                found = smoothing.minimize_likelihood(self._basis, w, quiet, descend)
                self._optimum = found.value if found.converged else -math.inf
            return Verdict(self.objective._value(w) - self._optimum < allowed)

        return compare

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
                self._phase("newton", 200)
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

    def _separable(self) -> bool:
        objective = self.objective
        if objective.l1 or objective.l2 or not isinstance(objective, Summed):
            return False
        if math.isnan(self.value) or not self.weights.any():
            return False
        # Only if every example is already right does the loss vanish as the weights are stretched.
        return objective._value(64 * self.weights) <= max(1e-3 * self.value, 1e-9)

    def _result(self, converged: bool | None) -> Result:
        history, best = self.monitor.history, self.monitor.best
        if best is not None:
            self.weights, self.value = best[1], history[best[0]]["objective"]
        if math.isnan(self.value):
            self.value = self.objective._value(self.weights)
        if not (np.abs(self.weights) <= 1e150).all():
            raise ValueError("the weights overflowed; scale the features or strengthen the penalty")
        return Result(self.weights, self.value, self.solver, converged, history)
