"""What the joint models of symbols and labels share: HMM and FeatureHMM."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from loglin_core._native import engine
from loglin_core._native.features import decode_symbols
from loglin_core.features.index import FeatureIndex
from loglin_core.features.symbols import SymbolEncoder, corpus_of, read_symbols
from loglin_core.kernels import logsumexp
from loglin_core.models.base import Model, State
from loglin_core.models.chains import tagger
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, log, starts_of
from loglin_core.support.normalization import normal_form

LONGEST_SAMPLE = 100_000


@dataclass(frozen=True)
class JointScores:
    """Log scores: a row for each symbol, then a transition block."""

    encoder: SymbolEncoder
    table: Floats
    ends: bool  # whether stopping is a decision, so that all lengths share one distribution
    local: bool  # whether each decision is normalised already

    @property
    def block(self) -> Floats:
        """The transition block."""
        return self.table[len(self.encoder) :]

    @cached_property
    def any_symbol(self) -> Floats:
        """Each label's score, summed over the symbols."""
        return np.asarray(logsumexp(self.table[: len(self.encoder)], axis=0, n_threads=1))

    @cached_property
    def _scorer(self) -> engine.Scorer:
        return engine.Scorer(FeatureIndex(*self.table.shape), self.table)

    def chains(self, rows: Ids, starts: Offsets, n_threads: int) -> ChainBatch:
        """Return the chains of symbols' numbers, among which -1 is impossible."""
        impossible = None
        if (rows < 0).any():
            impossible = np.zeros((len(rows), self.table.shape[1]))
            impossible[rows < 0] = -np.inf
        corpus = corpus_of(rows, starts)
        return ChainBatch(starts, self.block, n_threads, impossible, self._scorer, corpus)

    def blank_chains(self, lengths: Any, n_threads: int) -> ChainBatch:
        """Return chains of the given lengths whose symbols are summed out."""
        starts, n = starts_of(lengths), self.table.shape[1]
        checks.cells(int(starts[-1]) * n, "sequences of this length")
        return ChainBatch(starts, self.block, n_threads, np.tile(self.any_symbol, (starts[-1], 1)))

    @cached_property
    def endings(self) -> Floats:
        """For each label, the summed weight of all that can follow it: b = end + A b."""
        onward, end = np.exp(self.block[:-2] + self.any_symbol), np.exp(self.block[-1])
        live = end > 0  # labels from which the end can be reached
        while not ((wider := live | (onward[:, live] > 0).any(axis=1)) == live).all():
            live = wider
        inner, sums = onward[np.ix_(live, live)], np.zeros(len(end))
        if not self.local and live.any() and np.abs(np.linalg.eigvals(inner)).max() >= 1:
            raise ValueError("the weights of all lengths have no finite sum; give `length`")
        sums[live] = np.linalg.solve(np.eye(live.sum()) - inner, end[live])
        return sums


def condition_totals(table: Floats, ends: bool) -> tuple[Floats, Floats]:
    """Return the sums over each decision: for the symbols' rows, and for the transition block."""
    n = table.shape[1]
    block = table[-n - 2 :]
    leaving = block[:n].sum(axis=1) + ends * block[-1]
    totals = np.vstack([np.tile(leaving[:, None], n), np.full(n, block[n].sum()), leaving])
    return np.einsum("ij->j", table[: -n - 2]), totals


