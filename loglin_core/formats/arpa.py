"""N-gram models in the ARPA format; src/ngrams/arpa.hpp reads and writes each entry."""

import os
import re
from collections.abc import Iterator
from itertools import compress

from loglin_core._native.features import StringTable
from loglin_core._native.ngrams import ArpaReader, Listing, PlainTable
from loglin_core.support.lines import BLANKS, Source, numbered_lines, problem, warn_at

MAX_ORDER = 1000
_CHUNK = 50_000
_BLANK_NAMES = {blank: f"<U+{ord(blank):04X}>" for blank in BLANKS}  # for models of characters
_CHARACTERS = "# unit: characters"
_ZEROS = "# -99 stands for the logarithm of 0"  # KenLM refuses -inf as a back-off
_SIZE = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})(?!\d)(.*)", re.IGNORECASE)
_UNWRITABLE = re.compile("[ \t\r\n\0]")
_TRAILING_TEXT = "as in KenLM, what follows the digits of this count is ignored"
_REPEATED = (
    "an n-gram is listed again, where <UNK> counts as <unk>; as in KenLM, the first listing holds, "
    "but the last of <unk> itself"
)
_FROM_IRSTLM = "; convert it to ARPA with IRSTLM's `compile-lm --text yes`"
# The first bytes of related formats, some of which could be misread as ARPA.
_OTHER_FORMATS = {
    "iARPA": f"IRSTLM's intermediate format, whose numbers mean something else{_FROM_IRSTLM}",
    "qARPA": "IRSTLM's quantised format; use the ARPA file that it was made from",
    "blmt": f"IRSTLM's binary format{_FROM_IRSTLM}",
    "mmap lm ": "KenLM's binary format; open it with NGram.from_kenlm",
}


def read(source: Source, encoding: str) -> tuple[StringTable, PlainTable, bool]:
    """Return the vocabulary, the n-grams, and whether a comment says they are of characters."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        with open(source, "rb") as file:  # a binary format would fail as text first
            _refuse_other_formats(source, 1, file.read(8).decode("latin-1"))
    number, comments, warnings = 1, set[str](), dict[str, int]()

    def nonblank_lines() -> Iterator[str]:
        nonlocal number
        for number, line in numbered_lines(source, encoding):  # noqa: B007
            if line.strip(BLANKS):
                yield line

    def next_line(missing: str = "\\end\\, so it is cut short") -> str:
        if (line := next(lines, None)) is None:
            raise problem(source, number, f"the file has no {missing}")
        return line.strip(BLANKS)

    lines = nonblank_lines()
    while (text := next_line("\\data\\, so it is not ARPA")).lower() != "\\data\\":
        if len(text.split()) == 1:
            _refuse_other_formats(source, number, text)
        comments |= {text} & {_CHARACTERS, _ZEROS}

    sizes: list[int] = []
    while match := _SIZE.fullmatch(line := next_line()):
        if int(match[1]) != len(sizes) + 1 or len(sizes) == MAX_ORDER:
            raise problem(source, number, f"orders must go up from 1, to at most {MAX_ORDER:,}")
        sizes.append(int(match[2]))
        if match[3]:
            warnings.setdefault(_TRAILING_TEXT, number)

    reader = ArpaReader(len(sizes), _ZEROS in comments)
    for order, size in enumerate([*sizes, 0], 1):
        heading = "\\end\\" if order > len(sizes) else f"\\{order}-grams:"
        if not sizes or line.lower() != heading:
            wanted = f"{heading}, by the header's counts" if sizes else "ngram 1=COUNT"
            raise problem(source, number, f"expected {wanted}; found {line!r:.60}")
        try:
            if order == 2:  # the 1-grams are complete
                reader.check_marks()
        except ValueError as error:
            raise problem(source, number, str(error)) from None
        for left, line in zip(range(size, 0, -1), lines, strict=False):
            try:
                if line.lstrip(BLANKS)[0] == "\\":
                    cause = f"the header promises {left:,} more {order}-grams than there are"
                    raise ValueError(cause)
                if not reader.add_entry(line, order - 1):
                    warnings.setdefault(_REPEATED, number)
            except ValueError as error:
                raise problem(source, number, str(error)) from None
        line = next_line() if order <= len(sizes) else ""
    for line in lines:  # to the very end, which is where gzip compares its checksum
        if line.strip(BLANKS).lower() == "\\data\\":
            raise problem(source, number, "a second model begins; a file may hold only one")

    for cause, first in warnings.items():
        warn_at(source, first, cause)
    blanks = {name: blank for blank, name in _BLANK_NAMES.items()}
    return _renamed(reader.vocabulary, blanks), reader.finish(), _CHARACTERS in comments


def _refuse_other_formats(source: Source, number: int, text: str) -> None:
    for start, name in _OTHER_FORMATS.items():
        if text.startswith(start):
            raise problem(source, number, f"this is {name}")


def write(vocabulary: StringTable, table: PlainTable, characters: bool) -> Iterator[str | bytes]:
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
