"""Objectives that the compiled problems compute."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from loglin_core._native import engine
from loglin_core.features.index import FeatureIndex
from loglin_core.problems import Problem, WeightLayout
from loglin_core.sharding.shards import add
from loglin_core.solvers.objective import Objective
from loglin_core.support.arrays import Floats

Value = TypeVar("Value")


class Profile(NamedTuple):
    """Totals over some examples."""

    n_examples: int
    weight: float
    work: int
    hidden: int  # 0 if every label is known
    valued: int  # 0 if every value is 1


class Summed(Objective):
    """A weighted negative log-likelihood with its penalties, wherever the examples are."""

    def __init__(self, layout: WeightLayout, l1: float, l2: float, n_threads: Any) -> None:
        size = sum(index.size for index in layout.indexes)
        super().__init__(size, l1, l2, layout.n_intercepts, n_threads)
        self._pairs, self._least_value = layout.indexes[0], 0.0
        self.layout, self._ranks = layout, layout.is_ranking

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        w = self._checked(w, "w")
        value, gradient = self._sum(w, 1, -1)
        return value - self._penalty(w), gradient

    def _describe(self, profile: Profile) -> None:
        self._profile, self._work, self._convex = profile, profile.work, not profile.hidden

    def _sum(
        self,
        w: Floats,
        expected: float,
        observed: float,
        values: str = "signed",
        bounds: Floats | None = None,
    ) -> tuple[float, Floats]:
        """With `bounds`, give sums for each level of the examples' masses, end to end."""
        raise NotImplementedError

    def _gather(
        self, join: Callable[[Value, Value], Value], function: Callable[..., Value], *arguments: Any
    ) -> Value:
        """Join ``function(task, *arguments)`` over the shards."""
        raise NotImplementedError

    def _total(self, function: Callable[[Problem], Value]) -> Value:
        total: Value = self._gather(add, function)
        return total

    def _derived(
        self,
        pairs: FeatureIndex,
        penalty: tuple[float, float],
        function: Callable[..., Problem],
        *arguments: Any,
    ) -> "Summed":
        """Return the objective of ``function(task, *arguments)``, whose weights are `pairs`."""
        raise NotImplementedError

    @property
    def _mean_weight(self) -> float:
        return self._profile.weight / self._profile.n_examples

    @property
    def _weakly_penalized(self) -> bool:
        """Whether the penalties count for too little of an example to condition the problem."""
        # Wide sparse features, such as tf-idf, are usually given small penalties and do well.
        is_sparse = self.n_weights > max(1e4, 4 * self._profile.work / self._profile.n_examples)
        return 2 * self.l2 + self.l1 < (1e-7 if is_sparse else 0.01) * self._mean_weight

    @cached_property
    def _sizes(self) -> tuple[Floats, Floats | None]:
        """Each weight's rough curvature, and the usual size of its values unless all are 1."""
        zero = np.zeros(self.n_weights)
        squares = self._sum(zero, 0.05, 0.05, "squared")[1]
        if not self._profile.valued:
            return squares, None
        sums = self._sum(zero, 0.05, 0.05, "absolute")[1]
        return squares, np.divide(squares, sums, out=np.ones(len(zero)), where=squares > 1e-200)

    def _scales(self) -> Floats:
        return self._scales_under(self.l2)

    def _scales_under(self, l2: float) -> Floats:
        # The inverse square root of the Hessian's diagonal over-corrects, because frequent
        # attributes are also the most correlated; the fourth root of their count does better. The
        # size of an attribute's values is corrected in full, by the second factor.
        squares, sizes = self._sizes
        if sizes is None:
            return np.asarray(1 / np.sqrt(np.sqrt(2 * l2 + 0.02 * self._mean_weight + squares)))
        # Values down to 0.01, as in tf-idf, count as ordinary.
        ridge = 2 * l2 + 0.02 * self._mean_weight * np.minimum(100 * sizes, 1) ** 2
        return np.asarray((ridge + squares) ** -0.25 * (ridge + 0.1 * sizes**2) ** -0.25)

    def _least_curvatures(self) -> Floats:
        return self._least_curvatures_under(self.l2)

    def _least_curvatures_under(self, l2: float) -> Floats:
        # Without l2, a thousandth of one example's curvature is assumed.
        sizes, one = self._sizes[1], 1e-4 * self._mean_weight
        squares = np.ones(self.n_weights) if sizes is None else sizes**2
        least = np.maximum(2 * l2, 1e-18 * one * squares) if l2 else one * squares
        # An intercept can move against a penalised column that is nearly constant.
        least[self._n_penalized :] = max(one, min(0.2 * l2, 1000 * one))
        return least


