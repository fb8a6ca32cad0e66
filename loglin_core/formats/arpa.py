"""N-gram models in the ARPA format; src/ngrams/arpa.hpp reads and writes each entry."""

import os
import re
from collections.abc import Iterator
from itertools import compress

from loglin_core._native.features import StringTable
from loglin_core._native.ngrams import Counts, Listing, Table
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import BLANKS, Source, numbered_lines, problem, source_name

MOST_ORDER = 1000
_CHUNK = 50_000
_BLANK_NAMES = {blank: f"<U+{ord(blank):04X}>" for blank in BLANKS}  # for models of characters
_CHARACTERS = "# unit: characters"
_ZEROS = "# -99 stands for the logarithm of 0"  # KenLM refuses -inf as a back-off
_SIZE = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})(?!\d)(.*)", re.IGNORECASE)
_UNWRITABLE = re.compile("[ \t\r\n\0]")
_FROM_IRSTLM = "; convert it to ARPA with IRSTLM's `compile-lm --text yes`"
# How the files open that are not ARPA, though some of them go on as if they were.
_OTHER_FORMATS = {
    "iARPA": f"IRSTLM's intermediate format, whose numbers mean something else{_FROM_IRSTLM}",
    "qARPA": "IRSTLM's quantised format; give the ARPA file that it was made from",
    "blmt": f"IRSTLM's binary format{_FROM_IRSTLM}",
    "mmap lm ": "KenLM's binary format; give the ARPA file that it was built from",
}


def read(source: Source, encoding: str) -> tuple[StringTable, Table, bool]:
    """Return the vocabulary, the n-grams, and whether a comment says they are of characters."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        with open(source, "rb") as file:  # a binary file would fail as text first
            if cause := _other_format(file.read(8).decode("latin-1")):
                raise problem(source, 1, cause)
    number, reader, doubts = 1, _Reader(), dict[str, int]()
    # To the very end, which is where gzip compares its checksum.
    for number, line in numbered_lines(source, encoding):
        try:
            if doubt := reader.take(line):
                doubts.setdefault(doubt, number)
        except ValueError as error:
            raise problem(source, number, str(error)) from None
    if reader.counts is None or not reader.ended:
        lacking = "\\end\\, so it is cut short" if reader.began else "\\data\\, so it is not ARPA"
        raise problem(source, number, f"the file has no {lacking}")
    for doubt, first in doubts.items():
        warn(f"{source_name(source)}, line {first}: {doubt}", InputWarning)
    blanks = {name: blank for blank, name in _BLANK_NAMES.items()}
    return _renamed(reader.counts.vocabulary, blanks), reader.counts.finish(), reader.characters


def _other_format(opening: str) -> str | None:
    names = (name for start, name in _OTHER_FORMATS.items() if opening.startswith(start))
    return next((f"this is {name}" for name in names), None)


class _Reader:
    def __init__(self) -> None:
        self.began = self.ended = self.characters = self._has_zeros = False
        self.counts: Counts | None = None
        self._sizes: list[int] = []
        self._order = self._left = 0  # of the section in hand

    def take(self, line: str) -> str | None:
        """Read a line, and return anything about it that deserves a warning."""
        text = line.strip(BLANKS)
        if self.counts is not None and self._left and text and text[0] != "\\":
            self._left -= 1
            if not self.counts.add_entry(line, self._order - 1):
                return (
                    "an n-gram is listed again, where <UNK> counts as <unk>; as in KenLM, the "
                    "first listing holds, but the last of <unk> itself"
                )
        elif self.ended or not text:
            if text.lower() == "\\data\\":
                raise ValueError("a second model begins; a file may hold only one")
        elif not self.began:
            if cause := _other_format(text) if len(text.split()) == 1 else None:
                raise ValueError(cause)
            self.characters |= text == _CHARACTERS
            self._has_zeros |= text == _ZEROS
            self.began = text.lower() == "\\data\\"
        elif self.counts is None and (size := _SIZE.fullmatch(text)):
            if int(size[1]) != len(self._sizes) + 1 or len(self._sizes) == MOST_ORDER:
                raise ValueError(f"orders must go up from 1, to at most {MOST_ORDER:,}")
            self._sizes.append(int(size[2]))
            if size[3]:  # the entries must bear the count out all the same
                return "as in KenLM, what follows the digits of this count is ignored"
        else:
            self._heading(text)
        return None

    def _heading(self, text: str) -> None:
        order, sizes = self._order, self._sizes
        if self._left:
            raise ValueError(
                f"the header promises {self._left:,} more {order}-grams than there are"
            )
        heading = "\\end\\" if order == len(sizes) else f"\\{order + 1}-grams:"
        if not sizes or text.lower() != heading:
            wanted = f"{heading}, by the header's counts" if sizes else "ngram 1=COUNT"
            raise ValueError(f"expected {wanted}; found {text!r:.60}")
        self.counts = self.counts or Counts(len(sizes), self._has_zeros)
        if order == 1:
            self.counts.check_marks()
        self.ended = order == len(sizes)
        if not self.ended:
            self._order, self._left = order + 1, sizes[order]


def parts(vocabulary: StringTable, table: Table, characters: bool) -> Iterator[str | bytes]:
    """Yield the file's text piece by piece."""
    written, sizes, listing = _renamed(vocabulary, _BLANK_NAMES), table.sizes(), Listing(table)
    for word in written:
        if not word or _UNWRITABLE.search(word) or word == "<UNK>":
            raise ValueError(f"an ARPA file cannot hold the word {word!r:.60}; use save")
    yield f"{_CHARACTERS}\n" * characters + f"{_ZEROS}\n" * listing.has_zeros()
    yield "\\data\\\n" + "".join(f"ngram {k}={n}\n" for k, n in enumerate(sizes, 1))
    for order, size in enumerate(sizes):
        yield f"\n\\{order + 1}-grams:\n"
        for first in range(0, size, _CHUNK):
            yield listing.lines(order, first, _CHUNK, written)
    yield "\n\\end\\\n"


def _renamed(vocabulary: StringTable, names: dict[str, str]) -> StringTable:
    """Rename some words, but not to a name that another word has."""
    free = (vocabulary.find(names) >= 0) & (vocabulary.find(names.values()) < 0)
    names = dict(compress(names.items(), free))
    if not names:
        return vocabulary
    return StringTable(names.get(word, word) for word in vocabulary)
