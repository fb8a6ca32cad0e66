"""The sigmoid belief net."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from loglin_core._native.engine import run_beliefs
from loglin_core.models.networks.objectives import EXACT_WORK
from loglin_core.models.networks.rows import Data
from loglin_core.models.networks.units import BinaryModel, Units, sigmoid, softplus_sums
from loglin_core.solvers.objective import LogLinearObjective
from loglin_core.solvers.sampled import BATCH, BURN_IN, Sampled
from loglin_core.structures.estimates import Estimate
from loglin_core.structures.factors import distinct_rows
from loglin_core.structures.sampling import log_means
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids
from loglin_core.support.columns import as_collection
from loglin_core.support.estimator import estimator

MOST_SUMMED = 16  # hidden units


@estimator
class SigmoidBeliefNet(BinaryModel, kind="sigmoid-belief-net"):
    """Binary units, each a logistic regression on its parents (Neal, 1992).

    A visible unit's parents are the visible ones before it, and the lowest hidden layer.

    Parameters
    ----------
    layers : tuple of int
        The sizes of the hidden layers, from the top down.
    method : {"auto", "exact", "gibbs"}
        Whether training sums over the hidden units, of which there may then be 16, or samples
        them. "auto" is exact where that is cheap.
    l1, l2, solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose
        As for `CRF`.
    """

    _wiring = "directed"

    layers: Sequence[int] = ()
    _: KW_ONLY
    method: str = "auto"
    l1: float = 0.0
    l2: float = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: Any = 0
    verbose: bool = False

    def log_probability(self, X: Any) -> Floats:
        """Return the log probability of each row.

        It is exact for up to 10 hidden units. With more it comes from annealed importance sampling,
        and errs a little on the low side.
        """
        return super().log_probability(X)

    def log_partition(self) -> Estimate:
        """Return 0: each unit's choice is normalised."""
        return Estimate(0.0 * self.state_.size)

    def sample(self, n: int, random_state: Any = None) -> Ids:
        """Draw n rows of the visible units, each unit after its parents."""
        state, random = self.state_, checks.generator(random_state)
        checks.cells(checks.count(n, "n", 0) * state.size, "the samples")
        matrix, units = state.matrix(state.weights), np.zeros((state.size, n))
        for k in range(state.size):
            units[k] = random.random(n) < sigmoid(matrix[:k, k] @ units[:k] + matrix[-1, k])
        return units[state.n_hidden :].T.astype(np.int32)

    def _layers(self) -> list[int]:
        return [
            checks.count(each, "a layer") for each in as_collection(self.layers, "layers' sizes")
        ]

    def _log_probability(self, state: Any, rows: Ids) -> Floats:
        (distinct, places), matrix = distinct_rows(rows), state.matrix(state.weights)
        if state.n_hidden <= 10:
            return _summed(state, matrix, distinct)[places]
        n_sweeps = int(
            np.clip(2e9 / (8 * state.size * state.n_hidden * len(distinct) + 1), 20, 1000)
        )
        return _annealed(state, matrix, distinct, 8, n_sweeps, 0, checks.threads(self.n_threads))[
            places
        ]

    def _prepare(
        self, X: Any, sample_weight: Any, earlier: Any, grow: bool
    ) -> tuple[Any, LogLinearObjective]:
        method = checks.choice(self.method, "method", ("auto", "exact", "gibbs"))
        state, rows = self._units(X, earlier)
        data = Data.of(rows, sample_weight)
        if method == "auto":
            cheap = 2**state.n_hidden * max(data.rows.size, 10_000) <= EXACT_WORK
            method = "exact" if cheap or not state.layers else "gibbs"
        if method == "exact":
            checks.count(
                state.n_hidden, "with method='exact', the number of hidden units", 0, MOST_SUMMED
            )
        return replace(state, method=method), (_Exact if method == "exact" else _Gibbs)(
            state, data, self
        )


def _scored(units: Floats, matrix: Floats) -> tuple[Floats, Floats]:
    """Return the log probability of whole states, and each unit's mean given its parents."""
    activations = units @ matrix[:-1] + matrix[-1]
    sums, means = softplus_sums(activations)
    return np.einsum("ij,ij->i", units, activations) - sums, means


def _completions(state: Units, rows: Ids) -> Iterator[Floats]:
    """Yield the rows after each state of the hidden units, in one array that is used again."""
    units = state.padded(rows).astype(float)
    for code in range(2**state.n_hidden):
        units[:, : state.n_hidden] = code >> np.arange(state.n_hidden) & 1
        yield units


def _summed(state: Units, matrix: Floats, rows: Ids) -> Floats:
    total = np.full(len(rows), -np.inf)
    for units in _completions(state, rows):
        np.logaddexp(total, _scored(units, matrix)[0], out=total)
    return total


def _annealed(
    state: Units, matrix: Floats, rows: Ids, n_runs: int, n_sweeps: int, seed: int, n_threads: int
) -> Floats:
    units, schedule = (
        np.repeat(state.padded(rows), n_runs, axis=0),
        np.linspace(0, 1, n_sweeps + 1)[1:] ** 2,
    )
    return log_means(
        run_beliefs(matrix, state.n_hidden, units, schedule, True, seed, n_threads).reshape(
            -1, n_runs
        )
    )


def _features(state: Units, parents: Floats, children: Floats, weights: Floats) -> Floats:
    return np.append(weights @ children, ((parents.T * weights) @ children)[state.links])


class _Exact(LogLinearObjective):
    def __init__(self, state: Units, data: Data, model: Any) -> None:
        super().__init__(len(state.weights), model.l1, model.l2, 0, model.n_threads)
        self._state, self._data = state, data

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        state, (rows, weights), matrix = self._state, self._data, self._state.matrix(w)
        totals, counts = (
            _summed(state, matrix, rows) if state.layers else None,
            np.zeros((2, len(w))),
        )
        for units in _completions(state, rows):
            scores, means = _scored(units, matrix)
            totals = scores if totals is None else totals
            counts += [
                _features(state, units, own, weights * np.exp(scores - totals))
                for own in (units, means)
            ]
        return -float(np.dot(weights, np.asarray(totals))), counts[0], counts[1]

    def step_scales(self) -> Floats:
        counts = self.loss_and_counts(np.zeros(self.n_weights))[1]
        return np.asarray((counts + 1e-3 * self._data.weights.sum() + 2 * self.l2) ** -0.25)


class _Gibbs(Sampled):
    """Each row keeps its hidden units from one visit to the next."""

    def __init__(self, state: Units, data: Data, model: Any) -> None:
        super().__init__(len(state.weights), data.weights, model)
        self._state, self._units = state, np.maximum(state.padded(data.rows), 0)

    def _means(self, w: Floats, fresh: bool) -> tuple[Floats, Floats]:
        state, matrix, batch = self._state, self._state.matrix(w), self._batch()
        units, schedule = self._units[batch], np.ones(BURN_IN if fresh else 2)
        run_beliefs(
            matrix,
            state.n_hidden,
            units,
            schedule,
            fresh,
            checks.seed(self._random),
            self.n_threads,
        )
        self._units[batch], values, even = units, units.astype(float), np.full(BATCH, 1 / BATCH)
        return _features(state, values, values, even), _features(
            state, values, _scored(values, matrix)[1], even
        )

    def _loss(self, w: Floats) -> float:
        state, seed = self._state, checks.seed(self._random)
        rows = self._units[self._batch(), state.n_hidden :]
        return -self._total * float(
            _annealed(state, state.matrix(w), rows, 1, 20, seed, self.n_threads).mean()
        )
