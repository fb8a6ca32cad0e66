"""Tables and their columns, with one interface for lists, numpy, pandas, polars and pyarrow.

Data frames are read through narwhals, which is imported only when an object looks like one.
"""

import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from loglin_core._native.features import encode_symbols
from loglin_core.support.arrays import Floats, Ids, is_frame, is_instance, is_sparse
from loglin_core.support.arrow import arrow_column
from loglin_core.support.sparse import checked_sparse

if TYPE_CHECKING:
    import narwhals as nw

# Among cells of these types, the only missing value is None.
_NEVER_NAN = frozenset({str, int, bool, list, tuple, dict, set, np.ndarray, type(None)})
Layout = Literal["columns", "dicts", "rows", "array"]  # how the user wrote a table


def is_missing(cell: object) -> bool:
    """Tell whether a value is None, NaN, or pandas' NA or NaT."""
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    pandas = sys.modules.get("pandas")
    return cell is None or (pandas is not None and (cell is pandas.NA or cell is pandas.NaT))


def is_series(values: object) -> bool:
    """Tell whether this is a column of pandas, polars or pyarrow."""
    if not hasattr(type(values), "to_numpy"):
        return False
    from narwhals.dependencies import is_into_series

    return bool(is_into_series(_as_series(values)))


def cells_of(values: object) -> Any:
    """Return a series as a list with None for its missing cells, and anything else as it is."""
    return Series(values).cells() if is_series(values) else values


def as_collection(X: object, what: str) -> Iterable[Any]:
    """Return the members of a collection, and refuse what is surely one item rather than many."""
    if type(X) is list:
        return X
    if is_frame(X):
        raise TypeError(
            f"expected a list of {what}, found a DataFrame; pass one of its columns, or its rows "
            "as lists"
        )
    # Structs are feature dicts, except to templates.
    if (column := arrow_column(X)) is not None and not column.names:
        return column
    if isinstance(X, str | bytes | dict) or not isinstance(X, Iterable):
        raise TypeError(f"expected a list of {what}, found {X!r:.60}")
    return Series(X).cells() if is_series(X) else X


class Column:
    """A list of cells, or a numpy array of numbers or dates. See `is_missing` for missing cells."""

    def __init__(self, cells: Sequence[object] | np.ndarray, is_categorical: bool = False) -> None:
        self._cells, self.is_categorical = cells, is_categorical

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def is_numeric(self) -> bool:
        """Whether the column holds numbers or booleans, and is not categorical.

        Booleans with missing cells are categories, which is how pandas reads them.
        """
        if self.is_categorical:
            return False
        types = set(map(type, self.cells()))
        if type(None) in types and types <= {type(None), bool, np.bool_}:
            return False
        return bool(types) and all(issubclass(t, Real | Decimal | np.bool_ | None) for t in types)

    def cells(self, blank: object = None) -> list[Any]:
        """Return the cells as Python values, with `blank` for missing ones."""
        cells = self._cells
        if blank is None and type(cells) is list and _NEVER_NAN.issuperset(map(type, cells)):
            return cells
        return [blank if type(cell) is not str and is_missing(cell) else cell for cell in cells]

    def first(self) -> object:
        """Return the first cell that is not missing, or None."""
        return next((cell for cell in self._cells if not is_missing(cell)), None)

    def floats(self) -> Floats:
        """Return the cells as numbers, with NaN for missing ones."""
        return np.array(self.cells(), np.float64)

    def factorize(self) -> tuple[list[Hashable], Ids]:
        """Return the distinct values, and each cell's index among them or -1 if it is missing."""
        if isinstance(self._cells, np.ndarray):
            distinct = np.unique(self._cells)
            distinct = distinct[distinct == distinct]  # NaN and NaT sort last
            places = np.searchsorted(distinct, self._cells).astype(np.int32)
            return list(distinct), np.where(places < len(distinct), places, -1)
        numbers: dict[Hashable, int] = {None: 0}
        codes = encode_symbols([self.cells()], numbers, "cell")[0]
        return list(numbers)[1:], codes - 1


