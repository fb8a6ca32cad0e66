"""Naive Bayes's counts, the weights that follow from them, and the steps of EM."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from loglin_core import kernels
from loglin_core.features.encoder import Encoder, PresenceEncoder
from loglin_core.models.choices.examples import Rows
from loglin_core.models.linear import Linear
from loglin_core.sharding.shards import Shards
from loglin_core.solvers.em import Steps
from loglin_core.support.arrays import Floats, log, sums_by
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field


@dataclass(frozen=True, eq=False)
class BayesCounts(StoredFields, kind="naive-bayes-counts"):
    """A row of counts for each attribute, and then one for the classes themselves."""

    encoder: Encoder
    classes: list[Any]
    counts: Floats
    alpha: float

    @property
    def bernoulli(self) -> bool:
        """Whether each attribute is a decision of its own, rather than one word of many."""
        return isinstance(self.encoder, PresenceEncoder)

    @cached_property
    def probabilities(self) -> Floats:
        """The counts, smoothed and normalised. The class prior is not smoothed."""
        table, sizes = self.counts + self.alpha, self.counts[-1]
        own = table[:-1]
        if not self.alpha:
            own[:, ~own.any(axis=0)] = 1
        own /= sizes + 2 * self.alpha if self.bernoulli else np.einsum("ij->j", own)
        table[-1] = sizes / sizes.sum()
        return table

    @cached_property
    def log_absent(self) -> Floats:
        """For the Bernoulli model, log p(the attribute is absent | class)."""
        sizes = self.counts[-1]
        return log(
            (np.maximum(sizes - self.counts[:-1], 0) + self.alpha) / (sizes + 2 * self.alpha)
        )

    @cached_property
    def linear(self) -> Linear:
        """Weights whose scores are log p(x, class)."""
        table = log(self.probabilities)
        if self.bernoulli:
            table[:-1] -= self.log_absent
            table[-1] += self.log_absent.sum(axis=0)
        return Linear.of_scores(
            self.encoder, self.classes, attributes=table[:-1], intercepts=table[-1:]
        )

    def aligned(self, encoder: Encoder, classes: list[Any]) -> Floats:
        """Return the counts within more attributes and classes."""
        counts = np.zeros((len(encoder) + 1, len(classes)))
        rows = np.append(np.arange(len(self.encoder)), -1)
        counts[rows[:, None], [classes.index(label) for label in self.classes]] = self.counts
        return counts

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self, n = cls(**record), len(set(field(record, "classes", list)))
        shape = len(field(record, "encoder", Encoder)) + 1, n
        counts = array_field(record, "counts", np.float64, *shape)
        expect(n == len(self.classes) and ((counts >= 0) & (counts < 1e300)).all(), "counts")
        expect(counts[-1].any() and 0 <= field(record, "alpha", float) <= 1e100, "counts")
        expect(self.alpha or not self.bernoulli, "alpha")
        return self


class _Shard:
    """Rows with their shares of the classes. Tables travel as bare counts."""

    def __init__(self, rows: Rows, classes: list[Any], alpha: float, n_threads: int) -> None:
        self._blank = BayesCounts(rows.encoder, classes, np.empty(0), alpha)
        self._corpus, self._weights, self._n_threads = rows.corpus, rows.weights, n_threads
        self._matrix = rows.corpus.to_scipy(len(rows.encoder))
        self._shares = rows.targets.table(classes)
        self._allowed = self._shares > 0
        self._known = self._allowed.sum(axis=1, keepdims=True) == 1
        self._hidden = rows.targets.soft is None and not self._known.all()

    def census(self) -> tuple[int, int, int]:
        return int(self._hidden), int(self._known.sum()), int(not self._known.all())

    def count(self, shares: Floats | None = None) -> Floats:
        shares = (self._shares if shares is None else shares) * self._weights[:, None]
        if not self._known.all():
            return np.vstack([self._matrix.T @ shares, shares.sum(axis=0)])
        # Each value of a row then adds to one cell.
        matrix, n, sizes = self._matrix, shares.shape[1], np.diff(self._matrix.indptr)
        cells = matrix.indices * np.intp(n)
        cells += np.repeat(self._allowed.argmax(axis=1), sizes)
        terms = np.repeat(shares.sum(axis=1), sizes)
        terms *= matrix.data
        counts = sums_by(cells, terms, (matrix.shape[1] + 1) * n).reshape(-1, n)
        counts[-1] = shares.sum(axis=0)
        return counts

    def guess(self, random: "np.random.Generator", weight: float) -> Floats:
        guess = self._allowed * random.gamma(1, 1, self._allowed.shape)
        return self.count(
            guess / guess.sum(axis=1, keepdims=True) * np.where(self._known, 1, weight)
        )

    def expect(self, counts: Floats, counting: bool) -> tuple[float, Floats | None]:
        scores = replace(self._blank, counts=counts).linear.scores(self._corpus, self._n_threads)
        scores[~self._allowed] = -np.inf
        scores[self._weights == 0] = 0
        log_z = kernels.logsumexp(scores, n_threads=self._n_threads)
        for row in np.flatnonzero(log_z == -np.inf)[:1]:
            raise ValueError(f"item {row} is impossible under the starting counts; set alpha > 0")
        expected = self.count(np.exp(scores - log_z[:, None])) if counting else None
        return float(self._weights @ log_z), expected


class BayesSteps(Steps[BayesCounts]):
    """Counting, and EM over rows that allow several classes. `blank` holds earlier counts."""

    def __init__(self, blank: BayesCounts, rows: Shards[Rows], n_threads: int) -> None:
        self._blank, self._shards = blank, rows.map(_Shard, blank.classes, blank.alpha, n_threads)
        self.hidden, self._n_known, self._shared = self._shards.sum(_Shard.census)
        self.warm: BayesCounts | None = None

    def counted(self) -> tuple[float, BayesCounts]:
        """Count each row into the classes by its labels. Return the objective too."""
        counts = self._shards.sum(_Shard.count)
        tables = self._with(counts)
        if self._shared:
            return self.value(tables), tables
        return _objective(tables, np.einsum("i,i", counts.ravel(), tables.linear.weights)), tables

    def start(self, random: "np.random.Generator", attempt: int) -> BayesCounts:
        if self.warm is not None and attempt == 0:
            return self.warm
        # The labelled rows lead. The others only keep everything possible, or break the symmetry.
        weight = 1e-6 if attempt == 0 and self._n_known else 1
        own = random.spawn(1)[0] if self._shards.remote else random
        return self._with(self._shards.sum(_Shard.guess, own, weight))

    def step(self, tables: BayesCounts) -> tuple[float, BayesCounts]:
        likelihood, counts = self._shards.sum(_Shard.expect, tables.counts, True)
        return _objective(tables, likelihood), self._with(counts)

    def value(self, tables: BayesCounts) -> float:
        return _objective(tables, self._shards.sum(_Shard.expect, tables.counts, False)[0])

    def _with(self, counts: Any) -> BayesCounts:
        return replace(self._blank, counts=counts + self._blank.counts)


def _objective(tables: BayesCounts, likelihood: float) -> float:
    prior = tables.linear.weights[: -len(tables.classes)].sum()
    prior += 2 * tables.log_absent.sum() if tables.bernoulli else 0.0
    return -float(likelihood + tables.alpha * prior)
