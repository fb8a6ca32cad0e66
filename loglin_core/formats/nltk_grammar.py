"""Weighted grammars in NLTK's notation: ``NP -> Det N [0.7] | 'dogs' [0.3]``.

That notation allows few characters in a name, and has no intermediate symbols. So a treebank's
grammar is written with coded names, under a comment that says so:

    NP^S  is an NP below an S;   NP<JJ-NN>  is the rest of an NP;   PRP/24/  is PRP$
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from loglin_core.features.symbols import SymbolEncoder
from loglin_core.support.arrays import Floats
from loglin_core.support.normalization import Form, normalized_names
from loglin_core.trees.binarization import START, Markovization, Rule, Symbol, binarized
from loglin_core.trees.grammar import Grammar

_ARROW = re.compile(r"->|→")
_NAME = r"""[^][\s'"|]+"""
_TOKEN = re.compile(
    r"""(?P<word>"[^"]*"|'[^']*')|\[(?P<weight>[^][]*)\]|(?P<bar>\|)|(?P<comment>\#.*)"""
    rf"|(?P<name>{_NAME})|(?P<other>\S)"
)
_WEIGHT = re.compile(r"(\d++[.,]?\d*+|[.,]\d+)([eE][-+]?\d+)?")
_NLTK_NAME = re.compile(r"(?!.*->)[\w/][\w/^<>-]*")
_HEADER = "# coded names: vertical={} horizontal={} treebank={}{}"
_KEEPS_TAGS = " strip_function_tags=False"
_HEADER_PATTERN = _HEADER.format(r"(\d+)", r"(\d+|None)", "(True|False)", f"({_KEEPS_TAGS})?")
_CODED = re.compile(r"([^<>^]*)(?:<([^<>^]*)>)?((?:\^[^<>^]*)*)")
_CODED_START = "/start"
_Productions = dict[tuple[str, tuple[Symbol, ...]], float]  # the weight of each, as it is written


def read(text: str) -> tuple[Grammar, Floats, Form]:
    """Return the grammar in a text, its weights as written, and the normal form of its words."""
    if not isinstance(text, str):
        raise TypeError(f"expected the text of a grammar, found {text!r:.60}")
    markov, header = Markovization(), re.search(f"(?m)^{_HEADER_PATTERN}", text)
    if header:
        horizontal = None if header[2] == "None" else int(header[2])
        markov = Markovization.checked(int(header[1]), horizontal, not header[4])
        markov = markov._replace(is_treebank=header[3] == "True")
    symbol = _decode if header else Symbol
    start, productions = _parse(text, symbol)
    weights: dict[Rule, float] = {}
    for (parent, children), weight in productions.items():
        if len(children) == 1 and children[0].role == "word":
            weights[symbol(parent), children[0].label] = weight
            continue
        for k, rule in enumerate(binarized(symbol(parent), children, None)):
            weights[rule] = 1.0 if k else weight
        weights |= {(child, child.label): 1.0 for child in children if child.role == "word"}
    grammar = Grammar.from_rules(symbol(start), weights, markov)
    if not len(grammar.words):
        raise ValueError("the grammar has no words; put each in quotes, as in N -> 'dog' [1.0]")
    words, form = normalized_names(grammar.words.names)
    return replace(grammar, words=SymbolEncoder(words)), grammar.vector(weights), form


def write(grammar: Grammar, weights: Floats) -> str:
    """Return the text that `read` takes. NLTK does too, so the weights have no exponents."""
    markov, values = grammar.markov, weights.tolist()
    is_coded = markov._replace(stripping="tags") != Markovization() or not all(
        _NLTK_NAME.fullmatch(symbol.label) for symbol in grammar.symbols if symbol.role != "word"
    )
    names = {
        s: _quote(s.label) if s.role == "word" else _encode(s) if is_coded else s.label
        for s in grammar.symbols
    }
    keeps_tags = _KEEPS_TAGS * (markov.stripping == "none")
    lines = [_HEADER.format(markov.vertical, markov.horizontal, markov.is_treebank, keeps_tags)]
    for k, (parent, below) in sorted(grammar.productions(), key=lambda p: grammar.parents[p[0]]):
        if values[k]:
            right = _quote(below) if isinstance(below, str) else " ".join(names[c] for c in below)
            weight = np.format_float_positional(values[k], trim="0")
            lines.append(f"{names[parent]} -> {right} [{weight}]")
    return "".join(f"{line}\n" for line in lines[not is_coded :])


def _parse(text: str, symbol: Callable[[str], Symbol]) -> tuple[str, _Productions]:
    """Return the start symbol (the first parent, unless ``%start`` names it) and the rules."""
    start, parent, productions = None, "", _Productions()
    for number, line in _logical_lines(text):
        if directive := re.fullmatch(r"%\s*start\s+(\S+)", line, re.IGNORECASE):
            start = directive[1]
            continue
        try:
            if line.startswith("|") and parent:
                right = line[1:]
            elif len(sides := _ARROW.split(line, 1)) == 2 and re.fullmatch(_NAME, sides[0].strip()):
                parent, right = sides[0].strip(), sides[1]
            else:
                raise ValueError(f"expected a rule such as S -> NP VP [1.0], found {line!r:.60}")
            for children, weight in _alternatives(parent, right, symbol):
                if (parent, children) in productions:
                    raise ValueError(f"a rule of {parent} is given twice")
                productions[parent, children] = weight
        except ValueError as error:
            raise ValueError(f"line {number} of the grammar: {error}") from None
    parents = [parent for parent, _ in productions]
    if not parents:
        raise ValueError("the grammar has no rules")
    if start and start not in parents:
        raise ValueError(f"the start symbol {start} has no rules")
    return start or parents[0], productions


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines other than blanks and comments. A final backslash continues a line."""
    held: list[str] = []
    for number, raw in enumerate(re.split(r"\r\n?|\n", text.lstrip("\ufeff") + "\n"), 1):
        line = raw.strip()
        if line.endswith("\\") and not line.startswith("#"):
            held.append(line[:-1])
        elif held or (line and not line.startswith("#")):
            yield number - len(held), " ".join([*held, line])
            held = []


def _alternatives(
    parent: str, text: str, symbol: Callable[[str], Symbol]
) -> Iterator[tuple[tuple[Symbol, ...], float]]:
    children, weight = list[Symbol](), None
    tokens = [(match.lastgroup, match[match.lastindex or 0]) for match in _TOKEN.finditer(text)]
    for kind, token in [*tokens, ("bar", "|")]:
        if kind == "bar":
            if not children:
                raise ValueError(f"a rule of {parent} is empty, which is not supported")
            if weight is None:
                raise ValueError(f"a rule of {parent} has no probability; add one such as [0.5]")
            yield tuple(children), weight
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
            children.append(symbol(token) if kind == "name" else Symbol(token[1:-1], "word"))
        else:
            raise ValueError(f"a rule of {parent} has an empty word, which is not supported")


def _quote(word: str) -> str:
    quote = '"' if "'" in word else "'"
    if quote in word or not re.fullmatch(r"[^\r\n]+", word):
        raise ValueError(f"NLTK's notation cannot hold the word {word!r:.60}; use save")
    return quote + word + quote


def _encode(symbol: Symbol) -> str:
    def escape(text: str) -> str:
        return re.sub(r"\W", lambda match: f"/{ord(match[0]):x}/", text) or "//"

    if symbol == START:
        return _CODED_START
    rest = f"<{'-'.join(map(escape, symbol.siblings))}>" * (symbol.role == "rest")
    return escape(symbol.label) + rest + "".join(f"^{escape(label)}" for label in symbol.ancestors)


def _decode(name: str) -> Symbol:
    def unescape(text: str) -> str:
        return re.sub("/([0-9a-f]{0,5})/", lambda m: m[1] and chr(int(m[1], 16)), text)

    if name == _CODED_START or not (parts := _CODED.fullmatch(name)):
        return START if name == _CODED_START else Symbol(name)
    ancestors = tuple(map(unescape, parts[3].split("^")[1:]))
    siblings = tuple(map(unescape, parts[2].split("-"))) if parts[2] else ()
    return Symbol(unescape(parts[1]), "node" if parts[2] is None else "rest", ancestors, siblings)
