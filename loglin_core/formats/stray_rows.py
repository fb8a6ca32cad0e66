"""Finds the rows of a table that are not data: totals, units and notes."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from loglin_core.formats.cells import are_numbers, is_failed_calculation, is_missing, number_values
from loglin_core.formats.grid import Grid
from loglin_core.support.lines import problem, warn_at
from loglin_core.support.regex import deferred

_TOTAL = deferred("(grand |sub-?)?(totals?|sums?|average|mean):?", re.IGNORECASE)


def check_rows(table: Grid, used: list[int], has_header: bool) -> None:
    """Refuse a first or last row that plainly is no data, and warn of any that seems not to be."""
    rows, path = table.rows, table.path
    if len(rows) < 2 or len(used) < 2:
        return
    counts = cache(lambda k: Counter(cells[k] for _, cells in rows))
    first, last = (_Suspect(rows[i][1], used, counts, len(rows) - 1) for i in (0, -1))

    def complaint(i: int, what: str) -> tuple[int, str]:
        advice = f"remove it, or move it {'up' if i else 'down'} if it is data"
        return rows[i][0], f"this looks like {what}; {advice}: {rows[i][1]!r:.60}"

    if last.is_named_total() or last.holds_sums():
        raise problem(path, *complaint(-1, "a row of totals"))
    if has_header and first.holds_units():
        raise problem(path, *complaint(0, "a row of units or a second row of headings"))
    if last.is_unlike_the_rest():
        return warn_at(path, *complaint(-1, "a row of totals or a note"))
    if first.is_unlike_the_rest():
        return warn_at(path, *complaint(0, "a row of units or of headings"))
    for number, cells in rows:
        is_named = _TOTAL.fullmatch(next(filter(None, cells)))
        if is_named and _Suspect(cells, used, counts, len(rows) - 1).is_named_total():
            cause = f"this looks like a row of totals, but is read as data: {cells!r:.60}"
            return warn_at(path, number, cause)


@dataclass
class _Suspect:
    """A row, compared with the others."""

    cells: list[str]
    used: list[int]
    counts: Callable[[int], Counter[str]]  # of a column's cells, this row's too
    n_others: int

    def __post_init__(self) -> None:
        self.filled = [k for k in self.used if not is_missing(self.cells[k])]
        self.is_full = len(self.filled) == len(self.used)

    def is_new(self, k: int) -> bool:
        return self.counts(k)[self.cells[k]] == 1

    def others(self, k: int) -> Counter[str]:
        return self.counts(k) - Counter([self.cells[k]])

    def is_named_total(self) -> bool:
        """Tell a row that opens with a word for a sum, and otherwise has only numbers and gaps."""
        cells = self.cells
        words = [k for k, cell in enumerate(cells) if not (is_missing(cell) or number_values(cell))]
        if not words or words[0] > min(self.filled, default=0):
            return False  # a word after the numbers is their label, as in "5,average"
        if not all(_TOTAL.fullmatch(cells[k]) and self.is_new(k) for k in words):
            return False
        # It may be a class of that name, if it stands among the data beside usual values.
        is_alone = words[0] not in self.used or set(words) >= set(self.filled)
        return is_alone or any(self.is_new(k) for k in self.used if k not in words)

    def holds_sums(self) -> bool:
        """Tell a row whose numbers are the sums of their columns, with at most one new word."""
        totals = {k: values for k in self.filled if (values := number_values(self.cells[k]))}
        words = [k for k in self.filled if k not in totals]
        if self.n_others < 4 or len(words) > 1 or not all(map(self.is_new, words)):
            return False
        n_sums = 0
        for k, by_mark in totals.items():
            terms = [(v, n) for cell, n in self.others(k).items() if (v := number_values(cell))]
            if terms and not any(
                math.isclose(total, sum(n * v.get(mark, 0) for v, n in terms), rel_tol=1e-4)
                for mark, total in by_mark.items()
            ):
                return False
            n_sums += bool(terms) and self.is_new(k)
        # In a short table, one column may add up by chance.
        return n_sums >= (2 if self.n_others < 8 and self.is_full else 1)

    def holds_units(self) -> bool:
        """Tell a row that has only new words, some of which stand over columns of numbers."""
        if self.n_others < 2 or any(number_values(self.cells[k]) for k in self.filled):
            return False
        return all(map(self.is_new, self.filled)) and any(
            not (self.cells[k][0].isdigit() or is_failed_calculation(self.cells[k]))
            and are_numbers(self.others(k))
            for k in self.filled
        )

    def is_unlike_the_rest(self) -> bool:
        """Tell a row whose every cell is new, in columns whose other values all recur."""
        if not all(map(self.is_new, self.filled)):
            return False
        columns = map(self.others, self.filled)
        n_closed = sum(len(others) > 1 and min(others.values()) > 1 for others in columns)
        return n_closed >= (2 if self.is_full else 1)
