import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.linear_model
import sklearn.svm
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks

import loglin_core as ll
from tests import helpers

TRAINED = [ll.MaxEnt, ll.LogisticRegression, ll.Perceptron, ll.LinearSVM]


def checks_that_do_not_apply(model):
    if getattr(model, "kind", None) == "multinomial":
        return {
            "check_decision_proba_consistency": "it passes negative values, which are no counts"
        }
    reasons = {
        ll.Perceptron: "it depends on the order of its updates, which repeating rows changes",
        ll.LinearSVM: "the hinge loss has many equally good intercepts on so few rows",
    }
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(names, reasons[type(model)]) if type(model) in reasons else {}


@parametrize_with_checks(
    [*(model() for model in TRAINED), ll.NaiveBayes(), ll.NaiveBayes(kind="bernoulli")],
    expected_failed_checks=checks_that_do_not_apply,
)
@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 20, "class_weight": "balanced"},
        {"fit_intercept": False},
        {"l1_ratio": 0.7, "C": 0.2},
        {"C": np.inf},
    ],
)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_logistic_regression_gives_scikit_learns_coefficients(n_classes, options, form):
    X, y = helpers.rows(150, n_classes)
    solver = "saga" if "l1_ratio" in options else "newton-cg"
    with warnings.catch_warnings(action="ignore"):
        peer = sklearn.linear_model.LogisticRegression(
            solver=solver, tol=1e-10, max_iter=10**5, **options
        ).fit(X, y)
    ours = ll.LogisticRegression(**options).fit(form(X), y)
    assert_allclose(ours.coef_, peer.coef_, 0, 1e-4)
    assert_allclose(ours.predict_proba(form(X)), peer.predict_proba(X), 0, 1e-4)
    assert ((ours.coef_ == 0) == (peer.coef_ == 0)).all()


@pytest.mark.parametrize("n_classes", [2, 3, 9, 40])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    "model", [ll.MaxEnt(), ll.MaxEnt(pairs="observed"), ll.LogisticRegression()], ids=repr
)
def test_derivatives(n_classes, form, model):
    X, y = helpers.rows(131, n_classes)
    objective = model.objective(form(X), y, np.arange(131) % 3)
    helpers.check_derivatives(objective)
    w, v = np.random.default_rng(0).normal(size=(2, objective.n_weights))
    assert_allclose(objective.hessian_matrix(w) @ v, objective.hessian_vector(w, v), 0, 1e-10)


def test_soft_targets_equal_weighted_rows_and_sets_sum_probabilities():
    X, y = helpers.rows()
    soft = np.random.default_rng(0).dirichlet(np.ones(3), len(X))
    weighted = ll.MaxEnt().fit(np.repeat(X, 3, axis=0), [0, 1, 2] * len(X), soft.ravel())
    for targets in (soft, [dict(enumerate(row)) for row in soft]):
        assert_allclose(ll.MaxEnt().fit(X, targets).coef_, weighted.coef_, 0, 1e-6)
    sets = [{0, 1} if k % 4 == 0 else label for k, label in enumerate(y)]
    model = ll.MaxEnt().fit(X, sets)
    helpers.check_derivatives(model.objective(X, sets))
    assert model.objective_ == pytest.approx(
        (model.coef_**2).sum() - model.log_probability(X, sets).sum()
    )


def test_from_weights_explain_and_top_features():
    model = ll.MaxEnt.from_weights(
        {("a", "x"): 1.0, ("b", "y"): 0.5, ("a", "y"): -1.0, ("c", "x"): 2.0}
    )
    assert model.predict_proba([{"a": 1, "b": 2}])[0, 0] == pytest.approx(np.e / (np.e + 1))
    assert model.explain({"a": 1, "b": 4, "new": 1}, "y") == [("b", 4, 0.5, 2), ("a", 1, -1, -1)]
    assert model.top_features("x", 5) == [("c", 2), ("a", 1)]
    with pytest.raises(ValueError, match="no label 'z'"):
        model.top_features("z")


@pytest.mark.parametrize("model", TRAINED)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_explanations_sum_to_the_score(model, n_classes):
    X, y = helpers.rows(n_classes=n_classes)
    fitted = model().fit(X, y)
    votes = [sum(row[3] for row in fitted.explain(X[0], label)) for label in range(n_classes)]
    if n_classes == 2:
        votes = votes[1] - votes[0] if model is ll.MaxEnt else votes[1]
    assert_allclose(votes, fitted.decision_function(X)[0])


