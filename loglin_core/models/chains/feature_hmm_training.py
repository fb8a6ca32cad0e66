"""A FeatureHMM's fitted state, and its direct gradient (Berg-Kirkpatrick and others, 2010).

The weights define a table of scores: each symbol's row is the sum of its attributes' rows. The
gradient in that table is expected minus observed counts, and the same sum carries it back to the
weights.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from loglin_core._native.features import StringTable
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import ReadOptions
from loglin_core.features.items import ItemEncoder
from loglin_core.features.labels import ANY, LabelSets
from loglin_core.features.symbols import LONGEST_SUFFIX, SymbolEncoder, is_class, kind_of
from loglin_core.kernels import logsumexp, sparse_dot
from loglin_core.models.chains.generative import FLOOR, JointScores, decision_totals, split_table
from loglin_core.models.chains.hmm_data import EStep, HMMData
from loglin_core.models.linear import Linear
from loglin_core.solvers.objective import LogLinearObjective, Traits
from loglin_core.support.arrays import Floats, starts_of
from loglin_core.support.stored import Record, StoredWithScores, expect
from loglin_core.support.types import Label


def _identity(symbol: Label) -> str:
    """Name the attribute that only this symbol has."""
    return f"word={symbol}" if isinstance(symbol, str) else f"symbol={symbol!r}"


def attributes_of(symbol: Label) -> list[str]:
    """Name a symbol's attributes. These names are part of the file format."""
    names = [_identity(symbol)]
    if not isinstance(symbol, str):
        return names
    if is_class(symbol):
        parts = symbol[5:-1].split(" ")
        kind, ending = parts[0], parts[-1][1:] if parts[-1][:1] == "-" and parts[1:] else ""
    else:
        kind, ending = kind_of(symbol), symbol.lower()[1:][-LONGEST_SUFFIX:]
        # Length matters without labels: it is the only visible sign of a closed-class word.
        names += [f"lower={symbol.lower()}", f"length={min(len(symbol), 6)}"]
    names += [f"has={mark}" for mark in "d-" if mark in kind]
    names += ["capital"] * kind.startswith("X") + ["no letters"] * (not {*kind} & {*"Xxd"})
    return [*names, f"shape={kind}", *(f"suffix={ending[-n:]}" for n in (1, 2, 3)[: len(ending)])]


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureTables(Linear, StoredWithScores, kind="feature-hmm-tables"):
    """Weights for the attributes of symbols, and for transitions."""

    symbols: SymbolEncoder = field(default_factory=SymbolEncoder)
    local: bool = True  # as in `JointScores`, like the next
    ends: bool = True

    @classmethod
    def of_joint_scores(cls, scores: JointScores) -> Self:
        """Return the global model in which each symbol's scores are one attribute's weights."""
        encoder = ItemEncoder(StringTable(map(_identity, scores.symbols.names)))
        emissions, transitions = split_table(scores.table)
        state = cls.of_scores(encoder, scores.states, attributes=emissions, transitions=transitions)
        return replace(state, symbols=scores.symbols, local=False, ends=scores.ends)

    @cached_property
    def corpus(self) -> Corpus:
        """A row of attributes for each symbol."""
        rows = map(attributes_of, self.symbols.names)
        return self.encoder.read(rows, ReadOptions(nested=False, grow=False, n_threads=1))

    @cached_property
    def score_table(self) -> Floats:
        table = np.vstack([self.scores(self.corpus, 1), self.transitions])
        if self.local:
            _normalize(table)
        return table

    @cached_property
    def joint_scores(self) -> JointScores:
        """The table of scores that these weights define."""
        return JointScores(self.symbols, self.classes, self.score_table, self.ends, self.local)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(cls.fields_in(record))
        expect(isinstance(self.symbols, SymbolEncoder) and len(self.symbols), "symbols")
        expect(isinstance(self.encoder, ItemEncoder), "attributes")
        expect(list(self.blocks) == ["attributes", "transitions"], "blocks")
        expect(all(block.index.offsets is None for block in self.blocks.values()), "blocks")
        expect(self.labels == self.classes, "labels")
        return self.with_scores_in(record, len(self.symbols) + (n := len(self.classes)) + 2, n)


