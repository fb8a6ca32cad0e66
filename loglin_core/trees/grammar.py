"""The symbols, rules and words of a grammar. Its weights are kept elsewhere, in a flat vector."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, get_args

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.features.symbols import SymbolEncoder
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, find_sorted, sums_by
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.trees.binarization import ROLES, Markovization, Rule, Symbol
from loglin_core.trees.tree import BRACKET_ESCAPES
from loglin_core.trees.treebank import Stripping

RuleName = tuple[str, tuple[str, ...] | str]  # a `Rule` with names in place of its symbols


@dataclass(frozen=True, eq=False)
class Grammar(StoredFields, kind="grammar"):
    """A binarised grammar. Flat vectors have an entry for each rule, then for each lexical rule."""

    symbols: list[Symbol]  # the first is the start symbol
    rules: Ids  # parent, left child, and right child or -1
    words: SymbolEncoder
    lexicon: FeatureIndex  # the (word, symbol) pairs of the lexical rules
    markov: Markovization

    @classmethod
    def from_rules(cls, start: Symbol, rules: Iterable[Rule], markov: Markovization) -> Self:
        """Build a grammar whose symbols, rules and words are in the order of their first use."""
        ids, table, lexical = {start: 0}, [], []
        for parent, below in dict.fromkeys(rules):
            symbols = (parent,) if isinstance(below, str) else (parent, *below)
            row = [ids.setdefault(symbol, len(ids)) for symbol in symbols]
            if isinstance(below, str):
                lexical.append((below, row[0]))
            else:
                table.append([*row, -1][:3])
        words = SymbolEncoder(word for word, _ in lexical)
        keys = np.array([words.number(word) * len(ids) + tag for word, tag in lexical], np.int64)
        lexicon = FeatureIndex.of_keys(np.sort(keys), len(words), len(ids))
        return cls(list(ids), np.array(table, np.int32).reshape(-1, 3), words, lexicon, markov)

    def with_lexicon(self, words: SymbolEncoder, keys: Offsets) -> Self:
        """Replace the lexical rules. The keys are sorted, and each is ``word * symbols + tag``."""
        lexicon = FeatureIndex.of_keys(keys, len(words), len(self.symbols))
        return replace(self, words=words, lexicon=lexicon)

    @cached_property
    def labels(self) -> list[str]:
        """The labels that appear in trees, sorted."""
        return sorted({symbol.label for symbol in self.symbols if symbol.role == "node"})

    @cached_property
    def label_ids(self) -> Ids:
        """Each symbol's index in `labels`, or -1 for an intermediate symbol."""
        ids = {label: k for k, label in enumerate(self.labels)}
        return np.array([ids[s.label] if s.role == "node" else -1 for s in self.symbols], np.int32)

    @cached_property
    def parents(self) -> Offsets:
        """The parent of each entry of a flat vector."""
        return np.append(self.rules[:, 0], self.lexicon.keys() % len(self.symbols))

    @cached_property
    def symbol_ids(self) -> dict[Symbol, int]:
        """The index of each symbol."""
        return {symbol: k for k, symbol in enumerate(self.symbols)}

    @cached_property
    def rule_ids(self) -> dict[Rule, int]:
        """The index of each rule that is not lexical."""
        symbols, rows = self.symbols, enumerate(self.rules.tolist())
        return {(symbols[a], tuple(symbols[c] for c in cs if c >= 0)): k for k, (a, *cs) in rows}

    def escaped(self, word: str) -> str:
        """Return ``-LRB-`` for ``(`` and ``-RRB-`` for ``)``, unless the lexicon has them."""
        return word if self.words.number(word) >= 0 else BRACKET_ESCAPES.get(word, word)

    def find(self, rules: Collection[Rule]) -> Offsets:
        """Return each rule's index in flat vectors, or -1. An unseen word counts as its class."""
        places, keys = np.full((2, len(rules)), -1)
        for k, (parent, below) in enumerate(rules):
            if not isinstance(below, str):
                places[k] = self.rule_ids.get((parent, below), -1)
            elif (tag := self.symbol_ids.get(parent)) is not None:
                keys[k] = self.words.row(self.escaped(below)) * len(self.symbols) + tag
        pairs = find_sorted(self.lexicon.keys(), keys)
        return np.where(pairs < 0, places, len(self.rules) + pairs)

    def vector(self, values: dict[Rule, float]) -> Floats:
        """Sum values by rule into a flat vector, leaving out the rules that the grammar lacks."""
        places = self.find(values) + 1
        return sums_by(places, np.array(list(values.values())), len(self.parents) + 1)[1:]

    def productions(self, places: Offsets | None = None) -> Iterator[tuple[int, Rule]]:
        """Yield all entries of a flat vector, or some, each with its rule as it was first written.

        Long rules are put together again, unless a horizontal order has merged their parts.
        """
        rules, symbols, keys = self.rules.tolist(), self.symbols, self.lexicon.keys()
        whole = self.markov.horizontal is None
        tails = {rule[0]: rule[1:] for rule in rules if whole and symbols[rule[0]].role == "rest"}
        for k in range(len(self.parents)) if places is None else places.tolist():
            if k >= len(rules):
                word, parent = divmod(int(keys[k - len(rules)]), len(symbols))
                if symbols[parent].role != "word":
                    yield k, (symbols[parent], str(self.words.name(word)))
            elif rules[k][0] not in tails:
                parent, *children = rules[k]
                while children[-1] in tails and len(children) <= len(rules):
                    children[-1:] = tails[children[-1]]
                yield k, (symbols[parent], tuple(symbols[c] for c in children if c >= 0))

    def named(self, values: Floats, places: Offsets | None = None) -> dict[RuleName, float]:
        """Key a flat vector, or some entries of it, by the names of the rules."""
        listed = values.tolist()
        return {rule_name(rule): listed[k] for k, rule in self.productions(places)}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        symbols = [
            Symbol(label, role, tuple(above), tuple(siblings), checks.count(level, "a level", 0))
            for label, role, above, siblings, level in field(record, "symbols", list)
        ]
        texts = [text for s in symbols for text in (s.label, *s.ancestors, *s.siblings)]
        words = field(record, "words", SymbolEncoder)
        lexicon = field(record, "lexicon", FeatureIndex)
        expect(all(isinstance(text, str) for text in texts + words.names), "names")
        expect(0 < len(symbols) == len(set(symbols)), "symbols")
        expect(all(symbol.role in ROLES for symbol in symbols), "symbols")
        expect((lexicon.n_attributes, lexicon.n_labels) == (len(words), len(symbols)), "lexicon")
        rules = array_field(record, "rules", np.int32, None, 3)
        expect(((rules >= (0, 0, -1)) & (rules < len(symbols))).all(), "rules")
        # Version 1 has four entries, and its grammars' labels were cut at the first hyphen.
        markov = Markovization._make((*field(record, "markov", tuple), "hyphens")[:5])
        expect(markov.stripping in get_args(Stripping), "stripping")
        Markovization.checked(markov.vertical, markov.horizontal, True)
        return cls(symbols, rules, words, lexicon, markov)


def rule_name(rule: Rule) -> RuleName:
    """Replace a rule's symbols with their names."""
    parent, below = rule
    return parent.name, below if isinstance(below, str) else tuple(child.name for child in below)
