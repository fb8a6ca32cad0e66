"""The format of the UAI inference competitions. A table's last variable changes fastest."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from loglin_core.formats.tokens import Tokens
from loglin_core.support.arrays import Floats
from loglin_core.support.lines import Source, numbered_lines

_MOST = 2**27
MOST_UNUSED = 1_000_000  # states in no table, which a file can claim at no cost


def read(source: Source, encoding: str) -> tuple[list[int], list[list[int]], Floats]:
    """Give the variables' sizes, the factors' scopes, and all their weights end to end."""
    tokens = _tokens(source, encoding)
    tokens.expect("markov", "bayes")
    n = tokens.count("the number of variables", 1, _MOST)
    sizes, scopes, weights = [tokens.count("a variable's size", 1, _MOST) for _ in range(n)], [], []
    for _ in range(tokens.count("the number of factors", 0, _MOST)):
        scopes.append(
            [
                tokens.count("a variable", 0, n - 1)
                for _ in range(tokens.count("a factor's size", 0, 64))
            ]
        )
        if len(set(scopes[-1])) < len(scopes[-1]):
            raise tokens.problem("a factor names a variable twice")
    if sum(sizes) - sum(sizes[v] for v in set(chain.from_iterable(scopes))) > MOST_UNUSED:
        raise tokens.problem(f"variables in no factor may have {MOST_UNUSED:,} states in all")
    for k, scope in enumerate(scopes):
        size = math.prod(sizes[v] for v in scope)
        if tokens.count("the size of a table", 1, _MOST) != size:
            raise tokens.problem(f"the table of factor {k} should have {size:,} numbers")
        weights += [tokens.weight() for _ in range(size)]
    if tokens.peek():
        extra = tokens.take("")
        raise tokens.problem(f"found {extra!r:.40} after the last table")
    return sizes, scopes, np.array(weights)


def read_uai_evidence(path: Source, encoding: str = "utf-8-sig") -> dict[int, int]:
    """Read a UAI evidence file: a count, and then so many pairs of a variable and its state.

    Parameters
    ----------
    path : path or binary file
    encoding : str

    Returns
    -------
    dict
    """
    tokens, numbers = _tokens(path, encoding), []
    while tokens.peek():
        numbers.append(tokens.count("a whole number", 0, _MOST))
    if len(numbers) % 2 == 0 and numbers[:1] == [1]:  # older files open with the number of samples
        numbers = numbers[1:]
    evidence = dict(zip(numbers[1::2], numbers[2::2], strict=False))
    if numbers and not len(numbers) == 2 * numbers[0] + 1 == 2 * len(evidence) + 1:
        raise tokens.problem(f"expected {numbers[0]} different variables, each with its state")
    return evidence


def parts(sizes: list[int], factors: Iterable[tuple[list[int], Floats]]) -> Iterator[str]:
    """Yield the text of a file, from tables of log scores."""
    listed = list(factors)
    yield f"MARKOV\n{len(sizes)}\n{' '.join(map(str, sizes))}\n{len(listed)}\n"
    yield from (" ".join(map(str, [len(scope), *scope])) + "\n" for scope, _ in listed)
    for _, table in listed:
        if (np.abs(table[table > -np.inf]) > 700).any():
            raise ValueError("a UAI file holds weights, so scores must be within ±700; use save")
        yield f"\n{table.size}\n{' '.join(map(repr, np.exp(table).ravel().tolist()))}\n"


def _tokens(source: Source, encoding: str) -> Tokens:
    lines = ((number, text.partition("#")[0]) for number, text in numbered_lines(source, encoding))
    return Tokens(source, lines, r"\S+")
