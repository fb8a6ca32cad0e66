"""Data frames: a numeric column is an attribute, and any other gives `column:value`.

A column that is declared to hold text gives `column:term` for each of its terms.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np

from loglin_core._native.features import StringTable
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import NamedEncoder, ReadOptions, check_values
from loglin_core.features.items import ItemEncoder
from loglin_core.features.matrices import MatrixEncoder
from loglin_core.features.schema import ColumnType, Schema, check_known, check_spelled_numbers
from loglin_core.features.text import TextEncoder
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, is_frame, is_sparse, starts_of
from loglin_core.support.columns import Column, Frame, Table, as_collection, concatenated
from loglin_core.support.normalization import Form, normalized
from loglin_core.support.stored import Record, expect, field

_CODE = re.compile(r"(.*):(-?[\d.]+|True|False)")  # the attribute of a category that is a number
_PLAIN_TYPES: dict[str, set[type]] = {"number": {float, int, bool}, "category": {str}}
_Entries = tuple[Offsets, Ids, Floats]  # rows, attributes (-1 if unknown) and values


class FrameEncoder(NamedEncoder, kind="frame-encoder"):
    """Reads frames and dicts by their column names, and rows without names by position."""

    def __init__(
        self, table: StringTable | None = None, texts: Mapping[str, TextEncoder] | None = None
    ) -> None:
        super().__init__(table)
        self.texts = dict(texts or {})  # for each column of text

    def copy(self) -> Self:
        other = super().copy()
        other.texts = {name: encoder.copy() for name, encoder in self.texts.items()}
        return other

    def absorb(self, other: Self) -> None:
        types = self.schema.types | other.schema.types  # reading again refuses any difference
        super().absorb(other)
        self.schema = replace(self.schema, types=types)

    def pruned(self, kept: Flags) -> None:
        return None  # matrices rely on the numbering of the columns

    def read(self, X: Any, options: ReadOptions) -> Corpus:
        if not options.nested and is_frame(X):
            return self._read_table(Frame(X), None, options)
        parts = list(as_collection(X, "DataFrames")) if options.nested else [X]
        if any(map(is_frame, parts)):
            starts = starts_of([len(each) for each in parts])
            return self._read_table(_joined_frames(parts), starts, options)
        if any(map(_is_matrix, parts)) and set(self.schema.types.values()) == {"number"}:
            corpus = MatrixEncoder(len(self.schema.types)).read(
                parts if options.nested else X, options
            )
            self.schema.check_names(None)
            return corpus
        parts = [_listed(each) for each in parts]
        rows = [row for each in parts for row in each]
        if not self._are_plain(rows):
            keys = _keys_of(rows)
            if not self._name_attributes(rows, keys):
                bounds = starts_of([len(each) for each in parts]) if options.nested else None
                return self._read_table(
                    self._table_of(rows, keys, options.normalize), bounds, options
                )
        return ItemEncoder(self.table).read(parts if options.nested else rows, options)

    def _are_plain(self, rows: list[Any]) -> bool:
        """Tell whether rows are dicts that mean the same as feature dicts, which read faster."""
        types = self.schema.types
        if set(map(type, rows)) != {dict} or set(map(len, rows)) != {len(types)}:
            return False
        return all(
            {type(row.get(name)) for row in rows} <= _PLAIN_TYPES.get(kind, set())
            for name, kind in types.items()
        )

    def _name_attributes(self, rows: list[Any], keys: list[Any] | None) -> bool:
        """Tell whether rows hold names such as `column:value`, as `NaiveBayes.sample` gives."""
        types = self.schema.types
        if keys is not None:
            return any(key not in types and self.number(key) >= 0 for key in keys)
        if not all(isinstance(row, list | tuple | set) for row in rows):
            return False
        prefixes = tuple(f"{name}:" for name in types)
        return all(
            isinstance(cell, str) and (cell.startswith(prefixes) or self.number(cell) >= 0)
            for row in rows
            for cell in row
        )

    def _table_of(self, rows: list[Any], given: list[Any] | None, form: Form) -> Table:
        """Make columns of dicts, in which a key may be left out, or of rows without names."""
        types = self.schema.types
        if len(types) == 1 and self.texts and all(isinstance(row, str) for row in rows):
            return Table(dict.fromkeys(types, Column(rows)), len(rows))
        if given is not None:
            keys = {column_name(key, form): key for key in given}
            if keys.keys() <= types.keys():  # with other keys, an absent one may be misspelt
                if rows:
                    self.schema.check_numbers(list(keys))
                keys = {name: name for name in types} | keys
            blanks = {name: 0 if types.get(name) == "number" else None for name in keys}
            cells = {
                name: [row.get(key, blanks[name]) for row in rows] for name, key in keys.items()
            }
            return Table({name: Column(each) for name, each in cells.items()}, len(rows))
        if not all(
            isinstance(row, list | tuple | np.ndarray) and len(row) == len(types) for row in rows
        ):
            raise TypeError(f"expected a DataFrame or dicts with the columns {list(types)!r:.200}")
        self.schema.check_names(None)
        columns = (Column(list(each)) for each in zip(*rows, strict=True))
        return Table(dict(zip(types, columns, strict=True)), len(rows))

    def _read_table(self, table: Table, starts: Offsets | None, options: ReadOptions) -> Corpus:
        keys = {column_name(key, options.normalize): key for key in table.names}
        if len(keys) < len(table.names):
            raise ValueError("the DataFrame has two columns of the same name")
        earlier = self.schema
        found = {
            name: "text" if name in self.texts else _type_of(table, key, earlier.types.get(name))
            for name, key in keys.items()
            if options.grow or name in earlier.types
        }
        earlier.check_columns(dict.fromkeys(keys) | found)
        if options.grow:
            new = {
                name: kind or "category"
                for name, kind in found.items()
                if name not in earlier.types
            }
            self.schema = replace(earlier, types=earlier.types | new)
        types = self.schema.types
        names = [name for name, kind in types.items() if kind == "number"]
        block = table.floats([keys[name] for name in names])
        numbers = self.table.numbers(names, options.grow)
        terms = [self._terms(name, table[keys[name]], options) for name in self.texts]
        names = [name for name, kind in types.items() if kind in ("category", "code")]
        ids, n_filled = np.empty((len(table), len(names)), np.int32), 0
        for j, name in enumerate(names):
            ids[:, j], n = self._categories(name, table[keys[name]], options)
            n_filled += n
        known = ids >= 0
        corpus = Corpus(starts_of(known.sum(axis=1)), ids[known], starts=starts)
        corpus = corpus.with_dense(numbers, block)
        for rows, columns, values in terms:
            kept = columns >= 0
            corpus = corpus.with_entries(rows[kept], columns[kept], values[kept])
        if options.warns and not terms:
            check_known(corpus, n_filled - len(corpus.ids))
        return check_values(corpus, self.name)

    def _terms(self, name: str, column: Column, options: ReadOptions) -> _Entries:
        encoder = self.texts[name]
        try:
            terms = encoder.read(column.cells(""), options._replace(nested=False))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{error}, in column {name!r}") from None
        present, which = np.unique(terms.ids, return_inverse=True)
        named = [f"{name}:{encoder.name(k)}" for k in present.tolist()]
        return (
            terms.entry_rows(),
            self.table.numbers(named, options.grow)[which],
            terms.entry_values(),
        )

    def _categories(self, name: str, column: Column, options: ReadOptions) -> tuple[Ids, int]:
        """Return each cell's attribute or -1, and the number of cells that are not missing."""
        try:
            values, codes = column.factorize()
        except TypeError:
            raise TypeError(
                f"column {name!r} holds lists, arrays or dicts; a cell must be a number or a "
                "category, so spread them over columns, or give feature dicts"
            ) from None
        names = [
            normalized(value, options.normalize)
            if isinstance(value, str)
            else self._spelling(name, value)
            for value in values
        ]
        numbers = self.table.numbers([f"{name}:{each}" for each in names], options.grow)
        if options.grow and not column.is_categorical:
            check_spelled_numbers(name, names)
        if options.grow and name not in self.schema.categories:
            self.schema = self.schema.with_categories(name, names.__getitem__, codes)
        elif options.warns:
            self.schema.check_categories(name, names.__getitem__, codes, numbers >= 0)
        return np.append(numbers, np.int32(-1))[codes], int((codes >= 0).sum())

    def _spelling(self, name: str, value: Any) -> str:
        """Write a category that is not a string, such that 1.0 is 1 and a midnight is its date.

        A column of whole numbers turns to floats as soon as one is missing, and pandas holds dates
        as times. Files of version 1 may hold either spelling.
        """
        text = f"{value}"
        if isinstance(value, date):
            plain = text.removesuffix(" 00:00:00")
            spellings = text, plain, f"{plain} 00:00:00"
        elif isinstance(value, Real | Decimal) and not isinstance(value, bool) and not value % 1:
            whole = round(value)
            spellings = text, f"{whole}", f"{whole}.0"
        else:
            return text
        return next(
            (each for each in spellings if self.number(f"{name}:{each}") >= 0), spellings[1]
        )

    def _version_1_types(self, numeric: dict[str, bool]) -> dict[str, ColumnType]:
        """Work out the types of columns of which a file says only whether they are numeric."""
        expect(all(isinstance(name, str) for name in numeric), "columns")
        codes = filter(None, map(_CODE.fullmatch, self.table))
        types: dict[str, ColumnType] = {match[1]: "code" for match in codes}
        types |= dict.fromkeys(self.texts, "text")
        return {k: "number" if flag else types.get(k, "category") for k, flag in numeric.items()}

    def to_record(self) -> Record:
        return super().to_record() | {"texts": self.texts}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        self.texts = field(record, "texts", dict) if "texts" in record else {}
        if "schema" not in record:
            self.schema = Schema(types=self._version_1_types(field(record, "numeric", dict)))
        declared = {name for name, kind in self.schema.types.items() if kind == "text"}
        expect(declared == set(self.texts), "texts")
        expect(all(isinstance(each, TextEncoder) for each in self.texts.values()), "texts")
        return self


