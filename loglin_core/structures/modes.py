"""Weighing the modes of a distribution that Gibbs chains cannot move between.

Chains find the modes, and each mode gets a reference distribution q[k] under which the variables
are independent. A state belongs to the mode whose reference makes it likeliest, so

    Z = sum over k of Z[k],    Z[k] = sum over the states x of mode k of exp(score(x)).

Annealed importance sampling estimates Z[k] along ``q[k] ** (1 - beta) * exp(beta * score)``.
That path stays inside the mode, so it is short and crosses no phase transition, unlike the path
from the uniform distribution. The sum is unbiased whatever the references are.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loglin_core.structures.estimates import Estimate
from loglin_core.structures.factors import Factors
from loglin_core.structures.sampling import USUAL_WORK, Chains, log_means
from loglin_core.support.arrays import Floats, Ids, Offsets

MOST_GIVEN, MOST_OTHERS = 64, 32  # modes from the given starts, and from random ones
SEARCH_CHAINS = 256
SETTLING = 14  # sweeps that a chain must stay in a place for it to count as a mode
MOST_TRAFFIC = 0.5  # the chains that pass between two modes in that time, over those of the smaller
MOST_CELLS = 2**20  # in the particles of one mode
CALL_WORK = 100  # setting up a sweep costs about as much as sweeping so many chains


class Modes(NamedTuple):
    """A typical state of each mode, and the log probabilities of its reference distribution."""

    states: Ids
    references: Floats  # mode x state of a variable
    state_starts: Offsets

    def of(self, rows: Ids) -> Offsets:
        """Return the mode that each whole row belongs to."""
        modes, step = np.empty(len(rows), np.int64), max(2**20 // self.references.shape[1], 1)
        for first in range(0, len(rows), step):
            cells = rows[first : first + step] + self.state_starts[:-1]
            indicators = np.zeros((len(cells), self.references.shape[1]))
            np.put_along_axis(indicators, cells, 1, axis=1)
            modes[first : first + step] = (indicators @ self.references.T).argmax(axis=1)
        return modes


def find_modes(
    factors: Factors, evidence: Ids, starts: Ids, random: "np.random.Generator", n_threads: int
) -> Modes:
    """Group the chains that begin at `starts`, and add the other modes that random chains reach."""
    given = Chains(factors, evidence, len(starts), random, n_threads)
    given.states[:, 0] = starts
    points, radius = _positions(given)
    states, centres = given.states[:, 0].copy(), _centres(points, radius, MOST_GIVEN)
    before = _distances(points, centres).argmin(axis=1)
    given.run(SETTLING)
    after = _distances(_positions(given)[0], centres).argmin(axis=1)
    groups = _joined(before, after, len(centres))[before]

    free = Chains(factors, evidence, SEARCH_CHAINS, random, n_threads)
    free.start(40, schedule=np.minimum(np.linspace(0, 2, 40), 1))
    radius = max(radius, float(np.quantile(_distances(points, centres).min(axis=1), 0.95)))
    far = np.ones(SEARCH_CHAINS, bool)
    for _ in range(2):
        free.run(SETTLING)
        others = _positions(free)[0]
        far &= _distances(others, centres).min(axis=1) > radius
    if far.any():
        more = _distances(others[far], _centres(others[far], radius, MOST_OTHERS)).argmin(axis=1)
        points, states = np.vstack([points, others[far]]), np.vstack([states, free.states[far, 0]])
        groups = np.append(groups, len(centres) + more)
    centres = _means(points, groups)
    states = states[_distances(points, centres).argmin(axis=0)]

    # Every state keeps some probability, so that no importance weight is huge.
    centres += 0.1 / len(factors.sizes) / np.repeat(factors.sizes, factors.sizes)
    totals = np.add.reduceat(centres, factors.state_starts[:-1], axis=1)
    references = np.log(centres / np.repeat(totals, factors.sizes, axis=1))
    references[:, np.repeat(evidence >= 0, factors.sizes)] = 0
    return Modes(states, references, factors.state_starts)


def _positions(chains: Chains) -> tuple[Floats, float]:
    """Return each chain's mean conditional probabilities, and the radius of their noise."""
    halves = np.zeros((2, len(chains.states), int(chains.factors.state_starts[-1])))
    for sums in halves:
        chains.run(2, sums=sums)
    noise = np.median(np.square(halves[0] - halves[1]).sum(axis=1)) / 4
    return halves.sum(axis=0) / 4, 2 + 2 * float(noise)  # one changed variable is a distance of 2


