"""The symbols of a grammar whose rules have at most two children, and how trees turn into them.

A long rule ``A -> B C D`` becomes ``A -> B A|<C-D>`` and ``A|<C-D> -> C D``. Trees never show such
helper symbols, so parses come out in the shape that went in.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import Stripping, is_tag

LONGEST_RULE = 5000  # where helper symbols list all that is to come
ROLES = (
    "node",
    "rest",  # the later children of a long rule
    "word",  # a word among the children of a longer rule
    "start",  # above the roots, if they differ
    "any",  # in a layered grammar: a phrase of any level
)


class Symbol(NamedTuple):
    """A label, with what the grammar remembers beside it."""

    label: str
    role: str = "node"
    above: tuple[str, ...] = ()  # the labels of the parent, the grandparent and so on
    ahead: tuple[str, ...] = ()  # for "rest": the next children
    level: int = 0  # in a layered grammar: 0 for a tag, 1 for a branching node, then 1 more a step

    @property
    def name(self) -> str:
        """A readable name, in the style of NLTK's transforms."""
        if self.role in ("word", "start"):
            return repr(self.label) if self.role == "word" else "<start>"
        rest = f"|<{'-'.join(self.ahead)}>" if self.role == "rest" else ""
        above = f"^<{'-'.join(self.above)}>" if self.above else ""
        level = "/*" if self.role == "any" else f"/{self.level}" if self.level else ""
        return self.label + rest + above + level


START = Symbol("", "start")
Use = tuple[Symbol, tuple[Symbol, ...], int, int]  # parent, children (none above a word), span


class Markov(NamedTuple):
    """How a tree becomes rules.

    A `layered` grammar numbers the steps of each unary chain, so that it has no cycles and any
    weights give a finite Z.
    """

    vertical: int = 1
    horizontal: int | None = None
    strips: bool = False  # whether trees are `stripped` first, as a treebank's are
    layered: bool = False
    stripping: Stripping = "tags"

    @property
    def parameters(self) -> dict[str, Any]:
        """The arguments with which a model makes such rules."""
        orders = {"vertical": self.vertical, "horizontal": self.horizontal}
        return orders | {"strip_function_tags": self.stripping != "none"}


def binarized(
    parent: Symbol, children: Sequence[Symbol], horizontal: int | None
) -> Iterator[tuple[Symbol, tuple[Symbol, ...]]]:
    """Yield the rules that stand for one rule; the k-th begins at child k."""
    if len(children) > 2:
        if min(len(children), len(children) if horizontal is None else horizontal) > LONGEST_RULE:
            raise ValueError(f"a rule may have at most {LONGEST_RULE:,} children")
        names = tuple(
            c.name if horizontal is None or c.role == "word" else c.label for c in children
        )
        for k in range(1, len(children) - 1):
            ahead = names[k : None if horizontal is None else k + horizontal]
            rest = Symbol(parent.label, "rest", parent.above, ahead)
            yield parent, (children[k - 1], rest)
            parent = rest
    yield parent, tuple(children[-2:])


def uses_of(tree: Tree, markov: Markov) -> list[Use]:
    """Give each use of a rule in a tree, and last that of START above its root."""
    uses: list[Use] = []
    labels: list[str] = []
    frames: list[tuple[Tree, list[Symbol], list[int]]] = [(tree, [], [0])]  # children, their bounds
    for each in tree._walk():
        _, children, bounds = frames[-1]
        if isinstance(each, Tree):
            frames.append((each, [], bounds[-1:]))
            labels.append(each.label)
            continue
        if each is not None:
            children.append(Symbol(each, "word"))
            bounds.append(bounds[-1] + 1)
            continue
        node, label, end = frames.pop()[0], labels.pop(), bounds[-1]
        if not children:
            raise ValueError(f"the node {label!r:.40} has no word below it")
        if is_tag(node):
            symbol = Symbol(label)
            uses.append((symbol, (), bounds[0], end))
        else:
            level = markov.layered and (1 if len(children) > 1 else max(children[0].level, 1) + 1)
            symbol = Symbol(label, "node", tuple(labels[: -markov.vertical : -1]), (), int(level))
            for k, child in enumerate(children):
                if child.role == "word":
                    uses.append((child, (), bounds[k], bounds[k + 1]))
                elif child.level and len(children) > 1:
                    children[k] = Symbol(child.label, "any", child.above)
                    uses.append((children[k], (child,), bounds[k], bounds[k + 1]))
            rules = binarized(symbol, children, markov.horizontal)
            uses += [(*rule, start, end) for rule, start in zip(rules, bounds, strict=False)]
        frames[-1][1].append(symbol)
        frames[-1][2].append(end)
    uses.append((START, (frames[0][1][0],), 0, frames[0][2][-1]))
    return uses
