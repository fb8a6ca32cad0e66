import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support
from sklearn.model_selection import cross_val_score

import loglin_core as ll
from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.features.label_lists import LabelLists
from loglin_core.features.labels import LabelSets
from loglin_core.problems import ChoiceProblem, FeatureBlock, MultilabelProblem
from loglin_core.solvers.likelihood import Likelihood
from tests import choice_data

TEXTS = ["wheat and corn", "oil price", "corn oil", "nothing here", "wheat price"] * 4
TOPICS = [["grain"], ["energy", "money"], ["energy", "grain"], [], ["grain", "money"]] * 4


def rows(n_labels=5, n=150, width=8, density=0.6):
    random = np.random.default_rng(n_labels)
    X = random.normal(size=(n, width)) * (random.random((n, width)) < density)
    scores = X @ random.normal(size=(width, n_labels)) + random.logistic(size=(n, n_labels))
    return X, (scores > 1).astype(int)


def tagged(kind=ll.MaxEnt, **parameters):
    return kind(features=ll.TextFeatures(), multilabel=True, **parameters)


def objectives(model, X, Y, l1=0.0, l2=1.0, weights=1.0):
    losses = np.logaddexp(0, (1 - 2 * Y) * model.decision_function(X)).T * weights
    return losses.sum(axis=1) + (l1 * np.abs(model.coef_) + l2 * model.coef_**2).sum(axis=1)


@pytest.mark.parametrize("n_labels", [1, 2, 5, 19])
@pytest.mark.parametrize("n_dense", [0, 3, 8])
def test_the_loss_and_its_derivatives(n_labels, n_dense):
    X, Y = rows(n_labels, 70)
    sparse = Corpus.of_sparse(scipy.sparse.csr_array(X * (np.arange(8) >= n_dense)))
    corpus = sparse.with_dense(np.arange(n_dense, dtype=np.int32), X[:, :n_dense])
    blocks = (
        FeatureBlock(FeatureIndex(8, n_labels), corpus),
        FeatureBlock(FeatureIndex(1, n_labels)),
    )
    weights, gold = np.linspace(0, 2, 70), LabelLists(Y).sets(range(n_labels))
    objective = Likelihood(MultilabelProblem(blocks, weights, gold=gold), 0, 0, 2)
    w, X = np.random.default_rng(0).normal(size=(9, n_labels)), np.column_stack([X, np.ones(70)])
    p = 1 / (1 + np.exp(-X @ w))
    for precision, tolerance in (("double", 1e-11), ("single", 1e-4)):
        value, gradient = objective.value_and_gradient(w.ravel(), precision)
        assert value == pytest.approx(
            weights @ np.logaddexp(0, (1 - 2 * Y) * (X @ w)).sum(1), tolerance
        )
        np.testing.assert_allclose(gradient, (X.T * weights @ (p - Y)).ravel(), atol=tolerance)
    hessian = np.einsum(
        "i,ia,ib,ik,kj->akbj", weights, X, X, p * (1 - p), np.eye(n_labels), optimize=True
    )
    np.testing.assert_allclose(
        objective.hessian_matrix(w.ravel()).ravel(), hessian.ravel(), atol=1e-11
    )

    # The whole Hessian is also that of the products, for these labels and for a softmax.
    single = LabelSets.of_codes(np.arange(70) % max(n_labels, 2), n_labels if n_labels > 1 else 2)
    for each in objective, Likelihood(ChoiceProblem(blocks, weights, gold=single), 0, 1, 2):
        products = [each.hessian_vector(w.ravel(), unit) for unit in np.eye(w.size)]
        np.testing.assert_allclose(each.hessian_matrix(w.ravel()), products, atol=1e-11)


