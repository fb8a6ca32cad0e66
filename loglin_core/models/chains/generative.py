"""What HMM and FeatureHMM share: the distribution p(x, y) that a table of scores defines.

A table has a column for each state. Its rows are the emissions, one for each symbol, and then the
transitions: one row for each previous state, one for the start and one for the end.
"""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import numpy as np

from loglin_core._native import engine
from loglin_core._native.features import ShortTagging, decode_symbols
from loglin_core.features.index import FeatureIndex
from loglin_core.features.symbols import SymbolEncoder, SymbolSequences, corpus_of, read_symbols
from loglin_core.kernels import logsumexp
from loglin_core.models.base import Fitted, Model
from loglin_core.models.chains import filtering, tagger
from loglin_core.models.linear import new_scorer
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, log, starts_of
from loglin_core.support.normalization import Form, normal_form
from loglin_core.support.types import Inputs, Label, RandomState, Targets

LONGEST_SAMPLE = 100_000
FLOOR = -1e300  # stands for log 0 where that is subtracted, so that -inf stays -inf


def split_table(table: Floats) -> tuple[Floats, Floats]:
    """Return views of a table's emissions and transitions."""
    n_symbols = len(table) - table.shape[1] - 2
    return table[:n_symbols], table[n_symbols:]


def decision_totals(table: Floats, ends: bool) -> tuple[Floats, Floats]:
    """Sum each decision's outcomes: each state's emissions, and for each transition its rivals."""
    (emissions, transitions), n = split_table(table), table.shape[1]
    leaving = transitions[:n].sum(axis=1) + ends * transitions[-1]
    totals = np.vstack([np.tile(leaving[:, None], n), np.full(n, transitions[n].sum()), leaving])
    return np.einsum("ij->j", emissions), totals


