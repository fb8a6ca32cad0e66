"""A FeatureHMM's state, and its direct gradient (Berg-Kirkpatrick and others, 2010).

Weights give a table of scores: each symbol's row is the sum of its attributes' rows. The gradient
in that table is expected minus observed counts, and the same sum carries it back to the weights.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import ReadOptions
from loglin_core.features.items import ItemEncoder
from loglin_core.features.labels import ANY, LabelSets
from loglin_core.features.symbols import LONGEST_SUFFIX, SymbolEncoder, is_class, kind_of
from loglin_core.kernels import logsumexp, sparse_dot
from loglin_core.models.chains.generative import JointScores, condition_totals
from loglin_core.models.chains.hmm_data import Expectation, Sequences
from loglin_core.models.linear import Linear
from loglin_core.solvers.objective import LogLinearObjective, Traits
from loglin_core.support.arrays import Floats, starts_of
from loglin_core.support.stored import Record, expect


def identity(symbol: Any) -> str:
    """Name the attribute that only this symbol has."""
    return f"word={symbol}" if isinstance(symbol, str) else f"symbol={symbol!r}"


def attributes_of(symbol: Any) -> list[str]:
    """Name a symbol's attributes. These names are part of the file format."""
    if not isinstance(symbol, str):
        return [identity(symbol)]
    if is_class(symbol):
        parts = symbol[5:-1].split(" ")
        kind, ending = parts[0], parts[-1][1:] if parts[-1][:1] == "-" and parts[1:] else ""
        names = [identity(symbol)]
    else:
        kind, ending = kind_of(symbol), symbol.lower()[1:][-LONGEST_SUFFIX:]
        # Length matters without labels: it is the one sign in a word's spelling of a closed class.
        names = [identity(symbol), f"lower={symbol.lower()}", f"length={min(len(symbol), 6)}"]
    names += [f"has={mark}" for mark in "d-" if mark in kind]
    names += ["capital"] * kind.startswith("X") + ["no letters"] * (not {*kind} & {*"Xxd"})
    return [*names, f"shape={kind}", *(f"suffix={ending[-n:]}" for n in (1, 2, 3)[: len(ending)])]


@dataclass(frozen=True, eq=False)
class FeatureTables(Linear, kind="feature-hmm-tables"):
    """Weights for the attributes of symbols, and for transitions."""

    symbols: SymbolEncoder = field(default_factory=SymbolEncoder)
    local: bool = True
    ends: bool = True

    @cached_property
    def corpus(self) -> Corpus:
        """A row of attributes for each symbol."""
        return self.encoder.read(
            map(attributes_of, self.symbols.names), ReadOptions(False, False, 1)
        )

    @cached_property
    def joint_scores(self) -> JointScores:
        """The table of these weights."""
        table = np.vstack([self.scores(self.corpus, 1), self.transitions])
        return JointScores(
            self.symbols, _normalize(table) if self.local else table, self.ends, self.local
        )

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        expect(isinstance(self.symbols, SymbolEncoder) and len(self.symbols), "symbols")
        expect(
            isinstance(self.encoder, ItemEncoder)
            and not any(b.index.offsets is not None for b in self.blocks.values()),
            "attributes",
        )
        expect(self.labels == self.classes and list(self.blocks)[1:] == ["transitions"], "blocks")
        return self


def _normalize(table: Floats) -> Floats:
    """Make each decision's scores log probabilities, in place."""
    n = table.shape[1]
    emissions, moves, start, end = table[: -n - 2], table[-n - 2 : -2], table[-2], table[-1]
    leaving = np.maximum(np.logaddexp(logsumexp(moves), end), -1e300)
    emissions -= np.maximum(logsumexp(emissions, axis=0, n_threads=1), -1e300)
    moves -= leaving[:, None]
    end -= leaving
    start -= logsumexp(start)
    return table


class DirectGradient(LogLinearObjective):
    """The negative log-likelihood of symbols and whatever labels are known."""

    def __init__(self, state: FeatureTables, data: Sequences, l1: float, l2: float, n_threads: Any):
        super().__init__(len(state.weights), l1, l2, 0, n_threads)
        self._state, n = state, len(state.labels)
        self._features = state.corpus.to_scipy(len(state.encoder))
        self._transposed = self._features.T.tocsr()
        fixed = state.fixed_scores(state.corpus)
        self._fixed = np.vstack(
            [
                np.zeros((len(state.symbols), n)) if fixed is None else fixed,
                state.mask("transitions"),
            ]
        )
        self._observed = data.expectations(state.symbols, n_threads)
        self._totals = data.totals(state.symbols)
        self.traits = Traits(self._observed.reduce(max, Expectation.work) + 100 * self.n_weights)
        self.hides_labels = data.hides_labels
        # Z is that of a chain whose symbols are summed out, once for each length.
        lengths, weights = data.lengths.keys, data.lengths.sums
        blank, hidden = np.zeros(lengths.sum(), np.int32), np.full(lengths.sum(), ANY)
        self._free = Expectation(
            blank, starts_of(lengths), LabelSets.of_codes(hidden, n), weights, 1, n_threads
        )

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        return self.feature_sums(w, 1, -1)

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        loss, observed = self.feature_sums(w, 0, 1)
        return loss, observed, self.feature_sums(w, 1, 0)[1]

    def feature_sums(self, w: Floats, expected: float, observed: float) -> tuple[float, Floats]:
        n = len(self._state.labels)
        rows = w.reshape(-1, n)
        table = np.vstack(
            [sparse_dot(self._features, rows[: -n - 2], self.n_threads), rows[-n - 2 :]]
        )
        table += self._fixed
        if self._state.local:
            loss, counts = self._observed.sum(Expectation.counts, _normalize(table))
            emitted, left = condition_totals(counts, True)
            shares = np.exp(table)
            block = shares[-n - 2 :] * left
        else:
            loss, counts = self._observed.sum(Expectation.counts, table)
            any_symbol = np.maximum(logsumexp(table[: -n - 2], axis=0, n_threads=1), -1e300)
            minus_log_z, free = self._free.counts(np.vstack([any_symbol, table[-n - 2 :]]))
            loss, emitted, block = loss - minus_log_z, free[0], free[1:]
            shares = np.exp(table[: -n - 2] - any_symbol)
        emissions = shares[: len(self._totals)] * (expected * emitted) + observed * counts[: -n - 2]
        block = expected * block + observed * counts[-n - 2 :]
        return loss, np.append(sparse_dot(self._transposed, emissions, self.n_threads), block)

    def step_scales(self) -> Floats:
        n = len(self._state.labels)
        counts = np.append(self._transposed @ self._totals, np.full(n + 2, self._totals.sum() / n))
        return np.repeat((2 * self.l2 + 0.1 + counts / n) ** -0.25, n)
