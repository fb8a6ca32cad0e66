"""The text models of Wapiti and of CRF++.

Both list templates, labels, attributes and weights. An attribute's first character says which
weights it has: one for each label (u, U), one for each pair of labels (b, B), or both (*). They lie
in one flat vector, attribute by attribute.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loglin_core._native.features import ModelScanner, StringTable
from loglin_core.features.template_files import parse_crfpp, parse_line, parse_wapiti
from loglin_core.features.templates import Templates
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, SparseCounts, starts_of
from loglin_core.support.lines import codec_name, open_bytes, problem
from loglin_core.support.types import Path

_BOM = b"\xef\xbb\xbf"
_MAGIC = {"Wapiti": b"#mdl#", "CRF++": b"version:"}
_CRFPP_BINARY = b"d\0\0\0\0\0\0\0"  # version 100 and type 0, as little-endian integers
_NUMBER = "([0-9]{1,18})"


class TextModel(NamedTuple):
    """The weights that are not zero, by rising keys, and the attributes that have any."""

    labels: list[str]
    templates: Templates | None  # None if the data lists its attributes itself
    attributes: StringTable
    states: SparseCounts  # keyed attribute * L + label
    transitions: SparseCounts  # keyed previous label * L + label
    edges: SparseCounts  # keyed (attribute * L + previous label) * L + label
    is_memm: bool = False


def kind_of(path: Path) -> str | None:
    """Return "CRF++", "Wapiti" or "Wapiti MEMM" if a file begins as such a model does."""
    if not os.path.isfile(path):
        return None  # a pipe can be read only once
    with contextlib.suppress(ValueError), open_bytes(path, "model") as file:
        head = file.read(16).removeprefix(_BOM)
        return "Wapiti MEMM" if head.startswith(b"#mdl#1#") else _program(head)
    return None


def read_wapiti(path: Path, encoding: str) -> TextModel:
    """Read a model that ``wapiti train`` wrote."""
    encoding, data = codec_name(encoding), _read(path, "Wapiti")
    with _scanning(path, data, encoding) as scanner:
        # Early versions state neither the model's type nor the maxent mode.
        kind, n_weights = _header(scanner, f"#mdl#(?:([012])#)?{_NUMBER}", "#mdl#2#100")
        n, _, maxent = _header(scanner, f"#rdr#{_NUMBER}/{_NUMBER}(?:/([01]))?", "#rdr#5/1/0")
        if maxent and n:
            raise ValueError("maxent mode (--me) together with patterns is not supported")
        table, ids = scanner.netstrings(n)
        templates = [table[k] for k in ids]
        prefixes = [_cut_prefix(template, encoding, data) for template in templates]
        cut = tuple(prefix.encode(encoding) for prefix in prefixes if prefix)
        labels, attributes = _quark(scanner, "label"), _quark(scanner, "attribute", cut)
        layout = _Layout(attributes, list(labels), b"u*", b"b*")
        weights = scanner.weights(n_weights, int(layout.starts[-1]), True)
        if maxent:  # Wapiti puts a u before each attribute of the data
            if not all(name[0] == "u" for name in attributes):
                raise ValueError("the model is in maxent mode, but has bigram attributes")
            layout.names = StringTable(name[1:] for name in attributes)
        return layout.model(templates, "wapiti", encoding, *weights)._replace(is_memm=kind == 1)


def read_crfpp(path: Path, encoding: str, cost_factor: float) -> TextModel:
    """Read a model that ``crf_learn -t`` wrote, and multiply its weights by `cost_factor`."""
    cost_factor = checks.number(cost_factor, "cost_factor", positive=True)
    with _scanning(path, _read(path, "CRF++"), codec_name(encoding)) as scanner:
        header = dict(line.partition(":")[::2] for line in iter(scanner.line, ""))
        size = header.get("maxid", "").strip()
        if header["version"].strip() != "100" or not re.fullmatch(_NUMBER, size):
            raise ValueError("expected 'version: 100' and a number after 'maxid:' above this line")
        labels = list(iter(scanner.line, ""))
        _check_distinct(len(set(labels)), len(labels), "label")
        templates = [line for line in iter(scanner.line, "") if parse_crfpp(line)]
        if not templates:
            raise ValueError("there are no templates")
        attributes, firsts = scanner.numbered_names()
        _check_distinct(len(attributes), len(firsts), "attribute")
        attributes = attributes.subset(np.argsort(firsts))
        layout = _Layout(attributes, labels, b"U", b"B")
        if not np.array_equal(layout.starts, np.append(np.sort(firsts), int(size))):
            raise ValueError("the attributes' numbers do not agree with the labels and with maxid")
        indices, weights = scanner.weights(int(size), int(size), False)
        return layout.model(templates, "crfpp", "utf-8", indices, weights * cost_factor)


class _Layout:
    """Where each attribute's weights lie in the flat vector, given its first character."""

    def __init__(
        self, names: StringTable, labels: list[str], unigram: bytes, bigram: bytes
    ) -> None:
        text, offsets = names.to_arrays()
        letters = np.where(np.diff(offsets) > 0, np.append(text, np.uint8(0))[offsets[:-1]], 0)
        is_unigram, is_bigram = np.isin(letters, list(unigram)), np.isin(letters, list(bigram))
        for k in np.flatnonzero(~(is_unigram | is_bigram))[:1]:
            raise ValueError(f"the attribute {names[k]!r:.60} is neither a unigram nor a bigram")
        n = np.int64(checks.count(len(labels), "the number of labels", 1, 2**15))
        self.names, self.labels, self.n_states = names, labels, is_unigram * n
        self.starts = starts_of(self.n_states + is_bigram * n * n)

    def model(
        self, lines: list[str], language: str, encoding: str, indices: Offsets, weights: Floats
    ) -> TextModel:
        """Sort the weights at some indices of the flat vector by what they score."""
        n, size = len(self.labels), len(self.names)
        rows = np.repeat(np.arange(size), np.diff(np.searchsorted(indices, self.starts)))
        columns = indices - self.starts[rows]
        pairs = columns - self.n_states[rows]
        # Each template without macros puts one attribute at every position.
        patterns = (parse_line(line, language, encoding) for line in lines)
        constants = self.names.find(p.texts[0] for p in patterns if not p.references)
        repeats = np.bincount(constants[constants >= 0], minlength=size)[rows]
        state, shared, edge = pairs < 0, (pairs >= 0) & (repeats > 0), (pairs >= 0) & (repeats == 0)
        kept = np.bincount(rows[~shared], minlength=size) > 0
        rows = starts_of(kept)[rows]
        return TextModel(
            self.labels,
            Templates.from_lines(lines, language, encoding) if lines else None,
            self.names.subset(np.flatnonzero(kept)),
            SparseCounts(rows[state] * n + columns[state], weights[state]),
            SparseCounts.of(pairs[shared], weights[shared] * repeats[shared]),
            SparseCounts(rows[edge] * n * n + pairs[edge], weights[edge]),
        )


