"""The model file: safetensors, with one metadata entry that describes the tensors.

docs/formats.md gives the layout. Nothing in a file is ever executed.
"""

import json
import math
import os
import zlib
from collections.abc import KeysView, Mapping, ValuesView
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loglin_core._native.features import StringTable, table_from_arrays
from loglin_core.support import checks, values
from loglin_core.support.arrays import starts_of
from loglin_core.support.lines import replacing
from loglin_core.support.stored import Storable, class_of, expect, is_storable, kind_of
from loglin_core.support.unpacking import MOST_EXPANSION

VERSION = 2
MOST_HEADER = 100_000_000  # safetensors reads no more
_ALWAYS_INFLATED = 2**30  # a wide model whose weights are nearly all zero deflates a thousandfold
_KEY = "loglin"
_CHECKSUM = b'{\\"checksum\\": \\"'  # how the entry begins, within the header's own JSON
_UNSET = "00000000"
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_NUMERIC = {np.dtype(code).name for code in "?bBhHiIqQefd"}
Path = str | os.PathLike[str]


def write(path: Path, model: Storable, compact: bool) -> None:
    """Write a model; a failure leaves an earlier file whole."""
    from safetensors.numpy import save

    writer = _Writer(compact)
    entry = {"checksum": _UNSET, "version": VERSION, **writer.encode(model)}
    if writer.inflated > _most_inflated(sum(each.nbytes for each in writer.tensors.values())):
        write(path, model, compact=False)  # or the file would not open
        return
    text = json.dumps(entry)
    size = len(json.dumps(text)) + 200 * len(writer.tensors)  # at least that of the header
    if size > MOST_HEADER:
        raise ValueError(
            f"the model's labels, symbols and outcomes would take {size:,} bytes of its file; "
            f"the limit is {MOST_HEADER:,}, so use pickle"
        )
    _check_memory(4 * size + 2 * sum(each.nbytes for each in writer.tensors.values()))
    data = bytearray(save(writer.tensors, {_KEY: text}))
    at = data.index(_CHECKSUM) + len(_CHECKSUM)
    data[at : at + 8] = _checksum(data, at)
    with replacing(path) as file:
        file.write(data)


def is_model_file(path: Path) -> bool:
    """Tell whether a file starts as ours do, whatever its name."""
    with open(path, "rb") as file:
        return _CHECKSUM in file.read(4096)