def _distances(points: Floats, centres: Floats) -> Floats:
    """Return the squared distance from each point to each centre."""
    lengths = np.square(points).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
    return np.asarray(lengths - 2 * points @ centres.T)


def _centres(points: Floats, radius: float, most: int) -> Floats:
    """Cover the points with centres, by farthest-first traversal and then k-means."""
    chosen, gaps = [0], _distances(points, points[:1])[:, 0]
    while gaps.max() > radius and len(chosen) < most:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, _distances(points, points[chosen[-1:]])[:, 0])
    centres = points[chosen]
    for _ in range(3):
        centres = _means(points, _distances(points, centres).argmin(axis=1))
    return centres


def _means(points: Floats, groups: Offsets) -> Floats:
    """Return the mean of each group that has a point."""
    members = (np.unique(groups)[:, None] == groups).astype(float)
    return np.asarray(members @ points / members.sum(axis=1, keepdims=True))


def _joined(before: Offsets, after: Offsets, n: int) -> Offsets:
    """Renumber n groups, giving one number to those between which chains move freely."""
    flows = np.bincount(before * n + after, minlength=n * n).reshape(n, n).astype(float)
    numbers = np.arange(n)
    while True:
        sizes = np.maximum(flows.sum(axis=1), 1)
        traffic = np.triu((flows + flows.T) / np.minimum.outer(sizes, sizes), 1)
        # A large group that only drains into another is a mode that the graph has nearly lost.
        drains = (flows > 10 * flows.T) & (flows > len(before) / 25)
        traffic[drains | drains.T] = 0
        if traffic.max() < MOST_TRAFFIC:
            return numbers
        a, b = np.unravel_index(traffic.argmax(), traffic.shape)
        flows[a] += flows[b]
        flows[:, a] += flows[:, b]
        flows[b] = flows[:, b] = 0
        numbers[numbers == b] = a


class Particles(NamedTuple):
    """Weighted states of one mode. The mean weight estimates its part of Z."""

    states: Ids
    log_weights: Floats  # -inf for a state that has left the mode
    log_z: float
    error: float  # the standard error of log_z
    spread: float  # the variance of the log weights
    work: float


@dataclass(frozen=True)
class WeighedModes:
    """The particles of every mode."""

    modes: Modes
    particles: list[Particles]

    @property
    def log_masses(self) -> Floats:
        """Each mode's log Z."""
        return np.array([each.log_z for each in self.particles])

    @property
    def shares(self) -> Floats:
        """Each mode's probability."""
        return np.asarray(np.exp(self.log_masses - np.logaddexp.reduce(self.log_masses)))

    @property
    def log_z(self) -> Estimate:
        """The log partition."""
        error = np.linalg.norm(self.shares * [each.error for each in self.particles])
        return Estimate(np.logaddexp.reduce(self.log_masses), "ais", float(error))

    def pooled(self) -> tuple[Ids, Floats]:
        """Return the states of all particles, and their probabilities."""
        logs = [each.log_weights - np.log(len(each.states)) for each in self.particles]
        states = np.vstack([each.states for each in self.particles])
        return states, np.exp(np.concatenate(logs) - self.log_z)


def evenly_drawn(p: Floats, n: int, random: "np.random.Generator") -> Offsets:
    """Draw n indices by their probabilities, in order, with as little noise as possible."""
    totals = np.cumsum(p)
    return np.asarray(
        np.searchsorted(totals, totals[-1] * (np.arange(n) + 1 - random.random(n)) / n)
    )


