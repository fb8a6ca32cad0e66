"""The array types that kernels take, and conversions to them."""

import mmap
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self, TypeGuard, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loglin_core.support.types import DataFrame, Sparse

Floats = NDArray[np.float64]
Ids = NDArray[np.int32]
Offsets = NDArray[np.int64]
Flags = NDArray[np.bool_]
_Array = TypeVar("_Array", bound=np.ndarray)


def as_floats(values: object, name: str) -> Floats:
    """Return an aligned, C-contiguous float64 array, copying only if needed."""
    if is_sparse(values):
        raise TypeError(f"{name} must be a dense array, found a sparse matrix")
    refuse_masked(values, name)
    try:
        array = np.asarray(values)
        types = set(map(type, array.flat)) if array.dtype.kind == "O" else [array.dtype.type]
        if any(issubclass(kind, np.complexfloating) for kind in types):
            raise ValueError("Complex data not supported")
        if array.dtype.kind in "US":
            raise TypeError("found strings")
        if array.dtype.kind in "mM" or array.dtype.names:
            raise TypeError("found dates, durations or records")
        return np.require(array, np.float64, ["C", "A"])
    except (TypeError, ValueError, OverflowError) as error:
        raised = TypeError if isinstance(error, TypeError) else ValueError
        raise raised(f"{name} must be an array of real numbers: {error}") from None


def as_integers(values: object, name: str) -> Offsets:
    """Return a C-contiguous int64 array, refusing fractions."""
    refuse_masked(values, name)
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, found {array.dtype} values")
    if array.dtype.kind == "u" and array.max(initial=0) > np.iinfo(np.int64).max:
        raise ValueError(f"{name} holds {array.max()}, which is out of range")
    return np.require(array, np.int64, ["C", "A"])


def refuse_masked(values: object, name: str) -> None:
    """Refuse an array with masked cells, or a list of them: converting would drop the mask."""
    masked = sys.modules.get("numpy.ma")
    parts = values if isinstance(values, list) else [values]
    if masked and masked.MaskedArray in map(type, parts) and any(map(masked.is_masked, parts)):
        raise ValueError(f"{name} has masked values; replace them with filled(), or leave them out")


def is_sparse(matrix: object) -> "TypeGuard[Sparse]":
    """Tell whether this is a scipy sparse matrix, without the cost of importing scipy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(matrix))


def is_instance(value: object, module: str, name: str) -> bool:
    """Tell whether a value is of another package's class, without importing that package."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_frame(table: object) -> TypeGuard[DataFrame]:
    """Tell whether this is a data frame of any library; `columns.Frame` reads one."""
    if not hasattr(type(table), "columns"):
        return False
    if is_instance(table, "pandas", "DataFrame"):  # narwhals takes much longer to tell
        return True
    from narwhals.dependencies import is_into_dataframe

    return bool(is_into_dataframe(table)) or is_instance(table, "pyarrow", "RecordBatch")


def starts_of(lengths: Sequence[int] | NDArray[np.integer] | Flags) -> Offsets:
    """Return the n + 1 boundaries of n consecutive segments."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:], dtype=np.int64)
    return starts


def split(rows: _Array, starts: Offsets) -> list[_Array]:
    """Split rows into the segments between boundaries."""
    return [rows[first:end] for first, end in pairwise(starts.tolist())]  # type: ignore[misc]


def position(row: int, starts: Offsets | None, noun: str = "sequence") -> str:
    """Describe where a row is, for an error message."""
    if starts is None:
        return f"item {row}"
    sequence = int(np.searchsorted(starts, row, "right")) - 1
    return f"{noun} {sequence}, item {row - starts[sequence]}"


def read_only(array: _Array) -> _Array:
    """Return a view that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def is_mapped(array: object) -> bool:
    """Tell whether an array lies in a mapped file, whose pages processes share."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def log(values: Floats) -> Floats:
    """Take logarithms, with -inf for 0 and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def find_sorted(keys: Offsets, wanted: Offsets) -> Offsets:
    """Return the index of each wanted key among sorted, non-negative keys, or -1."""
    places = np.searchsorted(keys, wanted)
    return np.where((np.append(keys, -1)[places] == wanted) & (wanted >= 0), places, -1)


def sums_by(groups: NDArray[np.integer], values: Floats, n: int = 0) -> Floats:
    """Add up the values of each group, for at least n groups."""
    return np.asarray(np.bincount(groups, values, n), np.float64)


@dataclass(frozen=True)
class SparseCounts:
    """A sum for each of some sorted, distinct keys."""

    keys: Offsets
    sums: Floats

    @classmethod
    def of(cls, keys: Offsets, values: ArrayLike) -> Self:
        """Add up the values of equal keys."""
        distinct, places = np.unique(keys, return_inverse=True)
        return cls(distinct, sums_by(places, np.asarray(values)))

    def __add__(self, other: "SparseCounts") -> Self:
        return self.of(np.append(self.keys, other.keys), np.append(self.sums, other.sums))
