"""The n-gram language model."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from loglin_core._native.features import decode_symbols
from loglin_core._native.ngrams import MARKS, SMOOTHINGS
from loglin_core.formats import arpa, kenlm_binary
from loglin_core.formats.sentences import Sentences
from loglin_core.models.base import Model, Summary
from loglin_core.models.chains.ngram_counting import counted, limit_vocabulary
from loglin_core.models.chains.ngram_mixture import mixture_weights, word_scores
from loglin_core.models.chains.ngram_tables import START, NGramTables, NGramView
from loglin_core.models.mappings import Key
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, split, starts_of
from loglin_core.support.errors import warn
from loglin_core.support.estimator import estimator
from loglin_core.support.lines import Source, write_lines
from loglin_core.support.memory import Memory, within
from loglin_core.support.normalization import normal_form
from loglin_core.support.types import Path, RandomState

UNITS = ("words", "characters")


@estimator
class NGram(Model[NGramTables], kind="ngram"):
    """A language model in which each word depends on the few before it.

    Sentences are lists of words, or `formats.Lines`, a `pathlib.Path` or an open file with one
    sentence a line. The end, ``</s>``, is scored and counted; the start, ``<s>``, is context only.
    Unseen words score as ``<unk>``. In an Arrow column of strings, or in `formats.Lines`, a string
    of several lines is a document: each line is a sentence, and the document gets one result.

    Parameters
    ----------
    order : int
    smoothing : {"kneser-ney", "witten-bell", "additive", "none"}
        The first two are interpolated, and Kneser-Ney is the modified form, as in KenLM.
    alpha : float
        What "additive" adds to each count.
    unit : {"words", "characters"}
        With "characters", a sentence may also be a string.
    min_count : int
        Rarer words are counted as ``<unk>``.
    max_words : int, optional
        The size of the vocabulary. Words outside the most frequent are counted as ``<unk>``.
    prune : int or list of int
        Drop n-grams of two or more words that occur at most this often. A list has a threshold for
        each order from 1, as KenLM's ``--prune`` has: it starts at 0 and never decreases, and its
        last holds for the higher orders.
    n_threads : int, optional
    normalize : "NFC" or None
        As for `CRF`. `from_arpa` and `from_kenlm` set None.
    memory : int or str, optional
        The bytes that `fit` may hold, such as "500MB". The rest goes to temporary files, where the
        fitted model then stays until it is deleted. The vocabulary must fit into memory.

    Examples
    --------
    >>> lm = NGram(2, "none").fit([["a", "b"], ["a", "a"]])
    >>> round(lm.next_distribution(["a"])["b"], 3)
    0.333
    """

    order: int = 3
    smoothing: str = "kneser-ney"
    _: KW_ONLY
    alpha: float = 1.0
    unit: str = "words"
    min_count: int = 1
    max_words: int | None = None
    prune: int | Sequence[int] = 0
    n_threads: int | None = None
    normalize: str | None = "NFC"
    memory: Memory = None

    @classmethod
    def from_arpa(cls, path: Source, encoding: str = "utf-8-sig", unit: str | None = None) -> Self:
        """Read an ARPA file. It holds no counts, so `counts_` are 0.

        Parameters
        ----------
        path : path or binary file
        encoding : str
        unit : {"words", "characters"}, optional
            Words by default, unless `to_arpa` wrote the file from a model of characters.

        Returns
        -------
        NGram
        """
        vocabulary, table, characters = arpa.read(path, encoding)
        unit = UNITS[characters] if unit is None else checks.choice(unit, "unit", UNITS)
        state = NGramTables(vocabulary, table, unit == "characters")
        return cls(table.order, unit=unit, normalize=None).set_state(state)

    @classmethod
    def from_kenlm(cls, path: Path, mmap: bool = True) -> Self:
        """Open a binary file of KenLM's default kind, "probing".

        It holds hashes in place of n-grams, so the model can score, but not list them.

        Parameters
        ----------
        path : path
        mmap : bool
            As for `load`.

        Returns
        -------
        NGram

        Raises
        ------
        ValueError
            If the file is damaged, or is of another kind, such as a trie.
        """
        try:
            vocabulary, data, tables, ids = kenlm_binary.read(path, checks.flag(mmap, "mmap"))
            parts = {"kenlm": data, "tables": tables, "ids": ids}
            state = NGramTables.of_parts(vocabulary, False, parts)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)} cannot be read: {error}") from None
        return cls(len(tables), normalize=None).set_state(state)

    @classmethod
    def mix(
        cls, models: Iterable["NGram"], X: Sentences | None = None, weights: ArrayLike | None = None
    ) -> Self:
        """Interpolate models linearly, as to adapt a large one to a domain.

        The mixture knows all their words. Each model shares its probability of ``<unk>`` equally
        with the words that only the others know.

        Parameters
        ----------
        models : list of NGram
        X : sentences, optional
            Held-out text, on which EM finds the weights. They are kept in `mixture_weights_`.
        weights : array, optional
            In place of `X`.

        Returns
        -------
        NGram
        """
        models = list(models)
        if not models or not all(isinstance(model, NGram) for model in models):
            raise TypeError("models must be a list of fitted NGram models")
        states, summary = [model.state_ for model in models], None
        if len({state.characters for state in states}) > 1:
            raise ValueError("models of words cannot be mixed with models of characters")
        if (X is None) == (weights is None):
            raise ValueError("pass either held-out sentences or weights")
        form = next((model.normalize for model in models if model.normalize), None)
        if weights is None:
            weights, summary = mixture_weights(word_scores(states, X, normal_form(form)))
        shares = checks.weight_vector(weights, "weights", len(states))
        if shares.min() < 0 or abs(shares.sum() - 1) > 1e-4:
            raise ValueError(f"weights must not be negative, and must sum to 1; found {shares}")
        state = NGramTables.mixture(states, shares / shares.sum())
        model = cls(state.table.order, unit=UNITS[state.characters], normalize=form)
        return model.set_state(state, summary)

    def compress(self, *, bits: int = 8) -> Self:
        """Return a copy in about a quarter of the space, which is queried as it is.

        It keeps every n-gram, but rounds their probabilities and back-offs, and drops their counts.
        To drop n-grams, train with `prune`.

        Parameters
        ----------
        bits : {8, 16}
            The size of a probability, and of a back-off.

        Returns
        -------
        NGram
        """
        if checks.count(bits, "bits") not in (8, 16):
            raise ValueError(f"bits must be 8 or 16, found {bits}")
        return self._changed_copy(lambda state: state.compressed(bits))

    def to_arpa(self, path: Path) -> None:
        """Write an ARPA file in UTF-8, gzipped if the name ends in ``.gz``.

        A token that is one blank is written as ``<U+0020>`` and the like, and read back as it was.

        Parameters
        ----------
        path : path
        """
        state = self.state_
        write_lines(path, arpa.write(state.vocabulary, state.listable("write"), state.characters))

    def fit(self, X: Sentences, y: object = None) -> Self:
        """Count the n-grams in one streaming pass, and smooth.

        Parameters
        ----------
        X : sentences
            Or a Dask bag of lists of words, or of lines.
        y
            Ignored; it is there for pipelines.

        Returns
        -------
        self
        """
        order = checks.count(self.order, "order", 1, arpa.MAX_ORDER)
        smoothing = checks.choice(self.smoothing, "smoothing", SMOOTHINGS)
        alpha, thresholds = checks.number(self.alpha, "alpha"), self._thresholds(order)
        characters = checks.choice(self.unit, "unit", UNITS) == "characters"
        least = checks.count(self.min_count, "min_count")
        most = None if self.max_words is None else checks.count(self.max_words, "max_words")
        with within(self.memory):
            counts = counted(X, order, normal_form(self.normalize), characters, self.n_threads)
            limit_vocabulary(counts, least, most)
            table, likelihood, fallbacks = counts.estimate(smoothing, alpha, thresholds)
        # An alphabet has too few rare letters to estimate their discounts, however long the text.
        if fallbacks and not (characters and fallbacks == [1]):
            warn(
                f"the text is too small or too regular to estimate Kneser-Ney discounts for order "
                f"{', '.join(map(str, fallbacks)):.60}, so they fall back to 0.5, 1 and 1.5",
                UserWarning,
            )
        state = NGramTables(counts.vocabulary, table, characters)
        return self.set_state(state, Summary(-likelihood, "counting", True, []))

    @property
    def vocabulary_(self) -> list[str]:
        """The words that can be predicted, ``<unk>`` and ``</s>`` among them."""
        return [word for k, word in enumerate(self.state_.words) if k != START]

    @property
    def mixture_weights_(self) -> Floats:
        """The weight of each model of a `mix`."""
        if "weights" not in (parts := self.state_.parts):
            raise AttributeError("this model is not a mixture")
        return np.array(parts["weights"])

    @property
    def counts_(self) -> Mapping[Key, float]:
        """How often each n-gram occurs, keyed ``(("the", "big"), "dog")`` or ``((), "dog")``."""
        return NGramView(self.state_, counts=True)

    @property
    def probabilities_(self) -> Mapping[Key, float]:
        """The smoothed probabilities of the same n-grams; `next_distribution` has the others."""
        return NGramView(self.state_, counts=False)

    def log_probability(self, X: Sentences, bos: bool = True, eos: bool = True) -> Floats:
        """Return the natural log probability of each sentence.

        Parameters
        ----------
        X : sentences
        bos : bool
            Whether the first word follows ``<s>``. Otherwise it has no context, as in a fragment.
        eos : bool
            Whether ``</s>`` is scored after the last word. A mark that the text itself has at a
            sentence's start or end always counts.

        Returns
        -------
        ndarray
        """
        return self.state_.score(X, self.normalize, self.n_threads, bos, eos).totals

    def sentence_log_probability(
        self, sentence: str | Iterable[str], bos: bool = True, eos: bool = True
    ) -> float:
        """Return the log probability of one sentence, at far less cost than a batch of one.

        Parameters
        ----------
        sentence : str, or list of words
            A string is a line, which is split as those of a file are.
        bos, eos : bool
            As for `log_probability`.

        Returns
        -------
        float
        """
        return self.state_.queries.sentence(sentence, self.normalize, bos, eos)

    def start(self, bos: bool = True) -> Hashable:
        """Return the state from which a decoder scores a sentence, by `step`.

        Parameters
        ----------
        bos : bool
            Whether the first word follows ``<s>``.

        Returns
        -------
        state
            It can be hashed and pickled. Equal states score all later words alike.
        """
        has_context = self.state_.table.order > 1
        return np.int32(START).tobytes() if checks.flag(bos, "bos") and has_context else b""

    def step(self, state: Hashable, word: str) -> tuple[float, Hashable]:
        """Score one more word.

        Parameters
        ----------
        state
            From `start`, or from the last step.
        word : str
            ``"</s>"`` ends the sentence.

        Returns
        -------
        log_probability : float
        state
        """
        return self.state_.queries.step(state, word, self.normalize)

    def perplexity(self, X: Sentences, bos: bool = True, eos: bool = True) -> float:
        """Return the perplexity of all the sentences together.

        Parameters
        ----------
        X : sentences
        bos, eos : bool
            As for `log_probability`.

        Returns
        -------
        float
        """
        return self.state_.score(X, self.normalize, self.n_threads, bos, eos).perplexity()

    def perplexities(self, X: Sentences, bos: bool = True, eos: bool = True) -> Floats:
        """Return the perplexity of each sentence. To filter a text, use `unknown_shares` too.

        Parameters
        ----------
        X : sentences
        bos, eos : bool
            As for `log_probability`.

        Returns
        -------
        ndarray
            A sentence with nothing to score gets 1.
        """
        return self.state_.score(X, self.normalize, self.n_threads, bos, eos).perplexities()

    def unknown_shares(self, X: Sentences) -> Floats:
        """Return the share of each sentence's words that score as ``<unk>``; 0 if it has none.

        Where ``<unk>`` was common in training, a line of unknown words has a low perplexity.

        Parameters
        ----------
        X : sentences

        Returns
        -------
        ndarray
        """
        return self.state_.score(X, self.normalize, self.n_threads, warns=False).unknown_shares()

    def score(self, X: Sentences, y: object = None) -> float:
        """Return the mean log probability of a word, which model selection maximises.

        Parameters
        ----------
        X : sentences
        y
            Ignored; it is there for pipelines.

        Returns
        -------
        float
        """
        return self.state_.score(X, self.normalize, self.n_threads).mean()

    def surprisal(self, X: Sentences, bos: bool = True, eos: bool = True) -> list[Floats]:
        """Return -log p in nats for each word, and then for the end.

        Parameters
        ----------
        X : sentences
        bos, eos : bool
            As for `log_probability`.

        Returns
        -------
        list of ndarray
        """
        scores = self.state_.score(X, self.normalize, self.n_threads, bos, eos, per_word=True)
        return split(0 - scores.per_word, starts_of(scores.lengths))

    def next_distribution(self, context: Iterable[str] = ()) -> dict[str, float]:
        """Return the probability of every word of `vocabulary_` after a sentence's first words.

        Parameters
        ----------
        context : list of str
            The sentence so far. Only the last ``order - 1`` words matter, and fewer than that are
            taken to start the sentence.

        Returns
        -------
        dict
        """
        state = self.state_
        shares = np.exp(state.table.next(state.prefix(context, self.normalize))).tolist()
        distribution = dict(zip(state.words, shares, strict=True))
        del distribution[MARKS[START]]
        return distribution

    def sample(
        self,
        n: int,
        random_state: RandomState = None,
        context: Iterable[str] = (),
        max_length: int = 10_000,
    ) -> list[list[str]]:
        """Draw sentences.

        Parameters
        ----------
        n : int
        random_state : int or numpy generator, optional
        context : list of str
            Words to continue from. They are not part of the result.
        max_length : int
            A sentence is cut after this many words.

        Returns
        -------
        list of lists of str
        """
        state, longest = self.state_, checks.count(max_length, "max_length", 0, 2**31)
        checks.cells(10 * checks.count(n, "n", 0), "the samples")
        prefix, seed = state.prefix(context, self.normalize), checks.seed(random_state)
        table = state.listable("sample") if "packed" in state.parts else state.table
        return decode_symbols(*table.sample(n, prefix, longest, seed), state.words)

    def _thresholds(self, order: int) -> list[int]:
        given = list(self.prune) if isinstance(self.prune, Iterable) else [0, self.prune]
        listed = [checks.count(n, "prune", 0, 2**62) for n in given]
        if listed[:1] != [0] or any(a > b for a, b in pairwise(listed)):
            raise ValueError(
                f"prune must start at 0 and never decrease, found {listed}; min_count drops words"
            )
        return (listed + listed[-1:] * order)[:order]
