"""The training data of HMMs over numbers, and the E-step on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from loglin_core._native import engine
from loglin_core.features.labels import ANY, LabelSequences, LabelSets
from loglin_core.features.series import Names, SeriesRows, read_series
from loglin_core.models.chains.emissions import LEAST_VARIANCE, Emissions
from loglin_core.models.chains.hmm_data import labels_and_weights, states_for
from loglin_core.sharding.inputs import shards_of
from loglin_core.sharding.shards import Part
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, starts_of
from loglin_core.support.types import Label

FIRST_MARGIN = 64  # rows on either side of a cut in a long sequence
SAMPLE_ROWS, SAMPLE_ROWS_PER_STATE = 10_000, 200
WINDOW = 100  # rows; a sample of large data is made of such runs
SMALLEST_SCALE = 1e-80


@dataclass
class SeriesEStep:
    """Some sequences, whose expected counts it computes under any tables."""

    rows: SeriesRows
    gold: LabelSets | None
    weights: Floats  # one for each sequence
    n_threads: int
    margin: int = FIRST_MARGIN  # it grows until the chain forgets within it, and is kept

    def counts(self, block: Floats, emissions: Emissions) -> tuple[float, Floats, Floats]:
        """Return the log-likelihood, the counts of transitions and starts, and the moments."""
        tables, rows = emissions.tables, self.rows
        while True:
            found = engine.count_series(
                tables, rows, self.gold, self.weights, block, self.margin, self.n_threads
            )
            if found is not None:
                return found
            self.margin *= 2

    def refuse_impossible(self, block: Floats, emissions: Emissions) -> None:
        """Raise an error that names the first sequence whose probability is zero."""
        scores = emissions.scores(self.rows, self.n_threads)
        chains = ChainBatch(self.rows.starts, block, self.n_threads, scores, allowed=self.gold)
        for i in np.flatnonzero((chains.log_partition() == -np.inf) & (self.weights > 0))[:1]:
            raise ValueError(f"sequence {i} is impossible under the starting tables")

    def windows(self, share: float) -> Self:
        """Return about that share of the weighted rows, in runs, with some of each label."""
        starts, lengths = self.rows.starts, np.diff(self.rows.starts) * (self.weights > 0)
        size = WINDOW if share < 1 else max(int(lengths.max()), 1)
        counts = -(-lengths // size)
        sequences = np.repeat(np.arange(len(lengths)), counts)
        firsts = starts[sequences] + size * _places(counts)
        sizes = np.minimum(starts[sequences + 1] - firsts, size)
        kept = np.zeros(len(firsts), bool)
        kept[np.random.default_rng(0).permutation(len(kept))[: int(share * len(kept)) + 1]] = True
        if self.gold is not None and share < 1:
            counted = np.repeat(self.weights > 0, np.diff(starts))
            for rows in self.gold.rows_by_label(counted):
                spread = rows[:: len(rows) // 4 + 1]
                kept[np.searchsorted(firsts, spread, "right") - 1] = True
        taken = np.repeat(firsts[kept], sizes[kept]) + _places(sizes[kept])
        part = replace(self.rows, values=self.rows.values[taken], starts=starts_of(sizes[kept]))
        gold = self.gold and LabelSets(self.gold.codes[taken], self.gold.sets)
        return type(self)(part, gold, self.weights[sequences[kept]], 1)

    def joined(self, other: Self) -> Self:
        """Return the sequences of both."""
        first, second = self.rows, other.rows
        starts = np.append(first.starts, first.starts[-1] + second.starts[1:])
        has_missing = first.has_missing or second.has_missing
        rows = SeriesRows(
            np.vstack([first.values, second.values]), starts, first.columns, has_missing
        )
        gold = None
        if self.gold is not None and other.gold is not None:
            codes = other.gold.codes
            codes = np.where(codes < ANY, codes - len(self.gold.sets), codes)
            sets = np.vstack([self.gold.sets, other.gold.sets])
            gold = LabelSets(np.append(self.gold.codes, codes), sets)
        return type(self)(rows, gold, np.append(self.weights, other.weights), 1)

    def ranges(self) -> Floats:
        """Return minus the least value of each column, and the greatest; NaN if it has none."""
        values = self.rows.values[np.repeat(self.weights > 0, np.diff(self.rows.starts))]
        return np.array([-np.fmin.reduce(values), np.fmax.reduce(values)])

    def sizes(self) -> tuple[int, float, int]:
        """Return the number of rows with weight, their weight, and how many have no one label."""
        lengths = np.diff(self.rows.starts)
        n_rows = n_hidden = int(lengths[self.weights > 0].sum())
        if self.gold is not None:
            n_hidden = int(((self.gold.codes < 0) & np.repeat(self.weights > 0, lengths)).sum())
        return n_rows, float(lengths @ self.weights), n_hidden


def _places(sizes: Offsets) -> Offsets:
    """Return the place of each member of consecutive groups within its group."""
    return np.arange(sizes.sum()) - np.repeat(starts_of(sizes)[:-1], sizes)


def _greater(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.fmax(first, second))


class _Shard(NamedTuple):
    rows: SeriesRows
    labels: LabelSequences | None
    weights: Floats

    @classmethod
    def read(cls, part: Part, columns: Names, width: int | None, counts: bool) -> Self:
        rows = read_series(part.X, columns, width, counts)
        return cls(rows, *labels_and_weights(part, rows.starts))

    def outline(self) -> tuple[list[tuple[Names, int, bool]], set[Label]]:
        rows, labels = self.rows, set(self.labels.labels() if self.labels else ())
        return [(rows.columns, rows.width, rows.has_missing)], labels

    def e_step(self, states: list[Label], has_labels: bool, n_threads: int) -> SeriesEStep:
        gold = None
        if has_labels and self.labels is not None:
            gold = self.labels.against(states)
        elif has_labels:  # on other shards
            gold = LabelSets.of_codes(np.full(len(self.rows.values), ANY), len(states))
        return SeriesEStep(self.rows, gold, self.weights, n_threads)


class Layout(NamedTuple):
    """The states and columns of a model that training goes on from."""

    states: list[Label]
    columns: Names
    width: int


class SeriesData:
    """Sequences of numbers, with any labels, on one machine or a cluster.

    Attributes
    ----------
    states
        Those of the `known` layout, or else the labels and then numbers up to `n_hidden` in all.
    n_rows, weight
        The number of rows that have a weight, and the sum of their weights.
    """

    def __init__(
        self,
        data: Part,
        known: Layout | None,
        n_hidden: int | None,
        counts: bool,
        n_threads: int | None,
    ) -> None:
        if n_hidden is not None:
            n_hidden = checks.count(n_hidden, "n_hidden", 1, MOST_LABELS)
        columns, width = (known.columns, known.width) if known else (None, None)
        shards = shards_of(*data, needs_y=False).map(_Shard.read, columns, width, counts)
        outlines, labels = shards.sum(_Shard.outline)
        self.columns, self.width, _ = outlines[0]
        for columns, width, _ in outlines:
            if (columns, width) != (self.columns, self.width):
                raise ValueError(
                    f"some partitions have the columns {self.columns or self.width!r:.200}, and "
                    f"others {columns or width!r:.200}; give all the same, in the same order"
                )
        n_states = n_hidden and max(n_hidden, len(labels))
        self.states = known.states if known else states_for([], labels, n_states)
        self.has_labels, self.has_missing = bool(labels), any(each[2] for each in outlines)
        self.n_threads = shards.threads(n_threads)
        self.e_steps = shards.map(_Shard.e_step, self.states, self.has_labels, self.n_threads)
        self.n_rows, self.weight, n_hidden_rows = self.e_steps.sum(SeriesEStep.sizes)
        self.hides_labels = n_hidden_rows > 0

    @cached_property
    def sample(self) -> SeriesEStep:
        """All the rows, or of large data enough to find a start on. It is held in this process."""
        share = max(SAMPLE_ROWS, SAMPLE_ROWS_PER_STATE * len(self.states)) / self.n_rows
        sample = self.e_steps.reduce(SeriesEStep.joined, SeriesEStep.windows, share)
        return replace(sample, n_threads=min(self.n_threads, checks.threads(None)))

    @cached_property
    def ranges(self) -> tuple[Floats, Floats]:
        """The least and the greatest value of each column; NaN if it has none."""
        below, above = self.e_steps.reduce(_greater, SeriesEStep.ranges)
        return -below, above

    def variance_floors(self, share: float) -> Floats:
        """Return that share of the square of each column's scale.

        The scale is the median change from one value to a different next one. Unlike the variance,
        it is not inflated by outliers, or by states that lie far apart.
        """
        scales = np.empty(self.width)
        for j, column in enumerate(self.sample.rows.values.T):
            values = column[~np.isnan(column)]
            changes = np.abs(np.diff(values))
            changes = changes[changes > 1e-14 * np.abs(values[1:])]  # the others are rounding
            if len(changes):
                scales[j] = np.partition(changes, len(changes) // 2)[len(changes) // 2]
            else:
                low, high = (float(np.nan_to_num(ends[j])) for ends in self.ranges)
                scales[j] = high - low if high - low > 1e-14 * abs(high) else abs(high) or 1
            if scales[j] < SMALLEST_SCALE:
                name = self.sample.rows.column_name(j)
                raise ValueError(
                    f"{name} varies by only {scales[j]:.3g}; multiply it by a constant"
                )
        return np.maximum(share * scales**2, LEAST_VARIANCE)
