"""The flat form of a factor graph, and exact inference on it."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Self, TypedDict, Unpack

import numpy as np

from loglin_core._native.engine import Graph
from loglin_core.structures.estimates import Estimate
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, split, starts_of
from loglin_core.support.stored import Record, StoredFields, array_field, expect

BUDGET = 2**27  # numbers in a junction tree: 1 GiB
MAX_STATES = 2**27  # of all variables together, and the cells of all tables


class TooWideError(ValueError):
    """Exact inference would exceed the budget."""

    def __str__(self) -> str:
        return (
            "the graph is too wide for exact inference, which would need over "
            f"{8 * BUDGET >> 30} GiB of memory; use method='auto'"
        )


class Outputs(TypedDict, total=False):
    """What exact inference should compute; see `ExactOutputs` in src/graph_records.hpp."""

    weights: Floats
    marginals: Floats
    counts: Floats
    draws: Ids
    best: bool
    seed: int


@dataclass(frozen=True, eq=False)
class Factors(StoredFields, kind="factors"):
    """Tables of log scores, laid end to end as in src/graph_records.hpp.

    A row has a state for each variable, or -1 where it is hidden. Exact inference is fastest when
    rows that hide the same variables are adjacent. It raises TooWideError above `BUDGET`.
    """

    sizes: Ids
    scope_starts: Offsets
    scopes: Ids
    tables: Floats
    modes: Ids | None = None  # a row in each mode that training found chains to be trapped in

    @classmethod
    def of_scopes(
        cls, sizes: Sequence[int], scopes: Sequence[Sequence[int]], tables: Floats | None = None
    ) -> Self:
        """Join the scopes to flat tables, which are zeros by default."""
        n_cells = sum(math.prod([sizes[v] for v in scope]) for scope in scopes)
        what = "the number of states, and of cells in tables,"
        checks.count(max(n_cells, sum(sizes)), what, 0, MAX_STATES)
        starts, flat = starts_of([*map(len, scopes)]), np.fromiter(chain(*scopes), np.int32)
        tables = np.zeros(n_cells) if tables is None else tables
        return cls(np.array(sizes, np.int32), starts, flat, tables)

    @classmethod
    def ising(
        cls, fields: Floats, first: np.ndarray, second: np.ndarray, couplings: Floats
    ) -> Self:
        """Make the graph of spins, -1 or 1, with a field each and a coupling for some pairs."""
        n = len(fields)
        scopes = np.append(np.arange(n), np.column_stack([first, second])).astype(np.int32)
        starts = np.append(np.arange(n), n + 2 * np.arange(len(first) + 1))
        tables = np.append(np.outer(fields, [-1, 1]), np.outer(couplings, [1, -1, -1, 1]))
        return cls(np.full(n, 2, np.int32), starts, scopes, tables)

    @cached_property
    def state_starts(self) -> Offsets:
        """Where each variable's states begin, in a vector over all states."""
        return starts_of(self.sizes)

    @cached_property
    def state_slices(self) -> list[slice]:
        """Each variable's part of that vector."""
        return [slice(*bounds) for bounds in pairwise(self.state_starts.tolist())]

    @cached_property
    def table_starts(self) -> Offsets:
        """Where each table begins."""
        has_scope = np.diff(self.scope_starts) > 0
        n_cells, sizes = np.ones(len(has_scope), np.int64), self.sizes[self.scopes].astype(np.int64)
        n_cells[has_scope] = np.multiply.reduceat(sizes, self.scope_starts[:-1][has_scope])
        return starts_of(n_cells)

    @cached_property
    def native(self) -> Graph:
        """The structure, checked for the kernels."""
        return Graph(
            self.sizes, self.state_starts, self.scope_starts, self.scopes, self.table_starts
        )

    @cached_property
    def cache(self) -> dict[str, Estimate]:
        """Results that depend only on the tables, such as the log partition."""
        return {}

    @property
    def all_hidden(self) -> Ids:
        """One row that observes no variable, as an array of rows."""
        return np.full((1, len(self.sizes)), -1, np.int32)

    @property
    def no_evidence(self) -> Ids:
        """The row that observes only the variables with one state, which need no sampling."""
        return np.where(self.sizes == 1, 0, -1).astype(np.int32)

    def with_tables(self, tables: Floats) -> Self:
        """Return the same graph with other scores, without checking its structure again."""
        other = copy.copy(self)
        vars(other).update(vars(self), native=self.native, tables=tables, cache={})
        return other

    def with_unary_tables(self, scores: Floats | None = None) -> "Factors":
        """Return the graph with one more table for each variable alone, of zeros by default."""
        variables = np.arange(len(self.sizes), dtype=np.int32)
        starts = np.append(self.scope_starts, self.scope_starts[-1] + 1 + variables)
        scores = np.zeros(self.state_starts[-1]) if scores is None else scores
        scopes, tables = np.append(self.scopes, variables), np.append(self.tables, scores)
        return Factors(self.sizes, starts, scopes, tables, self.modes)

    def shaped(self, values: Floats) -> Iterator[tuple[list[int], Floats]]:
        """Yield each factor's variables, with its part of a vector over all cells."""
        scopes, sizes = self.scopes.tolist(), self.sizes.tolist()
        bounds = pairwise(self.scope_starts.tolist())
        for (first, end), table in zip(bounds, split(values, self.table_starts), strict=True):
            yield scopes[first:end], table.reshape([sizes[v] for v in scopes[first:end]])

    def scores(self, rows: Ids, n_threads: int) -> Floats:
        """Return the scores of complete rows."""
        self.native.observe(self.tables, rows, n_threads, scores=(scores := np.empty(len(rows))))
        return scores

    def counts(self, rows: Ids, weights: Floats, n_threads: int) -> Floats:
        """Count the cells that the rows observe."""
        counts = np.zeros(len(self.tables))
        self.native.observe(self.tables, rows, n_threads, weights=weights, counts=counts)
        return counts

    def fits(self, rows: Ids, budget: float = BUDGET) -> bool:
        """Tell whether the junction tree of every row is within a budget."""
        return self.native.exact(self.tables, rows, budget, 1)

    def infer(self, rows: Ids, n_threads: int, **outputs: Unpack[Outputs]) -> Floats:
        """Return each row's exact log Z, and fill any other outputs."""
        log_z = np.empty(len(rows))
        if not self.native.exact(self.tables, rows, BUDGET, n_threads, log_z=log_z, **outputs):
            raise TooWideError
        return log_z

    def expected_counts(self, rows: Ids, weights: Floats, n_threads: int) -> tuple[Floats, Floats]:
        """Return each row's log Z, and the expected counts of the cells."""
        counts = np.zeros(len(self.tables))
        return self.infer(rows, n_threads, weights=weights, counts=counts), counts

    def best(self, rows: Ids, n_threads: int) -> tuple[Floats, Ids]:
        """Return the score of each row's likeliest completion, and that completion."""
        best = np.empty((len(rows), 1, len(self.sizes)), np.int32)
        return self.infer(rows, n_threads, best=True, draws=best), best[:, 0]

    @classmethod
    def from_record(cls, record: Record) -> Self:
        for name, dtype in (("sizes", np.int32), ("scope_starts", np.int64), ("scopes", np.int32)):
            array_field(record, name, dtype, None)
        self = cls(**record)
        expect(self.native and self.state_starts[-1] <= MAX_STATES, "states")
        tables = array_field(record, "tables", np.float64, self.table_starts[-1])
        expect((tables <= 1e150).all(), "tables")
        check_modes(record, self.sizes)
        return self


def check_modes(record: Record, sizes: Ids) -> None:
    """Require a record's modes, if it has any, to be complete rows."""
    if record.get("modes") is not None:
        modes = array_field(record, "modes", np.int32, None, len(sizes))
        expect(0 < len(modes) <= 1024 and ((modes >= 0) & (modes < sizes)).all(), "modes")


def distinct_rows(rows: Ids) -> tuple[Ids, Offsets]:
    """Return the distinct rows, grouped by what they hide, and each row's index among them."""
    keys = np.hstack([np.packbits(rows < 0, axis=1), np.ascontiguousarray(rows).view(np.uint8)])
    _, firsts, inverse = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), True, True)
    return rows[firsts], inverse


def one_hot(rows: Ids, state_starts: Offsets) -> Iterator[tuple[slice, Floats]]:
    """Yield blocks of rows, as indicators of all states. A hidden variable has none."""
    n_states = int(state_starts[-1])
    for first in range(0, len(rows), step := max(2**22 // n_states, 1)):
        block = rows[first : first + step]
        indicators = np.zeros((len(block), n_states + 1))
        np.put_along_axis(indicators, np.where(block >= 0, block + state_starts[:-1], -1), 1, 1)
        yield slice(first, first + step), indicators[:, :-1]
