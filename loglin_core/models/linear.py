"""The fitted state of a linear model: a weight for pairs of an attribute and a label."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from loglin_core._native import engine
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.support.arrays import Flags, Floats, Offsets
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field

WeightName = tuple[str, Any, Any]


@dataclass(frozen=True, eq=False)
class Linear(StoredFields, kind="linear"):
    """Rows of weights for the encoder's attributes, then the model's own rows.

    `own` is "chain" (a row after each label, then start and end), "intercept" or "none".
    """

    encoder: Encoder
    labels: list[Any]  # of the columns
    own: str
    pairs: FeatureIndex
    weights: Floats
    classes: list[Any]  # the labels, and for two-class logistic models the one that scores 0
    forbidden: FeatureIndex | None = None  # pairs that a counted twin gave probability 0
    constraints: Floats | None = None  # for a chain's own rows: 0 or -inf
    seen: float = 0.0  # examples trained on, which sets the steps of `partial_fit`

    @classmethod
    def of_table(
        cls, encoder: Encoder, labels: list[Any], own: str, table: Floats, **others: Any
    ) -> Self:
        """Give every pair the score in a table; -inf becomes a forbidden pair of weight 0."""
        impossible = table == -np.inf
        forbidden = FeatureIndex.of_table(impossible) if impossible.any() else None
        weights = (table if forbidden is None else np.where(impossible, 0, table)).ravel()
        return cls(
            encoder, labels, own, FeatureIndex(*table.shape), weights, labels, forbidden, **others
        )

    @property
    def n_attributes(self) -> int:
        """The number of rows before the model's own."""
        return len(self.encoder)

    @property
    def is_mostly_zeros(self) -> bool:
        """Whether compressing the model file is worth its time."""
        return 2 * int(np.count_nonzero(self.weights)) < len(self.weights)

    @cached_property
    def class_array(self) -> NDArray[Any]:
        """The classes, in an array of their own type if they have one that numpy knows."""
        classes = self.classes
        is_plain = type(classes[0]) is str or isinstance(classes[0], int | float)  # not a str enum
        if is_plain and len(set(map(type, classes))) == 1:
            return np.array(classes)
        return np.fromiter(classes, object, len(classes))

    @cached_property
    def scorer(self) -> engine.Scorer:
        """The weights, arranged for prediction."""
        return engine.Scorer(self.pairs, self.weights)

    token_scorer = None

    @cached_property
    def own_fixed(self) -> Floats:
        """0 or -inf for each cell of the model's own rows."""
        n, end = self.n_attributes, self.pairs.n_attributes
        fixed = np.zeros((end - n, len(self.labels)))
        if self.forbidden is not None:
            fixed.ravel()[self.forbidden.keys(n, end) - n * len(self.labels)] = -np.inf
        return fixed if self.constraints is None else fixed + self.constraints

    @cached_property
    def own_scores(self) -> Floats:
        """The model's own rows, with -inf where they are ruled out."""
        return self.own_fixed + self.pairs.table(
            self.weights, self.n_attributes, self.pairs.n_attributes
        )

    def fixed_scores(self, corpus: Corpus) -> Floats | None:
        """Return 0 or -inf for each row and label, or None if no attribute rules a label out."""
        if self.forbidden is None or not self.forbidden.first(self.n_attributes):
            return None
        values = None if corpus.values is None else np.abs(corpus.values)
        present = replace(corpus, values=values, dense=np.abs(corpus.dense))
        return np.where(self._forbidding.scores(present, 1) > 0, -np.inf, 0.0)

    def scores(self, corpus: Corpus, n_threads: int) -> Floats:
        """Return the (rows, labels) scores, with any intercept."""
        scores = self.scorer.scores(corpus, n_threads)
        if (fixed := self.fixed_scores(corpus)) is not None:
            scores += fixed
        if self.own == "intercept":
            scores += self.own_scores
        return scores

    def attribute_table(self) -> Floats:
        """Return the (attributes, labels) weights, with 0 for pairs that have none."""
        return self.pairs.table(self.weights, 0, self.n_attributes)

    def own_names(self) -> list[tuple[str, Any]]:
        """Return the kind and source of each of the model's own rows."""
        if self.own == "chain":
            return [*(("transition", each) for each in self.labels), ("start", None), ("end", None)]
        return [("intercept", None)] * (self.own == "intercept")

    def names(self) -> list[WeightName]:
        """Return (kind, source, label) for each weight."""
        rows = [("attribute", self.encoder.name(k)) for k in range(self.n_attributes)]
        rows += self.own_names()
        attributes, labels = np.divmod(self.pairs.keys(), len(self.labels))
        return [
            (*rows[k], self.labels[j])
            for k, j in zip(attributes.tolist(), labels.tolist(), strict=True)
        ]

    def continuing(self, earlier: "Linear") -> Self:
        """Take over the pairs and weights of a state whose attributes are the first of ours."""
        n, n_labels = self.pairs.n_attributes, len(self.labels)
        own = {name: self.n_attributes + k for k, name in enumerate(self.own_names())}
        own_rows = [own.get(name, -1) for name in earlier.own_names()]
        rows = np.append(np.arange(earlier.n_attributes), np.array(own_rows, int))
        numbers = {label: j for j, label in enumerate(self.labels)}
        columns = np.array([numbers[label] for label in earlier.labels])

        def moved(pairs: FeatureIndex) -> Offsets:
            attributes, labels = np.divmod(pairs.keys(), pairs.n_labels)
            return np.asarray(rows[attributes] * n_labels + columns[labels])  # negative if dropped

        keys, pairs = moved(earlier.pairs), self.pairs
        places = keys[keys >= 0]
        if pairs.offsets is not None:
            union = np.union1d(pairs.keys(), places)
            pairs, places = FeatureIndex.of_keys(union, n, n_labels), np.searchsorted(union, places)
        weights = np.zeros(pairs.size)
        weights[places] = earlier.weights[keys >= 0]
        forbidden = earlier.forbidden
        if forbidden is not None:
            keys = np.sort(moved(forbidden))
            forbidden = FeatureIndex.of_keys(keys[keys >= 0], n, n_labels)
        return replace(self, pairs=pairs, weights=weights, forbidden=forbidden, seen=earlier.seen)

    def pruned(self) -> tuple[Self, Flags | None]:
        """Forget the attributes that have no weight, and return the others' flags if any went."""
        kept = self.pairs.counts() > 0
        kept[self.n_attributes :] = True
        attributes = kept[: self.n_attributes]
        if kept.all() or self.forbidden is not None:
            return self, None
        if (smaller := self.encoder.pruned(attributes)) is None:
            return self, None
        return replace(self, encoder=smaller, pairs=self.pairs.keeping(kept)), attributes

    @cached_property
    def _forbidding(self) -> engine.Scorer:
        assert self.forbidden is not None
        return engine.Scorer(self.forbidden, np.ones(self.forbidden.size))

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(**record)
        field(record, "encoder", Encoder)
        field(record, "seen", float | int)
        labels, classes = field(record, "labels", list), field(record, "classes", list)
        expect(labels and len(set(classes)) == len(classes), "labels")
        expect(labels == classes or (len(classes) == 2 and labels == classes[1:]), "labels")
        expect(self.own in ("chain", "intercept", "none") and 0 <= self.seen < np.inf, "own")
        shape = self.n_attributes + len(self.own_names()), len(labels)
        for pairs in (
            field(record, "pairs", FeatureIndex),
            field(record, "forbidden", FeatureIndex | None),
        ):
            expect(pairs is None or (pairs.n_attributes, pairs.n_labels) == shape, "pairs")
        weights = array_field(record, "weights", np.float64, self.pairs.size)
        expect(-1e150 <= weights.min(initial=0) <= weights.max(initial=0) <= 1e150, "weights")
        if self.constraints is not None:
            array_field(record, "constraints", np.float64, len(self.own_names()), len(labels))
            expect(np.isin(self.constraints, (0, -np.inf)).all(), "constraints")
        return self
