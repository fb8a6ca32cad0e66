"""The fitted state of an n-gram model, and its view by n-gram."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from loglin_core._native.features import StringTable
from loglin_core._native.ngrams import (
    MARKS,
    Listing,
    MixtureTable,
    PackedTable,
    PlainTable,
    ProbingTable,
    Queries,
    Table,
)
from loglin_core.features.schema import check_known_words
from loglin_core.formats.sentences import document_batches, text_batches
from loglin_core.models.mappings import Key, View
from loglin_core.models.narrow import Narrow
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, starts_of
from loglin_core.support.normalization import normal_form
from loglin_core.support.stored import Record, Stored, array_field, expect, field

UNKNOWN, START, END = range(len(MARKS))
_CHUNK = 10_000
_NO_SCORES = np.empty(0), *[np.empty(0, np.int64)] * 3, np.empty(0)


class Scores(NamedTuple):
    """The scores of each sentence, or of each text of several."""

    totals: Floats  # log probabilities
    lengths: Offsets  # the number of words that were scored, with any </s>
    unknown: Offsets  # how many of those scored as <unk>
    sentences: Offsets  # the number of sentences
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

    def perplexities(self) -> Floats:
        """Return the perplexity of each sentence or text."""
        with np.errstate(over="ignore"):
            return np.exp(-self.totals / np.maximum(self.lengths, 1))

    def unknown_share(self) -> float:
        """Return the share of unknown words, in sentences that were scored with their ends."""
        return int(self.unknown.sum()) / max(int(self.lengths.sum() - self.sentences.sum()), 1)

    def unknown_shares(self) -> Floats:
        """Return that share for each sentence or text."""
        shares: Floats = self.unknown / np.maximum(self.lengths - self.sentences, 1)
        return shares

    def pooled(self, starts: Offsets | None) -> "Scores":
        """Add up the sentences of each text, given where the texts start."""
        if starts is None or len(starts) == len(self.totals):
            return self
        totals, lengths, unknown, sentences = (np.add.reduceat(x, starts) for x in self[:-1])
        return Scores(totals, lengths, unknown, sentences, self.per_word)


@dataclass(frozen=True, eq=False)
class NGramTables(Stored, kind="ngram-tables"):
    """A vocabulary, and the n-grams over it."""

    vocabulary: StringTable
    table: Table
    characters: bool
    # What the table was built from, unless it is a plain one, which has its own arrays.
    parts: Record = dataclass_field(default_factory=dict)

    @cached_property
    def queries(self) -> Queries:
        """What answers calls on one sentence or one word."""
        return Queries(self.table, self.vocabulary, self.characters)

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
        parts = []
        for batch, starts in document_batches(X, normal_form(normalize), self.characters):
            totals, lengths, unknown, words = self.table.score(batch, self.vocabulary, *options)
            ones = np.ones(len(totals), np.int64)
            parts.append(Scores(totals, lengths, unknown, ones, words).pooled(starts))
        if len(parts) == 1:
            scores = parts[0]
        else:
            scores = Scores(*map(np.concatenate, zip(_NO_SCORES, *parts, strict=True)))
        if warns and np.count_nonzero(scores.unknown):
            n = int(scores.sentences.sum())
            check_known_words(int(scores.unknown.sum()), int(scores.lengths.sum()) - n * eos, n)
        return scores

    def prefix(self, context: object, normalize: str | None) -> Ids:
        """Return the ids of a sentence's first words, after that of <s>."""
        batch = next(text_batches([context], normal_form(normalize), self.characters))
        ids = batch.numbers(self.vocabulary, False)[0]
        ids = ids[1:] if len(ids) and ids[0] == START else ids
        return np.append([START], np.where(ids < len(MARKS), UNKNOWN, ids)).astype(np.int32)

    def listable(self, purpose: str) -> PlainTable:
        """Return the n-grams in the form that can be listed, or say why there is none."""
        if isinstance(self.table, PlainTable | PackedTable):
            return self._plain
        if isinstance(self.table, MixtureTable):
            raise ValueError(f"a mixture has no n-grams of its own to {purpose}; use its models")
        raise ValueError(
            f"KenLM's binary file holds hashes, not n-grams to {purpose}; use its ARPA file"
        )

    @cached_property
    def _plain(self) -> PlainTable:
        assert isinstance(self.table, PlainTable | PackedTable)
        return self.table if isinstance(self.table, PlainTable) else self.table.unpacked()

    def compressed(self, bits: int) -> Self:
        """Round each order's scores and back-offs to so many levels, and pack the n-grams."""
        if "components" in self.parts:
            components = [each.compressed(bits) for each in self.parts["components"]]
            return self.of_parts(
                self.vocabulary, self.characters, self.parts | {"components": components}
            )
        table, levels = self.listable("compress"), []
        for order, (_, _, _, scores, _, backoffs, _) in enumerate(table.arrays()):
            codes = [_codes(values, bits if order else None) for values in (scores, backoffs)]
            levels.append(table.packed_level(order, *codes[0], *codes[1]))
        return self.of_parts(self.vocabulary, self.characters, {"packed": levels})

    @classmethod
    def mixture(cls, components: "list[NGramTables]", weights: Floats) -> Self:
        """Return the linear interpolation of some models."""
        vocabulary = StringTable()
        for component in components:
            vocabulary.add(component.vocabulary)
        ids = np.maximum([component.vocabulary.find(vocabulary) for component in components], 0)
        parts = {"components": components, "ids": ids, "weights": weights}
        return cls.of_parts(vocabulary, components[0].characters, parts)

    @classmethod
    def of_parts(cls, vocabulary: StringTable, characters: bool, parts: Record) -> Self:
        """Build the table from what a model file holds of it, and check it."""
        table: Table
        if "packed" in parts:
            table = PackedTable(_with_arrays(parts["packed"], 2))
        elif "kenlm" in parts:
            data, ids = (
                array_field(parts, "kenlm", np.uint8, None),
                array_field(parts, "ids", np.int32, None),
            )
            table = ProbingTable(data, parts["tables"], ids, checks.threads(None))
        elif "components" in parts:
            components = field(parts, "components", list)
            expect(all(isinstance(each, NGramTables) for each in components), "components")
            weights = array_field(parts, "weights", np.float64, len(components))
            expect((weights >= 0).all() and abs(weights.sum() - 1) < 1e-6, "weights")
            ids = array_field(parts, "ids", np.int32, len(components), None)
            table = MixtureTable([each.table for each in components], ids, weights)
        else:
            table, parts = (
                PlainTable(_with_arrays(map(_migrated, parts["levels"]), 1), checks.threads(None)),
                {},
            )
        expect(len(vocabulary) == table.n_words, "vocabulary")
        expect(vocabulary.find(MARKS).tolist() == [UNKNOWN, START, END], "vocabulary")
        return cls(vocabulary, table, characters, parts)

    def __reduce__(self) -> tuple[object, ...]:
        return self.from_record, (self.to_record(),)

    def to_record(self) -> Record:
        parts = self.parts or {"levels": self._plain.arrays()}
        return {"vocabulary": self.vocabulary, "characters": self.characters} | parts

    @classmethod
    def from_record(cls, record: Record) -> Self:
        parts = {k: v for k, v in record.items() if k not in ("vocabulary", "characters")}
        return cls.of_parts(
            field(record, "vocabulary", StringTable), field(record, "characters", bool), parts
        )


