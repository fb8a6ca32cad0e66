"""Optional dependencies."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that a missing one names its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'this needs {error.name}; install it with: pip install "loglin-core[{extra}]"',
            name=error.name,
        ) from error
