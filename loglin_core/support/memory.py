"""The `memory` parameter: a budget, beyond which large arrays go to temporary files."""

import contextlib
import re
from collections.abc import Iterator
from numbers import Real

from loglin_core._native import engine, features, ngrams
from loglin_core._native.memory import ALLOCATOR, RELEASER, Budget

Memory = int | str | None


def budget_bytes(memory: object) -> int | None:
    """Check the parameter, and return it in bytes."""
    if memory is None:
        return None
    size = 0.0
    if isinstance(memory, str):
        if found := re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([KMGT])(I?))?B?\s*", memory.upper()):
            size = float(found[1]) * (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " ")
    elif isinstance(memory, Real) and not isinstance(memory, bool):
        size = float(memory)
    if not 1 <= size < 2**60:
        raise ValueError(
            f"memory must be a number of bytes, or a size such as '500MB'; found {memory!r:.60}"
        )
    return int(size)


@contextlib.contextmanager
def within(memory: object) -> Iterator[None]:
    """Keep this thread's large arrays within a budget; src/memory/budget.hpp says how."""
    if (n_bytes := budget_bytes(memory)) is None:
        yield
        return
    import tempfile

    features.use_allocator(RELEASER)  # it frees the vocabularies that n-grams have grown
    engine.use_allocator(ALLOCATOR)
    ngrams.use_allocator(ALLOCATOR)
    with Budget(n_bytes, tempfile.gettempdir()):
        yield
