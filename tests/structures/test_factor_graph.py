"""The kernels on graphs against enumeration."""

import itertools
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.special import logsumexp
from scipy.stats import chisquare

import loglin_core as ll

KINDS = ["binary pairs", "general", "zeros"]


def random_graph(kind, seed=0, spread=0.7):
    random = np.random.default_rng(seed)
    sizes = [2] * 6 if kind == "binary pairs" else [2, 3, 1, 5, 2, 2]
    factors = []
    for arity in (0, 1, 1, 2, 2, 2, 2, 2, *((2, 2) if kind == "binary pairs" else (3, 4))):
        scope = random.choice(6, arity, replace=False).tolist()
        table = np.array(spread * random.normal(size=[sizes[v] for v in scope]))
        if kind == "zeros" and arity and len(factors) % 2:
            table.flat[1:] = np.where(random.random(table.size - 1) < 0.3, -np.inf, table.flat[1:])
        factors.append((scope, table))
    return sizes, factors


def enumerated(sizes, factors, evidence):
    states = np.array(
        [
            s
            for s in itertools.product(*map(range, sizes))
            if all(s[v] == k for v, k in evidence.items())
        ]
    )
    scores = sum(table[tuple(states[:, scope].T)] for scope, table in factors)
    return states[scores > -np.inf], scores[scores > -np.inf]


def follows(drawn, states, scores):
    counts = (drawn[:, None] == states).all(axis=2).sum(axis=0)
    expected = len(drawn) * np.exp(scores - logsumexp(scores))
    groups = np.where(expected < 5, expected.argmax(), np.arange(len(states)))
    observed, expected = (
        np.bincount(groups, each)[np.unique(groups)] for each in (counts, expected)
    )
    return counts.sum() == len(drawn) and chisquare(observed, expected).pvalue > 1e-4


def spin_glass(n, spread):
    random = np.random.default_rng(0)
    pairs = itertools.combinations(range(n), 2)
    return [2] * n, [
        (pair, spread * random.normal() * np.array([[1, -1], [-1, 1]])) for pair in pairs
    ]


@pytest.mark.parametrize("evidence", [{}, {1: 0, 4: 0}])
@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_exact_inference(kind, seed, spread, evidence):
    sizes, factors = random_graph(kind, seed, spread)
    graph, (states, scores) = ll.FactorGraph(sizes, factors), enumerated(sizes, factors, evidence)
    log_z = graph.log_partition(evidence)
    assert (log_z, log_z.method, log_z.standard_error) == (
        pytest.approx(logsumexp(scores), 1e-13),
        "exact",
        0,
    )
    p = np.exp(scores - log_z)
    for v, shares in enumerate(graph.marginals(evidence)):
        assert_allclose(shares, np.bincount(states[:, v], p, sizes[v]), 0, 1e-11)
    for (scope, table), shares in zip(
        factors[1:], graph.factor_marginals(evidence)[1:], strict=True
    ):
        np.add.at(expected := np.zeros(table.shape), tuple(states[:, scope].T), p)
        assert_allclose(shares, expected, 0, 1e-11)
    assert graph.entropy(evidence) == pytest.approx(-p @ (scores - log_z), abs=1e-7)
    assert_allclose(graph.log_probability(states), scores - graph.log_partition(), 0, 1e-9)
    assert_allclose(
        graph.log_probability(graph.best(evidence)), scores.max() - graph.log_partition(), 0, 1e-9
    )
    best = graph.top_k(1000, evidence)
    assert_allclose([value for _, value in best], np.sort(scores)[::-1] - log_z, 0, 1e-9)
    assert len({tuple(state) for state, _ in best}) == len(states)


