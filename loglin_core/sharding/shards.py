"""Map and reduce over the shards of training data, so that one `fit` serves one machine or many."""

import copy
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar, TypeVarTuple

from loglin_core.support import checks

Shard = TypeVar("Shard", covariant=True)
Value = TypeVar("Value")
Arguments = TypeVarTuple("Arguments")


class Part(NamedTuple):
    """The arguments of `fit` for one shard."""

    X: object
    y: object
    sample_weight: object = None


def add(first: Any, second: Any) -> Any:
    """Add numbers and arrays, unite sets, and do so within tuples and dicts. None adds nothing."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(map(add, first, second))
    if isinstance(first, dict):
        return first | {key: add(first.get(key), value) for key, value in second.items()}
    return first | second if isinstance(first, set) else first + second


class Shards(Generic[Shard]):
    """A single shard, in this process. Functions must not change their arguments on a cluster."""

    remote = False

    def __init__(self, shard: Shard) -> None:
        self.only = shard

    def __len__(self) -> int:
        return 1

    def map(
        self, function: Callable[[Shard, *Arguments], Value], *arguments: *Arguments
    ) -> "Shards[Value]":
        """Return the shards ``function(shard, *arguments)``, each kept where it was computed."""
        return Shards(function(self.only, *arguments))

    def reduce(
        self,
        join: Callable[[Value, Value], Value],
        function: Callable[[Shard, *Arguments], Value],
        *arguments: *Arguments,
    ) -> Value:
        """Join ``function(shard, *arguments)`` over the shards, in their order."""
        return function(self.only, *arguments)

    def first(
        self, function: Callable[[Shard, *Arguments], Value], *arguments: *Arguments
    ) -> Value:
        """Return ``function(shard, *arguments)`` for the first shard alone."""
        return function(self.only, *arguments)

    def sum(self, function: Callable[[Shard, *Arguments], Value], *arguments: *Arguments) -> Value:
        """Add up ``function(shard, *arguments)`` over the shards, with `add`."""
        total: Value = self.reduce(add, function, *arguments)
        return total

    def threads(self, n_threads: int | None) -> int:
        """Resolve `n_threads` for the work on one shard."""
        return checks.threads(n_threads)

    def delegate(self, model: Any) -> Any:
        """Return a model whose methods can be mapped: on a cluster, its parameters alone."""
        if not self.remote:
            return model
        bare = copy.copy(model)
        vars(bare).clear()
        vars(bare).update(model.get_params(deep=False), n_threads=self.threads(model.n_threads))
        return bare
