"""A set of trees as flat arrays of the rules that they use."""

from collections.abc import Iterable

import numpy as np

from loglin_core.support.arrays import Floats, Ids, Offsets, starts_of, sums_by
from loglin_core.support.normalization import Form
from loglin_core.trees.binarization import START, Markovization, Rule, derivation
from loglin_core.trees.grammar import Grammar, rule_name
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import normalized_words, stripped


class Derivations:
    """The rules of some trees, each of which comes with its index among the user's items.

    `sentences` holds the trees' words in the normal `form`, and `rules` their distinct rules.
    """

    def __init__(
        self, trees: Iterable[tuple[int, Tree]], markov: Markovization, form: Form
    ) -> None:
        self.sentences, self.rules = list[list[str]](), dict[Rule, int]()
        self._items, uses = list[int](), list[int]()
        for k, (i, tree) in enumerate(trees):
            try:
                tree = stripped(tree, markov.stripping) if markov.is_treebank else tree
                words = normalized_words(tree.leaves(), form)
                for rule, start, end in derivation(tree, words, markov):
                    uses += k, self.rules.setdefault(rule, len(self.rules)), start, end
            except (ValueError, TypeError) as error:
                raise type(error)(f"item {i}: {error}") from None
            self.sentences.append(words)
            self._items.append(i)
        self._uses = np.array(uses, np.int32).reshape(-1, 4)  # tree, rule, start, end

    def counts(self, weights: Floats) -> dict[Rule, float]:
        """Count the rules, given the trees' weights."""
        totals = sums_by(self._uses[:, 1], weights[self._uses[:, 0]])
        return dict(zip(self.rules, totals.tolist(), strict=True))

    def nodes(self, grammar: Grammar) -> tuple[Offsets, Ids]:
        """Return the kernel's Derivations: where each tree's nodes begin, and the nodes.

        A node is a symbol, a rule or -1 above a word, a start and an end. A tree that needs a rule
        that the grammar lacks has no nodes.
        """
        starts, uses, places = self._derivable(grammar)
        rules = np.where(places < len(grammar.rules), places, -1)
        nodes = np.column_stack([grammar.parents[places], rules, uses[:, 2:]]).astype(np.int32)
        return starts, nodes

    def entries(self, grammar: Grammar) -> tuple[Offsets, Ids]:
        """Return the kernel's GivenTrees: where each tree begins, and its rules in postorder.

        The rules are indices in the grammar's flat vectors. A tree that it cannot derive has none.
        """
        starts, uses, places = self._derivable(grammar)
        return starts, places[np.lexsort((-uses[:, 2], uses[:, 3], uses[:, 0]))].astype(np.int32)

    def check_possible(self, grammar: Grammar, scores: Floats) -> None:
        """Refuse a tree that needs a rule that the grammar lacks, or scores as -inf."""
        uses, places = self._find(grammar)
        for tree, rule, _, _ in uses[np.append(scores, -np.inf)[places] == -np.inf][:1]:
            parent, below = rule_name(list(self.rules)[rule])
            raise ValueError(
                f"item {self._items[tree]}: the tree needs {parent} -> "
                f"{repr(below) if isinstance(below, str) else ' '.join(below)}, which the model's "
                "grammar does not allow; leave it out, or train a new model"
            )

    def _derivable(self, grammar: Grammar) -> tuple[Offsets, Ids, Offsets]:
        """Return what `_find` does for the trees whose rules all exist, after where each begins."""
        uses, places = self._find(grammar)
        kept = ~np.isin(uses[:, 0], uses[places < 0, 0])
        starts = starts_of(np.bincount(uses[kept, 0], minlength=len(self._items)))
        return starts, uses[kept], places[kept]

    def _find(self, grammar: Grammar) -> tuple[Ids, Offsets]:
        """Return the uses of rules, and their indices in the grammar's flat vectors."""
        # A root that is the grammar's start symbol needs no rule above it.
        uses = self._uses[self._uses[:, 1] != self.rules.get((START, (grammar.symbols[0],)), -1)]
        return uses, grammar.find(self.rules)[uses[:, 1]]
