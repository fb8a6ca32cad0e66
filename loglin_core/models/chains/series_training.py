"""The fitted state of an HMM over numbers, and how counting and Baum-Welch estimate it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from loglin_core._native import engine
from loglin_core.features.series import Names, SeriesRows, checked_columns, read_series
from loglin_core.models.chains.emissions import LEAST_EIGENVALUE, Emissions, Floors, Moments, ratio
from loglin_core.models.chains.filtering import Dynamics
from loglin_core.models.chains.generative import draw_columns
from loglin_core.models.chains.series_data import Layout, SeriesData, SeriesEStep
from loglin_core.models.chains.series_start import Starts
from loglin_core.sharding.shards import Shards
from loglin_core.solvers.em import Steps
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, log
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.support.types import Label

# EM keeps a possible transition at least this likely. It changes no result, and spares the kernel
# its passes in logarithms.
LEAST_PROBABILITY = 1e-100
MOST_PASSES = 16  # over labelled data; each gains about 15 digits on a distant mean
# The search for a start: all guesses get a few iterations, and then the best of them some more.
ROUNDS = ((10, 3), (30, 1))  # iterations, and how many guesses go on


@dataclass(frozen=True, eq=False)
class SeriesTables(StoredFields, kind="series-tables"):
    """The parameters of an HMM over numbers, which has no end decision."""

    states: list[Label]
    columns: Names
    probabilities: Floats  # (L + 1, L): the transitions, then the start
    emissions: Emissions

    @cached_property
    def block(self) -> Floats:
        """The log probabilities, as a transition block."""
        return np.vstack([log(self.probabilities), np.zeros(len(self.states))])

    @cached_property
    def dynamics(self) -> Dynamics:
        """What filtering needs."""
        return Dynamics(self.block, np.zeros(len(self.states)), self.states)

    @property
    def layout(self) -> Layout:
        """The states and the columns."""
        return Layout(self.states, self.columns, self.emissions.width)

    def read(self, X: object) -> SeriesRows:
        """Read sequences that have this model's columns."""
        return read_series(X, self.columns, self.emissions.width, self.emissions.takes_counts)

    def lies_far_above(self, rows: SeriesRows) -> bool:
        """Tell whether a column's first values are all ten deviations above every state's mean."""
        first = rows.values[:100]
        return bool(len(first) and (np.fmin.reduce(first) > self._ceilings).any())

    @cached_property
    def _ceilings(self) -> Floats:
        means, variances = self.emissions.state_moments()
        return np.asarray((means + 10 * variances**0.5).max(axis=0))

    def chains(self, rows: SeriesRows, n_threads: int) -> ChainBatch:
        """Score some sequences."""
        scores = self.emissions.scores(rows, n_threads)
        return ChainBatch(rows.starts, self.block, n_threads, scores, kernel=self._kernel)

    def sample(self, n: int, length: int, random: "np.random.Generator") -> tuple[Floats, Ids]:
        """Draw the rows and the states of n sequences, end to end."""
        size = max(n * self.emissions.width, n, len(self.states))
        checks.cells(length * size, "the samples")
        scores, starts = np.zeros((length, len(self.states))), np.array([0, length], np.int64)
        states = ChainBatch(starts, self.block, 1, scores).sample(n, random)[0].ravel()
        components = draw_columns(self.emissions.weights, states, random).astype(np.int64)
        return self.emissions.draw(states.astype(np.int64), components, random), states

    @cached_property
    def _kernel(self) -> engine.ChainKernel:
        return engine.ChainKernel(self.block)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        states, emissions = field(record, "states", list), field(record, "emissions", Emissions)
        n = len(emissions.means)
        expect(len(set(states)) == len(states) == n, "states")
        table = array_field(record, "probabilities", np.float64, n + 1, n)
        expect((table >= 0).all() and np.allclose(table.sum(axis=1), 1), "probabilities")
        return cls(states, checked_columns(record, emissions.width), table, emissions)


