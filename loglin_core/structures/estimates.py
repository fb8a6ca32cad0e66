"""Results of inference that record their method and their accuracy."""

from typing import Self

from loglin_core.support.arrays import Floats


class Estimate(float):
    """A number with its `method`, "exact" or a sampler's name, and its `standard_error`."""

    method: str
    standard_error: float

    def __new__(cls, value: float, method: str = "exact", standard_error: float = 0.0) -> Self:
        self = super().__new__(cls, value)
        self.method, self.standard_error = method, standard_error
        return self


class Diagnostics:
    """The accuracy of marginals. The defaults are those of exact inference.

    Attributes
    ----------
    method : str
        "exact", "gibbs", "tempered gibbs" or "ais".
    standard_error, r_hat, effective_sample_size : float
        Each is the worst over all states.
    """

    method = "exact"
    standard_error = 0.0
    r_hat = 1.0
    effective_sample_size = float("inf")

    def with_diagnostics(self, **values: str | float) -> Self:
        """Set some of those attributes, and return the same object."""
        vars(self).update(values)
        return self


class MarginalList(Diagnostics, list[Floats]):
    """An array of probabilities for each variable, with the attributes of `Diagnostics`."""
