"""Files of JSON objects: one a line, or all in one list."""

import json
from collections.abc import Iterator
from itertools import chain

from loglin_core.support.lines import Source, numbered_lines, problem
from loglin_core.support.regex import deferred
from loglin_core.support.stored import Record

_OPENS_LIST = deferred(r"\[\s*([]{]|$)")
_BETWEEN = deferred(r"[\s,]*")
# JSON allows these as they are, but they steer a terminal or end a line, or UTF-8 cannot hold them.
_UNSAFE = deferred("[\x7f-\x9f\u2028\u2029\ufeff\ud800-\udfff]")


def json_records(source: Source, encoding: str) -> Iterator[tuple[int, Record]]:
    """Yield each object, after the line on which it starts. Only a list is read whole."""
    lines = numbered_lines(source, encoding)
    for number, text in lines:
        if not (stripped := text.strip()):
            continue
        if _OPENS_LIST.match(stripped) or stripped == "{":
            yield from _spread(source, number, "\n".join(chain([text], (t for _, t in lines))))
        else:
            record, end = _decoded(source, number, stripped, 0)
            if stripped[end:].strip(" ,"):
                raise problem(source, number, "expected one JSON object a line")
            yield number, record


def json_line(record: object) -> str:
    """Write an object on one line."""
    text = json.dumps(record, ensure_ascii=False, default=str)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def _spread(source: Source, first: int, text: str) -> Iterator[tuple[int, Record]]:
    """Read objects that may take many lines each, and may stand in a list."""
    text, at, number = text.strip(), 0, first
    if text[0] == "[":
        if text[-1] != "]":
            cause = (
                "expected a list of JSON objects, but it does not end; the file may be cut short"
            )
            raise problem(source, first + text.count("\n"), cause)
        text = text[1:-1]
    while (start := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        number += text.count("\n", at, start)
        record, at = _decoded(source, first, text, start)
        yield number, record
        number += text.count("\n", start, at)


def _decoded(source: Source, first: int, text: str, start: int) -> tuple[Record, int]:
    try:
        record, end = json.JSONDecoder(strict=False).raw_decode(text, start)
    except json.JSONDecodeError as error:
        cause = f"this is not JSON ({error.msg.lower()}): {text[error.pos : error.pos + 40]!r}"
        raise problem(source, first + error.lineno - 1, cause) from None
    except (RecursionError, ValueError):
        record, end = "one that is nested too deeply, or has too long a number", start
    if not isinstance(record, dict):
        cause = f"expected a JSON object, found {record!r:.60}"
        raise problem(source, first + text.count("\n", 0, start), cause)
    return record, end
