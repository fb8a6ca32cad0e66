"""An aligner's training text in one direction, and the sums that EM needs of it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from loglin_core._native import alignment
from loglin_core.models.alignment.bitext import Bitext, Vocabularies
from loglin_core.models.alignment.tables import Direction
from loglin_core.sharding.shards import Part, Shards
from loglin_core.support.arrays import Floats, Ids, Offsets
from loglin_core.support.normalization import Form


class Texts:
    """Shards of sentence pairs, with the sizes of the two vocabularies."""

    def __init__(
        self, shards: Shards[Bitext], n_source: int, n_target: int, n_threads: int
    ) -> None:
        self.shards, self.n_source, self.n_target = shards, n_source, n_target
        self._n_threads = n_threads

    @cached_property
    def shapes(self) -> Offsets:
        """The `Bitext.shapes` that occur, but for that of empty pairs."""
        return self.shards.reduce(np.union1d, lambda text: np.setdiff1d(text.shapes, [0]))

    def cooccurrences(self) -> tuple[Offsets, Ids]:
        """Give, for each target word, the source words that share a pair with it."""
        return self.shards.reduce(_united, alignment.cooccurrences)

    def likelihood(self, tables: Direction) -> float:
        """Return the log-likelihood."""
        return self.shards.sum(_likelihood, replace(tables, counts=None), self._n_threads)

    def count(self, tables: Direction, model: str) -> tuple[float, Floats, Floats]:
        """Give it with the expected counts of a model, written over the old ones if possible."""
        sent = replace(tables, counts=None) if self.shards.remote else tables
        return self.shards.sum(_count, sent, model, self._n_threads)


def read_texts(
    parts: Shards[Part], words: Vocabularies, n_threads: int, form: Form
) -> tuple[Vocabularies, list[Texts]]:
    """Return the vocabularies with any new words, and the text in both directions."""
    if parts.remote:
        words = parts.reduce(_joined, _vocabularies, words, form)
    shards = parts.map(_read, words, form)
    if not shards.sum(lambda text: len(text.source.ids)):
        raise ValueError("there is nothing to train on: no pair has words on both sides")
    turned, sizes = shards.map(lambda text: text.directions[1]), [len(own) for own in words]
    return words, [
        Texts(shards, sizes[0], sizes[1], n_threads),
        Texts(turned, sizes[1], sizes[0], n_threads),
    ]


def _read(part: Part, words: Vocabularies, form: Form) -> Bitext:
    return Bitext.read(part.X, part.y, words, grow=True, form=form)[0].by_shape()


def _vocabularies(part: Part, words: Vocabularies, form: Form) -> Vocabularies:
    Bitext.read(part.X, part.y, words, grow=True, form=form)
    return words


def _joined(first: Vocabularies, second: Vocabularies) -> Vocabularies:
    for ours, theirs in zip(first, second, strict=True):
        ours.add(theirs)
    return first


def _united(first: tuple[Offsets, Ids], second: tuple[Offsets, Ids]) -> tuple[Offsets, Ids]:
    rows = np.arange(len(first[0])) << 32
    keys = np.concatenate([np.repeat(rows[:-1], np.diff(at)) + ids for at, ids in (first, second)])
    keys.sort(kind="stable")  # which merges the two runs
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.searchsorted(keys, rows), (keys & 0xFFFFFFFF).astype(np.int32)


def _likelihood(text: Bitext, tables: Direction, n_threads: int) -> float:
    return tables.run(text, n_threads)


def _count(
    text: Bitext, tables: Direction, model: str, n_threads: int
) -> tuple[float, Floats, Floats]:
    counts = np.empty(len(tables.sources)) if tables.counts is None else tables.counts
    counts[:], own = 0, np.zeros(len(tables.own))
    return tables.run(text, n_threads, model, counts=(counts, own)), counts, own
