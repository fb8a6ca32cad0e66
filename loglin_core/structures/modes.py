"""Finding the modes of a distribution that Gibbs chains cannot move between.

A chain's position is the vector of its mean conditional probabilities. Positions are clustered,
and clusters between which chains move freely are merged.
"""

from typing import NamedTuple

import numpy as np

from loglin_core.structures.factors import one_hot
from loglin_core.structures.gibbs import GibbsChains, Sampler, warm_up
from loglin_core.support.arrays import Floats, Ids, Offsets

MAX_FROM_STARTS, MAX_FROM_SEARCH = 64, 32  # modes from the given states, and from random ones
N_SEARCH_CHAINS = 256
N_SWEEPS = 14  # that a chain must stay in a cluster for it to count as a mode
MAX_TRAFFIC = 0.5  # the chains that pass between two modes in that time, over those of the smaller


class Modes(NamedTuple):
    """A typical state of each mode, and the log probabilities of its reference distribution.

    Under a reference the variables are independent. A state belongs to the mode whose reference
    makes it likeliest.
    """

    states: Ids
    references: Floats  # mode x state of a variable
    state_starts: Offsets

    def assign(self, rows: Ids) -> Offsets:
        """Return the mode that each complete row belongs to."""
        blocks = one_hot(rows, self.state_starts)
        return np.concatenate([(block @ self.references.T).argmax(axis=1) for _, block in blocks])


def find_modes(sampler: Sampler, starts: Ids) -> Modes:
    """Cluster the chains that begin at `starts`, and add the modes that random chains reach."""
    chains = GibbsChains(sampler, starts)
    points, radius = _positions(chains)
    states, centres = chains.states.copy(), _k_means(points, radius, MAX_FROM_STARTS)
    before = _nearest(points, centres)
    chains.run(N_SWEEPS)
    groups = _merged(before, _nearest(_positions(chains)[0], centres), len(centres))[before]

    search = GibbsChains(sampler, N_SEARCH_CHAINS)
    search.start(40, schedule=warm_up(40))
    radius = max(radius, float(np.quantile(_distances(points, centres).min(axis=1), 0.95)))
    far = np.ones(N_SEARCH_CHAINS, bool)
    for _ in range(2):
        search.run(N_SWEEPS)
        others = _positions(search)[0]
        far &= _distances(others, centres).min(axis=1) > radius
    if far.any():
        more = _nearest(others[far], _k_means(others[far], radius, MAX_FROM_SEARCH))
        points, states = np.vstack([points, others[far]]), np.vstack([states, search.states[far]])
        groups = np.append(groups, len(centres) + more)
    centres = _means(points, groups)
    states = states[_distances(points, centres).argmin(axis=0)]

    # Every state keeps some probability, so that no importance weight is huge.
    sizes, state_starts = sampler.factors.sizes, sampler.factors.state_starts
    centres += 0.1 / len(sizes) / np.repeat(sizes, sizes)
    totals = np.add.reduceat(centres, state_starts[:-1], axis=1)
    references = np.log(centres / np.repeat(totals, sizes, axis=1))
    references[:, np.repeat(sampler.evidence >= 0, sizes)] = 0
    return Modes(states, references, state_starts)


def _positions(chains: GibbsChains) -> tuple[Floats, float]:
    """Return each chain's position, and the squared radius of their noise."""
    first, second = chains.marginals(2)
    noise = float(np.median(np.square(first - second).sum(axis=1)))
    return (first + second) / 2, 2 + 2 * noise  # one changed variable is a distance of 2


def _distances(points: Floats, centres: Floats) -> Floats:
    """Return the squared distance from each point to each centre."""
    lengths = np.square(points).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
    return np.asarray(lengths - 2 * points @ centres.T)


def _nearest(points: Floats, centres: Floats) -> Offsets:
    return np.asarray(_distances(points, centres).argmin(axis=1))


def _k_means(points: Floats, radius: float, max_centres: int) -> Floats:
    """Cover the points with centres by farthest-first traversal, and refine those by k-means."""
    chosen, gaps = [0], _distances(points, points[:1])[:, 0]
    while gaps.max() > radius and len(chosen) < max_centres:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, _distances(points, points[chosen[-1:]])[:, 0])
    centres = points[chosen]
    for _ in range(3):
        centres = _means(points, _nearest(points, centres))
    return centres


def _means(points: Floats, groups: Offsets) -> Floats:
    """Return the mean of each group that has a point."""
    members = (np.unique(groups)[:, None] == groups).astype(float)
    return np.asarray(members @ points / members.sum(axis=1, keepdims=True))


def _merged(before: Offsets, after: Offsets, n: int) -> Offsets:
    """Renumber n clusters, with one number for those between which chains move freely."""
    flows = np.bincount(before * n + after, minlength=n * n).reshape(n, n).astype(float)
    numbers = np.arange(n)
    while True:
        sizes = np.maximum(flows.sum(axis=1), 1)
        traffic = np.triu((flows + flows.T) / np.minimum.outer(sizes, sizes), 1)
        # A large cluster that only drains into another is a mode that the graph has nearly lost.
        drains = (flows > 10 * flows.T) & (flows > len(before) / 25)
        traffic[drains | drains.T] = 0
        if traffic.max() < MAX_TRAFFIC:
            return numbers
        a, b = np.unravel_index(traffic.argmax(), traffic.shape)
        flows[a] += flows[b]
        flows[:, a] += flows[:, b]
        flows[b] = flows[:, b] = 0
        numbers[numbers == b] = a
