"""Trees as uses of a grammar's numbered rules."""

from collections.abc import Iterable

import numpy as np

from loglin_core.support.arrays import Floats, Ids, Offsets, starts_of
from loglin_core.support.normalization import Form
from loglin_core.trees.grammar import Grammar, Inventory
from loglin_core.trees.symbols import START, Markov, Symbol, Use, uses_of
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import bare_label, normalized_tree, normalized_words, stripped


class Derivations:
    """A node is a symbol, a rule or -1 above a word, a start and an end.

    Trees come with their numbers among the user's items. Without `grow`, a tree that needs a rule
    that the grammar lacks gets no nodes. Words are put in the normal `form`.
    """

    def __init__(
        self,
        trees: Iterable[tuple[int, Tree]],
        markov: Markov,
        known: Grammar | Inventory | None,
        grow: bool,
        form: Form = None,
    ) -> None:
        self._trees, self._missing = dict(trees), dict[int, str]()
        if known is None:
            self.inventory = first_inventory(roots_of(self._trees.values(), markov), markov)
        elif isinstance(known, Inventory):
            self.inventory = known
        else:
            self.inventory = (
                Inventory(known.symbols, known.rules.tolist()) if grow else known.inventory
            )
        symbols, start = self.inventory.symbols, next(iter(self.inventory.symbols))
        self.sentences: list[list[str]] = []
        nodes, sizes = list[int](), []
        for i, given in self._trees.items():
            try:
                tree = stripped(given, markov.stripping) if markov.strips else given
                written = tree.leaves()
                words = normalized_words(written, form)
                uses = uses_of(tree if words == written else normalized_tree(tree, form), markov)
            except (ValueError, TypeError) as error:
                raise type(error)(f"item {i}: {error}") from None
            if uses[-1][1] == (start,):
                uses.pop()
            self.sentences.append(words)
            if not grow and (lacking := self._lacking(uses)):
                self._missing[i], uses = lacking, []
            for parent, children, first, end in uses:
                rule = self.inventory.add(parent, children)
                nodes += symbols[parent], rule, first, end
            sizes.append(len(uses))
        self.nodes, self.starts = np.array(nodes, np.int32).reshape(-1, 4), starts_of(sizes)
        self.owners = np.repeat(np.arange(len(sizes)), sizes)  # each node's tree

    def positions(self) -> Offsets:
        """Give each node's first word, counted through all the sentences."""
        starts = starts_of([len(words) for words in self.sentences])
        return np.asarray(starts[self.owners] + self.nodes[:, 2])

    def checked_places(self, grammar: Grammar, words: Ids, scores: Floats) -> Offsets:
        """Give each node's place in flat vectors, given each word's row. All must be possible."""
        lexical = grammar.pairs_of(words[self.positions()], self.nodes[:, 0])
        places = np.where(self.nodes[:, 1] < 0, lexical, self.nodes[:, 1])
        missing = dict(self._missing)
        for k in np.flatnonzero(np.append(scores, -np.inf)[places] == -np.inf)[:1]:
            symbol, rule, start, _ = self.nodes[k]
            below = [Symbol(self.sentences[self.owners[k]][start], "word")]
            if rule >= 0:
                below = [grammar.symbols[child] for child in grammar.rules[rule, 1:] if child >= 0]
            missing[list(self._trees)[self.owners[k]]] = _written(grammar.symbols[symbol], below)
        if missing:
            raise ValueError(
                f"item {min(missing)}: the tree needs {missing[min(missing)]}, which the model's "
                "grammar does not allow; leave it out, or train a new model"
            )
        return places

    def _lacking(self, uses: list[Use]) -> str:
        for parent, children, _, _ in uses:
            if not (
                (parent, children) in self.inventory.rules
                if children
                else parent in self.inventory.symbols
            ):
                return _written(parent, children)
        return ""


def roots_of(trees: Iterable[Tree], markov: Markov) -> set[str]:
    """Return the labels at the top of some trees."""
    return {bare_label(tree.label, markov.stripping) for tree in trees}


def first_inventory(roots: set[str], markov: Markov) -> Inventory:
    """Return an inventory of the start symbol alone, for trees with these roots."""
    return Inventory([Symbol(min(roots)) if len(roots) == 1 and not markov.layered else START])


def _written(parent: Symbol, children: Iterable[Symbol]) -> str:
    return f"{parent.name} -> {' '.join(child.name for child in children) or 'a word'}"
