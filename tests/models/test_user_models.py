"""Models that a user builds on `ll.Model`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import loglin_core as ll


class SquaredError(ll.solvers.Objective):
    def __init__(self, X):
        super().__init__(X.shape[1])
        self.X = X

    def loss_and_gradient(self, w):
        return ((w - self.X) ** 2).sum(), 2 * (w - self.X).sum(axis=0)


class Mean(ll.Model):
    def __init__(self, scale=1.0, normalize=True):
        self.scale, self.normalize = scale, normalize

    def fit(self, X):
        result = ll.solvers.minimize(SquaredError(self.scale * np.asarray(X)), tol=1e-12)
        return self.set_state(result.weights, result)

    def predict(self):
        return self.state_


class CountedMean(Mean):
    def fit(self, X):
        return self.set_state({"sum": self.scale * np.sum(X, axis=0), "n": len(X)})

    def predict(self):
        state = self.state_
        return state["sum"] / state["n"]

    def check_state(self):
        if self.state_["n"] < 1:
            raise ValueError("the count is not positive")


@pytest.mark.parametrize("kind", [Mean, CountedMean])
def test_a_state_of_arrays_is_saved_pickled_and_cloned(kind, tmp_path):
    model = kind(scale=2).fit([[1, 2], [3, 6]])
    model.save(tmp_path / "model")
    for other in (model, ll.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (type(other), repr(other)) == (kind, f"{kind.__name__}(scale=2)")
        assert_allclose(other.predict(), [4, 8], 1e-6)
        assert getattr(other, "converged_", None) is (True if kind is Mean else None)
        with pytest.raises(ll.NotFittedError):
            clone(other).predict()


def test_load_checks_the_state(tmp_path):
    CountedMean().set_state({"sum": np.zeros(2), "n": 0}).save(tmp_path / "model")
    with pytest.raises(ValueError, match="the count is not positive"):
        ll.load(tmp_path / "model")


def test_a_file_of_another_state_type_is_refused(tmp_path):
    ll.CRF().set_state(np.zeros(2)).save(tmp_path / "model")
    with pytest.raises(ValueError, match="inconsistent state"):
        ll.load(tmp_path / "model")
