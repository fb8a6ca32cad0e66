"""The probabilistic context-free grammar."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY
from functools import partial
from typing import Self

import numpy as np

from loglin_core.features.symbols import SymbolEncoder, SymbolSequences
from loglin_core.formats import nltk_grammar
from loglin_core.models.base import Summary
from loglin_core.models.checkpoint import watching
from loglin_core.models.grammars.parser import Parser
from loglin_core.models.grammars.pcfg_tables import PCFGTables, dense_grammar
from loglin_core.models.grammars.pcfg_training import Examples, InsideOutside
from loglin_core.models.grammars.split_merge import SplitMerge
from loglin_core.models.grammars.tree_crf import TreeCRF
from loglin_core.models.grammars.tree_weights import TreeWeights
from loglin_core.models.training import train_em
from loglin_core.sharding.inputs import shards_of
from loglin_core.sharding.shards import Shards
from loglin_core.solvers.em import em
from loglin_core.solvers.monitor import Callback
from loglin_core.structures.chart_latent import LatentGrammar, checked_prune
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, split
from loglin_core.support.columns import as_collection
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.estimator import estimator
from loglin_core.support.normalization import Form, normal_form
from loglin_core.support.types import Inputs, RandomState, SampleWeight
from loglin_core.trees.binarization import Markovization
from loglin_core.trees.grammar import RuleName
from loglin_core.trees.sub_symbols import MAX_SPLITS, SubSymbols
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import as_sentences, as_trees

SUM_TOLERANCE = 0.01  # how far written probabilities may sum from 1, as in NLTK
DEFAULT_HIDDEN = 10


@estimator
class PCFG(Parser[PCFGTables], kind="pcfg"):
    """A probabilistic grammar: counted from trees, trained by inside-outside EM, or written.

    Parameters
    ----------
    vertical : int
        The vertical Markov order: 2 annotates each phrase with its parent's label, and 1 does not.
    horizontal : int or None
        The horizontal Markov order: the number of siblings that a child of a long rule depends on.
        None keeps rules whole.
    alpha : float
        The pseudo-count of each word, spread over the tags of rare words of its shape and suffix.
        Unseen words are scored by those classes. With 0, counts are not smoothed, and a sentence
        with an unseen word has no parse.
    n_hidden : int, optional
        The number of symbols if there is no tree or grammar to start from; 10 by default.
    max_iter, tol, n_init
        For EM, as in `HMM`.
    warm_start : bool
        Start EM from the present grammar. `from_string` and `random` set it.
    n_threads, random_state, verbose
        As for `CRF`.
    strip_function_tags : bool
        Read ``NP-SBJ-1`` and ``NP=2`` as ``NP``. Empty elements are removed either way.
    normalize : "NFC" or None
        As for `CRF`. `from_string` sets None.
    splits : int
        The rounds of split and merge, which divide each label into hidden sub-symbols (Petrov and
        others, 2006). Those take the place of `vertical` and `horizontal`. `max_iter` is then
        shared among the rounds, and `tol` is not used.
    prune : float, optional
        Let `predict` and `score` skip the labelled spans whose posterior is below this under the
        grammar without annotations. It can be changed after `fit`. By default it is 1e-4 with
        `splits`, and otherwise nothing is pruned.

    Examples
    --------
    >>> pcfg = PCFG.from_string("E -> E '+' E [0.3] | 'x' [0.7]")
    >>> print(pcfg.predict([["x", "+", "x"]])[0])
    (E (E x) + (E x))
    """

    vertical: int = 2
    horizontal: int | None = 2
    _: KW_ONLY
    alpha: float = 0.1
    n_hidden: int | None = None
    max_iter: int | None = None
    tol: float = 1e-5
    n_init: int = 1
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    strip_function_tags: bool = True
    normalize: str | None = "NFC"
    splits: int = 0
    prune: float | None = None

    @classmethod
    def from_string(cls, text: str) -> Self:
        """Read a grammar in NLTK's notation.

        Rules may be of any length but 0, and may mix words with nonterminals. Each symbol's
        probabilities must sum to within 0.01 of 1, and are kept as they are written.

        Parameters
        ----------
        text : str

        Returns
        -------
        PCFG
        """
        grammar, probabilities, form = nltk_grammar.read(text)
        n_rules = np.bincount(grammar.parents, minlength=len(grammar.symbols))
        totals = np.bincount(grammar.parents, probabilities, len(grammar.symbols))
        for k in np.flatnonzero((n_rules > 0) & (abs(totals - 1) > SUM_TOLERANCE + 1e-9)):
            name = grammar.symbols[k].name
            raise ValueError(f"the probabilities of {name} sum to {totals[k]:.6g}, not to 1")
        if undefined := [grammar.symbols[k].name for k in np.flatnonzero(n_rules == 0)]:
            warn(
                f"the symbols {undefined!r:.200} have no rules, so no parse can use them; check "
                "their spelling, and put words in straight quotes",
                InputWarning,
            )
        return cls._starting_from(PCFGTables(grammar, probabilities), form)

    @classmethod
    def random(
        cls,
        n_hidden: int,
        vocabulary: Iterable[str],
        n_tags: int = 0,
        random_state: RandomState = 0,
    ) -> Self:
        """Make a grammar with every binary rule, at random probabilities, as a start for EM.

        Parameters
        ----------
        n_hidden : int
            The number of nonterminals: ``S``, ``X1``, ``X2`` and so on.
        vocabulary : iterable of str
        n_tags : int
            If above 0, only this many further symbols, ``T0`` and on, yield the words.
        random_state : int or numpy generator

        Returns
        -------
        PCFG
        """
        text = SymbolSequences(as_sentences([list(as_collection(vocabulary, "words"))]), "NFC")
        checks.count(len(text.distinct), "the size of the vocabulary")
        grammar = dense_grammar(n_hidden, n_tags, SymbolEncoder(sorted(text.distinct, key=str)))
        uniform = PCFGTables(grammar, np.ones(len(grammar.parents)))
        model = cls._starting_from(uniform.randomized(checks.generator(random_state)), "NFC")
        return model.set_params(n_hidden=n_hidden, random_state=random_state)

    def to_string(self) -> str:
        """Write the grammar in NLTK's notation, which `from_string` reads back.

        Labels that the notation cannot hold, and a treebank grammar's symbols, get coded names.
        Sub-symbols are written as ordinary symbols, such as ``NP^3``.

        Returns
        -------
        str
        """
        state = self.state_.explicit
        return nltk_grammar.write(state.grammar, state.probabilities)

    def fit(
        self,
        X: Inputs,
        y: Iterable[Tree | None] | None = None,
        sample_weight: SampleWeight = None,
        callback: Callback | None = None,
    ) -> Self:
        """Count the trees, and run EM if any is hidden.

        A sentence that the starting grammar cannot parse is left out, with a warning.

        `X` may be a Dask bag.

        Parameters
        ----------
        X : iterable
            Each item is a Tree or a list of words. Lists within a list are brackets that no phrase
            may cross, as in ``[["the", "dog"], "barks"]``.
        y : iterable of Tree or None, optional
            The trees of the sentences in X, for callers that keep the two apart.
        sample_weight : array, optional
        callback : function, optional
            Receives each record of `history_`, and stops EM by returning True.

        Returns
        -------
        self
        """
        markov = Markovization.checked(self.vertical, self.horizontal, self.strip_function_tags)
        earlier, alpha = self._warm_state(), checks.number(self.alpha, "alpha")
        splits = checks.count(self.splits, "splits", 0, MAX_SPLITS)
        checked_prune(self.prune)
        n_hidden = DEFAULT_HIDDEN if self.n_hidden is None else self.n_hidden
        data = shards_of(X, y, sample_weight, False).map(Examples, normal_form(self.normalize))
        if splits:
            return self._split_and_merge(data, earlier, markov, alpha, splits, callback)
        steps = InsideOutside(data, earlier, markov, alpha, n_hidden, data.threads(self.n_threads))
        if not steps.n_sentences:
            summary = Summary(steps.value(steps.first), "counting", True, [])
            return self.set_state(steps.first, summary)
        return self.set_state(*train_em(self, steps, callback))

    @property
    def probabilities_(self) -> Mapping[RuleName, float]:
        """The probabilities, keyed ``("S", ("NP", "VP"))`` or ``("N", "dog")``.

        A word among other children is in quotes. Sub-symbols are numbered, as in ``NP^<3>``.
        """
        return self.state_.explicit.named_probabilities

    @property
    def counts_(self) -> Mapping[RuleName, float]:
        """The counts, expected where trees are hidden, keyed as `probabilities_` is.

        With `splits`, a sub-symbol's expected count is divided as its smoothed probabilities are.
        """
        return self.state_.explicit.named_counts

    def log_probability(self, X: Inputs, y: Iterable[Tree] | None = None) -> Floats:
        """Return log p(sentence), or with trees log p(tree | sentence); -inf if there is no parse.

        Parameters
        ----------
        X : iterable of lists of words
        y : iterable of Tree, optional

        Returns
        -------
        ndarray
        """
        batch = self._batch(self.state_, X)
        return batch.log_partition() if y is None else batch.log_probability(as_trees(y))

    def log_joint(self, X: Inputs, y: Iterable[Tree] | None = None) -> Floats:
        """Return log p(sentence, tree).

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
        return self._batch(self.state_, trees if y is None else X).scores(trees)

    def log_partition(self) -> float:
        """Return the log probability of all finite trees: 0 unless the grammar is improper."""
        return float(self.state_.explicit.log_masses[0])

    def surprisal(self, X: Inputs) -> list[Floats]:
        """Return -log p(word | the words before it) in nats, for each word and the end.

        A sentence's values sum to ``-log_probability``. From the first word that no sentence of the
        grammar could have there, they are inf.

        Parameters
        ----------
        X : iterable of lists of words

        Returns
        -------
        list of ndarray, each one longer than its sentence
        """
        batch = self._batch(state := self.state_, X)
        prefixes, masses = np.empty(len(batch.words)), state.explicit.finite_log_masses()
        ends = batch.log_partition(log_masses=masses, prefixes=prefixes)
        after = np.insert(prefixes, batch.starts[1:], ends)
        before = np.insert(prefixes, batch.starts[:-1], 0)
        values = np.where(after > -np.inf, before, 0) - after
        return split(values, batch.starts + np.arange(len(batch.starts)))

    def sample(
        self, n: int, random_state: RandomState = None, max_length: int = 1000
    ) -> tuple[list[list[str]], list[Tree]]:
        """Draw sentences with their trees, from among the finite ones.

        An unseen word comes out as the name of its class, such as ``<unk Xx>``.

        Parameters
        ----------
        n : int
        random_state : int or numpy generator, optional
        max_length : int
            A sentence with more words is drawn again.

        Returns
        -------
        sentences, trees
        """
        weighted = self.state_.explicit.renormalized()
        checks.cells(50 * checks.count(n, "n", 0), "the samples")
        longest, seed = checks.count(max_length, "max_length", 1, 10**6), checks.seed(random_state)
        return weighted.parser.generate(n, longest, seed)

    def to_loglinear(self) -> TreeCRF:
        """Return the `TreeCRF` with the same p(tree | words), whose weights are log probabilities.

        It has ``warm_start=True``, so `fit` continues from there. It keeps this grammar's rules and
        words, and has no span features.

        Returns
        -------
        TreeCRF
        """
        if isinstance(weighted := self.state_.weighted, LatentGrammar):
            raise ValueError(
                "with splits, a tree's probability is a sum over hidden sub-symbols, which no "
                "TreeCRF can express; train with splits=0"
            )
        model = TreeCRF(warm_start=True, n_threads=self.n_threads, normalize=self.normalize)
        model.set_params(prune=self.prune, **weighted.grammar.markov.parameters())
        return model.set_state(TreeWeights.from_pcfg(weighted))

    def _split_and_merge(
        self,
        data: Shards[Examples],
        earlier: PCFGTables | None,
        markov: Markovization,
        alpha: float,
        splits: int,
        callback: Callback | None,
    ) -> Self:
        if markov[:2] not in ((1, 0), (PCFG.vertical, PCFG.horizontal)):
            warn(
                "with splits, vertical and horizontal are not used: sub-symbols take their place",
                InputWarning,
            )
        markov, n_threads = markov._replace(vertical=1, horizontal=0), data.threads(self.n_threads)
        steps = SplitMerge(data, earlier, markov, alpha, splits, self.max_iter, n_threads)

        def freeze(tables: SubSymbols) -> Callable[[], PCFGTables]:
            return partial(steps.finished, tables)

        fit = em(
            steps,
            n_init=self.n_init,
            max_iter=steps.n_steps,
            tol=0,
            random_state=self.random_state,
            verbose=self.verbose,
            callback=watching(callback, self, freeze),
        )
        summary = Summary(fit.objective, "em", None, fit.history)
        return self.set_state(steps.finished(fit.tables), summary)

    @classmethod
    def _starting_from(cls, tables: PCFGTables, form: Form) -> Self:
        model = cls(alpha=0.0, warm_start=True, normalize=form)
        return model.set_params(**tables.grammar.markov.parameters()).set_state(tables)
