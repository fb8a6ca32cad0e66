"""The training data of HMM and FeatureHMM, and the E-step on it."""

from typing import NamedTuple, Self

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
from loglin_core.models.chains.generative import split_table
from loglin_core.problems import ChainProblem, FeatureBlock
from loglin_core.sharding.inputs import shards_of
from loglin_core.sharding.shards import Part, Shards
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, SparseCounts, sums_by
from loglin_core.support.columns import as_collection
from loglin_core.support.normalization import Form, normal_form
from loglin_core.support.types import Label


class EStep:
    """Computes the expected counts of some sequences under any table of scores."""

    def __init__(
        self,
        rows: Ids,
        starts: Offsets,
        gold: LabelSets,
        weights: Floats,
        n_symbols: int,
        n_threads: int | None,
    ) -> None:
        n = gold.sets.shape[1]
        emissions = FeatureBlock(FeatureIndex(n_symbols, n), corpus_of(rows, starts))
        problem = ChainProblem(
            (emissions, FeatureBlock(FeatureIndex(n + 2, n))),
            weights[np.diff(starts) > 0],
            np.unique(starts),
            gold=gold,
            constraints=np.zeros((n + 2, n)),
            normalization="none",
        )
        self._likelihood = Likelihood(problem, 0, 0, n_threads)
        self._sequences = rows, starts, gold, weights
        self.work = self._likelihood.traits.work

    def loss(self, table: Floats) -> float:
        """Return minus the log weight of the sequences."""
        return self._likelihood.value_at(table.ravel())

    def loss_and_counts(self, table: Floats) -> tuple[float, Floats]:
        """Return the loss, and expected counts that are shaped like the table."""
        loss, counts = self._likelihood.feature_sums(table.ravel(), 0, 1)
        return loss, counts.reshape(table.shape)

    def refuse_impossible(self, table: Floats) -> None:
        """Raise an error that names the first sequence whose weight is zero."""
        rows, starts, gold, weights = self._sequences
        chains = ChainBatch(starts, split_table(table)[1], 1, table[rows])
        for i in np.flatnonzero((chains.log_weights(gold)[0] == -np.inf) & (weights > 0))[:1]:
            raise ValueError(f"sequence {i} is impossible under the starting tables; set alpha > 0")


def labels_and_weights(part: Part, starts: Offsets) -> tuple[LabelSequences | None, Floats]:
    """Read what goes with some training sequences. In y, None may stand for a whole sequence."""
    labels, lengths = None, np.diff(starts)
    if part.y is not None:
        sizes = iter(lengths.tolist())
        sized = ((y, next(sizes, 0)) for y in as_collection(part.y, "label sequences"))
        labels = LabelSequences([None] * n if y is None else y for y, n in sized)
        labels.check_lengths(starts)
    if not starts[-1]:
        raise ValueError(f"there is nothing to train on: X has {len(lengths)} sequences, no items")
    weights = checks.sample_weights(part.sample_weight, len(lengths))
    if not weights[lengths > 0].any():
        raise ValueError("every sequence that has items has a sample_weight of zero")
    return labels, weights


def states_for(known: list[Label], labels: set[Label], n_hidden: int | None) -> list[Label]:
    """Return the `known` states, the labels, and without known ones numbers up to `n_hidden`."""
    states = joined_labels(known, labels)
    if n_hidden is None and not states:
        raise ValueError("without labels, set n_hidden to the number of states")
    if n_hidden is not None and not known:
        n = checks.count(n_hidden, "with these labels, n_hidden", len(states) or 1, MOST_LABELS)
        states += [k for k in range(n) if k not in states][: n - len(states)]
    checks.count(len(states), "the number of states", 1, MOST_LABELS)
    return states


class _Shard(NamedTuple):
    text: SymbolSequences
    labels: LabelSequences | None
    weights: Floats  # one for each sequence

    @classmethod
    def read(cls, part: Part, form: Form) -> Self:
        text = read_symbols(part.X, form)
        refuse_measurements(text)
        return cls(text, *labels_and_weights(part, text.starts))

    def names(self) -> tuple[dict[Label, None], set[Label]]:
        return dict.fromkeys(self.text.distinct), set(self.labels.labels() if self.labels else ())

    def gold(self, states: list[Label]) -> LabelSets:
        if self.labels is None:
            return LabelSets.of_codes(np.full(len(self.text.ids), ANY), len(states))
        return self.labels.against(states)

    def sizes(self, states: list[Label]) -> tuple[Offsets, SparseCounts, int, int]:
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

    def symbol_counts(self, encoder: SymbolEncoder) -> Floats:
        return sums_by(self.rows(encoder), self.token_weights(), len(encoder))

    def labelled_counts(self, encoder: SymbolEncoder, states: list[Label]) -> Floats:
        codes, n, size = self.gold(states).codes, len(states), len(encoder)
        rows, columns, positions = steps(codes, self.text.starts, n)
        known = np.flatnonzero(codes >= 0)
        emitted = self.rows(encoder)[known].astype(int) * n + codes[known]
        cells = np.append(emitted, (size + rows) * n + columns)
        weights = self.token_weights()[np.append(known, positions)]
        return sums_by(cells, weights, (size + n + 2) * n).reshape(-1, n)

    def e_step(self, encoder: SymbolEncoder, states: list[Label], n_threads: int) -> EStep:
        rows, gold = self.rows(encoder), self.gold(states)
        return EStep(rows, self.text.starts, gold, self.weights, len(encoder), n_threads)


class HMMData:
    """Sequences of symbols, with any labels, on one machine or a cluster.

    Attributes
    ----------
    states
        The `known` ones, the labels, and then numbers up to `n_hidden` in all.
    n_labelled
        The number of tokens that are labelled with each state.
    lengths
        The summed weight of the sequences of each length.
    """

    def __init__(
        self, data: Part, known: list[Label], n_hidden: int | None, normalize: str | None
    ) -> None:
        self._shards = shards_of(*data, needs_y=False).map(_Shard.read, normal_form(normalize))
        self.symbols, labels = self._shards.sum(_Shard.names)
        self.states = states = states_for(known, labels, n_hidden)
        self.n_labelled, self.lengths, n_tokens, n = self._shards.sum(_Shard.sizes, states)
        self.mean_length, self.hides_labels = n_tokens / n, self.n_labelled.sum() < n_tokens

    def symbol_counts(self, encoder: SymbolEncoder) -> Floats:
        """Return the weighted count of each symbol."""
        return self._shards.sum(_Shard.symbol_counts, encoder)

    def labelled_counts(self, encoder: SymbolEncoder) -> Floats:
        """Return the table of the emissions and transitions that the labels show."""
        return self._shards.sum(_Shard.labelled_counts, encoder, self.states)

    def e_steps(self, encoder: SymbolEncoder, n_threads: int | None) -> Shards[EStep]:
        """Prepare the E-step on each shard."""
        n_threads = self._shards.threads(n_threads)
        return self._shards.map(_Shard.e_step, encoder, self.states, n_threads)
