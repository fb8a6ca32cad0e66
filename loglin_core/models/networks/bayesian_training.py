"""Learning a Bayesian network: its states, a tree for its structure, and the steps of EM."""

from itertools import zip_longest
from typing import Any

import numpy as np

from loglin_core.features.discrete import DiscreteTable
from loglin_core.models.networks.bayesian_tables import BayesianTables, Parents
from loglin_core.models.networks.network import States
from loglin_core.models.networks.rows import Data
from loglin_core.sharding.shards import Part, Shards
from loglin_core.solvers.em import Steps
from loglin_core.structures.factors import Factors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, starts_of

MOST_FOR_TREES = 10_000  # states of all variables together
Table = tuple[DiscreteTable, Any]  # with its sample weights


def read_table(part: Part, variables: list[Any] | None, is_ordered: bool = True) -> Table:
    """Read one shard. Columns without names need the variables to have a stated order."""
    cells = DiscreteTable(part.X, variables)
    if variables and not (is_ordered or cells.has_names):
        raise ValueError(
            "the table's columns have no names, and `parents` does not say which is which; give a "
            "DataFrame or a dict of columns, or list every variable in `states` or as a key of "
            "`parents`, in the order of the columns"
        )
    return cells, part.sample_weight


def distinct_cells(tables: Shards[Table]) -> DiscreteTable:
    """Return a table in which every value of every shard stands."""
    if not tables.remote:
        return tables.only[0]
    held = tables.sum(lambda table: {k: set(table[0].states_of(k)) for k in table[0].names})
    rows = zip_longest(*held.values())
    return DiscreteTable([dict(zip(held, row, strict=True)) for row in rows])


def numbered(table: Table, states: States, zeros: Factors | None) -> Data:
    """Return one shard's rows as state numbers."""
    return Data.of(table[0].rows(states), table[1], zeros)


def _pair_counts(data: Data, starts: Offsets) -> Floats:
    size = int(starts[-1])
    joint, step = np.zeros((size, size)), 2**22 // size
    for first in range(0, len(data.rows), step):
        rows = data.rows[first : first + step]
        ones = np.zeros((len(rows), size + 1))
        np.put_along_axis(ones, np.where(rows >= 0, rows + starts[:-1], size), 1, axis=1)
        joint += ones[:, :size].T @ (ones[:, :size] * data.weights[first : first + step, None])
    return joint


def chow_liu(states: States, data: Shards[Data]) -> Parents:
    """Give the tree with the most mutual information (Chow and Liu, 1968), from the first variable.

    Each pair's is measured on the rows that observe both.
    """
    starts = starts_of([*map(len, states.values())])
    checks.count(int(starts[-1]), "for a Chow-Liu tree, the number of states", 1, MOST_FOR_TREES)
    joint = data.sum(_pair_counts, starts)

    def folded(table: Floats, *axes: int) -> Floats:
        for axis in axes:
            table = np.add.reduceat(table, starts[:-1], axis=axis)
        return table

    def weighted_logs(table: Floats) -> Floats:
        return np.asarray(table * np.log(np.maximum(table, 1e-300)))

    totals, margins = folded(joint, 0, 1), folded(weighted_logs(folded(joint, 1)), 0)
    gains = folded(weighted_logs(joint), 0, 1) - margins - margins.T + weighted_logs(totals)
    information, names = gains / np.maximum(totals, 1e-300), list(states)
    parents: Parents = {names[0]: []}
    best, nearest, outside = (
        information[0].copy(),
        np.zeros(len(names), int),
        np.arange(len(names)) > 0,
    )
    while outside.any():  # Prim's algorithm
        v = int(np.where(outside, best, -np.inf).argmax())
        parents[names[v]], outside[v] = [names[nearest[v]]], False
        closer = information[v] > best
        best[closer], nearest[closer] = information[v, closer], v
    return parents


def _census(data: Data, factors: Factors, n_threads: int) -> tuple[Floats, Floats, int]:
    whole, partial = data.split()
    if len(partial.rows) and not factors.fits(partial.rows):
        raise ValueError(
            "the hidden cells of a row are too many, and too closely tied, for exact EM"
        )
    return factors.counts(*whole, n_threads), factors.counts(*data, n_threads), len(partial.rows)


def _expect(partial: Data, factors: Factors, n_threads: int) -> tuple[float, Floats]:
    log_z, counts = factors.expected(*partial, n_threads)
    return float(partial.weights @ log_z), counts


def _likelihood(partial: Data, factors: Factors, n_threads: int) -> float:
    return float(partial.weights @ factors.exact(partial.rows, n_threads))


class Completion(Steps[BayesianTables]):
    """The steps of EM over rows that may hide cells."""

    def __init__(
        self, first: BayesianTables, warm: bool, data: Shards[Data], alpha: float, n_threads: int
    ) -> None:
        self._first, self._warm, self._alpha, self._threads = first, warm, alpha, n_threads
        self._whole, self._seen, self.n_partial = data.sum(_census, first.factors, n_threads)
        self._partial = data.map(lambda rows: rows.split()[1])

    def start(self, random: "np.random.Generator", attempt: int) -> BayesianTables:
        if self._warm and not attempt:
            return self._first
        # Noise parts the states of a variable that is never observed.
        return self._first.normalized(
            self._seen * (not attempt) + random.uniform(0.2, 1, len(self._seen))
        )

    def counted(self, hidden: Floats | float = 0.0) -> BayesianTables:
        """Return the tables of the whole rows' counts, and any more."""
        return self._first.normalized(self._whole + hidden + self._alpha, self._whole + hidden)

    def step(self, tables: BayesianTables) -> tuple[float, BayesianTables]:
        log_z, hidden = self._partial.sum(_expect, tables.factors, self._threads)
        return self._objective(tables, log_z), self.counted(hidden)

    def value(self, tables: BayesianTables) -> float:
        return self._objective(
            tables, self._partial.sum(_likelihood, tables.factors, self._threads)
        )

    def _objective(self, tables: BayesianTables, log_z: float) -> float:
        counts = self._whole + self._alpha
        return -float(counts[counts > 0] @ tables.factors.tables[counts > 0] + log_z)
