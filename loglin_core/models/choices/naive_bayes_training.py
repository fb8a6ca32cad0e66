"""Naive Bayes's fitted state, and how counting and EM estimate it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from loglin_core import kernels
from loglin_core.features.encoder import Encoder, PresenceEncoder
from loglin_core.models.blocks import Block
from loglin_core.models.choices.examples import Rows
from loglin_core.models.linear import Linear
from loglin_core.sharding.shards import Shards
from loglin_core.solvers.em import Steps
from loglin_core.support.arrays import Flags, Floats, log, sums_by
from loglin_core.support.stored import Record, StoredWithScores, array_field, expect, field
from loglin_core.support.types import Label

_CELLS_AT_ONCE = 2**16  # a table may fill much of the memory, so temporary arrays are kept small


@dataclass(frozen=True, eq=False)
class BayesCounts(StoredWithScores, kind="naive-bayes-counts"):
    """A row of counts for each attribute, and then one for the classes themselves."""

    encoder: Encoder
    classes: list[Label]
    counts: Floats
    alpha: float

    @property
    def bernoulli(self) -> bool:
        """Whether each attribute is present or absent, rather than one word of many."""
        return isinstance(self.encoder, PresenceEncoder)

    @cached_property
    def probabilities(self) -> Floats:
        """The counts, smoothed and normalised. The class prior is not smoothed."""
        return self._normalized()

    @cached_property
    def linear(self) -> Linear:
        """The weights whose scores are log p(x, class)."""
        table = self.score_table
        blocks = {
            "attributes": Block.of_scores(table[:-1]),
            "intercepts": Block.of_scores(table[-1:]),
        }
        if any(block.forbidden is not None for block in blocks.values()):
            table = np.where(table == -np.inf, 0, table)
        return Linear(self.encoder, self.classes, blocks, table.ravel())

    def objective(self, log_likelihood: float) -> float:
        """Return minus the sum of a log-likelihood and the log prior that `alpha` stands for."""
        log_prior = self.linear.weights_of("attributes").sum()
        if self.bernoulli:
            log_prior += 2 * sum(logs.sum() for _, logs in self._log_absences())
        return -float(log_likelihood + self.alpha * log_prior)

    def plus(self, earlier: "BayesCounts") -> Self:
        """Add the counts of a state whose attributes are the first of these."""
        rows, counts = np.append(np.arange(len(earlier.encoder)), -1), self.counts.copy()
        numbers = {label: k for k, label in enumerate(self.classes)}
        columns = [numbers[label] for label in earlier.classes]
        counts[rows[:, None], columns] += earlier.counts
        return replace(self, counts=counts)

    def _normalized(self) -> Floats:
        table, sizes = self.counts + self.alpha, self.counts[-1]
        attributes = table[:-1]
        if not self.alpha:
            attributes[:, ~attributes.any(axis=0)] = 1
        attributes /= sizes + 2 * self.alpha if self.bernoulli else np.einsum("ij->j", attributes)
        table[-1] = sizes / sizes.sum()
        return table

    def _row_ranges(self) -> Iterator[slice]:
        step = _CELLS_AT_ONCE // len(self.classes) + 1
        return (slice(first, first + step) for first in range(0, len(self.counts) - 1, step))

    def _log_absences(self) -> Iterator[tuple[slice, Floats]]:
        """Yield the Bernoulli model's log p(absent | class), for some attributes at a time."""
        sizes = self.counts[-1]
        for rows in self._row_ranges():
            others = np.maximum(sizes - self.counts[:-1][rows], 0)
            yield rows, log((others + self.alpha) / (sizes + 2 * self.alpha))

    @cached_property
    def score_table(self) -> Floats:
        table = self._normalized()
        weights, absent = table[:-1], np.zeros(len(self.classes))
        for rows in self._row_ranges():
            weights[rows] = log(weights[rows])
        for rows, logs in self._log_absences() if self.bernoulli else ():
            weights[rows] -= logs
            absent += logs.sum(axis=0)
        table[-1] = log(table[-1]) + absent
        return table

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self, n = cls(**cls.fields_in(record)), len(set(field(record, "classes", list)))
        shape = len(field(record, "encoder", Encoder)) + 1, n
        counts = array_field(record, "counts", np.float64, *shape)
        expect(n == len(self.classes) and ((counts >= 0) & (counts < 1e300)).all(), "counts")
        expect(counts[-1].any() and 0 <= field(record, "alpha", float) <= 1e100, "counts")
        expect(self.alpha or not self.bernoulli, "alpha")
        return self.with_scores_in(record, *shape)


