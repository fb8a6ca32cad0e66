"""The fitted state of an aligner."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from loglin_core._native import alignment
from loglin_core._native.alignment import FERTILITIES, FERTILITIES_AT, LONGEST, MODELS
from loglin_core._native.features import StringTable
from loglin_core.models.alignment.bitext import MARKS, NULL, UNSEEN, Bitext
from loglin_core.models.mappings import Key, View
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, starts_of
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field

MOST_TENSION = 50
FLOOR = 1e-12  # the probability of a pair that is not listed, where no prior gives one


@dataclass(frozen=True, eq=False)
class Direction(StoredFields, kind="alignment-direction"):
    """A model of the target given the source; src/alignment_records.hpp describes the fields."""

    model: str
    offsets: Offsets
    sources: Ids
    probabilities: Floats
    floors: Floats
    own: Floats  # with a table of positions for each of `shapes` at its end
    shapes: Offsets  # rising
    null_probability: float
    tension: float
    counts: Floats | None = None

    def table_starts(self, model: str) -> Offsets:
        """Return the boundaries of Model 2's or Model 3's tables of positions in `own`."""
        widths, heights = np.divmod(self.shapes, LONGEST + 1)
        first = FERTILITIES_AT + FERTILITIES * len(self.floors)
        return first + starts_of((widths + (model == "ibm2")) * heights)

    def run(self, text: Bitext, n_threads: int, counted: str | None = None, **wanted: Any) -> float:
        """Make one pass, and return the log-likelihood."""
        places = np.searchsorted(self.shapes, text.shapes)
        found = (np.append(self.shapes, -1)[places] == text.shapes) & (text.shapes > 0)
        positions = np.where(found, self.table_starts(self.model)[places], -1)
        return alignment.run(text, self, positions, counted or self.model, n_threads, **wanted)

    def links(self, text: Bitext, n_threads: int) -> Ids:
        """Give each target word's best source position, from 1, or 0 for the null word."""
        self.run(text, n_threads, links=(links := np.zeros(len(text.target.ids), np.int32)))
        return links

    def keys(self) -> Offsets:
        """Return ``target word * source words + source word`` for each translation."""
        rows = np.arange(len(self.offsets) - 1) * len(self.floors)
        return np.repeat(rows, np.diff(self.offsets)) + self.sources

    def place(self, source: int, target: int) -> int:
        """Return the index of a translation, or -1."""
        first, end = self.offsets[target : target + 2]
        k = int(first + np.searchsorted(self.sources[first:end], source))
        return k if k < end and self.sources[k] == source else -1

    def keeping(self, kept: Flags) -> Self:
        """Drop some translations."""
        places = np.flatnonzero(kept)
        return replace(
            self,
            offsets=np.searchsorted(places, self.offsets),
            sources=self.sources[places],
            probabilities=self.probabilities[places],
            counts=None if self.counts is None else self.counts[places],
        )

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(**record)
        size = len(array_field(record, "sources", np.int32, None))
        offsets, shapes = (
            array_field(record, name, np.int64, None) for name in ("offsets", "shapes")
        )
        expect(self.model in MODELS and 0 < self.null_probability < 1, "model")
        expect(0 <= self.tension <= MOST_TENSION, "tension")
        expect(offsets[0] == 0 and offsets[-1] == size and (np.diff(offsets) >= 0).all(), "offsets")
        expect((np.diff(shapes, prepend=0, append=(LONGEST + 1) ** 2) > 0).all(), "shapes")
        floors = array_field(record, "floors", np.float64, None)
        own = array_field(record, "own", np.float64, int(self.table_starts(self.model)[-1]))
        for values in (array_field(record, "probabilities", np.float64, size), floors, own):
            expect(((values >= 0) & (values <= 1 + 1e-9)).all(), "probabilities")
        expect(own.min() >= 1e-100, "probabilities")
        expect((array_field(record, "counts", np.float64, size) >= 0).all(), "counts")
        expect(((self.sources >= 0) & (self.sources < len(floors))).all(), "sources")
        expect((np.diff(self.keys()) > 0).all(), "sources")
        return self


@dataclass(frozen=True, eq=False)
class AlignerTables(StoredFields, kind="aligner-tables"):
    """Two vocabularies, and a model in each direction."""

    source_words: StringTable
    target_words: StringTable
    forward: Direction
    reverse: Direction

    @classmethod
    def from_record(cls, record: Record) -> Self:
        words = [field(record, f"{side}_words", StringTable) for side in ("source", "target")]
        expect(all(each.find(MARKS).tolist() == [NULL, UNSEEN] for each in words), "words")
        for name, step in (("forward", 1), ("reverse", -1)):
            tables = field(record, name, Direction)
            expect(
                [len(tables.floors), len(tables.offsets) - 1] == [*map(len, words)][::step], name
            )
        return cls(**record)


class TranslationView(View):
    """One direction's counts or probabilities, keyed (given word or None, word)."""

    def __init__(self, state: AlignerTables, reverse: bool, counts: bool) -> None:
        self._tables = state.reverse if reverse else state.forward
        self._given, self._words = (state.source_words, state.target_words)[:: -1 if reverse else 1]
        self._values: Any = self._tables.counts if counts else self._tables.probabilities

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Key]:
        offsets = self._tables.offsets
        for word in range(len(self._words)):
            for given in self._tables.sources[offsets[word] : offsets[word + 1]].tolist():
                yield None if given == NULL else self._given[given], self._words[word]

    def smoothed(self, given: str | None, word: str) -> float:
        """Return a listed probability, or else what a prior leaves to any pair of known words."""
        if (numbers := self._numbers(given, word)) is None:
            return 0.0
        floor = float(self._tables.floors[numbers[0]])
        return self.get((given, word), floor * (floor != FLOOR))

    def _numbers(self, given: Any, word: Any) -> tuple[int, int] | None:
        if not isinstance(given, str | None) or not isinstance(word, str):
            return None
        source = NULL if given is None else int(self._given.find([given])[0])
        target = int(self._words.find([word])[0])
        return (source, target) if min(source, target) >= 0 else None

    def _find(self, first: Any, second: Any) -> float | None:
        numbers = self._numbers(first, second)
        k = self._tables.place(*numbers) if numbers else -1
        return None if k < 0 else float(self._values[k])
