"""Data frames and series of pandas, polars and pyarrow, read alike through narwhals.

narwhals is imported only when an object looks like a frame or a series.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from loglin_core._native.features import encode_symbols
from loglin_core.support.arrays import Floats, Ids, is_frame, is_instance

if TYPE_CHECKING:
    import narwhals as nw


# A column whose cells all have these types has no missing cell that is not None.
_NEVER_MISSING = frozenset({str, int, bool, list, tuple, dict, set, np.ndarray, type(None)})


def is_series(values: object) -> bool:
    """Tell whether this is one column of a frame library."""
    if not hasattr(type(values), "to_numpy"):
        return False
    from narwhals.dependencies import is_into_series

    return bool(is_into_series(_as_series(values)))


def is_missing(cell: object) -> bool:
    """Tell None, NaN, and pandas' own marks for a missing value."""
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    pandas = sys.modules.get("pandas")
    return cell is None or (pandas is not None and (cell is pandas.NA or cell is pandas.NaT))


def cells_of(values: Any) -> Any:
    """Return a series as a list with None for its missing cells, and anything else as it is."""
    return Series(values).cells() if is_series(values) else values


class Column:
    """A list of cells. None, NaN and each library's own marks all count as missing."""

    def __init__(self, cells: list[Any], is_categorical: bool = False) -> None:
        self._cells, self._is_categorical = cells, is_categorical

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def is_categorical(self) -> bool:
        """Whether the column's type says that it holds categories."""
        return self._is_categorical

    @property
    def is_numeric(self) -> bool:
        """Whether the column holds numbers or truth values, and is not categorical.

        Truth values with gaps are categories, which is how pandas reads them.
        """
        if self.is_categorical:
            return False
        types = set(map(type, self.cells()))
        if type(None) in types and types <= {type(None), bool, np.bool_}:
            return False
        return bool(types) and all(issubclass(t, Real | Decimal | np.bool_ | None) for t in types)

    def cells(self, blank: object = None) -> list[Any]:
        """Return the cells as Python values, with `blank` for missing ones."""
        cells = self._listed()
        if blank is None and _NEVER_MISSING.issuperset(map(type, cells)):
            return cells
        return [blank if type(cell) is not str and is_missing(cell) else cell for cell in cells]

    def first(self) -> Any:
        """Return the first cell that is not missing, or None."""
        return next((cell for cell in self._listed() if not is_missing(cell)), None)

    def floats(self) -> Floats:
        """Return the cells as numbers, with NaN for missing ones."""
        return np.array(self.cells(), np.float64)

    def factorize(self) -> tuple[list[Any], Ids]:
        """Return the distinct values in order of appearance, and each cell's number or -1."""
        numbers: dict[Any, int] = {None: 0}
        codes = encode_symbols([self.cells()], numbers, "cell")[0]
        return list(numbers)[1:], codes - 1

    def _listed(self) -> list[Any]:
        return self._cells


class Series(Column):
    """A column of pandas, polars or pyarrow."""

    def __init__(self, values: Any) -> None:
        import narwhals as nw

        if not isinstance(values, nw.Series):
            values = nw.from_native(_as_series(values), series_only=True)
        self._series: nw.Series[Any] = values

    def __len__(self) -> int:
        return len(self._series)

    @cached_property
    def dtype(self) -> "nw.dtypes.DType":
        """The column's type, in the same terms for every library."""
        return self._series.dtype

    @property
    def is_categorical(self) -> bool:
        import narwhals as nw

        return isinstance(self.dtype, nw.Categorical | nw.Enum)

    @property
    def is_numeric(self) -> bool:
        import narwhals as nw

        if isinstance(self.dtype, nw.Object | nw.Unknown):  # only the cells can tell
            if self.to_numpy().dtype.kind in "biuf":  # pandas' sparse types, or polars' Null
                return self.first() is not None
            return super().is_numeric
        return self.dtype.is_numeric() or (
            self.dtype.is_boolean() and not self._series.null_count()
        )

    @property
    def categories(self) -> list[Any] | None:
        """The categories that the column's type declares, in order, if it declares any."""
        # Not through narwhals, which turns pandas' categories into strings.
        declared: Any = getattr(
            getattr(self._series.to_native(), "dtype", None), "categories", None
        )
        return list(declared.to_list()) if hasattr(declared, "to_list") else None

    def first(self) -> Any:
        if len(self) and not is_missing(cell := self._series.head(1).to_list()[0]):
            return cell
        return super().first()

    def floats(self) -> Floats:
        if self.is_numeric and (array := self.to_numpy()).dtype.kind in "biuf":
            return np.asarray(array, np.float64)
        return super().floats()

    def to_numpy(self) -> NDArray[Any]:
        """Return the cells as an array of their own type, with NaN for missing numbers."""
        return self._series.to_numpy()

    def factorize(self) -> tuple[list[Any], Ids]:
        if not self._series.implementation.is_pandas_like():
            return super().factorize()
        codes, values = self._series.to_native().factorize()  # several times faster than a list
        return values.tolist(), codes.astype(np.int32)

    def _listed(self) -> list[Any]:
        return self._series.to_list()


