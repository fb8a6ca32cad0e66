"""Gibbs sampling that checks itself, and annealed importance sampling."""

from typing import Any

import numpy as np

from loglin_core.structures.estimates import Diagnosed, Estimate
from loglin_core.structures.factors import Factors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, log
from loglin_core.support.errors import warn

IMPOSSIBLE = "the evidence is impossible: no state that agrees with it has any probability"
MOST_R_HAT = 1.05
MOST_ERROR = 0.005  # the standard error of a marginal that the default effort works towards
WARNED_ERROR = 0.012
# In the kernel's own measure of work, of which a core does some 1e10 a second.
USUAL_WORK, MOST_WORK = 5e9, 1e11
PLAIN_CHAINS, TEMPERED_CHAINS, RUNGS = 128, 16, 16


class Chains:
    """Markov chains that start from the uniform distribution over the possible states."""

    def __init__(
        self,
        factors: Factors,
        evidence: Ids,
        n_chains: int,
        random: "np.random.Generator",
        n_threads: int,
        n_rungs: int = 1,
    ) -> None:
        checks.cells(n_chains * n_rungs * len(evidence), "the chains")
        self.factors, self.evidence, self._random, self._threads = (
            factors,
            evidence,
            random,
            n_threads,
        )
        self.states = np.zeros((n_chains, n_rungs, len(evidence)), np.int32)
        self.ladder = np.linspace(1, 0, n_rungs) ** 2
        self.memory = 1.0  # the sweeps that one independent sample takes, as last measured
        self.work = 0.0  # of a sweep of all chains

    def start(self, n_sweeps: int = 0, **options: Any) -> Floats:
        """Draw the first states, go on for some sweeps, and return the scores."""
        scores = self.run(n_sweeps, fresh=True, **options)
        if "clamped" not in options and not (scores > -np.inf).all():
            raise ValueError(IMPOSSIBLE)
        return scores

    def run(self, n_sweeps: int, **options: Any) -> Floats:
        """Go on, and return the last states' scores."""
        given = self.factors.tables, self.evidence, self.states, self.ladder, n_sweeps
        scores, work = self.factors.native.gibbs(
            *given, checks.seed(self._random), self._threads, **options
        )
        self.work = (work + 10.0) * len(scores)
        return scores

    def afford(self, work: float, least: int, most: int) -> int:
        """Return the number of sweeps that costs so much."""
        return int(np.clip(work / self.work, least, most))

    def tune(self, n_sweeps: int) -> None:
        """Space the ladder so that each rung refuses about as many swaps (Syed et al., 2022)."""
        for _ in range(6):
            self.run(max(n_sweeps // 6, 2), rejections=(refused := np.zeros(self.states.shape[:2])))
            barriers = np.append(
                0, np.cumsum(refused.sum(axis=0)[:-1] + 1e-3 * refused.max() + 1e-9)
            )
            self.ladder = np.interp(
                np.linspace(0, barriers[-1], len(barriers)), barriers, self.ladder
            )

    def measure(self, n_sweeps: int) -> tuple[Floats, Diagnosed]:
        """Give the mean conditional probability of every state, and how well half-chains agree."""
        half, n_states = max(n_sweeps // 2, 1), int(self.factors.state_starts[-1])
        checks.cells(2 * len(self.states) * n_states, "the chains' marginals")
        means = np.zeros((2, len(self.states), n_states))
        for sums in means:
            self.run(half, sums=sums)
        means = means.reshape(2 * len(means[0]), n_states) / half
        p, between = means.mean(axis=0), means.var(axis=0, ddof=1)
        # An indicator's variance is p (1 - p). The floor lets a state be too rare to matter.
        share = float((between / (p * (1 - p) + 1e-3)).max(initial=0))
        found = Diagnosed()
        found.method = "gibbs" if len(self.ladder) == 1 else "tempered gibbs"
        found.standard_error = float(np.sqrt(between.max(initial=0) / len(means)))
        found.r_hat = float(np.sqrt((1 - 1 / half) / max(1 - share, 1e-6))) if half > 1 else np.inf
        self.memory = max(share * half, 1)
        found.effective_sample_size = len(means) / max(share, 1 / half)
        return p, found


def mixed_chains(
    factors: Factors,
    evidence: Ids,
    n_samples: int | None,
    tempering: bool | None,
    random_state: Any,
    n_threads: int,
) -> tuple[Chains, Floats, Diagnosed]:
    """Run plain chains, and tempered ones if those disagree. Warn if they still do."""
    random = checks.generator(random_state)
    for tempered in (False, True) if tempering is None else (checks.flag(tempering, "tempering"),):
        n_chains = TEMPERED_CHAINS if tempered else PLAIN_CHAINS
        if n_samples is not None:
            n_chains = int(
                np.clip(checks.count(n_samples, "n_samples", 1, 2**50) // 500, 4, n_chains)
            )
        chains = Chains(factors, evidence, n_chains, random, n_threads, RUNGS if tempered else 1)
        chains.start()
        n = (
            chains.afford(USUAL_WORK, 40, 4000)
            if n_samples is None
            else max(n_samples // n_chains, 4)
        )
        if tempered:
            chains.tune(n // 2)
        else:
            chains.run(n // 2, schedule=np.minimum(np.linspace(0, 2, n // 2), 1))
        p, found = chains.measure(n)
        # Plain chains that are far apart are stuck, and more sweeps will not help.
        while (
            n_samples is None
            and found.standard_error > MOST_ERROR / (1 if tempered else 2)
            and (tempered or found.r_hat < 1.2)
        ):
            if (n := 3 * n) * chains.work > (
                MOST_WORK if tempered else 4 * USUAL_WORK
            ) or n > 10**6:
                break
            p, found = chains.measure(n)
        if _settled(found) or (n_samples is not None and found.r_hat < MOST_R_HAT):
            break
    if found.r_hat > MOST_R_HAT or (n_samples is None and found.standard_error > WARNED_ERROR):
        warn(
            f"the chains disagree (R-hat {found.r_hat:.2f}, standard error "
            f"{found.standard_error:.3f}), so the answer may be far off; raise n_samples"
        )
    return chains, p, found


def _settled(found: Diagnosed) -> bool:
    return found.r_hat < MOST_R_HAT and found.standard_error < MOST_ERROR


def draws(factors: Factors, evidence: Ids, n: int, random_state: Any, n_threads: int) -> Ids:
    """Return n states, thinned so as to be nearly independent."""
    chains = mixed_chains(factors, evidence, None, None, random_state, n_threads)[0]
    each = -(-n // len(chains.states))
    thinning = chains.afford(MOST_WORK / max(each, 1), 1, int(np.ceil(3 * chains.memory)))
    trace = np.empty((each * len(chains.states), len(evidence)), np.int32)
    chains.run(each * thinning, trace=trace, thinning=thinning)
    return trace[:n]


def cooled(factors: Factors, rows: Ids, n_threads: int) -> Ids:
    """Fill each row with the best state that a few annealed chains find."""
    warn("the graph is too wide to be sure of the best state, so it is sought by annealing")
    random, n_chains = np.random.default_rng(0), 64 if len(rows) == 1 else 4
    chains, scores = _annealed(factors, rows, n_chains, random, n_threads, cool=True)
    if not (scores.max(axis=1) > -np.inf).all():
        raise ValueError(IMPOSSIBLE)
    best = chains.states[np.arange(len(rows)) * scores.shape[1] + scores.argmax(axis=1), 0]
    top = scores.max(axis=1)
    for mode in () if factors.modes is None else factors.modes:  # annealing may miss a narrow one
        chains = Chains(factors, chains.evidence, len(rows), random, n_threads)
        chains.states[:, 0] = np.where(rows >= 0, rows, mode)
        own = chains.run(6, schedule=np.geomspace(1, 50, 6), clamped=rows >= 0)
        best[own > top], top = chains.states[own > top, 0], np.maximum(own, top)
    return np.asarray(best)


def log_weights(
    factors: Factors,
    rows: Ids,
    n_chains: int,
    random: "np.random.Generator",
    n_threads: int,
    work: float = 4 * USUAL_WORK,
) -> Floats:
    """Give, for each row, the log weights of annealed importance sampling (Neal, 2001)."""
    return _annealed(factors, rows, n_chains, random, n_threads, work=work)[1]


def _annealed(
    factors: Factors,
    rows: Ids,
    n_chains: int,
    random: "np.random.Generator",
    n_threads: int,
    cool: bool = False,
    work: float = USUAL_WORK,
) -> tuple[Chains, Floats]:
    shared = np.where((rows == rows[0]).all(axis=0), rows[0], -1).astype(np.int32)
    chains = Chains(factors, shared, len(rows) * n_chains, random, n_threads)
    own = np.repeat(rows, n_chains, axis=0)
    chains.states[:, 0] = np.maximum(own, 0)
    options: dict[str, Any] = {"clamped": own >= 0 if len(rows) > 1 else None}
    chains.start(**options)
    n = chains.afford(work, 30, 20_000)
    if cool:
        return chains, chains.start(n, schedule=np.geomspace(0.05, 50, n), **options).reshape(
            len(rows), -1
        )
    weights = np.empty((len(rows), n_chains))
    scores = chains.start(
        n, schedule=np.linspace(0, 1, n + 1)[1:] ** 2, log_weights=weights, **options
    )
    return chains, np.where(scores.reshape(weights.shape) > -np.inf, weights, -np.inf)


def log_means(log_weights: Floats) -> Floats:
    """Return the log of the mean weight of each row."""
    top = np.maximum(log_weights.max(axis=-1), -1e300)
    return np.asarray(top + log(np.exp(log_weights - top[..., None]).mean(axis=-1)))


def estimate_of(log_weights: Floats, method: str) -> Estimate:
    """Return the log of the mean weight, with a warning if a few weights make up most of it."""
    value, n = float(log_means(log_weights)), len(log_weights)
    if value == -np.inf:
        return Estimate(value, method)
    weights = np.exp(log_weights - value)
    if (effective := n * n / float(weights @ weights)) < min(n / 10, 100):
        warn(
            f"log Z rests on about {effective:.0f} of {n:,} samples, so it may be too low by more "
            "than its standard error; raise n_samples"
        )
    return Estimate(value, method, float(weights.std(ddof=1) / np.sqrt(n)))
