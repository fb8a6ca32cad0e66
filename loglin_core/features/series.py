"""Sequences of rows of numbers, in which NaN is a missing value."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Self, TypeGuard

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, ReadOptions, check_values
from loglin_core.support import checks
from loglin_core.support.arrays import (
    Flags,
    Floats,
    Offsets,
    as_floats,
    is_frame,
    is_instance,
    position,
    starts_of,
)
from loglin_core.support.columns import Series, as_collection, as_table, is_missing, is_series
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field

LARGEST = 1e100  # so that weighted squares stay finite
LARGEST_COUNT = 2**53  # above it, a float does not hold every whole number
Names = list[str] | None


@dataclass(frozen=True)
class SeriesRows:
    """The rows of some sequences, end to end."""

    values: Floats  # (rows, columns)
    starts: Offsets
    columns: Names  # if the sequences were frames
    has_missing: bool

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.values.shape[1])

    def column_name(self, column: int) -> str:
        """Describe a column, for an error message."""
        return f"column {column if self.columns is None else self.columns[column]!r}"

    def refuse(self, bad: Flags, advice: str) -> None:
        """Raise an error that names the first of some values, if there is one."""
        if bad.any():
            row, column = divmod(int(bad.argmax()), self.width)
            where, value = position(row, self.starts), float(self.values[row, column])
            raise ValueError(f"{where}: {self.column_name(column)} is {value!r}; {advice}")


def read_series(
    X: object, columns: Names = None, width: int | None = None, counts: bool = False
) -> SeriesRows:
    """Read arrays of shape (T,) or (T, D), series, frames or dicts of columns.

    Frames are read by the names in `columns`, and anything else by position. With `counts`, the
    values must be whole and not negative.
    """
    if is_frame(X) or isinstance(X, Mapping) or (isinstance(X, np.ndarray) and X.ndim == 2):
        raise TypeError(
            "X must be a list of sequences, but is one table; pass [X] if it is one sequence, "
            "or list(X) if each row of an array is a sequence"
        )
    blocks, is_trained = list[Floats](), width is not None
    for i, x in enumerate(as_collection(X, "sequences")):
        block, names = _block(x, i, columns)
        if names is not None and columns is not None and not is_trained:
            _refuse_other_columns(x, i, columns)
        if len(block) and width not in (None, block.shape[1]):
            other = "the model has" if is_trained else "the earlier ones have"
            raise ValueError(f"sequence {i} has {block.shape[1]} columns, but {other} {width}")
        if len(block) and not is_trained:
            width, columns = block.shape[1], columns or names
        blocks.append(block)
    filled = [block for block in blocks if len(block)] or [np.empty((0, width or 1))]
    values = filled[0] if len(filled) == 1 else np.concatenate(filled)
    low, high = values.min(initial=0), values.max(initial=0)
    rows = SeriesRows(values, starts_of(list(map(len, blocks))), columns, bool(np.isnan(low)))
    if not -LARGEST <= low <= high <= LARGEST:
        advice = f"values must be within ±{LARGEST:g}, or NaN if they are missing"
        rows.refuse(np.abs(values) > LARGEST, advice)
    if counts:
        advice = "a count must be a whole number that is not negative, or NaN if it is missing"
        rows.refuse((values < 0) | (np.floor(values) < values), advice)
        rows.refuse(values > LARGEST_COUNT, "a count must be at most 2**53; try a GaussianHMM")
    return rows


def as_sequence(item: object, width: int) -> object:
    """Return the sequence that holds just one item: a number, a row, a dict, or None."""
    if isinstance(item, float):  # the usual items skip the tests for other types
        return np.array([item])
    if type(item) is np.ndarray:
        return item[None]
    if is_missing(item):
        return np.full((1, width), np.nan)
    if is_instance(item, "pandas", "Series") and hasattr(item, "to_dict"):
        item = item.to_dict()
    if isinstance(item, Mapping):
        return {name: [value] for name, value in item.items()}
    if is_frame(item):
        return item
    return np.ma.atleast_2d(item) if _is_masked(item) else [item]


def _is_masked(x: object) -> TypeGuard[np.ndarray]:
    return is_instance(x, "numpy.ma", "MaskedArray")


def _block(x: object, i: int, columns: Names) -> tuple[Floats, Names]:
    """Return sequence i as a matrix, with the names of its columns if it has any."""
    names = None
    if type(x) is not np.ndarray:
        if isinstance(x, Number | str | bytes | np.generic | None):
            raise TypeError(
                f"sequence {i} should be an array or a frame, found {x!r:.60}; X is a list of "
                "sequences, so pass [X] if it is one"
            )
        _warn_of_disordered_dates(x, i)
        x = list(x) if isinstance(x, Iterator) else x
        if is_frame(x) or isinstance(x, Mapping) or _holds_dicts(x):
            x, names = _named_block(x, i, columns)
        elif _is_masked(x):
            x = np.where(np.ma.getmaskarray(x), np.nan, as_floats(np.asarray(x), f"sequence {i}"))
        elif is_series(x):
            series = Series(x)
            x = series.floats() if series.is_numeric else series.cells()
    block = as_floats(x, f"sequence {i}")
    if block.ndim not in (1, 2) or (len(block) and not block.size):
        raise ValueError(f"sequence {i} must have the shape (T,) or (T, D), found {block.shape}")
    return block[:, None] if block.ndim == 1 else block, names


def _warn_of_disordered_dates(x: object, i: int) -> None:
    index = getattr(x, "index", None)
    is_dated = any(is_instance(index, "pandas", kind) for kind in ("DatetimeIndex", "PeriodIndex"))
    if is_dated and not getattr(index, "is_monotonic_increasing", True):
        cause = "the dates of its index do not rise; sort it with the oldest row first"
        warn(f"sequence {i}: {cause}, before taking any differences", InputWarning)


def _holds_dicts(x: object) -> bool:
    return isinstance(x, list | tuple) and bool(x) and isinstance(x[0], Mapping)


def _named_block(x: object, i: int, columns: Names) -> tuple[Floats, list[str]]:
    table = as_table(x)
    keys = {str(key): key for key in table.names}
    if len(keys) < len(table.names):
        raise ValueError(f"sequence {i} has two columns of the same name: {table.names!r:.200}")
    names = list(keys) if columns is None else columns
    for name in names:
        if name not in keys:
            raise ValueError(f"sequence {i} lacks the column {name!r}; it has {list(keys)!r:.200}")
        if not table.is_numeric(keys[name]) and (cell := table[keys[name]].first()) is not None:
            raise TypeError(
                f"sequence {i}: column {name!r} is not numeric, and holds {cell!r:.60}; "
                "leave it out, or convert it to numbers"
            )
    return table.floats([keys[name] for name in names]), names


def _refuse_other_columns(x: object, i: int, columns: list[str]) -> None:
    if others := [key for key in as_table(x).names if str(key) not in columns]:
        raise ValueError(f"sequence {i} has the column {others[0]!r}, which the earlier ones lack")


def checked_columns(record: Record, width: int) -> Names:
    """Take the names of so many columns, or None, from a record."""
    columns: Names = field(record, "columns", list | None)
    if columns is not None:
        expect(all(isinstance(name, str) for name in columns), "columns")
        expect(len(set(columns)) == len(columns) == width, "columns")
    return columns


@dataclass(frozen=True, eq=False)
class SeriesEncoder(StoredFields, Encoder, kind="series-encoder"):
    """Encodes a row by the statistics that Gaussian and Poisson scores are linear in.

    With z = (x - centres) / scales, these are 1, each z, and then by the `family`:

    - "poisson": for each column, whether it is present;
    - "diagonal": the same, and each z squared;
    - "full": the product of each pair. No value may then be missing.
    """

    family: str
    columns: Names
    centres: Floats
    scales: Floats

    def __len__(self) -> int:
        n = len(self.centres)
        return 1 + n + {"poisson": n, "diagonal": 2 * n, "full": n * (n + 1) // 2}[self.family]

    @cached_property
    def _names(self) -> list[str]:
        columns = self.columns or [f"x{k}" for k in range(len(self.centres))]
        if self.family == "full":
            pairs = (
                (columns[i], columns[j])
                for i, j in zip(*np.tril_indices(len(columns)), strict=True)
            )
            return ["bias", *columns, *(f"{a}^2" if a == b else f"{b}*{a}" for a, b in pairs)]
        squares = [f"{name}^2" for name in columns] * (self.family == "diagonal")
        return ["bias", *columns, *(f"has {name}" for name in columns), *squares]

    def name(self, number: int) -> str:
        return self._names[number]

    def number(self, name: object) -> int:
        return self._names.index(name) if isinstance(name, str) and name in self._names else -1

    def absorb(self, other: Self) -> None:
        """Do nothing, since the attributes are fixed."""

    def read(self, X: object, options: ReadOptions) -> Corpus:
        rows = read_series(X, self.columns, len(self.centres), self.family == "poisson")
        checks.cells(len(rows.values) * len(self), "the attributes of these sequences")
        missing = np.isnan(rows.values)
        z = np.where(missing, 0, (rows.values - self.centres) / self.scales).clip(-1e150, 1e150)
        if self.family == "full":
            rows.refuse(missing, "with full covariances only the HMM itself takes missing values")
            first, second = np.tril_indices(rows.width)
            rest = [z[:, first] * z[:, second]]
        else:
            rest = [1.0 - missing] + [z * z] * (self.family == "diagonal")
        dense = Corpus.of_dense(np.ascontiguousarray(np.hstack([np.ones((len(z), 1)), z, *rest])))
        corpus = Corpus(dense.offsets, dense.ids, None, dense.dense_ids, dense.dense, rows.starts)
        return check_values(corpus, self.name)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        centres = array_field(record, "centres", np.float64, None)
        scales = array_field(record, "scales", np.float64, len(centres))
        expect(len(centres) and np.isfinite(centres).all() and (scales > 0).all(), "scales")
        family = checks.choice(record["family"], "family", ("diagonal", "full", "poisson"))
        return cls(family, checked_columns(record, len(centres)), centres, scales)
