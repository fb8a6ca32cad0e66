"""Three ways to learn some cells of a factor graph's tables from rows, which may hide variables."""

from typing import Any, NamedTuple

import numpy as np

from loglin_core.solvers.sampled import BATCH, BURN_IN, Moments, Sampled
from loglin_core.structures import sampling
from loglin_core.structures.factors import Factors, TooWideError, distinct_rows
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, sums_by

METHODS = ("auto", "exact", "pseudo", "pcd")
EXACT_WORK = 2**22  # the cells that "auto" lets one exact gradient go through
_ONE = np.ones(1)


class Data(NamedTuple):
    """Distinct rows with their weights."""

    rows: Ids
    weights: Floats

    @classmethod
    def of(cls, rows: Ids, sample_weight: Any, factors: Factors | None = None) -> "Data":
        """Merge equal rows, and refuse one that a zero of the factors rules out."""
        if not len(rows):
            raise ValueError("there is nothing to train on")
        weights = checks.sample_weights(sample_weight, len(rows))
        if factors is not None and (factors.tables == -np.inf).any():
            for i in np.flatnonzero((factors.scores(rows, 1) == -np.inf) & (weights > 0))[:1]:
                raise ValueError(f"item {i}: the model's zeros make this row impossible")
        distinct, places = distinct_rows(rows[weights > 0])
        return cls(distinct, sums_by(places, weights[weights > 0]))

    def split(self) -> tuple["Data", "Data"]:
        """Give the whole rows, and those that hide something."""
        whole = (self.rows >= 0).all(axis=1)
        return Data(self.rows[whole], self.weights[whole]), Data(
            self.rows[~whole], self.weights[~whole]
        )


class Learned(NamedTuple):
    """A graph, and the cells of its tables that are weights."""

    factors: Factors
    places: Offsets

    def at(self, w: Floats) -> Factors:
        """Give the graph with these weights."""
        tables = self.factors.tables.copy()
        tables[self.places] = w
        return self.factors.with_tables(tables)


def objective_of(cells: Learned, data: Data, model: Any) -> tuple[str, Moments]:
    """Give the model's method, with "auto" resolved, and its objective."""
    method, factors, partial = (
        checks.choice(model.method, "method", METHODS),
        cells.factors,
        data.split()[1],
    )
    if method == "auto":
        # With hidden cells the problem is not convex, and takes many times the iterations.
        n = len(partial.rows)
        cheap = factors.fits(factors.nothing[None], EXACT_WORK / (8 if n else 1))
        cheap = cheap and n * len(factors.scopes) <= EXACT_WORK / 8
        cheap = cheap and factors.fits(partial.rows, EXACT_WORK / max(n, 1))
        method = "exact" if cheap else "pcd" if len(partial.rows) else "pseudo"
    elif method == "exact" and not factors.fits(factors.nothing[None]):
        raise TooWideError
    kinds = {"exact": Exact, "pseudo": Pseudo, "pcd": Persistent}
    return method, kinds[method](cells, data, model)


def misfit(factors: Factors, data: Data, objective: Moments, w: Floats) -> float:
    """Give the largest gap between the frequencies of a state in the data and under the model.

    What sampling or the penalties could explain is taken off.
    """
    p, effective = sampling.weighted_marginals(
        factors, np.random.default_rng(0), objective.n_threads
    )
    rows, columns = np.nonzero(data.rows >= 0)
    counts = sums_by(
        factors.state_starts[columns] + data.rows[rows, columns], data.weights[rows], len(p)
    )
    totals = np.repeat(np.add.reduceat(counts, factors.state_starts[:-1]), factors.sizes)
    pull = objective.l1 + 2 * objective.l2 * np.abs(w).max(initial=0)
    # Cells that are hidden may have had any state.
    gaps = np.maximum(
        counts - p * data.weights.sum(), (p - 1) * data.weights.sum() + totals - counts
    )
    return float((gaps.max() - pull) / data.weights.sum() - 1 / effective**0.5 / 2)


class _Counted(Moments):
    def __init__(self, cells: Learned, data: Data, model: Any) -> None:
        super().__init__(len(cells.places), model.l1, model.l2, 0, model.n_threads)
        self._cells, self._data = cells, data
        self._counts = cells.factors.counts(*data, self.n_threads)[cells.places]

    def _scales(self) -> Floats:
        return np.asarray((self._counts + 1e-3 * self._data.weights.sum() + 2 * self.l2) ** -0.25)


