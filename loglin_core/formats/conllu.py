"""CoNLL-U, the format of Universal Dependencies."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from loglin_core.formats.conll_cells import is_span_label
from loglin_core.formats.other_formats import refuse_other_formats
from loglin_core.support import checks
from loglin_core.support.lines import (
    BLANKS,
    Source,
    blocks,
    numbered_lines,
    problem,
    source_name,
    tokens_of,
    write_lines,
)
from loglin_core.support.regex import deferred
from loglin_core.support.text import escape, escaped, unescaped

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_KEYED = ("feats", "misc")  # lists such as Case=Nom|Number=Sing
_WITH_BARS = ("xpos", "deps", *_KEYED)
_NOT_A_WORD = deferred(r"[0-9]+[-.][0-9]+")
_WIDE_GAP = deferred(r"[ \t]{2,}|\t")
_DECLARATION = deferred(r"#\s*global\.columns\s*=(.*)")


class Line(NamedTuple):
    """A line; one that is no word has no cells."""

    number: int
    text: str
    cells: list[str]


class Field(NamedTuple):
    """A column, or with `key` one entry of its list."""

    column: int
    key: str = ""

    def of(self, cells: list[str]) -> str:
        """Return a word's value, which is ``_`` if it has none."""
        value = cells[self.column]
        if self.key:
            entries = (entry.partition("=") for entry in value.split("|"))
            value = next((own for key, _, own in entries if key == self.key), "")
        return sys.intern(unescaped(value) or "_")

    def put(self, cells: list[str], value: str) -> None:
        """Replace a word's value. The other entries of a list stay."""
        value = escaped(value)
        if self.key:
            entries = [entry for entry in cells[self.column].split("|") if entry not in ("_", "")]
            keys = [entry.partition("=")[0] for entry in entries]
            new = [f"{self.key}={value.replace('|', escape('|'))}"] * (value not in ("_", ""))
            at = keys.index(self.key) if self.key in keys else len(keys)
            entries[at : at + 1] = new
            if FIELDS[self.column] == "feats":  # which the format keeps sorted
                entries.sort(key=lambda entry: entry.partition("=")[0].lower())
            value = "|".join(entries)
        cells[self.column] = value or "_"


def read_conllu(
    path: Source,
    columns: Sequence[str] = ("form",),
    label: str | Sequence[str] = "upos",
    encoding: str = "utf-8-sig",
) -> tuple[list[list[tuple[str, ...]]], list[list[str]]]:
    """Read a CoNLL-U file, without its comments, multiword ranges and empty nodes.

    Parameters
    ----------
    path : path
    columns : list of str
        Among id, form, lemma, upos, xpos, feats, head, deprel, deps and misc. ``"misc:name"`` or
        ``"feats:Case"`` is the value of one key, and ``_`` for a word without it.
    label : str or list of str
        Another of those. Several are joined, so that ``("upos", "feats")`` gives labels such as
        ``NOUN|Case=Nom|Number=Sing``, and ``PUNCT`` for a word with no features. If a key's values
        mark spans, as ``B-PER`` does, a word without it has the label ``O``.
    encoding : str

    Returns
    -------
    X : list of list of tuple
    y : list of list of str
    """
    X, y, _ = read_all(path, encoding, fields_of(columns), fields_of(label))
    if not X:
        raise ValueError(f"{source_name(path)} holds no words")
    return X, y


def write_conllu(
    source: Source,
    target: str | os.PathLike[str],
    labels: Iterable[Iterable[object]],
    label: str | Sequence[str] = "upos",
    encoding: str = "utf-8-sig",
) -> None:
    """Write a copy of a CoNLL-U file in which some fields are replaced by labels.

    Comments, multiword ranges, empty nodes and the other fields stay as they are.

    Parameters
    ----------
    source : path
    target : path
        It is written in UTF-8, and gzipped if it ends in ``.gz``. It may be `source`, since a
        failure leaves an earlier file whole.
    labels : list of list of str
        A label for each word of each sentence that `read_conllu` finds in `source`.
    label : str or list of str
        The fields, as for `read_conllu`.
    encoding : str
        Of the source.
    """
    fields, rest = fields_of(label), iter(labels)
    check_separable(fields)

    def parts() -> Iterator[str]:
        for sentence in sentences(source, encoding):
            n_words = sum(bool(line.cells) for line in sentence)
            own = next(rest, None) if n_words else ()
            if isinstance(own, str):
                raise TypeError(f"expected a list of labels for each sentence, found {own!r:.60}")
            if len(listed := [] if own is None else list(own)) != n_words:
                found = "no more labels are left" if own is None else f"it has {len(listed)} labels"
                cause = f"this sentence has {n_words} words, but {found}"
                raise problem(source, sentence[0].number, cause)
            yield relabelled(source, sentence, fields, listed)
        if next(rest, None) is not None:
            raise ValueError(f"there are labels for more sentences than {source_name(source)} has")

    write_lines(target, parts())


