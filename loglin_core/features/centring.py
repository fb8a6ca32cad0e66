"""Finds columns whose values lie far from zero, such as years.

Such a column is nearly a multiple of the intercept, which leaves a valley so narrow that solvers
take it for the optimum. Moving the column towards zero changes no model, and removes the valley.
"""

from dataclasses import replace

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.support.arrays import Floats, starts_of


def distant_columns(corpus: Corpus, n_attributes: int) -> tuple[Corpus, Floats] | None:
    """Give the corpus with those columns in its dense block, and what to subtract from that block.

    None if there is no such column.
    """
    if corpus.values is not None and np.abs(corpus.values).max(initial=0) > 1:
        # A mean can be twice the spread only if four rows in five have a value.
        common = np.bincount(corpus.ids, minlength=n_attributes) >= 0.8 * corpus.n_rows
        common[corpus.dense_ids] = False
        if common.any():
            moved, ids = common[corpus.ids], np.flatnonzero(common).astype(np.int32)
            block = np.zeros((corpus.n_rows, len(ids)))
            cells = corpus.entry_rows()[moved], np.searchsorted(ids, corpus.ids[moved])
            np.add.at(block, cells, corpus.values[moved])
            offsets, kept = starts_of(~moved)[corpus.offsets], ~moved
            corpus = replace(
                corpus, offsets=offsets, ids=corpus.ids[kept], values=corpus.values[kept]
            )
            corpus = corpus.with_dense(ids, block)
    if not len(corpus.dense_ids):
        return None
    means = corpus.dense.mean(axis=0)
    squares = np.einsum("ij,ij->j", corpus.dense, corpus.dense) / corpus.n_rows
    distant = means**2 > 0.8 * squares
    return (corpus, means * distant) if distant.any() else None
