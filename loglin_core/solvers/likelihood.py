"""The objective of a `Problem`: a sum over its examples, which the compiled engine computes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from loglin_core._native import engine
from loglin_core.problems import Problem, WeightLayout
from loglin_core.sharding.shards import Shards
from loglin_core.solvers.objective import LogLinearObjective, Precision, Traits
from loglin_core.support import checks
from loglin_core.support.arrays import Floats


class ColumnRates(NamedTuple):
    """Factors for SDCA's steps on the first block's attributes, which undo their large units.

    The Hessian's diagonal may overstate the curvature that a column alone has by `inflation`.
    """

    rates: Floats | None = None
    inflation: float = 1.0


class ExampleSum(LogLinearObjective):
    """The penalised negative log-likelihood of some weighted examples, wherever they are held.

    It also offers sums of features, and its `problems` for a preconditioner to
    measure and rewrite.
    """

    def __init__(
        self, problems: Shards[Problem], l1: float, l2: float, n_threads: int | None
    ) -> None:
        self.problems = problems
        self.layout: WeightLayout = problems.first(lambda problem: problem.layout)
        size = sum(index.size for index in self.layout.indexes)
        super().__init__(size, l1, l2, self.layout.n_intercepts, n_threads)
        self.n_examples, total_weight, n_real_valued = problems.sum(_totals)
        self.mean_weight = total_weight / max(self.n_examples, 1)
        self.is_binary = not n_real_valued  # every feature value is 1
        self.total_work = 0.0  # the multiply-adds of one evaluation, over all shards

    def feature_sums(
        self,
        w: Floats,
        expected: float,
        observed: float,
        values: str = "signed",
        bounds: Floats | None = None,
    ) -> tuple[float, Floats]:
        """Return the objective, and a combination of the expected and the observed counts.

        Feature `values` count as "signed", "absolute" or "squared". For iterative scaling, `bounds`
        divide the examples by their total feature mass, and each level gets a vector of sums.
        """
        raise NotImplementedError

    def with_problems(self, problems: Shards[Problem], l1: float, l2: float) -> "ExampleSum":
        """Return the objective of other problems, made by mapping a function over `problems`."""
        raise NotImplementedError

    def n_dual_variables(self, precision: Precision) -> int:
        """Return how many dual variables SDCA would keep in one process."""
        raise NotImplementedError

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        w = checks.weight_vector(w, "w", self.n_weights)
        value, gradient = self.feature_sums(w, 1, -1)
        return value - self.penalty_at(w), gradient

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        value, observed = self.feature_sums(w, 0, 1)
        return value - self.penalty_at(w), observed, self.feature_sums(w, 1, 0)[1]

    @property
    def is_weakly_penalized(self) -> bool:
        """Whether the penalties are too small, beside one example, to condition the problem."""
        # Wide sparse features, such as tf-idf, usually have small penalties and converge well.
        is_sparse = self.n_weights > max(1e4, 4 * self.total_work / self.n_examples)
        return 2 * self.l2 + self.l1 < (1e-7 if is_sparse else 0.01) * self.mean_weight

    def step_scales(self, l2: float | None = None) -> Floats:
        # The inverse square root of the Hessian's diagonal over-corrects, because frequent
        # attributes are also the most correlated; the fourth root of their count does better. The
        # size of an attribute's values is corrected in full, by the second factor.
        (squares, sizes), l2 = self._feature_sizes, self.l2 if l2 is None else l2
        if sizes is None:
            return np.asarray(1 / np.sqrt(np.sqrt(2 * l2 + 0.02 * self.mean_weight + squares)))
        # Values down to 0.01, as in tf-idf, count as ordinary.
        ridge = 2 * l2 + 0.02 * self.mean_weight * np.minimum(100 * sizes, 1) ** 2
        return np.asarray((ridge + squares) ** -0.25 * (ridge + 0.1 * sizes**2) ** -0.25)

    def min_curvatures(self, l2: float | None = None) -> Floats:
        sizes, l2 = self._feature_sizes[1], self.l2 if l2 is None else l2
        assumed = 1e-4 * self.mean_weight  # a thousandth of one example's curvature
        squares = np.ones(self.n_weights) if sizes is None else sizes**2
        least = np.maximum(2 * l2, 1e-18 * assumed * squares) if l2 else assumed * squares
        # An intercept can move against a penalised column that is nearly constant.
        least[self.n_penalized :] = max(assumed, min(0.2 * l2, 1000 * assumed))
        return least

    @cached_property
    def _feature_sizes(self) -> tuple[Floats, Floats | None]:
        """Each weight's rough curvature, and the usual size of its values unless all are 1."""
        zero = np.zeros(self.n_weights)
        squares = self.feature_sums(zero, 0.05, 0.05, "squared")[1]
        if self.is_binary:
            return squares, None
        sums = self.feature_sums(zero, 0.05, 0.05, "absolute")[1]
        return squares, np.divide(squares, sums, out=np.ones(len(zero)), where=squares > 1e-200)


