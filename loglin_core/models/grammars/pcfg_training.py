"""A PCFG's tables, and how trees, sentences and brackets become counts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from loglin_core.features.encoder import as_collection
from loglin_core.features.pairs import Pairs
from loglin_core.features.symbols import SymbolEncoder, SymbolText
from loglin_core.models.grammars.masses import masses_of
from loglin_core.models.unknown_words import UnknownWords
from loglin_core.structures.chart_batch import ChartBatch, WeightedGrammar, sentences_of, text_of
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, log, starts_of, sums_by
from loglin_core.support.errors import warn
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.grammar import Grammar, Key
from loglin_core.trees.symbols import Markov, Symbol
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import as_tree, trees_of, walk_nested

DEFAULT_HIDDEN = 10
LEAST_SHARE = 0.003  # of a word's pseudo-count; smaller ones only slow the parser
LEAST_PROBABILITY = 1e-100  # below it EM drops a rule, which no likelihood can tell


@dataclass(frozen=True, eq=False)
class PCFGTables(StoredFields, kind="pcfg-tables"):
    """Flat vectors over a grammar's rules."""

    grammar: Grammar
    probabilities: Floats
    counts: Floats | None = None
    prior: Floats | None = None  # pseudo-counts

    @cached_property
    def weighted(self) -> WeightedGrammar:
        """The grammar with its log probabilities."""
        return WeightedGrammar(self.grammar, log(self.probabilities))

    @cached_property
    def masses(self) -> Floats:
        """Each symbol's probability of a finite tree."""
        return masses_of(self.grammar, self.probabilities)

    @cached_property
    def named_probabilities(self) -> Mapping[Key, float]:
        """The probabilities by rule."""
        return MappingProxyType(self.grammar.named(self.probabilities))

    @cached_property
    def named_counts(self) -> Mapping[Key, float]:
        """The counts by rule; 0 if the grammar was not trained."""
        counts = np.zeros_like(self.probabilities) if self.counts is None else self.counts
        return MappingProxyType(self.grammar.named(counts))

    def counted(self, counts: Floats) -> Self:
        """Give the tables of these counts. A symbol that has none keeps its probabilities."""
        parents, smoothed = (
            self.grammar.parents,
            counts if self.prior is None else counts + self.prior,
        )
        used = sums_by(parents, smoothed)[parents] > 0
        shares = np.where(used, smoothed, self.probabilities)
        totals = sums_by(parents, shares)[parents]
        probabilities = shares / np.where(totals > 0, totals, 1)
        probabilities[probabilities < LEAST_PROBABILITY] = 0
        return replace(self, probabilities=probabilities, counts=counts)

    def log_likelihood(self, counts: Floats) -> float:
        """Give that of some counts, together with the pseudo-counts."""
        total = counts if self.prior is None else counts + self.prior
        return float(np.einsum("i,i", total[total > 0], self.weighted.scores[total > 0]))

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        size = len(field(record, "grammar", Grammar).parents)
        for name in ("probabilities", "counts", "prior"):
            if name == "probabilities" or record[name] is not None:
                values = array_field(record, name, np.float64, size)
                expect(
                    ((values >= 0) & (values < (2 if name == "probabilities" else np.inf))).all(),
                    name,
                )
        return cls(**record)


def random_grammar(n_hidden: Any, n_tags: Any, words: SymbolEncoder) -> Grammar:
    """Give the grammar with every binary rule. With no tags, every symbol yields words too."""
    n, tags = checks.count(n_hidden, "n_hidden"), checks.count(n_tags, "n_tags", 0)
    size = n + tags
    checks.cells(16 * (n * size * size + size * len(words)), "this grammar")
    names = ["S", *(f"X{k}" for k in range(1, n)), *(f"T{k}" for k in range(tags))]
    rules = np.indices((n, size, size), np.int32).reshape(3, -1).T.copy()
    yields = np.arange(size) >= (n if tags else 0)
    lexicon = Pairs.of_table(np.broadcast_to(yields, (len(words), size)))
    return Grammar([Symbol(name) for name in names], rules, words, lexicon, Markov())


