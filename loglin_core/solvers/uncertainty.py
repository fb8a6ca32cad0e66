"""Standard errors of fitted weights."""

from collections.abc import Iterator

import numpy as np

from loglin_core.solvers import columns
from loglin_core.solvers.basis import ColumnAnalysis
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.objective import Objective
from loglin_core.support import checks
from loglin_core.support.arrays import Floats

MAX_WEIGHTS = 5000


def standard_errors(objective: Objective, weights: Floats) -> Floats:
    """Return the roots of the diagonal of the inverse Hessian; inf for weights not identified.

    Where adding a constant to an attribute's weights for all labels changes nothing, the errors are
    those of the weights minus their mean.
    """
    checks.count(len(weights), "for standard errors, the number of weights", 0, MAX_WEIGHTS)
    # Everything is scaled first, so that a feature's units cannot pass for a flat direction.
    scales, roots, vectors = _spectrum(objective, weights)
    flat = vectors[:, roots == 0]
    free, root = flat * scales[:, None], vectors[:, roots > 0] / roots[roots > 0] * scales[:, None]
    for row in _full_rows(objective):
        together = 1 / scales[row] / np.linalg.norm(1 / scales[row])
        if np.linalg.norm(together @ flat[row]) > 1 - 1e-8:
            free[row] -= free[row].mean(axis=0)
            root[row] -= root[row].mean(axis=0)
    is_identified = np.linalg.norm(free, axis=1) < 1e-5 * scales
    return np.where(is_identified, np.linalg.norm(root, axis=1), np.inf)


def _full_rows(objective: Objective) -> Iterator[slice]:
    """Yield the weights of each attribute, in any block, that has one for all of several labels."""
    first = 0
    for index in objective.layout.indexes if isinstance(objective, ExampleSum) else ():
        for count in index.counts().tolist():
            if count == index.n_labels > 1:
                yield slice(first, first + count)
            first += count


def _spectrum(objective: Objective, w: Floats) -> tuple[Floats, Floats, Floats]:
    """Return scales, and the scaled Hessian's root eigenvalues and vectors. Flat ones get 0."""
    if not isinstance(objective, ExampleSum):
        return decompose(objective.hessian_matrix(w))
    analysis = ColumnAnalysis(objective, columns.measure(objective))
    if not len(analysis.suspects):
        return decompose(objective.hessian_matrix(w))
    # On ill-conditioned columns the Hessian has lost twice the digits that its square root has.
    to_loss = np.array([analysis.basis.loss_weights(unit) for unit in np.eye(len(w))]).T
    used = to_loss.any(axis=1)
    hessian = analysis.basis.loss(objective).hessian_matrix(to_loss @ w)[np.ix_(used, used)]
    ridge = np.sqrt(2 * objective.l2) * (np.arange(len(w)) < objective.n_penalized)
    if not objective.traits.convex:  # the loss alone may then have no square root
        return decompose(to_loss[used].T @ hessian @ to_loss[used] + np.diag(ridge**2))
    scales, roots, vectors = decompose(hessian)
    root = np.vstack([(vectors * roots).T / scales @ to_loss[used], np.diag(ridge)])
    scales = 1 / np.where(root.any(axis=0), np.linalg.norm(root, axis=0), 1)
    _, roots, rows = np.linalg.svd(root * scales, full_matrices=False)
    return scales, np.where(roots > 1e-13, roots, 0), rows.T


def decompose(hessian: Floats) -> tuple[Floats, Floats, Floats]:
    """Return what `_spectrum` does, for a Hessian."""
    diagonal = hessian.diagonal()
    scales = np.where(diagonal > 0, diagonal, 1) ** -0.5
    values, vectors = np.linalg.eigh(hessian * scales * scales[:, None])
    if values.min(initial=0) < -1e-6:
        raise ValueError("the weights are not at a minimum of the objective on this data")
    return scales, np.sqrt(np.where(values > 1e-11 * values.max(initial=0), values, 0)), vectors
