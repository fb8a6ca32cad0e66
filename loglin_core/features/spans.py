"""The shape features of a TreeCRF's spans; see src/kernels/chart/span_features.hpp."""

import unicodedata

_EDGES = ("lower", "capital", "digit", "comma", "mark")
SPAN_TYPES = (
    *(f"length={n}" for n in (1, 2, 3, 4, 5, "6-7", "8-10", "11-15", "16-22", "23+")),
    *(f"edges={first} {last}" for first in _EDGES for last in _EDGES),
    *(
        f"within={commas} commas{unpaired}{lower}"
        for commas in ("0", "1", "2+")
        for unpaired in ("", ", an unpaired bracket or quote")
        for lower in ("", ", no lower-case word")
    ),
)
_KINDS = (*_EDGES, "opening", "closing", "quote")
_KIND_OF_WORD = {
    **dict.fromkeys(("-LRB-", "-LSB-", "-LCB-", "``"), "opening"),
    **dict.fromkeys(("-RRB-", "-RSB-", "-RCB-", "''"), "closing"),
    **dict.fromkeys(",，、،", "comma"),
    **dict.fromkeys('"“”„«»', "quote"),
}
_CATEGORIES = {"Lu": "capital", "Lt": "capital", "Nd": "digit", "Ps": "opening", "Pe": "closing"}


def kind_of(word: str) -> int:
    """Return a word's WordKind, from its first character."""
    category = unicodedata.category(word[:1] or " ")
    other = "lower" if any(map(str.isalpha, word)) else "mark"
    return _KINDS.index(_KIND_OF_WORD.get(word) or _CATEGORIES.get(category, other))
