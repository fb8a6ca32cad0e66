"""The derivatives of charts under a grammar in their span scores, in numpy.

The chart kernel gives log Z, the entropy and the marginals. Products with the Hessian of log Z are
central differences of the marginals, as for the `Objective` of a `TreeCRF`.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from loglin_core.formats import nltk_grammar
from loglin_core.models.grammars.parser import Parser
from loglin_core.models.grammars.tree_weights import TreeWeights
from loglin_core.structures.chart_batch import ChartBatch, WeightedGrammar
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Offsets, log
from loglin_core.support.normalization import Form, normal_form
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import as_sentences, as_trees

_STEP = 1e-5  # at which the errors of rounding and of truncation are both near 1e-10


def read_grammar(grammar: object) -> tuple[WeightedGrammar, Form]:
    """Return the weights of a model or of a text, and the form in which words are looked up."""
    if isinstance(grammar, str):
        rules, weights, form = nltk_grammar.read(grammar)
        return WeightedGrammar(rules, log(weights)), form
    if not isinstance(grammar, Parser):
        raise TypeError(f"grammar must be a PCFG, a TreeCRF or a text, found {grammar!r:.60}")
    return grammar.state_.weighted, normal_form(grammar.normalize)


class GrammarCharts:
    """A chart for each sentence, with the methods of the kernel's `SpanCharts`."""

    def __init__(
        self, scores: np.ndarray, real: Flags, grammar: object, words: list[list[str]]
    ) -> None:
        self._weighted, self._form = read_grammar(grammar)
        self.labels = list(self._weighted.grammar.labels)
        if scores.shape[3] != len(self.labels):
            raise ValueError(
                f"scores must have a last axis of {len(self.labels)}, for the grammar's labels, "
                f"{self.labels!r:.200}; found {scores.shape[3]}"
            )
        self._words, self._shape, self._kind = as_sentences(words), scores.shape, scores.dtype
        # For each sentence: the starts and the ends of its spans, among its words and in the batch.
        self._spans, self._places, self._tables = [], [], list[Floats]()
        for b, positions in enumerate(map(np.flatnonzero, real)):
            starts, ends = np.triu_indices(len(positions) + 1, 1)
            self._spans.append((starts, ends))
            self._places.append((b, positions[starts], positions[ends - 1] + 1))
            self._tables.append(self._table(b, scores))
        self.log_z = np.array(
            [
                self._batch(b).log_partition()[0] if table.max() <= 1e100 else np.nan
                for b, table in enumerate(self._tables)
            ]
        )

    def why_no_parse(self, b: int) -> str:
        """Explain, as far as is known, why a sentence has no tree."""
        return self._batch(b).why_no_parse(0)

    def entropy(self) -> Floats:
        """Return each sentence's entropy."""
        entropy = np.zeros(len(self._tables))
        for b in range(len(entropy)):
            self._batch(b).log_partition(entropy=entropy[b : b + 1])
        return entropy

    def gradient(
        self,
        weights: Floats,
        entropy_weights: Floats | None = None,
        direction: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the gradient of weights . log Z + entropy_weights . H + direction . marginals."""
        result = np.zeros(self._shape, self._kind)
        for b in np.flatnonzero(self.log_z > -np.inf).tolist():
            table = self._tables[b]
            p = self._marginals(b, table)
            total = weights[b] * p
            if entropy_weights is not None:  # along all scores, those of the rules too
                lower, upper = (self._marginals(b, k * table, w) for k, w in self._scaled)
                total += entropy_weights[b] * (lower - upper) / (2 * _STEP)
            if direction is not None:
                along = np.where(p.astype(self._kind) > 0, self._table(b, direction), 0)
                scale = np.abs(along).max()
                if 0 < scale < np.inf:
                    lower, upper = (
                        self._marginals(b, table + k * along / scale) for k in (-_STEP, _STEP)
                    )
                    total += scale * (upper - lower) / (2 * _STEP)
                elif scale != 0:
                    total += np.nan
            result[self._places[b]] = total[self._spans[b]]
        return result

    def best(self) -> list[Tree]:
        """Return each sentence's best tree."""
        return [tree for b in range(len(self._tables)) for tree in self._batch(b).best() if tree]

    def sample(self, n: int, seed: int) -> list[list[Tree]]:
        """Return n lists of a tree for each sentence."""
        checks.cells(50 * n * sum(map(len, self._words)), "the samples")
        forests = [
            self._batch(b).run(log_z=np.empty(1), decoding="sample", n_trees=n, seed=seed + b)[0][0]
            for b in range(len(self._tables))
        ]
        return [[forest[k] for forest in forests] for k in range(n)]

    def log_probability(self, trees: Iterable[Tree]) -> tuple[Floats, list[Offsets]]:
        """Return the log probability of a tree for each sentence, and its nodes' flat cells."""
        listed, grammar = as_trees(trees), self._weighted.grammar
        if len(listed) != len(self._words):
            raise ValueError(f"there are {len(self._words)} sentences, but {len(listed)} trees")
        values, cells = np.empty(len(listed)), []
        for b, tree in enumerate(listed):
            try:
                score = self._batch(b).scores([tree])[0]
            except ValueError as error:
                raise ValueError(f"item {b}: {str(error).removeprefix('item 0: ')}") from None
            values[b] = min(score - self.log_z[b], 0) if score > -np.inf else score
            nodes = Derivations([(b, tree)], grammar.markov, self._form).nodes(grammar)[1]
            symbols, _, starts, ends = nodes[grammar.label_ids[nodes[:, 0]] >= 0].T
            places = np.zeros(self._tables[b].shape[:2], np.int64)
            places[self._spans[b]] = np.ravel_multi_index(self._places[b], self._shape[:3])
            cells.append(places[starts, ends] * len(self.labels) + grammar.label_ids[symbols])
        return values, cells

    @cached_property
    def _scaled(self) -> list[tuple[float, WeightedGrammar]]:
        """The grammar with all its scores a little smaller, and a little larger."""
        weighted, factors = self._weighted, (1 - _STEP, 1 + _STEP)
        if isinstance(state := weighted.features, TreeWeights):
            return [(k, state.with_weights(k * state.weights).weighted) for k in factors]
        return [(k, replace(weighted, scores=k * weighted.scores)) for k in factors]

    def _table(self, b: int, padded: np.ndarray) -> Floats:
        side = len(self._words[b]) + 1
        table = np.zeros((side, side, len(self.labels)))
        table[self._spans[b]] = padded[self._places[b]]
        return table

    def _batch(
        self, b: int, table: Floats | None = None, weighted: WeightedGrammar | None = None
    ) -> ChartBatch:
        batch = ChartBatch(weighted or self._weighted, self._words[b : b + 1], 1, self._form)
        batch.span_scores, batch.items = self._tables[b] if table is None else table, [b]
        return batch

    def _marginals(self, b: int, table: Floats, weighted: WeightedGrammar | None = None) -> Floats:
        self._batch(b, table, weighted).log_partition(marginals=(p := np.zeros(table.shape)))
        return p
