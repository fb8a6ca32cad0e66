"""Learns hidden sub-symbols by splitting, merging and smoothing (Petrov and others, 2006).

A round splits every sub-symbol in two and runs EM within the given trees. It then undoes the half
of those splits that matter least to the likelihood, and runs EM again.
"""

from dataclasses import replace

import numpy as np

from loglin_core.models.grammars.latent_lexicon import LatentLexicon
from loglin_core.models.grammars.pcfg_tables import PCFGTables
from loglin_core.models.grammars.pcfg_training import Examples, treebank_tables
from loglin_core.sharding.shards import Shards
from loglin_core.structures.chart_batch import WeightedGrammar
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, split, sums_by
from loglin_core.support.types import Label
from loglin_core.trees.binarization import Markovization, Rule
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.grammar import Grammar
from loglin_core.trees.sub_symbols import Layout, SubSymbols

# Chosen on the development set of GUM.
ITERATIONS = 25  # in a round
MERGE_AT = 0.7  # the share of a round that comes before the merge
MERGED = 0.5  # the share of a round's splits that are undone
NOISE = 0.5  # the most that a split changes a probability, as a share of it
# The weights of the means over all of a symbol's sub-symbols, over siblings, and over cousins.
RULE_SMOOTHING = 0.01, 0.05, 0.05
WORD_SMOOTHING = 0.05, 0.15, 0.15
NEGLIGIBLE = 1e-8  # a combination of children with less of its rule's probability is dropped

Gold = tuple[Derivations, Floats]  # a shard's trees, and their weights


class GivenTrees:
    """One shard's trees, as the kernel takes them."""

    def __init__(self, gold: Gold, grammar: Grammar, n_threads: int) -> None:
        self._weighted = WeightedGrammar(grammar, np.zeros(len(grammar.parents)))
        self._trees, self._n_threads = gold[0].entries(grammar), n_threads
        self._weights = gold[1]

    def expect(self, tables: SubSymbols, layout: Layout) -> tuple[float, Floats]:
        """Return the log-likelihood, and the expected counts."""
        counts = np.zeros(layout.size)
        return self.log_likelihood(tables, layout, counts=counts), counts

    def merge_losses(self, tables: SubSymbols, layout: Layout) -> Floats:
        """Estimate the log-likelihood that is lost if each sub-symbol joins the next."""
        losses = np.zeros(len(tables.paths))
        self.log_likelihood(tables, layout, frequencies=tables.frequencies, losses=losses)
        return losses

    def log_likelihood(self, tables: SubSymbols, layout: Layout, **outputs: Floats) -> float:
        """Return the log-likelihood, and fill any other outputs on the way."""
        arguments = layout, tables.probabilities, *self._trees, self._n_threads
        scores = self._weighted.parser.sum_trees(*arguments, weights=self._weights, **outputs)
        return float(np.einsum("i,i", self._weights, scores))


