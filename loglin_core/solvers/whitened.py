"""A likelihood in variables whose Hessian is near the identity on the difficult columns."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loglin_core.solvers.likelihood import Summed
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.variables import Basis, orthonormalize
from loglin_core.support.arrays import Flags, Floats, Offsets

CURVATURE = 0.1  # the usual p (1 - p) of one row


class _Block(NamedTuple):
    """The variables of some labels that share a factorisation."""

    labels: Offsets
    places: Offsets  # (weights, labels)
    variables: slice
    to_weights: Floats  # (weights, variables of one label + 1)
    to_loss: Floats  # (rank, the same); the last column is for the other columns' constant


def smooth_l1(w: Floats, l1: float, barrier: float) -> tuple[Floats, Floats, Floats]:
    """Return a smooth ``l1 |w|`` and its two derivatives: a log barrier's (Koh et al., 2007)."""
    if not l1:
        return 0 * w, 0 * w, 0 * w
    t = np.hypot(1, l1 * w / barrier)
    slope = l1 * (l1 * w / barrier) / (1 + t)
    return barrier * (t - 1 - np.log((1 + t) / 2)), slope, l1 * l1 / barrier / t / (1 + t)


class Whitened(Objective):
    """The variables are the ordinary weights as they are, then steps from `anchor` in the others.

    For each label, the steps are orthonormal under ``0.1 X'X`` plus the penalties' curvature. The
    l1 term has no kinks along those steps, so there it is smoothed by `barrier`, which moves the
    optimum by at most `barrier` for each weight. Weights in `pinned` stay at zero.
    """

    def __init__(
        self,
        objective: Summed,
        basis: Basis,
        loss: Summed,
        anchor: Floats,
        barrier: float = 1.0,
        pinned: Flags | None = None,
    ) -> None:
        self._objective, self._basis, self._loss, self._barrier = objective, basis, loss, barrier
        ordinary = np.ones(objective.n_weights, bool)
        ordinary[basis.places[basis.places >= 0]] = False
        self._ordinary = np.flatnonzero(ordinary)
        self._in_loss = self._ordinary + basis.n_new * (self._ordinary >= basis.first_new)
        self.smoothed = np.flatnonzero(~ordinary[: objective._n_penalized])
        self._root = np.sqrt(CURVATURE * basis.moments.weight)
        self._blocks = list(self._factorize(anchor, barrier, pinned))
        n, n_ordinary = self._blocks[-1].variables.stop, len(self._ordinary)
        super().__init__(n, objective.l1, 0, n - n_ordinary, objective.n_threads)
        self._work, self._convex = loss._work + 10 * n, objective._convex
        self._least_value, self._is_whitened = objective._least_value, True
        self._has_outliers = len(basis.spiky[0]) > 0
        self._has_walls, self._is_remote = objective._has_walls, objective._is_remote

        # The bases are the weights, and the loss's, where all the variables are zero.
        self.start = np.append(anchor[self._ordinary], np.zeros(n - n_ordinary))
        kept = anchor if pinned is None else anchor * ~pinned
        moved, moved_loss = self._forward(self.start)
        self._weights_base, self._loss_base = kept - moved, basis.loss_weights(kept) - moved_loss
        lost = self._root**2 * self._new(basis.loss_weights(anchor - kept))
        for block in self._blocks:  # the free weights make up for the pinned, by least squares
            self.start[block.variables] = (block.to_loss[:, :-1].T @ lost[:, block.labels]).ravel()

    def weights(self, z: Floats) -> Floats:
        """Return the weights that some variables stand for."""
        return self._weights_base + self._forward(z)[0]

    def unsmoothed(self, value: float, w: Floats) -> float:
        """Return the true objective at some weights, given the smoothed one."""
        own = w[self.smoothed]
        return value + float((self.l1 * np.abs(own) - self._smooth(own)[0]).sum())

    def slack(self, w: Floats) -> float:
        """Return the duality gap that smoothing leaves at its optimum `w`."""
        own = w[self.smoothed]
        return float((self.l1 * np.abs(own) - self._smooth(own)[1] * own).sum())

    def zeros(self, w: Floats) -> Flags:
        """Flag the smoothed weights that a soft-thresholding step would set to zero.

        A weight's curvature is taken given the columns before it in a pivoted QR factorisation,
        since those can make up for it.
        """
        from scipy.linalg import qr

        basis, flags = self._basis, np.zeros(len(w), bool)
        for places in basis.places.T:
            exists = places >= 0
            if not len(own := places[exists]):
                continue
            pull = np.abs(self._smooth(w[own])[1])
            # Intercepts come first, and then the weights that are most surely not zero.
            priority = np.where(
                own < self._objective._n_penalized, 1 + 1e30 * (pull / self.l1) ** 64, 1e60
            )
            r, order = qr(basis.coordinates[:, exists] * priority, mode="r", pivoting=True)
            left = np.zeros(len(own))
            left[order[: min(r.shape)]] = r.diagonal()
            curvature = (self._root * left / priority) ** 2 + 2 * self._objective.l2
            flags[own] = np.abs(w[own]) * curvature + pull < 0.9995 * self.l1
        flags[self._objective._n_penalized :] = False
        return flags

    def _factorize(self, anchor: Floats, barrier: float, pinned: Flags | None) -> Iterator[_Block]:
        objective, basis = self._objective, self._basis
        ridge = 2 * objective.l2 + smooth_l1(anchor, objective.l1, barrier)[2]
        ridge[objective._n_penalized :] = 0
        alike: dict[bytes, tuple[Flags, Floats, list[int], list[Offsets]]] = {}
        for label, places in enumerate(basis.places.T):
            free = places >= 0 if pinned is None else (places >= 0) & ~pinned[places]
            own, constant = np.where(free, ridge[places], 0), basis.constant_places[label]
            own[0] += ridge[constant].sum()
            indices = np.append(constant, places[free])
            free[0] |= len(constant) > 0
            key = free.tobytes() + own.tobytes() + bytes(len(constant))
            _, _, labels, all_indices = alike.setdefault(key, (free, own[free], [], []))
            labels.append(label)
            all_indices.append(indices)
        first, rank = len(self._ordinary), len(basis.coordinates)
        for free, own, labels, all_indices in alike.values():
            matrix = np.vstack([self._root * basis.coordinates[:, free], np.diag(np.sqrt(own))])
            rounding = np.maximum(self._root * basis.rounding[free], 1e-13 * np.sqrt(own))
            # A penalty keeps a direction from being lost in rounding, however small it is.
            rounding = np.where(own > 0, np.minimum(rounding, np.sqrt(own) / 2), rounding)
            q, to_weights = orthonormalize(
                matrix, np.maximum(rounding, 1e-3 * self._root * basis.rounding[free])
            )
            # The block takes up what it can of the constant that the other columns bring.
            steps = np.column_stack([np.eye(q.shape[1]), -self._root * q[0]])
            to_weights, to_loss = to_weights @ steps, q[:rank] @ steps / self._root
            to_loss[0, -1] += 1
            if n_repeats := len(all_indices[0]) - len(to_weights):
                to_weights = np.vstack([np.repeat(to_weights[:1], n_repeats, axis=0), to_weights])
            variables = slice(first, first := first + q.shape[1] * len(labels))
            yield _Block(np.array(labels), np.array(all_indices).T, variables, to_weights, to_loss)

    def _new(self, u: Floats) -> Floats:
        """View the loss's weights for the new columns, as (rank, labels, ...)."""
        basis = self._basis
        rows = u[basis.first_new : basis.first_new + basis.n_new]
        return rows.reshape(len(basis.coordinates), -1, *u.shape[1:])

    def _forward(self, z: Floats) -> tuple[Floats, Floats]:
        """Map variables linearly to the weights, and to those of the loss."""
        w, u = np.zeros(self._objective.n_weights), np.zeros(self._loss.n_weights)
        w[self._ordinary] = u[self._in_loss] = z[: len(self._ordinary)]
        constant, new = self._basis.others_constant(w), self._new(u)
        for block in self._blocks:
            own = z[block.variables].reshape(-1, len(block.labels))
            own = np.vstack([own, constant[block.labels]])
            w[block.places] += block.to_weights @ own
            new[:, block.labels] = block.to_loss @ own
        return w, u

    def _backward(self, by_weights: Floats, by_loss: Floats) -> Floats:
        """Apply the transpose of `_forward`, to vectors or to the columns of matrices."""
        basis, new, tail = self._basis, self._new(by_loss), by_loss.shape[1:]
        result, constant = np.empty((self.n_weights, *tail)), np.empty(new.shape[1:])
        for block in self._blocks:
            own = np.tensordot(block.to_weights, by_weights[block.places], (0, 0))
            own += np.tensordot(block.to_loss, new[:, block.labels], (0, 0))
            result[block.variables], constant[block.labels] = own[:-1].reshape(-1, *tail), own[-1]
        result[: len(self._ordinary)] = by_weights[self._ordinary] + by_loss[self._in_loss]
        if len(basis.others):
            exists = basis.others >= 0
            terms = np.multiply.outer(basis.other_centres, constant)[exists]
            result[self._other_variables] += terms
        return result

    @cached_property
    def _other_variables(self) -> Offsets:
        return np.searchsorted(self._ordinary, self._basis.others[self._basis.others >= 0])

    def _smooth(self, w: Floats) -> tuple[Floats, Floats, Floats]:
        return smooth_l1(w, self.l1, self._barrier)

    def _point(self, z: Floats) -> tuple[Floats, Floats]:
        w, u = self._forward(z)
        return w + self._weights_base, u + self._loss_base

    def _penalties(self, z: Floats, w: Floats) -> tuple[float, Floats, Floats]:
        """Return their value, and their first and second derivatives in each weight."""
        ridge = np.full(len(w), 2 * self._objective.l2)
        ridge[self._objective._n_penalized :] = 0
        slopes = ridge * w
        value = float(slopes @ w) / 2
        if self.l1:
            values, own_slopes, curvatures = self._smooth(w[self.smoothed])
            value += self._penalty(z) + float(values.sum())
            slopes[self.smoothed] += own_slopes
            ridge[self.smoothed] += curvatures
        return value, slopes, ridge

    def _evaluate(self, w: Floats) -> tuple[float, Floats]:
        weights, u = self._point(w)
        (penalty, slopes, _), (loss, gradient) = (
            self._penalties(w, weights),
            self._loss._evaluate(u),
        )
        return loss + penalty, self._backward(slopes, gradient)

    def _value(self, w: Floats) -> float:
        weights, u = self._point(w)
        return self._loss._value(u) + self._penalties(w, weights)[0]

    def _hessian_vector(self, w: Floats, v: Floats) -> Floats:
        (weights, u), (along, along_loss) = self._point(w), self._forward(v)
        ridge = self._penalties(w, weights)[2]
        return self._backward(ridge * along, self._loss._hessian_vector(u, along_loss))

    def _hessian(self, w: Floats) -> Floats:
        if self._loss._hessian_passes() >= 3 * self.n_weights:
            return super()._hessian(w)
        weights, u = self._point(w)
        ridge, n, m = self._penalties(w, weights)[2], len(weights), len(u)
        left = self._backward(np.diag(ridge), np.zeros((m, n)))
        right = self._backward(np.zeros((n, m)), self._loss._hessian(u))
        return self._backward(left.T, right.T)

    def _hessian_passes(self) -> float:
        return min(self._loss._hessian_passes(), 3 * self.n_weights)

    def _use_single(self, wanted: bool) -> bool:
        return self._loss._use_single(wanted)

    def _per_variable(self, ordinary: Floats, steps: float) -> Floats:
        return np.append(ordinary[self._in_loss], np.full(self.n_intercepts, steps))

    @cached_property
    def _step_sizes(self) -> Floats:
        # The steps have curvature 1. They are put in the middle of the ordinary weights' range.
        middle = max(1, CURVATURE * self._basis.moments.n_rows) ** 0.125
        mean = self._objective._mean_weight
        return self._per_variable(self._loss._scales_under(self._objective.l2), middle / mean**0.25)

    def _scales(self) -> Floats:
        return self._step_sizes

    def _least_curvatures(self) -> Floats:
        ordinary = self._loss._least_curvatures_under(self._objective.l2)
        least = self._per_variable(ordinary, 0.01 / self._basis.moments.n_rows)
        independent = np.flatnonzero(np.isin(self._ordinary, self._basis.independent))
        assumed = self._loss._least_curvatures_under(0)[self._in_loss[independent]]
        least[independent] = np.maximum(least[independent], assumed)
        if self.l1 and not self._objective.l2:  # a weak l1 lets weights go far along a gentle slope
            least *= min(1, self.l1 / self._objective._mean_weight)
        return least
