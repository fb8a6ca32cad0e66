"""The objectives of an undirected graph: exact, pseudo-likelihood, and contrastive divergence."""

from typing import NamedTuple

import numpy as np

from loglin_core.models.networks.likelihood import (
    BATCH,
    BATCH_WEIGHTS,
    BURN_IN,
    EXACT_WORK,
    RowLikelihood,
    SampledLikelihood,
    Settings,
    WeightedRows,
)
from loglin_core.structures import gibbs
from loglin_core.structures.factors import Factors, TooWideError
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets


class TrainableGraph(NamedTuple):
    """A factor graph, and the cells of its tables that are weights."""

    factors: Factors
    cells: Offsets

    def at(self, w: Floats) -> Factors:
        """Return the graph with these weights."""
        tables = self.factors.tables.copy()
        tables[self.cells] = w
        return self.factors.with_tables(tables)

    def counts(self, rows: Ids, weights: Floats, n_threads: int) -> Floats:
        """Count the features that the rows observe."""
        return self.factors.counts(rows, weights, n_threads)[self.cells]


def graph_likelihood(
    graph: TrainableGraph, data: WeightedRows, settings: Settings
) -> RowLikelihood:
    """Return the objective of the model's method, with "auto" resolved."""
    method, factors, n_partial = settings.method, graph.factors, len(data.partial.rows)
    if checks.choice(method, "method", ("auto", "exact", "pseudo", "pcd")) == "auto":
        # With hidden cells the problem is not convex, and takes many times the iterations.
        is_cheap = (
            factors.fits(factors.all_hidden, EXACT_WORK / (8 if n_partial else 1))
            and n_partial * len(factors.scopes) <= EXACT_WORK / 8
            and factors.fits(data.partial.rows, EXACT_WORK / max(n_partial, 1))
        )
        method = "exact" if is_cheap else "pcd" if n_partial else "pseudo"
    elif method == "exact" and not factors.fits(factors.all_hidden):
        raise TooWideError
    elif method == "pseudo" and not len(data.complete.rows):
        raise ValueError("pseudo-likelihood needs some rows with nothing hidden; use method='pcd'")
    if method == "pcd":
        return PersistentDivergence(graph, data, settings)
    return (ExactLikelihood if method == "exact" else PseudoLikelihood)(graph, data, settings)


class PseudoLikelihood(RowLikelihood):
    """The product of each cell's probability given its neighbours, where those are all observed."""

    method = "pseudo"

    def __init__(self, graph: TrainableGraph, data: WeightedRows, settings: Settings) -> None:
        super().__init__(len(graph.cells), data, settings)
        self._graph, self._counts = graph, graph.counts(data.rows, data.weights, self.n_threads)
        # A row costs about a multiply-add for each weight, which limits the check of the optimum.
        # Counting more rows would only move "auto" to scipy's L-BFGS, which gains nothing here.
        self.traits = self.traits._replace(
            work=min(max(len(data.rows), 100), 900) * len(graph.cells)
        )

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        factors = self._graph.at(w)
        loss, gradient = factors.native.pseudo_likelihood(
            factors.tables, self.data.rows, self.data.weights, self.n_threads
        )
        return loss, self._counts, self._counts + gradient[self._graph.cells]

    def step_scales(self) -> Floats:
        return self._scales_from(self._counts)


class ExactLikelihood(RowLikelihood):
    """The likelihood, by junction tree."""

    def __init__(self, graph: TrainableGraph, data: WeightedRows, settings: Settings) -> None:
        super().__init__(len(graph.cells), data, settings)
        self._graph, complete = graph, data.complete
        self._counts = graph.counts(complete.rows, complete.weights, self.n_threads)

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        factors, cells, partial = self._graph.at(w), self._graph.cells, self.data.partial
        (log_z,), expected = factors.expected_counts(factors.all_hidden, np.ones(1), 1)
        row_log_z, hidden = factors.expected_counts(partial.rows, partial.weights, self.n_threads)
        if row_log_z.min(initial=0) == -np.inf:
            raise ValueError("the model's zeros make a row with hidden cells impossible")
        loss = self.data.total * log_z - self._counts @ w - partial.weights @ row_log_z
        return float(loss), self._counts + hidden[cells], self.data.total * expected[cells]

    def step_scales(self) -> Floats:
        data = self.data
        return self._scales_from(self._graph.counts(data.rows, data.weights, self.n_threads))


class PersistentDivergence(SampledLikelihood):
    """Persistent contrastive divergence (Tieleman, 2008). Rows keep their hidden cells too."""

    method = "pcd"

    def __init__(self, graph: TrainableGraph, data: WeightedRows, settings: Settings) -> None:
        super().__init__(len(graph.cells), data, settings)
        self._graph, factors, complete = graph, graph.factors, data.complete
        self._observed = graph.counts(complete.rows, complete.weights, self.n_threads) / data.total
        self._partial_share = data.partial.total / data.total
        self._filled = np.maximum(data.partial.rows, 0)
        sampler = gibbs.Sampler(factors, factors.no_evidence, self._random, self.n_threads)
        self._free, self._clamped = (gibbs.GibbsChains(sampler, BATCH) for _ in range(2))
        # A unit's field moves with all of its weights at once.
        self.learning_rate = 0.1 / np.sqrt(len(factors.scopes) / len(factors.sizes))

    def estimate_means(self, w: Floats, restart: bool) -> tuple[Floats, Floats]:
        data, free, clamped = self.data, self._free, self._clamped
        free.factors = clamped.factors = self._graph.at(w)
        if restart:
            free.start(BURN_IN)
        else:
            due, shares = self._restarting_chains(), data.weights / data.total
            rows = data.rows[gibbs.stratified_resample(shares, BATCH, self._random)]
            free.states[due] = np.where(rows >= 0, rows, free.states)[due]
            free.run(5)
        if not self._partial_share:
            return self._observed, self._means(free)
        batch = data.partial.batch(self._random)
        clamped.states[:] = self._filled[batch]
        clamped.run(BURN_IN if restart else 3, restart, clamped=data.partial.rows[batch] >= 0)
        self._filled[batch] = clamped.states
        return self._observed + self._partial_share * self._means(clamped), self._means(free)

    def estimate_loss(self, w: Floats) -> float:
        factors, partial, score = self._graph.at(w), self.data.partial, float(self._observed @ w)
        if self._partial_share:
            rows = partial.rows[partial.batch(self._random)]
            score += self._partial_share * self._rough_log_z(factors, rows, 2)
        return self.data.total * (self._rough_log_z(factors, factors.all_hidden, 32) - score)

    def _means(self, chains: gibbs.GibbsChains) -> Floats:
        return self._graph.counts(chains.states, BATCH_WEIGHTS, self.n_threads)
