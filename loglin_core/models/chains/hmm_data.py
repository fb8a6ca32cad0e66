"""The training data of HMM and FeatureHMM, and the sums that they need of it."""

from typing import Any, NamedTuple

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import ANY, LabelSequences, LabelSets, joined_labels
from loglin_core.features.symbols import (
    SymbolEncoder,
    SymbolSequences,
    corpus_of,
    read_symbols,
    refuse_measurements,
)
from loglin_core.models.chains.constraints import steps
from loglin_core.problems import ChainProblem, split_blocks
from loglin_core.sharding.shards import Part, Shards
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, SparseCounts, sums_by
from loglin_core.support.columns import as_collection
from loglin_core.support.normalization import Form


class _Shard(NamedTuple):
    text: SymbolSequences
    labelling: LabelSequences | None
    weights: Floats  # one for each sequence

    @classmethod
    def read(cls, part: Part, form: Form) -> "_Shard":
        text = read_symbols(part.X, form)
        refuse_measurements(text)
        labelling = None if part.y is None else _labelling(part.y, text.starts)
        if not len(text.ids):
            raise ValueError(
                f"there is nothing to train on: X has {len(text.starts) - 1} sequences, no items"
            )
        weights = checks.sample_weights(part.sample_weight, len(text.starts) - 1)
        if not weights[np.diff(text.starts) > 0].any():
            raise ValueError("every sequence that has items has a sample_weight of zero")
        return cls(text, labelling, weights)

    def names(self) -> tuple[dict[Any, None], set[Any]]:
        labels = self.labelling.labels() if self.labelling else ()
        return dict.fromkeys(self.text.distinct), set(labels)

    def gold(self, states: list[Any]) -> LabelSets:
        if self.labelling is None:
            return LabelSets.of_codes(np.full(len(self.text.ids), ANY), len(states))
        return self.labelling.against(states)

    def census(self, states: list[Any]) -> tuple[Offsets, SparseCounts, int, int]:
        codes, lengths = self.gold(states).codes, np.diff(self.text.starts)
        labelled = np.bincount(codes[codes >= 0], minlength=len(states))
        return labelled, SparseCounts.of(lengths, self.weights), len(codes), len(lengths)

    def rows(self, encoder: SymbolEncoder) -> Ids:
        if ((rows := encoder.rows(self.text)) < 0).any():
            symbol = self.text.distinct[self.text.ids[np.argmin(rows)]]
            raise ValueError(f"the model cannot emit the symbol {symbol!r}")
        return rows

    def token_weights(self) -> Floats:
        return np.repeat(self.weights, np.diff(self.text.starts))

    def totals(self, encoder: SymbolEncoder) -> Floats:
        return sums_by(self.rows(encoder), self.token_weights(), len(encoder))

    def known_counts(self, encoder: SymbolEncoder, states: list[Any]) -> Floats:
        codes, n, size = self.gold(states).codes, len(states), len(encoder)
        rows, columns, places = steps(codes, self.text.starts, n)
        known = np.flatnonzero(codes >= 0)
        emitted = self.rows(encoder)[known].astype(int) * n + codes[known]
        cells, weights = np.append(emitted, (size + rows) * n + columns), self.token_weights()
        return sums_by(cells, weights[np.append(known, places)], (size + n + 2) * n).reshape(-1, n)

    def expectation(self, encoder: SymbolEncoder, states: list[Any], n_threads: int) -> Any:
        rows, gold = self.rows(encoder), self.gold(states)
        return Expectation(rows, self.text.starts, gold, self.weights, len(encoder), n_threads)


class Sequences:
    """Sequences of symbols. The states are their labels, then numbers up to `n_hidden` in all."""

    def __init__(self, parts: Shards[Part], n_hidden: Any, earlier: list[Any], form: Form) -> None:
        self._shards = parts.map(_Shard.read, form)
        self.symbols, labels = self._shards.sum(_Shard.names)
        states = joined_labels(earlier, labels)
        if n_hidden is None and not states:
            raise ValueError("without labels, set n_hidden to the number of states")
        if n_hidden is not None and not earlier:
            n = checks.count(
                n_hidden, "with these labels, n_hidden", max(len(states), 1), MOST_LABELS
            )
            states += [k for k in range(n) if k not in states][: n - len(states)]
        checks.count(len(states), "the number of states", 1, MOST_LABELS)
        self.states = states
        # Each state's labelled tokens, and the summed weight of the sequences of each length.
        self.labelled, self.lengths, self.n_tokens, n = self._shards.sum(_Shard.census, states)
        self.mean_length = self.n_tokens / n
        self.hides_labels = self.labelled.sum() < self.n_tokens

    def totals(self, encoder: SymbolEncoder) -> Floats:
        """Return the weighted count of each symbol."""
        return self._shards.sum(_Shard.totals, encoder)

    def known_counts(self, encoder: SymbolEncoder) -> Floats:
        """Count what the labels show: a row for each symbol, then a transition block."""
        return self._shards.sum(_Shard.known_counts, encoder, self.states)

    def expectations(self, encoder: SymbolEncoder, n_threads: Any) -> "Shards[Expectation]":
        """Prepare the E-step."""
        n_threads = self._shards.threads(n_threads)
        return self._shards.map(_Shard.expectation, encoder, self.states, n_threads)


def _labelling(y: Any, starts: Offsets) -> LabelSequences:
    """Read labels, among which None may stand for a whole sequence."""
    lengths = iter(np.diff(starts).tolist())
    sized = ((labels, next(lengths, 0)) for labels in as_collection(y, "label sequences"))
    labelling = LabelSequences([None] * n if labels is None else labels for labels, n in sized)
    labelling.check_lengths(starts)
    return labelling


class Expectation:
    """The expected counts of a table of scores on some sequences: the E-step."""

    def __init__(
        self,
        rows: Ids,
        starts: Offsets,
        gold: LabelSets,
        weights: Floats,
        n_symbols: int,
        n_threads: Any,
    ) -> None:
        n = gold.sets.shape[1]
        problem = ChainProblem(
            split_blocks(FeatureIndex(n_symbols + n + 2, n), corpus_of(rows, starts), n + 2),
            weights[np.diff(starts) > 0],
            np.unique(starts),
            gold=gold,
            constraints=np.zeros((n + 2, n)),
            normalization="none",
        )
        self._likelihood = Likelihood(problem, 0, 0, n_threads)
        self._sequences = rows, starts, gold, weights

    def work(self) -> int:
        """Return about the multiply-adds of one pass."""
        return self._likelihood.traits.work

    def value(self, table: Floats) -> float:
        """Return minus the log weight of the sequences."""
        return self._likelihood.value_at(table.ravel())

    def refuse_impossible(self, table: Floats) -> None:
        """Name the first sequence that has no weight."""
        rows, starts, gold, weights = self._sequences
        chains = ChainBatch(starts, table[-table.shape[1] - 2 :], 1, table[rows])
        for i in np.flatnonzero((chains.log_weights(gold)[0] == -np.inf) & (weights > 0))[:1]:
            raise ValueError(f"sequence {i} is impossible under the starting tables; set alpha > 0")

    def counts(self, table: Floats) -> tuple[float, Floats]:
        """Return `value`, and counts shaped like the table."""
        value, counts = self._likelihood.feature_sums(table.ravel(), 0, 1)
        return value, counts.reshape(table.shape)
