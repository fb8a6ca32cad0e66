"""The fitted state of a TreeCRF."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.features.spans import SPAN_TYPES
from loglin_core.models.linear import Block, Linear, WeightName
from loglin_core.structures.chart_batch import Columns, WeightedGrammar
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets
from loglin_core.support.stored import Record, array_field, expect, field
from loglin_core.trees.grammar import Grammar
from loglin_core.trees.symbols import Symbol


def phrase_of(symbol: Symbol) -> str | None:
    """Name the phrases that share span features: ``NP``, ``NP/unary`` or ``NP/rest``."""
    if symbol.role == "rest":
        return f"{symbol.label}/rest"
    return f"{symbol.label}{'/unary' * (symbol.level > 1)}" if symbol.level else None


class NodeColumns:
    """The columns of a word's row: its tags, the phrases it begins, and the phrases it ends."""

    def __init__(self, grammar: Grammar) -> None:
        lexical = set(grammar.parents[len(grammar.rules) :].tolist())
        tags = [s.name if k in lexical else None for k, s in enumerate(grammar.symbols)]
        phrases = [phrase_of(s) if grammar.markov.layered else None for s in grammar.symbols]
        self.tag_names, self.tags = _numbered(tags)
        self.phrase_names, self.phrases = _numbered(phrases)
        self.labels = [("tag", name) for name in self.tag_names]
        self.labels += [(end, name) for end in ("first", "last") for name in self.phrase_names]


def _numbered(names: list[str | None]) -> tuple[list[str], Ids]:
    distinct = sorted({name for name in names if name is not None})
    numbers: dict[str | None, int] = {name: k for k, name in enumerate(distinct)}
    return distinct, np.array([numbers.get(name, -1) for name in names], np.int32)


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeWeights(Linear, kind="tree-weights"):
    """After the attributes' weights come the rules', and then each span type's for each phrase.

    Those fill rows as wide as the attributes', so that solvers see one layout.
    """

    grammar: Grammar
    possible: Flags  # for each rule and each pair of the lexicon

    @classmethod
    def of_parts(cls, words: Linear, grammar: Grammar, own: Floats, possible: Flags) -> Self:
        """Join the attributes' weights to the grammar's own."""
        width = len(words.labels)
        rows = FeatureIndex.of_keys(np.arange(len(own)), -(-len(own) // width), width)
        blocks, weights = words.blocks | {"rules": Block(rows)}, np.append(words.weights, own)
        parts = words.encoder, words.labels, blocks, weights
        return cls(*parts, seen=words.seen, grammar=grammar, possible=possible)

    @cached_property
    def columns(self) -> NodeColumns:
        """Which columns score each symbol."""
        return NodeColumns(self.grammar)

    @property
    def word_part(self) -> Linear:
        """The attributes' weights alone."""
        blocks, weights = {"attributes": self.blocks["attributes"]}, self.weights_of("attributes")
        return Linear(self.encoder, self.labels, blocks, weights, seen=self.seen)

    @property
    def own_weights(self) -> Floats:
        """The weights of the rules and span types."""
        return self.weights_of("rules")

    @cached_property
    def weighted(self) -> WeightedGrammar:
        """The grammar with these weights."""
        return self._scored(self.own_weights)

    @property
    def fixed(self) -> WeightedGrammar:
        """The grammar with scores of 0 and -inf only."""
        return self._scored(np.zeros_like(self.own_weights))

    def names(self, places: Offsets | None = None) -> list[WeightName]:
        """Return (kind, source, label) for each weight, or for some."""
        keys, own = self.blocks["attributes"].index.keys(), own_names(self.grammar)
        places = np.arange(len(self.weights)) if places is None else places
        rows, columns = np.divmod(keys[places[places < len(keys)]], len(self.labels))
        names = [
            (self.labels[j][0], self.encoder.name(k), self.labels[j][1])
            for k, j in zip(rows.tolist(), columns.tolist(), strict=True)
        ]
        return names + [own[k - len(keys)] for k in places[places >= len(keys)].tolist()]

    def _scored(self, own: Floats) -> WeightedGrammar:
        columns, n_rules = self.columns, len(self.grammar.rules)
        scores = np.where(self.possible, 0, -np.inf)
        scores[:n_rules] += own[:n_rules]
        sizes = len(columns.tag_names), len(columns.phrase_names)
        record = Columns(*sizes, columns.tags, columns.phrases, own[n_rules:])
        scorer = partial(getattr, self, "scorer")  # unlike a lambda, it pickles
        return WeightedGrammar(self.grammar, scores, record, (self.encoder, scorer))

    @classmethod
    def from_record(cls, record: Record) -> Self:
        grammar = field(record, "grammar", Grammar)
        array_field(record, "possible", np.bool_, len(grammar.parents))
        self = super().from_record(record)
        expect(self.classes == self.columns.labels == self.labels, "labels")
        expect(list(self.blocks) == ["attributes", "rules"], "blocks")
        expect(len(self.own_weights) == len(own_names(grammar)), "weights")
        return cls.of_parts(self.word_part, grammar, self.own_weights, self.possible)


def own_names(grammar: Grammar) -> list[WeightName]:
    """Name the weights of a grammar's rules and span types."""
    names = [symbol.name for symbol in grammar.symbols]
    rules: list[tuple[str, Any, Any]] = [
        ("rule", names[parent], tuple(names[child] for child in children if child >= 0))
        for parent, *children in grammar.rules.tolist()
    ]
    phrases = NodeColumns(grammar).phrase_names
    return rules + [("span", kind, phrase) for kind in SPAN_TYPES for phrase in phrases]
