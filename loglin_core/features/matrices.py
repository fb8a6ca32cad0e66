"""The encoder of dense and sparse matrices, whose attributes are their column numbers."""

from numbers import Integral
from typing import Self

from loglin_core._native.features import MatrixRows, RowReader
from loglin_core.features.adapter import as_matrix
from loglin_core.features.corpus import MOST_COLUMNS, Corpus
from loglin_core.features.encoder import Encoder, ReadOptions, check_values
from loglin_core.features.schema import Schema
from loglin_core.support import checks
from loglin_core.support.normalization import Form
from loglin_core.support.stored import Record


class MatrixEncoder(Encoder, kind="matrix-encoder"):
    """Reads one matrix, or one for each sequence."""

    def __init__(self, n_columns: int | None = None) -> None:
        self.schema = Schema(n_columns)

    def __len__(self) -> int:
        return self.schema.width or 0

    @property
    def n_columns(self) -> int:
        return len(self)

    def name(self, number: int) -> int:
        return number

    def number(self, name: object) -> int:
        return int(name) if isinstance(name, Integral) and 0 <= int(name) < len(self) else -1

    def absorb(self, other: Self) -> None:
        if not len(self):  # a shard of another width is refused when it is read again
            self.schema = other.schema

    def read(self, X: object, options: ReadOptions) -> Corpus:
        corpus, width = as_matrix(X, options.nested, self.schema.width)
        if not len(self):
            self.schema = Schema(width)
        return check_values(corpus, self.name)

    def short_reader(self, nested: bool, form: Form) -> RowReader | None:
        return None if nested else MatrixRows(len(self))

    def to_record(self) -> Record:
        return {"n_columns": self.schema.width}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(checks.count(record["n_columns"], "n_columns", 1, MOST_COLUMNS))
