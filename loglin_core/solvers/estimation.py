"""The exact optimum of a choice model, and what the data determines there.

Where the data is separated, the likelihood has no maximum: it rises for ever as some alternatives
become impossible. Newton's method here goes on until those are less likely than `FLOOR`, and then
drops them, so it ends at the limit. A contrast that the remaining alternatives do not determine,
though all together do, is one that separates. The others have their usual errors in that limit.
"""

from typing import NamedTuple

import numpy as np

from loglin_core.solvers.information import Design, Evaluation
from loglin_core.solvers.uncertainty import Curvature
from loglin_core.support.arrays import Flags, Floats

FLOOR = 1e-9
PRECISION = 1e-6  # a step that changes no log probability by more leaves the errors as they are
LONGEST_STEP = 50  # in a log probability
MAX_STEPS = 200


class Optimum(NamedTuple):
    """Where Newton's method ended."""

    weights: Floats
    at: Evaluation
    curvature: Curvature
    converged: bool


def maximize(
    design: Design,
    start: Floats,
    free: Flags,
    ridge: Floats | None = None,
    pull: Floats | None = None,
    tol: float = np.inf,
) -> Optimum:
    """Maximise the log-likelihood minus ``w' ridge w / 2``, over the `free` weights.

    It stays at `start` if its first step promises more than a share `tol` of the objective, or if
    there is a `pull`, which is the slope of an l1 penalty.
    """

    def slopes(w: Floats) -> Floats:
        return (0 * w if ridge is None else ridge @ w) + (0 if pull is None else pull)

    def value_of(w: Floats, at: Evaluation) -> float:
        return at.log_likelihood - float(w @ (slopes(w) + slopes(0 * w))) / 2

    floor = FLOOR if ridge is None and pull is None else 0.0
    negligible = FLOOR / 100 * design.weights[design.weights > 0].min()
    counted = design.spread(design.weights > 0)
    w, at, may_end, earlier = start, design.evaluate(start, floor), True, np.inf
    for k in range(MAX_STEPS):
        curvature = Curvature.of(design.information(at) + (0 if ridge is None else ridge), free)
        step = curvature.solve(gradient := design.gradient(at) - slopes(w))
        gain, value = float(gradient @ step) / 2, value_of(w, at)
        if k == 0 and ((is_far := gain > tol * max(1.0, -value)) or pull is not None):
            return Optimum(w, at, curvature, not is_far)
        changes = design.scores(step)
        changes -= design.spread(design.reduce(np.add, np.asarray(at.expected * changes, float)))
        longest = float(np.abs(changes * (counted & (at.expected > FLOOR))).max())
        is_rounding = earlier / 2 < longest < 1000 * PRECISION
        if may_end and (longest < PRECISION or is_rounding):
            return Optimum(w + step, at, curvature, True)
        # Far from the end, a step that ignored the unlikely alternatives could revive them.
        may_end = not floor or longest < 0.01 or gain < negligible
        size, earlier = min(1.0, LONGEST_STEP / max(longest, PRECISION)), longest
        for _ in range(40):
            trial = design.evaluate(moved := w + size * step, floor * may_end)
            if value_of(moved, trial) >= value - 1e-13 * abs(value) - negligible / 10:
                break
            size /= 2
        else:
            break
        w, at = moved, trial
    return Optimum(w, at, curvature, False)


def structural_curvature(design: Design, free: Flags) -> Curvature:
    """Return a Hessian whose flat directions are those that change no probability at all."""
    is_possible = np.broadcast_to(np.asarray(design.fixed) > -np.inf, design.targets.shape)
    possible = is_possible.astype(np.float64)
    shares = possible / design.spread(design.reduce(np.add, possible))
    return Curvature.of(design.covariance(shares), free)
