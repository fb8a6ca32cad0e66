"""Reads the numbers of a spreadsheet's column, however its locale writes them."""

import re
from collections.abc import Sequence

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
_DECORATION = re.compile("^[$€£¥] ?| ?[$€£¥]$|(?<=^-)[$€£¥]|(?<=[0-9])[ '\u2019](?=[0-9]{3})")
_SPACES = str.maketrans("\u00a0\u202f\u2212", "  -")


def _grammar(point: str, group: str) -> re.Pattern[str]:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+"
    return re.compile(
        f"[+-]?(?:(?:{whole})(?:[{point}][0-9]*)?|[{point}][0-9]+)"
        "(?:[eE][+-]?[0-9]{1,3})?(?: ?%)?"
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def is_missing(cell: str) -> bool:
    """Tell a cell that stands for no value."""
    return cell.lower() in MISSING


def is_fault(cell: str) -> bool:
    """Tell what a failed calculation leaves, such as #DIV/0! or inf."""
    return bool(re.fullmatch(r"#[A-Z/0]+[!?]|#{2,}|[+-]?inf(inity)?", cell, re.IGNORECASE))


def readings(cell: str) -> dict[str, float]:
    """Give the cell's value under each decimal mark with which it is a number."""
    if cell.isascii() and cell.isdigit() and len(cell) < 100:
        return dict.fromkeys(".,", float(cell))
    text = _DECORATION.sub("", cell[:100].translate(_SPACES))
    if text[:1] == "(" and text[-1:] == ")":  # an accountant's negative
        text = "-" + _DECORATION.sub("", text[1:-1])
    found = {}
    for point, grammar in _GRAMMARS.items():
        if len(cell) < 100 and grammar.fullmatch(text):
            plain = text.replace("," if point == "." else ".", "").replace(",", ".")
            found[point] = float(plain.rstrip(" %")) / (100 if text[-1] == "%" else 1)
    return found


def decimal_mark(values: Sequence[dict[str, float]]) -> str | None:
    """Give the mark that more cells need, if any cell needs one."""
    needs = [next(iter(each)) for each in values if len(each) == 1]
    return max(".,", key=needs.count) if needs else None
