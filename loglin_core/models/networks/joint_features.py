"""The features and the likelihood of a JointMaxEnt."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from loglin_core.features.detect import encoder_for
from loglin_core.features.encoder import Encoder, Reading
from loglin_core.kernels import logsumexp, softmax
from loglin_core.solvers.sampled import Moments
from loglin_core.structures.estimates import Estimate
from loglin_core.structures.sampling import estimate_of
from loglin_core.support.arrays import Floats
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field


@dataclass(frozen=True, eq=False)
class JointWeights(StoredFields, kind="joint-weights"):
    """A weight for each feature. `log_weights` are the scores of the space, or of the samples."""

    encoder: Encoder
    weights: Floats
    space: list[Any] | None
    log_weights: Floats
    matrix: Any = None  # their features, during training only

    @cached_property
    def log_z(self) -> Estimate:
        """The log partition."""
        if self.space is None:
            return estimate_of(self.log_weights, self.method)
        return Estimate(logsumexp(self.log_weights))

    def with_weights(self, weights: Floats) -> Self:
        """Give the state with other weights, and without the matrix."""
        return replace(self, weights=weights, log_weights=self.matrix @ weights, matrix=None)

    @property
    def method(self) -> str:
        """How Z is found."""
        return "importance" if self.space is None else "exact"

    def names(self) -> list[Any]:
        """Give the features."""
        return [self.encoder.name(k) for k in range(len(self.encoder))]

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        space = field(record, "space", list | None)
        weights = array_field(record, "weights", np.float64, len(field(record, "encoder", Encoder)))
        scores = array_field(
            record, "log_weights", np.float64, None if space is None else len(space)
        )
        expect(len(scores) and np.isfinite(np.append(weights, scores)).all(), "weights")
        return cls(**record)


def feature_rows(
    function: Callable[[Any], Any], outcomes: list[Any], encoder: Encoder | None, grow: bool
) -> tuple[Encoder, Any]:
    """Give an encoder, which is a new one if it grows, and the outcomes' sparse matrix."""
    if not callable(function):
        raise TypeError(f"feature_function must be a function, found {function!r:.60}")
    values: Any = [function(outcome) for outcome in outcomes]
    if values and isinstance(values[0], int | float | np.number):
        values = [[value] for value in values]
    if encoder is None:
        encoder, values = encoder_for(values, nested=False)
    elif grow:
        encoder = encoder.copy()
    return encoder, encoder.read(values, Reading(False, grow, 1)).to_scipy(len(encoder))


def feature_sums(
    function: Callable[[Any], Any], outcomes: list[Any], encoder: Encoder, weights: Floats
) -> Floats:
    """Give the weighted sum of the outcomes' features, holding only some of them at a time."""
    sums = np.zeros(len(encoder))
    for first in range(0, len(outcomes), 4096):
        block = slice(first, first + 4096)
        try:
            sums += weights[block] @ feature_rows(function, outcomes[block], encoder, False)[1]
        except (TypeError, ValueError):
            if first:  # fail again, with the item's number in the whole list
                feature_rows(function, outcomes[: block.stop], encoder, False)
            raise
    return sums


class JointLikelihood(Moments):
    """``total * log Z(w) - observed . w``, where Z sums over a space or averages over samples."""

    def __init__(
        self, matrix: Any, sampled: bool, observed: Floats, total: float, l1: float, l2: float
    ) -> None:
        super().__init__(len(observed), l1, l2, 0, 1)
        # Z cannot feel a feature that no sample has, so its weight would only run away.
        self.counts, self.unseen = (
            observed,
            sampled & (observed != 0) & (abs(matrix).sum(axis=0) == 0),
        )
        observed = np.where(self.unseen, 0, observed)
        self._matrix, self._sampled, self._observed, self._total = matrix, sampled, observed, total

    def sampled_gradient(self, w: Any) -> tuple[Floats, Floats]:
        """Give the gradient of the loss, and its standard error, which is 0 over a whole space."""
        p = softmax(self._matrix @ self._checked(w, "w"))
        means, squares = p @ self._matrix, p * p
        spread = (
            squares @ self._matrix.power(2)
            - 2 * means * (squares @ self._matrix)
            + means**2 * squares.sum()
        )
        return self._total * means - self._observed, self._sampled * self._total * np.sqrt(
            np.maximum(spread, 0)
        )

    def effective_size(self, w: Floats) -> float:
        """Give the number of plain samples that the weighted ones are worth."""
        return 1 / float(np.square(softmax(self._matrix @ w)).sum())

    def _moments(self, w: Floats) -> tuple[float, Floats, Floats]:
        log_z = logsumexp(scores := self._matrix @ w)
        loss = self._total * (log_z - self._sampled * np.log(len(scores))) - self._observed @ w
        return float(loss), self._observed, self._total * (np.exp(scores - log_z) @ self._matrix)

    def _hessian_vector(self, w: Floats, v: Floats) -> Floats:
        p, along = softmax(self._matrix @ w), self._matrix @ v
        return np.asarray(
            self._total * ((p * (along - p @ along)) @ self._matrix) + 2 * self.l2 * v
        )

    def _scales(self) -> Floats:
        spread = self._matrix.power(2).mean(axis=0) - self._matrix.mean(axis=0) ** 2
        curvature = self._total * np.maximum(spread, 0) + 2 * self.l2
        return np.asarray(np.where(curvature > 1e-200, curvature, 1) ** -0.5)
