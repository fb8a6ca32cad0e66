"""Word clusters: the classes of a class-based bigram model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from loglin_core._native import engine
from loglin_core._native.features import StringTable
from loglin_core._native.ngrams import MARKS, Counts, Listing
from loglin_core.features.corpus import Corpus
from loglin_core.formats.brown import read_paths
from loglin_core.formats.sentences import Sentences, text_batches
from loglin_core.models.base import Model, Summary
from loglin_core.models.chains.ngram_tables import END, START
from loglin_core.solvers.monitor import Monitor
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, starts_of
from loglin_core.support.errors import warn
from loglin_core.support.estimator import estimator
from loglin_core.support.lines import Source
from loglin_core.support.normalization import normal_form
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field

MOST_CLUSTERS = 5000
SPLIT, FEWEST_COARSE, COARSE_PASSES = 5, 40, 3
SMOOTHING = 0.1  # added to the count of each pair of classes, to score other text


@dataclass(frozen=True, eq=False)
class Clusterings(StoredFields, kind="clusterings"):
    """Each word's cluster in some clusterings, and the counts of the finest.

    Clusters from a `paths` file have no counts. Their numbers are paths, behind a leading 1.
    """

    words: StringTable
    sizes: list[int]  # the name of each clustering, rising
    clusters: Ids  # (clusterings, words)
    counts: Floats | None = None  # of each word, and then of <unk>
    pairs: Floats | None = None  # of classes. The last class is the sentence boundary
    unknown: int = 0  # the class of <unk>

    def mapping(self, k: int) -> dict[str, int | str]:
        """Return the k-th clustering."""
        numbers = self.clusters[k].tolist()
        names = numbers if self.counts is not None else [bin(number)[3:] for number in numbers]
        return dict(zip(self.words, names, strict=True))

    @cached_property
    def log_tables(self) -> tuple[Ids, Floats, Floats]:
        """Each word's class and log probability in it, with <unk> last; and the transitions."""
        if self.counts is None or self.pairs is None:
            raise ValueError(
                "a paths file holds no counts of pairs, so this model cannot score text"
            )
        classes = np.append(self.clusters[-1], np.int32(self.unknown))
        totals = np.bincount(classes, self.counts, len(self.pairs))
        pairs = (self.pairs + SMOOTHING) * np.append(totals[:-1] > 0, True)
        with np.errstate(divide="ignore"):
            transitions = np.log(pairs / pairs.sum(axis=1, keepdims=True))
        return classes, np.log(self.counts / totals[classes]), transitions

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self, n = cls(**record), len(field(record, "words", StringTable))
        expect(field(record, "sizes", list) and all(type(k) is int for k in self.sizes), "sizes")
        clusters = array_field(record, "clusters", np.int32, len(self.sizes), n)
        expect(clusters.min(initial=0) >= 0, "clusters")
        if self.counts is not None:
            k = len(array_field(record, "pairs", np.float64, None, None))
            for name, shape, least in (("counts", [n + 1], 1), ("pairs", [k, k], 0)):
                counts = array_field(record, name, np.float64, *shape)
                expect(((counts >= least) & (counts < 1e30)).all(), name)
            expect(
                0 <= field(record, "unknown", int) < k - 1 > clusters[-1].max(initial=0), "clusters"
            )
        return self