def _totals(problem: Problem) -> tuple[int, float, int]:
    weights, corpus = problem.sample_weights, problem.corpus
    is_real_valued = corpus.values is not None or len(corpus.dense_ids) > 0
    return len(weights), float(weights.sum()), int(is_real_valued)


class Likelihood(ExampleSum):
    """The objective of a problem in this process. It also serves the stochastic solvers."""

    def __init__(self, problem: Problem, l1: float, l2: float, n_threads: int | None) -> None:
        super().__init__(Shards(problem), l1, l2, n_threads)
        self.problem = problem
        self._native = native = engine.Likelihood(problem, self.l1, self.l2, self.n_threads)
        corpus, index, hessian_cost = problem.corpus, problem.blocks[0].index, 3.0 * self.n_weights
        if problem.starts is None and index.offsets is None:
            # Each value of a row adds that row once more for each label; dense rows from cache.
            row = len(corpus.ids) / corpus.n_rows / 2 + len(corpus.dense_ids) / 16
            hessian_cost = 1 + (row + 1) * index.n_labels
        self.total_work = native.work
        self.traits = Traits(
            native.work,
            hessian_cost,
            convex=native.fully_observed,
            lower_bound=0.0,
            can_be_infinite=problem.can_be_infinite,
            supports_single=native.supports_single,
        )

    def __reduce__(self) -> tuple[object, ...]:
        return Likelihood, (self.problem, self.l1, self.l2, self.n_threads)

    @property
    def native(self) -> engine.Likelihood:
        """The compiled objective. Hold `buffer_lock` while using it."""
        if self.buffer_lock.abandoned:  # the process forked while another thread held the lock
            self._native = engine.Likelihood(self.problem, self.l1, self.l2, self.n_threads)
            self.buffer_lock.abandoned = False
        return self._native

    def feature_sums(
        self,
        w: Floats,
        expected: float,
        observed: float,
        values: str = "signed",
        bounds: Floats | None = None,
    ) -> tuple[float, Floats]:
        with self.buffer_lock:
            return self.native.sum(w, expected, observed, values, bounds, self.n_threads)

    def with_problems(self, problems: Shards[Problem], l1: float, l2: float) -> ExampleSum:
        return Likelihood(problems.only, l1, l2, self.n_threads)

    def n_dual_variables(self, precision: Precision) -> int:
        with self.buffer_lock:
            return self.native.n_dual_variables(precision == "single")

    def evaluate(self, w: Floats, precision: Precision = "double") -> tuple[float, Floats]:
        gradient, single = np.empty(self.n_weights), precision == "single"
        with self.buffer_lock:
            return self.native.evaluate(w, gradient, self.n_threads, single), gradient

    def value_at(self, w: Floats) -> float:
        with self.buffer_lock:
            return self.native.evaluate(w, None, self.n_threads, False)

    def apply_hessian(self, w: Floats, v: Floats) -> Floats:
        with self.buffer_lock:
            return self.native.hessian_vector(w, v, self.n_threads)

    def hessian_matrix(self, w: Floats) -> Floats:
        with self.buffer_lock:
            direct = self.native.hessian(w, self.n_threads)
        return super().hessian_matrix(w) if direct is None else direct
