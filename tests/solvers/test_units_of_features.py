"""Whatever the features' units, `converged_=True` is true, and default fits converge."""

import warnings

import numpy as np
import pytest
import scipy.sparse

import loglin_core as ll
from loglin_core.solvers import auto, columns
from tests import helpers
from tests.solvers.exact import Exact

MODELS = ["CRF", "MEMM", "MaxEnt", "LogisticRegression", "Ranker", "LinearSVM", "StructuredSVM"]
SLOW = ["gd", "dual", "sgd", "gis", "iis"]
NAMED = ["lbfgs", "owlqn", "cg", "newton-cg", *SLOW]


def in_random_units(random, plain):
    """Return the columns scales and offsets from 1e-6 to 1e9, and make some nearly equal."""
    d = plain.shape[-1]
    scales, offsets = 10 ** random.uniform(-6, 9, (2, d))
    X = plain * scales + offsets * random.choice([-1, 0, 1, 1], d)
    if random.random() < 0.5:
        X[..., 1] = X[..., 0] + plain[..., 1] * 10 ** random.uniform(-2, 2)
    if random.random() < 0.3:
        X[..., -1] *= random.random(X.shape[:-1]) < 0.3
    return X


def random_data(random, name):
    n_labels = random.integers(2, 4)
    shape = {"Ranker": (40, 3), "CRF": (20, 2), "MEMM": (20, 2), "StructuredSVM": (20, 2)}
    plain = random.normal(size=(*shape.get(name, (40,)), 3))
    scores = plain @ random.normal(size=(3, n_labels))
    scores += random.gumbel(size=scores.shape)
    y = scores[..., 0].argmax(axis=1) if name == "Ranker" else scores.argmax(axis=-1)
    y.flat[:2] = 0, 1
    return in_random_units(random, plain), y.tolist()


def in_form(X, form):
    if X.ndim == 3:
        return [in_form(x, form) for x in X]
    if form == "dicts":
        return [{f"x{j}": value for j, value in enumerate(row) if value} for row in X.tolist()]
    return scipy.sparse.csr_array(X) if form == "sparse" else X


def trial(name, seed, solver="auto", penalties=((0, 1), (0, 1), (1, 0.5), (1, 0))):
    """Fit a random problem. Return the model, and its distance from the optimum in units of tol."""
    random = np.random.default_rng([seed, MODELS.index(name)])
    X, y = random_data(random, name)
    l1, l2 = penalties[random.integers(len(penalties))]
    l1, l2 = (0, l2 or l1) if solver in ("lbfgs", "cg", "newton-cg", "gd") else (l1, l2)
    l2 = l2 or float(solver == "dual")
    options = {"solver": solver, "l1": l1, "l2": l2, "max_iter": 300 if solver in SLOW else None}
    if name == "LogisticRegression":
        total = options.pop("l1") + 2 * options.pop("l2")
        options |= {"C": 1 / total, "l1_ratio": l1 / total} if total else {"C": np.inf}
    if "SVM" in name:
        options, l1, l2 = {}, 0, 0.5 / getattr(ll, name)().C
    if X.ndim == 2:
        options["fit_intercept"] = bool(random.integers(2))
    if is_hidden := name == "CRF" and solver != "dual" and random.random() < 0.25:
        y[2:] = [[None if random.random() < 0.2 else label for label in each] for each in y[2:]]
    model, form = getattr(ll, name)(**options), random.choice(["dense", "sparse", "dicts"])
    with warnings.catch_warnings(record=True) as caught, pytest.MonkeyPatch.context() as patch:
        warnings.simplefilter("always", ll.ConvergenceWarning)
        if random.random() < 0.4:  # take the path of a model with very many weights
            patch.setattr(auto, "NEWTON_WEIGHTS", 0)
        if random.random() < 0.25:
            model.set_params(warm_start=True).fit(in_form(X[:15], form), y[:15])
            caught.clear()
        model.fit(in_form(X, form), y)
    assert bool(caught) != model.converged_
    return model, distance_of(model, X, y, l1, l2, is_hidden)


def joint_trial(seed, solver="auto"):
    random = np.random.default_rng(seed)
    plain = random.normal(size=(8, 3))
    X, y = (
        in_random_units(random, plain),
        (plain[:, 1] + random.gumbel(size=(30, 8))).argmax(axis=1),
    )
    l1, l2 = (1, 0.5) if seed % 3 == 2 and solver in ("auto", "owlqn") else (0, 1)
    model = ll.JointMaxEnt(lambda k: X[k], range(8), l1=l1, l2=l2, solver=solver).fit(y.tolist())
    return model, distance_of(model, X, y, l1, l2)


def distance_of(model, X, y, l1, l2, is_hidden=False):
    exact = Exact.of(model, X, y, l1, l2)
    optimum = exact.optimum(model.weights_ if is_hidden else None)
    return (exact.value(model.weights_) - optimum) / (model.tol * max(1, optimum))


