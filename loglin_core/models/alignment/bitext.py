"""Parallel text as word numbers."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np

from loglin_core._native.alignment import LONGEST
from loglin_core._native.features import Batch, StringTable
from loglin_core.features.schema import check_known_words
from loglin_core.formats.sentences import text_batches
from loglin_core.support.arrays import Ids, Offsets, starts_of
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.normalization import Form

NULL, UNSEEN = 0, 1
MARKS = ("\0null", "\0unseen")  # the first two words of a vocabulary; no file holds a NUL
_FEW_WORDS = 10  # too few to tell their language
Vocabularies = tuple[StringTable, StringTable]


class Side(NamedTuple):
    """The sentences of one language."""

    ids: Ids
    starts: Offsets
    size: int  # of the vocabulary


class Bitext(NamedTuple):
    """Pairs of sentences. A pair with an empty or an overlong side is empty on both."""

    source: Side
    target: Side

    @classmethod
    def read(
        cls, source: Any, target: Any, words: Vocabularies, grow: bool, form: Form
    ) -> tuple[Self, Offsets]:
        """Return the pairs, and their true lengths, with a row for each side."""
        streams = [text_batches(X, form) for X in (source, target)]
        firsts = [list(islice(stream, 1)) for stream in streams]
        sides = [
            _numbers(chain(first, rest), own, grow)
            for first, rest, own in zip(firsts, streams, words, strict=True)
        ]
        n, m = (len(lengths) for _, lengths in sides)
        if n != m:
            raise ValueError(f"the source has {n} sentences, but the target has {m}")
        if not grow and n:
            _check_words([first[0] for first in firsts], [ids for ids, _ in sides], words, n)
        lengths = np.array([lengths for _, lengths in sides])
        if len(long := np.flatnonzero(lengths.max(axis=0) > LONGEST)):
            warn(
                f"{len(long):,} pair(s) have over {LONGEST:,} words on a side and get no links; "
                f"the first is pair {long[0]}",
                InputWarning,
            )
        kept = ((lengths > 0) & (lengths <= LONGEST)).all(axis=0)
        made = (
            Side(np.maximum(ids[np.repeat(kept, own)], UNSEEN), starts_of(own * kept), len(table))
            for (ids, own), table in zip(sides, words, strict=True)
        )
        return cls(*made), lengths

    def by_shape(self) -> "Bitext":
        """Sort the pairs by their lengths, so that passes run through memory in order."""
        order, sides = np.argsort(self.shapes, kind="stable"), []
        for ids, starts, size in self:
            lengths = np.diff(starts)[order]
            moved = starts_of(lengths)
            places = np.repeat(starts[order] - moved[:-1], lengths) + np.arange(len(ids))
            sides.append(Side(ids[places], moved, size))
        return Bitext(*sides)

    @property
    def directions(self) -> tuple["Bitext", "Bitext"]:
        """These pairs, and the same from target to source."""
        return self, Bitext(self.target, self.source)

    @property
    def shapes(self) -> Offsets:
        """One number for each pair's two lengths."""
        return np.asarray(np.diff(self.source.starts) * (LONGEST + 1) + np.diff(self.target.starts))


def _check_words(firsts: list[Batch], ids: list[Ids], words: Vocabularies, n_pairs: int) -> None:
    """Warn if the sides fit each other's vocabulary far better than their own, or fit neither."""
    unknown = [int(np.count_nonzero(own < 0)) for own in ids]
    share = min(n / max(len(own), 1) for n, own in zip(unknown, ids, strict=True))
    crossed = (batch.numbers(own, False)[0] for batch, own in zip(firsts, words[::-1], strict=True))
    if (
        share > 0.2
        and min(map(len, ids)) >= _FEW_WORDS
        and all(2 * np.count_nonzero(own < 0) < share * len(own) for own in crossed)
    ):
        warn(
            "the source's words are those of the target in training, and the other way round; "
            "swap the two",
            InputWarning,
        )
        return
    for n, own in zip(unknown, ids, strict=True):
        check_known_words(n, len(own), n_pairs)


def _numbers(batches: Iterable[Batch], words: StringTable, grow: bool) -> tuple[Ids, Offsets]:
    parts = [batch.numbers(words, grow) for batch in batches]
    ids, lengths = zip((np.empty(0, np.int32), np.empty(0, np.int64)), *parts, strict=True)
    return np.concatenate(ids), np.concatenate(lengths)
