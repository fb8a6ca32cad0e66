"""The base class of the models that parse."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from loglin_core.metrics.brackets import compare_trees
from loglin_core.models.base import Model
from loglin_core.structures.chart import Chart, SpanScores
from loglin_core.structures.chart_batch import ChartBatch, WeightedGrammar
from loglin_core.structures.chart_latent import batch_of
from loglin_core.support import checks
from loglin_core.support.normalization import normal_form
from loglin_core.support.types import Inputs
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import as_sentences, as_trees


class GrammarState(Protocol):
    """The fitted state of a parser."""

    @property
    def weighted(self) -> WeightedGrammar:
        """The grammar with its log weights."""


State = TypeVar("State", bound=GrammarState)


class Parser(Model[State]):
    """A model with a weighted grammar. In its methods, a tree may stand for its sentence."""

    normalize: str | None
    prune: float | None

    @property
    def classes_(self) -> list[str]:
        """The labels that appear in trees, sorted."""
        return list(self.state_.weighted.grammar.labels)

    def predict(self, X: Inputs, decoder: str = "viterbi") -> list[Tree | None]:
        """Parse sentences.

        Parameters
        ----------
        X : iterable of lists of words
        decoder : {"viterbi", "brackets"}
            "viterbi" finds the most probable tree. "brackets" finds the one with the most expected
            correct brackets, minus 0.4 for each bracket: it is slower, usually has a higher F1, and
            may use rules that the grammar lacks. With `splits`, the most probable tree is out of
            reach, and "viterbi" maximises the product of the rules' posteriors.

        Returns
        -------
        list of Tree, with None where there is no parse
        """
        return self._batch(self.state_, X).best(decoder)

    def predict_top_k(self, X: Inputs, k: int) -> list[list[tuple[Tree, float]]]:
        """Return each sentence's k best trees.

        With `splits`, they are the k with the highest products of rule posteriors, ordered by
        their exact probabilities.

        Parameters
        ----------
        X : iterable of lists of words
        k : int

        Returns
        -------
        list of lists of (Tree, log p(tree | sentence)), best first; empty where there is no parse
        """
        return self._batch(self.state_, X).top_k(k)

    def score(self, X: Inputs, y: Iterable[Tree] | None = None) -> float:
        """Parse the sentences, and return the labelled bracket F1. No parse counts as a miss.

        Parameters
        ----------
        X : iterable of Tree
            Or, with `y`, their sentences.
        y : iterable of Tree, optional

        Returns
        -------
        float
        """
        if not (gold := as_trees(X if y is None else y)):
            raise ValueError("there are no trees to score")
        return bracket_score(self._batch(self.state_, gold if y is None else X), gold)

    def chart(self, words: Iterable[str], span_scores: SpanScores | None = None) -> Chart:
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

    def _batch(self, state: GrammarState, X: object) -> ChartBatch:
        n_threads, form = checks.threads(self.n_threads), normal_form(self.normalize)
        return batch_of(state.weighted, as_sentences(X), n_threads, form, self.prune)


def bracket_score(batch: ChartBatch, gold: list[Tree]) -> float:
    """Return the F1 of a batch's best trees, with labels stripped as they were in training."""
    return compare_trees(gold, batch.best(), batch.weighted.grammar.markov.stripping)[1]
