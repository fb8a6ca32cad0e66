import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import loglin_core as ll
from loglin_core._native import engine
from tests import helpers

WORDS = [
    ["The", "dog", "barks"],
    ["A", "cat", "sleeps"],
    ["Rex", "barks"],
    ["Tom", "sees", "the", "dog"],
]
TAGS = [["D", "N", "V"], ["D", "N", "V"], ["P", "V"], ["P", "V", "D", "N"]]


def tables(n=3, n_symbols=4, seed=0):
    random = np.random.default_rng(seed)
    return [
        random.dirichlet(np.ones(size), rows) for size, rows in ((n, None), (n, n), (n_symbols, n))
    ]


def ending():
    start, transitions, emissions = tables(2, 2)
    end = np.array([0.6, 0.8])
    return ll.HMM.from_tables(start, transitions * (1 - end[:, None]), emissions, end, "pq", "ab")


@pytest.mark.parametrize("n", [2, 17])
def test_baum_welch_follows_hmmlearn(n):
    random = np.random.default_rng(1)
    X = [random.integers(9, size=random.integers(1, 20)) for _ in range(60)]
    flat, lengths = np.concatenate(X)[:, None], [len(x) for x in X]
    peer = CategoricalHMM(n, n_iter=8, tol=-np.inf, init_params="")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = tables(n, 9)
    peer.fit(flat, lengths)
    hmm = ll.HMM.from_tables(*tables(n, 9)).set_params(warm_start=True, max_iter=8, tol=0).fit(X)
    assert_allclose(-helpers.objectives(hmm), peer.monitor_.history, 1e-12)
    assert hmm.log_probability(X).sum() == pytest.approx(peer.score(flat, lengths), 1e-12)
    assert hmm.probabilities_[("next", 0), 1] == pytest.approx(peer.transmat_[0, 1], 1e-10)
    assert np.concatenate(hmm.predict(X)).tolist() == peer.predict(flat, lengths).tolist()


@pytest.mark.parametrize("n", [3, 45])
@pytest.mark.parametrize("chain", ["full", "left to right"])
def test_an_iteration_on_weighted_sequences_with_impossible_and_tiny_emissions(n, chain):
    random = np.random.default_rng(2)
    X = [random.integers(9, size=random.integers(1, 20)) for _ in range(200)]
    start, transitions, emissions = tables(n, 9)
    emissions[0, 0], emissions[1, 1], emissions[:, 2] = 0, 1e-310, emissions[:, 2] * 1e-250
    if chain != "full":
        transitions = np.triu(transitions)
    given = [start, *(each / each.sum(axis=1, keepdims=True) for each in (transitions, emissions))]
    weights = random.integers(3, size=len(X))
    repeated = [x for x, weight in zip(X, weights, strict=True) for _ in range(weight)]
    peer = CategoricalHMM(n, n_iter=2, tol=-np.inf, init_params="")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = given
    hmm = ll.HMM.from_tables(*given).set_params(warm_start=True, max_iter=2, tol=0)
    hmm.fit(X, sample_weight=weights)
    peer.fit(np.concatenate(repeated)[:, None], [len(x) for x in repeated])
    assert_allclose(-helpers.objectives(hmm), peer.monitor_.history, 1e-12)


def test_logarithms_of_probabilities():
    values = np.append(np.exp(np.linspace(-745, 0, 2001)), [0, 1 - 1e-16, 5e-324, 2.0**-1022])
    for n in (0, 1, 7, len(values)):
        expected = [math.log(value) if value else -np.inf for value in values[len(values) - n :]]
        assert_allclose(engine.take_logs(values[len(values) - n :], 2), expected, 1e-15)


def test_counting_gives_relative_frequencies():
    hmm = ll.HMM(alpha=0).fit(WORDS, TAGS)
    assert hmm.counts_[("emit", "N"), "dog"] == 2
    assert hmm.probabilities_[("next", "V"), None] == 3 / 4
    assert np.exp(hmm.log_joint([["Rex", "barks"]], [["P", "V"]])) == pytest.approx(
        0.5 * 0.5 * 1 * 0.5 * 0.75
    )
    assert hmm.log_probability([["Zed"]]).tolist() == [-np.inf]


@pytest.mark.parametrize("y", [TAGS, None, [TAGS[0], None, [None, "V"], [{"P", "D"}] * 4]])
def test_every_condition_sums_to_one_and_em_never_rises(y):
    hmm, totals = ll.HMM(5).fit(WORDS, y), Counter()
    for (condition, _), probability in hmm.probabilities_.items():
        totals[condition] += probability
    assert_allclose(list(totals.values()), np.ones(11))
    assert hmm.log_partition() == pytest.approx(0, abs=1e-9)
    assert (np.diff(helpers.objectives(hmm)) < 1e-9).all()


def test_an_unseen_name_leaves_known_words_their_tags():
    assert ll.HMM().fit(WORDS, TAGS).predict([["Zoltan", "sees", "the", "cat"]])[0][1:] == [
        "V",
        "D",
        "N",
    ]


def test_unseen_words_go_by_suffix_and_shape():
    kinds = {
        "V": ["walking", "eating", "singing"],
        "A": ["sadly", "badly", "oddly"],
        "P": ["Ann", "Bob"],
        "#": ["12", "7"],
    }
    hmm = ll.HMM().fit(
        [[w] for k in kinds for w in kinds[k]], [[k] for k in kinds for _ in kinds[k]]
    )
    assert hmm.predict([["jumping"], ["gladly"], ["Eve"], ["99"]]) == [["V"], ["A"], ["P"], ["#"]]


