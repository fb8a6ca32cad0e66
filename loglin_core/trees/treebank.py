"""Trees as treebanks and other libraries give them, made plain."""

import functools
import re
import sys
from collections.abc import Iterator
from typing import Any, Literal

from loglin_core.support.columns import as_collection
from loglin_core.support.normalization import Form, is_normalized, normalized
from loglin_core.trees.drawing import Step
from loglin_core.trees.tree import DEEPEST, ROOT, Tree, is_wrapper

EMPTY = "-NONE-"
# What goes from a label: its function tags and indices, all from its first - or =, or nothing.
Stripping = Literal["tags", "hyphens", "none"]
# Treebanks' function tags are short and in capitals, as are Negra's edge labels, of which -- is
# the empty one. The Penn Treebank's are known in lower case too. N-BAR is a category.
_FUNCTION_TAG = (
    "(?!BAR)[A-Z][A-Z0-9]{0,2}|SHORT|(?:A|DE|P)_OBJ|-"
    "|adv|nom|dtv|lgs|prd|put|sbj|tpc|voc|bnf|dir|ext|loc|mnr|prp|tmp|clr|clf|hln|ttl"
)
_ANNOTATED = rf"([^\W_]++\$?)(?:-(?:{_FUNCTION_TAG})|[-=][0-9]++)+"


@functools.lru_cache(4096)
def bare_label(label: str, stripping: Stripping = "tags") -> str:
    """Return NP for NP-SBJ-1 and NP=2. "tags" keeps any other label whole, as NP|<JJ-NN>."""
    if stripping == "hyphens" and not label.startswith(("-", "=")):
        return re.split("[-=]", label, maxsplit=1)[0]
    annotated = re.fullmatch(_ANNOTATED, label) if stripping == "tags" else None
    return annotated[1] if annotated else label


def stripped(tree: Tree, stripping: Stripping = "tags") -> Tree:
    """Return a copy with bare labels, and without empty elements and nodes left with no word."""
    stack = [Tree(ROOT, ())]
    for each in tree._walk():
        if isinstance(each, Tree):
            stack.append(Tree(bare_label(each.label, stripping), ()))
        elif each is not None:
            stack[-1].children.append(each)
        elif (node := stack.pop()).children and node.label != EMPTY:
            stack[-1].children.append(node)
    return next((root for root in stack[0].children if isinstance(root, Tree)), Tree(ROOT, ()))


def normalized_words(words: list[str], form: Form) -> list[str]:
    """Return words in a Unicode normal form: the same list, if they are in it already."""
    if form is None or is_normalized(words, form):
        return words
    return [normalized(word, form) for word in words]


def normalized_tree(tree: Tree, form: Form) -> Tree:
    """Return the tree with its words in a Unicode normal form."""
    steps = tree._steps()
    return Tree._of_steps(normalized(s, form) if isinstance(s, str) else s for s in steps)


def as_tree(item: Any) -> Tree | None:
    """Return one of our trees or NLTK's as ours, and None for anything else."""
    nltk = sys.modules.get("nltk")
    if nltk is None or not isinstance(item, nltk.Tree):
        return item if isinstance(item, Tree) else None
    steps: list[Step] = []
    for each in walk_nested(item, nltk.Tree):
        if isinstance(each, nltk.Tree):
            steps.append((str(each.label()) or ROOT,))
        elif isinstance(each, str | None):
            steps.append(each)
        else:
            raise TypeError(f"a tree's leaves must be words, found {each!r:.60}")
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
    """Return the label, start and end of each node but the tags and the wrappers at the top."""
    brackets, starts, position = [], list[tuple[Tree, int]](), 0
    n_wrappers, top = 0, [tree]
    while len(top) == 1 and isinstance(top[0], Tree) and is_wrapper(top[0].label):
        n_wrappers, top = n_wrappers + 1, top[0].children  # type: ignore[assignment]
    for each in tree._walk():
        if isinstance(each, Tree):
            starts.append((each, position))
        elif each is not None:
            position += 1
        else:
            node, start = starts.pop()
            if len(starts) >= n_wrappers and not is_tag(node):
                brackets.append((node.label, start, position))
    return brackets


def tags_of(tree: Tree) -> list[str | None]:
    """Return each word's tag, or None for a word that has sisters."""
    tags: list[str | None] = []
    before = None
    for each in tree._walk():
        if isinstance(each, str):
            tags.append(before.label if isinstance(before, Tree) and is_tag(before) else None)
        before = each
    return tags


def is_tag(node: Tree) -> bool:
    """Tell a node whose only child is a word."""
    return len(node.children) == 1 and isinstance(node.children[0], str)
