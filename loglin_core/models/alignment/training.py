"""Trains both directions of an aligner side by side, by EM or by Gibbs sampling."""

from dataclasses import dataclass, replace

import numpy as np

from loglin_core._native import alignment
from loglin_core._native.alignment import FERTILITIES, FERTILITIES_AT, JUMPS_AT, STEPS
from loglin_core.models.alignment import estimation
from loglin_core.models.alignment.bitext import UNSEEN, Bitext, Vocabularies
from loglin_core.models.alignment.tables import FLOOR, Direction
from loglin_core.models.base import Summary
from loglin_core.sharding.shards import Shards
from loglin_core.solvers.monitor import Monitor
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, SparseCounts, sums_by
from loglin_core.support.types import RandomState

# The simpler models that initialise each model, with their numbers of iterations.
SCHEDULES = {
    "hmm": {"ibm1": 5},
    "ibm3": {"ibm1": 5, "hmm": 5},
    "ibm4": {"ibm1": 5, "hmm": 5, "ibm3": 2},
    "ibm5": {"ibm1": 5, "hmm": 5, "ibm3": 2, "ibm4": 2},
}
SWEEPS = 18  # of "gibbs" on two million words; its two early stages each take a quarter as many
GIBBS_PRIOR = 0.5  # kPseudoCount of src/alignment/gibbs_sampler.hpp


@dataclass
class Training:
    """The data and the checked parameters of one `fit`. Lists have an item for each direction."""

    words: Vocabularies
    texts: list[Shards[Bitext]]
    earlier: list[Direction]  # empty without a warm start
    model: str
    alpha: float
    null_probability: float
    tension: float
    n_threads: int

    def sizes(self, k: int) -> tuple[int, int]:
        """Return the sizes of the source and the target vocabulary of direction k."""
        return len(self.words[k]), len(self.words[1 - k])

    def uniform(self, k: int, offsets: Offsets, sources: Ids) -> Direction:
        """Return Model 1 over some pairs of words, with all target words equally probable."""
        n_source, n_target = self.sizes(k)
        floors = np.where(np.arange(n_source) == UNSEEN, 1 / n_target, FLOOR)
        probabilities = np.full(len(sources), 1 / np.count_nonzero(np.diff(offsets)))
        table = offsets, sources, probabilities, np.zeros(len(sources)), floors
        distortion = estimation.uniform_parameters(n_source), np.empty(0, np.int64)
        return Direction("ibm1", *table, *distortion, self.null_probability, self.tension)


class EMSteps(Training):
    """The steps of EM. To save memory, each step overwrites the tables of the last."""

    def start(self, random: "np.random.Generator", attempt: int) -> list[Direction]:
        """Return the tables of the model itself, initialised by training the simpler models."""
        self._penalties = [0.0, 0.0]  # the prior's terms for the latest tables
        return [self._initial(k, random, attempt) for k in (0, 1)]

    def step(self, tables: list[Direction]) -> tuple[float, list[Direction]]:
        """Return the objective of the tables, and their update."""
        value = sum(self._penalties)
        for k in (0, 1):
            likelihood, tables[k], self._penalties[k] = self._update(k, tables[k], self.model)
            value -= likelihood
        return value, tables

    def value(self, tables: list[Direction]) -> float:
        """Return the objective of the latest tables."""
        return sum(self._penalties) - sum(
            text.sum(_without_counts(direction).log_likelihood, self.n_threads)
            for text, direction in zip(self.texts, tables, strict=True)
        )

    def _initial(self, k: int, random: "np.random.Generator", attempt: int) -> Direction:
        tables = self.uniform(k, *self.texts[k].reduce(_union, alignment.cooccurrences))
        if attempt:
            tables.counts[:] = random.uniform(0.5, 1.5, len(tables.counts))
            tables = estimation.update_translations(tables, 0)[0]
        elif self.earlier:
            tables = estimation.warm_started(tables, self.earlier[k])
            return self._with_positions(k, tables, self.model)
        elif self.model == "diagonal" and self.alpha:  # variational Bayes starts from its prior
            tables = replace(tables, model="diagonal")
            tables = estimation.update_translations(tables, self.alpha)[0]
        for model, n_iterations in SCHEDULES.get(self.model, {}).items():
            tables = self._transfer(k, tables, model)
            for _ in range(n_iterations):
                _, tables, self._penalties[k] = self._update(k, tables, model)
        return self._transfer(k, tables, self.model)

    def _update(self, k: int, tables: Direction, model: str) -> tuple[float, Direction, float]:
        """Take an E-step under the tables' model, and an M-step for `model`."""
        expect = (_without_counts(tables) if self.texts[k].remote else tables).expect
        likelihood, counts, other_counts = self.texts[k].sum(expect, model, self.n_threads)
        parameters = estimation.update_parameters(tables, other_counts, model)
        tables = replace(tables, model=model, counts=counts, parameters=parameters)
        return likelihood, *estimation.update_translations(tables, self.alpha)

    def _transfer(self, k: int, tables: Direction, model: str) -> Direction:
        """Initialise a model from the tables of the previous one."""
        tables = self._with_positions(k, tables, model)
        if model in estimation.FERTILITY_MODELS:
            tables = self._update(k, tables, model)[1]
        if model == "ibm4":  # which has no use for Model 3's positions
            parameters = tables.parameters[: tables.positions_at].copy()
            tables = replace(tables, parameters=parameters, shapes=tables.shapes[:0])
        return replace(tables, model=model)

    def _with_positions(self, k: int, tables: Direction, model: str) -> Direction:
        if model not in ("ibm2", "ibm3"):
            return tables
        shapes = self.texts[k].reduce(np.union1d, lambda text: np.setdiff1d(text.shapes(), [0]))
        return estimation.with_positions(tables, shapes, model)


