"""Several labels a row, given as a list for each row or as a matrix of 0 and 1."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from loglin_core.features.labels import LabelSequences, LabelSets
from loglin_core.support.arrays import Flags, Offsets, as_floats, is_frame, is_sparse
from loglin_core.support.columns import Frame, cells_of, is_series
from loglin_core.support.sparse import checked_sparse
from loglin_core.support.types import Label, Sparse
from loglin_core.support.values import to_python


class LabelList(list[Label]):
    """All the labels of one row, as `predict` returns them. Metrics tell it from a sequence."""

    __slots__ = ()


class LabelLists:
    """Reads the labels of some rows once, before it is known how they will be numbered.

    A list of equally long lists of 0 and 1 counts as a matrix, unless `expects_lists`.
    """

    def __init__(self, y: object, name: str = "y", expects_lists: bool = False) -> None:
        self.name, self.is_matrix, self.is_named = name, True, True
        if y is None:
            raise ValueError("this model requires y to be passed, but the target y is None")
        if is_sparse(y):
            self._read_sparse(y)
        elif is_frame(y):
            frame = Frame(y)
            for column in (k for k in frame.names if not frame.is_numeric(k)):
                raise ValueError(f"column {column!r} of {name} must hold 0 and 1, or booleans")
            self._read_matrix(frame.floats(frame.names))
            self.names, self.is_named = list(map(to_python, frame.names)), True
        elif hasattr(y, "__array__") and not is_series(y) and np.asarray(y).dtype.kind in "biuf":
            self._read_matrix(y)
        elif isinstance(y, str | bytes | Mapping) or not isinstance(y := cells_of(y), Iterable):
            raise TypeError(f"{name} should hold a list of labels for each row, found {y!r:.60}")
        elif _is_matrix(rows := self._listed(y)) and not expects_lists:
            self._read_matrix(rows)
        else:
            self._read_lists(rows)

    def entries(self, classes: Sequence[Label], strict: bool) -> tuple[Offsets, Offsets]:
        """Return the row of each label that is given, and its number or, if not `strict`, -1."""
        if not self.is_named:
            if len(self.names) != len(classes):
                raise ValueError(
                    f"{self.name} has {len(self.names)} columns, but the model has "
                    f"{len(classes)} labels"
                )
            return self.rows, self.ids
        codes = LabelSequences([self.names], self.name, nested=False).against(classes, False).codes
        for k in np.flatnonzero(codes[self.ids] < 0)[: int(strict)]:
            raise ValueError(
                f"item {self.rows[k]}: the label {self.names[self.ids[k]]!r} in {self.name} is not "
                f"one of the model's, which are {classes!r:.300}"
            )
        return self.rows, np.maximum(codes, -1).astype(np.int64)[self.ids]

    def table(self, classes: Sequence[Label]) -> tuple[Flags, Flags]:
        """Return which classes each row has, and which rows have any other label too."""
        table = np.zeros((self.n_rows, len(classes) + 1), bool)
        table[self.entries(classes, strict=False)] = True
        return table[:, :-1], table[:, -1]

    def sets(self, classes: Sequence[Label]) -> LabelSets:
        """Return the distinct sets of labels, and each row's."""
        rows, numbers = self.entries(classes, strict=True)
        bits = np.zeros((self.n_rows, len(classes) // 8 + 1), np.uint8)
        np.bitwise_or.at(bits, (rows, numbers >> 3), (128 >> (numbers & 7)).astype(np.uint8))
        keys = bits.view(f"V{bits.shape[1]}").ravel()
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        members = np.unpackbits(bits[firsts], axis=1, count=len(classes))
        return LabelSets((-2 - which).astype(np.int32), np.where(members, 0.0, -np.inf))

    def _listed(self, y: Iterable[object]) -> list[list[object]]:
        rows = []
        for i, row in enumerate(y):
            if isinstance(row, str | bytes | Mapping) or not isinstance(row, Iterable):
                raise ValueError(
                    f"item {i}: {self.name} holds {row!r:.60}, but with several labels a row each "
                    "needs a list of them, which may be empty"
                )
            rows.append(row.tolist() if isinstance(row, np.ndarray) else list(row))
        return rows

    def _read_lists(self, rows: list[list[object]]) -> None:
        self.is_matrix, self.n_rows = False, len(rows)
        self.rows = np.repeat(np.arange(len(rows)), list(map(len, rows))).astype(np.int64)
        numbers: dict[Label, int] = {}
        try:
            ids = [numbers.setdefault(label, len(numbers)) for row in rows for label in row]
        except TypeError:
            raise TypeError(f"a row of {self.name} holds lists, sets or dicts as labels") from None
        self.names, self.ids = list(map(to_python, numbers)), np.array(ids, np.int64)
        for k, label in enumerate(self.names):
            is_fraction = isinstance(label, float) and not label.is_integer()
            if label is None or is_fraction or isinstance(label, frozenset | complex):
                raise ValueError(
                    f"item {self.rows[ids.index(k)]}: {label!r} in {self.name} is not a label; "
                    "labels are strings or whole numbers, and a row with none is an empty list"
                )

    def _read_matrix(self, y: object) -> None:
        if (matrix := as_floats(y, self.name)).ndim != 2:
            raise ValueError(
                f"with several labels a row, {self.name} must be lists of labels or a matrix of 0 "
                f"and 1; found shape {matrix.shape}"
            )
        rows, columns = np.nonzero(matrix)
        self._read_cells(matrix.shape, rows, columns, matrix[rows, columns])

    def _read_sparse(self, y: "Sparse") -> None:
        if y.ndim != 2:
            raise ValueError(f"{self.name} must be a matrix of 0 and 1, found shape {y.shape}")
        cells = checked_sparse(y, self.name).tocoo(copy=True)
        cells.sum_duplicates()
        cells.eliminate_zeros()
        self._read_cells(cells.shape, cells.row, cells.col, cells.data)

    def _read_cells(
        self, shape: tuple[int, ...], rows: np.ndarray, columns: np.ndarray, values: np.ndarray
    ) -> None:
        for k in np.flatnonzero(values != 1)[:1]:
            raise ValueError(
                f"item {rows[k]}: column {columns[k]} of {self.name} is {values[k]:g}, but a "
                "matrix of labels holds 0 and 1; pass other numbers as a list for each row"
            )
        self.n_rows, self.names, self.is_named = shape[0], list(range(shape[1])), False
        self.rows, self.ids = rows.astype(np.int64), columns.astype(np.int64)


def _is_matrix(rows: list[list[object]]) -> bool:
    """Tell rows of 0 and 1. As lists of labels, they would repeat one or all be the same."""
    width = len(rows[0]) if rows else 0
    return width > 1 and all(
        len(row) == width
        and all(isinstance(x, int | float | np.number | np.bool_) and x in (0, 1) for x in row)
        for row in rows
    )
