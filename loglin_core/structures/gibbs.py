"""Gibbs sampling with convergence diagnostics, and annealed importance sampling (AIS)."""

from dataclasses import dataclass
from typing import TypedDict, Unpack

import numpy as np

from loglin_core.structures.estimates import Diagnostics, Estimate
from loglin_core.structures.factors import Factors
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, log
from loglin_core.support.errors import warn

IMPOSSIBLE = "the evidence is impossible: no state that agrees with it has any probability"
MAX_R_HAT = 1.05
TARGET_ERROR, WARNED_ERROR = 0.005, 0.012  # standard errors of a marginal, at the default effort
DEFAULT_WORK, MAX_WORK = 5e9, 1e11  # in the kernel's operations; a core does some 1e10 a second
N_CHAINS, N_TEMPERED_CHAINS, N_TEMPERATURES = 128, 16, 16


class SweepOptions(TypedDict, total=False):
    """Optional inputs and outputs of the kernel; see `GibbsRun` in src/graph_records.hpp."""

    clamped: Flags | None
    schedule: Floats
    sums: Floats
    log_weights: Floats
    rejections: Floats
    trace: Ids
    thinning: int


@dataclass(frozen=True)
class Sampler:
    """A graph and its evidence, with the random stream and the threads that sample it."""

    factors: Factors
    evidence: Ids
    random: "np.random.Generator"
    n_threads: int


