"""Rows of cells whose columns are found by name or by number, as CoNLL files and tables have."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loglin_core.formats.cells import folded_name
from loglin_core.support import checks
from loglin_core.support.lines import Source, problem

Key = int | str  # a column's name, or its number: from 0, or from the end if negative
Row = tuple[int, list[str]]  # a line's number and its cells
LineNumbers = Sequence[Sequence[int]]  # of each item of each example


@dataclass
class LazyLineNumbers(LineNumbers):
    """Line numbers that are worked out only if a message needs them."""

    n_examples: int
    of_example: Callable[[int], Sequence[int]]

    def __len__(self) -> int:
        return self.n_examples

    def __getitem__(self, i: int) -> Sequence[int]:  # type: ignore[override]
        return self.of_example(i)


def parse_key(text: str) -> Key:
    """Parse a column's name or number, as a flag has it."""
    return int(text) if text.strip().removeprefix("-").isdecimal() else text.strip()


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """Return the commonest number of cells. In a tie, later rows outrank titles."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


class Grid:
    """Rows that have `width` cells or more. `names` is empty if the columns have none."""

    def __init__(self, path: Source, rows: list[Row], width: int, names: list[str]) -> None:
        self.path, self.rows, self.width = path, rows, width
        self.rename(names)

    def rename(self, names: list[str]) -> None:
        """Replace the names of the columns."""
        self.names, self._positions = names, dict[str, list[int]]()
        for k, name in enumerate(names):
            self._positions.setdefault(folded_name(name), []).append(k)

    def position(self, key: Key) -> int:
        """Return the position of a column. A name may be in any letter case."""
        if not isinstance(key, str):
            if not -self.width <= checks.count(key, "a column", -(2**31)) < self.width:
                raise self.error(f"there are {self.width} columns, so none is number {key}")
            return int(key) % self.width
        alike = self._positions.get(folded_name(key), [])
        found = [k for k in alike if self.names[k] == key] or alike
        if len(found) != 1:
            raise self.error(f"{'more than one' if found else 'no'} column is named {key!r}")
        return found[0]

    def column(self, key: Key) -> list[str]:
        """Return a column's cells."""
        k = self.position(key)
        return [cells[k] for _, cells in self.rows]

    def error(self, cause: str) -> ValueError:
        """Make an error about the columns, which names the first row's line."""
        return problem(self.path, self.rows[0][0] if self.rows else 1, cause)
