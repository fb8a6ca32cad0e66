"""A likelihood in variables whose Hessian is near the identity on the ill-conditioned columns.

Three vectors describe one point: the solver's variables z, the user's weights w, which carry the
penalties, and the weights u of the loss on the orthonormal basis. Both w and u are affine in z.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loglin_core.solvers.basis import Basis, orthonormalize
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.objective import Objective, Precision
from loglin_core.support.arrays import Flags, Floats, Offsets

CURVATURE = 0.1  # the usual p (1 - p) of one row


class _LabelGroup(NamedTuple):
    """The variables of some labels that share a factorisation."""

    labels: Offsets
    positions: Offsets  # (weights, labels)
    variables: slice
    to_weights: Floats  # (weights, variables of one label + 1)
    to_loss: Floats  # (rank, the same); the last column is for `Basis.centring_shift`


class Whitened(Objective):
    """The variables are the ordinary weights as they are, then steps from `anchor` in the others.

    For each label, the steps are orthonormal under ``0.1 X'X`` plus the penalties' curvature. The
    l1 term has no kinks along those steps, so there it is smoothed by `barrier`, which moves the
    optimum by at most `barrier` for each weight. Weights in `pinned` stay at zero.
    """

    def __init__(
        self,
        objective: ExampleSum,
        basis: Basis,
        loss: ExampleSum,
        anchor: Floats,
        barrier: float = 1.0,
        pinned: Flags | None = None,
    ) -> None:
        self._objective, self._basis, self._loss, self._barrier = objective, basis, loss, barrier
        pinned = np.zeros(len(anchor), bool) if pinned is None else pinned
        ordinary, new = np.ones(len(anchor), bool), basis.new_weights
        ordinary[basis.positions[basis.positions >= 0]] = False
        self._ordinary = np.flatnonzero(ordinary)
        self._in_loss = self._ordinary + (new.stop - new.start) * (self._ordinary >= new.start)
        self._centred = np.searchsorted(self._ordinary, basis.centred[basis.centred >= 0])
        self.smoothed = np.flatnonzero(~ordinary[: objective.n_penalized])
        self._ridge = np.full(len(anchor), 2 * objective.l2)
        self._ridge[objective.n_penalized :] = 0
        self._root = np.sqrt(CURVATURE * basis.moments.weight)
        self._groups = list(self._factorize(anchor, pinned))
        n = self._groups[-1].variables.stop
        n_steps = n - len(self._ordinary)
        super().__init__(n, objective.l1, 0, n_steps, objective.n_threads)
        self.traits = loss.traits._replace(
            work=loss.traits.work + 10 * n,
            hessian_cost=min(loss.traits.hessian_cost or np.inf, 3 * n),
            whitened=True,
            has_outliers=basis.has_outliers,
        )

        self.start = np.append(anchor[self._ordinary], np.zeros(n_steps))
        kept, (w, u) = anchor * ~pinned, self._forward(self.start)
        self._origin = kept - w, basis.loss_weights(kept) - u  # w and u where z is 0
        lost = self._root**2 * self._new_rows(basis.loss_weights(anchor - kept))
        for group in self._groups:  # the free weights make up for the pinned, by least squares
            self.start[group.variables] = (group.to_loss[:, :-1].T @ lost[:, group.labels]).ravel()

    def weights(self, z: Floats) -> Floats:
        """Return the user's weights that some variables stand for."""
        return self._point(z)[0]

    def unsmoothed(self, value: float, w: Floats) -> float:
        """Return the true objective at the user's weights, given the smoothed one."""
        w = w[self.smoothed]
        return value + float((self.l1 * np.abs(w) - self._smooth_l1(w)[0]).sum())

    def duality_gap(self, w: Floats) -> float:
        """Return the gap that smoothing leaves at its optimum `w`."""
        w = w[self.smoothed]
        return float((self.l1 * np.abs(w) - self._smooth_l1(w)[1] * w).sum())

    def zeros(self, w: Floats) -> Flags:
        """Flag the smoothed weights that a soft-thresholding step would set to zero.

        A weight's curvature is taken given the columns before it in a pivoted QR factorisation,
        since those can make up for it.
        """
        from scipy.linalg import qr

        basis, flags, n = self._basis, np.zeros(len(w), bool), self._objective.n_penalized
        for column in basis.positions.T:
            if not len(positions := column[column >= 0]):
                continue
            pull = np.abs(self._smooth_l1(w[positions])[1])
            # Intercepts come first, and then the weights that are most surely not zero.
            priority = np.where(positions < n, 1 + 1e30 * (pull / self.l1) ** 64, 1e60)
            r, order = qr(basis.coordinates[:, column >= 0] * priority, mode="r", pivoting=True)
            unexplained = np.zeros(len(positions))
            unexplained[order[: min(r.shape)]] = r.diagonal()
            curvature = (self._root * unexplained / priority) ** 2 + 2 * self._objective.l2
            flags[positions] = np.abs(w[positions]) * curvature + pull < 0.9995 * self.l1
        flags[n:] = False
        return flags

    def evaluate(self, w: Floats, precision: Precision = "double") -> tuple[float, Floats]:
        weights, u = self._point(w)
        penalty, slopes, _ = self._penalties(w, weights)
        loss, gradient = self._loss.evaluate(u, precision)
        return loss + penalty, self._backward(slopes, gradient)

    def value_at(self, w: Floats) -> float:
        weights, u = self._point(w)
        return self._loss.value_at(u) + self._penalties(w, weights)[0]

    def apply_hessian(self, w: Floats, v: Floats) -> Floats:
        (weights, u), (along, along_loss) = self._point(w), self._forward(v)
        curvatures = self._penalties(w, weights)[2]
        return self._backward(curvatures * along, self._loss.apply_hessian(u, along_loss))

    def hessian_matrix(self, w: Floats) -> Floats:
        if self.traits.hessian_cost == 3 * self.n_weights:  # the loss's is no cheaper
            return super().hessian_matrix(w)
        weights, u = self._point(w)
        curvatures, n, m = self._penalties(w, weights)[2], len(weights), len(u)
        left = self._backward(np.diag(curvatures), np.zeros((m, n)))
        right = self._backward(np.zeros((n, m)), self._loss.hessian_matrix(u))
        return self._backward(left.T, right.T)

    def step_scales(self) -> Floats:
        return self._step_scales

    def min_curvatures(self) -> Floats:
        objective, basis = self._objective, self._basis
        ordinary = self._loss.min_curvatures(objective.l2)[self._in_loss]
        assumed = self._loss.min_curvatures(0)[self._in_loss]
        ordinary = np.maximum(ordinary, assumed * np.isin(self._ordinary, basis.independent))
        least = np.append(ordinary, np.full(self.n_intercepts, 0.01 / basis.moments.n_rows))
        if self.l1 and not objective.l2:  # a weak l1 lets weights go far along a gentle slope
            least *= min(1, self.l1 / objective.mean_weight)
        return least

    @cached_property
    def _step_scales(self) -> Floats:
        # The steps have curvature 1. They are put in the middle of the ordinary weights' range.
        middle = max(1, CURVATURE * self._basis.moments.n_rows) ** 0.125
        steps = np.full(self.n_intercepts, middle / self._objective.mean_weight**0.25)
        return np.append(self._loss.step_scales(self._objective.l2)[self._in_loss], steps)

    def _factorize(self, anchor: Floats, pinned: Flags) -> Iterator[_LabelGroup]:
        """Orthonormalise each label's steps, once for all labels whose penalties are alike."""
        objective, basis = self._objective, self._basis
        curvatures = self._ridge + self._smooth_l1(anchor)[2]
        curvatures[objective.n_penalized :] = 0
        # Without an intercept, weakly penalised bias weights can stand in for one.
        biases = objective.layout.biases if objective.is_weakly_penalized else ()
        alike: dict[bytes, tuple[Flags, Floats, list[int], list[Offsets]]] = {}
        for label, column in enumerate(basis.positions.T):
            bias = biases[label] if biases and not objective.l1 else column[:0]
            free = (column >= 0) & ~pinned[column]
            ridge, positions = np.where(free, curvatures[column], 0), np.append(bias, column[free])
            ridge[0] += curvatures[bias].sum()
            free[0] |= len(bias) > 0
            key = free.tobytes() + ridge.tobytes() + bytes(len(bias))
            _, _, labels, members = alike.setdefault(key, (free, ridge[free], [], []))
            labels.append(label)
            members.append(positions)
        first, rank = len(self._ordinary), len(basis.coordinates)
        for free, ridge, labels, members in alike.values():
            roots, noise = np.sqrt(ridge), self._root * basis.rounding[free]
            matrix = np.vstack([self._root * basis.coordinates[:, free], np.diag(roots)])
            # A penalty keeps a direction from being lost in rounding, however small it is.
            rounding = np.maximum(noise, 1e-13 * roots)
            rounding = np.where(ridge > 0, np.minimum(rounding, roots / 2), rounding)
            q, to_weights = orthonormalize(matrix, np.maximum(rounding, 1e-3 * noise))
            # The group takes up what it can of the constant that the centred columns bring.
            steps = np.column_stack([np.eye(q.shape[1]), -self._root * q[0]])
            to_weights, to_loss = to_weights @ steps, q[:rank] @ steps / self._root
            to_loss[0, -1] += 1
            if n_repeats := len(members[0]) - len(to_weights):  # bias weights move together
                to_weights = np.vstack([np.repeat(to_weights[:1], n_repeats, axis=0), to_weights])
            variables = slice(first, first := first + q.shape[1] * len(labels))
            yield _LabelGroup(np.array(labels), np.array(members).T, variables, to_weights, to_loss)

    def _new_rows(self, u: Floats) -> Floats:
        """View the loss's weights for the basis, as (rank, labels, ...)."""
        return u[self._basis.new_weights].reshape(len(self._basis.coordinates), -1, *u.shape[1:])

    def _point(self, z: Floats) -> tuple[Floats, Floats]:
        w, u = self._forward(z)
        return w + self._origin[0], u + self._origin[1]

    def _forward(self, z: Floats) -> tuple[Floats, Floats]:
        """Apply the linear part of the map from z to w and u."""
        w, u = np.zeros(self._objective.n_weights), np.zeros(self._loss.n_weights)
        w[self._ordinary] = u[self._in_loss] = z[: len(self._ordinary)]
        shift, new = self._basis.centring_shift(w), self._new_rows(u)
        for labels, positions, variables, to_weights, to_loss in self._groups:
            steps = np.vstack([z[variables].reshape(-1, len(labels)), shift[labels]])
            w[positions] += to_weights @ steps
            new[:, labels] = to_loss @ steps
        return w, u

    def _backward(self, by_w: Floats, by_u: Floats) -> Floats:
        """Apply the transpose of `_forward`, to vectors or to the columns of matrices."""
        basis, new, tail = self._basis, self._new_rows(by_u), by_u.shape[1:]
        by_z, by_shift = np.empty((self.n_weights, *tail)), np.empty(new.shape[1:])
        for labels, positions, variables, to_weights, to_loss in self._groups:
            steps = np.tensordot(to_weights, by_w[positions], (0, 0))
            steps += np.tensordot(to_loss, new[:, labels], (0, 0))
            by_z[variables], by_shift[labels] = steps[:-1].reshape(-1, *tail), steps[-1]
        by_z[: len(self._ordinary)] = by_w[self._ordinary] + by_u[self._in_loss]
        by_z[self._centred] += np.multiply.outer(basis.centred_means, by_shift)[basis.centred >= 0]
        return by_z

    def _smooth_l1(self, w: Floats) -> tuple[Floats, Floats, Floats]:
        """Return ``l1 |w|`` under a log barrier (Koh et al., 2007), and its two derivatives."""
        l1, barrier = self._objective.l1, self._barrier
        if not l1:
            return 0 * w, 0 * w, 0 * w
        t = np.hypot(1, l1 * w / barrier)
        slope = l1 * (l1 * w / barrier) / (1 + t)
        return barrier * (t - 1 - np.log((1 + t) / 2)), slope, l1 * l1 / barrier / t / (1 + t)

    def _penalties(self, z: Floats, w: Floats) -> tuple[float, Floats, Floats]:
        """Return their value, and their first and second derivatives in each weight."""
        slopes, curvatures = self._ridge * w, self._ridge.copy()
        value = float(slopes @ w) / 2
        if self.l1:
            smooth = self._smooth_l1(w[self.smoothed])
            value += self.penalty_at(z) + float(smooth[0].sum())
            slopes[self.smoothed] += smooth[1]
            curvatures[self.smoothed] += smooth[2]
        return value, slopes, curvatures
