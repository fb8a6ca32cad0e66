"""Parsed templates, and this package's template language: its parser and its presets."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Literal, NamedTuple

from loglin_core.features.regex import Regex, end_of_expression

# The strings that stand 1, 2, ... places before a sequence, and after it. The last repeats.
Padding = tuple[tuple[str, ...], tuple[str, ...]]
# A function with its argument; `TokenColumn.derived` lists them.
Step = tuple[str, int | str | tuple[int, int, int] | Padding | Regex | Callable[[str], str]]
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
MOST_FUNCTIONS = 16
NGRAM_PLACES = 12  # a word's character n-grams start at one of its first so many characters
_WHOLE = 2**31  # more characters than any word has
_COLUMN = re.compile(r"([^\s\[\]]+)\[([+-]?[0-9]{1,9})\]")
_FUNCTION = re.compile(r"\.(?:(match|test)\(|(\w+)(?:\(([^\s()]+)\))?)")
_SIZED = re.compile(r"(prefix|suffix|ngrams|longer)([1-9][0-9]{0,3})")
_SPACES = re.compile(r"\s*")
# The parameter of `Templates` in which each function finds what its argument names.
_LOOK_UPS = {"in": "lexicons", "unless": "lexicons", "cluster": "clusters", "vector": "vectors"}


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
    template: str, columns: Sequence[str], names: Mapping[str, Collection[str]]
) -> list[Pattern]:
    """Parse one template of our language. With n-grams it makes a pattern for each place.

    `names` lists the lexicons, the clusters and the vectors.
    """
    if (marker := template.strip()) in _MARKERS:
        return [Pattern((marker,), (), _MARKERS[marker])]
    if not marker:
        raise ValueError("a template is empty")
    try:
        parts = list(_parts(marker))
        choices = [_references(*part[1:], columns, names, len(parts)) for part in parts]
        if sum(len(references) > 1 for references in choices) > 1:
            raise ValueError("only one part of a conjunction may have n-grams")
    except ValueError as error:
        raise ValueError(f"template {template!r:.200}: {error}") from None
    for _, _, offset, _ in parts:
        checked_offset(offset, template)
    texts = (" ".join(part[0] for part in parts) + "=", *[" "] * (len(parts) - 1), "")
    return [Pattern(texts, references) for references in product(*choices)]


def written(column: str) -> str:
    """Return a column's name as a template has it, with underscores for spaces and brackets."""
    return re.sub(r"[\s\[\]]", "_", column)


def cluster_templates(word: str, name: str) -> list[str]:
    """Return the templates that one clustering of a column's words adds to a tagger's."""
    word = written(word)
    before, here, after = (f"{word}[{i}].cluster({name})" for i in (-1, 0, 1))
    lower = f"{word}[0].lower.cluster({name})"
    return [before, here, after, lower, f"{before} {here}", f"{here} {after}"]


def may_give_nothing(step: Step) -> bool:
    """Tell whether a function can leave a token without a value."""
    name, argument = step
    is_match = isinstance(argument, Regex) and argument.function == "match"
    return is_match or name in ("in", "unless", "cluster", "substring")


def checked_offset(offset: int, template: str) -> int:
    """Refuse an offset that no real template has."""
    if abs(offset) > FARTHEST:
        raise ValueError(f"template {template!r} reaches further than {FARTHEST} tokens")
    return offset


def _parts(template: str) -> Iterator[tuple[str, str, int, list[tuple[str, str | None]]]]:
    """Yield the text, column, offset and (function, argument) pairs of each part."""
    start = 0
    while start < len(template):
        functions: list[tuple[str, str | None]] = []
        at = column.end() if (column := _COLUMN.match(template, start)) else start
        while column and (call := _FUNCTION.match(template, at)):
            if len(functions) == MOST_FUNCTIONS:
                raise ValueError(
                    f"{column[0]} is followed by too many functions; the limit is {MOST_FUNCTIONS}"
                )
            at = call.end()
            if not call[1]:
                functions.append((call[2], call[3]))
            elif (end := end_of_expression(template, at)) >= 0:
                functions.append((call[1], template[at:end]))
                at = end + 1
            else:
                raise ValueError(f"no parenthesis closes the regular expression of .{call[1]}")
        spaces = _SPACES.match(template, at)
        if not column or not spaces or spaces.end() == at < len(template):
            raise ValueError(
                f"cannot read {template[start:].split()[0]!r:.100}; expected something like "
                f"'word[-1].lower', or one of {', '.join(_MARKERS)} alone"
            )
        yield template[start:at], column[1], int(column[2]), functions
        start = spaces.end()


def _references(
    column: str,
    offset: int,
    functions: list[tuple[str, str | None]],
    columns: Sequence[str],
    names: Mapping[str, Collection[str]],
    n_parts: int,
) -> list[Reference]:
    if column not in (columns := columns if column in columns else list(map(written, columns))):
        raise ValueError(f"there is no column {column!r}; `columns` names {', '.join(columns)}")
    choices = [_steps(name, argument, names) for name, argument in functions]
    if any(name == "vector" for name, _ in (functions if n_parts > 1 else functions[:-1])):
        raise ValueError("a vector must stand last, and alone")
    if (n_lists := sum(len(steps) > 1 for steps in choices)) + (
        n_lists and functions[-1][0] == "vector"
    ) > 1:
        raise ValueError("n-grams can have neither n-grams nor vectors")
    return [Reference((columns.index(column), steps), offset) for steps in product(*choices)]


def _steps(name: str, argument: str | None, names: Mapping[str, Collection[str]]) -> list[Step]:
    """Return the step of a function, or for n-grams one for each place."""
    if name in ("match", "test") and argument is not None:
        (regex := Regex(name, argument)).machine()
        return [("map", regex)]
    if name in _LOOK_UPS and argument:
        if argument not in names[_LOOK_UPS[name]]:
            raise ValueError(f"`{_LOOK_UPS[name]}` has no {argument!r}")
        return [(name, argument)]
    if name in ("lower", "shape") and not argument:
        return [(name, 0)]
    if (sized := _SIZED.fullmatch(name)) and not argument:
        name, n = sized[1], int(sized[2])
        if name == "ngrams":
            return [("substring", (first, n, first + n)) for first in range(NGRAM_PLACES)]
        return [("substring", (0, _WHOLE, n + 1)) if name == "longer" else (name, n)]
    raise ValueError(
        f"there is no function {name!r}; there are lower, shape, prefixN, suffixN, ngramsN, "
        "longerN, match(regex), test(regex), in(lexicon), unless(lexicon), cluster(name) and "
        "vector(name)"
    )
