import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.solvers import Objective, lbfgs, minimize
from loglin_core.solvers.stopping import remaining_decrease
from tests import helpers
from tests.watching import on_threads, repeated

BATCH = ["auto", "lbfgs", "owlqn", "cg", "newton-cg", "gd", "gis", "iis"]
PROBLEMS = {
    "maxent": lambda: (ll.MaxEnt, *helpers.rows()),
    "logistic": lambda: (
        lambda l1=0, l2=1, **rest: ll.LogisticRegression(
            1 / (l1 + 2 * l2), l1 / (l1 + 2 * l2), **rest
        ),
        *helpers.rows(n_classes=2),
    ),
    "ranker": lambda: (ll.Ranker, *helpers.cases()),
    "crf": lambda: (ll.CRF, *helpers.sequences(15)),
    "real crf": lambda: (ll.CRF, *helpers.sequences(15, real=True)),
    "memm": lambda: (ll.MEMM, *helpers.sequences(15)),
}


def optimum(model, X, y, **penalty):
    """Return a fit whose optimality conditions have been checked."""
    fitted = model(solver="owlqn", tol=1e-14, **penalty).fit(X, y)
    w, gradient = fitted.weights_, fitted.objective(X, y).value_and_gradient(fitted.weights_)[1]
    assert (np.abs(gradient) < 1e-4 + penalty.get("l1", 0) * (w == 0)).all()
    return fitted


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("solver", [*BATCH, "dual"])
def test_every_solver_reaches_the_optimum(problem, solver):
    model, X, y = PROBLEMS[problem]()
    fitted, best = model(solver=solver, tol=1e-9).fit(X, y), optimum(model, X, y)
    assert fitted.converged_
    assert fitted.objective_ == pytest.approx(best.objective_, 1e-8)
    assert fitted.objective(X, y).value_and_gradient(fitted.weights_)[0] == pytest.approx(
        fitted.objective_, 1e-12
    )
    if solver not in ("auto", "dual"):
        assert (np.diff(helpers.objectives(fitted)) <= 0).all()


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("l1", [0, 0.5])
@pytest.mark.parametrize("solver", [*BATCH, "dual", "sgd"])
def test_a_few_steps_on_threads_repeat(problem, l1, solver):
    """Data this small is shared among threads only in a build for ThreadSanitizer."""
    model, X, y = PROBLEMS[problem]()
    l1 *= solver not in ("lbfgs", "cg", "newton-cg", "gd")
    first, second = (model(solver=solver, l1=l1, max_iter=4, n_threads=3).fit(X, y) for _ in "ab")
    assert first.weights_.any()
    assert (first.weights_ == second.weights_).all()


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["lbfgs", "owlqn", "newton-cg", "gis"])
def test_fits_that_are_shared_among_threads_repeat(solver):
    X, y = (repeated(each, 200) for each in helpers.sequences(15, 6))
    one, three = (ll.CRF(solver=solver, max_iter=3, n_threads=n) for n in (1, 3))
    first, threaded = on_threads(lambda: three.fit(X, y).weights_)
    assert threaded or sys.platform == "win32"  # its CPU clocks miss a few milliseconds
    assert (three.fit(X, y).weights_ == first).all()
    assert_allclose(one.fit(X, y).weights_, first, 0, 1e-4)


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("solver", ["auto", "gis", "iis", "dual"])
def test_l1_gives_the_same_exact_zeros(problem, solver):
    model, X, y = PROBLEMS[problem]()
    penalty = {"l1": 8 if problem in ("ranker", "logistic") else 2.1, "l2": 0.3}
    fitted, best = (
        model(solver=solver, tol=1e-11, **penalty).fit(X, y),
        optimum(model, X, y, **penalty),
    )
    assert fitted.objective_ == pytest.approx(best.objective_, 1e-8)
    assert (best.weights_ == 0).any()
    assert ((fitted.weights_ == 0) == (best.weights_ == 0)).all()


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("l1", [0, 2.1])
def test_sgd_comes_close(problem, l1):
    model, X, y = PROBLEMS[problem]()
    fitted = model(solver="sgd", l1=l1, tol=1e-3).fit(X, y)
    assert fitted.objective_ == pytest.approx(optimum(model, X, y, l1=l1).objective_, 3e-3)


