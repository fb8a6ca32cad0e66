"""Prediction's product of a corpus and packed weights, against a dense matrix product."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from loglin_core._native import engine
from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.support.arrays import starts_of

N_ATTRIBUTES = 60


def model(random, n_labels, kind):
    """Return an index and weights, with attributes that have no labels, a few, and all."""
    shares = random.choice([0, 2 / n_labels, 0.3, 1], (N_ATTRIBUTES, 1))
    present = random.random((N_ATTRIBUTES, n_labels)) < shares
    table = random.normal(size=present.shape) * (1 if kind == "all" else present)
    if kind == "observed":
        return FeatureIndex.of_table(present), table[present], table
    return FeatureIndex(*table.shape), table.ravel(), table


def corpus(random, valued):
    lengths = random.choice([0, 1, 7, 40, 511, 512, 513, 1500], 80, p=[0.2] * 4 + [0.05] * 4)
    ids = random.integers(N_ATTRIBUTES, size=lengths.sum(), dtype=np.int32)
    rows = Corpus(starts_of(lengths), ids, random.normal(size=len(ids)) if valued else None)
    columns = np.array([*range(20), 40, 30], np.int32)
    return rows.with_dense(columns, random.normal(size=(80, len(columns)))) if valued else rows


@pytest.mark.parametrize("valued", [False, True])
@pytest.mark.parametrize("kind", ["all", "observed", "zeros"])
@pytest.mark.parametrize("n_labels", [1, 3, 22, 200])
def test_scores_are_the_product_wherever_a_row_stands(n_labels, kind, valued):
    random = np.random.default_rng(n_labels)
    (index, weights, table), x = model(random, n_labels, kind), corpus(random, valued)
    scorer = engine.Scorer(index, weights)
    scores = scorer.scores(x, 1)
    assert_allclose(scores, x.to_scipy(N_ATTRIBUTES) @ table, 0, 1e-10)  # sums of 1,500 terms
    assert_array_equal(scorer.scores(x, 3), scores)
    skipped = x.offsets[5]
    values = x.values[skipped:] if valued else None
    rest = replace(x, offsets=x.offsets[5:] - skipped, ids=x.ids[skipped:], values=values)
    assert_array_equal(scorer.scores(replace(rest, dense=x.dense[5:]), 1), scores[5:])
