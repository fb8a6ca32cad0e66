"""CoNLL columns: a token a line, and a blank line between sentences."""

import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import chain, islice

from loglin_core._native.features import split_columns
from loglin_core.formats.cells import look_alikes, tidied
from loglin_core.formats.conll_cells import SAMPLE, count_in, is_span_label, needed_quotes
from loglin_core.formats.conll_columns import Columns, find_columns, n_changes
from loglin_core.formats.conll_layout import Layout, is_data
from loglin_core.formats.grid import LazyLineNumbers, LineNumbers, Row
from loglin_core.support import schemes
from loglin_core.support.lines import (
    Line,
    Source,
    numbered_lines,
    problem,
    source_name,
    warn_at,
    whole_text,
)
from loglin_core.support.regex import deferred

# The tokens and the labels of each sentence, and the line of each token.
Labelled = tuple[list[list[tuple[str, ...]]], list[list[str]], LineNumbers]
_LINE = deferred("^.*", re.MULTILINE)
_LATER_HASH = deferred("\n(#.*)")
_QUOTED = deferred('"[^\t\n]+"')


def read_conll(
    path: Source,
    label: int | str = -1,
    repair: bool = False,
    encoding: str = "utf-8-sig",
    columns: Sequence[int | str] | None = None,
    sentence: int | str | None = None,
    separator: str | None = None,
) -> tuple[list[list[tuple[str, ...]]], list[list[str]]]:
    r"""Read a file of CoNLL columns.

    Comments between sentences, a header and ``-DOCSTART-`` lines are left out. ``#`` is a token
    wherever the rest of its line is like that of other tokens. A column is given by its name in
    the header, or by its number: from 0, or from the end if negative.

    Parameters
    ----------
    path : path
    label : int or str
        The column that holds the label.
    repair : bool
        Rewrite spans that open with ``I-`` to open with ``B-``, which also turns IOB1 into IOB2.
        If the file has ``E-`` or ``S-`` labels, rewrite all spans as legal IOBES.
    encoding : str
    columns : list of int or str, optional
        The columns that make a token, in order. By default these are all but the label and those
        that only number sentences or tokens, with the header's column of words first.
    sentence : int or str, optional
        The column in which a new value starts a new sentence. It is needed only where the header
        and the values do not show that.
    separator : {" ", "\t", ",", ";", "|"}, optional
        What stands between columns; a space is any run of spaces and tabs. It is needed only
        where the file does not show that.

    Returns
    -------
    X : list of list of tuple
    y : list of list of str
    """
    file, found = _opened(path, label, encoding, columns, sentence, separator, whole=True)
    X, y, _ = file.labelled(found)
    return X, schemes.repair(y) if repair else y


def stream_conll(
    path: Source,
    label: int | str = -1,
    *,
    encoding: str = "utf-8-sig",
    columns: Sequence[int | str] | None = None,
    sentence: int | str | None = None,
    separator: str | None = None,
) -> Iterator[tuple[list[tuple[str, ...]], list[str]]]:
    """Read a CoNLL file a sentence at a time, for ``CRF(memory=...).fit``.

    Parameters
    ----------
    path, label, encoding, columns, sentence, separator
        As for `read_conll`.

    Returns
    -------
    iterator of (tokens, labels)
    """
    file, found = _opened(path, label, encoding, columns, sentence, separator, whole=False)
    return file.pairs(found)


def _opened(
    path: Source,
    label: int | str,
    encoding: str,
    columns: Sequence[int | str] | None,
    sentence: int | str | None,
    separator: str | None,
    whole: bool,
) -> "tuple[ConllFile, Columns]":
    if columns is not None:
        columns = [columns] if isinstance(columns, int | str) else list(columns)
        if not columns:
            raise ValueError("columns must name at least one column")
    names = [key for key in (label, sentence, *(columns or ())) if isinstance(key, str)]
    file = ConllFile(path, encoding, separator, names, whole)
    return file, find_columns(file.layout, label, columns, sentence)


class EmptyFileError(ValueError):
    """A file holds no tokens."""


