"""CRFsuite's data format: a label and its attributes a line, with tabs between."""

import math
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from loglin_core.formats.weights import with_weights
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import Line, Source, blocks, numbered_lines, problem, source_name

Items = list[dict[str, float]]
_ATTRIBUTE = re.compile(r"((?:\\[:\\]|[^:])*+)(?::(.*))?")
_ESCAPE = re.compile(r"\\([:\\])")
# A label such as @ or @user is a label, though CRFsuite itself refuses it.
_DECLARATION = re.compile(r"\s*(@weight(?![^\s:])|@\w+(?=:))(?:: *([^\t ]*))?\s*")


class Sequence(NamedTuple):
    """The lines between two blank ones."""

    items: Items
    labels: list[str]
    lines: list[int]
    weight: float


def read_crfsuite(
    path: Source, encoding: str = "utf-8-sig", return_weights: bool = False
) -> tuple[Any, ...]:
    r"""Read a CRFsuite data file.

    An attribute is ``name`` or ``name:value``, with ``\:`` and ``\\`` for those characters in a
    name. Repeats add up. A blank line ends a sequence, and a line ``@weight:2`` sets its weight.
    As in CRFsuite, a number after a label's colon is dropped.

    Parameters
    ----------
    path : path
    encoding : str
    return_weights : bool
        Also return the weights, so that ``fit(*read_crfsuite(path, return_weights=True))`` uses
        them. Otherwise a file that has weights gets a warning.

    Returns
    -------
    X : list of list of dict
    y : list of list of str
    sample_weight : ndarray
        Only with `return_weights`.
    """
    X, y, _, weights = read_all(path, encoding)
    return with_weights(path, (X, y), weights, return_weights)


def read_all(
    path: Source, encoding: str
) -> tuple[list[Items], list[list[str]], list[list[int]], list[float]]:
    """Return the sequences' items, labels, line numbers and weights."""
    read = list(sequences(path, encoding))
    if not any(item for sequence in read for item in sequence.items):
        raise ValueError(f"{source_name(path)} holds no attributes; they follow a label and a tab")
    for _, labels, numbers, _ in read:
        if "" in labels:
            raise problem(path, numbers[labels.index("")], "the label is empty")
    used = {label for items, labels, *_ in read for k, label in enumerate(labels) if items[k]}
    for items, labels, numbers, _ in read:
        if stray := [k for k, label in enumerate(labels) if not items[k] and label not in used]:
            cause = f"{labels[stray[0]]!r:.60} is read as a label, though it never has attributes"
            warn(
                str(problem(path, numbers[stray[0]], f"{cause}; if it is a title, remove it")),
                InputWarning,
            )
            break
    X, y, lines, weights = map(list, zip(*read, strict=True))
    return X, y, lines, weights


def sequences(path: Source, encoding: str) -> Iterator[Sequence]:
    """Yield the sequences as they are read."""
    for lines in blocks(numbered_lines(path, encoding)):
        block, weight = _without_declarations(path, lines)
        items, labels = [], []
        tabs = any("\t" in text for _, text in block)
        for number, text in block:
            if tabs and "\t" not in text and " " in text.strip():
                raise problem(path, number, f"expected tabs, as on other lines: {text!r:.60}")
            label, *cells = text.split("\t") if tabs else text.strip(" ").split(" ")
            item: dict[str, float] = {}
            for cell in filter(None, cells):
                name, value = _attribute(cell) if ":" in cell or "\\" in cell else (cell, 1.0)
                if not math.isfinite(value):
                    cause = f"expected a number after the colon in {cell!r:.60}"
                    raise problem(path, number, cause + r"; a colon in a name is written \:")
                item[sys.intern(name)] = item[name] + value if name in item else value
            items.append(item)
            labels.append(_label(label.strip(" ")))
        if block:
            yield Sequence(items, labels, [number for number, _ in block], weight)


def _without_declarations(path: Source, lines: list[Line]) -> tuple[list[Line], float]:
    """Return the lines of a sequence's items, and its weight. An item may follow on one line."""
    kept, weight = [], 1.0
    for number, text in lines:
        if declared := _DECLARATION.match(text):
            name, weight = _attribute(f"{declared[1]}:{declared[2] or 'nan'}")
            if name != "@weight" or not 0 <= weight < math.inf:
                cause = (
                    "expected a declaration such as @weight:2, with a number that is not negative"
                )
                raise problem(path, number, f"{cause}; found {declared[0].strip()!r:.60}")
        if rest := text[declared.end() :] if declared else text:
            kept.append((number, rest))
    return kept, weight


def _label(cell: str) -> str:
    """Drop a label's number, as in N:1. The tags : and nmod:poss are kept whole."""
    if ":" not in cell and "\\" not in cell:
        return cell
    name, value = _attribute(cell)
    return name if name and math.isfinite(value) and cell[-1] != ":" else _ESCAPE.sub(r"\1", cell)


def _attribute(cell: str) -> tuple[str, float]:
    match = _ATTRIBUTE.fullmatch(cell)
    assert match is not None
    try:
        return _ESCAPE.sub(r"\1", match[1]), float(match[2] or 1)
    except ValueError:
        return cell, math.nan