class GibbsSampling(Training):
    """Collapsed Gibbs sampling, with `n_init` independent samplers in each direction."""

    def run(
        self, monitor: Monitor, n_init: int, random_state: RandomState
    ) -> tuple[list[Direction], Summary]:
        """Sample links, and return the tables of the mean counts over the later half of the run."""
        texts, n_threads = [shards.only for shards in self.texts], self.n_threads
        earlier = [estimation.with_words(old, *self.sizes(k)) for k, old in enumerate(self.earlier)]
        if earlier and not monitor.iterations_left():
            return earlier, Summary(np.nan, "gibbs", None, [])
        links = [earlier[k].viterbi(texts[k], n_threads) if earlier else None for k in (0, 1)]
        priors = self.alpha, self.null_probability, self.tension
        random = checks.generator(random_state)
        samplers = [
            alignment.Sampler(text, start, *priors, checks.seed(random))
            for text, start in zip(texts, links, strict=True)
            for _ in range(n_init)
        ]
        # A small corpus needs more sweeps, and can afford them.
        default = int(np.clip(SWEEPS * (2e6 / len(texts[0].target.ids)) ** 0.5, 8, 200))
        for stage in () if earlier else (0, 1):
            for _ in range(max(default // 4, 2)):
                alignment.sweep(samplers, stage, False, n_threads)

        pairs = [SparseCounts(np.empty(0, np.int64), np.empty(0))] * 2
        others = [0 * estimation.uniform_parameters(len(words)) for words in self.words]
        n_samples, n_sweeps = 0, max(monitor.iterations_left(default), 1)

        def estimate() -> list[Direction]:
            return [self._estimate(k, pairs[k], others[k], n_samples) for k in (0, 1)]

        with monitor:
            monitor.expect_noise()
            for sweep in range(n_sweeps):
                # If training is stopped during the burn-in, one more sweep provides the counts.
                is_extra, keep = monitor.stopped, monitor.stopped or sweep >= n_sweeps // 2
                value = -alignment.sweep(samplers, 2, keep, n_threads) / n_init
                for j, sampler in enumerate(samplers if keep else ()):
                    pairs[j // n_init] += SparseCounts.of(*sampler.take_counts(others[j // n_init]))
                n_samples += n_init * keep
                if not is_extra:
                    monitor.record("gibbs", value, estimate if keep else None)
                if monitor.stopped and keep:
                    break
        return estimate(), Summary(value, "gibbs", None, monitor.history)

    def _estimate(self, k: int, pairs: SparseCounts, others: Floats, n_samples: int) -> Direction:
        """Return the posterior mean parameters, given counts that are summed over samples."""
        n_source, n_target = self.sizes(k)
        counts, others = pairs.sums / n_samples, others / n_samples
        targets, sources = np.divmod(pairs.keys, n_source)
        offsets = np.searchsorted(targets, np.arange(n_target + 1))
        tables = self.uniform(k, offsets, sources.astype(np.int32))
        totals = sums_by(sources, counts, n_source) + self.alpha * n_target
        tables.probabilities[:] = (counts + self.alpha) / totals[sources]
        jumps = others[JUMPS_AT:][:STEPS] + GIBBS_PRIOR
        tables.parameters[JUMPS_AT:][:STEPS] = jumps / jumps.sum()
        fertilities = estimation.fertilities(others[FERTILITIES_AT:], GIBBS_PRIOR * FERTILITIES)
        tables.parameters[FERTILITIES_AT:] = fertilities
        return replace(tables, model="gibbs", counts=counts, floors=self.alpha / totals)


def _without_counts(tables: Direction) -> Direction:
    """Return what a worker needs of the tables."""
    return replace(tables, counts=np.empty(0))


def _union(first: tuple[Offsets, Ids], second: tuple[Offsets, Ids]) -> tuple[Offsets, Ids]:
    """Merge the co-occurring pairs of two shards."""
    rows = np.arange(len(first[0])) << 32
    keys = np.concatenate([np.repeat(rows[:-1], np.diff(at)) + ids for at, ids in (first, second)])
    keys.sort(kind="stable")  # which merges the two sorted runs
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.searchsorted(keys, rows), (keys & 0xFFFFFFFF).astype(np.int32)
