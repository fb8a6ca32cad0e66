"""Decides when a solver has converged, by measures that do not depend on the features' units."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.monitor import Monitor
from loglin_core.solvers.objective import Objective, Precision
from loglin_core.support.arrays import Floats

SLACK = 4  # an upper bound on the remaining decrease may be so many times the tolerance
MAX_PRODUCTS = 2000
FREE_WORK = 1e9  # multiply-adds that a check may always take
OVERSTATEMENT = 300  # how loose the gradient's bound usually is, on features of ordinary size

# Takes weights, a tolerance and the iterations so far. Returns whether the weights are within the
# tolerance of a minimum, and how many Hessian-vector products it took to tell.
Check = Callable[[Floats, float, int], tuple[bool, int]]


class Iterate(NamedTuple):
    """What a solver yields after each iteration. It ends by itself only if it has stalled."""

    objective: float
    weights: Callable[[], Floats]  # valid until the solver goes on
    remaining: float = math.nan  # the solver's estimate of the decrease still to come
    stalled: bool = False  # no step was possible, so this repeats the last point
    finish: Callable[[], None] = lambda: None  # ends the solver, and frees all but the weights


class StoppingRule:
    """Records one solver's iterations, and says when to stop. `check` confirms convergence."""

    def __init__(self, monitor: Monitor, solver: str, limit: int, check: Check | None) -> None:
        self.converged = False
        self._monitor, self._solver, self._limit = monitor, solver, limit
        self._check, self._next_check = check, 0
        self._lowest: list[float] = []  # the running minimum of the objective

    def should_stop(self, iterate: Iterate) -> bool:
        """Record an iteration, and return whether it is the solver's last."""
        monitor, (value, weights, remaining, stalled, _) = self._monitor, iterate
        if not stalled or not monitor.history:
            monitor.record(self._solver, value, weights)
        self._lowest.append(min([value, *self._lowest[-1:]]))
        n = len(self._lowest)
        is_last = stalled or n >= self._limit
        if math.isnan(remaining):
            remaining = remaining_decrease(self._lowest) + value - self._lowest[-1]
        # A solver that cannot move has converged if rounding explains that.
        tolerance = max(monitor.tolerance(value), stalled * 1e-11 * max(1.0, abs(value)))
        self.converged = math.isfinite(value) and remaining < tolerance
        if self._check and math.isfinite(value) and (self.converged or stalled):
            self.converged = False  # a plateau can pass for the end
            if n >= self._next_check or is_last:
                self.converged, cost = self._check(weights(), tolerance, n)
                self._next_check = n + 1 + max(n // 20, cost)
        return self.converged or is_last or monitor.stopped


def remaining_decrease(values: Sequence[float]) -> float:
    """Estimate how much further a falling sequence will fall.

    The falls over the last two windows are continued as a geometric series, and that is doubled;
    at least the last fall is taken to be left. The windows grow with the run, so that
    a slow tail is not taken for the end.
    """
    window = max(3, len(values) // 8)
    if len(values) <= 2 * window:
        return math.inf
    earlier = values[-1 - 2 * window] - values[-1 - window]
    later = values[-1 - window] - values[-1]
    if later <= 1e-15 * abs(values[-1]):
        return 0.0
    return max(later, 2 * later * later / (earlier - later)) if later < earlier else math.inf


def check_optimum(
    objective: Objective, precision: Precision, w: Floats, tolerance: float, n_iterations: int
) -> tuple[bool, int]:
    """Tell whether the objective at `w` is within about `tolerance` of a minimum: a `Check`.

    The remaining decrease is about half the squared Newton decrement, g' H^-1 g / 2. Linear
    conjugate gradient approaches it from below. With residual r, the rest is r' H^-1 r / 2, which a
    lower bound on the curvature bounds from above. So the iteration ends as soon as either bound
    settles the question, and with an l2 penalty that is often at once.

    On features of ordinary size, a large problem spends only a few percent of its `n_iterations`
    here. If that settles nothing, the size of the gradient decides.
    """
    value, gradient = objective.evaluate(w, precision)
    traits, n, l1, l2 = objective.traits, objective.n_penalized, objective.l1, objective.l2
    if value - traits.lower_bound < tolerance:
        return True, 0
    slope, free, damping = gradient, np.ones(len(w), bool), np.zeros(len(w))
    if l1:
        slope = gradient.copy()
        slope[:n] += l1 * np.sign(w[:n])
        slope[:n] -= np.clip(slope[:n], -l1, l1) * (w[:n] == 0)
        free[:n] = (w[:n] != 0) | (slope[:n] != 0)
        # A weight's slope holds only as far as zero. This curvature stands for that.
        damping[:n] = 0.03 * l1 * (w[:n] != 0) / np.maximum(np.abs(w[:n]), 1e-100)
    n_products = min(MAX_PRODUCTS, 10 * len(w) + 20)
    if not traits.whitened:
        bound = slope**2 / (4 * l2) if l2 else (slope * objective.step_scales()) ** 2
        if not bound.sum() < OVERSTATEMENT * tolerance:
            return False, 0
        cost = 3 * traits.work + 300 * len(w)  # of one product, with the vector operations
        n_products = min(n_products, int(FREE_WORK / cost) + n_iterations // 100)
        if not n_products:
            return True, 0

    def apply_hessian(v: Floats) -> Floats:
        if precision == "single" or not _is_well_conditioned(objective):
            return objective.apply_hessian(w, v)
        # A forward difference is accurate enough here, and costs a third or less.
        step = 1e-6 / max(float(np.abs(v).max()), 1e-300)
        return (objective.evaluate(w + step * v)[1] - gradient) / step

    min_curvatures = objective.min_curvatures() + damping
    preconditioner = free / (objective.step_scales() ** -2 + damping)
    decrease, residual, search, size = 0.0, -slope, np.zeros(len(w)), math.inf
    for k in range(n_products):
        if decrease + float(residual @ (residual / min_curvatures)) / 2 < SLACK * tolerance:
            return True, k
        before, size = size, float(residual @ (preconditioner * residual))
        search = preconditioner * residual + size / before * search
        product = free * apply_hessian(search) + damping * search
        curvature = float(search @ product)
        if not curvature > 0:  # a saddle, as hidden labels can cause; NaN where Z diverges
            return math.isnan(curvature) or size < 1e-6 * tolerance, k
        decrease += size * size / curvature / 2
        if decrease > tolerance:
            return False, k
        residual = residual - size / curvature * product
    return not traits.whitened, n_products


def _is_well_conditioned(objective: Objective) -> bool:
    if not isinstance(objective, ExampleSum) or objective.traits.can_be_infinite:
        return False
    return (
        objective.is_binary
        and objective.traits.convex
        and objective.l2 > 0.01 * objective.mean_weight
    )
