"""Links between words, in Pharaoh's format or that of the HLT-NAACL 2003 task."""

import re
from collections.abc import Iterable

from loglin_core.support import checks
from loglin_core.support.lines import Source, numbered_lines, problem

LinkSets = list[set[tuple[int, int]]]
MOST_UNLISTED = 1_000_000  # pairs without a link that a NAACL file may pass over
_PHARAOH = re.compile(r"(\d{1,9})([-?p])(\d{1,9})(?:-([sp]))?")
_NAACL = re.compile(r"(\d{1,9}) (\d{1,9}) (\d{1,9})(?: ([sp]))?(?: [01]?[.]?\d+)?")


def read_alignments(
    path: Source, encoding: str = "utf-8-sig", n_pairs: int | None = None
) -> tuple[LinkSets, LinkSets]:
    """Read links as 0-based (source index, target index).

    A Pharaoh file has a line for each pair, empty if it has no links: ``0-0 1-2``, counted from 0,
    with ``1?2`` or ``1p2`` for a possible link. A NAACL file has a line for each: ``pair source
    target S`` or ``P``, all counted from 1; links to position 0, the null word, are left out.

    Parameters
    ----------
    path : path or binary file
    encoding : str
    n_pairs : int, optional
        The number of pairs, for a file that does not show whether its last ones have no links.

    Returns
    -------
    sure, possible : list of set
        The possible links include the sure ones.
    """
    sure: LinkSets = []
    possible: LinkSets = []
    is_naacl, number = None, 0

    def cover(n: int) -> None:
        for sets in (sure, possible):
            sets.extend(set() for _ in range(n - len(sets)))

    for number, text in numbered_lines(path, encoding):
        cells = re.findall(r'[^\s,;"]+', text.lower())
        if is_naacl is None and cells:
            is_naacl = cells[0].isdecimal()
        if not is_naacl:
            links = [
                (number, m[1], m[3], m[2] == "-" and m[4] != "p")
                for m in map(_PHARAOH.fullmatch, cells)
                if m
            ]
            if len(links) < len(cells):
                raise problem(path, number, f"expected links such as 0-1 2?3, found {text!r:.60}")
        elif match := _NAACL.fullmatch(" ".join(cells)):
            links = [(int(match[1]), match[2], match[3], match[4] != "p")]
            if not 1 <= links[0][0] <= number + MOST_UNLISTED:
                raise problem(
                    path, number, f"pairs count from 1, with gaps of at most {MOST_UNLISTED:,}"
                )
        elif cells:
            raise problem(path, number, f"expected a link such as 12 3 4 S, found {text!r:.60}")
        for pair, source, target, is_sure in links if cells else ():
            cover(pair)
            link = int(source) - bool(is_naacl), int(target) - bool(is_naacl)
            for sets in (possible, sure)[: (min(link) >= 0) * (1 + is_sure)]:
                sets[pair - 1].add(link)
    if n_pairs is not None and (
        len(sure) > checks.count(n_pairs, "n_pairs", 0, 2**31)
        or (not is_naacl and number < n_pairs)
    ):
        raise problem(
            path,
            number,
            f"found links for {max(len(sure), number * (not is_naacl))} pairs, not {n_pairs}",
        )
    cover(n_pairs if n_pairs is not None else 0 if is_naacl else number)
    return sure, possible


def pharaoh(links: Iterable[tuple[int, int]]) -> str:
    """Write one pair's links."""
    return " ".join(f"{i}-{j}" for i, j in links)
