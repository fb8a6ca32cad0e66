"""Inference in a graph whose modes are known, where Gibbs chains alone would be trapped."""

import numpy as np

from loglin_core.structures.estimates import Diagnosed
from loglin_core.structures.factors import Factors
from loglin_core.structures.modes import WeighedModes, evenly_drawn, find_modes, weigh_modes
from loglin_core.structures.sampling import MOST_ERROR, MOST_WORK, USUAL_WORK, Chains
from loglin_core.support.arrays import Floats, Ids

TRUSTED_ERROR = 0.1  # of log Z. Beyond it the modes describe the graph badly
N_CHAINS = 1024


def weighed(
    factors: Factors,
    evidence: Ids,
    random: "np.random.Generator",
    n_threads: int,
    effort: float = 1.0,
) -> WeighedModes | None:
    """Weigh the modes that there are given the evidence. Return None if that does not help."""
    if factors.modes is None:
        return None
    known = np.where(evidence >= 0, evidence, factors.modes).astype(np.int32)
    modes = find_modes(factors, evidence, np.repeat(known, 16, axis=0), random, n_threads)
    error, work = MOST_ERROR / effort**0.5, 2 * USUAL_WORK * effort
    found = weigh_modes(factors, evidence, modes, random, n_threads, error, work)
    if found.log_masses.max() == -np.inf or found.log_z.standard_error > TRUSTED_ERROR:
        return None
    return found


def draws(
    factors: Factors,
    evidence: Ids,
    found: WeighedModes,
    n: int,
    random: "np.random.Generator",
    n_threads: int,
) -> Ids:
    """Draw particles by weight, and move each within its mode until it is independent."""
    states, p = found.pooled()
    chains = Chains(factors, evidence, n, random, n_threads)
    chains.states[:, 0] = states[random.choice(len(p), n, p=p / p.sum())]
    if n:
        chains.run(1)
        chains.run(chains.afford(MOST_WORK, 3, 40))
    return chains.states[:, 0]


def marginals(
    factors: Factors,
    evidence: Ids,
    found: WeighedModes,
    random: "np.random.Generator",
    n_threads: int,
) -> tuple[Floats, Diagnosed]:
    """Average chains that are shared among the modes by their weights."""
    states, p = found.pooled()
    chains = Chains(factors, evidence, N_CHAINS, random, n_threads)
    chains.states[:, 0] = states[evenly_drawn(p, N_CHAINS, random)]
    chains.run(10)
    halves = np.zeros((2, N_CHAINS, int(factors.state_starts[-1])))
    n_sweeps = chains.afford(USUAL_WORK / 2, 10, 100)
    for sums in halves:
        chains.run(n_sweeps, sums=sums)
    halves /= n_sweeps
    within = np.square(halves[0] - halves[1]).mean(axis=0).max() / (4 * N_CHAINS)
    diagnosed = Diagnosed()
    diagnosed.method = "ais"
    diagnosed.standard_error = float(np.sqrt(within + found.log_z.standard_error**2 / 4))
    diagnosed.effective_sample_size = 0.25 / max(diagnosed.standard_error, 1e-6) ** 2
    return halves.mean(axis=(0, 1)), diagnosed
