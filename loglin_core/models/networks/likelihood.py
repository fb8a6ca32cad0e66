"""The likelihood of weighted rows, and its minimisation where expectations must be sampled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.models.training import Loss
from loglin_core.solvers.monitor import Monitor, Result
from loglin_core.solvers.objective import LogLinearObjective
from loglin_core.solvers.solve import solve
from loglin_core.structures.factors import Factors, distinct_rows
from loglin_core.structures.gibbs import ais_log_weights, log_mean_exp
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, sums_by
from loglin_core.support.types import RandomState

EXACT_WORK = 2**22  # the cells that method="auto" lets one exact gradient go through
N_ITERATIONS, N_UPDATES = 50, 40  # by default; and the updates in each iteration
BATCH = 256  # rows, and chains
BATCH_WEIGHTS = np.full(BATCH, 1 / BATCH)
BURN_IN = 200
LIFETIME = 32  # the updates after which a persistent chain restarts from the data
Correction = Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """Distinct rows of states, with -1 for a hidden cell, and their weights."""

    rows: Ids
    weights: Floats

    @classmethod
    def of(cls, rows: Ids, sample_weight: object, factors: Factors | None = None) -> Self:
        """Merge equal rows, and refuse one that a zero of the factors rules out."""
        if not len(rows):
            raise ValueError("there is nothing to train on")
        weights = checks.sample_weights(sample_weight, len(rows))
        if factors is not None and (factors.tables == -np.inf).any():
            for i in np.flatnonzero((factors.scores(rows, 1) == -np.inf) & (weights > 0))[:1]:
                raise ValueError(f"item {i}: the model's zeros make this row impossible")
        distinct, inverse = distinct_rows(rows[weights > 0])
        return cls(distinct, sums_by(inverse, weights[weights > 0]))

    @cached_property
    def total(self) -> float:
        """The sum of the weights."""
        return float(self.weights.sum())

    @property
    def complete(self) -> "WeightedRows":
        """The rows with no hidden cell."""
        chosen = (self.rows >= 0).all(axis=1)
        return WeightedRows(self.rows[chosen], self.weights[chosen])

    @cached_property
    def partial(self) -> "WeightedRows":
        """The rows with some hidden cell."""
        chosen = (self.rows < 0).any(axis=1)
        return WeightedRows(self.rows[chosen], self.weights[chosen])

    def batch(self, random: "np.random.Generator") -> Offsets:
        """Draw the indices of a minibatch, stratified by weight."""
        points = (np.arange(BATCH) + random.random(BATCH)) / BATCH
        return np.searchsorted(self._bounds, points, "right")

    @cached_property
    def _bounds(self) -> Floats:
        return np.cumsum(self.weights)[:-1] / self.total


class Settings(Protocol):
    """The parameters of a model that its objective and its solver depend on."""

    method: str
    solver: str
    l1: float
    l2: float | str
    n_threads: int | None
    random_state: RandomState


class RowLikelihood(LogLinearObjective):
    """The negative log-likelihood of weighted rows, or a substitute that `method` names."""

    method = "exact"

    def __init__(self, n_weights: int, data: WeightedRows, settings: Settings) -> None:
        _, l1, l2 = Loss.likelihood(settings)
        super().__init__(n_weights, l1, l2, 0, settings.n_threads)
        self.data, self.settings = data, settings

    def minimize(
        self, start: Floats, monitor: Monitor, correct: Correction | None = None
    ) -> Result:
        """Run the model's solver. Only stochastic training calls `correct`; see `adam`."""
        return solve(self, start, self.settings.solver, monitor, self.settings.random_state)

    def _scales_from(self, counts: Floats) -> Floats:
        """Return step scales that shrink as a feature's count, and so its curvature, grows."""
        return np.asarray((counts + 1e-3 * self.data.total + 2 * self.l2) ** -0.25)


