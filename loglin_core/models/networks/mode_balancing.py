"""Training an undirected model so that each mode has the share of probability it has in the data.

Pseudo-likelihood and contrastive divergence only compare states with their near neighbours. Where
the data falls into clusters far apart they fit each cluster's shape, but leave the clusters'
probabilities to chance, along with those of modes that hold no data at all.

So the modes are weighed, and the weights take a short step d that corrects the shares:

    minimise  log sum over k of Z[k] exp(m[k] . d) - sum over k of share[k] m[k] . d + r |d|^2 / 2

Here m[k] holds the mean features of mode k. That is the negative log-likelihood with each mode
taken as one point. The step is repeated, since it also moves the modes a little.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loglin_core.kernels import logsumexp, softmax
from loglin_core.models.networks.graph_likelihoods import PersistentDivergence, TrainableGraph
from loglin_core.models.networks.likelihood import RowLikelihood, SampledLikelihood
from loglin_core.solvers.monitor import Monitor, Result
from loglin_core.structures.gibbs import (
    DEFAULT_WORK,
    GibbsChains,
    Sampler,
    stratified_resample,
    warm_up,
)
from loglin_core.structures.modes import find_modes
from loglin_core.structures.multimodal import Mixture, weigh_modes
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, sums_by
from loglin_core.support.errors import warn

TOLERANCE = 0.006  # in any mode's share
# Errors in a share or a state's frequency, above which a fit is refined, and warned of.
REFINED_ERROR, WARNED_ERROR = 0.015, 0.15
MAX_STEPS, MAX_FAILURES, N_REFINING_ITERATIONS = 12, 2, 8
MAX_LOSS = 0.1  # of the log-likelihood of a row, for the sake of the shares
MAX_ROWS = 8192  # that stand for the data
N_STARTS = 512  # chains that start from the data
RIDGE = 0.05  # r; modes that are close together are not worth a long step


def minimize_and_balance(
    graph: TrainableGraph, objective: RowLikelihood, start: Floats, monitor: Monitor
) -> tuple[Result, Ids | None]:
    """Train an undirected graph. Also return a state in each mode, if balancing found several."""
    if objective.method == "exact":
        return objective.minimize(start, monitor), graph.factors.modes
    balancer = Balancer(graph, objective)
    result = objective.minimize(start, monitor, balancer.correct)
    return balancer.finish(result) if result.history else (result, graph.factors.modes)


class _Shares(NamedTuple):
    """The modes of the model at some weights, beside the shares that they should have."""

    weights: Floats
    mixture: Mixture
    targets: Floats
    data_means: Floats  # of the features
    is_precise: bool  # whether the modes were weighed to within TOLERANCE

    @property
    def noise(self) -> float:
        """About how far chance alone moves a share."""
        return self.mixture.log_z.standard_error

    @property
    def error(self) -> float:
        """The largest error in a share, or half of the probability that is misplaced."""
        errors = np.abs(self.mixture.shares - self.targets)
        return float(max(errors.max(), errors.sum() / 4))


class Balancer:
    """Balances the modes of one graph against the rows of its objective."""

    def __init__(self, graph: TrainableGraph, objective: RowLikelihood) -> None:
        self._graph, self._objective, data = graph, objective, objective.data
        self._random = np.random.default_rng(checks.seed(objective.settings.random_state))
        self._rows, self._shares = data.rows, data.weights / data.total
        # A mode is raised only for a few rows at least: a stray row is often between modes.
        self._min_share = min(4 / max(data.total, len(data.rows)), 0.01)
        # Hidden cells are drawn once for each row, so a frequent row must stand several times.
        if len(data.rows) > MAX_ROWS or (data.rows < 0).any():
            n = int(np.clip(2 * len(data.rows), MAX_ROWS // 4, MAX_ROWS))
            self._rows = data.rows[stratified_resample(self._shares, n, self._random)]
            self._shares = np.full(n, 1 / n)

    def correct(self, w: Floats) -> tuple[Floats, Floats]:
        """Take one rough step, in the middle of training.

        Also return orthonormal rows that span the directions in which the data's modes gain or
        lose probability. Training keeps the shares by not moving along them.
        """
        shares = self._measure(w, 0.1, DEFAULT_WORK / 20)
        if shares is None or shares.noise > 0.2:
            return w, np.empty((0, len(w)))
        means = self._mode_means(shares)
        step = _shortest_step(means, shares.mixture.log_masses, RIDGE)
        with_data = means[shares.targets >= self._min_share]
        directions = with_data[1:] - with_data[:1]
        return w + step, _coordinates(directions)[1] @ directions

    def finish(self, result: Result) -> tuple[Result, Ids | None]:
        """Return a solver's result with its modes balanced, and a state in each of them."""
        objective, w = self._objective, result.weights
        is_fixed = objective.settings.method == "pseudo"  # the user asked for that optimum
        # The penalties alone explain an error of about this size.
        bias = (objective.l1 + 2 * objective.l2 * np.abs(w).max(initial=0)) / objective.data.total
        w, modes, error = self._balance(w, 0 if is_fixed else MAX_STEPS)
        is_refinable = not is_fixed and not isinstance(objective, SampledLikelihood)
        if is_refinable and error - bias > REFINED_ERROR:
            w, modes, error = self._balance(self._refine(w), MAX_STEPS)
        if error - bias > WARNED_ERROR:
            advice = "method='auto'" if is_fixed else "a larger l2, more rows, or a directed model"
            warn(
                "after training, the probability of some state or cluster of states is "
                f"{error - bias:.2f} from its frequency in the data; try {advice}"
            )
        if w is not result.weights:  # they are no longer the optimum of the objective
            result = replace(result, weights=w, objective=objective.value_at(w), converged=None)
        return result, modes

    def _balance(self, w: Floats, n_steps: int) -> tuple[Floats, Ids | None, float]:
        """Step until the shares agree. Return the best weights, their modes, and the error left.

        Modes that blend into one another are not points, and steps then lower the likelihood.
        Such steps are taken back, and a few of them end the search.
        """
        if (best := self._measure(w, 0.03, DEFAULT_WORK / 2)) is None:
            return w, None, self._marginal_error(w)
        latest, ridge, gain, best_gain, n_failures = best, RIDGE, 0.0, 0.0, 0
        for _ in range(n_steps):
            w = latest.weights
            if latest.error > max(TOLERANCE, latest.noise):
                w = w + _shortest_step(self._mode_means(latest), latest.mixture.log_masses, ridge)
            elif latest.is_precise:
                break
            trial = self._measure(w, max(latest.error / 20, TOLERANCE), DEFAULT_WORK / 2, 1)
            if trial is None or (gain := gain + _gain(latest, trial)) < -MAX_LOSS:
                latest, gain, ridge, n_failures = best, best_gain, 5 * ridge, n_failures + 1
            elif w is best.weights or trial.error + trial.noise < best.error + best.noise:
                latest, best, best_gain = trial, trial, gain
            elif best.is_precise and best.error < 2.5 * TOLERANCE:
                break  # with many modes, the noise of their weights adds up to about that
            else:
                latest, n_failures = trial, n_failures + (trial.noise > 2 * TOLERANCE)
            if n_failures >= MAX_FAILURES:
                break
        modes = best.mixture.modes.states[(best.targets > 0) | (best.mixture.shares > 1e-4)]
        return best.weights, modes, max(best.error, self._marginal_error(best.weights))

    def _refine(self, w: Floats) -> Floats:
        """Approach the likelihood's optimum by small steps of persistent contrastive divergence."""
        free, w = (w != 0) | (not self._objective.l1), w.copy()  # edges that l1 removed stay out
        graph = TrainableGraph(self._graph.at(w), self._graph.cells[free])
        objective = PersistentDivergence(graph, self._objective.data, self._objective.settings)
        objective.learning_rate /= 4
        correct = Balancer(graph, objective).correct
        w[free] = objective.adam(w[free], Monitor(0, N_REFINING_ITERATIONS), correct).weights
        return w

    def _marginal_error(self, w: Floats) -> float:
        """Return the largest gap between a state's frequency in the data and in chains run from it.

        That is the error within the modes.
        """
        sampler, rows, starts = self._sample_rows(w)
        chains, factors = GibbsChains(sampler, starts), sampler.factors
        chains.run(50)
        (means,) = chains.marginals(100, n_parts=1)
        states = (rows + factors.state_starts[:-1]).ravel()
        frequencies = sums_by(states, self._shares.repeat(rows.shape[1]), means.shape[1])
        gaps = np.abs(means.mean(axis=0) - frequencies) - means.std(axis=0) / N_STARTS**0.5
        return float(gaps[np.repeat(factors.sizes > 1, factors.sizes)].max(initial=0))

    def _measure(self, w: Floats, error: float, work: float, min_modes: int = 2) -> _Shares | None:
        """Find and weigh the modes. Return None if there are too few."""
        sampler, rows, starts = self._sample_rows(w)
        if len((modes := find_modes(sampler, starts)).states) < min_modes:
            return None
        targets = sums_by(modes.assign(rows), self._shares, len(modes.states))
        rare = targets < self._min_share
        mixture = weigh_modes(sampler, modes, error, work, targets * ~rare)
        if mixture.log_z == -np.inf:  # the graph's zeros rule out every particle
            return None
        targets[rare] = np.minimum(targets, mixture.shares)[rare]
        means = self._graph.counts(rows, self._shares, sampler.n_threads)
        return _Shares(w, mixture, targets / targets.sum(), means, error <= TOLERANCE)

    def _sample_rows(self, w: Floats) -> tuple[Sampler, Ids, Ids]:
        """Return a sampler, the rows with their hidden cells drawn, and some to start chains at."""
        factors, rows = self._graph.at(w), self._rows
        sampler = Sampler(factors, factors.no_evidence, self._random, self._objective.n_threads)
        if (rows < 0).any():
            chains = GibbsChains(sampler, np.maximum(rows, 0))
            chains.start(20, clamped=rows >= 0, schedule=warm_up(20))
            rows = chains.states
        return sampler, rows, rows[stratified_resample(self._shares, N_STARTS, self._random)]

    def _mode_means(self, shares: _Shares) -> Floats:
        """Return each mode's mean features, minus their mean under the target shares."""
        means = np.empty((len(shares.targets), len(shares.weights)))
        for row, particles in zip(means, shares.mixture.particles, strict=True):
            inside = particles.log_weights > -np.inf
            states = (particles.states[inside] if inside.any() else particles.states)[:256]
            even = np.full(len(states), 1 / len(states))
            row[:] = self._graph.counts(states, even, self._objective.n_threads)
        movable = (shares.weights != 0) | (not self._objective.l1)
        return np.asarray((means - shares.targets @ means) * movable)


def _gain(before: _Shares, after: _Shares) -> float:
    """Return the rise in a row's log-likelihood; by the trapezoid rule if cells are hidden."""
    rise = (before.data_means + after.data_means) @ (after.weights - before.weights) / 2
    return float(rise - (after.mixture.log_z - before.mixture.log_z))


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
