"""The conditional probability tables of a Bayesian network."""

import graphlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from types import MappingProxyType
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from loglin_core.features.discrete import DiscreteTable, valid_names
from loglin_core.features.schema import are_positions
from loglin_core.formats.tokens import ROUNDING
from loglin_core.models.networks.network import ByVariable, NamedGraph, States, column_states
from loglin_core.structures.factors import Factors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, as_floats, is_frame, read_only
from loglin_core.support.columns import Frame, as_collection
from loglin_core.support.stored import Record, array_field, expect
from loglin_core.support.types import Label

if TYPE_CHECKING:
    import pandas

Parents = dict[Label, list[Label]]
_Variable = TypeVar("_Variable", bound=Label)


@dataclass(frozen=True, eq=False)
class BayesianTables(NamedGraph, kind="bayesian-tables"):
    """Factor v is over the parents of variable v, and then v. Flat vectors follow its cells."""

    probabilities: Floats
    counts: Floats | None = None

    @classmethod
    def empty(cls, states: States, parents: Parents) -> Self:
        """Return a structure, which must have no cycle, with zeros in place of probabilities."""
        for name in (name for child in parents for name in (child, *parents[child])):
            if name not in states:
                raise ValueError(
                    f"there is no variable {name!r}; the variables are {valid_names(states)}"
                )
        topological_order(parents)
        numbers = {name: k for k, name in enumerate(states)}
        scopes = [[numbers[v] for v in (*parents.get(name, ()), name)] for name in states]
        factors = Factors.of_scopes([*map(len, states.values())], scopes)
        return cls(states, factors, factors.tables)

    @cached_property
    def parents(self) -> Parents:
        """Each variable's parents."""
        names, tables = list(self.states), self.factors.shaped(self.probabilities)
        return {names[child]: [names[v] for v in parents] for (*parents, child), _ in tables}

    def tables(self, values: Floats | None = None) -> dict[Label, Floats]:
        """Cut a flat vector, by default the probabilities, into each variable's table."""
        shaped = self.factors.shaped(read_only(self.probabilities) if values is None else values)
        return {name: table for name, (_, table) in zip(self.states, shaped, strict=True)}

    def conditions(self, name: Label) -> list[tuple[Label, ...]]:
        """Return the states of a variable's parents, for each row of its table."""
        return list(product(*(self.states[parent] for parent in self.parents[name])))

    @cached_property
    def named_probabilities(self) -> Mapping[tuple[Label, Label], float]:
        """The probabilities, keyed ((variable, its parents' states), state)."""
        return self._by_name(self.probabilities)

    @cached_property
    def named_counts(self) -> Mapping[tuple[Label, Label], float]:
        """The counts, keyed alike; 0 if the network was not trained."""
        return self._by_name(0 * self.probabilities if self.counts is None else self.counts)

    def _by_name(self, values: Floats) -> Mapping[tuple[Label, Label], float]:
        rows = ((name, condition) for name in self.states for condition in self.conditions(name))
        keys = ((row, state) for row in rows for state in self.states[row[0]])
        return MappingProxyType(dict(zip(keys, values.tolist(), strict=True)))

    def normalized(
        self, weights: Floats, counts: Floats | None = None, alpha: float = 0.0, n_threads: int = 1
    ) -> Self:
        """Return the tables in proportion to weights + alpha. A row with no weight is uniform."""
        p, logs = self.factors.native.normalize(weights, alpha, n_threads)
        return replace(self, factors=self.factors.with_tables(logs), probabilities=p, counts=counts)

    def with_new_states(self, data: DiscreteTable, fixed: Container[Label]) -> Self:
        """Add the states that are new in the data, to all variables but the fixed.

        A new state starts with a uniform share, and so does every state under a new condition.
        """
        states = {v: s if v in fixed else column_states(data, v, s) for v, s in self.states.items()}
        if states == self.states:
            return self
        empty = self.empty(states, self.parents)
        uniform = empty.normalized(empty.probabilities)
        tables = uniform.tables(flat := uniform.probabilities.copy())
        for name, old in self.tables().items():
            tables[name][tuple(map(slice, old.shape))] = old.shape[-1] / len(states[name]) * old
        return uniform.normalized(flat)

    def with_tables(self, tables: ByVariable[object]) -> Self:
        """Return the network with the user's tables."""
        for name in self.states.keys() ^ tables.keys():
            raise ValueError(
                f"{name!r} needs both a table and a place among {valid_names(self.states)}"
            )
        flat = [self._checked_table(v, tables[v], old.shape) for v, old in self.tables().items()]
        return self.normalized(np.concatenate(flat))

    def _checked_table(self, name: Label, given: object, shape: tuple[int, ...]) -> Floats:
        """Flatten one variable's array, dict of rows, series or data frame."""
        what, conditions = f"the table of {name!r}", self.conditions(name)
        if hasattr(given, "axes"):
            given = _sorted_by_labels(given, what, self.states[name], conditions)
        elif is_frame(given):  # with no index, and names of columns that can only be strings
            frame, columns = Frame(given), list(map(str, self.states[name]))
            if not are_positions(frame.names) and set(frame.names) != set(columns):
                raise ValueError(f"{what} should have the columns {valid_names(columns)}")
            given = frame.floats(frame.names if are_positions(frame.names) else columns)
        elif isinstance(given, Mapping):
            rows = {key if isinstance(key, tuple) else (key,): row for key, row in given.items()}
            if set(rows) != set(conditions):
                raise ValueError(f"{what} must have the keys {valid_names(conditions)}")
            given = [rows[key] for key in conditions]
        table = as_floats(given, what)
        if table.shape not in (shape, (len(conditions), shape[-1])) or not (table >= 0).all():
            raise ValueError(
                f"{what} must hold probabilities in the shape {shape}: an axis for each parent, "
                f"and a last one for its states; found {table.shape}"
            )
        totals = table.reshape(len(conditions), -1).sum(axis=1)
        for k in np.flatnonzero(np.abs(totals - 1) > ROUNDING)[:1]:
            row = f"{name!r} given {conditions[k]!r}" if conditions[k] else repr(name)
            raise ValueError(f"the probabilities of {row} sum to {totals[k]:.6g}, not to 1")
        return table.ravel()

    def intervened(self, fixed: Mapping[int, int]) -> Self:
        """Return the network in which some variables have no parents, and one certain state."""
        names, parents, tables = list(self.states), dict(self.parents), self.tables()
        for v, state in fixed.items():
            parents[names[v]] = []
            tables[names[v]] = 1.0 * (np.arange(self.factors.sizes[v]) == state)
        flat = np.concatenate([table.ravel() for table in tables.values()])
        return self.empty(self.states, parents).normalized(flat)

    def ancestral_samples(self, n: int, random: "np.random.Generator") -> Ids:
        """Sample each variable after its parents."""
        checks.cells(checks.count(n, "n", 0) * len(self.states), "the samples")
        columns, tables = np.zeros((len(self.states), n), np.int32), self.tables()
        for name in topological_order(self.parents):
            condition = tuple(columns[self.numbers[parent]] for parent in self.parents[name])
            totals, uniform = np.cumsum(tables[name], axis=-1), random.random(n)
            for bound in np.moveaxis(totals / totals[..., -1:], -1, 0)[:-1]:
                columns[self.numbers[name]] += bound[condition] <= uniform
        return columns.T

    @classmethod
    def from_record(cls, record: Record) -> Self:
        factors = (self := super().from_record(record)).factors
        expect(np.diff(factors.scope_starts).all(), "parents")
        children = factors.scopes[factors.scope_starts[1:] - 1]
        expect(np.array_equal(children, np.arange(len(factors.sizes))), "parents")
        topological_order(self.parents)
        for name in ("probabilities",) if self.counts is None else ("probabilities", "counts"):
            values = array_field(record, name, np.float64, len(factors.tables))
            expect(np.isfinite(values).all() and values.min() >= 0, name)
        normalized = self.normalized(self.probabilities).probabilities
        expect(np.allclose(normalized, np.exp(factors.tables)), "tables")
        return self