@pytest.mark.parametrize("solver", BATCH)
def test_without_a_penalty_expected_counts_equal_observed_counts(solver):
    X, y = helpers.rows(200)
    observed, expected = ll.MaxEnt(l2=0, solver=solver, tol=1e-13).fit(X, y).expectations(X, y)
    assert_allclose(observed, np.vstack([X.T, np.ones(200)]).dot(np.eye(3)[y]).ravel())
    assert_allclose(expected, observed, 0, 1e-3)


@pytest.mark.parametrize("solver", BATCH)
def test_hidden_labels(solver):
    X, y = helpers.sequences(15)
    y = helpers.hide(y, 0.3)
    fitted = ll.CRF(solver=solver, tol=1e-8).fit(X, y)
    assert fitted.objective_ == pytest.approx(optimum(ll.CRF, X, y).objective_, 1e-6)


def test_iis_outruns_gis_where_masses_differ():
    X, y = helpers.rows(200)
    X[0] *= 20
    assert ll.MaxEnt(solver="iis").fit(X, y).n_iter_ < ll.MaxEnt(solver="gis").fit(X, y).n_iter_


def hard_problems():
    random = np.random.default_rng(0)
    X, y = helpers.rows(400, 4, 30)
    sparse = scipy.sparse.random(1500, 3000, 0.005, "csr", random_state=0)
    labels = (sparse @ random.normal(size=(3000, 3))).argmax(axis=1)
    yield "unscaled", X * 10.0 ** random.uniform(-3, 4, 30) + 50, y, {}
    yield "wide and dense", random.normal(3, 10, (300, 700)), y[:300], {}
    yield "sparse", sparse, labels, {}
    yield "weak penalty", sparse, labels, {"l2": 1e-4}
    yield "large intercept", sparse, np.where(random.random(1500) < 0.97, 0, labels), {"l2": 30}


@pytest.mark.parametrize(
    ("X", "y", "options"), [pytest.param(*p[1:], id=p[0]) for p in hard_problems()]
)
@pytest.mark.filterwarnings("ignore:'lbfgs' stopped")
def test_auto_ends_no_worse_than_lbfgs(X, y, options):
    auto, plain = (ll.MaxEnt(solver=solver, **options).fit(X, y) for solver in ("auto", "lbfgs"))
    assert auto.converged_
    assert auto.objective_ <= plain.objective_ + 1e-5 * max(1, plain.objective_)
    assert auto.n_iter_ <= 1.5 * plain.n_iter_ + 10


@pytest.mark.parametrize("solver", [*BATCH, "sgd"])
def test_separable_data_without_a_penalty_warns(solver):
    with pytest.warns(ll.ConvergenceWarning, match="separable"):
        model = ll.MaxEnt(l2=0, solver=solver, max_iter=300).fit(
            [[-1], [-2], [1], [3]], [0, 0, 1, 1]
        )
    assert model.predict([[-5], [5]]).tolist() == [0, 1]


@pytest.mark.parametrize("solver", [*BATCH, "sgd", "dual"])
def test_stopping_short_warns_and_a_warm_optimum_does_not(solver):
    X, y = helpers.sequences()
    with pytest.warns(ll.ConvergenceWarning, match="after 2 iterations"):
        crf = ll.CRF(solver=solver, max_iter=2).fit(X, y)
    assert (crf.n_iter_, crf.converged_) == (2, False)
    crf = ll.CRF(tol=1e-14, warm_start=True).fit(X, y)
    assert crf.set_params(solver=solver, tol=1e-3).fit(X, y).converged_


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ll.CRF(solver="lbfgs", l1=1), "l1 must be 0"),
        (ll.CRF(solver="dual", l2=0), "needs l2 > 0"),
        (ll.CRF(solver="dual"), "fully observed"),
        (ll.CRF(solver="adam"), "must be one of 'auto'"),
        (ll.CRF(l2=-1), "l2 must be at least 0"),
    ],
)
def test_a_solver_that_cannot_serve(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[["x"], ["y"]]], [["a", None]])


