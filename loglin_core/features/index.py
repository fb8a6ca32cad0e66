"""Which (attribute, label) pairs have a weight."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from loglin_core._native.features import count_pairs
from loglin_core.features.corpus import Corpus
from loglin_core.features.labels import LabelSets
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, SparseCounts, starts_of
from loglin_core.support.stored import Record, Stored, array_field, expect


@dataclass(frozen=True, eq=False)
class FeatureIndex(Stored, kind="pairs"):
    """The pairs, in the order of a flat weight vector: by attribute, then by label.

    A pair's key is ``attribute * n_labels + label``.
    """

    n_attributes: int
    n_labels: int
    offsets: Offsets | None = None  # by attribute; None when every pair has a weight
    labels: Ids | None = None

    def __post_init__(self) -> None:
        checks.cells(self.size, "the weights")

    @classmethod
    def of_keys(cls, keys: Offsets, n_attributes: int, n_labels: int) -> Self:
        """Make an index from increasing keys."""
        if len(keys) == n_attributes * n_labels:
            return cls(n_attributes, n_labels)
        attributes, labels = np.divmod(keys, n_labels)
        offsets = starts_of(np.bincount(attributes, minlength=n_attributes))
        return cls(n_attributes, n_labels, offsets, labels.astype(np.int32))

    @classmethod
    def of_table(cls, present: Flags) -> Self:
        """Make an index from an (attributes, labels) table of flags."""
        return cls.of_keys(np.flatnonzero(present), *present.shape)

    @staticmethod
    def count(
        kind: str,
        min_count: int,
        corpus: Corpus,
        n: int,
        gold: LabelSets,
        counted: Flags,
        n_threads: int = 1,
        label_columns: "FeatureIndex | None" = None,
    ) -> "PairCounts | None":
        """Count what `choose` needs in the counted rows: pairs, or for "all" attributes.

        With `label_columns`, the pairs are of an attribute and each column of a label.
        """
        if kind == "all" and min_count == 1:
            return None
        rows = (
            [np.flatnonzero(counted).astype(np.int32)]
            if kind == "all"
            else gold.rows_by_label(counted)
        )
        if label_columns is not None and kind != "all":
            by_column: list[list[Ids]] = [[] for _ in range(label_columns.n_labels)]
            for key in label_columns.keys().tolist():
                by_column[key % len(by_column)].append(rows[key // len(by_column)])
            rows = [np.concatenate(listed) for listed in by_column]
        offsets, labels, counts = count_pairs(corpus, n, rows, n_threads)
        return PairCounts(FeatureIndex(n, len(rows), offsets, labels), counts)

    @classmethod
    def choose(
        cls,
        kind: str,
        min_count: int,
        counts: "PairCounts | None",
        n: int,
        n_labels: int,
        among: Flags | None = None,
    ) -> Self:
        """Choose by their counts among the pairs of n attributes, or of those in `among`."""
        if counts is None and among is None:
            return cls(n, n_labels)  # before any array of n is made, since n may be too large
        rows = np.ones(n, bool) if among is None else among
        if counts is not None:
            seen = counts.index
            if kind == "observed" and min_count == 1 and seen.size < n * n_labels and rows.all():
                return cls(n, n_labels, seen.offsets, seen.labels)
            keys = seen.keys()[counts.sums >= min_count]
            if kind == "observed":
                return cls.of_keys(
                    keys if rows.all() else keys[rows[keys // n_labels]], n, n_labels
                )
            rows = rows & (np.bincount(keys, minlength=n) > 0)
        if rows.all():
            return cls(n, n_labels)
        checks.cells(int(rows.sum()) * n_labels, "the weights")
        labels = np.tile(np.arange(n_labels, dtype=np.int32), rows.sum())
        return cls(n, n_labels, starts_of(rows * np.int64(n_labels)), labels)

    @property
    def size(self) -> int:
        """The number of pairs."""
        return self.first(self.n_attributes)

    def first(self, attribute: int) -> int:
        """Return the index of an attribute's first pair."""
        return attribute * self.n_labels if self.offsets is None else int(self.offsets[attribute])

    def counts(self) -> Offsets:
        """Return the number of pairs of each attribute."""
        if self.offsets is None:
            return np.full(self.n_attributes, self.n_labels)
        return np.diff(self.offsets)

    def keys(self, first: int = 0, end: int | None = None) -> Offsets:
        """Return the keys of the pairs of attributes `first` to `end`."""
        end = self.n_attributes if end is None else end
        if self.offsets is None or self.labels is None:
            return np.arange(self.first(first), self.first(end))
        bases = np.arange(first, end) * self.n_labels
        keys: Offsets = np.repeat(bases, np.diff(self.offsets[first : end + 1]))
        return keys + self.labels[self.first(first) : self.first(end)]

    def index(self, attribute: int, label: int) -> int:
        """Return the index of a pair, or -1."""
        keys = self.keys(attribute, attribute + 1)
        found = np.flatnonzero(keys == attribute * self.n_labels + label)
        return self.first(attribute) + int(found[0]) if len(found) else -1

    def table(self, weights: Floats, first: int, end: int) -> Floats:
        """Return the weights of attributes `first` to `end` as rows, with 0 for missing pairs."""
        values = weights[self.first(first) : self.first(end)]
        if self.offsets is None:
            return values.reshape(end - first, self.n_labels)
        rows = np.zeros((end - first, self.n_labels))
        rows.ravel()[self.keys(first, end) - first * self.n_labels] = values
        return rows

    def followed_by(self, other: "FeatureIndex") -> "FeatureIndex":
        """Append another's attributes."""
        n = self.n_attributes + other.n_attributes
        if self.offsets is None and other.offsets is None:
            return FeatureIndex(n, self.n_labels)
        labels = [
            (part.keys() % part.n_labels).astype(np.int32) if part.labels is None else part.labels
            for part in (self, other)
        ]
        offsets = starts_of(np.append(self.counts(), other.counts()))
        return FeatureIndex(n, self.n_labels, offsets, np.concatenate(labels))

    def keeping(self, kept: Flags) -> "FeatureIndex":
        """Drop attributes that have no pairs."""
        n = int(kept.sum())
        if self.size == n * self.n_labels:
            return FeatureIndex(n, self.n_labels)
        return FeatureIndex(n, self.n_labels, starts_of(self.counts()[kept]), self.labels)

    def to_record(self) -> Record:
        shape = self.n_attributes, self.n_labels
        return {"shape": shape, "offsets": self.offsets, "labels": self.labels}

    def to_compact_record(self) -> Record:
        """Return a record with counts, which deflate far better than offsets."""
        counts = None if self.offsets is None else self.counts()
        return self.to_record() | {"offsets": None, "counts": counts}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        n, n_labels = (checks.count(size, "shape", 0, 2**31 - 1) for size in record["shape"])
        if record.get("counts") is not None:  # a compact file, or version 1
            offsets = starts_of(array_field(record, "counts", np.int64, n))
        elif record.get("offsets") is not None:
            offsets = array_field(record, "offsets", np.int64, n + 1)
        else:
            return cls(n, n_labels)
        expect(offsets[0] == 0 and (offsets[1:] >= offsets[:-1]).all(), "pairs")
        labels = array_field(record, "labels", np.int32, int(offsets[-1]))
        expect(labels.min(initial=0) >= 0 and labels.max(initial=-1) < n_labels, "pairs")
        rises = np.ones(len(labels) + 1, bool)  # they must, but for where an attribute starts
        rises[1:-1] = labels[1:] > labels[:-1]
        rises[offsets] = True
        expect(rises.all(), "pairs")
        return cls(n, n_labels, offsets, labels)


@dataclass(frozen=True)
class PairCounts:
    """How often each pair of an index occurs."""

    index: FeatureIndex
    sums: Ids | Floats

    def __add__(self, other: Self) -> "PairCounts":
        keys = np.append(self.index.keys(), other.index.keys())
        total = SparseCounts.of(keys, np.append(self.sums, other.sums))
        index = FeatureIndex.of_keys(total.keys, self.index.n_attributes, self.index.n_labels)
        return PairCounts(index, total.sums)
