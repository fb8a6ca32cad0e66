"""The fitted state of a JointMaxEnt, and the matrices of its features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from loglin_core.features.detect import encoder_for
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.kernels import logsumexp, softmax
from loglin_core.structures.estimates import Estimate
from loglin_core.structures.gibbs import importance_estimate
from loglin_core.support.arrays import Flags, Floats
from loglin_core.support.errors import warn
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.support.types import Label, Sparse

FeatureFunction = Callable[[Any], object]
RESAMPLED_TAIL, WARNED_TAIL = 0.003, 0.005  # above which more samples are drawn, and not trusted
HEAVY_TAIL = (
    "much of the model's probability lies on outcomes that the base almost never draws. Bound "
    "the features, as in min(len(words), 50), or use a base that is closer to the data"
)


@dataclass(frozen=True, eq=False)
class MaxEntWeights(StoredFields, kind="joint-weights"):
    """A weight for each feature. `log_weights` are the scores of the space, or of the samples.

    Scores leave out the features' `centres`, whose part in them would cost digits.
    """

    encoder: Encoder
    weights: Floats
    space: list[object] | None
    log_weights: Floats
    centres: Floats
    matrix: "Sparse | None" = None  # the centred features of those outcomes, during training only

    @property
    def features(self) -> "Sparse":
        """The matrix of a state that is in training."""
        assert self.matrix is not None
        return self.matrix

    @property
    def method(self) -> str:
        """How Z is found."""
        return "importance" if self.space is None else "exact"

    @cached_property
    def centred_log_z(self) -> Estimate:
        """The log of the total weight of the scores."""
        if self.space is not None:
            return Estimate(float(logsumexp(self.log_weights)))
        if tail_share(self.log_weights) > WARNED_TAIL:
            warn(f"log Z may be too low by more than its standard error, or infinite: {HEAVY_TAIL}")
        return importance_estimate(self.log_weights, self.method)

    def names(self) -> list[Label]:
        """Return the features."""
        return [self.encoder.name(k) for k in range(len(self.encoder))]

    def with_weights(self, weights: Floats) -> Self:
        """Return the state with other weights, and without the matrix."""
        return replace(self, weights=weights, log_weights=self.features @ weights, matrix=None)

    def with_samples(self, function: FeatureFunction, samples: list[object], grow: bool) -> Self:
        """Return the state with more rows in its matrix, and if `grow` their new features."""
        from scipy.sparse import csr_array, vstack

        encoder, rows = feature_matrix(function, samples, self.encoder, grow)
        old, shape = self.features, (self.features.shape[0], len(encoder))
        matrix = csr_array((old.data, old.indices, old.indptr), shape)
        padding = 0, len(encoder) - len(self.weights)
        weights, centres = np.pad(self.weights, padding), np.pad(self.centres, padding)
        matrix = vstack([matrix, centred(rows, centres)], "csr")
        return replace(self, encoder=encoder, weights=weights, matrix=matrix, centres=centres)

    def scores(self, function: FeatureFunction, outcomes: list[object]) -> Floats:
        """Return the outcomes' scores, on the scale of `log_weights`."""
        rows = feature_matrix(function, outcomes, self.encoder, False)[1]
        return np.asarray(centred(rows, self.centres) @ self.weights)

    def counts(self, function: FeatureFunction, outcomes: list[object], weights: Floats) -> Floats:
        """Return the weighted sum of the outcomes' centred features, a block at a time."""
        sums = np.zeros(len(self.encoder))
        for first in range(0, len(outcomes), 4096):
            block = slice(first, first + 4096)
            try:
                rows = feature_matrix(function, outcomes[block], self.encoder, False)[1]
            except (TypeError, ValueError):
                if first:  # fail again, with the item's number in the whole list
                    feature_matrix(function, outcomes[: block.stop], self.encoder, False)
                raise
            sums += weights[block] @ centred(rows, self.centres)
        return sums

    @classmethod
    def from_record(cls, record: Record) -> Self:
        space, n = field(record, "space", list | None), len(field(record, "encoder", Encoder))
        if record.get("centres") is None:  # version 1 has none
            record = record | {"centres": np.zeros(n)}
        sizes = {"weights": n, "centres": n, "log_weights": None if space is None else len(space)}
        for name, size in sizes.items():
            expect(np.isfinite(array_field(record, name, np.float64, size)).all(), name)
        expect(len(record["log_weights"]), "weights")
        return cls(**record)


def feature_matrix(
    function: FeatureFunction, outcomes: Sequence[object], encoder: Encoder | None, grow: bool
) -> "tuple[Encoder, Sparse]":
    """Return an encoder, which is a new one if it grows, and the outcomes' features."""
    if not callable(function):
        raise TypeError(f"feature_function must be a function, found {function!r:.60}")
    values = [function(outcome) for outcome in outcomes]
    is_scalar = values and isinstance(values[0], int | float | np.number)
    rows: object = [[value] for value in values] if is_scalar else values
    if encoder is None:
        encoder, rows = encoder_for(rows, nested=False)
    elif grow:
        encoder = encoder.copy()
    return encoder, encoder.read(rows, ReadOptions(False, grow, 1)).to_scipy(len(encoder))


def real_valued(matrix: "Sparse") -> Flags:
    """Flag the features that hold more than indicators and small counts."""
    unusual = (matrix.data != np.round(matrix.data)) | (np.abs(matrix.data) > 30)
    return np.asarray(np.bincount(matrix.indices[unusual], minlength=matrix.shape[1]) > 0)


def centres_of(matrix: "Sparse") -> Floats:
    """Return the median of each real-valued feature that most outcomes have, and else 0."""
    is_dense = np.bincount(matrix.indices, minlength=matrix.shape[1]) > matrix.shape[0] / 2
    centres, chosen = np.zeros(matrix.shape[1]), is_dense & real_valued(matrix)
    centres[chosen] = np.median(matrix[:, chosen].toarray(), axis=0)
    return centres


def centred(matrix: "Sparse", centres: Floats) -> "Sparse":
    """Subtract its centre from each column."""
    from scipy.sparse import csr_array

    if not centres.any():
        return matrix
    return csr_array(matrix - csr_array(np.ones((matrix.shape[0], 1))) @ csr_array(centres[None]))


def effective_size(scores: Floats) -> float:
    """Return the number of unweighted samples that samples with these scores are worth."""
    return 1 / float(np.square(softmax(scores)).sum())


def tail_share(scores: Floats) -> float:
    """Estimate the share of Z that lies above the best-scoring samples.

    It is the weight that the top 20 have above the last of them. That is about what the next few
    records would add, and it is 0 where a bounded score has reached its top.
    """
    top = np.sort(softmax(scores))[-min(20, len(scores) // 5 + 1) :]
    return float((top - top[0]).sum())
