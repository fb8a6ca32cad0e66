"""Parallel text as word ids, on one machine or in shards."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import NamedTuple, Self

import numpy as np

from loglin_core._native.alignment import LONGEST
from loglin_core._native.features import Batch, StringTable
from loglin_core.features.schema import check_known_words
from loglin_core.formats.sentences import text_batches
from loglin_core.sharding.shards import Part, Shards
from loglin_core.support.arrays import Ids, Offsets, starts_of
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.normalization import Form

NULL, UNSEEN = 0, 1
MARKS = ("\0null", "\0unseen")  # the first two words of a vocabulary; no file contains a NUL
_FEW_WORDS = 10  # too few to identify their language
Vocabularies = tuple[StringTable, StringTable]


class Side(NamedTuple):
    """The sentences of one language."""

    ids: Ids
    starts: Offsets
    size: int  # of the vocabulary


class Bitext(NamedTuple):
    """Sentence pairs. A pair with an empty or an overlong side is empty on both."""

    source: Side
    target: Side

    @classmethod
    def read(
        cls, source: object, target: object, words: Vocabularies, grow: bool, form: Form
    ) -> tuple[Self, Offsets]:
        """Return the pairs, and their original lengths with a row for each side."""
        streams = [text_batches(X, form, splits=False) for X in (source, target)]
        heads = [list(islice(stream, 1)) for stream in streams]
        ids, sizes = zip(*map(_encode, map(chain, heads, streams), words, [grow] * 2), strict=True)
        n, m = map(len, sizes)
        if n != m:
            raise ValueError(f"the source has {n} sentences, but the target has {m}")
        if not grow and n:
            _check_languages([head[0] for head in heads], ids, words, n)
        lengths = np.array(sizes)
        if len(long := np.flatnonzero(lengths.max(axis=0) > LONGEST)):
            warn(
                f"{len(long):,} pair(s) have over {LONGEST:,} words on a side and get no links; "
                f"the first is pair {long[0]}",
                InputWarning,
            )
        kept = ((lengths > 0) & (lengths <= LONGEST)).all(axis=0)
        sides = (
            Side(
                np.maximum(side[np.repeat(kept, size)], UNSEEN), starts_of(size * kept), len(known)
            )
            for side, size, known in zip(ids, lengths, words, strict=True)
        )
        return cls(*sides), lengths

    def reversed(self) -> "Bitext":
        """Swap the source and the target."""
        return Bitext(self.target, self.source)

    def shapes(self) -> Offsets:
        """Encode each pair's two lengths in one number, which is 0 for an empty pair."""
        return np.asarray(np.diff(self.source.starts) * (LONGEST + 1) + np.diff(self.target.starts))

    def sorted_by_shape(self) -> "Bitext":
        """Sort the pairs by their lengths, so that the kernels read memory in order."""
        order, sides = np.argsort(self.shapes(), kind="stable"), []
        for ids, starts, size in self:
            lengths = np.diff(starts)[order]
            moved = starts_of(lengths)
            places = np.repeat(starts[order] - moved[:-1], lengths) + np.arange(len(ids))
            sides.append(Side(ids[places], moved, size))
        return Bitext(*sides)


def read_shards(
    parts: Shards[Part], words: Vocabularies, form: Form
) -> tuple[Vocabularies, Shards[Bitext]]:
    """Read training pairs, and return them with the vocabularies that include their words."""

    def read(part: Part, words: Vocabularies) -> tuple[Vocabularies, Bitext]:
        return words, Bitext.read(part.X, part.y, words, True, form)[0]

    def merge(first: Vocabularies, second: Vocabularies) -> Vocabularies:
        for table, other in zip(first, second, strict=True):
            table.add(other)
        return first

    if parts.remote:  # all workers must number the words alike
        words = parts.reduce(merge, lambda part, words: read(part, words)[0], words)
    shards = parts.map(lambda part, words: read(part, words)[1].sorted_by_shape(), words)
    if not shards.sum(lambda text: len(text.source.ids)):
        raise ValueError("there is nothing to train on: no pair has words on both sides")
    return words, shards


def _encode(batches: Iterable[Batch], words: StringTable, grow: bool) -> tuple[Ids, Offsets]:
    parts = [batch.numbers(words, grow) for batch in batches]
    ids, lengths = zip((np.empty(0, np.int32), np.empty(0, np.int64)), *parts, strict=True)
    return np.concatenate(ids), np.concatenate(lengths)


def _check_languages(
    heads: list[Batch], ids: tuple[Ids, ...], words: Vocabularies, n_pairs: int
) -> None:
    """Warn if the two sides seem to be swapped, or if most of their words are unknown."""
    unknown = [(int(np.count_nonzero(side < 0)), len(side)) for side in ids]
    share = min(n / max(size, 1) for n, size in unknown)
    swapped = (
        head.numbers(table, False)[0] for head, table in zip(heads, words[::-1], strict=True)
    )
    if (
        share > 0.2
        and min(map(len, ids)) >= _FEW_WORDS
        and all(2 * np.count_nonzero(side < 0) < share * len(side) for side in swapped)
    ):
        cause = "the source's words are those of the target in training, and the other way round"
        warn(f"{cause}; swap the two", InputWarning)
    else:
        for n, size in unknown:
            check_known_words(n, size, n_pairs)
