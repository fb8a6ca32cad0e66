"""Read-only views of a model's weights and tables, keyed by names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loglin_core.features.encoder import Encoder
from loglin_core.models.linear import Linear
from loglin_core.support.arrays import Floats

Key = tuple[Any, Any]


class Names(NamedTuple):
    """A numbering of names, in both directions. `number` gives -1 for any other."""

    size: int
    name: Callable[[int], Any]
    number: Callable[[Any], int]

    @classmethod
    def of(cls, names: Sequence[Any] | Encoder) -> "Names":
        """Make one of a list, or of an encoder's attributes."""
        if isinstance(names, Encoder):
            return cls(len(names), names.name, names.number)
        numbers = {name: k for k, name in enumerate(names)}
        return cls(len(names), names.__getitem__, lambda name: numbers.get(name, -1))


class View(Mapping[Key, float]):
    """A mapping whose keys are pairs, and whose values are looked up when asked for."""

    def __getitem__(self, key: Key) -> float:
        found = self._find(*key) if isinstance(key, tuple) and len(key) == 2 else None
        if found is None:
            raise KeyError(key)
        return found

    def __repr__(self) -> str:
        shown = [f"{key!r}: {self[key]:.6g}" for key, _ in zip(self, range(8), strict=False)]
        return f"{{{', '.join(shown)}{f', ... ({len(self):,} in all)' * (len(self) > 8)}}}"

    def _find(self, first: Any, second: Any) -> float | None:
        raise NotImplementedError


class WeightView(View):
    """The weights of some rows, starting at row `first`, keyed (row's name, label)."""

    def __init__(self, state: Linear, first: int, rows: Names) -> None:
        self._state, self._first, self._rows = state, first, rows
        self._labels = Names.of(state.labels)

    def __len__(self) -> int:
        pairs = self._state.pairs
        return pairs.first(self._first + self._rows.size) - pairs.first(self._first)

    def __iter__(self) -> Iterator[Key]:
        for key in self._state.pairs.keys(self._first, self._first + self._rows.size).tolist():
            row, column = divmod(key, self._labels.size)
            yield self._rows.name(row - self._first), self._labels.name(column)

    def _find(self, first: Any, second: Any) -> float | None:
        row, column = self._rows.number(first), self._labels.number(second)
        index = self._state.pairs.index(self._first + row, column) if min(row, column) >= 0 else -1
        if index < 0:
            return None
        forbidden = self._state.forbidden
        if forbidden is not None and forbidden.index(self._first + row, column) >= 0:
            return -np.inf
        return float(self._state.weights[index])


class TableView(View):
    """Tables of conditions by decisions, keyed (condition, decision)."""

    def __init__(self, *tables: tuple[Names, Names, Floats]) -> None:
        self._tables = tables

    def __len__(self) -> int:
        return sum(rows.size * columns.size for rows, columns, _ in self._tables)

    def __iter__(self) -> Iterator[Key]:
        for rows, columns, _ in self._tables:
            for row, column in np.ndindex(rows.size, columns.size):
                yield rows.name(row), columns.name(column)

    def _find(self, first: Any, second: Any) -> float | None:
        for rows, columns, table in self._tables:
            if (row := rows.number(first)) >= 0 and (column := columns.number(second)) >= 0:
                return float(table[row, column])
        return None
