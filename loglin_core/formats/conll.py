"""CoNLL columns: a token a line, and a blank line between sentences."""

import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence, Sized
from functools import cache
from itertools import chain, islice
from typing import Any

from loglin_core._native.features import split_columns
from loglin_core.formats.cells import likeness, tidied
from loglin_core.formats.conll_cells import SAMPLE, count_in, is_span_label, needed_quotes
from loglin_core.formats.conll_columns import Columns, choose, n_breaks, n_changes
from loglin_core.formats.conll_layout import Layout, Row, is_data
from loglin_core.support import schemes
from loglin_core.support.arrays import Offsets
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import Line, Source, numbered_lines, problem, source_name, whole_text
from loglin_core.support.regex import deferred

Labelled = tuple[list[list[tuple[str, ...]]], list[list[str]], Sequence[Sequence[int]]]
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
    if columns is not None:
        columns = [columns] if isinstance(columns, int | str) else list(columns)
        if not columns:
            raise ValueError("columns must name at least one column")
    names = [key for key in (label, sentence, *(columns or ())) if isinstance(key, str)]
    file = File(path, encoding, separator, names, whole=True)
    X, y, _ = file.labelled(choose(file.layout, label, columns, sentence))
    return X, schemes.repair(y) if repair else y


class EmptyFileError(ValueError):
    """A file holds no tokens."""


class File:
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
        for doubt in self.layout.doubts:
            warn(doubt, InputWarning)

    def sentences(self, columns: Columns) -> Iterator[list[Row]]:
        """Yield each sentence's line numbers and cells, as they are read."""
        rows: list[Row] = []
        ids = dict.fromkeys(columns.sentence, "")
        # Where mostly the numbers end sentences, an empty row is just that.
        n_marked = max((n_changes(self.layout, k) for k in ids), default=0)
        has_blank_lines = not n_marked or n_marked < n_breaks(self.layout)
        for number, cells in self.layout.rows(self._lines):
            starts = not cells and has_blank_lines
            for k in ids if cells else ():
                if (new := cells[k].strip()) and new != ids[k]:
                    starts, ids[k] = True, new
            for k in columns.counters if cells and rows else ():
                starts |= self._count(number, cells[k]) <= self._count(rows[-1][0], rows[-1][1][k])
            if starts and rows:
                yield rows
                rows = []
            if cells:
                if columns.kept and not cells[columns.kept[0]]:
                    raise problem(self.layout.path, number, "the token is empty")
                rows.append((number, list(map(sys.intern, cells))))
        if rows:
            yield rows

    def labelled(self, columns: Columns) -> Labelled:
        """Return the tokens, the labels, and the line of each token."""
        path, label = self.layout.path, columns.label
        if not (first := next((number for number, cells in self.layout.sample if cells), 0)):
            raise EmptyFileError(f"{source_name(path)} holds no tokens")
        if label is None or not columns.kept:
            cause = "found one column; a token and its label need spaces or tabs between them"
            raise problem(path, first, cause)
        if native := self._read_natively(columns, label):
            return _with_checked_labels(path, *native)
        X, y, lines = [], [], list[Sequence[int]]()
        for rows in self.sentences(columns):
            X.append([tuple([cells[k] for k in columns.kept]) for _, cells in rows])
            y.append([cells[label] for _, cells in rows])
            lines.append([number for number, _ in rows])
        return _with_checked_labels(path, (X, y, lines), set().union(*y))

    def _read_natively(self, columns: Columns, label: int) -> tuple[Labelled, list[str]] | None:
        """Read in one call, if the file has nothing but tokens in columns of tabs or spaces."""
        text, layout, tabs = self._text, self.layout, self.layout.separator == "\t"
        if text is None or not layout.is_plain or columns.sentence or columns.counters:
            return None
        if ("<" in text and "<U+" in text) or (
            tabs and any(map(needed_quotes, _QUOTED.findall(text)))
        ):
            return None
        hashed = {*_LATER_HASH.findall(text), text[: text.find("\n") + 1 or None].rstrip("\n")}
        if any(line[:1] == "#" and layout.is_comment(line) for line in hashed):
            return None
        if not (read := split_columns(text.encode(), tabs, layout.width, columns.kept, label)):
            return None
        X, y, firsts, labels = read
        return (X, y, _Consecutive(firsts, X)), labels

    def _count(self, number: int, cell: str) -> int:
        if (count := count_in(cell)) is None:
            cause = f"{cell!r:.40} stands in a column that numbers the tokens; set `columns`"
            raise problem(self.layout.path, number, cause)
        return count


class _Consecutive(Sequence[range]):
    """The lines of each sentence's tokens, worked out only if a message needs them."""

    def __init__(self, firsts: Offsets, sentences: Sequence[Sized]) -> None:
        self._firsts, self._sentences = firsts, sentences

    def __len__(self) -> int:
        return len(self._sentences)

    def __getitem__(self, i: Any) -> Any:
        return range(first := int(self._firsts[i]), first + len(self._sentences[i]))


def _with_checked_labels(path: Source, read: Labelled, labels: Collection[str]) -> Labelled:
    """Spell equivalent labels alike, refuse an empty one, and warn of one that seems a slip."""
    X, y, lines = read

    def error(label: str, cause: str) -> ValueError:
        places = (own[row.index(label)] for row, own in zip(y, lines, strict=True) if label in row)
        return problem(path, next(places), cause)

    for label in labels:
        if not label.strip(" \t"):
            raise error(label, "the label is empty")
    spellings = {label: tidied(label.strip("\xa0")) or label for label in labels}
    if any(label != spelt for label, spelt in spellings.items()):
        y = [[spellings[label] for label in row] for row in y]
    if slip := _slip(y, sorted(set(spellings.values()))):
        warn(str(error(*slip)), InputWarning)
    return X, y, lines


def _slip(y: list[list[str]], labels: list[str]) -> tuple[str, str] | None:
    """Return a label that seems mistyped or no label at all, with the reason."""
    counts = cache(lambda: Counter(chain.from_iterable(y)))
    seen = dict[object, str]()
    for label in labels:
        if (other := seen.setdefault(likeness(label), label)) != label:
            # Some tag sets do tell Ng from ng, but then both are common. Lemmas are no tag set.
            is_rare = len(label) > 1 and min(counts()[other], counts()[label]) < 3
            is_tag_set = 2 * len(labels) <= counts().total()
            if (is_rare and is_tag_set) or (is_span_label(label) and is_span_label(other)):
                return label, f"the labels {label!r} and {other!r} look alike, but stay apart"
    plain = [label for label in labels if not is_span_label(label)]
    has_spans = "O" in labels and len(plain) <= min(2, len(labels) - 2)
    for label in plain if has_spans and any(each[:2] == "B-" for each in labels) else ():
        if any(map(str.isalnum, label)) and not label.isupper() and counts()[label] < 3:
            return label, f"{label!r:.40} is unlike the other labels; remove a title or a note"
    return None
