"""Divides the count of each word and tag among the tag's sub-symbols, with smoothing.

Most words are too rare to tell their sub-symbol. So a word's own shares are interpolated with those
of the rare words of its class, as `UnknownWords` does for tags, and those with the next wider
class's. The widest class is the tag itself. All of it is linear in the expected counts.
"""

import numpy as np

from loglin_core.models.unknown_words import RARE
from loglin_core.support.arrays import Floats, Offsets, find_sorted, sums_by
from loglin_core.support.types import Sparse
from loglin_core.trees.grammar import Grammar
from loglin_core.trees.sub_symbols import Layout

# Chosen on the development set of GUM.
WORD_BACKOFF = 2.0  # the weight of a word's class, in occurrences
CLASS_BACKOFF = 16.0  # the weight of a class's parent, in words


class LatentLexicon:
    """Smooths counts of the `seen` grammar's lexical rules into counts of the `target`'s.

    `counts` and `totals` are those of the two grammars' lexical rules without sub-symbols, and
    `wider` is each word's or class's next wider class, or -1.
    """

    def __init__(
        self, seen: Grammar, counts: Floats, target: Grammar, totals: Floats, wider: Offsets
    ) -> None:
        from scipy.sparse import csr_array, diags_array

        # A node is a class and a tag, keyed as in the lexicon. The tag alone has the class `top`.
        n, top = len(seen.symbols), len(wider)
        wider = np.append(np.where(wider < 0, top, wider), top)
        is_class = np.isin(np.arange(top + 1), wider)

        def above(keys: Offsets) -> Offsets:
            return np.asarray(wider[keys // n] * n + keys % n)

        seen_keys, keys = seen.lexicon.keys(), target.lexicon.keys()
        own = np.where(is_class[keys // n], keys, above(keys))
        nodes = np.union1d(own, above(seen_keys))
        while len(more := np.union1d(nodes, above(nodes))) > len(nodes):
            nodes = more

        def matrix(
            values: Floats, rows: Offsets, columns: Offsets, height: int, width: int
        ) -> Sparse:
            return csr_array((values, (rows, columns)), (height, width))

        # A class sums its rare words, each as one occurrence. A tag sums all of its words.
        word_totals = sums_by(seen_keys // n, counts)[seen_keys // n]
        tags = np.searchsorted(nodes, top * n + seen_keys % n)
        shape = len(nodes), len(counts)
        sums = matrix(np.ones(len(counts)), tags, np.arange(len(counts)), *shape)
        pairs, level = np.flatnonzero(word_totals <= RARE), seen_keys[word_totals <= RARE]
        while (inside := (level := above(level)) < top * n).any():
            pairs, level = pairs[inside], level[inside]
            weights = 1 / np.maximum(word_totals[pairs], 1)
            sums = sums + matrix(weights, np.searchsorted(nodes, level), pairs, *shape)
        backoff = np.where(nodes < top * n, CLASS_BACKOFF, 0)
        scales = 1 / (sums @ counts + backoff)
        parents = np.searchsorted(nodes, above(nodes))
        step = matrix(backoff * scales, np.arange(len(nodes)), parents, len(nodes), len(nodes))
        step.eliminate_zeros()
        shares = term = diags_array(scales).tocsr()
        while (term := step @ term).nnz:
            shares += term

        places, rows = find_sorted(seen_keys, keys), np.arange(len(keys))
        scales = totals / (np.append(counts, 0)[places] + WORD_BACKOFF)
        found = places >= 0
        self._own = matrix(scales[found], rows[found], places[found], len(keys), len(counts))
        classes = np.searchsorted(nodes, own)
        self._classes = matrix(WORD_BACKOFF * scales, rows, classes, len(keys), len(nodes))
        self._sums, self._shares = sums, shares

    def smoothed(self, seen: Layout, counts: Floats, target: Layout) -> Floats:
        """Return the counts in the target's layout. Those of other rules stay as they are."""
        widest = seen.sizes[seen.grammar.parents[len(seen.grammar.rules) :]].max()  # of the tags
        result, table = np.empty(target.size), np.zeros((self._own.shape[1], widest))
        pieces = list(zip(seen.matrices(counts), target.matrices(result), strict=True))
        for (old, new), pairs in zip(pieces, seen.words, strict=True):
            n_rules = old.shape[1] - len(pairs)
            new[:, :n_rules] = old[:, :n_rules]
            if len(pairs):
                table[pairs, : len(old)] = old[:, n_rules:].T
        table = self._own @ table + self._classes @ (self._shares @ (self._sums @ table))
        for (_, new), pairs in zip(pieces, target.words, strict=True):
            if len(pairs):
                new[:, -len(pairs) :] = table[pairs, : len(new)].T
        return result
