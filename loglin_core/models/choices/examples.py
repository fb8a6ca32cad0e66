"""One shard of a classifier's training data, from reading it to a problem for the kernel."""

from typing import NamedTuple, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex, PairCounts
from loglin_core.features.labels import ANY, LabelSets, joined_labels, sorted_labels
from loglin_core.models.choices.targets import ClassTargets
from loglin_core.models.linear import Linear
from loglin_core.problems import ChoiceProblem
from loglin_core.sharding.shards import Shards
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, sums_by
from loglin_core.support.columns import cells_of
from loglin_core.support.types import Label
from loglin_core.support.values import to_python


class Rows(NamedTuple):
    """Rows whose classes have no numbers yet."""

    encoder: Encoder
    corpus: Corpus
    targets: ClassTargets
    weights: Floats


def classes_of(rows: Shards[Rows], known: list[Label], declared: object = None) -> list[Label]:
    """Return the classes that are known, that are declared, or that any shard names, sorted."""
    named = rows.sum(lambda shard: shard.targets.classes())
    extra = [] if declared is None else map(to_python, cells_of(declared))
    return sorted_labels(joined_labels(known, {*named, *extra}))


def check_classes(classes: list[Label]) -> None:
    """Require a choice."""
    if len(classes) < 2:
        found = f"one class, {classes[0]!r}" if classes else "no label at all"
        raise ValueError(
            f"y has {found}, and a classifier needs at least two classes to learn from "
            "(partial_fit takes them as `classes`)"
        )


class Examples(NamedTuple):
    """Rows with numbered classes."""

    corpus: Corpus
    gold: LabelSets
    table: Floats | None  # for sets and distributions
    weights: Floats

    @classmethod
    def of_rows(cls, rows: Rows, classes: list[Label], model: str, takes_soft: bool) -> Self:
        """Encode the labels. `takes_soft` says whether the model takes sets and distributions."""
        if not classes:
            check_classes(classes)
        gold, table = rows.targets.sets(classes), None
        for row in np.flatnonzero(gold.codes == ANY)[:1]:
            raise ValueError(
                f"item {row}: there is no label. {model} models p(y | x) and learns nothing "
                "from such rows; leave them out, or use NaiveBayes"
            )
        check_classes(classes)
        if rows.targets.soft is not None or (gold.codes < 0).any():
            if not takes_soft:
                raise ValueError(
                    f"{model} needs one label a row; MaxEnt takes sets and distributions"
                )
            table = rows.targets.table(classes)
        return cls(rows.corpus, gold, table, rows.weights)

    def class_totals(self) -> Floats:
        """Return the summed weight of each class."""
        if self.table is None:
            return sums_by(self.gold.codes, self.weights, self.gold.sets.shape[1])
        return np.asarray(self.weights @ (self.table / self.table.sum(axis=1, keepdims=True)))

    def reweighted(self, by_class: Floats) -> Self:
        """Apply the classes' weights."""
        if self.table is None:
            weights, table = self.weights * by_class[self.gold.codes], None
        else:
            shares = self.table / self.table.sum(axis=1, keepdims=True) * by_class
            sums = shares.sum(axis=1)
            weights, table = self.weights * sums, shares / np.where(sums, sums, 1)[:, None]
        return self._replace(weights=checks.sample_weights(weights, len(weights)), table=table)

    def count_pairs(self, n_attributes: int) -> PairCounts | None:
        """Count each attribute with the labels that have any weight in its rows."""
        named = self.gold
        if self.table is not None:
            sets, which = np.unique(self.table > 0, axis=0, return_inverse=True)
            named = LabelSets((-2 - which.ravel()).astype(np.int32), np.where(sets, 0.0, -np.inf))
        return FeatureIndex.count("observed", 1, self.corpus, n_attributes, named, self.weights > 0)

    def problem(self, state: Linear) -> ChoiceProblem:
        """Return the problem of training this state."""
        corpus, gold, fixed = self.corpus, self.gold, state.fixed_scores(self.corpus)
        if "intercepts" in state.blocks and (mask := state.mask("intercepts")).any():
            fixed = np.tile(mask, (corpus.n_rows, 1)) + (0 if fixed is None else fixed)
        if fixed is not None:
            named = gold.members() if self.table is None else self.table > 0
            for row in np.flatnonzero((named & (fixed < 0)).any(axis=1))[:1]:
                raise ValueError(f"item {row}: the counted model gave its label probability 0")
        if state.labels != state.classes:  # the kernel counts the class with weights first
            gold = LabelSets.of_codes(1 - gold.codes, 2)
        return ChoiceProblem(
            state.feature_blocks(attributes=corpus),
            self.weights,
            gold=gold,
            fixed_scores=fixed,
            targets=self.table,
            any_of=self.gold.codes < 0,
        )
