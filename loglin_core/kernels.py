"""Vectorised kernels on plain arrays."""

import numpy as np
from numpy.typing import ArrayLike

from loglin_core._native import engine
from loglin_core.features.corpus import Corpus
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats, is_sparse
from loglin_core.support.sparse import checked_sparse
from loglin_core.support.types import Sparse

__all__ = ["logsumexp", "softmax", "sparse_dot"]


def sparse_dot(X: "Sparse", W: ArrayLike, n_threads: int | None = None) -> Floats:
    """Multiply a sparse matrix by a dense matrix or vector.

    Parameters
    ----------
    X : scipy sparse matrix, shape (n, d)
        Compressed rows are read in place; other formats are converted.
    W : array, shape (d, k) or (d,)
    n_threads : int, optional

    Returns
    -------
    ndarray, shape (n, k) or (n,)
    """
    if not is_sparse(X):
        raise TypeError(f"X must be a scipy sparse matrix, found {type(X).__name__}")
    weights = as_floats(W, "W")
    if X.ndim != 2 or weights.ndim not in (1, 2) or len(weights) != X.shape[1]:
        raise ValueError(f"cannot multiply X of shape {X.shape} by W of shape {weights.shape}")
    matrix = weights[:, None] if weights.ndim == 1 else weights
    rows = Corpus.of_sparse(checked_sparse(X, "X", columns=False))  # the bindings check the columns
    product = engine.multiply_rows(rows, matrix, checks.threads(n_threads))
    return product[:, 0] if weights.ndim == 1 else product


def logsumexp(a: ArrayLike, axis: int | None = -1, n_threads: int | None = None) -> Floats | float:
    """Compute ``log(sum(exp(a)))`` without overflow.

    Parameters
    ----------
    a : array
        Scores. ``-inf`` is impossible; NaN and ``+inf`` are refused.
    axis : int or None
        None sums over everything.
    n_threads : int, optional

    Returns
    -------
    ndarray or float
        ``-inf`` where nothing is possible.
    """
    return _normalize(_axis_last(as_floats(a, "a"), axis), None, n_threads)[()]


def softmax(a: ArrayLike, axis: int | None = -1, n_threads: int | None = None) -> Floats:
    """Turn scores into probabilities.

    Parameters
    ----------
    a : array
        Scores. ``-inf`` gets probability 0, and each row needs a finite one.
    axis : int or None
        None normalises over everything.
    n_threads : int, optional

    Returns
    -------
    ndarray, shaped like `a`
    """
    scores = as_floats(a, "a")
    rows = _axis_last(scores, axis)
    probabilities = np.empty(rows.shape)
    impossible = np.flatnonzero(_normalize(rows, probabilities, n_threads) == -np.inf)
    if len(impossible):
        raise ValueError(f"row {impossible[0]} has no finite score, so no outcome is possible")
    if axis is None or scores.ndim == 0:
        return probabilities.reshape(scores.shape)
    return np.moveaxis(probabilities, -1, axis)


def _axis_last(scores: Floats, axis: int | None) -> Floats:
    if axis is None or scores.ndim == 0:
        return scores.ravel()
    return np.ascontiguousarray(np.moveaxis(scores, axis, -1))


def _normalize(scores: Floats, probabilities: Floats | None, n_threads: int | None) -> Floats:
    rows = scores.reshape(int(np.prod(scores.shape[:-1])), scores.shape[-1])
    log_z = engine.normalize_rows(rows, probabilities, checks.threads(n_threads))
    if len(invalid := np.flatnonzero(np.isnan(log_z))):
        raise ValueError(f"row {invalid[0]} holds NaN or +inf; scores must be finite or -inf")
    return log_z.reshape(scores.shape[:-1])
