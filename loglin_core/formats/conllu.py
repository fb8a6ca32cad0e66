"""CoNLL-U, the format of Universal Dependencies."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from loglin_core.formats.conll_cells import NOT_A_WORD, WIDE_GAP, is_span_label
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
from loglin_core.support.types import Path

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_KEYED = ("feats", "misc")  # lists such as Case=Nom|Number=Sing
_WITH_BARS = ("xpos", "deps", *_KEYED)
_DECLARATION = deferred(r"#\s*global\.columns\s*=(.*)")


class Field(NamedTuple):
    """A column, or with `key` one entry of its list."""

    column: int
    key: str = ""

    @property
    def may_hold_bars(self) -> bool:
        """Whether a value may hold the bar that also joins the fields of a label."""
        return not self.key and FIELDS[self.column] in _WITH_BARS

    def of(self, words: Iterable[list[str]]) -> list[str]:
        """Return each word's value, which is ``_`` if it has none."""
        values = [cells[self.column] or "_" for cells in words]
        if self.key or "<U+" in "".join(values):
            values = [unescaped(self._entry(value) if self.key else value) for value in values]
        return list(map(sys.intern, values))

    def _entry(self, cell: str) -> str:
        entries = (entry.partition("=") for entry in cell.split("|"))
        return next((held for key, _, held in entries if key == self.key), "") or "_"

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


class Sentence(NamedTuple):
    """A sentence's lines by their numbers, and the cells of those that are words."""

    path: Source
    lines: dict[int, str]
    words: dict[int, list[str]]

    def tokens(self, fields: list[Field]) -> list[tuple[str, ...]]:
        """Return some fields of each word."""
        return list(zip(*(field.of(self.words.values()) for field in fields), strict=True))

    def labels(self, fields: list[Field]) -> list[str]:
        """Return some fields of each word, joined by bars. Empty ones at the end are left out."""
        if len(fields) == 1:
            return fields[0].of(self.words.values())
        joined = map("|".join, self.tokens(fields))
        return list(map(_without_empty_end, joined))

    def relabelled(self, fields: list[Field], labels: Iterable[object]) -> str:
        """Return the lines with these labels in those fields, and a blank line."""
        lines = dict(self.lines)
        for (number, cells), label in zip(self.words.items(), labels, strict=True):
            text = "_" if label is None else str(label)
            values = _split_label(text, fields)
            if "|" in values[-1] and len(fields) > 1 and not fields[-1].may_hold_bars:
                cause = f"the label {text!r:.60} has more parts than there are fields; set `label`"
                raise problem(self.path, number, cause)
            if "|" in text and fields == [Field(FIELDS.index("upos"))]:
                cause = f"the label {text!r:.60} joins several fields; name them all in `label`"
                raise problem(self.path, number, cause)
            for field, value in zip(fields, values, strict=True):
                field.put(cells, value)
            lines[number] = "\t".join(cells)
        return "\n".join(lines.values()) + "\n\n"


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
        Another of those. Several are joined, so that ``("upos", "feats")`` makes labels such as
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
    target: Path,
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
    fields, rest = writable_fields(label), iter(labels)

    def parts() -> Iterator[str]:
        for sentence in sentences(source, encoding):
            given = next(rest, None) if sentence.words else ()
            if isinstance(given, str):
                raise TypeError(f"expected a list of labels for each sentence, found {given!r:.60}")
            if len(listed := [] if given is None else list(given)) != len(sentence.words):
                found = "no more labels remain" if given is None else f"it has {len(listed)} labels"
                cause = f"this sentence has {len(sentence.words)} words, but {found}"
                raise problem(source, min(sentence.lines), cause)
            yield sentence.relabelled(fields, listed)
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
        if sentence.words:
            X.append(sentence.tokens(columns))
            y.append(sentence.labels(fields))
            lines.append(list(sentence.words))
            for field, lists in keyed.items():
                lists.update(cells[field.column] for cells in sentence.words.values())
    for field, lists in keyed.items():
        keys = {entry.partition("=")[0] for entry in "|".join(lists).split("|")}
        alike = sorted(key for key in keys if key.lower() == field.key.lower())
        if alike and field.key not in alike:
            raise ValueError(f"{source_name(path)} has the key {alike[0]!r}, not {field.key!r}")
    if len(fields) == 1 and fields[0].key:
        values = set().union(*y) - {"_"}
        if any(len(value) > 2 for value in values) and all(map(is_span_label, values)):
            y = [["O" if label == "_" else label for label in labels] for labels in y]
    return X, y, lines


