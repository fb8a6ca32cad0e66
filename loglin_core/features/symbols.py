"""The symbols of a hidden Markov model: known ones, and classes that stand for all others."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any, Self

import numpy as np

from loglin_core._native import symbols, tokens
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, Reading, as_collection
from loglin_core.features.labels import plain
from loglin_core.support.arrays import Ids, Offsets
from loglin_core.support.normalization import Form, normalized
from loglin_core.support.stored import Record, expect, field

UNKNOWN = "<unk>"
LONGEST_SUFFIX = 4


class SymbolText:
    """Sequences of symbols, read once. A token of one column counts as its word."""

    def __init__(self, X: Any, form: Form = None) -> None:
        numbers: dict[Any, int] = {}
        self.ids, self.starts = symbols.encode(as_collection(X, "sequences"), numbers, "symbol")
        self.distinct = list(numbers)
        types = set(map(type, numbers))
        if not types <= {str, int}:
            single = (
                each[0] if type(each) is tuple and len(each) == 1 else each for each in numbers
            )
            self.distinct = list(map(plain, single))
            if any(each != each for each in self.distinct):
                raise ValueError("NaN is not a symbol")
        if form and not (types == {str} and "".join(self.distinct).isascii()):
            self._rename([normalized(each, form) for each in self.distinct])

    def _rename(self, names: list[Any]) -> None:
        """Give each distinct symbol a new name, merging those that get the same one."""
        numbers: dict[Any, int] = {}
        merged = symbols.encode([names], numbers, "symbol")[0]
        self.distinct = list(numbers)
        if len(numbers) < len(names):
            self.ids = merged[self.ids]


class SymbolEncoder(Encoder, kind="symbol-encoder"):
    """Gives each token one attribute: its symbol, or else the narrowest class that holds it.

    Classes are symbols too, with names such as ``<unk Xx ing>``: a word's kind of shape, then the
    usual label of the same word in other letter cases, if there is one, then a suffix.
    """

    def __init__(self, names: Iterable[Any] = (), hints: Mapping[str, Any] | None = None) -> None:
        self.names: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self.hints = dict(hints or {})  # the usual label of each lower-cased word
        self.add(names)

    def __len__(self) -> int:
        return len(self.names)

    def name(self, number: int) -> Any:  # noqa: D102
        return self.names[number]

    def number(self, name: Any) -> int:  # noqa: D102
        return self._numbers.get(name, -1)

    def copy(self) -> Self:  # noqa: D102
        return type(self)(self.names, self.hints)

    def absorb(self, other: Self) -> None:  # noqa: D102
        self.add(other.names)

    def add(self, names: Iterable[Any]) -> None:
        """Add the symbols that are new."""
        for name in names:
            if self._numbers.setdefault(name, len(self.names)) == len(self.names):
                self.names.append(name)

    def row(self, symbol: Any) -> int:
        """Give the number of a symbol or of its class, or -1 if there is neither."""
        if (number := self._numbers.get(symbol)) is not None:
            return number
        hint = self.hints.get(symbol.lower()) if isinstance(symbol, str) else None
        return next((k for k in map(self.number, classes_of(symbol, hint)[::-1]) if k >= 0), -1)

    def rows(self, text: SymbolText) -> Ids:
        """Give `row` for each token."""
        rows = np.fromiter(map(self._numbers.get, text.distinct, repeat(-1)), np.int32)
        if unseen := np.flatnonzero(rows < 0).tolist():
            self._check_columns(text, unseen)
        for k in unseen:
            rows[k] = self.row(text.distinct[k])
        return rows[text.ids]

    def _check_columns(self, text: SymbolText, unseen: list[int]) -> None:
        """Refuse tokens that are unseen only because they have other columns than all known."""
        known = (_n_columns(name) for name in self.names if not is_class(name))
        usual = next(known, None)
        odd = next((k for k in unseen if _n_columns(text.distinct[k]) != usual), None)
        if usual is not None and odd is not None and all(each == usual for each in known):
            at = int(np.argmax(text.ids == odd))
            i = int(np.searchsorted(text.starts, at, "right")) - 1
            wanted = "one word" if usual == 1 else f"a tuple of {usual} columns"
            raise ValueError(
                f"sequence {i}, item {at - text.starts[i]}: found {text.distinct[odd]!r:.60}, but "
                f"each of the model's symbols is {wanted}; give the columns that it was trained on"
            )

    def read(self, X: Any, how: Reading) -> Corpus:  # noqa: D102
        text = SymbolText(X, how.normalize)
        if how.grow:
            self.add(text.distinct)
        return corpus_of(self.rows(text), text.starts)

    def _to_record(self) -> Record:
        return {"names": self.names, "hints": self.hints}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        self = cls(field(record, "names", list), field(record, "hints", dict))
        expect(len(self) == len(record["names"]), "symbols")
        return self


def _n_columns(symbol: Any) -> int:
    return len(symbol) if isinstance(symbol, tuple) else 1


def corpus_of(rows: Ids, starts: Offsets) -> Corpus:
    """Make a corpus with one attribute a token, or none where its number is -1."""
    if rows.min(initial=0) >= 0:
        return Corpus(np.arange(len(rows) + 1), rows, starts=starts)
    return Corpus(np.append(0, np.cumsum(rows >= 0)), rows[rows >= 0], starts=starts)


def kind_of(word: str) -> str:
    """Give a word's shape, cut to a few kinds."""
    shape = tokens.shape(word)
    return shape if len(shape) <= 3 else shape[0] + "".join(c for c in "Xxd-.@/" if c in shape[1:])


def classes_of(symbol: Any, hint: Any = None) -> list[str]:
    """Name the classes that hold a symbol, from the widest to the narrowest."""
    if not isinstance(symbol, str):
        return [UNKNOWN]
    stem, lower = f"<unk {kind_of(symbol)}", symbol.lower()
    names = [UNKNOWN, stem + ">"]
    if hint is not None:
        stem += f" ={hint}"
        names.append(stem + ">")
    lengths = range(1, min(LONGEST_SUFFIX, len(lower) - 1) + 1)
    return names + [f"{stem} -{lower[-n:]}>" for n in lengths]


def is_class(symbol: Any) -> bool:
    """Tell the name of a class from an ordinary symbol."""
    return isinstance(symbol, str) and (
        symbol == UNKNOWN or (symbol.startswith("<unk ") and symbol.endswith(">"))
    )
