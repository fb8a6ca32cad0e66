"""The probabilistic context-free grammar."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from loglin_core.features.symbols import SymbolEncoder
from loglin_core.formats import grammar_notation
from loglin_core.models.base import Model, Summary
from loglin_core.models.checkpoint import watching
from loglin_core.models.grammars.parser import Parser
from loglin_core.models.grammars.pcfg_training import (
    InsideOutside,
    PCFGTables,
    random_grammar,
    random_tables,
)
from loglin_core.models.grammars.tree_crf import TreeCRF
from loglin_core.sharding.inputs import shards_of
from loglin_core.solvers.em import em
from loglin_core.solvers.monitor import Callback
from loglin_core.structures.chart_batch import WeightedGrammar, text_of
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, log, split
from loglin_core.support.columns import as_collection
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.estimator import estimator
from loglin_core.support.normalization import Form
from loglin_core.trees.grammar import Key, markov_of
from loglin_core.trees.tree import Tree, assemble
from loglin_core.trees.treebank import trees_of

ROUNDING = 0.01  # how far written probabilities may sum from 1, as in NLTK


@estimator
class PCFG(Parser, Model[PCFGTables], kind="pcfg"):
    """A probabilistic grammar: counted from trees, trained by inside-outside EM, or written.

    Parameters
    ----------
    vertical : int
        A phrase's rules depend on so many labels: its own, its parent's and so on.
    horizontal : int or None
        Within a long rule, each child depends on so many before it. None keeps rules whole.
    alpha : float
        The pseudo-count of each word, spread over the tags of rare words of its shape and suffix.
        Unseen words are scored by those classes. 0 gives plain counts, and no parse for them.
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

    Examples
    --------
    >>> pcfg = PCFG.from_string("E -> E '+' E [0.3] | 'x' [0.7]")
    >>> print(pcfg.predict([["x", "+", "x"]])[0])
    (E (E x) + (E x))
    """

    _state_type = PCFGTables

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
    random_state: Any = 0
    verbose: bool = False
    strip_function_tags: bool = True
    normalize: str | None = "NFC"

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
        grammar, probabilities, form = grammar_notation.read(text)
        totals = np.bincount(grammar.parents, probabilities)
        for k in np.unique(grammar.parents):
            if abs(totals[k] - 1) > ROUNDING + 1e-9:
                name = grammar.symbols[k].name
                raise ValueError(f"the probabilities of {name} sum to {totals[k]:.6g}, not to 1")
        if undefined := grammar.undefined():
            warn(
                f"the symbols {undefined!r:.200} have no rules, so no parse can use them; check "
                "their spelling, and put words in straight quotes",
                InputWarning,
            )
        return cls._starting_from(PCFGTables(grammar, probabilities), form)

    @classmethod
    def random(
        cls, n_hidden: int, vocabulary: Iterable[str], n_tags: int = 0, random_state: Any = 0
    ) -> Self:
        """Make a grammar with every binary rule, at random probabilities, as a start for EM.

        Parameters
        ----------
        n_hidden : int
            The number of nonterminals: ``S``, ``X1``, ``X2`` and so on.
        vocabulary : iterable of str
        n_tags : int
            If above 0, only so many further symbols, ``T0`` and on, yield the words.
        random_state : int or numpy generator

        Returns
        -------
        PCFG
        """
        listed = list(as_collection(vocabulary, "words"))
        words = SymbolEncoder(sorted(text_of([listed], "NFC").distinct))
        checks.count(len(words), "the size of the vocabulary")
        grammar = random_grammar(n_hidden, n_tags, words)
        even = PCFGTables(grammar, np.ones(len(grammar.parents)))
        model = cls._starting_from(random_tables(even, checks.generator(random_state)), "NFC")
        return model.set_params(n_hidden=n_hidden, random_state=random_state)

    def to_string(self) -> str:
        """Write the grammar in NLTK's notation, which `from_string` reads back.

        Labels that the notation cannot hold, and a treebank grammar's symbols, get coded names.

        Returns
        -------
        str
        """
        return grammar_notation.write(self.state_.grammar, self.state_.probabilities)

    def fit(
        self,
        X: Iterable[Any],
        y: Iterable[Tree | None] | None = None,
        sample_weight: Any = None,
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
            Gets each record of `history_`, and stops EM by returning True.

        Returns
        -------
        self
        """
        markov = markov_of(self.vertical, self.horizontal, self.strip_function_tags)
        fitted = self._state if checks.flag(self.warm_start, "warm_start") else None
        steps = InsideOutside(shards_of(X, y, sample_weight, False), self, markov, fitted)
        if not steps.n_sentences:
            return self.set_state(
                steps.first, Summary(steps.value(steps.first), "counting", True, [])
            )
        callback = watching(callback, self, lambda tables: lambda: tables)
        tables, value, converged, history = em(
            steps,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            random_state=self.random_state,
            verbose=self.verbose,
            callback=callback,
        )
        return self.set_state(tables, Summary(value, "em", converged, history))

    @property
    def probabilities_(self) -> Mapping[Key, float]:
        """The probabilities, keyed ``("S", ("NP", "VP"))`` or ``("N", "dog")``.

        A word among other children is in quotes.
        """
        return self.state_.named_probabilities

    @property
    def counts_(self) -> Mapping[Key, float]:
        """The counts, expected where trees are hidden, keyed as `probabilities_` is."""
        return self.state_.named_counts

    def log_probability(self, X: Iterable[Any], y: Iterable[Tree] | None = None) -> Floats:
        """Give log p(sentence), or with trees log p(tree | sentence); -inf where there is no parse.

        Parameters
        ----------
        X : iterable of lists of words
        y : iterable of Tree, optional

        Returns
        -------
        ndarray
        """
        return self._batch(X).log_partition() if y is None else self._conditional(X, y)

    def log_joint(self, X: Iterable[Any], y: Iterable[Tree] | None = None) -> Floats:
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
        trees = trees_of(X if y is None else y)
        return self._batch(trees if y is None else X).scores(trees)

    def log_partition(self) -> float:
        """Give the log of the probability of all finite trees: 0 unless the grammar leaks mass."""
        return float(log(self.state_.masses[:1])[0])

    def surprisal(self, X: Iterable[Any]) -> list[Floats]:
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
        batch = self._batch(X)
        prefixes = np.empty(len(batch.words))
        ends = batch.log_partition(log_masses=self._log_masses(), prefixes=prefixes)
        after = np.insert(prefixes, batch.starts[1:], ends)
        before = np.insert(prefixes, batch.starts[:-1], 0)
        values = np.where(after > -np.inf, before, 0) - after
        return split(values, batch.starts + np.arange(len(batch.starts)))

    def sample(
        self, n: int, random_state: Any = None, max_length: int = 1000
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
        grammar, masses = self.state_.grammar, np.append(self._log_masses(), 0)
        if masses[0] == -np.inf:
            raise ValueError("the grammar has no finite tree")
        scores = self._weighted().scores.copy()
        scores[: len(grammar.rules)] += masses[grammar.rules[:, 1:]].sum(axis=1)
        scores -= np.where(masses > -np.inf, masses, 0)[grammar.parents]
        checks.cells(50 * checks.count(n, "n", 0), "the samples")
        longest = checks.count(max_length, "max_length", 1, 10**6)
        parser = WeightedGrammar(grammar, scores).parser
        (nodes, ends, _), rows, word_ends = parser.generate(n, longest, checks.seed(random_state))
        names = np.array(grammar.words.names, object)
        X = [each.tolist() for each in np.split(names[rows], word_ends)[:-1]]
        parts = zip(np.split(nodes, ends), X, strict=False)
        return X, [assemble(own.tolist(), grammar.labels, words) for own, words in parts]

    def to_loglinear(self) -> TreeCRF:
        """Give the `TreeCRF` with the same p(tree | words); its weights are the log probabilities.

        It has ``warm_start=True``, so `fit` goes on from there. It keeps this grammar's rules and
        words, and has no span features.

        Returns
        -------
        TreeCRF
        """
        return TreeCRF._twin_of(self._weighted(), self.n_threads, self.normalize)

    @classmethod
    def _starting_from(cls, tables: PCFGTables, form: Form) -> Self:
        given = tables.grammar.markov.parameters
        return cls(**given, alpha=0.0, warm_start=True, normalize=form).set_state(tables, None)

    def _weighted(self) -> WeightedGrammar:
        return self.state_.weighted

    def _log_masses(self) -> Floats:
        if np.isinf(masses := self.state_.masses).any():
            raise ValueError("the probabilities sum to over 1, and their mass is infinite")
        return log(masses)
