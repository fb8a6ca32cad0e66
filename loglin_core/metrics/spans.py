"""Measures of labelled spans."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from loglin_core.metrics.report import Report, aligned
from loglin_core.support.schemes import spans


def span_report(gold: Iterable[Any], predicted: Iterable[Any]) -> Report:
    """Score spans by type. A span is right if its type and both of its ends are.

    Labels may be IOB1, IOB2, IOBES or BILOU. As in the CoNLL evaluation, an ``I-`` label that
    continues no span opens one. A run of one label without a prefix is a span too.

    Parameters
    ----------
    gold, predicted : iterable of sequences of labels

    Returns
    -------
    Report
    """
    counts: list[Counter[Any]] = [Counter(), Counter(), Counter()]
    for ours, theirs in aligned(gold, predicted):
        true, found = set(spans(ours)), set(spans(theirs))
        for counter, each in zip(counts, (true, found, true & found), strict=True):
            counter.update(kind for _, _, kind in each)
    return Report(*counts)


def span_f1(gold: Iterable[Any], predicted: Iterable[Any]) -> float:
    """Give the F1 of all spans together, as `span_report` counts them.

    Parameters
    ----------
    gold, predicted : iterable of sequences of labels

    Returns
    -------
    float

    Examples
    --------
    >>> span_f1([["B-NP", "I-NP", "O", "B-VP"]], [["B-NP", "B-NP", "O", "B-VP"]])
    0.4
    """
    return span_report(gold, predicted).micro["f1"]
