"""Bayesian networks in the Bayesian Interchange Format."""

import math
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from loglin_core.formats.tokens import ROUNDING, Tokens
from loglin_core.support.arrays import Floats
from loglin_core.support.lines import Line, Source, numbered_lines, source_name
from loglin_core.support.types import Label

_WORD = r'(?:[^][\s{}(),;|"/]++|/(?![/*]))++'
# White space and comments, and then a token.
_TOKEN = re.compile(rf'(?:\s++|//.*+|/\*(?s:.*?)(?:\*/|\Z))*+("[^"\n]*"|[][{{}}();|",]|{_WORD})')
_PROPERTY = re.compile(r'(?:"[^"\n]*"|[^;])*+')  # any text, up to a semicolon
_KEYWORDS = ("network", "variable", "probability")
_MAX_CELLS = 2**27
_OTHER_FORMATS = {
    r"\A\s*<(?s:.*)<smile\b": "GeNIe's XDSL",
    r"\A\s*<": "XMLBIF, or another XML format",
    r"\A\s*[{[]": "JSON",
    r"\A\s*(BAYES|MARKOV)\s+\d": "UAI, which MarkovNetwork.from_uai reads",
    r"^[ \t]*belief network\b": "DSC",
    r"^[ \t]*bnet\b": "Netica's DNE",
    r"^[ \t]*(net\s*\{|potential\s*\(|(discrete[ \t]+)?node[ \t]+\S+\s*\{)": "Hugin's NET",
}


class Network(NamedTuple):
    """Each table has an axis for each parent, and then one for its variable."""

    parents: dict[str, list[str]]
    states: dict[str, list[str]]
    tables: dict[str, Floats]


class _Scanner(Tokens):
    """The tokens of a text. Within a property nothing is a comment, so // may stand in a URL."""

    def __init__(self, source: Source, text: str) -> None:
        self._text, self._skips = text, False
        super().__init__(source, self._scan())

    def skip_property(self) -> None:
        """Pass over the property whose keyword is the next token."""
        self._skips = True
        self.take("a property")
        self.expect(";")

    def _scan(self) -> Iterator[Line]:
        text, end, number = self._text, 0, 1
        while True:
            start = _PROPERTY.match(text, end).end() if self._skips else end  # type: ignore[union-attr]
            self._skips = False
            if not (match := _TOKEN.match(text, start)):
                return
            number += text.count("\n", end, end := match.end())
            yield number, match[1]


def read(source: Source, encoding: str) -> Network:
    """Read a file. Properties, comments and titles between blocks are passed over."""
    text = "\n".join(line for _, line in numbered_lines(source, encoding))
    try:
        return _read_blocks(_Scanner(source, text))
    except ValueError:
        for pattern, name in _OTHER_FORMATS.items():
            if re.search(pattern, text[:10_000], re.MULTILINE):
                raise ValueError(
                    f"{source_name(source)} is not BIF but {name}; save the network as BIF"
                ) from None
        raise


def _read_blocks(tokens: _Scanner) -> Network:
    network, numbers, room = Network({}, {}, {}), dict[str, dict[str, int]](), _MAX_CELLS
    while heading := _heading(tokens):
        keyword, *rest = heading
        if keyword.lower() == "network":
            _next_entry(tokens, "}")
        elif keyword.lower() == "variable":
            name = _read_variable(tokens, rest, network)
            numbers[name] = {state: k for k, state in enumerate(network.states[name])}
        else:
            room -= _read_table(tokens, rest, network, numbers, room)
    if not network.states:
        raise tokens.problem("there are no variables")
    for name in network.states:
        if name not in network.tables:
            raise tokens.problem(f"the file ends with no probabilities for {name!r}")
    return network


def text(
    parents: Mapping[Label, list[Label]],
    states: Mapping[Label, list[Label]],
    tables: Mapping[Label, Floats],
) -> Iterator[str]:
    """Yield the text of a file, in which every name is a string."""
    names = dict(zip(states, _quoted(states), strict=True))
    quoted = {variable: _quoted(states[variable]) for variable in states}
    yield "network unknown {\n}\n"
    for variable, listed in quoted.items():
        yield f"variable {names[variable]} {{\n"
        yield f"  type discrete [ {len(listed)} ] {{ {', '.join(listed)} }};\n}}\n"
    for child, table in tables.items():
        given = " | " + ", ".join(names[v] for v in parents[child]) if parents[child] else ""
        yield f"probability ( {names[child]}{given} ) {{\n"
        conditions = product(*(quoted[v] for v in parents[child]))
        for condition, row in zip(conditions, table.reshape(-1, table.shape[-1]), strict=True):
            head = f"({', '.join(condition)})" if condition else "table"
            yield f"  {head} {', '.join(map(repr, row.tolist()))};\n"
        yield "}\n"


def _quoted(names: Iterable[Label]) -> list[str]:
    """Return names as strings, in quotes where they are not one word."""
    texts = [str(name) for name in names]
    if len(set(texts)) < len(texts) or any(re.search('["\r\n\0]', text) for text in texts):
        raise ValueError(f"a BIF file cannot hold the names {texts!r:.100}; use save")
    return [text if re.fullmatch(_WORD, text) else f'"{text}"' for text in texts]


