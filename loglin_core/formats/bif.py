"""Bayesian networks in the Bayesian Interchange Format."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from loglin_core.formats.tokens import Tokens
from loglin_core.support.arrays import Floats
from loglin_core.support.lines import Source, numbered_lines

ROUNDING = 0.0101  # how far written probabilities may sum from 1, as three of 0.33 do
_WORD = r'[^][\s{}(),;|"]+'
_TOKEN = rf'"[^"]*"|[][{{}}();|"]|{_WORD}'  # commas only separate
_MOST_CELLS = 2**27


class Network(NamedTuple):
    """Each table has an axis for each parent, and then one for its variable."""

    parents: dict[str, list[str]]
    states: dict[str, list[str]]
    tables: dict[str, Floats]


def read(source: Source, encoding: str) -> Network:
    """Read a file. Properties and comments are passed over."""
    text = "\n".join(line for _, line in numbered_lines(source, encoding))
    comments = r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)'
    text = re.sub(comments, lambda m: m[1] or " " + "\n" * m[0].count("\n"), text, flags=re.DOTALL)
    tokens, network = Tokens(source, enumerate(text.split("\n"), 1), _TOKEN), Network({}, {}, {})
    numbers, room = dict[str, dict[str, int]](), _MOST_CELLS
    while tokens.peek():
        keyword = tokens.expect("network", "variable", "probability")
        if keyword == "network":
            _names(tokens, "{")
            _next_entry(tokens, "}")
        elif keyword == "variable":
            name = _read_variable(tokens, network)
            numbers[name] = {state: k for k, state in enumerate(network.states[name])}
        else:
            room -= _read_table(tokens, network, numbers, room)
    if not network.states:
        raise tokens.problem("there are no variables")
    for name in network.states:
        if name not in network.tables:
            raise tokens.problem(f"the file ends with no probabilities for {name!r}")
    return network


def parts(
    parents: Mapping[Any, list[Any]], states: Mapping[Any, list[Any]], tables: Mapping[Any, Floats]
) -> Iterator[str]:
    """Yield the text of a file, in which every name is a string."""
    names, written = (
        dict(zip(states, _written(states), strict=True)),
        {k: _written(own) for k, own in states.items()},
    )
    yield "network unknown {\n}\n"
    for name, own in written.items():
        yield f"variable {names[name]} {{\n"
        yield f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};\n}}\n"
    for name, table in tables.items():
        given = " | " + ", ".join(names[each] for each in parents[name]) if parents[name] else ""
        yield f"probability ( {names[name]}{given} ) {{\n"
        for index in np.ndindex(table.shape[:-1]):
            condition = ", ".join(
                written[each][k] for each, k in zip(parents[name], index, strict=True)
            )
            head = f"({condition})" if index else "table"
            yield f"  {head} {', '.join(map(repr, table[index].tolist()))};\n"
        yield "}\n"


def _written(names: Any) -> list[str]:
    texts = [str(name) for name in names]
    if len(set(texts)) < len(texts) or any(re.search('["\r\n\0]', text) for text in texts):
        raise ValueError(f"a BIF file cannot hold the names {texts!r:.100}; use save")
    return [
        text if re.fullmatch(_WORD, text) and not re.search("//|/[*]", text) else f'"{text}"'
        for text in texts
    ]


def _names(tokens: Tokens, end: str) -> list[str]:
    names = []
    while (token := tokens.take(repr(end))) != end:
        if token in '[]{}();"':
            raise tokens.problem(f"expected a name or {end!r}, found {token!r}")
        names += [token.strip('"')] * (token != "|")
    return names


def _next_entry(tokens: Tokens, *wanted: str) -> str:
    while tokens.peek() == "property":
        while tokens.take("';'") != ";":
            pass
    return tokens.expect(*wanted)


def _read_variable(tokens: Tokens, network: Network) -> str:
    names = _names(tokens, "{")
    if len(names) != 1 or names[0] in network.states:
        raise tokens.problem(f"expected one new variable's name, found {names!r:.60}")
    _next_entry(tokens, "type")
    for token in ("discrete", "["):
        tokens.expect(token)
    n = tokens.count("the number of states", 1, _MOST_CELLS)
    for token in "]{":
        tokens.expect(token)
    states = network.states[names[0]] = _names(tokens, "}")
    if not n == len(states) == len(set(states)):
        raise tokens.problem(
            f"{names[0]!r} should have {n} different states, found {states!r:.100}"
        )
    if tokens.peek() == ";":
        tokens.take(";")
    _next_entry(tokens, "}")
    return names[0]


def _read_table(
    tokens: Tokens, network: Network, numbers: dict[str, dict[str, int]], room: int
) -> int:
    """Read a table of at most `room` cells, and give its size. `numbers` are the states'."""
    tokens.expect("(")
    name, *parents = _names(tokens, ")") or [""]
    for each in (name, *parents):
        if each not in network.states:
            raise tokens.problem(
                f"there is no variable {each!r:.40} above; there are {list(network.states)!r:.300}"
            )
    shape = [len(network.states[each]) for each in (*parents, name)]
    if name in network.tables or len({name, *parents}) < len(shape):
        raise tokens.problem(f"the table of {name!r} is given twice, or names a variable twice")
    if len(shape) > 32 or math.prod(shape) > room:
        limits = f"31 parents, and {_MOST_CELLS:,} cells in all tables"
        raise tokens.problem(f"the table of {name!r} is too large; the limits are {limits}")
    table, default = np.full(shape, np.nan), np.nan
    tokens.expect("{")
    while (entry := _next_entry(tokens, "(", "table", "default", "}")) != "}":
        given = _names(tokens, ")") if entry == "(" else []
        if entry == "(" and (
            len(given) != len(parents)
            or any(s not in numbers[p] for s, p in zip(given, parents, strict=True))
        ):
            valid = {each: network.states[each] for each in parents}
            raise tokens.problem(f"{given!r:.100} are not states of {valid!r:.300}")
        values = []
        while tokens.peek() != ";":
            values.append(tokens.weight())
        if len(values) != (size := table.size if entry == "table" else shape[-1]):
            raise tokens.problem(f"expected {size} probabilities of {name!r}, found {len(values)}")
        # In a whole table, the variable's own state changes slowest.
        rows = np.reshape(values, (shape[-1], -1)).T
        if (np.abs((totals := rows.sum(axis=1)) - 1) > ROUNDING).any():
            total = totals[np.abs(totals - 1).argmax()]
            raise tokens.problem(f"the probabilities of {name!r} sum to {total:.6g}, not to 1")
        index = tuple(numbers[p][s] for s, p in zip(given, parents, strict=False))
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