def test_standard_errors_of_a_two_by_two_table():
    X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], np.array([10, 20, 30, 15])
    model = ll.LogisticRegression(C=np.inf).fit(X, y, counts)
    expected = np.sqrt([(1 / counts).sum(), (1 / counts[:2]).sum()])
    assert_allclose(model.standard_errors(X, y, counts), expected, 1e-6)
    both = ll.MaxEnt(l2=0).fit(X, y, counts)
    assert_allclose(both.standard_errors(X, y, counts), np.repeat(expected / 2, 2), 1e-6)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_svm_reaches_scikit_learns_optimum(n_classes):
    X, y = helpers.rows(100, n_classes)
    if n_classes == 2:
        peer = sklearn.svm.SVC(kernel="linear", tol=1e-8).fit(X, y)
    else:
        peer = sklearn.svm.LinearSVC(
            multi_class="crammer_singer", fit_intercept=False, tol=1e-8
        ).fit(X, y)
    ours = ll.LinearSVM(fit_intercept=n_classes == 2, tol=1e-9).fit(X, y)
    assert_allclose(ours.decision_function(X), peer.decision_function(X), 0, 2e-3)


def test_the_perceptron_averages():
    """Whichever row comes first, it is the only mistake of the four visits, or the first of two."""
    model = ll.Perceptron(fit_intercept=False, max_iter=2).fit([[1, 0], [0, 1]], [1, 0])
    assert sorted(np.abs(model.coef_[0])) == [0.75, 1]
    assert helpers.objectives(model).tolist() == [2, 0]


@pytest.mark.parametrize("model", TRAINED)
def test_partial_fit_grows_from_two_classes(model):
    X, y = [["a"], ["b"], ["c"]], ["x", "y", "z"]
    fitted = model().partial_fit(X[:2] * 5, y[:2] * 5)
    for _ in range(5):
        fitted.partial_fit(X * 5, y * 5)
    assert fitted.predict(X).tolist() == y


def test_frames_are_read_by_column_name():
    X, y = helpers.rows()
    frame = pd.DataFrame(
        {"x": X[:, 0], "kind": pd.Categorical(np.sign(X[:, 1]).astype(str)), "on": X[:, 2] > 0}
    )
    model = ll.MaxEnt().fit(frame, pd.Series(y))
    records = frame.to_dict("records")
    assert_allclose(
        model.predict_proba(frame[["on", "kind", "x"]]),
        ll.MaxEnt().fit(records, y).predict_proba(records),
        0,
        1e-6,
    )
    assert_allclose(model.predict_proba(records), model.predict_proba(frame))
    with pytest.raises(ValueError, match="lacks the column 'x'"):
        model.predict(frame[["kind", "on"]])
    with pytest.raises(ValueError, match="item 3: feature 'x' is NaN"):
        model.predict(frame.assign(x=frame.x.mask(frame.index == 3)))


@pytest.mark.parametrize("model", [*TRAINED, ll.NaiveBayes])
def test_bad_input_and_empty_rows(model):
    with pytest.raises(ValueError, match="one class, 'a'"):
        model().fit([[1], [2]], ["a", "a"])
    with pytest.raises(ValueError, match="item 1: feature 0 is NaN"):
        model().fit(scipy.sparse.csr_matrix([[1], [np.nan]]), ["a", "b"])
    with pytest.raises(TypeError, match="TextFeatures"):
        model().fit(["some text", "more"], ["a", "b"])
    with pytest.raises(ValueError, match=r"has 2 features.* expecting 1"):
        model().fit([[1], [2]], ["a", "b"]).predict([[1, 2]])
    fitted = model().fit([[], ["x"], [], []], ["a", "b", "a", "a"])
    assert fitted.predict([[], ["new"]]).tolist() == ["a", "a"]


def test_only_naive_bayes_takes_rows_without_a_label():
    with pytest.raises(ValueError, match=r"item 2: there is no label.*NaiveBayes"):
        ll.MaxEnt().fit([[0], [1], [2]], ["a", "b", None])


@pytest.mark.parametrize("model", [ll.MaxEnt, ll.NaiveBayes])
def test_later_batches_of_text_bring_new_words(model):
    fitted = model(features=ll.TextFeatures()).fit(["aa bb", "cc dd"], [0, 1])
    fitted.partial_fit(["ee aa", "ff cc"] * 5, [0, 1] * 5)
    assert fitted.predict(["ee", "ff"]).tolist() == [0, 1]
