"""A likelihood that is summed over the shards of a cluster."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loglin_core._native import engine
from loglin_core.features.index import FeatureIndex
from loglin_core.problems import Problem
from loglin_core.sharding.shards import Shards
from loglin_core.solvers.likelihood import Likelihood, Summed, Value
from loglin_core.support.arrays import Floats

MASSES = 256  # of each shard's examples, from which IIS chooses its levels


def likelihood_of(
    tasks: Shards[Problem], pairs: FeatureIndex, penalty: tuple[float, float], n_threads: Any
) -> Summed:
    """Return the objective of all the shards' tasks."""
    if not tasks.remote:
        return Likelihood(tasks.only, *penalty, n_threads)
    shards = tasks.map(Likelihood, 0, 0, tasks.threads(n_threads))
    return ShardedLikelihood(shards, pairs, *penalty)


class ShardedLikelihood(Summed):
    """Shards give losses and sums, and the penalties are added here."""

    def __init__(
        self,
        shards: Shards[Likelihood],
        pairs: FeatureIndex,
        l1: float,
        l2: float,
    ) -> None:
        outline = shards.reduce(lambda first, _: first, lambda shard: shard.layout)
        super().__init__(outline, l1, l2, None)
        self._shards, self._single, self._is_remote = shards, False, True
        self._describe(shards.sum(lambda shard: shard._profile))
        self._work //= len(shards)
        self._passes: float = shards.reduce(max, Likelihood._hessian_passes)

    def _sum(
        self,
        w: Floats,
        expected: float,
        observed: float,
        values: str = "signed",
        bounds: Floats | None = None,
    ) -> tuple[float, Floats]:
        loss, sums = self._shards.sum(Likelihood._sum, w, expected, observed, values, bounds)
        return loss + self._penalty(w), sums

    def _gather(
        self, join: Callable[[Value, Value], Value], function: Callable[..., Value], *arguments: Any
    ) -> Value:
        return self._shards.reduce(join, lambda shard: function(shard._task, *arguments))

    def _derived(
        self,
        pairs: FeatureIndex,
        penalty: tuple[float, float],
        function: Callable[..., Problem],
        *arguments: Any,
    ) -> Summed:
        shards = self._shards.map(Likelihood._derived, pairs, (0, 0), function, *arguments)
        return ShardedLikelihood(shards, pairs, *penalty)

    def _evaluate(self, w: Floats) -> tuple[float, Floats]:
        loss, gradient = self._shards.sum(_gradient, w.astype(np.float32) if self._single else w)
        return loss + self._penalty(w), self._decayed(gradient.astype(np.float64, copy=False), w)

    def _use_single(self, wanted: bool) -> bool:
        self._single = wanted and self._shards.reduce(min, _has_single)
        return self._single

    def _value(self, w: Floats) -> float:
        return self._shards.sum(Likelihood._value, w) + self._penalty(w)

    def _hessian_vector(self, w: Floats, v: Floats) -> Floats:
        return self._decayed(self._shards.sum(Likelihood._hessian_vector, w, v), v)

    def _hessian(self, w: Floats) -> Floats:
        hessian = self._shards.sum(Likelihood._hessian, w)
        hessian[np.diag_indices(self._n_penalized)] += 2 * self.l2
        return hessian

    def _hessian_passes(self) -> float:
        return self._passes

    def _decayed(self, gradient: Floats, w: Floats) -> Floats:
        gradient[: self._n_penalized] += 2 * self.l2 * w[: self._n_penalized]
        return gradient

    def _solver(self, method: str, w: Floats, seed: int, seen: float) -> engine.Solver:
        if method == "owlqn":
            return super()._solver(method, w, seed, seen)
        masses, negative = self._shards.sum(_masses)
        sizes = self.n_weights, self._n_penalized, self.l1, self.l2
        handle = engine.Callback(self._sum, *sizes, (masses, bool(negative), self._convex))
        return engine.Solver(method, handle, w, None, seed, seen, False)


def _has_single(shard: Likelihood) -> bool:
    with shard._lock, shard._in_single(True) as possible:
        return possible


def _gradient(shard: Likelihood, w: Any) -> tuple[float, Any]:
    """Work and answer in the precision of `w`."""
    with shard._lock, shard._in_single(w.dtype == np.float32):
        loss, gradient = shard._evaluate(w.astype(np.float64, copy=False))
    return loss, gradient.astype(w.dtype, copy=False)


def _masses(shard: Likelihood) -> tuple[list[float], int]:
    falling = np.sort(shard._native.masses())[::-1]
    return falling[:: math.ceil(len(falling) / MASSES)].tolist(), int(shard._native.any_negative())
