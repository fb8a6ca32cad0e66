from functools import partial

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from benchmarks import jobs
from benchmarks.measuring import measured
from loglin_core.kernels import logsumexp, sparse_dot


@pytest.mark.parametrize("shape", [(100_000, 20), (2000, 1000)], ids=str)
def test_logsumexp(race, shape):
    a = np.random.default_rng(0).normal(0, 5, shape)
    run = measured(lambda: scipy.special.logsumexp(a, axis=1), 9)
    job, judge = (
        "`logsumexp`, {:,} rows of {:,}".format(*shape),
        lambda ours: assert_allclose(ours, run.result, 1e-14),
    )
    race(job, ("scipy", run), lambda: partial(logsumexp, a), 5, judge, cores=1, rounds=15)


def test_sparse_dot(race):
    X = jobs.newsgroups()[0][0]
    W = np.random.default_rng(0).normal(size=(X.shape[1], 20))
    run = measured(lambda: X @ W, 15)
    job, judge = (
        "`sparse_dot`, 20 columns",
        lambda ours: assert_allclose(ours, run.result, 0, 1e-12),
    )
    race(job, ("scipy", run), lambda: partial(sparse_dot, X, W), 1.5, judge, cores=1, rounds=15)
