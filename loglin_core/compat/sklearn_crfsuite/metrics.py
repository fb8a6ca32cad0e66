"""Measures of predicted label sequences. The ``flat_`` ones count items, whatever their sequence.

All but the two accuracies are scikit-learn's, and take its options.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from loglin_core.compat.sklearn_crfsuite.utils import flatten, sklearn_metrics
from loglin_core.support.types import Label

Sequences = Iterable[Iterable[Label]]


def flat_accuracy_score(y_true: Sequences, y_pred: Sequences) -> float:
    """Return the share of items that are labelled right."""
    gold, predicted = flatten(y_true), flatten(y_pred)
    if not gold:
        raise ValueError("there is no label to score against")
    return _share_equal(gold, predicted, "labels")


def sequence_accuracy_score(y_true: Sequences, y_pred: Sequences) -> float:
    """Return the share of sequences in which every label is right; 0 if there are none."""
    return _share_equal(list(map(list, y_true)), list(map(list, y_pred)), "sequences")


def flat_precision_score(y_true: Sequences, y_pred: Sequences, **kwargs: object) -> Any:
    """Return the precision over items."""
    return sklearn_metrics().precision_score(flatten(y_true), flatten(y_pred), **kwargs)


def flat_recall_score(y_true: Sequences, y_pred: Sequences, **kwargs: object) -> Any:
    """Return the recall over items."""
    return sklearn_metrics().recall_score(flatten(y_true), flatten(y_pred), **kwargs)


def flat_f1_score(y_true: Sequences, y_pred: Sequences, **kwargs: object) -> Any:
    """Return F1 over items."""
    return sklearn_metrics().f1_score(flatten(y_true), flatten(y_pred), **kwargs)


def flat_fbeta_score(y_true: Sequences, y_pred: Sequences, beta: float, **kwargs: object) -> Any:
    """Return the F score over items in which recall counts `beta` times as much as precision."""
    return sklearn_metrics().fbeta_score(flatten(y_true), flatten(y_pred), beta=beta, **kwargs)


def flat_classification_report(
    y_true: Sequences, y_pred: Sequences, labels: Iterable[Label] | None = None, **kwargs: object
) -> Any:
    """Return a table of each label's precision, recall and F1 over items."""
    report = sklearn_metrics().classification_report
    return report(flatten(y_true), flatten(y_pred), labels=labels, **kwargs)


def _share_equal(gold: Sequence[object], predicted: Sequence[object], what: str) -> float:
    if len(gold) != len(predicted):
        raise ValueError(f"y_true has {len(gold)} {what}, but y_pred has {len(predicted)}")
    return sum(bool(a == b) for a, b in zip(gold, predicted, strict=True)) / max(len(gold), 1)
