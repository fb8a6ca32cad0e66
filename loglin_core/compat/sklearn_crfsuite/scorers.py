"""`flat_accuracy` and `sequence_accuracy`, for the `scoring` of scikit-learn's searches."""

from typing import Any

from loglin_core.compat.sklearn_crfsuite import metrics

flat_accuracy: Any
sequence_accuracy: Any
__all__ = ["flat_accuracy", "sequence_accuracy"]


def __getattr__(name: str) -> Any:
    # Made on first use, because importing scikit-learn takes over a second.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = metrics._sklearn_metrics().make_scorer(getattr(metrics, f"{name}_score"))
    return globals()[name]
