"""The fitted state of a tagger that sees features.

It is a `Linear` whose labels may share columns through their parts, and may be recoded spans. A
second-order model has more blocks after the transitions and any edges:

================  =======  =========================================
Block             Rows     Columns
================  =======  =========================================
trigrams          one      the listed triples of labels
part_transitions  parts    parts
part_trigrams     one      the listed triples of labels' first parts
================  =======  =========================================

The last two need label parts. In a triple, None stands for the start or the end of the sequence.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from loglin_core._native import engine
from loglin_core._native.features import SpanRoles
from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.features.label_parts import LabelParts
from loglin_core.models.blocks import Block
from loglin_core.models.chains.pruner import Pruner
from loglin_core.models.chains.span_coding import SpanCoding
from loglin_core.models.linear import Explanation, Linear, positions
from loglin_core.models.narrow import Narrow
from loglin_core.structures.second_order import (
    MOST_CANDIDATES,
    LabelContexts,
    SecondOrder,
    trigram_index,
)
from loglin_core.support.arrays import Floats, Ids, Offsets, SparseCounts
from loglin_core.support.stored import Record, array_field, expect, field
from loglin_core.support.types import Label

CONTEXT_BLOCKS = ("trigrams", "part_transitions", "part_trigrams")
MOST_SECOND_ORDER_LABELS = 5000  # and parts. Triples are found through a table over all pairs


@dataclass(frozen=True, eq=False)
class ChainWeights(Linear, kind="chain-weights"):
    """`classes` are the labels of the chain, and `user_labels` those that go in and come out."""

    _: KW_ONLY
    separator: str | None = None  # of label parts
    spans: SpanCoding | None = None
    trigram_keys: dict[str, Offsets] | None = None  # by block; see `trigram_index`
    pruner: Pruner | None = None

    @classmethod
    def of(cls, state: Linear) -> Self:
        """Return a plain first-order state as one of these."""
        return state if isinstance(state, cls) else cls(**state.to_record())

    @cached_property
    def parts(self) -> LabelParts | None:
        """The labels' parts, if they share weights through any."""
        return None if self.separator is None else LabelParts(self.classes, self.separator)

    @cached_property
    def labels(self) -> list[Label]:
        return self.classes

    @cached_property
    def column_names(self) -> list[Label]:
        return self.labels if self.parts is None else [*self.parts.columns]

    @property
    def label_columns(self) -> FeatureIndex | None:
        return None if self.parts is None else self.parts.label_columns

    @property
    def user_labels(self) -> list[Label]:
        """The labels as the user writes them."""
        return self.labels if self.spans is None else self.spans.labels

    @cached_property
    def user_numbers(self) -> Ids | None:
        """The place in `user_labels` of each label, if those differ."""
        return None if self.spans is None else self.spans.numbers(list(map(str, self.labels)))

    @cached_property
    def printed_labels(self) -> list[Label]:
        return (
            self.labels if self.spans is None else [self.spans.outer[str(k)] for k in self.labels]
        )

    @cached_property
    def span_roles(self) -> dict[str | None, SpanRoles]:
        """A cache of how the labels mark spans, by scheme."""
        return {}

    @cached_property
    def contexts(self) -> LabelContexts | None:
        """Which weights beyond the transitions a second-order model has."""
        if self.trigram_keys is None:
            return None
        trigrams, *more = (
            trigram_index(keys, len(self._symbols(k))) for k, keys in self.trigram_keys.items()
        )
        if self.parts is None:
            return LabelContexts(trigrams)
        return LabelContexts(trigrams, self.parts.label_parts, more[0], self.parts.first_parts)

    @property
    def is_pruned(self) -> bool:
        """Whether the model needs a pruner."""
        return self.trigram_keys is not None and len(self.labels) > MOST_CANDIDATES

    @cached_property
    def chain_kernel(self) -> engine.ChainKernel:
        if (contexts := self.contexts) is None:
            return engine.ChainKernel(self.transitions)
        weights = [self.weights_of(name) for name in CONTEXT_BLOCKS if name in self.blocks]
        pruning = None if self.pruner is None else self.pruner.pruning(contexts.parts)
        return engine.ChainKernel(self.transitions, SecondOrder(contexts, weights, pruning))

    def ready(self) -> Self:
        if self.trigram_keys is not None:
            _ = self.chain_kernel
        return super().ready()

    def top_features(self, label: Label, n: int) -> list[tuple[Label, float]]:
        return Linear.top_features(self.with_pruner, label, n)

    def explain(
        self, corpus: Corpus, row: int, label: Label, previous: int | None = None
    ) -> Explanation:
        return Linear.explain(self.with_pruner, corpus, row, label, previous)

    @cached_property
    def with_pruner(self) -> Self:
        """The state whose attributes' weights, and intercepts, hold the pruner's too."""
        if (pruner := self.pruner) is None:
            return self
        index, n = self.blocks["attributes"].index, len(self.labels)
        places = positions(self._pruner_columns, self.column_names)
        added = pruner.renumbered(index.n_attributes, places, index.n_labels, np.arange(n), n)
        sums = SparseCounts(index.keys(), self.weights_of("attributes")) + SparseCounts(
            added.index.keys(), np.asarray(added.weights)
        )
        index = FeatureIndex.of_keys(sums.keys, index.n_attributes, index.n_labels)
        blocks = self.blocks | {"attributes": Block(index), "intercepts": Block(FeatureIndex(1, n))}
        rest = [self.weights_of(name) for name in list(self.blocks)[1:]]
        weights = np.concatenate([sums.sums, *rest, pruner.intercepts])
        return replace(self, blocks=blocks).with_weights(weights)

    def attribute_tables(self) -> dict[str, tuple[FeatureIndex, Floats]]:
        tables, pruner = super().attribute_tables(), self.pruner
        return tables | ({"pruner": (pruner.index, np.asarray(pruner.weights))} if pruner else {})

    def with_narrow_tables(self, tables: dict[str, tuple[FeatureIndex, Narrow]]) -> Self:
        state = super().with_narrow_tables({k: v for k, v in tables.items() if k != "pruner"})
        pruner = self.pruner and Pruner(*tables["pruner"], self.pruner.intercepts)
        return replace(state, pruner=pruner)

    @property
    def _pruner_columns(self) -> list[Label]:
        return self.labels if self.parts is None else [*self.parts.names]

    def trigrams_of(self, earlier: "ChainWeights", name: str) -> Offsets:
        """Return our keys for the triples of an earlier state's block."""
        if name not in (keys := earlier.trigram_keys or {}):
            return np.zeros(0, np.int64)
        old, new = earlier._symbols(name), self._symbols(name)
        symbols = positions(old, new)[np.array(np.unravel_index(keys[name], (len(old),) * 3))]
        return np.asarray(np.ravel_multi_index(symbols, (len(new),) * 3))

    def pruner_of(self, earlier: "ChainWeights") -> Pruner | None:
        """Return an earlier state's pruner, with room for our attributes and labels."""
        if earlier.pruner is None:
            return None
        old, new = earlier._pruner_columns, self._pruner_columns
        labels = positions(earlier.labels, self.labels), len(self.labels)
        return earlier.pruner.renumbered(len(self.encoder), positions(old, new), len(new), *labels)

    def _symbols(self, block: str) -> list[Label]:
        """List what the triples of a block are made of."""
        return [
            *(self.parts.first_names if self.parts and block != "trigrams" else self.labels),
            None,
        ]

    def axes(self, name: str) -> tuple[list[tuple[str, Label]] | None, Sequence[Label]]:
        if name == "part_transitions" and self.parts:
            return [("part transition", part) for part in self.parts.names], self.parts.names
        if name not in (keys := self.trigram_keys or {}):
            return super().axes(name)
        symbols = self._symbols(name)
        triples = np.transpose(np.unravel_index(keys[name], (len(symbols),) * 3)).tolist()
        kind = name.removesuffix("s").replace("_", " ")
        return [(kind, None)], [(symbols[h], symbols[i], symbols[j]) for h, i, j in triples]

    def columns_for(self, label: Label) -> tuple[list[int], float]:
        if self.spans is not None and label not in self.labels and label in self.user_labels:
            label = self.labels[self.printed_labels.index(label)]
        if self.parts is None or label not in self.labels:
            return super().columns_for(label)
        k, columns = self.labels.index(label), self.parts.label_columns
        return (columns.keys(k, k + 1) % columns.n_labels).tolist(), 1.0

    def check_blocks(self) -> None:
        super().check_blocks()
        n, keys = len(self.labels), self.trigram_keys
        names = [] if keys is None else list(CONTEXT_BLOCKS[: 3 if self.parts else 1])
        later = list(self.blocks)[1:]
        expect(later in (["transitions", *names], ["transitions", "edges", *names]), "blocks")
        expect(self.spans is None or set(self.spans.outer) == set(self.labels), "labels")
        expect(self.is_pruned == (self.pruner is not None), "pruner")
        if keys is None:
            return
        expect(list(keys) == names[::2] and n <= MOST_SECOND_ORDER_LABELS, "trigrams")
        for name in keys:
            listed = array_field(keys, name, np.int64, None)
            bounded = np.concatenate([[-1], listed, [len(self._symbols(name)) ** 3]])
            expect((bounded[1:] > bounded[:-1]).all(), "trigrams")
        assert self.contexts is not None
        full = [FeatureIndex(*shape) for shape in self.contexts.shapes()]
        for name, index in zip(names, full, strict=True):
            found = self.blocks[name]
            expect(found.shape == (index.n_attributes, index.n_labels), "blocks")
            expect(found.index.size == index.size and found.forbidden is None, "blocks")
        if self.pruner is not None:
            shape = len(self.encoder), len(self._pruner_columns)
            expect((self.pruner.index.n_attributes, self.pruner.index.n_labels) == shape, "pruner")
            expect(len(self.pruner.intercepts) == n, "pruner")

    @classmethod
    def from_record(cls, record: Record) -> Self:
        field(record, "spans", SpanCoding | None)
        field(record, "trigram_keys", dict | None)
        field(record, "pruner", Pruner | None)
        return super().from_record(record)