def _sorted_by_labels(
    table: "pandas.Series | pandas.DataFrame",
    what: str,
    states: list[Label],
    conditions: list[tuple[Label, ...]],
) -> object:
    """Put a Series or a DataFrame of pandas into the order that its labels state."""
    rows = [condition[0] if len(condition) == 1 else condition for condition in conditions]
    for axis, wanted in zip(reversed(range(table.ndim)), (states, rows), strict=False):
        labels = list(table.axes[axis])
        if len(labels) == len(wanted) and set(labels) == set(wanted):
            table = table.take([labels.index(label) for label in wanted], axis=axis)
        elif labels != list(range(len(labels))):
            raise ValueError(f"{what} should have the labels {valid_names(wanted)}")
    return table


def parameter_list(given: object, name: str) -> list[Label]:
    """List a parameter's items. Each `fit` and `save` reads them, so they must not run out."""
    if isinstance(given, Iterator):
        raise TypeError(f"{name} is an iterator, which can be read only once; put it in a list")
    return list(as_collection(given, name))


def checked_parents(given: object) -> Parents:
    """Check a dict of variables and lists of their parents."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"parents must be a dict of variables and their parents, found {given!r:.60}"
        )
    parents = {name: parameter_list(given[name], f"parents of {name!r}") for name in given}
    for name, listed in parents.items():
        if len(set(listed)) < len(listed):
            raise ValueError(f"a parent of {name!r} is listed twice")
    return parents


def topological_order(
    parents: Mapping[_Variable, list[_Variable]], what: str = "the parents"
) -> list[_Variable]:
    """Order the variables so that each follows its parents."""
    try:
        return list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(map(repr, error.args[1]))
        raise ValueError(f"{what} form a cycle: {cycle:.300}") from None
