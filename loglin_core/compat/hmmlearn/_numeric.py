"""What the stand-ins for HMMs over numbers share: their start, their E-step and their scores."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.compat.hmmlearn.base import BaseHMM, Step, checked_matrix
from loglin_core.features.series import LARGEST, read_series
from loglin_core.models.chains.emissions import (
    LEAST_EIGENVALUE,
    Emissions,
    Floors,
    Gaussians,
    Moments,
    are_covariances,
    floored,
    ratio,
)
from loglin_core.models.chains.generative import draw_columns
from loglin_core.models.chains.series_data import Layout, SeriesData
from loglin_core.models.chains.series_training import Recipe, SeriesSteps, SeriesTables, expected
from loglin_core.sharding.shards import Part
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, split

COVARIANCE_TYPES = {"diag": "diagonal", "full": "full", "spherical": "spherical", "tied": "tied"}


class NumericHMM(BaseHMM):
    """A stand-in whose tables make `Emissions`."""

    _takes_counts: ClassVar[bool] = False
    n_features: int

    def _recipe(self) -> Recipe:
        """Return how a start is searched for."""
        raise NotImplementedError

    def _emissions(self) -> Emissions:
        """Check the tables of emissions, and return them."""
        raise NotImplementedError

    def _set_start(self, found: Emissions, values: Floats, unset: set[str]) -> None:
        """Set the `unset` tables of emissions, from those that the search has found."""
        raise NotImplementedError

    def _update(self, old: Emissions, moments: Moments, floors: Floors) -> None:
        """Set the tables in `params` to their posterior modes."""
        raise NotImplementedError

    def _prepare(self, values: Floats, starts: Offsets, unset: set[str]) -> Step:
        n, recipe, counts = self.n_components, self._recipe(), self._takes_counts
        known = Layout(list(range(n)), None, values.shape[1])
        data = SeriesData(Part(split(values, starts), None), known, n, counts, None)
        if unset:
            self._search(data, recipe, values, unset)
        if (width := self._emissions().width) != data.width:
            raise ValueError(f"X has {data.width} features, but the model has {width}")
        self.n_features = width
        least = np.zeros(width) if counts else data.variance_floors(recipe.min_variance)

        def step() -> tuple[float, Floats]:
            tables = SeriesTables(data.states, None, np.exp(self._block()[:-1]), self._emissions())
            found = expected(data.e_steps, tables)
            self._update(tables.emissions, found.moments, Floors(least, LEAST_EIGENVALUE))
            return found.log_likelihood, found.transitions

        return step

    def _search(self, data: SeriesData, recipe: Recipe, values: Floats, unset: set[str]) -> None:
        """Start as our own models do. Where some emissions are given, the chain starts evenly."""
        n = self.n_components
        if "s" in unset:
            self.startprob_ = np.full(n, 1 / n)
        if "t" in unset:
            self.transmat_ = np.full((n, n), 1 / n)
        if unset <= {"s", "t"}:
            return
        steps = SeriesSteps(data, recipe, possible=self._block()[:-1] > -np.inf)
        found = steps.start(checks.generator(self.random_state), 0)
        self._set_start(found.emissions, values, unset)
        if unset | {"s"} == set(self._tables):
            self.transmat_ = found.probabilities[:-1]

    def _compute_log_likelihood(self, X: ArrayLike) -> Floats:
        emissions, values = self._emissions(), checked_matrix(X)
        if values.shape[1] != emissions.width:
            raise ValueError(
                f"X has {values.shape[1]} features, but the model has {emissions.width}"
            )
        self.n_features = emissions.width
        rows = read_series([values], counts=self._takes_counts)
        return emissions.scores(rows, checks.threads(None))

    def _draw(self, states: Offsets, random: "np.random.Generator") -> np.ndarray:
        emissions = self._emissions()
        components = draw_columns(emissions.weights, states.astype(np.int32), random)
        rows = emissions.draw(states, components.astype(np.int64), random)
        return rows.astype(np.int64) if self._takes_counts else rows

    def _means(self, name: str, *sizes: int) -> Floats:
        """Return a table with the axes (states, *sizes, features)."""
        table, shape = self._table(name), (self.n_components, *sizes)
        if table.shape[:-1] != shape or not table.size or not (np.abs(table) <= LARGEST).all():
            raise ValueError(f"{name} must be finite, of shape {(*shape, 'n_features')}")
        return table


def gaussians(weights: Floats, means: Floats, kind: str, covariances: Floats) -> Gaussians:
    """Return components whose covariances, with all their axes, broadcast to the means'."""
    shape = means.shape + means.shape[2:] * (kind in ("full", "tied"))
    if covariances.ndim != len(shape) or covariances.shape[3:] not in ((), shape[3:]):
        raise ValueError(f"covars_ has the wrong shape for {kind!r} covariances")
    if any(size not in (1, wanted) for size, wanted in zip(covariances.shape, shape, strict=True)):
        raise ValueError(f"covars_ does not match means_, whose shape is {means.shape}")
    if not are_covariances(table := np.broadcast_to(covariances, shape)).all():
        raise ValueError("covars_ must be positive, or symmetric and positive-definite")
    return Gaussians(weights, means, kind, table)


def regular(old: Emissions, scatter: Floats, mass: Floats, floors: Floors) -> Floats:
    """Divide sums of squares by their mass, and keep the result from becoming singular."""
    assert isinstance(old, Gaussians)
    table = ratio(scatter, mass, old.covariances)
    if old.is_full:
        return floored(table, floors, old.covariances)
    least = floors.variances.min() if old.covariance == "spherical" else floors.variances
    return np.asarray(np.maximum(table, least))


def first_covariances(found: Emissions, values: Floats, unset: set[str], added: float) -> Floats:
    """Return those that the search found, or beside given means those of all the data."""
    assert isinstance(found, Gaussians)
    if "m" in unset:
        return found.covariances
    deviations = values - values.mean(axis=0)
    matrix = deviations.T @ deviations / max(len(values) - 1, 1) + added * np.eye(found.width)
    table = matrix if found.is_full else matrix.diagonal()
    table = table.mean() if found.covariance == "spherical" else table
    return np.broadcast_to(table, found.covariances.shape).copy()
