"""A likelihood that is summed over the shards of a cluster."""

import math

import numpy as np
from numpy.typing import NDArray

from loglin_core._native import engine
from loglin_core.problems import Problem
from loglin_core.sharding.shards import Shards
from loglin_core.solvers.likelihood import ExampleSum, Likelihood
from loglin_core.solvers.objective import Precision
from loglin_core.support.arrays import Floats

N_MASSES = 256  # the sample of each shard's feature masses from which IIS chooses its levels


def likelihood_of(
    problems: Shards[Problem], l1: float, l2: float, n_threads: int | None
) -> ExampleSum:
    """Return the objective of the problems of all the shards."""
    if problems.remote:
        return ShardedLikelihood(problems, l1, l2, problems.threads(n_threads))
    return Likelihood(problems.only, l1, l2, n_threads)


class ShardedLikelihood(ExampleSum):
    """The shards compute the loss, with `shard_threads` each. The penalties are added here."""

    def __init__(self, problems: Shards[Problem], l1: float, l2: float, shard_threads: int) -> None:
        super().__init__(problems, l1, l2, None)
        self._shard_threads = shard_threads
        self.losses = problems.map(Likelihood, 0, 0, shard_threads)
        traits = self.losses.sum(lambda shard: [shard.traits])
        self.total_work = sum(each.work for each in traits)
        self.traits = traits[0]._replace(
            work=self.total_work // len(traits),
            hessian_cost=max(each.hessian_cost or 0 for each in traits),
            convex=all(each.convex for each in traits),
            supports_single=all(each.supports_single for each in traits),
            remote=True,
        )

    def feature_sums(
        self,
        w: Floats,
        expected: float,
        observed: float,
        values: str = "signed",
        bounds: Floats | None = None,
    ) -> tuple[float, Floats]:
        arguments = w, expected, observed, values, bounds
        loss, sums = self.losses.sum(Likelihood.feature_sums, *arguments)
        return loss + self.penalty_at(w), sums

    def with_problems(self, problems: Shards[Problem], l1: float, l2: float) -> ExampleSum:
        return ShardedLikelihood(problems, l1, l2, self._shard_threads)

    def evaluate(self, w: Floats, precision: Precision = "double") -> tuple[float, Floats]:
        is_single = precision == "single" and self.traits.supports_single
        loss, gradient = self.losses.sum(_evaluate, w.astype(np.float32) if is_single else w)
        return loss + self.penalty_at(w), self._add_l2(gradient.astype(np.float64, copy=False), w)

    def value_at(self, w: Floats) -> float:
        return self.losses.sum(Likelihood.value_at, w) + self.penalty_at(w)

    def apply_hessian(self, w: Floats, v: Floats) -> Floats:
        return self._add_l2(self.losses.sum(Likelihood.apply_hessian, w, v), v)

    def hessian_matrix(self, w: Floats) -> Floats:
        hessian = self.losses.sum(Likelihood.hessian_matrix, w)
        hessian[np.diag_indices(self.n_penalized)] += 2 * self.l2
        return hessian

    def n_dual_variables(self, precision: Precision) -> int:
        return int(self.losses.reduce(max, Likelihood.n_dual_variables, precision))

    def scaling_callback(self) -> engine.Callback:
        """Return this objective in the form that the compiled GIS and IIS take."""
        masses, n_negative = self.losses.sum(_masses)
        scaling = masses, n_negative > 0, self.traits.convex
        sizes = self.n_weights, self.n_penalized
        return engine.Callback(self.feature_sums, *sizes, self.l1, self.l2, scaling)

    def _add_l2(self, gradient: Floats, w: Floats) -> Floats:
        gradient[: self.n_penalized] += 2 * self.l2 * w[: self.n_penalized]
        return gradient


def _evaluate(shard: Likelihood, w: NDArray[np.floating]) -> tuple[float, NDArray[np.floating]]:
    """Compute and answer in the precision of `w`, since float32 also halves the traffic."""
    precision: Precision = "single" if w.dtype == np.float32 else "double"
    loss, gradient = shard.evaluate(w.astype(np.float64, copy=False), precision)
    return loss, gradient.astype(w.dtype, copy=False)


def _masses(shard: Likelihood) -> tuple[list[float], int]:
    falling = np.sort(shard.native.masses())[::-1]
    return falling[:: math.ceil(len(falling) / N_MASSES)].tolist(), int(shard.native.any_negative())
