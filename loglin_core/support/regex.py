"""Regular expressions that cost nothing at import."""

import re
from typing import cast


class _Deferred:
    def __init__(self, pattern: str, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> object:
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)  # so that later calls go straight to the compiled pattern
        return value


def deferred(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Return a pattern that is compiled when it is first used."""
    return cast(re.Pattern[str], _Deferred(pattern, flags))
