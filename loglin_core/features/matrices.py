"""Dense and sparse matrices, whose attributes are their column numbers."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, ReadOptions, check_values
from loglin_core.features.schema import Schema
from loglin_core.support import checks
from loglin_core.support.arrays import as_floats, is_frame, is_sparse, starts_of
from loglin_core.support.columns import Frame, as_collection, is_series
from loglin_core.support.sparse import checked_sparse
from loglin_core.support.stored import Record

MOST_COLUMNS = 2**30


def sparse_rows(matrix: Any) -> Corpus:
    """View a sparse matrix that has passed `checked_sparse` as a corpus."""
    rows = matrix.tocsr()
    checks.count(rows.shape[1], "the number of columns", 0, MOST_COLUMNS)
    ids = rows.indices[: rows.indptr[-1]]
    if ids.dtype != np.int32:
        ids = ids.clip(-1, MOST_COLUMNS)
    return Corpus(
        np.require(rows.indptr, np.int64, ["C", "A"]),
        np.require(ids, np.int32, ["C", "A"]),
        as_floats(rows.data[: len(ids)], "X"),
    )


class MatrixEncoder(Encoder, kind="matrix-encoder"):
    """Reads one matrix, or one for each sequence."""

    def __init__(self, n_columns: int | None = None) -> None:
        self.schema = Schema(n_columns)

    def __len__(self) -> int:
        return self.schema.width or 0

    def name(self, number: int) -> int:
        return number

    def number(self, name: Any) -> int:
        return int(name) if isinstance(name, Integral) and 0 <= int(name) < len(self) else -1

    def absorb(self, other: Self) -> None:
        self.schema = self.schema if len(self) else other.schema  # reading again refuses any other

    def read(self, X: Any, options: ReadOptions) -> Corpus:
        matrix, starts = self._stack(X) if options.nested else (self._matrix(X, "X"), None)
        corpus = sparse_rows(matrix) if is_sparse(matrix) else Corpus.of_dense(matrix)
        check_values(corpus := replace(corpus, starts=starts), self.name)
        if corpus.values is not None and (corpus.values == 1).all():
            return replace(corpus, values=None)
        return corpus

    def _stack(self, X: Any) -> tuple[Any, Any]:
        matrices = [
            self._matrix(x, f"sequence {i}") for i, x in enumerate(as_collection(X, "matrices"))
        ]
        starts = starts_of([matrix.shape[0] for matrix in matrices])
        matrices = [matrix for matrix in matrices if matrix.shape[0]]
        if any(is_sparse(matrix) for matrix in matrices):
            from scipy.sparse import csr_array, vstack

            return vstack([csr_array(matrix) for matrix in matrices]), starts
        return np.concatenate(matrices) if matrices else np.empty((0, len(self))), starts

    def _matrix(self, X: Any, name: str) -> Any:
        if is_frame(X):
            self.schema.check_names((frame := Frame(X)).names)
            X = frame.floats(frame.names) if all(map(frame.is_numeric, frame.names)) else X
        elif is_series(X) or not (is_sparse(X) or hasattr(X, "__array__")):
            X = list(as_collection(X, "rows"))
            if X and (isinstance(X[0], dict) or any(isinstance(x, str) for x in np.ravel(X[0]))):
                raise TypeError(
                    f"expected rows of numbers, but {name} holds {X[0]!r:.60}; to mix numbers "
                    "and strings, train and predict on dicts or on a DataFrame"
                )
        matrix = checked_sparse(X, name) if is_sparse(X) else as_floats(X, name)
        if matrix.shape == (0,):
            return np.empty((0, len(self)))
        if matrix.ndim != 2:
            raise ValueError(
                f"{name} must be a 2-D matrix, found shape {matrix.shape}. Reshape your data, with "
                "reshape(-1, 1) for one feature or reshape(1, -1) for one row"
            )
        if not len(self) and matrix.shape[0]:
            if not matrix.shape[1]:
                raise ValueError(
                    f"{name} has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is "
                    "required."
                )
            self.schema = Schema(matrix.shape[1])
        if matrix.shape[0]:
            self.schema.check_matrix(matrix.shape[1], name)
        return matrix

    def to_record(self) -> Record:
        return {"n_columns": self.schema.width}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(checks.count(record["n_columns"], "n_columns", 1, MOST_COLUMNS))
