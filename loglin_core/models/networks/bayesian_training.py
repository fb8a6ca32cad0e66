"""Learning a Bayesian network from shards of a table: a Chow-Liu tree, and the steps of EM."""

from itertools import zip_longest

import numpy as np

from loglin_core.features.discrete import DiscreteTable
from loglin_core.models.networks.bayesian_tables import BayesianTables, Parents
from loglin_core.models.networks.likelihood import WeightedRows
from loglin_core.models.networks.network import States
from loglin_core.sharding.shards import Part, Shards
from loglin_core.structures.factors import Factors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, SparseCounts
from loglin_core.support.types import Label

MAX_TREE_VARIABLES = 10_000
PAIRS_AT_ONCE = 2**23  # the counts of pairs of states that are held together
Table = tuple[DiscreteTable, object]  # with its sample weights
Pairs = list[tuple[Offsets, Floats]]  # for each of some variables, its pairs' keys and counts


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


def refuse_identifiers(tables: Shards[Table], states: States, stated: States, fewest: int) -> None:
    """Refuse a column with another value in nearly every row, unless its states are stated.

    Fewer than `fewest` such values may be chance.
    """
    least = max(fewest, tables.sum(lambda table: table[0].n_rows) // 2)
    suspects = [name for name in states if len(states[name]) >= least and name not in stated]
    if suspects and len(states) > 1:
        for name, counts in tables.sum(_state_counts, states, suspects).items():
            if (counts == 1).sum() >= max(least, 0.9 * counts.sum()):
                raise ValueError(
                    f"{name!r} has a different value in nearly every row, as an identifier does, "
                    "so it says nothing of other rows; leave the column out, or put it in bins"
                )


def _state_counts(table: Table, states: States, names: list[Label]) -> dict[Label, Floats]:
    columns = dict(zip(states, table[0].rows(states).T, strict=True))
    return {
        v: np.bincount(columns[v] + 1, None, len(states[v]) + 1)[1:].astype(float) for v in names
    }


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


def chow_liu(states: States, data: Shards[WeightedRows], n_threads: int) -> Parents:
    """Return the tree with the most mutual information (Chow and Liu, 1968).

    Its root is the first variable. A pair's information is measured on the rows that observe both.
    """
    n = checks.count(len(states), "for a Chow-Liu tree, the variables", 1, MAX_TREE_VARIABLES)
    graph, information = Factors.of_scopes([*map(len, states.values())], []), np.zeros((n, n))
    n_cells = data.sum(lambda shard: shard.rows.size)
    most_pairs = min(n_cells, int(graph.sizes.max()) * int(graph.state_starts[-1]))  # of a variable
    for first in range(0, n, step := max(PAIRS_AT_ONCE // most_pairs, 1)):
        pairs = data.reduce(_merged, _count_pairs, graph, first, min(first + step, n), n_threads)
        for u, counts in enumerate(pairs, first):
            information[u, u:] = information[u:, u] = graph.native.information(*counts)[u:]
    names, best, nearest = list(states), information[0].copy(), np.zeros(len(states), int)
    parents: Parents = {names[0]: []}
    outside = np.arange(len(names)) > 0
    while outside.any():  # Prim's algorithm
        v = int(np.where(outside, best, -np.inf).argmax())
        parents[names[v]], outside[v] = [names[nearest[v]]], False
        closer = information[v] > best
        best[closer], nearest[closer] = information[v, closer], v
    return parents


def _count_pairs(data: WeightedRows, graph: Factors, first: int, end: int, threads: int) -> Pairs:
    return graph.native.count_pairs(data.rows, data.weights, first, end, threads)


def _merged(first: Pairs, second: Pairs) -> Pairs:
    totals = (SparseCounts(*a) + SparseCounts(*b) for a, b in zip(first, second, strict=True))
    return [(total.keys, total.sums) for total in totals]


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
        self._data, self._seen = data, np.flatnonzero(self._complete > 0)

    def start(self, random: "np.random.Generator", attempt: int) -> BayesianTables:
        """Return the first tables. Noise breaks the symmetry of a variable that is never seen."""
        if self._warm and not attempt:
            return self._first
        noise = random.uniform(0.2, 1, len(self._observed))
        return self._first.normalized(noise if attempt else self._observed + noise)

    def maximize(self, expected: Floats | None = None) -> BayesianTables:
        """Return the tables of the complete rows' counts, and the expected counts of the others."""
        counts = self._complete if expected is None else self._complete + expected
        return self._first.normalized(counts, counts, self._alpha, self._threads)

    def step(self, tables: BayesianTables) -> tuple[float, BayesianTables]:
        """Return the objective of some tables, and the next tables."""
        log_likelihood, expected = self._data.sum(_expect, tables.factors, self._threads)
        return self._objective(tables, log_likelihood), self.maximize(expected)

    def value(self, tables: BayesianTables) -> float:
        """Return the objective alone."""
        return self._objective(tables, self._data.sum(_score, tables.factors, self._threads))

    def _objective(self, tables: BayesianTables, of_partial_rows: float) -> float:
        logs = tables.factors.tables
        log_prior = self._alpha * logs.sum() if self._alpha else 0.0
        return -float(self._complete[self._seen] @ logs[self._seen] + log_prior + of_partial_rows)


def _count(data: WeightedRows, factors: Factors, n_threads: int) -> tuple[Floats, Floats, int]:
    """Return the counts of the complete rows and of all, and the number of partial rows."""
    if len(data.partial.rows) and not factors.fits(data.partial.rows):
        raise ValueError(
            "the hidden cells of a row are too many, and too closely tied, for exact EM"
        )
    counts = complete = factors.counts(data.rows, data.weights, n_threads)
    if len(data.partial.rows):
        complete = factors.counts(data.complete.rows, data.complete.weights, n_threads)
    return complete, counts, len(data.partial.rows)


def _expect(data: WeightedRows, factors: Factors, n_threads: int) -> tuple[float, Floats]:
    log_z, counts = factors.expected_counts(data.partial.rows, data.partial.weights, n_threads)
    return float(data.partial.weights @ log_z), counts


def _score(data: WeightedRows, factors: Factors, n_threads: int) -> float:
    return float(data.partial.weights @ factors.infer(data.partial.rows, n_threads))
