"""CRFsuite's model file.

Numbers are little-endian u32. A header is followed by five chunks: the features (FEAT), the labels
and the attributes (two CQDB string tables), and for each label (LFRF) and each attribute (AFRF) the
numbers of the features that start from it.
"""

import contextlib
import os
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from loglin_core._native.features import StringTable, pack_cqdb, table_from_arrays, unpack_cqdb
from loglin_core.support.arrays import Flags, Floats, Offsets, starts_of
from loglin_core.support.lines import codec_name, open_bytes
from loglin_core.support.types import Path

MAGIC = b"lCRF"
_HEADER = struct.Struct("<4sI4s9I")
_CHUNK = struct.Struct("<4sII")
_FEATURE = np.dtype([("kind", "<u4"), ("source", "<u4"), ("label", "<u4"), ("weight", "<f8")])
_LARGEST_WEIGHT = 1e150  # as in this package's model file


class Header(NamedTuple):
    """The first 48 bytes, under CRFsuite's names. `num_features` is never filled in."""

    magic: bytes
    size: int
    type: bytes
    version: int
    num_features: int
    num_labels: int
    num_attrs: int
    off_features: int
    off_labels: int
    off_attrs: int
    off_labelrefs: int
    off_attrrefs: int

    @classmethod
    def of(cls, data: bytes) -> "Header":
        """Read and check the header with which some data begins."""
        if data[:4] != MAGIC:
            raise ValueError(f"it begins with {data[:4]!r}, not {MAGIC!r}")
        if len(data) < _HEADER.size:
            raise ValueError("its header is cut short")
        self = cls(*_HEADER.unpack_from(data))
        if (self.type, self.version) != (b"FOMC", 100):
            raise ValueError(f"it is {self.type!r} version {self.version}, not b'FOMC' version 100")
        return self


class Contents(NamedTuple):
    """A model. Its rows are the attributes, and then the labels that transitions start from."""

    labels: StringTable
    attributes: StringTable
    keys: Offsets  # rising; each is row * number of labels + label
    weights: Floats

    def without_zeros(self) -> "Contents":
        """Drop the weights that are zero, and the attributes that then have none."""
        rows, labels = np.divmod(self.keys[self.weights != 0], len(self.labels))
        kept = np.bincount(rows, minlength=len(self.attributes) + len(self.labels)) > 0
        kept[len(self.attributes) :] = True
        return Contents(
            self.labels,
            self.attributes.subset(np.flatnonzero(kept[: len(self.attributes)])),
            starts_of(kept)[rows] * len(self.labels) + labels,
            self.weights[self.weights != 0],
        )


def read_bytes(path: Path) -> bytes:
    """Return a model's bytes, unzipped if need be. Of any other file, little is read."""
    with open_bytes(path, "CRFsuite model") as file:
        parts = [file.read(_HEADER.size)]
        with _reporting(os.fspath(path)):
            left = Header.of(parts[0]).size - _HEADER.size
        # In pieces, since a damaged header may state a size of gigabytes.
        while left > 0 and (part := file.read(min(left, 1 << 24))):
            parts.append(part)
            left -= len(part)
        file.read(1)  # makes gzip compare its checksum
    return b"".join(parts)


def decode(data: bytes, name: str, encoding: str = "utf-8") -> Contents:
    """Check and unpack a model. `name` is for messages."""
    encoding = codec_name(encoding)
    with _reporting(name):
        header = Header.of(data)
        if not _HEADER.size < header.size <= len(data):
            raise ValueError(f"it has {len(data):,} bytes, but its header says {header.size:,}")
        view = memoryview(data)[: header.size]
        labels = _names(view[header.off_labels :], header.num_labels, "labels", encoding)
        attributes = _names(view[header.off_attrs :], header.num_attrs, "attributes", encoding)
        if not labels:
            raise ValueError("it has no labels, so it was trained on no data")
        n, body = _chunk(view, header.off_features, b"FEAT")
        if n * _FEATURE.itemsize != len(body):
            raise ValueError("its features do not fill their chunk")
        features = np.frombuffer(body, _FEATURE)
        kinds, sources = features["kind"], features["source"].astype(np.int64)
        limits = np.where(kinds == 0, len(attributes), len(labels))
        if ((kinds > 1) | (sources >= limits) | (features["label"] >= len(labels))).any():
            raise ValueError("a feature names a label or an attribute that is not there")
        if not (np.abs(features["weight"]) <= _LARGEST_WEIGHT).all():
            raise ValueError(f"a weight is NaN or outside ±{_LARGEST_WEIGHT}")
        _check_lists(view, header.off_attrrefs, b"AFRF", len(attributes), sources, kinds == 0)
        _check_lists(view, header.off_labelrefs, b"LFRF", len(labels), sources, kinds == 1)
        keys = (sources + (kinds == 1) * len(attributes)) * len(labels) + features["label"]
        order = np.argsort(keys, kind="stable")
        if (np.diff(keys[order]) == 0).any():
            raise ValueError("a feature is listed twice")
    return Contents(labels, attributes, keys[order], features["weight"][order].astype(np.float64))