def random_tables(tables: PCFGTables, random: "np.random.Generator") -> PCFGTables:
    """Draw new probabilities for the rules that are possible.

    A symbol that has both rules and words gives 0.6 to the words, so that trees are finite.
    """
    grammar = tables.grammar
    drawn = random.exponential(size=len(grammar.parents)) * (tables.probabilities > 0)
    groups = 2 * grammar.parents + (np.arange(len(drawn)) >= len(grammar.rules))
    drawn *= (2 + groups % 2) / np.maximum(sums_by(groups, drawn)[groups], 1e-300)
    return replace(replace(tables, prior=None).counted(drawn), counts=None, prior=tables.prior)


class Examples(NamedTuple):
    """Trees, and sentences whose trees are hidden but for some brackets. Each has its number."""

    trees: dict[int, Tree]
    sentences: dict[int, list[str]]
    brackets: tuple[Offsets, Ids]
    weights: Floats

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any) -> Self:
        """Read what `fit` was given."""
        items = paired(X, y)
        weights = checks.sample_weights(sample_weight, len(items))
        trees, sentences, spans, sizes = {}, {}, list[tuple[int, int]](), []
        for i in np.flatnonzero(weights).tolist():
            if (tree := as_tree(items[i])) is not None:
                trees[i] = tree
                continue
            words, own = _bracketed(items[i], i)
            if words:
                sentences[i] = words
                spans += own
                sizes.append(len(own))
        if not trees and not sentences:
            raise ValueError("there is nothing to train on")
        return cls(trees, sentences, (starts_of(sizes), np.array(spans, np.int32)), weights)


def paired(X: Any, y: Any) -> list[Any]:
    """Give the items of X, each replaced by its tree in y if it has one."""
    items = list(as_collection(X, "trees or sentences"))
    if y is None:
        return items
    trees = trees_of(y, missing=True)
    if len(trees) != len(items):
        raise ValueError(f"X has {len(items)} items, but y has {len(trees)}")
    for i, (item, tree) in enumerate(zip(items, trees, strict=True)):
        if tree is not None and sentences_of([item])[0] not in (
            tree.leaves(),
            *sentences_of([tree]),
        ):
            raise ValueError(f"item {i}: the tree's words are not the sentence's")
    return [item if tree is None else tree for item, tree in zip(items, trees, strict=True)]


def _bracketed(item: Any, i: int) -> tuple[list[str], list[tuple[int, int]]]:
    """Give the words of a nested list, and the spans of the lists within it."""
    if isinstance(item, str | bytes | dict) or not hasattr(item, "__iter__"):
        raise TypeError(f"item {i}: expected a Tree or a list of words, found {item!r:.60}")
    words, spans, starts = list[str](), set(), list[int]()
    for each in walk_nested(list(item), list):
        if isinstance(each, str):
            words.append(str(each))
        elif isinstance(each, list):
            starts.append(len(words))
        elif each is not None:
            raise TypeError(f"item {i}: expected words and lists of them, found {each!r:.60}")
        elif len(words) - (start := starts.pop()) > 1 and starts:
            spans.add((start, len(words)))
    return words, sorted(spans)


