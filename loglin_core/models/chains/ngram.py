"""The n-gram language model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Self

import numpy as np

from loglin_core._native.features import decode_symbols
from loglin_core._native.ngrams import MARKS, SMOOTHINGS, Counts
from loglin_core.formats import arpa
from loglin_core.formats.sentences import Sentences, text_batches
from loglin_core.models.base import Model, Summary
from loglin_core.models.chains.ngram_tables import END, START, NGramTables, NGramView
from loglin_core.models.mappings import Key
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, split, starts_of
from loglin_core.support.errors import warn
from loglin_core.support.estimator import estimator
from loglin_core.support.lines import Source, write_lines
from loglin_core.support.normalization import normal_form
from loglin_core.support.types import Path, RandomState

UNITS = ("words", "characters")


@estimator
class NGram(Model[NGramTables], kind="ngram"):
    """A language model in which each word depends on the few before it.

    Sentences are lists of words, or `formats.Lines`, a `pathlib.Path` or an open file with one
    sentence a line. The end, ``</s>``, is scored and counted; the start, ``<s>``, is context only.
    Unseen words score as ``<unk>``.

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
        For scoring.
    normalize : "NFC" or None
        As for `CRF`. `from_arpa` sets None.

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
        return cls(len(state.table.sizes()), unit=unit, normalize=None).set_state(state)

    def to_arpa(self, path: Path) -> None:
        """Write an ARPA file in UTF-8, gzipped if the name ends in ``.gz``.

        A token that is one blank is written as ``<U+0020>`` and the like, and read back as it was.

        Parameters
        ----------
        path : path
        """
        state = self.state_
        write_lines(path, arpa.write(state.vocabulary, state.table, state.characters))

    def fit(self, X: Sentences, y: object = None) -> Self:
        """Count the n-grams in one streaming pass, and smooth.

        Parameters
        ----------
        X : sentences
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
        counts = Counts(order)
        for batch in text_batches(X, normal_form(self.normalize), characters):
            counts.add(batch)
        totals = counts.word_counts()
        if totals.sum() == totals[END]:
            raise ValueError("there is nothing to train on")
        kept = np.arange(len(totals)) < len(MARKS)
        ranked = np.argsort(-totals[len(MARKS) :], kind="stable")[:most] + len(MARKS)
        kept[ranked] = totals[ranked] >= least
        if not kept.all():
            counts.keep_words(kept)
        likelihood, fallbacks = counts.smooth(smoothing, alpha, thresholds)
        # An alphabet has too few rare letters to estimate their discounts, however long the text.
        if fallbacks and not (characters and fallbacks == [1]):
            warn(
                f"the text is too small or too regular to estimate Kneser-Ney discounts for order "
                f"{', '.join(map(str, fallbacks)):.60}, so they fall back to 0.5, 1 and 1.5",
                UserWarning,
            )
        state = NGramTables(counts.vocabulary, counts.finish(), characters)
        return self.set_state(state, Summary(-likelihood, "counting", True, []))

    @property
    def vocabulary_(self) -> list[str]:
        """The words that can be predicted, ``<unk>`` and ``</s>`` among them."""
        return [word for k, word in enumerate(self.state_.words) if k != START]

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
        scores = self.state_.score(X, self.normalize, self.n_threads, bos, eos)
        with np.errstate(over="ignore"):
            return np.exp(-scores.totals / np.maximum(scores.lengths, 1))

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
        scores = self.state_.score(X, self.normalize, self.n_threads, warns=False)
        return scores.unknown / np.maximum(scores.lengths - 1, 1)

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
        return decode_symbols(*state.table.sample(n, prefix, longest, seed), state.words)

    def _thresholds(self, order: int) -> list[int]:
        given = list(self.prune) if isinstance(self.prune, Iterable) else [0, self.prune]
        listed = [checks.count(n, "prune", 0, 2**62) for n in given]
        if listed[:1] != [0] or any(a > b for a, b in pairwise(listed)):
            raise ValueError(
                f"prune must start at 0 and never decrease, found {listed}; min_count drops words"
            )
        return (listed + listed[-1:] * order)[:order]
