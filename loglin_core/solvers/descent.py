"""The line search, and the first-order methods for smooth objectives that use it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from loglin_core.solvers.objective import Objective
from loglin_core.solvers.stopping import Iterate
from loglin_core.support.arrays import Floats


class Point(NamedTuple):
    """Weights, with the objective and its smooth gradient there."""

    w: Floats
    value: float
    gradient: Floats

    @classmethod
    def at(cls, objective: Objective, w: Floats) -> "Point":
        """Evaluate the objective."""
        return cls(w, *objective.evaluate(w))

    def iterate(self, remaining: float = math.nan, stalled: bool = False) -> Iterate:
        """Report this point."""
        return Iterate(self.value, lambda: self.w, remaining, stalled)


def line_search(
    objective: Objective, point: Point, direction: Floats, step: float, flatness: float
) -> tuple[Point, float]:
    """Find a lower point at which the slope is at most `flatness` times as steep as here.

    Returns the point and its step; failing that the lowest point found, perhaps `point` itself.
    """
    slope = float(point.gradient @ direction)
    best, low, low_slope, high, high_slope = point, 0.0, slope, math.inf, math.nan
    for _ in range(60):
        if not -slope * step > 4e-16 * abs(point.value):
            break
        trial = Point.at(objective, point.w + step * direction)
        trial_slope = float(trial.gradient @ direction) if trial.value < math.inf else math.nan
        lower = trial.value < best.value and trial.value <= point.value + 1e-4 * step * slope
        if lower and abs(trial_slope) <= -flatness * slope:
            return trial, step
        if lower and trial_slope < 0:
            best, low, low_slope = trial, step, trial_slope
        else:
            high, high_slope = step, trial_slope
        # The secant on the slopes, kept away from the ends.
        if high == math.inf:
            step *= min(8.0, slope / (slope - trial_slope)) if trial_slope > slope else 8.0
        else:
            share = low_slope / (low_slope - high_slope) if high_slope > 0 else 0.2
            step = low + (high - low) * min(max(share, 0.02), 0.9 if lower else 0.5)
            if high - low < 1e-3 * high:
                break
    return best, low


def first_order(objective: Objective, start: Floats, conjugate: bool) -> Iterator[Iterate]:
    """Run preconditioned gradient descent, or nonlinear conjugate gradient.

    The first tries the step of Barzilai and Borwein. The second is Polak and Ribière's, with
    restarts.
    """
    metric, point = objective.step_scales() ** 2, Point.at(objective, start)
    direction, beta = -metric * point.gradient, 0.0
    step = 1 / max(1.0, math.sqrt(-float(direction @ point.gradient)))
    while True:
        slope = float(direction @ point.gradient)
        found, taken = line_search(objective, point, direction, step, 0.2 if conjugate else 0.99)
        if found is point and not beta:
            yield point.iterate(-slope * step, stalled=True)
            return
        if found is not point:
            yield found.iterate()
        change, steepest = found.gradient - point.gradient, -metric * found.gradient
        if conjugate:
            beta = max(0.0, float(-steepest @ change / (metric * point.gradient @ point.gradient)))
            if not (steepest + beta * direction) @ found.gradient < 0:
                beta = 0.0
            direction = steepest + beta * direction
            step = (taken or step) * min(
                4.0, slope / min(float(direction @ found.gradient), -1e-300)
            )
        else:
            curvature = float(direction @ change)
            step = -taken * slope / curvature if curvature > 0 else 2 * taken
            direction = steepest
        point = found