def _codes(values: Floats, bits: int | None) -> tuple[Ids, Floats]:
    """Return a code for each value, and the value of each code. Without `bits`, none changes."""
    if bits is None:
        levels, codes = np.unique(values, return_inverse=True)
        return codes.astype(np.int32), levels
    narrow = Narrow.of(values, bits, np.isinf(values))
    return narrow.codes.astype(np.int32), narrow.levels if len(values) else np.zeros(1)


def _migrated(level: list[object]) -> list[object]:
    """Convert a level that has no shape, and the sizes of its buckets in place of their starts."""
    if len(level) != 6:
        return level
    sizes, words = _arrays(level[:2])
    expect(sizes.dtype == np.int32 and sizes.sum() == words.size, "n-grams")
    return [None, starts_of(sizes).astype(np.int32), *level[1:]]


def _with_arrays(levels: Iterable[list[object]], first: int) -> list[list[object]]:
    """Require that the entries of each level are arrays, from one on."""
    return [[*level[:first], *_arrays(level[first:])] for level in levels]


def _arrays(entries: list[object]) -> list[np.ndarray]:
    arrays = [x for x in entries if isinstance(x, np.ndarray)]
    expect(len(arrays) == len(entries), "n-grams")
    return arrays


class NGramView(View):
    """The listed n-grams' counts or probabilities, keyed (context, word)."""

    def __init__(self, state: NGramTables, counts: bool) -> None:
        self._state, self._counts, self._table = state, counts, state.listable("list")

    def __len__(self) -> int:
        return sum(self._table.sizes())

    def __iter__(self) -> Iterator[Key]:
        listing, name = Listing(self._table), self._state.words.__getitem__
        for order, size in enumerate(self._table.sizes()):
            for first in range(0, size, _CHUNK):
                for *context, word in listing.words(order, first, _CHUNK).tolist():
                    yield tuple(map(name, context)), name(word)

    def _find(self, first: object, second: object) -> float | None:
        if not isinstance(first, tuple) or not isinstance(second, str):
            return None
        if not all(isinstance(word, str) for word in first):
            return None
        words = self._state.vocabulary.find([*first, second])
        found = self._table.find(words) if words.min() >= 0 else None
        return found and (found[1] if self._counts else math.exp(found[0]))
