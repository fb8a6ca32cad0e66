"""Weighted grammars in NLTK's notation: ``NP -> Det N [0.7] | 'dogs' [0.3]``."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

_ARROW = re.compile(r"->|→")
_TOKEN = re.compile(
    r"""(?P<word>"[^"]*"|'[^']*')|\[(?P<weight>[^][]*)\]|(?P<bar>\|)|(?P<comment>\#.*)"""
    r"""|(?P<name>[^][\s'"|]+)|(?P<other>\S)"""
)
_WEIGHT = re.compile(r"(\d++[.,]?\d*+|[.,]\d+)([eE][-+]?\d+)?")


class Name(NamedTuple):
    """A nonterminal, or a word."""

    text: str
    is_word: bool


class Production(NamedTuple):
    """One alternative of a rule."""

    parent: str
    children: list[Name]
    weight: float


def is_name(text: str) -> bool:
    """Tell whether NLTK reads a text as one nonterminal."""
    return re.fullmatch(r"[\w/][\w/^<>-]*", text) is not None and "->" not in text


def parse(text: str) -> tuple[str, list[Production]]:
    """Return the start symbol (the first parent, unless ``%start`` names it) and the rules."""
    if not isinstance(text, str):
        raise TypeError(f"expected the text of a grammar, found {text!r:.60}")
    start, productions, seen = None, list[Production](), set[tuple[str, tuple[Name, ...]]]()
    for number, line in _joined_lines(text):
        if directive := re.fullmatch(r"%\s*start\s+(\S+)", line, re.IGNORECASE):
            start = directive[1]
            continue
        try:
            for each in _alternatives(line, productions[-1].parent if productions else ""):
                if (key := (each.parent, tuple(each.children))) in seen:
                    raise ValueError(f"a rule of {each.parent} is given twice")
                seen.add(key)
                productions.append(each)
        except ValueError as error:
            raise ValueError(f"line {number} of the grammar: {error}") from None
    if not productions:
        raise ValueError("the grammar has no rules")
    if start and all(each.parent != start for each in productions):
        raise ValueError(f"the start symbol {start} has no rules")
    return start or productions[0].parent, productions


def write(productions: Iterable[Production]) -> str:
    """Return a line for each production. NLTK reads no exponents, so weights have none."""
    return "".join(
        f"{parent} -> {' '.join(map(_written, children))} "
        f"[{np.format_float_positional(weight, trim='0')}]\n"
        for parent, children, weight in productions
    )


def _written(name: Name) -> str:
    if not name.is_word:
        return name.text
    quote = '"' if "'" in name.text else "'"
    if quote in name.text or not re.fullmatch(r"[^\r\n]+", name.text):
        raise ValueError(f"NLTK's notation cannot hold the word {name.text!r:.60}; use save")
    return quote + name.text + quote


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that say something. One that ends in a backslash goes on in the next."""
    held: list[str] = []
    for number, raw in enumerate(re.split(r"\r\n?|\n", text.lstrip("\ufeff") + "\n"), 1):
        line = raw.strip()
        if line.endswith("\\") and not line.startswith("#"):
            held.append(line[:-1])
        elif held or (line and not line.startswith("#")):
            yield number - len(held), " ".join([*held, line])
            held = []


def _alternatives(line: str, parent: str) -> Iterator[Production]:
    if line.startswith("|") and parent:
        rest = line[1:]
    else:
        left, rest = [*_ARROW.split(line, 1), ""][:2]
        if not _ARROW.search(line) or not re.fullmatch(r"""[^][\s'"|]+""", parent := left.strip()):
            raise ValueError(f"expected a rule such as S -> NP VP [1.0], found {line!r:.60}")
    children, weight = list[Name](), None
    tokens = [(match.lastgroup, match[match.lastindex or 0]) for match in _TOKEN.finditer(rest)]
    for kind, token in [*tokens, ("bar", "|")]:
        if kind == "bar":
            if not children:
                raise ValueError(f"a rule of {parent} is empty, which is not supported")
            if weight is None:
                raise ValueError(f"a rule of {parent} has no probability; add one such as [0.5]")
            yield Production(parent, children, weight)
            children, weight = [], None
        elif kind == "comment":
            continue
        elif kind == "other" or weight is not None or (kind == "name" and _ARROW.search(token)):
            raise ValueError(
                f"did not expect {token!r:.40}; is a quote, a | or a line end missing?"
            )
        elif kind == "weight":
            if not _WEIGHT.fullmatch(token.strip()) or float(token.replace(",", ".")) > 1e100:
                raise ValueError(f"[{token:.40}] is not a probability")
            weight = float(token.replace(",", "."))
        elif kind == "name" or token[1:-1]:
            children.append(Name(token[1:-1] if kind == "word" else token, kind == "word"))
        else:
            raise ValueError(f"a rule of {parent} has an empty word, which is not supported")
