"""Parsed templates, and this package's template language: its parser and its presets."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

# The strings that stand 1, 2, ... places before a sequence, and after it. The last repeats.
Padding = tuple[tuple[str, ...], tuple[str, ...]]
# A function with its argument; `TokenColumn.derived` lists them.
Step = tuple[str, int | str | Padding | Callable[[str], str]]
# A column's number, and the functions that are applied to it in turn.
View = tuple[int, tuple[Step, ...]]

_WINDOW = range(-2, 3)
PRESETS = {
    "words": (
        ["word"],
        [
            "bias",
            *(f"word[{i}].{function}" for function in ("lower", "shape") for i in _WINDOW),
            *(f"word[0].lower.{end}{n}" for end in ("prefix", "suffix") for n in range(1, 5)),
            "word[0]",
            *(f"word[{i}].lower word[{i + 1}].lower" for i in (-1, 0)),
            *(f"word[{i}].lower.suffix3" for i in (-1, 1)),
            "word[-1].shape word[0].shape word[1].shape",
        ],
    ),
    "chunking": (
        ["word", "pos"],
        [
            *(f"word[{i}]" for i in _WINDOW),
            *(f"word[{i}] word[{i + 1}]" for i in (-1, 0)),
            *(f"pos[{i}]" for i in _WINDOW),
            *(f"pos[{i}] pos[{i + 1}]" for i in range(-2, 2)),
            *(f"pos[{i}] pos[{i + 1}] pos[{i + 2}]" for i in range(-2, 1)),
            "first",
            "last",
        ],
    ),
}
FARTHEST = 10_000
_MARKERS = {"bias": "everywhere", "first": "first", "last": "last"}
_REFERENCE = re.compile(r"([^\s\[\]]+)\[([+-]?[0-9]{1,9})\]((?:\.\w+(?:\([^\s()]+\))?){0,16})")
_FUNCTION = re.compile(r"\.(\w+)(?:\(([^\s()]+)\))?")
_AFFIX = re.compile(r"(prefix|suffix)([1-9][0-9]{0,3})")


class Reference(NamedTuple):
    """A value that a template reads.

    The offset counts from the current token, from the first token of its sequence ("start"), or
    from the place after the last ("end"). Past either end there is a value only if the view pads.
    """

    view: View
    offset: int
    anchor: Literal["token", "start", "end"] = "token"


class Pattern(NamedTuple):
    """A parsed template. An attribute's name is the texts, with the references' values between."""

    texts: tuple[str, ...]
    references: tuple[Reference, ...] = ()
    where: str = "everywhere"  # or, without references, "first" or "last"
    unigram: bool = True  # whether its attributes have weights for labels
    bigram: bool = False  # and for pairs of a previous label and a label


def parse(
    template: str, columns: Sequence[str], lexicons: Collection[str], vectors: Collection[str]
) -> Pattern:
    """Parse one template of our language."""
    parts = template.split()
    if len(parts) == 1 and parts[0] in _MARKERS:
        return Pattern((parts[0],), (), _MARKERS[parts[0]])
    if not parts:
        raise ValueError("a template is empty")
    references = []
    for part in parts:
        match = _REFERENCE.fullmatch(part)
        if not match:
            raise ValueError(
                f"template {template!r}: cannot read {part!r}; expected something like "
                f"'word[-1].lower', or one of {', '.join(_MARKERS)} alone"
            )
        if match[1] not in columns:
            raise ValueError(
                f"template {template!r}: there is no column {match[1]!r}; "
                f"`columns` names {', '.join(columns)}"
            )
        steps = tuple(
            _step(template, f, x, lexicons, vectors) for f, x in _FUNCTION.findall(match[3])
        )
        if any(name == "vector" for name, _ in (steps if len(parts) > 1 else steps[:-1])):
            raise ValueError(f"template {template!r}: a vector must stand last, and alone")
        offset = checked_offset(int(match[2]), template)
        references.append(Reference((columns.index(match[1]), steps), offset))
    return Pattern((" ".join(parts) + "=", *[" "] * (len(parts) - 1), ""), tuple(references))


def checked_offset(offset: int, template: str) -> int:
    """Refuse an offset that no real template has."""
    if abs(offset) > FARTHEST:
        raise ValueError(f"template {template!r} reaches further than {FARTHEST} tokens")
    return offset


def _step(
    template: str, name: str, argument: str, lexicons: Collection[str], vectors: Collection[str]
) -> Step:
    if name in ("in", "vector") and argument:
        known, parameter = (lexicons, "lexicons") if name == "in" else (vectors, "vectors")
        if argument not in known:
            raise ValueError(f"template {template!r}: `{parameter}` has no {argument!r}")
        return name, argument
    if name in ("lower", "shape") and not argument:
        return name, 0
    if (affix := _AFFIX.fullmatch(name)) and not argument:
        return affix[1], int(affix[2])
    raise ValueError(
        f"template {template!r}: there is no function {name!r}; there are lower, shape, "
        "prefixN, suffixN, in(lexicon) and vector(name)"
    )