@dataclass(frozen=True)
class JointScores:
    """A table of log scores, with the names of its symbols and states."""

    symbols: SymbolEncoder
    states: list[Label]
    table: Floats
    ends: bool  # whether stopping is a decision, so that all lengths share one distribution
    local: bool  # whether each decision is normalised already

    @cached_property
    def transitions(self) -> Floats:
        """The last rows of the table."""
        return split_table(self.table)[1]

    @cached_property
    def short_tagging(self) -> ShortTagging:
        """What answers calls on a few sequences."""
        reader = self.symbols.short_reader
        return ShortTagging(reader, self._scorer, None, self._kernel, self.states)

    def lattices(self, text: SymbolSequences, n_threads: int) -> tagger.Lattices:
        """Score some sequences. A symbol that has no row, and no class with one, is impossible."""
        rows, impossible = self.symbols.rows(text, warns=True), None
        if (rows < 0).any():
            impossible = np.zeros((len(rows), len(self.states)))
            impossible[rows < 0] = -np.inf
        starts, corpus = text.starts, corpus_of(rows, text.starts)
        chains = ChainBatch(
            starts,
            self.transitions,
            n_threads,
            impossible,
            self._scorer,
            corpus,
            kernel=self._kernel,
        )
        return tagger.Lattices(chains, self.states)

    def rescored(self, chains: ChainBatch) -> ChainBatch:
        """Put this table in the chains that another one over the same symbols made."""
        return replace(chains, transitions=self.transitions, scorer=self._scorer)

    @cached_property
    def dynamics(self) -> filtering.Dynamics:
        """What filtering needs. Where Z is finite, each state is weighed by all that may follow."""
        block = self.transitions.copy()
        if self.local:
            block[-1] = 0
        elif self.ends:
            with contextlib.suppress(ValueError):
                block[-1] = log(self._backward)
        return filtering.Dynamics(block, self._any_symbol, self.states)

    def log_partition(self, length: int | None) -> float:
        """Return log Z for one length, or for None over all lengths."""
        if length is None:
            return float(logsumexp(self.transitions[-2] + self._any_symbol + log(self._backward)))
        return float(self._summed_out([checks.count(length, "length")], 1).log_partition()[0])

    def log_normalizers(self, chains: ChainBatch) -> Floats:
        """Return the log Z that turns the score of each of some chains into a log probability."""
        lengths = np.diff(chains.starts)
        if self.ends:  # then the first decision is a state, and no sequence is empty
            return np.where(lengths, 0.0 if self.local else self.log_partition(None), np.inf)
        if self.local:
            return np.zeros(len(lengths))
        distinct, which = np.unique(lengths, return_inverse=True)
        log_z = self._summed_out(distinct.tolist(), chains.n_threads).log_partition()
        return np.asarray(np.maximum(log_z, FLOOR)[which])

    def sample(
        self, n: int, length: int | None, random: "np.random.Generator"
    ) -> tuple[list[list[Label]], list[list[Label]]]:
        """Draw n sequences of states, and then a symbol for each state."""
        if length is None:
            states, starts = self._walk(n, random)
        else:
            chains = self._summed_out([checks.count(length, "length")], 1)
            states, starts = chains.sample(n, random)[0].ravel(), np.arange(n + 1) * length
        emissions = np.exp(split_table(self.table)[0] - np.maximum(self._any_symbol, FLOOR))
        symbols = draw_columns(emissions.T, states, random)
        return (
            decode_symbols(symbols, starts, self.symbols.names),
            decode_symbols(states, starts, self.states),
        )

    @cached_property
    def _scorer(self) -> engine.Scorer:
        return new_scorer(FeatureIndex(*self.table.shape), self.table)

    @cached_property
    def _kernel(self) -> engine.ChainKernel:
        return engine.ChainKernel(self.transitions)

    @cached_property
    def _any_symbol(self) -> Floats:
        """Each state's emission score, summed over the symbols."""
        return np.asarray(logsumexp(split_table(self.table)[0], axis=0, n_threads=1))

    def _summed_out(self, lengths: list[int], n_threads: int) -> ChainBatch:
        """Return chains of some lengths whose symbols are summed out."""
        checks.cells(sum(lengths) * len(self.states), "sequences of this length")
        scores = np.tile(self._any_symbol, (sum(lengths), 1))
        return ChainBatch(starts_of(lengths), self.transitions, n_threads, scores)

    @cached_property
    def _backward(self) -> Floats:
        """For each state, the summed weight of all continuations of any length: b = end + A b."""
        if not self.ends:
            raise ValueError("this model is normalised for each length separately; pass `length`")
        onward, end = np.exp(self.transitions[:-2] + self._any_symbol), np.exp(self.transitions[-1])
        live = end > 0  # the states from which the end can be reached
        while not ((wider := live | (onward[:, live] > 0).any(axis=1)) == live).all():
            live = wider
        inner, sums = onward[np.ix_(live, live)], np.zeros(len(end))
        if not self.local and live.any() and np.abs(np.linalg.eigvals(inner)).max() >= 1:
            raise ValueError("the weights of all lengths have no finite sum; pass `length`")
        sums[live] = np.linalg.solve(np.eye(live.sum()) - inner, end[live])
        return sums

    def _walk(self, n: int, random: "np.random.Generator") -> tuple[Ids, Offsets]:
        """Draw n sequences of states side by side, each until it stops."""
        edge = len(self.states)  # the start as a row of `moves`, and the end as a column
        moves = self._backward * np.exp(self.transitions[:-1] + self._any_symbol)
        moves = np.column_stack([moves, np.append(np.exp(self.transitions[-1]), 0)])
        if not moves[edge].any():
            raise ValueError("no sequence of this model ever ends")
        going, states = [np.arange(n)], [np.full(n, edge, np.int32)]  # for each step
        while len(going[-1]):
            if len(going) > LONGEST_SAMPLE:
                raise ValueError(f"a sample grew past {LONGEST_SAMPLE:,} items; pass `length`")
            following = draw_columns(moves, states[-1], random)
            going.append(going[-1][following < edge])
            states.append(following[following < edge])
        sequence, state = np.concatenate(going)[n:], np.concatenate(states)[n:]
        lengths = np.bincount(sequence, minlength=n)
        return state[np.argsort(sequence, kind="stable")], starts_of(lengths)


def draw_columns(weights: Floats, rows: Ids, random: "np.random.Generator") -> Ids:
    """Draw a column for each of `rows`, in proportion to that row's weights."""
    drawn, uniform = np.empty(len(rows), np.int32), random.random(len(rows))
    for row in np.unique(rows):
        totals, members = np.cumsum(weights[row]), rows == row
        drawn[members] = np.searchsorted(totals / totals[-1], uniform[members], "right")
    return drawn


