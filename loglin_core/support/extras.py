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
            f'this needs {error.name}; in your loglin-core clone, run: pip install -e ".[{extra}]"',
            name=error.name,
        ) from error
