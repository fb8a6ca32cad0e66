"""Whatever the features' units, `converged_=True` is true, and default fits converge."""

import warnings

import numpy as np
import pytest
import scipy.sparse

import loglin_core as ll
from loglin_core.solvers import dispatch
from tests.solvers.exact import Exact

MODELS = ["CRF", "MEMM", "MaxEnt", "LogisticRegression", "Ranker", "LinearSVM", "StructuredSVM"]
SLOW = ["gd", "dual", "sgd", "gis", "iis"]
NAMED = ["lbfgs", "owlqn", "cg", "newton-cg", *SLOW]


def in_random_units(random, plain):
    """Give the columns scales and offsets from 1e-6 to 1e9, and make some nearly equal."""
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
            patch.setattr(dispatch, "NEWTON_WEIGHTS", 0)
        if random.random() < 0.25:
            model.set_params(warm_start=True).fit(in_form(X[:15], form), y[:15])
            caught.clear()
        model.fit(in_form(X, form), y)
    assert bool(caught) != model.converged_
    exact = Exact.of(model, X, y, l1, l2)
    optimum = exact.optimum(model.weights_ if is_hidden else None)
    return model, (exact.value(model.weights_) - optimum) / (model.tol * max(1, optimum))


@pytest.mark.parametrize("name", MODELS)
def test_default_fits_reach_the_optimum(name):
    for seed in range(6):
        model, distance = trial(name, seed)
        assert model.converged_
        assert abs(distance) < 10


@pytest.mark.parametrize("solver", NAMED)
def test_a_named_solver_reaches_the_optimum_or_says_that_it_did_not(solver):
    for seed, name in enumerate(MODELS[:5], 10 * NAMED.index(solver)):
        model, distance = trial(name, seed, solver)
        assert distance < 10 or not model.converged_
        assert model.converged_ or solver in SLOW
