"""Marginals and samples that know their variables and states."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from loglin_core.structures.estimates import Diagnostics
from loglin_core.support.arrays import Floats
from loglin_core.support.text import printable
from loglin_core.support.types import Label

if TYPE_CHECKING:
    import pandas
    import polars

States = Mapping[Label, Sequence[Label]]
_LINES, _STATES, _ROWS, _COLUMNS, _WIDTH = 100, 12, 10, 12, 24  # the most that are printed


class Marginals(Diagnostics, dict[Label, Floats]):
    """A dict of variables and their probabilities, with the attributes of `Diagnostics`.

    Attributes
    ----------
    states : dict
        Each variable's states, in the order of its probabilities.
    """

    __slots__ = ("states",)  # so that `vars` holds the diagnostics alone
    states: States

    @classmethod
    def of(cls, probabilities: Mapping[Label, Floats], states: States) -> Self:
        """Join some variables' probabilities to the states of all."""
        self = cls(probabilities)
        self.states = {name: states[name][:] for name in probabilities}
        return self

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a DataFrame with a row for each state: variable, state and probability."""
        import pandas

        return pandas.DataFrame(self._columns())

    def to_polars(self) -> "polars.DataFrame":
        """Return the same for polars, where a column of mixed types becomes strings."""
        import polars

        columns = {name: _of_one_type(cells) for name, cells in self._columns().items()}
        return polars.DataFrame(columns)

    def __repr__(self) -> str:
        rows = []
        for name in list(self)[:_LINES]:
            pairs = list(self._pairs(name))
            cells = [f"{_short(state)}: {p:.4g}" for state, p in pairs[:_STATES]]
            rows.append([_short(name), "  ".join(cells + ["..."] * (len(pairs) > _STATES))])
        lines = _aligned(rows) + [f"... and {len(self) - _LINES:,} more"] * (len(self) > _LINES)
        error = f", standard error {self.standard_error:.2g}" * (self.method != "exact")
        return "\n".join([f"Marginals ({self.method}{error})", *lines])

    def _pairs(self, name: Label) -> Iterable[tuple[Label, float]]:
        probabilities = np.ravel(self[name]).tolist()
        states = getattr(self, "states", {}).get(name, range(len(probabilities)))
        return zip(states, probabilities, strict=False)

    def _columns(self) -> dict[str, list[Label]]:
        rows = [(name, *pair) for name in self for pair in self._pairs(name)]
        names = "variable", "state", "probability"
        return {name: [row[k] for row in rows] for k, name in enumerate(names)}


class Samples(np.ndarray):
    """An array of states with a row for each sample, which prints as a table.

    Copies and selections of rows keep the names. Other results are plain arrays, or act as such.

    Attributes
    ----------
    states : dict or None
        The variables in the order of the columns, and each one's states.
    """

    states: States | None = None

    @classmethod
    def of(cls, rows: np.ndarray, states: States | None) -> Self:
        """Name the columns of an array."""
        self = rows.view(cls)
        self.states = states
        return self

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a DataFrame with a categorical column for each variable."""
        import pandas

        return pandas.DataFrame(
            {
                name: pandas.Categorical(
                    pandas.Index(cells, tupleize_cols=False),
                    pandas.Index(states, tupleize_cols=False),
                )
                for name, states, cells in self._columns()
            }
        )

    def to_polars(self) -> "polars.DataFrame":
        """Return a DataFrame of polars, whose names are strings. Text columns are enumerations."""
        import polars

        columns = []
        for name, states, cells in self._columns():
            is_text = all(isinstance(state, str) for state in states)
            kind = polars.Enum(states) if is_text else None
            columns.append(polars.Series(str(name), _of_one_type(cells), kind))
        return polars.DataFrame(columns)

    def copy(self, order: Literal["K", "A", "C", "F"] | None = "C") -> Self:
        """Return a copy, with the names."""
        return self.of(np.asarray(self).copy(order), self.states)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()  # states cannot change

    def __getitem__(self, key: Any) -> Any:
        result = np.asarray(self)[key]
        is_table = not isinstance(key, tuple) and self._has_names and np.ndim(result) == 2
        is_rows = is_table and (isinstance(key, slice) or np.ndim(key) == 1)
        return self.of(result, self.states) if is_rows else result

    def __array_wrap__(self, array: Any, context: object = None, scalar: bool = False) -> Any:
        array = np.asarray(array)
        return array if array.ndim else array[()]

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return self.of, (np.asarray(self), self.states)

    def __repr__(self) -> str:
        if self.states is None or not self._has_names:
            return repr(np.asarray(self))
        shown = np.asarray(self)[:_ROWS, :_COLUMNS].tolist()
        more = ["..."] * (self.shape[1] > _COLUMNS)
        rows = [[*map(_short, row), *more] for row in (list(self.states)[:_COLUMNS], *shown)]
        size = f"{len(self):,} sample{'s' * (len(self) != 1)}"
        size += f" of {self.shape[1]:,} variable{'s' * (self.shape[1] != 1)}"
        return "\n".join([*_aligned(rows), *["..."] * (len(self) > _ROWS), f"[{size}]"])

    def __str__(self) -> str:
        return repr(self) if self._has_names else str(np.asarray(self))

    @property
    def _has_names(self) -> bool:
        return self.states is not None and self.shape[1:] == (len(self.states),)

    def _columns(self) -> Iterable[tuple[Label, Sequence[Label], list[Label]]]:
        if self.states is None or not self._has_names:
            raise ValueError("this array has lost its variables' names; convert the samples first")
        return zip(self.states, self.states.values(), np.asarray(self).T.tolist(), strict=True)


def _short(name: object) -> str:
    text = printable(name)
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH - 11]}...{text[-8:]}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _of_one_type(cells: list[Label]) -> Sequence[Label]:
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) <= 1 and kinds <= {str, int, float, bool}:
        return cells
    return [None if cell is None else str(cell) for cell in cells]
