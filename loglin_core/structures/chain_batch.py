"""Chains in the flat form that the kernel takes. `Chain` and every tagger go through this."""

from dataclasses import dataclass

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
    kernel: engine.ChainKernel | None = None  # `transitions`, if they are prepared already

    @property
    def shape(self) -> tuple[int, int]:
        """The number of positions, and of labels."""
        return int(self.starts[-1]), self.transitions.shape[1]

    def label_scores(self) -> Floats:
        """Return the (positions, labels) scores, before any normalisation."""
        scores = np.zeros(self.shape) if self.scores is None else self.scores.copy()
        if self.scorer is not None:
            scores += self.scorer.scores(self.corpus, self.n_threads)
        return scores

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

    def log_weights_and_counts(self, labels: LabelSets) -> tuple[Floats, Floats, Floats, Floats]:
        """Return `log_weights`, `marginals` and `transition_counts` from one pass.

        The marginals of an impossible chain are 0.
        """
        agreeing = np.full(len(self.starts) - 1, -np.inf)
        marginals, counts = np.zeros(self.shape), np.empty(self.transitions.shape)
        log_z = engine.run_chains(
            self, marginals=marginals, transition_counts=counts, given=labels, given_log_z=agreeing
        )
        return agreeing, log_z, marginals, counts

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


def _possible(log_z: Floats) -> Floats:
    if not (log_z > -np.inf).all():
        raise ValueError(
            f"sequence {np.argmin(log_z > -np.inf)} has no possible labelling: "
            "every path is ruled out by a score of -inf, a constraint or the allowed labels"
        )
    return log_z
