"""CRFsuite's data format: a label and its attributes a line, with tabs between."""

import math
import re
import sys
from collections.abc import Iterator

from loglin_core.support.lines import Source, blocks, numbered_lines, problem, source_name

Items = list[dict[str, float]]
_ATTRIBUTE = re.compile(r"((?:\\[:\\]|[^:])*+)(?::(.*))?")
_ESCAPE = re.compile(r"\\([:\\])")


def read_crfsuite(
    path: Source, encoding: str = "utf-8-sig"
) -> tuple[list[list[dict[str, float]]], list[list[str]]]:
    r"""Read a CRFsuite data file.

    An attribute is ``name`` or ``name:value``, with ``\:`` and ``\\`` for those characters in a
    name. Repeats add up. A blank line ends a sequence.

    Parameters
    ----------
    path : path
    encoding : str

    Returns
    -------
    X : list of list of dict
    y : list of list of str
    """
    return read_all(path, encoding)[:2]


def read_all(path: Source, encoding: str) -> tuple[list[Items], list[list[str]], list[list[int]]]:
    """Give the sequences' items, their labels and their line numbers."""
    read = list(sequences(path, encoding))
    if not any(item for items, _, _ in read for item in items):
        raise ValueError(f"{source_name(path)} holds no attributes; they follow a label and a tab")
    for _, labels, numbers in read:
        if "" in labels:
            raise problem(path, numbers[labels.index("")], "the label is empty")
    return [each[0] for each in read], [each[1] for each in read], [each[2] for each in read]


def sequences(path: Source, encoding: str) -> Iterator[tuple[Items, list[str], list[int]]]:
    """Yield each sequence's items, labels and line numbers, as they are read."""
    for block in blocks(numbered_lines(path, encoding)):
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
            labels.append(_ESCAPE.sub(r"\1", label.strip(" ")))
        yield items, labels, [number for number, _ in block]


def _attribute(cell: str) -> tuple[str, float]:
    match = _ATTRIBUTE.fullmatch(cell)
    assert match is not None
    try:
        return _ESCAPE.sub(r"\1", match[1]), float(match[2] or 1)
    except ValueError:
        return cell, math.nan
