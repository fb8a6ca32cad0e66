"""The format of the UAI inference competitions. A table's last variable changes fastest.

In a BAYES file the last variable of a table is its child. pgmpy writes such tables with the first
variable changing fastest, which shows in the order in which their rows sum to 1.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from loglin_core.formats.tokens import ROUNDING, Tokens
from loglin_core.support.arrays import Floats, split, starts_of
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import Source, numbered_lines, source_name

_MAX_SIZE = 2**27
MAX_UNUSED = 1_000_000  # states in no table, which a file can claim at no cost


def read(source: Source, encoding: str) -> tuple[list[int], list[list[int]], Floats]:
    """Return the variables' sizes, the factors' scopes, and all their weights end to end."""
    tokens = _tokens(source, encoding)
    is_bayesian = tokens.expect("markov", "bayes") == "bayes"
    n = tokens.count("the number of variables", 1, _MAX_SIZE)
    sizes, scopes, weights = (
        [tokens.count("a variable's size", 1, _MAX_SIZE) for _ in range(n)],
        [],
        [],
    )
    for _ in range(tokens.count("the number of factors", 0, _MAX_SIZE)):
        arity = tokens.count("a factor's size", 0, 64)
        scopes.append([tokens.count("a variable", 0, n - 1) for _ in range(arity)])
        if len(set(scopes[-1])) < len(scopes[-1]):
            raise tokens.problem("a factor names a variable twice")
    if sum(sizes) - sum(sizes[v] for v in set(chain.from_iterable(scopes))) > MAX_UNUSED:
        raise tokens.problem(f"variables in no factor may have {MAX_UNUSED:,} states in all")
    for k, scope in enumerate(scopes):
        size = math.prod(sizes[v] for v in scope)
        if tokens.count("the size of a table", 1, _MAX_SIZE) != size:
            raise tokens.problem(f"the table of factor {k} should have {size:,} numbers")
        weights += [tokens.weight() for _ in range(size)]
    if tokens.peek():
        extra = tokens.take("")
        raise tokens.problem(f"found {extra!r:.40} after the last table")
    flat = np.array(weights)
    return sizes, scopes, _child_last(source, sizes, scopes, flat) if is_bayesian else flat


def _child_last(source: Source, sizes: list[int], scopes: list[list[int]], flat: Floats) -> Floats:
    """Return the tables of a BAYES file in the format's order, whichever they were written in."""
    # Variables with one state change no order, and numpy limits the number of axes.
    shapes = [
        [*(sizes[v] for v in scope[:-1] if sizes[v] > 1), *(sizes[v] for v in scope[-1:])] or [1]
        for scope in scopes
    ]
    tables = list(zip(split(flat, starts_of([*map(math.prod, shapes)])), shapes, strict=True))
    wrong = [k for k, (table, shape) in enumerate(tables) if not _sums_to_one(table.reshape(shape))]
    if not wrong:
        return flat
    children = [v for scope in scopes for v in scope[-1:]]
    transposed = [table.reshape(shape, order="F") for table, shape in tables]
    if len(set(children)) == len(children) and all(map(_sums_to_one, transposed)):
        return np.concatenate([table.ravel() for table in transposed])
    warn(
        f"{source_name(source)} is a BAYES file, but in {len(wrong):,} table(s), first in that of "
        f"factor {wrong[0]}, the last variable's probabilities do not sum to 1; the model is the "
        "normalised product of the tables as they stand",
        InputWarning,
    )
    return flat


def _sums_to_one(table: Floats) -> bool:
    """Tell whether each row sums to 1, or to 0, as it may for parents that cannot occur."""
    with np.errstate(over="ignore"):
        totals = table.sum(axis=-1)
    return bool(((np.abs(totals - 1) <= ROUNDING) | (totals == 0)).all())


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
        numbers.append(tokens.count("a whole number", 0, _MAX_SIZE))
    if len(numbers) % 2 == 0 and numbers[:1] == [1]:  # older files open with the number of samples
        numbers = numbers[1:]
    evidence = dict(zip(numbers[1::2], numbers[2::2], strict=False))
    if numbers and not len(numbers) == 2 * numbers[0] + 1 == 2 * len(evidence) + 1:
        raise tokens.problem(f"expected {numbers[0]} different variables, each with its state")
    return evidence


def text(sizes: list[int], factors: Iterable[tuple[list[int], Floats]]) -> Iterator[str]:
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
    return Tokens(source, ((number, token) for number, text in lines for token in text.split()))
