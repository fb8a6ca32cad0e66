"""Finds a table's header, or finds that it has none."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from loglin_core.formats import cells
from loglin_core.formats.cells import folded_name
from loglin_core.formats.delimited import Row, usual_width
from loglin_core.support.lines import Source, problem

Key = str | int
_LABEL_HEADS = {"label", "labels", "class", "target", "category", "outcome", "tag", "topic", "y"}


def find_header(
    path: Source,
    rows: list[Row],
    keys: Sequence[Key],
    header: bool | None,
    variables: Sequence[Any] | None,
) -> int | None:
    """Return the header's place among the rows, or None. The arguments are those of `Table`."""
    if names := {folded_name(key) for key in keys if isinstance(key, str)}:
        if header is False:
            raise ValueError("without a header, columns are given by number")
        for k, (_, row) in enumerate(rows[:100]):
            if names <= set(map(folded_name, row)) and (sum(map(bool, row)) > 1 or k == 0):
                return k
    width = usual_width(rows)
    full = (len(row) >= width and sum(map(bool, row)) > 1 for _, row in rows)
    top = next((k for k, is_full in enumerate(full) if is_full), 0)
    number, first = rows[top]
    if names:
        absent = [
            k for k in keys if isinstance(k, str) and folded_name(k) not in map(folded_name, first)
        ]
        raise problem(path, number, f"there is no column {absent!r} in {first!r:.200}")
    if header is not None:
        return top if header else None
    if variables is not None:
        return top if _names_variables(path, rows, top, variables) else None
    below = [row for _, row in rows[top + 1 : top + 200] if len(row) == len(first)]
    numeric = [
        k
        for k, column in enumerate(zip(*below, strict=True))
        if any(map(cells.readings, column))
        and all(cells.readings(cell) or cells.is_missing(cell) for cell in column)
    ]
    n = 1 + max(k for row in (first, *below) for k, cell in enumerate(row) if cell)
    key = (keys[0] if keys and isinstance(keys[0], int) else -1) % n
    labels = Counter(row[key] for _, row in rows[top + 1 :] if len(row) == len(first))
    words = [k for k in numeric if not (cells.readings(first[k]) or cells.is_missing(first[k]))]
    if first[key] not in labels and first[key]:
        if words or (folded_name(first[key]) in _LABEL_HEADS and len(first[key]) > 1):
            return top
        counted = first == [str(k) for k in range(len(first))]  # as pandas names columns
        if counted or labels.total() >= 2 * len(labels) > 0:
            cause = f"{first[key]!r:.40} is the label of no other row, so this may be a header"
            raise problem(path, number, f"{cause}; set `header` to say")
    if top and (len(title := rows[0][1]) != len(first) or title[key] not in labels):
        raise problem(path, rows[0][0], f"this looks like a title; remove it: {title!r:.60}")
    return None


def _names_variables(path: Source, rows: list[Row], top: int, variables: Sequence[Any]) -> bool:
    """Tell a header over discrete columns: its cells differ, and none recurs below itself."""
    (number, first), below = (
        rows[top],
        [row for _, row in rows[top + 1 :] if row != rows[top][1]],
    )
    known = {folded_name(str(name)) for name in variables}
    if known and not all(map(str.isdecimal, known)):
        return bool(known & set(map(folded_name, first)))
    named = [k for k, cell in enumerate(first) if not cells.is_missing(cell)]
    recurs = [any(row[k : k + 1] == [first[k]] for row in below) for k in named]
    distinct = len({first[k] for k in named}) == len(named)
    if len(first) > 2 and first == [str(k) for k in range(len(first))] and not all(recurs):
        return True  # as pandas names columns
    if all(cells.readings(first[k]) for k in named) and not top:
        return False
    repeats = any(2 * len({"".join(row[k : k + 1]) for row in below}) <= len(below) for k in named)
    over_numbers = any(
        not cells.readings(first[k])
        and all(cells.readings("".join(row[k : k + 1])) for row in below)
        for k in named
    )
    if distinct and not any(recurs) and (repeats or (len(below) > 1 and over_numbers)):
        if _is_like_no_other(below):
            cause = "this may be a second row of headings; remove it, or set `header` to say"
            raise problem(path, next(n for n, row in rows if row is below[0]), cause)
        return True
    if top or (distinct and not all(recurs)):
        raise problem(
            path, number, "this may be a header, or lie below a title; set `header` to say"
        )
    return False


def _is_like_no_other(rows: list[list[str]]) -> bool:
    """Tell whether the first row has only words of its own, over columns of few states."""
    columns = [column for column in zip(*rows, strict=False) if any(column)]
    return len(columns) > 1 and all(
        not (top in rest or cells.is_missing(top) or cells.readings(top))
        and 2 * len(set(rest)) < len(rest)
        for top, *rest in columns
    )
