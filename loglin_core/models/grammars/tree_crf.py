"""The conditional log-linear grammar."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from loglin_core._native.features import count_pairs
from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.features.symbols import UNKNOWN, SymbolEncoder
from loglin_core.features.templates import TemplateEncoder, as_templates
from loglin_core.metrics.brackets import compare_trees
from loglin_core.models import linear_methods
from loglin_core.models.base import Model
from loglin_core.models.grammars.examples import paired
from loglin_core.models.grammars.parser import Parser
from loglin_core.models.grammars.tree_weights import NodeColumns, TreeWeights, own_names
from loglin_core.models.linear import Explanation, Linear
from loglin_core.models.training import Loss, Options, train
from loglin_core.problems import TreeProblem
from loglin_core.sharding.shards import Part
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.solvers.monitor import Callback
from loglin_core.structures.chart_batch import ChartBatch, WeightedGrammar, sentences_of, spelt
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.estimator import estimator
from loglin_core.support.normalization import normal_form
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.grammar import Grammar, markov_of
from loglin_core.trees.symbols import Markov
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import trees_of

LEAST_PASSES, WORK = 12, 5e11  # by default, "auto" goes on for the longer of the two
LEAST_GAIN = 0.01  # and then until a pass lowers the objective by less than this share
FREQUENT = (
    100  # an attribute that occurs so often gets a weight in every column, to vote against too
)


@estimator
class TreeCRF(Parser, Model[TreeWeights], kind="tree-crf"):
    """A grammar that is normalised over each sentence's trees, with features of rules and spans.

    A phrase is scored by its rule, its length and shape, and the attributes of its first and last
    word, which take in their neighbours. A tag is scored by its word's attributes. After Hall,
    Durrett and Klein (2014).

    Parameters
    ----------
    vertical, horizontal : int
        As for `PCFG`. Span features do most of their work, and larger grammars train slower.
    templates : Templates or str
        The attributes of a word, from one column.
    max_iter : int, optional
        On a treebank, parses stop improving long before the objective meets `tol`. So with both at
        their defaults, "auto" takes at least 12 passes, more on smaller data, and stops once a pass
        gains less than 1%. `converged_` is then None.
    l1, l2, solver, tol, patience, warm_start, n_threads, random_state, verbose
        As for `CRF`.
    strip_function_tags : bool
        Read ``NP-SBJ-1`` and ``NP=2`` as ``NP``. Empty elements are removed either way.
    normalize : "NFC" or None
        As for `CRF`.
    """

    vertical: int = 1
    horizontal: int | None = 0
    _: KW_ONLY
    templates: Any = "words"
    l1: float = 0.0
    l2: float = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: Any = 0
    verbose: bool = False
    strip_function_tags: bool = True
    normalize: str | None = "NFC"

    def fit(
        self,
        X: Iterable[Any],
        y: Iterable[Tree] | None = None,
        sample_weight: Any = None,
        validation: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train on trees.

        Parameters
        ----------
        X : iterable of Tree
            Or, with `y`, their sentences.
        y : iterable of Tree, optional
        sample_weight : array, optional
        validation : list of Tree, or (X, y), optional
            Its `score` goes into `history_` after each iteration, and `patience` follows it.
        callback : function, optional
            Gets each record of `history_`, and stops training by returning True.

        Returns
        -------
        self
        """
        is_pair = isinstance(validation, tuple) and len(validation) == 2
        if validation is not None and (not is_pair or isinstance(validation[0], Tree)):
            validation = validation, None
        options = Options(self, Loss.likelihood(self), validation, callback)
        start, objective = self._prepare(Part(X, y, sample_weight), self._warm_state(), grow=True)
        score = None if validation is None else self._scoring(start, Part(*validation))
        passes = max(LEAST_PASSES, int(WORK / (objective.traits.work + 1e8)))
        settle = (passes, LEAST_GAIN) if self.solver == "auto" else None
        result = train(objective, start, options, score, settle=settle)
        return self.set_state(start.with_weights(result.weights, objective.n_examples), result)

    def partial_fit(self, X: Iterable[Any], y: Any = None, sample_weight: Any = None) -> Self:
        """Go on training with one stochastic pass. New rules and attributes join at zero.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self
        """
        options = Options(self, Loss.likelihood(self), partial=True)
        start, objective = self._prepare(Part(X, y, sample_weight), self._state, grow=True)
        result = train(objective, start, options, seen=start.seen)
        seen = start.seen + objective.n_examples
        return self.set_state(start.with_weights(result.weights, seen), result)

    weights_ = linear_methods.weights_
    weight_names = linear_methods.weight_names
    objective = linear_methods.objective
    expectations = linear_methods.expectations
    standard_errors = linear_methods.standard_errors

    def log_probability(self, X: Iterable[Any], y: Iterable[Tree] | None = None) -> Floats:
        """Return log p(tree | sentence); -inf where the grammar cannot make the tree.

        Parameters
        ----------
        X : iterable of lists of words
            Or, without `y`, the trees.
        y : iterable of Tree, optional

        Returns
        -------
        ndarray
        """
        trees = trees_of(X if y is None else y)
        return self._conditional(trees if y is None else X, trees)

    def top_features(self, label: Any = None, n: int = 10) -> list[tuple[Any, float]]:
        """Return the attributes with the highest weights for a label.

        Parameters
        ----------
        label : str
        n : int

        Returns
        -------
        list of (attribute, weight)
            For a phrase, each begins with ``first`` or ``last``: the word that has it.
        """
        words = self.state_.word_part
        if label not in self.classes_:
            raise ValueError(f"there is no label {label!r}; the labels are {self.classes_!r:.300}")
        attributes, columns = np.divmod(words.blocks["attributes"].index.keys(), len(words.labels))
        ours = np.array([name in (label, f"{label}/unary") for _, name in words.labels])
        own = np.flatnonzero(ours[columns])
        own = own[np.argsort(-words.weights[own], kind="stable")[: checks.count(n, "n", 0)]]
        kinds = ["" if kind == "tag" else f"{kind} " for kind, _ in words.labels]
        return [
            (f"{kinds[columns[k]]}{words.encoder.name(attributes[k])}", float(words.weights[k]))
            for k in own
        ]

    def explain(self, x: Any, label: Tree | None = None) -> Explanation:
        """Show what makes up a tree's score.

        Parameters
        ----------
        x : list of words
        label : Tree, optional
            By default the one that is predicted.

        Returns
        -------
        list of (feature, count, weight, contribution)
            Largest first, with features named as in `weight_names`.
        """
        words = sentences_of([x])
        tree = self.chart(words[0]).best() if label is None else label
        state = self.state_
        counts = self._prepare(Part(words, [tree]), state, False)[1].feature_sums(
            state.weights, 0, 1
        )[1]
        used = np.flatnonzero(counts)
        rows = zip(
            state.names(used), counts[used].tolist(), state.weights[used].tolist(), strict=True
        )
        return sorted(((*row, row[1] * row[2]) for row in rows), key=lambda row: -abs(row[3]))

    @classmethod
    def _twin_of(
        cls, weighted: WeightedGrammar, n_threads: int | None, normalize: str | None
    ) -> Self:
        grammar, possible = weighted.grammar, weighted.scores > -np.inf
        own, lexical = np.split(np.where(possible, weighted.scores, 0), [len(grammar.rules)])
        columns = NodeColumns(grammar)
        rows, tags = np.divmod(grammar.lexicon.keys(), len(grammar.symbols))
        keys = rows * len(columns.labels) + columns.tags[tags]
        order = np.argsort(keys)
        pairs = FeatureIndex.of_keys(keys[order], len(grammar.words), len(columns.labels))
        words = Linear.zeros(grammar.words, columns.labels, attributes=pairs)
        words = words.with_weights(lexical[order])
        given = grammar.markov.parameters
        twin = cls(**given, warm_start=True, n_threads=n_threads, normalize=normalize)
        return twin.set_state(TreeWeights.of_parts(words, grammar, own, possible), None)

    def _weighted(self) -> WeightedGrammar:
        return self.state_.weighted

    def _scoring(self, state: TreeWeights, data: Part) -> Callable[[TreeWeights], float]:
        gold, n_threads = trees_of(paired(data.X, data.y)), checks.threads(self.n_threads)
        weighted = state.weighted
        batch = ChartBatch(weighted, sentences_of(gold), n_threads, normal_form(self.normalize))
        batch.check_size()

        def score(trial: TreeWeights) -> float:
            batch.weighted = trial.weighted
            parses = [trees[0] if trees else None for trees in batch.trees("best")]
            return compare_trees(gold, parses, weighted.grammar.markov.stripping)[1]

        return score

    def _prepare(
        self, data: Part, earlier: TreeWeights | None, grow: bool
    ) -> tuple[TreeWeights, Likelihood]:
        penalty, trees = Loss.likelihood(self)[1:], trees_of(paired(data.X, data.y))
        if not trees:
            raise ValueError("there is nothing to train on")
        weights = checks.sample_weights(data.sample_weight, len(trees))
        state = earlier
        known = state.grammar if state else None
        asked = self.vertical, self.horizontal, self.strip_function_tags
        markov = known.markov if known else markov_of(*asked, layered=True)
        grow = grow and markov.layered  # a PCFG's twin keeps its rules and words
        gold = Derivations(enumerate(trees), markov, known, grow, normal_form(self.normalize))
        if state is None or grow:
            state, corpus = self._grown(gold, markov, state)
        else:
            corpus = state.encoder.read(spelt(gold.sentences), self._reading(nested=True))
        fixed = state.fixed
        batch = ChartBatch(fixed, gold.sentences, 1)
        batch.check_size()
        gold.checked_places(state.grammar, batch.words, fixed.scores)
        problem = TreeProblem(
            state.feature_blocks(attributes=corpus),
            weights,
            batch.starts,
            rules=fixed.rules,
            sentences=batch,
            node_starts=gold.starts,
            nodes=gold.nodes,
            has_cycles=fixed.parser.has_cycles(),
        )
        return state, Likelihood(problem, *penalty, self.n_threads)

    def _grown(
        self, gold: Derivations, markov: Markov, earlier: TreeWeights | None
    ) -> tuple[TreeWeights, Corpus]:
        grammar = _open_grammar(gold, markov)
        encoder = (
            earlier.encoder.copy() if earlier else TemplateEncoder(as_templates(self.templates))
        )
        corpus = encoder.read(spelt(gold.sentences), self._reading(nested=True, grow=True))
        columns = NodeColumns(grammar)
        pairs = _chosen_pairs(corpus, len(encoder), gold, columns)
        words = Linear.zeros(encoder, columns.labels, attributes=pairs)
        before = {}
        if earlier is not None:
            words = words.continuing(earlier.word_part)
            before = dict(
                zip(own_names(earlier.grammar), earlier.own_weights.tolist(), strict=True)
            )
        own = np.array([before.get(name, 0.0) for name in own_names(grammar)])
        return TreeWeights.of_parts(
            words, grammar, own, np.ones(len(grammar.parents), bool)
        ), corpus