class Expected(NamedTuple):
    """What an E-step finds."""

    log_likelihood: float
    transitions: Floats  # shaped like the probabilities
    moments: Moments


def expected(e_steps: Shards[SeriesEStep], tables: SeriesTables) -> Expected:
    """Run the E-step on each shard."""
    emissions = tables.emissions
    value, counts, moments = e_steps.sum(SeriesEStep.counts, tables.block, emissions)
    if not value > -np.inf:
        e_steps.sum(SeriesEStep.refuse_impossible, tables.block, emissions)
        raise ValueError("the data is too unlikely under the starting tables; check its units")
    return Expected(value, counts, Moments.of_kernel(moments, emissions.width, emissions.is_full))


class Recipe(NamedTuple):
    """What a model's parameters say about its estimate."""

    # Takes the columns' means and variances, and returns one state that has them.
    flat: Callable[[Floats, Floats], Emissions]
    n_mixtures: int
    takes_counts: bool
    alpha: float = 0.0
    min_variance: float = 1e-6
    min_eigenvalue: float | None = None
    is_tied: bool = False


def _least_eigenvalue(data: SeriesData, recipe: Recipe) -> float:
    """Return the floor for the eigenvalues of a correlation matrix.

    With few rows for each column, the least eigenvalues of a sample are far too small. The default
    was chosen by cross-validation on recorded speech, and vanishes quickly as the rows grow.
    """
    if (least := recipe.min_eigenvalue) is None:
        n_matrices = 1 if recipe.is_tied else len(data.states) * recipe.n_mixtures
        n_rows = max(data.n_rows, data.weight) / n_matrices
        least = min((5 * (data.width - 1) / n_rows) ** 2, 0.4)
    return max(least, LEAST_EIGENVALUE)


