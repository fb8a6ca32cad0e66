"""One shard of a tagger's training data, from reading it to a problem for the kernel."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from loglin_core._native.features import count_pairs
from loglin_core.features.corpus import Corpus
from loglin_core.features.detect import encoder_for
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.features.index import FeatureIndex, PairCounts
from loglin_core.features.labels import ANY, LabelSequences, LabelSets
from loglin_core.features.stream import Stream
from loglin_core.models.chains.constraints import check_gold
from loglin_core.models.chains.span_coding import Places, SpanCoding, count_places
from loglin_core.models.chains.weights import ChainWeights
from loglin_core.problems import ChainProblem, SecondOrderProblem
from loglin_core.sharding.shards import Part
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, SparseCounts, position
from loglin_core.support.types import Label


class Examples(NamedTuple):
    """Weighted sequences, whose labels have no numbers until all shards have been read."""

    encoder: Encoder
    corpus: Corpus
    y: LabelSequences
    weights: Floats
    n_threads: int

    @classmethod
    def read(cls, options: ReadOptions, part: Part, encoder: Encoder | None, grow: bool) -> Self:
        """Read the arguments of `fit`, with a new encoder if none is given."""
        options, new_encoder = options._replace(grow=grow), partial(encoder_for, nested=True)
        if isinstance(part.X, Stream):
            encoder, corpus, y = part.X.read(encoder, new_encoder, options, LabelSequences)
        else:
            encoder, X = new_encoder(part.X) if encoder is None else (encoder, part.X)
            corpus = encoder.read(X, options)
            y = part.y if isinstance(part.y, LabelSequences) else LabelSequences(part.y)
        y.check_lengths(corpus.bounds)
        lengths = np.diff(corpus.bounds)
        if not corpus.n_rows:
            raise ValueError(
                f"there is nothing to train on: X has {len(lengths)} sequences, no items"
            )
        weights = checks.sample_weights(part.sample_weight, len(lengths))
        if not weights[lengths > 0].any():
            raise ValueError("every sequence that has items has a sample_weight of zero")
        return cls(encoder, corpus, y, weights, options.n_threads)

    def named_labels(self) -> set[Label]:
        """Return the labels that occur, alone or in sets."""
        return set(self.y.labels())

    def require_labels(self, labels: list[Label], model: str) -> None:
        """Refuse hidden labels and sets of labels."""
        for row in np.flatnonzero(self.y.against(labels).codes < 0)[:1]:
            raise ValueError(
                f"{position(row, self.corpus.starts)}: {model} needs every label; "
                "CRF and MEMM take hidden ones"
            )

    def count_places(self, labels: list[Label]) -> Places:
        """Count how often each label stands at each place in a span."""
        return count_places(self.y, labels)

    def recoded(self, spans: SpanCoding) -> Self:
        """Return the examples in the inner labels of a coding of spans."""
        return self._replace(y=spans.recode(self.y))

    def count_pairs(
        self, labels: list[Label], pairs: str, min_count: int, columns: FeatureIndex | None
    ) -> PairCounts | None:
        """Count what `FeatureIndex.choose` needs."""
        n, gold = len(self.encoder), self.y.against(labels)
        rows = self._counted_rows()
        return FeatureIndex.count(
            pairs, min_count, self.corpus, n, gold, rows, self.n_threads, columns
        )

    def count_transitions(self, labels: list[Label]) -> Floats:
        """Count the pairs of labels that stand side by side, alone or in sets."""
        n, gold = len(labels), self.y.against(labels)
        rows = self._labelled_steps(gold)
        before, after = gold.codes[rows - 1], gold.codes[rows]
        known = (before >= 0) & (after >= 0)
        counts = np.bincount(before[known] * n + after[known], minlength=n * n).reshape(n, n)
        sets = [replace(gold, codes=codes[~known]).members() * 1.0 for codes in (before, after)]
        return np.asarray(counts + sets[0].T @ sets[1])

    def count_trigrams(self, labels: list[Label], symbols: Ids, boundaries: bool) -> SparseCounts:
        """Count the triples of known labels, by the keys of `trigram_index`.

        `symbols` has a number for each label, and then the boundary's.
        """
        codes, starts, n = self.y.against(labels).codes, self.corpus.bounds, int(symbols[-1]) + 1
        known = np.where((codes >= 0) & self._counted_rows(), symbols[np.maximum(codes, 0)], -1)
        text = np.insert(known.astype(np.int64), starts, n - 1 if boundaries else -1)
        h, i, j = text[:-2], text[1:-1], text[2:]
        keys = ((h * n + i) * n + j)[(h >= 0) & (i >= 0) & (j >= 0) & (i < n - 1)]
        return SparseCounts.of(keys, np.ones(len(keys)))

    def count_edges(self, labels: list[Label], pairs: str, min_count: int) -> PairCounts | None:
        """Count as `count_pairs` does, with pairs of adjacent labels in place of labels."""
        n, n_labels, gold = len(self.encoder), len(labels), self.y.against(labels)
        if pairs == "all":
            return FeatureIndex.count(pairs, min_count, self.corpus, n, gold, self._steps())
        rows = self._labelled_steps(gold).astype(np.int32)
        steps = np.stack([gold.codes[rows - 1], gold.codes[rows]], axis=1)
        _, firsts, groups = np.unique(steps.view(np.int64).ravel(), True, True)
        grouped = np.split(rows[np.argsort(groups)], np.cumsum(np.bincount(groups)))
        before, after = (replace(gold, codes=codes).members() for codes in steps[firsts].T)
        by_column = defaultdict(list)  # sets of labels put their rows in several columns
        for k in range(len(firsts)):
            for i, j in product(np.flatnonzero(before[k]), np.flatnonzero(after[k])):
                by_column[i * n_labels + j].append(grouped[k])
        columns = np.array(sorted(by_column), np.int32)
        listed = [np.concatenate(by_column[column]) for column in columns]
        offsets, found, counts = count_pairs(self.corpus, n, listed, self.n_threads)
        return PairCounts(FeatureIndex(n, n_labels**2, offsets, columns[found]), counts)

    def problem(self, state: ChainWeights, kept: Flags | None, normalization: str) -> ChainProblem:
        """Return the problem of training a state, which has only the `kept` attributes."""
        corpus = self.corpus if kept is None else self.corpus.keeping(kept)
        gold = self.y.against(state.labels)
        fixed = ChainBatch(corpus.bounds, state.mask("transitions"), 1, state.fixed_scores(corpus))
        check_gold(fixed, gold, state.labels)
        contexts = state.contexts
        return (
            ChainProblem if contexts is None else partial(SecondOrderProblem, contexts=contexts)
        )(
            state.feature_blocks(attributes=corpus),
            self.weights[np.diff(corpus.bounds) > 0],  # the kernel takes no empty sequences
            np.unique(corpus.bounds),
            gold=gold,
            fixed_scores=fixed.scores,
            constraints=fixed.transitions,
            normalization=normalization,
            label_columns=state.label_columns,
        )

    def _counted_rows(self) -> Flags:
        return np.repeat(self.weights > 0, np.diff(self.corpus.bounds))

    def _steps(self) -> Flags:
        """Mark the counted rows that follow another row of their sequence."""
        follows, starts = self._counted_rows(), self.corpus.bounds
        follows[starts[starts < len(follows)]] = False
        return follows

    def _labelled_steps(self, gold: LabelSets) -> Offsets:
        """Return those of the `_steps` at which neither label is hidden."""
        return np.flatnonzero(self._steps() & (gold.codes != ANY) & (np.roll(gold.codes, 1) != ANY))