class Likelihood(Summed):
    """That of a Problem in this process."""

    _narrow = False

    def __init__(self, task: Problem, l1: float, l2: float, n_threads: int | None) -> None:
        super().__init__(task.layout, l1, l2, n_threads)
        self._task, self._has_walls = task, task.can_be_infinite
        self._compiled = native = engine.Likelihood(task, self.l1, self.l2)
        valued = task.corpus.values is not None or len(task.corpus.dense_ids) > 0
        totals = len(task.sample_weights), float(task.sample_weights.sum()), native.work
        self._describe(Profile(*totals, not native.fully_observed, valued))

    def __reduce__(self) -> tuple[Any, ...]:
        return Likelihood, (self._task, self.l1, self.l2, self.n_threads)

    @property
    def _native(self) -> engine.Likelihood:
        if self._lock.abandoned:  # the process forked while another thread was using the buffers
            self._compiled = engine.Likelihood(self._task, self.l1, self.l2)
            self._lock.abandoned = False
        return self._compiled

    def _sum(
        self,
        w: Floats,
        expected: float,
        observed: float,
        values: str = "signed",
        bounds: Floats | None = None,
    ) -> tuple[float, Floats]:
        with self._lock:
            return self._native.sum(w, expected, observed, values, bounds, self.n_threads)

    def _gather(
        self, join: Callable[[Value, Value], Value], function: Callable[..., Value], *arguments: Any
    ) -> Value:
        return function(self._task, *arguments)

    def _derived(
        self,
        pairs: FeatureIndex,
        penalty: tuple[float, float],
        function: Callable[..., Problem],
        *arguments: Any,
    ) -> "Likelihood":
        return Likelihood(function(self._task, *arguments), *penalty, self.n_threads)

    def _evaluate(self, w: Floats) -> tuple[float, Floats]:
        gradient = np.empty(self.n_weights)
        with self._lock:
            return self._native.evaluate(w, gradient, self.n_threads, self._narrow), gradient

    def _use_single(self, wanted: bool) -> bool:
        self._narrow = wanted and self._native.supports_single
        return self._narrow

    def _value(self, w: Floats) -> float:
        with self._lock:
            return self._native.evaluate(w, None, self.n_threads, False)

    def _hessian_vector(self, w: Floats, v: Floats) -> Floats:
        with self._lock:
            return self._native.hessian_vector(w, v, self.n_threads)

    def _hessian(self, w: Floats) -> Floats:
        with self._lock:
            direct = self._native.hessian(w, self.n_threads)
        return super()._hessian(w) if direct is None else direct

    def _hessian_passes(self) -> float:
        task = self._task
        if task.starts is not None or self._pairs.offsets is not None:
            return super()._hessian_passes()
        # Each value of a row adds that row once more for each label; dense rows do so from cache.
        row = len(task.corpus.ids) / task.corpus.n_rows / 2 + len(task.corpus.dense_ids) / 4
        return 1 + (row + 1) * self._pairs.n_labels

    def _suits_batches(self) -> bool:
        """Tell short rows of two classes, whose passes cost a seventh of visiting each alone."""
        task, n = self._task, self._task.corpus.n_rows
        short = len(task.corpus.ids) + n * len(task.corpus.dense_ids) <= 16 * n
        return task.starts is None and self._pairs.n_labels == 1 and short and self.n_weights < n

    def _solver(self, method: str, w: Floats, seed: int, seen: float) -> engine.Solver:
        scales = self._scales() if method == "owlqn" else None
        return engine.Solver(
            method.replace("dual", "sdca"), self._native, w, scales, seed, seen, self._narrow
        )
