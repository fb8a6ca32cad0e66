"""The conditional log-linear grammar."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY
from typing import Self

import numpy as np

from loglin_core.features.encoder import Encoder
from loglin_core.features.templates import TemplateEncoder, Templates, as_templates
from loglin_core.models import linear_methods, tuning
from loglin_core.models.grammars.parser import Parser, bracket_score
from loglin_core.models.grammars.tree_weights import TreeWeights
from loglin_core.models.linear import Explanation
from loglin_core.models.training import Loss, Options, train, train_one_pass
from loglin_core.problems import TreeProblem
from loglin_core.sharding.shards import Part
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.solvers.monitor import Callback
from loglin_core.structures.chart_batch import ChartBatch, escaped
from loglin_core.structures.chart_latent import checked_prune
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.estimator import estimator
from loglin_core.support.normalization import normal_form
from loglin_core.support.types import Inputs, RandomState, SampleWeight
from loglin_core.trees.binarization import Markovization
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import as_tree, as_trees, with_trees

# By default, "auto" runs for at least this many epochs and this many operations, and then until an
# epoch lowers the objective by less than this share.
MIN_EPOCHS, MIN_WORK, MIN_GAIN = 12, 5e11, 0.01


@estimator
class TreeCRF(Parser[TreeWeights], kind="tree-crf"):
    """A grammar that is normalised over each sentence's trees, with features of rules and spans.

    A phrase is scored by its rule, its length and shape, and the attributes of its first and last
    word, which include their neighbours. A tag is scored by its word's attributes. After Hall,
    Durrett and Klein (2014).

    Parameters
    ----------
    vertical, horizontal : int
        As for `PCFG`. Span features replace most of their effect, and larger grammars train slower.
    templates : Templates or str
        The attributes of a word, from one column.
    max_iter : int, optional
        On a treebank, parses stop improving long before the objective meets `tol`. So with both at
        their defaults, "auto" takes at least 12 epochs, more on smaller data, and stops once an
        epoch gains less than 1%. `converged_` is then None.
    l1, l2, solver, tol, patience, warm_start, n_threads, random_state, verbose
        As for `CRF`.
    strip_function_tags : bool
        Read ``NP-SBJ-1`` and ``NP=2`` as ``NP``. Empty elements are removed either way.
    normalize : "NFC" or None
        As for `CRF`.
    prune : float, optional
        As for `PCFG`. The default grammar has no annotations, so it is never pruned.
    """

    vertical: int = 1
    horizontal: int | None = 0
    _: KW_ONLY
    templates: Templates | str = "words"
    l1: float = 0.0
    l2: float | str = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    strip_function_tags: bool = True
    normalize: str | None = "NFC"
    prune: float | None = None

    weights_ = linear_methods.weights_
    weight_names = linear_methods.weight_names
    objective = linear_methods.objective
    expectations = linear_methods.expectations
    standard_errors = linear_methods.standard_errors

    def fit(
        self,
        X: Inputs,
        y: Iterable[Tree] | None = None,
        sample_weight: SampleWeight = None,
        validation: Iterable[object] | None = None,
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
            Receives each record of `history_`, and stops training by returning True.

        Returns
        -------
        self
        """
        if isinstance(validation, tuple) and len(validation) == 2 and not as_tree(validation[0]):
            validation = with_trees(*validation)
        if tuning.is_auto(self):
            data, given = (
                {"X": as_trees(with_trees(X, y)), "sample_weight": sample_weight},
                None if validation is None else [validation],
            )
            return tuning.fit_with_auto_l2(self, data, given, "X", callback=callback)
        options = Options(self, Loss.likelihood(self), validation, callback)
        start, objective = self._prepare(Part(X, y, sample_weight), self._warm_state(), grow=True)
        score = None if validation is None else self._validation_score(start, validation)
        epochs = max(MIN_EPOCHS, int(MIN_WORK / (objective.traits.work + 1e8)))
        settle = (epochs, MIN_GAIN) if self.solver == "auto" else None
        result = train(objective, start, options, score, settle=settle)
        return self.set_state(start.with_weights(result.weights, objective.n_examples), result)

    def partial_fit(
        self, X: Inputs, y: Iterable[Tree] | None = None, sample_weight: SampleWeight = None
    ) -> Self:
        """Continue training for one stochastic epoch. New rules and attributes start at zero.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self
        """
        loss = Loss.likelihood(self)
        start, objective = self._prepare(Part(X, y, sample_weight), self._state, grow=True)
        return self.set_state(*train_one_pass(objective, start, loss, self.random_state))

    l2_ = tuning.l2_

    def log_probability(self, X: Inputs, y: Iterable[Tree] | None = None) -> Floats:
        """Return log p(tree | sentence); -inf where the grammar cannot derive the tree.

        Parameters
        ----------
        X : iterable of lists of words
            Or, without `y`, the trees.
        y : iterable of Tree, optional

        Returns
        -------
        ndarray
        """
        trees = as_trees(X if y is None else y)
        return self._batch(self.state_, trees if y is None else X).log_probability(trees)

    def top_features(self, label: str | None = None, n: int = 10) -> list[tuple[str, float]]:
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
        state = self.state_
        if label not in (labels := state.grammar.labels):
            raise ValueError(f"there is no label {label!r}; the labels are {labels!r:.300}")
        is_wanted = np.array(
            [name in (label, f"{label}/unary") for _, name in state.columns.labels]
        )
        found = np.flatnonzero(is_wanted[state.blocks["attributes"].index.keys() % len(is_wanted)])
        top = found[np.argsort(-state.weights[found], kind="stable")[: checks.count(n, "n", 0)]]
        return [
            (f"{source}" if kind == "tag" else f"{kind} {source}", float(weight))
            for (kind, source, _), weight in zip(state.names(top), state.weights[top], strict=True)
        ]

    def explain(self, x: Iterable[str], label: Tree | None = None) -> Explanation:
        """List the features that contribute to a tree's score.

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
        batch = self._batch(state := self.state_, [x])
        if (tree := batch.best()[0] if label is None else label) is None:
            raise ValueError(batch.why_no_parse(0))
        objective = self._prepare(Part(batch.sentences, [tree]), state, grow=False)[1]
        counts = objective.feature_sums(state.weights, 0, 1)[1]
        used = np.flatnonzero(counts)
        rows = zip(
            state.names(used), counts[used].tolist(), state.weights[used].tolist(), strict=True
        )
        return sorted(((*row, row[1] * row[2]) for row in rows), key=lambda row: -abs(row[3]))

    def _prepare(
        self, data: Part, earlier: TreeWeights | None, grow: bool
    ) -> tuple[TreeWeights, Likelihood]:
        """Return a state and its objective. Without `grow`, the state is `earlier` itself."""
        loss, trees = Loss.likelihood(self), as_trees(with_trees(data.X, data.y))
        checked_prune(self.prune)
        if not trees:
            raise ValueError("there is nothing to train on")
        sample_weights = checks.sample_weights(data.sample_weight, len(trees))
        if earlier is None:
            markov = Markovization.checked(self.vertical, self.horizontal, self.strip_function_tags)
            markov = markov._replace(layered=True)
            templates = as_templates(self.templates)
            if any(pattern.bigram for pattern in templates.patterns):
                raise ValueError("a tree has no transitions; leave out the bigram templates")
            encoder: Encoder = TemplateEncoder(templates)
        else:
            markov = earlier.grammar.markov
            grow = grow and markov.layered  # a model made from a PCFG keeps its rules and words
            encoder = earlier.encoder.copy() if grow else earlier.encoder
        gold = Derivations(enumerate(trees), markov, normal_form(self.normalize))
        corpus = encoder.read(escaped(gold.sentences), self._reading(nested=True, grow=grow))
        state = earlier
        if state is None or grow:
            state = TreeWeights.from_trees(gold, markov, encoder, corpus, earlier)

        fixed = state.with_weights(np.zeros_like(state.weights)).weighted  # scores of 0 and -inf
        batch = ChartBatch(fixed, gold.sentences, 1)
        batch.check_size()
        gold.check_possible(state.grammar, fixed.scores)
        node_starts, nodes = gold.nodes(state.grammar)
        problem = TreeProblem(
            state.feature_blocks(attributes=corpus),
            sample_weights,
            batch.starts,
            rules=fixed,
            sentences=batch,
            node_starts=node_starts,
            nodes=nodes,
            has_cycles=fixed.parser.has_cycles(),
        )
        return state, Likelihood(problem, loss.l1, loss.l2, self.n_threads)

    def _validation_score(
        self, start: TreeWeights, validation: Iterable[object]
    ) -> Callable[[TreeWeights], float]:
        """Read trees once, and return the function that scores a state on them."""
        gold = as_trees(validation)
        batch = self._batch(start, gold)
        batch.check_size()

        def score(state: TreeWeights) -> float:
            batch.weighted = state.weighted
            return bracket_score(batch, gold)

        return score
