"""A Bayesian network's tables: given, counted, or found by EM."""

import graphlib
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from loglin_core.features.discrete import DiscreteTable, valid_names
from loglin_core.features.schema import are_positions
from loglin_core.formats.tokens import ROUNDING
from loglin_core.models.networks.network import NamedGraph, States, column_states
from loglin_core.structures.estimates import Estimate
from loglin_core.structures.factors import Factors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, as_floats, is_frame, log, starts_of
from loglin_core.support.columns import Frame, as_collection
from loglin_core.support.stored import Record, array_field, expect

Parents = dict[Any, list[Any]]


@dataclass(frozen=True, eq=False)
class BayesianTables(NamedGraph, kind="bayesian-tables"):
    """Factor v is over the parents of variable v, and then v. Flat vectors follow its cells."""

    probabilities: Floats
    counts: Floats | None = None

    @classmethod
    def uniform(cls, states: States, parents: Parents) -> Self:
        """Return even tables on a structure, which must have no cycle."""
        numbers = {name: k for k, name in enumerate(states)}
        for name in (each for child, own in parents.items() for each in (child, *own)):
            if name not in states:
                raise ValueError(
                    f"there is no variable {name!r}; the variables are {valid_names(states)}"
                )
        ancestors_first(parents)
        scopes = [[numbers[each] for each in (*parents.get(name, ()), name)] for name in states]
        factors = Factors.of_scopes([*map(len, states.values())], scopes)
        self = cls(states, factors, factors.tables)
        return self.normalized(np.ones(len(factors.tables)))

    def log_z(self, n_threads: int | None) -> Estimate:
        return Estimate(0.0)

    @cached_property
    def parents(self) -> Parents:
        """Each variable's parents."""
        names = list(self.states)
        return {
            names[scope[-1]]: [names[v] for v in scope[:-1]]
            for scope, _ in self.factors.shaped(self.probabilities)
        }

    @property
    def row_lengths(self) -> Offsets:
        """The number of states of each distribution in the flat vectors."""
        sizes = self.factors.sizes
        return np.repeat(sizes, np.diff(self.factors.table_starts) // sizes).astype(np.int64)

    def by_variable(self, values: Floats) -> dict[Any, Floats]:
        """Cut a flat vector into tables."""
        return dict(
            zip(self.states, (table for _, table in self.factors.shaped(values)), strict=True)
        )

    @cached_property
    def named_probabilities(self) -> Mapping[tuple[Any, Any], float]:
        """The probabilities, keyed ((variable, its parents' states), state)."""
        return self._by_decision(self.probabilities)

    @cached_property
    def named_counts(self) -> Mapping[tuple[Any, Any], float]:
        """The counts, keyed alike; 0 if the network was not trained."""
        return self._by_decision(0 * self.probabilities if self.counts is None else self.counts)

    def _by_decision(self, values: Floats) -> Mapping[tuple[Any, Any], float]:
        keys = (
            ((name, given), state)
            for name, own in self.states.items()
            for given in product(*(self.states[parent] for parent in self.parents[name]))
            for state in own
        )
        return MappingProxyType(dict(zip(keys, values.tolist(), strict=True)))

    def normalized(self, weights: Floats, counts: Floats | None = None) -> Self:
        """Return the tables in proportion to some weights. Where there are none, they are even."""
        lengths = self.row_lengths
        totals = np.repeat(np.add.reduceat(weights, starts_of(lengths)[:-1]), lengths)
        shares = np.divide(weights, totals, out=np.repeat(1 / lengths, lengths), where=totals > 0)
        return replace(
            self, factors=self.factors.with_tables(log(shares)), probabilities=shares, counts=counts
        )

    def grown(self, cells: DiscreteTable, fixed: Container[Any]) -> Self:
        """Add the states that are new in a table, to all variables but the fixed.

        A new state starts with an even share, and so does every state under a new condition.
        """
        states = {
            name: own if name in fixed else column_states(cells, name, own)
            for name, own in self.states.items()
        }
        if states == self.states:
            return self
        even = self.uniform(states, self.parents)
        tables = even.by_variable(even.probabilities.copy())
        for name, old in self.by_variable(self.probabilities).items():
            share = old.shape[-1] / len(states[name])
            tables[name][tuple(map(slice, old.shape))] = share * old
        return even.with_given(tables)

    def with_given(self, tables: Mapping[Any, Any]) -> Self:
        """Return the network with the user's tables."""
        flat = []
        for name in self.states.keys() ^ tables.keys():
            raise ValueError(
                f"{name!r} needs both a table and a place among {valid_names(self.states)}"
            )
        for name, even in self.by_variable(self.probabilities).items():
            conditions = list(product(*(self.states[parent] for parent in self.parents[name])))
            given = tables[name]
            if hasattr(given, "axes"):  # a Series or a DataFrame, whose labels must not mislead
                given = _in_order(given, name, self.states[name], conditions)
            elif is_frame(given):
                given = _by_column(Frame(given), name, self.states[name])
            if isinstance(given, Mapping):
                rows = {
                    key if isinstance(key, tuple) else (key,): row for key, row in given.items()
                }
                if set(rows) != set(conditions):
                    raise ValueError(
                        f"the table of {name!r} must have the keys {valid_names(conditions)}"
                    )
                given = [rows[key] for key in conditions]
            table = as_floats(given, f"the table of {name!r}")
            if (
                table.shape not in (even.shape, (len(conditions), even.shape[-1]))
                or not (table >= 0).all()
            ):
                raise ValueError(
                    f"the table of {name!r} must hold probabilities in the shape {even.shape}: "
                    f"an axis for each parent, and then its own; found {table.shape}"
                )
            totals = table.reshape(len(conditions), -1).sum(axis=1)
            for k in np.flatnonzero(np.abs(totals - 1) > ROUNDING)[:1]:
                where = f" given {conditions[k]!r}" if conditions[k] else ""
                raise ValueError(
                    f"the probabilities of {name!r}{where} sum to {totals[k]:.6g}, not to 1"
                )
            flat.append(table.ravel())
        return self.normalized(np.concatenate(flat))

    def draw(self, n: int, random: "np.random.Generator") -> Ids:
        """Sample each variable after its parents."""
        checks.cells(checks.count(n, "n", 0) * len(self.states), "the samples")
        columns, tables = (
            np.zeros((len(self.states), n), np.int32),
            self.by_variable(self.probabilities),
        )
        for name in ancestors_first(self.parents):
            given, drawn = (
                tuple(columns[self.numbers[parent]] for parent in self.parents[name]),
                random.random(n),
            )
            totals = np.cumsum(tables[name], axis=-1)
            for bound in np.moveaxis(totals / totals[..., -1:], -1, 0)[:-1]:
                columns[self.numbers[name]] += bound[given] <= drawn
        return columns.T

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        factors, size = self.factors, len(self.factors.tables)
        expect(np.diff(factors.scope_starts).all(), "parents")
        expect(
            np.array_equal(
                factors.scopes[factors.scope_starts[1:] - 1], np.arange(len(factors.sizes))
            ),
            "parents",
        )
        ancestors_first(self.parents)
        for name in ("probabilities", "counts")[: 1 + (self.counts is not None)]:
            expect(
                np.isfinite(values := array_field(record, name, np.float64, size)).all()
                and values.min() >= 0,
                name,
            )
        expect(
            np.allclose(self.normalized(self.probabilities).probabilities, np.exp(factors.tables)),
            "tables",
        )
        return self


def _in_order(table: Any, name: Any, states: list[Any], conditions: list[Any]) -> Any:
    rows = [each[0] if len(each) == 1 else each for each in conditions]
    for axis, wanted in zip(range(table.ndim - 1, -1, -1), (states, rows), strict=False):
        labels = list(table.axes[axis])
        if len(labels) == len(wanted) and set(labels) == set(wanted):
            table = table.take([labels.index(each) for each in wanted], axis=axis)
        elif labels != list(range(len(labels))):
            raise ValueError(f"the table of {name!r} should have the labels {valid_names(wanted)}")
    return table


def _by_column(frame: Frame, name: Any, states: list[Any]) -> Floats:
    """Read a table from a frame with no index, whose columns' names can only be strings."""
    if are_positions(frame.names):
        return frame.floats(frame.names)
    if set(frame.names) != set(wanted := list(map(str, states))):
        raise ValueError(f"the table of {name!r} should have the columns {valid_names(wanted)}")
    return frame.floats(wanted)


def checked_parents(given: Any) -> Parents:
    """Take a dict of variables and lists of their parents."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"parents must be a dict of variables and their parents, found {given!r:.60}"
        )
    parents = {
        name: list(as_collection(own, f"parents of {name!r}")) for name, own in given.items()
    }
    for name, own in parents.items():
        if len(set(own)) < len(own):
            raise ValueError(f"a parent of {name!r} is listed twice")
    return parents


def ancestors_first(parents: Parents) -> list[Any]:
    """Order the variables."""
    try:
        return list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        raise ValueError(
            f"the parents form a cycle: {' -> '.join(map(repr, error.args[1])):.300}"
        ) from None
