"""The chart kernel against enumeration, closed forms and finite differences."""

import math
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import chisquare

import loglin_core as ll
from tests.grammars import ENGLISH, enumerate_trees, random_rules, text_of

CYCLES = """
S -> A [0.3] | S S [0.3] | 'a' [0.2] | S [0.1]
A -> B [0.5] | A B [0.2] | 'a' [0.3]
B -> S [0.6] | A [0.1] | 'a' [0.3]
"""


def catalan(n):
    return math.lgamma(2 * n - 1) - math.lgamma(n) - math.lgamma(n + 1)


@pytest.mark.parametrize("spread", [0, 1, 150, 3000], ids="span scores of {}".format)
@pytest.mark.parametrize("seed", range(6))
def test_every_method_agrees_with_enumeration(seed, spread):
    random, rules = np.random.default_rng(seed), random_rules(seed, 1 + min(spread, 40))
    words = list(("abab", "aaba", "ab", "aab", "abba", "baab")[seed])
    spans = [(i, j, label) for j in range(len(words) + 1) for i in range(j) for label in "SABT"]
    extra = {span: spread * random.normal() for span in spans} | {(0, 1, "B"): -np.inf}
    trees = enumerate_trees(rules, words, extra if spread else None)
    chart = ll.Chart(text_of(rules), words, extra if spread else None)
    scores = np.array([score for _, score, _ in trees])
    log_z = logsumexp(scores)
    p, counts = np.exp(scores - log_z), Counter()
    for (_, _, used), share in zip(trees, p, strict=True):
        counts.update({key: share * n for key, n in used.items()})
    assert chart.log_partition() == pytest.approx(log_z, 1e-12, 1e-12)
    assert chart.entropy() == pytest.approx(-p @ (scores - log_z), abs=1e-7)
    marginals = chart.marginals()
    actual = [marginals[i, j, chart.labels.index(label)] for i, j, label in spans]
    assert_allclose(actual, [counts[span] for span in spans], 0, 1e-10)
    found = {
        (a, (repr(b),) if isinstance(b, str) else b): n for (a, b), n in chart.rule_counts().items()
    }
    assert_allclose([found.get(rule, 0) for rule in rules], [counts[r] for r in rules], 0, 1e-10)
    shown = [chart.symbols.index(label) for label in chart.labels]
    assert_allclose(
        np.exp(chart.inside() + chart.outside() - log_z)[:, :, shown], marginals, 0, 1e-9
    )
    best, exact = chart.top_k(10**6), {tree: score - log_z for tree, score, _ in trees}
    assert_allclose([value for _, value in best], np.sort(scores)[::-1] - log_z, 0, 1e-9)
    assert dict(best) == pytest.approx(exact, abs=1e-9)
    assert [value for _, value in chart.top_k(3)] == [value for _, value in best[:3]]
    assert chart.best() == best[0][0]
    assert chart.log_probability(best[-1][0]) == pytest.approx(best[-1][1], abs=1e-9)


@pytest.mark.parametrize("shift", [0, -2000])
def test_samples_follow_the_distribution(shift):
    words = ["the", "men", "saw", "a", "dog", "in", "the", "park", "with", "a", "saw"]
    chart = ll.Chart(ENGLISH, words, {(0, 11, "S"): shift})
    drawn, exact = Counter(chart.sample(4000, 0)), chart.top_k(100)
    assert set(drawn) <= {tree for tree, _ in exact}
    expected = [4000 * np.exp(value) for _, value in exact]
    assert chisquare([drawn[tree] for tree, _ in exact], expected).pvalue > 1e-3
    assert chart.sample(5, 1) == chart.sample(5, 1)


def test_cycles_are_summed_exactly():
    unary = np.array([[0.1, 0.3, 0], [0, 0, 0.5], [0.6, 0.1, 0]])
    closure = np.linalg.inv(np.eye(3) - unary)
    one = closure @ [0.2, 0.3, 0.3]
    two = closure @ [0.3 * one[0] ** 2, 0.2 * one[1] * one[2], 0]
    chart = ll.Chart(CYCLES, ["a", "a"])
    assert chart.log_partition() == pytest.approx(np.log(two[0]), 1e-13)
    best = chart.top_k(300)
    assert len(dict(best)) == 300
    assert_allclose([chart.log_probability(tree) for tree, _ in best], [v for _, v in best])
    assert (np.diff([value for _, value in best]) <= 1e-12).all()


@pytest.mark.parametrize("shift", [0, -1000])
def test_marginals_are_the_gradient_with_cycles(shift):
    random, words = np.random.default_rng(0), ["a"] * 13
    scores, direction = 0.2 * random.normal(size=(2, 14, 14, 3))
    scores[2, 5, 1] += shift
    ends = [ll.Chart(CYCLES, words, scores + h * direction).log_partition() for h in (1e-5, -1e-5)]
    slope = (ll.Chart(CYCLES, words, scores).marginals() * direction).sum()
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-5, 1e-7)