def _symbol_scores(scores: JointScores, form: Form, symbol: object) -> Floats:
    row = scores.symbols.rows(read_symbols([[symbol]], form), warns=True)[0]
    return scores.table[row : row + 1] if row >= 0 else np.full((1, len(scores.states)), -np.inf)


class _HasJointScores(Protocol):
    @property
    def joint_scores(self) -> JointScores: ...


State = TypeVar("State", bound=_HasJointScores)


class JointTagger(Model[State]):
    """A generative model of symbols and their labels, whose state has `joint_scores`."""

    normalize: str | None

    predict = tagger.predict
    predict_marginals = tagger.predict_marginals
    predict_top_k = tagger.predict_top_k
    predict_spans = tagger.predict_spans
    score = tagger.score
    chain = tagger.chain
    calibrate = tagger.calibrate
    filter = filtering.filter
    aic = filtering.aic
    bic = filtering.bic

    @property
    def classes_(self) -> list[Label]:
        """The states, in the order of the columns of marginals."""
        return list(self.state_.joint_scores.states)

    def log_joint(self, X: Inputs, y: Targets) -> Floats:
        """Return log p(x, y) for each sequence.

        Without an end decision, it is the probability among sequences of that length. An unseen
        word has the probability of its whole class.

        Parameters
        ----------
        X, y : iterables of sequences

        Returns
        -------
        ndarray
        """
        chains, states = self._lattices(X, state := self.state_)
        gold = tagger.label_sets(y, chains.starts, states)
        return chains.log_weights(gold)[0] - state.joint_scores.log_normalizers(chains)

    def log_probability(self, X: Inputs, y: "Targets | None" = None) -> Floats:
        """Return log p(x) for each sequence, or with `y` log p(y | x).

        Parameters
        ----------
        X : iterable of sequences
        y : iterable of sequences, optional

        Returns
        -------
        ndarray
        """
        if y is not None:
            return tagger.log_probability(self, X, y)
        return self._log_probability(self._lattices(X, state := self.state_).chains, state)

    def log_partition(self, length: int | None = None) -> float:
        """Return the log of the summed weight of all sequences of a length.

        Parameters
        ----------
        length : int, optional
            None means all lengths, and needs a model with an end decision.

        Returns
        -------
        float
        """
        return self.state_.joint_scores.log_partition(length)

    def sample(
        self, n: int, random_state: RandomState = None, length: int | None = None
    ) -> tuple[list[list[Label]], list[list[Label]]]:
        """Draw sequences with their labels. An unseen word appears as the name of its class.

        Parameters
        ----------
        n : int
        random_state : int or numpy Generator, optional
        length : int, optional
            None draws the lengths too, and needs a model with an end decision.

        Returns
        -------
        X, y : lists of n lists
        """
        random, scores = checks.generator(random_state), self.state_.joint_scores
        return scores.sample(checks.count(n, "n", 0, checks.MOST_CELLS), length, random)

    def stream(self) -> filtering.Stream:
        """Start filtering a sequence whose symbols come one at a time.

        Returns
        -------
        Stream
            Its `update` takes a symbol, and its `forecast` looks ahead.
        """
        scores, form = self.state_.joint_scores, normal_form(self.normalize)
        return filtering.Stream(scores.dynamics, partial(_symbol_scores, scores, form))

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, as `aic` and `bic` count them."""
        return self._n_parameters(self._require_fitted())

    def _n_parameters(self, fitted: Fitted[State]) -> int:
        raise NotImplementedError

    def _dynamics(self, state: State) -> filtering.Dynamics:
        return state.joint_scores.dynamics

    def _log_probability(self, chains: ChainBatch, state: State) -> Floats:
        return chains.log_partition() - state.joint_scores.log_normalizers(chains)

    def _lattices(self, X: object, state: State) -> tagger.Lattices:
        text = read_symbols(X, normal_form(self.normalize))
        return state.joint_scores.lattices(text, checks.threads(self.n_threads))

    def _short_call(self, X: object, state: State, marginals: bool) -> list[Any] | None:
        form, n_threads = normal_form(self.normalize), checks.threads(self.n_threads)
        return state.joint_scores.short_tagging.run(X, marginals, form, "global", n_threads)
