"""GaussianHMM and PoissonHMM against enumeration, closed forms and hmmlearn."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm as peer
from numpy.testing import assert_allclose, assert_equal
from scipy.special import logsumexp

import loglin_core as ll
from loglin_core.features.series import read_series
from loglin_core.models.chains.series_data import SeriesEStep
from tests.helpers import objectives
from tests.series import (
    KINDS,
    densities,
    enumerated,
    one_blas_thread,  # noqa: F401
    parameters,
    random_model,
    sequences,
)

pytestmark = pytest.mark.usefixtures("one_blas_thread")
ALL_KINDS = [*KINDS, "poisson"]


def stepped(model, X, n, *others, **more):
    return copy.copy(model).set_params(max_iter=n, tol=0).fit(X, *others, **more)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("kind", ALL_KINDS)
def test_inference_with_missing_values_equals_enumeration(kind, size):
    model = random_model(kind, 3, 3, size)
    (x,) = sequences(model, [6], 0.35)
    x[2] = np.nan
    paths, scores = enumerated(model, x)
    shares = np.exp(scores - logsumexp(scores))
    assert_allclose(model.log_probability([x]), logsumexp(scores), 1e-12)
    assert_allclose(-objectives(stepped(model, [x], 1)), logsumexp(scores), 1e-12)
    assert_allclose(model.predict_marginals([x])[0], np.tensordot(shares, np.eye(3)[paths], 1))
    assert model.predict([x]) == [paths[scores.argmax()].tolist()]
    assert_allclose(model.log_joint([x], [paths[7]]), scores[7], 1e-12)
    y, agrees = [None, {0, 2}, None, 1, None, None], (paths[:, 1] != 1) & (paths[:, 3] == 1)
    assert_allclose(-objectives(stepped(model, [x], 1, [y])), logsumexp(scores[agrees]), 1e-12)


@pytest.mark.parametrize("kind", ["diagonal", "full", "poisson"])
def test_many_states_and_columns(kind):
    model = random_model(kind, 9, 7)
    (x,) = sequences(model, [11], 0.2)
    assert_allclose(model.state_.emissions.scores(read_series([x]), 1), densities(model, x), 1e-11)


@pytest.mark.parametrize("lengths", [[1, 70, 3, 131, 40, 2, 65], [5000]])
@pytest.mark.parametrize("kind", ALL_KINDS)
def test_steps_of_em_are_those_of_hmmlearn(kind, lengths):
    model, X = random_model(kind, 5, 5), sequences(random_model(kind, 5, 5, seed=2), lengths)
    options = {"n_iter": 3, "tol": -np.inf, "init_params": ""}
    if kind == "poisson":
        other = peer.PoissonHMM(5, **options)
        other.lambdas_ = model.rates_
    else:
        other = peer.GaussianHMM(5, kind.removesuffix("onal"), covars_prior=0, **options)
        other.means_, other.covars_ = model.means_, model.covariances_
    other.startprob_, other.transmat_ = model.start_, model.transitions_
    flat = np.concatenate(X), lengths
    other.n_features = 5
    assert_allclose(model.bic(X), other.bic(*flat), 1e-11)
    assert_allclose(model.aic(X), other.aic(*flat), 1e-11)
    assert_allclose(np.concatenate(model.predict_marginals(X)), other.predict_proba(*flat), 0, 1e-8)
    model, other = stepped(model, X, 3), other.fit(*flat)
    assert_allclose(-objectives(model), other.monitor_.history, 1e-11)
    assert_allclose(model.transitions_, other.transmat_, 0, 1e-8)
    assert_allclose(model.log_probability(X).sum(), other.score(*flat), 1e-11)


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_em_with_mixtures_and_missing_values_ends_where_the_gradient_is_zero(kind):
    truth = random_model(kind, 2, 3, 2, seed=3)
    X = sequences(truth, [150] * 4, 0.25)
    model = copy.copy(truth).set_params(tol=1e-11, max_iter=3000).fit(X)
    assert np.diff(objectives(model)).max() < 1e-9
    state, random = model.state_, np.random.default_rng(0)
    for name in ["means"] + ["covariances"] * (kind != "poisson"):
        table = getattr(state.emissions, name)
        change = table * random.normal(
            size=table.shape if name == "means" else (2, 2, 1, 1)[: table.ndim]
        )
        if kind == "tied" and name == "covariances":
            change = np.broadcast_to(1 - np.eye(3), table.shape)
        moved = [replace(state.emissions, **{name: table + h * change}) for h in (1e-5, -1e-5)]
        up, down = (
            copy.copy(model).set_state(replace(state, emissions=each)).log_probability(X).sum()
            for each in moved
        )
        assert abs(up - down) / 2e-5 < 0.01


def left_to_right(n):
    table = 0.999 * np.eye(n) + 0.001 * np.eye(n, k=1)
    table[-1, -1] = 1
    return ll.GaussianHMM.from_tables(np.eye(n)[0], table, 3.0 * np.arange(n), np.ones(n))


@pytest.mark.parametrize(
    ("model", "is_cut"),
    [
        (random_model("full", 3, 2, 2), True),
        (ll.GaussianHMM.from_tables([1, 0], [[0.97, 0.03], [0.03, 0.97]], [0, 0.1], [1, 1]), True),
        (ll.GaussianHMM.from_tables([1, 0], [[0.9, 0.1], [0.1, 0.9]], [0, 900], [1, 1]), True),
        (ll.GaussianHMM.from_tables([0.5, 0.5], np.eye(2), [0, 0.01], [1, 1]), False),
        (left_to_right(3), None),
    ],
)
def test_a_long_series_has_the_same_counts_in_pieces_and_on_any_threads(model, is_cut):
    (x,), state = sequences(model, [60_000], 0.1), model.state_
    x[20_000:20_500] = np.nan
    whole = SeriesEStep(read_series([x]), None, np.array([2.0]), 1, 10**9)
    expected = whole.counts(state.block, state.emissions)
    assert_allclose(expected[0], 2 * model.log_probability([x]), 1e-12)
    for step in (replace(whole, margin=8, n_threads=3), replace(whole, n_threads=2)):
        for found, wanted in zip(step.counts(state.block, state.emissions), expected, strict=True):
            assert_allclose(found, wanted, 1e-9, 1e-7)
        assert step.margin == 10**9 or is_cut in (None, 32 * step.margin < len(x))


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_labels_give_the_closed_form(kind):
    X, y = random_model(kind).sample(4, 0, 100)
    X = [x + 1e6 for x in X]
    rows, labels = np.concatenate(X), np.concatenate(y)
    model = ll.PoissonHMM() if kind == "poisson" else ll.GaussianHMM(covariance=kind)
    model.fit(X, [["abc"[k] for k in row] for row in y])
    assert (model.solver_, model.classes_) == ("counting", ["a", "b", "c"])
    means = [rows[labels == k].mean(0) for k in range(3)]
    assert_allclose(model.rates_ if kind == "poisson" else model.means_, means, 1e-14)
    pairs = pd.crosstab(np.array(y)[:, :-1].ravel(), np.array(y)[:, 1:].ravel(), normalize="index")
    assert_allclose(model.transitions_, pairs)
    full = np.array([np.cov(rows[labels == k].T, bias=True) for k in range(3)])
    if kind != "poisson":
        tied = np.tensordot(np.bincount(labels) / len(labels), full, 1)
        shapes = [full.diagonal(0, 1, 2), full, full.trace(0, 1, 2) / 2, tied]
        assert_allclose(model.covariances_, shapes[KINDS.index(kind)], 1e-9)


def test_a_few_labels_name_the_states_of_large_data():
    truth = ll.GaussianHMM.from_tables(np.ones(3) / 3, 0.85 * np.eye(3) + 0.05, [8, 0, 4], [1] * 3)
    X, y = truth.sample(2, 0, 20_000)
    few = [None] * 20_000
    few[y[1].index(0, 15_000)], few[y[1].index(1, 15_000)] = "high", "low"
    model = ll.GaussianHMM(3).fit(X, [None, few])
    assert model.classes_ == ["high", "low", 0]
    assert_allclose(model.means_, truth.means_, atol=0.05)


@pytest.mark.parametrize("kind", ["full", "poisson"])
def test_weights_equal_repeats(kind):
    model = random_model(kind, size=2)
    X = sequences(model, [40, 50, 60, 30], 0.1)
    weighted = stepped(model, X, 4, sample_weight=[2, 0, 1, 3])
    repeated = stepped(model, [X[k] for k in (0, 0, 2, 3, 3, 3)], 4)
    assert_allclose(parameters(weighted), parameters(repeated), 1e-9, 1e-12)


@pytest.mark.parametrize("kind", ["diagonal", "full"])
def test_units_and_seeds_do_not_decide_the_answer(kind):
    truth = random_model(kind, stay=0.9)
    X, scale = sequences(truth, [400] * 3, 0.05), np.array([1e-9, 1e7])
    first = ll.GaussianHMM(3, kind).fit(X)
    assert first.log_probability(X).sum() > truth.log_probability(X).sum()
    other = ll.GaussianHMM(3, kind, random_state=5).fit([(x + 1000) * scale for x in X])
    assert_allclose(other.means_ / scale - 1000, first.means_, atol=0.01)


def test_mixtures_that_interleave_are_found():
    chain = [0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]]
    means, weights = [[0, 10], [5, 15]], np.full((2, 2), 0.5)
    truth = ll.GaussianHMM.from_tables(*chain, means, np.ones((2, 2)), mixture_weights=weights)
    model = ll.GaussianHMM(2, n_mixtures=2).fit(sequences(truth, [1500]))
    assert_allclose(np.sort(model.means_[..., 0]), means, atol=0.2)


def test_the_stock_index_reaches_its_best_likelihood(data):
    returns = np.log(pd.read_csv(data / "series" / "sp500.csv.gz")["Adj Close"]).diff()[1:]
    for n, best, scale in [(2, 16032.35, 1e-3), (3, 16263.27, 100)]:
        model = ll.GaussianHMM(n, random_state=n).fit([returns * scale])
        assert abs(-model.objective_ + len(returns) * np.log(scale) - best) < 0.1


@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_data_gives_a_finite_model(kind, tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 1))
    spike = np.where(np.arange(60)[:, None] == 7, 1e90, x)
    tables = [np.c_[x, 0 * x], np.c_[x, 2 * x], np.full((9, 2), 0.1), np.c_[x, spike], x[:3]]
    for rows in tables:
        model = ll.GaussianHMM(3, kind, tol=1e-3).fit([rows])
        model.save(tmp_path / "model")
        assert np.isfinite(parameters(model)).all()
        assert np.isfinite(ll.load(tmp_path / "model").log_probability([rows, rows + 1])).all()
        assert np.diff(objectives(model)).max() < 1e-3


def test_a_state_without_data_keeps_its_parameters():
    given = ll.GaussianHMM.from_tables([0.5, 0.5], np.full((2, 2), 0.5), [0, 1e6], [1, 2])
    model = given.fit([np.arange(9.0)])
    assert_allclose([model.means_[:, 0], model.covariances_[:, 0]], [[4, 1e6], [20 / 3, 2]])
    zeros = ll.PoissonHMM(2).fit([np.zeros(20)])
    assert np.isfinite(zeros.log_probability([[0, 3]])).all()


def test_given_zeros_stay():
    given = left_to_right(3)
    X = [np.repeat([0.0, 3, 6], 20) + np.random.default_rng(0).normal(size=60)]
    model = copy.copy(given).set_params(alpha=1.0, n_init=2).fit(X)
    assert_equal(model.state_.probabilities > 0, given.state_.probabilities > 0)
    assert model.n_parameters_ == 2 + 6
    never = ll.PoissonHMM.from_tables([1], [[1]], [0])
    assert never.log_probability([[0, 0], [0, 1]]).tolist() == [0, -np.inf]
    with pytest.raises(ValueError, match="sequence 1 is impossible"):
        never.fit([[0, 0], [0, 1]])


def test_large_counts():
    model = ll.PoissonHMM.from_tables([0.5, 0.5], np.full((2, 2), 0.5), [250, 1e5])
    x = np.array([[255.0], [256], [99_000]])
    assert_allclose(model.log_probability([x]), logsumexp(enumerated(model, x)[1]), 1e-10)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("kind", ALL_KINDS)
def test_the_loglinear_model_has_the_same_marginals(kind, size):
    model = random_model(kind, size=size)
    X = sequences(model, [20, 5], 0 if kind in ("full", "tied") else 0.2)
    crf = model.to_loglinear()
    merged = np.concatenate(crf.predict_marginals(X)).reshape(25, 3, size).sum(2)
    assert_allclose(merged, np.concatenate(model.predict_marginals(X)), 0, 1e-10)


def test_the_loglinear_model_trains_on():
    model = random_model("full")
    X, y = model.sample(5, 0, 30)
    crf = model.to_loglinear().set_params(l2=0.01).fit(X, y)
    assert crf.log_probability(X, y).sum() > model.log_probability(X, y).sum()
    with pytest.raises(ValueError, match="sequence 0, item 1: column 0 is nan"):
        crf.predict([[[1, 2], [np.nan, 2]]])


@pytest.mark.parametrize("kind", ["full", "diagonal", "poisson"])
def test_samples_follow_the_model(kind):
    truth = random_model(kind)
    model = copy.copy(truth).fit(*truth.sample(2000, 0, 20))
    assert_allclose(parameters(model), parameters(truth), 0.05, 0.04)


def test_frames_are_read_by_name():
    polars = pytest.importorskip("polars")
    (x,) = sequences(random_model("diagonal"), [80], 0.1)
    frame = pd.DataFrame(x, columns=["a", "b"])
    model = ll.GaussianHMM().fit([frame, frame[["b", "a"]].astype("Float64")])
    assert model.columns_ == ["a", "b"]
    others = [frame[["b", "a"]].assign(day="Monday"), polars.DataFrame(frame.to_dict("list"))]
    others += [frame.to_dict("records"), np.ma.masked_invalid(x), x.tolist(), iter(x)]
    assert_equal(model.log_probability(others), model.log_probability([x] * len(others)))
    assert model.predict([[], x[:0]]) == [[], []]
    with pytest.raises(ValueError, match="sequence 0 lacks the column 'b'"):
        model.predict([frame[["a"]]])
    with pytest.raises(ValueError, match="sequence 1 has the column 'c', which the earlier"):
        model.fit([frame, frame.assign(c=1)])


def test_frames_after_an_array_are_still_read_by_name():
    first, second = {"a": [1, 2], "b": [7, 8]}, {"b": [7, 8], "a": [1, 2]}
    model = ll.GaussianHMM(1).fit([[[1, 7], [2, 8]], first, second])
    assert model.columns_ == ["a", "b"]
    assert_allclose(model.means_, [[1.5, 7.5]])


def test_a_stream_takes_pandas_na_for_a_missing_row():
    model = left_to_right(2)
    assert_equal(model.stream().update(pd.NA), model.stream().update(None))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("states", [[0, 1], ["A", "B"], ["calm", 0]])
def test_spans_are_runs_of_a_state(states):
    chain = [0.5, 0.5], [[0.5, 0.5]] * 2
    numbers = ll.GaussianHMM.from_tables(*chain, [0, 9], [1, 1], states=states)
    symbols = ll.HMM.from_tables(*chain, np.eye(2), states=states).set_params(n_hidden=2)
    for model, x in ((numbers, [0, 0, 9]), (symbols, [0, 0, 1])):
        spans = [span[:3] for span in model.predict_spans([x])[0]]
        assert spans == [(0, 2, states[0]), (2, 3, states[1])]


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (ll.PoissonHMM(), [[1, 2], [3, -1]], "sequence 1, item 1: column 0 is -1.0; a count"),
        (ll.PoissonHMM(), [{"n": [1, 2.5]}], "sequence 0, item 1: column 'n' is 2.5; a count"),
        (ll.GaussianHMM(), [[1, np.nan, np.inf]], "sequence 0, item 2: column 0 is inf"),
        (ll.PoissonHMM(1), [[1, 1e60]], r"item 1: column 0 is 1e\+60; .* at most 2\*\*53"),
        (ll.GaussianHMM(), [{1: [1, 2], "1": [3, 4]}], "two columns of the same name"),
        (ll.GaussianHMM(3), [[1.0, 2.0]], "only 2 rows, for 3 states"),
        (ll.GaussianHMM(), np.ones((5, 2)), r"pass \[X\] if it is one sequence"),
        (ll.GaussianHMM(), np.ones(5), r"pass \[X\] if it is one"),
        (ll.GaussianHMM(), [np.ones((5, 2)), np.ones(5)], "sequence 1 has 1 columns"),
        (ll.GaussianHMM(), [{"day": ["a", "b"]}], "column 'day' is not numeric"),
        (ll.GaussianHMM(), [[[1, np.nan], [2, np.nan]]], "every value of column 1 is missing"),
        (ll.GaussianHMM(), [[1e-200, 2e-200]], "column 0 varies by only"),
        (ll.GaussianHMM(covariance="diag"), [[1, 2]], "covariance must be one of"),
        (ll.GaussianHMM(2, "full"), [np.ones((2, 10**6))], "a row for each time"),
        (left_to_right(2).set_params(covariance="full"), [[1, 2]], "warm_start=False"),
    ],
)
def test_bad_data_is_refused_with_its_place(model, X, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        model.fit(X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": [0.5, 0.6]}, "start sums to 1.1"),
        ({"means": [[0, np.nan], [1, 1]]}, "means must be finite"),
        ({"covariances": [[1, 1], [1, 0]]}, "covariances of state 1 must be"),
        ({"covariances": np.ones((2, 2, 2))}, "positive definite"),
        ({"covariances": [[2, 1], [1, 2]]}, "diagonal or tied"),
        ({"covariances": np.ones(3)}, "must have the shape"),
    ],
)
def test_bad_tables_are_refused(change, message):
    tables = {"start": [1, 0], "transitions": np.eye(2), "means": np.eye(2), "covariances": [1, 1]}
    with pytest.raises(ValueError, match=message):
        ll.GaussianHMM.from_tables(**tables | change)
