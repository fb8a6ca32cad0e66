"""Three ways to learn some cells of a factor graph's tables from rows, which may hide variables."""

from typing import Any

import numpy as np

from loglin_core.models.networks.rows import Data, Learned
from loglin_core.solvers.objective import LogLinearObjective
from loglin_core.solvers.sampled import BATCH, BURN_IN, Sampled
from loglin_core.structures import sampling
from loglin_core.structures.factors import TooWideError
from loglin_core.structures.modes import evenly_drawn
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids

METHODS = ("auto", "exact", "pseudo", "pcd")
EXACT_WORK = 2**22  # the cells that "auto" lets one exact gradient go through
_ONE = np.ones(1)


def objective_of(cells: Learned, data: Data, model: Any) -> tuple[str, LogLinearObjective]:
    """Return the model's method, with "auto" resolved, and its objective."""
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


class _Counted(LogLinearObjective):
    def __init__(self, cells: Learned, data: Data, model: Any) -> None:
        super().__init__(len(cells.places), model.l1, model.l2, 0, model.n_threads)
        self._cells, self._data = cells, data
        self._counts = cells.factors.counts(*data, self.n_threads)[cells.places]

    def step_scales(self) -> Floats:
        return np.asarray((self._counts + 1e-3 * self._data.weights.sum() + 2 * self.l2) ** -0.25)


class Exact(_Counted):
    """The likelihood, by junction tree."""

    def __init__(self, cells: Learned, data: Data, model: Any) -> None:
        super().__init__(cells, data, model)
        whole, self._partial = data.split()
        self._whole = cells.factors.counts(*whole, self.n_threads)[cells.places]

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        factors, places, total = self._cells.at(w), self._cells.places, self._data.weights.sum()
        log_z, expected = factors.expected(factors.nothing[None], _ONE, 1)
        own_z, hidden = factors.expected(*self._partial, self.n_threads)
        if own_z.min(initial=0) == -np.inf:
            raise ValueError("the model's zeros make a row with hidden cells impossible")
        loss = total * log_z[0] - self._whole @ w - self._partial.weights @ own_z
        return float(loss), self._whole + hidden[places], total * expected[places]


class Local(LogLinearObjective):
    """An objective that only compares states with their near neighbours, so cannot weigh modes."""

    _cells: Learned
    _data: Data  # over all of the graph's variables


class Pseudo(_Counted, Local):
    """The product of each cell's probability given its neighbours, where those are all observed."""

    def __init__(self, cells: Learned, data: Data, model: Any) -> None:
        super().__init__(cells, data, model)
        if (data.rows < 0).any(axis=1).all():
            raise ValueError(
                "pseudo-likelihood needs some rows with nothing hidden; use method='pcd'"
            )

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        factors = self._cells.at(w)
        loss, gradient = factors.native.pseudo_likelihood(
            factors.tables, *self._data, self.n_threads
        )
        return loss, self._counts, self._counts + gradient[self._cells.places]


class Persistent(Sampled, Local):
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
            sampling.Chains(factors, factors.constants, BATCH, self._random, self.n_threads)
            for _ in range(2)
        )
        # A unit's field moves with all of its weights at once.
        self._rate = 0.1 / np.sqrt(len(factors.scopes) / len(factors.sizes))

    def _means(self, w: Floats, fresh: bool) -> tuple[Floats, Floats]:
        self._free.factors = self._held.factors = self._cells.at(w)
        if fresh:
            self._free.start(BURN_IN)
        else:
            self._restart_some()
            self._free.run(5)
        if not self._share:
            return self._whole, self._counted(self._free)
        batch = self._batch()
        self._held.states[:, 0] = self._filled[batch]
        self._held.run(BURN_IN if fresh else 3, clamped=self._partial.rows[batch] >= 0, fresh=fresh)
        self._filled[batch] = self._held.states[:, 0]
        return self._whole + self._share * self._counted(self._held), self._counted(self._free)

    def _restart_some(self) -> None:
        """Move the chains whose turn it is to rows of the data."""
        due, chains = self._due(), self._free
        rows = self._data.rows[evenly_drawn(self._data.weights / self._total, BATCH, self._random)]
        chains.states[due, 0] = np.where(rows >= 0, rows, chains.states[:, 0])[due]

    def _loss(self, w: Floats) -> float:
        factors = self._cells.at(w)

        def log_z(rows: Ids, n_chains: int) -> float:
            runs = sampling.log_weights(factors, rows, n_chains, self._random, self.n_threads, 5e7)
            return float(sampling.log_means(runs).mean())

        hidden = self._share and self._share * log_z(self._partial.rows[self._batch()], 2)
        return self._total * (log_z(factors.nothing[None], 32) - float(self._whole @ w) - hidden)

    def _counted(self, chains: sampling.Chains) -> Floats:
        counts = chains.factors.counts(
            chains.states[:, 0], np.full(BATCH, 1 / BATCH), self.n_threads
        )
        return counts[self._cells.places]
