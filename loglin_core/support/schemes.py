"""Labels that mark spans: IOB1, IOB2, IOBES and BILOU, read as the CoNLL evaluation reads them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

Span = tuple[int, int, Any]
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}


@lru_cache(maxsize=4096, typed=True)
def parse(label: Any) -> tuple[str, Any]:
    """Give a label's role (B, I, E, S or O) and its type. One without a prefix has the role I."""
    if label in ("O", "o"):
        return "O", None
    if label is None or isinstance(label, frozenset):
        raise ValueError("spans need every label to be known")
    if isinstance(label, str) and label[:1].upper() in _ROLES:
        if len(label) > 2 and label[1] in "-_":
            return _ROLES[label[0].upper()], label[2:]
        if label in ("B", "I", "E", "S", "M"):
            return _ROLES[label], ""
    return "I", label


def continues(before: Any, after: Any) -> bool:
    """Tell whether two labels in a row belong to one span."""
    (role, kind), (next_role, next_kind) = parse(before), parse(after)
    return role in "BI" and next_role in "IE" and kind == next_kind


def spans(labels: Sequence[Any]) -> list[Span]:
    """Give (start, end, type) for each span."""
    found: list[Span] = []
    for t, label in enumerate(labels):
        if t and continues(labels[t - 1], label):
            found[-1] = found[-1][0], t + 1, found[-1][2]
        elif parse(label)[0] != "O":
            found.append((t, t + 1, parse(label)[1]))
    return found


def is_legal(before: Any, after: Any, scheme: str) -> bool:
    """Tell whether "iob2" or "iobes" allows one label after another. None is either end."""
    before, after = ("O" if label is None else label for label in (before, after))
    must_go_on = scheme == "iobes" and has_prefix(before) and parse(before)[0] in "BI"
    must_follow = has_prefix(after) and parse(after)[0] in "IE"
    return continues(before, after) or not (must_go_on or must_follow)


def has_prefix(label: Any) -> bool:
    """Tell a label such as B-PER from O and from a plain one."""
    role, kind = parse(label)
    return role != "O" and kind != label


def repair(sequences: Iterable[Sequence[str]]) -> list[list[str]]:
    """Write the same spans in legal IOB2, or in legal IOBES or BILOU if those are in use."""
    repaired = [list(labels) for labels in sequences]
    prefixes = {label[0] for label in set().union(*repaired) if has_prefix(label)}
    capitals = {prefix.upper() for prefix in prefixes}
    last, single = "LU" if capitals & {"L", "U"} else "ES" if capitals & {"E", "S"} else "IB"
    inside = "M" if "M" in capitals else "I"
    for labels in repaired:
        for start, end, _ in spans(labels):
            roles = single if end == start + 1 else "B" + inside * (end - start - 2) + last
            roles = roles if capitals & prefixes else roles.lower()
            for t in filter(lambda t: has_prefix(labels[t]), range(start, end)):
                labels[t] = roles[t - start] + labels[t][1:]
    return repaired
