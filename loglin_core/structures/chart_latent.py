"""Charts under a grammar with hidden sub-symbols, where a tree is the sum of its derivations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import numpy as np

from loglin_core._native import engine
from loglin_core.structures.chart_batch import (
    DECODERS,
    MAX_TREES,
    ChartBatch,
    ChartOutputs,
    WeightedGrammar,
)
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, log, sums_by
from loglin_core.support.normalization import Form
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.grammar import Grammar
from loglin_core.trees.sub_symbols import Layout, SubSymbols
from loglin_core.trees.tree import Tree

# Both were chosen on the development set of GUM.
DEFAULT_PRUNE = 1e-4
PRUNING_LEVELS = (2, 4)  # the numbers of splits of the grammars between the coarse and the finest


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentGrammar(WeightedGrammar):
    """A coarse grammar with its own scores, and the sub-symbols that refine it."""

    sub_symbols: SubSymbols

    @cached_property
    def layout(self) -> Layout:
        """The layout of the sub-symbols' probabilities."""
        return Layout(self.grammar, self.sub_symbols.sizes)

    @cached_property
    def expansion(self) -> tuple[Grammar, Floats]:
        """The grammar whose symbols are the sub-symbols, and its probabilities."""
        return self.sub_symbols.expanded(self.layout)

    @cached_property
    def expanded(self) -> WeightedGrammar:
        """That grammar with its log probabilities, for sums over all trees."""
        return WeightedGrammar(self.expansion[0], log(self.expansion[1]))

    @cached_property
    def coarse_to_fine(self) -> "engine.PrunedParser[Tree]":
        """The parser. Its earlier grammars come from undoing the later splits."""
        fine = self.sub_symbols
        levels = [
            fine.merged(self.layout, fine.continues(k)) for k in PRUNING_LEVELS if k < fine.n_splits
        ]
        levels.append((self.layout, fine))
        return engine.PrunedParser(self.parser, [(at, sub.probabilities) for at, sub in levels])


class LatentBatch(ChartBatch):
    """Finds trees with pruning, and computes every probability without."""

    weighted: LatentGrammar

    @property
    def grammar(self) -> Grammar:
        return self.weighted.expanded.grammar

    def check_size(self) -> None:
        self._expanded().check_size()

    def run(self, **outputs: Unpack[ChartOutputs]) -> list[tuple[list[Tree], list[float]]]:
        if "entropy" in outputs:
            raise ValueError(
                "with splits, a tree's probability is a sum over hidden sub-symbols, so no chart "
                "gives the entropy of the trees; estimate it by the mean log_probability of samples"
            )
        return self._expanded().run(**outputs)

    def best(self, decoder: str = "viterbi") -> list[Tree | None]:
        found = self._parse(checks.choice(decoder, "decoder", DECODERS), 1)
        return [trees[0] if trees else None for trees in found]

    def top_k(self, k: int) -> list[list[tuple[Tree, float]]]:
        found = self._parse("viterbi", checks.count(k, "k", 1, MAX_TREES))
        numbered = ((i, tree) for i, trees in enumerate(found) for tree in trees)
        parses = Derivations(numbered, self.weighted.grammar.markov, self.form)
        scores = iter(self._scores(parses).tolist())
        return [
            sorted(((tree, min(next(scores) - z, 0.0)) for tree in trees), key=lambda p: -p[1])
            for trees, z in zip(found, self.log_partition().tolist(), strict=True)
        ]

    def scores(self, trees: list[Tree]) -> Floats:
        return self._scores(self.derivations(trees))

    def _scores(self, trees: Derivations) -> Floats:
        latent, grammar = self.weighted, self.weighted.grammar
        arguments = latent.layout, latent.sub_symbols.probabilities, *trees.entries(grammar)
        scores = latent.parser.sum_trees(*arguments, self.n_threads)
        if self.span_scores is not None:
            starts, nodes = trees.nodes(grammar)
            labels = grammar.label_ids[nodes[:, 0]]
            extra = np.where(labels < 0, 0, self.span_scores[nodes[:, 2], nodes[:, 3], labels])
            scores += sums_by(
                np.repeat(np.arange(len(scores)), np.diff(starts)), extra, len(scores)
            )
        return scores

    def _parse(self, decoder: str, k: int) -> list[list[Tree]]:
        super().check_size()
        threshold = DEFAULT_PRUNE if self.prune is None else self.prune
        return self.weighted.coarse_to_fine.run(self, threshold, decoder, k)

    def _expanded(self) -> ChartBatch:
        return self.under(self.weighted.expanded)


def batch_of(
    weighted: WeightedGrammar, sentences: list[list[str]], n_threads: int, form: Form, prune: object
) -> ChartBatch:
    """Return the batch that suits a model's grammar."""
    kind = LatentBatch if isinstance(weighted, LatentGrammar) else ChartBatch
    batch = kind(weighted, sentences, n_threads, form)
    batch.prune = checked_prune(prune)
    return batch


def checked_prune(prune: object) -> float | None:
    """Check a model's `prune`."""
    return None if prune is None else checks.number(prune, "prune", most=1)