@pytest.mark.parametrize("evidence", [{}, {3: 0}])
@pytest.mark.parametrize("kind", KINDS)
def test_samplers_follow_the_distribution(kind, evidence):
    sizes, factors = random_graph(kind)
    graph, exact = ll.FactorGraph(sizes, factors), enumerated(sizes, factors, evidence)
    assert follows(graph.sample(8000, 0, evidence), *exact)
    assert follows(graph.sample(8000, 0, evidence, "gibbs"), *exact)
    assert follows(graph.gibbs(40, 8003, evidence, 0), *exact)
    assert follows(np.vstack([graph.gibbs(40, 1, evidence, seed) for seed in range(1500)]), *exact)
    for tempering in (False, True):
        found = graph.marginals(evidence, "gibbs", 100_000, tempering=tempering)
        assert_allclose(
            np.concatenate(found),
            np.concatenate(graph.marginals(evidence)),
            0,
            6 * found.standard_error + 1e-5,
        )
        assert found.standard_error < 0.005 < 1000 < found.effective_sample_size
    estimate = graph.log_partition(evidence, "ais")
    assert abs(estimate - logsumexp(exact[1])) < 4 * estimate.standard_error + 1e-4 < 0.01


def test_stuck_chains_warn_and_tempering_frees_them():
    factors = [
        ((0,), [0, 2]),
        *((pair, [[4, 0], [0, 4]]) for pair in itertools.combinations(range(8), 2)),
    ]
    graph = ll.FactorGraph([2] * 8, factors)
    with pytest.warns(ll.ConvergenceWarning, match="chains disagree"):
        assert graph.marginals(method="gibbs", tempering=False).r_hat > 2
    found = graph.marginals(method="gibbs")
    assert found.method == "tempered gibbs"
    assert_allclose(found, graph.marginals(), 0, 0.02)


def test_a_wide_graph_is_sampled_and_says_so():
    graph = ll.FactorGraph(*spin_glass(40, 0.05))
    for infer in (graph.marginals, graph.log_partition):
        with pytest.raises(ValueError, match="too wide"):
            infer(method="exact")
    assert (graph.marginals().method, graph.log_partition().method) == ("gibbs", "ais")
    assert graph.marginals(dict.fromkeys(range(30), 0)).method == "exact"
    with pytest.warns(ll.ConvergenceWarning, match="annealing"):
        best = graph.best()
    assert graph.log_probability(best) > graph.log_probability(graph.sample(100, 0)).max()


def test_zeros_that_tie_too_much_are_refused():
    sizes, factors = spin_glass(40, 0)
    graph = ll.FactorGraph(sizes, [(scope, [[0, 0], [0, -np.inf]]) for scope, _ in factors])
    with pytest.raises(ValueError, match="40 variables are tied by zeros"):
        graph.marginals()


@pytest.mark.parametrize("exact", [True, False])
def test_impossible_evidence(exact):
    same = [[0, -np.inf], [-np.inf, 0]]
    graph, evidence = ll.FactorGraph([2] * 4, [((k, k + 1), same) for k in range(3)]), {0: 0, 3: 1}
    assert graph.log_partition(evidence, "exact" if exact else "ais") == -np.inf
    with pytest.raises(ValueError, match="impossible"):
        graph.marginals(evidence, "exact" if exact else "gibbs")


def test_long_chains_and_big_stars_take_linear_time():
    def seconds(n, is_star):
        """Time 20,000 variables in all, since Windows' clock ticks only 64 times a second."""
        table = np.log([[1, 2], [2, 1]])
        factors = [((0 if is_star else k, k + 1), table) for k in range(n)]
        graphs = [ll.FactorGraph([2] * (n + 1), factors) for _ in range(20_000 // n)]
        began = time.thread_time()
        for graph in graphs:
            assert graph.log_partition() == pytest.approx(np.log(2) + n * np.log(3))
        return time.thread_time() - began

    for is_star in (False, True):  # the large graph would take ten times as long if quadratic
        assert seconds(20_000, is_star) < 4 * seconds(2000, is_star) + 0.05


def test_threads_do_not_change_the_samples():
    one, two = (ll.FactorGraph(*spin_glass(30, 0.1), n).gibbs(200, 100, None, 0) for n in (1, 2))
    assert_equal(one, two)


@pytest.mark.parametrize(
    ("factor", "cause"),
    [
        (((0, 2), [0]), "at most 1"),
        (((0, 0), np.eye(2)), "twice"),
        (((0,), [0]), "shape"),
        (((1,), [0, np.nan]), "NaN"),
    ],
)
def test_bad_factors(factor, cause):
    with pytest.raises(ValueError, match=cause):
        ll.FactorGraph([2, 2], [factor])
