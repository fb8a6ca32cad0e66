"""Objects that can go into a model file."""

import importlib
from dataclasses import fields
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self, TypeGuard

import numpy as np

Record = dict[str, Any]
LAZY_MODULES: list[str] = []  # modules with more kinds, which may not be imported yet


class Storable(Protocol):
    """What a model file needs of a registered class: a `Stored` object or an estimator."""

    def to_record(self) -> Record:
        """Return what a model file holds of the object."""

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Build the object, and check it."""


_CLASSES: dict[str, type[Storable]] = {}  # by kind
_USER_CLASSES: dict[str, type[Storable]] = {}  # by name, for a user's classes that have no kind


def register(cls: type[Storable], kind: str | None) -> None:
    """Note the name that stands for a class in files. Subclasses inherit it."""
    if kind is not None:
        cls._kind = kind  # type: ignore[attr-defined]
        _CLASSES[kind] = cls
    elif not cls.__module__.startswith("loglin_core."):
        _USER_CLASSES[cls.__name__] = cls


class Stored:
    """A class that turns into a record of plain values, arrays and other Stored objects.

    `class Thing(Stored, kind="thing")` registers the name that stands for it in files. Both the
    name and the record are part of the file format.
    """

    def __init_subclass__(cls, kind: str | None = None, **options: object) -> None:
        super().__init_subclass__(**options)
        register(cls, kind)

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
        return {field.name: getattr(self, field.name) for field in fields(self)}


class StoredWithScores(StoredFields):
    """A state whose file also holds its table of scores, if that is large.

    The table follows from the fields, but processes that map the file can then share it.
    """

    @cached_property
    def score_table(self) -> np.ndarray:
        """The scores, which are finite or -inf."""
        raise NotImplementedError

    def __getstate__(self) -> Record:
        return self.to_compact_record()

    def to_compact_record(self) -> Record:
        """Return the fields alone."""
        return super().to_record()

    def to_record(self) -> Record:
        is_large = self.score_table.size > 2**16
        return super().to_record() | ({"score_table": self.score_table} if is_large else {})

    @staticmethod
    def fields_in(record: Record) -> Record:
        """Return a record without the table."""
        return {name: value for name, value in record.items() if name != "score_table"}

    def with_scores_in(self, record: Record, *shape: int) -> Self:
        """Check and adopt a record's table, if it has one."""
        if "score_table" in record:
            table = array_field(record, "score_table", np.float64, *shape)
            expect(table.max() <= 1e150, "scores")
            self.__dict__["score_table"] = table
        return self


def is_storable(thing: object) -> TypeGuard[Storable]:
    """Tell whether an object can go into a model file as a record."""
    return hasattr(thing, "to_record") and hasattr(thing, "from_record")


def kind_of(thing: object) -> str:
    """Return the name that stands for an object's class in files."""
    return getattr(type(thing), "_kind", type(thing).__name__)


def class_of(kind: str) -> type[Storable]:
    """Return the class that a name in a file stands for."""
    for module in LAZY_MODULES:
        if kind not in _CLASSES:
            importlib.import_module(module)
    if (cls := _CLASSES.get(kind) or _USER_CLASSES.get(kind)) is None:
        raise ValueError(
            f"it holds a {kind!r:.40}; import the module that defines it, or upgrade loglin-core"
        )
    return cls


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