class JointTagger(Model[State]):
    """A subclass gives its scores."""

    predict = tagger.predict
    score = tagger.score
    chain = tagger.chain
    predict_marginals = tagger.predict_marginals
    predict_top_k = tagger.predict_top_k
    predict_spans = tagger.predict_spans

    @property
    def classes_(self) -> list[Any]:
        """The states, in the order of the columns of marginals."""
        raise NotImplementedError

    def log_joint(self, X: Iterable[Any], y: Iterable[Any]) -> Floats:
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
        chains = self._chains(X)
        gold = tagger.label_sets(y, chains.starts, self.classes_)
        return chains.log_weights(gold)[0] - self._log_normalizers(chains)

    def log_probability(self, X: Iterable[Any], y: Iterable[Any] | None = None) -> Floats:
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
        chains = self._chains(X)
        return chains.log_partition() - self._log_normalizers(chains)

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
        if length is None:
            scores = self._with_ends()
            return float(logsumexp(scores.block[-2] + scores.any_symbol + log(scores.endings)))
        chains = self._scores().blank_chains([checks.count(length, "length")], 1)
        return float(chains.log_partition()[0])

    def sample(
        self, n: int, random_state: Any = None, length: int | None = None
    ) -> tuple[list[list[Any]], list[list[Any]]]:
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
        random, scores = checks.generator(random_state), self._scores()
        n = checks.count(n, "n", 0, checks.MOST_CELLS)
        if length is None:
            labels, starts = _walk(self._with_ends(), n, random)
        else:
            chains = scores.blank_chains([checks.count(length, "length")], 1)
            labels, starts = chains.sample(n, random)[0].ravel(), np.arange(n + 1) * length
        emissions = scores.table[: len(scores.encoder)].T
        drawn = _draw(
            np.exp(emissions - np.maximum(scores.any_symbol, -1e300)[:, None]), labels, random
        )
        return (
            decode_symbols(drawn, starts, scores.encoder.names),
            decode_symbols(labels, starts, self.classes_),
        )

    def _scores(self) -> JointScores:
        raise NotImplementedError

    def _with_ends(self) -> JointScores:
        if not self._scores().ends:
            raise ValueError("this model is normalised for each length apart, so give `length`")
        return self._scores()

    def _lattices(self, X: object) -> tagger.Lattices:
        return tagger.Lattices(self._chains(X), self.classes_)

    def _chains(self, X: Any) -> ChainBatch:
        scores, text = self._scores(), read_symbols(X, normal_form(self.normalize))
        rows = scores.encoder.rows(text, warns=True)
        return scores.chains(rows, text.starts, checks.threads(self.n_threads))

    def _log_normalizers(self, chains: ChainBatch) -> Floats:
        scores, lengths = self._scores(), np.diff(chains.starts)
        if scores.ends:  # then the first decision is a label, and no sequence is empty
            return np.where(lengths, 0.0 if scores.local else self.log_partition(), np.inf)
        if scores.local:
            return np.zeros(len(lengths))
        distinct, which = np.unique(lengths, return_inverse=True)
        blank = scores.blank_chains(distinct, chains.n_threads)
        return np.asarray(np.maximum(blank.log_partition(), -1e300)[which])


def _draw(weights: Floats, rows: Any, random: "np.random.Generator") -> Ids:
    """Draw a column for each of `rows`, in proportion to that row's weights."""
    drawn, uniform = np.empty(len(rows), np.int32), random.random(len(rows))
    for row in np.unique(rows):
        totals, own = np.cumsum(weights[row]), rows == row
        drawn[own] = np.searchsorted(totals / totals[-1], uniform[own], "right")
    return drawn


def _walk(scores: JointScores, n: int, random: "np.random.Generator") -> tuple[Ids, Offsets]:
    """Draw n label sequences side by side, each until it stops."""
    size = scores.table.shape[1]
    # From each label and from the start: to each label, or to the end.
    moves = np.exp(scores.block[:-1] + scores.any_symbol) * scores.endings
    moves = np.column_stack([moves, np.append(np.exp(scores.block[-1]), 0)])
    if not moves[size].any():
        raise ValueError("no sequence of this model ever ends")
    owners, labels = [np.arange(n)], [np.full(n, size, np.int32)]
    while len(owners[-1]):
        if len(owners) > LONGEST_SAMPLE:
            raise ValueError(f"a sample grew past {LONGEST_SAMPLE:,} items; give `length`")
        following = _draw(moves, labels[-1], random)
        owners.append(owners[-1][following < size])
        labels.append(following[following < size])
    owner, label = np.concatenate(owners)[n:], np.concatenate(labels)[n:]
    return label[np.argsort(owner, kind="stable")], starts_of(np.bincount(owner, minlength=n))
