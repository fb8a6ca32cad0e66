"""The features and the likelihood of a JointMaxEnt."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from loglin_core.features.detect import encoder_for
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.kernels import logsumexp, softmax
from loglin_core.solvers.objective import LogLinearObjective, Traits
from loglin_core.structures.estimates import Estimate
from loglin_core.structures.sampling import estimate_of
from loglin_core.support.arrays import Flags, Floats
from loglin_core.support.errors import warn
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field

GROWN_TAIL, WARNED_TAIL = 0.003, 0.005  # from which more samples are drawn, and not trusted
HEAVY_TAIL = (
    "much of the model's probability lies on outcomes that the base almost never gives. Bound "
    "the features, as in min(len(words), 50), or use a base that is closer to the data"
)


@dataclass(frozen=True, eq=False)
class JointWeights(StoredFields, kind="joint-weights"):
    """A weight for each feature. `log_weights` are the scores of the space, or of the samples.

    Scores leave out the features' `centres`, whose part in them would cost digits.
    """

    encoder: Encoder
    weights: Floats
    space: list[Any] | None
    log_weights: Floats
    matrix: Any = None  # their features less the centres, during training only
    centres: Floats | None = None

    @cached_property
    def centred_log_z(self) -> Estimate:
        """The log of the total weight of the scores."""
        if self.space is not None:
            return Estimate(logsumexp(self.log_weights))
        if tail_share(self.log_weights) > WARNED_TAIL:
            warn(f"log Z may be too low by more than its standard error, or infinite: {HEAVY_TAIL}")
        return estimate_of(self.log_weights, self.method)

    @property
    def log_z(self) -> Estimate:
        """The log partition."""
        found = self.centred_log_z
        shift = 0.0 if self.centres is None else float(self.centres @ self.weights)
        return Estimate(found + shift, found.method, found.standard_error)

    def scores(self, function: Callable[[Any], Any], outcomes: list[Any]) -> Floats:
        """Return the outcomes' scores, on the scale of `log_weights`."""
        rows = feature_rows(function, outcomes, self.encoder, False)[1]
        return np.asarray(centred(rows, self.centres) @ self.weights)

    def with_weights(self, weights: Floats) -> Self:
        """Return the state with other weights, and without the matrix."""
        return replace(self, weights=weights, log_weights=self.matrix @ weights, matrix=None)

    @property
    def method(self) -> str:
        """How Z is found."""
        return "importance" if self.space is None else "exact"

    def names(self) -> list[Any]:
        """Return the features."""
        return [self.encoder.name(k) for k in range(len(self.encoder))]

    @classmethod
    def from_record(cls, record: Record) -> Self:
        space = field(record, "space", list | None)
        weights = array_field(record, "weights", np.float64, len(field(record, "encoder", Encoder)))
        scores = array_field(
            record, "log_weights", np.float64, None if space is None else len(space)
        )
        expect(len(scores) and np.isfinite(np.append(weights, scores)).all(), "weights")
        if record.get("centres") is not None:
            centres = array_field(record, "centres", np.float64, len(weights))
            expect(np.isfinite(centres).all(), "centres")
        return cls(**record)


