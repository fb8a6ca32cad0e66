"""The verbs that every model of trees has."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from loglin_core.metrics.brackets import compare_trees
from loglin_core.metrics.report import Report
from loglin_core.structures.chart import DECODERS, MOST_TREES, Chart
from loglin_core.structures.chart_batch import ChartBatch, WeightedGrammar, sentences_of
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.normalization import normal_form
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import trees_of


class Parser:
    """A subclass gives its weighted grammar. A tree may stand for its sentence."""

    n_threads: int | None
    normalize: str | None

    @property
    def classes_(self) -> list[str]:
        """The labels that trees show, sorted."""
        return list(self._weighted().grammar.labels)

    def predict(self, X: Iterable[Any], decoder: str = "viterbi") -> list[Tree | None]:
        """Parse sentences.

        Parameters
        ----------
        X : iterable of lists of words
        decoder : {"viterbi", "brackets"}
            "viterbi" gives the likeliest tree. "brackets" gives the one with the most expected
            right brackets, less 0.4 for each bracket: it is slower, usually has a higher F1, and
            may use rules that the grammar lacks.

        Returns
        -------
        list of Tree, with None where there is no parse
        """
        decoding = DECODERS[checks.choice(decoder, "decoder", DECODERS)]
        return [trees[0] if trees else None for trees in self._batch(X).trees(decoding)]

    def predict_top_k(self, X: Iterable[Any], k: int) -> list[list[tuple[Tree, float]]]:
        """Give each sentence's k best trees.

        Parameters
        ----------
        X : iterable of lists of words
        k : int

        Returns
        -------
        list of lists of (Tree, log p(tree | sentence)), best first; empty where there is no parse
        """
        return self._batch(X).top_k(checks.count(k, "k", 1, MOST_TREES))

    def score(self, X: Iterable[Any], y: Iterable[Tree] | None = None) -> float:
        """Parse the words alone, and return the labelled bracket F1. No parse is a miss.

        Parameters
        ----------
        X : iterable of Tree
            Or, with `y`, their sentences.
        y : iterable of Tree, optional

        Returns
        -------
        float
        """
        if not (gold := trees_of(X if y is None else y)):
            raise ValueError("there are no trees to score")
        return self._compare(gold, self.predict(gold if y is None else X))[1]

    def chart(self, words: Iterable[str], span_scores: Any = None) -> Chart:
        """Return the distribution over one sentence's trees.

        Parameters
        ----------
        words : list of str
        span_scores : array or dict, optional
            As for `Chart`.

        Returns
        -------
        Chart
        """
        return Chart(self, words, span_scores)

    def _weighted(self) -> WeightedGrammar:
        raise NotImplementedError

    def _batch(self, X: Any) -> ChartBatch:
        n_threads, form = checks.threads(self.n_threads), normal_form(self.normalize)
        return ChartBatch(self._weighted(), sentences_of(X), n_threads, form)

    def _compare(
        self, gold: list[Tree], parses: list[Tree | None], evalb: bool = False
    ) -> tuple[Report, float]:
        """Score brackets, with their labels stripped as they were in training."""
        stripping = self._weighted().grammar.markov.stripping
        return compare_trees(gold, parses, "hyphens" if evalb else stripping, evalb)

    def _conditional(self, X: Any, y: Any) -> Floats:
        batch = self._batch(X)
        scores, log_z = batch.scores(trees_of(y)), batch.log_partition()
        return np.minimum(scores - np.where(log_z > -np.inf, log_z, 0), 0)
