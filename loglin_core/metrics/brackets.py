"""Measures of parse trees."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

from loglin_core.metrics.report import Report
from loglin_core.support import checks
from loglin_core.support.normalization import normalized
from loglin_core.trees.tree import WRITTEN, Tree
from loglin_core.trees.treebank import Stripping, brackets_of, stripped, tags_of, trees_of

Bracket = tuple[str, int, int]
# The labels that EVALB's COLLINS.prm deletes, and the ones that it equates.
_PUNCTUATION = frozenset([",", ":", "``", "''", "."])
_DELETED = _PUNCTUATION | {"TOP"}
_EQUIVALENT = {"PRT": "ADVP"}


def bracket_report(
    gold: Iterable[Tree],
    predicted: Iterable[Tree | None],
    evalb: bool = False,
    strip_function_tags: bool = True,
) -> Report:
    """Score brackets by label. A bracket is right if its label and both of its ends are.

    Empty elements are removed first. Tags are not brackets, and neither is a top node that only
    wraps the tree: ``ROOT``, ``TOP``, ``VROOT``, ``S1`` or one without a label. A missing parse
    misses all of its brackets.

    Parameters
    ----------
    gold : iterable of Tree
    predicted : iterable of Tree or None
    evalb : bool
        Follow EVALB's ``COLLINS.prm``: leave out the words that the gold tree tags as commas,
        colons, quotes or full stops, count ``PRT`` as ``ADVP``, and cut each label at its first
        ``-`` or ``=``. Otherwise punctuation counts as words do.
    strip_function_tags : bool
        Whether ``NP-SBJ-1`` counts as ``NP``.

    Returns
    -------
    Report
    """
    evalb = checks.flag(evalb, "evalb")
    stripping: Stripping = "hyphens" if evalb else "tags"
    if not checks.flag(strip_function_tags, "strip_function_tags"):
        stripping = "none"
    return compare_trees(gold, predicted, stripping, evalb)[0]


def bracket_f1(
    gold: Iterable[Tree],
    predicted: Iterable[Tree | None],
    evalb: bool = False,
    strip_function_tags: bool = True,
) -> float:
    """Return the F1 of all brackets together, as `bracket_report` counts them.

    Trees that are all parsed, with no bracket to find and none found, score 1.

    Parameters
    ----------
    gold, predicted, evalb, strip_function_tags
        As for `bracket_report`.

    Returns
    -------
    float
    """
    parses = trees_of(predicted, missing=True)
    return _f1(bracket_report(gold, parses, evalb, strip_function_tags), parses)


def compare_trees(
    gold: Iterable[Tree],
    predicted: Iterable[Tree | None],
    stripping: Stripping,
    evalb: bool = False,
) -> tuple[Report, float]:
    """Return the report and the F1 of trees whose labels are stripped in the given way."""
    ours, theirs = trees_of(gold), trees_of(predicted, missing=True)
    if len(ours) != len(theirs):
        raise ValueError(f"there are {len(ours)} gold trees, but {len(theirs)} predicted")
    counts: list[Counter[str]] = [Counter(), Counter(), Counter()]
    for i, pair in enumerate(zip(ours, theirs, strict=True)):
        trees = [stripped(tree, stripping) for tree in pair if tree is not None]
        if len(trees) == 2:
            _check_words(i, *(tree.leaves() for tree in trees))
        brackets = [brackets_of(tree) for tree in trees]
        if evalb:
            brackets = [_as_in_evalb(each, tags_of(trees[0])) for each in brackets]
        true, found = [*map(Counter, brackets), Counter()][:2]
        for counter, each in zip(counts, (true, found, true & found), strict=True):
            counter.update(label for label, _, _ in each.elements())
    report = Report(*counts)
    return report, _f1(report, theirs)


def _f1(report: Report, parses: list[Tree | None]) -> float:
    return report.micro["f1"] if report else float(bool(parses) and None not in parses)


def _check_words(i: int, ours: list[str], theirs: list[str]) -> None:
    if len(ours) != len(theirs):
        fewer, more = sorted((len(ours), len(theirs)))
        raise ValueError(f"item {i}: one tree has {fewer} words, the other {more}")
    for a, b in zip(ours, theirs, strict=True):
        if a != b and _as_written(a) != _as_written(b):
            raise ValueError(f"item {i}: the trees' words differ: {a!r:.40} and {b!r:.40}")


def _as_written(word: str) -> str:
    return normalized(word, "NFC").translate(WRITTEN)


def _as_in_evalb(brackets: list[Bracket], tags: list[str | None]) -> list[Bracket]:
    """Count positions without punctuation, and drop the brackets that hold nothing else."""
    kept = list(accumulate((tag not in _PUNCTUATION for tag in tags), initial=0))
    return [
        (_EQUIVALENT.get(label, label), kept[start], kept[end])
        for label, start, end in brackets
        if kept[start] < kept[end] and label not in _DELETED
    ]