def test_a_model_too_large_for_scipy_never_reaches_it(monkeypatch):
    monkeypatch.setattr(lbfgs, "MAX_WEIGHTS", 5)
    assert ll.MaxEnt(solver="lbfgs").fit(*helpers.rows()).solver_ == "owlqn"


class Quadratic(Objective):
    def loss_and_gradient(self, w):
        away = w - [3, -0.1, -2]
        return away @ away, 2 * away


def test_an_objective_written_in_python():
    assert_allclose(
        minimize(Quadratic(3, l1=1, n_intercepts=1), tol=1e-12).weights, [2.5, 0, -2], 1e-6
    )
    for solver in ("lbfgs", "cg", "newton-cg", "gd"):
        assert_allclose(minimize(Quadratic(3, l2=1), solver=solver).weights, [1.5, -0.05, -1], 1e-4)
    with pytest.raises(ValueError, match="conditional models only"):
        minimize(Quadratic(3), solver="gis")
    with pytest.raises(NotImplementedError):
        minimize(Objective(3), solver="owlqn")


def test_one_small_step_never_suffices():
    values = [100 - k for k in range(20)]
    assert remaining_decrease([*values, values[-1] - 1e-9]) > 1
    for series in (0.99 ** np.arange(2000), 1 / np.arange(1, 2000)):
        assert series[-1] / 2 < remaining_decrease(series.tolist()) < 20 * series[-1]


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "owlqn", "cg", "gd", "gis"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_column_far_from_zero_changes_only_the_intercept(solver, form):
    (X, y), year = helpers.rows(120), 2000 * np.eye(5)[0]
    near, far = (ll.MaxEnt(solver=solver).fit(form(each), y) for each in (X, X + year))
    assert far.objective_ == pytest.approx(near.objective_, 2e-5)
    assert_allclose(far.predict_proba(X + year), near.predict_proba(X), 0, 0.01)
    cases, chosen = helpers.cases()
    near, far = (
        ll.Ranker(solver=solver).fit([form(x + c) for x in cases], chosen) for c in (0, 2000)
    )
    assert far.objective_ == pytest.approx(near.objective_, 2e-5)


def test_a_plateau_is_not_taken_for_the_optimum():
    X, y = helpers.rows(120)
    with pytest.warns(ll.ConvergenceWarning):
        ll.MaxEnt(solver="gis", max_iter=3000).fit(X * [1e6, 1, 1, 1, 1], y)
    X, y = np.split(X + 2000 * np.eye(5)[0], 30), np.split(y, 30)
    best = ll.CRF(tol=1e-12).fit(X, y).objective_
    assert ll.CRF(solver="owlqn").fit(X, y).objective_ == pytest.approx(best, 3e-3)


def test_solvers_use_the_members_that_an_objective_overrides():
    curvatures = np.array([1e-6, 1.0, 1e6])

    class Bowl(Objective):
        def loss_and_gradient(self, w):
            return curvatures @ (w - 1) ** 2 / 2, curvatures * (w - 1)

        def hessian_matrix(self, w):
            points.append(w)
            return np.diag(curvatures)

    bowl, points = Bowl(3), []
    bowl.traits = bowl.traits._replace(convex=True)
    result = minimize(bowl)
    assert points
    assert (result.solver, result.converged) == ("newton", True)
    assert_allclose(result.weights, 1, 1e-6)
