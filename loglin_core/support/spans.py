"""Spans of characters in raw text."""

import zlib
from collections.abc import Iterable, Mapping
from itertools import pairwise
from numbers import Integral
from typing import NamedTuple

from loglin_core.support.columns import as_collection
from loglin_core.support.display import MOST_ROWS, html_text, rest_of

Labelled = tuple[int, int, str]


class Span(NamedTuple):
    """A stretch ``text[start:end]``, its label, and the probability of just this span."""

    start: int
    end: int
    label: str
    probability: float


class Spans(list[Span]):
    """The spans of one `text`. A notebook shows the text with its spans highlighted."""

    __slots__ = ("text",)
    text: str

    def _repr_html_(self) -> str:
        parts, done = [], 0
        for start, end, label, probability in self:
            style = f"background: hsl({zlib.crc32(label.encode()) % 360} 80% 85%); color: black"
            parts += [_html_lines(self.text[done:start])]
            parts += [f'<mark style="{style}" title="{probability:.3f}">']
            parts += [f"{_html_lines(self.text[start:end])}<sub>{html_text(label)}</sub></mark>"]
            done = end
        return (
            f'<p style="white-space: pre-wrap">{"".join(parts)}{_html_lines(self.text[done:])}</p>'
        )


class SpanLists(list[Spans]):
    """The spans of each of several texts."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return "".join(spans._repr_html_() for spans in self[:MOST_ROWS]) + rest_of(len(self))


def _html_lines(text: str) -> str:
    return "<br>".join(map(html_text, text.replace("\r\n", "\n").expandtabs().split("\n")))


def checked_spans(spans: object, text: str) -> list[Labelled]:
    """Return a text's spans in order, and once each. They must lie in it, and not overlap."""
    found = sorted({_checked(span, text) for span in as_collection(spans, "spans")})
    for first, second in pairwise(found):
        if second[0] < first[1]:
            raise ValueError(
                f"the span {second} overlaps {first}, at {text[first[0] : second[1]]!r:.60}; a "
                "character can lie in only one"
            )
    return found


def is_span(item: object) -> bool:
    """Tell a span from a token's label."""
    if isinstance(item, tuple | list):
        return len(item) > 2 and isinstance(item[0], Integral) and isinstance(item[1], Integral)
    return isinstance(item, Mapping)


def parts_of_span(span: object) -> Labelled:
    """Return the start, end and label of a tuple, or of a dict with those keys."""
    if isinstance(span, Mapping):
        span = [span.get(key) for key in ("start", "end", "label")]
    start, end, label, *_ = (*span, None, None, None) if isinstance(span, Iterable) else [None] * 3
    if not (isinstance(start, Integral) and isinstance(end, Integral) and isinstance(label, str)):
        raise TypeError(
            f"a span must be (start, end, label): two integers and a string; found {span!r:.60}"
        )
    return int(start), int(end), str(label)


def _checked(span: object, text: str) -> Labelled:
    start, end, label = parts_of_span(span)
    if not 0 <= start < end <= len(text) or not label:
        cause = "has no label" if not label else "is empty" if start == end else "lies outside"
        raise ValueError(
            f"the span {(start, end, label)!r:.60} {cause}; its text has {len(text)} characters"
        )
    return start, end, label


def spans_of_texts(texts: list[str], spans: object) -> list[list[Labelled]]:
    """Check the spans of each text."""
    lists, checked = list(as_collection(spans, "lists of spans")), list[list[Labelled]]()
    if len(lists) != len(texts):
        raise ValueError(f"there are {len(texts)} texts, but {len(lists)} lists of spans")
    try:
        checked.extend(map(checked_spans, lists, texts))
    except (TypeError, ValueError) as error:
        raise type(error)(f"item {len(checked)}: {error}") from None
    return checked
