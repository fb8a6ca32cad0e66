"""Helpers for sequences of labels."""

from collections.abc import Iterable
from typing import TypeVar

_T = TypeVar("_T")


def flatten(y: Iterable[Iterable[_T]]) -> list[_T]:
    """Join sequences end to end."""
    return [label for sequence in y for label in sequence]
