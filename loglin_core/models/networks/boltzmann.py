"""The Boltzmann machine, and the Hopfield network."""

from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from loglin_core.models.networks.objectives import objective_of
from loglin_core.models.networks.rows import Data
from loglin_core.models.networks.units import BinaryModel, Units, sigmoid, softplus_sums
from loglin_core.solvers.monitor import Monitor, Result
from loglin_core.solvers.objective import LogLinearObjective
from loglin_core.structures.estimates import Estimate
from loglin_core.structures.factor_graph import FactorGraph
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids
from loglin_core.support.estimator import estimator


class Undirected(BinaryModel):
    """Units whose score is the sum of the biases and couplings of those that are 1."""

    def log_partition(
        self, method: str = "auto", n_samples: int | None = None, random_state: Any = 0
    ) -> Estimate:
        """Return log Z, with its ``method`` and ``standard_error``, as `FactorGraph` does."""
        return self._inference(self.state_).log_partition(None, method, n_samples, random_state)

    def sample(self, n: int, random_state: Any = None) -> Ids:
        """Draw n rows of the visible units, as `FactorGraph.sample` does."""
        return self._inference(self.state_).sample(n, random_state)[:, self.state_.n_hidden :]

    def _inference(self, state: Units) -> FactorGraph:
        return FactorGraph._of(state.factors, self.n_threads)

    def _log_probability(self, state: Any, rows: Ids) -> Floats:
        return self._inference(state)._log_weights(state.padded(rows)) - float(
            self._inference(state).log_partition()
        )


@estimator
class BoltzmannMachine(Undirected, kind="boltzmann-machine"):
    """Binary units that are all coupled to one another, some of them hidden.

    Rows hold 0 and 1. A cell that is None or NaN is hidden too.

    Parameters
    ----------
    n_hidden : int
    method : {"auto", "exact", "pseudo", "pcd"}
        As for `MarkovNetwork`.
    l1, l2, solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose
        As for `CRF`.
    """

    _takes_hidden_cells = True

    n_hidden: int = 0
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

    def impute(self, X: Any) -> Ids:
        """Return the rows with their hidden cells filled, in the likeliest state of all units."""
        state = self.state_
        rows = state.padded(self._read(state, X))
        return self._inference(state)._completed(rows)[:, state.n_hidden :]

    def _layers(self) -> list[int]:
        return [n] if (n := checks.count(self.n_hidden, "n_hidden", 0)) else []

    def _prepare(
        self, X: Any, sample_weight: Any, earlier: Any, grow: bool
    ) -> tuple[Any, LogLinearObjective]:
        state, rows = self._units(X, earlier)
        method, objective = objective_of(
            state.learned, Data.of(state.padded(rows), sample_weight), self
        )
        return replace(state, method=method), objective


@estimator
class Hopfield(Undirected, kind="hopfield"):
    """A memory of binary patterns, which are the minima of an energy.

    With spins ``s = 2 x - 1`` and symmetric couplings J, the energy is ``-s J s / 2``. As a
    distribution, a row's probability goes with ``exp(-energy)``.

    Parameters
    ----------
    method : {"hebbian", "likelihood"}
        "hebbian" sums the patterns' outer products over the number of units, and holds about 0.14
        patterns a unit. "likelihood" makes each unit as likely as it can given the others, and
        holds several times as many.
    l1, l2, solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose
        As for `CRF`, for "likelihood".

    Examples
    --------
    >>> Hopfield().fit([[1, 1, 1, 0, 0, 0]]).recall([[1, 0, 1, 0, 0, 0]])
    array([[1, 1, 1, 0, 0, 0]], dtype=int32)
    """

    _wiring = "spins"

    method: str = "hebbian"
    _: KW_ONLY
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

    def energy(self, X: Any) -> Floats:
        """Return the energy of each row."""
        return -self.state_.factors.scores(
            self._read(self.state_, X), checks.threads(self.n_threads)
        )

    def recall(self, X: Any) -> Ids:
        """Flip each row's units one at a time, in order, for as long as that lowers its energy.

        Parameters
        ----------
        X : rows of 0 and 1

        Returns
        -------
        ndarray of 0 and 1
        """
        spins, couplings = 2.0 * self._read(self.state_, X) - 1, self.couplings_
        fields, least = spins @ couplings + self.biases_, 1e-9 * np.abs(couplings).max()
        while (spins * fields < -least).any():
            for unit in range(spins.shape[1]):
                flipped = np.flatnonzero(spins[:, unit] * fields[:, unit] < -least)
                spins[flipped, unit] *= -1
                fields[flipped] += 2 * spins[flipped, unit, None] * couplings[unit]
        return (spins > 0).astype(np.int32)

    def _prepare(
        self, X: Any, sample_weight: Any, earlier: Any, grow: bool
    ) -> tuple[Any, LogLinearObjective]:
        state, rows = self._units(X, earlier)
        state = replace(
            state, method=checks.choice(self.method, "method", ("hebbian", "likelihood"))
        )
        return state, _Stability(state, Data.of(rows, sample_weight), self)

    def _solve(
        self, state: Any, objective: LogLinearObjective, monitor: Monitor
    ) -> tuple[Any, Result]:
        if state.method == "likelihood":
            return super()._solve(state, objective, monitor)
        # The observed counts are the outer products, once from each end of a link.
        weights = state.weights + objective.loss_and_counts(state.weights)[1] / (2 * state.size)
        return state, Result(weights, objective.value_at(weights), "hebbian", True, [])


class _Stability(LogLinearObjective):
    """The pseudo-likelihood of spins, with the biases left as they are."""

    def __init__(self, state: Units, data: Data, model: Any) -> None:
        super().__init__(len(state.weights), model.l1, model.l2, 0, model.n_threads)
        self._state, self._spins, self._weights = state, 2.0 * data.rows - 1, data.weights

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        state, spins, upper = self._state, self._spins, self._state.matrix(w)[:-1]
        fields = spins @ (upper + upper.T)

        def counts(own: Floats) -> Floats:
            products = spins.T @ (own * self._weights[:, None])
            return np.append(np.zeros(state.size), (products + products.T)[state.links])

        loss = self._weights @ softplus_sums(-2 * spins * fields)[0]
        return float(loss), counts(spins), counts(2 * sigmoid(2 * fields) - 1)
