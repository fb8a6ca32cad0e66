"""Pictures of a tree, as text and as SVG."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape

from loglin_core.support.text import printable

Event = tuple[str] | str | None  # (label,) where a node opens, a word, or None where a node closes
_GAP = 2
_MAX_CELLS = 10**8


@dataclass
class _Box:
    text: str
    depth: int
    left: int  # the first column that it and the nodes below it may use
    is_word: bool = False
    centre: int = 0
    shift: int = 0  # how far the nodes below it move right, to stay under a long label
    children: list["_Box"] = field(default_factory=list)

    @property
    def width(self) -> int:
        wide = sum(unicodedata.east_asian_width(c) in "WF" for c in self.text)
        return max(len(self.text) + wide - sum(map(bool, map(unicodedata.combining, self.text))), 1)

    @property
    def start(self) -> int:
        return self.centre - (self.width - 1) // 2


def _lay_out(events: Iterable[Event]) -> tuple[list[_Box], int]:
    """Return the boxes, parents first, and the width of the whole."""
    boxes, stack, free = list[_Box](), list[_Box](), 0
    for event in events:
        if event is not None:
            is_word = isinstance(event, str)
            boxes.append(_Box(printable(event if is_word else event[0]), len(stack), free, is_word))
            if stack:
                stack[-1].children.append(boxes[-1])
            stack.append(boxes[-1])
        if not isinstance(event, tuple):
            box = stack.pop()
            below = box.children
            box.centre = (below[0].centre + below[-1].centre) // 2 if below else box.left
            box.shift = max(box.left - box.start, 0)
            box.centre += box.shift
            free = max(free + box.shift, box.start + box.width + _GAP)
    for box in boxes:
        for child in box.children:
            child.centre += box.shift
            child.shift += box.shift
    return boxes, free - _GAP


def as_text(events: Iterable[Event]) -> str:
    """Draw with box-drawing characters."""
    boxes, width = _lay_out(events)
    height = 2 * max(box.depth for box in boxes) + 1
    if width * height > _MAX_CELLS:
        raise ValueError("this tree is too large to draw; print it instead")
    lines, ends = [list[str]() for _ in range(height)], [0] * height

    def put(row: int, column: int, text: str, size: int) -> None:
        lines[row].append(" " * (column - ends[row]) + text)
        ends[row] = column + size

    for box in boxes:
        put(2 * box.depth, box.start, box.text, box.width)
        if not box.children:
            continue
        first, last = box.children[0].centre, box.children[-1].centre
        bar = ["─"] * (last - first + 1)
        for child in box.children:
            bar[child.centre - first] = "┬"
        bar[box.centre - first] = "┼" if bar[box.centre - first] == "┬" else "┴"
        bar[0], bar[-1] = ("│", "│") if first == last else ("┌", "┐")
        put(2 * box.depth + 1, first, "".join(bar), len(bar))
    return "\n".join(map("".join, lines))


def as_svg(events: Iterable[Event]) -> str:
    """Draw for a notebook, on a white background."""
    boxes, width = _lay_out(events)
    column, row = 8, 40
    size = f'width="{column * (width + 3)}" height="{row * max(box.depth for box in boxes) + 30}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="13" '
        f'text-anchor="middle"><rect {size} fill="white"/>'
    ]
    for box in boxes:
        x, y = column * (box.centre + 2), row * box.depth + 18
        colour = "#1a5fb4" if box.is_word else "black"
        parts.append(f'<text x="{x}" y="{y}" fill="{colour}">{escape(box.text)}</text>')
        parts += [
            f'<path d="M{x} {y + 5}L{column * (child.centre + 2)} {y + row - 14}" stroke="gray"/>'
            for child in box.children
        ]
    return "".join(parts) + "</svg>"
