"""pandas DataFrames: a numeric column is an attribute, and any other gives `column:value`.

A column that is declared to hold text gives `column:term` for each of its terms.
"""

import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from loglin_core._native.strings import StringTable
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Reading, as_collection, check_values
from loglin_core.features.items import ItemEncoder
from loglin_core.features.matrices import MatrixEncoder
from loglin_core.features.text import TextEncoder
from loglin_core.support.arrays import is_frame, is_sparse, starts_of
from loglin_core.support.stored import Record, expect, field


class FrameEncoder(ItemEncoder, kind="frame-encoder"):
    """Reads frames by their column names; also dicts, and matrices if every column is numeric."""

    texts: Mapping[str, TextEncoder] = MappingProxyType({})  # for each column of text

    def __init__(
        self, table: StringTable | None = None, numeric: Any = None, texts: Any = None
    ) -> None:
        super().__init__(table)
        self.numeric: dict[str, bool] | None = numeric  # for each column
        self.texts = texts or {}

    def copy(self) -> Self:  # noqa: D102
        other = super().copy()
        other.texts = {name: encoder.copy() for name, encoder in self.texts.items()}
        return other

    def read(self, X: Any, how: Reading) -> Corpus:  # noqa: D102
        if how.nested:
            X = list(as_collection(X, "DataFrames"))
            if frames := [each for each in X if is_frame(each)]:
                return self._read_frames(X, frames, how)
            return super().read(X, how)
        if self.texts and not is_frame(X):
            X = self._as_frame(X)
        if is_frame(X):
            return check_values(self._read_frame(X, how), self.name)
        if self.numeric and all(self.numeric.values()) and (is_sparse(X) or np.ndim(X) == 2):
            return MatrixEncoder(len(self.numeric)).read(X, how)
        return super().read(X, how)

    def pruned(self, kept: Any) -> None:  # noqa: D102
        return None  # matrices rely on the numbering of the columns

    def _as_frame(self, X: Any) -> Any:
        rows, names = list(as_collection(X, "rows")), list(self.numeric or self.texts)
        if len(names) == 1:
            rows = [{names[0]: row} if isinstance(row, str) else row for row in rows]
        if not all(isinstance(row, Mapping) for row in rows):
            raise TypeError(f"expected a DataFrame or dicts with the columns {names!r:.200}")
        return import_module("pandas").DataFrame(rows, columns=None if rows else names)

    def _read_frames(self, X: list[Any], frames: list[Any], how: Reading) -> Corpus:
        for i, each in enumerate(X):
            if len(each) and not (is_frame(each) and set(each.columns) == set(frames[0].columns)):
                raise ValueError(f"sequence {i} is not a DataFrame with the columns of the first")
        corpus = self._read_frame(sys.modules["pandas"].concat(frames), how)
        return check_values(replace(corpus, starts=starts_of([len(each) for each in X])), self.name)

    def _read_frame(self, frame: Any, how: Reading) -> Corpus:
        columns = {str(name): column for name, column in frame.items()}
        if len(columns) < frame.shape[1]:
            raise ValueError("the DataFrame has two columns of the same name")
        numeric = {
            name: name not in self.texts and _is_numeric(column) for name, column in columns.items()
        }
        if self.numeric is None:
            self.numeric = numeric
        for name, wanted in self.numeric.items():
            if name not in columns:
                raise ValueError(f"the DataFrame lacks the column {name!r}, which the model reads")
            if numeric[name] != wanted and columns[name].notna().any():
                raise ValueError(
                    f"column {name!r} held {'numbers' if wanted else 'categories'} in training, "
                    f"but now has the type {columns[name].dtype}"
                )
        names = [name for name, is_numeric in self.numeric.items() if is_numeric]
        block = np.empty((len(frame), len(names)))
        for j, name in enumerate(names):
            block[:, j] = columns[name].to_numpy(np.float64, na_value=np.nan)
        corpus = Corpus.of_dense(block[:, :0])
        corpus = corpus.with_dense(self.table.numbers(names, how.grow), block)
        for name, encoder in self.texts.items():
            try:
                terms = encoder.read(columns[name], how._replace(nested=False))
            except (TypeError, ValueError) as error:
                raise type(error)(f"{error}, in column {name!r}") from None
            present, which = np.unique(terms.ids, return_inverse=True)
            named = [f"{name}:{encoder.name(k)}" for k in present.tolist()]
            found = self.table.numbers(named, how.grow)[which]
            known = found >= 0
            corpus = corpus.with_entries(
                terms.entry_rows()[known], found[known], terms.entry_values()[known]
            )
        rows, ids = [], []
        for name in (
            k for k, numbers in self.numeric.items() if not numbers and k not in self.texts
        ):
            codes, values = columns[name].factorize()  # a missing cell has code -1
            numbers = self.table.numbers([f"{name}:{value}" for value in values], how.grow)
            found = np.append(numbers, np.int32(-1))[codes]
            rows.append(np.flatnonzero(found >= 0))
            ids.append(found[found >= 0])
        if rows:
            joined = np.concatenate(ids)
            corpus = corpus.with_entries(np.concatenate(rows), joined, np.ones(len(joined)))
        return corpus

    def _to_record(self) -> Record:
        texts = {"texts": self.texts} if self.texts else {}
        return {"table": self.table, "numeric": self.numeric} | texts

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        numeric = field(record, "numeric", dict)
        expect(all(isinstance(name, str) for name in numeric), "columns")
        texts = field(record, "texts", dict) if "texts" in record else {}
        for name, encoder in texts.items():
            expect(isinstance(encoder, TextEncoder) and numeric.get(name) is False, "texts")
        return cls(field(record, "table", StringTable), numeric, texts)


def _is_numeric(column: Any) -> bool:
    return bool(column.infer_objects().dtype.kind in "biuf")
