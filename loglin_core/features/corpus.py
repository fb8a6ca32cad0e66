"""The design matrix, which is the one form in which attributes reach the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, as_floats, starts_of
from loglin_core.support.types import Sparse

MOST_COLUMNS = 2**30
_NO_IDS, _NO_BLOCK = np.empty(0, np.int32), np.empty((0, 0))


@dataclass(frozen=True)
class Corpus:
    """Rows of attribute values: compressed sparse rows, beside a dense block.

    An attribute may repeat within a row, and its values then add up.
    """

    offsets: Offsets
    ids: Ids
    values: Floats | None = None  # None when all are 1
    dense_ids: Ids = field(default_factory=lambda: _NO_IDS)  # all different
    dense: Floats = field(default_factory=lambda: _NO_BLOCK)
    starts: Offsets | None = None  # the rows at which sequences begin

    @classmethod
    def of_dense(cls, dense: Floats) -> "Corpus":
        """Make a corpus whose attributes are the columns of a matrix."""
        columns = np.arange(dense.shape[1], dtype=np.int32)
        return cls(np.zeros(len(dense) + 1, np.int64), columns[:0], None, columns, dense)

    @classmethod
    def of_sparse(cls, matrix: "Sparse") -> "Corpus":
        """View a sparse matrix that has passed `checked_sparse` as a corpus."""
        rows = matrix.tocsr()
        checks.count(rows.shape[1], "the number of columns", 0, MOST_COLUMNS)
        ids = rows.indices[: rows.indptr[-1]]
        if ids.dtype != np.int32:  # an index that is out of range must stay so
            ids = ids.clip(-1, MOST_COLUMNS)
        return cls(
            np.require(rows.indptr, np.int64, ["C", "A"]),
            np.require(ids, np.int32, ["C", "A"]),
            as_floats(rows.data[: len(ids)], "X"),
        )

    @classmethod
    def of_matrices(cls, matrices: Sequence["Floats | Sparse"]) -> "Corpus":
        """Stack matrices of one width. The result is sparse if any of them is."""
        dense = [matrix for matrix in matrices if isinstance(matrix, np.ndarray)]
        if len(dense) == len(matrices):
            return cls.of_dense(dense[0] if len(dense) == 1 else np.concatenate(dense))
        from scipy.sparse import csr_array, vstack

        whole = matrices[0]
        if len(matrices) > 1 or isinstance(whole, np.ndarray):
            whole = vstack([csr_array(matrix) for matrix in matrices])
        corpus = cls.of_sparse(whole)
        return replace(corpus, values=None) if (corpus.entry_values() == 1).all() else corpus

    @classmethod
    def joined(cls, parts: list["Corpus"]) -> "Corpus":
        """Put the rows of some corpora end to end."""
        parts = [part for part in parts if len(part.bounds) > 1] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        filled = [part for part in parts if part.n_rows] or parts
        if any(not np.array_equal(part.dense_ids, filled[0].dense_ids) for part in filled):
            filled = [part.without_dense() for part in filled]
        is_binary = all(part.values is None for part in filled)
        return cls(
            _joined_offsets([part.offsets for part in filled]),
            np.concatenate([part.ids for part in filled]),
            None if is_binary else np.concatenate([part.entry_values() for part in filled]),
            filled[0].dense_ids,
            np.concatenate([part.dense for part in filled]),
            None if parts[0].starts is None else _joined_offsets([part.bounds for part in parts]),
        )

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.offsets) - 1

    @property
    def bounds(self) -> Offsets:
        """The rows at which sequences begin; without sequences, each row stands alone."""
        return np.arange(self.n_rows + 1) if self.starts is None else self.starts

    def entry_rows(self) -> Offsets:
        """Return the row of each sparse entry."""
        return np.repeat(np.arange(self.n_rows), np.diff(self.offsets))

    def entry_values(self) -> Floats:
        """Return the value of each sparse entry."""
        return np.ones(len(self.ids)) if self.values is None else self.values

    def with_entries(self, rows: Offsets, ids: Ids, values: Floats) -> "Corpus":
        """Add sparse entries in any order, leaving out those whose id is -1."""
        rows, ids, values = rows[ids >= 0], ids[ids >= 0], values[ids >= 0]
        rows = np.concatenate([self.entry_rows(), rows])
        order = np.argsort(rows, kind="stable")
        values = np.concatenate([self.entry_values(), values])[order]
        return replace(
            self,
            offsets=starts_of(np.bincount(rows, minlength=self.n_rows)),
            ids=np.concatenate([self.ids, ids])[order],
            values=None if (values == 1).all() else values,
        )

    def with_dense(self, ids: Ids, block: Floats) -> "Corpus":
        """Add dense columns, leaving out those whose id is -1."""
        if (ids < 0).any():
            ids, block = ids[ids >= 0], block[:, ids >= 0]
        if len(self.dense_ids):
            ids, block = np.concatenate([self.dense_ids, ids]), np.hstack([self.dense, block])
        if len(set(ids.tolist())) < len(ids):
            raise ValueError("two dense columns have the same name")
        return replace(self, dense_ids=ids, dense=np.ascontiguousarray(block))

    def without_dense(self) -> "Corpus":
        """Turn the dense columns into sparse entries."""
        if not len(self.dense_ids):
            return self
        rows, columns = np.nonzero(self.dense)
        whole = self.with_entries(rows, self.dense_ids[columns], self.dense[rows, columns])
        return replace(whole, dense_ids=_NO_IDS, dense=_NO_BLOCK)

    def attributes_above(self, size: float) -> set[int]:
        """Return the attributes that have a value beyond plus or minus `size`."""
        found: set[int] = set()
        if self.values is not None and _exceeds(self.values, size):
            found.update(np.unique(self.ids[np.abs(self.values) > size]).tolist())
        if _exceeds(self.dense, size):
            is_large = np.maximum(self.dense.max(axis=0), -self.dense.min(axis=0)) > size
            found.update(self.dense_ids[is_large].tolist())
        return found

    def keeping(self, kept: Flags) -> "Corpus":
        """Keep some attributes, and renumber them from 0."""
        numbers = np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)
        entries = kept[self.ids]
        sparse = Corpus(
            starts_of(entries)[self.offsets],
            numbers[self.ids[entries]],
            None if self.values is None else self.values[entries],
            starts=self.starts,
        )
        return sparse.with_dense(numbers[self.dense_ids], self.dense)

    def row(self, index: int) -> dict[int, float]:
        """Return one row as {attribute: value}, without zeros."""
        entries = slice(*self.offsets[index : index + 2])
        pairs = list(zip(self.ids[entries], self.entry_values()[entries], strict=True))
        if len(self.dense_ids):
            pairs += zip(self.dense_ids, self.dense[index], strict=True)
        totals: dict[int, float] = {}
        for attribute, value in pairs:
            totals[int(attribute)] = totals.get(int(attribute), 0.0) + float(value)
        return {attribute: value for attribute, value in totals.items() if value}

    def to_scipy(self, n_attributes: int) -> "Sparse":
        """Return a new compressed sparse row matrix, with repeats added up."""
        from scipy.sparse import csr_array

        whole = self.without_dense()
        arrays = (whole.entry_values(), whole.ids, whole.offsets)
        matrix = csr_array(arrays, shape=(self.n_rows, n_attributes), copy=True)
        matrix.sum_duplicates()
        return matrix


def _exceeds(values: Floats, size: float) -> bool:
    return bool(values.max(initial=0) > size or values.min(initial=0) < -size)


def _joined_offsets(parts: list[Offsets]) -> Offsets:
    return starts_of(np.concatenate([np.diff(offsets) for offsets in parts]))