class SeriesSteps(Steps[SeriesTables]):
    """The steps of EM, from the `earlier` tables if there are any.

    Transitions and first states that are not `possible` keep the probability 0.
    """

    def __init__(
        self,
        data: SeriesData,
        recipe: Recipe,
        earlier: SeriesTables | None = None,
        possible: Flags | None = None,
    ) -> None:
        n, self.scale = len(data.states), data.weight
        if earlier is None and data.n_rows < n * recipe.n_mixtures:
            what = "states" if recipe.n_mixtures == 1 else "components in all"
            raise ValueError(
                f"X has only {data.n_rows} rows, for {n * recipe.n_mixtures} {what}; "
                "pass more data, or ask for fewer"
            )
        self._data, self._recipe, self._earlier = data, recipe, earlier
        self._floors = Floors(np.zeros(data.width), 0)
        if not recipe.takes_counts:
            variances = data.variance_floors(recipe.min_variance)
            self._floors = Floors(variances, _least_eigenvalue(data, recipe))
        self._possible = np.ones((n + 1, n), bool) if possible is None else possible

    def counted(self) -> SeriesTables:
        """Return the estimate from sequences whose states are all known."""
        tables = self.start(np.random.default_rng(0), 0) if self._earlier else self._flat
        # Moments are taken about the earlier means, and are precise only if those were near.
        for _ in range(MOST_PASSES):
            before = tables.emissions.means
            tables = self._m_step(tables, expected(self._data.e_steps, tables), self._recipe.alpha)
            if ((tables.emissions.means - before) ** 2 <= 100 * tables.emissions.variances).all():
                break
        return tables

    def start(self, random: "np.random.Generator", attempt: int) -> SeriesTables:
        if self._earlier is not None and attempt == 0:
            return self._revived(self._earlier, 0)
        flat, sample = self._flat, self._data.sample
        guesses = []
        for pairs, emissions in self._starts.guesses(flat.emissions, self._floors, random):
            counts = np.vstack([pairs + 0.05 * pairs.mean() + 1, np.ones(len(pairs))])
            counts *= self._possible
            table = counts / counts.sum(axis=1, keepdims=True)
            guesses.append(replace(flat, probabilities=table, emissions=emissions))
        for n_iterations, n_kept in ROUNDS:
            runs = [self._improved(guess, sample, n_iterations) for guess in guesses]
            runs.sort(key=lambda run: run[0])
            guesses = [self._revived(tables, 1e-4) for _, tables in runs[:n_kept]]
        return guesses[0]

    def step(self, tables: SeriesTables) -> tuple[float, SeriesTables]:
        found = expected(self._data.e_steps, tables)
        new = self._m_step(tables, found, self._recipe.alpha, LEAST_PROBABILITY)
        return self._objective(tables, found), new

    def value(self, tables: SeriesTables) -> float:
        return self._objective(tables, expected(self._data.e_steps, tables))

    def state(self, tables: SeriesTables) -> SeriesTables:
        """Return the fitted state. States that nothing names are put in order of their means."""
        if self._earlier is not None or self._data.has_labels:
            return tables
        emissions = tables.emissions
        order = np.lexsort(emissions.state_moments()[0].T[::-1])
        table = np.ascontiguousarray(tables.probabilities[np.append(order, -1)][:, order])
        return replace(tables, probabilities=table, emissions=emissions.take(order))

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self._data, self._recipe.n_mixtures, self._recipe.takes_counts)

    @cached_property
    def _flat(self) -> SeriesTables:
        """The model in which every state is like the whole data."""
        data, variances = self._data, np.maximum(self._starts.variances, self._floors.variances)
        one = self._recipe.flat(self._starts.means, variances)
        emissions = one.take(np.zeros(len(data.states), np.int64))
        table = self._possible / self._possible.sum(axis=1, keepdims=True)
        return SeriesTables(data.states, data.columns, table, emissions)

    def _improved(
        self, tables: SeriesTables, sample: SeriesEStep, n_iterations: int
    ) -> tuple[tuple[int, float], SeriesTables]:
        """Run EM on the sample, and return a rank, lower for better tables, with the tables."""
        e_steps, before = Shards(sample), -np.inf
        n_rows, weight, _ = sample.sizes()
        for _ in range(n_iterations):
            found = expected(e_steps, tables)
            tables = self._m_step(tables, found, 0, LEAST_PROBABILITY)
            if found.log_likelihood - before < 1e-6 * weight:
                break
            before = found.log_likelihood
        # A Gaussian that has shrunk onto a row or two gains likelihood without describing anything.
        emissions = tables.emissions
        least = 0 if emissions.takes_counts else 1.5 + emissions.is_full * (emissions.width - 1)
        n_collapsed = int((found.moments.mass * n_rows / weight < least).sum())
        return (n_collapsed, -found.log_likelihood), tables

    def _revived(self, tables: SeriesTables, share: float) -> SeriesTables:
        """Give some probability to all possible transitions, so that EM can still raise them."""
        table = np.maximum(tables.probabilities, LEAST_PROBABILITY * self._possible)
        table[:-1] += share * self._possible[:-1] / len(tables.states)
        table[-1] += (share > 0) * self._possible[-1] / len(tables.states)
        return replace(tables, probabilities=table / table.sum(axis=1, keepdims=True))

    def _m_step(
        self, tables: SeriesTables, found: Expected, alpha: float, least: float = 0.0
    ) -> SeriesTables:
        counts = (found.transitions + alpha) * self._possible
        table = ratio(counts, counts.sum(axis=1, keepdims=True), tables.probabilities)
        table = np.maximum(table, least * self._possible)
        emissions = tables.emissions.updated(found.moments, self._floors)
        return SeriesTables(tables.states, tables.columns, table, emissions)

    def _objective(self, tables: SeriesTables, found: Expected) -> float:
        alpha = self._recipe.alpha
        log_prior = alpha and alpha * float(tables.block[:-1][self._possible].sum())
        return -found.log_likelihood - log_prior
