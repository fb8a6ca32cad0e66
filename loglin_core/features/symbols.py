"""The vocabulary of a generative model: known symbols, and classes of unknown words."""

from collections.abc import Iterable, Mapping
from itertools import filterfalse, repeat
from numbers import Number
from typing import Self

import numpy as np

from loglin_core._native.features import RowReader, SymbolRows, encode_symbols, word_shape
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.features.labels import MOST_FRACTIONS, type_of
from loglin_core.features.schema import FEW_ITEMS, check_known
from loglin_core.support.arrays import Ids, Offsets, position
from loglin_core.support.columns import as_collection, cells_of
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.normalization import Form, is_normalized, normalized
from loglin_core.support.stored import Record, expect, field
from loglin_core.support.types import Label
from loglin_core.support.values import check_storable, to_python

UNKNOWN = "<unk>"
LONGEST_SUFFIX = 4


class SymbolSequences:
    """Sequences of symbols, read once. A token of one column counts as its word."""

    def __init__(self, X: object, form: Form = None) -> None:
        numbers: dict[Label, int] = {}
        sequences = as_collection(X, "sequences")
        self.ids, self.starts = encode_symbols(sequences, numbers, "symbol", _as_list)
        self.distinct = list(numbers)
        types = set(map(type, numbers))
        if not types <= {str, int}:
            single = (s[0] if type(s) is tuple and len(s) == 1 else s for s in numbers)
            self.distinct = list(map(to_python, single))
            if any(symbol != symbol for symbol in self.distinct):
                raise ValueError("NaN is not a symbol")
            check_storable(self.distinct, "symbol")
        if form and types != {int} and not is_normalized(self.distinct, form):
            self._rename([normalized(symbol, form) for symbol in self.distinct])

    def _rename(self, names: list[Label]) -> None:
        """Rename each distinct symbol, merging those that get the same one."""
        numbers: dict[Label, int] = {}
        merged = encode_symbols([names], numbers, "symbol")[0]
        self.distinct = list(numbers)
        if len(numbers) < len(names):
            self.ids = merged[self.ids]


def read_symbols(X: object, form: Form) -> SymbolSequences:
    """Read the input of an HMM, which users of other packages often lay out otherwise."""
    hint = "pass [np.ravel(X)] if it is one sequence, as in hmmlearn, and else list(np.array(X))"
    if isinstance(X, np.ndarray) and X.shape[1:] == (1,) and len(X) > 1:
        raise ValueError(f"X has shape {X.shape}, but each row must be a whole sequence; {hint}")
    text = SymbolSequences(X, form)
    n = len(text.ids)
    # Someone who lists every sequence of one symbol names each symbol once.
    if n == len(text.starts) - 1 > len(text.distinct) and n > 3 and type(X) is list:
        numbered = type(X[0]) is list and all(type(s) is int for s in text.distinct)
        if numbered and np.diff(text.starts).all():
            warn(f"X is read as {n:,} sequences of one symbol each; {hint}", InputWarning)
    return text


def refuse_measurements(text: SymbolSequences) -> None:
    """Refuse real numbers, unless they are a few values that recur, such as half-star ratings."""
    if {str, int}.issuperset(map(type, text.distinct)):
        return
    fractions = list(filter(_has_fraction, text.distinct))
    if len(fractions) > min(MOST_FRACTIONS, len(text.ids) / 2):
        raise ValueError(
            f"X holds {len(fractions):,} different real numbers, such as {fractions[0]!r:.60}, but "
            "the model's symbols are discrete; put them in bins, as np.digitize does, or convert "
            "them to strings if each value is a symbol"
        )


