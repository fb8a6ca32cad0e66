"""Arrow columns, through the PyCapsule interface. No Arrow library is needed."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from loglin_core._native.features import ArrowColumn, ArrowData
from loglin_core.support import checks
from loglin_core.support.arrays import Offsets, is_instance, split, starts_of
from loglin_core.support.errors import counting_from

_Result = TypeVar("_Result")
_PIECE = 100_000  # words that are read at a time, so that their attributes take little memory
# By numpy's kind and size.
_FORMATS = dict(
    zip(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f8"], "cCsSiIlLg", strict=True)
)
_NO_BITS = np.empty(0, np.uint8)


def arrow_column(X: object) -> ArrowColumn | None:
    """Import a column of strings, or of lists of strings or of structs. Else return None."""
    if isinstance(X, ArrowColumn):
        return X
    kind = type(X)
    if not (hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__")):
        return None
    if hasattr(kind, "columns"):
        return None
    # pandas would first convert its other types, and polars cannot export Python objects.
    dtype = getattr(X, "dtype", None)
    if is_instance(X, "pandas", "Series") and getattr(dtype, "storage", None) != "pyarrow":
        return None
    return None if is_instance(dtype, "polars", "Object") else ArrowColumn.of(X)


def map_pieces(
    function: Callable[[ArrowColumn], _Result], column: ArrowColumn, n_threads: int
) -> list[_Result]:
    """Call a function on consecutive pieces of a column. Errors count rows in the whole."""

    def call(piece: ArrowColumn) -> _Result:
        with counting_from(piece.first):
            return function(piece)

    pieces = list(column.pieces(_PIECE)) or [column]
    if min(len(pieces), n_threads) == 1:
        return list(map(call, pieces))
    # The kernels have threads of their own, but a second piece is read while they run.
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(call, pieces))


def wants_arrow(output: object) -> bool:
    """Check the `output` argument of `predict`."""
    return output is not None and bool(checks.choice(output, "output", ["arrow"]))


class _Labels(NamedTuple):
    codes: np.ndarray
    labels: Sequence[Any]


class _Lists(NamedTuple):
    items: "_Values"
    starts: Offsets
    null_rows: Offsets


_Values = np.ndarray | _Labels | _Lists | Mapping[str, "np.ndarray | _Labels"]


class ArrowArray:
    """A column of predictions, for ``pyarrow.array``, ``polars.Series`` and the like to take.

    Labels that are strings are dictionary-encoded.
    """

    def __init__(self, values: _Values) -> None:
        self._values, self._data = values, _exported(values)

    @classmethod
    def of_labels(cls, codes: np.ndarray, labels: Sequence[Any]) -> Self:
        """Make a column of labels from their numbers."""
        return cls(_Labels(codes, labels))

    @classmethod
    def of_structs(cls, **fields: "np.ndarray | ArrowArray") -> Self:
        """Make a column of structs from arrays of numbers and columns of labels."""
        parts: Any = {k: v._values if isinstance(v, ArrowArray) else v for k, v in fields.items()}
        return cls(parts)

    def in_lists(self, starts: Offsets, source: object = None) -> Self:
        """Group the values into lists, which are null where a `source` column is."""
        nulls = source.null_rows() if isinstance(source, ArrowColumn) else starts[:0]
        return type(self)(_Lists(self._values, starts, nulls))

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return f"<ArrowArray of {len(self):,} rows>"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._values,)

    def __arrow_c_schema__(self) -> object:
        return self._data.schema()

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._data.schema(), self._data.array()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._data.stream()

    def to_pylist(self) -> list[Any]:
        """Return the rows as Python's values.

        Returns
        -------
        list
        """
        return _listed(self._values)


def narrowed(codes: np.ndarray, n_labels: int) -> np.ndarray:
    """Return the numbers of labels in the smallest signed type that holds them."""
    return codes.astype(np.min_scalar_type(-max(n_labels, 1)), copy=False)


def _exported(values: _Values, name: str = "") -> ArrowData:
    if isinstance(values, _Lists):
        n, nulls, bits = len(values.starts) - 1, values.null_rows, _NO_BITS
        if len(nulls):
            bits = np.packbits(np.bincount(nulls, minlength=n) == 0, bitorder="little")
        items = [_exported(values.items, "item")]
        return ArrowData("+L", n, [bits, values.starts], items, None, len(nulls), name)
    if isinstance(values, Mapping):
        fields = [_exported(field, key) for key, field in values.items()]
        return ArrowData("+s", len(fields[0]), [_NO_BITS], fields, name=name)
    dictionary = None
    if isinstance(values, _Labels):
        values, dictionary = _encoded(*values)
    if values.dtype == bool:
        bits = np.packbits(values, bitorder="little")
        return ArrowData("b", len(values), [_NO_BITS, bits], name=name)
    format = _FORMATS[f"{values.dtype.kind}{values.itemsize}"]
    return ArrowData(format, len(values), [_NO_BITS, values], (), dictionary, name=name)


def _encoded(codes: np.ndarray, labels: Sequence[Any]) -> tuple[np.ndarray, ArrowData | None]:
    if all(isinstance(label, str) for label in labels):
        texts = [label.encode() for label in labels]
        offsets = starts_of(list(map(len, texts))).astype(np.int32)
        buffers: list[np.ndarray] = [_NO_BITS, offsets, np.frombuffer(b"".join(texts), np.uint8)]
        return narrowed(codes, len(labels)), ArrowData("u", len(texts), buffers)
    if all(isinstance(label, int | float) and abs(label) < 2**63 for label in labels):
        return np.array(labels)[codes], None
    raise TypeError(
        f"output='arrow' needs labels that are all strings or all numbers, found {labels!r:.200}"
    )


def _listed(values: _Values) -> list[Any]:
    if isinstance(values, _Lists):
        items = _listed(values.items)
        rows: list[Any] = split(items, values.starts)
        for row in values.null_rows.tolist():
            rows[row] = None
        return rows
    if isinstance(values, Mapping):
        columns = zip(*map(_listed, values.values()), strict=True)
        return [dict(zip(values, row, strict=True)) for row in columns]
    if isinstance(values, _Labels):
        return list(map(values.labels.__getitem__, values.codes.tolist()))
    return list(values.tolist())
