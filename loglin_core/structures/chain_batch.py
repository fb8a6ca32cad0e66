"""Chains in the flat form that the kernel takes. `Chain` and every tagger go through this."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from loglin_core._native import engine
from loglin_core.features.corpus import Corpus
from loglin_core.features.labels import LabelSets
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, split
from loglin_core.support.types import RandomState

MOST_LABELS = 20_000
MOST_PATHS = 10_000_000


@dataclass(frozen=True)
class ChainBatch:
    """Sequences whose positions lie end to end, with the scores of their labels and transitions.

    Label scores are `scores` plus what `scorer` makes of `corpus`; either may be missing. The
    `edge_` fields optionally add to the transitions in the same way. They hold a row of L * L for
    the step into each position, which is ignored at a sequence's first position.
    """

    starts: Offsets
    transitions: Floats  # (L + 2, L): the matrix, then the start scores, then the end scores
    n_threads: int
    scores: Floats | None = None
    scorer: engine.Scorer | None = None
    corpus: Corpus | None = None
    normalization: str = "global"
    allowed: LabelSets | None = None
    edge_scores: Floats | None = None
    edge_scorer: engine.Scorer | None = None
    edge_corpus: Corpus | None = None
    kernel: engine.ChainKernel | None = None  # `transitions` as prepared, and any second order
    temperature: float = 1.0  # divides the scores of whole paths

    @property
    def shape(self) -> tuple[int, int]:
        """The number of positions, and of labels."""
        return int(self.starts[-1]), self.transitions.shape[1]

    @property
    def n_labels(self) -> int:
        """The number of labels in arguments and results."""
        return self.shape[1]

    def scored(self) -> Self:
        """Return the chains with their scores computed, unless a second order needs the corpus."""
        if self.kernel is not None and self.kernel.second_order is not None:
            return self
        scores, edges = (
            np.zeros(self.shape) if self.scores is None else self.scores,
            self.edge_scores,
        )
        if self.scorer is not None:
            scores = scores + self.scorer.scores(self.corpus, self.n_threads)
        if self.edge_scorer is not None:
            edges = self.edge_scorer.scores(self.edge_corpus, self.n_threads)
        bare = replace(self, scorer=None, corpus=None, edge_scorer=None, edge_corpus=None)
        return replace(bare, scores=scores, edge_scores=edges, kernel=None)

    def allowing(self, allowed: LabelSets) -> Self:
        """Keep only the paths through the allowed labels."""
        return replace(self, allowed=allowed)

    @property
    def has_edges(self) -> bool:
        """Whether each position has a separate transition matrix."""
        return self.edge_scores is not None or self.edge_scorer is not None

    def log_partition(self) -> Floats:
        """Return log Z for each chain."""
        return engine.run_chains(self)

    def entropy(self) -> Floats:
        """Return the entropy of each chain."""
        entropy = np.empty(len(self.starts) - 1)
        _possible(engine.run_chains(self, entropy=entropy))
        return entropy

    def marginals(self) -> Floats:
        """Return the (positions, labels) marginals."""
        marginals = np.empty(self.shape)
        _possible(engine.run_chains(self, marginals=marginals))
        return marginals

    def transition_counts(self) -> Floats:
        """Return the expected counts, shaped like `transitions` and summed over the chains."""
        counts = np.empty(self.transitions.shape)
        _possible(engine.run_chains(self, transition_counts=counts))
        return counts

    def edge_marginals(self) -> Floats:
        """Return the (positions, L, L) probabilities of the step into each position."""
        n, n_labels = self.shape
        marginals = np.empty((n, n_labels, n_labels))
        _possible(engine.run_chains(self, edge_marginals=marginals))
        return marginals

    def best(self) -> Ids:
        """Return the labels of the best paths, end to end."""
        best = np.empty(self.shape[0], np.int32)
        _possible(engine.run_chains(self, best=best))
        return best

    def best_with_spans(self, types: Ids, continues: Floats) -> tuple[Ids, Floats]:
        """Return `best`, and at the first position of each of its spans that span's probability."""
        best, probabilities = np.empty(self.shape[0], np.int32), np.empty(self.shape[0])
        _possible(engine.run_chains(self, best=best, spans=(types, continues, probabilities)))
        return best, np.minimum(probabilities, 1)

    def log_weights(self, labels: LabelSets) -> tuple[Floats, Floats]:
        """Return the log of the total weight of the paths that agree with the labels, and log Z."""
        agreeing = np.full(len(self.starts) - 1, -np.inf)
        return agreeing, engine.run_chains(self, given=labels, given_log_z=agreeing)

    def log_probability(self, labels: LabelSets) -> Floats:
        """Return the log probability of all paths that agree with the labels."""
        agreeing, log_z = self.log_weights(labels)
        return np.minimum(agreeing - _possible(log_z), 0)

    def sample(self, n: int, random_state: RandomState) -> list[Ids]:
        """Return an (n, length) array of labels for each chain."""
        n = checks.count(n, "n", 0, checks.MOST_CELLS)
        samples = np.empty(checks.cells(n * self.shape[0], "the samples"), np.int32)
        _possible(
            engine.run_chains(self, samples=samples, n_samples=n, seed=checks.seed(random_state))
        )
        return [
            block.reshape(n, length)
            for block, length in zip(split(samples, n * self.starts), self._lengths(), strict=True)
        ]

    def top_k(self, k: int) -> list[list[tuple[Ids, float]]]:
        """Return up to k (labels, log probability) pairs for each chain, best first."""
        k = checks.count(k, "k")
        found = [min(k, self.shape[1] ** min(length, 64)) for length in self._lengths()]
        checks.count(max(found, default=1), "k", 1, MOST_PATHS)
        checks.cells(int(np.dot(found, self._lengths())), f"the {k} best paths")
        top: list[tuple[Ids, list[float]]] = []
        _possible(engine.run_chains(self, top=top, k=max(found, default=1)))
        # Paths are ranked by differences of scores, so ties may differ in their last bits.
        values = (np.minimum.accumulate(np.minimum(scores, 0)).tolist() for _, scores in top)
        return [
            list(zip(paths.reshape(len(log_ps), length), log_ps, strict=True))
            for (paths, _), log_ps, length in zip(top, values, self._lengths(), strict=True)
        ]

    def _lengths(self) -> list[int]:
        lengths: list[int] = np.diff(self.starts).tolist()
        return lengths


