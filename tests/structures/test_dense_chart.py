"""The chart of dense grammars against the general one, which runs when entropies are requested.

The two add their terms in different orders, so counts that agree in every bit came from one chart.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.structures.chart_batch import ChartBatch, WeightedGrammar

SIZES = [(11, 0), (14, 17), (3, 30), (37, 2), (8, 45)]


def sentences(*lengths):
    random = np.random.default_rng(0)
    return [random.choice(list("abc"), n).tolist() for n in lengths]


def dense(n_hidden, n_tags):
    weighted = ll.PCFG.random(n_hidden, list("abc"), n_tags).state_.weighted
    return weighted.grammar, weighted.scores.copy()


def check(grammar, scores, X, weights=None, brackets=None, n_threads=1, runs_dense=True):
    batch = ChartBatch(WeightedGrammar(grammar, scores), X, n_threads)
    batch.brackets = brackets
    weights = np.linspace(0.5, 2, len(X)) if weights is None else np.array(weights, float)
    expected = np.zeros(len(scores))
    log_z = batch.log_partition(weights=weights, counts=expected, entropy=np.empty(len(X)))
    found, counts = batch.counts(weights)
    assert_allclose(found, log_z, 1e-12)
    assert_allclose(batch.log_partition(), log_z, 1e-12)
    assert_allclose(counts, expected, 1e-10, 1e-45 * weights.max())
    if runs_dense is not None:
        assert np.array_equal(counts, expected) != runs_dense
    return log_z


def test_a_grammar_of_few_rules_takes_the_general_chart():
    check(*dense(3, 0), sentences(2, 11, 5), runs_dense=False)


@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_sentences_of_any_length(size, n_threads):
    X = sentences(2, 11, 1, 5, 3, 0, 35, 4, 9, *[3] * 50)
    check(*dense(*size), X, n_threads=n_threads)


def test_counts_are_the_derivatives_of_log_z():
    (grammar, scores), X = dense(9, 7), sentences(2, 3, 8)
    scores -= 0.1
    direction = np.random.default_rng(0).normal(size=len(scores))
    up, down = (check(grammar, scores + step * direction, X).sum() for step in (1e-5, -1e-5))
    counts = ChartBatch(WeightedGrammar(grammar, scores), X, 1).counts(np.ones(3))[1]
    assert counts @ direction == pytest.approx((up - down) / 2e-5, 1e-6)


@pytest.mark.parametrize("weights", [[1, 0, 3], [1e300, 1e300, 0], [1e-290, 1e-290, 1e-290]])
def test_extreme_weights(weights):
    check(*dense(9, 7), sentences(4, 6, 5), weights, runs_dense=max(weights) == 3 or None)


@pytest.mark.parametrize("size", SIZES[:2], ids=str)
def test_brackets(size):
    X, spans = sentences(7, 6, 5), np.array([(0, 3), (1, 3), (4, 7), (0, 3), (2, 5)], np.int32)
    free = check(*dense(*size), X)
    bound = check(*dense(*size), X, brackets=(np.array([0, 3, 3, 5]), spans))
    assert bound[0] < free[0]
    assert bound[1] == free[1]
    assert bound[2] == -np.inf  # its brackets cross each other


@pytest.mark.parametrize("size", SIZES[:2], ids=str)
@pytest.mark.parametrize("shift", [-900, -60, -30, 1, 900])
def test_rules_whose_products_leave_the_range(size, shift):
    grammar, scores = dense(*size)
    # Sentences that the dense chart cannot hold, which may be all, go to the general one.
    X, runs_dense = sentences(2, 8, 11, 13, 20), shift in (-60, -30) or None
    assert np.isfinite(check(grammar, scores + shift, X, runs_dense=runs_dense)).all()


@pytest.mark.parametrize("size", SIZES[:2], ids=str)
def test_rules_that_have_all_but_died(size):
    grammar, scores = dense(*size)
    random = np.random.default_rng(0)
    scores -= random.choice([0, 100, 400, 800, np.inf], len(scores), p=[0.05, 0.1, 0.4, 0.4, 0.05])
    assert np.isfinite(check(grammar, scores, sentences(2, 3, 5, 8, 13, 21))).any()


def test_an_unknown_word_leaves_its_neighbours_alone():
    X = sentences(5, 4, 6)
    X[1][2] = "unknown"
    assert np.isfinite(check(*dense(9, 7), X)).tolist() == [True, False, True]
