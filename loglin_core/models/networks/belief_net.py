"""The sigmoid belief net."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from functools import reduce

import numpy as np

from loglin_core._native.engine import sample_belief_net
from loglin_core.models.networks.binary_units import BinaryModel, Units, sigmoid, softplus_sums
from loglin_core.models.networks.likelihood import (
    BATCH_WEIGHTS,
    BURN_IN,
    EXACT_WORK,
    RowLikelihood,
    SampledLikelihood,
    Settings,
    WeightedRows,
)
from loglin_core.structures.estimates import Estimate
from loglin_core.structures.factors import distinct_rows
from loglin_core.structures.gibbs import ais_schedule, log_mean_exp
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids
from loglin_core.support.columns import as_collection
from loglin_core.support.estimator import estimator
from loglin_core.support.types import Inputs, RandomState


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
    l2: float | str = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False

    def log_probability(self, X: Inputs) -> Floats:
        """Return the log probability of each row.

        It is exact for up to 10 hidden units. With more it comes from annealed importance sampling,
        and errs a little on the low side.
        """
        return super().log_probability(X)

    def log_partition(self) -> Estimate:  # type: ignore[override]
        """Return 0: each unit's choice is normalised."""
        self._require_fitted()
        return Estimate(0.0)

    def sample(self, n: int, random_state: RandomState = None) -> Ids:
        """Draw n rows of the visible units, each unit after its parents."""
        state, random = self.state_, checks.generator(random_state)
        checks.cells(checks.count(n, "n", 0) * state.size, "the samples")
        matrix, units = state.matrix(state.weights), np.zeros((state.size, n))
        for k in range(state.size):
            units[k] = random.random(n) < sigmoid(matrix[:k, k] @ units[:k] + matrix[-1, k])
        return units[state.n_hidden :].T.astype(np.int32)

    def _layers(self) -> list[int]:
        return [checks.count(n, "a layer") for n in as_collection(self.layers, "layers' sizes")]

    def _log_probability(self, state: Units, rows: Ids) -> Floats:
        (rows, inverse), n = distinct_rows(state.padded(rows)), state.n_hidden
        if n <= 10:
            return _enumerated(state.matrix(state.weights), n, rows)[inverse]
        n_sweeps = int(np.clip(2e9 / (8 * n * rows.size + 1), 20, 1000))
        repeated, schedule = np.repeat(rows, 8, axis=0), ais_schedule(n_sweeps)
        matrix, n_threads = state.matrix(state.weights), checks.threads(self.n_threads)
        log_weights = sample_belief_net(matrix, n, repeated, schedule, True, 0, n_threads)
        return log_mean_exp(log_weights.reshape(-1, 8))[inverse]

    def _likelihood(self, state: Units, data: WeightedRows) -> RowLikelihood:
        method = checks.choice(self.method, "method", ("auto", "exact", "gibbs"))
        work = 2**state.n_hidden * max(len(data.rows) * len(state.variables), 10_000)
        if method == "gibbs" or (method == "auto" and state.layers and work > EXACT_WORK):
            return _GibbsLikelihood(state, data, self)
        checks.count(state.n_hidden, "with method='exact', the number of hidden units", 0, 16)
        return _ExactLikelihood(state, data, self)


def _forward(units: Floats, matrix: Floats) -> tuple[Floats, Floats]:
    """Return the log probability of complete states, and each unit's mean given its parents."""
    activations = units @ matrix[:-1] + matrix[-1]
    sums, means = softplus_sums(activations)
    return np.einsum("ij,ij->i", units, activations) - sums, means


def _completions(rows: Ids, n_hidden: int) -> Iterator[Floats]:
    """Yield the rows with each state of the hidden units, in one array that is reused."""
    units = rows.astype(float)
    for code in range(2**n_hidden):
        units[:, :n_hidden] = code >> np.arange(n_hidden) & 1
        yield units


def _enumerated(matrix: Floats, n_hidden: int, rows: Ids) -> Floats:
    """Return each row's log probability, summed over the hidden units."""
    return reduce(np.logaddexp, (_forward(u, matrix)[0] for u in _completions(rows, n_hidden)))


def _features(state: Units, parents: Floats, children: Floats, weights: Floats) -> Floats:
    return np.append(weights @ children, ((parents.T * weights) @ children)[state.edges])


class _ExactLikelihood(RowLikelihood):
    """The likelihood, by enumerating the states of the hidden units."""

    def __init__(self, state: Units, data: WeightedRows, settings: Settings) -> None:
        super().__init__(len(state.weights), data, settings)
        self._state = state

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        state, data, matrix = self._state, self.data, self._state.matrix(w)
        totals = _enumerated(matrix, state.n_hidden, data.rows) if state.layers else None
        counts = np.zeros((2, len(w)))
        for units in _completions(data.rows, state.n_hidden):
            scores, means = _forward(units, matrix)
            totals = scores if totals is None else totals
            posteriors = data.weights * np.exp(scores - totals)
            counts += [_features(state, units, children, posteriors) for children in (units, means)]
        return -float(data.weights @ np.asarray(totals)), counts[0], counts[1]

    def step_scales(self) -> Floats:
        return self._scales_from(self.loss_and_counts(np.zeros(self.n_weights))[1])


class _GibbsLikelihood(SampledLikelihood):
    """Gibbs sampling of the hidden units, which each row keeps from one visit to the next."""

    method = "gibbs"

    def __init__(self, state: Units, data: WeightedRows, settings: Settings) -> None:
        super().__init__(len(state.weights), data, settings)
        self._state, self._units = state, np.maximum(data.rows, 0)

    def estimate_means(self, w: Floats, restart: bool) -> tuple[Floats, Floats]:
        state, matrix, batch = self._state, self._state.matrix(w), self.data.batch(self._random)
        units, seed = self._units[batch], checks.seed(self._random)
        schedule = np.ones(BURN_IN if restart else 2)
        sample_belief_net(matrix, state.n_hidden, units, schedule, restart, seed, self.n_threads)
        self._units[batch], values = units, units.astype(float)
        expected = _features(state, values, _forward(values, matrix)[1], BATCH_WEIGHTS)
        return _features(state, values, values, BATCH_WEIGHTS), expected

    def estimate_loss(self, w: Floats) -> float:
        matrix, n, seed = self._state.matrix(w), self._state.n_hidden, checks.seed(self._random)
        rows = self._units[self.data.batch(self._random)]
        log_p = sample_belief_net(matrix, n, rows, ais_schedule(20), True, seed, self.n_threads)
        return -self.data.total * float(log_p.mean())
