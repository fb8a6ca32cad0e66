"""The fitted state of a linear model: blocks of features, and a weight for each feature.

A block is a table of weights, of which some cells may be missing. The flat `weights` are the
blocks end to end, each row by row, in this order:

=============  ============================================  ===============
Block          Rows                                          Columns
=============  ============================================  ===============
attributes     the encoder's attributes                      labels
transitions    each previous label, then the start and end   labels
edges          the encoder's attributes                      pairs of labels
intercepts     one                                           labels
=============  ============================================  ===============

Every model has the first. Edges add to the transition into a token by that token's attributes; a
column is ``previous * labels + label``. Other blocks may follow, such as a grammar's rules.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from dataclasses import field as dataclass_field
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from loglin_core._native import engine
from loglin_core._native.features import ShortClassifying, ShortTagging
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.formats.model_file import SMALL
from loglin_core.models.blocks import Block, in_blocks
from loglin_core.models.narrow import Narrow
from loglin_core.problems import FeatureBlock
from loglin_core.support import checks
from loglin_core.support.arrays import (
    Flags,
    Floats,
    Ids,
    Offsets,
    SparseCounts,
    is_mapped,
    starts_of,
)
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.support.types import Label

MOST_EDGE_LABELS = 2000  # with edges, each token takes a matrix of scores
WeightName = tuple[str, Any, Any]  # kind, source, label
Explanation = list[tuple[Any, float, float, float]]  # attribute, value, weight, contribution


@dataclass(frozen=True, eq=False)
class Linear(StoredFields, kind="linear"):
    """An encoder, labels and weights. Two classes may share one column, which is the second's."""

    encoder: Encoder
    classes: list[Label]
    blocks: dict[str, Block]
    weights: Floats
    _: KW_ONLY
    constraints: Floats | None = None  # 0 or -inf for each cell of the transitions
    seen: float = 0.0  # examples trained on, which sets the steps of `partial_fit`
    # The blocks that `compress` has narrowed. Their weights are then not among `weights`.
    narrow: dict[str, Narrow] = dataclass_field(default_factory=dict)
    # The attributes that had large values in training, whose weights `compress` must not change.
    large_attributes: Ids = dataclass_field(default_factory=lambda: np.zeros(0, np.int32))

    @classmethod
    def zeros(cls, encoder: Encoder, classes: list[Label], **indexes: FeatureIndex) -> Self:
        """Return the state whose blocks have these indexes, and whose weights are all 0."""
        size = checks.cells(sum(index.size for index in indexes.values()), "the weights")
        return cls(encoder, classes, {k: Block(v) for k, v in indexes.items()}, np.zeros(size))

    @classmethod
    def of_scores(cls, encoder: Encoder, classes: list[Label], **tables: Floats) -> Self:
        """Return the state with a table of scores for each block; -inf forbids a cell."""
        weights = np.concatenate([table.ravel() for table in tables.values()])
        weights[weights == -np.inf] = 0
        return cls(encoder, classes, {k: Block.of_scores(v) for k, v in tables.items()}, weights)

    def with_weights(self, weights: Floats, seen: float | None = None) -> Self:
        """Return this state with other weights, and perhaps another count of examples."""
        return replace(self, weights=weights, seen=self.seen if seen is None else seen, narrow={})

    def noting_large(self, attributes: set[int]) -> Self:
        """Return this state with more `large_attributes`."""
        if not attributes:
            return self
        large = np.union1d(self.large_attributes, list(attributes)).astype(np.int32)
        return replace(self, large_attributes=large)

    def widened(self) -> Self:
        """Return the state whose `weights` are those of all its blocks."""
        if not self.narrow:
            return self
        return self.with_weights(np.concatenate([self.weights_of(name) for name in self.blocks]))

    def attribute_tables(self) -> dict[str, tuple[FeatureIndex, Floats]]:
        """Return the index and the weights of each table that has a row for each attribute."""
        names = [name for name in ("attributes", "edges") if name in self.blocks]
        return {name: (self.blocks[name].index, self.weights_of(name)) for name in names}

    def with_narrow_tables(self, tables: dict[str, tuple[FeatureIndex, Narrow]]) -> Self:
        """Replace the `attribute_tables`."""
        rest = [self.weights_of(name) for name in self.blocks if name not in tables]
        return replace(
            self,
            blocks=self.blocks
            | {k: replace(self.blocks[k], index=v[0]) for k, v in tables.items()},
            weights=np.concatenate([np.zeros(0), *rest]),
            narrow={name: weights for name, (_, weights) in tables.items()},
        )

    @cached_property
    def labels(self) -> list[Label]:
        """The label of each column of scores."""
        return self.classes[-self.blocks["attributes"].index.n_labels :]

    @property
    def column_names(self) -> list[Label]:
        """The name of each column of the attributes' weights."""
        return self.labels

    @property
    def label_columns(self) -> FeatureIndex | None:
        """The columns that each label sums, or None if each label has just its own."""
        return None

    @property
    def printed_labels(self) -> list[Label]:
        """What prediction returns for each of `labels`."""
        return self.labels

    @cached_property
    def class_array(self) -> np.ndarray:
        """The classes, in an array of their type if they have one that numpy knows."""
        classes = self.classes
        is_plain = type(classes[0]) is str or isinstance(classes[0], int | float)  # not a str enum
        if is_plain and len(set(map(type, classes))) == 1:
            return np.array(classes)
        return np.fromiter(classes, object, len(classes))

    @property
    def prefers_deflating(self) -> bool:
        """Whether deflating the model file is worth its time, and the loss of mapping."""
        if self.narrow:
            return 40 * len(self.encoder) + 6 * sum(map(len, self.narrow.values())) < SMALL
        return 2 * int(np.count_nonzero(self.weights)) < len(self.weights)

    def weights_of(self, name: str) -> Floats:
        """Return a view of one block's weights, or if they are narrowed a copy."""
        return np.asarray(self._stored(name))

    def _stored(self, name: str) -> Floats | Narrow:
        return self.narrow[name] if name in self.narrow else self.weights[self._slices[name]]

    @cached_property
    def _slices(self) -> dict[str, slice]:
        names = [name for name in self.blocks if name not in self.narrow]
        starts = starts_of([self.blocks[name].index.size for name in names]).tolist()
        return {name: slice(*starts[k : k + 2]) for k, name in enumerate(names)}

    def table(self, name: str) -> Floats:
        """Return one block's weights as rows, with 0 in the cells that have none."""
        index = self.blocks[name].index
        return index.table(self.weights_of(name), 0, index.n_attributes)

    def mask(self, name: str) -> Floats:
        """Return a block's table of fixed scores: -inf where a cell is ruled out, and else 0."""
        mask = np.zeros(self.blocks[name].shape)
        if (forbidden := self.blocks[name].forbidden) is not None:
            mask.ravel()[forbidden.keys()] = -np.inf
        if name == "transitions" and self.constraints is not None:
            mask += self.constraints
        return mask

    @cached_property
    def transitions(self) -> Floats:
        """The (labels + 2, labels) scores of transitions, with -inf where they are ruled out."""
        return self.table("transitions") + self.mask("transitions")

    @cached_property
    def intercepts(self) -> Floats:
        """The score that each label has in every row."""
        if "intercepts" not in self.blocks:
            return np.zeros(len(self.labels))
        return np.ravel(self.table("intercepts") + self.mask("intercepts"))

    @cached_property
    def scorer(self) -> engine.Scorer:
        """The attributes' weights, arranged for prediction."""
        index = self.blocks["attributes"].index
        return new_scorer(index, self._stored("attributes"), self.label_columns)

    @cached_property
    def edge_scorer(self) -> engine.Scorer | None:
        """The same for the edges, if transitions depend on the input."""
        edges = self.blocks.get("edges")
        return None if edges is None else new_scorer(edges.index, self._stored("edges"))

    @cached_property
    def chain_kernel(self) -> engine.ChainKernel:
        """The transitions, arranged for prediction."""
        return engine.ChainKernel(self.transitions)

    @cached_property
    def short_tagging(self) -> ShortTagging | None:
        """What answers calls on a few sequences, unless attributes can rule labels out."""
        if self._forbidden_scorer is not None:
            return None
        reader, kernel = self.encoder.short_reader, self.chain_kernel
        return ShortTagging(reader, self.scorer, self.edge_scorer, kernel, self.printed_labels)

    @cached_property
    def short_classifying(self) -> ShortClassifying | None:
        """What answers calls on a few rows, unless a class can be ruled out."""
        if any(block.forbidden for block in self.blocks.values()):
            return None
        reader = self.encoder.short_reader
        return ShortClassifying(reader, self.scorer, self.intercepts, len(self.classes))

    def ready(self) -> Self:
        """Arrange the weights for prediction now, so that the first call is no slower."""
        _ = self.scorer, self.edge_scorer
        return self

    @cached_property
    def _forbidden_scorer(self) -> engine.Scorer | None:
        forbidden = self.blocks["attributes"].forbidden
        return None if forbidden is None else engine.Scorer(forbidden, np.ones(forbidden.size))

    def fixed_scores(self, corpus: Corpus) -> Floats | None:
        """Return 0 or -inf for each row and label, or None if no attribute rules a label out."""
        if (scorer := self._forbidden_scorer) is None:
            return None
        return np.where(scorer.scores(_magnitudes(corpus), 1) > 0, -np.inf, 0.0)

    def best(self, corpus: Corpus, n_threads: int) -> Ids:
        """Return each row's first best column of `scores`, or -1 if all are ruled out."""
        if (forbidden := self._forbidden_scorer) is None:
            return self.scorer.best(corpus, self.intercepts, n_threads)
        return self.scorer.best(corpus, self.intercepts, n_threads, forbidden, _magnitudes(corpus))

    def scores(self, corpus: Corpus, n_threads: int) -> Floats:
        """Return the (rows, labels) scores, with any intercepts."""
        scores = self.scorer.scores(corpus, n_threads)
        if (fixed := self.fixed_scores(corpus)) is not None:
            scores += fixed
        if "intercepts" in self.blocks:
            scores += self.intercepts
        return scores

    def feature_blocks(self, **corpora: Corpus) -> tuple[FeatureBlock, ...]:
        """Return the blocks of a training problem, given the corpus of each that scores rows."""
        blocks = {k: FeatureBlock(v.index, corpora.get(k)) for k, v in self.blocks.items()}
        # Few attributes score edges. Numbered by themselves, their block is often full.
        if (edges := blocks.get("edges")) and (used := edges.index.counts() > 0).any():
            corpus = corpora["attributes"].keeping(used)
            blocks["edges"] = FeatureBlock(edges.index.keeping(used), corpus)
        elif edges:
            del blocks["edges"]
        return tuple(blocks.values())

    def names(self) -> list[WeightName]:
        """Return (kind, source, label) for each weight."""
        names: list[WeightName] = []
        for name, block in self.blocks.items():
            index, (rows, columns) = block.index, self.axes(name)
            if rows is None:
                kind = name.removesuffix("s")
                rows = [(kind, self.encoder.name(k)) for k in range(index.n_attributes)]
            cells = (divmod(key, index.n_labels) for key in index.keys().tolist())
            names += [(*rows[row], columns[column]) for row, column in cells]
        return names

    def top_features(self, label: Label, n: int) -> list[tuple[Label, float]]:
        """Return the n attributes with the highest weights for a label."""
        block, (columns, sign) = self.blocks["attributes"], self.columns_for(label)
        keys, width = block.index.keys(), block.index.n_labels
        found = np.flatnonzero(np.isin(keys % width, columns))
        if block.forbidden is not None:
            found = found[~np.isin(keys[found], block.forbidden.keys())]
        totals = SparseCounts.of(keys[found] // width, sign * self.weights_of("attributes")[found])
        top = np.argsort(-totals.sums, kind="stable")[: checks.count(n, "n", 0)]
        return [(self.encoder.name(int(totals.keys[k])), float(totals.sums[k])) for k in top]

    def explain(
        self, corpus: Corpus, row: int, label: Label, previous: int | None = None
    ) -> Explanation:
        """Return the terms of one row's score for a label, largest first.

        With the number of a `previous` label, those of the edge from it are among them.
        """
        (own, sign), name_of = self.columns_for(label), self.encoder.name
        values = corpus.row(row).items()
        cells = [("attributes", k, own, name_of(k), v) for k, v in values]
        if previous is not None and own[0] < len(self.labels):
            edge, before = previous * len(self.labels) + own[0], self.labels[previous]
            cells += [("edges", k, [edge], (name_of(k), before), v) for k, v in values]
        if "intercepts" in self.blocks:
            cells.append(("intercepts", 0, own, "(intercept)", 1.0))
        terms: Explanation = []
        for block, attribute, columns, name, value in cells:
            found = [w for j in columns if (w := self.weight(block, attribute, j)) is not None]
            if (weight := sum(found)) == -np.inf:
                terms.append((name, value, -np.inf, -np.inf))
            elif found:
                terms.append((name, value, sign * weight, value * sign * weight))
        return sorted(terms, key=lambda term: -abs(term[3]))

    def weight(self, name: str, row: int, column: int) -> float | None:
        """Return the weight in a block's cell: -inf if it is forbidden, and None if it has none."""
        block = self.blocks[name]
        if block.forbidden is not None and block.forbidden.index(row, column) >= 0:
            return -np.inf
        k = block.index.index(row, column)
        return None if k < 0 else float(self._stored(name)[k])

    def continuing(self, earlier: "Linear | None") -> Self:
        """Take over the features and weights of a state whose attributes are the first of ours."""
        if earlier is None:
            return self
        blocks, weights = dict(self.blocks), []
        for name, block in self.blocks.items():
            if name not in earlier.blocks:
                weights.append(self.weights_of(name))
                continue
            before, index, shape = earlier.blocks[name], block.index, block.shape
            places = self._renumbered(name, earlier, before.index)
            if index.offsets is not None:
                # Both are sorted, which a stable sort exploits and numpy's union does not.
                keys = np.sort(np.append(index.keys(), places), kind="stable")
                keys = keys[np.diff(keys, prepend=-1) > 0]
                index, places = FeatureIndex.of_keys(keys, *shape), np.searchsorted(keys, places)
            weights.append(np.zeros(index.size))
            weights[-1][places] = earlier.weights_of(name)
            if (forbidden := before.forbidden) is not None:
                keys = np.sort(self._renumbered(name, earlier, forbidden))
                forbidden = FeatureIndex.of_keys(keys, *shape)
            blocks[name] = Block(index, forbidden)
        state = replace(self, blocks=blocks, large_attributes=earlier.large_attributes)
        return state.with_weights(np.concatenate(weights), earlier.seen)

    def pruned(self) -> tuple[Self, Flags | None]:
        """Forget the attributes that have no weight. If any go, also return which are kept."""
        indexes = {k: self.blocks[k].index for k in ("attributes", "edges") if k in self.blocks}
        kept = np.any([index.counts() for index in indexes.values()], axis=0)
        if kept.all() or any(block.forbidden for block in self.blocks.values()):
            return self, None
        if (encoder := self.encoder.pruned(kept)) is None:
            return self, None
        blocks = self.blocks | {k: Block(index.keeping(kept)) for k, index in indexes.items()}
        large = np.flatnonzero(np.isin(np.flatnonzero(kept), self.large_attributes)).astype(
            np.int32
        )
        return replace(self, encoder=encoder, blocks=blocks, large_attributes=large), kept

    def axes(self, name: str) -> tuple[list[tuple[str, Label]] | None, Sequence[Label]]:
        """Name a block's rows by (kind, source), unless they are attributes, and its columns."""
        if name == "transitions":
            rows: list[tuple[str, Label]] = [("transition", label) for label in self.labels]
            return [*rows, ("start", None), ("end", None)], self.labels
        if name == "intercepts":
            return [("intercept", None)], self.labels
        return None, list(product(self.labels, repeat=2)) if name == "edges" else self.column_names

    def _renumbered(self, name: str, earlier: "Linear", index: FeatureIndex) -> Offsets:
        """Return our keys for the cells that `index` lists in a block of an earlier state."""
        (rows, columns), (old_rows, old_columns) = self.axes(name), earlier.axes(name)
        row, column = np.divmod(index.keys(), index.n_labels)
        if rows is not None and old_rows is not None:
            row = positions(old_rows, rows)[row]
        return np.asarray(row * len(columns) + positions(old_columns, columns)[column])

    def columns_for(self, label: Label) -> tuple[list[int], float]:
        """Return the columns of weights that vote for a label, its own first, and their sign."""
        if label in self.column_names:
            return [self.column_names.index(label)], 1.0
        if len(self.labels) == 1 and (label is None or label in self.classes):
            return [0], 1.0 if label is None else -1.0
        raise ValueError(f"there is no label {label!r}; the labels are {self.classes!r:.300}")

    def check_blocks(self) -> None:
        """Raise ValueError unless the blocks of a loaded state have the shapes that they should."""
        blocks, n = self.blocks, len(self.classes)
        if "edges" in blocks:  # before their columns are listed, which could fill the memory
            expect(blocks["edges"].index.n_labels == n * n <= MOST_EDGE_LABELS**2, "blocks")
        for name in blocks.keys() & {"attributes", "transitions", "edges", "intercepts"}:
            rows, columns = self.axes(name)
            expect(blocks[name].shape == (len(rows or self.encoder), len(columns)), "blocks")

    @classmethod
    def from_record(cls, record: Record) -> Self:
        record = in_blocks(record) if "pairs" in record else record
        self, blocks = cls(**record), field(record, "blocks", dict)
        expect(all(isinstance(block, Block) for block in blocks.values()), "blocks")
        field(record, "encoder", Encoder)
        expect(0 <= field(record, "seen", float | int) < np.inf, "seen")
        n = len(field(record, "classes", list))
        expect(n and len(set(self.classes)) == n, "labels")
        expect(list(blocks)[:1] == ["attributes"], "blocks")
        expect(len(self.labels) == n or (n, len(self.labels)) == (2, 1), "labels")
        self.check_blocks()
        expect(self.narrow.keys() <= blocks.keys() & {"attributes", "edges"}, "blocks")
        for name, narrow in self.narrow.items():
            expect(isinstance(narrow, Narrow) and len(narrow) == blocks[name].index.size, "weights")
        large = array_field(vars(self), "large_attributes", np.int32, None)
        expect(((large >= 0) & (large < len(self.encoder))).all(), "large_attributes")
        size = sum(block.index.size for name, block in blocks.items() if name not in self.narrow)
        weights = array_field(record, "weights", np.float64, size)
        expect(-1e150 <= weights.min(initial=0) <= weights.max(initial=0) <= 1e150, "weights")
        if self.constraints is not None:
            array_field(record, "constraints", np.float64, *blocks["transitions"].shape)
            expect(np.isin(self.constraints, (0, -np.inf)).all(), "constraints")
        return self.ready()


def new_scorer(
    index: FeatureIndex, weights: Floats | Narrow, label_columns: FeatureIndex | None = None
) -> engine.Scorer:
    """Arrange weights for prediction. Those of a mapped file are read where they lie."""
    return engine.Scorer(index, weights, label_columns, is_mapped(weights))


def positions(names: Sequence[Label], among: Sequence[Label]) -> Offsets:
    """Return the place of each name among some others."""
    numbers = {name: k for k, name in enumerate(among)}
    return np.array([numbers[name] for name in names], np.int64)


def _magnitudes(corpus: Corpus) -> Corpus:
    values = None if corpus.values is None else np.abs(corpus.values)
    return replace(corpus, values=values, dense=np.abs(corpus.dense))
