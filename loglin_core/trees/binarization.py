"""Turns trees into the rules of a binarised, markovised grammar.

A long rule ``A -> B C D`` becomes ``A -> B A|<C-D>`` and ``A|<C-D> -> C D``. Parses never show such
intermediate symbols, so trees come out in the shape that went in.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

from loglin_core.support import checks
from loglin_core.trees.tree import Tree, is_tag, postorder
from loglin_core.trees.treebank import Stripping

MAX_VERTICAL = 100
MAX_CHILDREN = 5000  # of a rule whose intermediate symbols list all the children that follow
ROLES = (
    "node",
    "rest",  # the later children of a long rule
    "word",  # a word among the children of a longer rule
    "start",  # above the roots, if they differ
    "any",  # in a layered grammar: a phrase of any level
)


class Symbol(NamedTuple):
    """A label with its annotations."""

    label: str
    role: str = "node"
    ancestors: tuple[str, ...] = ()  # the labels of the parent, the grandparent and so on
    siblings: tuple[str, ...] = ()  # for "rest": the next children
    level: int = 0  # in a layered grammar: 0 for a tag, 1 for a branching node, then 1 more a step

    @property
    def name(self) -> str:
        """A readable name, in the style of NLTK's transforms."""
        if self.role in ("word", "start"):
            return repr(self.label) if self.role == "word" else "<start>"
        rest = f"|<{'-'.join(self.siblings)}>" if self.role == "rest" else ""
        ancestors = f"^<{'-'.join(self.ancestors)}>" if self.ancestors else ""
        level = "/*" if self.role == "any" else f"/{self.level}" if self.level else ""
        return self.label + rest + ancestors + level


START = Symbol("", "start")
_symbol = lru_cache(2**14)(Symbol)  # a treebank repeats few symbols, and a look-up is faster
Rule = tuple[Symbol, tuple[Symbol, ...] | str]  # a parent with its children, or a tag with its word


class Markovization(NamedTuple):
    """How a tree becomes rules."""

    vertical: int = 1
    horizontal: int | None = None
    is_treebank: bool = False  # whether trees are `stripped` first
    layered: bool = False  # whether unary chains are numbered, so that the grammar has no cycles
    stripping: Stripping = "tags"

    @classmethod
    def checked(cls, vertical: object, horizontal: object, strip_function_tags: object) -> Self:
        """Check a model's parameters, and return its markovisation of a treebank."""
        return cls(
            checks.count(vertical, "vertical", 1, MAX_VERTICAL),
            None if horizontal is None else checks.count(horizontal, "horizontal", 0),
            is_treebank=True,
            stripping="tags" if checks.flag(strip_function_tags, "strip_function_tags") else "none",
        )

    def parameters(self) -> dict[str, object]:
        """Return the parameters of a model that markovises in this way."""
        orders = {"vertical": self.vertical, "horizontal": self.horizontal}
        return {**orders, "strip_function_tags": self.stripping != "none"}


def binarized(parent: Symbol, children: Sequence[Symbol], horizontal: int | None) -> Iterator[Rule]:
    """Yield the binary rules that stand for one rule; the k-th begins at child k."""
    if len(children) > 2:
        if len(children) > MAX_CHILDREN and (horizontal is None or horizontal > MAX_CHILDREN):
            raise ValueError(f"a rule may have at most {MAX_CHILDREN:,} children")
        names = tuple(
            c.name if horizontal is None or c.role == "word" else c.label for c in children
        )
        for k in range(1, len(children) - 1):
            siblings = names[k : None if horizontal is None else k + horizontal]
            rest = _symbol(parent.label, "rest", parent.ancestors, siblings)
            yield parent, (children[k - 1], rest)
            parent = rest
    yield parent, tuple(children[-2:])


def derivation(
    tree: Tree, words: list[str], markov: Markovization
) -> Iterator[tuple[Rule, int, int]]:
    """Yield each rule of a tree with its span, bottom up. The last has START above the root."""
    done: list[Symbol] = []  # the symbols of the nodes whose parents are still open
    for node, path, bounds in postorder(tree, Tree):
        if not node.children:
            raise ValueError(f"the node {node.label!r:.40} has no word below it")
        if is_tag(node):
            done.append(_symbol(node.label))
            yield (done[-1], words[bounds[0]]), bounds[0], bounds[1]
            continue
        children = [
            Symbol(words[end - 1], "word") if isinstance(child, str) else done.pop()
            for child, end in zip(node.children[::-1], bounds[::-1], strict=False)
        ][::-1]
        level = markov.layered and (1 if len(children) > 1 else max(children[0].level, 1) + 1)
        ancestors = tuple([ancestor.label for ancestor in path[: -markov.vertical : -1]])
        done.append(_symbol(node.label, "node", ancestors, (), int(level)))
        for k, child in enumerate(children):
            if child.role == "word":
                yield (child, child.label), bounds[k], bounds[k + 1]
            elif child.level and len(children) > 1:
                children[k] = Symbol(child.label, "any", child.ancestors)
                yield (children[k], (child,)), bounds[k], bounds[k + 1]
        for k, rule in enumerate(binarized(done[-1], children, markov.horizontal)):
            yield rule, bounds[k], bounds[-1]
    yield (START, (done[0],)), 0, len(words)
