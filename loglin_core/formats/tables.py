"""CSV and TSV files as spreadsheets save them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from loglin_core.formats import cells, delimited
from loglin_core.formats.cells import NameMatcher
from loglin_core.formats.grid import Grid, Key, usual_width
from loglin_core.formats.stray_rows import check_rows
from loglin_core.formats.table_headers import find_header
from loglin_core.support import checks
from loglin_core.support.lines import Source, problem, source_name, warn_at
from loglin_core.support.regex import deferred

_BOOLEANS = ("true", "false", "yes", "no")
_CODE = deferred("[A-Z]{1,2}|[<>]?[0-9]+[+]?")  # such as the chromosome X, or "12+"
_SPREADSHEET_ERROR = deferred(r"#[A-Z/0]+[!?]")
_QUANTITY = deferred(r"(.*[0-9]) ?([^\W\d_]{1,8}|°[CF]?|[^\W\d_]+/[^\W\d_]+)")


def read_csv(
    path: Source,
    label: Key | None = None,
    text: Key | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> tuple[list[Any], list[str | None]]:
    """Read a table whose cells are separated by commas, semicolons, tabs or bars.

    Titles above the header and empty rows are passed over. Categories and labels that differ only
    in Unicode normal form, in a no-break space, or as 1 does from 1.0, are made equal.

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
    table = Table(path, encoding, keys, assumed or header, decimal)
    names = ((table.names[k], k) for k in table.used)
    doubtful = (cells.number_values(name) or name in table.column(k) for name, k in names)
    if assumed and (text is not None or any(doubtful)):
        raise ValueError(f"{source_name(path)} may or may not have a header; set `header` to say")
    y = list[str | None]([None] * len(table.rows)) if label is None else table.labels(label)
    return table.features(table.numeric_columns(label)) if text is None else table.column(text), y


