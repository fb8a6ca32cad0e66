"""Reads the trees and sentences that users pass in, and cleans up a treebank's annotation."""

import functools
import re
import sys
from collections.abc import Set
from typing import Literal

import numpy as np

from loglin_core._native.engine import walk
from loglin_core.support.arrays import is_frame
from loglin_core.support.columns import as_collection
from loglin_core.support.normalization import Form, is_normalized, normalized
from loglin_core.trees.tree import ROOT, Tree, from_events

EMPTY = "-NONE-"
# What is cut from a label: its function tags and indices, all from its first - or =, or nothing.
Stripping = Literal["tags", "hyphens", "none"]
# Treebanks' function tags are short and in capitals, as are Negra's edge labels, of which -- is
# the empty one. The Penn Treebank's are recognised in lower case too. N-BAR is a category.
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
    for item in walk(tree, Tree):
        if isinstance(item, Tree):
            stack.append(Tree(bare_label(item.label, stripping), ()))
        elif item is not None:
            stack[-1].children.append(item)
        elif (node := stack.pop()).children and node.label != EMPTY:
            stack[-1].children.append(node)
    return node if stack[0].children else stack[0]  # the root closes last


def normalized_words(words: list[str], form: Form) -> list[str]:
    """Return words in a Unicode normal form."""
    if form is None or is_normalized(words, form):
        return words
    return [normalized(word, form) for word in words]


def as_tree(item: object) -> Tree | None:
    """Return a `Tree` as it is, convert one of NLTK's, and return None for anything else."""
    nltk = sys.modules.get("nltk")
    if nltk is None or not isinstance(item, nltk.Tree):
        return item if isinstance(item, Tree) else None
    items = walk(item, nltk.Tree)
    return from_events((str(x.label()) or ROOT,) if isinstance(x, nltk.Tree) else x for x in items)


def as_trees(items: object) -> list[Tree]:
    """Read a collection of trees."""
    return [_require_tree(i, item) for i, item in enumerate(as_collection(items, "trees"))]


def as_parses(items: object) -> list[Tree | None]:
    """Read a collection of trees, in which None stands for a missing one."""
    numbered = enumerate(as_collection(items, "trees"))
    return [None if item is None else _require_tree(i, item) for i, item in numbered]


def _require_tree(i: int, item: object) -> Tree:
    if (tree := as_tree(item)) is None:
        raise TypeError(f"item {i}: expected a Tree, found {item!r:.60}")
    return tree


def as_list(item: object, complaint: str) -> list[object]:
    """Return a sentence as a new list. A set has no order, and is refused."""
    if type(item) is list:
        return list(item)
    if (
        isinstance(item, str | bytes | dict | Set)
        or not hasattr(item, "__iter__")
        or is_frame(item)
    ):
        raise TypeError(f"{complaint}, found {item!r:.60}")
    return list(item.tolist() if isinstance(item, np.ndarray) else as_collection(item, "words"))


def as_sentences(X: object) -> list[list[str]]:
    """Read sentences. A tree stands for its words, without its empty elements."""
    sentences = []
    for i, item in enumerate(as_collection(X, "sentences")):
        if (tree := as_tree(item)) is not None:
            item = stripped(tree).leaves()
        tokens = as_list(item, f"sequence {i} should be a list of words")
        sentences.append([token for token in tokens if isinstance(token, str)])
        if len(sentences[i]) < len(tokens):
            t, token = next(pair for pair in enumerate(tokens) if not isinstance(pair[1], str))
            raise TypeError(f"sequence {i}, item {t}: a word must be a string, found {token!r:.60}")
    return sentences


def with_trees(X: object, y: object) -> list[object]:
    """Return the items of X, each replaced by its tree in y if it has one."""
    items: list[object] = list(as_collection(X, "trees or sentences"))
    trees = [None] * len(items) if y is None else as_parses(y)
    if len(trees) != len(items):
        raise ValueError(f"X has {len(items)} items, but y has {len(trees)}")
    for i, tree in enumerate(trees):
        if tree is not None:
            versions = *as_sentences([items[i], tree]), tree.leaves()
            words, *leaves = (normalized_words(version, "NFC") for version in versions)
            if words not in leaves:  # with or without the empty elements
                raise ValueError(f"item {i}: the tree's words are not the sentence's")
            items[i] = tree
    return items
