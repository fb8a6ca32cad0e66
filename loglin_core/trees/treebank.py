"""Trees as treebanks and other libraries give them, made plain."""

import functools
import re
import sys
from collections.abc import Iterator
from typing import Any

from loglin_core.features.encoder import as_collection
from loglin_core.trees.drawing import Step
from loglin_core.trees.tree import DEEPEST, ROOT, Tree

EMPTY = "-NONE-"


@functools.lru_cache(4096)
def bare_label(label: str) -> str:
    """Cut function tags and indices, as from NP-SBJ-1 and NP=2, but not from -LRB-."""
    return label if label.startswith(("-", "=")) else re.split("[-=]", label, maxsplit=1)[0]


def stripped(tree: Tree) -> Tree:
    """Give a copy without function tags, indices, empty elements, and nodes left with no word."""
    stack = [Tree(ROOT, ())]
    for each in tree._walk():
        if isinstance(each, Tree):
            stack.append(Tree(bare_label(each.label), ()))
        elif each is not None:
            stack[-1].children.append(each)
        elif (node := stack.pop()).children and node.label != EMPTY:
            stack[-1].children.append(node)
    return next((root for root in stack[0].children if isinstance(root, Tree)), Tree(ROOT, ()))


def as_tree(item: Any) -> Tree | None:
    """Give one of our trees or NLTK's as ours, and None for anything else."""
    nltk = sys.modules.get("nltk")
    if nltk is None or not isinstance(item, nltk.Tree):
        return item if isinstance(item, Tree) else None
    steps = (
        (str(each.label()) or ROOT,) if isinstance(each, nltk.Tree) else each
        for each in walk_nested(item, nltk.Tree)
    )
    return Tree._of_steps(steps)


def trees_of(items: Any, missing: bool = False) -> list[Any]:
    """Require trees, or with `missing` None too."""
    trees = []
    for i, item in enumerate(as_collection(items, "trees")):
        if (tree := as_tree(item)) is None and not (missing and item is None):
            raise TypeError(f"item {i}: expected a Tree, found {item!r:.60}")
        trees.append(tree)
    return trees


def walk_nested(nested: Any, kind: Any) -> Iterator[Step | Any]:
    """Yield each list of the given type as it opens, all else within, and None as one closes."""
    stack = [iter([nested])]
    while stack:
        for each in stack[-1]:
            if each is None or len(stack) > DEEPEST:
                raise ValueError(f"found None, or lists nested over {DEEPEST:,} deep")
            yield each
            if isinstance(each, kind):
                stack.append(iter(each))
                break
        else:
            stack.pop()
            if stack:
                yield None


def brackets_of(tree: Tree) -> list[tuple[str, int, int]]:
    """Give the label, start and end of each node but the root and the tags."""
    brackets, starts, position = [], list[tuple[Tree, int]](), 0
    for each in tree._walk():
        if isinstance(each, Tree):
            starts.append((each, position))
        elif each is not None:
            position += 1
        else:
            node, start = starts.pop()
            if starts and not is_tag(node):
                brackets.append((node.label, start, position))
    return brackets


def is_tag(node: Tree) -> bool:
    """Tell a node whose only child is a word."""
    return len(node.children) == 1 and isinstance(node.children[0], str)
