"""Sparse sums that can be added."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from loglin_core.support.arrays import Floats, Offsets, sums_by


@dataclass(frozen=True)
class Keyed:
    """A sum for each of some rising keys."""

    keys: Offsets
    sums: Floats

    @classmethod
    def of(cls, keys: Offsets, values: Any) -> Self:
        """Add up the values of equal keys."""
        distinct, places = np.unique(keys, return_inverse=True)
        return cls(distinct, sums_by(places, values))

    def __add__(self, other: "Keyed") -> Self:
        return self.of(np.append(self.keys, other.keys), np.append(self.sums, other.sums))
