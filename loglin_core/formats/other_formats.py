"""Recognises files that are given to a reader of columns but hold something else."""

import re
from collections.abc import Iterable

from loglin_core.support.lines import Line, Source, problem

_SHOWN = 2000  # characters that show a format
# What each format opens with, and its name.
_OPENINGS = [
    (
        # With a tab in the first line, it is a table that has JSON in its first cell.
        r"(?![^\n]*\t)"
        r"""((\[\s*)?\{\s*("[^"\n]*"|'\w+')\s*:|\[\s*\[[\s\[]*"[^"\n]*"\s*[,\]]|\["[^"\n]*",)""",
        "JSON or JSON Lines",
    ),
    (r"<\?xml\s|<!doctype\s+html|<html[\s>][^\n]*\n\s*<", "XML or HTML"),
    (r"(%.*\n)*@relation\s.*\n(%.*\n)*@attribute\s", "Weka's ARFF"),
    (r"\{\\rtf1", "RTF"),
    (r"version https://git-lfs\.", "a Git LFS pointer, not the data itself"),
]


def refuse_other_formats(source: Source, lines: Iterable[Line], expected: str) -> None:
    """Refuse a file whose first lines name or plainly show another format."""
    filled = [(number, text[:_SHOWN].strip()) for number, text in lines if text.strip()]
    opening = "\n".join(text for _, text in filled)
    for pattern, name in _OPENINGS:
        if re.match(pattern, opening, re.IGNORECASE):
            raise problem(source, filled[0][0], f"this file is {name}; expected {expected}")