class SplitMerge:
    """The steps of EM. Some begin with a split or a merge, so the objective can rise.

    They work on the words and tags that occur together in the trees. `finished` adds the rest.
    """

    def __init__(
        self,
        data: Shards[Examples],
        earlier: PCFGTables | None,
        markov: Markovization,
        alpha: float,
        splits: int,
        max_iter: int | None,
        n_threads: int,
    ) -> None:
        n_steps = splits * ITERATIONS if max_iter is None else max_iter
        self._pace = splits / checks.count(n_steps, f"with splits={splits}, max_iter", 2 * splits)
        gold = data.map(Examples.only_trees, markov)
        rules = gold.sum(_count)
        words: dict[Label, float] = {}
        for (_, below), count in rules.items():
            if isinstance(below, str):
                words[below] = words.get(below, 0.0) + count
        tables, wider = treebank_tables(rules, words, markov, alpha, lone_start=True)
        full, n_rules = tables.grammar, len(tables.grammar.rules)
        counts = full.vector(rules)
        self._coarse, lexical = tables.estimated(counts), counts[n_rules:]
        self._is_seen = lexical > 0
        self._grammar = seen = full.with_lexicon(full.words, full.lexicon.keys()[self._is_seen])
        totals = lexical if tables.prior is None else lexical + tables.prior[n_rules:]
        lexical = lexical[self._is_seen]
        self._lexicon = LatentLexicon(seen, lexical, seen, lexical, wider)
        self._full_lexicon = LatentLexicon(seen, lexical, full, totals, wider)
        self._trees = gold.map(GivenTrees, seen, n_threads)
        self._splittable = np.array([symbol.role != "word" for symbol in seen.symbols])
        self._splittable[0] = False
        self._layout = Layout(seen, np.ones(len(seen.symbols), np.int32))
        if earlier is None or earlier.sub_symbols is None:
            self._first = self._unsplit(np.append(counts[:n_rules], lexical))
        else:
            self._first = self._resumed(earlier.grammar, earlier.sub_symbols, splits)
        self.n_steps = round((splits - self._first.progress) / self._pace)

    def start(self, random: "np.random.Generator", attempt: int) -> SubSymbols:
        """Return the first tables. Attempts differ in the noise of their splits."""
        self._random = random
        return self._first

    def step(self, tables: SubSymbols) -> tuple[float, SubSymbols]:
        """Split or merge if that is due. Return the objective then, and the tables after EM."""
        n_rounds, part = divmod(tables.progress + self._pace / 2, 1)
        while tables.n_stages < 2 * n_rounds + 1 + (part >= MERGE_AT):
            tables = self._merged(tables) if tables.n_stages % 2 else self._split(tables)
        layout = self._layout_of(tables.sizes)
        likelihood, counts = self._trees.sum(GivenTrees.expect, tables, layout)
        return -likelihood, replace(
            tables,
            frequencies=layout.totals(counts),
            probabilities=_estimated(
                tables, layout, self._lexicon.smoothed(layout, counts, layout)
            ),
            progress=tables.progress + self._pace,
        )

    def value(self, tables: SubSymbols) -> float:
        """Return the objective alone."""
        return -self._trees.sum(GivenTrees.log_likelihood, tables, self._layout_of(tables.sizes))

    def finished(self, tables: SubSymbols) -> PCFGTables:
        """Return the model's state, after one more update that covers unseen words and tags."""
        seen, full = Layout(self._grammar, tables.sizes), Layout(self._coarse.grammar, tables.sizes)
        counts = self._trees.sum(GivenTrees.expect, tables, seen)[1]
        values = _estimated(tables, full, self._full_lexicon.smoothed(seen, counts, full))
        for matrix, entries in zip(
            full.matrices(values), full.by_symbol(full.columns[0]), strict=True
        ):
            means, numbers = matrix.mean(axis=0), np.unique(entries, return_inverse=True)[1]
            matrix[:, means < NEGLIGIBLE * sums_by(numbers, means)[numbers]] = 0
        tables = replace(
            tables, frequencies=seen.totals(counts), probabilities=full.normalize(values)
        )
        return replace(self._coarse, sub_symbols=tables)

    def _layout_of(self, sizes: Ids) -> Layout:
        if not np.array_equal(sizes, self._layout.sizes):
            self._layout = Layout(self._grammar, sizes)
        return self._layout

    def _unsplit(self, counts: Floats) -> SubSymbols:
        layout = self._layout
        totals, paths = layout.totals(values := counts[layout.order]), np.zeros_like(layout.sizes)
        return SubSymbols(layout.sizes, paths, totals, layout.normalize(values))

    def _resumed(self, grammar: Grammar, tables: SubSymbols, splits: int) -> SubSymbols:
        """Return an earlier fit's tables, without the lexical rules that the trees lack."""
        ours = self._coarse.grammar
        if not (
            (grammar.symbols, grammar.words.names) == (ours.symbols, ours.words.names)
            and np.array_equal(grammar.rules, ours.rules)
            and np.array_equal(grammar.lexicon.keys(), ours.lexicon.keys())
        ):
            raise ValueError(
                "with splits, warm_start goes on with the same trees and alpha, but these give "
                "other rules or words; set warm_start=False to train anew"
            )
        if tables.n_splits > splits:
            raise ValueError(
                f"the grammar has had {tables.n_splits} splits, which is more than {splits=}; "
                "set warm_start=False to train anew"
            )
        full = Layout(ours, tables.sizes)
        kept = np.append(np.ones(len(ours.rules), bool), self._is_seen)
        pieces = zip(
            full.matrices(tables.probabilities), full.by_symbol(full.columns[0]), strict=True
        )
        values = np.concatenate([matrix[:, kept[entries]].ravel() for matrix, entries in pieces])
        return replace(tables, probabilities=self._layout_of(tables.sizes).normalize(values))

    def _split(self, tables: SubSymbols) -> SubSymbols:
        self._layout, tables = tables.split(self._layout_of(tables.sizes), self._splittable)
        values = self._random.uniform(1 - NOISE, 1 + NOISE, self._layout.size)
        values *= tables.probabilities
        return replace(tables, probabilities=self._layout.normalize(values))

    def _merged(self, tables: SubSymbols) -> SubSymbols:
        layout = self._layout_of(tables.sizes)
        losses = self._trees.sum(GivenTrees.merge_losses, tables, layout)
        seconds = np.flatnonzero(tables.continues(tables.n_splits - 1))
        joins = np.zeros(len(losses), bool)
        least_useful = seconds[np.argsort(losses[seconds - 1], kind="stable")]
        joins[least_useful[: int(MERGED * len(seconds))]] = True
        self._layout, tables = tables.merged(layout, joins)
        return replace(tables, n_stages=tables.n_stages + 1)


def _count(gold: Gold) -> dict[Rule, float]:
    return gold[0].counts(gold[1])


def _estimated(tables: SubSymbols, layout: Layout, counts: Floats) -> Floats:
    """Turn counts into probabilities, in place, and move each towards those of its relatives.

    Smoothing between the halves of a split would undo it, so that waits for the round's merge.
    """
    matrices, paths = layout.matrices(layout.normalize(counts)), split(tables.paths, layout.firsts)
    for matrix, words, path in zip(matrices, layout.words, paths, strict=True):
        parts = np.split(matrix, [matrix.shape[1] - len(words)], axis=1)
        for part, smoothing in zip(parts, (RULE_SMOOTHING, WORD_SMOOTHING), strict=True):
            if part.size and len(path) > 1:
                if tables.n_stages % 2 == 0:
                    part[:] = np.einsum("ab,bk->ak", _mixture(path, smoothing[1:]), part)
                mean = part.mean(axis=0)
                part *= 1 - smoothing[0]
                part += smoothing[0] * mean
    return layout.normalize(counts)


def _mixture(paths: Ids, weights: tuple[float, ...]) -> Floats:
    """Return the matrix that mixes in the mean of those that were one 1, 2 or more splits ago."""
    mixture = (1 - sum(weights)) * np.eye(len(paths))
    for height, weight in enumerate(weights, 1):
        related = paths[:, None] >> height == paths >> height
        mixture += weight * related / related.sum(axis=1, keepdims=True)
    return mixture
