"""Users' text on its way to a terminal."""

from typing import Any


def printable(value: Any) -> str:
    """Write a name so that it cannot break a line or steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
