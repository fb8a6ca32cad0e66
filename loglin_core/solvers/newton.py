"""Newton's method: with the whole Hessian for few weights, or truncated for many."""

from collections.abc import Iterator

import numpy as np

from loglin_core._native import engine
from loglin_core.solvers.descent import Point, line_search
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.stopping import Iterate
from loglin_core.support.arrays import Floats

MIN_DAMPING, MAX_DAMPING = 1e-14, 1e-10  # as a share of the Hessian's diagonal


def newton(objective: Objective, start: Floats) -> Iterator[Iterate]:
    """Take Newton steps, shortened until they descend. With l1 this is proximal Newton.

    It does not care how the features are scaled or correlated.
    """
    point, n = Point.at(objective, start), objective.n_penalized
    earlier, damping = np.inf, MAX_DAMPING
    while True:
        direction = _direction(objective, point, damping)
        promised = -float(point.gradient @ direction) - objective.l1 * float(
            np.abs((point.w + direction)[:n]).sum() - np.abs(point.w[:n]).sum()
        )
        step = 1.0
        while promised * step > 4e-16 * max(abs(point.value), 1e-3):
            trial = Point.at(objective, point.w + step * direction)
            if trial.value < point.value and trial.value <= point.value - 1e-4 * step * promised:
                break
            step /= 2
        else:
            yield point.iterate(promised, stalled=True)
            return
        # A step that gains all that its slope promised was held back by the damping.
        is_short = point.value - trial.value > 0.9 * promised
        damping = max(damping / 10, MIN_DAMPING) if is_short else MAX_DAMPING
        while is_short and step < 1e6 and not objective.l1:
            step *= 2
            further = Point.at(objective, point.w + step * direction)
            trial = further if (is_short := further.value < trial.value) else trial
        # A step promises about twice what was left before it. The one before must be small too.
        # An outlier's vanishing loss can hide all other curvature for a dozen steps. Near a true
        # optimum, allowing for that takes one step more.
        caution = 1e6 if objective.traits.has_outliers else 1
        left = min(caution * promised, trial.value - objective.traits.lower_bound)
        yield trial.iterate(max(left, earlier / 100))
        point, earlier = trial, promised


def truncated_newton(objective: Objective, start: Floats) -> Iterator[Iterate]:
    """Find each step by preconditioned linear conjugate gradient on Hessian-vector products."""
    preconditioner, point = objective.step_scales() ** 2, Point.at(objective, start)
    first = earlier = np.inf
    while True:
        residual, direction = -point.gradient, np.zeros(len(start))
        search = preconditioner * residual
        size = float(residual @ search)
        first = size if first == np.inf else first
        enough = size * min(0.1, (size / first) ** 0.25) if size else 0.0
        for _ in range(min(250, 2 * len(start) + 10) if size else 0):
            product = objective.apply_hessian(point.w, search)
            curvature = float(search @ product)
            if not curvature > 0:  # as hidden labels can cause
                direction = direction if direction.any() else search
                break
            direction += size / curvature * search
            residual -= size / curvature * product
            before, size = size, float(residual @ (preconditioner * residual))
            if size <= enough:
                break
            search = preconditioner * residual + size / before * search
        promised = -float(point.gradient @ direction)
        found, _ = line_search(objective, point, direction, 1.0, 0.9)
        # A truncated step understates what is left, so two in a row must promise little.
        yield found.iterate(promised if found is point else max(promised, earlier), found is point)
        point, earlier = found, promised


def _direction(objective: Objective, point: Point, damping: float) -> Floats:
    hessian = objective.hessian_matrix(point.w)
    # A little damping settles the directions along which nothing changes, such as all intercepts
    # rising together.
    diagonal = np.abs(hessian.diagonal())
    diagonal = np.maximum(diagonal, 1e-8 * np.abs(point.gradient))
    diagonal[diagonal < 1e-290] = 1
    np.fill_diagonal(hessian, diagonal * (1 + damping))
    if objective.l1:
        return _lasso(hessian, point, objective.n_penalized, objective.l1) - point.w
    return -_solve(hessian, point.gradient)


def _lasso(hessian: Floats, point: Point, n_penalized: int, l1: float) -> Floats:
    """Minimise the quadratic model plus the l1 term.

    Coordinate descent finds which weights are zero, but crawls where only the penalty changes, as
    when a large feature's weights for all classes rise together. So it alternates with exact steps
    in the other weights, each of which ends where the first of them reaches zero.
    """
    w, slope = point.w, point.gradient
    strengths = l1 * (np.arange(len(w)) < n_penalized)
    for _ in range(20):
        w = engine.lasso(hessian, slope, w, n_penalized, l1)
        for _ in range(20):
            free = np.flatnonzero((w != 0) | (strengths == 0))
            pull = point.gradient + hessian @ (w - point.w) + strengths * np.sign(w)
            step = -_solve(hessian[np.ix_(free, free)], pull[free])
            crosses = (strengths[free] > 0) & (w[free] * (w[free] + step) < 0)
            shares = np.where(crosses, -w[free] / np.where(crosses, step, 1), np.inf)
            share = shares.min(initial=1)
            w[free] = np.where(shares == share, 0, w[free] + share * step)
            if share == 1:
                break
        slope = point.gradient + hessian @ (w - point.w)
        if share == 1 and (np.abs(slope[w == 0]) <= l1 * (1 + 1e-6)).all():
            break
    return w


def _solve(matrix: Floats, vector: Floats) -> Floats:
    scales = matrix.diagonal() ** -0.5
    scaled = matrix * scales * scales[:, None]
    return np.asarray(scales * np.linalg.solve(scaled, scales * vector), np.float64)
