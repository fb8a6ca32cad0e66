"""Standard errors of fitted weights."""

import numpy as np

from loglin_core.solvers import variables
from loglin_core.solvers.likelihood import Summed
from loglin_core.solvers.objective import Objective
from loglin_core.support import checks
from loglin_core.support.arrays import Floats

MOST_WEIGHTS = 5000


def standard_errors(objective: Objective, weights: Floats) -> Floats:
    """Return the roots of the diagonal of the inverse Hessian; inf for weights not identified.

    Where adding a constant to an attribute's weights for all labels changes nothing, the errors are
    those of the weights less their mean.
    """
    checks.count(len(weights), "for standard errors, the number of weights", 0, MOST_WEIGHTS)
    # Everything is scaled first, so that a feature's units cannot pass for a flat direction.
    scales, roots, vectors = _spectrum(objective, weights)
    flat = vectors[:, roots == 0]
    free, root = flat * scales[:, None], vectors[:, roots > 0] / roots[roots > 0] * scales[:, None]
    end = 0
    for pairs in objective.layout.indexes if isinstance(objective, Summed) else ():
        first, end = end, end + pairs.size
        for attribute in np.flatnonzero(
            (pairs.counts() == pairs.n_labels) & (pairs.n_labels > 1)
        ).tolist():
            row = slice(first + pairs.first(attribute), first + pairs.first(attribute + 1))
            together = 1 / scales[row] / np.linalg.norm(1 / scales[row])
            if np.linalg.norm(together @ flat[row]) > 1 - 1e-8:
                free[row] -= free[row].mean(axis=0)
                root[row] -= root[row].mean(axis=0)
    is_identified = np.linalg.norm(free, axis=1) < 1e-5 * scales
    return np.where(is_identified, np.linalg.norm(root, axis=1), np.inf)


def _spectrum(objective: Objective, w: Floats) -> tuple[Floats, Floats, Floats]:
    """Return scales, and the scaled Hessian's root eigenvalues and vectors. Flat ones get 0."""
    if not isinstance(objective, Summed) or (moments := variables.measured(objective)) is None:
        return _decompose(objective._hessian(w))
    if not len(ids := variables.difficult_columns(objective, moments)):
        return _decompose(objective._hessian(w))
    # On difficult columns the Hessian has lost twice the digits that its square root has.
    basis = variables.Basis(objective, moments, ids, None)
    to_loss = np.array([basis.loss_weights(unit) for unit in np.eye(len(w))]).T
    used = to_loss.any(axis=1)
    hessian = basis.loss(objective)._hessian(to_loss @ w)[np.ix_(used, used)]
    ridge = np.sqrt(2 * objective.l2) * (np.arange(len(w)) < objective._n_penalized)
    if not objective._convex:  # the loss alone may then have no square root
        return _decompose(to_loss[used].T @ hessian @ to_loss[used] + np.diag(ridge**2))
    scales, roots, vectors = _decompose(hessian)
    root = np.vstack([(vectors * roots).T / scales @ to_loss[used], np.diag(ridge)])
    scales = 1 / np.where(root.any(axis=0), np.linalg.norm(root, axis=0), 1)
    _, roots, rows = np.linalg.svd(root * scales, full_matrices=False)
    return scales, np.where(roots > 1e-13, roots, 0), rows.T


def _decompose(hessian: Floats) -> tuple[Floats, Floats, Floats]:
    diagonal = hessian.diagonal()
    scales = np.where(diagonal > 0, diagonal, 1) ** -0.5
    values, vectors = np.linalg.eigh(hessian * scales * scales[:, None])
    if values.min(initial=0) < -1e-6:
        raise ValueError("the weights are not at a minimum of the objective on this data")
    return scales, np.sqrt(np.where(values > 1e-11 * values.max(initial=0), values, 0)), vectors
