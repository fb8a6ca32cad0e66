"""The blocks of a linear model: tables of weights, of which some cells may be missing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.support.arrays import (
    Floats,
)
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field


@dataclass(frozen=True)
class Block(StoredFields, kind="block"):
    """Which cells of a table have a weight."""

    index: FeatureIndex
    forbidden: FeatureIndex | None = None  # cells to which a generative model gave probability 0

    @classmethod
    def of_scores(cls, table: Floats) -> Self:
        """Return the full block of a table of scores, whose cells of -inf are forbidden."""
        impossible = table == -np.inf
        forbidden = FeatureIndex.of_table(impossible) if impossible.any() else None
        return cls(FeatureIndex(*table.shape), forbidden)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, and of columns."""
        return self.index.n_attributes, self.index.n_labels

    def rows(self, first: int, end: int) -> "Block":
        """Return the block of rows `first` to `end`."""

        def cut(index: FeatureIndex) -> FeatureIndex:
            keys = index.keys(first, end) - first * index.n_labels
            return FeatureIndex.of_keys(keys, end - first, index.n_labels)

        forbidden = self.forbidden and cut(self.forbidden)
        return Block(cut(self.index), forbidden if forbidden and forbidden.size else None)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(
            field(record, "index", FeatureIndex), field(record, "forbidden", FeatureIndex | None)
        )
        expect(self.forbidden is None or Block(self.forbidden).shape == self.shape, "blocks")
        return self


def in_blocks(record: Record) -> Record:
    """Migrate a record of version 1, in which one index covers the rows of both blocks."""
    record, n = dict(record), len(field(record, "encoder", Encoder))
    second = {"chain": "transitions", "intercept": "intercepts", "grammar": "rules", "none": None}
    name = second[record.pop("own")]
    both = Block.from_record({"index": record.pop("pairs"), "forbidden": record.pop("forbidden")})
    end, n_labels = both.shape
    expect(record.pop("labels") == record["classes"][-n_labels:], "labels")
    expect(n <= end if name else n == end, "blocks")
    # Nothing else bounds a full index, whose keys are about to be listed.
    array_field(record, "weights", np.float64, both.index.size)
    rest = {name: both.rows(n, end)} if name else {}
    return record | {"blocks": {"attributes": both.rows(0, n), **rest}}
