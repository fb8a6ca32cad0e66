"""The fitted state of an n-gram model, and its view by n-gram."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from loglin_core._native.features import StringTable
from loglin_core._native.ngrams import MARKS, Listing, Table
from loglin_core.features.schema import check_known_words
from loglin_core.formats.sentences import text_batches
from loglin_core.models.mappings import Key, View
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets
from loglin_core.support.normalization import normal_form
from loglin_core.support.stored import Record, Stored, expect, field

UNKNOWN, START, END = range(len(MARKS))
_CHUNK = 10_000
_NO_SCORES = np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)


class Scores(NamedTuple):
    """The scores of each sentence."""

    totals: Floats  # log probabilities
    lengths: Offsets  # the number of words that were scored, with any </s>
    unknown: Offsets  # how many of those scored as <unk>
    per_word: Floats  # every word's log probability, if that was requested

    def mean(self) -> float:
        """Return the mean log probability of a word."""
        if not self.lengths.any():
            raise ValueError("there are no sentences to score, or no words in them")
        return float(self.totals.sum() / self.lengths.sum())

    def perplexity(self) -> float:
        """Return the perplexity of all the sentences together."""
        with np.errstate(over="ignore"):
            return float(np.exp(-self.mean()))

    def unknown_share(self) -> float:
        """Return the share of unknown words, in sentences that were scored with their ends."""
        return int(self.unknown.sum()) / max(int(self.lengths.sum()) - len(self.lengths), 1)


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
        X: object,
        normalize: str | None,
        n_threads: int | None,
        bos: bool = True,
        eos: bool = True,
        *,
        per_word: bool = False,
        warns: bool = True,
    ) -> Scores:
        """Score sentences. With `warns`, notice text whose words are nearly all unknown."""
        options = (
            checks.flag(bos, "bos"),
            checks.flag(eos, "eos"),
            per_word,
            checks.threads(n_threads),
        )
        batches = text_batches(X, normal_form(normalize), self.characters)
        parts = [self.table.score(batch, self.vocabulary, *options) for batch in batches]
        if len(parts) == 1:
            scores = Scores(*parts[0])
        else:
            scores = Scores(*map(np.concatenate, zip(_NO_SCORES, *parts, strict=True)))
        if warns and np.count_nonzero(scores.unknown):
            n = len(scores.lengths)
            check_known_words(int(scores.unknown.sum()), int(scores.lengths.sum()) - n * eos, n)
        return scores

    def prefix(self, context: object, normalize: str | None) -> Ids:
        """Return the ids of a sentence's first words, after that of <s>."""
        batch = next(text_batches([context], normal_form(normalize), self.characters))
        ids = batch.numbers(self.vocabulary, False)[0]
        ids = ids[1:] if len(ids) and ids[0] == START else ids
        return np.append(START, np.where(ids < len(MARKS), UNKNOWN, ids)).astype(np.int32)

    def __reduce__(self) -> tuple[object, ...]:
        return self.from_record, (self.to_record(),)

    def to_record(self) -> Record:
        levels = self.table.arrays()
        return {"vocabulary": self.vocabulary, "levels": levels, "characters": self.characters}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        levels = field(record, "levels", list)
        expect(all(isinstance(array, np.ndarray) for level in levels for array in level), "n-grams")
        vocabulary, table = field(record, "vocabulary", StringTable), Table(levels)
        expect(len(vocabulary) == table.sizes()[0], "vocabulary")
        expect(vocabulary.find(MARKS).tolist() == [UNKNOWN, START, END], "vocabulary")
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

    def _find(self, first: object, second: object) -> float | None:
        if not isinstance(first, tuple) or not isinstance(second, str):
            return None
        if not all(isinstance(word, str) for word in first):
            return None
        words = self._state.vocabulary.find([*first, second])
        found = self._state.table.find(words) if words.min() >= 0 else None
        return found and (found[1] if self._counts else math.exp(found[0]))
