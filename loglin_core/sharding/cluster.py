"""Shards on the workers of a Dask cluster.

Each shard is the result of a chain of tasks, so the scheduler builds it again if its worker dies.
Arguments travel inside tasks for that reason too: scattered data would be lost for good. They and
the results travel as pickles, which Dask does not search for keys, and whose arrays are aligned.
"""

import functools
import pickle
from collections.abc import Callable, Iterable
from itertools import accumulate, chain
from typing import Any, Generic, NamedTuple

import cloudpickle
import dask
import distributed
import numpy as np

from loglin_core.sharding.shards import Arguments, Part, Shard, Shards, Value
from loglin_core.support import checks
from loglin_core.support.arrays import is_sparse
from loglin_core.support.errors import counting_from
from loglin_core.support.sparse import checked_sparse

FAN_IN = 4  # results that one node of the tree joins
WORKER_TIMEOUT = 60  # seconds to wait for a first worker


class _Held(Generic[Value]):
    """A shard on its worker."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        # Dask cannot see compiled buffers. It moves what looks small, and spills what looks large.
        return 2**27


class _Location(NamedTuple):
    future: distributed.Future
    worker: str
    first: int  # the number of its first example in the whole bag


class Cluster(Shards[Shard]):
    """A shard on each of several workers."""

    remote = True

    def __init__(
        self, client: distributed.Client, locations: list[_Location], n_threads: int
    ) -> None:
        self._client, self._locations, self._n_threads = client, locations, n_threads

    def __len__(self) -> int:
        return len(self._locations)

    def map(
        self, function: Callable[[Shard, *Arguments], Value], *arguments: *Arguments
    ) -> "Shards[Value]":
        futures = self._on_each(_apply, function, arguments)
        locations = [p._replace(future=f) for p, f in zip(self._locations, futures, strict=True)]
        return Cluster(self._client, locations, self._n_threads)

    def reduce(
        self,
        join: Callable[[Value, Value], Value],
        function: Callable[[Shard, *Arguments], Value],
        *arguments: *Arguments,
    ) -> Value:
        level = self._on_each(_apply_and_send, function, arguments)
        while len(level) > FAN_IN:
            groups = (level[k : k + FAN_IN] for k in range(0, len(level), FAN_IN))
            level = [self._client.submit(_join, join, *group, pure=False) for group in groups]
        joined: Value = functools.reduce(join, map(pickle.loads, self._client.gather(level)))
        return joined

    def first(
        self, function: Callable[[Shard, *Arguments], Value], *arguments: *Arguments
    ) -> Value:
        alone: Cluster[Shard] = Cluster(self._client, self._locations[:1], self._n_threads)
        return alone.sum(function, *arguments)

    def threads(self, n_threads: int | None) -> int:
        return self._n_threads if n_threads in (None, -1) else checks.threads(n_threads)

    def _on_each(
        self, task: Callable[..., object], function: object, arguments: object
    ) -> list[distributed.Future]:
        call: object = _pickled((function, arguments))
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            if len(self) > FAN_IN:  # workers then fetch it from each other
                call = self._client.submit(bytes, call, pure=False)
            return [
                self._client.submit(task, future, call, first, pure=False, **_preferring(worker))
                for future, worker, first in self._locations
            ]


def spread(bag: Any, needs_y: bool) -> Shards[Part]:
    """Deal a bag's partitions out to the current client's workers, in contiguous runs."""
    try:
        client = distributed.get_client()
    except ValueError:
        raise ValueError(
            "fitting on a Dask bag needs a client; start one first, as with distributed.Client()"
        ) from None
    try:
        client.wait_for_workers(1, WORKER_TIMEOUT)
    except TimeoutError:
        raise OSError(f"the Dask cluster has had no worker for {WORKER_TIMEOUT} seconds") from None
    partitions = bag if isinstance(bag, list | tuple) else bag.to_delayed()
    threads = dict(sorted(client.nthreads().items()))
    runs = np.array_split(np.arange(len(partitions)), min(len(threads), len(partitions)))
    futures = []
    for worker, run in zip(threads, runs, strict=False):
        assigned = client.compute([partitions[k] for k in run], **_preferring(worker))
        futures.append(
            client.submit(_collect, needs_y, *assigned, pure=False, **_preferring(worker))
        )
    sizes = client.gather([client.submit(_size, future, pure=False) for future in futures])
    firsts = accumulate((n for n, _ in sizes), initial=0)
    locations = map(_Location, futures, threads, firsts)
    if not (
        used := [location for location, (_, holds) in zip(locations, sizes, strict=True) if holds]
    ):
        raise ValueError("there is nothing to train on: the bag is empty")
    return Cluster(client, used, min(threads.values()))


def _preferring(worker: str) -> dict[str, object]:
    return {"workers": [worker], "allow_other_workers": True}


def _pickled(value: object) -> bytes:
    return bytes(cloudpickle.dumps(value, protocol=4))


def _collect(needs_y: bool, *partitions: Iterable[object]) -> _Held[Part]:
    if len(partitions) == 1 and isinstance(partitions[0], Part):
        return _Held(partitions[0])
    pairs = [_pair(item, needs_y) for item in chain.from_iterable(partitions)]
    X, y = [x for x, _ in pairs], [label for _, label in pairs]
    labels = y if needs_y or any(label is not None for label in y) else None
    rows = [x for x, label in pairs if is_sparse(x) and not isinstance(label, list | np.ndarray)]
    if rows and len(rows) == len(X):
        from scipy.sparse import vstack

        rows = [checked_sparse(x.reshape((1, -1)) if x.ndim == 1 else x, "X") for x in rows]
        return _Held(Part(vstack(rows, "csr"), labels))
    return _Held(Part(X, labels))


def _pair(item: object, needs_y: bool) -> tuple[object, object]:
    if isinstance(item, tuple | list) and len(item) == 2:
        x, label = item
        if needs_y or (isinstance(item, tuple) and x is not None and not np.isscalar(x)):
            return x, label
    if needs_y:
        raise TypeError(f"the bag should hold (x, y) pairs, found {item!r:.60}")
    return item, None


def _size(held: _Held[Any]) -> tuple[int, bool]:
    """Return the number of examples, and whether any is more than an empty sequence."""
    X, y, _ = held.value
    if not isinstance(X, list):
        n = X.shape[0] if hasattr(X, "shape") else len(next(iter(X.values())))
        return n, n > 0
    blank = all(isinstance(each, list | tuple) and not each for each in chain(X, y or ()))
    return len(X), not blank


def _apply(held: _Held[object], call: bytes, first: int) -> _Held[object]:
    """Call a function on a shard. Errors name an example by its number in the whole bag."""
    function, arguments = pickle.loads(call)
    with counting_from(first):
        return _Held(function(held.value, *arguments))


def _apply_and_send(held: _Held[object], call: bytes, first: int) -> bytes:
    return _pickled(_apply(held, call, first).value)


def _join(join: Callable[[Value, Value], Value], *results: bytes) -> bytes:
    return _pickled(functools.reduce(join, map(pickle.loads, results)))