def _heading(tokens: Tokens) -> list[str]:
    """Return the tokens from a block's keyword to its brace; none at the end of the file.

    The keyword is the last one that opens a line, and what stands on the lines above is a title.
    """
    taken, start, depth = list[str](), None, 0
    while tokens.peek() == ";":
        tokens.take(";")
    while tokens.peek():
        line, token = tokens.line, tokens.take("'{'")
        if token in ("}", ";") or (token == "{" and start is None):
            found = " ".join([*taken, token])[-40:]
            raise tokens.problem(
                f"expected 'network', 'variable' or 'probability', found {found!r}"
            )
        if token == "{":
            return taken[start:]
        opens_line = not taken or tokens.line > line
        # Within a table's brackets, a keyword can only be a variable's name.
        if token.lower() in _KEYWORDS and opens_line and (depth <= 0 or tokens.peek() == "("):
            start, depth = len(taken), 0
        depth += (start is not None) * ((token == "(") - (token == ")"))
        taken.append(token)
    return []


def _until(tokens: Tokens, end: str) -> list[str]:
    return list(iter(lambda: tokens.take(repr(end)), end))


def _names(tokens: Tokens, listed: list[str], expected: int | Container[str]) -> list[str]:
    """Return the names in a list of tokens.

    Commas are optional. So the words between two are one name only if that makes the `expected`
    number of names, or is one of the `expected` names.
    """
    for token in listed:
        if token in '[]{}();"':
            raise tokens.problem(f"expected a name, found {token!r}")
    runs = groupby(listed, lambda token: token in ",|")
    groups, names = [list(words) for separates, words in runs if not separates], []
    for words in groups:
        whole = " ".join(words)
        is_one = len(groups) == expected if isinstance(expected, int) else whole in expected
        names += [whole] if is_one and '"' not in whole else [word.strip('"') for word in words]
    return names


def _next_entry(tokens: _Scanner, *wanted: str) -> str:
    while tokens.peek() == "property":
        tokens.skip_property()
    return tokens.expect(*wanted)


def _read_variable(tokens: _Scanner, heading: list[str], network: Network) -> str:
    names = _names(tokens, heading, 1)
    if len(names) != 1 or names[0] in network.states:
        raise tokens.problem(f"expected one new variable's name, found {names!r:.60}")
    _next_entry(tokens, "type")
    for token in ("discrete", "["):
        tokens.expect(token)
    n = tokens.count("the number of states", 1, _MAX_CELLS)
    for token in "]{":
        tokens.expect(token)
    states = network.states[names[0]] = _names(tokens, _until(tokens, "}"), n)
    if not n == len(states) == len(set(states)):
        raise tokens.problem(
            f"{names[0]!r} should have {n} different states, found {states!r:.100}"
        )
    if tokens.peek() == ";":
        tokens.take(";")
    _next_entry(tokens, "}")
    return names[0]


def _read_table(
    tokens: _Scanner,
    heading: list[str],
    network: Network,
    numbers: dict[str, dict[str, int]],
    room: int,
) -> int:
    """Read a table of at most `room` cells, and return its size. `numbers` are the states'."""
    if heading[:1] + heading[-1:] != ["(", ")"]:
        raise tokens.problem("expected a heading such as: probability ( child | parent ) {")
    name, *parents = _names(tokens, heading[1:-1], network.states) or [""]
    for variable in (name, *parents):
        if variable not in network.states:
            known = f"{list(network.states)!r:.300}"
            raise tokens.problem(f"there is no variable {variable!r:.40} above; there are {known}")
    shape = [len(network.states[variable]) for variable in (*parents, name)]
    if name in network.tables or len({name, *parents}) < len(shape):
        raise tokens.problem(f"the table of {name!r} is given twice, or names a variable twice")
    if len(shape) > 32 or math.prod(shape) > room:
        limits = f"31 parents, and {_MAX_CELLS:,} cells in all tables"
        raise tokens.problem(f"the table of {name!r} is too large; the limits are {limits}")
    table, default = np.full(shape, np.nan), np.nan
    while (entry := _next_entry(tokens, "(", "table", "default", "}")) != "}":
        index = _read_condition(tokens, {v: numbers[v] for v in parents}) if entry == "(" else ()
        values = []
        while tokens.peek() != ";":
            if tokens.peek() == ",":
                tokens.take(",")
            else:
                values.append(tokens.weight())
        if len(values) != (size := table.size if entry == "table" else shape[-1]):
            raise tokens.problem(f"expected {size} probabilities of {name!r}, found {len(values)}")
        # In a whole table, the child's state changes slowest.
        rows = np.reshape(values, (shape[-1], -1)).T
        if (np.abs((totals := rows.sum(axis=1)) - 1) > ROUNDING).any():
            total = totals[np.abs(totals - 1).argmax()]
            raise tokens.problem(f"the probabilities of {name!r} sum to {total:.6g}, not to 1")
        if entry == "default":
            default = rows[0]
        elif np.isnan(table[index]).all():
            table[index] = rows.reshape(table[index].shape)
        else:
            raise tokens.problem(f"these probabilities of {name!r} are given twice")
        tokens.take(";")
    np.copyto(table, default, where=np.isnan(table))
    if np.isnan(table).any():
        raise tokens.problem(f"the table of {name!r} lacks some states of its parents")
    network.parents[name], network.tables[name] = parents, table
    return table.size


def _read_condition(tokens: Tokens, parents: dict[str, dict[str, int]]) -> tuple[int, ...]:
    """Read a state of each parent up to a closing bracket, and return their numbers."""
    states = _names(tokens, _until(tokens, ")"), len(parents))
    try:
        return tuple(numbers[s] for s, numbers in zip(states, parents.values(), strict=True))
    except (KeyError, ValueError):
        valid = {name: list(numbers) for name, numbers in parents.items()}
        raise tokens.problem(f"{states!r:.100} are not states of {valid!r:.300}") from None
