"""Trains both directions of an aligner in step, by EM or by sampling."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from loglin_core._native import alignment
from loglin_core._native.alignment import FERTILITIES, FERTILITIES_AT, JUMPS_AT, STEPS
from loglin_core.models.alignment import estimation
from loglin_core.models.alignment.tables import Direction
from loglin_core.models.alignment.texts import Texts
from loglin_core.models.base import Summary
from loglin_core.solvers.em import Steps
from loglin_core.solvers.monitor import Callback, Monitor
from loglin_core.support import checks
from loglin_core.support.arrays import SparseCounts, sums_by

# The simpler models that each starts from, with their iterations.
_FERTILE = (("ibm1", 5), ("hmm", 5))
EARLIER = {
    "hmm": _FERTILE[:1],
    "ibm3": _FERTILE,
    "ibm4": (*_FERTILE, ("ibm3", 2)),
    "ibm5": (*_FERTILE, ("ibm3", 2), ("ibm4", 2)),
}
SWEEPS = 18  # of "gibbs" on two million words; its two early stages each take a quarter as many
OWN_PRIOR = 0.5  # kOwnPrior of src/alignment/sampler.hpp


class Settings(NamedTuple):
    """An aligner's parameters, checked and with its model's defaults."""

    model: str
    alpha: float
    null_probability: float
    tension: float
    n_threads: int


Both = tuple[list[Direction], float]  # the two directions, and the cost of their prior


class Expectation(Steps[Both]):
    """The steps of EM. To save memory, a step uses up the tables that it is given."""

    def __init__(
        self, texts: list[Texts], settings: Settings, earlier: list[Direction] | None
    ) -> None:
        self._texts, self._settings, self._earlier = texts, settings, earlier

    def start(self, random: "np.random.Generator", attempt: int) -> Both:
        settings, both, costs = self._settings, [], [0.0, 0.0]
        for k, text in enumerate(self._texts):
            tables = estimation.uniform(text, settings.null_probability, settings.tension)
            if self._earlier and not attempt:
                both.append(_continued(tables, self._earlier[k], text))
                continue
            if attempt:
                drawn = random.uniform(0.5, 1.5, len(tables.sources))
                tables = estimation.translations(tables, drawn, 0, text)[0]
            elif (
                settings.model == "diagonal" and settings.alpha
            ):  # variational Bayes, from its prior
                tables, nothing = replace(tables, model="diagonal"), np.zeros(len(tables.sources))
                tables = estimation.translations(tables, nothing, settings.alpha, text)[0]
            for model, n in EARLIER.get(settings.model, ()):
                tables = self._becoming(tables, text, model)
                for _ in range(n):
                    _, tables, costs[k] = self._update(tables, text, model)
            both.append(self._becoming(tables, text, settings.model))
        return both, sum(costs)

    def step(self, tables: Both) -> tuple[float, Both]:
        (both, value), costs = tables, 0.0
        for k, text in enumerate(self._texts):
            likelihood, both[k], cost = self._update(both[k], text, both[k].model)
            value, costs = value - likelihood, costs + cost
        return value, (both, costs)

    def value(self, tables: Both) -> float:
        pairs = zip(tables[0], self._texts, strict=True)
        return tables[1] - sum(text.likelihood(each) for each, text in pairs)

    def _update(self, tables: Direction, text: Texts, model: str) -> tuple[float, Direction, float]:
        """Count under the tables' own model, and estimate the given one."""
        likelihood, counts, own = text.count(tables, model)
        tables = replace(tables, model=model, own=estimation.own_parameters(tables, own, model))
        return likelihood, *estimation.translations(tables, counts, self._settings.alpha, text)

    def _becoming(self, tables: Direction, text: Texts, model: str) -> Direction:
        if model in ("ibm2", "ibm3"):
            tables = estimation.with_positions(tables, text, model)
        if model in ("ibm3", "ibm4", "ibm5"):
            tables = self._update(tables, text, model)[1]
        return (
            estimation.without_positions(tables)
            if model == "ibm4"
            else replace(tables, model=model)
        )


def _continued(fresh: Direction, earlier: Direction, text: Texts) -> Direction:
    """Put an earlier model's values on a new text's pairs. New pairs start small."""
    earlier = widened(earlier, text)
    keys, wanted = earlier.keys(), fresh.keys()
    places = np.searchsorted(keys, wanted)
    found = np.append(keys, -1)[places] == wanted
    probabilities = np.where(
        found, np.append(earlier.probabilities, 0)[places], 1e-3 * fresh.probabilities
    )
    tables = replace(
        fresh,
        model=earlier.model,
        probabilities=probabilities,
        own=earlier.own,
        shapes=earlier.shapes,
    )
    return estimation.with_positions(tables, text, tables.model) if len(tables.shapes) else tables


