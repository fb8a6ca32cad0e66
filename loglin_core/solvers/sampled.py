"""Likelihoods whose expectations are sampled, and the stochastic descent that trains them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loglin_core.solvers.monitor import Monitor, Result
from loglin_core.solvers.objective import LogLinearObjective
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats

ITERATIONS, STEPS = 50, 40  # an iteration is so many updates
BATCH = 256  # rows, and chains
BURN_IN = 200
LIFETIME = 32  # the updates after which a persistent chain starts again from the data


class Sampled(LogLinearObjective):
    """The same, by sampling. Values and gradients are estimates."""

    _rate = 0.03  # the largest step in a weight

    def __init__(self, n_weights: int, weights: Floats, model: Any) -> None:
        super().__init__(n_weights, model.l1, model.l2, 0, model.n_threads)
        self._weights, self._total = weights, float(weights.sum())
        self._bounds = np.cumsum(weights)[:-1] / self._total
        self._random = checks.generator(model.random_state)
        self._n_updates = 0

    def sampled_gradient(self, w: Any, n_repeats: int = 16) -> tuple[Floats, Floats]:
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
        w, n = self.checked(w, "w"), checks.count(n_repeats, "n_repeats", 2)
        each = np.array([np.subtract(*self._means(w, True)[::-1]) for _ in range(n)]) * self._total
        return each.mean(axis=0), each.std(axis=0, ddof=1) / np.sqrt(n)

    def _means(self, w: Floats, fresh: bool) -> tuple[Floats, Floats]:
        """Estimate the observed and the expected features of a row. Chains go on unless `fresh`."""
        raise NotImplementedError

    def _loss(self, w: Floats) -> float:
        """Estimate the loss, cheaply."""
        raise NotImplementedError

    def _batch(self) -> Any:
        """Draw the numbers of some rows, evenly by their weights."""
        return np.searchsorted(
            self._bounds, (np.arange(BATCH) + self._random.random(BATCH)) / BATCH, "right"
        )

    def _due(self) -> Flags:
        """Return the persistent chains that start again from the data at this update.

        Left alone, they would all be trapped in one mode sooner or later, and mislead the gradient.
        """
        self._n_updates += 1
        return np.asarray((np.arange(BATCH) + self._n_updates) % LIFETIME == 0)

    def _centred(self, vector: Floats, transpose: bool) -> Floats:
        """Turn a step in variables that are less correlated into one in the weights."""
        return vector

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        observed, expected = self._total * np.mean(
            [self._means(w, True) for _ in range(16)], axis=0
        )
        return self._loss(w), observed, expected

    def value_at(self, w: Floats) -> float:
        return self._loss(w) + self.l1 * float(np.abs(w).sum()) + self.l2 * float(w @ w)


def descend(
    objective: Sampled,
    start: Floats,
    monitor: Monitor,
    name: str,
    correct: Callable[[Floats], tuple[Floats, Floats]] | None = None,
) -> Result:
    """Take Adam's steps (Kingma and Ba, 2015), falling to 0 so that the noise dies out.

    After every fourth iteration, `correct` returns the weights to go on from, and orthonormal
    directions along which they must not move until the next time.
    """
    w, slope, square = start.copy(), np.zeros_like(start), np.zeros_like(start)
    n_steps, total = STEPS * monitor.iterations_left(ITERATIONS), objective._total
    held = np.empty((0, len(w)))

    def allowed(vector: Floats) -> Floats:
        return vector - held @ vector @ held if len(held) else vector

    with monitor:
        for t in range(1, n_steps + 1):
            observed, expected = objective._means(w, t == 1)
            gradient = expected - observed + 2 * objective.l2 / total * w
            gradient = objective._centred(allowed(gradient), True)
            slope += 0.2 * (gradient - slope)
            square += max(0.01, 1 / t) * (gradient**2 - square)
            # The floor keeps a weight whose features are almost never seen from taking full steps.
            sizes = (
                objective._rate * min(t / 20, 1, 1.5 * (1 - t / n_steps)) / (np.sqrt(square) + 1e-3)
            )
            w -= allowed(objective._centred(sizes * slope, False))
            w -= np.clip(w, -sizes * objective.l1 / total, sizes * objective.l1 / total)
            if correct and t % (4 * STEPS) == 0 and t < n_steps:
                w, held = correct(w)
            if t % STEPS == 0:
                monitor.record(name, objective.value_at(w), w.copy)
            if monitor.stopped:
                break
    history = monitor.history
    if monitor.best is not None:
        return Result(monitor.best[1], history[monitor.best[0]]["objective"], name, None, history)
    return Result(
        w, history[-1]["objective"] if history else objective.value_at(w), name, None, history
    )
