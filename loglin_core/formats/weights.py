"""The sample weights that some file formats hold."""

from typing import TypeVar

import numpy as np

from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import Source, source_name

_X = TypeVar("_X")
_Y = TypeVar("_Y")


def with_weights(
    path: Source, data: tuple[_X, _Y], weights: list[float], return_weights: bool
) -> tuple[_X, _Y] | tuple[_X, _Y, Floats]:
    """Return a reader's X and y, with the weights if they are asked for."""
    if checks.flag(return_weights, "return_weights"):
        return *data, np.array(weights, np.float64)
    if given_weights(weights):
        warn(
            f"{source_name(path)} has sample weights, which X and y do not hold; pass "
            "return_weights=True, and pass them to fit as sample_weight",
            InputWarning,
        )
    return data


def given_weights(weights: list[float]) -> list[float] | None:
    """Return the weights, or None if they are all 1."""
    return weights if any(weight != 1 for weight in weights) else None
