"""Objects that can go into a model file."""

import importlib
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np

Record = dict[str, Any]
LAZY_MODULES: list[str] = []  # modules with more kinds, which may not be imported yet
_CLASSES: dict[str, type["Stored"]] = {}


class Stored:
    """A class that turns into a record of plain values, arrays and other Stored objects.

    `class Thing(Stored, kind="thing")` registers the name that stands for it in files. Both the
    name and the record are part of the file format.
    """

    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None, **options: object) -> None:
        super().__init_subclass__(**options)
        if kind is not None:
            cls._kind = kind
            _CLASSES[kind] = cls

    def to_record(self) -> Record:
        """Return what a model file holds of the object."""
        raise NotImplementedError

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Build the object, checking all that a kernel or a later call will rely on."""
        raise NotImplementedError


class StoredFields(Stored):
    """A dataclass whose record and pickle hold its fields, and nothing that it has cached."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __getstate__(self) -> Record:
        return self.to_record()

    def to_record(self) -> Record:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def kind_of(thing: Stored) -> str:
    """Return the name that stands for an object's class in files."""
    return thing._kind


def class_of(kind: str) -> type[Stored]:
    """Return the class that a name in a file stands for."""
    for module in LAZY_MODULES:
        if kind not in _CLASSES:
            importlib.import_module(module)
    if kind not in _CLASSES:
        raise ValueError(f"it holds a {kind!r:.40}; upgrade loglin-core")
    return _CLASSES[kind]


def expect(condition: object, what: str) -> None:
    """Refuse a record in which something does not hold."""
    if not condition:
        raise ValueError(f"inconsistent {what}")


def field(record: Record, name: str, kind: Any) -> Any:
    """Take a value of the given type from a record."""
    expect(isinstance(record[name], kind), name)
    return record[name]


def array_field(record: Record, name: str, dtype: type, *shape: int | None) -> Any:
    """Take an array of the given type and shape from a record; None matches any size."""
    array = field(record, name, np.ndarray)
    expect(array.dtype == dtype and array.ndim == len(shape), name)
    expect(all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)), name)
    return array