@estimator
class WordClusters(Model[Clusterings], kind="word-clusters"):
    """Groups words that occur in like contexts, as features for a tagger: ``CRF(clusters=...)``.

    It is the bigram model p(word | previous) = p(class | previous class) p(word | class), whose
    classes are found by the exchange algorithm. Sentences are given as for `NGram`.

    Parameters
    ----------
    n_clusters : int or list of int
        Each size makes one clustering. The largest is the one that scores text.
    min_count : int
        Rarer words are counted as one unknown word, and get no cluster.
    tol : float
        Stop when a pass raises the log-likelihood by less than this share of it.
    max_iter : int
        The most passes over the words, for each size.
    n_threads, verbose, normalize
        As for `CRF`. The clusters do not depend on `n_threads`.

    Examples
    --------
    >>> text = [[a, b] for a in ("the", "a") for b in ("cat", "dog")]
    >>> clusters = WordClusters(2).fit(text).clusters_[2]
    >>> clusters["cat"] == clusters["dog"] != clusters["the"]
    True
    """

    n_clusters: int | Sequence[int] = (100, 500)
    _: KW_ONLY
    min_count: int = 1
    tol: float = 5e-5
    max_iter: int = 50
    n_threads: int | None = None
    verbose: bool = False
    normalize: str | None = "NFC"

    @classmethod
    def from_brown(
        cls,
        path: Source,
        lengths: int | Iterable[int] = (4, 6, 10, 20),
        encoding: str = "utf-8-sig",
    ) -> Self:
        """Read the ``paths`` file of Brown clustering. Such a model cannot score text.

        Parameters
        ----------
        path : path or binary file
        lengths : int or list of int
            Each makes one clustering, whose clusters are the paths' first so many bits.
        encoding : str

        Returns
        -------
        WordClusters
        """
        sizes, paths = _sizes(lengths, "lengths", 30), read_paths(path, encoding)
        clusters = np.array(
            [[int("1" + bits[:n], 2) for bits in paths.values()] for n in sizes], np.int32
        )
        return cls(normalize=None).set_state(Clusterings(StringTable(paths), sizes, clusters))

    def fit(self, X: Sentences, y: object = None) -> Self:
        """Count the bigrams in one streaming pass, and cluster the words.

        Parameters
        ----------
        X : sentences
        y
            Ignored; it is there for pipelines.

        Returns
        -------
        self
        """
        sizes = _sizes(self.n_clusters, "n_clusters", MOST_CLUSTERS)
        n_threads, max_iter = (
            checks.threads(self.n_threads),
            checks.count(self.max_iter, "max_iter"),
        )
        monitor = Monitor(self.tol, None, verbose=self.verbose)
        text = _Bigrams(X, self.normalize, checks.count(self.min_count, "min_count"))
        found, converged = [], True
        with monitor:
            for size in sizes:
                classes, is_done = text.cluster(size, monitor, max_iter, n_threads)
                found.append(classes)
                converged &= is_done
        if not converged:
            warn(
                f"clustering stopped after {max_iter} passes, short of tol={self.tol:g}; "
                "raise max_iter or tol"
            )
        summary = Summary(monitor.history[-1]["objective"], "exchange", converged, monitor.history)
        return self.set_state(text.state(sizes, np.array(found)), summary)

    @property
    def clusters_(self) -> dict[int, dict[str, int | str]]:
        """For each size, a dict from words to clusters. After `from_brown`, those are paths."""
        state = self.state_
        return {size: state.mapping(k) for k, size in enumerate(state.sizes)}

    def log_probability(self, X: Sentences) -> Floats:
        """Return the natural log probability of each sentence, with its end.

        Transitions are smoothed, and unknown words count as one word of the class of the rarest.

        Parameters
        ----------
        X : sentences

        Returns
        -------
        ndarray
        """
        return self._score(X)[0]

    def score(self, X: Sentences, y: object = None) -> float:
        """Return the mean log probability of a word or a sentence's end.

        Parameters
        ----------
        X : sentences
        y
            Ignored; it is there for pipelines.

        Returns
        -------
        float
        """
        totals, n = self._score(X)
        if not n:
            raise ValueError("there is no sentence to score")
        return float(totals.sum() / n)

    def perplexity(self, X: Sentences) -> float:
        """Return the perplexity of all the sentences together.

        Parameters
        ----------
        X : sentences

        Returns
        -------
        float
        """
        return math.exp(-self.score(X))

    def _score(self, X: Sentences) -> tuple[Floats, int]:
        """Return each sentence's log probability, and how many words and ends they have."""
        state, totals, n = self.state_, [np.zeros(0)], 0
        classes, emissions, transitions = state.log_tables
        for batch in text_batches(X, normal_form(self.normalize)):
            ids, lengths = batch.numbers(state.words, False)
            starts = starts_of(lengths)
            path = np.insert(classes[ids], starts, len(transitions) - 1)
            logs = transitions[path[:-1], path[1:]] + np.insert(emissions[ids], starts[1:], 0)
            totals.append(np.add.reduceat(logs, starts_of(lengths + 1)[:-1]))
            n += len(logs)
        return np.concatenate(totals), n


