"""Measures the real-valued columns of a training task, and rewrites the task in better ones.

These functions run once on each shard. `variables.py` says why.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.problems import Problem
from loglin_core.support.arrays import Flags, Floats, Offsets, starts_of

LARGE = 4.0  # values up to this size are conditioned about as well as binary features


class Moments(NamedTuple):
    """Totals over the rows, each row counted with its example's weight."""

    n_rows: int
    n_entries: int
    weight: float
    sums: Floats  # for each attribute, as are the next two
    squares: Floats
    present: Floats  # the weight of the rows that store a value for it


def largest_value(task: Problem) -> float:
    """Return the largest magnitude of any feature value."""
    values = np.ones(1) if task.corpus.values is None else task.corpus.values
    return float(max(max(a.max(initial=0), -a.min(initial=0)) for a in (values, task.corpus.dense)))


def moments(task: Problem) -> Moments:
    """Sum each attribute's values and their squares."""
    corpus, weights, n = task.corpus, task.row_weights(), task.blocks[0].index.n_attributes
    totals, terms = np.zeros((3, n)), np.repeat(weights, np.diff(corpus.offsets))
    for total in totals:
        total += np.bincount(corpus.ids, terms, n)
        terms = terms if corpus.values is None else terms * corpus.values
    if len(ids := corpus.dense_ids):
        totals[0, ids] = np.maximum(totals[0, ids], weights.sum())
        totals[1, ids] += np.einsum("i,ij->j", weights, corpus.dense)
        totals[2, ids] += np.einsum("i,ij,ij->j", weights, corpus.dense, corpus.dense)
    n_entries = len(corpus.ids) + corpus.dense.size
    return Moments(corpus.n_rows, n_entries, float(weights.sum()), totals[1], totals[2], totals[0])


def centred(task: Problem, ids: Offsets, centres: Floats) -> Problem:
    """Subtract a constant from each of some columns, which become dense."""
    if not len(ids):
        return task
    rest, block = _split(task.corpus, ids)
    return task.with_attributes(rest.with_dense(ids.astype(np.int32), block - centres))


def differenced(task: Problem, ids: Offsets) -> Problem:
    """In some columns of a ranking task, subtract each case's first candidate from them all."""
    assert task.starts is not None
    rest, block = _split(task.corpus, ids)
    block -= block[np.repeat(task.starts[:-1], np.diff(task.starts))]
    return task.with_attributes(rest.with_dense(ids.astype(np.int32), block))


def typical_values(task: Problem, ids: Offsets) -> tuple[Floats, Floats]:
    """Return a median of each column, and the median distance from it of the values that differ.

    The median is one of the values, so subtracting it leaves a constant column exactly 0.
    """
    block = _columns(task, ids)[1]
    sample = block[:: len(block) // 200 + 1]
    medians = np.sort(sample, axis=0)[len(sample) // 2]
    distances = np.sort(np.abs(sample - medians), axis=0)
    middle = ((distances == 0).sum(axis=0) + len(sample) - 1) // 2
    return medians, distances[middle, np.arange(len(ids))]


def clipped(task: Problem, ids: Offsets, centres: Floats, reach: Floats) -> Problem:
    """Bring the values of some columns within `reach` of their centres."""
    rest, block = _columns(task, ids)
    block = np.clip(block, centres - reach, centres + reach)
    return task.with_attributes(rest.with_dense(ids.astype(np.int32), block))


def triangle(task: Problem, ids: Offsets, centres: Floats) -> Floats:
    """Return R of the QR factorisation of a constant and some centred columns."""
    block, roots = _columns(task, ids)[1], np.sqrt(task.row_weights())
    step = max(2000, 8 * len(ids))  # rows at a time, which stay in the cache
    factor = np.empty((0, len(ids) + 1))
    for first in range(0, len(block), step):
        rows = slice(first, first + step)
        factor = stacked(factor, _with_constant(block[rows] - centres) * roots[rows, None])
    return factor


def stacked(first: Floats, second: Floats) -> Floats:
    """Return R for the rows of two matrices together."""
    return np.asarray(np.linalg.qr(np.vstack([first, second]), mode="r"), np.float64)


def recombined(
    task: Problem,
    ids: Offsets,
    centres: Floats,
    mixing: Floats,
    pairs: FeatureIndex,
    new_ids: Offsets,
) -> Problem:
    """Replace some columns by ``[1, columns - centres] @ mixing``, which get the `new_ids`."""
    rest, block = _columns(task, ids)
    block -= centres
    block = block @ mixing[1:]
    block += mixing[0]
    return task.with_attributes(rest.with_dense(new_ids.astype(np.int32), block), pairs)


def _columns(task: Problem, ids: Offsets) -> tuple[Corpus, Floats]:
    """Split off some columns, as far as they affect the loss."""
    if task.layout.is_ranking:
        task = differenced(task, ids)
    return _split(task.corpus, ids)


def _split(corpus: Corpus, ids: Offsets) -> tuple[Corpus, Floats]:
    """Return the corpus without some attributes, whose ids rise, and a new matrix of them."""
    in_dense: Flags = np.isin(corpus.dense_ids, ids)
    if len(ids) and np.array_equal(corpus.dense_ids[in_dense], ids):
        block = corpus.dense.compress(in_dense, axis=1)
    else:
        block = np.zeros((corpus.n_rows, len(ids)))
        if in_dense.any():
            block[:, np.searchsorted(ids, corpus.dense_ids[in_dense])] = corpus.dense[:, in_dense]
    if in_dense.any():
        dense = corpus.dense.compress(~in_dense, axis=1)
        corpus = replace(corpus, dense_ids=corpus.dense_ids[~in_dense], dense=dense)
    if (moved := np.isin(corpus.ids, ids)).any():
        values, kept = corpus.entry_values(), ~moved
        cells = corpus.entry_rows()[moved], np.searchsorted(ids, corpus.ids[moved])
        np.add.at(block, cells, values[moved])
        corpus = replace(
            corpus,
            offsets=starts_of(kept)[corpus.offsets],
            ids=corpus.ids[kept],
            values=None if (values[kept] == 1).all() else values[kept],
        )
    return corpus, block


def _with_constant(block: Floats) -> Floats:
    return np.column_stack([np.ones(len(block)), block])