class Series(Column):
    """A column of pandas, polars or pyarrow.

    Wrapping a short column in narwhals costs more than reading it, so that is done on demand.
    """

    def __init__(self, values: object) -> None:
        self._native = _as_series(values)
        self._is_pandas = is_instance(self._native, "pandas", "Series")

    def __len__(self) -> int:
        return len(self._native)

    @cached_property
    def _series(self) -> "nw.Series[Any]":
        import narwhals as nw

        return nw.from_native(self._native, series_only=True)  # type: ignore[no-any-return]

    @cached_property
    def _cells(self) -> Sequence[object] | np.ndarray:  # type: ignore[override]
        return list((self._native if self._is_pandas else self._series).to_list())

    @property
    def is_categorical(self) -> bool:  # type: ignore[override]
        """Whether the column's type says that it holds categories."""
        import narwhals as nw

        return isinstance(self._series.dtype, nw.Categorical | nw.Enum)

    @property
    def categories(self) -> list[Hashable] | None:
        """The categories that the column's type declares, in order, if it declares any."""
        # narwhals would turn pandas' categories into strings.
        declared = getattr(getattr(self._native, "dtype", None), "categories", None)
        to_list = getattr(declared, "to_list", None)
        return None if to_list is None else list(to_list())

    @property
    def is_numeric(self) -> bool:
        import narwhals as nw

        dtype = self._series.dtype
        if not isinstance(dtype, nw.Object | nw.Unknown):
            return dtype.is_numeric() or (dtype.is_boolean() and not self._series.null_count())
        if self.to_numpy().dtype.kind in "biuf":  # pandas' sparse types, or polars' Null
            return self.first() is not None
        return super().is_numeric

    def first(self) -> object:
        if len(self) and not is_missing(cell := self._series.head(1).to_list()[0]):
            return cell
        return super().first()

    def floats(self) -> Floats:
        if self.is_numeric and (array := self.to_numpy()).dtype.kind in "biuf":
            return np.asarray(array, np.float64)
        return super().floats()

    def to_numpy(self) -> np.ndarray:
        """Return the cells as an array of the column's type, with NaN for missing numbers."""
        return self._series.to_numpy()

    def factorize(self) -> tuple[list[Hashable], Ids]:
        # pandas is faster per cell but slow to start. It has more marks for a missing object.
        if not self._is_pandas or (len(self) < 500 and self._native.dtype != object):
            return super().factorize()
        codes, values = self._native.factorize()
        return values.tolist(), codes.astype(np.int32)


class Table:
    """Columns that go by name. `names` are as the user wrote them, and need not be strings."""

    layout: Layout = "columns"

    def __init__(
        self,
        names: Iterable[Hashable],
        columns: Sequence[Column],
        n_rows: int,
        layout: Layout = "columns",
    ) -> None:
        self.names, self.layout, self._n_rows = list(names), layout, n_rows
        self._columns = dict(zip(self.names, columns, strict=True))
        if len(self._columns) < len(columns) or any(len(column) != n_rows for column in columns):
            raise ValueError("the columns must have different names, and the same length")

    def __len__(self) -> int:
        return self._n_rows

    def __getitem__(self, name: Hashable) -> Column:
        return self._columns[name]

    def is_numeric(self, name: Hashable) -> bool:
        """Tell whether a column holds numbers."""
        return self[name].is_numeric

    def floats(self, names: Sequence[Hashable]) -> Floats:
        """Return some columns as a matrix, with NaN for missing cells."""
        block = np.empty((len(self), len(names)))
        for j, name in enumerate(names):
            block[:, j] = self[name].floats()
        return block


