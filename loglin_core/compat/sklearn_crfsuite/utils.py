"""Helpers of the metrics."""

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import TypeVar

__all__ = ["flatten"]
_T = TypeVar("_T")


def flatten(y: Iterable[Iterable[_T]]) -> list[_T]:
    """Join sequences end to end."""
    return [label for sequence in y for label in sequence]


def sklearn_metrics() -> ModuleType:
    """Import scikit-learn's metrics, or say how to install them."""
    try:
        return import_module("sklearn.metrics")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "this needs scikit-learn; install it with: pip install scikit-learn", name=error.name
        ) from error