class Exact(_Counted):
    """The likelihood, by junction tree."""

    def __init__(self, cells: Learned, data: Data, model: Any) -> None:
        super().__init__(cells, data, model)
        whole, self._partial = data.split()
        self._whole = cells.factors.counts(*whole, self.n_threads)[cells.places]

    def _moments(self, w: Floats) -> tuple[float, Floats, Floats]:
        factors, places, total = self._cells.at(w), self._cells.places, self._data.weights.sum()
        log_z, expected = factors.expected(factors.nothing[None], _ONE, 1)
        own_z, hidden = factors.expected(*self._partial, self.n_threads)
        if own_z.min(initial=0) == -np.inf:
            raise ValueError("the model's zeros make a row with hidden cells impossible")
        loss = total * log_z[0] - self._whole @ w - self._partial.weights @ own_z
        return float(loss), self._whole + hidden[places], total * expected[places]


class Pseudo(_Counted):
    """The product of each cell's probability given its neighbours, where those are all observed."""

    def __init__(self, cells: Learned, data: Data, model: Any) -> None:
        super().__init__(cells, data, model)
        if (data.rows < 0).any(axis=1).all():
            raise ValueError(
                "pseudo-likelihood needs some rows with nothing hidden; use method='pcd'"
            )

    def _moments(self, w: Floats) -> tuple[float, Floats, Floats]:
        factors = self._cells.at(w)
        loss, gradient = factors.native.pseudo_likelihood(
            factors.tables, *self._data, self.n_threads
        )
        return loss, self._counts, self._counts + gradient[self._cells.places]

    def _misfit(self, w: Floats) -> float:
        return misfit(self._cells.at(w), self._data, self, w)


class Persistent(Sampled):
    """Persistent contrastive divergence (Tieleman, 2008). Rows keep their hidden cells too."""

    def __init__(self, cells: Learned, data: Data, model: Any) -> None:
        whole, self._partial = data.split()
        super().__init__(len(cells.places), data.weights, model)
        self._cells, self._data, factors = cells, data, cells.factors
        self._whole = factors.counts(*whole, self.n_threads)[cells.places] / self._total
        self._share = float(self._partial.weights.sum()) / self._total
        self._bounds = np.cumsum(self._partial.weights)[:-1] / max(
            self._share * self._total, 1e-300
        )
        self._filled = np.maximum(self._partial.rows, 0)
        self._free, self._held = (
            sampling.Chains(factors, factors.nothing, BATCH, self._random, self.n_threads)
            for _ in range(2)
        )
        # A unit's field moves with all of its weights at once.
        self._rate = 0.1 / np.sqrt(len(factors.scopes) / len(factors.sizes))

    def _means(self, w: Floats, fresh: bool) -> tuple[Floats, Floats]:
        self._free.factors = self._held.factors = self._cells.at(w)
        self._free.start(BURN_IN) if fresh else self._free.run(5)
        if not self._share:
            return self._whole, self._counted(self._free)
        batch = self._batch()
        self._held.states[:, 0] = self._filled[batch]
        self._held.run(BURN_IN if fresh else 3, clamped=self._partial.rows[batch] >= 0, fresh=fresh)
        self._filled[batch] = self._held.states[:, 0]
        return self._whole + self._share * self._counted(self._held), self._counted(self._free)

    def _loss(self, w: Floats) -> float:
        factors = self._cells.at(w)

        def log_z(rows: Ids, n_chains: int) -> float:
            runs = sampling.log_weights(factors, rows, n_chains, self._random, self.n_threads, 5e7)
            return float(sampling.log_means(runs).mean())

        hidden = self._share and self._share * log_z(self._partial.rows[self._batch()], 2)
        return self._total * (log_z(factors.nothing[None], 32) - float(self._whole @ w) - hidden)

    def _misfit(self, w: Floats) -> float:
        return misfit(self._cells.at(w), self._data, self, w)

    def _counted(self, chains: sampling.Chains) -> Floats:
        counts = chains.factors.counts(
            chains.states[:, 0], np.full(BATCH, 1 / BATCH), self.n_threads
        )
        return counts[self._cells.places]