def encode(contents: Contents) -> bytes:
    """Return the bytes of a model, laid out as CRFsuite lays them out."""
    labels, attributes, keys, weights = contents
    for what, table in (("label", labels), ("attribute", attributes)):
        text, offsets = table.to_arrays()
        if not text.all():
            found = table[int(np.searchsorted(offsets, text.argmin(), "right")) - 1]
            raise ValueError(
                f"the {what} {found!r:.60} holds a NUL, where CRFsuite would end its name; "
                "replace that character and train again"
            )
    tables = pack_cqdb(labels), pack_cqdb(attributes)
    n_rows = len(attributes) + len(labels)
    if sum(map(len, tables)) + 24 * len(keys) + 8 * n_rows + 100 >= 2**32:
        raise ValueError("CRFsuite's format ends at 4 GiB; make the model smaller with l1")
    rows, features = keys // len(labels), np.empty(len(keys), _FEATURE)
    features["kind"] = is_transition = rows >= len(attributes)
    features["source"] = rows - is_transition * len(attributes)
    features["label"], features["weight"] = keys % len(labels), weights
    parts = [_CHUNK.pack(b"FEAT", _CHUNK.size + features.nbytes, len(keys)) + features.tobytes()]
    parts += [bytes(tables[0]), bytes(tables[1])]
    parts[-1] += bytes(-sum(map(len, parts)) % 4)
    firsts = starts_of(np.bincount(rows, minlength=n_rows))
    # The labels' chunk has two unused entries, which once stood for the start and the end.
    for tag, bounds, spare in (
        (b"LFRF", firsts[len(attributes) :], 2),
        (b"AFRF", firsts[: len(attributes) + 1], 0),
    ):
        parts.append(_lists(tag, _HEADER.size + sum(map(len, parts)), bounds, spare))
    *offsets_of_parts, size = _HEADER.size + starts_of([len(part) for part in parts])
    counts = 0, len(labels), len(attributes)
    return b"".join([_HEADER.pack(MAGIC, size, b"FOMC", 100, *counts, *offsets_of_parts), *parts])


@contextlib.contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{name} has a label or an attribute that is not {getattr(error, 'encoding', 'such')} "
            "text; pass its `encoding`, such as 'cp1252', to CRF.from_crfsuite"
        ) from None
    except ValueError as error:
        raise ValueError(
            f"{name} is not a usable CRFsuite model: {error}; copy or train it again"
        ) from None


def _chunk(view: memoryview, offset: int, tag: bytes) -> tuple[int, memoryview]:
    """Return a chunk's number of entries, and what follows its header."""
    if offset + _CHUNK.size <= len(view):
        found, size, n = _CHUNK.unpack_from(view, offset)
        if found == tag and _CHUNK.size <= size <= len(view) - offset:
            return n, view[offset + _CHUNK.size : offset + size]
    raise ValueError(f"there is no whole {tag.decode()} chunk at byte {offset:,}")


def _names(view: memoryview, n: int, what: str, encoding: str) -> StringTable:
    try:
        text, offsets = unpack_cqdb(view, n)
    except ValueError as error:
        raise ValueError(f"in the table of {what}, {error}") from None
    if encoding == "utf-8":
        return table_from_arrays(text, offsets)
    raw = text.tobytes()
    table = StringTable(raw[a:b].decode(encoding) for a, b in pairwise(offsets.tolist()))
    if len(table) != n:
        raise ValueError(f"two {what} are the same in {encoding}")
    return table


def _lists(tag: bytes, offset: int, firsts: Offsets, spare: int) -> bytes:
    """Make a chunk of offsets, and then of lists: a length, and features from each of `firsts`."""
    n = len(firsts) - 1
    heads = firsts[:-1] - firsts[0] + np.arange(n)
    lists = np.insert(np.arange(firsts[0], firsts[-1]), firsts[:-1] - firsts[0], np.diff(firsts))
    places = offset + _CHUNK.size + 4 * (n + spare + heads)
    words = np.concatenate([places, np.zeros(spare, np.int64), lists]).astype("<u4")
    return _CHUNK.pack(tag, _CHUNK.size + words.nbytes, n + spare) + words.tobytes()


def _check_lists(
    view: memoryview, offset: int, tag: bytes, n: int, sources: Offsets, covered: Flags
) -> None:
    """Require the lists, through which CRFsuite finds features, to agree with the features."""
    body = _chunk(view, offset, tag)[1]
    words = np.frombuffer(body, "<u4", len(body) // 4).astype(np.int64)
    counts = np.bincount(sources[covered], minlength=n)
    heads, rest = np.divmod(words[:n] - offset - _CHUNK.size, 4)
    if (
        len(heads) == n
        and ((rest == 0) & (heads >= n) & (heads + counts < len(words))).all()
        and (words[heads] == counts).all()
    ):
        listed = words[
            np.repeat(heads + 1 - starts_of(counts)[:-1], counts) + np.arange(covered.sum())
        ]
        owners = np.repeat(np.arange(n), counts)
        if (
            np.array_equal(np.sort(listed), np.flatnonzero(covered))
            and (sources[listed] == owners).all()
        ):
            return
    raise ValueError(f"its {tag.decode()} chunk does not agree with its features")