@pytest.mark.parametrize("name", MODELS)
def test_default_fits_reach_the_optimum(name):
    for seed in range(5):
        model, distance = trial(name, seed)
        assert model.converged_
        assert abs(distance) < 10


@pytest.mark.parametrize("solver", NAMED)
def test_a_named_solver_reaches_the_optimum_or_says_that_it_did_not(solver):
    for seed, name in enumerate(MODELS[:5], 10 * NAMED.index(solver)):
        model, distance = trial(name, seed, solver)
        assert distance < 10 or not model.converged_
        assert model.converged_ or solver in SLOW


def test_a_joint_model_reaches_the_optimum():
    for model, distance in map(joint_trial, range(6)):
        assert model.converged_
        assert abs(distance) < 10


def test_two_timestamps_whose_difference_is_the_label():
    y = np.random.default_rng(0).integers(0, 5, (200, 20))
    t = 1.7e9 + np.arange(4000.0).reshape(200, 20)
    X = np.dstack([t, t + y])
    for model, data in [
        (ll.CRF(), (list(X), y.tolist())),
        (ll.MaxEnt(fit_intercept=False), (X.reshape(-1, 2), y.ravel())),
    ]:
        assert model.fit(*data).converged_
        assert model.objective_ < 975
        assert model.score(*data) == 1


@pytest.mark.parametrize(("name", "optimum"), [("wine", 3.9596), ("breast_cancer", 48.8757)])
def test_an_svm_converges_on_raw_measurements(name, optimum):
    X, y = getattr(pytest.importorskip("sklearn.datasets"), f"load_{name}")(return_X_y=True)
    model = ll.LinearSVM().fit(X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(optimum, 1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_crf_reaches_the_optimum_among_many_outliers(seed):
    random = np.random.default_rng(seed)
    plain = random.normal(size=(30, 5, 4))
    y = (plain @ random.normal(size=(4, 3)) + random.normal(size=(30, 5, 3))).argmax(axis=2)
    missing = random.random(plain.shape) < 0.01
    # The optimum hardly depends on the outliers' size once they are large.
    near, far = (ll.CRF().fit(list(np.where(missing, v, plain)), y.tolist()) for v in (1e6, 1e9))
    assert far.converged_
    assert far.objective_ == pytest.approx(near.objective_, 5e-5)


def test_an_outlier_does_not_hide_the_other_rows():
    X, y = helpers.rows(60, n_classes=2)
    without = ll.MaxEnt().fit(X, y)
    row = np.eye(5)[:1] * 999_999_999
    X, y = np.vstack([X, row]), np.append(y, without.predict(row))
    model = ll.MaxEnt().fit(X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(without.objective_, 1e-4)
    with pytest.warns(ll.ConvergenceWarning, match="use solver='auto'"):
        ll.MaxEnt(solver="lbfgs").fit(X, y)


def test_columns_beyond_the_factorised_ones_are_still_centred(monkeypatch):
    monkeypatch.setattr(columns, "FEW_COLUMNS", 2)
    monkeypatch.setattr(columns, "MAX_COLUMNS", 2)
    X, y = helpers.rows(40)
    X += 1e8 * np.arange(1, 6)
    model = ll.MaxEnt(fit_intercept=False).fit(X, y)
    assert model.converged_
    assert abs(distance_of(model, X, y, 0, 1)) < 10


def test_l1_gives_exact_zeros_beside_timestamps():
    X, y = helpers.rows(100, n_classes=2)
    start, noise = 1.7e9 + 1e6 * X[:, 0], np.random.default_rng(1).normal(0, 0.01, 100)
    X = np.column_stack([start, start + 5 * X[:, 1], start + noise])
    model = ll.LogisticRegression(l1_ratio=1).fit(X, y)
    assert (model.coef_ == 0).sum() == 1
    assert abs(distance_of(model, X, y, 1, 0)) < 10


def test_an_optimum_that_float64_cannot_hold_is_not_claimed():
    X, y = helpers.rows(60, n_classes=2)
    with pytest.warns(ll.ConvergenceWarning, match="last digits"):
        assert not ll.MaxEnt(l2=0).fit(1e9 + 2e-6 * X, y).converged_


@pytest.mark.parametrize("name", ["intercept", "no intercept", "tagger"])
def test_a_perceptron_learns_from_timestamps(name):
    y = np.random.default_rng(0).integers(0, 2, (100, 10))
    t = 1.7e9 + np.arange(1000.0).reshape(100, 10)
    X = np.dstack([t, t + 2 * y - 1, t])
    model = ll.Perceptron(fit_intercept=name == "intercept")
    data = X.reshape(-1, 3), y.ravel()
    if name == "tagger":
        model, data = ll.StructuredPerceptron(), (list(X), y.tolist())
    assert model.fit(*data, validation=data).score(*data) == 1
    assert model.history_[-1]["validation"] == 1
    assert model.set_params(warm_start=True, max_iter=1).fit(*data).objective_ == 0
