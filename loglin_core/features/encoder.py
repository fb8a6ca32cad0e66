"""The base classes of encoders, which number attributes and turn input into a corpus."""

import copy
from collections.abc import Callable, Hashable
from typing import NamedTuple, Self

import numpy as np

from loglin_core._native.features import LARGEST_VALUE, RowReader, StringTable
from loglin_core.features.corpus import Corpus
from loglin_core.features.schema import Schema
from loglin_core.support.arrays import Flags, Floats, position
from loglin_core.support.normalization import Form
from loglin_core.support.stored import Record, Stored, field


class ReadOptions(NamedTuple):
    """How an encoder reads its input."""

    nested: bool  # X holds sequences of items, rather than items
    grow: bool  # new attributes are learned, rather than dropped
    n_threads: int
    normalize: Form = None
    warns: bool = False  # of input that is unlike the training data


class Encoder(Stored):
    """Numbers attributes, and reads input into a corpus. A fitted model's encoder never changes."""

    schema = Schema()  # what training saw of its input

    def __len__(self) -> int:
        raise NotImplementedError

    @property
    def column_names(self) -> list[str] | None:
        """The columns of the data frames that it reads, or None if it was not fitted on frames."""
        return None

    @property
    def n_columns(self) -> int | None:
        """The width of the matrices or frames that it reads, or None if it reads other input."""
        return None if (names := self.column_names) is None else len(names)

    def read(self, X: object, options: ReadOptions) -> Corpus:
        """Read X once. Without `options.grow`, unknown attributes are dropped."""
        raise NotImplementedError

    def short_reader(self, nested: bool, form: Form) -> RowReader | None:
        """Return a compiled reader for short calls, which declines what `read` might object to."""
        return None

    def name(self, number: int) -> Hashable:
        """Return an attribute's name."""
        raise NotImplementedError

    def number(self, name: object) -> int:
        """Return an attribute's number, or -1."""
        raise NotImplementedError

    def copy(self) -> Self:
        """Return an encoder that can grow without changing this one."""
        return self

    def absorb(self, other: Self) -> None:
        """Add the attributes that an encoder of other data has learned."""
        raise NotImplementedError

    def pruned(self, kept: Flags) -> Self | None:
        """Forget the attributes that are not kept; None if they cannot be renumbered."""
        return None


class NamedEncoder(Encoder):
    """An encoder whose attributes are strings."""

    def __init__(self, table: StringTable | None = None) -> None:
        self.table = StringTable() if table is None else table

    def __len__(self) -> int:
        return len(self.table)

    def name(self, number: int) -> str:
        return self.table[number]

    def number(self, name: object) -> int:
        return int(self.table.find([name])[0]) if isinstance(name, str) else -1

    def copy(self) -> Self:
        return self._subset(np.ones(len(self), bool))

    def absorb(self, other: Self) -> None:
        self.table.add(other.table)
        self.schema = self.schema.joined(other.schema)

    def pruned(self, kept: Flags) -> Self | None:
        return self._subset(kept)

    def _subset(self, kept: Flags) -> Self:
        other = copy.copy(self)
        other.table = self.table.subset(np.flatnonzero(kept))
        return other

    def to_record(self) -> Record:
        return {"table": self.table} | self.schema.entry()

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(field(record, "table", StringTable))
        self.schema = Schema.of_entry(record)
        return self


class PresenceEncoder(Encoder, kind="presence-encoder"):
    """Binarises another encoder: an attribute is 1 wherever its value there is above 0."""

    def __init__(self, source: Encoder) -> None:
        self.source = source

    def __len__(self) -> int:
        return len(self.source)

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        """The schema of the source."""
        return self.source.schema

    @property
    def column_names(self) -> list[str] | None:
        return self.source.column_names

    @property
    def n_columns(self) -> int | None:
        return self.source.n_columns

    def name(self, number: int) -> Hashable:
        return self.source.name(number)

    def number(self, name: object) -> int:
        return self.source.number(name)

    def copy(self) -> Self:
        return type(self)(self.source.copy())

    def absorb(self, other: Self) -> None:
        self.source.absorb(other.source)

    def read(self, X: object, options: ReadOptions) -> Corpus:
        present = self.source.read(X, options).to_scipy(len(self)) > 0
        return Corpus(present.indptr.astype(np.int64), present.indices.astype(np.int32))

    def to_record(self) -> Record:
        return {"source": self.source}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(field(record, "source", Encoder))


def check_values(corpus: Corpus, name: Callable[[int], object]) -> Corpus:
    """Refuse NaN, infinite and absurdly large values, saying where the first one is."""

    def first_bad(values: Floats | None) -> int | None:
        if values is None or not values.size:
            return None
        flat = values.reshape(-1)
        if float(np.einsum("i,i", flat, flat)) < LARGEST_VALUE**2 / 2:  # one pass clears most input
            return None
        bad = np.flatnonzero(~(np.abs(flat) <= LARGEST_VALUE))
        return int(bad[0]) if len(bad) else None

    if (entry := first_bad(corpus.values)) is not None:
        row, attribute = corpus.entry_rows()[entry], corpus.ids[entry]
        value = corpus.entry_values()[entry]
    elif (entry := first_bad(corpus.dense)) is not None:
        row, column = divmod(entry, len(corpus.dense_ids))
        attribute, value = corpus.dense_ids[column], corpus.dense[row, column]
    else:
        return corpus
    raise ValueError(
        f"{position(row, corpus.starts)}: feature {name(int(attribute))!r} is "
        f"{'NaN' if np.isnan(value) else value}; values must be finite and within ±{LARGEST_VALUE}"
    )
