"""Tables of discrete values, as users hold them, turned into rows of state numbers."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from loglin_core._native import symbols
from loglin_core.features.encoder import as_collection
from loglin_core.features.labels import plain, sorted_labels
from loglin_core.support.arrays import Ids, is_frame, is_sparse
from loglin_core.support.sparse import checked_sparse


def is_hidden(cell: Any) -> bool:
    """Tell None, NaN, and pandas' own marks for a missing value."""
    pandas = sys.modules.get("pandas")
    if cell is None or (pandas is not None and (cell is pandas.NA or cell is pandas.NaT)):
        return True
    return isinstance(cell, float | np.floating) and bool(np.isnan(cell))


def column_names(named: Iterable[Any]) -> list[Any] | None:
    """Give the names that an array's columns take from these variables; None for numbers."""
    listed = list(dict.fromkeys(named))
    return None if all(isinstance(name, int) for name in listed) else listed


def valid_names(names: Iterable[Any]) -> str:
    """List names for a message."""
    listed = list(names)
    return ", ".join(map(repr, listed[:100])) + ", ..." * (len(listed) > 100)


class Cells:
    """A DataFrame, a dict of columns, an array, or an iterable of dicts or of rows, read once.

    Columns without names get `variables` if those are given, and else their numbers.
    """

    def __init__(self, table: Any, variables: Sequence[Any] | None = None) -> None:
        self._given, names = table, None
        self._declared: dict[Any, list[Any]] = {}  # the categories of a DataFrame's columns
        if is_frame(table):
            kinds = table.dtypes.items()
            self._declared = {k: list(t.categories) for k, t in kinds if hasattr(t, "categories")}
            names, columns = (
                list(table.columns),
                table.astype(object).where(table.notna(), None).to_numpy().T.tolist(),
            )
        elif isinstance(table, Mapping) and not is_sparse(table):
            names, columns = (
                list(table),
                [list(as_collection(own, "cells")) for own in table.values()],
            )
        elif (is_sparse(table) or isinstance(table, np.ndarray)) and table.ndim == 2:
            dense = checked_sparse(table, "the table").toarray() if is_sparse(table) else table
            columns = dense.T.tolist()
        else:
            self._given = list(as_collection(table, "rows"))
            names, columns = _columns_of(self._given, variables)
        if names is None and variables is not None and len(columns) != len(variables):
            raise ValueError(
                f"the rows have {len(columns)} cells, but there are {len(variables)} variables"
            )
        self.names = [plain(name) for name in names or variables or range(len(columns))][
            : len(columns)
        ]
        if len(set(self.names)) < len(self.names) or len({len(column) for column in columns}) > 1:
            raise ValueError("the columns must have different names, and the same length")
        self.n_rows = len(columns[0]) if columns else len(self._given)
        self._columns = {}
        for name, column in zip(self.names, columns, strict=True):
            numbers: dict[Any, int] = {}
            codes = symbols.encode([column], numbers, "cell")[0]
            self._columns[name] = [_state(cell) for cell in numbers], codes

    def states_of(self, name: Any) -> list[Any]:
        """Give a column's categories, or else the values that it holds, sorted."""
        if name in self._declared:
            return [_state(each) for each in self._declared[name]]
        return sorted_labels(set(self._columns[name][0]) - {None}) if name in self._columns else []

    def rows(self, states: Mapping[Any, list[Any]]) -> Ids:
        """Give each cell's number among these states. A variable with no column is hidden."""
        rows, places = (
            np.full((self.n_rows, len(states)), -1, np.int32),
            {name: k for k, name in enumerate(states)},
        )
        for name, (values, codes) in self._columns.items():
            if name not in states:
                raise ValueError(
                    f"there is no variable {name!r}; the variables are {valid_names(states)}"
                )
            numbers = {state: k for k, state in enumerate(states[name])} | {None: -1}
            for code, value in enumerate(values):
                if value not in numbers:
                    raise ValueError(
                        f"item {np.argmax(codes == code)}: variable {name!r} has no state "
                        f"{value!r:.60}; its states are {valid_names(states[name])}"
                    )
            rows[:, places[name]] = np.array([numbers[value] for value in values], np.int32)[codes]
        return rows

    def like_given(self, values: Any, variables: list[Any]) -> Any:
        """Give an array with a column for each variable in the form of the table that was read."""
        given = self._given
        if is_frame(given):
            columns = dict(zip(variables, values.T, strict=True))
            order = dict.fromkeys([*self.names, *variables])
            return type(given)(
                {name: columns[name] for name in order}, index=given.index
            ).infer_objects()
        if isinstance(given, Mapping) and not is_sparse(given):
            return dict(zip(variables, values.T.tolist(), strict=True))
        if isinstance(given, list) and given and isinstance(given[0], Mapping):
            return [dict(zip(variables, row, strict=True)) for row in values.tolist()]
        return values.tolist() if isinstance(given, list) else values


def _state(cell: Any) -> Any:
    # A column of whole numbers turns to floats as soon as one is missing.
    value = None if is_hidden(cell) else plain(cell)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _columns_of(
    rows: list[Any], variables: Sequence[Any] | None
) -> tuple[list[Any] | None, list[list[Any]]]:
    if all(isinstance(row, Mapping) for row in rows):
        names = list(dict.fromkeys(name for row in rows for name in row)) or list(variables or ())
        return names, [[row.get(name) for row in rows] for name in names]
    listed = [
        row.tolist()
        if isinstance(row, np.ndarray)
        else list(as_collection(row, "cells in each row"))
        for row in rows
    ]
    for i, row in enumerate(listed):
        if len(row) != len(listed[0]):
            raise ValueError(
                f"item {i}: found {len(row)} cells, but the first row has {len(listed[0])}"
            )
    return None, [list(column) for column in zip(*listed, strict=True)]