class Table:
    """Columns that go by name. `names` are as the user wrote them, and need not be strings."""

    def __init__(self, columns: Mapping[Any, Column], n_rows: int) -> None:
        self.names: list[Any] = list(columns)
        self._columns, self._n_rows = columns, n_rows

    def __len__(self) -> int:
        return self._n_rows

    def __getitem__(self, name: Any) -> Column:
        return self._columns[name]

    @cached_property
    def _plain_numbers(self) -> set[Any]:
        """The columns that are known to hold integers or floats, without a look at each."""
        return set()

    def is_numeric(self, name: Any) -> bool:
        """Tell whether a column holds numbers."""
        return name in self._plain_numbers or self[name].is_numeric

    def floats(self, names: list[Any]) -> Floats:
        """Return some columns as a matrix, with NaN for missing cells."""
        block = np.empty((len(self), len(names)))
        for j, name in enumerate(names):
            block[:, j] = self[name].floats()
        return block


class Frame(Table):
    """A data frame of pandas, polars or pyarrow."""

    def __init__(self, table: Any) -> None:
        self._series: dict[Any, Series] = {}
        if is_instance(table, "pyarrow", "RecordBatch"):
            table = sys.modules["pyarrow"].table(table)
        # Wrapping a small pandas frame costs more than reading it, so that is put off or avoided.
        self._native, self._is_pandas = table, is_instance(table, "pandas", "DataFrame")
        if self._is_pandas:
            self.names = table.columns.tolist()
        elif is_instance(table, "pyarrow", "Table"):
            self.names = table.column_names
        else:
            self.names = self._frame.columns
        if len(set(self.names)) < len(self.names):
            raise ValueError("the DataFrame has two columns of the same name")

    @cached_property
    def _frame(self) -> "nw.DataFrame[Any]":
        import narwhals as nw

        frame: nw.DataFrame[Any] = nw.from_native(self._native, eager_only=True)
        return frame

    def __len__(self) -> int:
        return len(self._native if self._is_pandas else self._frame)

    def __getitem__(self, name: Any) -> Series:
        if name not in self._series:
            self._series[name] = Series(self._frame.get_column(name))
        return self._series[name]

    @cached_property
    def _plain_numbers(self) -> set[Any]:
        if self._is_pandas:
            pairs = zip(self.names, self._native.dtypes.tolist(), strict=True)
            return {name for name, dtype in pairs if dtype.kind in "iuf"}
        types = self._frame.schema.items()
        return {name for name, dtype in types if dtype.is_integer() or dtype.is_float()}

    def floats(self, names: list[Any]) -> Floats:
        if not names or not self._plain_numbers.issuperset(names):
            return super().floats(names)
        places = {name: j for j, name in enumerate(self.names)}
        if self._is_pandas:
            native = self._native
            own = native if names == self.names else native.take([places[k] for k in names], axis=1)
            return np.ascontiguousarray(own.to_numpy(np.float64, na_value=np.nan))
        chosen = self._frame if names == self.names else self._frame[:, [places[k] for k in names]]
        return np.ascontiguousarray(chosen.to_numpy(), np.float64)

    def like(self, columns: Mapping[Any, Sequence[Any]]) -> Any:
        """Return a frame of the same library that holds these columns, with any pandas index."""
        import narwhals as nw

        table = nw.from_dict(columns, backend=self._frame.implementation).to_native()
        index = nw.maybe_get_index(self._frame)
        return table if index is None else table.set_axis(index)


def concatenated(frames: list[Frame]) -> Table:
    """Lay frames that have the same columns end to end, though their types may differ."""
    import narwhals as nw

    first = frames[0]
    # Categories that are numbers would become plain numbers where the frames' categories differ.
    coded = any(
        first[name].is_categorical and not isinstance(first[name].first(), str)
        for name in first.names
    )
    if not coded and all(frame._is_pandas for frame in frames):
        return Frame(sys.modules["pandas"].concat([frame._native for frame in frames]))
    if not coded and all(
        type(frame._native) is type(first._native) and frame._frame.schema == first._frame.schema
        for frame in frames
    ):
        return Frame(nw.concat([frame._frame for frame in frames], how="diagonal"))
    columns = {
        name: Column(
            [c for frame in frames for c in frame[name].cells()], first[name].is_categorical
        )
        for name in first.names
    }
    return Table(columns, sum(map(len, frames)))


def _as_series(values: Any) -> Any:
    """Wrap the libraries' bare arrays, which narwhals does not take."""
    if is_instance(values, "pyarrow", "Array"):
        return sys.modules["pyarrow"].chunked_array([values])
    if is_instance(values, "pandas.api.extensions", "ExtensionArray"):
        return sys.modules["pandas"].Series(values)
    return values


def as_collection(X: Any, what: str) -> Iterable[Any]:
    """Refuse what is surely one item rather than many. A series becomes a list of its cells."""
    if type(X) is list:
        return X
    if is_frame(X):
        raise TypeError(
            f"expected a list of {what}, found a DataFrame; give one of its columns, or its rows "
            "as lists"
        )
    if isinstance(X, str | bytes | dict) or not isinstance(X, Iterable):
        raise TypeError(f"expected a list of {what}, found {X!r:.60}")
    cells: Iterable[Any] = cells_of(X)
    return cells
