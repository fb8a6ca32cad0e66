"""One shard of a classifier's training data, from reading it to a task for the kernel."""

from typing import Any, NamedTuple, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import LabelSets
from loglin_core.models.choices.targets import Targets
from loglin_core.models.linear import Linear
from loglin_core.problems import ChoiceProblem, split_blocks
from loglin_core.sharding.shards import Part
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, SparseCounts, sums_by


class Rows(NamedTuple):
    """Rows whose classes have no numbers yet."""

    encoder: Encoder
    corpus: Corpus
    targets: Targets
    weights: Floats

    @classmethod
    def read(cls, classifier: Any, part: Part, encoder: Encoder | None, grow: bool) -> Self:
        """Read as a classifier does, with a new encoder if none is given."""
        X = part.X
        if encoder is None:
            encoder, X = classifier._new_encoder(X)
        corpus = classifier._read(encoder, X, grow)
        targets = Targets(part.y, corpus.n_rows)
        if not corpus.n_rows:
            raise ValueError("there is nothing to train on: X has 0 sample(s)")
        return cls(
            encoder, corpus, targets, checks.sample_weights(part.sample_weight, corpus.n_rows)
        )

    def classes(self) -> set[Any]:
        """Return the labels that are named."""
        return set(self.targets.classes())


class Examples(NamedTuple):
    """Rows with numbered classes."""

    corpus: Corpus
    gold: LabelSets
    table: Floats | None  # for sets and distributions
    weights: Floats

    def class_totals(self) -> Floats:
        """Return the summed weight of each class."""
        if self.table is None:
            return sums_by(self.gold.codes, self.weights, self.gold.sets.shape[1])
        return np.asarray(self.weights @ (self.table / self.table.sum(axis=1, keepdims=True)))

    def weighed(self, by_class: Floats) -> Self:
        """Apply the classes' weights."""
        if self.table is None:
            weights, table = self.weights * by_class[self.gold.codes], None
        else:
            shares = self.table / self.table.sum(axis=1, keepdims=True) * by_class
            sums = shares.sum(axis=1)
            weights, table = self.weights * sums, shares / np.where(sums, sums, 1)[:, None]
        return self._replace(weights=checks.sample_weights(weights, len(weights)), table=table)

    def count_pairs(self, n_attributes: int) -> SparseCounts | None:
        """Count each attribute with the labels to which its rows give any weight."""
        named = self.gold
        if self.table is not None:
            sets, which = np.unique(self.table > 0, axis=0, return_inverse=True)
            named = LabelSets((-2 - which.ravel()).astype(np.int32), np.where(sets, 0.0, -np.inf))
        return FeatureIndex.count("observed", 1, self.corpus, n_attributes, named, self.weights > 0)

    def task(self, state: Linear) -> ChoiceProblem:
        """Return the task of training this state."""
        corpus, gold, fixed = self.corpus, self.gold, state.fixed_scores(self.corpus)
        if state.own == "intercept" and state.own_fixed.any():
            fixed = np.tile(state.own_fixed, (corpus.n_rows, 1)) + (0 if fixed is None else fixed)
        if fixed is not None:
            named = gold.members() if self.table is None else self.table > 0
            for row in np.flatnonzero((named & (fixed < 0)).any(axis=1))[:1]:
                raise ValueError(f"item {row}: the counted model gave its label probability 0")
        if state.labels != state.classes:  # the kernel counts the class with weights first
            gold = LabelSets.of_codes(1 - gold.codes, 2)
        return ChoiceProblem(
            split_blocks(state.pairs, corpus, int(state.own == "intercept")),
            self.weights,
            gold=gold,
            fixed_scores=fixed,
            targets=self.table,
            any_of=self.gold.codes < 0,
        )