@pytest.mark.parametrize("solver", ["auto", "dual", "lbfgs", "newton-cg", "iis"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_each_label_has_scikit_learns_optimum(solver, fit_intercept):
    X, Y = rows()
    weights, shared = np.arange(len(X)) % 3, {"C": 2, "fit_intercept": fit_intercept}
    model = ll.LogisticRegression(solver=solver, tol=1e-10, multilabel=True, **shared)
    model.fit(X if fit_intercept else scipy.sparse.csr_array(X), Y, weights)
    for k, column in enumerate(Y.T):
        peer = LogisticRegression(solver="newton-cholesky", tol=1e-10, **shared)
        expected = peer.fit(X, column, weights).predict_proba(X)[:, 1]
        np.testing.assert_allclose(model.predict_proba(X)[:, k], expected, atol=2e-4)
    assert model.objective_ == pytest.approx(objectives(model, X, Y, 0, 0.25, weights).sum())


@pytest.mark.parametrize("solver", ["auto", "dual"])
@pytest.mark.parametrize(
    "variation", ["l1", "observed", "large column", "warm start", "dense and sparse"]
)
def test_variations_reach_the_optimum(variation, solver):
    X, Y = rows(density=0.3)
    parameters = {"l1": 2.0 * (variation == "l1"), "multilabel": True}
    if variation == "observed":
        X, parameters["pairs"] = scipy.sparse.csr_array(X > 1.5) * 1.0, "observed"
    elif variation == "large column":
        X[:, 0] = 1000 + 50 * X[:, 0]
    elif variation == "dense and sparse":
        X = pd.DataFrame(X[:, :3]).assign(sign=np.sign(X[:, 3]).astype(int).astype(str))
    model = ll.MaxEnt(solver=solver, warm_start=True, **parameters)
    if variation == "warm start":
        model.fit(X[:50], Y[:50])
    best = ll.MaxEnt(solver="owlqn", tol=1e-10, **parameters).fit(X, Y)
    assert model.fit(X, Y).objective_ == pytest.approx(best.objective_, 5e-5)
    assert model.objective_ == pytest.approx(objectives(model, X, Y, parameters["l1"]).sum(), 1e-5)


@pytest.mark.parametrize("scale", [1, 1000])
def test_the_svm_has_the_optimum_of_one_for_each_label(scale):
    X, Y = rows(3, 60, 4)
    X[:, 0] *= scale
    model = ll.LinearSVM(tol=1e-6, multilabel=True).fit(X, Y)
    losses = np.maximum(1 + (1 - 2 * Y) * model.decision_function(X), 0).sum(axis=0)
    alone = [ll.LinearSVM(tol=1e-6).fit(X, column).objective_ for column in Y.T]
    np.testing.assert_allclose(losses + (model.coef_**2).sum(axis=1) / 2, alone, 2e-5)
    assert model.objective_ == pytest.approx(sum(alone), 1e-5)


@pytest.mark.parametrize("kind", [ll.MaxEnt, ll.LinearSVM])
def test_threads_do_not_change_the_weights(kind):
    X, Y = rows(70, 400, 900, 0.02)
    X = scipy.sparse.csr_array(X / 4)
    one, three = (kind(multilabel=True, n_threads=n).fit(X, Y) for n in (1, 3))
    assert one.solver_ in ("dual", "margin") and np.array_equal(one.weights_, three.weights_)


@pytest.mark.parametrize("kind", [ll.MaxEnt, ll.LogisticRegression, ll.LinearSVM])
def test_lists_go_in_and_come_out(kind, tmp_path):
    model = tagged(kind, **{"l2": 0.01} if kind is ll.MaxEnt else {"C": 50}).fit(TEXTS, TOPICS)
    model.save(tmp_path / "model")
    for each in model, ll.load(tmp_path / "model"), model.compress():
        assert each.predict(TEXTS) == TOPICS and each.score(TEXTS, map(set, TOPICS)) == 1
    assert model.predict([]) == [] and model.classes_.tolist() == ["energy", "grain", "money"]
    assert model.score(TEXTS[:2], [["grain", "new"], ["money", "energy"]]) == 0.5
    assert model.top_features("energy", 1)[0][0] == "oil"
    total = sum(row[3] for row in model.explain(TEXTS[2], "money"))
    assert total == pytest.approx(model.decision_function(TEXTS)[2, 2])
    assert pytest.importorskip("pyarrow").array(model.predict(TEXTS, "arrow")).to_pylist() == TOPICS


@pytest.mark.parametrize("n_labels", [1, 2, 4])
def test_probabilities_are_of_each_label_by_itself(n_labels):
    X, Y = rows(n_labels)
    model = ll.MaxEnt(multilabel=True).fit(X, Y)
    for part in slice(3), slice(None):
        p = 1 / (1 + np.exp(-X[part] @ model.coef_.T - model.intercept_))
        np.testing.assert_allclose(model.predict_proba(X[part]), p)
        np.testing.assert_allclose(model.predict_log_proba(X[part]), np.log(p))
        np.testing.assert_array_equal(model.predict(X[part]), p > 0.5)
    np.testing.assert_allclose(model.log_probability(X, Y), np.log(np.where(Y, p, 1 - p)).sum(1))


def test_every_form_of_y_gives_the_same_model():
    X, Y = rows(3)
    lists = [np.flatnonzero(row).tolist() for row in Y]
    forms = Y > 0, Y.tolist(), scipy.sparse.csr_array(Y), lists, map(set, lists), pd.Series(lists)
    expected = ll.MaxEnt(multilabel=True).fit(X, Y).coef_
    for y in forms:
        np.testing.assert_allclose(ll.MaxEnt(multilabel=True).fit(X, y).coef_, expected)
    frame = pd.DataFrame(Y, columns=["z", "a", "m"])
    model = ll.MaxEnt(multilabel=True).fit(X, frame)
    assert model.classes_.tolist() == list(frame)
    np.testing.assert_allclose(model.coef_, expected)
    assert model.score(X, frame[["a", "m", "z"]]) == model.score(X, Y)
    assert cross_val_score(model, X, Y, cv=2, scoring="f1_micro").min() > 0.5


@pytest.mark.parametrize("solver", ["auto", "dual"])
def test_a_label_that_no_row_has_or_that_all_have(solver):
    X, Y = rows(3)
    Y[:, 0], Y[:, 1] = 0, 1
    model = ll.MaxEnt(multilabel=True, solver=solver).fit(X, Y)
    assert np.isfinite(model.weights_).all() and (model.predict(X)[:, :2] == [0, 1]).all()


@pytest.mark.parametrize("kind", [ll.MaxEnt, ll.LinearSVM])
def test_partial_fit_admits_new_labels(kind):
    model = tagged(kind).partial_fit(TEXTS[:1], TOPICS[:1], classes=["zinc"])
    for _ in range(20):
        model.partial_fit(TEXTS, TOPICS)
    assert model.predict(TEXTS) == TOPICS and "zinc" in model.classes_


def test_validation_tuning_calibration_and_memory():
    X, Y = rows(n=400)
    model = ll.MaxEnt(multilabel=True, l2="auto").fit(
        X[:200], Y[:200], validation=(X[200:], Y[200:])
    )
    assert model.history_[-1]["validation"] == pytest.approx(model.score(X[200:], Y[200:]))
    model = ll.MaxEnt(multilabel=True, l2=30).fit(X[:200], Y[:200])
    before, predicted = model.log_probability(X, Y).sum(), model.predict(X)
    assert model.calibrate(X[200:], Y[200:]).log_probability(X, Y).sum() > before + 10
    assert np.array_equal(model.predict_proba(X) > 0.5, predicted)
    streamed = ll.MaxEnt(multilabel=True, memory="100MB")
    items = [text.split() for text in TEXTS]
    streamed.fit(zip(items, TOPICS, strict=True))
    expected = ll.MaxEnt(multilabel=True).fit(items, TOPICS).objective_
    assert streamed.objective_ == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "b"], "item 0: y holds 'a'.*a list of them"),
        ([["a"], None], "item 1: y holds None"),
        ([["a"], [np.nan]], "item 1: .* is not a label"),
        ([[], []], "no row of y has any label"),
        ([["a"]], "X has 2 items, but y has 1"),
        (np.array([0, 1]), "lists of labels or a matrix"),
        (np.array([[0, 1], [0.5, 0]]), "item 1: column 0 of y is 0.5"),
        (pd.DataFrame({"a": ["yes", "no"]}), "column 'a' of y"),
    ],
)
def test_bad_labels_name_their_place(y, message):
    with pytest.raises(ValueError, match=message):
        ll.MaxEnt(multilabel=True).fit(np.eye(2), y)


