"""The fitted state of an aligner, and inference with it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from loglin_core._native import alignment
from loglin_core._native.alignment import FERTILITIES, FERTILITIES_AT, LONGEST, MODELS
from loglin_core._native.features import StringTable, decode_symbols
from loglin_core.models.alignment.bitext import MARKS, NULL, UNSEEN, Bitext
from loglin_core.models.mappings import Key, View
from loglin_core.support.arrays import Floats, Ids, Offsets, find_sorted, split, starts_of
from loglin_core.support.arrow import ArrowArray
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field

MAX_TENSION = 50
FLOOR = 1e-12  # the probability of a pair of words that is not listed, if there is no prior
Links = list[list[tuple[int, int]]]


@dataclass(frozen=True, eq=False)
class Direction(StoredFields, kind="alignment-direction"):
    """A model of the target given the source; src/alignment_records.hpp describes the layout."""

    model: str
    offsets: Offsets  # the translation table has a sparse row for each target word
    sources: Ids
    probabilities: Floats
    counts: Floats
    floors: Floats  # for each source word, the probability of a pair that is not listed
    parameters: Floats  # distortions, fertilities, and a table of positions for each of `shapes`
    shapes: Offsets  # sorted; see `Bitext.shapes`
    null_probability: float
    tension: float

    @property
    def positions_at(self) -> int:
        """Where the tables of positions begin in `parameters`."""
        return FERTILITIES_AT + FERTILITIES * len(self.floors)

    def table_starts(self, model: str) -> Offsets:
        """Return the boundaries of Model 2's or Model 3's tables of positions in `parameters`."""
        widths, heights = np.divmod(self.shapes, LONGEST + 1)
        return self.positions_at + starts_of((widths + (model == "ibm2")) * heights)

    def keys(self) -> Offsets:
        """Return ``target word * source words + source word`` for each listed pair, in order."""
        rows = np.arange(len(self.offsets) - 1) * len(self.floors)
        return np.repeat(rows, np.diff(self.offsets)) + self.sources

    def copy(self) -> Self:
        """Copy the arrays that EM overwrites."""
        return replace(self, probabilities=self.probabilities.copy(), counts=self.counts.copy())

    def log_likelihood(self, text: Bitext, n_threads: int) -> float:
        """Return the log probability of the targets given the sources."""
        return alignment.run(text, self, self._positions(text), self.model, n_threads)

    def expect(self, text: Bitext, model: str, n_threads: int) -> tuple[float, Floats, Floats]:
        """Return the log-likelihood, and the expected counts of pairs and of `model`'s parameters.

        To save memory, the first counts overwrite `counts`, unless that array is empty.
        """
        pairs = self.counts if len(self.counts) else np.empty(len(self.sources))
        pairs[:] = 0
        counts, positions = (pairs, np.zeros(len(self.parameters))), self._positions(text)
        return alignment.run(text, self, positions, model, n_threads, counts=counts), *counts

    def viterbi(self, text: Bitext, n_threads: int) -> Ids:
        """Return each target word's best source position, from 1, or 0 for the null word."""
        links = np.zeros(len(text.target.ids), np.int32)
        alignment.run(text, self, self._positions(text), self.model, n_threads, links=links)
        return links

    def posteriors(self, text: Bitext, n_threads: int) -> list[Floats]:
        """Return a (target length, source length) table of link probabilities for each pair."""
        widths, heights = np.diff([side.starts for side in text])
        starts = starts_of((widths + 1) * heights)
        cells = np.zeros(starts[-1])
        alignment.run(text, self, self._positions(text), self.model, n_threads, posteriors=cells)
        tables = zip(split(cells.clip(0, 1), starts), widths, strict=True)
        return [table.reshape(-1, width + 1)[:, 1:] for table, width in tables]

    def _positions(self, text: Bitext) -> Offsets:
        """Return where each pair's table of positions begins in `parameters`, or -1."""
        tables = find_sorted(self.shapes, text.shapes())
        return np.where(tables >= 0, self.table_starts(self.model)[tables], -1)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        # Version 1 has another name for the parameters.
        record = {"parameters" if key == "own" else key: value for key, value in record.items()}
        self, size = cls(**record), len(array_field(record, "sources", np.int32, None))
        offsets = array_field(record, "offsets", np.int64, None)
        shapes = array_field(record, "shapes", np.int64, None)
        expect(self.model in MODELS and 0 < self.null_probability < 1, "model")
        expect(0 <= self.tension <= MAX_TENSION, "tension")
        expect(offsets[0] == 0 and offsets[-1] == size and (np.diff(offsets) >= 0).all(), "offsets")
        expect((np.diff(shapes, prepend=0, append=(LONGEST + 1) ** 2) > 0).all(), "shapes")
        floors = array_field(record, "floors", np.float64, None)
        n_parameters = int(self.table_starts(self.model)[-1])
        parameters = array_field(record, "parameters", np.float64, n_parameters)
        for values in (array_field(record, "probabilities", np.float64, size), floors, parameters):
            expect(((values >= 0) & (values <= 1 + 1e-9)).all(), "probabilities")
        expect(parameters.min() >= 1e-100, "probabilities")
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

    def align(self, text: Bitext, method: str, n_threads: int) -> Links:
        """Return each pair's links, symmetrised by the named method."""
        codes, starts = self._links(text, method, n_threads)
        distinct, places = np.unique(codes, return_inverse=True)  # equal links share one tuple
        links = [divmod(code, LONGEST) for code in distinct.tolist()]
        return decode_symbols(places.astype(np.int32), starts, links)

    def align_to_arrow(self, text: Bitext, method: str, n_threads: int) -> ArrowArray:
        """Return the same as a column of lists of structs."""
        codes, starts = self._links(text, method, n_threads)
        source, target = np.divmod(codes, LONGEST)
        return ArrowArray.of_structs(source=source, target=target).in_lists(starts)

    def _links(self, text: Bitext, method: str, n_threads: int) -> tuple[Ids, Offsets]:
        forward, reverse = (np.zeros(len(side.ids), np.int32) for side in text.reversed())
        if method != "reverse":
            forward = self.forward.viterbi(text, n_threads)
        if method != "forward":
            reverse = self.reverse.viterbi(text.reversed(), n_threads)
        return alignment.symmetrize(text, forward, reverse, method)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        words = [field(record, f"{side}_words", StringTable) for side in ("source", "target")]
        expect(all(table.find(MARKS).tolist() == [NULL, UNSEEN] for table in words), "words")
        sizes = [len(table) for table in words]
        for name, expected in (("forward", sizes), ("reverse", sizes[::-1])):
            tables = field(record, name, Direction)
            expect([len(tables.floors), len(tables.offsets) - 1] == expected, name)
        return cls(**record)


