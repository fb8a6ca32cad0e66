"""What a Hessian says of fitted weights: which the data determines, and their standard errors."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from loglin_core.solvers import columns
from loglin_core.solvers.basis import ColumnAnalysis
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.objective import Objective
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats

MAX_WEIGHTS = 5000
LEAK = 1e-5  # rounding may put this share of an identified weight along the flat directions


class Curvature(NamedTuple):
    """A factorised Hessian in the `free` weights. The others are held where they are."""

    free: Flags
    scales: Floats
    root: Floats  # times its transpose, a generalised inverse
    flat: Floats  # an orthonormal basis of the null space, in scaled weights

    @classmethod
    def of(cls, hessian: Floats, free: Flags) -> Self:
        """Factorise a Hessian in all the weights."""
        scales, roots, vectors = _decompose(hessian[np.ix_(free, free)])
        # A weight without any curvature has no scale, and must not be lost beside the others.
        scales[hessian.diagonal()[free] <= 0] = scales.max(initial=1)
        return cls.of_spectrum(free, scales, roots, vectors)

    @classmethod
    def of_spectrum(cls, free: Flags, scales: Floats, roots: Floats, vectors: Floats) -> Self:
        """Take scales, and the scaled Hessian's root eigenvalues and vectors. Flat ones have 0."""
        root = vectors[:, roots > 0] / roots[roots > 0] * scales[:, None]
        return cls(free, scales, root, vectors[:, roots == 0])

    @property
    def rank(self) -> int:
        """The number of directions that have any curvature."""
        return int(self.root.shape[1])

    def solve(self, gradient: Floats) -> Floats:
        """Return the Newton step."""
        step = np.zeros(len(gradient))
        step[self.free] = self.root @ (gradient[self.free] @ self.root)
        return step

    def determines(self, contrasts: Floats) -> Flags:
        """Tell which linear functions of the weights stay the same along every flat direction."""
        scaled = contrasts[:, self.free] * self.scales
        leaks, sizes = (np.linalg.norm(rows, axis=1) for rows in (scaled @ self.flat, scaled))
        return np.asarray(leaks <= LEAK * sizes)


def standard_errors(objective: Objective, weights: Floats) -> Floats:
    """Return the roots of the diagonal of the inverse Hessian; inf for weights not identified.

    Where adding a constant to an attribute's weights for all labels changes nothing, the errors are
    those of the weights minus their mean.
    """
    checks.count(len(weights), "for standard errors, the number of weights", 0, MAX_WEIGHTS)
    # Everything is scaled first, so that a feature's units cannot pass for a flat direction.
    everything = np.ones(len(weights), bool)
    _, scales, root, flat = Curvature.of_spectrum(everything, *_spectrum(objective, weights))
    drift = flat * scales[:, None]
    for row in _full_rows(objective):
        together = 1 / scales[row] / np.linalg.norm(1 / scales[row])
        if np.linalg.norm(together @ flat[row]) > 1 - 1e-8:
            drift[row] -= drift[row].mean(axis=0)
            root[row] -= root[row].mean(axis=0)
    is_identified = np.linalg.norm(drift, axis=1) < LEAK * scales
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
        return _decompose(objective.hessian_matrix(w))
    analysis = ColumnAnalysis(objective, columns.measure(objective))
    if not len(analysis.suspects):
        return _decompose(objective.hessian_matrix(w))
    # On ill-conditioned columns the Hessian has lost twice the digits that its square root has.
    to_loss = np.array([analysis.basis.loss_weights(unit) for unit in np.eye(len(w))]).T
    used = to_loss.any(axis=1)
    hessian = analysis.basis.loss(objective).hessian_matrix(to_loss @ w)[np.ix_(used, used)]
    ridge = np.sqrt(2 * objective.l2) * (np.arange(len(w)) < objective.n_penalized)
    if not objective.traits.convex:  # the loss alone may then have no square root
        return _decompose(to_loss[used].T @ hessian @ to_loss[used] + np.diag(ridge**2))
    scales, roots, vectors = _decompose(hessian)
    root = np.vstack([(vectors * roots).T / scales @ to_loss[used], np.diag(ridge)])
    scales = 1 / np.where(root.any(axis=0), np.linalg.norm(root, axis=0), 1)
    _, roots, rows = np.linalg.svd(root * scales, full_matrices=False)
    return scales, np.where(roots > 1e-13, roots, 0), rows.T


def _decompose(hessian: Floats) -> tuple[Floats, Floats, Floats]:
    """Return what `_spectrum` does, for a Hessian."""
    diagonal = hessian.diagonal()
    scales = np.where(diagonal > 0, diagonal, 1) ** -0.5
    values, vectors = np.linalg.eigh(hessian * scales * scales[:, None])
    if values.min(initial=0) < -1e-6:
        raise ValueError("the weights are not at a minimum of the objective on this data")
    return scales, np.sqrt(np.where(values > 1e-11 * values.max(initial=0), values, 0)), vectors
