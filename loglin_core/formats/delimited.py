"""The rows of a CSV or TSV file: reading them, and writing them so that they read back."""

import csv
import re
from collections.abc import Collection

from loglin_core.formats import cells
from loglin_core.formats.grid import Row, usual_width
from loglin_core.formats.other_formats import refuse_other_formats
from loglin_core.support.lines import LONGEST_LINE, Line, Source, numbered_lines, problem
from loglin_core.support.regex import deferred
from loglin_core.support.text import escape, escaped, unescaped

_FORMULA = deferred(r"'*\s*[-+=@].", re.DOTALL)
_LATER_FORMULA = deferred(r"""[,;](?=[\s"]*[-+=@])""")
_NEEDS_QUOTES = deferred(r'[,;|"\t\r\n]|^\s|\s$')


def read_rows(path: Source, encoding: str, spaces: bool) -> tuple[str, list[Row]]:
    """Return the delimiter and the rows that are not empty.

    The delimiter is the one under which most of the first rows agree on two or more cells. If
    there is none, and `spaces` allows it, runs of spaces separate the cells.
    """
    lines = list(numbered_lines(path, encoding, ends=True))
    refuse_other_formats(path, lines[:200], "a table in CSV or TSV")
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))  # the default is 128 kB

    def agreement(delimiter: str) -> float:
        rows, failed = _parse(lines[:300], delimiter, True)
        if failed and delimiter == "\t":
            rows, _ = _parse(lines[:300], delimiter, False)
        width = usual_width([row for _, row in rows]) if rows else 0
        share = sum(len(row) == width for _, row in rows) / (len(rows) + bool(failed) + 0.01)
        # Commas and bars also occur within cells, so a tie goes against them.
        return (share if width > 1 else 0.3) * (0.9 if delimiter in ",|" else 1)

    delimiter = max(",\t;|", key=agreement)
    if spaces and not any(delimiter in text for _, text in lines[:300]):
        delimiter, lines = " ", [(number, text.strip() + "\n") for number, text in lines]
    rows, failed = _parse(lines, delimiter, True)
    if delimiter == "\t" and (failed or len(rows) < sum(bool(text.strip()) for _, text in lines)):
        # Programs write TSV without quoting, so a quotation mark may be just text.
        plain, _ = _parse(lines, delimiter, False)
        if failed or len({len(row) for _, row in plain}) == 1:
            return delimiter, plain
    if failed:
        raise problem(path, failed, "a quoted cell is not closed, or text follows its closing mark")
    return delimiter, rows


def cell_text(value: object, others: Collection[str] = ()) -> str:
    """Write a cell of a CSV file. `others` are the texts that it must not be mistaken for."""
    text = escaped(value, quoted=True)
    if text != text.strip() and text.strip() in others:  # reading strips a cell
        text = re.sub(r"^\s|\s\Z", lambda found: escape(found[0]), text)
    text = "'" * _is_formula(text) + text
    return '"' + text.replace('"', '""') + '"' if not text or _NEEDS_QUOTES.search(text) else text


def line_text(value: object) -> str:
    """Write a value that has a line to itself, and may be opened as a table of one column."""
    text = re.sub('^"', escape('"'), escaped(value))
    return "'" * _is_formula(text) + _LATER_FORMULA.sub(lambda found: escape(found[0]), text)


def _is_formula(text: str) -> bool:
    """Tell text that a spreadsheet would run, or would but for the apostrophes before it."""
    return bool(_FORMULA.match(text)) and not cells.number_values(text.lstrip("'"))


def _restored(cell: str) -> str:
    return unescaped(cell[1:].strip() if cell[:1] == "'" and _is_formula(cell) else cell)


def _parse(lines: list[Line], delimiter: str, quoted: bool) -> tuple[list[Row], int]:
    """Return the rows that are not empty, and the line of the first that cannot be read, or 0."""
    rows, number = [], 1
    reader = csv.reader(
        (text for _, text in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for row in reader:
            last = lines[reader.line_num - 1][1]
            if spans_lines := reader.line_num > number:
                # Within a cell, the file's line end is a line feed. Others stay as they are.
                ended = last if last[-1] in "\r\n" else lines[max(number - 2, 0)][1]
                end = ended[len(ended.rstrip("\r\n")) :]
                row = [cell.replace(end, "\n") for cell in row]
            if any(stripped := [cell.strip() for cell in row]):
                is_plain = not spans_lines and "'" not in last and "<U+" not in last
                rows.append((number, stripped if is_plain else list(map(_restored, stripped))))
            number = reader.line_num + 1
    except csv.Error:
        return rows, number
    return rows, 0