class SampledLikelihood(RowLikelihood):
    """A likelihood whose values and gradients are estimated by sampling."""

    learning_rate = 0.03  # the largest step in a weight

    def __init__(self, n_weights: int, data: WeightedRows, settings: Settings) -> None:
        super().__init__(n_weights, data, settings)
        self._random, self._n_updates = checks.generator(settings.random_state), 0

    def estimate_means(self, w: Floats, restart: bool) -> tuple[Floats, Floats]:
        """Estimate the observed and expected features of a row. Chains persist unless `restart`."""
        raise NotImplementedError

    def estimate_loss(self, w: Floats) -> float:
        """Estimate the loss, cheaply."""
        raise NotImplementedError

    def sampled_gradient(self, w: ArrayLike, n_repeats: int = 16) -> tuple[Floats, Floats]:
        """Return the gradient of the loss, without the penalties, and its standard error.

        Parameters
        ----------
        w : array, shape (n_weights,)
        n_repeats : int
            Independent estimates to average, each from fresh chains.

        Returns
        -------
        gradient, standard_error : ndarray
        """
        n = checks.count(n_repeats, "n_repeats", 2)
        w = checks.weight_vector(w, "w", self.n_weights)
        observed, expected = self._independent_counts(w, n)
        gradients = expected - observed
        return gradients.mean(axis=0), gradients.std(axis=0, ddof=1) / np.sqrt(n)

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        observed, expected = self._independent_counts(w, 16).mean(axis=1)
        return self.estimate_loss(w), observed, expected

    def value_at(self, w: Floats) -> float:
        return self.estimate_loss(w) + self.penalty_at(w)

    def minimize(
        self, start: Floats, monitor: Monitor, correct: Correction | None = None
    ) -> Result:
        if (solver := self.settings.solver) not in ("auto", "sgd"):
            raise ValueError(
                f"solver={solver!r} needs an exact objective, not {self.method!r}; use 'auto'"
            )
        return self.adam(start, monitor, correct)

    def adam(self, start: Floats, monitor: Monitor, correct: Correction | None) -> Result:
        """Minimise by Adam (Kingma and Ba, 2015), with a learning rate that decays to 0.

        After every fourth iteration, `correct` returns the weights to go on from, and orthonormal
        directions along which they must not move until the next time.
        """
        w, momentum, variance = start.copy(), np.zeros_like(start), np.zeros_like(start)
        n_steps, total = N_UPDATES * monitor.iterations_left(N_ITERATIONS), self.data.total
        frozen = np.empty((0, len(w)))

        def project(vector: Floats) -> Floats:
            return vector - frozen @ vector @ frozen if len(frozen) else vector

        with monitor:
            for t in range(1, n_steps + 1):
                observed, expected = self.estimate_means(w, restart=t == 1)
                gradient = project(expected - observed + 2 * self.l2 / total * w)
                gradient = self._centre(gradient, transpose=True)
                momentum += 0.2 * (gradient - momentum)
                variance += max(0.01, 1 / t) * (gradient**2 - variance)
                rate = self.learning_rate * min(t / 20, 1, 1.5 * (1 - t / n_steps))
                # The floor keeps the weight of a very rare feature from taking full steps.
                rates = rate / (np.sqrt(variance) + 1e-3)
                w -= project(self._centre(rates * momentum, transpose=False))
                w -= np.clip(w, -rates * self.l1 / total, rates * self.l1 / total)
                if correct and t % (4 * N_UPDATES) == 0 and t < n_steps:
                    w, frozen = correct(w)
                if t % N_UPDATES == 0:
                    monitor.record(self.method, self.value_at(w), w.copy)
                if monitor.stopped:
                    break
        value = monitor.history[-1]["objective"] if monitor.history else self.value_at(w)
        return replace(monitor.result(w, value, None), solver=self.method)

    def _independent_counts(self, w: Floats, n: int) -> Floats:
        """Return n estimates of the observed counts, and n of the expected."""
        return self.data.total * np.stack([self.estimate_means(w, True) for _ in range(n)], axis=1)

    def _rough_log_z(self, factors: Factors, rows: Ids, n_chains: int) -> float:
        """Estimate the mean log Z of some rows, by short runs of annealed importance sampling."""
        weights = ais_log_weights(factors, rows, n_chains, self._random, self.n_threads, 5e7)
        return float(log_mean_exp(weights).mean())

    def _restarting_chains(self) -> Flags:
        """Return the persistent chains that restart from the data at this update.

        Left alone, they would all be trapped in one mode sooner or later, and mislead the gradient.
        """
        self._n_updates += 1
        return np.asarray((np.arange(BATCH) + self._n_updates) % LIFETIME == 0)

    def _centre(self, vector: Floats, transpose: bool) -> Floats:
        """Map a step in less correlated variables to the weights, or transposed a gradient back."""
        return vector
