"""Tables of discrete values, as users hold them, turned into rows of state numbers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loglin_core.features.labels import sorted_labels
from loglin_core.support.arrays import Ids, is_frame, is_sparse
from loglin_core.support.columns import Column, Frame, Series, as_collection, is_missing, is_series
from loglin_core.support.normalization import normalized
from loglin_core.support.sparse import checked_sparse
from loglin_core.support.values import to_python


def column_names(named: Iterable[Any]) -> list[Any] | None:
    """Return the names that an array's columns take from these variables; None for numbers."""
    listed = list(dict.fromkeys(named))
    return None if all(isinstance(name, int) for name in listed) else listed


def valid_names(names: Iterable[Any]) -> str:
    """List names for a message."""
    listed = list(names)
    return ", ".join(map(repr, listed[:100])) + ", ..." * (len(listed) > 100)


class Numbering:
    """The positions of names or states. Equivalent Unicode spellings find one another."""

    def __init__(self, names: Collection[Any]) -> None:
        self._numbers = {normalized(name, "NFC"): k for k, name in enumerate(names)}
        self._numbers.update((name, k) for k, name in enumerate(names))

    def get(self, name: Any) -> int | None:
        """Return the position of this very spelling, or else of an equivalent one, or None."""
        number = self._numbers.get(name := to_python(name))
        return self._numbers.get(normalized(name, "NFC")) if number is None else number


class DiscreteTable:
    """A data frame, a dict of columns, an array, or an iterable of dicts or of rows, read once.

    Columns without names get `variables` if those are given, and else their numbers.
    """

    def __init__(self, table: Any, variables: Sequence[Any] | None = None) -> None:
        self._given, names = table, None
        columns: Sequence[Column | NDArray[Any]]
        if is_frame(table):
            self._given = frame = Frame(table)
            names, columns = frame.names, [frame[name] for name in frame.names]
        elif isinstance(table, Mapping) and not is_sparse(table):
            names, columns = list(table), [_column(own) for own in table.values()]
        elif is_sparse(table) and table.ndim == 2:
            columns = list(checked_sparse(table, "the table").toarray().T)
        elif type(table) is np.ndarray and table.ndim == 2 and table.dtype.kind in "biufmM":
            columns = list(table.T)
        elif isinstance(table, np.ndarray) and table.ndim == 2:
            columns = [Column(own) for own in table.T.tolist()]
        else:
            self._given = list(as_collection(table, "rows"))
            names, columns = _columns_of(self._given, variables)
        self.has_names = names is not None
        if names is None and variables is not None and len(columns) != len(variables):
            raise ValueError(
                f"the rows have {len(columns)} cells, but there are {len(variables)} variables"
            )
        self.names = [to_python(name) for name in names or variables or range(len(columns))]
        del self.names[len(columns) :]
        if variables is not None:
            numbers = map(Numbering(variables).get, self.names)
            pairs = zip(self.names, numbers, strict=True)
            self.names = [name if k is None else variables[k] for name, k in pairs]
        if len(set(self.names)) < len(self.names) or len({len(column) for column in columns}) > 1:
            raise ValueError("the columns must have different names, and the same length")
        self.n_rows = len(columns[0]) if columns else len(self._given)
        named = list(zip(self.names, columns, strict=True))
        self._columns = {name: _factorized(column) for name, column in named}
        self._declared = {
            name: categories
            for name, column in named
            if isinstance(column, Series) and (categories := column.categories) is not None
        }

    def states_of(self, name: Any, earlier: Sequence[Any] = ()) -> list[Any]:
        """Return the earlier states, and then a column's categories or else its sorted values."""
        values = self._declared.get(name, self._columns.get(name, [()])[0])
        known = Numbering(earlier)
        new = dict.fromkeys(
            normalized(state, "NFC")
            for state in map(_state, values)
            if state is not None and known.get(state) is None
        )
        return [*earlier, *(new if name in self._declared else sorted_labels(new))]

    def is_declared(self, name: Any) -> bool:
        """Tell whether a column's type lists its categories."""
        return name in self._declared

    def rows(self, states: Mapping[Any, list[Any]]) -> Ids:
        """Return each cell's number among these states. A variable with no column is hidden."""
        rows, places = np.full((self.n_rows, len(states)), -1, np.int32), Numbering(states)
        variables = list(states.values())
        for name, (values, codes) in self._columns.items():
            if (place := places.get(name)) is None:
                raise ValueError(
                    f"there is no variable {name!r}; the variables are {valid_names(states)}"
                )
            known = Numbering(own := variables[place])
            numbers = [-1 if value is None else known.get(value) for value in values]
            if None in numbers:
                i = int(np.isin(codes, [k for k, n in enumerate(numbers) if n is None]).argmax())
                raise ValueError(
                    f"item {i}: variable {name!r} has no state {values[codes[i]]!r:.60}; "
                    f"its states are {valid_names(own)}"
                )
            rows[:, place] = np.array([*numbers, -1], np.int32)[codes]
        return rows

    def like_given(self, values: NDArray[Any], variables: list[Any]) -> Any:
        """Return an array with a column for each variable, in the form of the given table."""
        given = self._given
        if isinstance(given, Frame):
            columns = dict(zip(variables, values.T.tolist(), strict=True))
            return given.like({name: columns[name] for name in (*self.names, *variables)})
        if isinstance(given, Mapping) and not is_sparse(given):
            return dict(zip(variables, values.T.tolist(), strict=True))
        if isinstance(given, list) and given and isinstance(given[0], Mapping):
            return [dict(zip(variables, row, strict=True)) for row in values.tolist()]
        return values.tolist() if isinstance(given, list) else values


def _column(cells: Any) -> Column:
    return Series(cells) if is_series(cells) else Column(list(as_collection(cells, "cells")))


def _factorized(column: Column | NDArray[Any]) -> tuple[list[Any], NDArray[Any]]:
    """Return a column's distinct states, and each cell's number among them or -1."""
    if isinstance(column, Column):
        values, codes = column.factorize()
        return list(map(_state, values)), codes
    distinct = np.unique(column)
    return list(map(_state, distinct)), np.searchsorted(distinct, column).astype(np.int32)


def _state(cell: Any) -> Any:
    # A column of whole numbers turns to floats as soon as one is missing.
    value = None if is_missing(cell) else to_python(cell)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _columns_of(
    rows: list[Any], variables: Sequence[Any] | None
) -> tuple[list[Any] | None, list[Column]]:
    if all(isinstance(row, Mapping) for row in rows):
        names = list(dict.fromkeys(name for row in rows for name in row)) or list(variables or ())
        return names, [Column([row.get(name) for row in rows]) for name in names]
    listed = [
        row.tolist()
        if isinstance(row, np.ndarray) and row.dtype.kind not in "mM"
        else list(as_collection(row, "cells in each row"))
        for row in rows
    ]
    for i, row in enumerate(listed):
        if len(row) != len(listed[0]):
            raise ValueError(
                f"item {i}: found {len(row)} cells, but the first row has {len(listed[0])}"
            )
    return None, [Column(list(column)) for column in zip(*listed, strict=True)]
