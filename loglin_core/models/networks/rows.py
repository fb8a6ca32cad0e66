"""What a network is trained on: weighted rows, and the cells of its tables that are learned."""

from typing import Any, NamedTuple

import numpy as np

from loglin_core.structures.factors import Factors, distinct_rows
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, sums_by


class Data(NamedTuple):
    """Distinct rows with their weights."""

    rows: Ids
    weights: Floats

    @classmethod
    def of(cls, rows: Ids, sample_weight: Any, factors: Factors | None = None) -> "Data":
        """Merge equal rows, and refuse one that a zero of the factors rules out."""
        if not len(rows):
            raise ValueError("there is nothing to train on")
        weights = checks.sample_weights(sample_weight, len(rows))
        if factors is not None and (factors.tables == -np.inf).any():
            for i in np.flatnonzero((factors.scores(rows, 1) == -np.inf) & (weights > 0))[:1]:
                raise ValueError(f"item {i}: the model's zeros make this row impossible")
        distinct, places = distinct_rows(rows[weights > 0])
        return cls(distinct, sums_by(places, weights[weights > 0]))

    def split(self) -> tuple["Data", "Data"]:
        """Return the whole rows, and those that hide something."""
        whole = (self.rows >= 0).all(axis=1)
        return Data(self.rows[whole], self.weights[whole]), Data(
            self.rows[~whole], self.weights[~whole]
        )


class Learned(NamedTuple):
    """A graph, and the cells of its tables that are weights."""

    factors: Factors
    places: Offsets

    def at(self, w: Floats) -> Factors:
        """Return the graph with these weights."""
        tables = self.factors.tables.copy()
        tables[self.places] = w
        return self.factors.with_tables(tables)