def tail_share(scores: Floats) -> float:
    """Estimate the share of Z that lies beyond the best-scoring samples.

    It is the weight that the top 20 have above the last of them. That is about what the next few
    records would add, and it is 0 where a bounded score has reached its top.
    """
    top = np.sort(softmax(scores))[-min(20, len(scores) // 5 + 1) :]
    return float((top - top[0]).sum())


def real_columns(matrix: Any) -> Flags:
    """Flag the features that hold more than indicators and small counts."""
    unusual = (matrix.data != np.round(matrix.data)) | (np.abs(matrix.data) > 30)
    return np.asarray(np.bincount(matrix.indices[unusual], minlength=matrix.shape[1]) > 0)


def centres_of(matrix: Any) -> Floats:
    """Return the median of each real-valued feature that most outcomes have, and else 0."""
    filled = np.bincount(matrix.indices, minlength=matrix.shape[1]) > matrix.shape[0] / 2
    centres, chosen = np.zeros(matrix.shape[1]), filled & real_columns(matrix)
    centres[chosen] = np.median(matrix[:, chosen].toarray(), axis=0)
    return centres


def centred(matrix: Any, centres: Floats | None) -> Any:
    """Return a sparse matrix less its columns' centres."""
    from scipy.sparse import csr_array

    if centres is None or not centres.any():
        return matrix
    return matrix - csr_array(np.ones((matrix.shape[0], 1))) @ csr_array(centres[None])


def feature_rows(
    function: Callable[[Any], Any], outcomes: list[Any], encoder: Encoder | None, grow: bool
) -> tuple[Encoder, Any]:
    """Return an encoder, which is a new one if it grows, and the outcomes' sparse matrix."""
    if not callable(function):
        raise TypeError(f"feature_function must be a function, found {function!r:.60}")
    values: Any = [function(outcome) for outcome in outcomes]
    if values and isinstance(values[0], int | float | np.number):
        values = [[value] for value in values]
    if encoder is None:
        encoder, values = encoder_for(values, nested=False)
    elif grow:
        encoder = encoder.copy()
    return encoder, encoder.read(values, ReadOptions(False, grow, 1)).to_scipy(len(encoder))


def feature_sums(
    function: Callable[[Any], Any], outcomes: list[Any], state: JointWeights, weights: Floats
) -> Floats:
    """Return the weighted sum of the outcomes' centred features, holding only some at a time."""
    sums = np.zeros(len(encoder := state.encoder))
    for first in range(0, len(outcomes), 4096):
        block = slice(first, first + 4096)
        try:
            rows = feature_rows(function, outcomes[block], encoder, False)[1]
        except (TypeError, ValueError):
            if first:  # fail again, with the item's number in the whole list
                feature_rows(function, outcomes[: block.stop], encoder, False)
            raise
        sums += weights[block] @ centred(rows, state.centres)
    return sums


class JointLikelihood(LogLinearObjective):
    """``total * log Z(w) - observed . w``, where Z sums over a space or averages over samples.

    The matrix and the counts may lack `centres`, which change only the counts that are reported.
    """

    def __init__(
        self,
        matrix: Any,
        sampled: bool,
        observed: Floats,
        total: float,
        l1: float,
        l2: float,
        base_scores: Floats | float = 0.0,
        centres: Floats | None = None,
    ) -> None:
        super().__init__(len(observed), l1, l2, 0, 1)
        # Z cannot feel a feature that no sample has, so its weight would only run away.
        self.unseen = sampled & (observed != 0) & (abs(matrix).sum(axis=0) == 0)
        self.counts, self.observed = observed, np.where(self.unseen, 0, observed)
        self.matrix, self.sampled, self._total = matrix, sampled, total
        self._base_scores, self._centres = base_scores, centres
        work = 2 * matrix.nnz + 20 * matrix.shape[0]
        hessian_cost = 1 + matrix.shape[0] * self.n_weights * (4 + self.n_weights / 8) / work
        self.traits = Traits(work, hessian_cost, convex=True)

    def scores(self, w: Floats) -> Floats:
        """Return the score of each outcome or sample."""
        return np.asarray(self.matrix @ w + self._base_scores)

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        log_z = logsumexp(scores := self.scores(w))
        loss = self._total * (log_z - self.sampled * np.log(len(scores))) - self.observed @ w
        return float(loss), self._total * (np.exp(scores - log_z) @ self.matrix) - self.observed

    def sampled_gradient(self, w: Any) -> tuple[Floats, Floats]:
        """Return the gradient of the loss, and its standard error, which is 0 over a space."""
        p = softmax(self.scores(self.checked(w, "w")))
        means, squares = p @ self.matrix, p * p
        spread = squares @ self.matrix.power(2) - 2 * means * (squares @ self.matrix)
        errors = np.sqrt(np.maximum(spread + means**2 * squares.sum(), 0))
        return self._total * means - self.observed, self.sampled * self._total * errors

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        loss, gradient = self.loss_and_gradient(w)
        observed = self.observed + (0 if self._centres is None else self._total * self._centres)
        return loss, observed, observed + gradient

    def apply_hessian(self, w: Floats, v: Floats) -> Floats:
        p, along = softmax(self.scores(w)), self.matrix @ v
        return np.asarray(self._total * ((p * (along - p @ along)) @ self.matrix) + 2 * self.l2 * v)

    def hessian_matrix(self, w: Floats) -> Floats:
        p, step = softmax(self.scores(w)), 2**20 // max(len(w), 1) + 1
        means, covariance = p @ self.matrix, np.zeros((len(w), len(w)))
        for first in range(0, len(p), step):
            rows = self.matrix[first : first + step].toarray() - means
            covariance += (rows.T * p[first : first + step]) @ rows
        return np.asarray(self._total * covariance + 2 * self.l2 * np.eye(len(w)))

    def step_scales(self) -> Floats:
        spread = self.matrix.power(2).mean(axis=0) - self.matrix.mean(axis=0) ** 2
        curvature = self._total * np.maximum(spread, 0) + 2 * self.l2
        return np.asarray(np.where(curvature > 1e-200, curvature, 1) ** -0.5)
