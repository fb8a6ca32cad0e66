"""Measures of parse trees."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from loglin_core.metrics.report import Report
from loglin_core.trees.tree import WRITTEN, Tree
from loglin_core.trees.treebank import brackets_of, stripped, trees_of


def bracket_report(gold: Iterable[Tree], predicted: Iterable[Tree | None]) -> Report:
    """Score brackets by label. A bracket is right if its label and both of its ends are.

    Function tags, indices and empty elements are stripped first. The root and the tags are not
    brackets, and punctuation counts as words do. A missing parse misses all of its brackets.

    Parameters
    ----------
    gold : iterable of Tree
    predicted : iterable of Tree or None

    Returns
    -------
    Report
    """
    ours, theirs = trees_of(gold), trees_of(predicted, missing=True)
    if len(ours) != len(theirs):
        raise ValueError(f"there are {len(ours)} gold trees, but {len(theirs)} predicted")
    counts: list[Counter[Any]] = [Counter(), Counter(), Counter()]
    for i, pair in enumerate(zip(ours, theirs, strict=True)):
        trees = [stripped(tree) for tree in pair if tree is not None]
        if len(lengths := {len(tree.leaves()) for tree in trees}) > 1:
            raise ValueError(
                f"item {i}: one tree has {min(lengths)} words, the other {max(lengths)}"
            )
        for a, b in zip(*(tree.leaves() for tree in trees), strict=True) if trees[1:] else ():
            if a != b and a.translate(WRITTEN) != b.translate(WRITTEN):
                raise ValueError(f"item {i}: the trees' words differ: {a!r:.40} and {b!r:.40}")
        true, found = [*(Counter(brackets_of(tree)) for tree in trees), Counter()][:2]
        for counter, each in zip(counts, (true, found, true & found), strict=True):
            counter.update(label for label, _, _ in each.elements())
    return Report(*counts)


def bracket_f1(gold: Iterable[Tree], predicted: Iterable[Tree | None]) -> float:
    """Give the F1 of all brackets together, as `bracket_report` counts them.

    Trees that are all parsed, with no bracket to find and none found, score 1.

    Parameters
    ----------
    gold : iterable of Tree
    predicted : iterable of Tree or None

    Returns
    -------
    float
    """
    parses = trees_of(predicted, missing=True)
    report = bracket_report(gold, parses)
    return report.micro["f1"] if report else float(bool(parses) and None not in parses)
