"""Measures the real-valued columns of a problem's first block, and rewrites them.

The functions that take a `Problem` run once on each shard. `preconditioning.py` says why.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.problems import Problem
from loglin_core.sharding.shards import Shards
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.support.arrays import Flags, Floats, Offsets, starts_of

ORDINARY = 4.0  # values up to this size are conditioned about as well as binary features
CELLS = 4_000_000  # columns are made dense up to so many cells, or as many as the data has already
FEW_COLUMNS, MAX_COLUMNS = 800, 2000  # factorising k columns takes k^3 steps, and k^2 for each row


class ColumnMoments(NamedTuple):
    """Totals over the rows, each row counted with its example's weight."""

    n_rows: int
    n_entries: int
    weight: float
    present: Floats  # for each attribute, the weight of the rows that store a value for it
    sums: Floats
    squares: Floats

    @property
    def means(self) -> Floats:
        """The mean of each column."""
        return self.sums / self.weight

    @property
    def sizes(self) -> Floats:
        """The root mean square of each column."""
        return np.sqrt(self.squares / self.weight)

    @property
    def off_centre(self) -> Flags:
        """Whether each column's mean is over twice its standard deviation."""
        return self.means**2 > 0.8 * self.squares / self.weight

    @property
    def is_wide_and_sparse(self) -> bool:
        """Whether the columns are like word counts."""
        cells = self.n_rows * int(np.count_nonzero(self.squares))
        return cells > max(CELLS / 20, 4 * self.n_entries)

    @property
    def max_dense_columns(self) -> int:
        """How many columns may be made dense and factorised."""
        affordable = max(8, max(CELLS, self.n_entries) // self.n_rows)
        return min(max(self.n_rows, FEW_COLUMNS), MAX_COLUMNS, affordable)


def measure(objective: ExampleSum) -> ColumnMoments | None:
    """Return the moments of the columns, or None if none can be ill-conditioned."""
    problems = objective.problems
    if objective.is_binary:
        return None
    if not objective.is_weakly_penalized and problems.reduce(max, largest_value) <= ORDINARY:
        return None
    return problems.sum(moments)


def factorize(
    problems: Shards[Problem], ids: Offsets, total_weight: float
) -> tuple[Floats, Floats, Floats]:
    """Return some columns' medians and spreads, and R in ``[1, columns - medians] = QR``.

    Q is orthonormal under the weighted mean over the rows.
    """
    medians, spreads = problems.first(_medians_and_spreads, ids)
    factor = problems.reduce(_joined_factor, _factor, ids, medians)
    return medians, spreads, factor / np.sqrt(total_weight)


def weight_positions(index: FeatureIndex, attributes: Offsets) -> Offsets:
    """Return the position of the weight for each of some attributes and each label, or -1."""
    wanted = attributes[:, None] * index.n_labels + np.arange(index.n_labels)
    if index.offsets is None:
        return wanted
    keys = np.append(index.keys(), np.iinfo(np.int64).max)
    found = np.searchsorted(keys, wanted)
    return np.where(keys[found] == wanted, found, -1)


def largest_value(problem: Problem) -> float:
    """Return the largest magnitude of any feature value."""
    corpus = problem.corpus
    values = np.ones(1) if corpus.values is None else corpus.values
    return float(max(max(a.max(initial=0), -a.min(initial=0)) for a in (values, corpus.dense)))


def moments(problem: Problem) -> ColumnMoments:
    """Sum each attribute's values and their squares."""
    corpus, weights = problem.corpus, problem.row_weights()
    n = problem.blocks[0].index.n_attributes
    totals, terms = np.zeros((3, n)), np.repeat(weights, np.diff(corpus.offsets))
    for total in totals:
        total += np.bincount(corpus.ids, terms, n)
        terms = terms if corpus.values is None else terms * corpus.values
    if len(ids := corpus.dense_ids):
        totals[0, ids] = np.maximum(totals[0, ids], weights.sum())
        totals[1, ids] += np.einsum("i,ij->j", weights, corpus.dense)
        totals[2, ids] += np.einsum("i,ij,ij->j", weights, corpus.dense, corpus.dense)
    n_entries = len(corpus.ids) + corpus.dense.size
    return ColumnMoments(corpus.n_rows, n_entries, float(weights.sum()), *totals)


def centred(problem: Problem, ids: Offsets, offsets: Floats) -> Problem:
    """Subtract a constant from each of some columns, which become dense."""
    if not len(ids):
        return problem
    rest, matrix = _split(problem.corpus, ids)
    return problem.with_attributes(rest.with_dense(ids.astype(np.int32), matrix - offsets))


def differenced(problem: Problem, ids: Offsets) -> Problem:
    """In some columns of a ranking, subtract each case's first candidate from them all."""
    rest, matrix = _effective_columns(problem, ids)
    return problem.with_attributes(rest.with_dense(ids.astype(np.int32), matrix))


def shrunk(problem: Problem, ids: Offsets, low: Floats, high: Floats, share: float) -> Problem:
    """Clip the values of some columns, and then restore a `share` of what that took off."""
    rest, matrix = _effective_columns(problem, ids)
    matrix = share * matrix + (1 - share) * matrix.clip(low, high)
    return problem.with_attributes(rest.with_dense(ids.astype(np.int32), matrix))


def recombined(
    problem: Problem,
    ids: Offsets,
    medians: Floats,
    mixing: Floats,
    index: FeatureIndex,
    new_ids: Offsets,
) -> Problem:
    """Replace some columns by ``[1, columns - medians] @ mixing``: the `new_ids` of `index`."""
    rest, matrix = _effective_columns(problem, ids)
    matrix -= medians
    matrix = matrix @ mixing[1:]
    matrix += mixing[0]
    return problem.with_attributes(rest.with_dense(new_ids.astype(np.int32), matrix), index)


def _medians_and_spreads(problem: Problem, ids: Offsets) -> tuple[Floats, Floats]:
    return medians_and_spreads(_effective_columns(problem, ids)[1])


def medians_and_spreads(matrix: Floats) -> tuple[Floats, Floats]:
    """Return a median of each column, and the median distance from it of the values that differ.

    The median is one of the values, so subtracting it leaves a constant column exactly 0.
    """
    sample = matrix[:: len(matrix) // 200 + 1]
    medians = np.sort(sample, axis=0)[len(sample) // 2]
    distances = np.sort(np.abs(sample - medians), axis=0)
    middle = ((distances == 0).sum(axis=0) + len(sample) - 1) // 2
    return medians, distances[middle, np.arange(matrix.shape[1])]


def _factor(problem: Problem, ids: Offsets, medians: Floats) -> Floats:
    matrix, roots = _effective_columns(problem, ids)[1], np.sqrt(problem.row_weights())[:, None]
    step = max(2000, 8 * len(ids))  # rows at a time, which stay in the cache
    factor = np.empty((0, len(ids) + 1))
    for first in range(0, len(matrix), step):
        rows, root = matrix[first : first + step], roots[first : first + step]
        factor = _joined_factor(factor, np.hstack([root, (rows - medians) * root]))
    return factor


def _joined_factor(first: Floats, second: Floats) -> Floats:
    """Return R for the rows of two matrices together."""
    return np.asarray(np.linalg.qr(np.vstack([first, second]), mode="r"), np.float64)


def _effective_columns(problem: Problem, ids: Offsets) -> tuple[Corpus, Floats]:
    """Split off some columns, as far as they affect the loss: in a ranking, their differences."""
    rest, matrix = _split(problem.corpus, ids)
    if problem.starts is not None and problem.layout.is_ranking:
        matrix -= matrix[np.repeat(problem.starts[:-1], np.diff(problem.starts))]
    return rest, matrix


def _split(corpus: Corpus, ids: Offsets) -> tuple[Corpus, Floats]:
    """Return the corpus without some attributes, whose ids rise, and a new matrix of them."""
    in_dense: Flags = np.isin(corpus.dense_ids, ids)
    if len(ids) and np.array_equal(corpus.dense_ids[in_dense], ids):
        matrix = corpus.dense.compress(in_dense, axis=1)
    else:
        matrix = np.zeros((corpus.n_rows, len(ids)))
        if in_dense.any():
            matrix[:, np.searchsorted(ids, corpus.dense_ids[in_dense])] = corpus.dense[:, in_dense]
    if in_dense.any():
        dense = corpus.dense.compress(~in_dense, axis=1)
        corpus = replace(corpus, dense_ids=corpus.dense_ids[~in_dense], dense=dense)
    if (moved := np.isin(corpus.ids, ids)).any():
        values, kept = corpus.entry_values(), ~moved
        cells = corpus.entry_rows()[moved], np.searchsorted(ids, corpus.ids[moved])
        np.add.at(matrix, cells, values[moved])
        corpus = replace(
            corpus,
            offsets=starts_of(kept)[corpus.offsets],
            ids=corpus.ids[kept],
            values=None if (values[kept] == 1).all() else values[kept],
        )
    return corpus, matrix
