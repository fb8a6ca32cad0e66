"""The function that training minimises, and all that a solver may ask of it."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.fork import ForkSafeLock

Precision = Literal["double", "single"]


class Traits(NamedTuple):
    """What is known of an objective, by which solvers are chosen and their results checked."""

    work: float  # about the multiply-adds of one evaluation
    hessian_cost: float | None = None  # in evaluations; None if it is built column by column
    convex: bool = False
    lower_bound: float = -math.inf
    can_be_infinite: bool = False  # at finite weights, where scipy's line search fails
    whitened: bool = False  # it stands for an objective on ill-conditioned columns
    has_outliers: bool = False  # a few rows dominate one of those columns
    remote: bool = False  # a cluster computes it
    supports_single: bool = False  # `evaluate` is faster in single precision
    user_defined: bool = False  # its units are unknown, and its code may want BLAS's threads


class Objective:
    """``loss(w) + l1 * |w|_1 + l2 * |w|^2``.

    A model's ``objective(X, y)`` returns one. To write one for `minimize`, subclass this and
    define `loss_and_gradient`. Solvers call `evaluate` and the methods after it, which do not check
    their arguments. A subclass may override those with faster ones, and may set `traits`.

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
        self.n_penalized = self.n_weights - self.n_intercepts
        is_ours = type(self).__module__.startswith("loglin_core.")
        self.traits = Traits(100 * self.n_weights, user_defined=not is_ours)
        self.buffer_lock = ForkSafeLock()  # an objective may have one set of buffers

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

    def value_and_gradient(
        self, w: ArrayLike, precision: Precision = "double"
    ) -> tuple[float, Floats]:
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
        w = checks.weight_vector(w, "w", self.n_weights)
        checks.choice(precision, "precision", ("double", "single"))
        with self.buffer_lock:
            value, gradient = self.evaluate(w, precision)
        if self.l1:
            gradient[: self.n_penalized] += self.l1 * np.sign(w[: self.n_penalized])
        return value, gradient

    def hessian_vector(self, w: ArrayLike, v: ArrayLike) -> Floats:
        """Multiply the Hessian at `w` by `v`.

        Exact for the conditional models; a subclass gets central differences of its gradient.

        Parameters
        ----------
        w, v : array, shape (n_weights,)

        Returns
        -------
        ndarray
        """
        n = self.n_weights
        return self.apply_hessian(checks.weight_vector(w, "w", n), checks.weight_vector(v, "v", n))

    def evaluate(self, w: Floats, precision: Precision = "double") -> tuple[float, Floats]:
        """Return the objective at `w`, and the gradient of all but its l1 term.

        A `precision` of "single" allows float32 arithmetic; the results are still float64.
        """
        loss, slopes = self.loss_and_gradient(w)
        gradient = np.array(slopes, np.float64)
        if np.isnan(loss) or gradient.shape != w.shape:
            raise ValueError("loss_and_gradient returned NaN, or a gradient of the wrong shape")
        gradient[: self.n_penalized] += 2 * self.l2 * w[: self.n_penalized]
        return float(loss) + self.penalty_at(w), gradient

    def value_at(self, w: Floats) -> float:
        """Return the objective at `w`, in double precision."""
        return self.evaluate(w)[0]

    def penalty_at(self, w: Floats) -> float:
        """Return the l1 and l2 terms at `w`."""
        penalized = w[: self.n_penalized]
        ridge = self.l2 * np.einsum("i,i", penalized, penalized)
        return float(ridge + (self.l1 and self.l1 * np.abs(penalized).sum()))

    def apply_hessian(self, w: Floats, v: Floats) -> Floats:
        """Return the product of the Hessian at `w` with `v`."""
        step = 1e-5 / max(float(np.abs(v).max(initial=0)), 1e-300)
        return (self.evaluate(w + step * v)[1] - self.evaluate(w - step * v)[1]) / (2 * step)

    def hessian_matrix(self, w: Floats) -> Floats:
        """Return the Hessian at `w`, as a new array."""
        columns = [self.apply_hessian(w, unit) for unit in np.eye(self.n_weights)]
        return np.array(columns).reshape(len(w), len(w))

    def step_scales(self) -> Floats:
        """Return the typical size of a step in each weight: a diagonal preconditioner."""
        return np.ones(self.n_weights)

    def min_curvatures(self) -> Floats:
        """Return a diagonal that the Hessian exceeds. Without l2 that is an assumption."""
        assumed = (1e-30 if self.traits.user_defined else 1e-4) * self.step_scales() ** -2
        assumed[: self.n_penalized] = 2 * self.l2 or assumed[: self.n_penalized]
        return assumed


class LogLinearObjective(Objective):
    """A negative log-likelihood whose gradient is expected minus observed feature counts."""

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        """Return the loss, the observed counts and the expected counts."""
        raise NotImplementedError

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        loss, observed, expected = self.loss_and_counts(w)
        return loss, expected - observed
