"""Recodes labels that mark spans into IOBES for training, and back.

Each inner label, such as S-PER, stands for one of the user's labels, such as B-PER, and says where
in its span a token lies. So results turn into the user's labels one token at a time. Where a place
has two labels in the user's scheme, as the start of a span has in IOB1, it has two inner labels.
"""

import copy
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from loglin_core.features.labels import ANY, LabelSequences, sorted_labels
from loglin_core.support import schemes
from loglin_core.support.arrays import Floats, Ids
from loglin_core.support.schemes import Role
from loglin_core.support.stored import Record, StoredFields, expect, field
from loglin_core.support.types import Label

_STARTS, _ENDS = "BS", "ES"  # the places at which a span starts, and at which it ends
_PLACES = "IBES"  # by starts + 2 * ends
_UNKNOWN = 2  # in place of either flag, beside a label that is hidden or one of a set
Places = Counter[tuple[Label, str]]  # how often each label stands at each place


@dataclass(frozen=True, eq=False)
class SpanCoding(StoredFields, kind="span-coding"):
    """The user's label for each inner label, and which ends of a span the user's scheme marks."""

    outer: dict[str, Any]  # an inner label's first letter is its place
    marks_starts: bool
    marks_ends: bool

    @classmethod
    def learn(cls, labels: list[Label], places: Places, earlier: Self | None) -> Self:
        """Find the scheme that most spans follow. Others are then read as if they followed it."""
        roles = _roles(labels)
        marked = [(roles[k][0], at, n) for (k, at), n in places.items() if _is_marked(k, roles)]

        def marks(at_end: str) -> bool:
            votes = [n if role in at_end else -n for role, at, n in marked if at in at_end]
            return sum(votes) > 0 if votes else any(role in at_end for role, _ in roles.values())

        if earlier and any(name[0] != "O" for name in earlier.outer):
            starts, ends = earlier.marks_starts, earlier.marks_ends
        else:
            starts, ends = marks(_STARTS), marks(_ENDS)
        singles = sum((Counter({role: n}) for role, at, n in marked if at == "S"), Counter[str]())
        single = max("SBE", key=singles.__getitem__) if starts and ends else "B" if starts else "E"
        role_at = {"B": "B" if starts else "I", "I": "I", "E": "E" if ends else "I", "S": single}

        def is_regular(label: Label) -> bool:
            return (starts or ends) and _is_marked(label, roles)

        # An ill-formed span may need a label that y lacks.
        needed = {(role_at[at], roles[k][1]): k for k, at in places if is_regular(k)}
        more = [
            _with_role(str(k), key[0], labels)
            for key, k in needed.items()
            if key not in roles.values()
        ]
        roles = _roles([*labels, *sorted(more)])
        pairs: list[tuple[str, Label]] = []
        for label, (role, _) in roles.items():
            possible = {"B": _STARTS, "E": _ENDS, "I": _PLACES}.get(role, role)
            regular = [at for at in _PLACES if role_at[at] == role]
            pairs += [(at, label) for at in (regular if is_regular(label) else possible)]

        outer = dict(earlier.outer) if earlier else {}
        known = {(name[0], label) for name, label in outer.items()}
        # The plain name goes to the role I, which IOB1 and IOE1 use the most.
        for at, label in sorted(pairs, key=lambda pair: roles[pair[1]][0] != "I"):
            if (at, label) not in known:
                name = at if roles[label][1] in ("", None) else f"{at}-{roles[label][1]}"
                outer[f"{name} ({label!r})" if name in outer else name] = label
        return cls(outer, starts, ends)

    @cached_property
    def labels(self) -> list[Label]:
        """The user's labels."""
        return sorted_labels(set(self.outer.values()))

    def numbers(self, inner: list[str]) -> Ids:
        """Return the place in `labels` of what each inner label stands for."""
        numbers = {label: k for k, label in enumerate(self.labels)}
        return np.array([numbers[self.outer[name]] for name in inner], np.int32)

    def constraints(self, inner: list[str], given: Floats | None) -> Floats:
        """Return the transition block that allows only well-formed spans, and what `given` allows.

        That is a block over the user's labels.
        """
        numbers = self.numbers(inner)
        is_open, goes_on = ([name[0] in places for name in inner] for places in ("BI", "IE"))
        joins = _continues(self.labels)[np.ix_(numbers, numbers)]
        steps = (joins == np.array(is_open)[:, None]) & (joins == goes_on)
        block = np.where(np.vstack([steps, np.logical_not([goes_on, is_open])]), 0.0, -np.inf)
        return (
            block if given is None else block + given[np.ix_(np.append(numbers, [-2, -1]), numbers)]
        )

    def recode(self, y: LabelSequences) -> LabelSequences:
        """Return `y` in the inner labels. Beside a hidden label, a token may get a set of them."""
        labels, roles = self.labels, _roles(self.labels)
        kinds, ids = np.unique(_kinds_of_tokens(y, labels), return_inverse=True)

        def inner(given: object, starts: int, ends: int) -> object:
            if given is None:
                return None
            members = given if isinstance(given, frozenset) else {given}
            types = {roles[label][1] for label in members}
            fitting = [
                name
                for name, label in self.outer.items()
                if roles[label][1] in types
                and (
                    name[0] == "O"
                    or (
                        starts in (name[0] in _STARTS, _UNKNOWN)
                        and ends in (name[0] in _ENDS, _UNKNOWN)
                    )
                )
            ]
            names = [name for name in fitting if self.outer[name] in members] or fitting
            if not names:
                raise ValueError(
                    f"y has the label {given!r:.60} at a place where no span can have it"
                )
            return names[0] if len(names) == 1 else frozenset(names)

        known, recoded = y.in_terms_of(labels), copy.copy(y)
        recoded.ids = ids.astype(np.int32)
        recoded.distinct = [inner(known[k // 9], k % 3, k // 3 % 3) for k in kinds.tolist()]
        return recoded

    @classmethod
    def from_record(cls, record: Record) -> Self:
        outer = field(record, "outer", dict)
        expect(
            all(isinstance(name, str) and name[:1] in tuple("BIESO") for name in outer), "labels"
        )
        self = cls(outer, field(record, "marks_starts", bool), field(record, "marks_ends", bool))
        _roles(self.labels)
        return self


def count_places(y: LabelSequences, labels: list[Label]) -> Places:
    """Count the tokens whose place in a span is known."""
    known, roles, places = y.in_terms_of(labels), _roles(labels), Places()
    for kind, n in zip(*np.unique(_kinds_of_tokens(y, labels), return_counts=True), strict=True):
        label, starts, ends = known[kind // 9], kind % 3, kind // 3 % 3
        if _UNKNOWN not in (starts, ends) and roles[label][0] != "O":
            places[label, _PLACES[starts + 2 * ends]] += int(n)
    return places


def _kinds_of_tokens(y: LabelSequences, labels: list[Label]) -> np.ndarray:
    """Return for each token ``9 * its id in y + 3 * whether a span ends + whether one starts``."""
    codes = y.against(labels).codes
    before = np.roll(codes, 1)
    joins = _continues(labels)[np.maximum(before, 0), np.maximum(codes, 0)]
    cuts = np.append(np.where(np.minimum(before, codes) <= ANY, _UNKNOWN, ~joins), 1)
    cuts[y.starts] = 1
    starts, ends = (np.where(codes <= ANY, _UNKNOWN, side) for side in (cuts[:-1], cuts[1:]))
    return np.asarray(9 * y.ids.astype(np.int64) + 3 * ends + starts)


def _roles(labels: list[Label]) -> dict[Label, Role]:
    return schemes.roles_of(labels, schemes.scheme_of(labels))


def _continues(labels: list[Label]) -> np.ndarray:
    roles = list(_roles(labels).values())
    return np.array([[schemes.continues(a, b) for b in roles] for a in roles])


def _is_marked(label: Label, roles: dict[Label, Role]) -> bool:
    """Tell a label such as B-PER from O, and from a plain one such as PER."""
    return roles[label][0] != "O" and roles[label][1] != label


def _with_role(label: str, role: str, labels: list[Label]) -> str:
    """Return a label of the same type, with the letter that the other labels have for a role."""
    at = -1 if schemes.scheme_of(labels) == "suffix" else 0
    roles = _roles(labels)
    letters = (str(k)[at] for k in labels if _is_marked(k, roles) and roles[k][0] == role)
    letter = next(letters, role)
    return label[:-1] + letter if at else letter + label[1:]
