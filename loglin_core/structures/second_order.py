"""What makes a chain second-order: weights for triples of labels, and pruning for many labels.

`src/problems/label_contexts.hpp` says which weights a pair and a triple of labels get.
"""

from typing import NamedTuple

import numpy as np

from loglin_core._native import engine
from loglin_core.features.index import FeatureIndex
from loglin_core.support.arrays import Floats, Ids, Offsets, starts_of

# With at most so many labels a chain is exact. With more, a position keeps at most so many.
MOST_CANDIDATES = 16
BEAM = 5.0  # a candidate's log probability is within this of the best label's


class LabelContexts(NamedTuple):
    """Which triples of labels have a weight, and any parts that the labels have."""

    trigrams: FeatureIndex  # see `trigram_index`
    parts: FeatureIndex | None = None  # a row for each label
    part_trigrams: FeatureIndex | None = None  # of the labels' first parts
    first_parts: Ids | None = None

    def shapes(self) -> list[tuple[int, int]]:
        """Return the shapes of the trigrams' weights and, with parts, of the two further blocks."""
        if self.parts is None or self.part_trigrams is None:
            return [(1, self.trigrams.size)]
        n = self.parts.n_labels
        return [(1, self.trigrams.size), (n, n), (1, self.part_trigrams.size)]


class Pruning(NamedTuple):
    """A classifier of single positions, whose best labels become their candidates."""

    scorer: engine.Scorer
    intercepts: Floats
    beam: float = BEAM
    most: int = MOST_CANDIDATES


class SecondOrder(NamedTuple):
    """What a `ChainKernel` needs beside its transitions."""

    contexts: LabelContexts
    weights: list[Floats]  # as `contexts.shapes` lists them
    pruner: Pruning | None = None


def trigram_index(keys: Offsets, n_symbols: int) -> FeatureIndex:
    """List the triples whose rising keys are ``(h * n + i) * n + j``; n - 1 is the boundary."""
    rows, columns = np.divmod(keys, n_symbols)
    offsets = starts_of(np.bincount(rows, minlength=n_symbols**2))
    return FeatureIndex(n_symbols**2, n_symbols, offsets, columns.astype(np.int32))


def all_trigrams(n_symbols: int, boundaries: bool) -> Offsets:
    """Return the keys of all triples of labels, and perhaps of those with a boundary."""
    is_listed = np.zeros((n_symbols,) * 3, bool)
    outer = slice(None) if boundaries else slice(-1)
    is_listed[outer, :-1, outer] = True
    return np.flatnonzero(is_listed)