def test_what_does_not_apply_is_refused():
    model = tagged().fit(TEXTS, TOPICS)
    with pytest.raises(ValueError, match="one label"):
        model.summary(TEXTS, TOPICS)
    with pytest.raises(ValueError, match="class_weight"):
        tagged(class_weight="balanced").fit(TEXTS, TOPICS)
    with pytest.raises(ValueError, match="multilabel=True"):
        model.set_params(multilabel=False).partial_fit(TEXTS[:2], ["a", "b"])
    with pytest.raises(ValueError, match="multilabel=True"):
        model.fit(TEXTS, TOPICS)


def test_the_labels_0_and_1_are_told_from_a_matrix():
    def f1(gold, predicted):
        return ll.metrics.label_report(gold, predicted, multilabel=True).micro["f1"]

    both, some = [[0, 1], [1, 0]], [[0], [0, 1]]
    assert f1(both, some) == f1(some, both) == pytest.approx(6 / 7)
    assert f1([[1, 1], [0, 1]], [[0, 1], [1]]) == 1  # a repeated value shows a matrix
    assert ll.MaxEnt(multilabel=True).fit(np.eye(2), [{0, 1}] * 2).predict(np.eye(2))[0] == [0, 1]
    model = ll.MaxEnt(multilabel=True, l2=0.01).fit(np.eye(3), [[0], [1], [2]])
    assert model.score(np.eye(3), np.eye(3).tolist()) == 1


