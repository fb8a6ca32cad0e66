"""CSV and TSV files as spreadsheets save them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from loglin_core.formats import cells, delimited
from loglin_core.formats.cells import Spellings, folded_name
from loglin_core.formats.stray_rows import check_rows
from loglin_core.formats.table_headers import Key, find_header
from loglin_core.support import checks
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import Source, problem, source_name
from loglin_core.support.regex import deferred

_BOOLEANS = ("true", "false", "yes", "no")
_CODE = deferred("[A-Z]{1,2}|[<>]?[0-9]+[+]?")  # such as the chromosome X, or "12+"
_ERROR = deferred(r"#[A-Z/0]+[!?]")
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
    in Unicode normal form, in a no-break space, or as 1 does from 1.0, are spelt alike.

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
        self.path = path
        self.decimal = None if decimal is None else checks.choice(decimal, "decimal", (".", ","))
        has_several = variables is not None and len(variables) != 1
        self.delimiter, rows = delimited.read_rows(path, encoding, spaces=has_several)
        if not rows:
            raise ValueError(f"{source_name(path)} holds no rows")
        top = find_header(path, rows, keys, header, variables)
        self.has_header = top is not None
        self.rows = rows if top is None else rows[top + 1 :]
        if not self.rows:
            raise ValueError(f"{source_name(path)} holds no rows below its header")
        width = delimited.usual_width(rows) if top is None else len(rows[top][1])
        names = [""] * width if top is None else rows[top][1]
        self.rows = [row for row in self.rows if row[1] != names]  # files joined end to end
        for number, row in self.rows:
            if any(row[width:]) or any(names[len(row) :]) or (top is None and len(row) < width):
                cause = f"found {len(row)} cells where the table has {width}: {row!r:.60}"
                raise problem(path, number, cause)
            row[:] = row[:width] + [""] * (width - len(row))
        self.names = [cells.tidied(name) or str(k) for k, name in enumerate(names)]
        used = [k for k in range(width) if names[k] or any(row[k] for _, row in self.rows)]
        # Spreadsheets add empty columns, and pandas a nameless first one that numbers the rows.
        self.used = [k for k in used if k or top is None or names[0] not in ("", "Unnamed: 0")]
        check_rows(path, self.rows, self.used, self.has_header)

    @property
    def names(self) -> list[str]:
        """The columns' names, which a caller may replace."""
        return self._names

    @names.setter
    def names(self, names: list[str]) -> None:
        self._names, self._named = names, dict[str, list[int]]()
        for k, name in enumerate(names):
            self._named.setdefault(folded_name(name), []).append(k)

    def index(self, key: Key) -> int:
        """Return the position of a column."""
        if not isinstance(key, str):
            n = 1 + max(self.used[-1:], default=0)
            if not -n <= checks.count(key, "a column", -(2**31)) < n:
                cause = f"there are {n} columns, so none is number {key}"
                raise problem(self.path, self.rows[0][0], cause)
            return key % n
        alike = self._named.get(folded_name(key), [])
        found = [k for k in alike if self.names[k] == key] or alike
        if len(found) != 1:
            count = "no column" if not found else "more than one column"
            raise ValueError(f"{source_name(self.path)} has {count} named {key!r}")
        return found[0]

    def column(self, key: Key) -> list[str]:
        """Return a column's cells."""
        k = self.index(key)
        return [row[k] for _, row in self.rows]

    def has_doubtful_name(self, k: int) -> bool:
        """Tell whether a column's name is a number, or one of its own cells."""
        return bool(cells.readings(self.names[k])) or self.names[k] in self.column(k)

    def line_of(self, key: Key, cell: str) -> int:
        """Return the first line on which a column has this cell."""
        return self.rows[self.column(key).index(cell)][0]

    def categories(self, key: Key, known: Spellings | None = None) -> list[str]:
        """Return a column with each category spelt in one way: that of `known`, if given."""
        column = self.column(key)
        counts, firsts = Counter(column), dict[str | int, str]()
        spellings = {}
        for cell, _ in counts.most_common():
            text, whole = cells.tidied(cell), cells.whole_number(cell)
            same = text.lower() if text.lower() in _BOOLEANS else text if whole is None else whole
            spellings[cell] = firsts.setdefault(same, text)
        if known is None:
            self._warn_of_slips(key, {spellings[cell]: cell for cell in counts})
        else:
            spellings = {cell: known.get(cell, text) for cell, text in spellings.items()}
        return [spellings[cell] for cell in column]

    def labels(self, key: Key) -> list[str | None]:
        """Return a column as labels."""
        column = self.categories(key)
        for cell in filter(_ERROR.fullmatch, dict.fromkeys(self.column(key))):
            cause = f"{cell!r} is a failed calculation, not a label; correct it or leave it empty"
            raise problem(self.path, self.line_of(key, cell), cause)
        marks = {cell for cell in set(column) if cell and cells.is_missing(cell)}
        others = set(column) - marks - {""}
        is_coded = all(cells.readings(cell) or cell.lower() in _BOOLEANS[:2] for cell in others)
        for cell in sorted(marks):
            if (others and is_coded) or cell.lower() in ("#n/a", "nan"):
                cause = f"{cell!r} becomes a class; for a row with no label, leave the cell empty"
                self._warn(key, self.column(key)[column.index(cell)], cause)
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
            words = counts.keys() - numbers
            is_stray = len(words) < 3 and not any(map(_CODE.fullmatch, words))
            is_mostly_numbers = share >= 0.9 or (share >= 0.5 and is_stray)
            if self.names[k] in kinds:
                self.index(self.names[k])  # which refuses two columns of one name
            self._warn_of_units(k, counts)
            kinds[self.names[k]] = bool(numbers) and (
                faults or (is_mostly_numbers and len(numbers) > 10) or (share >= 0.6 and measured)
            )
        if not kinds:
            raise ValueError(f"{source_name(self.path)} has no column besides the label")
        return kinds

    def items(
        self, kinds: dict[str, bool], known: Mapping[str, Spellings] | None = None
    ) -> list[dict[str, Any]]:
        """Return some columns as a feature dict for each row. `known` has a model's categories."""
        numbers = self.numbers({name: self.column(name) for name in kinds if kinds[name]})
        columns = [
            [numbers[name].get(cell, "missing") for cell in self.column(name)]
            if is_numeric
            else [cell or "missing" for cell in self.categories(name, (known or {}).get(name))]
            for name, is_numeric in kinds.items()
        ]
        return [dict(zip(kinds, row, strict=True)) for row in zip(*columns, strict=True)]

    def numbers(self, columns: Mapping[Any, Iterable[str]]) -> dict[Any, dict[str, float]]:
        """Return the value of each of some columns' cells that is not missing."""
        distinct = {key: dict.fromkeys(column) for key, column in columns.items()}
        readings = {cell: cells.readings(cell) for cell in set().union(*distinct.values())}
        shown = cells.decimal_mark(list(readings.values()))
        return {
            key: self._values(key, {cell: readings[cell] for cell in own}, shown)
            for key, own in distinct.items()
        }

    def _values(
        self, key: Key, readings: dict[str, dict[str, float]], shown: str | None
    ) -> dict[str, float]:
        mark = self.decimal or cells.decimal_mark(list(readings.values())) or shown
        values = {}
        for cell, found in readings.items():
            # Where commas or tabs separate cells, 1.234 has a decimal point.
            usual = "." in cell and self.delimiter != ";"
            if mark in found or (not mark and found and (usual or found["."] == found[","])):
                values[cell] = found[mark or "."]
            elif not cells.is_missing(cell):
                cause = "is not a number like the others"
                if not mark and found:
                    cause = f"could be {found['.']:g} or {found[',']:g}; set `decimal`"
                cause = f"{cell!r:.40} in column {self.names[self.index(key)]!r} {cause}"
                raise problem(self.path, self.line_of(key, cell), cause)
        return values

    def _warn(self, key: Key, cell: str, cause: str) -> None:
        cause = f"in column {self.names[self.index(key)]!r}, {cause}"
        warn(str(problem(self.path, self.line_of(key, cell), cause)), InputWarning)

    def _warn_of_slips(self, key: Key, typed: dict[str, str]) -> None:
        """Warn of categories that look alike. They stay apart, since AA and Aa may well differ."""
        firsts, pairs = dict[str | float, str](), []
        for text in typed:
            if (other := firsts.setdefault(cells.likeness(text), text)) != text:
                pairs.append((text, other))
        # Many letters in both cases are an alphabet.
        if sum(len(text) == 1 for text, _ in pairs) > 2:
            pairs = [pair for pair in pairs if len(pair[0]) > 1]
        for text, other in pairs[:1]:
            how = "case" if text.casefold() == other.casefold() else "how they are typed"
            cause = f"{text!r:.60} and {other!r:.60} differ only in {how}, and stay apart"
            self._warn(key, typed[text], cause)

    def _warn_of_units(self, k: int, counts: Counter[str]) -> None:
        units = set()
        for cell in counts:
            if not ((found := _QUANTITY.fullmatch(cell[:100])) and cells.readings(found[1])):
                return
            units.add(found[2])
        # Endings that vary, as in 12A and 12B or 1st and 2nd, are no unit.
        if len(counts) > 10 and (len(units) == 1 or all(" " in cell for cell in counts)):
            cause = "has a unit, so the cells are read as categories; remove it to get numbers"
            self._warn(k, cell := next(iter(counts)), f"{cell!r} {cause}")
