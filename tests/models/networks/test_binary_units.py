import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp

import loglin_core as ll

ROWS = np.array([*itertools.product((0, 1), repeat=4)])
MODELS = {
    "visible": lambda **options: ll.BoltzmannMachine(**options),
    "hidden": lambda **options: ll.BoltzmannMachine(2, **options),
    "narrow rbm": lambda **options: ll.RBM(2, **options),
    "wide rbm": lambda **options: ll.RBM(5, **options),
    "belief net": lambda **options: ll.SigmoidBeliefNet(**options),
    "deep belief net": lambda **options: ll.SigmoidBeliefNet((2, 3), **options),
}


def data():
    random = np.random.default_rng(0)
    return (random.random((500, 4)) < random.choice([0.1, 0.8], (500, 1))).astype(int)


def with_random_weights(name):
    model = MODELS[name](method="exact").fit(data())
    model.weights_ = np.random.default_rng(1).normal(size=len(model.weights_))
    return model


def sampled(name):
    return "gibbs" if "belief" in name else "pcd"


@pytest.mark.parametrize("name", MODELS)
def test_probabilities_and_gradients_agree_with_enumeration(name):
    model = with_random_weights(name)
    states = np.array([*itertools.product((0, 1), repeat=len(model.biases_))])
    if "belief" in name:
        scores = np.log(expit((2 * states - 1) * (states @ model.couplings_ + model.biases_))).sum(
            axis=1
        )
    else:
        scores = states @ model.biases_ + ((states @ model.couplings_) * states).sum(axis=1) / 2
    expected = logsumexp(scores.reshape(-1, 16), axis=0) - logsumexp(scores)
    assert model.log_partition() == pytest.approx(logsumexp(scores), abs=1e-12)
    assert_allclose(model.log_probability(ROWS), expected, 1e-12)
    assert_allclose(model.sample(20_000, 0).mean(axis=0), np.exp(expected) @ ROWS, 0, 0.015)
    objective, w = model.objective(data()), model.weights_
    v = np.random.default_rng(2).normal(size=len(w))
    up, down = (objective.value_and_gradient(w + h * v)[0] for h in (1e-6, -1e-6))
    value, gradient = objective.value_and_gradient(w)
    assert value == pytest.approx(w @ w - model.log_probability(data()).sum())
    assert gradient @ v == pytest.approx((up - down) / 2e-6, 1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_sampled_gradients_agree_within_their_standard_errors(name):
    model = with_random_weights(name)
    loss, exact = model.objective(data()).loss_and_gradient(model.weights_)
    objective = model.set_params(method=sampled(name)).objective(data())
    gradient, error = objective.sampled_gradient(model.weights_, 40)
    assert (np.abs(gradient - exact) < 4.5 * error + 0.1).all()
    assert error.max() < 0.03 * np.abs(exact).max()
    assert objective.estimate_loss(model.weights_) == pytest.approx(loss, 0.06)


@pytest.mark.parametrize(
    ("name", "method"), [*((name, sampled(name)) for name in MODELS), ("wide rbm", "cd")]
)
def test_sampled_training_comes_near_the_exact(name, method):
    model = MODELS[name](method=method, max_iter=20).fit(data(), validation=data())
    assert (model.converged_, model.n_iter_, model.solver_) == (None, 20, method)
    assert model.history_[-1]["validation"] == model.score(data())
    assert model.score(data()) > MODELS[name](method="exact").fit(data()).score(data()) - 0.03


def test_a_belief_net_too_large_to_sum_is_annealed():
    model = ll.SigmoidBeliefNet((12,), max_iter=1).fit(data())
    model.weights_ = np.random.default_rng(0).normal(size=len(model.weights_))
    assert logsumexp(model.log_probability(ROWS)) == pytest.approx(0, abs=0.03)


def test_training_that_misweighs_clusters_warns():
    random = np.random.RandomState(0)
    X = (random.rand(1000, 1) < 0.2) ^ (random.rand(1000, 40) < 0.02)
    with pytest.warns(ll.ConvergenceWarning, match="from its frequency in the data"):
        ll.BoltzmannMachine(method="pseudo").fit(X)
    with pytest.warns(ll.ConvergenceWarning, match="separable"):
        ll.BoltzmannMachine(l2=0).fit([[0, 0], [1, 1]] * 50)


def test_a_boltzmann_machine_imputes():
    filled = ll.BoltzmannMachine().fit(data()).impute([[1, 1, None, 1], [0, np.nan, 0, 0]])
    assert filled.tolist() == [[1] * 4, [0] * 4]


def test_an_rbm_transforms():
    model = with_random_weights("narrow rbm")
    assert_allclose(
        model.transform(ROWS), expit(ROWS @ model.couplings_[2:, :2] + model.biases_[:2])
    )


@pytest.mark.parametrize(("method", "n"), [("hebbian", 15), ("likelihood", 80)])
def test_hopfield_recalls(method, n):
    random = np.random.default_rng(0)
    patterns = random.integers(2, size=(n, 200))
    noisy = patterns ^ random.permuted(np.tile(np.arange(200) < 10, (n, 1)), axis=1)
    model = ll.Hopfield(method).fit(patterns)
    assert (model.recall(noisy) == patterns).all(axis=1).mean() >= 0.9
    spins = 2 * noisy - 1
    assert_allclose(model.energy(noisy), -((spins @ model.couplings_) * spins).sum(axis=1) / 2)
    assert (model.energy(model.recall(noisy)) < model.energy(noisy)).all()


def test_hebbian_storage_is_the_outer_product():
    spins = 2 * data() - 1
    assert_allclose(ll.Hopfield().fit(data()).couplings_, (spins.T @ spins - 500 * np.eye(4)) / 4)


def test_bad_input():
    with pytest.raises(ValueError, match="item 1: variable 0 has no state 2; its states are 0, 1"):
        ll.RBM().fit([[0, 1], [2, 0]])
    with pytest.raises(ValueError, match="item 0: 1 is missing"):
        ll.SigmoidBeliefNet().fit([[0, np.nan]])
    with pytest.raises(ValueError, match="3 cells, but there are 4"):
        ll.Hopfield().fit(data()).recall([[0, 1, 0]])
    with pytest.raises(ValueError, match="too wide"):
        ll.BoltzmannMachine(method="exact").fit(np.eye(40))
