"""CoNLL-U, the format of Universal Dependencies."""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loglin_core.support import checks
from loglin_core.support.lines import BLANKS, Source, blocks, numbered_lines, problem, source_name

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")


class Line(NamedTuple):
    """A line; one that is no word has no cells."""

    number: int
    text: str
    cells: list[str]


def read_conllu(
    path: Source,
    columns: Sequence[str] = ("form",),
    label: str = "upos",
    encoding: str = "utf-8-sig",
) -> tuple[list[list[tuple[str, ...]]], list[list[str]]]:
    """Read a CoNLL-U file, without its comments, multiword ranges and empty nodes.

    Parameters
    ----------
    path : path
    columns : list of str
        Among id, form, lemma, upos, xpos, feats, head, deprel, deps and misc.
    label : str
        Another of those.
    encoding : str

    Returns
    -------
    X : list of list of tuple
    y : list of list of str
    """
    wanted = [field(name) for name in ([columns] if isinstance(columns, str) else columns)]
    target = field(label)
    X, y = [], []
    for sentence in sentences(path, encoding):
        if words := [line.cells for line in sentence if line.cells]:
            X.append([tuple([sys.intern(cells[k]) for k in wanted]) for cells in words])
            y.append([sys.intern(cells[target]) for cells in words])
    if not X:
        raise ValueError(f"{source_name(path)} holds no words")
    return X, y


def field(name: str) -> int:
    """Give the column of a field."""
    return FIELDS.index(checks.choice(str(name).lower(), "a CoNLL-U field", FIELDS))


def sentences(path: Source, encoding: str) -> Iterator[list[Line]]:
    """Yield each sentence's lines, as they are read."""
    for block in blocks(numbered_lines(path, encoding)):
        sentence: list[Line] = []
        n_words = 0
        for number, text in block:
            line = text.strip(BLANKS)
            cells = [] if line[0] == "#" else [cell.strip(" ") for cell in line.split("\t")]
            if cells and len(cells) != len(FIELDS):
                cells = line.split()
            if cells and _NOT_A_WORD.fullmatch(cells[0]):
                cells = []
            if cells and len(cells) != len(FIELDS):
                cause = f"expected 10 fields with tabs between, found {len(cells)}: {line!r:.60}"
                raise problem(path, number, cause)
            n_words += bool(cells)
            if cells and cells[0] != str(n_words):
                cause = f"expected word {n_words}, found {cells[0]!r:.20}"
                raise problem(path, number, f"{cause}; one blank line must end each sentence")
            sentence.append(Line(number, text, cells))
        yield sentence
