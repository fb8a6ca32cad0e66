import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import loglin_core as ll
from tests.grammars import ENGLISH, treebank
from tests.helpers import objectives


@pytest.fixture
def model():
    model = ll.TreeCRF().fit(treebank())
    model.weights_ = 0.3 * np.random.default_rng(0).normal(size=len(model.weights_))
    return model


def test_the_gradient_and_hessian_agree_with_finite_differences(model):
    objective, w = model.objective(treebank(), sample_weight=range(6)), model.weights_
    v = np.random.default_rng(1).normal(size=len(w))
    (up, above), (down, below) = (objective.value_and_gradient(w + h * v) for h in (1e-6, -1e-6))
    value, gradient = objective.value_and_gradient(w)
    assert value == pytest.approx(w @ w - model.log_probability(treebank()) @ range(6))
    assert gradient @ v == pytest.approx((up - down) / 2e-6, 1e-6)
    assert_allclose(objective.hessian_vector(w, v), (above - below) / 2e-6, 0, 1e-5)


def test_each_tree_is_counted_once_and_explained(model):
    words = ["a", "Dog", "saw", "it"]
    trees = model.predict_top_k([words], 10**6)[0]
    assert len(dict(trees)) == len(trees) > 10
    assert logsumexp([value for _, value in trees]) == pytest.approx(0, abs=1e-12)
    chart = model.chart(words)
    for tree, value in trees[:3]:
        assert model.log_probability([tree])[0] == pytest.approx(value)
        score = sum(row[3] for row in model.explain(words, tree))
        assert score - chart.log_partition() == pytest.approx(value)
    raised = model.chart(words, {(0, 4, "ROOT"): 2.5})
    assert raised.log_partition() == pytest.approx(chart.log_partition() + 2.5)


def test_span_types_are_named_for_their_features():
    tree = ll.Tree.from_string("(S (T -LRB-) (T A) (T ,) (T 1) (T B) (T C))")
    rows = ll.TreeCRF().fit([tree]).explain(tree.leaves(), tree)
    assert {source for (kind, source, label), *_ in rows if (kind, label) == ("span", "S")} == {
        "length=6-7",
        "edges=mark capital",
        "within=1 commas, an unpaired bracket or quote, no lower-case word",
    }


@pytest.mark.parametrize("solver", ["lbfgs", "owlqn", "dual", "cg", "newton-cg"])
def test_solvers_reach_one_optimum(solver):
    model = ll.TreeCRF(solver=solver).fit(treebank())
    assert model.objective_ == pytest.approx(ll.TreeCRF(tol=1e-9).fit(treebank()).objective_, 1e-4)
    observed, expected = model.expectations(treebank())
    assert_allclose(observed - expected, 2 * model.weights_, 0, 0.05)
    assert model.score(treebank()) == 1


@pytest.mark.parametrize("solver", ["gis", "iis", "sgd"])
def test_the_slow_solvers_descend(solver):
    with pytest.warns(ll.ConvergenceWarning):
        values = objectives(ll.TreeCRF(solver=solver, max_iter=8).fit(treebank()))
    assert values[-1] < values[0]


def test_a_warm_start_matches_weights_by_name():
    model = ll.TreeCRF(warm_start=True).fit(treebank()[:3])
    before = dict(zip(model.weight_names(), model.weights_, strict=True))
    with pytest.warns(ll.ConvergenceWarning):
        model.set_params(max_iter=0).fit(treebank())
    after = dict(zip(model.weight_names(), model.weights_, strict=True))
    assert after == dict.fromkeys(after, 0) | before
    assert model.partial_fit(treebank()).top_features("N", 1)[0][1] > 0


def test_validation():
    model = ll.TreeCRF(patience=2).fit(treebank(), validation=treebank()[:2])
    assert max(record["validation"] for record in model.history_) == 1


@pytest.mark.parametrize("source", ["treebank", "text"])
def test_the_equivalent_log_linear_model_of_a_pcfg(source, tmp_path):
    if source == "text":
        pcfg = ll.PCFG.from_string(ENGLISH.replace("N [0.2] |", "N [0.1] | NP [0.1] |"))
        X, trees = pcfg.sample(20, 0, max_length=9)
    else:
        pcfg, trees = ll.PCFG(1, 1).fit(treebank()), treebank()
        X = trees
    pcfg.to_loglinear().save(tmp_path / "crf")
    crf, before = ll.load(tmp_path / "crf"), pcfg.log_probability(X, trees)
    assert_allclose(crf.log_probability(X, trees), before, 0, 1e-10)
    new = [["the", "wombat", "saw"]]
    assert crf.predict(new) == pcfg.predict(new)
    assert crf.set_params(l2=1e-3).fit(trees).log_probability(trees).sum() > before.sum()
    with pytest.raises(ValueError, match="item 1: the tree needs"):
        crf.fit([trees[0], ll.Tree.from_string("(S (Q the) (Q dog))")])
    with pytest.raises(ValueError, match="cycles"):
        crf.partial_fit(trees) if source == "text" else crf.set_params(solver="sgd").fit(trees)