def weigh_modes(
    factors: Factors,
    evidence: Ids,
    modes: Modes,
    random: "np.random.Generator",
    n_threads: int,
    error: float,
    work: float = 4 * USUAL_WORK,
    least_shares: Floats | float = 0.0,
) -> WeighedModes:
    """Weigh each mode roughly, then lengthen the runs of those that add most to the error.

    It ends when the standard error of log Z is below `error`, or `work` is spent. A mode counts as
    having at least its `least_shares`.
    """
    graph = factors.with_unary_tables()

    def run(k: int) -> Particles:
        n_particles, n_steps = efforts[k]
        chains = Chains(graph, evidence, n_particles, random, n_threads)
        return _annealed(chains, factors, evidence, modes, k, n_steps, random)

    efforts = [(32, 2)] * len(modes.states)
    particles = [run(k) for k in range(len(efforts))]
    most_particles = max(MOST_CELLS // len(evidence), 256)
    while work > 0:
        log_z, errors, spreads = np.array([(p.log_z, p.error, p.spread) for p in particles]).T
        total = max(np.logaddexp.reduce(log_z), -1e300)
        # Where a few weights make up the mean, it may be too low by up to half their spread.
        hopes = log_z + errors * spreads / 2
        shares = np.maximum(np.exp(np.minimum(hopes - total, 0)), least_shares)
        if np.linalg.norm(shares * errors) < error:
            break
        k = int(np.argmax(np.square(shares * errors) / [p.work for p in particles]))
        n_particles, n_steps = efforts[k]
        if spreads[k] < 0.3 and 3 * n_particles <= most_particles:
            efforts[k] = 3 * n_particles, n_steps
        else:
            efforts[k] = min(2 * n_particles, max(n_particles, 1024), most_particles), 2 * n_steps
        particles[k] = run(k)
        work -= particles[k].work
    return WeighedModes(modes, particles)


def _annealed(
    chains: Chains,
    factors: Factors,
    evidence: Ids,
    modes: Modes,
    k: int,
    n_steps: int,
    random: "np.random.Generator",
) -> Particles:
    """Anneal chains from mode k's reference to the graph. Theirs has room for the reference."""
    reference, states = modes.references[k], chains.states[:, 0]

    def sweep(beta: float) -> Floats:
        """Move at beta, and return the score less the reference's log probability."""
        tables = np.append(beta * factors.tables, (1 - beta) * reference)
        chains.factors = chains.factors.with_tables(tables)
        scores = chains.run(1)
        return np.asarray(
            (scores - reference[states + factors.state_starts[:-1]].sum(axis=1)) / beta
        )

    totals = np.append(0, np.cumsum(np.exp(reference)))
    drawn = np.searchsorted(totals, totals[factors.state_starts[:-1]] + random.random(states.shape))
    drawn = np.clip(drawn - 1 - factors.state_starts[:-1], 0, factors.sizes - 1)
    states[:] = first = np.where(evidence >= 0, evidence, drawn).astype(np.int32)
    plain = factors.scores(first, 1) - reference[first + factors.state_starts[:-1]].sum(axis=1)
    weights = (plain + sum(sweep(t / n_steps) for t in range(1, n_steps))) / n_steps
    inside = modes.of(states) == k
    if inside.mean() < 0.05:  # the mode is a slope that chains run down, so they are better unmoved
        states, weights, inside = first, plain, modes.of(first) == k
    possible = weights[weights > -np.inf]
    weights, n = np.where(inside, weights, -np.inf), len(weights)
    log_z = float(log_means(weights))
    error = np.exp(weights - log_z).std(ddof=1) / np.sqrt(n) if log_z > -np.inf else 1.0
    spread = float(possible.var()) if len(possible) else 0.0
    work = n_steps * (chains.work * (1 + CALL_WORK / n) + 100 * states.size + 2e6)
    return Particles(states, weights, log_z, float(error), spread, work)
