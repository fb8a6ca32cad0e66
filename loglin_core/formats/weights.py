"""The weights that some formats give their examples."""

from typing import Any

import numpy as np

from loglin_core.support import checks
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import Source, source_name


def with_weights(
    path: Source, data: tuple[Any, Any], weights: list[float], return_weights: bool
) -> tuple[Any, ...]:
    """Return a reader's X and y, with the weights if they are asked for."""
    if checks.flag(return_weights, "return_weights"):
        return *data, np.array(weights, np.float64)
    if given_weights(weights):
        warn(
            f"{source_name(path)} gives its examples weights, which X and y do not hold; pass "
            "return_weights=True, and give them to fit as sample_weight",
            InputWarning,
        )
    return data


def given_weights(weights: list[float]) -> list[float] | None:
    """Return the weights, or None if they are all 1."""
    return weights if any(weight != 1 for weight in weights) else None