class ConllFile:
    """A CoNLL file whose first lines have been read. With `whole`, it need not be streamed."""

    def __init__(
        self,
        path: Source,
        encoding: str,
        separator: str | None = None,
        names: Sequence[str] = (),
        whole: bool = False,
    ) -> None:
        self._text = whole_text(path, encoding) if whole else None
        if self._text is None:
            lines = numbered_lines(path, encoding)
        else:
            lines = enumerate((line[0] for line in _LINE.finditer(self._text)), 1)
        sample: list[Line] = []
        while not any(is_data(text) for _, text in sample):
            if not (sample := list(islice(lines, SAMPLE))):
                raise EmptyFileError(f"{source_name(path)} holds no tokens")
        self.layout, self._lines = Layout(path, sample, separator, names), chain(sample, lines)

    def sentences(self, columns: Columns) -> Iterator[list[Row]]:
        """Yield each sentence's line numbers and cells, as they are read."""
        layout, rows, ids = self.layout, list[Row](), dict.fromkeys(columns.sentence_ids, "")
        # Where mostly the ids end sentences, an empty row is just that.
        n_by_id = max((n_changes(layout, k) for k in ids), default=0)
        blank_lines_count = n_by_id < max(layout.n_breaks, 1)
        for number, cells in layout.split(self._lines):
            starts = not cells and blank_lines_count
            for k in ids if cells else ():
                if (new := cells[k].strip()) and new != ids[k]:
                    starts, ids[k] = True, new
            for k in columns.counters if cells and rows else ():
                starts |= self._count((number, cells), k) <= self._count(rows[-1], k)
            if starts and rows:
                yield rows
                rows = []
            if cells:
                if columns.token and not cells[columns.token[0]]:
                    raise problem(layout.path, number, "the token is empty")
                rows.append((number, list(map(sys.intern, cells))))
        if rows:
            yield rows

    def labelled(self, columns: Columns) -> Labelled:
        """Read all the sentences, which must have labels."""
        layout, label = self.layout, self._label_column(columns)
        if (text := self._plain_text()) and not (columns.sentence_ids or columns.counters):
            tabs = layout.separator == "\t"
            if split := split_columns(text.encode(), tabs, layout.width, columns.token, label):
                X, y, firsts, labels = split
                runs = LazyLineNumbers(len(y), lambda i: range(firsts[i], firsts[i] + len(y[i])))
                return _with_checked_labels(layout.path, (X, y, runs), labels)
        X, y, lines = [], [], []
        for rows in self.sentences(columns):
            X.append(columns.tokens(rows))
            y.append([cells[label] for _, cells in rows])
            lines.append([number for number, _ in rows])
        return _with_checked_labels(layout.path, (X, y, lines), set().union(*y))

    def pairs(self, columns: Columns) -> Iterator[tuple[list[tuple[str, ...]], list[str]]]:
        """Yield each sentence with its labels. The first thousands are checked as a whole."""
        label, sentences = self._label_column(columns), self.sentences(columns)
        first = list(islice(sentences, 5000))
        y = [[cells[label] for _, cells in rows] for rows in first]
        lines = [[number for number, _ in rows] for rows in first]
        _with_checked_labels(
            self.layout.path, (list(map(columns.tokens, first)), y, lines), set().union(*y)
        )
        for rows in chain(first, sentences):
            yield columns.tokens(rows), [cells[label] for _, cells in rows]

    def _label_column(self, columns: Columns) -> int:
        if not self.layout.rows:
            raise EmptyFileError(f"{source_name(self.layout.path)} holds no tokens")
        if columns.label is None or not columns.token:
            cause = "found one column; a token and its label need spaces or tabs between them"
            raise self.layout.error(cause)
        return columns.label

    def _plain_text(self) -> str | None:
        """Return the text if compiled code can split it: it has no escapes, quotes or comments."""
        text, layout = self._text, self.layout
        if text is None or not layout.is_plain or ("<" in text and "<U+" in text):
            return None
        if layout.separator == "\t" and any(map(needed_quotes, _QUOTED.findall(text))):
            return None
        hashed = {*_LATER_HASH.findall(text), text[: text.find("\n") + 1 or None].rstrip("\n")}
        return None if any(line[:1] == "#" and layout.is_comment(line) for line in hashed) else text

    def _count(self, row: Row, k: int) -> int:
        if (count := count_in(row[1][k])) is None:
            cause = f"{row[1][k]!r:.40} stands in a column that numbers the tokens; set `columns`"
            raise problem(self.layout.path, row[0], cause)
        return count


def _with_checked_labels(path: Source, read: Labelled, labels: Collection[str]) -> Labelled:
    """Make equivalent labels equal, refuse an empty one, and warn of one that seems a typo."""
    X, y, lines = read

    def line_of(label: str) -> int:
        return next(lines[i][row.index(label)] for i, row in enumerate(y) if label in row)

    for label in labels:
        if not label.strip(" \t"):
            raise problem(path, line_of(label), "the label is empty")
    tidy = {label: tidied(label.strip("\xa0")) or label for label in labels}
    if list(tidy) != list(tidy.values()):
        y = [[tidy[label] for label in row] for row in y]
    for label, cause in islice(_doubtful_labels(y, sorted(set(tidy.values()))), 1):
        warn_at(path, line_of(label), cause)
    return X, y, lines


def _doubtful_labels(y: list[list[str]], labels: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the labels that seem mistyped or no labels at all, with the reason."""
    counts = cache(lambda: Counter(chain.from_iterable(y)))
    for label, other in look_alikes(labels):
        # Some tag sets do tell Ng from ng, but then both are common. Lemmas are no tag set.
        is_rare = len(label) > 1 and min(counts()[other], counts()[label]) < 3
        is_tag_set = 2 * len(labels) <= counts().total()
        if (is_rare and is_tag_set) or (is_span_label(label) and is_span_label(other)):
            yield label, f"the labels {label!r} and {other!r} look alike, but stay apart"
    plain = [label for label in labels if not is_span_label(label)]
    if "O" in labels and len(plain) <= 2 and any(label[:2] == "B-" for label in labels):
        for label in plain:
            if any(map(str.isalnum, label)) and not label.isupper() and counts()[label] < 3:
                yield label, f"{label!r:.40} is unlike the other labels; remove a title or a note"
