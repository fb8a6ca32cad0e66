"""Metrics of labels, and of the spans that sequences of labels mark."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Set
from itertools import chain

import numpy as np

from loglin_core.features.label_lists import LabelList, LabelLists
from loglin_core.features.labels import type_of
from loglin_core.metrics.report import Report, compare_spans, listed
from loglin_core.support import checks
from loglin_core.support.arrays import is_frame, is_sparse
from loglin_core.support.columns import cells_of
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.normalization import normalized
from loglin_core.support.schemes import roles_of, spans
from loglin_core.support.spans import Labelled, is_span, parts_of_span
from loglin_core.support.types import Label, Targets
from loglin_core.support.values import to_python

_Sequences = list[list[Label]]


def label_report(gold: Targets, predicted: Targets, multilabel: bool | None = None) -> Report:
    """Score each label. With one label an item, the micro-averaged F1 is the accuracy.

    Parameters
    ----------
    gold, predicted : list of labels, or of lists of labels
        Items whose gold label is None or NaN are left out. The two sides must be of one type:
        strings are never compared with numbers.
    multilabel : bool, optional
        Whether each inner list holds all the labels of one row, in any order, rather than those
        of a sequence. The two sides may then also be matrices of 0 and 1. It is assumed for the
        lists that a multi-label model predicts, for predicted sets, and for sparse matrices.

    Returns
    -------
    Report
    """
    gold, predicted = (list(k) if isinstance(k, Iterator) else k for k in (gold, predicted))
    if multilabel is None:
        multilabel = _is_multilabel(gold, predicted)
    if checks.flag(multilabel, "multilabel"):
        return _multilabel_report(gold, predicted)
    true, found, right = Counter[Label](), Counter[Label](), Counter[Label]()
    first: dict[Label, Label] = {}  # of the labels that differ only in their Unicode form
    for pair, count in _confusion(gold, predicted).items():
        a, b = (first.setdefault(normalized(label, "NFC"), label) for label in pair)
        true[a] += count
        found[b] += count
        right[a] += count * (a == b)
    _check_comparable(true, found)
    return Report(true, found, right)


def many_to_one(gold: Targets, predicted: Targets) -> float:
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
    counts, best = _confusion(gold, predicted), Counter[Label]()
    for (_, state), count in counts.items():
        best[state] = max(best[state], count)
    return best.total() / counts.total()


def span_report(
    gold: Targets, predicted: Targets, scheme: str | None = None, outside: object = None
) -> Report:
    """Score spans by type. A span is correct if its type and both of its ends are.

    Labels may be IOB1, IOB2, IOBES or BILOU. As in the CoNLL evaluation, an ``I-`` label that
    continues no span opens one.

    Parameters
    ----------
    gold, predicted : iterable of sequences of labels, or of lists of (start, end, label)
        The second form is that of `SpanExtractor` and of `predict_spans`.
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
    sides = [[listed(y, "labels") for y in listed(side, "sequences")] for side in (gold, predicted)]
    if is_span(next(chain.from_iterable(chain(*sides)), None)):
        if len(sides[0]) != len(sides[1]):
            raise ValueError(f"there are {len(sides[0])} gold lists, but {len(sides[1])} predicted")
        true, found = (map(_span_set, side) for side in sides)
        return compare_spans(zip(true, found, strict=True))
    pairs = list(zip(*_sequences(sides[0], sides[1]), strict=True))
    roles = roles_of(chain.from_iterable(chain.from_iterable(pairs)), scheme, outside)
    return compare_spans((set(spans(a, roles)), set(spans(b, roles))) for a, b in pairs)


