"""The encoder of data frames.

A numeric column is one attribute, a categorical one has the attributes `column:value`, and a column
of text has `column:term` for each of its terms.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Self

import numpy as np

from loglin_core._native.features import StringTable
from loglin_core.features.adapter import Columns, as_columns
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import NamedEncoder, ReadOptions, check_values
from loglin_core.features.items import ItemEncoder
from loglin_core.features.schema import ColumnType, Schema, check_known, check_numeric_strings
from loglin_core.features.text import TextEncoder
from loglin_core.support.arrays import Flags, Ids, starts_of
from loglin_core.support.columns import Column
from loglin_core.support.normalization import normalized
from loglin_core.support.stored import Record, expect, field

_CODE = re.compile(r"(.*):(-?[\d.]+|True|False)")  # the attribute of a category that is a number


class FrameEncoder(NamedEncoder, kind="frame-encoder"):
    """Reads frames and dicts by their column names, and rows without names by position."""

    def __init__(
        self, table: StringTable | None = None, texts: Mapping[str, TextEncoder] | None = None
    ) -> None:
        super().__init__(table)
        self.texts = dict(texts or {})  # for each column of text

    @property
    def column_names(self) -> list[str]:
        return list(self.schema.types)

    def copy(self) -> Self:
        other = super().copy()
        other.texts = {name: encoder.copy() for name, encoder in self.texts.items()}
        return other

    def absorb(self, other: Self) -> None:
        # A shard whose columns differ is refused when it is read again.
        types = self.schema.types | other.schema.types
        super().absorb(other)
        self.schema = replace(self.schema, types=types)

    def pruned(self, kept: Flags) -> None:
        return None  # matrices rely on the numbering of the columns

    def read(self, X: object, options: ReadOptions) -> Corpus:
        form = as_columns(X, options, self.schema, self.texts, lambda key: self.number(key) >= 0)
        if isinstance(form, Columns):
            return check_values(self._read_columns(form, options), self.name)
        if isinstance(form, Corpus):
            return check_values(form, self.name)
        return ItemEncoder(self.table).read_items(form, options)

    def _read_columns(self, columns: Columns, options: ReadOptions) -> Corpus:
        if options.grow:
            self.schema = replace(self.schema, types=columns.types)
        numeric = [name for name, kind in columns.types.items() if kind == "number"]
        dense_ids = self.table.numbers(numeric, options.grow)
        terms = [self._read_text(name, columns.others[name], options) for name in self.texts]
        categorical = [name for name in columns.others if name not in self.texts]
        ids, n_filled = np.empty((len(columns.numbers), len(categorical)), np.int32), 0
        for j, name in enumerate(categorical):
            ids[:, j], n = self._read_categories(name, columns.others[name], options)
            n_filled += n
        known = ids >= 0
        corpus = Corpus(starts_of(known.sum(axis=1)), ids[known], starts=columns.starts)
        corpus = corpus.with_dense(dense_ids, columns.numbers)
        for text in terms:
            corpus = corpus.with_entries(text.entry_rows(), text.ids, text.entry_values())
        if options.warns and not terms:
            check_known(corpus, n_filled - len(corpus.ids))
        return corpus

    def _read_text(self, name: str, column: Column, options: ReadOptions) -> Corpus:
        """Return the terms of a column as this encoder's attributes, with -1 for unknown ones."""
        encoder = self.texts[name]
        try:
            terms = encoder.read(column.cells(""), options._replace(nested=False))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{error}, in column {name!r}") from None
        present, inverse = np.unique(terms.ids, return_inverse=True)
        attributes = [f"{name}:{encoder.name(k)}" for k in present.tolist()]
        return replace(terms, ids=self.table.numbers(attributes, options.grow)[inverse])

    def _read_categories(self, name: str, column: Column, options: ReadOptions) -> tuple[Ids, int]:
        """Return each cell's attribute or -1, and the number of cells that are not missing."""
        try:
            values, codes = column.factorize()
        except TypeError:
            raise TypeError(
                f"column {name!r} holds lists, arrays or dicts; a cell must be a number or a "
                "category, so spread them over columns, or pass feature dicts"
            ) from None
        form = options.normalize
        texts = [normalized(v, form) if isinstance(v, str) else self._text(name, v) for v in values]
        ids = self.table.numbers([f"{name}:{text}" for text in texts], options.grow)
        if options.grow and not column.is_categorical:
            check_numeric_strings(name, texts)
        if options.grow and name not in self.schema.categories:
            self.schema = self.schema.with_categories(name, texts.__getitem__, codes)
        elif options.warns:
            self.schema.check_categories(name, texts.__getitem__, codes, ids >= 0)
        return np.append(ids, np.int32(-1))[codes], int((codes >= 0).sum())

    def _text(self, name: str, value: object) -> str:
        """Write a category that is not a string, such that 1.0 is 1 and a midnight is its date.

        A column of integers turns to floats as soon as one is missing, and pandas holds dates as
        times. Files of version 1 may hold either form.
        """
        text = f"{value}"
        if isinstance(value, date):
            short, suffix = text.removesuffix(" 00:00:00"), " 00:00:00"
        elif isinstance(value, Real | Decimal) and not isinstance(value, bool) and not value % 1:
            short, suffix = f"{round(value)}", ".0"
        else:
            return text
        forms = text, short, short + suffix
        return next((form for form in forms if self.number(f"{name}:{form}") >= 0), short)

    def to_record(self) -> Record:
        return super().to_record() | {"texts": self.texts}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        self.texts = field(record, "texts", dict) if "texts" in record else {}
        if "schema" not in record:  # version 1 says only whether each column is numeric
            numeric = field(record, "numeric", dict)
            expect(all(isinstance(name, str) for name in numeric), "columns")
            codes = filter(None, map(_CODE.fullmatch, self.table))
            types: dict[str, ColumnType] = {match[1]: "code" for match in codes}
            types |= dict.fromkeys(self.texts, "text")
            types |= {name: "number" for name in numeric if numeric[name]}
            self.schema = Schema(types={name: types.get(name, "category") for name in numeric})
        declared = {name for name, kind in self.schema.types.items() if kind == "text"}
        expect(declared == set(self.texts), "texts")
        expect(all(isinstance(encoder, TextEncoder) for encoder in self.texts.values()), "texts")
        return self
