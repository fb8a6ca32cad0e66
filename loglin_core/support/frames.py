"""Data frames and series of pandas, polars and pyarrow, read alike through narwhals.

narwhals is imported only when an object looks like a frame or a series.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from loglin_core._native import symbols
from loglin_core.support.arrays import Floats, Ids

if TYPE_CHECKING:
    import narwhals as nw


def is_series(values: object) -> bool:
    """Tell whether this is one column of a frame library."""
    if not hasattr(type(values), "to_numpy"):
        return False
    from narwhals.dependencies import is_into_series

    return bool(is_into_series(values))


class Series:
    """One column. Null, NaN and each library's own marks all count as missing cells."""

    def __init__(self, values: Any) -> None:
        import narwhals as nw

        self._series: nw.Series[Any] = nw.from_native(values, series_only=True)

    def __len__(self) -> int:
        return len(self._series)

    @cached_property
    def dtype(self) -> "nw.dtypes.DType":
        """The column's type, in the same terms for every library."""
        return self._series.dtype

    @property
    def is_categorical(self) -> bool:
        """Whether the column's type says that it holds categories."""
        import narwhals as nw

        return isinstance(self.dtype, nw.Categorical | nw.Enum)

    @property
    def is_numeric(self) -> bool:
        """Whether the column holds numbers or truth values, and is not categorical."""
        import narwhals as nw

        if isinstance(self.dtype, nw.Object | nw.Unknown):  # only the cells can tell
            types = set(map(type, self.cells())) - {type(None)}
            return bool(types) and all(issubclass(t, Real | Decimal | np.bool_) for t in types)
        return self.dtype.is_numeric() or self.dtype.is_boolean()

    @property
    def categories(self) -> list[Any] | None:
        """The categories that the column's type declares, in order, if it declares any."""
        # Not through narwhals, which turns pandas' categories into strings.
        declared = getattr(getattr(self._series.to_native(), "dtype", None), "categories", None)
        return list(declared.to_list()) if hasattr(declared, "to_list") else None

    def cells(self) -> list[Any]:
        """Return the cells as Python values, with None for missing ones."""
        cells = self._series.to_list()
        missing = self._series.is_null()
        if self.dtype.is_float():
            missing = missing | self._series.is_nan().fill_null(True)
        for row in np.flatnonzero(missing.to_numpy()).tolist():
            cells[row] = None
        return cells

    def floats(self) -> Floats:
        """Return the cells as numbers, with NaN for missing ones."""
        if self.dtype.is_integer() or self.dtype.is_float():
            return np.asarray(self._series.to_numpy(), np.float64)
        return np.array(self.cells(), np.float64)

    def factorize(self) -> tuple[list[Any], Ids]:
        """Return the distinct values in order of appearance, and each cell's number or -1."""
        if self._series.implementation.is_pandas_like():  # several times faster than the rest
            codes, values = self._series.to_native().factorize()
            return list(values), codes.astype(np.int32)
        numbers: dict[Any, int] = {None: 0}
        codes = symbols.encode([self.cells()], numbers, "cell")[0]
        return list(numbers)[1:], codes - 1


class Frame:
    """A table whose columns go by name. `names` are as the user wrote them, and need not be str."""

    def __init__(self, table: Any) -> None:
        import narwhals as nw

        try:
            self._frame: nw.DataFrame[Any] = nw.from_native(table, eager_only=True)
            self.names: list[Any] = self._frame.columns
        except nw.exceptions.DuplicateError:
            raise ValueError("the DataFrame has two columns of the same name") from None

    def __len__(self) -> int:
        return len(self._frame)

    def __getitem__(self, name: Any) -> Series:
        return Series(self._frame.get_column(name))

    def like(self, columns: Mapping[Any, Sequence[Any]]) -> Any:
        """Return a frame of the same library that holds these columns, with any pandas index."""
        import narwhals as nw

        table = nw.from_dict(columns, backend=self._frame.implementation).to_native()
        index = nw.maybe_get_index(self._frame)
        return table if index is None else table.set_axis(index)