def _program(head: bytes) -> str | None:
    if head.startswith(_CRFPP_BINARY):
        return "CRF++"
    head = head.removeprefix(_BOM)
    return next((program for program, magic in _MAGIC.items() if head.startswith(magic)), None)


def _read(path: Path, program: str) -> bytes:
    """Return a model's bytes. Of any other file, little is read."""
    with open_bytes(path, f"{program} model") as file:
        if (head := file.read(16)).startswith(_CRFPP_BINARY):
            raise ValueError(
                f"{os.fspath(path)} is a binary CRF++ model, which cannot be read; "
                "CRF.from_crfpp opens the .txt file that `crf_learn -t` writes beside it"
            )
        if _program(head) != program:
            raise ValueError(
                f"{os.fspath(path)} is not a {program} model: it begins with {head!r}, "
                f"not {_MAGIC[program]!r}"
            )
        return head.removeprefix(_BOM) + file.read()


@contextlib.contextmanager
def _scanning(path: Path, data: bytes, encoding: str) -> Iterator[ModelScanner]:
    """Read all of a model, and add the file and the line to any error."""
    scanner = ModelScanner(data, encoding)
    try:
        yield scanner
        scanner.finish()
    except UnicodeError:
        cause = f"this is not {encoding} text; set `encoding` to that of the training data"
        raise problem(path, scanner.line_number, cause) from None
    except ValueError as error:
        raise problem(path, scanner.line_number, str(error)) from None


def _header(scanner: ModelScanner, form: str, example: str) -> list[int]:
    """Return the numbers in a line, with 0 for those that it leaves out."""
    if not (match := re.fullmatch(form, line := scanner.line())):
        raise ValueError(f"expected a header such as {example!r}, found {line!r:.60}")
    return [int(number) for number in match.groups("0")]


def _quark(scanner: ModelScanner, noun: str, cut: tuple[bytes, ...] = ()) -> StringTable:
    """Read one of Wapiti's lists of strings."""
    table, ids = scanner.netstrings(_header(scanner, f"#qrk#{_NUMBER}", "#qrk#10")[0], cut)
    _check_distinct(len(table), len(ids), noun)
    return table


def _check_distinct(n_distinct: int, n: int, noun: str) -> None:
    if n_distinct != n:
        raise ValueError(f"the list that ends here has the same {noun} twice")


def _cut_prefix(template: str, encoding: str, data: bytes) -> str:
    """Return how a template's attributes begin if %m may cut their characters, and else ""."""
    texts = parse_wapiti(template, encoding).texts
    if "%m[" not in template.lower():
        return ""
    # Cut bytes are escaped macro by macro, which fails if they and their neighbours join up.
    touching = "" in texts[1:-1] and template.lower().count("%m[") > 1
    wide = len(bytes(range(128, 256)).decode(encoding, "replace")) < 128
    if (touching if encoding == "utf-8" else wide) and not data.isascii():
        raise ValueError(
            f"in {template!r}, %m may join parts of different characters; open the model and "
            "read the data with encoding='latin-1', which keeps every byte"
        )
    return texts[0]
