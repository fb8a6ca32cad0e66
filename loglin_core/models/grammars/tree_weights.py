"""The fitted state of a TreeCRF, and the choice of its features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from loglin_core._native.features import count_pairs
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.features.spans import SPAN_TYPES
from loglin_core.features.symbols import UNKNOWN, SymbolEncoder
from loglin_core.models.blocks import Block
from loglin_core.models.linear import Linear, WeightName
from loglin_core.structures.chart_batch import WeightedGrammar
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets
from loglin_core.support.stored import Record, array_field, expect, field
from loglin_core.trees.binarization import START, Markovization, Symbol
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.grammar import Grammar, rule_name

FREQUENT = 100  # an attribute that occurs this often gets a weight in every column


class Columns:
    """The columns of a word's scores: its tags, the phrases it begins, and the phrases it ends."""

    def __init__(self, grammar: Grammar) -> None:
        lexical = set(grammar.parents[len(grammar.rules) :].tolist())
        tags = [s.name if k in lexical else None for k, s in enumerate(grammar.symbols)]
        phrases = [_phrase(s) if grammar.markov.layered else None for s in grammar.symbols]
        self.tag_names, self.tags = _numbered(tags)
        self.phrase_names, self.phrases = _numbered(phrases)
        self.labels = [("tag", name) for name in self.tag_names]
        self.labels += [(end, name) for end in ("first", "last") for name in self.phrase_names]
        self._grammar = grammar

    @cached_property
    def rule_names(self) -> list[WeightName]:
        """The names of the weights of the rules and of the types of spans."""
        rules: list[WeightName] = [("rule", *rule_name(rule)) for rule in self._grammar.rule_ids]
        return rules + [("span", kind, name) for kind in SPAN_TYPES for name in self.phrase_names]


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeWeights(Linear, kind="tree-weights"):
    """A block of attributes by `Columns`, and a block "rules" that is wrapped to the same width.

    The second has a weight for each rule, and then for each type of span and each phrase.
    """

    grammar: Grammar
    possible: Flags  # for each rule, lexical ones included

    @classmethod
    def from_pcfg(cls, weighted: WeightedGrammar) -> Self:
        """Return the state whose weights are a PCFG's log probabilities."""
        grammar, possible = weighted.grammar, weighted.scores > -np.inf
        rules, lexical = np.split(np.where(possible, weighted.scores, 0), [len(grammar.rules)])
        columns = Columns(grammar)
        rows, tags = np.divmod(grammar.lexicon.keys(), len(grammar.symbols))
        keys = rows * len(columns.labels) + columns.tags[tags]
        index = FeatureIndex.of_keys(np.sort(keys), len(grammar.words), len(columns.labels))
        words = Linear.zeros(grammar.words, [*columns.labels], attributes=index)
        return cls._joined(words.with_weights(lexical[np.argsort(keys)]), rules, grammar, possible)

    @classmethod
    def from_trees(
        cls,
        gold: Derivations,
        markov: Markovization,
        encoder: Encoder,
        corpus: Corpus,
        earlier: "TreeWeights | None",
    ) -> Self:
        """Return the state with the features of some trees at 0, and those of `earlier` too."""
        known = earlier.grammar.rule_ids if earlier else {}
        grammar = _with_open_lexicon(Grammar.from_rules(START, [*known, *gold.rules], markov))
        columns = Columns(grammar)
        index = _observed_features(corpus, len(encoder), *gold.nodes(grammar), columns)
        words = Linear.zeros(encoder, [*columns.labels], attributes=index).continuing(earlier)
        before = {}
        if earlier:
            before = dict(zip(earlier.columns.rule_names, earlier.weights_of("rules"), strict=True))
        rules = np.array([before.get(name, 0.0) for name in columns.rule_names])
        return cls._joined(words, rules, grammar, np.ones(len(grammar.parents), bool))

    @classmethod
    def _joined(cls, words: Linear, rules: Floats, grammar: Grammar, possible: Flags) -> Self:
        size, width = len(rules), len(words.classes)
        index = FeatureIndex.of_keys(np.arange(size), -(-size // width), width)
        blocks = words.blocks | {"rules": Block(index)}
        parts = words.encoder, words.classes, blocks, np.append(words.weights, rules)
        return cls(*parts, seen=words.seen, grammar=grammar, possible=possible)

    @cached_property
    def columns(self) -> Columns:
        """Which columns score each symbol."""
        return Columns(self.grammar)

    @property
    def type_scores(self) -> Floats:
        """The weight of each type of span for each phrase."""
        return self.weights_of("rules")[len(self.grammar.rules) :]

    @cached_property
    def weighted(self) -> WeightedGrammar:
        """The grammar with these weights."""
        scores, n_rules = np.where(self.possible, 0, -np.inf), len(self.grammar.rules)
        scores[:n_rules] += self.weights_of("rules")[:n_rules]
        return WeightedGrammar(self.grammar, scores, self)

    def names(self, places: Offsets | None = None) -> list[WeightName]:
        """Return (kind, source, label) for each weight, or for those at some indices."""
        keys, columns = self.blocks["attributes"].index.keys().tolist(), self.columns

        def name(k: int) -> WeightName:
            if k >= len(keys):
                return columns.rule_names[k - len(keys)]
            attribute, column = divmod(keys[k], len(columns.labels))
            kind, label = columns.labels[column]
            return kind, self.encoder.name(attribute), label

        return list(map(name, range(len(self.weights)) if places is None else places.tolist()))

    @classmethod
    def from_record(cls, record: Record) -> Self:
        array_field(record, "possible", np.bool_, len(field(record, "grammar", Grammar).parents))
        self = super().from_record(record)
        expect(self.classes == self.labels == self.columns.labels, "labels")
        expect(list(self.blocks) == ["attributes", "rules"], "blocks")
        index, n = self.blocks["rules"].index, len(self.columns.rule_names)
        expect(index.n_labels == len(self.labels), "weights")
        expect(np.array_equal(index.keys(), np.arange(n)), "weights")
        return self


def _phrase(symbol: Symbol) -> str | None:
    """Name the group of symbols that share span features: ``NP``, ``NP/unary`` or ``NP/rest``."""
    if symbol.role == "rest":
        return f"{symbol.label}/rest"
    return f"{symbol.label}{'/unary' * (symbol.level > 1)}" if symbol.level else None


def _numbered(names: list[str | None]) -> tuple[list[str], Ids]:
    distinct = sorted({name for name in names if name is not None})
    ids: dict[str | None, int] = {name: k for k, name in enumerate(distinct)}
    return distinct, np.array([ids.get(name, -1) for name in names], np.int32)


def _with_open_lexicon(grammar: Grammar) -> Grammar:
    """Allow any word to have any tag."""
    n, symbols = len(grammar.symbols), list(enumerate(grammar.symbols))
    tags = [k for k, symbol in symbols if symbol.role == "node" and not symbol.level]
    bare = {symbol.label: k for k, symbol in symbols if symbol.role == "word"}
    words = SymbolEncoder([UNKNOWN, *bare])
    keys = [row * n + k for row in range(len(words)) for k in tags]
    keys += [words.number(word) * n + k for word, k in bare.items()]
    return grammar.with_lexicon(words, np.unique(keys))


def _observed_features(
    corpus: Corpus, n_attributes: int, node_starts: Offsets, nodes: Ids, columns: Columns
) -> FeatureIndex:
    """Return the (attribute, column) pairs of the gold trees, and all of frequent attributes."""
    symbol, rule, start, end = nodes.T
    offset = np.repeat(corpus.bounds[:-1], np.diff(node_starts)).astype(np.int32)
    tag, phrase = np.where(rule < 0, columns.tags[symbol], -1), columns.phrases[symbol]
    rows = [(offset + start)[tag == k] for k in range(len(columns.tag_names))]
    for word in (offset + start, offset + end - 1):
        rows += [word[phrase == k] for k in range(len(columns.phrase_names))]
    shape = n_attributes, len(rows)
    observed = FeatureIndex(*shape, *count_pairs(corpus, n_attributes, rows)[:2])
    frequent = np.union1d(np.flatnonzero(np.bincount(corpus.ids) >= FREQUENT), corpus.dense_ids)
    full = (frequent[:, None] * len(rows) + np.arange(len(rows))).ravel()
    return FeatureIndex.of_keys(np.union1d(observed.keys(), full), *shape)
