"""Brown clustering's ``paths`` files: on each line a path of bits, a word and perhaps its count."""

import re

from loglin_core.support.lines import Source, numbered_lines, problem, source_name, tokens_of

_PATH = re.compile("[01]+")


def read_paths(source: Source, encoding: str) -> dict[str, str]:
    """Return each word's path in the tree of clusters."""
    paths: dict[str, str] = {}
    for number, line in numbered_lines(source, encoding):
        cells = (
            [cell.strip(" ") for cell in line.strip(" \t").split("\t")]
            if "\t" in line.strip()
            else tokens_of(line)
        )
        if not cells:
            continue
        is_counted = len(cells) == 2 or (len(cells) == 3 and cells[2].isdecimal())
        if not is_counted or not _PATH.fullmatch(cells[0]) or not cells[1]:
            expected = "expected a path such as 0110, a word and its count, with tabs between"
            raise problem(source, number, f"{expected}; found {line!r:.60}")
        if paths.setdefault(cells[1], cells[0]) != cells[0]:
            raise problem(source, number, f"the word {cells[1]!r:.60} has another path above")
    if not paths:
        raise ValueError(f"{source_name(source)} holds no clusters")
    return paths
