"""Variables with one state, empty factors and zeros, against enumeration."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import loglin_core as ll
from loglin_core.structures import gibbs


def random_graph(seed):
    """Return a graph in which some state is possible, with its states and their scores."""
    random = np.random.default_rng(seed)
    sizes = random.choice([1, 1, 2, 3], random.integers(1, 6)).tolist()
    possible, factors = [random.integers(size) for size in sizes], []
    for _ in range(random.integers(7)):
        scope = random.permutation(len(sizes))[: random.integers(4)].tolist()
        table = np.array(random.normal(size=[sizes[v] for v in scope]))
        table[random.random(table.shape) < 0.3] = -np.inf
        table[tuple(possible[v] for v in scope)] = random.normal()
        factors.append((scope, table))
    states = np.array([*itertools.product(*map(range, sizes))])
    scores = sum((t[tuple(states[:, scope].T)] for scope, t in factors), np.zeros(len(states)))
    return ll.FactorGraph(sizes, factors), states, scores


def annealed(graph, rows):
    """Estimate each row's log Z in the kernel, which sees one-state variables as free here."""
    random = np.random.default_rng(0)
    return gibbs.log_mean_exp(gibbs.ais_log_weights(graph._factors, rows, 64, random, 1, 1e6))


def test_a_zero_beside_a_variable_with_one_state():
    graph = ll.FactorGraph([2, 1], [((0, 1), [[0], [-np.inf]])])
    assert graph.log_partition(method="ais") == 0
    assert annealed(graph, graph._factors.all_hidden).tolist() == [0]


@pytest.mark.parametrize("seed", range(40))
def test_every_method_agrees_with_enumeration(seed):
    graph, states, scores = random_graph(seed)
    log_z = logsumexp(scores)
    p = np.exp(scores - log_z)
    expected = np.concatenate([np.bincount(column, p) for column in states.T])
    assert graph.log_partition() == pytest.approx(log_z)
    assert graph.log_partition(None, "ais", 8) == pytest.approx(log_z, abs=0.03)
    assert_allclose(np.concatenate(graph.marginals()), expected, 0, 1e-12)
    assert_allclose(np.concatenate(graph.marginals(None, "gibbs", 20_000)), expected, 0, 0.03)
    assert graph.entropy() == pytest.approx(-p[p > 0] @ np.log(p[p > 0]), abs=1e-12)
    assert graph.log_probability(graph.best()) == pytest.approx(np.log(p.max()), abs=1e-12)
    assert len(graph.top_k(300)) == np.count_nonzero(p)
    assert np.isfinite(graph.log_probability(graph.gibbs(2, 40, random_state=0))).all()


@pytest.mark.parametrize("seed", range(40))
def test_annealing_rows_that_observe_different_variables(seed):
    graph, states, scores = random_graph(seed)
    random = np.random.default_rng(seed)
    rows = states[random.integers(len(states), size=6)].astype(np.int32)
    rows[random.random(rows.shape) < 0.6] = -1
    expected = [logsumexp(scores[((states == row) | (row < 0)).all(axis=1)]) for row in rows]
    assert_allclose(annealed(graph, rows), expected, 0, 0.15)
