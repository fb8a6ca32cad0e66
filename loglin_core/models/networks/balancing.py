"""Giving each mode of a model the share of probability that it has in the data.

Pseudo-likelihood and contrastive divergence only compare states with their near neighbours. Where
the data falls into clusters far apart they fit each cluster's shape, but leave the clusters'
probabilities to chance, along with those of modes that hold no data at all.

So the modes are weighed, and the weights take a short step d that brings the shares right:

    minimise  log sum over k of Z[k] exp(m[k] . d) - sum over k of share[k] m[k] . d + r |d|^2 / 2

Here m[k] holds the mean features of mode k. That is the negative log-likelihood with each mode
taken as one point. The step is repeated, since it also moves the modes a little.
"""

from typing import NamedTuple

import numpy as np

from loglin_core.kernels import logsumexp, softmax
from loglin_core.models.networks.rows import Data, Learned
from loglin_core.structures.factors import Factors
from loglin_core.structures.modes import WeighedModes, evenly_drawn, find_modes, weigh_modes
from loglin_core.structures.sampling import USUAL_WORK, Chains
from loglin_core.support.arrays import Floats, Ids, sums_by

TOLERANCE = 0.006  # in any mode's share
MOST_STEPS, MOST_FAILURES = 12, 2
MOST_LOSS = 0.1  # of the log-likelihood of a row, for the sake of the shares
MOST_ROWS = 8192  # that stand for the data
N_STARTS = 512  # chains that look for modes from the data
RIDGE = 0.05  # r; modes that are close together are not worth a long step


class Balanced(NamedTuple):
    """Weights, with what is known of their modes."""

    weights: Floats
    modes: Ids | None  # a state in each; None if chains move freely
    gap: float  # how far the shares are from those of the data


class _Weighing(NamedTuple):
    weights: Floats
    found: WeighedModes
    wanted: Floats  # the share that each mode should have
    counts: Floats  # the mean features of the data
    is_precise: bool  # whether the least error was asked for

    @property
    def noise(self) -> float:
        """About how far chance alone moves a share."""
        return self.found.log_z.standard_error

    @property
    def gap(self) -> float:
        """The largest error in a share, or half of the probability that is misplaced."""
        gaps = np.abs(self.found.shares - self.wanted)
        return float(max(gaps.max(), gaps.sum() / 4))


