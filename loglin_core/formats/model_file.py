"""The model file: safetensors, with one metadata entry that describes the tensors.

docs/formats.md describes the layout. Nothing in a file is ever executed.
"""

import json
import math
import mmap
import os
import zlib
from collections.abc import KeysView, Mapping, ValuesView
from enum import Enum
from typing import Any

import numpy as np

from loglin_core._native.features import StringTable, table_from_arrays
from loglin_core._native.memory import crc32, drop_pages
from loglin_core.support import checks, values
from loglin_core.support.arrays import starts_of
from loglin_core.support.errors import warn
from loglin_core.support.lines import replacing
from loglin_core.support.stored import Record, Storable, class_of, expect, is_storable, kind_of
from loglin_core.support.types import Path
from loglin_core.support.unpacking import MOST_EXPANSION

VERSION = 2
MOST_HEADER = 100_000_000  # safetensors reads no more
SMALL = 2**25  # bytes that are not worth sharing between processes
_PIECE = 2**22  # bytes written at a time; aligned in the file, they are cached in huge pages
ALIGNMENT = 64  # a cache line; every tensor of at least this many bytes starts on one
CHECKSUM_MARK = b'{\\"checksum\\": \\"'  # how the entry begins, within the JSON of the header
_ALWAYS_INFLATED = 2**30  # a wide model whose weights are nearly all zero deflates a thousandfold
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_NUMERIC = {np.dtype(code).name for code in "?bBhHiIqQefd"}
# What a damaged record can raise. OSError comes from a time zone with a strange name.
_BAD_RECORD = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, OSError)


def write(path: Path, model: Storable, compact: bool) -> None:
    """Write a model. A failure leaves an earlier file whole.

    Arrays are stored as they lie in memory, so that the file can be mapped. A `compact` file trades
    that for size: it narrows and deflates its arrays, leaves out hash tables, and calls a part's
    `to_compact_record` if it has one.
    """
    writer = _Writer(compact)
    entry = {"checksum": "0" * 8, "version": VERSION, **writer.record(model)}
    if writer.n_inflated > _most_inflated(sum(tensor.nbytes for tensor in writer.tensors)):
        write(path, model, compact=False)  # or the file would not open
        return
    header, buffers = _lay_out(entry, writer.tensors)
    if len(header) > MOST_HEADER:
        raise ValueError(
            f"the model's labels, symbols and outcomes would take {len(header):,} bytes of its "
            f"file; the limit is {MOST_HEADER:,}, so use pickle"
        )
    at = header.index(CHECKSUM_MARK) + len(CHECKSUM_MARK)
    crc = _crc_around(header, at)
    with replacing(path) as file:
        file.write(header)
        for buffer in buffers:
            for first in range(-(file.tell() % _PIECE), len(buffer), _PIECE):
                crc = crc32(piece := buffer[max(first, 0) : first + _PIECE], crc)
                file.write(piece)
                drop_pages(piece)
        file.seek(at)
        file.write(b"%08x" % crc)


def is_model_file(path: Path) -> bool:
    """Tell whether a file starts as a model file does, whatever its name."""
    with open(path, "rb") as file:
        return CHECKSUM_MARK in file.read(4096)


def read(path: Path, is_mapped: bool = False) -> Storable:
    """Read or map a file, checking all of it. The model's arrays are views of its bytes."""
    data = _bytes_of(name := os.fspath(path), is_mapped)
    at = bytes(data[:4096]).find(CHECKSUM_MARK) + len(CHECKSUM_MARK)
    if at < len(CHECKSUM_MARK) or data[at : at + 8] != checksum(data, at):
        raise ValueError(f"{name} is damaged or cut short: its checksum does not match")
    try:
        size = checks.count(int.from_bytes(data[:8], "little"), "its header's size", 2, MOST_HEADER)
        header = json.loads(bytes(data[8 : 8 + size]))
        entry = json.loads(header.pop("__metadata__")["loglin"])
        if entry["version"] not in (1, VERSION):
            raise ValueError(f"its format is version {entry['version']}; upgrade loglin-core")
        # Version 1 was written without this limit, and its files must all open.
        if entry["version"] > 1 and _inflated_size(entry) > _most_inflated(len(data)):
            raise ValueError(
                f"its tensors expand more than {MOST_EXPANSION} times, which is the limit"
            )
        tensors = _tensors(header, data[8 + size :])
        if entry["version"] == 1 and not is_mapped:  # most are converted, so the rest can go
            tensors = {key: tensor.copy() for key, tensor in tensors.items()}
        if not is_storable(model := _decode(entry, tensors)):
            raise ValueError("it holds no model")
    except (*_BAD_RECORD, RecursionError, zlib.error) as error:
        raise ValueError(f"{name} cannot be read: {error}") from error
    if is_mapped and entry["version"] > 1 and _inflated_size(entry) > SMALL:
        cause = "is deflated, so processes cannot share it; save it again with deflate=False"
        warn(f"{name} {cause}", UserWarning)
    return model


