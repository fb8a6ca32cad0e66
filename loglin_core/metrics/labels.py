"""Measures of single labels, in sequences or in one flat list."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from loglin_core.features.encoder import as_collection
from loglin_core.features.labels import plain
from loglin_core.metrics.report import Report, aligned


def label_report(gold: Iterable[Any], predicted: Iterable[Any]) -> Report:
    """Score each label. The micro-averaged F1 is the accuracy.

    Parameters
    ----------
    gold, predicted : list of labels, or of lists of labels
        Items whose gold label is None are left out.

    Returns
    -------
    Report
    """
    pairs = _pairs(gold, predicted)
    right = Counter(ours for ours, theirs in pairs if ours == theirs)
    return Report(Counter(ours for ours, _ in pairs), Counter(theirs for _, theirs in pairs), right)


def many_to_one(gold: Iterable[Any], predicted: Iterable[Any]) -> float:
    """Give the accuracy when each predicted state stands for its most frequent gold label.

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
    if not counts:
        raise ValueError("there is no label to score against")
    for (_, state), count in counts.items():
        best[state] = max(best[state], count)
    return best.total() / counts.total()


def _pairs(gold: Iterable[Any], predicted: Iterable[Any]) -> list[tuple[Any, Any]]:
    ours, theirs = list(as_collection(gold, "labels")), list(as_collection(predicted, "labels"))
    if not any(isinstance(each, list | tuple | np.ndarray) for each in ours[:1]):
        ours, theirs = [ours], [theirs]
    return [
        (plain(true), plain(found))
        for sequences in aligned(ours, theirs)
        for true, found in zip(*sequences, strict=True)
        if true is not None
    ]