class Balancer:
    """Balances the modes of one graph against one set of rows."""

    def __init__(
        self,
        cells: Learned,
        data: Data,
        keeps_zeros: bool,
        random: "np.random.Generator",
        n_threads: int,
    ) -> None:
        self._cells, self._keeps_zeros = cells, keeps_zeros
        self._random, self._threads = random, n_threads
        self._rows, self._shares = data.rows, data.weights / data.weights.sum()
        # A mode is raised only for a few rows at least: a stray row is often on a slope.
        self._least_share = min(4 / max(data.weights.sum(), len(data.rows)), 0.01)
        # Hidden cells are drawn once for each row, so a frequent row must stand several times.
        if len(data.rows) > MOST_ROWS or (data.rows < 0).any():
            n = int(np.clip(2 * len(data.rows), MOST_ROWS // 4, MOST_ROWS))
            self._rows = data.rows[evenly_drawn(self._shares, n, random)]
            self._shares = np.full(n, 1 / n)

    def corrected(self, w: Floats) -> tuple[Floats, Floats]:
        """Take one rough step, in the middle of training.

        Also return orthonormal rows that span the directions in which the data's modes gain or
        lose probability. Training keeps the shares by not moving along them.
        """
        now = self._weighing(w, 0.1, USUAL_WORK / 20)
        if now is None or now.noise > 0.2:
            return w, np.empty((0, len(w)))
        means = self._means(now)
        step = _shortest_step(means, now.found.log_masses, RIDGE)
        held = means[now.wanted >= self._least_share]
        return w + step, _coordinates(held[1:] - held[:1])[1] @ (held[1:] - held[:1])

    def balanced(self, w: Floats, n_steps: int = MOST_STEPS) -> Balanced:
        """Step until the shares agree, and return the best weights that were seen.

        Modes that blend into one another are not points, and steps then lower the likelihood.
        Such steps are taken back, and a few of them end the search.
        """
        if (best := self._weighing(w, 0.03, USUAL_WORK / 2)) is None:
            return Balanced(w, None, 0.0)
        latest, ridge, gain, best_gain, n_failures = best, RIDGE, 0.0, 0.0, 0
        for _ in range(n_steps):
            w, error = latest.weights, max(latest.gap / 20, TOLERANCE)
            if latest.gap > max(TOLERANCE, latest.noise):
                w = w + _shortest_step(self._means(latest), latest.found.log_masses, ridge)
            elif latest.is_precise:
                break
            trial = self._weighing(w, error, USUAL_WORK / 2, always=True)
            if trial is not None:
                gain += self._gain(latest, trial)
            if trial is None or gain < -MOST_LOSS:
                latest, gain, ridge, n_failures = best, best_gain, 5 * ridge, n_failures + 1
                if n_failures >= MOST_FAILURES:
                    break
                continue
            latest = trial
            if w is best.weights or trial.gap + trial.noise < best.gap + best.noise:
                best, best_gain = trial, gain
            elif best.is_precise and best.gap < 2.5 * TOLERANCE:
                break  # with many modes, the noise of their weights adds up to about that
            elif trial.noise > 2 * TOLERANCE and (n_failures := n_failures + 1) >= MOST_FAILURES:
                break
        notable = (best.wanted > 0) | (best.found.shares > 1e-4)
        return Balanced(best.weights, best.found.modes.states[notable], best.gap)

    def misfit(self, w: Floats) -> float:
        """Return the largest gap between a state's frequency in the data and in chains run from it.

        That is what is wrong within the modes.
        """
        factors = self._cells.at(w)
        rows, n_states = self._filled(factors), int(factors.state_starts[-1])
        starts = rows[evenly_drawn(self._shares, N_STARTS, self._random)]
        chains = Chains(factors, factors.constants, N_STARTS, self._random, self._threads)
        chains.states[:, 0] = starts
        chains.run(50)
        chains.run(100, sums=(sums := np.zeros((N_STARTS, n_states))))
        counts = sums_by(
            (rows + factors.state_starts[:-1]).ravel(), self._shares.repeat(rows.shape[1]), n_states
        )
        errors = sums.std(axis=0) / 100 / N_STARTS**0.5
        gaps = np.abs(sums.mean(axis=0) / 100 - counts) - errors
        return float(gaps[np.repeat(factors.sizes > 1, factors.sizes)].max(initial=0))

    def _weighing(
        self, w: Floats, error: float, work: float, always: bool = False
    ) -> _Weighing | None:
        """Find and weigh the modes. Return None if there is only one, unless `always`."""
        factors, random = self._cells.at(w), self._random
        rows = self._filled(factors)
        starts = rows[evenly_drawn(self._shares, N_STARTS, random)]
        modes = find_modes(factors, factors.constants, starts, random, self._threads)
        if len(modes.states) == 1 and not always:
            return None
        wanted = sums_by(modes.of(rows), self._shares, len(modes.states))
        rare = wanted < self._least_share
        found = weigh_modes(
            factors, factors.constants, modes, random, self._threads, error, work, wanted * ~rare
        )
        if found.log_masses.max() == -np.inf:  # the graph's zeros rule out every particle
            return None
        wanted[rare] = np.minimum(wanted, found.shares)[rare]
        counts = factors.counts(rows, self._shares, self._threads)[self._cells.places]
        return _Weighing(w, found, wanted / wanted.sum(), counts, error <= TOLERANCE)

    def _gain(self, before: _Weighing, after: _Weighing) -> float:
        """Return the rise in a row's log-likelihood; by the trapezoid rule if cells are hidden."""
        rise = (before.counts + after.counts) @ (after.weights - before.weights) / 2
        return float(rise - (after.found.log_z - before.found.log_z))

    def _filled(self, factors: Factors) -> Ids:
        """Return the rows with their hidden cells drawn."""
        if (observed := self._rows >= 0).all():
            return self._rows
        chains = Chains(factors, factors.constants, len(observed), self._random, self._threads)
        chains.states[:, 0] = np.maximum(self._rows, 0)
        chains.start(20, clamped=observed, schedule=np.minimum(np.linspace(0, 2, 20), 1))
        return chains.states[:, 0]

    def _means(self, now: _Weighing) -> Floats:
        """Return each mode's mean features, less their mean under the wanted shares."""
        w, wanted = now.weights, now.wanted
        means = np.empty((len(wanted), len(w)))
        for row, own in zip(means, now.found.particles, strict=True):
            inside = own.log_weights > -np.inf
            states = (own.states[inside] if inside.any() else own.states)[:256]
            even = np.full(len(states), 1 / len(states))
            row[:] = self._cells.factors.counts(states, even, self._threads)[self._cells.places]
        return np.asarray((means - wanted @ means) * ((w != 0) | (not self._keeps_zeros)))


def _coordinates(rows: Floats) -> tuple[Floats, Floats]:
    """Return the rows in an orthonormal basis of their span, and the map from them to it."""
    values, vectors = np.linalg.eigh(rows @ rows.T)
    lengths, vectors = np.sqrt(values[values > 1e-6]), vectors[:, values > 1e-6]
    return vectors * lengths, (vectors / lengths).T


def _shortest_step(means: Floats, log_masses: Floats, ridge: float) -> Floats:
    """Minimise ``logsumexp(log_masses + means @ d) + ridge |d|^2 / 2`` by Newton's method.

    The answer lies in the span of the means, so the work is done in an orthonormal basis of that.
    """
    points, to_basis = _coordinates(means)
    # A mode in which no particle landed is taken to be rarer than any that was seen.
    log_masses = np.maximum(log_masses, log_masses[log_masses > -np.inf].min() - 1)
    step = np.zeros(len(to_basis))

    def value(step: Floats) -> float:
        return float(logsumexp(log_masses + points @ step) + ridge / 2 * step @ step)

    for _ in range(200):
        p = softmax(log_masses + points @ step)
        mean = p @ points
        gradient = mean + ridge * step
        hessian = (points.T * p) @ points - np.outer(mean, mean) + ridge * np.eye(len(step))
        direction = np.linalg.solve(hessian, gradient)
        if gradient @ direction < 1e-8:
            break
        while value(step - direction) > value(step) - gradient @ direction / 4:
            direction /= 2
        step -= direction
    return np.asarray(step @ to_basis @ means)