def writable_fields(names: str | Sequence[str]) -> list[Field]:
    """Read the names of a label's fields, into which it must be cut in just one way."""
    fields = fields_of(names)
    with_bars = [FIELDS[field.column] for field in fields if field.may_hold_bars]
    if len(with_bars) > 1 and with_bars != ["xpos", "feats"]:
        raise ValueError(f"a label that joins {' and '.join(with_bars)} cannot be cut apart again")
    if Field(0) in fields:
        raise ValueError("the id field cannot be replaced")
    return fields


@lru_cache(4096)
def _without_empty_end(label: str) -> str:
    return re.sub(r"(\|_)+$", "", label)


def _split_label(label: str, fields: list[Field]) -> list[str]:
    """Cut a joined label into its fields. Those that are left out at the end are empty."""
    parts, values = label.split("|"), []
    for k, field in enumerate(fields[:-1]):
        later, name, n = fields[k + 1 :], FIELDS[field.column], 1
        if field.may_hold_bars and name in _KEYED:  # it takes the parts that have keys
            while parts[n:] and "=" in parts[n]:
                n += 1
        elif field.may_hold_bars and not any(other.may_hold_bars for other in later):
            n = max(len(parts) - len(later), 1)
        elif field.may_hold_bars and FIELDS[later[0].column] == "feats":  # which has keys or is _
            while parts[n:] and "=" not in parts[n] and parts[n] != "_":
                n += 1
        values.append("|".join(parts[:n]))
        parts = parts[n:]
    return [*values, "|".join(parts)]


def sentence_of(path: Source, forms: list[str]) -> Sentence:
    """Return a sentence that has nothing but its words."""
    words = {k: [str(k), escaped(form), *"_" * 8] for k, form in enumerate(forms, 1)}
    comment = "# text = " + " ".join(cells[1] for cells in words.values())
    return Sentence(path, {0: comment} | {k: "\t".join(words[k]) for k in words}, words)


def sentences(path: Source, encoding: str) -> Iterator[Sentence]:
    """Yield the sentences as they are read."""
    lines = numbered_lines(path, encoding)
    first = list(islice(lines, 5))
    refuse_other_formats(path, first, "CoNLL-U")
    declared = _DECLARATION.match(first[0][1]) if first else None
    if declared and tuple(declared[1].lower().split()) != FIELDS:
        cause = "this is CoNLL-U Plus, with other columns; read it as CoNLL, and set `columns`"
        raise problem(path, 1, cause)
    for block in blocks(chain(first, lines)):
        words: dict[int, list[str]] = {}
        for number, text in block:
            if (line := text.strip(BLANKS))[0] == "#":
                continue
            cells = line.split("\t")
            if " " in line:
                cells = [cell.strip(" ") or cell[:1] for cell in cells]
            if len(cells) != len(FIELDS):  # among tabs, a single space is part of its field
                cells = WIDE_GAP.split(line) if "\t" in line else tokens_of(line)
            if NOT_A_WORD.fullmatch(cells[0]):
                continue
            if len(cells) != len(FIELDS):
                cause = f"expected 10 fields with tabs between, found {len(cells)}: {line!r:.60}"
                raise problem(path, number, cause)
            words[number] = cells
            if cells[0] != str(len(words)):
                cause = f"expected word {len(words)}, found {cells[0]!r:.20}"
                raise problem(path, number, f"{cause}; one blank line must end each sentence")
        yield Sentence(path, dict(block), words)
