"""Users' text on its way to a terminal, to a line of output, or to a spreadsheet."""

import re

from loglin_core.support.regex import deferred

# Control characters other than the tab and the line ends, and what UTF-8 cannot hold.
_CONTROLS = "\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufeff\ud800-\udfff"
_BIDI_OVERRIDES = "\u202a-\u202e\u2066-\u2069"
_CONTROL = deferred(f"[{_CONTROLS}]")
_UNPRINTABLE = deferred(f"[\t\n\r{_CONTROLS}{_BIDI_OVERRIDES}]")
_ESCAPE = deferred(r"<U\+([0-9A-F]{4})>")
_STARTS_ESCAPE = r"<(?=U\+[0-9A-F]{4}>)"
_UNSAFE_IN_QUOTES = deferred(f"[{_CONTROLS}]|{_STARTS_ESCAPE}")
_UNSAFE_IN_LINE = deferred(f"[\t\n\r{_CONTROLS}]|{_STARTS_ESCAPE}")
_STRUCTURAL = deferred(rf'[\s<"#,;|{_CONTROLS}]')


def printable(value: object) -> str:
    """Write a name for people, so that it cannot break a line or steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], str(value))


def escape(characters: str) -> str:
    """Write every character in the notation ``<U+0009>``."""
    return "".join(f"<U+{ord(character):04X}>" for character in characters)


def escaped(value: object, quoted: bool = False) -> str:
    """Write a cell so that `unescaped` restores it. In quotes, tabs and line ends can stay."""
    pattern = _UNSAFE_IN_QUOTES if quoted else _UNSAFE_IN_LINE
    return pattern.sub(lambda found: escape(found[0]), str(value))


def without_controls(text: str) -> str:
    """Escape what would steer a terminal, in text that is already laid out in lines."""
    return _CONTROL.sub(lambda found: escape(found[0]), text)


def unescaped(cell: str) -> str:
    """Restore the characters that the writers escape. Others in this notation stay as text."""

    def restored(found: re.Match[str]) -> str:
        character = chr(int(found[1], 16))
        return character if _STRUCTURAL.match(character) else found[0]

    return _ESCAPE.sub(restored, cell) if "<U+" in cell else cell