class SymbolEncoder(Encoder, kind="symbol-encoder"):
    """Encodes a token as one attribute: its symbol, or else its most specific unknown-word class.

    Classes are symbols too, with names such as ``<unk Xx ing>``: a word's kind of shape, then the
    usual label of the same word in other letter cases, if there is one, then a suffix.
    """

    def __init__(
        self, names: Iterable[Label] = (), hints: Mapping[str, Label] | None = None
    ) -> None:
        self.names: list[Label] = []
        self._numbers: dict[Label, int] = {}
        self.hints = dict(hints or {})  # the usual label of each lower-cased word
        self.add(names)

    def __len__(self) -> int:
        return len(self.names)

    def name(self, number: int) -> Label:
        return self.names[number]

    def number(self, name: Label) -> int:
        return self._numbers.get(name, -1)

    def copy(self) -> Self:
        return type(self)(self.names, self.hints)

    def absorb(self, other: Self) -> None:
        self.add(other.names)

    def add(self, names: Iterable[Label]) -> None:
        """Add the symbols that are new."""
        for name in names:
            if self._numbers.setdefault(name, len(self.names)) == len(self.names):
                self.names.append(name)

    def grow(self, symbols: Iterable[Label]) -> None:
        """Add the symbols of more training data, which must be like those that are known."""
        new = [symbol for symbol in symbols if symbol not in self._numbers]
        if (odd := self._other_columns(new)) is not None:
            raise ValueError(odd[1])
        self._check_types(new)
        self.add(new)

    def row(self, symbol: Label) -> int:
        """Return the number of a symbol or of its class, or -1 if there is neither."""
        if (number := self._numbers.get(symbol)) is not None:
            return number
        hint = self.hints.get(symbol.lower()) if isinstance(symbol, str) else None
        return next((k for k in map(self.number, classes_of(symbol, hint)[::-1]) if k >= 0), -1)

    def rows(self, text: SymbolSequences, warns: bool = False) -> Ids:
        """Return `row` for each token. With `warns`, notice text that is nearly all unseen."""
        rows = np.fromiter(map(self._numbers.get, text.distinct, repeat(-1)), np.int32)
        if unseen := (rows < 0).nonzero()[0].tolist():
            # Tokens may be unseen only because they have other columns than all that are known.
            if (odd := self._other_columns([text.distinct[k] for k in unseen])) is not None:
                row = int(np.argmax(text.ids == unseen[odd[0]]))
                raise ValueError(f"{position(row, text.starts)}: {odd[1]}")
            if warns and len(unseen) == len(rows):
                self._check_types(text.distinct)
            if warns and len(text.ids) >= FEW_ITEMS and 2 * len(unseen) > len(rows):
                known = corpus_of(rows[text.ids], text.starts)
                check_known(known, known.n_rows - len(known.ids))
        for k in unseen:
            rows[k] = self.row(text.distinct[k])
        return rows[text.ids]

    def read(self, X: object, options: ReadOptions) -> Corpus:
        text = read_symbols(X, options.normalize)
        if options.grow:
            self.grow(text.distinct)
        return corpus_of(self.rows(text, options.warns), text.starts)

    def short_reader(self, nested: bool, form: Form) -> RowReader | None:
        takes_words = nested and self._other_columns([""]) is None
        return SymbolRows(self._numbers, self.row, form) if takes_words else None

    def _other_columns(self, symbols: list[Label]) -> tuple[int, str] | None:
        """Find a symbol with another number of columns than all that are known, and describe it."""
        known = map(_n_columns, filterfalse(is_class, self.names))
        usual = next(known, None)
        odd = next((k for k, s in enumerate(symbols) if _n_columns(s) != usual), None)
        if usual is None or odd is None or any(n != usual for n in known):
            return None
        wanted = "one word" if usual == 1 else f"a tuple of {usual} columns"
        return odd, (
            f"found {symbols[odd]!r:.60}, but each of the model's symbols is {wanted}; pass the "
            "columns that it was trained on"
        )

    def _check_types(self, symbols: list[Label]) -> None:
        """Refuse symbols of which none has the type of any that is known."""
        types = set(map(_type_of, symbols))
        if Number in types:  # a whole number suits a model of fractions, though not the reverse
            types.add(float)
        if not types or any(_type_of(name) in types for name in filterfalse(is_class, self.names)):
            return
        for example in filterfalse(is_class, self.names):
            whole = " (whole numbers)" if _type_of(example) is Number else ""
            raise ValueError(
                f"X holds symbols such as {symbols[0]!r:.60}, but the model's are of another "
                f"type{whole}, such as {example!r:.60}; convert X to that type"
            )

    def to_record(self) -> Record:
        return {"names": self.names, "hints": self.hints}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(field(record, "names", list), field(record, "hints", dict))
        expect(len(self) == len(record["names"]), "symbols")
        return self


def _as_list(sequence: object) -> object:
    """Return a series, or an array of one column, as a list of symbols."""
    if isinstance(sequence, np.ndarray):
        return sequence[:, 0] if sequence.shape[1:] == (1,) else sequence
    if (cells := cells_of(sequence)) is not sequence and None in cells:
        raise ValueError(f"item {cells.index(None)} of a series is missing, which is not a symbol")
    return cells


def _has_fraction(symbol: Label) -> bool:
    if isinstance(symbol, tuple):
        return any(map(_has_fraction, symbol))
    return isinstance(symbol, float | np.floating) and not float(symbol).is_integer()


def _type_of(symbol: Label) -> type:
    return float if isinstance(symbol, float) and not symbol.is_integer() else type_of(symbol)


def _n_columns(symbol: Label) -> int:
    return len(symbol) if isinstance(symbol, tuple) else 1


def corpus_of(rows: Ids, starts: Offsets) -> Corpus:
    """Make a corpus with one attribute a token, or none where its number is -1."""
    if rows.min(initial=0) >= 0:
        return Corpus(np.arange(len(rows) + 1), rows, starts=starts)
    return Corpus(np.append(0, np.cumsum(rows >= 0)), rows[rows >= 0], starts=starts)


def kind_of(word: str) -> str:
    """Return a word's shape, cut to a few kinds."""
    shape = word_shape(str.__str__(word))  # the text of a subclass, such as a StrEnum
    return shape if len(shape) <= 3 else shape[0] + "".join(c for c in "Xxd-.@/" if c in shape[1:])


def classes_of(symbol: Label, hint: Label = None) -> list[str]:
    """Name the classes that hold a symbol, from the most general to the most specific."""
    if not isinstance(symbol, str):
        return [UNKNOWN]
    stem, lower = f"<unk {kind_of(symbol)}", symbol.lower()
    names = [UNKNOWN, stem + ">"]
    if hint is not None:
        stem += f" ={hint}"
        names.append(stem + ">")
    lengths = range(1, min(LONGEST_SUFFIX, len(lower) - 1) + 1)
    return names + [f"{stem} -{lower[-n:]}>" for n in lengths]


def is_class(symbol: object) -> bool:
    """Tell the name of a class from an ordinary symbol."""
    return isinstance(symbol, str) and (
        symbol == UNKNOWN or (symbol.startswith("<unk ") and symbol.endswith(">"))
    )
