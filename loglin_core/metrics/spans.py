"""Measures of labelled spans."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any

from loglin_core.metrics.report import Report, aligned
from loglin_core.support.schemes import roles_of, spans


def span_report(
    gold: Iterable[Any], predicted: Iterable[Any], scheme: str | None = None, outside: Any = None
) -> Report:
    """Score spans by type. A span is right if its type and both of its ends are.

    Labels may be IOB1, IOB2, IOBES or BILOU. As in the CoNLL evaluation, an ``I-`` label that
    continues no span opens one.

    Parameters
    ----------
    gold, predicted : iterable of sequences of labels
    scheme : {"prefix", "suffix", "plain"}, optional
        Whether labels look like ``B-PER``, ``PER-B`` or ``PER``; ``_`` may stand for ``-``. A run
        of one plain label is a span. By default all labels must be strings of one of these forms.
        With a scheme, any label that does not have its form counts as plain.
    outside : label or list of labels, optional
        What marks a token that is in no span; ``"O"`` by default.

    Returns
    -------
    Report
    """
    pairs = aligned(gold, predicted)
    roles = roles_of(chain.from_iterable(chain.from_iterable(pairs)), scheme, outside)
    counts: list[Counter[Any]] = [Counter(), Counter(), Counter()]
    for ours, theirs in pairs:
        true, found = set(spans(ours, roles)), set(spans(theirs, roles))
        for counter, each in zip(counts, (true, found, true & found), strict=True):
            counter.update(kind for _, _, kind in each)
    return Report(*counts)


def span_f1(
    gold: Iterable[Any], predicted: Iterable[Any], scheme: str | None = None, outside: Any = None
) -> float:
    """Return the F1 of all spans together, as `span_report` counts them.

    Parameters
    ----------
    gold, predicted, scheme, outside
        As for `span_report`.

    Returns
    -------
    float

    Examples
    --------
    >>> span_f1([["B-NP", "I-NP", "O", "B-VP"]], [["B-NP", "B-NP", "O", "B-VP"]])
    0.4
    """
    return span_report(gold, predicted, scheme, outside).micro["f1"]
