"""Checks a solver's claim to have converged, by a measure that does not depend on units.

The decrease that is left is about half the squared Newton decrement, g' H^-1 g / 2. Linear
conjugate gradient approaches it from below. With residual r, the rest is r' H^-1 r / 2, which a
lower bound on the curvature bounds from above. So the iteration ends as soon as either bound
settles the question, and with an l2 penalty that is often at once.
"""

import math

import numpy as np

from loglin_core.solvers.monitor import Verdict
from loglin_core.solvers.objective import Objective
from loglin_core.support.arrays import Floats

MARGIN = 4  # the upper bound may be so many times the tolerance
MOST_PRODUCTS = 2000
FREE_WORK = 1e9  # multiply-adds that a check may always take
LOOSE = 300  # how far the gradient's bound usually overstates, on features of ordinary size


def check_optimum(objective: Objective, w: Floats, allowed: float, n_iterations: int) -> Verdict:
    """Tell whether the objective at `w` is within about `allowed` of a minimum.

    On features of ordinary size, a large job spends only a few percent of its `n_iterations` here.
    If that settles nothing, the size of the gradient decides.
    """
    value, slope = objective._evaluate(w)
    if value - objective._least_value < allowed:
        return Verdict(True)
    n, l1 = objective._n_penalized, objective.l1
    free, damping = np.ones(len(w), bool), np.zeros(len(w))
    if l1:
        slope[:n] += l1 * np.sign(w[:n])
        slope[:n] -= np.clip(slope[:n], -l1, l1) * (w[:n] == 0)
        free[:n] = (w[:n] != 0) | (slope[:n] != 0)
        # A weight's slope holds only as far as zero. This curvature stands for that.
        damping[:n] = 0.03 * l1 * (w[:n] != 0) / np.maximum(np.abs(w[:n]), 1e-100)
    n_products = min(MOST_PRODUCTS, 10 * len(w) + 20)
    if not objective._is_whitened:
        bound = (
            slope**2 / (4 * objective.l2) if objective.l2 else (slope * objective._scales()) ** 2
        )
        if not bound.sum() < LOOSE * allowed:
            return Verdict(False)
        cost = 3 * objective._work + 300 * len(w)  # of one product, with the vector operations
        n_products = min(n_products, int(FREE_WORK / cost) + n_iterations // 100)
        if not n_products:
            return Verdict(True)

    least = objective._least_curvatures() + damping
    metric = free / (objective._scales() ** -2 + damping)
    found, residual, search, size = 0.0, -slope, np.zeros(len(w)), math.inf
    for k in range(n_products):
        if found + float(residual @ (residual / least)) / 2 < MARGIN * allowed:
            return Verdict(True, k)
        before, size = size, float(residual @ (metric * residual))
        search = metric * residual + size / before * search
        product = free * objective._hessian_vector(w, search) + damping * search
        curvature = float(search @ product)
        if not curvature > 0:  # a saddle, as hidden labels can cause, or a wall
            return Verdict(math.isnan(curvature) or size < 1e-6 * allowed, k)
        found += size * size / curvature / 2
        if found > allowed:
            return Verdict(False, k)
        residual = residual - size / curvature * product
    return Verdict(not objective._is_whitened, n_products)
