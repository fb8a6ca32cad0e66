"""Solves in variables whose conditioning does not depend on the features' units.

A column with a large offset is nearly a multiple of the constant, and two timestamps are nearly
multiples of each other. Either leaves a valley so narrow that a solver takes it for the optimum.
Two changes of variables remove it, and neither alters the objective, whose penalties stay on the
user's weights. Centring subtracts the offsets that an intercept can absorb, and serves every
solver. Whitening (`whitening.py`) serves those that need only gradients.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loglin_core.solvers import auto, columns, smoothing
from loglin_core.solvers.basis import ColumnAnalysis, orthonormalize
from loglin_core.solvers.columns import ORDINARY, ColumnMoments, weight_positions
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.monitor import Monitor, NestedMonitor
from loglin_core.solvers.run import SCALING, STOCHASTIC, Run, Solution
from loglin_core.solvers.stopping import SLACK, Check
from loglin_core.solvers.tall_tables import try_newton
from loglin_core.support.arrays import Floats

# A column dwarfs binary features if its values are this far from zero, or spread by its square.
DWARFING = 30.0


class ChangeOfVariables(NamedTuple):
    """An objective on other columns. `apply` maps the user's weights to its, and `undo` back."""

    objective: ExampleSum
    apply: Callable[[Floats], Floats] = np.asarray
    undo: Callable[[Floats], Floats] = np.asarray
    offsets: Floats | None = None  # what was subtracted from each attribute


def solve(
    objective: ExampleSum,
    start: Floats,
    solver: str,
    monitor: Monitor,
    seed: int,
    checks_outliers: bool = True,
) -> tuple[Solution, bool]:
    """Solve on centred columns. Also tell whether undoing that loses the optimum to rounding."""
    if solver == "margin":  # a dual solver cannot start from given weights
        start = np.zeros(len(start))
    if (moments := columns.measure(objective)) is None:
        run, analysis = Run(objective, monitor, seed), ColumnAnalysis(objective, None)
        return _solve_centred(run, analysis, solver, start, checks_outliers), False
    centred, apply, undo, offsets = centre(objective, moments)
    moments = moments if centred is objective else columns.measure(centred)
    run = Run(centred, NestedMonitor(monitor, undo), seed)
    found = try_newton(run, moments, apply(start)) if solver == "auto" else Solution(apply(start))
    if not found.converged and (monitor.iterations_left() > 0 or math.isnan(found.value)):
        analysis = ColumnAnalysis(centred, moments, offsets)
        found = _solve_centred(run, analysis, solver, found.weights, checks_outliers)
    weights = undo(found.weights)
    value = (smoothing.hinge_of(objective) if solver == "margin" else objective.value_at)(weights)
    tolerance = SLACK * monitor.tolerance(found.value) + 1e-9 * max(1.0, found.value)
    is_rounded = found.converged and not abs(value - found.value) <= tolerance
    return Solution(weights, value, found.converged), is_rounded


def _solve_centred(
    run: Run, analysis: ColumnAnalysis, solver: str, start: Floats, checks_outliers: bool
) -> Solution:
    """Run a solver, in whitened variables if the columns need that and the solver allows it."""
    if solver == "margin":
        return smoothing.minimize_hinge(run, analysis, start)
    if solver == "dual":
        return replace(run, column_rates=analysis.rates).solve(solver, Solution(start))
    found = Solution(start)
    if solver == "auto" and auto.suits_sdca(run, start):
        found = auto.try_sdca(replace(run, column_rates=analysis.rates), found)
    if found.converged or run.monitor.iterations_left() <= 0:
        return found
    if not analysis.needs_whitening:
        found = auto.descend(run, solver, found)
    elif solver in SCALING + STOCHASTIC:
        found = replace(run, check=_whitened_check(analysis, run.monitor.tol)).solve(solver, found)
    else:
        found = smoothing.minimize_whitened(analysis.basis, found.weights, solver, run.monitor)
    if found.converged and checks_outliers and analysis.has_outliers:
        return _check_without_outliers(run, analysis, solver, found)
    return found


def _whitened_check(analysis: ColumnAnalysis, tol: float) -> Check:
    """Check a solver that must keep the user's variables against one that whitens them."""
    optimum = math.nan

    def check(w: Floats, tolerance: float, _: int) -> tuple[bool, int]:
        nonlocal optimum
        if math.isnan(optimum):
            found = smoothing.minimize_whitened(analysis.basis, w, "auto", Monitor(tol / 2, None))
            optimum = found.value if found.converged else -math.inf
        return analysis.objective.value_at(w) - optimum < tolerance, 0

    return check


