"""How a model file holds labels, states and names that are neither strings nor numbers.

Each is stored as the name of its type and a list of simpler values. Reading one calls only the
constructors in this module, so a file cannot make a program import or run anything.
"""

import datetime as dt
import enum
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from loglin_core.support.arrays import is_instance

STORABLE = (
    "strings, numbers, bytes, dates, times, durations, intervals, periods, UUIDs, paths, enum "
    "members, or tuples of those"
)
_Zone = str | dt.timedelta | None  # a name, or an offset from UTC


class _Type(NamedTuple):
    module: str
    name: str
    parts: Callable[..., list[object]]
    build: Callable[..., object] | None = None  # from the class and the parts; by default, a call


@dataclass(frozen=True, eq=False)
class Member:
    """Stands for an enum member whose class is not defined when a file is loaded, and equals it."""

    enum_name: str
    name: str | None
    bits: int | None  # the value of a flag

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, enum.Enum | Member):
            return NotImplemented
        return _member_parts(other)[:3] == [self.enum_name, self.name, self.bits]

    def __hash__(self) -> int:
        return hash(self.name)  # as an Enum does

    def __repr__(self) -> str:
        return f"<{self.enum_name.rpartition('.')[2]}.{self.name}>"


def _member_parts(member: enum.Enum | Member) -> list[object]:
    if isinstance(member, Member):
        return [member.enum_name, member.name, member.bits, None]
    bits = member.value if isinstance(member, enum.Flag) else None
    mixed_in = member.value if isinstance(member, str | int | float) else None
    return [type(member).__qualname__, member.name, bits, mixed_in]


def _member(enum_name: str, name: str | None, bits: int | None, mixed_in: object) -> object:
    """Return the member of the one class of that name that is defined, or something equal to it."""

    def classes(base: type[enum.Enum]) -> Iterator[type[enum.Enum]]:
        for subclass in base.__subclasses__():
            yield subclass
            yield from classes(subclass)

    found = {cls for cls in classes(enum.Enum) if cls.__qualname__ == enum_name}
    member = found.pop().__members__.get(name or "") if len(found) == 1 else None
    if member is not None and _member_parts(member) == [enum_name, name, bits, mixed_in]:
        return member
    return Member(enum_name, name, bits) if mixed_in is None else mixed_in


def _zone(moment: dt.datetime | dt.time) -> _Zone:
    """Return the name of a time's zone, or else its offset."""
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return name if isinstance(name, str) else moment.utcoffset()


def _tzinfo(zone: _Zone) -> dt.tzinfo | None:
    if isinstance(zone, str):
        from zoneinfo import ZoneInfo

        return dt.UTC if zone == "UTC" else ZoneInfo(zone)
    return None if zone is None else dt.timezone(zone)


def _clock_parts(moment: dt.datetime | dt.time) -> list[object]:
    return [moment.replace(tzinfo=None).isoformat(), _zone(moment), moment.fold]


def _clock(kind: type[dt.datetime | dt.time], text: str, zone: _Zone, fold: int) -> object:
    return kind.fromisoformat(text).replace(tzinfo=_tzinfo(zone), fold=fold)


def _timestamp(kind: type, utc: np.datetime64, zone: _Zone) -> object:
    return kind(utc) if zone is None else kind(utc, tz="UTC").tz_convert(_tzinfo(zone))


def _fraction(kind: type, numerator: int, denominator: int) -> object:
    return kind(numerator, denominator)  # one argument could be a string with a huge exponent


def _ticks(value: np.datetime64 | np.timedelta64) -> list[object]:
    return [int(value.astype(np.int64)), np.datetime_data(value.dtype)]


# The keys are part of the file format. A subclass stands before its base.
_TYPES = {
    "datetime64": _Type("numpy", "datetime64", _ticks),
    "timedelta64": _Type("numpy", "timedelta64", _ticks),
    "timestamp": _Type("pandas", "Timestamp", lambda t: [t.asm8, _zone(t)], _timestamp),
    "pandas-timedelta": _Type("pandas", "Timedelta", lambda t: [t.asm8]),
    "interval": _Type("pandas", "Interval", lambda i: [i.left, i.right, i.closed]),
    "period": _Type(
        "pandas",
        "Period",
        lambda p: [p.ordinal, p.freqstr],
        lambda kind, ordinal, frequency: kind(ordinal=ordinal, freq=frequency),
    ),
    "datetime": _Type("datetime", "datetime", _clock_parts, _clock),
    "time": _Type("datetime", "time", _clock_parts, _clock),
    "date": _Type("datetime", "date", lambda d: [d.year, d.month, d.day]),
    "timedelta": _Type("datetime", "timedelta", lambda t: [t.days, t.seconds, t.microseconds]),
    "decimal": _Type("decimal", "Decimal", lambda d: [str(d)]),
    "fraction": _Type("fractions", "Fraction", lambda f: [f.numerator, f.denominator], _fraction),
    "complex": _Type("builtins", "complex", lambda z: [z.real, z.imag]),
    "uuid": _Type("uuid", "UUID", lambda u: [u.hex]),
    "windows-path": _Type("pathlib", "PureWindowsPath", lambda p: [str(p)]),
    "posix-path": _Type("pathlib", "PurePosixPath", lambda p: [str(p)]),
}


def parts_of(value: object) -> tuple[str, list[object]] | None:
    """Return the name of a value's type and its parts, or None if it is of none of these types."""
    if isinstance(value, enum.Enum | Member):
        return "enum", _member_parts(value)
    for key, kind in _TYPES.items():
        if is_instance(value, kind.module, kind.name):
            return key, kind.parts(value)
    return None


def from_parts(key: str, parts: list[Any]) -> object:
    """Build the value that `parts_of` took apart."""
    if key == "enum":
        return _member(*parts)
    kind = _TYPES[key]
    try:
        cls = getattr(import_module(kind.module), kind.name)
    except ModuleNotFoundError:
        raise ValueError(f"it holds a {kind.name}; install {kind.module}") from None
    return kind.build(cls, *parts) if kind.build else cls(*parts)


def check_storable(values: Iterable[object], noun: str) -> None:
    """Refuse labels, states or names that a model file could not hold."""
    for value in values:
        if not _is_storable(value):
            raise TypeError(
                f"the {noun} {value!r:.60} could not be saved with the model; use {STORABLE}"
            )


def _is_storable(value: object) -> bool:
    if value is None or isinstance(value, str | int | float | bytes):
        return True
    if isinstance(value, tuple | frozenset):
        return all(map(_is_storable, value))
    if (found := parts_of(value)) is not None:
        return all(map(_is_storable, found[1]))
    item = value.item() if isinstance(value, np.generic) else value
    return type(item) is not type(value) and _is_storable(item)


def to_python(value: object) -> Any:
    """Convert a numpy scalar to a Python value, unless a date or duration would become a number."""
    if not isinstance(value, np.generic):
        return value
    item = float(value) if isinstance(value, np.floating) else value.item()  # a long double too
    if value.dtype.kind in "mM" and isinstance(item, int):
        is_fine = np.datetime_data(value.dtype.str)[0] in ("ns", "ps", "fs", "as")
        coarse = value.astype(f"{value.dtype.kind}8[us]") if is_fine else value
        return coarse.item() if is_fine and coarse == value else value
    return item
