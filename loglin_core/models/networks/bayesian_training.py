"""Learning a Bayesian network from shards of a table: a Chow-Liu tree, and the steps of EM."""

from itertools import zip_longest

import numpy as np

from loglin_core.features.discrete import DiscreteTable
from loglin_core.models.networks.bayesian_tables import BayesianTables, Parents
from loglin_core.models.networks.likelihood import WeightedRows
from loglin_core.models.networks.network import States
from loglin_core.sharding.shards import Part, Shards
from loglin_core.structures.factors import Factors, one_hot
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, starts_of
from loglin_core.support.types import Label

MAX_TREE_STATES = 10_000  # of all variables together
Table = tuple[DiscreteTable, object]  # with its sample weights


def read_table(part: Part, variables: list[Label] | None, is_ordered: bool = True) -> Table:
    """Read one shard. Columns without names need the variables to have a stated order."""
    table = DiscreteTable(part.X, variables)
    if variables and not (is_ordered or table.has_names):
        raise ValueError(
            "the table's columns have no names, and `parents` does not say which is which; pass a "
            "DataFrame or a dict of columns, or list every variable in `states` or as a key of "
            "`parents`, in the order of the columns"
        )
    return table, part.sample_weight


def all_values(tables: Shards[Table]) -> DiscreteTable:
    """Return a table that holds every value of every shard."""
    if not tables.remote:
        return tables.only[0]
    values = tables.sum(lambda table: {v: set(table[0].states_of(v)) for v in table[0].names})
    rows = zip_longest(*values.values())
    return DiscreteTable([dict(zip(values, row, strict=True)) for row in rows])


def numbered(table: Table, states: States, factors: Factors | None) -> WeightedRows:
    """Return one shard's rows as state numbers. The zeros of any factors must allow them."""
    return WeightedRows.of(table[0].rows(states), table[1], factors)


def chow_liu(states: States, data: Shards[WeightedRows]) -> Parents:
    """Return the tree with the most mutual information (Chow and Liu, 1968).

    Its root is the first variable. A pair's information is measured on the rows that observe both.
    """
    starts = starts_of([*map(len, states.values())])
    checks.count(int(starts[-1]), "for a Chow-Liu tree, the number of states", 1, MAX_TREE_STATES)
    joint = data.sum(_pair_counts, starts)

    def by_variable(table: Floats, *axes: int) -> Floats:
        for axis in axes:
            table = np.add.reduceat(table, starts[:-1], axis=axis)
        return table

    def x_log_x(table: Floats) -> Floats:
        return np.asarray(table * np.log(np.maximum(table, 1e-300)))

    totals, margins = by_variable(joint, 0, 1), by_variable(x_log_x(by_variable(joint, 1)), 0)
    information = by_variable(x_log_x(joint), 0, 1) - margins - margins.T + x_log_x(totals)
    information /= np.maximum(totals, 1e-300)
    names, best, nearest = list(states), information[0].copy(), np.zeros(len(states), int)
    parents: Parents = {names[0]: []}
    outside = np.arange(len(names)) > 0
    while outside.any():  # Prim's algorithm
        v = int(np.where(outside, best, -np.inf).argmax())
        parents[names[v]], outside[v] = [names[nearest[v]]], False
        closer = information[v] > best
        best[closer], nearest[closer] = information[v, closer], v
    return parents


def _pair_counts(data: WeightedRows, starts: Offsets) -> Floats:
    joint = np.zeros((starts[-1], starts[-1]))
    for block, indicators in one_hot(data.rows, starts):
        joint += indicators.T @ (indicators * data.weights[block, None])
    return joint


class Steps:
    """The steps of EM. Complete rows are counted once, and the others at every step."""

    def __init__(
        self,
        first: BayesianTables,
        warm: bool,
        data: Shards[WeightedRows],
        alpha: float,
        n_threads: int,
    ) -> None:
        self._first, self._warm, self._alpha, self._threads = first, warm, alpha, n_threads
        self._complete, self._observed, self.n_partial = data.sum(_count, first.factors, n_threads)
        self._data = data

    def start(self, random: "np.random.Generator", attempt: int) -> BayesianTables:
        """Return the first tables. Noise breaks the symmetry of a variable that is never seen."""
        if self._warm and not attempt:
            return self._first
        noise = random.uniform(0.2, 1, len(self._observed))
        return self._first.normalized(noise if attempt else self._observed + noise)

    def maximize(self, expected: Floats | float = 0.0) -> BayesianTables:
        """Return the tables of the complete rows' counts, and the expected counts of the others."""
        counts = self._complete + expected
        return self._first.normalized(counts + self._alpha, counts)

    def step(self, tables: BayesianTables) -> tuple[float, BayesianTables]:
        """Return the objective of some tables, and the next tables."""
        log_likelihood, expected = self._data.sum(_expect, tables.factors, self._threads)
        return self._objective(tables, log_likelihood), self.maximize(expected)

    def value(self, tables: BayesianTables) -> float:
        """Return the objective alone."""
        return self._objective(tables, self._data.sum(_score, tables.factors, self._threads))

    def _objective(self, tables: BayesianTables, of_partial_rows: float) -> float:
        counts = self._complete + self._alpha
        return -float(counts[counts > 0] @ tables.factors.tables[counts > 0] + of_partial_rows)


def _count(data: WeightedRows, factors: Factors, n_threads: int) -> tuple[Floats, Floats, int]:
    """Return the counts of the complete rows and of all, and the number of partial rows."""
    if len(data.partial.rows) and not factors.fits(data.partial.rows):
        raise ValueError(
            "the hidden cells of a row are too many, and too closely tied, for exact EM"
        )
    counts = [factors.counts(part.rows, part.weights, n_threads) for part in (data.complete, data)]
    return counts[0], counts[1], len(data.partial.rows)


def _expect(data: WeightedRows, factors: Factors, n_threads: int) -> tuple[float, Floats]:
    log_z, counts = factors.expected_counts(data.partial.rows, data.partial.weights, n_threads)
    return float(data.partial.weights @ log_z), counts


def _score(data: WeightedRows, factors: Factors, n_threads: int) -> float:
    return float(data.partial.weights @ factors.infer(data.partial.rows, n_threads))