def _normalize(table: Floats) -> None:
    """Turn each decision's scores into log probabilities, in place."""
    emissions, transitions = split_table(table)
    moves, start, end = transitions[:-2], transitions[-2], transitions[-1]
    leaving = np.maximum(np.logaddexp(logsumexp(moves), end), FLOOR)
    emissions -= np.maximum(logsumexp(emissions, axis=0, n_threads=1), FLOOR)
    moves -= leaving[:, None]
    end -= leaving
    start -= logsumexp(start)


class DirectGradient(LogLinearObjective):
    """The negative log-likelihood of symbols and whatever labels are known."""

    def __init__(
        self, state: FeatureTables, data: HMMData, l1: float, l2: float, n_threads: int | None
    ) -> None:
        super().__init__(len(state.weights), l1, l2, 0, n_threads)
        self.hides_labels, self._local, n = data.hides_labels, state.local, len(state.labels)
        self._features = state.corpus.to_scipy(len(state.encoder))
        self._transposed = self._features.T.tocsr()
        fixed = state.fixed_scores(state.corpus)
        fixed = np.zeros((len(state.symbols), n)) if fixed is None else fixed
        self._fixed = np.vstack([fixed, state.mask("transitions")])
        self._e_steps = data.e_steps(state.symbols, n_threads)
        self._totals = data.symbol_counts(state.symbols)
        work = self._e_steps.reduce(max, lambda e_step: e_step.work)
        self.traits = Traits(work + 100 * self.n_weights)
        # The global Z is that of a chain whose symbols are summed out, once for each length.
        lengths, weights = data.lengths.keys, data.lengths.sums
        rows = np.zeros(lengths.sum(), np.int32)
        hidden = LabelSets.of_codes(rows + ANY, n)
        self._summed_out = EStep(rows, starts_of(lengths), hidden, weights, 1, n_threads)

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        loss, observed, expected = self._table_counts(w)
        expected -= observed
        return loss, self._to_weights(expected)

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        loss, observed, expected = self._table_counts(w)
        return loss, self._to_weights(observed), self._to_weights(expected)

    def step_scales(self) -> Floats:
        n = self._fixed.shape[1]
        counts = np.append(self._transposed @ self._totals, np.full(n + 2, self._totals.sum() / n))
        return np.repeat((2 * self.l2 + 0.1 + counts / n) ** -0.25, n)

    def _table_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        """Return the loss, and the observed and the expected count of each cell of the table."""
        by_attribute, transitions = split_table(w.reshape(-1, self._fixed.shape[1]))
        table = np.vstack([sparse_dot(self._features, by_attribute, self.n_threads), transitions])
        table += self._fixed
        if self._local:
            _normalize(table)
        loss, observed = self._e_steps.sum(EStep.loss_and_counts, table)
        emissions, transitions = split_table(table)  # which become the expected counts
        if self._local:
            emitted, left = decision_totals(observed, True)
            transitions[:] = np.exp(transitions) * left
        else:
            any_symbol = np.maximum(logsumexp(emissions, axis=0, n_threads=1), FLOOR)
            minus_log_z, free = self._summed_out.loss_and_counts(
                np.vstack([any_symbol, transitions])
            )
            loss, emitted, transitions[:] = loss - minus_log_z, free[0], free[1:]
            emissions -= any_symbol
        np.exp(emissions, out=emissions)
        emissions *= emitted
        return loss, observed, table

    def _to_weights(self, counts: Floats) -> Floats:
        emissions, transitions = split_table(counts)
        return np.append(sparse_dot(self._transposed, emissions, self.n_threads), transitions)
