"""Which symbols, rules and words a grammar has; its weights are kept elsewhere."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, get_args

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.features.symbols import SymbolEncoder
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.trees.symbols import ROLES, Markov, Symbol
from loglin_core.trees.treebank import Stripping

Key = tuple[str, tuple[str, ...] | str]  # a parent, with the names of its children or with a word
MOST_VERTICAL = 100


def markov_of(
    vertical: Any, horizontal: Any, strip_function_tags: Any = True, layered: bool = False
) -> Markov:
    """Check the parameters that say how a model turns a treebank into rules."""
    vertical = checks.count(vertical, "vertical", 1, MOST_VERTICAL)
    horizontal = None if horizontal is None else checks.count(horizontal, "horizontal", 0)
    strips_tags = checks.flag(strip_function_tags, "strip_function_tags")
    return Markov(vertical, horizontal, True, layered, "tags" if strips_tags else "none")


@dataclass(frozen=True, eq=False)
class Grammar(StoredFields, kind="grammar"):
    """Flat vectors of weights or counts list the rules, and then the lexicon's pairs."""

    symbols: list[Symbol]  # the first is the start
    rules: Ids  # parent, left child, and right child or -1
    words: SymbolEncoder
    lexicon: FeatureIndex  # of a word and a symbol that yields it
    markov: Markov

    @cached_property
    def labels(self) -> list[str]:
        """The labels that trees show, sorted."""
        return sorted({symbol.label for symbol in self.symbols if symbol.role == "node"})

    @cached_property
    def shown(self) -> Ids:
        """Each symbol's number among the labels, or -1."""
        numbers = {label: k for k, label in enumerate(self.labels)}
        shown = [numbers[each.label] if each.role == "node" else -1 for each in self.symbols]
        return np.array(shown, np.int32)

    @cached_property
    def parents(self) -> Offsets:
        """The parent of each rule and of each pair of the lexicon."""
        return np.append(self.rules[:, 0], self.lexicon.keys() % len(self.symbols))

    @cached_property
    def inventory(self) -> "Inventory":
        """The numbers of the symbols and rules."""
        return Inventory(self.symbols, self.rules.tolist())

    def undefined(self) -> list[str]:
        """Return the names of the symbols that have neither a rule nor a word."""
        unused = np.setdiff1d(np.arange(len(self.symbols)), self.parents)
        return [self.symbols[k].name for k in unused.tolist()]

    def pairs_of(self, words: Ids, symbols: Ids) -> Offsets:
        """Return the places of lexical rules in flat vectors, or -1."""
        keys, wanted = self.lexicon.keys(), words.astype(np.int64) * len(self.symbols) + symbols
        places = np.searchsorted(keys, wanted)
        found = (np.append(keys, -1)[places] == wanted) & (words >= 0)
        return np.where(found, len(self.rules) + places, -1)

    def own_rules(
        self, places: Offsets | None = None
    ) -> Iterator[tuple[int, Symbol, list[Symbol]]]:
        """Yield each rule's place, parent and children, as its author or treebank had it.

        A word is a child with the role "word". With a horizontal order, long rules stay in parts.
        """
        rules, symbols, keys = self.rules.tolist(), self.symbols, self.lexicon.keys()
        whole = self.markov.horizontal is None
        tails = {rule[0]: rule[1:] for rule in rules if whole and symbols[rule[0]].role == "rest"}
        for k in range(len(self.parents)) if places is None else places.tolist():
            if k >= len(rules):
                word, parent = divmod(int(keys[k - len(rules)]), len(symbols))
                if symbols[parent].role != "word":
                    yield k, symbols[parent], [Symbol(self.words.names[word], "word")]
            elif rules[k][0] not in tails:
                parent, *children = rules[k]
                while children[-1] in tails and len(children) <= len(rules):
                    children[-1:] = tails[children[-1]]
                yield k, symbols[parent], [symbols[child] for child in children if child >= 0]

    def named(self, values: Floats, places: Offsets | None = None) -> dict[Key, float]:
        """Key a flat vector, or some places in it, by (parent, children) or by (tag, word)."""
        n, listed = len(self.rules), values.tolist()
        return {
            (parent.name, _names(children) if k < n else children[0].label): listed[k]
            for k, parent, children in self.own_rules(places)
        }

    def to_record(self) -> Record:
        symbols = [
            [*each[:2], list(each.above), list(each.ahead), each.level] for each in self.symbols
        ]
        return super().to_record() | {"symbols": symbols}

    def __getstate__(self) -> Record:
        return super().to_record()

    @classmethod
    def from_record(cls, record: Record) -> Self:
        symbols = [
            Symbol(label, role, tuple(above), tuple(ahead), checks.count(level, "a level", 0))
            for label, role, above, ahead, level in field(record, "symbols", list)
        ]
        texts = [text for each in symbols for text in (each.label, *each.above, *each.ahead)]
        words, lexicon = (
            field(record, "words", SymbolEncoder),
            field(record, "lexicon", FeatureIndex),
        )
        expect(all(isinstance(text, str) for text in texts + words.names), "names")
        expect(0 < len(symbols) == len(set(symbols)), "symbols")
        expect(all(each.role in ROLES for each in symbols), "symbols")
        expect((lexicon.n_attributes, lexicon.n_labels) == (len(words), len(symbols)), "lexicon")
        rules = array_field(record, "rules", np.int32, None, 3)
        expect(((rules >= (0, 0, -1)) & (rules < len(symbols))).all(), "rules")
        # Version 1 has four entries, and its grammars' labels were cut at the first hyphen.
        markov = Markov._make((*field(record, "markov", tuple), "hyphens")[:5])
        expect(markov.stripping in get_args(Stripping), "stripping")
        markov_of(markov.vertical, markov.horizontal)
        return cls(symbols, rules, words, lexicon, markov)


def _names(symbols: Iterable[Symbol]) -> tuple[str, ...]:
    return tuple(symbol.name for symbol in symbols)


class Inventory:
    """Numbers symbols and rules in the order in which they come."""

    def __init__(self, symbols: Iterable[Symbol], rules: Iterable[Sequence[int]] = ()) -> None:
        self.symbols = {symbol: k for k, symbol in enumerate(symbols)}
        listed = list(self.symbols)
        self.rules = {
            (listed[parent], tuple(listed[child] for child in children if child >= 0)): k
            for k, (parent, *children) in enumerate(rules)
        }

    def add(self, parent: Symbol, children: tuple[Symbol, ...]) -> int:
        """Return a rule's number, or -1 for a symbol above a word."""
        if (number := self.rules.get((parent, children))) is None:
            for symbol in (parent, *children):
                self.symbols.setdefault(symbol, len(self.symbols))
            number = self.rules.setdefault((parent, children), len(self.rules)) if children else -1
        return number

    def joined(self, other: "Inventory") -> "Inventory":
        """Add another's symbols and rules."""
        for symbol in other.symbols:
            self.symbols.setdefault(symbol, len(self.symbols))
        for rule in other.rules:
            self.add(*rule)
        return self

    def grammar(self, words: SymbolEncoder, keys: Offsets, markov: Markov) -> Grammar:
        """Make the grammar whose lexicon has the rising keys ``word * symbols + symbol``."""
        number = self.symbols.__getitem__
        rules = [
            [number(parent), *map(number, children), -1][:3] for parent, children in self.rules
        ]
        lexicon = FeatureIndex.of_keys(keys, len(words), len(self.symbols))
        table = np.array(rules, np.int32).reshape(-1, 3)
        return Grammar(list(self.symbols), table, words, lexicon, markov)
