"""Inference mode by mode, where Gibbs chains alone would be trapped.

Every state belongs to one mode, so

    Z = sum over k of Z[k],    Z[k] = sum over the states x of mode k of exp(score(x)).

Annealed importance sampling estimates Z[k] along ``q[k] ** (1 - beta) * exp(beta * score)``, where
q[k] is the mode's reference distribution. That path stays inside the mode, so it is short and
crosses no phase transition, unlike the path from the uniform distribution. The sum is unbiased
whatever the references are.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loglin_core.structures import gibbs
from loglin_core.structures.estimates import Diagnostics, Estimate
from loglin_core.structures.gibbs import DEFAULT_WORK, GibbsChains, Sampler
from loglin_core.structures.modes import Modes, find_modes
from loglin_core.support.arrays import Floats, Ids

MAX_CELLS = 2**20  # in the particles of one mode
CALL_WORK = 100  # setting up a sweep costs about as much as sweeping so many chains
MAX_ERROR = 0.1  # of log Z. Above it, the modes describe the graph too badly to be used
N_CHAINS = 1024  # for marginals


class Particles(NamedTuple):
    """Weighted states of one mode. The mean weight estimates its part of Z."""

    states: Ids
    log_weights: Floats  # -inf for a state that has left the mode
    log_z: float
    error: float  # the standard error of log_z
    variance: float  # of the log weights
    work: float


class Mixture:
    """A distribution as a mixture of its modes, with particles for each."""

    def __init__(self, sampler: Sampler, modes: Modes, particles: list[Particles]) -> None:
        self._sampler, self.modes, self.particles = sampler, modes, particles
        self.log_masses = np.array([mode.log_z for mode in particles])
        total = np.logaddexp.reduce(self.log_masses)
        self.shares: Floats = np.exp(self.log_masses - max(total, -1e300))
        error = np.linalg.norm(self.shares * [mode.error for mode in particles])
        self.log_z = Estimate(total, "ais", float(error))

    def sample(self, n: int) -> Ids:
        """Draw particles by weight, and move each within its mode until it is independent."""
        states, p = self._pooled()
        drawn = self._sampler.random.choice(len(p), n, p=p / p.sum())
        chains = GibbsChains(self._sampler, states[drawn])
        if n:
            chains.run(1)
            chains.run(chains.sweeps_within(gibbs.MAX_WORK, 3, 40))
        return chains.states

    def marginals(self) -> tuple[Floats, Diagnostics]:
        """Average chains that are shared among the modes by their weights."""
        states, p = self._pooled()
        drawn = gibbs.stratified_resample(p, N_CHAINS, self._sampler.random)
        chains = GibbsChains(self._sampler, states[drawn])
        chains.run(10)
        halves = chains.marginals(chains.sweeps_within(DEFAULT_WORK / 2, 10, 100))
        within = np.square(halves[0] - halves[1]).mean(axis=0).max() / (4 * N_CHAINS)
        error = float(np.sqrt(within + self.log_z.standard_error**2 / 4))
        return halves.mean(axis=(0, 1)), Diagnostics().with_diagnostics(
            method="ais", standard_error=error, effective_sample_size=0.25 / max(error, 1e-6) ** 2
        )

    def _pooled(self) -> tuple[Ids, Floats]:
        """Return the states of all particles, and their probabilities."""
        logs = [mode.log_weights - np.log(len(mode.states)) for mode in self.particles]
        states = np.vstack([mode.states for mode in self.particles])
        return states, np.exp(np.concatenate(logs) - self.log_z)


def known_mixture(sampler: Sampler, effort: float = 1.0) -> Mixture | None:
    """Weigh the modes that training found, given the evidence. None if that does not help."""
    if sampler.factors.modes is None:
        return None
    known = np.where(sampler.evidence >= 0, sampler.evidence, sampler.factors.modes)
    modes = find_modes(sampler, np.repeat(known, 16, axis=0))
    error, work = gibbs.TARGET_ERROR / effort**0.5, 2 * DEFAULT_WORK * effort
    mixture = weigh_modes(sampler, modes, error, work)
    return None if mixture.log_z == -np.inf or mixture.log_z.standard_error > MAX_ERROR else mixture


def weigh_modes(
    sampler: Sampler, modes: Modes, error: float, work: float, min_shares: Floats | float = 0.0
) -> Mixture:
    """Weigh each mode roughly, then lengthen the runs of those that add most to the error.

    It ends when the standard error of log Z is below `error`, or `work` is spent. A mode counts as
    having at least its `min_shares`.
    """
    extended = replace(sampler, factors=sampler.factors.with_unary_tables())
    efforts = [(32, 2)] * len(modes.states)

    def run(k: int) -> Particles:
        return _anneal(sampler, GibbsChains(extended, efforts[k][0]), modes, k, efforts[k][1])

    particles = [run(k) for k in range(len(efforts))]
    max_particles = max(MAX_CELLS // len(sampler.evidence), 256)
    while work > 0:
        log_z, errors, variances = np.array([(p.log_z, p.error, p.variance) for p in particles]).T
        total = max(np.logaddexp.reduce(log_z), -1e300)
        # Where a few weights make up the mean, it may be too low by up to half their variance.
        optimistic = log_z + errors * variances / 2
        shares = np.maximum(np.exp(np.minimum(optimistic - total, 0)), min_shares)
        if np.linalg.norm(shares * errors) < error:
            break
        k = int(np.argmax(np.square(shares * errors) / [p.work for p in particles]))
        n_particles, n_steps = efforts[k]
        if variances[k] < 0.3 and 3 * n_particles <= max_particles:
            efforts[k] = 3 * n_particles, n_steps
        else:
            efforts[k] = min(2 * n_particles, max(n_particles, 1024), max_particles), 2 * n_steps
        particles[k] = run(k)
        work -= particles[k].work
    return Mixture(sampler, modes, particles)


def _anneal(sampler: Sampler, chains: GibbsChains, modes: Modes, k: int, n_steps: int) -> Particles:
    """Anneal chains from mode k's reference, which their graph holds as unary tables."""
    factors, reference, states = sampler.factors, modes.references[k], chains.states
    starts = factors.state_starts[:-1]

    def sweep(beta: float) -> Floats:
        """Move at beta, and return the score minus the reference's log probability."""
        tables = np.append(beta * factors.tables, (1 - beta) * reference)
        chains.factors = chains.factors.with_tables(tables)
        return np.asarray((chains.run(1) - reference[states + starts].sum(axis=1)) / beta)

    totals = np.append(0, np.cumsum(np.exp(reference)))
    drawn = np.searchsorted(totals, totals[starts] + sampler.random.random(states.shape))
    drawn = np.clip(drawn - 1 - starts, 0, factors.sizes - 1)
    states[:] = first = np.where(sampler.evidence >= 0, sampler.evidence, drawn).astype(np.int32)
    unmoved = factors.scores(first, 1) - reference[first + starts].sum(axis=1)
    weights = (unmoved + sum(sweep(t / n_steps) for t in range(1, n_steps))) / n_steps
    inside = modes.assign(states) == k
    if inside.mean() < 0.05:  # chains drift out of this mode, so they are better left unmoved
        states, weights, inside = first, unmoved, modes.assign(first) == k
    possible = weights[weights > -np.inf]
    weights, n = np.where(inside, weights, -np.inf), len(weights)
    log_z = float(gibbs.log_mean_exp(weights))
    error = np.exp(weights - log_z).std(ddof=1) / np.sqrt(n) if log_z > -np.inf else 1.0
    variance = float(possible.var()) if len(possible) else 0.0
    work = n_steps * (chains.work * (1 + CALL_WORK / n) + 100 * states.size + 2e6)
    return Particles(states, weights, log_z, float(error), variance, work)
