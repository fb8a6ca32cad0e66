"""Classifiers with many classes: single precision, and what they hold in memory."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import loglin_core as ll
from loglin_core.support import checks


def rows(n, n_attributes, n_classes, dense=False):
    random = np.random.default_rng(0)
    y, ids = np.arange(n) % n_classes, random.integers(n_attributes, size=(n, 4))
    ids[:, 0] = y % n_attributes
    parts = random.uniform(0.5, 2, ids.size), ids.ravel(), np.arange(0, ids.size + 1, 4)
    X = scipy.sparse.csr_array(parts, (n, n_attributes))
    return X.toarray() + random.normal(0, 0.1, X.shape) if dense else X, y


def likelihood(X, y, weights, coefficients, intercepts):
    """Return the objective at l2=1, and its gradient in the coefficients and in the intercepts."""
    scores = X @ coefficients + intercepts
    errors = weights[:, None] * (softmax(scores, axis=1) - np.eye(len(intercepts))[y])
    loss = weights @ (logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])
    return loss + (coefficients**2).sum(), X.T @ errors + 2 * coefficients, errors.sum(axis=0)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_gradient_in_single_precision(fit_intercept, dense):
    (X, y), random = rows(400, 30, 131, dense), np.random.default_rng(1)
    weights = random.uniform(0, 2, len(y))
    model = ll.MaxEnt(fit_intercept=fit_intercept, max_iter=1)
    with pytest.warns(ll.ConvergenceWarning):
        objective = model.fit(X, y).objective(X, y, weights)
    assert objective.traits.supports_single
    w = random.normal(size=objective.n_weights)
    intercepts = w[30 * 131 :] if fit_intercept else np.zeros(131)
    value, *gradients = likelihood(X, y, weights, w[: 30 * 131].reshape(30, 131), intercepts)
    found, gradient = objective.value_and_gradient(w, "single")
    assert found == pytest.approx(value, 1e-6)
    assert_allclose(gradient, np.append(*gradients)[: len(w)], 0, 1e-4)


@pytest.mark.parametrize("pairs", ["all", "observed"])
def test_sdca_in_single_precision_reaches_the_optimum(pairs):
    X, y = rows(6000, 200, 301)
    model = ll.MaxEnt(pairs=pairs, solver="dual").fit(X, y)
    value = likelihood(X, y, np.ones(len(y)), model.coef_.T, model.intercept_)[0]
    exact = ll.MaxEnt(pairs=pairs, solver="owlqn", tol=1e-8).fit(X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(value, 1e-9)
    assert value == pytest.approx(exact.objective_, 3 * model.tol)


@pytest.mark.parametrize("alpha", [0, 1])
def test_nothing_holds_a_number_for_each_row_and_class(alpha):
    X, y = rows(10_000, 8, 2000)
    tracemalloc.start()
    try:
        model = ll.NaiveBayes(alpha).fit(X, y)
        predicted, _ = model.predict(X), model.score(X, y + 1000 * np.arange(len(y)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000 * 2000 / 2
    assert (predicted[:200] == model.decision_function(X[:200]).argmax(axis=1)).all()


@pytest.mark.parametrize("kind", [ll.MaxEnt, ll.Perceptron, ll.LinearSVM, ll.NaiveBayes])
def test_a_model_that_cannot_fit_is_refused(kind, monkeypatch):
    monkeypatch.setattr(checks, "usable_memory", lambda: 2e8)
    with pytest.raises(MemoryError, match=r"at least 0\.3 GB.* only 0\.2 GB; use fewer attributes"):
        kind().fit(*rows(1000, 20_000, 1000))
