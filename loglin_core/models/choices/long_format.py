"""A ranker's input in long format: a row for each candidate, and a column that names its case."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.schema import FEW_EXAMPLES
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, as_floats, split, starts_of
from loglin_core.support.columns import Column, Series, as_collection, is_series
from loglin_core.support.values import to_python

GroupIds: TypeAlias = Iterable[object] | None  # a column whose equal values group rows or examples


def numbered(ids: object, name: str) -> tuple[list[Hashable], Ids]:
    """Return the distinct ids in the order of their first rows, and each row's number."""
    if isinstance(ids, str):
        raise TypeError(f"{name} must be a column of ids, found the string {ids!r:.60}")
    column: Column
    if is_series(ids):
        column = Series(ids)
    elif isinstance(ids, np.ndarray) and ids.ndim != 1:
        raise ValueError(f"{name} must be one column of ids, found shape {ids.shape}")
    elif type(ids) is np.ndarray and ids.dtype.kind in "biuf":
        column = Column(ids)
    else:
        column = Column(list(as_collection(ids, f"ids as {name}")))
    try:
        values, codes = column.factorize()
    except TypeError:
        raise TypeError(f"each id in {name} must be a number, a string or a tuple") from None
    for row in np.flatnonzero(codes < 0)[:1]:
        raise ValueError(f"item {row}: its id in {name} is missing")
    present, firsts = np.unique(codes, return_index=True)
    order, numbers = present[np.argsort(firsts)], np.zeros(len(values), np.int32)
    numbers[order] = np.arange(len(order))
    return [values[k] for k in order.tolist()], numbers[codes]


class LongFormat(NamedTuple):
    """Which rows make each case. Cases keep the order of their first rows."""

    ids: list[Hashable]
    rows: Offsets  # case by case
    starts: Offsets

    @classmethod
    def of(cls, cases: object) -> Self:
        """Group rows by their ids. The rows of a case need not stand together."""
        ids, numbers = numbered(cases, "cases")
        return cls(ids, np.argsort(numbers, kind="stable"), starts_of(np.bincount(numbers)))

    def name(self, case: int) -> str:
        """Name a case in a message."""
        return f"the case with the id {to_python(self.ids[case])!r:.60}"

    def column(self, values: object, name: str) -> Floats:
        """Read a number for each row, and return them case by case."""
        if is_series(values) and (series := Series(values)).is_numeric:
            values = series.floats()
        elif not hasattr(values, "__array__") or is_series(values):
            values = list(as_collection(values, f"numbers as {name}"))
        if (array := as_floats(values, name)).shape != self.rows.shape:
            raise ValueError(
                f"with cases, {name} needs a number for each of the {len(self.rows)} rows; "
                f"found shape {array.shape}"
            )
        return array[self.rows]

    def chosen(self, values: object) -> Floats:
        """Read the column that marks the choices, or holds their weights."""
        marks = self.column(values, "chosen")
        for k in np.flatnonzero(~((marks >= 0) & (marks <= 1e100)))[:1]:
            raise ValueError(
                f"item {self.rows[k]}: chosen is {marks[k]}; it must be 0, 1 or another weight "
                "that is not negative"
            )
        if not len(marks):
            raise ValueError("there are no cases")
        highest, lowest = (f.reduceat(marks, self.starts[:-1]) for f in (np.maximum, np.minimum))
        if len(empty := np.flatnonzero(highest == 0)):
            others = f", nor in {len(empty) - 1:,} more" * (len(empty) > 1)
            raise ValueError(f"no candidate is chosen in {self.name(empty[0])}{others}")
        if (highest == lowest).all() and (np.diff(self.starts) > 1).sum() >= FEW_EXAMPLES:
            raise ValueError(
                "chosen is the same for all rows of each case; it must be 1 for the chosen "
                "candidate and 0 for the others, and not the code of the choice"
            )
        return marks

    def by_case(self, values: np.ndarray, name: str) -> np.ndarray:
        """Return a value for each case, given that or one for each row."""
        if values.shape == (len(self.ids),):
            return values
        if values.shape != self.rows.shape:
            raise ValueError(
                f"{name} has shape {values.shape}, but there are {len(self.rows)} rows in "
                f"{len(self.ids)} cases"
            )
        firsts = (values := values[self.rows])[self.starts[:-1]]
        spread = np.repeat(firsts, np.diff(self.starts))
        for k in np.flatnonzero(values != spread)[:1]:
            case = int(np.searchsorted(self.starts, k, "right")) - 1
            raise ValueError(f"{name} differs among the rows of {self.name(case)}")
        return firsts

    def sample_weights(self, weights: object) -> Floats | None:
        """Return a weight for each case."""
        if weights is None:
            return None
        if not (given := as_floats(weights, "sample_weight")).ndim:
            return given
        return self.by_case(checks.sample_weights(given, len(given)), "sample_weight")

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Put values that lie case by case into the order of the rows."""
        ordered = np.empty_like(values)
        ordered[self.rows] = values
        return ordered

    def grouped(self, corpus: Corpus, n_rows: int | None = None) -> Corpus:
        """Return the corpus of the cases, given that of all `n_rows` rows."""
        if corpus.n_rows != (n_rows := len(self.rows) if n_rows is None else n_rows):
            raise ValueError(
                f"there are {corpus.n_rows} rows of candidates, but cases has {n_rows}"
            )
        if np.array_equal(self.rows, np.arange(n_rows)):
            return replace(corpus, starts=self.starts)
        sizes = np.diff(corpus.offsets)[self.rows]
        offsets = starts_of(sizes)
        shifts = np.repeat(corpus.offsets[self.rows] - offsets[:-1], sizes)
        entries = shifts + np.arange(offsets[-1])
        values = None if corpus.values is None else corpus.values[entries]
        dense = corpus.dense[self.rows] if len(corpus.dense_ids) else corpus.dense
        return Corpus(offsets, corpus.ids[entries], values, corpus.dense_ids, dense, self.starts)

    def nested(
        self, X: object, chosen: object, offset: object = None
    ) -> tuple[Sequence[object], ...]:
        """Return the arguments as lists with an entry for each case, which tuning can split."""
        X = list(X) if isinstance(X, Iterator) else X
        pairs = zip(self.ids, split(self.rows, self.starts), strict=True)
        lists: list[Sequence[object]] = [[LongCase(X, len(self.rows), *pair) for pair in pairs]]
        lists.append(split(self.chosen(chosen), self.starts))
        if offset is not None:
            lists.append(split(self.column(offset, "offset"), self.starts))
        return tuple(lists)


class LongCase(NamedTuple):
    """One case, as some of the rows of a table."""

    table: object
    n_rows: int
    id: Hashable
    rows: Offsets


def layout_of(cases: list[LongCase]) -> LongFormat:
    """Return the layout of some cases of one table."""
    rows = [case.rows for case in cases]
    return LongFormat(
        [case.id for case in cases], np.concatenate(rows), starts_of(list(map(len, rows)))
    )