def widened(tables: Direction, text: Texts) -> Direction:
    """Make room for the words that a text adds to the vocabularies."""
    more, first = text.n_source - len(tables.floors), int(tables.table_starts("")[0])
    unseen = tables.own[FERTILITIES_AT + FERTILITIES :][:FERTILITIES]
    return replace(
        tables,
        offsets=np.pad(tables.offsets, (0, text.n_target + 1 - len(tables.offsets)), "edge"),
        floors=np.append(tables.floors, np.full(more, 1 / text.n_target)),
        own=np.insert(tables.own, first, np.tile(unseen, more)),
    )


def run_gibbs(
    texts: list[Texts],
    settings: Settings,
    earlier: list[Direction] | None,
    model: Any,
    callback: Callback | None,
) -> tuple[list[Direction], Summary]:
    """Sample links, and return the tables of the mean counts over the later half of the sweeps."""
    random, n_init = checks.generator(model.random_state), checks.count(model.n_init, "n_init")
    bitexts, n_threads = [each.shards.only for each in texts], settings.n_threads
    before = [widened(tables, each) for tables, each in zip(earlier or (), texts, strict=False)]
    if before and model.max_iter == 0:
        return before, Summary(np.nan, "gibbs", None, [])
    links = [tables.links(each, n_threads) for tables, each in zip(before, bitexts, strict=False)]
    samplers = [
        alignment.Sampler(each, links[k] if links else None, *settings[1:4], checks.seed(random))
        for k, each in enumerate(bitexts)
        for _ in range(n_init)
    ]
    # A small corpus needs more sweeps, and can afford them.
    usual = int(np.clip(SWEEPS * (2e6 / len(bitexts[0].target.ids)) ** 0.5, 8, 200))
    for stage in () if earlier else (0, 1):
        for _ in range(max(usual // 4, 2)):
            alignment.sweep(samplers, stage, False, n_threads)
    sums = [_MeanCounts(each) for each in texts]

    def point() -> Both:
        return [each.tables(settings) for each in sums], 0.0

    with Monitor(0, model.max_iter, callback, model.verbose) as monitor:
        n = max(monitor.room(usual), 1)
        monitor.expect_noise()
        for done in range(n):
            # After a stop, one more sweep gives the counts.
            last, keep = monitor.stopped, monitor.stopped or done >= n // 2
            value = -alignment.sweep(samplers, 2, keep, n_threads) / n_init
            for k, sampler in enumerate(samplers if keep else ()):
                sums[k // n_init].add(sampler)
            if not last:
                monitor.record("gibbs", value, point if keep else None)
            if monitor.stopped and keep:
                break
    return point()[0], Summary(value, "gibbs", None, monitor.history)


class _MeanCounts:
    def __init__(self, text: Texts) -> None:
        self._text, self._n = text, 0
        self._counts = SparseCounts(np.empty(0, np.int64), np.empty(0))
        self._own = np.zeros_like(estimation.plain_own(text))

    def add(self, sampler: alignment.Sampler) -> None:
        self._counts += SparseCounts.of(*sampler.take_counts(self._own))
        self._n += 1

    def tables(self, settings: Settings) -> Direction:
        text, counts, mean = self._text, self._counts.sums / self._n, self._own / self._n
        targets, sources = np.divmod(self._counts.keys, text.n_source)
        totals = sums_by(sources, counts, text.n_source) + settings.alpha * text.n_target
        own, jumps = estimation.plain_own(text), mean[JUMPS_AT:][:STEPS] + OWN_PRIOR
        own[JUMPS_AT:][:STEPS] = jumps / jumps.sum()
        own[FERTILITIES_AT:] = estimation.fertilities(
            mean[FERTILITIES_AT:], OWN_PRIOR * FERTILITIES
        )
        return Direction(
            "gibbs",
            np.searchsorted(targets, np.arange(text.n_target + 1)),
            sources.astype(np.int32),
            (counts + settings.alpha) / totals[sources],
            settings.alpha / totals,
            own,
            np.empty(0, np.int64),
            settings.null_probability,
            settings.tension,
            counts,
        )