class TranslationView(View):
    """One direction's counts or probabilities, keyed (given word or None, word)."""

    def __init__(self, state: AlignerTables, reverse: bool = False, counts: bool = False) -> None:
        self._tables = state.reverse if reverse else state.forward
        self._given, self._words = (state.source_words, state.target_words)[:: -1 if reverse else 1]
        self._values = self._tables.counts if counts else self._tables.probabilities

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Key]:
        for word, row in enumerate(split(self._tables.sources, self._tables.offsets)):
            for given in row.tolist():
                yield None if given == NULL else self._given[given], self._words[word]

    def smoothed(self, given: str | None, word: str) -> float:
        """Return a listed probability, or else what the prior leaves to any two known words."""
        source, target = self._ids(given, word)
        floor = float(self._tables.floors[source]) if min(source, target) >= 0 else 0.0
        return self.get((given, word), floor * (floor != FLOOR))

    def _ids(self, given: object, word: object) -> tuple[int, int]:
        if not isinstance(given, str | None) or not isinstance(word, str):
            return -1, -1
        source = NULL if given is None else int(self._given.find([given])[0])
        return source, int(self._words.find([word])[0])

    def _find(self, first: object, second: object) -> float | None:
        source, target = self._ids(first, second)
        if min(source, target) < 0:
            return None
        start, end = self._tables.offsets[target : target + 2]
        k = start + np.searchsorted(self._tables.sources[start:end], source)
        return float(self._values[k]) if k < end and self._tables.sources[k] == source else None
