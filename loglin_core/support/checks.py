"""Checks of parameters, each with a message that says what would be right."""

import math
from collections.abc import Iterable, Iterator
from numbers import Integral, Real

import numpy as np

from loglin_core.support.arrays import Floats, as_floats
from loglin_core.support.system import recent_usable_cores, usable_memory

MOST_THREADS = 1024
MOST_CELLS = 2**31  # numbers in one result or one table of weights: 16 GiB


def number(value: object, name: str, *, positive: bool = False, most: float = 1e100) -> float:
    """Require a finite number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, found {value!r}")
    if not (0 <= float(value) <= most) or (positive and value == 0):
        least = "above 0" if positive else "at least 0"
        raise ValueError(f"{name} must be {least} and at most {most:g}, found {value!r}")
    return float(value)


def count(value: object, name: str, least: int = 1, most: float = math.inf) -> int:
    """Require an integer within bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, found {value!r}")
    if not least <= int(value) <= most:
        bounds = f"at least {least}" if int(value) < least else f"at most {most}"
        raise ValueError(f"{name} must be {bounds}, found {value}")
    return int(value)


def choice(value: object, name: str, options: Iterable[str]) -> str:
    """Require one of a few strings."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, found {value!r}")
    return value


def flag(value: object, name: str) -> bool:
    """Require True or False."""
    if not isinstance(value, bool | np.bool_ | int):
        raise TypeError(f"{name} must be True or False, found {value!r}")
    return bool(value)


def cells(n: int, what: str) -> int:
    """Refuse a result that no machine in ordinary use could hold."""
    if n > MOST_CELLS:
        raise ValueError(f"{what} would take {n:,} numbers; the limit is {MOST_CELLS:,}")
    return n


def memory(n_bytes: float, what: str, advice: str) -> None:
    """Refuse at once a job that needs at least so many bytes, if this process cannot have them."""
    if n_bytes > 2**28 and n_bytes > (limit := usable_memory()):
        raise MemoryError(
            f"{what} needs at least {n_bytes / 1e9:.1f} GB, but this process can have only "
            f"{limit / 1e9:.1f} GB; {advice}"
        )


def threads(n_threads: object) -> int:
    """Resolve `n_threads`: None and -1 mean the cores that this process may use."""
    if type(n_threads) is int and 1 <= n_threads <= MOST_THREADS:  # quicker than the checks below
        return n_threads
    if n_threads is None or (isinstance(n_threads, Integral) and int(n_threads) == -1):
        return min(recent_usable_cores(), MOST_THREADS)
    return count(n_threads, "n_threads", 1, MOST_THREADS)


def generator(random_state: object) -> "np.random.Generator":
    """Resolve `random_state`: None, a seed, or one of numpy's generators."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(count(random_state, "random_state", 0))


def seed(random_state: object) -> int:
    """Draw a seed for a native random stream."""
    return int(generator(random_state).integers(2**63))


def weight_vector(values: object, name: str, n: int) -> Floats:
    """Require a model's n weights."""
    array = as_floats(values, name)
    if array.shape != (n,):
        raise ValueError(f"{name} must have shape ({n},), found {array.shape}")
    if not -1e150 <= array.min(initial=0) <= array.max(initial=0) <= 1e150:
        raise ValueError(f"{name} must be finite, and within ±1e150")
    return array


def sample_weights(weights: object, n: int) -> Floats:
    """Return one weight for each of n items; None means all 1."""
    if weights is None:
        return np.ones(n)
    array = as_floats(list(weights) if isinstance(weights, Iterator) else weights, "sample_weight")
    if array.ndim == 0:
        array = np.full(n, array)
    if array.shape != (n,):
        raise ValueError(f"sample_weight has shape {array.shape}, but there are {n} items")
    bad = np.flatnonzero(~((array >= 0) & (array <= 1e100)))
    if len(bad):
        raise ValueError(
            f"sample_weight of item {bad[0]} is {array[bad[0]]}; it must be finite and not negative"
        )
    if n and not array.any():
        raise ValueError("every sample_weight is zero, so there is nothing to learn from")
    return array
