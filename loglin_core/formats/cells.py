"""Reads a spreadsheet's cells: numbers as any locale writes them, and categories as typed."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from loglin_core.support.regex import deferred

_Name = TypeVar("_Name")
_Default = TypeVar("_Default")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."}
_DECORATION = deferred("^[$€£¥] ?| ?[$€£¥]$|(?<=^-)[$€£¥]|(?<=[0-9])[ '\u2019](?=[0-9]{3})")
_SPACES = "\u00a0\u2007\u2009\u202f"
_INVISIBLE = "\u00ad\u200b\u2060"  # not the joiners, which some scripts need
_IN_NUMBERS = str.maketrans(_SPACES + "\u2212\u2013", "    --", _INVISIBLE) | {
    wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)
}
_IN_WORDS = str.maketrans(_SPACES, "    ", _INVISIBLE)
# "1,000" may be 1 or 1000, and a leading zero marks a code.
_WHOLE = deferred(
    r"[-+]?(?:(?:0|[1-9][0-9]{0,14})(?:\.0*|,0{0,2})?|[0-9](?:[.,][0-9]+)?[eE][-+][0-9]{1,2})"
)


def _grammar(point: str, group: str) -> re.Pattern[str]:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+"
    return deferred(
        f"[+-]?(?:(?:{whole})(?:[{point}][0-9]*)?|[{point}][0-9]+)"
        "(?:[eE][+-]?[0-9]{1,3})?(?: ?%)?"
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def folded_name(name: str) -> str:
    """Return what the ways to type a column's name have in common."""
    return " ".join(_folded(name).replace("_", " ").split())


def tidied(cell: str) -> str:
    """Return a category without the differences that nobody sees: NFD, and kinds of space."""
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell.translate(_IN_WORDS))


def likeness(cell: str) -> str | float:
    """Return what a category shares with typos in its letter case, spacing or full stop."""
    if (whole := whole_number(cell)) is not None:
        return whole
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})\.[0-9]{1,15}", cell):
        return float(cell)
    return re.sub(r"(?<=\w\w)\.$", "", " ".join(_folded(cell).split()))


def look_alikes(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each name that has the `likeness` of an earlier one, with that one."""
    firsts: dict[str | float, str] = {}
    for name in names:
        if (first := firsts.setdefault(likeness(name), name)) != name:
            yield name, first


def whole_number(cell: str) -> int | None:
    """Return the value of 1, 1.0 or 1E+00, or None if the cell is no whole number."""
    text = cell if cell.isascii() else cell.translate(_IN_NUMBERS)
    if _WHOLE.fullmatch(text) and (value := float(text.replace(",", "."))).is_integer():
        return int(value) if abs(value) < 1e15 else None
    return None


class NameMatcher(Generic[_Name]):
    """Finds the name that a text stands for, among a model's variables, states or categories."""

    def __init__(self, names: Iterable[_Name]) -> None:
        keys = (str, tidied, likeness, folded_name)  # from the strictest match to the loosest
        self._indexes = [(key, dict[object, list[_Name]]()) for key in keys]
        for name in names:
            for key, index in self._indexes:
                index.setdefault(key(str(name)), []).append(name)

    def get(self, text: str, default: _Default) -> _Name | _Default:
        """Return the one name that is written most nearly so, or `default`."""
        for key, index in self._indexes:
            if len(names := index.get(key(text), [])) == 1:
                return names[0]
        return default


def _folded(text: str) -> str:
    return (
        text.lower() if text.isascii() else unicodedata.normalize("NFKC", tidied(text)).casefold()
    )


def is_missing(cell: str) -> bool:
    """Tell a cell that stands for no value."""
    return cell.lower() in _MISSING


def is_failed_calculation(cell: str) -> bool:
    """Tell a cell such as #DIV/0! or inf."""
    return bool(re.fullmatch(r"#[A-Z/0]+[!?]|#{2,}|[+-]?inf(inity)?", cell, re.IGNORECASE))


def number_values(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark with which it is a number."""
    if cell.isascii() and cell.isdigit() and len(cell) < 100:
        return dict.fromkeys(".,", float(cell))
    text = _DECORATION.sub("", cell[:100].translate(_IN_NUMBERS))
    if text[-1:] == "-" and "." in text.replace(",", "."):  # as ledgers write a negative amount
        text = "-" + text[:-1]
    if text[:1] == "(" and text[-1:] == ")":  # an accountant's negative
        text = "-" + _DECORATION.sub("", text[1:-1])
    found = {}
    for point, grammar in _GRAMMARS.items():
        if len(cell) < 100 and grammar.fullmatch(text):
            plain = text.replace("," if point == "." else ".", "").replace(",", ".")
            found[point] = float(plain.rstrip(" %")) / (100 if text[-1] == "%" else 1)
    return found


def decimal_mark(values: Iterable[dict[str, float]]) -> str | None:
    """Return the mark that more cells need, if any cell needs one."""
    needs = [mark for by_mark in values if len(by_mark) == 1 for mark in by_mark]
    return max(".,", key=needs.count) if needs else None


def are_numbers(column: Iterable[str]) -> bool:
    """Tell cells of which some are numbers, and the rest are missing."""
    filled = [cell for cell in column if not is_missing(cell)]
    return bool(filled) and all(map(number_values, filled))
