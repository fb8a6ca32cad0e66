"""JointMaxEnt on features in any units, and on unbounded ones."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

import loglin_core as ll

N_OUTCOMES = 40


def problem(seed):
    """Return plain features, the same in awkward units, the map between them, and some data.

    Powers of two and whole numbers keep the awkward features exact, so that an optimum in the
    plain ones is a reference.
    """
    random = np.random.default_rng(seed)
    plain = random.integers(-8, 9, (N_OUTCOMES, 4)).astype(float)
    scales = 2.0 ** random.integers(-20, 30, 4)
    mixing = np.diag(scales)
    if seed % 2:  # the second feature is the first, but for its last digits
        mixing[0, 1] = scales[1] * 2.0 ** random.integers(10, 24)
    offsets = np.round(10 ** random.uniform(0, 9, 4)) * np.minimum(scales, 1)
    data = random.choice(N_OUTCOMES, 300, p=softmax(plain @ random.normal(0, 0.15, 4)))
    return plain, plain @ mixing + offsets, mixing, data


def optimum(plain, mixing, data, l1, l2):
    """Minimise over the plain weights, for each pattern of signs that the l1 term allows."""
    best = np.inf
    for pattern in np.ndindex(*[3 if l1 else 1] * 4):
        signs = np.array([1, -1, 0])[list(pattern)]
        if not signs.any():
            best = min(best, len(data) * np.log(N_OUTCOMES))
            continue
        free = mixing[:, signs != 0]
        stacked = np.vstack([80 * free, np.sqrt(2 * l2) * np.eye(free.shape[1])])
        steps = np.eye(4)[:, signs != 0] @ np.linalg.inv(np.linalg.qr(stacked, mode="r"))
        features = plain @ (mixing @ steps)

        def value(z, signs=signs, steps=steps, features=features):
            scores, w = features @ z, steps @ z
            loss = len(data) * logsumexp(scores) - scores[data].sum() + l1 * signs @ w + l2 * w @ w
            slope = len(data) * softmax(scores) @ features - features[data].sum(axis=0)
            return loss, slope + (l1 * signs + 2 * l2 * w) @ steps

        with np.errstate(all="ignore"):
            found = minimize(value, np.zeros(free.shape[1]), jac=True, options={"maxiter": 30})
        if not l1 or (signs * (steps @ found.x) >= 0).all():
            best = min(best, found.fun)
    return best


def exact_objective(features, data, w, l1, l2):
    rows = [sum(Fraction(x) * Fraction(v) for x, v in zip(row, w, strict=True)) for row in features]
    scores = np.array([float(row - rows[0]) for row in rows])
    return len(data) * logsumexp(scores) - scores[data].sum() + l1 * abs(w).sum() + l2 * w @ w


@pytest.mark.parametrize(
    ("l1", "l2", "solver", "seeds"),
    [
        (0, 1, "auto", 12),
        (0, 0, "auto", 12),
        (0, 1, "lbfgs", 4),
        (0, 0, "cg", 4),
        (3, 0.5, "auto", 4),
    ],
)
def test_fit_reaches_the_optimum_in_any_units(l1, l2, solver, seeds):
    for seed in range(seeds):
        plain, features, mixing, data = problem(seed)
        model = ll.JointMaxEnt(features.__getitem__, range(N_OUTCOMES), l1=l1, l2=l2, solver=solver)
        model.fit(data.tolist())
        value = exact_objective(features, data, model.weights_, l1, l2)
        assert model.converged_
        assert value <= optimum(plain, mixing, data, l1, l2) * (1 + 10 * model.tol), seed
        assert model.objective_ == pytest.approx(value, 1e-7)
        penalty = l1 * abs(model.weights_).sum() + l2 * model.weights_ @ model.weights_
        assert penalty - model.log_probability(data.tolist()).sum() == pytest.approx(value, 1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_moments_are_met_in_any_units(seed):
    plain, features, _, data = problem(seed)
    targets = dict(zip("abcd", features[data[:256]].mean(axis=0), strict=True))
    model = ll.JointMaxEnt(lambda k: dict(zip("abcd", features[k], strict=True)), range(N_OUTCOMES))
    p = list(model.fit_moments(targets).probabilities_.values())
    assert p @ plain == pytest.approx(plain[data[:256]].mean(axis=0), abs=1e-5)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_an_outlier_does_not_hide_the_other_outcomes(solver):
    model = ll.JointMaxEnt(lambda x: {"x": x}, [0, 1, 2, 3, 1e9], l2=0, solver=solver)
    model.fit([0] * 60 + [1] * 30 + [3])
    assert np.dot(list(model.probabilities_.values())[:4], range(4)) == pytest.approx(33 / 91, 1e-3)


def test_a_saved_model_keeps_its_centres(tmp_path):
    def features(k):
        return {"time": 1.7e9 + k}

    model = ll.JointMaxEnt(features, range(5), l2=0).fit([0, 1, 1, 3])
    model.save(tmp_path / "model")
    assert ll.load(tmp_path / "model", features).score([0, 4]) == model.score([0, 4])
    scores = (1.7e9 + np.arange(5)) * model.weights_[0]
    assert model.log_partition() == pytest.approx(logsumexp(scores), 1e-14)
    assert model.expectations([0, 1, 1, 3])[0].tolist() == [4 * 1.7e9 + 5]


class Geometric:
    """Lengths from 1 with a mean of 2. A weight w makes the ratio of the series exp(w) / 2."""

    def sample(self, n, random_state):
        return np.random.default_rng(random_state).geometric(0.5, n).tolist()

    def log_probability(self, lengths):
        return np.log(0.5) * np.array(lengths)


@pytest.mark.parametrize("mean", [1.5, 2.5, 3, 3.5, 4, 5, 8])
@pytest.mark.parametrize("seed", range(2))
def test_an_unbounded_feature_meets_its_mean_or_says_that_it_may_not(mean, seed):
    model = ll.JointMaxEnt(lambda n: {"n": n}, base=Geometric(), n_samples=4000, random_state=seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit_moments({"n": mean})
    assert model.converged_ == (not caught)
    assert model.converged_ or mean > 2.5
    if model.converged_:
        assert 1 / (1 - np.exp(model.weights_[0]) / 2) == pytest.approx(mean, 0.03)
