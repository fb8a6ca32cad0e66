"""Stand-ins for python-crfsuite and sklearn-crfsuite, which run on this package's engine."""

import importlib
import pkgutil
import sys

from loglin_core.compat import pycrfsuite, sklearn_crfsuite
from loglin_core.support.errors import warn

__all__ = ["install", "pycrfsuite", "sklearn_crfsuite"]


def install() -> None:
    """Make ``import pycrfsuite`` and ``import sklearn_crfsuite`` import the stand-ins.

    It holds for this process, for the packages' submodules and for pickles that name them. Call it
    before importing anything that uses them: a module that has the real package keeps it, and
    there is a warning if one may have.
    """
    for package in (pycrfsuite, sklearn_crfsuite):
        name = package.__name__.rpartition(".")[2]
        if sys.modules.get(name) not in (None, package):
            warn(
                f"{name} is imported already, and the modules that imported it keep using it; "
                "call install() before importing them",
                UserWarning,
            )
        sys.modules[name] = package
        # Left to the import system, each submodule would be run again under its second name.
        for module in pkgutil.iter_modules(package.__path__):
            submodule = importlib.import_module(f"{package.__name__}.{module.name}")
            sys.modules[f"{name}.{module.name}"] = submodule
    sys.modules["pycrfsuite._pycrfsuite"] = pycrfsuite
