"""Labels that mark spans: IOB1, IOB2, IOBES and BILOU, read as the CoNLL evaluation reads them.

A label has a role (B, I, E, S or O) and a type. The role is a prefix, as in B-PER, or a suffix, as
in PER-B. A plain label, such as PER, has the role I, so a run of it is one span.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import TypeGuard

from loglin_core.support import checks
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.normalization import normalized
from loglin_core.support.types import Label

Span = tuple[int, int, Label]
Role = tuple[str, Label]  # with its type
SCHEMES = ("prefix", "suffix", "plain")
OUTSIDE: Role = ("O", None)
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
# Plain labels that more likely stand for no span, or hold a role in a notation that we do not read.
_LIKE_OUTSIDE = re.compile(
    r"[\W_]*(|o|out|outside|others?|none|null|nil|nan|pad|\d+)[\W_]*", re.IGNORECASE
)
_LIKE_ROLE = re.compile(
    r"^(b|i|begin|inside)[\W_]|[\W_](b|i|begin|inside)$|^\(.*\*$", re.IGNORECASE
)


def parse(label: Label, scheme: str = "prefix") -> Role:
    """Return a label's role and type. A label that has no role in this scheme is plain."""
    if label in ("O", "o"):
        return OUTSIDE
    if label is None or isinstance(label, frozenset):
        raise ValueError("spans need every label to be known")
    if isinstance(label, str) and scheme != "plain":
        if label in ("B", "I", "E", "S", "M"):
            return _ROLES[label], ""
        mark, kind = (label[:2], label[2:]) if scheme == "prefix" else (label[:-3:-1], label[:-2])
        if kind and mark[1] in "-_" and mark[0].upper() in _ROLES:
            return _ROLES[mark[0].upper()], kind
    return "I", label


def has_role(label: Label, scheme: str = "prefix") -> TypeGuard[str]:
    """Tell a label such as B-PER from O and from a plain one."""
    role, kind = parse(label, scheme)
    return role != "O" and kind != label


def scheme_of(labels: Collection[Label]) -> str:
    """Return the scheme in which the most labels have a role, or "plain" if none has one."""
    prefixed = [label for label in labels if has_role(label)]
    suffixed = [label for label in labels if has_role(label, "suffix")]
    # Without a B or an I, endings such as those of SIZE_S and SIZE_L are no roles.
    if len(suffixed) > len(prefixed) and any(label[-1] in "BIbi" for label in suffixed):
        return "suffix"
    return "prefix" if prefixed else "plain"


def roles_of(
    labels: Iterable[Label], scheme: str | None = None, outside: object = None
) -> dict[Label, Role]:
    """Return each label's role and type. Without `scheme`, one scheme must explain them all."""
    if outside is None:
        marks: list[object] = ["O", "o"]
    else:
        marks = list(outside) if isinstance(outside, list | tuple | set | frozenset) else [outside]
    distinct = dict.fromkeys(labels)
    others = [label for label in distinct if label not in marks]
    roles = dict.fromkeys(distinct, OUTSIDE)
    if scheme not in ("suffix", "plain") and _are_bare_roles(others):
        return roles | {label: (_ROLES[str(label).upper()], "") for label in others}
    if scheme is None:
        scheme = scheme_of(others)
        _check_explained(others, scheme)
        if scheme == "plain" and others and outside is None and len(others) == len(distinct):
            warn(
                f"no label is 'O', so each of {others!r:.100} counts as a type of span; pass "
                "`outside` if one of them marks no span, or else scheme='plain'",
                InputWarning,
            )
    checks.choice(scheme, "scheme", SCHEMES)
    first_forms: dict[Label, Label] = {}  # of types that differ only in their Unicode form
    for label in others:
        role, kind = parse(label, scheme)
        if role == "O":  # though `outside` names other labels
            role, kind = "I", label
        roles[label] = role, first_forms.setdefault(normalized(kind, "NFC"), kind)
    return roles


def mark_spans(labels: Collection[Label]) -> bool:
    """Tell whether most labels but O have a role, unlike parts of speech."""
    others = [label for label in labels if label is not None and parse(label) != OUTSIDE]
    scheme = scheme_of(others)
    return 2 * sum(has_role(label, scheme) for label in others) > len(others)


def show_no_roles(labels: Collection[Label]) -> bool:
    """Tell whether labels are names or numbers, such as A, B and 0, that mark no role in a span."""
    others = [label for label in labels if label not in ("O", "o")]
    longer = [label for label in others if isinstance(label, str) and len(label) > 1]
    return not _are_bare_roles(others) and scheme_of(longer) == "plain"


