"""The restricted Boltzmann machine."""

from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from loglin_core.features.schema import Schema
from loglin_core.models.networks.boltzmann import Undirected
from loglin_core.models.networks.objectives import EXACT_WORK, Local
from loglin_core.models.networks.rows import Data
from loglin_core.models.networks.units import Units, sigmoid, softplus_sums
from loglin_core.solvers.objective import LogLinearObjective
from loglin_core.solvers.sampled import BATCH, BURN_IN, Sampled
from loglin_core.structures import sampling
from loglin_core.structures.factors import BUDGET, TooWideError
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, is_sparse
from loglin_core.support.estimator import Transformer, estimator

_CHUNK = 4096  # rows at a time, which stay in the cache


@estimator
class RBM(Transformer, Undirected, kind="rbm"):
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
    l2: float = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: Any = 0
    verbose: bool = False

    def transform(self, X: Any) -> Any:
        """Return the probability that each hidden unit is 1, for each row."""
        hidden, _, couplings = _parts(state := self.state_, state.weights)
        rows = self._read(state, X)
        if isinstance(X, np.ndarray) or is_sparse(X):
            Schema(types=dict.fromkeys(map(str, state.variables), "number")).check_names(None)
        return self._as_output(sigmoid(rows @ couplings.T + hidden), X)

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        """Fit, and transform the same rows. `options` go to `fit`, and `y` is not used."""
        rows = X if hasattr(X, "__len__") or hasattr(X, "shape") else list(X)
        return self.fit(rows, **options).transform(rows)

    def get_feature_names_out(self, input_features: object = None) -> Any:
        """Name the columns of `transform`: ``rbm0``, ``rbm1``, and so on."""
        return np.array([f"rbm{k}" for k in range(self.state_.n_hidden)], dtype=object)

    def _layers(self) -> list[int]:
        return [checks.count(self.n_hidden, "n_hidden")]

    def _log_probability(self, state: Any, rows: Ids) -> Floats:
        return _summed_out(rows.astype(float), *_parts(state, state.weights))[0] - float(
            self._inference(state).log_partition()
        )

    def _prepare(
        self, X: Any, sample_weight: Any, earlier: Any, grow: bool
    ) -> tuple[Any, LogLinearObjective]:
        method = checks.choice(self.method, "method", ("auto", "exact", "pcd", "cd"))
        state, rows = self._units(X, earlier)
        work = 2 ** min(state.n_hidden, len(state.variables)) * max(
            state.n_hidden, len(state.variables)
        )
        if method == "exact" and work > BUDGET:
            raise TooWideError
        state = replace(
            state,
            method=method if method != "auto" else "exact" if work <= EXACT_WORK / 16 else "pcd",
        )
        return state, (_Exact if state.method == "exact" else _Contrastive)(
            state, Data.of(rows, sample_weight), self
        )


def _parts(state: Units, w: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the hidden biases, the visible ones, and the couplings from hidden to visible."""
    return (
        w[: state.n_hidden],
        w[state.n_hidden : state.size],
        w[state.size :].reshape(state.n_hidden, -1),
    )


def _summed_out(
    rows: Floats, other: Floats, own: Floats, couplings: Floats
) -> tuple[Floats, Floats]:
    """Return the log weight of states of one layer, and the other layer's means given each."""
    sums, means = softplus_sums(rows @ couplings.T + other)
    return sums + rows @ own, means


def _features(hidden: Floats, visible: Floats, weights: Floats) -> Floats:
    weighted = hidden.T * weights
    return np.concatenate([weighted.sum(axis=1), weights @ visible, (weighted @ visible).ravel()])


class _Exact(LogLinearObjective):
    def __init__(self, state: Units, data: Data, model: Any) -> None:
        super().__init__(len(state.weights), model.l1, model.l2, 0, model.n_threads)
        self._state, self._rows, self._weights = state, data.rows.astype(float), data.weights
        n = min(state.n_hidden, len(state.variables))
        self._low = (np.arange(min(2**n, _CHUNK))[:, None] >> np.arange(n) & 1).astype(float)

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        (hidden, visible, couplings), n = _parts(self._state, w), self._low.shape[1]
        scores, means = _summed_out(self._rows, hidden, visible, couplings)
        log_z, expected = -np.inf, np.zeros(len(w))
        for first in range(0, 2**n, _CHUNK):
            states = self._low + (first >> np.arange(n) & 1)
            if n == len(visible):
                own, others = _summed_out(states, hidden, visible, couplings)
                layers = others, states
            else:
                own, others = _summed_out(states, visible, hidden, couplings.T)
                layers = states, others
            before, log_z = (
                log_z,
                np.logaddexp(log_z, own.max() + np.log(np.exp(own - own.max()).sum())),
            )
            expected = expected * np.exp(before - log_z) + _features(*layers, np.exp(own - log_z))
        total = self._weights.sum()
        return (
            float(total * log_z - self._weights @ scores),
            _features(means, self._rows, self._weights),
            total * expected,
        )

    def step_scales(self) -> Floats:
        return np.full(self.n_weights, self._weights.sum() ** -0.5)


class _Contrastive(Sampled, Local):
    def __init__(self, state: Units, data: Data, model: Any) -> None:
        super().__init__(len(state.weights), data.weights, model)
        self._state, self._rows = state, data.rows
        self._cells, self._data = state.learned, data._replace(rows=state.padded(data.rows))
        self._n_steps = checks.count(model.n_steps, "n_steps")
        self._chains = data.rows[self._batch()].astype(float)
        self._centres = data.weights @ data.rows / self._total

    def _means(self, w: Floats, fresh: bool) -> tuple[Floats, Floats]:
        (hidden, visible, couplings), even = _parts(self._state, w), np.full(BATCH, 1 / BATCH)
        batch, persistent = self._rows[self._batch()].astype(float), self._state.method == "pcd"
        chains = batch
        if persistent and not fresh:
            chains = np.where(self._due()[:, None], batch, self._chains)
        for _ in range(BURN_IN if persistent and fresh else self._n_steps):
            above = self._random.random((BATCH, len(hidden))) < sigmoid(
                chains @ couplings.T + hidden
            )
            chains = (
                self._random.random(chains.shape)
                < sigmoid(above.astype(float) @ couplings + visible)
            ).astype(float)
        self._chains = chains
        observed, expected = (
            _features(sigmoid(v @ couplings.T + hidden), v, even) for v in (batch, chains)
        )
        return observed, expected

    def _centred(self, vector: Floats, transpose: bool) -> Floats:
        # As if the score held (hidden - 1/2) coupling (visible - its mean), after Montavon
        # and Müller (2012).
        if self.l1:
            return vector
        hidden, visible, couplings = _parts(self._state, moved := vector.copy())
        if transpose:
            couplings -= np.outer(hidden, self._centres) + visible / 2
        else:
            hidden -= couplings @ self._centres
            visible -= couplings.sum(axis=0) / 2
        return moved

    def _loss(self, w: Floats) -> float:
        factors = self._state.learned.at(w)
        runs = sampling.log_weights(
            factors, factors.nothing[None], 32, self._random, self.n_threads, 5e7
        )
        scores = _summed_out(self._rows[self._batch()].astype(float), *_parts(self._state, w))[0]
        return self._total * float(sampling.log_means(runs)[0] - scores.mean())
