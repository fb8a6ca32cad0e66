"""Shards on the workers of a Dask cluster.

Each shard is the result of a chain of tasks, so the scheduler builds it again if its worker dies.
Arguments travel inside tasks for that reason too: scattered data would be lost for good. They and
the results travel as pickles, which Dask does not search for keys, and whose arrays are aligned.
"""

import functools
import pickle
import re
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import cloudpickle
import dask
import distributed
import numpy as np

from loglin_core.sharding.shards import Part, Shard, Shards, Value
from loglin_core.support import checks
from loglin_core.support.arrays import is_sparse
from loglin_core.support.sparse import checked_sparse

FAN_IN = 4  # results that one node of the tree joins
PATIENCE = 60  # seconds to wait for a first worker
_PLACE = re.compile(r"^(sequence|item|pair) (\d+)")


class _Kept:
    """A shard on its worker."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        # Dask cannot see compiled buffers. It moves what looks small, and spills what looks large.
        return 2**27


class _Place(NamedTuple):
    future: Any
    worker: str
    first: int  # the number of its first example in the whole bag


class Cluster(Shards[Shard]):
    """A shard on each of several workers."""

    remote = True

    def __init__(self, client: Any, places: list[_Place], n_threads: int) -> None:
        self._client, self._places, self._n_threads = client, places, n_threads

    def __len__(self) -> int:
        return len(self._places)

    def map(self, function: Callable[..., Value], *arguments: Any) -> "Shards[Value]":
        futures = self._on_each(_keep, function, arguments)
        places = [p._replace(future=f) for p, f in zip(self._places, futures, strict=True)]
        return Cluster(self._client, places, self._n_threads)

    def reduce(
        self, join: Callable[[Value, Value], Value], function: Callable[..., Value], *arguments: Any
    ) -> Value:
        level = self._on_each(_answer, function, arguments)
        while len(level) > FAN_IN:
            groups = (level[k : k + FAN_IN] for k in range(0, len(level), FAN_IN))
            level = [self._client.submit(_join, join, *group, pure=False) for group in groups]
        joined: Value = functools.reduce(join, map(pickle.loads, self._client.gather(level)))
        return joined

    def first(self, function: Callable[..., Value], *arguments: Any) -> Value:
        alone: Cluster[Shard] = Cluster(self._client, self._places[:1], self._n_threads)
        return alone.sum(function, *arguments)

    def threads(self, n_threads: Any) -> int:
        return self._n_threads if n_threads in (None, -1) else checks.threads(n_threads)

    def _on_each(self, task: Callable[..., Any], function: Any, arguments: Any) -> list[Any]:
        call = _pickled((function, arguments))
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            if len(self) > FAN_IN:  # workers then fetch it from each other
                call = self._client.submit(bytes, call, pure=False)
            return [
                self._client.submit(task, future, call, first, pure=False, **_preferring(worker))
                for future, worker, first in self._places
            ]


def spread(bag: Any, needs_y: bool) -> Shards[Part]:
    """Give each worker of the current client a run of the bag's partitions."""
    try:
        client = distributed.get_client()
    except ValueError:
        raise ValueError(
            "fitting on a Dask bag needs a client; start one first, as with distributed.Client()"
        ) from None
    try:
        client.wait_for_workers(1, PATIENCE)
    except TimeoutError:
        raise OSError(f"the Dask cluster has had no worker for {PATIENCE} seconds") from None
    partitions = bag if isinstance(bag, list | tuple) else bag.to_delayed()
    threads = dict(sorted(client.nthreads().items()))
    runs = np.array_split(np.arange(len(partitions)), min(len(threads), len(partitions)))
    futures = []
    for worker, run in zip(threads, runs, strict=False):
        own = client.compute([partitions[k] for k in run], **_preferring(worker))
        futures.append(client.submit(_gather, needs_y, *own, pure=False, **_preferring(worker)))
    sizes = client.gather([client.submit(_size, future, pure=False) for future in futures])
    firsts = accumulate((n for n, _ in sizes), initial=0)
    places = map(_Place, futures, threads, firsts)
    if not (used := [place for place, (_, holds) in zip(places, sizes, strict=True) if holds]):
        raise ValueError("there is nothing to train on: the bag is empty")
    return Cluster(client, used, min(threads.values()))


def _preferring(worker: str) -> dict[str, Any]:
    return {"workers": [worker], "allow_other_workers": True}


def _pickled(value: Any) -> bytes:
    return bytes(cloudpickle.dumps(value, protocol=4))


def _gather(needs_y: bool, *partitions: Any) -> _Kept:
    if len(partitions) == 1 and isinstance(partitions[0], Part):
        return _Kept(partitions[0])
    pairs = [_pair(item, needs_y) for item in chain.from_iterable(partitions)]
    X: Any = [x for x, _ in pairs]
    y = [label for _, label in pairs]
    if X and all(is_sparse(x) and not isinstance(label, list | np.ndarray) for x, label in pairs):
        from scipy.sparse import vstack

        X = vstack([checked_sparse(x.reshape(1, -1) if x.ndim == 1 else x, "X") for x in X], "csr")
    return _Kept(Part(X, y if needs_y or any(label is not None for label in y) else None))


def _pair(item: Any, needs_y: bool) -> Sequence[Any]:
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    if needs_y and not is_pair:
        raise TypeError(f"the bag should hold (x, y) pairs, found {item!r:.60}")
    is_pair = (
        is_pair and isinstance(item, tuple) and item[0] is not None and not np.isscalar(item[0])
    )
    return item if needs_y or is_pair else (item, None)


def _size(kept: _Kept) -> tuple[int, bool]:
    """Return the number of examples, and whether any is more than an empty sequence."""
    X, y, _ = kept.value
    if not isinstance(X, list):
        n = X.shape[0] if hasattr(X, "shape") else len(next(iter(X.values())))
        return n, n > 0
    blank = all(isinstance(each, list | tuple) and not each for each in chain(X, y or ()))
    return len(X), not blank


def _keep(kept: _Kept, call: bytes, first: int) -> _Kept:
    function, arguments = pickle.loads(call)
    try:
        return _Kept(function(kept.value, *arguments))
    except (ValueError, TypeError) as error:
        if type(error) in (ValueError, TypeError):
            error.args = (_PLACE.sub(lambda m: f"{m[1]} {int(m[2]) + first}", str(error)),)
        raise


def _answer(kept: _Kept, call: bytes, first: int) -> bytes:
    return _pickled(_keep(kept, call, first).value)


def _join(join: Callable[[Any, Any], Any], *results: bytes) -> bytes:
    return _pickled(functools.reduce(join, map(pickle.loads, results)))
