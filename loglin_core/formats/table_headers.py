"""Finds a table's header, or finds that it has none. Where that is in doubt, it refuses."""

from collections import Counter
from collections.abc import Sequence

from loglin_core.formats.cells import are_numbers, folded_name, is_missing, number_values
from loglin_core.formats.grid import Key, Row, usual_width
from loglin_core.support.lines import Source, problem

_LABEL_NAMES = {"label", "labels", "class", "target", "category", "outcome", "tag", "topic"}


def find_header(
    path: Source,
    rows: list[Row],
    keys: Sequence[Key],
    header: bool | None,
    variables: Sequence[str] | None,
) -> int | None:
    """Return the header's place among the rows, or None. The arguments are those of `Table`."""
    width = usual_width([cells for _, cells in rows])
    # Titles are shorter than the table, or fill only one cell.
    full = (k for k, (_, cells) in enumerate(rows) if len(cells) >= width and _n_filled(cells) > 1)
    top = next(full, 0)
    if names := {folded_name(key): key for key in keys if isinstance(key, str)}:
        if header is False:
            raise ValueError("without a header, columns are given by number")
        for k, (_, cells) in enumerate(rows[:100]):
            if names.keys() <= set(map(folded_name, cells)) and (k == 0 or _n_filled(cells) > 1):
                return k
        number, first = rows[top]
        absent = [key for name, key in names.items() if name not in map(folded_name, first)]
        raise problem(path, number, f"there is no column {absent!r} in {first!r:.200}")
    if header is None and variables is None:
        header = _heads_examples(path, rows, top, int(keys[0]) if keys else -1)
    elif header is None:
        header = _heads_variables(path, rows, top, variables or ())
    return top if header else None


def _n_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_word(cell: str) -> bool:
    return not (is_missing(cell) or number_values(cell))


def _is_default_header(cells: list[str]) -> bool:
    """Tell 0, 1, 2 and so on, as pandas names columns."""
    return cells == list(map(str, range(len(cells))))


def _heads_examples(path: Source, rows: list[Row], top: int, label: int) -> bool:
    """Tell a header by a label that no other row has, and a word over numbers or a usual name."""
    number, first = rows[top]
    below = [cells for _, cells in rows[top + 1 :] if len(cells) == len(first)]
    label %= 1 + max(k for cells in (first, *below[:200]) for k, cell in enumerate(cells) if cell)
    labels = Counter(cells[label] for cells in below)
    if first[label] and first[label] not in labels:
        columns = zip(first, *below[:200], strict=True)
        over_numbers = any(_is_word(name) and are_numbers(cells) for name, *cells in columns)
        if over_numbers or folded_name(first[label]) in _LABEL_NAMES:
            return True
        if _is_default_header(first) or labels.total() >= 2 * len(labels) > 0:
            cause = f"{first[label]!r:.40} is the label of no other row, so this may be a header"
            raise problem(path, number, f"{cause}; set `header` to say")
    if top and (len(title := rows[0][1]) != len(first) or title[label] not in labels):
        raise problem(path, rows[0][0], f"this looks like a title; remove it: {title!r:.60}")
    return False


def _heads_variables(path: Source, rows: list[Row], top: int, variables: Sequence[str]) -> bool:
    """Tell a header over discrete columns: its cells differ, and none recurs below itself."""
    number, first = rows[top]
    if not all(map(str.isdecimal, variables)):  # a model says what the names are
        return not set(map(folded_name, variables)).isdisjoint(map(folded_name, first))
    below = [row for row in rows[top + 1 :] if row[1] != first]
    named = [
        (name, {"".join(cells[k : k + 1]) for _, cells in below})
        for k, name in enumerate(first)
        if not is_missing(name)
    ]
    n_recurring = sum(name in states for name, states in named)
    if len(first) > 2 and _is_default_header(first) and n_recurring < len(named):
        return True
    if not top and all(number_values(name) for name, _ in named):
        return False
    differ = len(dict(named)) == len(named)
    # In a column of few states, or of numbers, a new word stands out.
    stands_out = any(
        2 * len(states) <= len(below)
        or (len(below) > 1 and _is_word(name) and all(map(number_values, states)))
        for name, states in named
    )
    if differ and stands_out and not n_recurring:
        if _opens_with_headings([cells for _, cells in below]):
            cause = "this may be a second row of headings; remove it, or set `header` to say"
            raise problem(path, below[0][0], cause)
        return True
    if top or (differ and n_recurring < len(named)):
        cause = "this may be a header, or lie below a title; set `header` to say"
        raise problem(path, number, cause)
    return False


def _opens_with_headings(rows: list[list[str]]) -> bool:
    """Tell whether the first row has only new words, over columns of few states."""
    columns = [column for column in zip(*rows, strict=False) if any(column)]
    return len(columns) > 1 and all(
        _is_word(top) and top not in rest and 2 * len(set(rest)) < len(rest)
        for top, *rest in columns
    )
