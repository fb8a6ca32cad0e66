"""The function that training minimises."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from loglin_core._native import engine
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats
from loglin_core.support.fork import ForkSafeLock


class Objective:
    """``loss(w) + l1 * |w|_1 + l2 * |w|^2``.

    A model's ``objective(X, y)`` gives one. To make your own for `minimize`, subclass this and
    define `loss_and_gradient`.

    Parameters
    ----------
    n_weights : int
    l1, l2 : float
    n_intercepts : int
        So many weights at the end are not penalised.
    n_threads : int, optional
    """

    def __init__(
        self,
        n_weights: int,
        l1: float = 0.0,
        l2: float = 0.0,
        n_intercepts: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.n_weights = checks.count(n_weights, "n_weights", 0)
        self.l1, self.l2 = checks.number(l1, "l1"), checks.number(l2, "l2")
        self.n_intercepts = checks.count(n_intercepts, "n_intercepts", 0, n_weights)
        self.n_threads = checks.threads(n_threads)
        self._n_penalized = self.n_weights - self.n_intercepts
        self._lock = ForkSafeLock()  # compiled objectives have one set of buffers
        self._has_walls = False  # whether finite weights can give inf, at which scipy gives up
        self._convex = False  # whether that is known
        self._least_value = -np.inf  # a bound below the optimum
        self._is_whitened = False  # whether it stands for one on difficult columns
        self._has_outliers = False  # whether a few rows dominate any of those
        self._is_remote = False  # whether a cluster computes it
        self._is_single = False
        self._work = 100 * self.n_weights  # about the multiply-adds of one evaluation

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        """Return the loss without any penalty, and its gradient.

        Parameters
        ----------
        w : array, shape (n_weights,)

        Returns
        -------
        float, ndarray
        """
        raise NotImplementedError

    def value_and_gradient(self, w: Any, precision: str = "double") -> tuple[float, Floats]:
        """Return the objective and its gradient. The l1 term has slope 0 at a weight of 0.

        Parameters
        ----------
        w : array, shape (n_weights,)
        precision : {"double", "single"}
            "single" lets a CRF whose labels are all known work in float32, as its batch solvers do
            on large data. That is about twice as fast, and right to about six digits.

        Returns
        -------
        float, ndarray
        """
        w = self._checked(w, "w")
        single = checks.choice(precision, "precision", ("double", "single")) == "single"
        with self._lock, self._in_single(single):
            value, gradient = self._evaluate(w)
        if self.l1:
            gradient[: self._n_penalized] += self.l1 * np.sign(w[: self._n_penalized])
        return value, gradient

    def hessian_vector(self, w: Any, v: Any) -> Floats:
        """Multiply the Hessian at `w` by `v`.

        Exact for the conditional models; a subclass gets central differences of its gradient.

        Parameters
        ----------
        w, v : array, shape (n_weights,)

        Returns
        -------
        ndarray
        """
        return self._hessian_vector(self._checked(w, "w"), self._checked(v, "v"))

    @property
    def _is_users(self) -> bool:
        """Whether it runs a user's code, which may want BLAS's threads."""
        return not type(self).__module__.startswith("loglin_core.")

    def _checked(self, values: Any, name: str) -> Floats:
        array = as_floats(values, name)
        if array.shape != (self.n_weights,):
            raise ValueError(f"{name} must have shape ({self.n_weights},), found {array.shape}")
        if not -1e150 <= array.min(initial=0) <= array.max(initial=0) <= 1e150:
            raise ValueError(f"{name} must be finite, and within ±1e150")
        return array

    def _evaluate(self, w: Floats) -> tuple[float, Floats]:
        """Return the whole value, and the gradient of all but the l1 term."""
        loss, own = self.loss_and_gradient(w)
        gradient = np.array(own, np.float64)
        if np.isnan(loss) or gradient.shape != w.shape:
            raise ValueError("loss_and_gradient gave NaN, or a gradient of the wrong shape")
        gradient[: self._n_penalized] += 2 * self.l2 * w[: self._n_penalized]
        return float(loss) + self._penalty(w), gradient

    @contextlib.contextmanager
    def _in_single(self, wanted: bool) -> Iterator[bool]:
        """Ask for gradients in single precision or in double for a while; yield whether single."""
        before = self._is_single
        try:
            self._is_single = self._use_single(wanted)
            yield self._is_single
        finally:
            self._is_single = self._use_single(before)

    def _use_single(self, wanted: bool) -> bool:
        return False

    def _penalty(self, w: Floats) -> float:
        penalized = w[: self._n_penalized]
        ridge = self.l2 * np.einsum("i,i", penalized, penalized)
        return float(ridge + (self.l1 and self.l1 * np.abs(penalized).sum()))

    def _sum(self, w: Floats, expected: float, observed: float) -> tuple[float, Floats]:
        """Return the value, and a combination of the expected and the observed feature counts."""
        raise NotImplementedError

    def _value(self, w: Floats) -> float:
        return self._evaluate(w)[0]

    def _hessian_vector(self, w: Floats, v: Floats) -> Floats:
        step = 1e-5 / max(float(np.abs(v).max(initial=0)), 1e-300)
        return (self._evaluate(w + step * v)[1] - self._evaluate(w - step * v)[1]) / (2 * step)

    def _hessian(self, w: Floats) -> Floats:
        columns = [self._hessian_vector(w, unit) for unit in np.eye(self.n_weights)]
        return np.array(columns).reshape(len(w), len(w))

    def _hessian_passes(self) -> float:
        """Estimate what `_hessian` costs, in evaluations."""
        return 3.0 * self.n_weights

    def _least_curvatures(self) -> Floats:
        """Return a diagonal that the Hessian exceeds. Without l2 that is an assumption.

        Next to nothing is assumed of a user's objective, whose units are unknown.
        """
        assumed = (1e-30 if self._is_users else 1e-4) * self._scales() ** -2
        assumed[: self._n_penalized] = 2 * self.l2 or assumed[: self._n_penalized]
        return assumed

    def _scales(self) -> Floats:
        """Return the typical size of a step in each weight, for preconditioning."""
        return np.ones(self.n_weights)

    def _solver(self, method: str, w: Floats, seed: int, seen: float) -> engine.Solver:
        handle = engine.Callback(
            self._evaluate, self.n_weights, self._n_penalized, self.l1, self.l2
        )
        return engine.Solver(method, handle, w, self._scales(), seed, seen, False)