def fields_of(names: str | Sequence[str]) -> list[Field]:
    """Read names such as upos and misc:name."""
    fields = []
    for name in [names] if isinstance(names, str | int) else names:
        column, colon, key = (part.strip() for part in str(name).partition(":"))
        column = checks.choice(column.lower(), "a CoNLL-U field", FIELDS)
        if colon and (column not in _KEYED or not re.fullmatch(r"[^\s|=]+", key)):
            raise ValueError(f"expected a key of feats or misc, as in 'misc:name'; found {name!r}")
        fields.append(Field(FIELDS.index(column), key))
    if not fields:
        raise ValueError("name at least one CoNLL-U field")
    return fields


def read_all(
    path: Source, encoding: str, columns: list[Field], fields: list[Field]
) -> tuple[list[list[tuple[str, ...]]], list[list[str]], list[list[int]]]:
    """Return the tokens, the labels, and the line of each token."""
    X, y, lines = [], [], []
    keyed = {field: set[str]() for field in (*columns, *fields) if field.key}
    for sentence in sentences(path, encoding):
        if words := [line.cells for line in sentence if line.cells]:
            X.append(list(zip(*(map(field.of, words) for field in columns), strict=True)))
            y.append(_labels(words, fields))
            lines.append([line.number for line in sentence if line.cells])
            for field, lists in keyed.items():
                lists.update(cells[field.column] for cells in words)
    for field, lists in keyed.items():
        keys = {entry.partition("=")[0] for each in lists for entry in each.split("|")}
        alike = sorted(key for key in keys if key.lower() == field.key.lower())
        if alike and field.key not in alike:
            raise ValueError(f"{source_name(path)} has the key {alike[0]!r}, not {field.key!r}")
    if len(fields) == 1 and fields[0].key:
        values = set().union(*y) - {"_"}
        if any(len(value) > 2 for value in values) and all(map(is_span_label, values)):
            y = [["O" if label == "_" else label for label in labels] for labels in y]
    return X, y, lines


def _labels(words: list[list[str]], fields: list[Field]) -> list[str]:
    if len(fields) == 1:
        return list(map(fields[0].of, words))
    joined = ["|".join([field.of(cells) for field in fields]) for cells in words]
    return [sys.intern(re.sub(r"(\|_)+$", "", label)) for label in joined]


def check_separable(fields: list[Field]) -> None:
    """Refuse fields into which a joined label could be cut in more than one way."""
    names = [FIELDS[field.column] for field in fields if _may_hold_bars(field)]
    if len(names) > 1 and names != ["xpos", "feats"]:
        raise ValueError(f"a label that joins {' and '.join(names)} cannot be cut apart again")
    if Field(0) in fields:
        raise ValueError("the id field cannot be replaced")


def _may_hold_bars(field: Field) -> bool:
    return not field.key and FIELDS[field.column] in _WITH_BARS


def _values(label: str, fields: list[Field]) -> list[str]:
    """Cut a joined label into its fields. Those that are left out at the end are empty."""
    parts, values = label.split("|"), []
    for k, field in enumerate(fields[:-1]):
        later, n = fields[k + 1 :], 1
        if FIELDS[field.column] == "xpos" and any(map(_may_hold_bars, later)):
            while later[0].column == FIELDS.index("feats") and parts[n:]:
                if "=" in parts[n] or parts[n] == "_":
                    break
                n += 1
        elif FIELDS[field.column] in _KEYED and not field.key:
            while parts[n:] and "=" in parts[n]:
                n += 1
        elif _may_hold_bars(field):
            n = max(len(parts) - len(later), 1)
        values.append("|".join(parts[:n]))
        parts = parts[n:]
    return [*values, "|".join(parts)]


def relabelled(
    path: Source, sentence: list[Line], fields: list[Field], labels: Iterable[object]
) -> str:
    """Return a sentence's lines with its labels in those fields, and a blank line."""
    for line, label in zip_longest((line for line in sentence if line.cells), labels):
        text = "_" if label is None else str(label)
        values = _values(text, fields)
        if "|" in values[-1] and len(fields) > 1 and not _may_hold_bars(fields[-1]):
            cause = f"the label {text!r:.60} has more parts than there are fields; set `label`"
            raise problem(path, line.number, cause)
        if "|" in text and fields == [Field(FIELDS.index("upos"))]:
            cause = f"the label {text!r:.60} joins several fields; name them all in `label`"
            raise problem(path, line.number, cause)
        for field, value in zip(fields, values, strict=True):
            field.put(line.cells, value)
    return "".join(("\t".join(line.cells) or line.text) + "\n" for line in sentence) + "\n"


def sentences(path: Source, encoding: str) -> Iterator[list[Line]]:
    """Yield each sentence's lines, as they are read."""
    lines = numbered_lines(path, encoding)
    first = list(islice(lines, 5))
    refuse_other_formats(path, first, "CoNLL-U")
    declared = _DECLARATION.match(first[0][1]) if first else None
    if declared and tuple(declared[1].lower().split()) != FIELDS:
        cause = "this is CoNLL-U Plus, with other columns; read it as CoNLL, and set `columns`"
        raise problem(path, 1, cause)
    for block in blocks(chain(first, lines)):
        sentence: list[Line] = []
        n_words = 0
        for number, text in block:
            line = text.strip(BLANKS)
            cells = [] if line[0] == "#" else [c.strip(" ") or c[:1] for c in line.split("\t")]
            if cells and len(cells) != len(FIELDS):
                # Among tabs, a single space is part of its field.
                cells = _WIDE_GAP.split(line) if "\t" in line else tokens_of(line)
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
