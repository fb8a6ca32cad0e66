"""CoNLL columns: a token a line, and a blank line between sentences."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

from loglin_core._native.columns import split_columns
from loglin_core.support import checks, schemes
from loglin_core.support.lines import (
    BLANKS,
    Source,
    numbered_lines,
    problem,
    source_name,
    whole_text,
)

Row = tuple[int, list[str]]
Labelled = tuple[list[list[tuple[str, ...]]], list[list[str]], list[Sequence[int]]]
_SAMPLE = 500  # lines that settle the separator and the number of columns
_CELL = re.compile(f"[^{BLANKS}]+")  # not str.split, since a no-break space belongs to its token
_LINE = re.compile("^.*", re.MULTILINE)
_MARKER = re.compile(f"[{BLANKS}]*-DOCSTART-", re.IGNORECASE | re.ASCII)
_COMMENT = re.compile(r"#(?: ?[\w. -]+ = | [\w. -]*\w: )")
_LATER_COMMENT = re.compile(f"\n{_COMMENT.pattern}")
_WORD_HEADS = {"word", "words", "token", "tokens", "form", "text"}
_LABEL_HEADS = {"label", "labels", "tag", "tags", "pos", "upos", "chunk", "ner", "entity", "class"}


def read_conll(
    path: Source, label: int = -1, repair: bool = False, encoding: str = "utf-8-sig"
) -> tuple[list[list[tuple[str, ...]]], list[list[str]]]:
    """Read a file of CoNLL columns.

    Columns are separated by spaces or tabs, or else by commas or semicolons. ``#`` is a token
    like any other; ``-DOCSTART-`` lines are left out.

    Parameters
    ----------
    path : path
    label : int
        The column that holds the label, counted from 0, or from the end if negative.
    repair : bool
        Rewrite spans that open with ``I-`` to open with ``B-``, which also turns IOB1 into IOB2.
        If the file has ``E-`` or ``S-`` labels, rewrite all spans as legal IOBES.
    encoding : str

    Returns
    -------
    X : list of list of tuple
        For each token, its other columns.
    y : list of list of str
    """
    X, y, _ = read_all(path, encoding, checks.count(label, "label", -(2**31)))
    if not X:
        raise ValueError(f"{source_name(path)} holds no tokens")
    return X, schemes.repair(y) if repair else y


def read_all(path: Source, encoding: str, label: int) -> Labelled:
    """Give the tokens, the labels, and the line of each token."""
    if regular := _read_regular(path, encoding, label):
        return regular
    X, y, lines = [], [], list[Sequence[int]]()
    for rows in sentences(path, encoding):
        lines.append([number for number, _ in rows])
        number, width = rows[0][0], len(rows[0][1])
        if width < 2:
            cause = "found one column; a token and its label need spaces or tabs between them"
            raise problem(path, number, cause)
        if not -width <= label < width:
            raise problem(path, number, f"there are {width} columns, so none is number {label}")
        y.append([cells.pop(label) for _, cells in rows])
        X.append([tuple(cells) for _, cells in rows])
        if "" in y[-1]:
            raise problem(path, rows[y[-1].index("")][0], "the label is empty")
    return X, y, lines


def _read_regular(path: Source, encoding: str, label: int) -> Labelled | None:
    """Read natively, if the file has nothing but tokens in columns of tabs or spaces."""
    if (text := whole_text(path, encoding)) is None:
        return None
    sample = [line[0] for line in islice(_LINE.finditer(text), _SAMPLE) if _is_data(line[0])]
    if not sample or _COMMENT.match(text) or _LATER_COMMENT.search(text):
        return None
    split, width = _layout(sample)
    plain = split in (_at_tabs, _CELL.findall) and not _all_quoted(sample, split)
    if not plain or _is_header(split(sample[0])) or width < 2 or not -width <= label < width:
        return None
    if not (read := split_columns(text.encode(), split is _at_tabs, width, label % width)):
        return None
    X, y, firsts = read
    return X, y, [range(first, first + len(x)) for first, x in zip(firsts.tolist(), X, strict=True)]


def _at_tabs(text: str) -> list[str]:
    return [cell for each in text.split("\t") if (cell := each.strip(BLANKS))]


def sentences(path: Source, encoding: str) -> Iterator[list[Row]]:
    """Yield each sentence's line numbers and cells, as they are read."""
    lines = numbered_lines(path, encoding)
    sample = list(islice(lines, _SAMPLE))
    while not any(_is_data(text) for _, text in sample):
        if not (sample := list(islice(lines, _SAMPLE))):
            return
    texts = [text for _, text in sample if _is_data(text)]
    split, width = _layout(texts)
    quoted = _all_quoted(texts, split)
    rows: list[Row] = []
    first = True
    for number, text in chain(sample, lines):
        cells = list(map(_unquoted, split(text))) if quoted else split(text)
        if not any(cells) or _MARKER.match(cells[0]):
            if rows:
                yield rows
            rows = []
            continue
        if text[0] == "#" and not rows and _COMMENT.match(text):
            continue
        if len(cells) != width:
            if text[0] == "#" and first:
                continue
            cause = f"found {len(split(text))} columns where other lines have {width}: {text!r:.60}"
            raise problem(path, number, cause + "; remove it if it is a title" * first)
        if not (first and _is_header(cells)):
            rows.append((number, list(map(sys.intern, cells))))
        first = False
    if rows:
        yield rows


def _is_data(text: str) -> bool:
    return bool(text.strip(BLANKS)) and not _MARKER.match(text) and not _COMMENT.match(text)


def _all_quoted(sample: list[str], split: Callable[[str], list[str]]) -> bool:
    """Tell whether a spreadsheet has quoted every cell. Otherwise a quotation mark is a token."""
    return all(_unquoted(cell) != cell for text in sample for cell in split(text))


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _is_header(cells: list[str]) -> bool:
    names = {cell.lower() for cell in cells}
    return bool(names & _WORD_HEADS and names & _LABEL_HEADS)


def _layout(sample: list[str]) -> tuple[Callable[[str], list[str]], int]:
    """Give the function that splits a line, and the usual number of columns."""

    def usual(split: Callable[[str], list[str]]) -> tuple[int, int]:
        return Counter(len(split(text)) for text in reversed(sample)).most_common(1)[0]

    # Between tabs a token may hold spaces. If every line has some, they separate columns too.
    tabbed = sum("\t" in text for text in sample) >= 0.8 * len(sample)
    if tabbed and not all(" " in "".join(_at_tabs(text)) for text in sample):
        return _at_tabs, usual(_at_tabs)[0]
    width, _ = usual(_CELL.findall)
    for delimiter in ",;|":

        def split(text: str, delimiter: str = delimiter) -> list[str]:
            # A token that is just a quotation mark opens no quoted cell.
            quoted = '"' in text and not text.count('"') % 2 and len(text) < csv.field_size_limit()
            cells = (
                next(csv.reader([text], delimiter=delimiter)) if quoted else text.split(delimiter)
            )
            return [cell.strip(BLANKS) for cell in cells]

        own, n_lines = usual(split)
        if own > 1 and n_lines >= max(0.8 * len(sample), 1 + (width > 1)):
            ends = {split(text)[-1] for text in sample}
            if width == 1 or not any(" " in end or "\t" in end for end in ends):
                return split, own
    return _CELL.findall, width
