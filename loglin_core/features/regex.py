"""Regular expressions in the syntax of `re`, whose time is linear in the length of the word.

`re` itself backtracks, which can take exponential time. So an expression becomes a program that
follows all alternatives side by side (Thompson, 1968; Cox, 2009), in `src/bindings/regex.pxi`. `re`
still checks the syntax, and says which characters a class matches.
"""

import re
from typing import NamedTuple

from loglin_core._native.features import RegexMachine

LONGEST, DEEPEST, MOST_INSTRUCTIONS = 2000, 50, 10_000
# The operations of a program, in the order of regex.pxi. Targets count from their instruction.
_CHARACTER, _ASSERT, _FORK, _JUMP = range(4)
_Program = list[tuple[int, int, int]]
_FLAGS = re.compile(r"\(\?[aimsu]+\)")
_TOKEN = re.compile(
    r"""(?P<repeat>(?:[*+?]|\{(?:[0-9]+|[0-9]*,[0-9]*)\})[?+]?)
    |(?P<open>\((?:\?:|\?P<\w+>|(?!\?)))|(?P<close>\))|(?P<bar>\|)
    |(?P<assertion>[$^]|\\[AbBZz])
    |(?P<character>\[\^?\]?(?:\\.|[^\]\\])*\]
        |\\(?:x..|u.{4}|U.{8}|N\{[^}]*\}|0[0-7]{0,2}|[1-3][0-7]{2}|[^1-9])|[^\\(])
    |(?P<unsupported>\(\?.?|\\.?)""",
    re.VERBOSE | re.DOTALL,
)


class Regex(NamedTuple):
    """The function ``.match(expression)`` or ``.test(expression)`` of a template."""

    function: str
    expression: str

    def machine(self) -> RegexMachine:
        """Compile it, or raise ValueError."""
        expression = self.expression
        if len(expression) > LONGEST:
            raise ValueError(f"a regular expression may have at most {LONGEST} characters")
        prefix = found[0] if (found := _FLAGS.match(expression)) else ""
        tokens = [(str(m.lastgroup), m[0]) for m in _TOKEN.finditer(expression, len(prefix))]
        depth = 0
        for kind, _ in tokens:
            if (depth := depth + (kind == "open") - (kind == "close")) > DEEPEST:
                raise ValueError(f"a regular expression may nest at most {DEEPEST} groups")
        try:
            re.compile(expression)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"the regular expression does not compile: {error}") from None
        atoms: dict[str, int] = {}
        program = _alternatives(tokens[::-1], atoms)
        tests = [re.compile(prefix + atom).match for atom in atoms]
        return RegexMachine(program, tests, self.function == "test")


def end_of_expression(text: str, start: int) -> int:
    """Return the place of the parenthesis that ends an expression in a template, or -1."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if (depth := depth + token[0].startswith("(") - (token.lastgroup == "close")) < 0:
            return token.start()
    return -1


def _alternatives(tokens: list[tuple[str, str]], atoms: dict[str, int]) -> _Program:
    """Take tokens from the end of the list, through the parenthesis that closes their group."""
    branches: list[list[_Program]] = [[]]
    while tokens and (token := tokens.pop())[0] != "close":
        kind, text = token
        if kind == "unsupported" or (kind == "repeat" and len(text) > 1 and text[-1] == "+"):
            raise ValueError(
                f"the regular expression has {text!r}, but back references, lookaround, possessive "
                "repeats and flags after the start are not supported, so that its time stays linear"
            )
        if kind == "bar":
            branches.append([])
        elif kind == "open":
            branches[-1].append(_alternatives(tokens, atoms))
        elif kind == "repeat":
            branches[-1].append(_repeated(branches[-1].pop(), text))
        else:
            operation = _ASSERT if kind == "assertion" else _CHARACTER
            branches[-1].append([(operation, atoms.setdefault(text, len(atoms)), 0)])
        _check_size(sum(len(piece) for branch in branches for piece in branch))
    *others, program = ([step for piece in branch for step in piece] for branch in branches)
    for first in reversed(others):
        program = [(_FORK, 1, len(first) + 2), *first, (_JUMP, len(program) + 1, 0), *program]
    return program


def _repeated(body: _Program, repeat: str) -> _Program:
    is_lazy = len(repeat) > 1 and repeat[-1] == "?"
    repeat = repeat[:-1] if is_lazy else repeat
    bounds = {"*": "0,", "+": "1,", "?": "0,1"}.get(repeat, repeat[1:-1]).split(",")
    least, most, n = int(bounds[0] or 0), bounds[-1], len(body)
    _check_size((n + 1) * max(least, int(most or 0)))

    def fork(past: int) -> tuple[int, int, int]:  # the first target is preferred
        return (_FORK, past, 1) if is_lazy else (_FORK, 1, past)

    if not most:
        return [*body * least, fork(n + 2), *body, (_JUMP, -n - 1, 0)]
    optional = range(int(most) - least, 0, -1)
    return body * least + [step for k in optional for step in (fork(k * (n + 1)), *body)]


def _check_size(n_instructions: int) -> None:
    if n_instructions > MOST_INSTRUCTIONS:
        raise ValueError(
            f"the regular expression repeats too much: written out, it has more than "
            f"{MOST_INSTRUCTIONS:,} parts"
        )
