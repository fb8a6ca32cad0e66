"""Temperature scaling (Guo and others, 2017): one number that divides a model's scores."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Protocol, TypeVar, cast

import numpy as np

from loglin_core.support.arrays import Floats
from loglin_core.support.errors import warn

_Method = TypeVar("_Method", bound=Callable[..., object])
LOWEST, HIGHEST = 0.01, 10_000.0


def best_temperature(log_probabilities: Callable[[float], Floats], weights: Floats) -> float:
    """Return the temperature under which some labels are likeliest.

    Examples that are impossible at any temperature, such as those with a new label, are left out.
    """
    from scipy.optimize import minimize_scalar

    counted = (log_probabilities(1.0) > -np.inf) & (weights > 0)
    if not counted.any():
        raise ValueError(
            "there is nothing to calibrate on: no example has labels that are possible"
        )

    def loss(log_temperature: float) -> float:
        return -float(weights[counted] @ log_probabilities(math.exp(log_temperature))[counted])

    bounds = math.log(LOWEST), math.log(HIGHEST)
    found = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-3})
    if loss(bounds[0]) <= found.fun + 1e-9:
        warn(
            "the model makes too few mistakes on this data to calibrate by, so its temperature "
            "stays 1; pass more examples, which it was not trained on",
            UserWarning,
        )
        return 1.0
    return math.exp(found.x)


class _Calibrated(Protocol):
    @property
    def is_calibrated(self) -> bool: ...


def once_calibrated(method: _Method) -> _Method:
    """Offer a method of probabilities only after `calibrate`, as a model of margins needs."""

    class Descriptor:
        def __get__(self, model: _Calibrated | None, owner: type) -> object:
            if model is None:
                return method
            if not model.is_calibrated:
                raise AttributeError(
                    f"{owner.__name__} has scores but no probabilities; call calibrate first"
                )
            return method.__get__(model)

    return cast("_Method", wraps(method)(Descriptor()))  # type: ignore[arg-type]