def test_em_leaves_the_uniform_model():
    X = [list("abc")] * 20 + [list("xy")] * 20
    hmm = ll.HMM(2, n_init=3).fit(X)
    assert hmm.log_probability(X).sum() > ll.HMM(1).fit(X).log_probability(X).sum() + 40


def test_a_symbol_missing_from_training_can_be_scored():
    assert np.isfinite(ll.HMM(2).fit([[0, 2, 0], [2, 2]]).log_probability([[0, 1, 2]])).all()


def test_unlabelled_sentences_teach_new_words():
    X, y = [*WORDS, *[["A", "zork", "sleeps"]] * 20], [*TAGS, *[None] * 20]
    counts = ll.HMM().fit(X, y).counts_
    assert counts[("emit", "N"), "zork"] > 19


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_equivalent_log_linear_models(alpha, tmp_path):
    hmm = ll.HMM(alpha=alpha).fit(WORDS, TAGS)
    X = WORDS + [["Zed", "BARKS", "loudly"]] * bool(alpha)
    for joint in (False, True):
        hmm.to_loglinear(joint).save(tmp_path / "loglinear")
        loglinear = ll.load(tmp_path / "loglinear")
        assert type(loglinear) is (ll.FeatureHMM if joint else ll.CRF)
        assert_allclose(
            np.vstack(loglinear.predict_marginals(X)), np.vstack(hmm.predict_marginals(X)), 0, 1e-12
        )
        if joint:
            assert loglinear.log_partition() == pytest.approx(0, abs=1e-9)
            assert_allclose(loglinear.log_probability(X), hmm.log_probability(X))
        before = loglinear.objective(WORDS, TAGS).value_and_gradient(loglinear.weights_)[0]
        assert loglinear.fit(WORDS, TAGS).objective_ < before
        impossible = loglinear.log_probability([["The", "dog"]], [["D", "V"]])[0] == -np.inf
        assert impossible == (alpha == 0)


def test_lengths_and_samples():
    hmm = ending()
    by_length = [
        logsumexp(hmm.log_probability(list(itertools.product("ab", repeat=n)))) for n in range(1, 9)
    ]
    assert_allclose([hmm.log_partition(n) for n in range(1, 9)], by_length)
    for length, shift in ((None, 0), (2, by_length[1])):
        X, y = hmm.sample(40_000, 0, length)
        seen = Counter(zip(map(tuple, X), map(tuple, y), strict=True)).most_common(6)
        expected = np.exp(hmm.log_joint(*zip(*(pair for pair, _ in seen), strict=True)) - shift)
        assert_allclose([count / 40_000 for _, count in seen], expected, 0, 0.008)
    endless = ll.HMM.from_tables(*tables())
    assert endless.log_partition(5) == pytest.approx(0, abs=1e-12)
    with pytest.raises(ValueError, match="pass `length`"):
        endless.sample(1)


def test_bad_input():
    start, transitions, emissions = tables()
    with pytest.raises(ValueError, match=r"transitions of 0 probabilities sum to 0\.5"):
        ll.HMM.from_tables(start, transitions / 2, emissions)
    with pytest.raises(ValueError, match="set n_hidden"):
        ll.HMM().fit(WORDS)
    with pytest.raises(TypeError, match="should be a list of symbols"):
        ll.HMM(2).fit(["the dog"])
    stuck = ll.HMM.from_tables([1, 0], np.eye(2), np.eye(2)).set_params(warm_start=True)
    with pytest.raises(ValueError, match="sequence 1 is impossible"):
        stuck.fit([[0], [1]])


@pytest.mark.parametrize("normalization", ["local", "global"])
@pytest.mark.parametrize("y", [TAGS, None, helpers.hide(TAGS, 0.5)])
def test_feature_hmm_objective(normalization, y):
    model = ll.FeatureHMM(4, normalization).fit(WORDS, y)
    helpers.check_derivatives(model.objective(WORDS, y))
    logs = model.log_probability(WORDS) if y is None else model.log_joint(WORDS, y)
    assert model.objective_ == pytest.approx(model.weights_ @ model.weights_ - logs.sum())
    observed, expected = model.expectations(WORDS, y)
    assert_allclose(observed - expected, 2 * model.weights_, 0, 0.02)


@pytest.mark.parametrize("normalization", ["local", "global"])
def test_feature_hmm_is_normalised(normalization):
    model = ll.FeatureHMM(2, normalization, l1=0.01, l2=0.1).fit([[0, 1, 1], [1, 0], [0]] * 5)
    total = logsumexp(model.log_probability(list(itertools.product([0, 1, "<unk>"], repeat=3))))
    assert total == pytest.approx(
        model.log_partition(3) if normalization == "local" else 0, abs=1e-9
    )
    assert [len(x) for x in model.sample(2, 0, length=3)[0]] == [3, 3]


def test_feature_hmm_shares_what_it_learns():
    X, y = [["walking"], ["eating"], ["sadly"], ["oddly"]] * 5, [["V"], ["V"], ["A"], ["A"]] * 5
    model = ll.FeatureHMM().fit(X, y, validation=(X, y))
    assert model.predict([["jumping"], ["gladly"]]) == [["V"], ["A"]]
    assert model.history_[-1]["validation"] == 1
    assert "suffix=ing" in [row[0] for row in model.explain("jumping") if row[3] > 0]


def test_long_input_is_read_alike_whether_or_not_its_objects_repeat():
    X, y = helpers.sentences(900)
    hmm, shared = ll.HMM().fit(X, y), {}
    repeated = [[shared.setdefault(word, word) for word in x] for x in X]
    fresh = ([word[0] + word[1] for word in x] for x in X)  # whose addresses are used again
    expected = [hmm.log_probability([x])[0] for x in X]
    for text in (repeated, fresh):
        np.testing.assert_allclose(hmm.log_probability(text), expected, 1e-13)