def span_f1(
    gold: Targets, predicted: Targets, scheme: str | None = None, outside: object = None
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


def _span_set(spans: list[object]) -> set[Labelled]:
    parts = map(parts_of_span, spans)
    return {(start, end, normalized(label, "NFC")) for start, end, label in parts}


def _is_multilabel(gold: object, predicted: object) -> bool:
    """Tell whether the forms show several labels a row, and warn where they only suggest it."""
    if is_sparse(gold) or is_sparse(predicted):
        return True
    if isinstance(gold, np.ndarray) and isinstance(predicted, np.ndarray) and predicted.ndim == 2:
        if _is_indicator(gold) and _is_indicator(predicted):
            warn(
                "the rows of 0 and 1 are scored as sequences; if each column is a label, pass "
                "multilabel=True, and otherwise multilabel=False",
                InputWarning,
            )
        return False
    if is_frame(predicted) or not isinstance(predicted := cells_of(predicted), Iterable):
        return False
    return isinstance(next(iter(predicted), None), LabelList | Set)


def _is_indicator(array: np.ndarray) -> bool:
    is_matrix = array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "biuf"
    return is_matrix and bool(np.isin(array, (0, 1)).all())


def _multilabel_report(gold: object, predicted: object) -> Report:
    """Score rows that each have any number of labels."""
    true = LabelLists(gold, "gold")
    found = LabelLists(predicted, "predicted", expects_lists=not true.is_matrix)
    if true.is_matrix and not found.is_matrix:  # rows such as [0, 1] are then lists on both sides
        true = LabelLists(gold, "gold", expects_lists=True)
    if true.n_rows != found.n_rows:
        raise ValueError(f"there are {true.n_rows} gold rows, but {found.n_rows} predicted")
    if not true.n_rows:
        raise ValueError("there is no label to score against")
    if not (true.is_named and found.is_named) and true.is_matrix and found.is_matrix:
        if len(true.names) != len(found.names):
            raise ValueError(
                f"gold has {len(true.names)} columns, but predicted has {len(found.names)}"
            )
        true.names = found.names = true.names if true.is_named else found.names
    first: dict[Label, Label] = {}  # of the labels that differ only in their Unicode form
    sides = []
    for side in (true, found):
        names = [first.setdefault(normalized(label, "NFC"), label) for label in side.names]
        sides.append(
            {(i, names[k]) for i, k in zip(side.rows.tolist(), side.ids.tolist(), strict=True)}
        )
    if true.names:
        _check_comparable(true.names, found.names)
    return compare_spans([(sides[0], sides[1])])


def _sequences(gold: object, predicted: object, hint: str = "") -> tuple[_Sequences, _Sequences]:
    """Read two lists of sequences, which must match in shape."""
    true, found = (
        [listed(labels, "labels") for labels in listed(side, "sequences")]
        for side in (gold, predicted)
    )
    if len(true) != len(found):
        raise ValueError(f"there are {len(true)} gold sequences, but {len(found)} predicted")
    for i, (n, m) in enumerate(zip(map(len, true), map(len, found), strict=True)):
        if n != m:
            raise ValueError(f"sequence {i} has {n} gold labels, but {m} predicted{hint}")
    return true, found


def _confusion(gold: object, predicted: object) -> Counter[tuple[Label, Label]]:
    """Count the (gold, predicted) pairs of labels. None and NaN are hidden gold labels."""
    sides = listed(gold, "labels"), listed(predicted, "labels")
    first = next(iter(sides[0]), None)
    if isinstance(first, Iterable) and not isinstance(first, str | bytes | Set):
        nested = _sequences(
            *sides, "; for several labels a row, label_report takes multilabel=True"
        )
    else:
        nested = _sequences([sides[0]], [sides[1]])
    counts = Counter(
        (to_python(true), to_python(found))
        for true, found in zip(*map(chain.from_iterable, nested), strict=True)
        if true is not None and not (isinstance(true, float) and math.isnan(true))
    )
    if not counts:
        raise ValueError("there is no label to score against")
    return counts


def _check_comparable(gold: Collection[Label], predicted: Collection[Label]) -> None:
    """Refuse predictions that could never equal the gold labels, whatever the model had learned."""
    gold_fractions, fractions = (
        [x for x in side if isinstance(x, float) and not x.is_integer()]
        for side in (gold, predicted)
    )
    if fractions and not gold_fractions:
        raise ValueError(
            f"the predictions hold fractions such as {fractions[0]:.4g}, but no gold label is one; "
            "pass labels, not probabilities or scores"
        )
    gold_types, predicted_types = (
        {type_of(label): label for label in side if label is not None} for side in (gold, predicted)
    )
    by_text = {str(label): label for label in gold}
    clashes = [
        (by_text[str(label)], label)
        for label in predicted
        if label not in gold and str(label) in by_text
    ]
    if predicted_types and gold_types.keys().isdisjoint(predicted_types):
        clashes.append((next(iter(gold_types.values())), next(iter(predicted_types.values()))))
    for true, found in clashes[:1]:
        raise ValueError(
            f"the gold label {true!r:.40} is of type {type(true).__name__}, but the predicted "
            f"label {found!r:.40} is of type {type(found).__name__}; convert one side"
        )