def _open_grammar(gold: Derivations, markov: Markov) -> Grammar:
    """Return the grammar in which any word may have any tag."""
    known = list(gold.inventory.symbols)
    tags = [k for k, each in enumerate(known) if each.role == "node" and not each.level]
    bare = {each.label: k for k, each in enumerate(known) if each.role == "word"}
    words = SymbolEncoder([UNKNOWN, *bare])
    keys = (np.arange(len(words))[:, None] * len(known) + np.array(tags, int)).ravel()
    own = np.array([words.number(word) * len(known) + k for word, k in bare.items()], int)
    return gold.inventory.grammar(words, np.union1d(keys, own), markov)


def _chosen_pairs(corpus: Corpus, n: int, gold: Derivations, columns: NodeColumns) -> FeatureIndex:
    symbol, rule, start, end = gold.nodes.T
    first, tag, phrase = gold.positions(), columns.tags[symbol], columns.phrases[symbol]
    rows = [first[(rule < 0) & (tag == k)] for k in range(len(columns.tag_names))]
    for edge in (first, first + end - start - 1):
        rows += [edge[phrase == k] for k in range(len(columns.phrase_names))]
    offsets, labels, _ = count_pairs(corpus, n, [each.astype(np.int32) for each in rows])
    frequent = np.union1d(np.flatnonzero(np.bincount(corpus.ids) >= FREQUENT), corpus.dense_ids)
    full = (frequent[:, None] * len(rows) + np.arange(len(rows))).ravel()
    return FeatureIndex.of_keys(
        np.union1d(FeatureIndex(n, len(rows), offsets, labels).keys(), full), n, len(rows)
    )
