"""Learning the edges of a Bayesian network by their score, and by structural EM."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np

from loglin_core._native import engine
from loglin_core.features.discrete import Numbering
from loglin_core.models.networks import bayesian_training as training
from loglin_core.models.networks.bayesian_tables import (
    BayesianTables,
    Parents,
    parameter_list,
    topological_order,
)
from loglin_core.models.networks.likelihood import WeightedRows
from loglin_core.models.networks.network import States, number_of
from loglin_core.sharding.shards import Shards
from loglin_core.solvers.monitor import Monitor
from loglin_core.structures.factors import MAX_STATES, Factors
from loglin_core.support import checks
from loglin_core.support.arrays import Flags
from loglin_core.support.types import Label
from loglin_core.support.values import to_python

Edge = tuple[Label, Label]  # a parent and its child
MAX_VARIABLES = 5000
MAX_CELLS = 2**22  # of one table that the search chooses
# The tables that the search chooses take at most half of a network's cells, and this is the rest.
MAX_REQUIRED_CELLS = MAX_STATES // 2
# Structural EM: its most rounds, the steps of EM in each, and the completions of the partial rows.
MAX_ROUNDS, EM_STEPS, COMPLETIONS, MAX_DRAWS = 20, 4, 2**16, 64


class Searchable(Protocol):
    """The parameters of a search."""

    criterion: str
    equivalent_sample_size: float
    max_parents: int | None
    required: Iterable[Edge]
    forbidden: Iterable[Edge]


@dataclass(frozen=True)
class Settings:
    """Those parameters, checked."""

    sample_size: float  # 0 for BIC
    max_parents: int
    required: list[Edge]
    forbidden: list[Edge]

    @classmethod
    def of(cls, model: Searchable) -> Self:
        """Check all that can be checked without the data."""
        is_bic = checks.choice(model.criterion, "criterion", ("bic", "bdeu")) == "bic"
        size = checks.number(model.equivalent_sample_size, "equivalent_sample_size", most=1e6)
        if size < 1e-6:
            raise ValueError(f"equivalent_sample_size must be at least 1e-06, found {size:g}")
        most = MAX_VARIABLES
        if model.max_parents is not None:
            most = min(checks.count(model.max_parents, "max_parents", 0), most)
        required, forbidden = (
            _edges(model.required, "required"),
            _edges(model.forbidden, "forbidden"),
        )
        parents: Parents = {}
        for parent, child in required:
            parents.setdefault(child, []).append(parent)
            if len(parents[child]) > most:
                raise ValueError(f"{child!r} has more required parents than max_parents={most}")
        topological_order(parents, "the required edges")
        return cls(0.0 if is_bic else size, most, required, forbidden)

    @property
    def constrains(self) -> bool:
        """Whether any graph is ruled out."""
        return bool(self.required or self.forbidden or self.max_parents < MAX_VARIABLES)


class Found(NamedTuple):
    """The outcome of a search."""

    parents: Parents
    score: float
    is_exact: bool
    tables: BayesianTables | None = None  # after structural EM, where EM should go on


class Search:
    """One search. A graph is a matrix of flags, with a row for each child."""

    def __init__(self, settings: Settings, states: States, n_threads: int) -> None:
        checks.count(len(states), "for a search, the variables", 1, MAX_VARIABLES)
        self._settings, self._states, self._threads = settings, states, n_threads
        self._variables = Factors.of_scopes([*map(len, states.values())], [])
        self._max_cells = min(MAX_CELLS, MAX_STATES // (2 * len(states)))
        self._required, self._forbidden = map(self._graph, (settings.required, settings.forbidden))
        names = list(states)
        for child, parent in np.argwhere(self._required & self._forbidden)[:1]:
            raise ValueError(f"{(names[parent], names[child])!r} is both required and forbidden")
        cells = self._cells(self._required)
        if sum(n for n in cells if n > self._max_cells) > MAX_REQUIRED_CELLS:
            largest = max(cells)
            size = f"{largest:,}" if largest < 10**18 else "over 10**18"
            raise ValueError(
                f"with its required parents, the table of {names[cells.index(largest)]!r} would "
                f"have {size} cells; the limit for all such tables together is "
                f"{MAX_REQUIRED_CELLS:,}, so require fewer"
            )

    def score(self, parents: Parents, data: WeightedRows) -> float:
        """Return the score of a graph on complete rows."""
        edges = ((parent, child) for child in parents for parent in parents[child])
        return self._native(data).score(self._graph(edges))

    def run(
        self,
        data: Shards[WeightedRows],
        earlier: Parents | None,
        alpha: float,
        n_init: int,
        random: "np.random.Generator",
        monitor: Monitor,
    ) -> Found:
        """Search from an earlier graph, if it obeys the settings, or from the required edges.

        Each point that the monitor gets is a function that counts a graph's tables.
        """
        graph, rows = self._first_graph(earlier), data.reduce(_joined, _itself)
        if not len(rows.partial.rows):
            native = self._native(rows)
            point = partial(self._counter, rows, alpha)
            score, graph = self._climb(native, graph, n_init, random, monitor, point)
            return Found(self._parents(graph), score, native.is_exact())
        # Friedman (1997), with expected counts from sampled completions of the partial rows. Every
        # round draws the same random numbers, so that the graph can settle.
        steps = self._steps(graph, data, alpha)
        tables, seed = steps.start(random, 0), checks.seed(random)
        for _ in range(MAX_ROUNDS):
            for _ in range(EM_STEPS):
                tables = steps.step(tables)[1]
            completed = self._completed(rows, tables, seed)
            native = self._native(completed)
            before = native.score(graph)
            score, graph = self._climb(native, graph, n_init, random)
            tables = self._counter(completed, alpha or 1e-3, graph)()
            monitor.record("structural em", -score, lambda now=tables: lambda: now)  # type: ignore[misc]
            if monitor.stopped or score - before <= monitor.tolerance(score):
                break
            steps = self._steps(graph, data, alpha)
        return Found(self._parents(graph), score, False, tables)

    def _climb(
        self,
        native: engine.StructureSearch,
        first: Flags,
        n_init: int,
        random: "np.random.Generator",
        monitor: Monitor | None = None,
        point: Callable[[Flags], object] = id,
    ) -> tuple[float, Flags]:
        for attempt in range(1 if native.is_exact() else n_init):
            native.start(self._required if attempt else first, checks.seed(random))
            goes_on = True
            while goes_on:
                goes_on = native.improve()
                if monitor is not None:
                    score, graph = native.best()
                    monitor.record("search", -score, partial(point, graph))
                    if monitor.stopped:
                        return score, graph
        return native.best()

    def _native(self, data: WeightedRows) -> engine.StructureSearch:
        if not self._settings.sample_size and len(data.rows) > 1 and data.total < 2:
            raise ValueError(
                f"BIC takes the sum of sample_weight as the number of rows, but it is "
                f"{data.total:.3g}; scale the weights so that their mean is 1"
            )
        return engine.StructureSearch(
            self._variables.native,
            data.rows,
            data.weights,
            self._settings.sample_size,
            self._settings.max_parents,
            self._max_cells,
            self._required,
            self._forbidden,
            self._threads,
        )

    def _graph(self, edges: Iterable[Edge]) -> Flags:
        graph, numbers = np.zeros((len(self._states),) * 2, bool), Numbering(self._states)
        for edge in edges:
            for name in (name for name in edge if numbers.get(name) is None):
                number_of(name, self._states)  # which refuses it
            graph[numbers.get(edge[1]), numbers.get(edge[0])] = True
        return graph

    def _parents(self, graph: Flags) -> Parents:
        names = list(self._states)
        return {v: [names[u] for u in np.flatnonzero(graph[k])] for k, v in enumerate(names)}

    def _cells(self, graph: Flags) -> list[int]:
        """Return the size of each variable's table, which may not fit in 64 bits."""
        sizes = self._variables.sizes
        return [math.prod(sizes[row].tolist(), start=int(sizes[v])) for v, row in enumerate(graph)]

    def _first_graph(self, earlier: Parents | None) -> Flags:
        if earlier is None:
            return self._required
        edges = ((parent, child) for child in earlier for parent in earlier[child])
        graph = self._graph(edges) & ~self._forbidden | self._required
        too_large = graph.sum(axis=1) > self._settings.max_parents
        too_large |= np.array([n > self._max_cells for n in self._cells(graph)])
        graph[too_large] = self._required[too_large]
        try:
            topological_order(self._parents(graph))
        except ValueError:
            return self._required
        return graph

    def _steps(self, graph: Flags, data: Shards[WeightedRows], alpha: float) -> training.Steps:
        empty = BayesianTables.empty(self._states, self._parents(graph))
        return training.Steps(empty, False, data, alpha, self._threads)

    def _counter(
        self, data: WeightedRows, alpha: float, graph: Flags
    ) -> Callable[[], BayesianTables]:
        return lambda: self._steps(graph, Shards(data), alpha).maximize()

    def _completed(self, data: WeightedRows, tables: BayesianTables, seed: int) -> WeightedRows:
        """Replace each partial row by several draws from its posterior, which share its weight."""
        some, others = data.partial, data.complete
        # A row that stands for many gets as many more draws, as far as the total allows.
        each = np.clip(COMPLETIONS / some.total, 2, MAX_DRAWS)
        each = min(each, max(COMPLETIONS, 2 * len(some.rows), 2**20) / some.total)
        n_draws = 2 ** np.rint(np.log2(np.maximum(each * some.weights, 2))).astype(np.int64)
        rows, weights = [others.rows], [others.weights]
        for n in np.unique(n_draws).tolist():
            chosen = n_draws == n
            draws = np.zeros((chosen.sum(), n, len(self._states)), np.int32)
            tables.factors.infer(some.rows[chosen], self._threads, draws=draws, seed=seed + n)
            rows.append(draws.reshape(-1, draws.shape[2]))
            weights.append(np.repeat(some.weights[chosen] / n, n))
        return WeightedRows.of(np.concatenate(rows), np.concatenate(weights))


def _edges(given: object, name: str) -> list[Edge]:
    if isinstance(given, Mapping):
        raise TypeError(f"{name} must be a list of pairs (parent, child), not a dict")
    edges = []
    for edge in () if given is None else parameter_list(given, name):
        if not isinstance(edge, tuple | list | np.ndarray) or len(edge) != 2:
            raise TypeError(f"{name} must be a list of pairs (parent, child), found {edge!r:.60}")
        edges.append((to_python(edge[0]), to_python(edge[1])))
    return list(dict.fromkeys(edges))


def _itself(data: WeightedRows) -> WeightedRows:
    return data


def _joined(first: WeightedRows, second: WeightedRows) -> WeightedRows:
    rows = np.concatenate([first.rows, second.rows])
    return WeightedRows.of(rows, np.append(first.weights, second.weights))
