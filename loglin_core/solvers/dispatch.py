"""Minimises an objective whatever the units of its features, and reports how that ended."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from loglin_core.solvers import columns, lbfgs, smoothing, variables
from loglin_core.solvers.driver import Driver
from loglin_core.solvers.likelihood import Summed
from loglin_core.solvers.monitor import (
    DEFAULT_TOL,
    Callback,
    Check,
    Iterate,
    Monitor,
    Result,
    Stage,
    Verdict,
)
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.optimality import MARGIN
from loglin_core.solvers.smoothing import Reached
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets
from loglin_core.support.errors import warn

SOLVERS = ("auto", "lbfgs", "gis", "iis", "cg", "newton-cg", "gd", "sgd", "owlqn", "dual")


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


class Run(Driver):
    """One training run. It puts the objective into variables that suit the solver."""

    def __init__(
        self, objective: Objective, start: Floats, monitor: Monitor, random_state: Any
    ) -> None:
        super().__init__(objective, start, monitor, random_state)
        self._moments: columns.Moments | None = None  # of the columns, if any may be difficult
        self._subtracted: Floats | None = None  # what centring took from them
        self._optimum: float | None = None
        self._is_aside = False  # whether it only serves to check another run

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
                f"tol={self.monitor.tol:g}; {advice}raise max_iter, tol or the penalty"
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

    def perceptron(self, default: int) -> Result:
        """Run the perceptron's passes, on whitened columns where their units would stall it."""
        assert isinstance(self.objective, Summed)
        whitened, shift, _ = variables.whiten(self.objective)
        if whitened is self.objective:
            return self.passes("perceptron", default)
        run = Run(whitened, shift(self.weights, -1), Stage(self.monitor, lambda w: shift(w, 1)), 0)
        run.seed, self.monitor.tol = self.seed, 0
        self.monitor.expect_noise()
        with self.monitor:
            run._phase("perceptron", default)
        self.weights, self.value, self.solver = shift(run.weights, 1), run.value, run.solver
        return self._result(None)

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
        if run.converged and run.solver != "dual" and solver != "margin" and not self._is_aside:
            run._look_past_outliers(solver)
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

    def _look_past_outliers(self, solver: str) -> None:
        """Solve again from the optimum with outliers clipped, and see whether that ends lower.

        An outlier's loss vanishes as a weight grows, but until then its curvature hides that of all
        other rows, and with it the decrease that they offer.
        """
        if not len(self._difficult) or not len(self._basis.spiky[0]):
            return
        assert isinstance(self.objective, Summed)
        weights = np.zeros(len(self.weights))
        for objective in (*map(self._basis.clipped, (1e2, 1e4)), self.objective):
            run = Run(objective, weights, Monitor(self.monitor.tol, None), 0)
            run._is_aside = True
            run._in_any_units(objective, "auto")
            weights = run.weights
        if run.value < self.value - self.monitor.allowed(self.value):
            self.converged = solver == "auto" and run.converged
            if solver == "auto":
                self.weights, self.value = weights, run.value
                if self.monitor.room(1) > 0:
                    self.monitor.record(run.solver, run.value, lambda: weights)

    def _nested(self, solver: str, objective: Objective, start: Floats, stage: Monitor) -> Reached:
        run = Driver(objective, start, stage, 0)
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

    def _check(self, solver: str) -> Check | None:
        if (check := super()._check(solver)) is None or not self._needs_basis:
            return check

        def compare(w: Floats, allowed: float, _: int) -> Verdict:
            # A solver that stays in the user's variables is compared with one that does not.
            if self._optimum is None:
                descend = partial(Run(self.objective, w, self.monitor, 0)._nested, "auto")
                quiet = Monitor(self.monitor.tol / 2, None)
                found = smoothing.minimize_likelihood(self._basis, w, quiet, descend)
                self._optimum = found.value if found.converged else -math.inf
            return Verdict(self.objective._value(w) - self._optimum < allowed)

        return compare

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
