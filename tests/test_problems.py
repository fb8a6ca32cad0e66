"""The compiled problems, block by block, against enumeration and finite differences."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import loglin_core as ll
from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import LabelSets
from loglin_core.problems import ChainProblem, FeatureBlock
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.support.arrays import starts_of


def random_block(random, n_rows, n_attributes, width, share):
    sizes = random.integers(0, 5, n_rows)
    ids = random.integers(0, n_attributes, sizes.sum()).astype(np.int32)
    index = FeatureIndex.of_table(random.random((n_attributes, width)) < share)
    return FeatureBlock(index, Corpus(starts_of(sizes), ids))


def chain_problem(n, lengths, share=1.0, hidden=0.0, normalization="global", constrained=False):
    random = np.random.default_rng([n, len(lengths)])
    n_rows = sum(lengths)
    blocks = (
        random_block(random, n_rows, 6, n, share),
        FeatureBlock(FeatureIndex.of_table(random.random((n + 2, n)) < share)),
        random_block(random, n_rows, 4, n * n, share),
    )
    codes = random.integers(0, n, n_rows).astype(np.int32)
    constraints = np.zeros((n + 2, n))
    if constrained:
        constraints[0, 1] = -np.inf
        codes[1:][(codes[:-1] == 0) & (codes[1:] == 1)] = 2
    codes[random.random(n_rows) < hidden] = -1
    return ChainProblem(
        blocks,
        random.uniform(0.5, 2, len(lengths)),
        starts_of(np.array(lengths)),
        gold=LabelSets.of_codes(codes, n),
        constraints=constraints,
        normalization=normalization,
    )


def block_scores(problem, w):
    pieces = np.split(w, np.cumsum([block.index.size for block in problem.blocks])[:-1])
    for block, weights in zip(problem.blocks, pieces, strict=True):
        table = block.index.table(weights, 0, block.index.n_attributes)
        yield table if block.corpus is None else block.corpus.to_scipy(len(table)) @ table


def enumerated_loss(problem, w):
    labels, transitions, edges = block_scores(problem, w)
    transitions, n, loss = transitions + problem.constraints, labels.shape[1], 0.0
    bounds = itertools.pairwise(problem.starts)
    for weight, (first, end) in zip(problem.sample_weights, bounds, strict=True):
        paths = np.array(list(itertools.product(range(n), repeat=end - first)))
        totals = np.zeros(len(paths))
        for t, row in enumerate(range(first, end)):
            matrix = transitions[:n] + edges[row].reshape(n, n)
            options = labels[row] + (
                matrix[paths[:, t - 1]] if t else transitions[[n] * len(paths)]
            )
            options += transitions[n + 1] * (row == end - 1)
            if problem.normalization == "local":
                options -= logsumexp(options, axis=1, keepdims=True)
            totals += options[np.arange(len(paths)), paths[:, t]]
        gold = problem.gold.codes[first:end]
        agrees = ((paths == gold) | (gold < 0)).all(axis=1)
        loss += weight * (logsumexp(totals) - logsumexp(totals[agrees]))
    return loss


@pytest.mark.parametrize("n", [3, 5, 9])
@pytest.mark.parametrize("share", [1.0, 0.5, 0.1])
@pytest.mark.parametrize("hidden", [0.0, 0.4])
@pytest.mark.parametrize("normalization", ["global", "local"])
@pytest.mark.parametrize("constrained", [False, True])
def test_transitions_from_the_input_agree_with_enumeration_and_finite_differences(
    n, share, hidden, normalization, constrained
):
    problem = chain_problem(
        n, [3, 1, 2, 4 if n < 9 else 2], share, hidden, normalization, constrained
    )
    objective = Likelihood(problem, 0, 0, 1)
    w, v = np.random.default_rng(0).normal(size=(2, objective.n_weights))
    value, gradient = objective.value_and_gradient(w)
    assert_allclose(value, enumerated_loss(problem, w), 1e-12)
    ahead, behind = w + 1e-5 * v, w - 1e-5 * v
    slope = (enumerated_loss(problem, ahead) - enumerated_loss(problem, behind)) / 2e-5
    assert_allclose(gradient @ v, slope, 1e-6, 1e-7)
    change = objective.value_and_gradient(ahead)[1] - objective.value_and_gradient(behind)[1]
    assert_allclose(objective.hessian_vector(w, v), change / 2e-5, 1e-5, 1e-6)
    # Such weights make the scaled recursion underflow.
    assert_allclose(
        objective.value_and_gradient(300 * w)[0], enumerated_loss(problem, 300 * w), 1e-9
    )


@pytest.mark.parametrize("n", [2, 3, 8, 13])
@pytest.mark.parametrize("share", [1.0, 0.3])
def test_single_precision_serves_transitions_from_the_input(n, share):
    objective = Likelihood(chain_problem(n, [5, 1, 9] * 400, share), 0, 1, 2)
    w = np.random.default_rng(0).normal(size=objective.n_weights)
    value, gradient = objective.value_and_gradient(w)
    rough_value, rough_gradient = objective.value_and_gradient(w, "single")
    assert rough_value != value
    assert_allclose(rough_value, value, 1e-6)
    assert_allclose(rough_gradient, gradient, 0, 1e-5 * np.abs(gradient).max())


@pytest.mark.parametrize("solver", ["auto", "dual", "owlqn", "cg", "newton-cg", "sgd", "iis"])
@pytest.mark.parametrize("share", [1.0, 0.5])
def test_solvers_reach_one_optimum_with_transitions_from_the_input(solver, share):
    objective = Likelihood(chain_problem(3, [3, 1, 2, 4] * 5, share, constrained=True), 0, 1, 1)
    best = ll.solvers.minimize(objective, solver="lbfgs", tol=1e-10).objective
    tol = 1e-3 if solver == "sgd" else 1e-6
    assert_allclose(ll.solvers.minimize(objective, solver=solver, tol=tol).objective, best, 3 * tol)
