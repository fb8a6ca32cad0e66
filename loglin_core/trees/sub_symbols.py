"""Hidden sub-symbols of a grammar's symbols, with a probability for every combination of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, starts_of, sums_by
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.trees.grammar import Grammar

MAX_SPLITS = 8


class Layout:
    """Where the probabilities lie in a flat vector. The bindings read it as LatentRules.

    Each symbol has a matrix with a row for each sub-symbol. Its columns are, for each of its rules,
    the combinations of the children's sub-symbols, and then its words. An "entry" is a rule or a
    lexical rule, numbered as in the grammar's own flat vectors.
    """

    def __init__(self, grammar: Grammar, sizes: Ids) -> None:
        self.grammar, self.sizes, self.firsts = grammar, sizes, starts_of(sizes)
        parents, n = grammar.parents, len(sizes)
        children = np.append(sizes, [1]).astype(np.int64)[grammar.rules[:, 1:]]
        self._n_right, self._widths = np.ones((2, len(parents)), np.int64)
        self._n_right[: len(children)] = children[:, 1]
        self._widths[: len(children)] = children.prod(axis=1)
        self.strides = np.bincount(parents, self._widths, n).astype(np.int64)
        self._offsets = starts_of(self.strides * sizes)
        self.size = checks.cells(int(self._offsets[-1]), "the rules of so many sub-symbols")
        self.order = np.argsort(parents, kind="stable")  # of the entries, along the columns
        self._columns = np.empty_like(self.order)  # each entry's first, in its matrix
        self._columns[self.order] = starts_of(self._widths[self.order])[:-1]
        self._columns -= starts_of(self.strides)[parents]
        self.starts = self._offsets[parents] + self._columns

    def matrices(self, values: Floats) -> list[Floats]:
        """Return each symbol's matrix, as a view."""
        bounds = zip(pairwise(self._offsets.tolist()), self.sizes.tolist(), strict=True)
        return [values[first:last].reshape(n, -1) for (first, last), n in bounds]

    def by_symbol(self, columns: Offsets) -> list[Offsets]:
        """Divide something that has a value for each column of each matrix."""
        return np.split(columns, np.cumsum(self.strides)[:-1])

    @cached_property
    def columns(self) -> tuple[Offsets, Offsets, Offsets]:
        """For each column, its entry and the numbers of its two children, or -1, among all."""
        widths = self._widths[self.order]
        entries = np.repeat(self.order, widths)
        within = np.arange(len(entries)) - np.repeat(starts_of(widths)[:-1], widths)
        children = np.full((len(widths), 2), -1)
        children[: len(self.grammar.rules)] = self.grammar.rules[:, 1:]
        left, right = np.append(self.firsts[:-1], -1)[children[entries]].T
        return (
            entries,
            left + within // self._n_right[entries],
            right + within % self._n_right[entries],
        )

    @cached_property
    def words(self) -> list[Offsets]:
        """For each matrix, the indices in the lexicon of its last columns."""
        tags = self.grammar.parents[len(self.grammar.rules) :]
        ends = np.cumsum(np.bincount(tags, minlength=len(self.sizes)))
        return np.split(np.argsort(tags, kind="stable"), ends[:-1])

    def columns_in(self, coarse: "Layout", groups: Offsets) -> list[Offsets]:
        """Return, for each matrix, where its columns fall once sub-symbols are grouped."""
        entries, left, right = self.columns
        within = np.append(groups - np.repeat(coarse.firsts[:-1], self.sizes), 0)
        places = within[left] * coarse._n_right[entries] + within[right]
        return self.by_symbol(coarse._columns[entries] + places)

    def totals(self, values: Floats) -> Floats:
        """Return the sum of each sub-symbol's row."""
        return np.concatenate([matrix.sum(axis=1) for matrix in self.matrices(values)])

    def normalize(self, values: Floats) -> Floats:
        """Make each row that is not all 0 sum to 1, in place."""
        for matrix in self.matrices(values):
            matrix *= 1 / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-300)
        return values


