import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll

PAIRS = list(itertools.product(range(4), repeat=2))


def face(value):
    return {"value": value, "even": value % 2 == 0}


def pair_features(pair):
    return {"same": pair[0] == pair[1], "sum": sum(pair), "first": str(pair[0])}


def sentence_features(words):
    return {"length": min(len(words), 8), "repeats": len(set(words)) < len(words)}


def uniform():
    return ll.JointMaxEnt(lambda pair: {"none": 0}, PAIRS).fit(PAIRS)


def test_the_die_whose_mean_is_four_and_a_half():
    die = ll.JointMaxEnt(face, iter(range(1, 7))).fit_moments({"value": 4.5})
    known = [0.05435, 0.07877, 0.11416, 0.16545, 0.23977, 0.34749]
    assert_allclose(list(die.probabilities_.values()), known, 0, 1e-5)
    assert die.entropy() == pytest.approx(1.61358, abs=1e-5)
    assert np.dot(list(die.probabilities_.values()), range(1, 7)) == pytest.approx(4.5, 1e-9)
    assert np.mean(die.sample(5000, 0)) == pytest.approx(4.5, abs=0.07)
    assert die.log_probability([6, 7]).tolist() == [pytest.approx(np.log(known[5]), 1e-4), -np.inf]
    assert die.fit_moments({"value": 6}).probabilities_[6] == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("targets", [{"value": 7}, {"value": 6.0001}, {"value": 5.9, "even": 0.5}])
def test_infeasible_moments(targets):
    with pytest.raises(ValueError, match="infeasible"):
        ll.JointMaxEnt(face, range(1, 7)).fit_moments(targets)


def test_an_offset_in_a_feature_changes_nothing():
    die = ll.JointMaxEnt(lambda face: {"value": face + 1e9}, range(1, 7))
    assert die.fit_moments({"value": 1e9 + 4.5}).probabilities_[6] == pytest.approx(0.34749, 1e-4)
    years = ll.JointMaxEnt(lambda x: {"x": x, "square": x * x}, range(1990, 2025))
    with pytest.raises(ValueError, match="infeasible"):
        years.fit_moments({"x": 2010, "square": 2010**2 - 0.1})
    shares = list(years.fit_moments({"x": 2010, "square": 2010**2 + 9}).probabilities_.values())
    assert np.dot(shares, np.arange(-20, 15) ** 2) == pytest.approx(9, 1e-3)


def test_a_feature_that_no_sample_has_gets_no_weight():
    model = ll.JointMaxEnt(lambda pair: {"new": pair[0] > 8}, base=uniform(), n_samples=100)
    with pytest.warns(ll.ConvergenceWarning, match="'new', are in no sample"):
        assert not model.fit([(9, 9)] * 50).weights_.any()


def test_expected_counts_equal_observed_ones():
    outcomes = [*PAIRS, (1, 1), (3, 3), (3, 2)]
    model = ll.JointMaxEnt(pair_features, PAIRS, l2=0, tol=1e-12).fit(outcomes)
    assert_allclose(*model.expectations(outcomes), 1e-5)
    assert sum(p for (a, b), p in model.probabilities_.items() if a == b) == pytest.approx(
        6 / 19, 1e-5
    )


def test_sampled_gradients_agree_within_their_standard_errors():
    exact = ll.JointMaxEnt(pair_features, PAIRS).fit(PAIRS[:6])
    sampled = ll.JointMaxEnt(pair_features, base=uniform()).fit(PAIRS[:6])
    order = [exact.weight_names().index(name) for name in sampled.weight_names()]
    gradient, error = sampled.objective(PAIRS[:6]).sampled_gradient(exact.weights_[order])
    expected = exact.objective(PAIRS[:6]).loss_and_gradient(exact.weights_)[1][order]
    assert (np.abs(gradient - expected) < 4 * error).all()
    assert error.max() < 0.1
    assert_allclose(sampled.log_probability(PAIRS), exact.log_probability(PAIRS), 0, 0.15)
    assert 0 < sampled.log_partition().standard_error < 0.02


def test_a_whole_sentence_model_matches_its_means(tmp_path):
    random = np.random.default_rng(0)
    X = [
        random.choice(list("abcdef"), random.integers(3, 6), replace=k % 5 == 0).tolist()
        for k in range(500)
    ]
    base = ll.NGram(3, "witten-bell").fit(X)
    model = ll.JointMaxEnt(sentence_features, base=base, l2=0, n_samples=5000).fit(X)

    def means(sentences):
        return np.mean([list(sentence_features(words).values()) for words in sentences], axis=0)

    assert_allclose(means(model.sample(5000, 1)), means(X), 0, 0.06)
    assert abs(means(base.sample(5000, 1)) - means(X))[1] > 0.1
    assert model.score(X) > base.log_probability(X).mean()
    model.save(tmp_path / "model")
    assert ll.load(tmp_path / "model", feature_function=sentence_features).score(X) == model.score(
        X
    )
    with pytest.raises(ValueError, match="needs its function again"):
        ll.load(tmp_path / "model")
    with pytest.raises(ValueError, match="does not return the features"):
        ll.load(tmp_path / "model", lambda words: {"size": len(words)})


def test_fresh_samples_join_when_the_effective_size_falls():
    model = ll.JointMaxEnt(pair_features, base=uniform(), n_samples=1000)
    assert len(model.fit_moments({"sum": 3.2}).state_.log_weights) == 1000
    assert len(model.fit_moments({"sum": 5.5}).state_.log_weights) > 2000
    assert model.effective_sample_size_ >= 500
    assert len(model.fit([(3, 3)] * 50).state_.log_weights) > 2000


def test_bad_input():
    with pytest.raises(ValueError, match="no feature 'size'; the features are 'value', 'even'"):
        ll.JointMaxEnt(face, range(1, 7)).fit_moments({"size": 1})
    with pytest.raises(ValueError, match="item 1: 9 is not in the space"):
        ll.JointMaxEnt(face, range(1, 7)).fit([1, 9])
    with pytest.raises(ValueError, match="either `space`"):
        ll.JointMaxEnt(face).fit([1])
