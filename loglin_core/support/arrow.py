"""Arrow columns, through the PyCapsule interface. No Arrow library is needed."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from loglin_core._native.features import ArrowColumn, ArrowData
from loglin_core.support import checks
from loglin_core.support.arrays import Offsets, is_instance, starts_of
from loglin_core.support.errors import counting_from
from loglin_core.support.types import Label

_Result = TypeVar("_Result")
_PIECE = 100_000  # words that are read at a time, so that their attributes take little memory
# By numpy's kind and size.
_FORMATS = dict(
    zip(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f8"], "cCsSiIlLg", strict=True)
)
_NO_BITS = np.empty(0, np.uint8)
_NO_ROWS = np.empty(0, np.int64)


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
    labels: Sequence[Label]


class _Lists(NamedTuple):
    items: "_Values"
    starts: Offsets


_Values = np.ndarray | _Labels | _Lists | Mapping[str, "np.ndarray | _Labels"]


class ArrowArray:
    """A column of predictions, for ``pyarrow.array``, ``polars.Series`` and the like to take.

    Labels that are strings are dictionary-encoded.
    """

    def __init__(self, values: _Values, null_rows: Offsets = _NO_ROWS) -> None:
        self._values, self._null_rows = values, null_rows
        self._data = _exported(values, null_rows=null_rows)

    @classmethod
    def of_labels(cls, codes: np.ndarray, labels: Sequence[Label]) -> Self:
        """Make a column of labels from their numbers."""
        return cls(_Labels(codes, labels))

    @classmethod
    def of_structs(cls, **fields: "np.ndarray | ArrowArray") -> Self:
        """Make a column of structs from arrays of numbers and columns of labels."""
        parts = {k: v._values if isinstance(v, ArrowArray) else v for k, v in fields.items()}
        return cls(cast("_Values", parts))

    def in_lists(self, starts: Offsets) -> Self:
        """Group the values into lists."""
        return type(self)(_Lists(self._values, starts))

    def null_where(self, *sources: object) -> Self:
        """Make those rows null that are null in any of the sources that are Arrow columns."""
        rows = [source.null_rows() for source in sources if isinstance(source, ArrowColumn)]
        nulls = np.unique(np.concatenate([self._null_rows, *rows]))
        return type(self)(self._values, nulls) if len(nulls) else self

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return f"<ArrowArray of {len(self):,} rows>"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._values, self._null_rows)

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
        rows = _listed(self._values)
        for row in self._null_rows.tolist():
            rows[row] = None
        return rows


def narrowed(codes: np.ndarray, n_labels: int) -> np.ndarray:
    """Return the numbers of labels in the smallest signed type that holds them."""
    return codes.astype(np.min_scalar_type(-max(n_labels, 1)), copy=False)


def _exported(values: _Values, name: str = "", null_rows: Offsets = _NO_ROWS) -> ArrowData:
    children, dictionary, buffers = [], None, list[np.ndarray]()
    if isinstance(values, _Labels):
        values, dictionary = _encoded(*values)
    if isinstance(values, _Lists):
        format, n, buffers = "+L", len(values.starts) - 1, [values.starts]
        children = [_exported(values.items, "item")]
    elif isinstance(values, Mapping):
        children = [_exported(field, key) for key, field in values.items()]
        format, n = "+s", len(children[0])
    elif values.dtype == bool:
        format, n, buffers = "b", len(values), [np.packbits(values, bitorder="little")]
    else:
        format = _FORMATS[f"{values.dtype.kind}{values.itemsize}"]
        n, buffers = len(values), [values]
    validity = _NO_BITS
    if len(null_rows):
        validity = np.packbits(np.bincount(null_rows, minlength=n) == 0, bitorder="little")
    return ArrowData(format, n, [validity, *buffers], children, dictionary, len(null_rows), name)


def _encoded(codes: np.ndarray, labels: Sequence[Label]) -> tuple[np.ndarray, ArrowData | None]:
    if len(texts := [label.encode() for label in labels if isinstance(label, str)]) == len(labels):
        offsets = starts_of(list(map(len, texts))).astype(np.int32)
        buffers: list[np.ndarray] = [_NO_BITS, offsets, np.frombuffer(b"".join(texts), np.uint8)]
        return narrowed(codes, len(labels)), ArrowData("u", len(texts), buffers)
    if all(isinstance(label, int | float) and abs(label) < 2**63 for label in labels):
        return np.array(labels)[codes], None
    raise TypeError(
        f"output='arrow' needs labels that are all strings or all numbers, found {labels!r:.200}"
    )


def _listed(values: _Values) -> list[object]:
    if isinstance(values, _Lists):
        items = _listed(values.items)
        return [items[first:end] for first, end in pairwise(values.starts.tolist())]
    if isinstance(values, Mapping):
        columns = zip(*map(_listed, values.values()), strict=True)
        return [dict(zip(values, row, strict=True)) for row in columns]
    if isinstance(values, _Labels):
        return list(map(values.labels.__getitem__, values.codes.tolist()))
    return list(values.tolist())
