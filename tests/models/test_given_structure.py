"""A structure that the user gave outlives `fit`, `clone` and the model file."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_equal
from sklearn.base import clone

import loglin_core as ll
from tests.models.examples import bits, items, through, trees, words

ONWARD = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
EMISSIONS = [[0.8, 0.2], [0.3, 0.7], [0.6, 0.4]]


def left_to_right():
    hmm = ll.HMM.from_tables([1, 0, 0], ONWARD, EMISSIONS, states="abc", symbols=[0, 1])
    return hmm.set_params(tol=0.01)


def chain_of_bits():
    return ll.BayesianNetwork({1: [0], 2: [1], 3: [2]}).fit(bits())


GIVEN = {
    "from_tables": lambda: (left_to_right(), bits()),
    "from_string": lambda: (
        ll.PCFG.from_string("S -> S S [0.3] | 'a' [0.7]"),
        [["a"], ["a", "a"], ["a"] * 3] * 2,
    ),
    "from_ising": lambda: (
        ll.MarkovNetwork.from_ising([0, 1, 0], [[0, 1, 0], [1, 0, 0], [0, 0, 0]]),
        [[1, 1, -1], [-1, 1, 1], [1, -1, 1]] * 2,
    ),
    "from_uai": lambda: (
        through(chain_of_bits().to_loglinear().to_uai, ll.MarkovNetwork.from_uai),
        bits(),
    ),
    "from_bif": lambda: (
        through(chain_of_bits().to_bif, ll.BayesianNetwork.from_bif),
        [{str(k): str(bit) for k, bit in enumerate(row)} for row in bits()],
    ),
    "network": lambda: (chain_of_bits().to_loglinear(), bits()),
    "hmm": lambda: (ll.HMM().fit(*words()).to_loglinear(), *words()),
    "joint-hmm": lambda: (ll.HMM().fit(*words()).to_loglinear(joint=True), *words()),
    "naive-bayes": lambda: (ll.NaiveBayes(kind="bernoulli").fit(*items()).to_loglinear(), *items()),
    "pcfg": lambda: (ll.PCFG().fit(*trees()).to_loglinear(), *trees()),
}


@pytest.mark.parametrize("name", GIVEN)
def test_the_clone_of_a_trained_model_starts_where_that_model_did(name, tmp_path):
    model, *data = GIVEN[name]()
    fold = [each[: len(each) * 2 // 3] for each in data]
    expected = GIVEN[name]()[0].fit(*fold).log_probability(*fold)
    model.fit(*data).fit(*data).save(tmp_path / "model")
    for source in (model, ll.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        other = clone(clone(source))
        assert not hasattr(other, "objective_")
        assert_equal(other.fit(*fold).log_probability(*fold), expected)


@pytest.mark.parametrize(
    "options", [{}, {"n_init": 4}, {"alpha": 0.1}, {"alpha": 0.1, "n_init": 2}]
)
@pytest.mark.parametrize("length", [3, 4])  # in three steps, the last state is never left
def test_baum_welch_keeps_the_states_and_zeros_of_given_tables(options, length):
    X = [row[:length] for row in bits()]
    model = left_to_right().set_params(**options)
    before = model.log_probability(X).sum()
    table = model.fit(X).probabilities_
    assert np.isfinite(model.objective_)
    assert model.classes_ == ["a", "b", "c"]
    assert model.log_probability(X).sum() > before
    for pair in [(None, "b"), (None, "c"), "ac", "ba", "ca", "cb"]:
        assert table.get((("next", pair[0]), pair[1]), 0) == 0


def test_a_given_network_keeps_its_factors_without_a_warm_start():
    model = chain_of_bits().to_loglinear()
    edges = model.edges_
    model.set_params(warm_start=False).fit(bits())
    assert model.edges_ == clone(model).fit(bits()).edges_ == edges
    assert model.set_params(edges=[(0, 3)]).fit(bits()).edges_ == [(0, 3)]


def test_assigned_weights_reach_a_clone_only_if_nothing_was_trained(tmp_path):
    given = chain_of_bits().to_loglinear()
    given.weights_ = np.ones_like(given.weights_)
    assert_equal(clone(given).weights_, 1)
    given.fit(bits()).weights_ = given.weights_ * 2
    assert_equal(clone(given).weights_, 1)
    model = ll.MaxEnt(warm_start=True).fit(*items())
    model.weights_ = model.weights_ * 2
    model.save(tmp_path / "model")
    for source in (model, ll.load(tmp_path / "model")):
        with pytest.raises(ll.NotFittedError):
            clone(source).predict(items()[0])


def test_a_fresh_fit_leaves_nothing_of_the_given_model_in_the_file(tmp_path):
    model = ll.HMM.from_tables([1], [[1]], [[1]], states=["forgotten"])
    model.set_params(warm_start=False, n_hidden=None).fit(*words()).save(tmp_path / "model")
    assert b"forgotten" not in (tmp_path / "model").read_bytes()
