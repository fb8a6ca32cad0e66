"""When training ends, and what it says about that."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import loglin_core as ll
from loglin_core.models.chains import feature_hmm
from loglin_core.models.grammars import tree_crf
from loglin_core.solvers import Objective, minimize, run
from tests import helpers
from tests.models import examples


@pytest.mark.parametrize("solver", ["lbfgs", "owlqn", "cg"])
def test_one_hot_features_end_within_a_few_times_tol(solver):
    random = np.random.default_rng(0)
    shares = 0.4 ** np.arange(8)
    levels = random.choice(8, (3000, 8), p=shares / shares.sum())
    levels[:, 1] = levels[:, 0]
    X = np.eye(8)[levels].reshape(3000, -1)
    y = X @ random.normal(size=64) + random.logistic(size=3000) > 0
    best, found = (ll.LogisticRegression(solver=each).fit(X, y) for each in ("auto", solver))
    assert found.converged_
    assert found.objective_ == pytest.approx(best.objective_, 3e-5)


def test_em_warns_at_its_default_limit():
    x = np.random.default_rng(0).integers(0, 4, 300).tolist()
    with pytest.warns(ll.ConvergenceWarning, match="EM stopped after 500 iterations"):
        assert ll.HMM(n_hidden=4, tol=1e-13).fit([x]).converged_ is False


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (ll.NaiveBayes(), ([["a"], ["b"], ["a", "c"]], [0, 1, None])),
        (ll.PCFG(n_hidden=2), ([list("ab"), list("aab")],)),
        (ll.BayesianNetwork(), ([[0, 1], [1, 0], [None, 1], [1, 1]],)),
    ],
)
def test_em_warns_unless_a_set_number_of_iterations_is_asked_for(model, data):
    with pytest.warns(ll.ConvergenceWarning, match="EM stopped after 2 iterations"):
        model.set_params(max_iter=2).fit(*data)
    assert model.fit(*data, callback=lambda _: True).n_iter_ == 1
    assert model.set_params(tol=0).fit(*data).n_iter_ == 2


def test_a_tree_crf_stops_once_its_passes_gain_little(monkeypatch):
    monkeypatch.setattr(tree_crf, "MIN_WORK", 0)  # as on a large treebank
    trees = examples.trees()
    settled, best = (ll.TreeCRF(l2=0.05, tol=tol).fit(*trees) for tol in (1e-5, 1e-6))
    assert (settled.converged_, best.converged_) == (None, True)
    assert 12 <= settled.n_iter_ < best.n_iter_
    assert settled.objective_ == pytest.approx(best.objective_, 0.05)


def test_a_feature_hmm_stops_once_its_iterations_gain_little(monkeypatch):
    monkeypatch.setattr(feature_hmm, "MIN_WORK", 0)
    monkeypatch.setattr(feature_hmm, "MIN_ITERATIONS", 10)
    words = helpers.sentences(60)[0]
    settled, best = (ll.FeatureHMM(4, tol=tol).fit(words) for tol in (1e-5, 1e-6))
    assert (settled.converged_, best.converged_) == (None, True)
    assert 10 < settled.n_iter_ < best.n_iter_
    assert settled.objective_ == pytest.approx(best.objective_, 0.01)


def test_a_callback_gets_double_precision_while_the_solver_uses_single(monkeypatch):
    monkeypatch.setattr(run, "SINGLE_WORK", 0)
    objective, seen = ll.CRF().objective(*helpers.sequences()), []
    w = np.random.default_rng(0).normal(size=objective.n_weights)
    plain = minimize(objective, solver="lbfgs")
    watched = minimize(
        objective,
        solver="lbfgs",
        callback=lambda _: seen.append(objective.value_and_gradient(w)[1]),
    )
    assert_array_equal(seen[0], objective.value_and_gradient(w)[1])
    assert (seen[0] != objective.value_and_gradient(w, precision="single")[1]).any()
    assert_array_equal(watched.weights, plain.weights)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "cg"])
def test_an_objective_of_the_user_keeps_its_blas_threads(solver):
    import scipy.optimize  # noqa: F401  # its BLAS must be loaded to be limited

    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    class Distance(Objective):
        def loss_and_gradient(self, w):
            seen.update(counts())
            return (w - 3) @ (w - 3), 2 * (w - 3)

    seen = set()
    with threadpool_limits(2, "blas"):
        before = counts()
        minimize(Distance(2), solver=solver)
        assert seen == before == counts()
