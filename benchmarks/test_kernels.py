import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from benchmarks import jobs
from loglin_core.kernels import logsumexp, sparse_dot


@pytest.mark.parametrize("shape", [(100_000, 20), (2000, 1000)], ids=str)
def test_logsumexp(race, shape):
    a = np.random.default_rng(0).normal(0, 5, shape)
    seconds, expected = jobs.timed(lambda: scipy.special.logsumexp(a, axis=1), 9)
    ours = race(f"logsumexp {shape}", seconds, lambda: logsumexp(a, n_threads=1), 5, 9)
    assert_allclose(ours, expected, 1e-14)


def test_sparse_dot(race):
    X = jobs.newsgroups()[0][0]
    W = np.random.default_rng(0).normal(size=(X.shape[1], 20))
    seconds, expected = jobs.timed(lambda: X @ W, 15)
    ours = race("sparse_dot, 20 columns", seconds, lambda: sparse_dot(X, W, 1), 1.5, 15)
    assert_allclose(ours, expected, 0, 1e-12)