def _listed(rows: Any) -> list[Any]:
    """Return rows as a list. Named tuples, as `itertuples` gives, become dicts."""
    listed = list(as_collection(rows, "rows"))
    return [row._asdict() for row in listed] if listed and hasattr(listed[0], "_asdict") else listed


def _keys_of(rows: list[Any]) -> list[Any] | None:
    """Return the keys that any of the rows has, or None unless all the rows are dicts."""
    if not all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
        return None
    keys: dict[Any, Any] = {}
    for row in rows:
        keys.update(row)
    return list(keys)


def column_name(key: object, form: Form) -> str:
    """Return the name that a column has in attributes."""
    return normalized(str(key), form)


def _type_of(table: Table, key: object, earlier: ColumnType | None) -> ColumnType | None:
    """Return what a column holds, or None if it has no cell to tell by."""
    if table.is_numeric(key):
        # A column of nothing but gaps is often given the type of floats.
        return None if earlier == "category" and table[key].first() is None else "number"
    if earlier == "number" and isinstance(table[key].first(), bool | np.bool_):
        return earlier  # truth values with a gap, which is then refused as any missing number is
    if earlier in ("category", "code"):  # either may stand for the other, so the cells need no look
        return earlier
    if (first := table[key].first()) is None:
        return None
    return "code" if isinstance(first, Real | np.bool_) else "category"


def _is_matrix(rows: Any) -> bool:
    return is_sparse(rows) or (hasattr(rows, "__array__") and np.ndim(rows) == 2)


def _joined_frames(parts: list[Any]) -> Table:
    frames = {i: Frame(each) for i, each in enumerate(parts) if is_frame(each) and len(each)}
    first = next(iter(frames.values()), None) or Frame(next(filter(is_frame, parts)))
    for i, each in enumerate(parts):
        if len(each) and not (i in frames and set(frames[i].names) == set(first.names)):
            raise ValueError(f"sequence {i} is not a DataFrame with the columns of the first")
    return concatenated(list(frames.values()) or [first])
