"""The restricted Boltzmann machine."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from loglin_core.features.schema import warn_of_missing_names
from loglin_core.kernels import logsumexp
from loglin_core.models.networks.binary_units import BinaryModel, Units, sigmoid, softplus_sums
from loglin_core.models.networks.likelihood import (
    BATCH_WEIGHTS,
    BURN_IN,
    EXACT_WORK,
    RowLikelihood,
    SampledLikelihood,
    WeightedRows,
)
from loglin_core.structures.factors import BUDGET, TooWideError
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, is_sparse
from loglin_core.support.columns import as_collection
from loglin_core.support.estimator import as_output, estimator, set_output
from loglin_core.support.types import Inputs, RandomState

_CHUNK = 4096  # states at a time, which stay in the cache


@estimator
class RBM(BinaryModel, kind="rbm"):
    """A layer of hidden binary units, coupled to the visible ones but not to each other.

    Parameters
    ----------
    n_hidden : int
    method : {"auto", "exact", "pcd", "cd"}
        The exact gradient sums over the smaller layer. Contrastive divergence samples from
        persistent chains, or a few steps from the data. "auto" is exact where that is cheap, and
        else "pcd".
    n_steps : int
        Steps of Gibbs sampling for each update of "pcd" and "cd".
    l1, l2, solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose
        As for `CRF`.
    """

    _wiring = "restricted"

    n_hidden: int = 20
    _: KW_ONLY
    method: str = "auto"
    n_steps: int = 5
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

    def transform(self, X: Inputs) -> Any:
        """Return the probability that each hidden unit is 1, for each row."""
        hidden, _, couplings = _split(state := self.state_, state.weights)
        rows = self._read(state, X)
        if isinstance(X, np.ndarray) or is_sparse(X):
            warn_of_missing_names(state.variables)
        return as_output(self, sigmoid(rows @ couplings.T + hidden), X, _column_names(state))

    set_output = set_output

    def fit_transform(self, X: Inputs, y: object = None, **options: Any) -> Any:
        """Fit, and transform the same rows. `options` go to `fit`, and `y` is not used."""
        rows = X if hasattr(X, "__len__") or hasattr(X, "shape") else list(as_collection(X, "rows"))
        return self.fit(rows, **options).transform(rows)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Name the columns of `transform`: ``rbm0``, ``rbm1``, and so on."""
        return np.array(list(_column_names(self.state_)), dtype=object)

    def _layers(self) -> list[int]:
        return [checks.count(self.n_hidden, "n_hidden")]

    def _log_probability(self, state: Units, rows: Ids) -> Floats:
        log_weights = _sum_out(rows.astype(float), *_split(state, state.weights))[0]
        return log_weights - float(self._inference(state).log_partition())

    def _likelihood(self, state: Units, data: WeightedRows) -> RowLikelihood:
        method = checks.choice(self.method, "method", ("auto", "exact", "pcd", "cd"))
        smaller, larger = sorted([state.n_hidden, len(state.variables)])
        if (work := 2**smaller * larger) > BUDGET and method == "exact":
            raise TooWideError
        is_exact = method == "exact" or (method == "auto" and work <= EXACT_WORK / 16)
        return (_ExactLikelihood if is_exact else _ContrastiveDivergence)(state, data, self)


def _column_names(state: Units) -> Iterable[str]:
    return (f"rbm{k}" for k in range(state.n_hidden))