class Frame(Table):
    """A data frame of pandas, polars or pyarrow. pandas' usual types are read without narwhals."""

    def __init__(self, frame: Any) -> None:
        if is_instance(frame, "pyarrow", "RecordBatch"):
            frame = sys.modules["pyarrow"].table(frame)
        self._native, self._is_pandas = frame, is_instance(frame, "pandas", "DataFrame")
        if self._is_pandas:
            self.names = frame.columns.tolist()
        elif is_instance(frame, "pyarrow", "Table"):
            self.names = frame.column_names
        else:
            self.names = list(self._frame.columns)
        if len(set(self.names)) < len(self.names):
            raise ValueError("the DataFrame has two columns of the same name")
        self._columns, self._n_rows = {}, len(frame if self._is_pandas else self._frame)

    @cached_property
    def _frame(self) -> "nw.DataFrame[Any]":
        import narwhals as nw

        return nw.from_native(self._native, eager_only=True)  # type: ignore[no-any-return]

    def take(self, rows: np.ndarray) -> object:
        """Return some rows, as a frame of the same library."""
        return self._native.iloc[rows] if self._is_pandas else self._frame[rows].to_native()

    def __getitem__(self, name: Hashable) -> Column:
        if name not in self._columns:
            native = self._native[name] if self._is_pandas else self._frame[str(name)].to_native()
            self._columns[name] = Series(native)
        return self._columns[name]

    @cached_property
    def _is_number(self) -> dict[Hashable, bool]:
        """For the columns whose type settles it, whether they hold integers or floats."""
        if not self._is_pandas:
            types = self._frame.schema.items()
            return {name: True for name, dtype in types if dtype.is_integer() or dtype.is_float()}
        return {
            name: dtype.kind in "iuf"
            for name, dtype in zip(self.names, self._native.dtypes.tolist(), strict=True)
            if dtype.kind in "iuf" or dtype.name in ("str", "string", "category")
        }

    def is_numeric(self, name: Hashable) -> bool:
        return self._is_number[name] if name in self._is_number else self[name].is_numeric

    def floats(self, names: Sequence[Hashable]) -> Floats:
        if not names or not all(map(self._is_number.get, names)):
            return super().floats(names)
        places = {name: j for j, name in enumerate(self.names)}
        taken = None if names == self.names else [places[name] for name in names]
        if self._is_pandas:
            chosen = self._native.take(taken, axis=1) if taken else self._native
            return np.ascontiguousarray(chosen.to_numpy(np.float64, na_value=np.nan))
        chosen = self._frame[:, taken] if taken else self._frame
        return np.ascontiguousarray(chosen.to_numpy(), np.float64)

    def like(self, columns: Mapping[Hashable, Sequence[object]]) -> object:
        """Return a frame of the same library that holds these columns, with any pandas index."""
        import narwhals as nw

        if self._is_pandas:
            return sys.modules["pandas"].DataFrame(columns).set_axis(self._native.index)
        named = {str(name): columns[name] for name in columns}
        return nw.from_dict(named, backend=self._frame.implementation).to_native()

    @staticmethod
    def concatenate(frames: Sequence["Frame"]) -> Table:
        """Join the rows of frames that have the same columns, though their types may differ."""
        import narwhals as nw

        first = frames[0]
        # The libraries would turn integer categories into numbers where the frames' sets differ.
        columns = [first[name] for name in first.names]
        if all(isinstance(column.first(), str) for column in columns if column.is_categorical):
            if all(frame._is_pandas for frame in frames):
                return Frame(sys.modules["pandas"].concat([frame._native for frame in frames]))
            if len({type(frame._native) for frame in frames}) == 1 and all(
                frame._frame.schema == first._frame.schema for frame in frames
            ):
                return Frame(nw.concat([frame._frame for frame in frames], how="diagonal"))
        joined = [
            Column([cell for frame in frames for cell in frame[name].cells()], old.is_categorical)
            for name, old in zip(first.names, columns, strict=True)
        ]
        return Table(first.names, joined, sum(map(len, frames)))


def as_table(X: object, names: Sequence[Hashable] | None = None) -> Table:
    """Read a data frame, a dict of columns, a matrix, or an iterable of dicts or of rows, once.

    Columns without names take `names`, or else their positions.
    """
    if is_frame(X):
        return Frame(X)
    if is_sparse(X) and X.ndim == 2:
        X = checked_sparse(X, "the table").toarray()
    columns: list[Column]
    if isinstance(X, Mapping) and not is_sparse(X):
        columns = [
            Series(cells) if is_series(cells) else Column(list(as_collection(cells, "cells")))
            for cells in X.values()
        ]
        return Table(X, columns, len(columns[0]) if columns else 0)
    if isinstance(X, np.ndarray) and X.ndim == 2:
        is_typed = not hasattr(X, "mask") and X.dtype.kind in "biufmM"
        X = np.asarray(X) if is_typed else X
        columns = [Column(cells if is_typed else cells.tolist()) for cells in X.T]
        return _by_position(names, columns, len(X), "array")
    rows = list(as_collection(X, "rows"))
    if all(isinstance(row, Mapping) for row in rows):
        keys = list(dict.fromkeys(key for row in rows for key in row)) or names or ()
        columns = [Column([row.get(key) for row in rows]) for key in keys]
        return Table(keys, columns, len(rows), "dicts")
    for i, row in enumerate(rows):
        if isinstance(row, np.ndarray) and row.dtype.kind not in "mM":
            rows[i] = row.tolist()
        elif not isinstance(row, list | tuple):
            rows[i] = list(as_collection(row, "cells in each row"))
        if len(rows[i]) != len(rows[0]):
            raise ValueError(
                f"item {i}: found {len(rows[i])} cells, but the first row has {len(rows[0])}"
            )
    return _by_position(names, list(map(Column, zip(*rows, strict=True))), len(rows), "rows")


def _by_position(
    names: Sequence[Hashable] | None, columns: list[Column], n_rows: int, layout: Layout
) -> Table:
    if names is not None and len(columns) != len(names):
        raise ValueError(
            f"the rows have {len(columns)} cells, but there are {len(names)} variables"
        )
    return Table(names or range(len(columns)), columns, n_rows, layout)


def _as_series(values: object) -> Any:
    """Wrap the libraries' bare arrays, which narwhals does not take."""
    if is_instance(values, "pyarrow", "Array"):
        return sys.modules["pyarrow"].chunked_array([values])
    if is_instance(values, "pandas.api.extensions", "ExtensionArray"):
        return sys.modules["pandas"].Series(values)
    return values
