"""The flat form of a factor graph, and exact inference on it."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np

from loglin_core._native.engine import Graph
from loglin_core.structures.estimates import Estimate
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, starts_of
from loglin_core.support.stored import Record, StoredFields, array_field, expect

BUDGET = 2**27  # numbers in a junction tree: 1 GiB
MOST_STATES = 2**27  # of all variables together, and the cells of all tables


class TooWideError(ValueError):
    """Exact inference would pass the budget."""

    def __str__(self) -> str:
        return (
            "the graph is too wide for exact inference, which would need over "
            f"{8 * BUDGET >> 30} GiB of memory; use method='auto'"
        )


@dataclass(frozen=True, eq=False)
class Factors(StoredFields, kind="factors"):
    """Factors of src/graph_records.hpp. A row has a state for each variable, or -1."""

    sizes: Ids
    scope_starts: Offsets
    scopes: Ids
    tables: Floats
    modes: Ids | None = None  # a row in each mode that training found chains to be trapped in

    @classmethod
    def of_scopes(
        cls, sizes: Sequence[int], scopes: Sequence[Sequence[int]], tables: Any = None
    ) -> Self:
        """Join the scopes to flat tables, which are zeros by default."""
        cells = sum(math.prod([sizes[v] for v in scope]) for scope in scopes)
        checks.count(
            max(cells, sum(sizes)), "the number of states, and of cells in tables,", 0, MOST_STATES
        )
        return cls(
            np.array(sizes, np.int32),
            starts_of([len(scope) for scope in scopes]),
            np.fromiter(chain.from_iterable(scopes), np.int32),
            np.zeros(cells) if tables is None else tables,
        )

    @classmethod
    def of_pairs(cls, singles: Floats, first: Any, second: Any, doubles: Floats) -> Self:
        """Return binary variables a table of 2 scores each, and some pairs of them one of 4."""
        n = len(singles)
        scopes = np.append(np.arange(n), np.column_stack([first, second])).astype(np.int32)
        starts = np.append(np.arange(n), n + 2 * np.arange(len(first) + 1))
        return cls(np.full(n, 2, np.int32), starts, scopes, np.append(singles, doubles))

    @cached_property
    def state_starts(self) -> Offsets:
        """Where each variable's states begin, among all."""
        return starts_of(self.sizes)

    @cached_property
    def table_starts(self) -> Offsets:
        """Where each table begins."""
        filled = np.diff(self.scope_starts) > 0
        cells = np.ones(len(filled), np.int64)
        cells[filled] = np.multiply.reduceat(
            self.sizes[self.scopes].astype(np.int64), self.scope_starts[:-1][filled]
        )
        return starts_of(cells)

    @cached_property
    def native(self) -> Graph:
        """The shape, checked for the kernels."""
        return Graph(
            self.sizes, self.state_starts, self.scope_starts, self.scopes, self.table_starts
        )

    @cached_property
    def state_slices(self) -> list[slice]:
        """Each variable's part of a vector over all states."""
        return [slice(*bounds) for bounds in pairwise(self.state_starts.tolist())]

    @cached_property
    def log_z(self) -> list[Estimate]:
        """Room for the log partition, once it has been found."""
        return []

    @property
    def nothing(self) -> Ids:
        """The row that observes no variable."""
        return np.full(len(self.sizes), -1, np.int32)

    @property
    def constants(self) -> Ids:
        """The row that observes only the variables with one state, which chains need not draw."""
        return np.where(self.sizes == 1, 0, -1).astype(np.int32)

    def with_tables(self, tables: Floats) -> Self:
        """Return the same graph with other scores."""
        other = copy.copy(self)
        vars(other).update(vars(self), native=self.native, tables=tables, log_z=[])
        return other

    def with_unary_tables(self) -> "Factors":
        """Return the graph with one more table, of zeros, for each variable alone."""
        variables = np.arange(len(self.sizes), dtype=np.int32)
        return Factors(
            self.sizes,
            np.append(self.scope_starts, self.scope_starts[-1] + 1 + variables),
            np.append(self.scopes, variables),
            np.append(self.tables, np.zeros(self.state_starts[-1])),
        )

    def shaped(self, values: Floats) -> Iterable[tuple[list[int], Floats]]:
        """Yield each factor's variables, with its part of a vector over all cells."""
        scopes, sizes = self.scopes.tolist(), self.sizes.tolist()
        parts = zip(
            pairwise(self.scope_starts.tolist()), pairwise(self.table_starts.tolist()), strict=True
        )
        for (first, end), cells in parts:
            yield (
                scopes[first:end],
                values[slice(*cells)].reshape([sizes[v] for v in scopes[first:end]]),
            )

    def fits(self, rows: Ids, budget: float = BUDGET) -> bool:
        """Tell whether the junction tree of every row is within a budget."""
        return self.native.exact(self.tables, rows, budget, 1)

    def exact(self, rows: Ids, n_threads: int, **wanted: Any) -> Floats:
        """Give each row's log Z, and fill any other outputs. Like rows should stand together."""
        log_z = np.empty(len(rows))
        if not self.native.exact(self.tables, rows, BUDGET, n_threads, log_z=log_z, **wanted):
            raise TooWideError
        return log_z

    def expected(self, rows: Ids, weights: Floats, n_threads: int) -> tuple[Floats, Floats]:
        """Give each row's log Z, and the expected counts of the cells."""
        counts = np.zeros(len(self.tables))
        return self.exact(rows, n_threads, weights=weights, counts=counts), counts

    def scores(self, rows: Ids, n_threads: int) -> Floats:
        """Return the scores of whole rows."""
        self.native.observe(self.tables, rows, n_threads, scores=(scores := np.empty(len(rows))))
        return scores

    def counts(self, rows: Ids, weights: Floats, n_threads: int) -> Floats:
        """Count the cells that the rows observe."""
        counts = np.zeros(len(self.tables))
        self.native.observe(self.tables, rows, n_threads, weights=weights, counts=counts)
        return counts

    @classmethod
    def from_record(cls, record: Record) -> Self:
        for name, dtype in (("sizes", np.int32), ("scope_starts", np.int64), ("scopes", np.int32)):
            array_field(record, name, dtype, None)
        self = cls(**record)
        expect(self.native and self.state_starts[-1] <= MOST_STATES, "states")
        expect(
            (array_field(record, "tables", np.float64, self.table_starts[-1]) <= 1e150).all(),
            "tables",
        )
        check_modes(record, self.sizes)
        return self


def check_modes(record: Record, sizes: Ids) -> None:
    """Require a record's modes, if it has any, to be whole rows."""
    if record.get("modes") is not None:
        modes = array_field(record, "modes", np.int32, None, len(sizes))
        expect(0 < len(modes) <= 1024 and ((modes >= 0) & (modes < sizes)).all(), "modes")


def distinct_rows(rows: Ids) -> tuple[Ids, Offsets]:
    """Return the distinct rows, grouped by what they hide, and each row's place among them."""
    keys = np.hstack([np.packbits(rows < 0, axis=1), np.ascontiguousarray(rows).view(np.uint8)])
    _, firsts, places = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), True, True)
    return rows[firsts], places
