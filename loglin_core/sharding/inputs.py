"""Turns the arguments of `fit` into shards."""

from collections.abc import Callable
from operator import attrgetter

from loglin_core.features.encoder import Encoder
from loglin_core.sharding.shards import Part, Shards, Value
from loglin_core.support.arrays import is_instance
from loglin_core.support.errors import needs


def is_distributed(X: object) -> bool:
    """Tell whether X is a Dask bag or a list of its partitions, without importing Dask."""
    first = X[0] if isinstance(X, list | tuple) and X else None
    return (
        is_instance(X, "dask.bag", "Bag")
        or is_instance(first, "dask.delayed", "Delayed")
        or is_instance(first, "distributed", "Future")
    )


def shards_of(
    X: object, y: object, sample_weight: object = None, needs_y: bool = True
) -> Shards[Part]:
    """Return one shard, or for a bag one on each worker. Without `needs_y`, x may stand alone."""
    if not is_distributed(X):
        return Shards(Part(X, y, sample_weight))
    if y is not None or sample_weight is not None:
        raise ValueError(
            "a Dask bag holds (x, y) pairs, so fit takes no y or sample_weight with it"
        )
    with needs("dask"):
        from loglin_core.sharding.cluster import spread
    return spread(X, needs_y)


def refuse_distributed(X: object, what: str) -> None:
    """Refuse a bag where it cannot be used."""
    if is_distributed(X):
        raise ValueError(f"{what} runs on one machine only; pass the data itself, not a Dask bag")


def read_alike(
    parts: Shards[Part], read: Callable[..., Value], encoder: Encoder | None, grow: bool
) -> tuple[Encoder, Shards[Value]]:
    """Map ``read(part, encoder, grow)``, whose results have an `encoder`, under one numbering."""
    examples = parts.map(read, encoder, grow)
    if encoder is not None and not grow:
        return encoder, examples
    joined: Encoder = examples.reduce(_joined, attrgetter("encoder"))
    return joined, examples if len(parts) == 1 else parts.map(read, joined, False)


def _joined(first: Encoder, second: Encoder) -> Encoder:
    if type(first) is not type(second):
        raise TypeError("the partitions hold different kinds of items, such as arrays and dicts")
    first.absorb(second)
    return first
