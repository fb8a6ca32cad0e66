"""Minimises objectives with kinks on difficult columns, through a sequence of smooth ones.

Coordinate methods, which deal with kinks, cannot follow a valley between columns.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from loglin_core.problems import Problem
from loglin_core.solvers.likelihood import Summed
from loglin_core.solvers.monitor import Monitor, Stage
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.variables import Basis
from loglin_core.solvers.whitened import Whitened
from loglin_core.support.arrays import Floats

COLD = 2.0**-50  # a temperature at which a softmax is a maximum
MOST_STAGES = 40


class Reached(NamedTuple):
    """Where a solver ended."""

    weights: Floats
    value: float
    converged: bool


Descend = Callable[[Objective, Floats, Monitor], Reached]


def minimize_likelihood(basis: Basis, start: Floats, monitor: Monitor, descend: Descend) -> Reached:
    """Solve in whitened variables. With l1, lower its barrier until the gap is small."""
    objective, zero = basis.objective, np.zeros(len(start))
    loss, first = basis.loss(objective), objective._value(start)
    if start.any() and not first <= objective._value(zero):  # as in a warm start on new units
        start, first = zero, objective._value(zero)

    def solve(whitened: Whitened, roughly: float = 0.0) -> Reached:
        value, share = (whitened.unsmoothed, 0.5) if objective.l1 else (None, 1.0)
        stage = Stage(monitor, whitened.weights, value, max(share, roughly))
        stage.is_rough = roughly > 0
        z, smoothed, converged = descend(whitened, whitened.start, stage)
        return Reached(w := whitened.weights(z), whitened.unsmoothed(smoothed, w), converged)

    def allowed_slack() -> float:
        return max(monitor.allowed(found.value), 1e-13 * max(1.0, found.value)) / 4

    found, barrier = Reached(start, first, False), 0.01 * max(1.0, first) / basis.places.size
    earlier, ratio, is_last = None, 1.0, False
    for _ in range(MOST_STAGES):
        whitened = Whitened(objective, basis, loss, start, barrier)
        is_last = is_last or not len(whitened.smoothed) or not objective.l1
        found = solve(whitened, 0 if is_last else barrier / allowed_slack() / 40)
        start, slack, allowed = found.weights, whitened.slack(found.weights), allowed_slack()
        if (is_last and (slack <= allowed or not found.converged)) or monitor.room(1) <= 0:
            break
        if is_last := slack <= allowed:
            continue
        last_ratio, ratio = ratio, float(np.clip(allowed / slack / 2, 0.1, 0.5))
        if earlier is not None:  # the path of optima is nearly straight
            ahead = start + (start - earlier) * last_ratio * (1 - ratio) / (1 - last_ratio)
            start = ahead if objective._value(ahead) < found.value else start
        earlier, barrier = found.weights, barrier * ratio
    found = found._replace(converged=found.converged and is_last and slack <= allowed)
    if found.converged and objective.l1 and (zeros := whitened.zeros(start)).any():
        sparse = solve(Whitened(objective, basis, loss, start, barrier, zeros))
        if sparse.value <= found.value + allowed:
            return sparse._replace(converged=True)
    return found


def hinge_of(objective: Summed) -> Callable[[Floats], float]:
    """Return the SVM's objective, on the examples and with the penalty of a likelihood."""
    cold = _at_temperature(objective, COLD)
    return lambda w: COLD * cold._value(w / COLD)


def minimize_hinge(basis: Basis, monitor: Monitor, descend: Descend) -> Reached:
    """Replace the hinge's maximum by a softmax, and lower its temperature T.

    That is a likelihood with the costs as fixed scores. Its minimum is convex in T, so the line
    through the last two minima bounds the SVM's optimum from below at T = 0.
    """
    hinge = hinge_of(basis.objective)
    start = earlier = np.zeros(basis.objective.n_weights)
    best, temperature, before = Reached(start, hinge(start), False), 1.0, np.inf
    for _ in range(MOST_STAGES // 2):
        soft = _at_temperature(basis.objective, temperature)
        whitened = Whitened(soft, basis, basis.loss(soft), start / temperature)
        weights = partial(_scaled, whitened, temperature)
        stage = Stage(monitor, weights, lambda _, w: hinge(w), share=0.1, unit=temperature)
        z, value, converged = descend(whitened, whitened.start, stage)
        w, value = weights(z), temperature * value
        best = min(best, Reached(w, hinge(w), False), key=lambda each: each.value)
        least = max(0.0, value - (before - value) / 3) if converged else 0.0
        if best.value - least < 0.8 * monitor.allowed(best.value):
            return best._replace(converged=True)
        if not converged or not monitor.room(1):
            break
        start = w if before == np.inf else w + (w - earlier) / 4  # the path is nearly straight
        earlier, before, temperature = w, value, temperature / 4
    return best


def _scaled(whitened: Whitened, temperature: float, z: Floats) -> Floats:
    return temperature * whitened.weights(z)


def _at_temperature(objective: Summed, temperature: float) -> Summed:
    """Return the smoothed objective over T, as a function of the weights over T."""
    penalty = 0, objective.l2 * temperature
    return objective._derived(objective._pairs, penalty, Problem.with_hamming_cost, 1 / temperature)