class _Shard:
    """Rows with their shares of the classes. Only bare counts travel to and from a shard."""

    def __init__(self, rows: Rows, classes: list[Label], alpha: float, n_threads: int) -> None:
        self._state = BayesCounts(rows.encoder, classes, np.empty(0), alpha)
        self._corpus, self._weights, self._n_threads = rows.corpus, rows.weights, n_threads
        self._matrix = rows.corpus.to_scipy(len(rows.encoder))
        self._targets, self._gold = rows.targets, rows.targets.sets(classes)
        self._is_soft = rows.targets.soft is not None
        self._is_plain = not self._is_soft and (self._gold.codes >= 0).all()  # one label a row

    @cached_property
    def _shares(self) -> Floats:
        return self._targets.table(self._state.classes)

    @cached_property
    def _allowed(self) -> Flags:
        return self._shares > 0

    @cached_property
    def _known(self) -> Flags:
        if self._is_plain:
            return np.ones((len(self._weights), 1), bool)
        return np.asarray(self._allowed.sum(axis=1, keepdims=True) == 1)

    def sizes(self) -> tuple[int, int, int]:
        """Count the rows with one class, the others, and those others that are hidden, not soft."""
        n_other = int((~self._known).sum())
        return len(self._known) - n_other, n_other, 0 if self._is_soft else n_other

    def count(self, shares: Floats | None = None) -> Floats:
        if not self._is_plain:
            shares = (self._shares if shares is None else shares) * self._weights[:, None]
            return np.vstack([self._matrix.T @ shares, shares.sum(axis=0)])
        # Each value of a row adds to one cell.
        matrix, n, sizes = self._matrix, len(self._state.classes), np.diff(self._matrix.indptr)
        cells = matrix.indices * np.intp(n)
        cells += np.repeat(self._gold.codes, sizes)
        terms = np.repeat(self._weights, sizes)
        terms *= matrix.data
        counts = sums_by(cells, terms, (matrix.shape[1] + 1) * n).reshape(-1, n)
        counts[-1] = sums_by(self._gold.codes, self._weights, n)
        return counts

    def random_counts(self, random: "np.random.Generator", hidden_weight: float) -> Floats:
        guess = self._allowed * random.gamma(1, 1, self._allowed.shape)
        guess /= guess.sum(axis=1, keepdims=True)
        return self.count(guess * np.where(self._known, 1, hidden_weight))

    def log_likelihood(self, counts: Floats) -> float:
        return float(self._weights @ self._scores(counts)[1])

    def e_step(self, counts: Floats) -> tuple[float, Floats]:
        scores, log_z = self._scores(counts)
        return float(self._weights @ log_z), self.count(np.exp(scores - log_z[:, None]))

    def _scores(self, counts: Floats) -> tuple[Floats, Floats]:
        """Return log p(x, class) for each row's allowed classes, and the log of their sum."""
        scores = replace(self._state, counts=counts).linear.scores(self._corpus, self._n_threads)
        scores[~self._allowed] = -np.inf
        scores[self._weights == 0] = 0
        log_z = np.asarray(kernels.logsumexp(scores, n_threads=self._n_threads))
        for row in np.flatnonzero(log_z == -np.inf)[:1]:
            raise ValueError(f"item {row} is impossible under the starting counts; set alpha > 0")
        return scores, log_z


class BayesSteps(Steps[BayesCounts]):
    """Counting, and EM over rows that allow several classes.

    The rows' counts are added to those of `base`. EM starts from `warm`, if that is given.
    """

    def __init__(
        self, rows: Shards[Rows], base: BayesCounts, warm: BayesCounts | None, n_threads: int
    ) -> None:
        self._base, self._warm = base, warm
        self._shards = rows.map(_Shard, base.classes, base.alpha, n_threads)
        self._n_known, self._n_other, self.n_hidden = self._shards.sum(_Shard.sizes)

    def counted(self) -> tuple[float, BayesCounts]:
        """Count each row into the classes by its labels. Return the objective too."""
        state = self._m_step(counts := self._shards.sum(_Shard.count))
        if self._n_other:
            return self.value(state), state
        return state.objective(np.einsum("i,i", counts.ravel(), state.linear.weights)), state

    def start(self, random: "np.random.Generator", attempt: int) -> BayesCounts:
        if self._warm is not None and attempt == 0:
            return self._warm
        # The labelled rows lead. The others only keep everything possible, or break the symmetry.
        weight = 1e-6 if attempt == 0 and self._n_known else 1
        if self._shards.remote:  # workers get copies, so this generator would never advance
            random = random.spawn(1)[0]
        return self._m_step(self._shards.sum(_Shard.random_counts, random, weight))

    def step(self, tables: BayesCounts) -> tuple[float, BayesCounts]:
        log_likelihood, counts = self._shards.sum(_Shard.e_step, tables.counts)
        return tables.objective(log_likelihood), self._m_step(counts)

    def value(self, tables: BayesCounts) -> float:
        return tables.objective(self._shards.sum(_Shard.log_likelihood, tables.counts))

    def _m_step(self, counts: Floats) -> BayesCounts:
        earlier = self._base.counts
        return replace(self._base, counts=counts + earlier if earlier[-1].any() else counts)