def checksum(data: bytes | bytearray | memoryview, at: int) -> bytes:
    """Return the CRC-32 of a file, without the eight digits from `at`."""
    return b"%08x" % _crc_around(data, at)


def _crc_around(data: bytes | bytearray | memoryview, at: int) -> int:
    view = memoryview(data)
    return crc32(view[at + 8 :], crc32(view[:at]), checks.threads(None))


def _bytes_of(name: str, is_mapped: bool) -> memoryview:
    with open(name, "rb") as file:
        if CHECKSUM_MARK not in (start := file.read(4096)):
            raise ValueError(f"{name} is not a loglin model file, or its start is damaged")
        if not file.seekable():
            if is_mapped:
                raise ValueError(f"{name} is not a regular file, so it cannot be mapped")
            return memoryview(bytearray(start + file.read()))
        if is_mapped:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        room = np.empty(file.seek(0, os.SEEK_END) + ALIGNMENT, np.uint8)
        data = room[-room.ctypes.data % ALIGNMENT :].data
        file.seek(0)
        return data[: file.readinto(data)]


def _tensors(header: Record, data: memoryview) -> dict[str, np.ndarray]:
    """Return views of the tensors, which must cover the data and not overlap."""
    tensors, done = {}, 0
    for name, described in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        (start, end), shape = described["data_offsets"], described["shape"]
        dtype = _DTYPES[described["dtype"]]
        expect(start == done and end - start == _n_cells(shape) * dtype.itemsize, "tensors")
        tensors[name], done = np.frombuffer(data[start:end], dtype).reshape(shape), end
    expect(done == len(data), "tensors")
    return tensors


def _code_of(dtype: np.dtype[np.generic]) -> str:
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"


_DTYPES = {_code_of(np.dtype(name)): np.dtype(name).newbyteorder("<") for name in _NUMERIC}


def _lay_out(entry: Record, tensors: list[np.ndarray]) -> tuple[bytearray, list[memoryview]]:
    """Return a safetensors header and the buffers that follow it.

    That format allows no gaps, so tensors of zeros, which no record names, align the others.
    """
    described: Record = {"__metadata__": {"loglin": json.dumps(entry)}}
    buffers, end = [], 0
    for number, tensor in enumerate(tensors):
        gap = -end % (ALIGNMENT if tensor.nbytes >= ALIGNMENT else tensor.itemsize)
        padding = {f"padding {number}": np.zeros(gap, np.uint8)} if gap else {}
        for name, array in (padding | {str(number): tensor}).items():
            code = _code_of(array.dtype)
            start, end = end, end + array.nbytes
            described[name] = {"dtype": code, "shape": array.shape, "data_offsets": (start, end)}
            buffers.append(array.ravel().view(np.uint8).data)
    text = json.dumps(described, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    return bytearray(len(text).to_bytes(8, "little") + text), buffers


class _Writer:
    """Turns values into JSON, in which each object is a tag, and collects their arrays."""

    def __init__(self, compact: bool) -> None:
        self.compact, self.n_inflated = compact, 0
        self.tensors: list[np.ndarray] = []

    def record(self, value: Storable) -> Record:
        shorter = getattr(value, "to_compact_record", None) if self.compact else None
        return {"kind": kind_of(value), "record": self.encode((shorter or value.to_record)())}

    def encode(self, value: object) -> object:
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":
            value = value.item()
        if value is None or (isinstance(value, str | int | float) and not isinstance(value, Enum)):
            return value
        if isinstance(value, list | range | KeysView | ValuesView):
            return [self.encode(element) for element in value]
        if is_storable(value):
            return self.record(value)
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(k), self.encode(v)] for k, v in value.items()]}
        if isinstance(value, tuple):
            return {"collection": "tuple", "of": self.encode(list(value))}
        if isinstance(value, set | frozenset):
            return {"collection": type(value).__name__, "of": self.encode(sorted(value, key=repr))}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, StringTable):
            data, offsets = value.to_arrays()
            if self.compact:
                return {"strings": self._array(data), "lengths": self._array(np.diff(offsets))}
            parts: Record = {"strings": data, "offsets": offsets, "slots": value.slots()}
            return {name: self._array(part) for name, part in parts.items()}
        if isinstance(value, np.ndarray):
            if value.dtype.name in _NUMERIC:
                return self._array(value)
            if value.dtype.kind != "f":  # a long double would stay one
                return self.encode(list(value) if value.dtype.kind in "mM" else value.tolist())
        if (found := values.parts_of(value)) is not None:
            return {"value": found[0], "parts": self.encode(found[1])}
        raise TypeError(
            f"a model file cannot hold {value!r:.60}; parameters must be made of lists, sets, "
            f"dicts, {values.STORABLE}"
        )

    def _array(self, array: np.ndarray) -> Record:
        described: Record = {"array": str(len(self.tensors)), "dtype": array.dtype.name}
        dtype = array.dtype
        if self.compact and dtype.kind == "i" and array.min(initial=0) >= 0:
            dtype = np.min_scalar_type(array.max(initial=0))
        stored = np.ascontiguousarray(array, dtype.newbyteorder("<"))
        if self.compact and stored.nbytes > 256:
            self.n_inflated += array.nbytes
            described["deflated"] = {"dtype": dtype.name, "shape": stored.shape}
            stored = np.frombuffer(zlib.compress(stored.data, 6), np.uint8)
        self.tensors.append(stored)
        return described


