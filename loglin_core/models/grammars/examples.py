"""One shard of a PCFG's training data, and the sums that training needs of it."""

from typing import Any, NamedTuple, Self

import numpy as np

from loglin_core.features.symbols import SymbolEncoder
from loglin_core.sharding.shards import Part
from loglin_core.structures.chart_batch import (
    ChartBatch,
    WeightedGrammar,
    sentences_of,
    text_of,
    words_of,
)
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, SparseCounts, starts_of, sums_by
from loglin_core.support.columns import as_collection
from loglin_core.support.normalization import Form, normalized
from loglin_core.trees.derivations import Derivations, roots_of
from loglin_core.trees.grammar import Grammar, Inventory
from loglin_core.trees.symbols import Markov
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import (
    as_tree,
    normalized_words,
    trees_of,
    walk_nested,
)


class Examples(NamedTuple):
    """Trees, and sentences whose trees are hidden but for some brackets. Each has its number."""

    trees: dict[int, Tree]
    sentences: dict[int, list[str]]
    brackets: tuple[Offsets, Ids]
    weights: Floats
    form: Form  # of the sentences' words; the trees' get it as they are derived

    @classmethod
    def read(cls, part: Part, form: Form) -> Self:
        """Read what `fit` was given."""
        items = paired(part.X, part.y)
        weights = checks.sample_weights(part.sample_weight, len(items))
        trees, sentences, spans, sizes = {}, {}, list[tuple[int, int]](), []
        for i in np.flatnonzero(weights).tolist():
            if (tree := as_tree(items[i])) is not None:
                trees[i] = tree
                continue
            words, own = _bracketed(items[i], i)
            if words:
                sentences[i] = normalized_words(words, form)
                spans += own
                sizes.append(len(own))
        if not trees and not sentences:
            raise ValueError("there is nothing to train on")
        return cls(trees, sentences, (starts_of(sizes), np.array(spans, np.int32)), weights, form)

    def census(self, markov: Markov) -> tuple[set[str], int]:
        """Return the trees' roots, and the number of sentences."""
        return roots_of(self.trees.values(), markov), len(self.sentences)


def paired(X: Any, y: Any) -> list[Any]:
    """Return the items of X, each replaced by its tree in y if it has one."""
    items = list(as_collection(X, "trees or sentences"))
    if y is None:
        return items
    trees = trees_of(y, missing=True)
    if len(trees) != len(items):
        raise ValueError(f"X has {len(items)} items, but y has {len(trees)}")
    for i, (item, tree) in enumerate(zip(items, trees, strict=True)):
        if tree is None:
            continue
        words, *own = (
            [normalized(word, "NFC") for word in each]
            for each in (*sentences_of([item, tree]), tree.leaves())
        )
        if words not in own:
            raise ValueError(f"item {i}: the tree's words are not the sentence's")
    return [item if tree is None else tree for item, tree in zip(items, trees, strict=True)]


def _bracketed(item: Any, i: int) -> tuple[list[str], list[tuple[int, int]]]:
    """Return the words of a nested list, and the spans of the lists within it."""
    nested = words_of(item, f"item {i}: expected a Tree or a list of words")
    words, spans, starts = list[str](), set(), list[int]()
    for each in walk_nested(nested, list):
        if isinstance(each, str):
            words.append(str(each))
        elif isinstance(each, list):
            starts.append(len(words))
        elif each is not None:
            raise TypeError(f"item {i}: expected words and lists of them, found {each!r:.60}")
        elif len(words) - (start := starts.pop()) > 1 and starts:
            spans.add((start, len(words)))
    return words, sorted(spans)


class Derived:
    """Examples whose trees are uses of numbered rules."""

    def __init__(
        self, data: Examples, markov: Markov, known: Grammar | Inventory, grow: bool
    ) -> None:
        self.data, self.gold = data, Derivations(data.trees.items(), markov, known, grow, data.form)
        self._text = text_of([*self.gold.sentences, *data.sentences.values()])
        weights = data.weights[[*data.trees, *data.sentences]]
        self._each = np.repeat(weights, np.diff(self._text.starts))

    def word_totals(self) -> dict[str, float]:
        """Return the weighted count of each word."""
        totals = sums_by(self._text.ids, self._each).tolist()
        return dict(zip(self._text.distinct, totals, strict=True))

    def tagged(self, words: SymbolEncoder) -> SparseCounts:
        """Count the trees' words with their tags, keyed ``word * symbols + tag``."""
        leaves = self.gold.nodes[:, 1] < 0
        rows, n = self.gold.positions()[leaves], len(self.gold.inventory.symbols)
        keys = words.rows(self._text)[rows].astype(np.int64) * n + self.gold.nodes[leaves, 0]
        return SparseCounts.of(keys, self._each[rows])

    def counts(self, weighted: WeightedGrammar) -> Floats:
        """Count the trees' rules."""
        grammar, weights = weighted.grammar, self.data.weights[list(self.data.trees)]
        places = self.gold.checked_places(grammar, grammar.words.rows(self._text), weighted.scores)
        return sums_by(places, weights[self.gold.owners], len(weighted.scores))


class Outcome(NamedTuple):
    """Sums over some sentences."""

    likelihood: float  # of those that have a parse
    counts: Floats | None
    n_unparsed: int
    reasons: list[str]  # why the first of each shard has none


class Hidden:
    """The sentences whose trees are hidden. Only the scores travel from step to step."""

    def __init__(self, data: Examples, weighted: WeightedGrammar, n_threads: int) -> None:
        self._weights = data.weights[list(data.sentences)]
        self._batch = ChartBatch(weighted, list(data.sentences.values()), n_threads)
        self._batch.brackets, self._batch.numbers = data.brackets, list(data.sentences)

    def expect(self, scores: Floats, counting: bool) -> Outcome:
        """Run the inside pass, and for `counting` the outside pass too."""
        batch, counts = self._batch, None
        if not len(self._weights):
            return Outcome(0.0, None, 0, [])
        batch.weighted = WeightedGrammar(batch.weighted.grammar, scores)
        if counting:
            log_z, counts = batch.counts(self._weights)
        else:
            log_z = batch.log_partition()
        parsed, unparsed = log_z > -np.inf, np.flatnonzero(log_z == -np.inf)
        reasons = [batch.why_no_parse(int(i)) for i in unparsed[:1]]
        return Outcome(float(self._weights[parsed] @ log_z[parsed]), counts, len(unparsed), reasons)
