"""Labels encoded as integers. A row's label may be known, hidden, or one of a set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Number
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from loglin_core._native.features import encode_symbols
from loglin_core.features.schema import FEW_EXAMPLES
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, position
from loglin_core.support.columns import as_collection, cells_of
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.normalization import normalized
from loglin_core.support.types import Label
from loglin_core.support.values import check_storable, to_python

_Label = TypeVar("_Label", bound=Label)
ANY = -1
MOST_FRACTIONS = 20  # more labels or symbols that are real numbers are taken for measurements


@dataclass(frozen=True)
class LabelSets:
    """What is known of each row's label."""

    codes: Ids  # a label, ANY, or -2 - k for set k
    sets: Floats  # (number of sets, number of labels): 0 for members, and -inf for the rest

    @classmethod
    def of_codes(cls, codes: ArrayLike, n_labels: int) -> "LabelSets":
        """Describe rows whose labels are known or hidden."""
        return cls(np.ascontiguousarray(codes, np.int32), np.empty((0, n_labels)))

    def spread(self, numbers: Ids) -> "LabelSets":
        """Return the same for finer labels, of which the k-th stands for `numbers[k]`."""
        n, codes = self.sets.shape[1], self.codes
        sets = np.vstack(
            [np.where(np.arange(n)[:, None] == numbers, 0, -np.inf), self.sets[:, numbers]]
        )
        codes = np.where(codes >= 0, -2 - codes, np.where(codes == ANY, ANY, codes - n))
        return LabelSets(codes.astype(np.int32), np.ascontiguousarray(sets))

    def members(self) -> Flags:
        """Return a (rows, labels) table of the labels that each row may have."""
        n_labels = self.sets.shape[1]
        by_code = np.vstack([np.eye(n_labels, dtype=bool), self.sets[::-1] == 0, [[1] * n_labels]])
        return by_code.astype(bool)[self.codes]

    def rows_by_label(self, counted: Flags) -> list[Ids]:
        """Return, for each label, the counted rows that have it alone or in a set."""
        n_labels = self.sets.shape[1]
        rows = np.flatnonzero(counted & (self.codes >= 0))
        labels = self.codes[rows]
        in_sets = np.flatnonzero(counted & (self.codes < ANY))
        which, members = np.nonzero((self.sets == 0)[-2 - self.codes[in_sets]])
        rows, labels = np.append(rows, in_sets[which]), np.append(labels, members)
        order = np.argsort(labels.astype(np.min_scalar_type(n_labels)), kind="stable")
        ends = np.cumsum(np.bincount(labels, minlength=n_labels))
        return np.split(rows[order].astype(np.int32), ends[:-1])


class LabelSequences:
    """Sequences of labels, read once, before it is known how labels will be numbered."""

    def __init__(self, sequences: object, name: str = "y", nested: bool = True) -> None:
        numbers: dict[Label, int] = {}
        self.name, self.nested = name, nested
        listed = as_collection(sequences, f"label sequences as {name}")
        self.ids, self.starts = encode_symbols(listed, numbers, "label", _as_list)
        self.distinct = [to_python(label) for label in numbers]
        for k, label in enumerate(self.distinct):
            differs = to_python(label != label)
            if differs is not False or label == frozenset():  # pandas' NA is neither
                what = "an empty set" if isinstance(label, frozenset) else "NaN"
                raise ValueError(
                    f"{self._where(k)}: {what} is not a label; in {name}, None stands for any label"
                )

    def labels(self, earlier: Iterable[Label] = ()) -> list[Label]:
        """Return every label that occurs here or in `earlier`, sorted."""
        named = set(earlier)
        for label in self.distinct:
            named.update(map(to_python, label) if isinstance(label, frozenset) else [label])
        return sorted_labels(named - {None})

    def check_lengths(self, starts: Offsets) -> None:
        """Require a label for each item of each sequence."""
        if len(starts) != len(self.starts):
            raise ValueError(
                f"X has {len(starts) - 1} sequences, but {self.name} has {len(self.starts) - 1}"
            )
        n_labels, n_items = np.diff(self.starts), np.diff(starts)
        for i in np.flatnonzero(n_labels != n_items)[:1]:
            raise ValueError(
                f"sequence {i} has {n_items[i]} items in X, but {n_labels[i]} labels in {self.name}"
            )

    def against(self, labels: Sequence[Label], strict: bool = True) -> LabelSets:
        """Encode each label as its index in `labels`.

        Other labels are refused, or if not `strict` match nothing. One of a type that none of
        `labels` has is always refused.
        """
        known = self._distinct_against(labels, strict)
        return LabelSets(known.codes[self.ids], known.sets)

    def in_terms_of(self, labels: Sequence[Label]) -> list[Label]:
        """Return `distinct`, with each label written as it is in `labels`."""
        known = self._distinct_against(labels, strict=True)
        sets = [
            frozenset(labels[j] for j in np.flatnonzero(row == 0).tolist()) for row in known.sets
        ]
        return [[*labels, *reversed(sets), None][code] for code in known.codes]

    def _distinct_against(self, labels: Sequence[Label], strict: bool) -> LabelSets:
        numbers = {label: k for k, label in enumerate(labels)}
        codes = np.empty(len(self.distinct), np.int32)
        normal_forms = cache(lambda: _by_normal_form(labels))
        set_numbers: dict[frozenset[int], int] = {}
        for k, label in enumerate(self.distinct):
            members = label if isinstance(label, frozenset) else [label]
            for member in members:
                if member not in numbers and member is not None:
                    self._check_type(member, k, labels)
                    if (number := normal_forms().get(normalized(member, "NFC"))) is not None:
                        numbers[member] = number
            known = [numbers[member] for member in members if member in numbers]
            if label is None:
                codes[k] = ANY
            elif strict and len(known) < len(members):
                unknown = next(member for member in members if member not in numbers)
                raise ValueError(
                    f"{self._where(k)}: the label {unknown!r} in {self.name} is not one of the "
                    f"model's, which are {labels!r:.300}"
                )
            elif len(known) == 1:
                codes[k] = known[0]
            else:
                codes[k] = -2 - set_numbers.setdefault(frozenset(known), len(set_numbers))
        sets = np.full((len(set_numbers), len(labels)), -np.inf)
        for row, chosen in zip(sets, set_numbers, strict=True):
            row[list(chosen)] = 0
        is_foreign = len(codes) > 1 and (codes < ANY).all() and np.isinf(sets).all()
        if is_foreign and len(self.ids) >= FEW_EXAMPLES:
            warn(
                f"none of the labels in {self.name}, which are {self.distinct!r:.200}, is one of "
                f"the model's, which are {labels!r:.200}",
                InputWarning,
            )
        return LabelSets(codes, sets)

    def _check_type(self, label: Label, k: int, labels: Sequence[Label]) -> None:
        if labels and type_of(label) not in map(type_of, labels):
            raise ValueError(
                f"{self._where(k)}: the label {label!r:.60} in {self.name} is of another type than "
                f"the model's, which are {labels!r:.200}; convert {self.name} to that type"
            )

    def _where(self, k: int) -> str:
        return position(int(np.argmax(self.ids == k)), self.starts if self.nested else None)


