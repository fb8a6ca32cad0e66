"""The fitted state of an n-gram model, and its view by n-gram."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from loglin_core._native.features import Batch, StringTable
from loglin_core._native.ngrams import MARKS, Listing, Table
from loglin_core.models.mappings import Key, View
from loglin_core.support.arrays import Floats, Offsets
from loglin_core.support.stored import Record, Stored, expect, field

_CHUNK = 10_000


class Scores(NamedTuple):
    """What scoring finds for each sentence."""

    totals: Floats  # log probabilities
    lengths: Offsets  # the words that were scored, with any end
    unknown: Offsets  # how many of those scored as <unk>
    each: Floats  # every word's log probability, if that was asked for

    def mean(self) -> float:
        """Return the mean log probability of a word."""
        if not self.lengths.any():
            raise ValueError("there are no sentences to score, or no words in them")
        return float(self.totals.sum() / self.lengths.sum())


@dataclass(frozen=True, eq=False)
class NGramTables(Stored, kind="ngram-tables"):
    """A vocabulary, and the n-grams over it."""

    vocabulary: StringTable
    table: Table
    characters: bool

    @cached_property
    def words(self) -> list[str]:
        """The vocabulary, as Python's strings."""
        return list(self.vocabulary)

    def score(
        self,
        batches: Iterable[Batch],
        n_threads: int,
        bos: bool = True,
        eos: bool = True,
        each: bool = False,
    ) -> Scores:
        """Score sentences, adding the marks that `bos` and `eos` ask for."""
        parts = [self.table.score(b, self.vocabulary, bos, eos, each, n_threads) for b in batches]
        if len(parts) == 1:
            return Scores(*parts[0])
        parts.append((np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)))
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_record, (self.to_record(),)

    def to_record(self) -> Record:
        levels = self.table.arrays()
        return {"vocabulary": self.vocabulary, "levels": levels, "characters": self.characters}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        levels = field(record, "levels", list)
        expect(all(isinstance(each, np.ndarray) for level in levels for each in level), "n-grams")
        vocabulary, table = field(record, "vocabulary", StringTable), Table(levels)
        expect(len(vocabulary) == table.sizes()[0], "vocabulary")
        expect(vocabulary.find(MARKS).tolist() == [0, 1, 2], "vocabulary")
        return cls(vocabulary, table, field(record, "characters", bool))


class NGramView(View):
    """The listed n-grams' counts or probabilities, keyed (context, word)."""

    def __init__(self, state: NGramTables, counts: bool) -> None:
        self._state, self._counts = state, counts

    def __len__(self) -> int:
        return sum(self._state.table.sizes())

    def __iter__(self) -> Iterator[Key]:
        listing, name = Listing(self._state.table), self._state.words.__getitem__
        for order, size in enumerate(self._state.table.sizes()):
            for first in range(0, size, _CHUNK):
                for *context, word in listing.words(order, first, _CHUNK).tolist():
                    yield tuple(map(name, context)), name(word)

    def _find(self, first: Any, second: Any) -> float | None:
        if not isinstance(first, tuple) or not all(isinstance(w, str) for w in (*first, second)):
            return None
        words = self._state.vocabulary.find([*first, second])
        found = self._state.table.find(words) if words.min() >= 0 else None
        return found and (found[1] if self._counts else math.exp(found[0]))