def _decode(value: object, tensors: dict[str, np.ndarray]) -> Any:
    """Undo `_Writer.encode`. What comes out is checked by the `from_record` that takes it."""
    if isinstance(value, list):
        return [_decode(element, tensors) for element in value]
    if not isinstance(value, dict):
        return value
    if "kind" in value:
        return class_of(value["kind"]).from_record(_decode(value["record"], tensors))
    if "array" in value:
        return _decode_array(value, tensors.pop(value["array"]))  # so none is used many times over
    tagged = {name: _decode(part, tensors) for name, part in value.items()}
    if "dict" in tagged:
        return dict(tagged["dict"])
    if "collection" in tagged:
        return _COLLECTIONS[tagged["collection"]](tagged["of"])
    if "value" in tagged:
        return values.from_parts(tagged["value"], tagged["parts"])
    if "bytes" in tagged:
        return bytes.fromhex(tagged["bytes"])
    if "lengths" in tagged:
        return table_from_arrays(tagged["strings"], starts_of(tagged["lengths"]))
    return table_from_arrays(tagged["strings"], tagged["offsets"], tagged["slots"])


def _decode_array(described: Record, stored: np.ndarray) -> np.ndarray:
    wide = _numeric(described["dtype"])
    if "deflated" in described:
        dtype, shape = _numeric(described["deflated"]["dtype"]), described["deflated"]["shape"]
        expect(dtype.itemsize <= wide.itemsize, "tensor type")
        size = _n_cells(shape) * dtype.itemsize
        inflated = zlib.decompressobj().decompress(stored.data, max(size, 1))
        stored = np.frombuffer(inflated, dtype).reshape(shape)
    return np.require(stored, wide, ["C", "A"])


def _most_inflated(n_bytes: int) -> int:
    return max(_ALWAYS_INFLATED, MOST_EXPANSION * n_bytes)


def _inflated_size(value: Record | list[object]) -> int:
    """Return the bytes that the deflated tensors in a record claim, once they are widened."""
    if isinstance(value, dict) and "deflated" in value:
        return _n_cells(value["deflated"]["shape"]) * _numeric(value["dtype"]).itemsize
    parts = value.values() if isinstance(value, dict) else value
    return sum(_inflated_size(part) for part in parts if isinstance(part, list | dict))


def _n_cells(shape: list[int]) -> int:
    sides = [checks.count(side, "a tensor's side", 0, checks.MOST_CELLS) for side in shape[:65]]
    return checks.cells(math.prod(sides), "a tensor")


def _numeric(name: str) -> np.dtype[np.generic]:
    expect(name in _NUMERIC, "tensor type")
    return np.dtype(name)
