"""Answers that say how they were found, and how far to trust them."""

from typing import Any, Self

from loglin_core.support.arrays import Floats


class Estimate(float):
    """A number with its `method`, "exact" or a sampler's name, and its `standard_error`."""

    method: str
    standard_error: float

    def __new__(cls, value: float, method: str = "exact", standard_error: float = 0.0) -> Self:
        self = super().__new__(cls, value)
        self.method, self.standard_error = method, standard_error
        return self


class Diagnosed:
    """The worst figures over all states; as they stand here, those of exact inference.

    Attributes
    ----------
    method : str
        "exact", "gibbs", or "tempered gibbs".
    standard_error, r_hat, effective_sample_size : float
    """

    method = "exact"
    standard_error = 0.0
    r_hat = 1.0
    effective_sample_size = float("inf")

    def _like(self, other: "Diagnosed") -> Self:
        vars(self).update(vars(other))
        return self


class MarginalList(Diagnosed, list[Floats]):
    """An array of probabilities for each variable, with the attributes of `Diagnosed`."""


class Marginals(Diagnosed, dict[Any, Floats]):
    """The same, by the variables' names."""