class GibbsChains:
    """MCMC chains, from given states or else `start`. Each has a replica at every temperature."""

    def __init__(self, sampler: Sampler, starts: Ids | int, n_temperatures: int = 1) -> None:
        n_chains = starts if isinstance(starts, int) else len(starts)
        checks.cells(n_chains * n_temperatures * len(sampler.evidence), "the chains")
        self._sampler, self.factors = sampler, sampler.factors  # whose tables may change
        self._replicas = np.zeros((n_chains, n_temperatures, len(sampler.evidence)), np.int32)
        self._betas = np.linspace(1, 0, n_temperatures) ** 2
        if not isinstance(starts, int):
            self.states[:] = starts
        self.autocorrelation_time = 1.0  # in sweeps, as last measured
        self.work = 0.0  # of a sweep of all chains

    @property
    def states(self) -> Ids:
        """A view of each chain's state at beta 1."""
        return self._replicas[:, 0]

    def start(self, n_sweeps: int = 0, **options: Unpack[SweepOptions]) -> Floats:
        """Draw uniformly from the possible states, sweep, and return the last states' scores."""
        scores = self.run(n_sweeps, True, **options)
        if "clamped" not in options and not (scores > -np.inf).all():
            raise ValueError(IMPOSSIBLE)
        return scores

    def run(
        self, n_sweeps: int, initialize: bool = False, **options: Unpack[SweepOptions]
    ) -> Floats:
        """Sweep, and return the last states' scores."""
        sampler, seed = self._sampler, checks.seed(self._sampler.random)
        inputs = self.factors.tables, sampler.evidence, self._replicas, self._betas, n_sweeps
        scores, work = self.factors.native.gibbs(
            *inputs, seed, sampler.n_threads, initialize=initialize, **options
        )
        self.work = (work + 10.0) * len(scores)
        return scores

    def marginals(self, n_sweeps: int, n_parts: int = 2) -> Floats:
        """Run consecutive parts of n sweeps each. Return the mean conditional probabilities.

        Their shape is (part, chain, state).
        """
        shape = n_parts, len(self.states), int(self.factors.state_starts[-1])
        checks.cells(shape[0] * shape[1] * shape[2], "the chains' marginals")
        for part in (sums := np.zeros(shape)):
            self.run(n_sweeps, sums=part)
        return sums / n_sweeps

    def sweeps_within(self, work: float, least: int, most: int) -> int:
        """Return the number of sweeps that costs so much."""
        return int(np.clip(work / self.work, least, most))

    def tune_temperatures(self, n_sweeps: int) -> None:
        """Space the temperatures so that all swaps are rejected as often (Syed et al., 2022)."""
        for _ in range(6):
            rejections = np.zeros(self._replicas.shape[:2])
            self.run(max(n_sweeps // 6, 2), rejections=rejections)
            rates = rejections.sum(axis=0)[:-1] + 1e-3 * rejections.max() + 1e-9
            barriers = np.append(0, np.cumsum(rates))
            even = np.linspace(0, barriers[-1], len(barriers))
            self._betas = np.interp(even, barriers, self._betas)

    def measure(self, n_sweeps: int) -> tuple[Floats, Diagnostics]:
        """Return the marginals of all states, with split-chain diagnostics."""
        means = np.concatenate(self.marginals(half := max(n_sweeps // 2, 1)))
        p, between = means.mean(axis=0), means.var(axis=0, ddof=1)
        # An indicator's variance is p (1 - p). The floor lets a state be too rare to matter.
        ratio = float((between / (p * (1 - p) + 1e-3)).max(initial=0))
        self.autocorrelation_time = max(ratio * half, 1)
        return p, Diagnostics().with_diagnostics(
            method="gibbs" if len(self._betas) == 1 else "tempered gibbs",
            standard_error=float(np.sqrt(between.max(initial=0) / len(means))),
            r_hat=float(np.sqrt((1 - 1 / half) / max(1 - ratio, 1e-6))) if half > 1 else np.inf,
            effective_sample_size=len(means) / max(ratio, 1 / half),
        )


def warm_up(n_sweeps: int) -> Floats:
    """Return a schedule for burn-in, whose beta rises from 0 to 1 over the first half."""
    return np.minimum(np.linspace(0, 2, n_sweeps), 1)


def ais_schedule(n_sweeps: int) -> Floats:
    """Return a schedule for AIS, whose steps are shortest near a beta of 0."""
    return np.linspace(0, 1, n_sweeps + 1)[1:] ** 2


def run_until_mixed(
    sampler: Sampler, n_samples: int | None = None, tempering: bool | None = None
) -> tuple[GibbsChains, Floats, Diagnostics]:
    """Run plain chains, and tempered ones if those disagree. Warn if they still do."""
    for tempered in (False, True) if tempering is None else (checks.flag(tempering, "tempering"),):
        chains, p, quality = _run_chains(sampler, n_samples, tempered)
        if quality.r_hat < MAX_R_HAT and (n_samples or quality.standard_error < TARGET_ERROR):
            break
    if quality.r_hat > MAX_R_HAT or (not n_samples and quality.standard_error > WARNED_ERROR):
        warn(
            f"the chains disagree (R-hat {quality.r_hat:.2f}, standard error "
            f"{quality.standard_error:.3f}), so the answer may be far off; raise n_samples"
        )
    return chains, p, quality


def _run_chains(
    sampler: Sampler, n_samples: int | None, tempered: bool
) -> tuple[GibbsChains, Floats, Diagnostics]:
    """Burn in, and measure `n_samples` sweeps in all or else until the error is small."""
    n_chains = N_TEMPERED_CHAINS if tempered else N_CHAINS
    n_chains = min(max(n_samples // 500, 4), n_chains) if n_samples else n_chains
    chains = GibbsChains(sampler, n_chains, N_TEMPERATURES if tempered else 1)
    chains.start()
    n = max(n_samples // n_chains, 4) if n_samples else chains.sweeps_within(DEFAULT_WORK, 40, 4000)
    if tempered:
        chains.tune_temperatures(n // 2)
    else:
        chains.run(n // 2, schedule=warm_up(n // 2))
    error, work = (TARGET_ERROR, MAX_WORK) if tempered else (TARGET_ERROR / 2, 4 * DEFAULT_WORK)
    while True:
        p, quality = chains.measure(n)
        n *= 3
        is_stuck = not tempered and quality.r_hat >= 1.2  # more sweeps will not help
        is_too_long = n * chains.work > work or n > 10**6
        if n_samples or is_stuck or is_too_long or not quality.standard_error > error:
            return chains, p, quality


def thinned_samples(sampler: Sampler, n: int) -> Ids:
    """Return n states of chains that have mixed, thinned so as to be nearly independent."""
    chains = run_until_mixed(sampler)[0]
    per_chain, needed = -(-n // len(chains.states)), int(np.ceil(3 * chains.autocorrelation_time))
    thinning = chains.sweeps_within(MAX_WORK / max(per_chain, 1), 1, needed)
    trace = np.empty((per_chain * len(chains.states), len(sampler.evidence)), np.int32)
    chains.run(per_chain * thinning, trace=trace, thinning=thinning)
    return trace[:n]


def simulated_annealing(factors: Factors, rows: Ids, n_threads: int) -> Ids:
    """Fill each row with the best state that a few annealed chains find."""
    warn("the graph is too wide to be sure of the best state, so it is sought by annealing")
    sampler = Sampler(factors, _shared_evidence(rows), np.random.default_rng(0), n_threads)
    chains, clamped = _chains_for_rows(sampler, rows, n_chains := 64 if len(rows) == 1 else 4)
    n = chains.sweeps_within(DEFAULT_WORK, 30, 20_000)
    scores = chains.start(n, schedule=np.geomspace(0.05, 50, n), clamped=clamped)
    winners = np.arange(len(rows)) * n_chains + scores.reshape(-1, n_chains).argmax(axis=1)
    best, top = chains.states[winners], scores[winners]
    if not (top > -np.inf).all():
        raise ValueError(IMPOSSIBLE)
    for mode in () if factors.modes is None else factors.modes:  # annealing may miss a narrow one
        chains = GibbsChains(sampler, np.where(rows >= 0, rows, mode))
        scores = chains.run(6, schedule=np.geomspace(1, 50, 6), clamped=rows >= 0)
        best[scores > top], top = chains.states[scores > top], np.maximum(scores, top)
    return np.asarray(best)


def ais_log_weights(
    factors: Factors,
    rows: Ids,
    n_chains: int,
    random: "np.random.Generator",
    n_threads: int,
    work: float = 4 * DEFAULT_WORK,
) -> Floats:
    """Return each row's log importance weights, whose mean weight estimates Z (Neal, 2001)."""
    sampler = Sampler(factors, _shared_evidence(rows), random, n_threads)
    chains, clamped = _chains_for_rows(sampler, rows, n_chains)
    n, weights = chains.sweeps_within(work, 30, 20_000), np.empty((len(rows), n_chains))
    scores = chains.start(n, schedule=ais_schedule(n), log_weights=weights, clamped=clamped)
    return np.where(scores.reshape(weights.shape) > -np.inf, weights, -np.inf)


def _shared_evidence(rows: Ids) -> Ids:
    return np.where((rows == rows[0]).all(axis=0), rows[0], -1).astype(np.int32)


def _chains_for_rows(sampler: Sampler, rows: Ids, n: int) -> tuple[GibbsChains, Flags | None]:
    """Start n chains for each row. Also return the cells to clamp in each chain."""
    checks.cells(n * rows.size, "the chains")
    repeated = np.repeat(rows, n, axis=0)
    chains = GibbsChains(sampler, np.maximum(repeated, 0))
    chains.start(clamped=(clamped := repeated >= 0 if len(rows) > 1 else None))
    return chains, clamped


def log_mean_exp(log_weights: Floats) -> Floats:
    """Return the log of the mean weight of each row."""
    top = np.maximum(log_weights.max(axis=-1), -1e300)
    return np.asarray(top + log(np.exp(log_weights - top[..., None]).mean(axis=-1)))


def importance_estimate(log_weights: Floats, method: str) -> Estimate:
    """Return the log of the mean weight, with a warning if a few weights make up most of it."""
    value, n = float(log_mean_exp(log_weights)), len(log_weights)
    if value == -np.inf:
        return Estimate(value, method)
    weights = np.exp(log_weights - value)
    if (effective := n * n / float(weights @ weights)) < min(n / 10, 100):
        warn(
            f"log Z rests on about {effective:.0f} of {n:,} samples, so it may be too low by more "
            "than its standard error; raise n_samples"
        )
    return Estimate(value, method, float(weights.std(ddof=1) / np.sqrt(n)))


def stratified_resample(p: Floats, n: int, random: "np.random.Generator") -> Offsets:
    """Draw n indices by their probabilities, in order, with one from each stratum."""
    totals = np.cumsum(p)
    points = totals[-1] * (np.arange(n) + 1 - random.random(n)) / n
    return np.asarray(np.searchsorted(totals, points))
