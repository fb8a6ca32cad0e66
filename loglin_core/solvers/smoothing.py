"""Minimises in whitened variables, where the l1 term and the hinge loss must be smoothed.

Coordinate methods deal with kinks, but cannot follow a valley between columns. So these functions
solve a sequence of smooth problems, each from the solution of the last, that ends at the real one.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from loglin_core.problems import Problem
from loglin_core.solvers.auto import descend, newton_cost
from loglin_core.solvers.basis import Basis, ColumnAnalysis
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.monitor import Monitor, NestedMonitor
from loglin_core.solvers.run import Run, Solution
from loglin_core.solvers.stopping import Iterate
from loglin_core.solvers.whitening import Whitened
from loglin_core.support.arrays import Floats

COLD = 2.0**-50  # a temperature at which a softmax is a maximum
MAX_STAGES = 40


def minimize_whitened(basis: Basis, start: Floats, solver: str, monitor: Monitor) -> Solution:
    """Minimise a likelihood. With l1, lower its barrier until the duality gap is small."""
    objective, zero = basis.objective, np.zeros(len(start))
    loss, first = basis.loss(objective), objective.value_at(start)
    if start.any() and not first <= 2 * objective.value_at(zero):  # a warm start on new units
        start, first = zero, objective.value_at(zero)

    def solve(whitened: Whitened, roughness: float = 0.0) -> Solution:
        value, share = (whitened.unsmoothed, 0.5) if objective.l1 else (None, 1.0)
        nested = NestedMonitor(monitor, whitened.weights, value, max(share, roughness))
        found = _descend(whitened, solver, nested, is_rough=roughness > 0)
        w = whitened.weights(found.weights)
        return Solution(w, whitened.unsmoothed(found.value, w), found.converged)

    def gap_allowed(value: float) -> float:
        return max(monitor.tolerance(value), 1e-13 * max(1.0, value)) / 4

    barrier, allowed = 0.01 * max(1.0, first) / basis.positions.size, gap_allowed(first)
    earlier, ratio, is_last = None, 1.0, False
    for _ in range(MAX_STAGES):
        whitened = Whitened(objective, basis, loss, start, barrier)
        is_last = is_last or not len(whitened.smoothed) or not objective.l1
        found = solve(whitened, 0 if is_last else barrier / allowed / 40)
        start, allowed = found.weights, gap_allowed(found.value)
        gap = whitened.duality_gap(start)
        if (is_last and (gap <= allowed or not found.converged)) or monitor.iterations_left() <= 0:
            break
        if is_last := gap <= allowed:  # solve once more, and precisely
            continue
        last_ratio, ratio = ratio, float(np.clip(allowed / gap / 2, 0.1, 0.5))
        if earlier is not None:  # the path of optima is nearly straight
            ahead = start + (start - earlier) * last_ratio * (1 - ratio) / (1 - last_ratio)
            start = ahead if objective.value_at(ahead) < found.value else start
        earlier, barrier = found.weights, barrier * ratio
    found = found._replace(converged=found.converged and is_last and gap <= allowed)
    if found.converged and objective.l1 and (zeros := whitened.zeros(start)).any():
        sparse = solve(Whitened(objective, basis, loss, start, barrier, zeros))
        if sparse.value <= found.value + allowed:
            return sparse._replace(converged=True)
    return found


def hinge_of(objective: ExampleSum) -> Callable[[Floats], float]:
    """Return the SVM's objective, on the examples and with the penalty of a likelihood."""
    cold = _at_temperature(objective, COLD)
    return lambda w: COLD * cold.value_at(w / COLD)


def minimize_hinge(run: Run, analysis: ColumnAnalysis, start: Floats) -> Solution:
    """Run dual coordinate descent, and where its gap closes slowly smooth the hinge instead."""
    cost, gaps = newton_cost(run.objective), list[float]()
    window = int(np.clip(10 * cost, 30, 100))

    def can_smooth() -> bool:
        return cost < math.inf or analysis.needs_whitening

    def is_slow(iterate: Iterate) -> bool:
        gaps.append(min([iterate.remaining, *gaps[-1:]]))
        return len(gaps) > window and not gaps[-1] < 0.5 * gaps[-1 - window] and can_smooth()

    dual = run.solve("margin", Solution(start), give_up=is_slow)
    if dual.converged or run.monitor.iterations_left() <= 0 or not can_smooth():
        return dual
    smooth = _anneal_hinge(analysis.basis, run.monitor)
    return smooth if smooth.converged or not dual.value < smooth.value else dual


def _anneal_hinge(basis: Basis, monitor: Monitor) -> Solution:
    """Replace the hinge's maximum by a softmax, and lower its temperature T.

    That is a likelihood with the costs as fixed scores. Its minimum is convex in T, so the line
    through the last two minima bounds the SVM's optimum from below at T = 0.
    """
    hinge = hinge_of(basis.objective)
    start = earlier = np.zeros(basis.objective.n_weights)
    best, temperature, before = Solution(start, hinge(start)), 1.0, np.inf
    for _ in range(MAX_STAGES // 2):
        soft = _at_temperature(basis.objective, temperature)
        whitened = Whitened(soft, basis, basis.loss(soft), start / temperature)
        weights = partial(_scaled_weights, whitened, temperature)
        nested = NestedMonitor(monitor, weights, lambda _, w: hinge(w), 0.1, temperature)
        found = _descend(whitened, "auto", nested)
        w, value = weights(found.weights), temperature * found.value
        best = min(best, Solution(w, hinge(w)), key=lambda solution: solution.value)
        lower_bound = max(0.0, value - (before - value) / 3) if found.converged else 0.0
        if best.value - lower_bound < 0.8 * monitor.tolerance(best.value):
            return best._replace(converged=True)
        if not found.converged or not monitor.iterations_left():
            break
        start = w if before == np.inf else w + (w - earlier) / 4  # the path is nearly straight
        earlier, before, temperature = w, value, temperature / 4
    return best


def _descend(whitened: Whitened, solver: str, monitor: Monitor, is_rough: bool = False) -> Solution:
    found = descend(Run(whitened, monitor, is_rough=is_rough), solver, Solution(whitened.start))
    return found.evaluated(whitened)


def _scaled_weights(whitened: Whitened, temperature: float, z: Floats) -> Floats:
    return temperature * whitened.weights(z)


def _at_temperature(objective: ExampleSum, temperature: float) -> ExampleSum:
    """Return the smoothed objective over T, as a function of the weights over T."""
    problems = objective.problems.map(Problem.with_hamming_cost, 1 / temperature)
    return objective.with_problems(problems, 0, objective.l2 * temperature)
