"""The layout of KenLM's probing binary file; src/ngrams/probing_model.hpp reads its tables.

A header is followed by a hash table of the words, the unigrams' values, a hash table for each
higher order, and the words themselves, each ended by a NUL.
"""

import mmap
import os
import struct
from typing import NamedTuple

import numpy as np

from loglin_core._native.features import StringTable
from loglin_core._native.ngrams import MARKS
from loglin_core.support.arrays import Ids
from loglin_core.support.types import Path

_START = b"mmap lm http://kheafield.com/code "
_MAGIC = _START + b"format version 5\n"
# Known values, which show the machine's byte order and sizes. Then the order, the probing
# multiplier, the kind of model, whether the words are there, and the version of the tables.
_KNOWN = struct.pack("<56s3f3IQ", _MAGIC, 0, 1, -0.5, 1, 2**32 - 1, 0, 1)
_PARAMETERS = struct.Struct("<B3xfI?3xI")
_OTHER_KINDS = {
    1: "a probing model with rest costs",
    2: "a trie",
    3: "a quantised trie",
    4: "a trie with compressed pointers",
    5: "a quantised trie with compressed pointers",
}
_REBUILD = "open its ARPA file, or run build_binary on that with no options"


class Contents(NamedTuple):
    """What a file holds."""

    vocabulary: StringTable
    data: np.ndarray  # its bytes
    tables: list[tuple[int, int, int, int]]  # the first byte, slots, bytes a slot, and n-grams
    ids: Ids  # the file's number for each word of the vocabulary


def is_binary(path: Path) -> bool:
    """Tell whether a file starts as KenLM's binary ones do."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(_START)) == _START


def read(path: Path, is_mapped: bool) -> Contents:
    """Find a file's tables, and read its words. The errors do not name the file."""
    with open(path, "rb") as file:
        _check_start(start := file.read(len(_KNOWN) + _PARAMETERS.size))
        if is_mapped:
            data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        else:
            file.seek(0)
            data = np.fromfile(file, np.uint8)
    order, multiplier, kind, has_words, version = _PARAMETERS.unpack_from(start, len(_KNOWN))
    if kind in _OTHER_KINDS:
        raise ValueError(f"it holds {_OTHER_KINDS[kind]}, not the default probing kind; {_REBUILD}")
    if not has_words:
        raise ValueError(f"it was built without its words, as by build_binary -v; {_REBUILD}")
    if kind or version or order < 2 or not 1 <= multiplier < 1e6:
        raise ValueError("its header is damaged")
    counts = _part(data, len(start), 8 * order).copy().view("<u8").tolist()

    def n_slots(count: int) -> int:
        return max(count + 1, int(np.float32(multiplier) * np.float32(count)))

    at = -(-(len(start) + 8 * order) // 8) * 8
    words_version, n_words = struct.unpack("<II", _part(data, at, 8).tobytes())
    at += 8 + 12 * n_slots(counts[0])
    tables = []
    for k, count in enumerate(counts):
        size, width = (n_slots(count), 16 if k + 1 < order else 12) if k else (count + 1, 8)
        tables.append((at, size, width, count))
        at += size * width
    if _part(data, at, 6).tobytes() != b"<unk>\0" or words_version or n_words > counts[0] + 1:
        raise ValueError("its words are not where its header puts them, so it is damaged")
    # No string of Python's can be a word that is not UTF-8, so such a word may have any name.
    *words, rest = data[at:].tobytes().decode("utf-8", "backslashreplace").split("\0")
    numbers = (vocabulary := StringTable(MARKS)).add(words)
    if rest or not len(words) == n_words == len(vocabulary) == len(np.unique(numbers)):
        raise ValueError("its list of words is damaged or cut short, or lacks <s> or </s>")
    return Contents(vocabulary, data[:at], tables, np.argsort(numbers).astype(np.int32))


def _check_start(start: bytes) -> None:
    if not start.startswith(_START):
        raise ValueError("it is not a binary file of KenLM's; for text, use from_arpa")
    if start.startswith(_START + b"incomplete"):
        raise ValueError("build_binary did not finish writing it")
    if len(start) < len(_KNOWN) + _PARAMETERS.size:
        raise ValueError("it is cut short")
    if not start.startswith(_KNOWN):
        cause = "it is damaged, or was built by another version or on another kind of machine"
        raise ValueError(f"{cause}; {_REBUILD}")


def _part(data: np.ndarray, first: int, size: int) -> np.ndarray:
    if first + size > len(data):
        raise ValueError("it is cut short, or its header is damaged")
    return data[first : first + size]
