"""Tables of discrete variables, encoded as rows of state numbers."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from loglin_core.features.labels import sorted_labels
from loglin_core.support.arrays import Ids
from loglin_core.support.columns import Frame, Series, as_table
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.normalization import normalized
from loglin_core.support.types import Label
from loglin_core.support.values import to_python


def column_names(variables: Iterable[Label]) -> list[Label] | None:
    """Return the names that an array's columns take from these variables; None for integers."""
    names = list(dict.fromkeys(variables))
    return None if all(isinstance(name, int) for name in names) else names


def valid_names(names: Iterable[object]) -> str:
    """List names for an error message."""
    listed = list(names)
    return ", ".join(map(repr, listed[:100])) + ", ..." * (len(listed) > 100)


class Numbering:
    """The positions of some names or states. Canonically equivalent strings match one another."""

    def __init__(self, names: Collection[Label]) -> None:
        self._numbers = {normalized(name, "NFC"): k for k, name in enumerate(names)}
        self._numbers.update((name, k) for k, name in enumerate(names))

    def get(self, name: object) -> int | None:
        """Return the position of this exact name, or else of an equivalent one, or None."""
        number = self._numbers.get(key := to_python(name))
        if number is not None:
            return number
        # pandas reads a file's TRUE as True and its 3 as a number, and BIF holds only words.
        text, is_whole = str(key), isinstance(key, int)
        forms = [text, text.lower(), text.upper()] if is_whole else [normalized(key, "NFC")]
        return next((self._numbers[form] for form in forms if form in self._numbers), None)


class DiscreteTable:
    """A table in any layout, with each column factorised into its distinct states.

    Columns without names take those of `variables`, or else their positions.
    """

    def __init__(self, X: object, variables: Sequence[Label] | None = None) -> None:
        self._table = table = as_table(X, variables)
        self.n_rows, self.has_names = len(table), table.layout in ("columns", "dicts")
        self.names: list[Label] = []
        self._columns: dict[Label, tuple[list[Label], Ids]] = {}
        self._categories: dict[Label, list[Label]] = {}
        known = Numbering(variables or ())
        for key in table.names:
            name = (
                variables[k] if variables and (k := known.get(key)) is not None else to_python(key)
            )
            if name in self._columns:
                raise ValueError(f"two columns stand for the variable {name!r}")
            values, codes = (column := table[key]).factorize()
            self.names.append(name)
            self._columns[name] = list(map(_as_state, values)), codes
            if isinstance(column, Series) and (categories := column.categories) is not None:
                self._categories[name] = list(map(_as_state, categories))

    def states_of(self, name: Label, earlier: Sequence[Label] = ()) -> list[Label]:
        """Return the earlier states, and then a column's categories or else its sorted values."""
        values = self._columns[name][0] if name in self._columns else []
        known = Numbering(earlier)
        new = dict.fromkeys(
            normalized(state, "NFC")
            for state in self._categories.get(name, values)
            if state is not None and known.get(state) is None
        )
        if "" in new and not self.is_declared(name):
            cause = "the empty string becomes a state; to hide a cell, use None"
            warn(f"in variable {name!r}, {cause}", InputWarning)
        return [*earlier, *(new if self.is_declared(name) else sorted_labels(new))]

    def is_declared(self, name: Label) -> bool:
        """Tell whether a column's type lists its categories."""
        return name in self._categories

    def rows(self, states: Mapping[Label, Sequence[Label]]) -> Ids:
        """Return each cell's number among its variable's states, or -1 where it is hidden."""
        rows, places = np.full((self.n_rows, len(states)), -1, np.int32), Numbering(states)
        domains = list(states.values())
        for name, (values, codes) in self._columns.items():
            if (place := places.get(name)) is None:
                raise ValueError(
                    f"there is no variable {name!r}; the variables are {valid_names(states)}"
                )
            known = Numbering(domains[place])
            numbers = [-1 if value is None else known.get(value) for value in values]
            if None in numbers:
                i = int(np.isin(codes, [k for k, n in enumerate(numbers) if n is None]).argmax())
                raise ValueError(
                    f"item {i}: variable {name!r} has no state {values[codes[i]]!r:.60}; "
                    f"its states are {valid_names(domains[place])}"
                )
            rows[:, place] = np.array([*numbers, -1], np.int32)[codes]
        return rows

    def like_given(self, values: np.ndarray, variables: Sequence[Label]) -> object:
        """Return an array with a column for each variable, laid out as the input table was."""
        table = self._table
        if table.layout == "dicts" and self.n_rows:
            return [dict(zip(variables, row, strict=True)) for row in values.tolist()]
        if table.layout != "columns":
            return values if table.layout == "array" else values.tolist()
        columns = dict(zip(variables, values.T.tolist(), strict=True))
        if isinstance(table, Frame):
            return table.like({name: columns[name] for name in (*self.names, *variables)})
        return columns


def _as_state(cell: Label) -> Label:
    value: Label = to_python(cell)
    # A column of integers turns to floats as soon as one is missing.
    return int(value) if isinstance(value, float) and value.is_integer() else value