def read(path: Path) -> Storable:
    """Read a file, checking all of it."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    name = os.fspath(path)
    with open(name, "rb") as file:
        data = file.read(4096)
        if _CHECKSUM not in data:
            raise ValueError(f"{name} is not a loglin model file, or its start is damaged")
        data += file.read()
    at = data.index(_CHECKSUM) + len(_CHECKSUM)
    if data[at : at + 8] != _checksum(data, at):
        raise ValueError(f"{name} is damaged or cut short: its checksum does not match")
    try:
        header = data[8 : 8 + int.from_bytes(data[:8], "little")]
        entry = json.loads(json.loads(header)["__metadata__"][_KEY])
        if entry["version"] not in (1, VERSION):
            raise ValueError(f"its format is version {entry['version']}; upgrade loglin-core")
        _check_memory(3 * len(header) + len(data))
        # Version 1 was written without this limit, and its files must all open.
        if entry["version"] > 1 and _inflated_size(entry) > _most_inflated(len(data)):
            raise ValueError(
                f"its tensors expand more than {MOST_EXPANSION} times, which is the limit"
            )
        model = _decode(entry, load(data))
        expect(is_storable(model), "kind")
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        OSError,  # of a time zone with a strange name
        RecursionError,
        SafetensorError,
        zlib.error,
    ) as error:
        raise ValueError(f"{name} cannot be read: {error}") from error
    return model  # type: ignore[no-any-return]


def _most_inflated(n_bytes: int) -> int:
    return max(_ALWAYS_INFLATED, MOST_EXPANSION * n_bytes)


def _inflated_size(value: Any) -> int:
    """Return the bytes that the deflated tensors in a record claim, once they are widened."""
    if isinstance(value, dict) and "deflated" in value:
        return _n_cells(value["deflated"]["shape"]) * _numeric(value["dtype"]).itemsize
    parts = value.values() if isinstance(value, dict) else value
    return sum(_inflated_size(each) for each in parts if isinstance(each, list | dict))


def _n_cells(shape: list[int]) -> int:
    sides = [checks.count(side, "a tensor's side", 0, checks.MOST_CELLS) for side in shape[:65]]
    return checks.cells(math.prod(sides), "a tensor")


def _check_memory(n_bytes: int) -> None:
    """Raise MemoryError now, since safetensors would abort or hang without the memory."""
    np.empty(n_bytes + 2**20, np.uint8)


def _checksum(data: bytes | bytearray, at: int) -> bytes:
    """Return the CRC-32 of the whole file but the eight digits that hold it."""
    view = memoryview(data)
    return b"%08x" % zlib.crc32(view[at + 8 :], zlib.crc32(view[:at]))


class _Writer:
    def __init__(self, compact: bool) -> None:
        self.compact, self.inflated = compact, 0
        self.tensors: dict[str, NDArray[Any]] = {}

    def encode(self, value: Any) -> Any:
        """Return JSON in which every object is a tag for what it stands for."""
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":
            value = value.item()
        if value is None or (isinstance(value, str | int | float) and not isinstance(value, Enum)):
            return value
        if isinstance(value, list | range | KeysView | ValuesView):
            return [self.encode(each) for each in value]
        if is_storable(value):
            return {"kind": kind_of(value), "record": self.encode(value.to_record())}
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
            return {"strings": self.encode(data), "lengths": self.encode(np.diff(offsets))}
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "biuf":
                return self._array(value)
            return self.encode(list(value) if value.dtype.kind in "mM" else value.tolist())
        if (found := values.parts_of(value)) is not None:
            return {"value": found[0], "parts": self.encode(found[1])}
        raise TypeError(
            f"a model file cannot hold {value!r:.60}; parameters must be made of lists, sets, "
            f"dicts, {values.STORABLE}"
        )

    def _array(self, array: NDArray[Any]) -> dict[str, Any]:
        described = {"array": str(len(self.tensors)), "dtype": array.dtype.name}
        stored = np.ascontiguousarray(array)  # safetensors silently mis-saves any other
        if array.dtype.kind == "i" and array.min(initial=0) >= 0:
            stored = stored.astype(np.min_scalar_type(array.max(initial=0)))
        if self.compact and stored.nbytes > 256:
            self.inflated += array.nbytes
            deflated = {"dtype": stored.dtype.name, "shape": stored.shape}
            self.tensors[described["array"]] = np.frombuffer(
                zlib.compress(stored.data, 6), np.uint8
            )
            return {**described, "deflated": deflated}
        self.tensors[described["array"]] = stored
        return described


def _decode(value: Any, tensors: dict[str, NDArray[Any]]) -> Any:
    if isinstance(value, list):
        return [_decode(each, tensors) for each in value]
    if not isinstance(value, dict):
        return value
    if "kind" in value:
        return class_of(value["kind"]).from_record(_decode(value["record"], tensors))
    if "dict" in value:
        return dict(_decode(value["dict"], tensors))
    if "collection" in value:
        return _COLLECTIONS[value["collection"]](_decode(value["of"], tensors))
    if "value" in value:
        return values.from_parts(value["value"], _decode(value["parts"], tensors))
    if "bytes" in value:
        return bytes.fromhex(value["bytes"])
    if "strings" in value:
        lengths = _decode(value["lengths"], tensors)
        return table_from_arrays(_decode(value["strings"], tensors), starts_of(lengths))
    stored = tensors.pop(value["array"])  # or a short record could ask for it many times over
    if "deflated" in value:
        dtype, shape = _numeric(value["deflated"]["dtype"]), value["deflated"]["shape"]
        expect(dtype.itemsize <= _numeric(value["dtype"]).itemsize, "tensor type")
        size = _n_cells(shape) * dtype.itemsize
        inflated = zlib.decompressobj().decompress(stored.data, max(size, 1))
        stored = np.frombuffer(inflated, dtype).reshape(shape)
    return np.require(stored, _numeric(value["dtype"]), ["C", "A"])


def _numeric(name: str) -> np.dtype[Any]:
    expect(name in _NUMERIC, "tensor type")
    return np.dtype(name)
