"""l2="auto", and the `metric` of `fit`."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.sparse import coo_array
from sklearn.base import clone

import loglin_core as ll
from loglin_core.support.estimator import parameter_defaults
from tests import helpers
from tests.models.examples import ALL, spans

WITH_L2 = [name for name, make in ALL.items() if "l2" in parameter_defaults(type(make()[0]))]


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
@pytest.mark.parametrize("name", WITH_L2)
def test_every_model_ends_as_if_it_had_been_given_its_choice(name):
    model, *data = ALL[name]()
    data = [part * -(-24 // len(part)) for part in map(list, data)]
    model.set_params(l2="auto", max_iter=model.max_iter or 20).fit(*map(iter, data))
    assert model.l2 == "auto" and model.l2_ > 0
    assert_equal(model.weights_, clone(model).set_params(l2=model.l2_).fit(*data).weights_)
    assert pickle.loads(pickle.dumps(model)).l2_ == model.l2_
    if name != "hopfield":
        assert model.objective(*data).l2 == model.l2_


@pytest.mark.parametrize("scale", [0.01, 1, 100])
@pytest.mark.parametrize("metric", [None, "log_likelihood"])
def test_the_choice_is_near_the_best_of_a_grid(scale, metric):
    X, y = helpers.rows(3200, 3, 100)
    train, held = (X[:200] * scale, y[:200]), (X[200:] * scale, y[200:])
    model = ll.MaxEnt(l2="auto").fit(*train, validation=held, metric=metric)

    def score(model):
        return model.log_probability(*held).mean() if metric else model.score(*held)

    grid = [ll.MaxEnt(l2=l2).fit(*train) for l2 in scale**2 * np.logspace(-2, 2, 9)]
    assert score(model) > max(map(score, grid)) - 0.015
    assert_allclose(model.history_[-1]["validation"], score(model))


@pytest.mark.parametrize(
    "form", [coo_array, pd.DataFrame, partial(pl.DataFrame, orient="row"), np.ndarray.tolist]
)
def test_any_form_of_rows_is_split_alike(form):
    X, y = helpers.rows(200)
    expected = ll.MaxEnt(l2="auto").fit(X, y).l2_
    assert ll.MaxEnt(l2="auto").fit(form(X), pd.Series(y), sample_weight=2).l2_ == pytest.approx(
        2 * expected, 0.06
    )


def test_too_little_data_falls_back_with_a_warning():
    with pytest.warns(UserWarning, match="fell back to l2=1, because there are fewer than 20"):
        model = ll.CRF("words", l2="auto").fit(*helpers.sentences(5))
    assert model.l2_ == 1 and model.partial_fit(*helpers.sentences(5)).l2_ == 1


def test_a_fault_in_the_data_is_named_at_its_true_place():
    X, y = helpers.sentences(50)
    y[41] = [*y[41], "L0"]
    with pytest.raises(ValueError, match="sequence 41 has"):
        ll.CRF("words", l2="auto").fit(X, y)


def test_it_must_be_chosen_before_it_is_used(tmp_path):
    X, y = helpers.sentences(30)
    with pytest.raises(ValueError, match="chosen by fit"):
        ll.CRF("words", l2="auto").partial_fit(X, y)
    with pytest.raises(ValueError, match="a number or 'auto'"):
        ll.CRF("words", l2="best").fit(X, y)
    model = ll.CRF("words", l2="auto").fit(X, y)
    model.save(tmp_path / "model")
    assert ll.load(tmp_path / "model").l2_ == model.l2_


@pytest.mark.parametrize("kind", [ll.CRF, ll.StructuredPerceptron])
@pytest.mark.parametrize("metric", ["span_f1", ll.metrics.span_f1])
def test_patience_follows_the_metric(kind, metric):
    X, y = spans()
    held = X[6:], y[6:]
    model = kind("words", patience=2).fit(
        X[:6], y[:6], validation=tuple(map(iter, held)), metric=metric
    )
    best = max(record["validation"] for record in model.history_)
    assert ll.metrics.span_f1(held[1], model.predict(held[0])) == best != model.score(*held)


@pytest.mark.parametrize(
    ("model", "metric", "message"),
    [
        (ll.CRF("words"), "f1", "metric"),
        (ll.CRF("words"), "span_f1", "needs validation data"),
        (ll.MaxEnt(l2="auto"), "span_f1", "cannot be scored"),
        (ll.StructuredSVM(), "log_likelihood", "cannot be scored"),
        (ll.CRF("words", l2="auto"), lambda gold, predicted: np.nan, "NaN"),
    ],
)
def test_a_metric_that_cannot_serve_is_refused(model, metric, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*helpers.sentences(30), metric=metric)


def noisy_rows(n):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 5))
    return X, X[:, 0] + random.normal(size=n) > 0


def test_held_out_rows_count_by_their_weights():
    X, y = noisy_rows(200)
    for weight in (0, 1e-6):
        model = ll.MaxEnt(l2="auto").fit(
            np.tile(X, (3, 1)),
            np.concatenate([y, ~y, ~y]),
            sample_weight=np.repeat([1, weight, weight], 200),
            metric="log_likelihood",
        )
        assert model.log_probability(X, y).mean() > -0.55


def test_a_gain_that_says_nothing_does_not_move_the_penalty():
    X, _ = noisy_rows(100)
    X[:, 0] += 2 * np.sign(X[:, 0])
    assert 0.1 <= ll.MaxEnt(l2="auto").fit(X, X[:, 0] > 0).l2_ <= 10