def _split(state: Units, w: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the hidden biases, the visible ones, and the couplings from hidden to visible."""
    n = state.n_hidden
    return w[:n], w[n : state.size], w[state.size :].reshape(n, -1)


def _sum_out(
    rows: Floats, other_biases: Floats, biases: Floats, couplings: Floats
) -> tuple[Floats, Floats]:
    """Return the log weight of states of one layer, and the other layer's means given each."""
    sums, means = softplus_sums(rows @ couplings.T + other_biases)
    return sums + rows @ biases, means


def _features(hidden: Floats, visible: Floats, weights: Floats) -> Floats:
    weighted = hidden.T * weights
    return np.concatenate([weighted.sum(axis=1), weights @ visible, (weighted @ visible).ravel()])


class _ExactLikelihood(RowLikelihood):
    """The likelihood, by enumerating the states of the smaller layer."""

    def __init__(self, state: Units, data: WeightedRows, model: RBM) -> None:
        super().__init__(len(state.weights), data, model)
        self._state, self._visible = state, data.rows[:, state.n_hidden :].astype(float)
        n = min(state.n_hidden, len(state.variables))
        self._low_bits = (np.arange(min(2**n, _CHUNK))[:, None] >> np.arange(n) & 1).astype(float)

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        (hidden, visible, couplings), n = _split(self._state, w), self._low_bits.shape[1]
        log_z, expected = -np.inf, np.zeros(len(w))
        for first in range(0, 2**n, _CHUNK):
            states = self._low_bits + (first >> np.arange(n) & 1)
            if n == len(visible):
                scores, means = _sum_out(states, hidden, visible, couplings)
                above, below = means, states
            else:
                scores, means = _sum_out(states, visible, hidden, couplings.T)
                above, below = states, means
            before, log_z = log_z, float(np.logaddexp(log_z, logsumexp(scores, n_threads=1)))
            expected *= np.exp(before - log_z)
            expected += _features(above, below, np.exp(scores - log_z))
        scores, means = _sum_out(self._visible, hidden, visible, couplings)
        weights, total = self.data.weights, self.data.total
        observed = _features(means, self._visible, weights)
        return float(total * log_z - weights @ scores), observed, total * expected

    def step_scales(self) -> Floats:
        return np.full(self.n_weights, self.data.total**-0.5)


class _ContrastiveDivergence(SampledLikelihood):
    """Block Gibbs sampling of the two layers, from the data or from persistent chains."""

    def __init__(self, state: Units, data: WeightedRows, model: RBM) -> None:
        super().__init__(len(state.weights), data, model)
        self.method = "cd" if model.method == "cd" else "pcd"
        self._state, self._n_steps = state, checks.count(model.n_steps, "n_steps")
        self._chains = self._batch()
        self._visible_means = data.weights @ data.rows[:, state.n_hidden :] / data.total

    def estimate_means(self, w: Floats, restart: bool) -> tuple[Floats, Floats]:
        (hidden, visible, couplings), persistent = _split(self._state, w), self.method == "pcd"
        chains = batch = self._batch()
        if persistent and not restart:
            chains = np.where(self._restarting_chains()[:, None], batch, self._chains)
        for _ in range(BURN_IN if persistent and restart else self._n_steps):
            chains = self._draw(self._draw(chains @ couplings.T + hidden) @ couplings + visible)
        self._chains = chains
        observed, expected = (
            _features(sigmoid(v @ couplings.T + hidden), v, BATCH_WEIGHTS) for v in (batch, chains)
        )
        return observed, expected

    def estimate_loss(self, w: Floats) -> float:
        factors = self._state.trainable.at(w)
        log_z = self._rough_log_z(factors, factors.all_hidden, 32)
        scores = _sum_out(self._batch(), *_split(self._state, w))[0]
        return self.data.total * float(log_z - scores.mean())

    def _batch(self) -> Floats:
        return self.data.rows[self.data.batch(self._random), self._state.n_hidden :].astype(float)

    def _draw(self, activations: Floats) -> Floats:
        return (self._random.random(activations.shape) < sigmoid(activations)).astype(float)

    def _centre(self, vector: Floats, transpose: bool) -> Floats:
        # The centring trick (Montavon and Müller, 2012): steps are taken as if the score held
        # (hidden - 1/2) coupling (visible - its mean).
        if self.l1:
            return vector
        hidden, visible, couplings = _split(self._state, moved := vector.copy())
        if transpose:
            couplings -= np.outer(hidden, self._visible_means) + visible / 2
        else:
            hidden -= couplings @ self._visible_means
            visible -= couplings.sum(axis=0) / 2
        return moved
