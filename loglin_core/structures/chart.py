"""The chart of one sentence, under any weighted grammar and any scores of spans."""

from collections.abc import Iterable, Mapping
from operator import index
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.formats import nltk_grammar
from loglin_core.structures.chart_batch import WeightedGrammar
from loglin_core.structures.chart_latent import LatentGrammar, batch_of
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats, log
from loglin_core.support.normalization import normal_form
from loglin_core.support.types import RandomState
from loglin_core.trees.grammar import RuleName
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import as_sentences, as_trees

SpanScores = ArrayLike | Mapping[tuple[int, int, str], float]


class Chart:
    """The distribution over the trees of one sentence.

    A tree's score is the sum of its rules' log weights and of its nodes' span scores. With no
    parse, `log_partition` is ``-inf``, `inside` and `outside` work, and other methods raise.

    Parameters
    ----------
    grammar : PCFG, TreeCRF or str
        A text is in NLTK's notation, with any weights that are not negative.
    words : list of str
    span_scores : array or dict, optional
        An extra score for each node, tags and the root too: ``span_scores[start, end, label]``.
        An array has the shape (n + 1, n + 1, len(labels)), and only its cells with start < end are
        read. A dict names its labels, and leaves out those that score 0. ``-inf`` forbids a node.

    Attributes
    ----------
    labels : list of str
        The labels that appear in trees, sorted.

    Examples
    --------
    >>> chart = Chart("S -> S S [1] | 'a' [1]", ["a", "a", "a"], {(0, 2, "S"): 1.0})
    >>> print(chart.best())
    (S (S (S a) (S a)) (S a))
    """

    def __init__(
        self, grammar: Any, words: Iterable[str], span_scores: SpanScores | None = None
    ) -> None:
        if isinstance(grammar, str):
            rules, weights, form = nltk_grammar.read(grammar)
            weighted = WeightedGrammar(rules, log(weights))
        elif hasattr(grammar, "chart"):
            weighted, form = grammar.state_.weighted, normal_form(grammar.normalize)
        else:
            raise TypeError(f"grammar must be a PCFG, a TreeCRF or a text, found {grammar!r:.60}")
        prune = grammar.prune if isinstance(weighted, LatentGrammar) else None
        self._batch = batch_of(weighted, as_sentences([words]), 1, form, prune)
        self._batch.check_size()
        self._n = len(self._batch.words)
        self.labels = list(weighted.grammar.labels)
        if span_scores is not None:
            self._batch.span_scores = self._span_table(span_scores)

    @property
    def symbols(self) -> list[str]:
        """The grammar's symbols, with annotations, sub-symbols and the parts of long rules."""
        return [symbol.name for symbol in self._batch.grammar.symbols]

    def log_partition(self) -> float:
        """Return log Z. For a PCFG without span scores, it is the sentence's log probability."""
        return float(self._batch.log_partition()[0])

    def entropy(self) -> float:
        """Return the entropy of the distribution over trees, in nats."""
        self._require_parse(self._batch.log_partition(entropy=(entropy := np.zeros(1))))
        return float(entropy[0])

    def marginals(self) -> Floats:
        """Return the expected count of each labelled span: the gradient in `span_scores`.

        That is the node's probability, unless a cycle of unary rules can repeat it.

        Returns
        -------
        ndarray, shape (n + 1, n + 1, len(labels))
        """
        marginals = self._table(len(self.labels), 0.0)
        self._require_parse(self._batch.log_partition(marginals=marginals))
        return marginals

    def rule_counts(self) -> dict[RuleName, float]:
        """Return the expected count of each rule that can be used.

        Returns
        -------
        dict
            Keyed ``(parent, children)`` with a tuple of names, or ``(tag, word)``.
        """
        log_z, counts = self._batch.counts(np.ones(1))
        self._require_parse(log_z)
        return self._batch.grammar.named(counts, np.flatnonzero(counts))

    def inside(self) -> Floats:
        """Return the log inside weight of each symbol on each span, with that node's span score.

        Returns
        -------
        ndarray, shape (n + 1, n + 1, len(symbols))
        """
        self._batch.run(inside=(inside := self._table(len(self.symbols), -np.inf)))
        return inside

    def outside(self) -> Floats:
        """Return the log outside weight of each symbol on each span.

        ``exp(inside + outside - log Z)`` is the expected number of such nodes. A forbidden node has
        ``-inf``.

        Returns
        -------
        ndarray, shape (n + 1, n + 1, len(symbols))
        """
        inside, outside = (self._table(len(self.symbols), -np.inf) for _ in range(2))
        self._batch.run(inside=inside, outside=outside)
        return outside

    def best(self, decoder: str = "viterbi") -> Tree:
        """Return the best tree.

        Parameters
        ----------
        decoder : {"viterbi", "brackets"}
            As for `PCFG.predict`.

        Returns
        -------
        Tree
        """
        if (tree := self._batch.best(decoder)[0]) is None:
            raise ValueError(self._batch.why_no_parse(0))
        return tree

    def top_k(self, k: int) -> list[tuple[Tree, float]]:
        """Return the k best trees, or all if there are fewer.

        Parameters
        ----------
        k : int

        Returns
        -------
        list of (Tree, log probability), best first
        """
        if not (trees := self._batch.top_k(k)[0]):
            raise ValueError(self._batch.why_no_parse(0))
        return trees

    def sample(self, n: int, random_state: RandomState = None) -> list[Tree]:
        """Draw trees.

        Parameters
        ----------
        n : int
        random_state : int or numpy generator, optional

        Returns
        -------
        list of Tree
        """
        checks.cells(50 * checks.count(n, "n", 0) * self._n, "the samples")
        seed, log_z = checks.seed(random_state), np.empty(1)
        trees = self._batch.run(log_z=log_z, decoding="sample", n_trees=n, seed=seed)[0][0]
        self._require_parse(log_z)
        return trees

    def log_probability(self, tree: Tree) -> float:
        """Return the log probability of a tree of this sentence.

        Parameters
        ----------
        tree : Tree

        Returns
        -------
        float
        """
        log_z = self._require_parse(self._batch.log_partition())
        return min(float(self._batch.scores(as_trees([tree]))[0]) - log_z, 0.0)

    def _require_parse(self, log_z: Floats) -> float:
        if log_z[0] == -np.inf:
            raise ValueError(self._batch.why_no_parse(0))
        return float(log_z[0])

    def _table(self, depth: int, fill: float) -> Floats:
        return np.full((self._n + 1, self._n + 1, depth), fill)

    def _span_table(self, given: object) -> Floats:
        table, n = self._table(len(self.labels), 0.0), self._n
        if isinstance(given, Mapping):
            numbers = {label: k for k, label in enumerate(self.labels)}
            for key, score in given.items():
                start, end, label = key if isinstance(key, tuple) and len(key) == 3 else (0, 0, 0)
                if not 0 <= index(start) < index(end) <= n or label not in numbers:
                    raise ValueError(
                        f"span_scores has the key {key!r:.60}; a key is (start, end, label), with "
                        f"0 <= start < end <= {n} and a label among {self.labels!r:.200}"
                    )
                table[start, end, numbers[label]] = as_floats(score, "a span score")
        else:
            array = as_floats(given, "span_scores")
            if array.shape not in (table.shape, table[:-1].shape):
                raise ValueError(f"span_scores must have shape {table.shape}, found {array.shape}")
            spans = np.triu_indices(n + 1, 1)
            table[spans] = array[spans]
        if not (table <= 1e100).all():
            start, end, label = np.argwhere(~(table <= 1e100))[0]
            raise ValueError(
                f"the score of {self.labels[label]} from {start} to {end} is NaN or above 1e100"
            )
        return table