class Table(Grid):
    """A file's rows, below the header if there is one. `keys` are the columns that must exist.

    With `variables`, which may be empty, there is no label and every column is discrete.

    Attributes
    ----------
    used : list of int
        The columns that hold data.
    """

    def __init__(
        self,
        path: Source,
        encoding: str,
        keys: Sequence[Key],
        header: bool | None,
        decimal: str | None = None,
        variables: Sequence[str] | None = None,
    ) -> None:
        self.decimal = None if decimal is None else checks.choice(decimal, "decimal", (".", ","))
        has_several = variables is not None and len(variables) != 1
        self.decimal_marks: set[str | None] = set()  # those that `numbers` has read by
        self.delimiter, rows = delimited.read_rows(path, encoding, spaces=has_several)
        if not rows:
            raise ValueError(f"{source_name(path)} holds no rows")
        top = find_header(path, rows, keys, header, variables)
        self.has_header = top is not None
        if top is None:
            names = [""] * usual_width([row for _, row in rows])
        else:  # files that are joined end to end repeat the header
            names, rows = rows[top][1], [row for row in rows[top:] if row[1] != rows[top][1]]
        if not rows:
            raise ValueError(f"{source_name(path)} holds no rows below its header")
        width = len(names)
        for number, row in rows:
            if len(row) != width:
                if any(row[width:]) or any(names[len(row) :]) or (top is None and len(row) < width):
                    cause = f"found {len(row)} cells where the table has {width}: {row!r:.60}"
                    raise problem(path, number, cause)
                row[:] = row[:width] + [""] * (width - len(row))
        # Spreadsheets add empty columns, and pandas a nameless first one that numbers the rows.
        start = int(self.has_header and names[0] in ("", "Unnamed: 0"))
        self.used = [k for k in range(start, width) if names[k] or any(row[k] for _, row in rows)]
        names = [cells.tidied(name) or str(k) for k, name in enumerate(names)]
        super().__init__(path, rows, 1 + max(self.used, default=0), names)
        check_rows(self, self.used, self.has_header)

    @property
    def line_numbers(self) -> list[list[int]]:
        """The line of each row."""
        return [[number] for number, _ in self.rows]

    def name(self, key: Key) -> str:
        """Return a column's name."""
        return self.names[self.position(key)]

    def cell_error(self, key: Key, cell: str, cause: str) -> ValueError:
        """Make the error for the first row that has this cell in a column."""
        return problem(self.path, self._line_of(key, cell), cause)

    def warn(self, key: Key, cell: str, cause: str) -> None:
        """Warn of the first row that has this cell in a column."""
        warn_at(self.path, self._line_of(key, cell), f"in column {self.name(key)!r}, {cause}")

    def categories(self, key: Key, known: NameMatcher[str] | None = None) -> list[str]:
        """Return a column with each category written in one way: that of `known`, if given."""
        column = self.column(key)
        counts, commonest, written = Counter(column), dict[str | int, str](), {}
        for cell, _ in counts.most_common():
            text, whole = cells.tidied(cell), cells.whole_number(cell)
            value = text.lower() if text.lower() in _BOOLEANS else text if whole is None else whole
            written[cell] = commonest.setdefault(value, text)
        if known is None:
            self._warn_of_typos(key, {written[cell]: cell for cell in counts})
        else:
            written = {cell: known.get(cell, text) for cell, text in written.items()}
        return [written[cell] for cell in column]

    def labels(self, key: Key) -> list[str | None]:
        """Return a column as labels. An empty cell is None."""
        labels, distinct = self.categories(key), dict.fromkeys(filter(None, self.column(key)))
        for cell in filter(_SPREADSHEET_ERROR.fullmatch, distinct):
            cause = f"{cell!r} is a failed calculation, not a label; correct it or leave it empty"
            raise self.cell_error(key, cell, cause)
        # Among numbers NA means no label, but among words it may mean North America.
        others = [cell for cell in distinct if not cells.is_missing(cell)]
        are_codes = all(cells.number_values(c) or c.lower() in ("true", "false") for c in others)
        for cell in filter(cells.is_missing, distinct):
            if (others and are_codes) or cell.lower() in ("#n/a", "nan"):
                cause = f"{cell!r} becomes a class; for a row with no label, leave the cell empty"
                self.warn(key, cell, cause)
                break
        return [label or None for label in labels]

    def numeric_columns(self, without: Key | None) -> dict[str, bool]:
        """Tell, for every other column, whether it is meant to be numeric."""
        numeric, skipped = {}, None if without is None else self.position(without)
        for k in (k for k in self.used if k != skipped):
            self.position(self.names[k])  # which refuses two columns of one name
            counts = Counter(cell for cell in self.column(k) if not cells.is_missing(cell))
            if _are_quantities(counts):
                cause = "has a unit, so the cells are read as categories; remove it to get numbers"
                self.warn(k, cell := next(iter(counts)), f"{cell!r} {cause}")
            numeric[self.names[k]] = _is_meant_as_numbers(counts)
        if not numeric:
            raise ValueError(f"{source_name(self.path)} has no column besides the label")
        return numeric

    def features(
        self, numeric: Mapping[str, bool], known: Mapping[str, NameMatcher[str]] | None = None
    ) -> list[dict[str, float | str]]:
        """Return some columns as a feature dict for each row. `known` has a model's categories."""
        numbers = self.numbers({name: self.column(name) for name in numeric if numeric[name]})
        columns: list[Sequence[float | str]] = [
            [numbers[name].get(cell, "missing") for cell in self.column(name)]
            if is_numeric
            else [cell or "missing" for cell in self.categories(name, (known or {}).get(name))]
            for name, is_numeric in numeric.items()
        ]
        return [dict(zip(numeric, row, strict=True)) for row in zip(*columns, strict=True)]

    def numbers(self, columns: Mapping[Key, Iterable[str]]) -> dict[Key, dict[str, float]]:
        """Return the value of each of some columns' cells that is not missing.

        The decimal mark is the stated one, else the one that the column shows, else the table.
        """
        distinct = {key: dict.fromkeys(column) for key, column in columns.items()}
        values = {cell: cells.number_values(cell) for cell in set().union(*distinct.values())}
        shown, numbers = cells.decimal_mark(values.values()), {}
        for key, column in distinct.items():
            mark = self.decimal or cells.decimal_mark(map(values.__getitem__, column)) or shown
            self.decimal_marks.add(mark)
            filled = (cell for cell in column if values[cell] or not cells.is_missing(cell))
            numbers[key] = {cell: self._number(key, cell, values[cell], mark) for cell in filled}
        return numbers

    def _number(self, key: Key, cell: str, by_mark: dict[str, float], mark: str | None) -> float:
        cause = "is not a number like the others"
        if mark in by_mark:
            return by_mark[mark]
        if by_mark and mark is None:
            # Where commas or tabs separate cells, 1.234 has a decimal point.
            if by_mark["."] == by_mark[","] or ("." in cell and self.delimiter != ";"):
                return by_mark["."]
            cause = f"could be {by_mark['.']:g} or {by_mark[',']:g}; set `decimal`"
        raise self.cell_error(key, cell, f"{cell!r:.40} in column {self.name(key)!r} {cause}")

    def _line_of(self, key: Key, cell: str) -> int:
        return self.rows[self.column(key).index(cell)][0]

    def _warn_of_typos(self, key: Key, typed: dict[str, str]) -> None:
        """Warn of categories that look alike. They stay apart, since AA and Aa may well differ."""
        pairs = list(cells.look_alikes(typed))
        if sum(len(text) == 1 for text, _ in pairs) > 2:  # letters in both cases are an alphabet
            pairs = [pair for pair in pairs if len(pair[0]) > 1]
        for text, other in pairs[:1]:
            respect = "case" if text.casefold() == other.casefold() else "how they are typed"
            cause = f"{text!r:.60} and {other!r:.60} differ only in {respect}, and stay apart"
            self.warn(key, typed[text], cause)


def _is_meant_as_numbers(counts: Counter[str]) -> bool:
    """Tell a numeric column, in which any text is a mistake that reading it will report.

    A few codes, such as 1, 2, 3 and "4+", are categories.
    """
    numbers = [cell for cell in counts if cells.number_values(cell)]
    words = counts.keys() - numbers
    if not numbers or all(map(cells.is_failed_calculation, words)):
        return bool(numbers)
    share = sum(counts[cell] for cell in numbers) / counts.total()
    if share >= 0.6 and not all(cell.lstrip("+-").isdigit() for cell in numbers):
        return True  # measurements
    has_stray_words = len(words) < 3 and not any(map(_CODE.fullmatch, words))
    return len(numbers) > 10 and share >= (0.5 if has_stray_words else 0.9)


def _are_quantities(distinct: Counter[str]) -> bool:
    """Tell many numbers with a unit. Endings that vary, as in 12A and 12B, are no unit."""
    units = set()
    for cell in distinct:
        if not ((found := _QUANTITY.fullmatch(cell[:100])) and cells.number_values(found[1])):
            return False
        units.add(found[2])
    return len(distinct) > 10 and (len(units) == 1 or all(" " in cell for cell in distinct))