class _Bigrams:
    """The counts of a text. Words are numbered by falling count, and the boundary comes last."""

    def __init__(self, X: Sentences, normalize: str | None, min_count: int) -> None:
        from scipy.sparse import csr_array

        counts = Counts(2)
        for batch in text_batches(X, normal_form(normalize)):
            counts.add(batch)
        totals = counts.word_counts()
        if totals.sum() == totals[END]:
            raise ValueError("there is nothing to train on")
        totals[[START, END]] = 0
        is_kept = (totals >= min_count) & (np.arange(len(totals)) >= len(MARKS))
        totals[0], is_kept[0] = totals[~is_kept].sum(), True  # the others become <unk>
        order = np.argsort(-np.where(is_kept, totals, -1), kind="stable")[: is_kept.sum()]
        n, self.unknown = len(order), int(np.argmin(order))
        numbers = np.full(len(totals), self.unknown, np.int32)
        numbers[order], numbers[[START, END]] = np.arange(n), n
        before, after, times = _bigrams(counts)
        self.matrix = csr_array(
            (times.astype(float), (numbers[before], numbers[after])), (n + 1, n + 1)
        )
        self._sides = Corpus.of_sparse(self.matrix), Corpus.of_sparse(self.matrix.T.tocsr())
        self.words = counts.vocabulary.subset(np.delete(order, self.unknown))
        self.counts = totals[order].astype(float)

    def cluster(
        self, size: int, monitor: Monitor, max_iter: int, n_threads: int
    ) -> tuple[Ids, bool]:
        """Return the class of each word and of the boundary, and whether the passes converged."""
        size = min(size, len(self.counts))
        classes, before = self._start(size, n_threads), math.inf
        constant = float(self.counts @ np.log(np.maximum(self.counts, 1)))
        for _ in range(max_iter):
            objective = -constant - engine.exchange_words(*self._sides, size, classes, n_threads)
            monitor.record("exchange", objective, None)
            if before - objective <= monitor.tolerance(objective):
                return classes, True
            before = objective
        return classes, False

    def _start(self, size: int, n_threads: int) -> Ids:
        """Split the classes of a rough, coarser clustering, which leads to a better optimum."""
        n, coarser = len(self.counts), -(-size // SPLIT)
        if coarser < FEWEST_COARSE:
            return np.append(np.arange(n) % size, size).astype(np.int32)
        classes = np.append(np.arange(n) % coarser, coarser).astype(np.int32)
        for _ in range(COARSE_PASSES):
            engine.exchange_words(*self._sides, coarser, classes, n_threads)
        order = np.argsort(classes[:-1], kind="stable")
        ranks = np.arange(n) - np.searchsorted(classes[order], classes[order])
        classes[order], classes[-1] = (classes[order] + coarser * (ranks % SPLIT)) % size, size
        return classes

    def state(self, sizes: list[int], classes: Ids) -> Clusterings:
        """Return the fitted state, given what `cluster` found for each size."""
        finest, cells = classes[-1], self.matrix.tocoo()
        n = int(finest[-1]) + 1
        pairs = np.bincount(finest[cells.row] * n + finest[cells.col], cells.data, n * n)
        unknown, count = int(finest[self.unknown]), self.counts[self.unknown]
        if not count:  # new words are about as common as those seen once, and like them
            singles = np.bincount(finest[:-1], self.counts == 1)
            unknown, count = int(singles.argmax()), max(singles.sum(), 1)
        clusters = np.ascontiguousarray(np.delete(classes[:, :-1], self.unknown, axis=1))
        counts = np.append(np.delete(self.counts, self.unknown), count)
        return Clusterings(
            self.words, sizes, clusters, counts, pairs.reshape(n, n).astype(float), unknown
        )


def _sizes(given: object, name: str, most: int) -> list[int]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not (sizes := sorted({checks.count(size, name, 1, most) for size in listed})):
        raise ValueError(f"{name} is empty")
    return sizes


def _bigrams(counts: Counts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first word, the second word and the count of each bigram."""
    table = counts.estimate("none", 0, [])[0]
    *_, codes, _, by_code = table.arrays()[1]
    before, after = Listing(table).words(1, 0, len(codes)).T
    return before, after, by_code[codes]