def test_label_report_agrees_with_scikit_learn():
    X, Y = rows(4)
    lists = [[f"L{k}" for k in np.flatnonzero(row)] for row in Y]
    P = ll.MaxEnt(multilabel=True).fit(X, Y).predict(X)
    predicted = ll.MaxEnt(multilabel=True).fit(X, lists).predict(X)
    reports = [
        ll.metrics.label_report(lists, predicted),
        ll.metrics.label_report(lists, map(set, predicted)),
        ll.metrics.label_report(lists, list(map(list, predicted)), multilabel=True),
        ll.metrics.label_report(Y, P, multilabel=True),
        ll.metrics.label_report(scipy.sparse.csr_array(Y), P),
        ll.metrics.label_report(pd.DataFrame(Y, columns=list("abcd")), P, multilabel=True),
    ]
    micro = precision_recall_fscore_support(Y, P, average="micro")[:3]
    for report in reports:
        found = [list(row.values()) for row in report.values()]
        np.testing.assert_allclose(found, np.transpose(precision_recall_fscore_support(Y, P)))
        assert list(report.micro.values())[:3] == pytest.approx(micro)
    with pytest.warns(ll.InputWarning, match="multilabel=True"):
        ll.metrics.label_report(Y, P)
    with pytest.raises(ValueError, match="multilabel=True"):
        ll.metrics.label_report(lists, list(map(list, predicted)))


@pytest.mark.parametrize(
    "cell", [",".join, "; ".join, "|".join, str, lambda labels: str(np.array(labels))]
)
def test_the_command_on_a_table(run, write, cell):
    table = pd.DataFrame({"topics": list(map(cell, TOPICS)), "story": TEXTS})
    path = write(table.to_csv(index=False), "stories.csv")
    flags = "--label", "topics", "--text", "story", "--multilabel", "--l2", 0.01
    run("train", "maxent", path, *flags, "--validation", path, "-o", "model")
    assert run("predict", "model", path) == "".join(",".join(row) + "\n" for row in TOPICS)
    scores = json.loads(run("evaluate", "model", path, "--json"))
    assert (
        scores["micro_f1"] == scores["accuracy"] == 1 and scores["labels"]["grain"]["support"] == 12
    )


def test_the_command_on_a_libsvm_file(run, write):
    path = write("1,3 1:1\n3 2:1\n 3:1\n1, 2 4:1\n" * 5, "rows.svm")
    assert "--multilabel" in run("train", "linearsvm", path, "-o", "model", status=2)
    run("train", "linearsvm", path, "--multilabel", "-o", "model")
    assert run("predict", "model", path) == "1,3\n3\n\n1,2\n" * 5
    assert "micro f1: 1.0000" in run("evaluate", "model", path)


def test_the_command_on_parquet(run):
    pytest.importorskip("pyarrow")
    pd.DataFrame({"topics": TOPICS, "story": TEXTS}).to_parquet("stories.parquet")
    flags = "--label", "topics", "--text", "story", "--multilabel", "--l2", 0.01
    run("train", "maxent", "stories.parquet", *flags, "-o", "model")
    lines = run("predict", "model", "stories.parquet").splitlines()
    assert [json.loads(line)["predicted"] for line in lines] == TOPICS
    assert "micro f1: 1.0000" in run("evaluate", "model", "stories.parquet")


def test_reuters(data):
    (texts, topics), (test_texts, test_topics) = map(choice_data.reuters, ("train", "test"))
    model = ll.LogisticRegression(100, features=ll.TextFeatures(tfidf=True), multilabel=True)
    report = ll.metrics.label_report(test_topics, model.fit(texts, topics).predict(test_texts))
    assert model.solver_ == "dual" and report.micro["f1"] > 0.84
