"""Rewrites a design matrix so that its information matrix keeps its digits.

That matrix squares the condition number. So a column with a large offset would pass for the
constant, and the powers of a year for dependent columns.
"""

from typing import NamedTuple, TypeAlias, cast

import numpy as np

from loglin_core.support.arrays import Floats, Offsets
from loglin_core.support.types import Sparse

Matrix: TypeAlias = "Floats | Sparse"
SAMPLED = 1000  # rows
NEARLY_DEPENDENT = 1e-6  # the least eigenvalue of some columns' scaled Gram matrix
ROUNDING = 1e-13  # relative to the size of the columns
SMALLEST_COLUMN = 1e-140  # below this, the variance of its weight could overflow


class ColumnChange(NamedTuple):
    """The matrices that map a label's weights to those of the new columns, and back."""

    forward: Floats
    backward: Floats


def conditioned(
    matrix: Matrix, raw: Matrix, has_intercept: bool, may_mix: bool
) -> tuple[Matrix, ColumnChange]:
    """Centre the columns that lie far from 0, and make nearly dependent ones orthogonal.

    The columns of `raw` have the sizes that decide the rounding errors.
    """
    n, step = matrix.shape[1], matrix.shape[0] // SAMPLED + 1
    forward, backward = np.eye(n + has_intercept), np.eye(n + has_intercept)
    sample = dense(matrix[::step])
    ordered = np.sort(sample, axis=0)
    _refuse_tiny_columns(matrix, np.maximum(-ordered[0], ordered[-1]))
    low, middle, high = (ordered[len(sample) * k // 4] for k in (1, 2, 3))
    # One of a column's own values leaves it exactly 0 if it is constant.
    is_far = (np.abs(middle) > 4 * (high - low)) & has_intercept
    if len(ids := np.flatnonzero(is_far)):
        matrix = _with_columns(matrix, ids, dense(matrix[:, ids]) - middle[ids])
        forward[n, ids], backward[n, ids] = middle[ids], -middle[ids]
    n_steps = (np.diff(ordered, axis=0) > SMALLEST_COLUMN).sum(axis=0)
    ids = np.flatnonzero(n_steps > 1)  # not flags or levels
    sample = (sample - middle * is_far)[:, ids]
    sample = (sample - has_intercept * sample.mean(axis=0)) / np.linalg.norm(sample, axis=0)
    if not may_mix or np.linalg.eigvalsh(sample.T @ sample).min(initial=1) > NEARLY_DEPENDENT:
        return matrix, ColumnChange(forward, backward)

    block, sizes = dense(matrix[:, ids]), np.linalg.norm(dense(raw[:, ids]), axis=0)
    means = block.mean(axis=0) * has_intercept
    block = (block - means) / sizes
    rotation = np.linalg.svd(np.linalg.qr(block, mode="r"))[2]
    block = block @ rotation.T
    block[:, np.linalg.norm(block, axis=0) < ROUNDING] = 0
    if has_intercept:
        forward[n, ids] += means
        backward[n, ids] -= means
    forward[ids] = rotation * sizes @ forward[ids]
    backward[:, ids] = backward[:, ids] / sizes @ rotation.T
    return _with_columns(matrix, ids, block), ColumnChange(forward, backward)


def dense(matrix: Matrix) -> Floats:
    """Return a matrix as an array."""
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def product(left: Matrix, right: Matrix) -> Matrix:
    """Multiply two matrices. The result is sparse if both are."""
    return cast("Matrix", left @ right)


def gram(matrix: Matrix, weights: Floats | None = None) -> Floats:
    """Return X' diag(weights) X."""
    if weights is not None:
        roots = np.sqrt(weights)[:, None]
        matrix = (
            matrix * roots if isinstance(matrix, np.ndarray) else matrix.multiply(roots).tocsr()
        )
    return dense(cast("Matrix", matrix.T @ matrix))


def _refuse_tiny_columns(matrix: Matrix, sampled_sizes: Floats) -> None:
    for k in np.flatnonzero((sampled_sizes > 0) & (sampled_sizes < SMALLEST_COLUMN)):
        if (size := np.abs(dense(matrix[:, [k]])).max()) < SMALLEST_COLUMN:
            raise ValueError(
                f"the values of attribute number {k} are at most {size:.3g}, which is too small "
                "for a summary; multiply them by a constant, and fit again"
            )


def _with_columns(matrix: Matrix, ids: Offsets, block: Floats) -> Matrix:
    if isinstance(matrix, np.ndarray):
        matrix = matrix.copy()
        matrix[:, ids] = block
        return matrix
    from scipy.sparse import csr_array, hstack

    others = np.setdiff1d(np.arange(matrix.shape[1]), ids)
    joined = hstack([matrix[:, others], csr_array(block)], format="csr")
    return joined[:, np.argsort(np.append(others, ids))]
