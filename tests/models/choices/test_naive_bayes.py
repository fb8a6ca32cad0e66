import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

import loglin_core as ll
from tests import helpers

KINDS = {"multinomial": MultinomialNB, "bernoulli": BernoulliNB}


def counts(n=90):
    random, y = np.random.default_rng(0), np.arange(n) % 3
    return random.poisson(random.gamma(0.7, 1, (3, 8))[y]), y


@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_scikit_learn_in_one_batch_or_several(kind):
    X, y = counts()
    peer = KINDS[kind](alpha=0.3).fit(X, y)
    whole, parts = ll.NaiveBayes(0.3, kind).fit(X, y), ll.NaiveBayes(0.3, kind)
    for rows in (y > 0, y == 0):
        parts.partial_fit(X[rows], y[rows])
    for model in (whole, parts, whole.to_loglinear()):
        assert_allclose(model.predict_log_proba(X), peer.predict_log_proba(X), 0, 1e-12)
    assert_allclose(whole.log_joint(X, y), peer.predict_joint_log_proba(X)[np.arange(90), y])
    assert sum(row[3] for row in whole.explain(X[0], 0)) == pytest.approx(whole.log_joint(X, y)[0])
    assert whole.top_features(1, 1)[0][0] == peer.feature_count_[1].argmax()
    assert whole.counts_[1, 4] == peer.feature_count_[1, 4]
    assert whole.probabilities_[None, 2] == pytest.approx(1 / 3)


@pytest.mark.parametrize("kind", KINDS)
def test_em_never_rises_and_uses_unlabelled_rows(kind):
    X, y = counts(600)
    few = [label if k < 6 else None for k, label in enumerate(y)]
    model = ll.NaiveBayes(kind=kind, n_init=2).fit(X, few)
    assert model.converged_
    assert (np.diff(helpers.objectives(model)) < 1e-9).all()
    rows = [["a"], ["b"]] + [["a", "with a"], ["b", "with b"]] * 9
    taught = ll.NaiveBayes(kind=kind).fit(rows, ["x", "y"] + [None] * 18)
    assert taught.predict([["with b"], ["with a"]]).tolist() == ["y", "x"]


def test_a_feature_first_seen_at_prediction():
    model = ll.NaiveBayes().fit([["a"], ["b"]], ["x", "y"])
    assert_allclose(model.predict_proba([["a", "new"]]), [[2 / 3, 1 / 3]])


def test_zero_probabilities_stay_zero_in_the_equivalent_maxent():
    X, y = [["a", "c"], ["b", "c"], ["c"]], ["x", "y", "y"]
    loglinear = ll.NaiveBayes(alpha=0).fit(X, y).to_loglinear().fit(X, y)
    assert loglinear.predict_proba([["a"]]).tolist() == [[1, 0]]
    assert {name for name, _ in loglinear.top_features("x")} == {"a", "c"}
    with pytest.raises(ValueError, match="impossible in every class"):
        loglinear.predict([["a", "b"]])


def test_samples_follow_the_model():
    X, y = counts()
    model = ll.NaiveBayes(kind="bernoulli").fit(X[:, :3], y)
    rows = np.array(list(itertools.product([0, 1], repeat=3)))
    seen = np.bincount(model.sample(40_000, 0)[0] @ [4, 2, 1]) / 40_000
    assert_allclose(seen, np.exp(model.log_probability(rows)), 0, 0.008)
    assert (ll.NaiveBayes().fit(X, y).sample(5, 0, length=7)[0].sum(axis=1) == 7).all()


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="item 1, feature 'b'"):
        ll.NaiveBayes().fit([{"a": 1}, {"b": -1}], ["x", "y"])


@pytest.mark.parametrize("kind", ["multinomial", "bernoulli"])
def test_the_objective_of_counting_is_the_likelihood_and_the_prior(kind):
    X, y = helpers.rows(40)
    X, weights = (X > 0) * 1.0, np.arange(40) % 3
    model = ll.NaiveBayes(0.5, kind).fit(X, y, sample_weight=weights)
    p = np.array([share for (given, _), share in model.probabilities_.items() if given is not None])
    prior = np.log(p).sum() + (np.log1p(-p).sum() if kind == "bernoulli" else 0)
    assert model.objective_ == pytest.approx(-weights @ model.log_joint(X, y) - 0.5 * prior, 1e-12)