def test_a_cycle_that_diverges_is_refused_and_a_dead_one_is_not():
    for method in ("log_partition", "best"):
        with pytest.raises(ValueError, match="cycle of unary rules"):
            getattr(ll.Chart("S -> S [1] | 'a' [1]", ["a"]), method)()
    assert ll.Chart("S -> X [1] | 'a' [1]\nX -> X [1]", ["a"]).log_partition() == 0


@pytest.mark.parametrize(("rule", "word"), [(0.4, 1e-5), (1e-9, 1), (1e50, 1e-200), (1e-280, 1)])
def test_200_words_do_not_underflow(rule, word):
    chart = ll.Chart(f"S -> S S [{rule}] | 'a' [{word}]", ["a"] * 200)
    assert chart.log_partition() == pytest.approx(
        catalan(200) + 199 * np.log(rule) + 200 * np.log(word), 1e-12
    )
    assert chart.entropy() == pytest.approx(catalan(200), 1e-7)
    assert chart.marginals().sum() == pytest.approx(399, 1e-9)


def test_a_symbol_that_underflows_beside_a_large_one_is_not_lost():
    text = "S -> A 'b' [1]\nA -> 'a' A [1e-30] | 'a' [1]\nB -> B B [1] | 'a' [1] | 'b' [1]"
    assert ll.Chart(text, ["a"] * 40 + ["b"]).log_partition() == pytest.approx(39 * np.log(1e-30))
    both = ll.Chart(text + "\nS -> B [1]", ["a"] * 40 + ["b"])
    assert both.log_partition() == pytest.approx(catalan(41), 1e-12)
    assert both.marginals().sum() == pytest.approx(82)


@pytest.mark.parametrize("n_tags", [0, 6])
def test_a_dense_grammar_agrees_with_plain_inside(n_tags):
    model = ll.PCFG.random(5, list("abc"), n_tags)
    words, p = list("abcabbcaccbabcabbacbaacbacabcab"), model.probabilities_
    chart = model.chart(words)
    names, n = chart.symbols, len(words)
    rules = np.array([[[p.get((a, (b, c)), 0) for c in names] for b in names] for a in names])
    inside = np.zeros((n + 1, n + 1, len(names)))
    for width in range(1, n + 1):
        for i in range(n - width + 1):
            j = i + width
            inside[i, j] = np.einsum("abc,kb,kc->a", rules, inside[i, i:j], inside[i:j, j])
            inside[i, j] += [p.get((a, words[i]), 0) * (width == 1) for a in names]
    assert_allclose(np.exp(chart.inside()), inside, 1e-11)
    assert chart.log_partition() == pytest.approx(np.log(inside[0, n, 0]), 1e-13)
    outside, counts = np.exp(chart.outside()), chart.rule_counts()
    expected = rules * np.einsum("ija,ikb,kjc->abc", outside, inside, inside, optimize=True)
    actual = [[[counts.get((a, (b, c)), 0) for c in names] for b in names] for a in names]
    assert_allclose(actual, expected / inside[0, n, 0], 1e-10)
    assert np.sum(actual) == pytest.approx(n - 1)


def test_the_bracket_decoder_has_the_most_expected_correct_brackets():
    chart = ll.Chart(
        ENGLISH, ["men", "saw", "a", "dog", "in", "the", "park", "with", "a", "saw", "and", "men"]
    )
    trees = chart.top_k(1000)

    def gain(tree):
        right = [ll.metrics.bracket_report([other], [tree]).micro for other, _ in trees]
        mean = sum(
            np.exp(v) * r["recall"] * r["support"] for (_, v), r in zip(trees, right, strict=True)
        )
        return mean - 0.4 * ll.metrics.bracket_report([tree], [tree]).micro["support"]

    chosen = chart.best("brackets")
    assert chosen.leaves() == trees[0][0].leaves()
    assert gain(chosen) >= max(gain(tree) for tree, _ in trees[:10]) - 1e-9
    chain = "S -> C [1]\nC -> A [1]\nA -> B [1]\nB -> T 'x' [1]\nT -> 'y' [1]"
    assert str(ll.Chart(chain, ["y", "x"]).best("brackets")) == "(S (C (A (B (T y) x))))"


def test_no_parse():
    for words, cause in (
        (["the", "cat"], "item 1.*lacks 'cat'"),
        (["the"], "no parse"),
        ([], "no"),
    ):
        chart = ll.Chart(ENGLISH, words)
        assert chart.log_partition() == -np.inf
        for method in (chart.best, chart.marginals, chart.entropy, chart.rule_counts):
            with pytest.raises(ValueError, match=cause):
                method()


def test_bad_input():
    with pytest.raises(TypeError, match="list of words"):
        ll.Chart(ENGLISH, "the dog")
    for scores in ({(0, 3, "S"): 1}, {(0, 1, "Q"): 1}, {(0, 1, "S"): np.nan}, np.zeros((2, 2, 2))):
        with pytest.raises(ValueError, match=r"span_scores|NaN"):
            ll.Chart(ENGLISH, ["men", "park"], scores)
    with pytest.raises(ValueError, match=r"100,000 words.*limits are 4 GiB"):
        ll.Chart(ENGLISH, ["men"] * 100_000)
