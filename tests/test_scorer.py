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
@pytest.mark.parametrize("n_labels", [1, 3, 22, 200, 1024, 1027])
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


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("kind", ["all", "observed"])
@pytest.mark.parametrize("n_labels", [3, 22, 1024, 1027])
def test_the_best_label_is_the_first_with_the_highest_score(n_labels, kind, dense):
    random = np.random.default_rng(n_labels)
    (index, weights, table), x = model(random, n_labels, kind), corpus(random, True)
    x = x if dense else Corpus(x.offsets, x.ids, x.values)
    scorer, intercepts = engine.Scorer(index, weights), random.choice([0, 1, -np.inf], n_labels)
    intercepts[-1] = 1  # rows without entries are ties
    scores = x.to_scipy(N_ATTRIBUTES) @ table + intercepts
    for n_threads in (1, 3):
        assert_array_equal(scorer.best(x, intercepts, n_threads), scores.argmax(axis=1))
    assert (scorer.best(x, np.full(n_labels, -np.inf), 1) == -1).all()

    ruled_out = random.random(table.shape) < 0.2
    forbidden = engine.Scorer(FeatureIndex.of_table(ruled_out), np.ones(ruled_out.sum()))
    present = Corpus(x.offsets, x.ids, None)
    scores[present.to_scipy(N_ATTRIBUTES) @ ruled_out > 0] = -np.inf
    expected = np.where(scores.max(axis=1) > -np.inf, scores.argmax(axis=1), -1)
    assert_array_equal(scorer.best(x, intercepts, 1, forbidden, present), expected)