def continues(before: Role, after: Role) -> bool:
    """Tell whether two labels in a row belong to one span."""
    return before[0] in "BI" and after[0] in "IE" and before[1] == after[1]


def spans(labels: Sequence[Label], roles: Mapping[Label, Role] | None = None) -> list[Span]:
    """Return (start, end, type) for each span, given the `roles_of` all the labels in use."""
    roles = roles_of(labels) if roles is None else roles
    found: list[Span] = []
    before = OUTSIDE
    for t, label in enumerate(labels):
        role = roles[label]
        if continues(before, role):
            found[-1] = found[-1][0], t + 1, role[1]
        elif role[0] != "O":
            found.append((t, t + 1, role[1]))
        before = role
    return found


def is_legal(before: Label, after: Label, constraints: str, scheme: str) -> bool:
    """Tell whether "iob2" or "iobes" allows one label after another. None is either end."""
    before, after = ("O" if label is None else label for label in (before, after))
    first, second = parse(before, scheme), parse(after, scheme)
    must_continue = constraints == "iobes" and has_role(before, scheme) and first[0] in "BI"
    must_be_continuation = has_role(after, scheme) and second[0] in "IE"
    return continues(first, second) or not (must_continue or must_be_continuation)


def repair(sequences: Iterable[Sequence[str]]) -> list[list[str]]:
    """Write the same spans in legal IOB2, or in legal IOBES or BILOU if those are in use."""
    repaired = [list(labels) for labels in sequences]
    distinct = set(chain.from_iterable(repaired))
    scheme = scheme_of(distinct)
    roles: dict[Label, Role] = {label: parse(label, scheme) for label in distinct}
    marked = {label for label in distinct if has_role(label, scheme)}
    letters = {label[-1 if scheme == "suffix" else 0] for label in marked}
    capitals = {letter.upper() for letter in letters}
    last, single = "LU" if capitals & {"L", "U"} else "ES" if capitals & {"E", "S"} else "IB"
    inside = "M" if "M" in capitals else "I"
    for labels in repaired:
        for start, end, _ in spans(labels, roles):
            wanted = single if end == start + 1 else "B" + inside * (end - start - 2) + last
            for t, letter in enumerate(wanted if capitals & letters else wanted.lower(), start):
                if (label := labels[t]) in marked:
                    labels[t] = label[:-1] + letter if scheme == "suffix" else letter + label[1:]
    return repaired


def _are_bare_roles(labels: list[Label]) -> bool:
    """Tell whether the labels are roles without a type, as in word segmentation."""
    letters = {label.upper() if isinstance(label, str) else None for label in labels}
    return "B" in letters and letters <= set(_ROLES)


def _check_explained(found: list[Label], scheme: str) -> None:
    """Refuse any label that would become a type of span only because no scheme explains it."""
    advice = "pass it as `outside` if it marks no span, or set `scheme` to 'prefix', 'suffix' or "
    advice += "'plain' to make each run of it a span"
    labels = [label for label in found if isinstance(label, str)]
    for label in found:
        if not isinstance(label, str):
            raise ValueError(
                f"the label {label!r:.40} is not a string, so it shows no span's type or ends; "
                "replace ids by names such as 'B-PER', or pass scheme='plain' and `outside`"
            )
    typed = [label for label in labels if has_role(label, scheme) and len(label) > 1]
    for label in labels if scheme != "plain" else ():
        if label not in typed and (typed or not has_role(label, scheme)):
            example = next(other for other in (*typed, *labels) if has_role(other, scheme))
            raise ValueError(
                f"the label {label!r:.40} is neither 'O' nor of the same form as {example!r:.40}; "
                f"{advice}"
            )
    known = set(labels)
    for label in labels if scheme == "plain" else ():
        if _LIKE_OUTSIDE.fullmatch(label):
            raise ValueError(f"the label {label!r:.40} does not look like a type; {advice}")
        has_inside = (label[0] == "B" and "I" + label[1:] in known) or (
            label[-1] == "B" and label[:-1] + "I" in known
        )
        if has_inside or _LIKE_ROLE.search(label):
            raise ValueError(
                f"the label {label!r:.40} seems to mark a place in a span, in an unknown notation; "
                "write it like 'B-PER' or 'PER-B', or pass scheme='plain' if it is a type"
            )
