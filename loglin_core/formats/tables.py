"""CSV and TSV files as spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from loglin_core.formats import cells
from loglin_core.support import checks
from loglin_core.support.errors import warn
from loglin_core.support.lines import (
    LONGEST_LINE,
    Line,
    Source,
    numbered_lines,
    problem,
    source_name,
)

Row = tuple[int, list[str]]
Key = str | int
_TOTAL = re.compile("(grand )?(totals?|sum):?", re.IGNORECASE)
_LABEL_HEADS = {"label", "labels", "class", "target", "category", "outcome", "tag", "topic", "y"}


def read_csv(
    path: Source,
    label: Key | None = None,
    text: Key | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> tuple[list[Any], list[str | None]]:
    """Read a table whose cells are separated by commas, semicolons, tabs or bars.

    Titles above the header and empty rows are passed over.

    Parameters
    ----------
    path : path
    label : str or int, optional
        The label's column: its name in any letter case, or its number from 0. Without one, all
        of y is None.
    text : str or int, optional
        A column of text to take as X.
    header : bool, optional
        Whether the columns have names. It is needed only where the file does not show that.
    decimal : {".", ","}, optional
        The decimal mark. It is needed only where the file does not show that.
    encoding : str

    Returns
    -------
    X : list
        With `text`, strings. Otherwise a dict of the other columns for each row: floats where the
        column is numeric, and strings where not. An empty cell is the string ``"missing"``.
    y : list of str
        None for an empty cell.
    """
    keys = [key for key in (label, text) if key is not None]
    # Without labels, only the names themselves can show that the first row is a header.
    assumed = label is None and header is None and not isinstance(text, str)
    table = Table(path, encoding, keys, True if assumed else header, decimal)
    if assumed and (text is not None or any(map(table.has_doubtful_name, table.used))):
        raise ValueError(f"{source_name(path)} may or may not have a header; set `header` to say")
    y: list[str | None]
    y = [None] * len(table.rows) if label is None else table.labels(label)
    if text is not None:
        return table.column(text), y
    return table.items(table.kinds(without=label)), y


class Table:
    """A file's rows, below the header if there is one. `keys` are the columns that must exist.

    With `variables`, which may be empty, there is no label and every column is discrete.
    """

    def __init__(
        self,
        path: Source,
        encoding: str,
        keys: Sequence[Key],
        header: bool | None,
        decimal: str | None = None,
        variables: Sequence[Any] | None = None,
    ) -> None:
        self.path, self._variables = path, variables
        self.decimal = None if decimal is None else checks.choice(decimal, "decimal", (".", ","))
        self.delimiter, rows = _split(path, list(numbered_lines(path, encoding)))
        if not rows:
            raise ValueError(f"{source_name(path)} holds no rows")
        top = self._find_header(rows, keys, header)
        self.has_header = top is not None
        self.rows = rows if top is None else rows[top + 1 :]
        if not self.rows:
            raise ValueError(f"{source_name(path)} holds no rows below its header")
        width = _usual_width(rows) if top is None else len(rows[top][1])
        names = [""] * width if top is None else rows[top][1]
        self.rows = [row for row in self.rows if row[1] != names]  # files joined end to end
        for number, row in self.rows:
            if any(row[width:]) or any(names[len(row) :]) or (top is None and len(row) < width):
                cause = f"found {len(row)} cells where the table has {width}: {row!r:.60}"
                raise problem(path, number, cause)
            row[:] = row[:width] + [""] * (width - len(row))
        self.names = [name or str(k) for k, name in enumerate(names)]
        used = [k for k in range(width) if names[k] or any(row[k] for _, row in self.rows)]
        # Spreadsheets add empty columns, and pandas a nameless first one that numbers the rows.
        self.used = [k for k in used if k or top is None or names[0]]
        self._refuse_totals()

    @property
    def names(self) -> list[str]:
        """The columns' names, which a caller may replace."""
        return self._names

    @names.setter
    def names(self, names: list[str]) -> None:
        self._names, self._named = names, dict[str, list[int]]()
        for k, name in enumerate(names):
            self._named.setdefault(_folded(name), []).append(k)

    def index(self, key: Key) -> int:
        """Give the position of a column."""
        if not isinstance(key, str):
            n = 1 + max(self.used[-1:], default=0)
            if not -n <= checks.count(key, "a column", -(2**31)) < n:
                cause = f"there are {n} columns, so none is number {key}"
                raise problem(self.path, self.rows[0][0], cause)
            return key % n
        alike = self._named.get(_folded(key), [])
        found = [k for k in alike if self.names[k] == key] or alike
        if len(found) != 1:
            count = "no column" if not found else "more than one column"
            raise ValueError(f"{source_name(self.path)} has {count} named {key!r}")
        return found[0]

    def column(self, key: Key) -> list[str]:
        """Give a column's cells."""
        k = self.index(key)
        return [row[k] for _, row in self.rows]

    def has_doubtful_name(self, k: int) -> bool:
        """Tell whether a column's name is a number, or one of its own cells."""
        return bool(cells.readings(self.names[k])) or self.names[k] in self.column(k)

    def labels(self, key: Key) -> list[str | None]:
        """Give a column as labels."""
        column, spellings = self.column(key), dict[str, str]()
        for label in dict.fromkeys(column):
            if len(label) > 1 and (other := spellings.setdefault(label.lower(), label)) != label:
                number = self.rows[column.index(label)][0]
                cause = f"the labels {label!r} and {other!r} differ only in case, and stay apart"
                warn(str(problem(self.path, number, cause)), UserWarning)
                break
        return [label or None for label in column]

    def kinds(self, without: Key | None) -> dict[str, bool]:
        """Tell, for every other column, whether it is meant to be numeric."""
        kinds, skipped = {}, None if without is None else self.index(without)
        for k in (k for k in self.used if k != skipped):
            counts = Counter(cell for cell in self.column(k) if not cells.is_missing(cell))
            numbers = [cell for cell in counts if cells.readings(cell)]
            share = sum(counts[cell] for cell in numbers) / max(counts.total(), 1)
            faults = all(cells.is_fault(cell) for cell in counts.keys() - numbers)
            # A few codes such as 1, 2, 3 and "4+" are categories, but stray text among
            # measurements is a mistake, which reading the column will report.
            measured = any(not cell.lstrip("+-").isdigit() for cell in numbers)
            kinds[self.names[k]] = bool(numbers) and (
                faults or (share >= 0.9 and len(numbers) > 10) or (share >= 0.6 and measured)
            )
        if not kinds:
            raise ValueError(f"{source_name(self.path)} has no column besides the label")
        return kinds

    def items(self, kinds: dict[str, bool]) -> list[dict[str, Any]]:
        """Give some columns as a feature dict for each row."""
        texts = {name: self.column(name) for name in kinds}
        readings = {c: cells.readings(c) for k in kinds if kinds[k] for c in set(texts[k])}
        shown = self.decimal or cells.decimal_mark(list(readings.values()))
        columns = [
            self._numbers(name, column, readings, shown)
            if kinds[name]
            else [cell or "missing" for cell in column]
            for name, column in texts.items()
        ]
        return [dict(zip(kinds, row, strict=True)) for row in zip(*columns, strict=True)]

    def _refuse_totals(self) -> None:
        """Refuse a last row that has a word for a sum, and otherwise only numbers and gaps."""
        if len(self.rows) < 2:
            return
        number, last = self.rows[-1]
        words = [k for k, cell in enumerate(last) if cell and not cells.readings(cell)]
        if len(words) != 1 or not _TOTAL.fullmatch(last[words[0]]):
            return
        new = [k for k in range(len(last)) if all(row[k] != last[k] for _, row in self.rows[:-1])]
        if len(new) > 1 and words[0] in new:
            cause = "this looks like a row of totals; remove it, or move it up if it is data"
            raise problem(self.path, number, f"{cause}: {last!r:.60}")

    def _numbers(
        self, name: str, column: list[str], readings: dict[str, dict[str, float]], shown: str | None
    ) -> list[Any]:
        mark = self.decimal or cells.decimal_mark([readings[c] for c in set(column)]) or shown
        values: dict[str, Any] = {}
        for cell in dict.fromkeys(column):
            found = readings[cell]
            # Where commas or tabs separate cells, 1.234 has a decimal point.
            usual = "." in cell and self.delimiter != ";"
            if cells.is_missing(cell):
                values[cell] = "missing"
            elif mark in found or (not mark and found and (usual or found["."] == found[","])):
                values[cell] = found[mark or "."]
            else:
                cause = "is not a number like the others"
                if not mark and found:
                    cause = f"could be {found['.']:g} or {found[',']:g}; set `decimal`"
                number = self.rows[column.index(cell)][0]
                raise problem(self.path, number, f"{cell!r:.40} in column {name!r} {cause}")
        return [values[cell] for cell in column]

    def _find_header(self, rows: list[Row], keys: Sequence[Key], header: bool | None) -> int | None:
        if names := {_folded(key) for key in keys if isinstance(key, str)}:
            if header is False:
                raise ValueError("without a header, columns are given by number")
            for k, (_, row) in enumerate(rows[:100]):
                if names <= set(map(_folded, row)) and (sum(map(bool, row)) > 1 or k == 0):
                    return k
        width = _usual_width(rows)
        full = (len(row) >= width and sum(map(bool, row)) > 1 for _, row in rows)
        top = next((k for k, is_full in enumerate(full) if is_full), 0)
        number, first = rows[top]
        if names:
            absent = [
                k for k in keys if isinstance(k, str) and _folded(k) not in map(_folded, first)
            ]
            raise problem(self.path, number, f"there is no column {absent!r} in {first!r:.200}")
        if header is not None:
            return top if header else None
        if self._variables is not None:
            return top if self._names_variables(rows, top) else None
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
            if words or (_folded(first[key]) in _LABEL_HEADS and len(first[key]) > 1):
                return top
            counted = first == [str(k) for k in range(len(first))]  # as pandas names columns
            if counted or labels.total() >= 2 * len(labels) > 0:
                cause = f"{first[key]!r:.40} is the label of no other row, so this may be a header"
                raise problem(self.path, number, f"{cause}; set `header` to say")
        if top and (len(title := rows[0][1]) != len(first) or title[key] not in labels):
            raise problem(
                self.path, rows[0][0], f"this looks like a title; remove it: {title!r:.60}"
            )
        return None

    def _names_variables(self, rows: list[Row], top: int) -> bool:
        """Tell a header over discrete columns: its cells differ, and none recurs below itself."""
        (number, first), below = (
            rows[top],
            [row for _, row in rows[top + 1 :] if row != rows[top][1]],
        )
        known = {_folded(str(name)) for name in self._variables or ()}
        if known and not all(map(str.isdecimal, known)):
            return bool(known & set(map(_folded, first)))
        named = [k for k, cell in enumerate(first) if not cells.is_missing(cell)]
        recurs = [any(row[k : k + 1] == [first[k]] for row in below) for k in named]
        distinct = len({first[k] for k in named}) == len(named)
        if len(first) > 2 and first == [str(k) for k in range(len(first))] and not all(recurs):
            return True  # as pandas names columns
        if all(cells.readings(first[k]) for k in named) and not top:
            return False
        repeats = any(
            2 * len({"".join(row[k : k + 1]) for row in below}) <= len(below) for k in named
        )
        if distinct and not any(recurs) and repeats:
            if _is_like_no_other(below):
                cause = "this may be a second row of headings; remove it, or set `header` to say"
                raise problem(self.path, next(n for n, row in rows if row is below[0]), cause)
            return True
        if top or (distinct and not all(recurs)):
            raise problem(
                self.path, number, "this may be a header, or lie below a title; set `header` to say"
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


def _folded(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(row) for _, row in reversed(rows)).most_common(1)[0][0]


def _parse(lines: Iterable[Line], delimiter: str, quoted: bool) -> tuple[list[Row], int]:
    """Give the rows that are not empty, and the line of the first that cannot be read, or 0."""
    rows, number = [], 1
    reader = csv.reader(
        (text + "\n" for _, text in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for row in reader:
            if any(row := [cell.strip() for cell in row]):
                rows.append((number, row))
            number = reader.line_num + 1
    except csv.Error:
        return rows, number
    return rows, 0


def _split(path: Source, lines: list[Line]) -> tuple[str, list[Row]]:
    """Choose the delimiter under which most of the first rows agree on two or more cells."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))  # the default is 128 kB

    def agreement(delimiter: str) -> float:
        rows, failed = _parse(lines[:300], delimiter, True)
        if failed and delimiter == "\t":
            rows, _ = _parse(lines[:300], delimiter, False)
        width = _usual_width(rows) if rows else 0
        share = sum(len(row) == width for _, row in rows) / (len(rows) + bool(failed) + 0.01)
        return (share if width > 1 else 0.3) * (0.9 if delimiter in ",|" else 1)

    delimiter = max(",\t;|", key=agreement)
    rows, failed = _parse(lines, delimiter, True)
    if delimiter == "\t" and (failed or len(rows) < sum(bool(text.strip()) for _, text in lines)):
        # Programs write TSV without quoting, so a quotation mark may be just text.
        plain, _ = _parse(lines, delimiter, False)
        if failed or len({len(row) for _, row in plain}) == 1:
            return delimiter, plain
    if failed:
        raise problem(path, failed, "a quoted cell is not closed, or text follows its closing mark")
    return delimiter, rows
