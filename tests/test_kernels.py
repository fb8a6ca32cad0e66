import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

from loglin_core.kernels import logsumexp, softmax, sparse_dot


@pytest.mark.parametrize("width", [*range(1, 20), 33, 100, 1001])
@pytest.mark.parametrize("scale", [1, 1000])
def test_rows_agree_with_scipy(width, scale):
    random = np.random.default_rng(width)
    a = random.normal(0, scale, (131, width))
    a[:, 1:][random.random((131, width - 1)) < 0.2] = -np.inf
    assert_allclose(logsumexp(a), scipy.special.logsumexp(a, axis=1), 1e-14, 1e-14)
    assert_allclose(softmax(a), scipy.special.softmax(a, axis=1), 1e-13, 1e-300)
    assert not softmax(a)[a == -np.inf].any()


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_any_axis_of_a_strided_array(axis):
    a = np.random.default_rng(0).normal(size=(4, 10, 3)).astype(np.float32)[:, ::2]
    assert_allclose(logsumexp(a, axis), scipy.special.logsumexp(a.astype(float), axis), 1e-14)
    assert_allclose(softmax(a, axis), scipy.special.softmax(a.astype(float), axis), 1e-14)


def test_nothing_possible():
    assert logsumexp([-np.inf, -np.inf]) == logsumexp([]) == -np.inf
    with pytest.raises(ValueError, match="row 1 has no finite score"):
        softmax([[0, 0], [-np.inf, -np.inf]])


def test_extreme_finite_scores():
    assert logsumexp([1e308, -1e308]) == 1e308
    assert_array_equal(softmax([1e308, -1e308, 1e308]), [0.5, 0, 0.5])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("others", [0, -np.inf])
def test_nan_and_infinity_are_refused_in_any_place(bad, others):
    for place in range(19):
        with pytest.raises(ValueError, match="NaN or"):
            logsumexp(np.where(np.arange(19) == place, bad, others))


@pytest.mark.parametrize("width", [0, 1, 2, 3, 5, 8, 20, 37, 70, 150])
def test_sparse_dot_agrees_with_scipy(width):
    X = scipy.sparse.random(400, 300, 0.1, "csr", random_state=0)
    W = np.random.default_rng(0).normal(size=(300, width))
    assert_allclose(sparse_dot(X, W), X @ W, 0, 1e-13)
    assert_array_equal(sparse_dot(X, W, 1), sparse_dot(X.tocsc(), np.asfortranarray(W), 3))


def test_sparse_dot_takes_a_vector_and_checks_its_input():
    X = scipy.sparse.csr_matrix([[1, 0, 2], [0, 0, 0]])
    assert_array_equal(sparse_dot(X, [1, 2, 3]), [7, 0])
    with pytest.raises(ValueError, match="cannot multiply"):
        sparse_dot(X, np.ones((2, 2)))
    X.indices[1] = 99
    with pytest.raises(ValueError, match="out of range"):
        sparse_dot(X, np.ones(3))
