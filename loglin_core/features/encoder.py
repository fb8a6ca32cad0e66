"""What every way of turning input into a corpus has in common."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from loglin_core._native.features import LARGEST_VALUE, StringTable
from loglin_core.features.corpus import Corpus
from loglin_core.features.schema import Schema
from loglin_core.support.arrays import Flags, Floats, is_frame, position
from loglin_core.support.frames import cells_of
from loglin_core.support.normalization import Form
from loglin_core.support.stored import Record, Stored, field


class Reading(NamedTuple):
    """How to read: whether X holds sequences of items, and whether to learn new attributes."""

    nested: bool
    grow: bool
    n_threads: int
    normalize: Form = None
    warns: bool = False  # of input that is unlike the training data


class Encoder(Stored):
    """Numbers attributes, and reads input into a corpus. A fitted model's encoder never changes."""

    schema = Schema()  # what it has learned of the form of its input

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, X: Any, how: Reading) -> Corpus:
        """Read X once. Without `how.grow`, unknown attributes are dropped."""
        raise NotImplementedError

    def name(self, number: int) -> Any:
        """Return an attribute's name."""
        raise NotImplementedError

    def number(self, name: Any) -> int:
        """Return an attribute's number, or -1."""
        raise NotImplementedError

    def copy(self) -> Self:
        """Return an encoder that can grow without changing this one."""
        return self

    def absorb(self, other: Self) -> None:
        """Add the attributes that an encoder of other data has learnt."""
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

    def number(self, name: Any) -> int:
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


def as_collection(X: Any, what: str) -> Iterable[Any]:
    """Refuse what is surely one item rather than many. A series becomes a list of its cells."""
    if type(X) is list:
        return X
    if is_frame(X):
        raise TypeError(
            f"expected a list of {what}, found a DataFrame; give one of its columns, or its rows "
            "as lists"
        )
    if isinstance(X, str | bytes | dict) or not isinstance(X, Iterable):
        raise TypeError(f"expected a list of {what}, found {X!r:.60}")
    cells: Iterable[Any] = cells_of(X)
    return cells


def check_values(corpus: Corpus, name: Callable[[int], Any]) -> Corpus:
    """Refuse NaN, infinite and absurdly large values, saying where the first one is."""

    def first_bad(values: Floats | None) -> int | None:
        if values is None or not values.size:
            return None
        if values.min() >= -LARGEST_VALUE and values.max() <= LARGEST_VALUE:
            return None
        return int(np.flatnonzero(~(np.abs(values) <= LARGEST_VALUE))[0])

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
