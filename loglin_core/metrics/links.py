"""Metrics of word alignments."""

from collections.abc import Iterable
from operator import index

from loglin_core.formats.alignments import LinkSets
from loglin_core.metrics.report import listed
from loglin_core.support.arrays import Offsets
from loglin_core.support.errors import InputWarning, warn

LinkLists = Iterable[Iterable[Iterable[int]]]  # for each pair, (source index, target index) links
_MANY_PAIRS = 10


def alignment_error_rate(
    sure: LinkLists, predicted: LinkLists, possible: LinkLists | None = None
) -> float:
    """Compute ``1 - (|A & S| + |A & P|) / (|A| + |S|)`` over all pairs (Och and Ney, 2003).

    Parameters
    ----------
    sure, predicted : iterable of collections of (source index, target index)
        Indices count from 0. Links to the null word must be left out.
    possible : the same, optional
        The sure links count as possible whether or not they are among these.

    Returns
    -------
    float

    Examples
    --------
    >>> alignment_error_rate([{(0, 0), (1, 1)}], [[(0, 0), (1, 2)]], [{(1, 2)}])
    0.25
    """
    gold, found = link_sets(sure), link_sets(predicted)
    allowed = gold if possible is None else link_sets(possible)
    for name, other in (("predicted", found), ("possible", allowed)):
        if len(other) != len(gold):
            raise ValueError(
                f"there are sure links for {len(gold)} pairs, but {name} ones for {len(other)}"
            )
    if not any(gold) and not any(allowed):
        raise ValueError("there are no gold links to score against")
    triples = list(zip(found, gold, allowed, strict=True))
    unannotated = sum(bool(a) and not (s or p) for a, s, p in triples)
    if unannotated >= max(_MANY_PAIRS, len(gold) / 2):
        warn(
            f"{unannotated:,} of the {len(gold):,} pairs have no gold links, so all their "
            "predicted links count as errors; if they are not annotated, leave them out",
            InputWarning,
        )
    right = sum(len(a & s) + len(a & (s | p)) for a, s, p in triples)
    total = sum(map(len, gold + found))
    return 1 - right / total if total else 1.0


def link_sets(pairs: LinkLists) -> LinkSets:
    """Read the links of each pair once, and require positions that count from 0."""
    try:
        sets = [
            {(index(i), index(j)) for i, j in listed(links, "links")}
            for links in listed(pairs, "lists of links")
        ]
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"expected a list of (source index, target index) for each pair: {error}"
        ) from None
    for number, links in enumerate(sets):
        if links and min(map(min, links)) < 0:
            raise ValueError(
                f"pair {number}: the link {min(links, key=min)} has a negative position; leave "
                "out links to the null word"
            )
    return sets


def check_inside(gold: LinkSets, lengths: Offsets) -> None:
    """Refuse links that lie outside their pair. `lengths` has a row for each side."""
    for number, (links, (n, m)) in enumerate(zip(gold, lengths.T.tolist(), strict=False)):
        if outside := [(i, j) for i, j in links if i >= n or j >= m]:
            i, j = min(outside)
            raise ValueError(
                f"pair {number}: the gold link {i}-{j} is outside its {n} source and {m} target "
                f"words, as position {i if i >= n else j} shows. Links count from 0 and name the "
                "source first; for a file that counts from 1, use read_alignments(base=1) or "
                "--links-base 1"
            )
