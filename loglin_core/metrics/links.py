"""Measures of word alignments."""

from collections.abc import Iterable
from typing import Any

from loglin_core.features.encoder import as_collection


def alignment_error_rate(
    sure: Iterable[Any], predicted: Iterable[Any], possible: Iterable[Any] | None = None
) -> float:
    """Give ``1 - (|A & S| + |A & P|) / (|A| + |S|)`` over all pairs (Och and Ney, 2003).

    Parameters
    ----------
    sure, predicted : iterable of collections of (source index, target index)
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
    gold, found = _link_sets(sure), _link_sets(predicted)
    allowed = gold if possible is None else _link_sets(possible)
    for name, other in (("predicted", found), ("possible", allowed)):
        if len(other) != len(gold):
            raise ValueError(
                f"there are sure links for {len(gold)} pairs, but {name} ones for {len(other)}"
            )
    right = sum(len(a & s) + len(a & (s | p)) for a, s, p in zip(found, gold, allowed, strict=True))
    total = sum(map(len, gold + found))
    return 1 - right / total if total else 0.0


def _link_sets(pairs: Any) -> list[set[tuple[int, int]]]:
    try:
        return [
            {(i, j) for i, j in as_collection(links, "links")}
            for links in as_collection(pairs, "lists of links")
        ]
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"expected a list of (source index, target index) for each pair: {error}"
        ) from None
