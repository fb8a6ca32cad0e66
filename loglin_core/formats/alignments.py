"""Links between words, in Pharaoh's format or that of the HLT-NAACL 2003 task."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from loglin_core.support import checks
from loglin_core.support.lines import Source, numbered_lines, problem, source_name

LinkSets = list[set[tuple[int, int]]]
MAX_GAP = 1_000_000  # pairs without a link that a NAACL file may skip
# A file with this many pairs or links almost surely links the first word of some sentence.
_MANY_PAIRS, _MANY_LINKS = 10, 100
_PHARAOH = re.compile(r"(\d{1,9})([-?p])(\d{1,9})(?:-([sp]))?")
_NAACL = re.compile(r"(\d{1,9}) (\d{1,9}) (\d{1,9})(?: ([sp]))?(?: [01]?[.]?\d+)?")
_SETTING = "set `base`, or --links-base in the command,"


class _Link(NamedTuple):
    line: int
    pair: int  # from 1
    source: int  # as written
    target: int
    is_sure: bool


def read_alignments(
    path: Source, encoding: str = "utf-8-sig", n_pairs: int | None = None, base: int | None = None
) -> tuple[LinkSets, LinkSets]:
    """Read links as 0-based (source index, target index).

    A Pharaoh file has a line for each pair, empty if it has no links: ``0-0 1-2``, with ``1?2`` or
    ``1p2`` for a possible link. A NAACL file has a line for each link: ``pair source target S`` or
    ``P``, with pairs counted from 1; links to position 0, the null word, are left out.

    Parameters
    ----------
    path : path or binary file
    encoding : str
    n_pairs : int, optional
        The number of pairs, for a file that does not show whether its last ones have no links.
    base : {0, 1}, optional
        The position of a sentence's first word in the file. By default it is 0 in Pharaoh's format
        and 1 in NAACL's, and a file that contradicts that is refused: a long Pharaoh file with
        no 0, or a NAACL file that links 0 to 0.

    Returns
    -------
    sure, possible : list of set
        The possible links include the sure ones.
    """
    links, is_naacl, n_lines = _parse(path, encoding)
    if base is None:
        base = _default_base(path, links, is_naacl)
    elif checks.count(base, "base", 0, 1) == 1 and not is_naacl:
        for link in links:
            if not (link.source and link.target):
                raise problem(
                    path, link.line, "found position 0, but `base` says they count from 1"
                )
    found = max(link.pair for link in links) if is_naacl else n_lines
    if n_pairs is not None:
        last = max((link.pair for link in links), default=0)
        if last > checks.count(n_pairs, "n_pairs", 0, 2**31) or (not is_naacl and found < n_pairs):
            raise problem(path, n_lines, f"found links for {found} pairs, not {n_pairs}")
        found = n_pairs
    sure: LinkSets = [set() for _ in range(found)]
    possible: LinkSets = [set() for _ in range(found)]
    for _, pair, source, target, is_sure in links:
        if min(source, target) >= base:
            for sets in (sure, possible) if is_sure else (possible,):
                sets[pair - 1].add((source - base, target - base))
    return sure, possible


def _parse(path: Source, encoding: str) -> tuple[list[_Link], bool, int]:
    """Return the links as written, whether the format is NAACL's, and the number of lines."""
    links, is_naacl, number = list[_Link](), False, 0
    for number, text in numbered_lines(path, encoding):
        if not (cells := re.findall(r'[^\s,;"]+', text.lower())):
            continue
        if not links:
            is_naacl = cells[0].isdecimal()
        if is_naacl:
            if not (match := _NAACL.fullmatch(" ".join(cells))):
                raise problem(path, number, f"expected a link such as 12 3 4 S, found {text!r:.60}")
            if not 1 <= int(match[1]) <= number + MAX_GAP:
                cause = f"pairs count from 1, with gaps of at most {MAX_GAP:,}"
                raise problem(path, number, cause)
            links.append(
                _Link(number, int(match[1]), int(match[2]), int(match[3]), match[4] != "p")
            )
            continue
        for match in map(_PHARAOH.fullmatch, cells):
            if not match:
                raise problem(path, number, f"expected links such as 0-1 2?3, found {text!r:.60}")
            is_sure = match[2] == "-" and match[4] != "p"
            links.append(_Link(number, number, int(match[1]), int(match[3]), is_sure))
    return links, is_naacl, number


def _default_base(path: Source, links: list[_Link], is_naacl: bool) -> int:
    """Return the format's usual base, and refuse links that contradict it."""
    if is_naacl:
        for link in links:
            if link.source == link.target == 0:
                cause = "this links the null word to itself, so positions may count from 0"
                raise problem(path, link.line, f"{cause}; {_SETTING} to 0 or 1")
        return 1
    is_long = len(links) >= _MANY_LINKS or len({link.pair for link in links}) >= _MANY_PAIRS
    if is_long and all(link.source and link.target for link in links):
        raise ValueError(
            f"{source_name(path)}: none of its {len(links):,} links has position 0, so they seem "
            f"to count from 1; {_SETTING} to 1 if they do, or else to 0"
        )
    return 0


def pharaoh(links: Iterable[tuple[int, int]]) -> str:
    """Write one pair's links."""
    return " ".join(f"{i}-{j}" for i, j in links)
