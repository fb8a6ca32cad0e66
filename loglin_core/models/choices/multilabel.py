"""Several labels a row: each label has its own weights, and is given where its score is above 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex, PairCounts
from loglin_core.features.label_lists import LabelList, LabelLists
from loglin_core.features.labels import LabelSets, joined_labels, sorted_labels
from loglin_core.models.linear import Linear
from loglin_core.problems import MultilabelProblem
from loglin_core.sharding.shards import Shards
from loglin_core.support.arrays import Flags, Floats, starts_of
from loglin_core.support.arrow import ArrowArray
from loglin_core.support.columns import cells_of
from loglin_core.support.predictions import Predictions
from loglin_core.support.stored import Record, expect, field
from loglin_core.support.types import Label
from loglin_core.support.values import to_python


@dataclass(frozen=True, eq=False, kw_only=True)
class MultilabelWeights(Linear, kind="multilabel-weights"):
    """A column of weights for each label."""

    is_matrix: bool = False  # whether the labels were given, and are predicted, as 0 and 1

    def read_labels(self, y: object, n_rows: int) -> tuple[Flags, Flags]:
        """Return which labels each row of `y` has, and which rows have one that the model lacks."""
        return read_lists(y, n_rows, expects_lists(self)).table(self.classes)

    def predictions(self, scores: Floats, is_arrow: bool) -> Any:
        """Return the labels whose scores are above 0, in the form that training had."""
        if self.is_matrix and not is_arrow:
            return (scores > 0).astype(np.int64)
        codes, starts = np.nonzero(scores > 0)[1], starts_of((scores > 0).sum(axis=1))
        if is_arrow:
            return ArrowArray.of_labels(codes.astype(np.int32), self.classes).in_lists(starts)
        labels, ends = list(map(self.classes.__getitem__, codes.tolist())), starts.tolist()
        return Predictions(LabelList(labels[first:end]) for first, end in pairwise(ends))

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        field(record, "is_matrix", bool)
        expect(len(self.labels) == len(self.classes), "labels")
        expect(not any(block.forbidden for block in self.blocks.values()), "blocks")
        return self


def log_logistic(scores: Floats) -> Floats:
    """Return the log probability of each label."""
    return np.asarray(np.minimum(scores, 0) - np.log1p(np.exp(-np.abs(scores))))


def exact_matches(
    scores: Floats, gold: tuple[Flags, Flags], weights: Floats | None = None
) -> float:
    """Return the share of rows that get all their labels and no others, given `read_labels`."""
    if not len(scores):
        raise ValueError("there is no label to score against")
    return float(np.average(((scores > 0) == gold[0]).all(axis=1) & ~gold[1], weights=weights))


def log_probabilities(scores: Floats, gold: tuple[Flags, Flags]) -> Floats:
    """Return the log probability that each row has just its labels, given `read_labels`."""
    return np.where(gold[1], -np.inf, log_logistic(np.where(gold[0], scores, -scores)).sum(axis=1))


def expects_lists(state: Linear | None) -> bool:
    """Tell whether a state learned lists that hold 0 and 1, which could pass for a matrix."""
    is_listed = isinstance(state, MultilabelWeights) and not state.is_matrix
    return state is not None and is_listed and 0 in state.classes and 1 in state.classes


def read_lists(y: object, n_rows: int, are_lists: bool) -> LabelLists:
    """Read the labels of some rows."""
    lists = LabelLists(y, expects_lists=are_lists)
    if lists.n_rows != n_rows:
        raise ValueError(f"X has {n_rows} items, but y has {lists.n_rows}")
    return lists


class ListedRows(NamedTuple):
    """Rows whose labels have no numbers yet."""

    encoder: Encoder
    corpus: Corpus
    targets: LabelLists
    weights: Floats


def labels_of(rows: Shards[ListedRows], known: list[Label], declared: object) -> list[Label]:
    """Return all labels: sorted, or for a matrix in the order of its columns."""
    is_matrix, is_named = rows.first(
        lambda shard: (shard.targets.is_matrix, shard.targets.is_named)
    )
    extra = [] if declared is None else list(map(to_python, cells_of(declared)))
    if known and not is_named:  # columns without names stand for the model's labels
        return joined_labels(known, extra)
    named = rows.sum(lambda shard: list(shard.targets.names))
    if extra and not is_named:  # or for those that are declared
        named = []
    labels = joined_labels(known, {*named, *extra})
    if not labels:
        raise ValueError("no row of y has any label, so there is nothing to learn")
    if not is_matrix:
        return sorted_labels(labels)
    order = {label: k for k, label in enumerate(dict.fromkeys([*known, *named, *extra]))}
    return sorted(labels, key=order.__getitem__)


class MultilabelExamples(NamedTuple):
    """Rows, each with the set of its labels."""

    corpus: Corpus
    gold: LabelSets
    weights: Floats

    @classmethod
    def of_rows(cls, rows: ListedRows, classes: Sequence[Label]) -> Self:
        """Encode the labels."""
        return cls(rows.corpus, rows.targets.sets(classes), rows.weights)

    def count_pairs(self, n: int) -> PairCounts | None:
        """Count each of n attributes with the labels of its rows."""
        return FeatureIndex.count("observed", 1, self.corpus, n, self.gold, self.weights > 0)

    def problem(self, state: Linear) -> MultilabelProblem:
        """Return the problem of training this state."""
        blocks = state.feature_blocks(attributes=self.corpus)
        return MultilabelProblem(blocks, self.weights, gold=self.gold)
