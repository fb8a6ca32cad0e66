"""Finds columns whose values lie far from zero, such as years.

Such a column is nearly a multiple of the intercept, which leaves a valley so narrow that solvers
take it for the optimum. Moving the column towards zero changes no model, and removes the valley.
"""

from dataclasses import replace

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.support.arrays import Floats, starts_of

Centres = dict[int, float]  # what is subtracted from each of some attributes


def column_sums(corpus: Corpus, n_attributes: int) -> Floats | None:
    """Give the attributes' sums and sums of squares; None if no column can be distant."""
    large = corpus.values is not None and np.abs(corpus.values).max(initial=0) > 1
    if not large and not len(corpus.dense_ids):
        return None
    sums = np.zeros((2, n_attributes))
    if large:
        sums += [np.bincount(corpus.ids, corpus.entry_values() ** k, n_attributes) for k in (1, 2)]
    if len(corpus.dense_ids):
        sums[0, corpus.dense_ids] += corpus.dense.sum(axis=0)
        sums[1, corpus.dense_ids] += np.einsum("ij,ij->j", corpus.dense, corpus.dense)
    return sums


def distant_means(sums: Floats | None, n_rows: int) -> Centres:
    """Give the mean of each column whose mean is over twice its spread."""
    if sums is None:
        return {}
    means, squares = sums / n_rows
    return {int(k): float(means[k]) for k in np.flatnonzero(means**2 > 0.8 * squares)}


def centred(corpus: Corpus, centres: Centres) -> Corpus:
    """Move those columns into the dense block, and subtract their centres."""
    if not centres:
        return corpus
    ids = np.setdiff1d(list(centres), corpus.dense_ids).astype(np.int32)
    if len(ids):
        moved, values = np.isin(corpus.ids, ids), corpus.entry_values()
        block = np.zeros((corpus.n_rows, len(ids)))
        cells = corpus.entry_rows()[moved], np.searchsorted(ids, corpus.ids[moved])
        np.add.at(block, cells, values[moved])
        offsets, kept = starts_of(~moved)[corpus.offsets], ~moved
        corpus = replace(corpus, offsets=offsets, ids=corpus.ids[kept], values=values[kept])
        corpus = corpus.with_dense(ids, block)
    shifts = np.array([centres.get(k, 0.0) for k in corpus.dense_ids.tolist()])
    return replace(corpus, dense=corpus.dense - shifts)