class InsideOutside:
    """The steps of EM. Trees give the same counts in every step."""

    def __init__(self, data: Examples, model: Any, markov: Markov, earlier: PCFGTables | None):
        self._data, self._threads = data, checks.threads(model.n_threads)
        self._alpha = checks.number(model.alpha, "alpha")
        self._is_random = earlier is None and not data.trees
        self._weights = data.weights[list(data.sentences)]
        known = earlier.grammar if earlier else None
        gold = Derivations(data.trees.items(), known.markov if known else markov, known, not known)
        weights = data.weights[list(data.trees)]
        text = text_of([*gold.sentences, *data.sentences.values()])
        each = np.repeat(np.append(weights, self._weights), np.diff(text.starts))
        if earlier is not None:
            first = replace(earlier, prior=earlier.prior if self._alpha else None)
        elif data.trees:
            first = self._of_treebank(gold, text, each, markov)
        else:
            words = SymbolEncoder(text.distinct)
            prior = self._word_prior(words, sums_by(text.ids, each), np.zeros((len(words), 1)))
            n = DEFAULT_HIDDEN if model.n_hidden is None else model.n_hidden
            grammar = random_grammar(n, 0, words)
            flat = np.append(np.zeros(len(grammar.rules)), np.repeat(prior / n, n))
            first = PCFGTables(grammar, np.ones(len(flat)), None, flat if self._alpha else None)
        places = gold.checked_places(
            first.grammar, first.grammar.words.rows(text), first.weighted.scores
        )
        self._fixed = sums_by(places, weights[gold.owners], len(first.probabilities))
        # Normalised, since written probabilities may be rounded.
        self.first = replace(
            replace(first, prior=None).counted(first.probabilities), prior=first.prior
        )
        if earlier is None and data.trees:
            self.first = first.counted(self._fixed)
        self._batch = ChartBatch(self.first.weighted, list(data.sentences.values()), self._threads)
        self._batch.brackets, self._batch.numbers = data.brackets, list(data.sentences)
        self._warned = False

    def start(self, random: "np.random.Generator", attempt: int) -> PCFGTables:  # noqa: D102
        return random_tables(self.first, random) if attempt or self._is_random else self.first

    def step(self, tables: PCFGTables) -> tuple[float, PCFGTables]:  # noqa: D102
        self._batch.weighted = tables.weighted
        log_z, counts = self._batch.counts(self._weights)
        return self._objective(tables, log_z), tables.counted(self._fixed + counts)

    def value(self, tables: PCFGTables) -> float:  # noqa: D102
        self._batch.weighted = tables.weighted
        return self._objective(
            tables, self._batch.log_partition() if len(self._weights) else np.empty(0)
        )

    def _objective(self, tables: PCFGTables, log_z: Floats) -> float:
        parsed = log_z > -np.inf
        if not parsed.all() and not self._warned:
            self._warned, reason = True, self._batch.why_no_parse(int(parsed.argmin()))
            if not parsed.any() and not self._data.trees:
                raise ValueError(f"{reason}, nor has any other sentence a parse")
            warn(f"{reason}; EM leaves out {np.sum(~parsed):,} such sentence(s)", UserWarning)
        return -tables.log_likelihood(self._fixed) - float(self._weights[parsed] @ log_z[parsed])

    def _of_treebank(
        self, gold: Derivations, text: SymbolText, each: Floats, markov: Markov
    ) -> PCFGTables:
        """Give the grammar of the trees. Words of the other sentences may have any tag."""
        words, symbols = SymbolEncoder(text.distinct), list(gold.inventory.symbols)
        leaves = gold.nodes[:, 1] < 0
        tags, rows = gold.nodes[leaves, 0], gold.positions()[leaves]
        is_word = np.array([symbol.role == "word" for symbol in symbols])
        real, columns = np.unique(tags[~is_word[tags]], return_inverse=True)
        counts = np.zeros((len(words), max(len(real), 1)))
        np.add.at(counts, (text.ids[rows[~is_word[tags]]], columns), each[rows[~is_word[tags]]])
        prior = self._word_prior(words, sums_by(text.ids, each), counts)[:, : len(real)]
        prior[prior < LEAST_SHARE * prior.max(axis=1, keepdims=True, initial=0)] = 0
        smoothed, tag = np.nonzero(prior)
        seen = text.ids[rows].astype(np.int64) * len(symbols) + tags
        extra = smoothed * len(symbols) + real[tag]
        grammar = gold.inventory.grammar(words, keys := np.union1d(seen, extra), markov)
        flat = np.zeros(len(grammar.parents))
        flat[len(grammar.rules) + np.searchsorted(keys, extra)] = prior[smoothed, tag]
        return PCFGTables(grammar, np.ones(len(flat)), None, flat if self._alpha else None)

    def _word_prior(self, words: SymbolEncoder, totals: Floats, counts: Floats) -> Floats:
        """Add the classes of unknown words, and give the pseudo-counts of all."""
        if not self._alpha:
            return np.zeros_like(counts)
        return UnknownWords(words, totals, None).prior(counts, self._alpha)
