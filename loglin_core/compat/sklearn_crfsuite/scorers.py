"""`flat_accuracy` and `sequence_accuracy`, for the `scoring` of scikit-learn's searches."""

from collections.abc import Callable

from loglin_core.compat.sklearn_crfsuite import metrics, utils

flat_accuracy: Callable[..., float]
sequence_accuracy: Callable[..., float]
__all__ = ["flat_accuracy", "sequence_accuracy"]


def __getattr__(name: str) -> object:
    # Made on first use, because importing scikit-learn takes over a second.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = utils.sklearn_metrics().make_scorer(getattr(metrics, f"{name}_score"))
    return globals()[name]
