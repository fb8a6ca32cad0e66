"""Stand-ins for other packages, which run on this package's engine."""

import importlib
import pkgutil
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from loglin_core.support import checks
from loglin_core.support.errors import warn

__all__ = ["hmmlearn", "install", "kenlm", "pycrfsuite", "sklearn_crfsuite"]

# Each stand-in, with the real package's compiled submodules, for which it stands as a whole.
_PACKAGES: dict[str, tuple[str, ...]] = {
    "pycrfsuite": ("_pycrfsuite",),
    "sklearn_crfsuite": (),
    "hmmlearn": (),
    "kenlm": (),
}
_BY_DEFAULT = ("pycrfsuite", "sklearn_crfsuite")


def install(*names: str) -> None:
    """Make ``import`` of some packages import their stand-ins.

    It holds for this process, for the packages' submodules and for pickles that name them. Call it
    before importing anything that uses them: a module that has the real package keeps it, and
    there is a warning if one may have.

    Parameters
    ----------
    *names : {"pycrfsuite", "sklearn_crfsuite", "hmmlearn", "kenlm"}
        By default the first two.
    """
    for name in [checks.choice(name, "a name", _PACKAGES) for name in names or _BY_DEFAULT]:
        package = _imported(name)
        if sys.modules.get(name) not in (None, package):
            warn(
                f"{name} is imported already, and the modules that imported it keep using it; "
                "call install() before importing them",
                UserWarning,
            )
        sys.modules[name] = package
        # Left to the import system, each submodule would be run again under its second name.
        for module in pkgutil.iter_modules(getattr(package, "__path__", [])):
            sys.modules[f"{name}.{module.name}"] = _imported(f"{name}.{module.name}")
        sys.modules.update({f"{name}.{alias}": package for alias in _PACKAGES[name]})


def _imported(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


if TYPE_CHECKING:
    from loglin_core.compat import hmmlearn, kenlm, pycrfsuite, sklearn_crfsuite
else:

    def __getattr__(name: str) -> ModuleType:
        if name in _PACKAGES:
            return _imported(name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
