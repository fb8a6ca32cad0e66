"""Finds the rows of a table that are not data: totals, units and notes."""

import math
import re
from collections import Counter

from loglin_core.formats import cells
from loglin_core.formats.delimited import Row
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import Source, problem
from loglin_core.support.regex import deferred

_TOTAL = deferred("(grand |sub-?)?(totals?|sums?|average|mean):?", re.IGNORECASE)


def check_rows(path: Source, rows: list[Row], used: list[int], has_header: bool) -> None:
    """Refuse a first or last row that plainly is no data, and warn of any that seems not to be."""
    if len(rows) < 2 or len(used) < 2:
        return
    table = [row for _, row in rows]

    def error(i: int, what: str) -> ValueError:
        way = "down" if i == 0 else "up"
        cause = f"this looks like {what}; remove it, or move it {way} if it is data"
        return problem(path, rows[i][0], f"{cause}: {table[i]!r:.60}")

    if _is_named_total(table[-1], table[:-1], used) or _holds_sums(table[-1], table[:-1], used):
        raise error(-1, "a row of totals")
    if has_header and _holds_units(table[0], table[1:], used):
        raise error(0, "a row of units or a second row of headings")
    if _is_unlike(table[-1], table[:-1], used):
        warn(str(error(-1, "a row of totals or a note")), InputWarning)
    elif _is_unlike(table[0], table[1:], used):
        warn(str(error(0, "a row of units or of headings")), InputWarning)
    else:
        starts = [next(filter(None, row)) for row in table]
        words = {cell for cell, n in Counter(starts).items() if n == 1 and _TOTAL.fullmatch(cell)}
        for i in [i for i, cell in enumerate(starts) if cell in words][:10]:
            if _is_named_total(table[i], table[:i] + table[i + 1 :], used):
                cause = f"this looks like a row of totals, but is read as data: {table[i]!r:.60}"
                warn(str(problem(path, rows[i][0], cause)), InputWarning)
                break


def _is_new(row: list[str], others: list[list[str]], k: int) -> bool:
    return all(other[k] != row[k] for other in others)


def _filled(row: list[str], used: list[int]) -> list[int]:
    return [k for k in used if not cells.is_missing(row[k])]


def _is_named_total(row: list[str], others: list[list[str]], used: list[int]) -> bool:
    """Tell a row that has a word for a sum, and otherwise only numbers and gaps."""
    words = [
        k for k, cell in enumerate(row) if not (cells.is_missing(cell) or cells.readings(cell))
    ]
    if not words or not all(_TOTAL.fullmatch(row[k]) and _is_new(row, others, k) for k in words):
        return False
    rest = [k for k in used if k not in words]
    if words[0] > min(_filled(row, used), default=0):
        return False  # a word after the numbers is their label, as in "5,average"
    is_nameless = words[0] not in used  # it stands among the rows' numbers
    return is_nameless or not _filled(row, rest) or any(_is_new(row, others, k) for k in rest)


def _holds_sums(row: list[str], others: list[list[str]], used: list[int]) -> bool:
    """Tell a row whose numbers are the sums of their columns, with at most a word of its own."""
    filled = _filled(row, used)
    numeric = [k for k in filled if cells.readings(row[k])]
    words = [k for k in filled if k not in numeric]
    if len(others) < 4 or len(words) > 1 or not all(_is_new(row, others, k) for k in words):
        return False
    n_sums = 0
    for k in numeric:
        counts = Counter(other[k] for other in others)
        values = [(found, n) for cell, n in counts.items() if (found := cells.readings(cell))]
        if values and not any(
            math.isclose(total, sum(n * found.get(mark, 0) for found, n in values), rel_tol=1e-4)
            for mark, total in cells.readings(row[k]).items()
        ):
            return False
        n_sums += bool(values) and row[k] not in counts
    # In a short table, one column may add up by chance.
    return n_sums > (len(others) < 8 and len(filled) == len(used))


def _holds_units(row: list[str], others: list[list[str]], used: list[int]) -> bool:
    """Tell a row with only words of its own, some of which stand over columns of numbers."""
    filled = _filled(row, used)
    if any(cells.readings(row[k]) or not _is_new(row, others, k) for k in filled):
        return False
    return len(others) > 1 and any(
        not row[k][0].isdigit() and not cells.is_fault(row[k]) and _is_numeric(others, k)
        for k in filled
    )


def _is_numeric(rows: list[list[str]], k: int) -> bool:
    filled = [cell for cell in {row[k] for row in rows} if not cells.is_missing(cell)]
    return bool(filled) and all(map(cells.readings, filled))


def _is_unlike(row: list[str], others: list[list[str]], used: list[int]) -> bool:
    """Tell a row whose every cell is new, in columns whose other values all recur."""
    filled = _filled(row, used)
    if not all(_is_new(row, others, k) for k in filled):
        return False
    counts = (Counter(other[k] for other in others) for k in filled)
    n_closed = sum(len(own) > 1 and min(own.values()) > 1 for own in counts)
    return n_closed > (len(filled) == len(used))
