"""Chow-Liu trees, against mutual information from dense tables and scipy's spanning tree."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import rel_entr

import loglin_core as ll
from loglin_core.models.networks import bayesian_training
from loglin_core.structures.factors import Factors

SIZES = [2, 300, 1, 7, 150, 3, 40]


def table(hidden):
    random, columns = np.random.default_rng(0), [np.random.default_rng(1).integers(2, size=900)]
    for size in SIZES[1:]:
        parent, noise = columns[random.integers(len(columns))], random.integers(size, size=900)
        columns.append(np.where(random.random(900) < 0.6, parent % size, noise))
    rows = np.column_stack(columns).astype(np.int32)
    rows[random.random(rows.shape) < hidden] = -1
    return rows, random.uniform(0.1, 2, len(rows))


def joint(rows, weights, u, v):
    counts, seen = np.zeros((SIZES[u], SIZES[v])), (rows[:, [u, v]] >= 0).all(axis=1)
    np.add.at(counts, (rows[seen, u], rows[seen, v]), weights[seen])
    return counts


def information(rows, weights):
    found = np.zeros((len(SIZES), len(SIZES)))
    for u, v in combinations(range(len(SIZES)), 2):
        p = (counts := joint(rows, weights, u, v)) / counts.sum()
        found[u, v] = rel_entr(p, np.outer(p.sum(axis=1), p.sum(axis=0))).sum()
    return found


@pytest.mark.parametrize("hidden", [0, 0.3])
def test_information_is_measured_on_the_rows_that_observe_both(hidden):
    (rows, weights), graph = table(hidden), Factors.of_scopes(SIZES, []).native
    pairs = graph.count_pairs(rows, weights, 0, len(SIZES), 2)
    found = [graph.information(*counts) for counts in pairs]
    assert_allclose(found, information(rows, weights), 0, 1e-12)


@pytest.mark.parametrize("at_once", [1, 2**23])
def test_the_tree_has_the_most_information_and_counted_tables(at_once, monkeypatch):
    monkeypatch.setattr(bayesian_training, "PAIRS_AT_ONCE", at_once)
    rows, weights = table(0)
    net = ll.BayesianNetwork(states=dict(enumerate(SIZES))).fit(rows, sample_weight=weights)
    gains = information(rows, weights)
    edges = [(parents[0], v) for v, parents in net.parents_.items() if parents]
    best = len(edges) * 10 - minimum_spanning_tree(np.triu(10 - gains, 1)).sum()
    assert sum(gains[min(edge), max(edge)] for edge in edges) == pytest.approx(best, 1e-12)
    for u, v in edges:
        counts = joint(rows, weights, u, v) + net.alpha
        assert_allclose(net.tables_[v], counts / counts.sum(axis=1, keepdims=True), 1e-13)
    log_prior = net.alpha * sum(np.log(cells).sum() for cells in net.tables_.values())
    assert net.objective_ == pytest.approx(-weights @ net.log_probability(rows) - log_prior, 1e-12)
