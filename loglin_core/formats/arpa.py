"""N-gram models in the ARPA format; src/ngrams/arpa.hpp reads and writes each entry."""

import re
from collections.abc import Iterator

from loglin_core._native.ngrams import Counts, Listing, Table
from loglin_core._native.strings import StringTable
from loglin_core.support.lines import BLANKS, Source, numbered_lines, problem, tokens_of

MOST_ORDER = 1000
_CHUNK = 50_000
_BLANK_NAMES = {blank: f"<U+{ord(blank):04X}>" for blank in BLANKS}  # for models of characters
_CHARACTERS = "# unit: characters"
_SIZE = re.compile(r"\s*ngram\s+(\d{1,9})\s*=\s*(\d{1,18})\s*", re.IGNORECASE)


def read(source: Source, encoding: str) -> tuple[StringTable, Table, bool]:
    """Give the vocabulary, the n-grams, and whether a comment says that they are of characters."""
    number, reader, model = 1, _Reader(), None
    # To the very end, which is where gzip compares its checksum.
    for number, line in numbered_lines(source, encoding):
        try:
            if model is None and (counts := reader.take(line)) is not None:
                blanks = {name: blank for blank, name in _BLANK_NAMES.items()}
                model = _renamed(counts.vocabulary, blanks), counts.finish(), reader.characters
        except ValueError as error:
            raise problem(source, number, str(error)) from None
    if model:
        return model
    lacking = "\\end\\, so it is cut short" if reader.began else "\\data\\, so it is not ARPA"
    raise problem(source, number, f"the file has no {lacking}")


class _Reader:
    def __init__(self) -> None:
        self.began = self.characters = False
        self._sizes: list[int] = []
        self._counts: Counts | None = None
        self._order = self._left = 0  # of the section in hand

    def take(self, line: str) -> Counts | None:
        """Read a line, and give the counts if it is the last."""
        text = line.strip(BLANKS)
        if self._counts is not None and self._left and text and text[0] != "\\":
            self._counts.add_entry(text, self._order - 1)
            self._left -= 1
        elif not self.began or not text:
            self.characters |= text == _CHARACTERS
            self.began = self.began or text.lower() == "\\data\\"
        elif self._counts is None and (size := _SIZE.fullmatch(text)):
            if int(size[1]) != len(self._sizes) + 1 or len(self._sizes) == MOST_ORDER:
                raise ValueError(f"orders must go up from 1, to at most {MOST_ORDER:,}")
            self._sizes.append(int(size[2]))
        else:
            return self._heading(text)
        return None

    def _heading(self, text: str) -> Counts | None:
        order, sizes = self._order, self._sizes
        if self._left:
            raise ValueError(
                f"the header promises {self._left:,} more {order}-grams than there are"
            )
        heading = "\\end\\" if order == len(sizes) else f"\\{order + 1}-grams:"
        if not sizes or text.lower() != heading:
            wanted = f"{heading}, by the header's counts" if sizes else "ngram 1=COUNT"
            raise ValueError(f"expected {wanted}; found {text!r:.60}")
        self._counts = self._counts or Counts(len(sizes))
        if order == 1:
            self._counts.check_marks()
        if order == len(sizes):
            return self._counts
        self._order, self._left = order + 1, sizes[order]
        return None


def parts(vocabulary: StringTable, table: Table, characters: bool) -> Iterator[str | bytes]:
    """Yield the file's text piece by piece."""
    written, sizes, listing = _renamed(vocabulary, _BLANK_NAMES), table.sizes(), Listing(table)
    for word in written:
        if tokens_of(word) != [word] or "\0" in word or word == "<UNK>":
            raise ValueError(f"an ARPA file cannot hold the word {word!r:.60}; use save")
    yield f"{_CHARACTERS}\n" * characters
    yield "\\data\\\n" + "".join(f"ngram {k}={n}\n" for k, n in enumerate(sizes, 1))
    for order, size in enumerate(sizes):
        yield f"\n\\{order + 1}-grams:\n"
        for first in range(0, size, _CHUNK):
            yield listing.lines(order, first, _CHUNK, written)
    yield "\n\\end\\\n"


def _renamed(vocabulary: StringTable, names: dict[str, str]) -> StringTable:
    if (vocabulary.find(names) < 0).all():
        return vocabulary
    return StringTable(names.get(word, word) for word in vocabulary)