@dataclass(frozen=True, eq=False)
class SubSymbols(StoredFields, kind="sub-symbols"):
    """The sub-symbols of all symbols, numbered one symbol after another."""

    sizes: Ids  # how many each symbol has
    paths: Ids  # a bit for each split, the last one lowest: which half the sub-symbol comes from
    frequencies: Floats  # their expected counts in the training trees
    probabilities: Floats  # see `Layout`
    n_stages: int = 0  # the splits and the merges so far, which take turns
    progress: float = 0.0  # of training, in rounds

    @property
    def n_splits(self) -> int:
        """The number of bits in a path."""
        return (self.n_stages + 1) // 2

    def continues(self, n_splits: int) -> Flags:
        """Tell whether each sub-symbol was still one with that before it after so many splits."""
        same = np.append(False, np.diff(self.paths >> (self.n_splits - n_splits)) == 0)
        same[starts_of(self.sizes)[:-1]] = False
        return same

    def split(self, layout: Layout, which: Flags) -> tuple[Layout, Self]:
        """Halve the sub-symbols of some symbols. The trees keep their probabilities."""
        fine = Layout(layout.grammar, (self.sizes * (1 + which)).astype(np.int32))
        n_parts = np.repeat(1 + which, self.sizes)
        groups = np.repeat(np.arange(len(n_parts)), n_parts)
        values, places = np.empty(fine.size), fine.columns_in(layout, groups)
        matrices = layout.matrices(self.probabilities), fine.matrices(values)
        for old, new, columns in zip(*matrices, places, strict=True):
            new[:] = np.repeat(
                old[:, columns] / np.bincount(columns)[columns], len(new) // len(old), 0
            )
        paths = (2 * self.paths[groups] + np.append(False, np.diff(groups) == 0)).astype(np.int32)
        frequencies = (self.frequencies / n_parts)[groups]
        return fine, type(self)(
            fine.sizes, paths, frequencies, values, self.n_stages + 1, self.progress
        )

    def merged(self, layout: Layout, joins: Flags) -> tuple[Layout, Self]:
        """Join some sub-symbols to those before them, averaging their rules by frequency."""
        groups = np.cumsum(~joins) - 1
        sizes = np.add.reduceat(~joins, layout.firsts[:-1], dtype=np.int32)
        coarse, weights = Layout(layout.grammar, sizes), np.maximum(self.frequencies, 1e-200)
        shares = weights / sums_by(groups, weights)[groups]
        values, places = np.zeros(coarse.size), layout.columns_in(coarse, groups)
        matrices = layout.matrices(self.probabilities), coarse.matrices(values)
        for old, new, columns, first in zip(*matrices, places, layout.firsts, strict=False):
            rows = np.zeros((len(new), old.shape[1]))
            for a, row in enumerate(old, first):
                rows[groups[a] - groups[first]] += shares[a] * row
            new[:] = [sums_by(columns, row, new.shape[1]) for row in rows]
        frequencies, paths = sums_by(groups, self.frequencies), self.paths[~joins]
        return coarse, replace(
            self, sizes=sizes, paths=paths, frequencies=frequencies, probabilities=values
        )

    def expanded(self, layout: Layout) -> tuple[Grammar, Floats]:
        """Return the grammar whose symbols are the sub-symbols, and its probabilities.

        A sub-symbol's number stands where a parent's label would, as in ``NP^<3>``.
        """
        coarse, (entries, left, right) = layout.grammar, layout.columns
        symbols = [
            symbol._replace(ancestors=(str(k),)) if n > 1 else symbol
            for symbol, n in zip(coarse.symbols, self.sizes.tolist(), strict=True)
            for k in range(n)
        ]
        found = [matrix.nonzero() for matrix in layout.matrices(self.probabilities)]
        shifted = zip(found, layout.firsts, starts_of(layout.strides), strict=False)
        parents, columns = np.hstack([(a + first, k + column) for (a, k), first, column in shifted])
        values, is_rule = self.probabilities[self.probabilities != 0], left[columns] >= 0
        used = columns[is_rule]
        rules = np.column_stack([parents[is_rule], left[used], right[used]]).astype(np.int32)
        words = coarse.lexicon.keys()[entries[columns[~is_rule]] - len(coarse.rules)]
        keys = words // len(coarse.symbols) * len(symbols) + parents[~is_rule]
        order = np.argsort(keys)
        lexicon = FeatureIndex.of_keys(keys[order], len(coarse.words), len(symbols))
        grammar = Grammar(symbols, rules, coarse.words, lexicon, coarse.markov)
        return grammar, np.append(values[is_rule], values[~is_rule][order])

    @classmethod
    def from_record(cls, record: Record) -> Self:
        sizes = array_field(record, "sizes", np.int32, None)
        expect(len(sizes) and sizes[0] == 1, "sub-symbols")
        expect(((sizes >= 1) & (sizes <= 2**MAX_SPLITS)).all(), "sub-symbols")
        expect(0 <= (n_stages := field(record, "n_stages", int)) <= 2 * MAX_SPLITS, "sub-symbols")
        paths = array_field(record, "paths", np.int32, int(sizes.sum()))
        expect(paths.min() >= 0 and paths.max() < 2 ** ((n_stages + 1) // 2), "paths")
        rises = np.append(True, np.diff(paths) > 0)  # within each symbol
        expect(np.delete(rises, starts_of(sizes)[:-1]).all(), "paths")
        for name, size, limit in (("frequencies", sizes.sum(), 1e300), ("probabilities", None, 2)):
            values = array_field(record, name, np.float64, size)
            expect(values.min(initial=0) >= 0 and values.max(initial=0) < limit, name)
        expect(0 <= field(record, "progress", float) <= MAX_SPLITS + 0.5, "sub-symbols")
        return cls(**record)