@dataclass(frozen=True, kw_only=True)
class MergedBatch(ChainBatch):
    """Chains over finer labels than those of the arguments and results.

    Label k of a chain stands for label `numbers[k]`. The transitions must leave only one path of
    the finer labels for each path of the others.
    """

    numbers: Ids

    @property
    def n_labels(self) -> int:
        return int(self.numbers.max()) + 1

    def allowing(self, allowed: LabelSets) -> Self:
        return super().allowing(allowed.spread(self.numbers))

    def marginals(self) -> Floats:
        return self._merged(super().marginals(), 1)

    def transition_counts(self) -> Floats:
        counts = self._merged(super().transition_counts(), 1)
        return np.vstack([self._merged(counts[:-2], 0), counts[-2:]])

    def edge_marginals(self) -> Floats:
        return self._merged(self._merged(super().edge_marginals(), 2), 1)

    def best(self) -> Ids:
        return self.numbers[super().best()]

    def best_with_spans(self, types: Ids, continues: Floats) -> tuple[Ids, Floats]:
        k = self.numbers
        best, probabilities = super().best_with_spans(types[k], continues[np.ix_(k, k)])
        return k[best], probabilities

    def log_weights(self, labels: LabelSets) -> tuple[Floats, Floats]:
        return super().log_weights(labels.spread(self.numbers))

    def sample(self, n: int, random_state: RandomState) -> list[Ids]:
        return [self.numbers[paths] for paths in super().sample(n, random_state)]

    def top_k(self, k: int) -> list[list[tuple[Ids, float]]]:
        return [[(self.numbers[path], value) for path, value in top] for top in super().top_k(k)]

    def _merged(self, table: Floats, axis: int) -> Floats:
        order = np.argsort(self.numbers, kind="stable")
        firsts = np.searchsorted(self.numbers[order], np.arange(self.n_labels))
        return np.add.reduceat(table.take(order, axis), firsts, axis)


def _possible(log_z: Floats) -> Floats:
    if not (log_z > -np.inf).all():
        raise ValueError(
            f"sequence {np.argmin(log_z > -np.inf)} has no possible labelling: "
            "every path is ruled out by a score of -inf, a constraint or the allowed labels"
        )
    return log_z
