"""The package's warnings and exception, and the error for a missing optional dependency."""

import contextlib
import inspect
import os
import re
import sys
import warnings
from collections.abc import Iterator

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ConvergenceWarning(UserWarning):
    """Training stopped short of the optimum, or there is no finite optimum."""


class InputWarning(UserWarning):
    """The input can be read, but is probably not what was meant."""


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""

    def __reduce__(self) -> tuple[object, ...]:
        return not_fitted, self.args


def not_fitted(message: str) -> NotFittedError:
    """Make the error; where scikit-learn is in use, it is that library's NotFittedError too."""
    sklearn = sys.modules.get("sklearn.exceptions")
    if sklearn is None:
        return NotFittedError(message)
    both: type[NotFittedError] = type(
        "NotFittedError", (NotFittedError, sklearn.NotFittedError), {}
    )
    return both(message)


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn, pointing at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextlib.contextmanager
def counting_from(first: int) -> Iterator[None]:
    """Let errors about a part of the data name an example by its number in the whole."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if first and type(error) in (ValueError, TypeError):
            pattern = r"^(sequence|item|pair|text) (\d+)"
            error.args = (re.sub(pattern, lambda m: f"{m[1]} {int(m[2]) + first}", str(error)),)
        raise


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
