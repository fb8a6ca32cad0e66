"""Objects that can go into a model file."""

import importlib
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np

Record = dict[str, Any]


class Stored:
    """A class that turns into a record of plain values, arrays and other Stored objects.

    `class Thing(Stored, kind="thing")` registers the name that stands for it in files. Both the
    name and the record are part of the file format.
    """

    _kinds: ClassVar[dict[str, type["Stored"]]] = {}
    _kind: ClassVar[str]
    _elsewhere: ClassVar[list[str]] = []  # modules with more kinds, which may not be imported yet

    def __init_subclass__(cls, kind: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if kind is not None:
            cls._kind = kind
            Stored._kinds[kind] = cls

    @staticmethod
    def _of_kind(kind: Any) -> type["Stored"]:
        for module in Stored._elsewhere:
            if kind not in Stored._kinds:
                importlib.import_module(module)
        if kind not in Stored._kinds:
            raise ValueError(f"it holds a {kind!r:.40}; upgrade loglin-core")
        return Stored._kinds[kind]

    def _to_record(self) -> Record:
        raise NotImplementedError

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        """Build the object, checking all that a kernel or a later call will rely on."""
        raise NotImplementedError


class StoredFields(Stored):
    """A dataclass whose record and pickle hold its fields, and nothing that it has cached."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __getstate__(self) -> Record:
        return self._to_record()

    def _to_record(self) -> Record:
        return {each.name: getattr(self, each.name) for each in fields(self)}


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
