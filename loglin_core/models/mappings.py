"""Read-only views of a model's weights and tables, keyed by names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loglin_core.features.encoder import Encoder
from loglin_core.models.linear import Linear
from loglin_core.support.arrays import Floats
from loglin_core.support.types import Label

Key = tuple[Any, Any]


class Names(NamedTuple):
    """A numbering of names, in both directions. `number` returns -1 for any other."""

    size: int
    name: Callable[[int], Label]
    number: Callable[[Label], int]

    @classmethod
    def of(cls, names: Sequence[Label] | Encoder) -> "Names":
        """Make one of a list, or of an encoder's attributes."""
        if isinstance(names, Encoder):
            return cls(len(names), names.name, names.number)
        numbers = {name: k for k, name in enumerate(names)}
        return cls(len(names), names.__getitem__, lambda name: numbers.get(name, -1))


class View(Mapping[Key, float]):
    """A mapping whose keys are pairs, and whose values are looked up on demand."""

    def __getitem__(self, key: Key) -> float:
        found = self._find(*key) if isinstance(key, tuple) and len(key) == 2 else None
        if found is None:
            raise KeyError(key)
        return found

    def __repr__(self) -> str:
        shown = [f"{key!r}: {self[key]:.6g}" for key, _ in zip(self, range(8), strict=False)]
        return f"{{{', '.join(shown)}{f', ... ({len(self):,} in all)' * (len(self) > 8)}}}"

    def _find(self, first: Label, second: Label) -> float | None:
        raise NotImplementedError


class WeightView(View):
    """The weights of a block's first rows, keyed (row's name, column's name).

    The columns are the labels, unless they are named.
    """

    def __init__(
        self,
        state: Linear,
        block: str,
        rows: Sequence[Label] | Encoder,
        columns: Sequence[Label] | None = None,
    ) -> None:
        self._state, self._block, self._index = state, block, state.blocks[block].index
        self._rows, self._columns = Names.of(rows), Names.of(columns or state.labels)

    def __len__(self) -> int:
        return self._index.first(self._rows.size)

    def __iter__(self) -> Iterator[Key]:
        for key in self._index.keys(0, self._rows.size).tolist():
            row, column = divmod(key, self._columns.size)
            yield self._rows.name(row), self._columns.name(column)

    def _find(self, first: Label, second: Label) -> float | None:
        row, column = self._rows.number(first), self._columns.number(second)
        return self._state.weight(self._block, row, column) if min(row, column) >= 0 else None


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

    def _find(self, first: Label, second: Label) -> float | None:
        for rows, columns, table in self._tables:
            if (row := rows.number(first)) >= 0 and (column := columns.number(second)) >= 0:
                return float(table[row, column])
        return None
