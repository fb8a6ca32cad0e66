"""SDCA's rounds on threads, and its ways with many labels, long sequences and large values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import loglin_core as ll
from loglin_core.solvers import run
from tests.watching import on_threads

TEMPLATES = ["bias", "word[-1]", "word[0]", "word[1]", "word[0].suffix1", "word[-1] word[0]"]


def tagged(n_labels, lengths, seed=0):
    """Draw sentences from an HMM whose labels and words have skewed frequencies."""
    random = np.random.default_rng(seed)
    steps = random.gamma(0.3, size=(n_labels, n_labels)) / np.arange(1, n_labels + 1) ** 1.2
    steps = np.cumsum(steps / steps.sum(axis=1, keepdims=True), axis=1)
    labels, label = np.empty(sum(lengths), int), 0
    for t, draw in enumerate(random.random(len(labels))):
        labels[t] = label = min(np.searchsorted(steps[label], draw), n_labels - 1)
    labels[:n_labels] = np.arange(n_labels)
    words = labels * 5 + random.zipf(1.6, len(labels)) % 40
    cuts = np.cumsum(lengths)[:-1]
    X = [[f"w{word}" for word in each] for each in np.split(words, cuts)]
    return X, [each.tolist() for each in np.split(labels, cuts)]


def assert_near_optimum(model, X, y, sample_weight=None):
    """The objective is exact, and a batch solver that goes on from there gains less than tol."""
    assert model.converged_ and {record["solver"] for record in model.history_} == {"dual"}
    objective = model.objective(X, y, sample_weight)
    assert_allclose(model.objective_, objective.value_and_gradient(model.weights_)[0], 1e-12)
    best = ll.solvers.minimize(objective, model.weights_, solver="owlqn", tol=5e-7).objective
    assert model.objective_ - best < model.tol * best


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
@pytest.mark.parametrize(
    ("n_labels", "lengths"), [(67, [1, 2, 17] * 170), (21, [5000, 1, 130]), (21, [1, 9] * 500)]
)
def test_a_few_epochs_of_each_form_repeat(monkeypatch, n_labels, lengths):
    """This is small enough for the sanitizers. With many labels it keeps two copies."""
    monkeypatch.setattr(run, "SINGLE_WORK", 0)
    X, y = tagged(n_labels, lengths)

    def fit():
        model = ll.CRF(TEMPLATES, solver="dual", max_iter=1, warm_start=True, n_threads=2)
        return model.fit(X, y).objective_, model.fit(X, y).weights_

    (first, weights), (again, repeated) = fit(), fit()
    assert first == again < sum(lengths) * np.log(n_labels)
    assert_array_equal(weights, repeated)


@pytest.mark.parametrize(("n_threads", "l1"), [(2, 0), (2, 0.2), (6, 0)])
def test_rounds_on_threads_reach_the_optimum_with_the_same_bits(n_threads, l1):
    X, y = tagged(20, [14] * 3000)
    model = ll.CRF(TEMPLATES, l1=l1, n_threads=n_threads)
    weights, is_threaded = on_threads(lambda: model.fit(X, y).weights_)
    assert is_threaded
    assert_near_optimum(model, X, y)
    assert_array_equal(model.fit(X, y).weights_, weights)
    alone = ll.CRF(TEMPLATES, l1=l1, n_threads=1).fit(X, y)
    assert not np.array_equal(alone.weights_, weights)
    assert model.n_iter_ < 2 * alone.n_iter_


def test_rounds_on_threads_serve_classifiers_with_intercepts():
    random = np.random.default_rng(0)
    y = random.integers(0, 12, 12_000)
    words = (
        y[:, None] * random.integers(0, 2, (12_000, 40)) + random.zipf(1.3, (12_000, 40))
    ) % 900
    X = [[f"w{word}" for word in set(row)] for row in words.tolist()]
    assert_near_optimum(ll.MaxEnt(l2=20, solver="dual", n_threads=3).fit(X, y), X, y)


@pytest.mark.parametrize(
    "options",
    [{}, {"l1": 0.1}, {"transition_pairs": "observed", "boundaries": False}, {"n_threads": 2}],
    ids=str,
)
def test_many_labels(options):
    X, y = tagged(83, [1, 2, 9, 16] * 200)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 2], len(X))
    model = ll.CRF(TEMPLATES, **{"n_threads": 1} | options).fit(X, y, weights)
    assert_near_optimum(model, X, y, weights)
    objective = model.objective(X, y)
    assert objective.n_dual_variables("single") <= 88 * sum(map(len, X))


def test_many_labels_with_constraints():
    X, y = tagged(70, [12] * 400)
    steps = {step for labels in y for step in zip([None, *labels], [*labels, None], strict=True)}
    model = ll.CRF(TEMPLATES, constraints=sorted(steps, key=str), n_threads=1).fit(X, y)
    assert_near_optimum(model, X, y)


@pytest.mark.parametrize(("tol", "n_threads"), [(1e-5, 1), (1e-5, 2), (9e-7, 1)])
def test_long_sequences_take_no_more_epochs_than_sentences(tol, n_threads):
    X, y = tagged(20, [24_000, 130, 5])
    model = ll.CRF(TEMPLATES, tol=tol, n_threads=n_threads).fit(X, y)
    assert_near_optimum(model, X, y)
    sentences = ll.CRF(TEMPLATES, tol=tol, n_threads=n_threads).fit(*tagged(20, [24] * 1000))
    assert model.n_iter_ < 1.5 * sentences.n_iter_


@pytest.mark.parametrize(("n_labels", "l1"), [(20, 0), (20, 0.2), (70, 0)])
def test_a_warm_start_goes_on_from_its_weights(n_labels, l1):
    X, y = tagged(n_labels, [12] * (2000 if n_labels == 20 else 500))
    model = ll.CRF(TEMPLATES, l1=l1, warm_start=True, n_threads=1).fit(X[:-20], y[:-20])
    cold = model.history_
    assert_near_optimum(model.fit(X, y), X, y)
    excess = [
        history[0]["objective"] - history[-1]["objective"] for history in (cold, model.history_)
    ]
    assert model.n_iter_ < len(cold) and excess[1] < 0.1 * excess[0]


def test_a_column_of_large_values_costs_few_epochs():
    X, y = tagged(20, [12] * 2000)
    items = ll.Templates(TEMPLATES).attributes(X)
    names, counts = np.unique(np.concatenate(X), return_counts=True)
    count = dict(zip(names.tolist(), counts.tolist(), strict=True))
    counted = [
        [item | {"count": count[word]} for item, word in zip(*pair, strict=True)]
        for pair in zip(items, X, strict=True)
    ]
    model = ll.CRF(n_threads=1).fit(counted, y)
    objective = model.objective(counted, y)
    best = ll.solvers.minimize(objective, solver="dual", tol=1e-11)
    slopes = objective.value_and_gradient(best.weights)[1] * objective.step_scales()
    assert slopes @ slopes < 1e-3
    assert model.converged_ and model.objective_ < best.objective * (1 + model.tol)
    assert model.n_iter_ < 2 * ll.CRF(n_threads=1).fit(items, y).n_iter_
