"""The derivatives of a batch of chains in all their scores, in numpy.

Expected counts are the gradient of log Z. The gradient of any expectation is a product with the
Hessian of log Z, and the entropy, log Z less the expected score, is the case along the scores.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from loglin_core._native import engine
from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import LabelSets
from loglin_core.models.chains.constraints import steps
from loglin_core.problems import ChainProblem, FeatureBlock, SecondOrderProblem
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.structures.second_order import (
    LabelContexts,
    SecondOrder,
    all_trigrams,
    trigram_index,
)
from loglin_core.support.arrays import Floats, Ids, Offsets, starts_of

_LEAST = -1e100  # stands for -inf among weights, which must be finite


class Parts(NamedTuple):
    """A number for each score of a batch."""

    rows: Floats  # real tokens x L
    block: Floats  # L + 2 rows as in `ChainBatch.transitions`, and then L * L of any trigrams
    edges: Floats  # real tokens x L * L, or no columns where all steps share the transitions


@dataclass(frozen=True, eq=False)
class ScoredChains:
    """Chains with their scores."""

    scores: Parts
    batch: ChainBatch
    lengths: Offsets

    @classmethod
    def of(cls, scores: Parts, lengths: Offsets, n_threads: int) -> "ScoredChains":
        """Arrange scores that have been checked for the kernel."""
        n = scores.rows.shape[1]
        block, trigrams, kernel = scores.block[: n + 2], scores.block[n + 2 :].ravel(), None
        if len(trigrams):
            kernel = engine.ChainKernel(block, SecondOrder(_all_triples(n), [trigrams]))
        edges = scores.edges if scores.edges.shape[1] else None
        batch = ChainBatch(
            starts_of(lengths), block, n_threads, scores.rows, edge_scores=edges, kernel=kernel
        )
        return cls(scores, batch, lengths)

    def zeros(self) -> Parts:
        """Return a 0 for each score."""
        return Parts(*(np.zeros(part.shape) for part in self.scores))

    def expect(self) -> tuple[Floats, Parts]:
        """Return each log Z, and the expected counts, which are 0 for an impossible chain."""
        counts = self.zeros()
        edges = counts.edges if self.batch.has_edges else None
        return self._run(self.batch, counts.block, counts.rows, edges), counts

    def weigh(self, counts: Parts, weights: Floats, with_block: bool) -> Parts:
        """Multiply each chain's expected counts by its weight."""
        by_token = np.repeat(weights, self.lengths)
        rows, edges = counts.rows * by_token[:, None], counts.edges * by_token[:, None]
        if not with_block or not np.isfinite(weights).all() or (weights == weights[:1]).all():
            return Parts(rows, counts.block * (weights.mean() if len(weights) else 0), edges)
        block, starts = np.zeros(counts.block.shape), self.batch.starts
        if self.batch.has_edges:
            block[-2] = rows[starts[:-1][self.lengths > 0]].sum(axis=0)
            block[-1] = rows[starts[1:][self.lengths > 0] - 1].sum(axis=0)
            return Parts(rows, block, edges)
        # The kernel sums its counts over the batch, so each distinct weight needs a separate call.
        kernel = self.batch.kernel or engine.ChainKernel(self.batch.transitions)
        some = np.empty(block.shape)
        for weight in np.unique(weights[weights != 0]):
            starts, scores = starts_of(self.lengths[weights == weight]), self.scores.rows
            part = replace(
                self.batch, starts=starts, scores=scores[by_token == weight], kernel=kernel
            )
            self._run(part, some)
            block += weight * some
        return Parts(rows, block, edges)

    def cells(self, labels: Ids) -> list[tuple[Offsets, Offsets]]:
        """Return for each of the `Parts` the flat cells that some labels use, and their chains."""
        n, starts = self.scores.rows.shape[1], self.batch.starts
        chains, tokens = (
            np.repeat(np.arange(len(self.lengths)), self.lengths),
            np.arange(starts[-1]),
        )
        rows, columns, places = steps(labels, starts, n)
        block, edges = rows.astype(np.int64) * n + columns, tokens[:0]
        if self.batch.has_edges:
            edges = tokens[tokens > starts[chains]]
        if len(self.scores.block) > n + 2:
            ends = tokens[tokens >= starts[chains] + 2]
            triples = np.ravel_multi_index([labels[ends - k] for k in (2, 1, 0)], (n,) * 3)
            block, places = np.append(block, (n + 2) * n + triples), np.append(places, ends)
        return [
            (tokens * n + labels, chains),
            (block, chains[places]),
            ((edges * n + labels[edges - 1]) * n + labels[edges], chains[edges]),
        ]

    def entropy_gradient(self, weights: Floats) -> Parts:
        """Return the gradient of a weighted sum of the entropies."""
        rows, block, edges = self.scores
        # A constant in a row changes nothing, and would cost digits.
        rows, edges = (x - x.max(axis=1, initial=_LEAST, keepdims=True) for x in (rows, edges))
        direction = Parts(*(np.where(x > _LEAST, -x, 0) for x in (rows, block, edges)))
        total = self.zeros()
        for sign in (1, -1):  # the weights of examples cannot be negative
            if not (sign * weights <= 0).all():
                product = self.hessian_product(direction, np.maximum(sign * weights, 0))
                total = Parts(*(a + sign * b for a, b in zip(total, product, strict=True)))
        return total

    def hessian_product(self, direction: Parts, weights: Floats | None = None) -> Parts:
        """Multiply the Hessian of a weighted sum of the log Z by a change of the scores.

        The scores are the weights of a CRF in which each token has an attribute to itself. Its
        Hessian does not depend on the labels.
        """
        (n_tokens, n), batch = self.scores.rows.shape, self.batch
        weights = (np.ones(len(self.lengths)) if weights is None else weights)[self.lengths > 0]
        vector = np.concatenate([part.ravel() for part in direction])
        scale, top = float(np.abs(vector).max()), float(weights.max(initial=0))
        if not 0 < scale * top < np.inf:
            return Parts(*(np.full(x.shape, scale * top and np.nan) for x in direction))
        corpus = Corpus(np.arange(n_tokens + 1), np.arange(n_tokens, dtype=np.int32))
        blocks = [
            FeatureBlock(FeatureIndex(n_tokens, n), corpus),
            FeatureBlock(FeatureIndex(n + 2, n)),
        ]
        kind: Callable[..., ChainProblem] = ChainProblem
        later = np.append(self.scores.block[n + 2 :], np.maximum(self.scores.edges, _LEAST))
        if batch.has_edges:
            blocks.append(FeatureBlock(FeatureIndex(n_tokens, n * n), corpus))
        elif len(later):
            kind = partial(SecondOrderProblem, contexts=_all_triples(n))
            blocks.append(FeatureBlock(FeatureIndex(1, len(later))))
        problem = kind(
            tuple(blocks),
            weights / top,
            np.unique(batch.starts),
            gold=LabelSets.of_codes(np.zeros(n_tokens, np.int32), n),
            fixed_scores=batch.scores,
            constraints=batch.transitions,
        )
        point = np.append(np.zeros(len(vector) - len(later)), later)
        objective = Likelihood(problem, 0.0, 0.0, batch.n_threads)
        product = scale * top * objective.apply_hessian(point, vector / scale)
        pieces = np.split(product, np.cumsum([part.size for part in direction[:2]]))
        return Parts(*(x.reshape(part.shape) for x, part in zip(pieces, direction, strict=True)))

    @staticmethod
    def _run(
        batch: ChainBatch, block: Floats, rows: Floats | None = None, edges: Floats | None = None
    ) -> Floats:
        n = batch.n_labels
        return engine.run_chains(
            batch,
            marginals=rows,
            edge_marginals=edges,
            transition_counts=block[: n + 2],
            trigram_counts=block[n + 2 :] if len(block) > n + 2 else None,
        )


@cache
def _all_triples(n_labels: int) -> LabelContexts:
    return LabelContexts(trigram_index(all_trigrams(n_labels + 1, False), n_labels + 1))
