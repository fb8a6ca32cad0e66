"""Newton's method on a classifier's tall dense table, without whitening it.

Newton's steps do not depend on the columns' units, so whitening only protects them from rounding
and from outliers, and here it would cost more than all the steps together. A sample of the rows
shows whether it can be left out, and the optimum of a sample saves the first steps.
"""

from dataclasses import replace

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.problems import ChoiceProblem
from loglin_core.solvers.auto import newton_cost
from loglin_core.solvers.columns import ColumnMoments, medians_and_spreads
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.solvers.monitor import Monitor
from loglin_core.solvers.run import Run, Solution
from loglin_core.support.arrays import Floats

FEWEST_ROWS = 20_000
STRIDE = 19  # between sampled rows; a prime is unlikely to keep step with the data's own period
MOST_COST = 30  # of a Newton step, in evaluations
LEAST_EIGENVALUE = 1e-4  # of the sample's scaled Gram matrix
WIDEST = 10  # a column's standard deviation, in median distances from its median


def try_newton(run: Run, moments: ColumnMoments | None, start: Floats) -> Solution:
    """Solve a problem that is tall, dense and well conditioned. For any other, return the start."""
    objective = run.objective
    if moments is None or objective.l1 or not isinstance(objective, Likelihood):
        return Solution(start)
    problem = objective.problem
    if not isinstance(problem, ChoiceProblem) or problem.starts is not None:
        return Solution(start)
    is_tall = problem.corpus.n_rows >= FEWEST_ROWS and not len(problem.corpus.ids)
    if not is_tall or newton_cost(objective) > MOST_COST or not run.monitor.iterations_left():
        return Solution(start)
    if not _is_well_conditioned(sample := _sample(problem, 0), moments):
        return Solution(start)
    if not start.any() and sample.corpus.n_rows > 20 * len(start):
        trial, check = (Likelihood(k, 0, objective.l2, 1) for k in (sample, _sample(problem, 1)))
        found = Run(trial, Monitor(1e-2, 10)).solve("newton", Solution(start))
        if found.converged and check.value_at(found.weights) < check.value_at(start):
            start = found.weights
    return run.solve("newton", Solution(start), 50)


def _sample(problem: ChoiceProblem, first: int) -> ChoiceProblem:
    """Return every so many rows, each with the weight of those that it stands for."""

    def taken(rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows[first::STRIDE])

    dense = replace(
        Corpus.of_dense(taken(problem.corpus.dense)), dense_ids=problem.corpus.dense_ids
    )
    gold, fixed, targets = problem.gold, problem.fixed_scores, problem.targets
    return replace(
        problem.with_attributes(dense),
        sample_weights=STRIDE * taken(problem.sample_weights),
        gold=gold and replace(gold, codes=taken(gold.codes)),
        fixed_scores=None if fixed is None else taken(fixed),
        targets=None if targets is None else taken(targets),
        any_of=None,  # a Newton step needs a convex loss, so there are no sets
    )


def _is_well_conditioned(sample: ChoiceProblem, moments: ColumnMoments) -> bool:
    """Tell whether the columns are far from dependent, and have no outliers."""
    matrix, ids = sample.corpus.dense, sample.corpus.dense_ids
    sizes = moments.sizes[ids]
    if not 1e-30 < sizes.min(initial=1) <= sizes.max(initial=1) < 1e30:
        return False
    variances = sizes**2 - moments.means[ids] ** 2
    if (variances > (WIDEST * medians_and_spreads(matrix)[1]) ** 2).any():
        return False
    rows = np.column_stack([matrix / sizes, np.ones(len(matrix))])
    rows *= np.sqrt(sample.sample_weights / moments.weight)[:, None]
    return bool(np.linalg.eigvalsh(rows.T @ rows)[0] > LEAST_EIGENVALUE)
