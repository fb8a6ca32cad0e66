"""Filtering, streams, forecasts and information criteria, for all HMMs."""

import copy
import pickle

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose

import loglin_core as ll
from tests.models.examples import words
from tests.series import random_model, sequences

TABLES = [0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.8, 0.2, 0], [0.3, 0.7, 0]]


def numeric(kind):
    model = random_model(kind, 5, 2, 2)
    return model, sequences(model, [12, 1, 7], 0.2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: numeric("full"),
        lambda: numeric("poisson"),
        lambda: (ll.HMM.from_tables(*TABLES), [[0, 1, 1, 0, 0], [1]]),
        lambda: (ll.FeatureHMM(normalization="global").fit(*words()), words()[0][:3]),
    ],
)
def test_filtering_is_the_last_posterior_of_each_prefix(make):
    model, X = make()
    for x, filtered in zip(X, model.filter(X), strict=True):
        prefixes = model.predict_marginals([x[: t + 1] for t in range(len(x))])
        assert_allclose(filtered, [each[-1] for each in prefixes], 0, 1e-12)
        stream = model.stream()
        assert_allclose([stream.update(item) for item in x], filtered, 0, 1e-12)
    assert model.filter([[]])[0].shape == (0, len(model.classes_))


def test_filtering_does_not_look_for_the_end():
    moves, end = np.array([[0.5, 0.4], [0.1, 0.3]]), [0.1, 0.6]
    model = ll.HMM.from_tables(TABLES[0], moves, TABLES[2], end)
    alpha = (np.array([0.6, 0.4]) * [0.8, 0.3]) @ moves * [0.2, 0.7]
    for each in (model, model.to_loglinear(joint=True)):
        assert_allclose(each.filter([[0, 1]])[0][1], alpha / alpha.sum())
        (stream := each.stream()).update(0)
        stream.update(1)
        assert_allclose(stream.forecast(1)[0], alpha @ moves / (alpha @ moves).sum())


def test_a_state_comes_back_from_far_below_the_range_of_floats():
    model = ll.GaussianHMM.from_tables([0.5, 0.5], np.eye(2), [0, 100], [1, 1])
    filtered = model.filter([[0, 0, 100, 100, 100]])[0]
    assert_allclose(filtered[:, 1], [0, 0, 0, 0.5, 1], 0, 1e-9)


def test_forecasts():
    model = random_model("diagonal")
    (x,), stream = sequences(model, [6]), model.stream()
    assert_allclose(stream.forecast(2), [model.start_, model.start_ @ model.transitions_])
    now = [stream.update(row) for row in x][-1]
    assert_allclose(stream.log_probability, model.log_probability([x]))
    ahead = [now @ np.linalg.matrix_power(model.transitions_, k) for k in (1, 2, 3)]
    for other in (stream, pickle.loads(pickle.dumps(stream))):
        assert_allclose(other.forecast(3), ahead)
    means, variances = stream.forecast_values(3)
    assert_allclose(means, ahead @ model.means_)
    assert_allclose(variances, ahead @ (model.covariances_ + model.means_**2) - means**2)
    assert_allclose(copy.copy(stream).update(None), ahead[0])
    assert stream.n_items == 6


def test_a_refused_item_leaves_the_stream_whole():
    model = ll.HMM.from_tables(*TABLES)
    (stream := model.stream()).update(0)
    for symbol in (2, 7):
        with pytest.raises(ValueError, match=f"item 1: the model cannot emit {symbol}"):
            stream.update(symbol)
    assert_allclose(stream.update(1), model.filter([[0, 1]])[0][1])
    with pytest.raises(ValueError, match="sequence 1, item 1: the model cannot emit"):
        model.filter([[0], [1, 2, 0]])
    counts = ll.PoissonHMM.from_tables([1], [[1]], [[1, 2]], columns=["a", "b"]).stream()
    counts.update({"b": 1, "a": None})
    with pytest.raises(ValueError, match="item 1: column 'b' is -1"):
        counts.update([1, -1])


def test_information_criteria_of_symbols():
    tables = (*TABLES[:2], [[0.8, 0.1, 0.1], [0.3, 0.6, 0.1]])
    model, other, x = ll.HMM.from_tables(*tables), CategoricalHMM(2, n_features=3), [0, 1, 2, 1, 0]
    other.startprob_, other.transmat_, other.emissionprob_ = tables
    assert_allclose([model.aic([x]), model.bic([x])], [other.aic(np.c_[x]), other.bic(np.c_[x])])
    assert ll.HMM.from_tables(*TABLES).n_parameters_ == model.n_parameters_ - 2
    X, y = words()
    n_words = len({word for x in X for word in x})
    assert ll.HMM().fit(X, y).n_parameters_ == 2 + 3 * 3 + 3 * (n_words - 1)
    featured = ll.FeatureHMM().fit(X, y)
    expected = 2 * np.count_nonzero(featured.weights_) - 2 * featured.log_probability(X).sum()
    assert_allclose(featured.aic(X), expected)