def _check_without_outliers(
    run: Run, analysis: ColumnAnalysis, solver: str, found: Solution
) -> Solution:
    """Solve again by way of the optima with smaller outliers, and see whether that ends lower.

    An outlier's loss vanishes as a weight grows, but until then its curvature hides that of all
    other rows, and with it the decrease that they offer.
    """
    monitor, basis, quiet = run.monitor, analysis.basis, Monitor(run.monitor.tol, None)
    # Each optimum is a good start only for slightly larger outliers, so they grow back about
    # tenfold at a time.
    shares = np.logspace(-basis.outlier_digits, 0, min(basis.outlier_digits, 16) + 1)
    other = Solution(np.zeros_like(found.weights))
    for share in (0.0, *shares[1:]):
        objective = analysis.objective if share == 1 else basis.shrink_outliers(share)
        other = solve(objective, other.weights, "auto", quiet, run.seed, checks_outliers=False)[0]
    if not other.value < found.value - monitor.tolerance(found.value):
        return found
    if solver != "auto":
        return found._replace(converged=False)
    if monitor.iterations_left() > 0:
        monitor.record(quiet.solver, other.value, lambda: other.weights)
    return other


def centre(objective: ExampleSum, moments: ColumnMoments) -> ChangeOfVariables:
    """Move off-centre columns towards zero, where an intercept or a ranking makes that free."""
    ids, layout, problems = np.flatnonzero(moments.off_centre), objective.layout, objective.problems
    if not len(ids) or not (layout.n_intercepts or layout.is_ranking):
        return ChangeOfVariables(objective)
    offsets, penalty = np.where(moments.off_centre, moments.means, 0), (objective.l1, objective.l2)
    if layout.is_ranking:  # only differences within a case matter
        centred = objective.with_problems(problems.map(columns.differenced, ids), *penalty)
        return ChangeOfVariables(centred, offsets=offsets)
    positions = weight_positions(layout.indexes[0], ids)

    def shift(w: Floats, sign: int) -> Floats:
        # w . x + b = w . (x - offset) + (b + w . offset)
        shifted = w.copy()
        shifted[objective.n_penalized :] += sign * offsets[ids] @ (w[positions] * (positions >= 0))
        return shifted

    centred = objective.with_problems(problems.map(columns.centred, ids, offsets[ids]), *penalty)
    return ChangeOfVariables(centred, lambda w: shift(w, 1), lambda w: shift(w, -1), offsets)


def whiten_large_columns(objective: ExampleSum) -> ChangeOfVariables:
    """For the perceptron, which has no penalty to keep, make the large columns orthonormal.

    That is done only if some dwarf the rest. Pixels and counts are left as they are, since there a
    column's size says how much it matters.
    """
    problems, index = objective.problems, objective.layout.indexes[0]
    if objective.is_binary or problems.reduce(max, columns.largest_value) <= DWARFING:
        return ChangeOfVariables(objective)
    moments = problems.sum(columns.moments)
    sizes = moments.sizes
    ids = np.flatnonzero(sizes > ORDINARY)
    ids = ids[(weight_positions(index, ids) >= 0).all(axis=1)]
    ids = np.sort(ids[np.argsort(-sizes[ids], kind="stable")[: moments.max_dense_columns]])
    if not len(ids) or not (sizes > np.where(moments.off_centre, DWARFING, DWARFING**2)).any():
        return ChangeOfVariables(objective)
    medians, _, factor = columns.factorize(problems, ids, moments.weight)
    means = moments.means[ids] * (objective.n_intercepts > 0)
    matrix = factor[:, 1:] + np.outer(factor[:, 0], medians - means)
    q, mixing = orthonormalize(matrix, 1e-14 * sizes[ids])
    positions, rank = weight_positions(index, ids), q.shape[1]
    intercepts = slice(objective.n_penalized, None)

    def apply(w: Floats) -> Floats:
        z = w.copy()
        z[positions] = 0
        z[positions[:rank]] = q.T @ matrix @ w[positions]
        z[intercepts] += (means @ w[positions])[: objective.n_intercepts]
        return z

    def undo(z: Floats) -> Floats:
        w = z.copy()
        w[positions] = mixing @ z[positions[:rank]]
        w[intercepts] -= (means @ w[positions])[: objective.n_intercepts]
        return w

    with_constant = np.vstack([(medians - means) @ mixing, mixing])
    whitened = problems.map(columns.recombined, ids, medians, with_constant, index, ids[:rank])
    return ChangeOfVariables(objective.with_problems(whitened, 0, 0), apply, undo)
