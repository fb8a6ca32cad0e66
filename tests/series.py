"""Random HMMs over numbers, and their results by plain formulas."""

from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, poisson
from threadpoolctl import threadpool_limits

import loglin_core as ll

KINDS = ["diagonal", "full", "spherical", "tied"]


@pytest.fixture(scope="module")
def one_blas_thread():
    """On small matrices, hmmlearn spends most of its time waiting for threads."""
    with threadpool_limits(1):
        yield


def random_model(kind, n=3, width=2, size=1, seed=0, stay=0.6):
    random = np.random.default_rng(seed)
    start = random.dirichlet(np.full(n, 3))
    transitions = stay * np.eye(n) + (1 - stay) * random.dirichlet(np.full(n, 3), n)
    leading = (n,) if size == 1 else (n, size)
    weights = None if size == 1 else random.dirichlet(np.full(size, 3), n)
    if kind == "poisson":
        rates = random.uniform(0.5, 12, (*leading, width))
        return ll.PoissonHMM.from_tables(start, transitions, rates, weights)
    roots = random.normal(0, 0.5, (*leading, width, width))
    full = roots @ roots.swapaxes(-1, -2) + 0.5 * np.eye(width)
    covariances = {
        "diagonal": full.diagonal(0, -2, -1),
        "full": full,
        "spherical": full[..., 0, 0],
        "tied": full.reshape(-1, width, width)[0],
    }[kind]
    means = random.normal(0, 1.5, (*leading, width))
    return ll.GaussianHMM.from_tables(start, transitions, means, covariances, kind, weights)


def sequences(model, lengths, missing=0.0, seed=1):
    random = np.random.default_rng(seed)
    X = [model.sample(1, random, length)[0][0] for length in lengths]
    return [np.where(random.random(x.shape) < missing, np.nan, x) for x in X]


def densities(model, x):
    """Return the log density of each row's present values in each state, by scipy."""
    emissions = model.state_.emissions
    scores = np.zeros((len(x), *emissions.weights.shape))
    for t, at in product(range(len(x)), np.ndindex(emissions.weights.shape)):
        if not (seen := ~np.isnan(x[t])).any():
            continue
        if emissions.takes_counts:
            scores[t][at] = poisson.logpmf(x[t, seen], emissions.means[at][seen]).sum()
        else:
            matrix = emissions.covariances[at]
            matrix = (matrix if emissions.is_full else np.diag(matrix))[np.ix_(seen, seen)]
            scores[t][at] = multivariate_normal.logpdf(
                x[t, seen], emissions.means[at][seen], matrix
            )
    return logsumexp(scores, 2, emissions.weights)


def enumerated(model, x):
    """Return every path, and the log of its joint probability with x."""
    paths = np.array(list(product(range(len(model.classes_)), repeat=len(x))))
    scores = np.log(model.start_[paths[:, 0]]) + densities(model, x)[range(len(x)), paths].sum(1)
    return paths, scores + np.log(model.transitions_[paths[:, :-1], paths[:, 1:]]).sum(1)


def parameters(model):
    emissions = model.state_.emissions
    tables = [model.state_.probabilities, emissions.weights, emissions.means]
    return np.concatenate(
        [each.ravel() for each in (*tables, getattr(emissions, "covariances", tables[0]))]
    )
