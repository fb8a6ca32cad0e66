"""SDCA on a cluster: the rounds of src/solvers/sdca_weights.hpp, with a shard for each thread.

Each shard keeps the dual variables of its examples. In a round it starts from the driver's weights,
visits a share of its examples, and returns its change of the weights and its part of the sum that
the dual variables stand for.

Each round is a task that follows from the one before, so after a worker dies Dask replays its
rounds. And a shard's part is sent whole, so one that Dask moves, and that therefore starts again
from zero, leaves nothing inconsistent.
"""

import math
from collections.abc import Iterator
from itertools import count, islice
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from loglin_core._native import engine
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.solvers.objective import Precision
from loglin_core.solvers.sharded import ShardedLikelihood
from loglin_core.solvers.stopping import Iterate

# A shard measures its gap at weights that have moved its way, which hides some of the true gap.
GAP_FACTOR = 4


class _Settings(NamedTuple):
    l1: float
    l2: float
    seed: int
    is_single: bool
    n_shards: int


class _Shard:
    def __init__(self, loss: Likelihood, settings: _Settings) -> None:
        self._loss, self._settings = loss, settings
        with loss.buffer_lock:
            self._native = engine.SdcaShard(loss.native, *settings, loss.n_threads)
        self._change, self._dual_sum = np.zeros((2, loss.n_weights))
        self._number, self._gap, self.loss = -1, math.inf, math.inf

    def __reduce__(self) -> tuple[object, ...]:
        return _Shard, (self._loss, self._settings)

    def describe(self) -> tuple[np.ndarray, int]:
        return self._native.describe().astype(np.float32), self._native.n_rounds

    def run_round(self, number: int, start: np.ndarray) -> Self:
        if number != self._number:  # Dask may repeat a task
            with self._loss.buffer_lock:
                change, lead, gap = self._native.round(start.astype(np.float64, copy=False))
            change -= start
            lead[: self._loss.n_penalized] += change[: self._loss.n_penalized]
            self._dual_sum += lead
            self._number, self._change = number, change
            self._gap = self._gap if math.isnan(gap) else gap
        return self

    def round_result(self) -> tuple[np.ndarray, np.ndarray, float]:
        dtype = np.float32 if self._settings.is_single else np.float64
        return self._change.astype(dtype), self._dual_sum.astype(dtype), self._gap

    def end_epoch(self, answer: np.ndarray) -> Self:
        with self._loss.buffer_lock:
            self.loss = self._native.loss_at(answer.astype(np.float64, copy=False))
        return self


def sharded_sdca(
    objective: ShardedLikelihood, precision: Precision, seed: int
) -> Iterator[Iterate]:
    """Yield the result of each epoch, from weights of zero."""
    n_shards, n, l1, l2 = len(objective.losses), objective.n_penalized, objective.l1, objective.l2
    is_single = precision == "single"
    shards = objective.losses.map(_Shard, _Settings(l1, l2, seed, is_single, n_shards))
    (rates, overlaps), n_rounds = shards.sum(_Shard.describe)
    rates, shares = rates / n_shards, 1 / np.maximum(overlaps, 1)
    # What a weight's squared lead adds to the duality gap.
    gap_scales = np.append(np.full(n, l2), rates[n:] / 2)
    w = np.zeros(objective.n_weights, np.float32 if is_single else np.float64)
    numbers = count()
    while True:
        for number in islice(numbers, n_rounds // n_shards):
            shards = shards.map(_Shard.run_round, number, w)
            change, lead, gap = shards.sum(_Shard.round_result)
            answer = w + shares * change
            lead[:n] -= answer[:n]
            w = answer + shares * rates * lead
        answer[:n] -= np.clip(answer[:n], -l1 / (2 * l2), l1 / (2 * l2))
        weights = answer.astype(np.float64)
        shards = shards.map(_Shard.end_epoch, answer)
        value = shards.sum(attrgetter("loss")) + objective.penalty_at(weights)
        gap += float(np.einsum("i,i,i", gap_scales, lead, lead))
        yield Iterate(value, weights.copy, GAP_FACTOR * gap)
