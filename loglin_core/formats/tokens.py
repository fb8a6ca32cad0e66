"""A file as a stream of tokens that know their lines."""

import re
from collections.abc import Iterator

from loglin_core.support.lines import Line, Source, problem

ROUNDING = 0.0101  # how far written probabilities may sum from 1, as three of 0.33 do
_NUMBER = re.compile(r"[+]?(\d++[.,]?\d*+|[.,]\d+)([eE][-+]?\d+)?|-0[.]?0*")


class Tokens:
    """Errors name the line of the last token that was taken."""

    def __init__(self, source: Source, tokens: Iterator[Line]) -> None:
        self._rest = tokens
        self._source, self.line = source, 1
        self._next = next(self._rest, None)

    def peek(self) -> str:
        """Return the next token in lower case, or "" at the end."""
        return "" if self._next is None else self._next[1].lower()

    def take(self, what: str) -> str:
        """Return the next token."""
        if self._next is None:
            raise self.problem(f"the file ends where {what} should come")
        (self.line, token), self._next = self._next, next(self._rest, None)
        return str(token)

    def expect(self, *wanted: str) -> str:
        """Take one of some tokens, in any letter case."""
        what = " or ".join(map(repr, wanted))
        if (token := self.take(what)).lower() not in wanted:
            raise self.problem(f"expected {what}, found {token!r:.40}")
        return token.lower()

    def count(self, what: str, least: int, most: int) -> int:
        """Take a whole number."""
        if (
            not re.fullmatch("[0-9]{1,18}", token := self.take(what))
            or not least <= int(token) <= most
        ):
            raise self.problem(f"expected {what}, from {least} to {most:,}; found {token!r:.40}")
        return int(token)

    def weight(self) -> float:
        """Take a finite number that is not negative."""
        if (
            not _NUMBER.fullmatch(token := self.take("a number"))
            or (value := float(token.replace(",", "."))) > 1.7e308
        ):
            raise self.problem(f"expected a number that is not negative, found {token!r:.40}")
        return abs(value)

    def problem(self, cause: str) -> ValueError:
        """Make the error."""
        return problem(self._source, self.line, cause)
