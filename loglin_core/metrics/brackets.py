"""Metrics of parse trees."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

from loglin_core.metrics.report import Report, Span, compare_spans
from loglin_core.support import checks
from loglin_core.support.normalization import normalized
from loglin_core.trees.tree import ESCAPES, WRAPPERS, Tree, is_tag, postorder
from loglin_core.trees.treebank import Stripping, as_parses, as_trees, stripped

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
    """Score brackets by label. A bracket is correct if its label and both of its ends are.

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
    stripping = _stripping(evalb, strip_function_tags)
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
    stripping = _stripping(evalb, strip_function_tags)
    return compare_trees(gold, predicted, stripping, evalb)[1]


def compare_trees(
    gold: object, predicted: object, stripping: Stripping, evalb: bool = False
) -> tuple[Report, float]:
    """Return the report and the F1 of trees whose labels are stripped in the given way."""
    trees, parses = as_trees(gold), as_parses(predicted)
    if len(trees) != len(parses):
        raise ValueError(f"there are {len(trees)} gold trees, but {len(parses)} predicted")

    def brackets(i: int, tree: Tree, parse: Tree | None) -> tuple[set[Span], set[Span]]:
        words = (tree := stripped(tree, stripping)).leaves()
        positions = _evalb_positions(tree, len(words)) if evalb else None
        if parse is None:
            return _brackets(tree, positions), set()
        _check_words(i, words, (parse := stripped(parse, stripping)).leaves())
        return _brackets(tree, positions), _brackets(parse, positions)

    report = compare_spans(map(brackets, range(len(trees)), trees, parses))
    return report, report.micro["f1"] if report else float(bool(parses) and None not in parses)


def _stripping(evalb: bool, strip_function_tags: bool) -> Stripping:
    usual: Stripping = "hyphens" if checks.flag(evalb, "evalb") else "tags"
    return usual if checks.flag(strip_function_tags, "strip_function_tags") else "none"


def _brackets(tree: Tree, evalb_positions: list[int] | None) -> set[Span]:
    """Return the span of each node, except for the tags and the wrappers at the top."""
    n_wrappers, top = 0, list[Tree | str]([tree])
    while len(top) == 1 and isinstance(top[0], Tree) and top[0].label.upper() in WRAPPERS:
        n_wrappers, top = n_wrappers + 1, top[0].children
    brackets = [
        (bounds[0], bounds[-1], node.label)
        for node, ancestors, bounds in postorder(tree, Tree)
        if len(ancestors) >= n_wrappers and not is_tag(node)
    ]
    if (moved := evalb_positions) is not None:
        brackets = [
            (moved[start], moved[end], _EQUIVALENT.get(label, label))
            for start, end, label in brackets
            if moved[start] < moved[end] and label not in _DELETED
        ]
    # A unary chain can repeat a bracket, so the copies are numbered.
    return {(k, *bracket) for bracket, n in Counter(brackets).items() for k in range(n)}


def _evalb_positions(gold: Tree, n_words: int) -> list[int]:
    """Renumber the word boundaries without the words that are tagged as punctuation."""
    nodes = postorder(gold, Tree)
    deleted = {
        bounds[0] for node, _, bounds in nodes if is_tag(node) and node.label in _PUNCTUATION
    }
    return list(accumulate((t not in deleted for t in range(n_words)), initial=0))


def _check_words(i: int, gold: list[str], predicted: list[str]) -> None:
    if len(gold) != len(predicted):
        fewer, more = sorted((len(gold), len(predicted)))
        raise ValueError(f"item {i}: one tree has {fewer} words, the other {more}")
    for a, b in zip(gold, predicted, strict=True):
        if a != b and len({normalized(word, "NFC").translate(ESCAPES) for word in (a, b)}) > 1:
            raise ValueError(f"item {i}: the trees' words differ: {a!r:.40} and {b!r:.40}")
