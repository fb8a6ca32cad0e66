"""Runs a named solver, or lets "auto" choose among them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from loglin_core.solvers import descent, lbfgs
from loglin_core.solvers.likelihood import Likelihood, Summed
from loglin_core.solvers.monitor import Callback, Iterate, Monitor, Phase, Result
from loglin_core.solvers.newton import newton
from loglin_core.solvers.objective import Objective
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.errors import warn

SOLVERS = ("auto", "lbfgs", "gis", "iis", "cg", "newton-cg", "gd", "sgd", "owlqn", "dual")
DUAL_BYTES = 2**31  # the most that "auto" lets dual passes store
NEWTON_WEIGHTS = 1500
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
    tol: float = 1e-5,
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

    def solve(self, solver: str, warns: bool = True) -> Result:
        """Run to convergence, and warn if that was not reached."""
        if reason := self._cannot(solver):
            raise ValueError(f"solver={solver!r} {reason}")
        with self.monitor, lbfgs.numpy_blas.held():
            if not self.objective.n_weights:
                self.converged = True
            elif solver == "auto":
                self._auto()
            else:
                too_large = self.objective.n_weights > lbfgs.MOST_WEIGHTS
                too_hard = too_large or self.objective._has_walls
                run = self._narrowly if solver in ("lbfgs", "owlqn", "dual") else self._phase
                run("owlqn" if solver == "lbfgs" and too_hard else solver)
        if self._separable():
            self.converged = False
            warn(
                "the data is separable, so without a penalty the weights grow for ever; set l2 > 0"
            )
        elif warns and not self.converged and not self.monitor.stopped:
            who = repr(self.solver) if self.monitor.history else "training"
            warn(
                f"{who} stopped after {len(self.monitor.history)} iterations, short of "
                f"tol={self.monitor.tol:g}; raise max_iter or tol, strengthen the penalty, or "
                "scale the features"
            )
        return self._result(self.converged)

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
            least, most = (300, 20_000) if stochastic else (self.objective._least_limit, 200_000)
            limit = int(np.clip(1e11 / (self.objective._work + 1), least, most))
        phase = Phase(self.monitor, solver, limit, self.objective._most_remaining)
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

    def _auto(self) -> None:
        """Choose by counted work and by progress, never by the clock, so that runs repeat."""
        objective, n = self.objective, self.objective.n_weights
        work = objective._work + 2e5  # with the cost of a call
        newton_passes = objective._hessian_passes() + n**3 / (2 * work)
        if not objective._convex or n > NEWTON_WEIGHTS:
            newton_passes = math.inf
        newton_is_dear = newton_passes > max(16, 1e8 / work)
        if newton_is_dear:
            self._try_dual()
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
            remote = isinstance(objective, Summed) and not isinstance(objective, Likelihood)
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
