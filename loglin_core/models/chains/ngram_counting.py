"""Reads a language model's training text, on one machine or on the workers of a cluster."""

import numpy as np

from loglin_core._native.features import StringTable
from loglin_core._native.ngrams import MARKS, Counts
from loglin_core.formats.sentences import Lines, text_batches
from loglin_core.models.chains.ngram_tables import END
from loglin_core.sharding.inputs import shards_of
from loglin_core.sharding.shards import Part
from loglin_core.support import checks
from loglin_core.support.arrays import Ids
from loglin_core.support.normalization import Form


def counted(X: object, order: int, form: Form, characters: bool, n_threads: int | None) -> Counts:
    """Read the text. Each worker counts its longest n-grams, and sends each of them once."""
    parts, counts = shards_of(X, None, needs_y=False), Counts(order, checks.threads(n_threads))
    if parts.remote:
        for contents in parts.sum(_count_shard, order, form, characters, parts.threads(n_threads)):
            counts.absorb(*contents)
    else:
        for batch in text_batches(X, form, characters):
            counts.add(batch)
    return counts


def _count_shard(
    part: Part, order: int, form: Form, characters: bool, n_threads: int
) -> list[tuple[StringTable, Ids, Ids]]:
    X, counts = part.X, Counts(order, n_threads, True)
    holds_lines = isinstance(X, list) and all(isinstance(line, str) for line in X)
    for batch in text_batches(Lines(X) if holds_lines else X, form, characters):  # type: ignore
        counts.add(batch)
    return [counts.contents()]


def limit_vocabulary(counts: Counts, min_count: int, max_words: int | None) -> None:
    """Turn the rarer words into <unk>."""
    totals = counts.word_counts()
    if totals.sum() == totals[END]:
        raise ValueError("there is nothing to train on")
    kept = np.arange(len(totals)) < len(MARKS)
    ranked = np.argsort(-totals[len(MARKS) :], kind="stable")[:max_words] + len(MARKS)
    kept[ranked] = totals[ranked] >= min_count
    if not kept.all():
        counts.keep_words(kept)
