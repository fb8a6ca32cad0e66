"""How threads share an estimator: each call works on the attributes as they were when it began."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from loglin_core.support.arguments import reword, with_suggestions

_PACKAGE = __name__.partition(".")[0] + "."
_new, _set = object.__new__, object.__setattr__


class Snapshotting:
    """An object whose public methods and properties run on a shallow copy of it, a snapshot.

    A method may therefore read the fitted state as often as it likes, while another thread
    replaces it. What the method assigns reaches the original too. Attributes that belong together
    must be changed by one call of `_assign`, and their values must never be changed in place.

    Methods that a subclass outside this package defines are left as they are.
    """

    _original: "Snapshotting | None" = None  # set in a snapshot

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Mixins are wrapped where they stand, so that the method resolution order still holds.
        for base in cls.__mro__:
            if base.__module__.startswith(_PACKAGE) and "_takes_snapshots" not in vars(base):
                _wrap_public_members(base)
        if finalize := getattr(cls, "__del__", None):  # the end of a snapshot must release nothing
            setattr(cls, "__del__", lambda self: self._original is None and finalize(self))  # noqa: B010

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if self._original is not None and name in vars(self):
            vars(self._original)[name] = value

    def __getstate__(self) -> dict[str, Any]:
        attributes = vars(self).copy()
        attributes.pop("_original", None)
        return attributes

    def _assign(self, **attributes: Any) -> None:
        """Set several attributes, so that no snapshot has some without the others."""
        vars(self).update(attributes)
        if self._original is not None:
            vars(self._original).update(attributes)


def _wrap_public_members(kind: type) -> None:
    for name, member in list(vars(kind).items()):
        if name == "__init__":
            setattr(kind, name, with_suggestions(member))
        elif name.startswith("_"):
            continue
        elif isinstance(member, FunctionType):
            setattr(kind, name, _on_snapshot(member))
        elif isinstance(member, property) and member.fget is not None:
            setter = member.fset and _on_snapshot(member.fset)
            setattr(kind, name, property(_on_snapshot(member.fget), setter, member.fdel))
    setattr(kind, "_takes_snapshots", True)  # noqa: B010


def _on_snapshot(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Snapshotting, /, *arguments: Any, **options: Any) -> Any:
        if self._original is not None:
            return method(self, *arguments, **options)
        snapshot, attributes = _new(type(self)), self.__dict__.copy()
        attributes["_original"] = self
        _set(snapshot, "__dict__", attributes)
        try:
            result = method(snapshot, *arguments, **options)
        except TypeError as error:
            reword(error, self, method, options)
            raise
        return self if result is snapshot else result

    return call
