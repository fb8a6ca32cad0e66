"""Measures of single labels, in sequences or in one flat list."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Set
from typing import Any

from loglin_core.features.labels import type_of
from loglin_core.metrics.report import Report, aligned, listed
from loglin_core.support.normalization import normalized
from loglin_core.support.values import to_python


def label_report(gold: Iterable[Any], predicted: Iterable[Any]) -> Report:
    """Score each label. The micro-averaged F1 is the accuracy.

    Parameters
    ----------
    gold, predicted : list of labels, or of lists of labels
        Items whose gold label is None or NaN are left out. The two sides must be of one type:
        strings are never compared with numbers.

    Returns
    -------
    Report
    """
    true, found, right = Counter[Any](), Counter[Any](), Counter[Any]()
    spellings: dict[Any, Any] = {}  # the first of those that differ only in their Unicode form
    for pair, count in Counter(_pairs(gold, predicted)).items():
        ours, theirs = (spellings.setdefault(normalized(label, "NFC"), label) for label in pair)
        true[ours] += count
        found[theirs] += count
        right[ours] += count * (ours == theirs)
    _check_comparable(true, found)
    return Report(true, found, right)


def many_to_one(gold: Iterable[Any], predicted: Iterable[Any]) -> float:
    """Return the accuracy when each predicted state stands for its most frequent gold label.

    Parameters
    ----------
    gold, predicted : list of labels, or of lists of labels

    Returns
    -------
    float

    Examples
    --------
    >>> many_to_one([["N", "V", "N", "N"]], [[0, 0, 0, 1]])
    0.75
    """
    counts, best = Counter(_pairs(gold, predicted)), Counter[Any]()
    for (_, state), count in counts.items():
        best[state] = max(best[state], count)
    return best.total() / counts.total()


def _pairs(gold: Iterable[Any], predicted: Iterable[Any]) -> list[tuple[Any, Any]]:
    """Return each gold label with its prediction. None and NaN are hidden labels."""
    ours, theirs = listed(gold, "labels"), listed(predicted, "labels")
    if not any(_is_sequence(each) for each in ours[:1]):
        ours, theirs = [ours], [theirs]
    pairs = [
        (to_python(true), to_python(found))
        for sequences in aligned(ours, theirs)
        for true, found in zip(*sequences, strict=True)
        if true is not None and not (isinstance(true, float) and math.isnan(true))
    ]
    if not pairs:
        raise ValueError("there is no label to score against")
    return pairs


def _is_sequence(item: object) -> bool:
    return isinstance(item, Iterable) and not isinstance(item, str | bytes | Set)


def _check_comparable(gold: Collection[Any], predicted: Collection[Any]) -> None:
    """Refuse predictions that could never equal the gold labels, whatever the model had learnt."""
    fractions = [each for each in predicted if isinstance(each, float) and not each.is_integer()]
    if fractions and not any(isinstance(each, float) and not each.is_integer() for each in gold):
        raise ValueError(
            f"the predictions hold fractions such as {fractions[0]:.4g}, but no gold label is one; "
            "give labels, not probabilities or scores"
        )
    ours, theirs = (
        {type_of(label): label for label in side if label is not None} for side in (gold, predicted)
    )
    spellings = {str(label): label for label in gold}
    clashes = [
        (spellings[str(label)], label)
        for label in predicted
        if label not in gold and str(label) in spellings
    ]
    if theirs and ours.keys().isdisjoint(theirs):
        clashes.append((next(iter(ours.values())), next(iter(theirs.values()))))
    for true, found in clashes[:1]:
        raise ValueError(
            f"the gold label {true!r:.40} is of type {type(true).__name__}, but the predicted "
            f"label {found!r:.40} is of type {type(found).__name__}; convert one side"
        )