def _by_normal_form(labels: Sequence[Label]) -> dict[Label, int]:
    """Return the labels' numbers by their NFC forms, which match in any Unicode form."""
    return {normalized(label, "NFC"): k for k, label in reversed(list(enumerate(labels)))}


def _as_list(labels: object) -> object:
    """Convert a series to a list, and an array of dates too, which `tolist` may make integers."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "mM":
        return list(labels)
    return cells_of(labels)


def sorted_labels(labels: Iterable[_Label]) -> list[_Label]:
    """Sort labels; those of different types are grouped by type."""
    labels = list(labels)
    try:
        return sorted(labels)  # type: ignore[type-var]
    except TypeError:
        return sorted(labels, key=lambda label: (type(label).__name__, repr(label)))


def joined_labels(earlier: Sequence[Label], named: Iterable[Label]) -> list[Label]:
    """Return the labels that a model has and then, sorted, those that new data adds."""
    known = {normalized(label, "NFC") for label in earlier}
    new = sorted_labels({label for label in named if normalized(label, "NFC") not in known})
    check_storable(new, "label")
    fractions = [label for label in new if isinstance(label, float) and not label.is_integer()]
    if len(fractions) > MOST_FRACTIONS:
        raise ValueError(
            f"y holds {len(fractions):,} different real numbers, such as {fractions[0]!r}, but "
            "labels are discrete; put them in bins, as np.digitize does, or convert them to "
            "strings if each value is a label"
        )
    types, texts = set(map(type_of, earlier)), set(map(_text_of, earlier))
    if earlier and new and (types.isdisjoint(map(type_of, new)) or texts & set(map(_text_of, new))):
        raise ValueError(
            f"the labels {new!r:.200} are of another type than the model's, which are "
            f"{earlier!r:.200}; convert y to that type, or fit a new model"
        )
    warn_of_lookalikes(new, "labels", "classes")
    return [*earlier, *new]


def warn_of_lookalikes(values: Iterable[Label], what: str, noun: str) -> None:
    """Warn of two values that are written alike, such as 1 and "1"."""
    by_text: dict[str, Label] = {}
    for value in values:
        if (first := by_text.setdefault(_text_of(value), value)) is not value:
            warn(
                f"the {what} {first!a:.60} and {value!a:.60} look the same, but are two {noun}; "
                "write them alike if they are one",
                InputWarning,
            )
            break


def type_of(label: object) -> type:
    """Return a label's type, counting all numbers as one."""
    return str if isinstance(label, str) else Number if isinstance(label, Number) else type(label)


def _text_of(label: object) -> str:
    value = int(label) if isinstance(label, float) and label.is_integer() else label
    return normalized(str(value), "NFC")


def accuracy(predicted: Ids, gold: LabelSets, weights: Floats | None = None) -> float:
    """Return the share of rows, among those that are not hidden, that have an acceptable label."""
    correct = predicted == gold.codes
    in_sets = np.flatnonzero(gold.codes < ANY)
    correct[in_sets] = gold.sets[-2 - gold.codes[in_sets], predicted[in_sets]] == 0
    counted = (gold.codes != ANY) * (1.0 if weights is None else weights)
    if not counted.any():
        raise ValueError("there is no label to score against")
    return float(counted[correct].sum() / counted.sum())
