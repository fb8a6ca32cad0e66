"""The Bayesian network."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, replace
from typing import Self

import numpy as np

from loglin_core.features.discrete import column_names
from loglin_core.formats import bif
from loglin_core.models.base import Summary
from loglin_core.models.checkpoint import watching
from loglin_core.models.networks import bayesian_training as training
from loglin_core.models.networks.bayesian_tables import BayesianTables, Parents, checked_parents
from loglin_core.models.networks.likelihood import WeightedRows
from loglin_core.models.networks.markov import MarkovNetwork, MarkovTables
from loglin_core.models.networks.network import (
    ByVariable,
    Network,
    States,
    checked_states,
    table_states,
)
from loglin_core.models.networks.structure_search import Edge, Search, Settings
from loglin_core.models.training import train_em
from loglin_core.sharding.inputs import shards_of
from loglin_core.sharding.shards import Part, Shards
from loglin_core.solvers.monitor import Callback, Monitor
from loglin_core.structures.estimates import Estimate
from loglin_core.structures.factor_graph import FactorGraph
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, as_floats
from loglin_core.support.estimator import estimator
from loglin_core.support.lines import Source, source_name, write_lines
from loglin_core.support.stored import Record
from loglin_core.support.types import Inputs, Label, Path, RandomState, SampleWeight


@estimator
class BayesianNetwork(Network[BayesianTables], kind="bayesian-network"):
    """A directed model of discrete variables, each with a table of probabilities given its parents.

    Parameters
    ----------
    parents : dict or "search", optional
        Each variable's list of parents. With "search", `fit` looks for the graph with the best
        score. Without either, it finds a Chow-Liu tree.
    states : dict, optional
        Variables' states. Others take those of their column, or 0, 1, ... along their table.
    tables : dict, optional
        A model that is ready for use. Each variable has an array with an axis for each parent and
        a last one for its states, or a dict from tuples of its parents' states to probabilities.
    alpha : float
        The pseudo-count of each cell.
    criterion : {"bic", "bdeu"}
        The score of the search, and of `structure_score`.
    equivalent_sample_size : float
        The weight of BDeu's prior.
    max_parents : int, optional
        The most that the search may give a variable.
    required, forbidden : list of (parent, child)
        Edges that the search must have, and must not. Forbidding one leaves its reverse allowed.
    max_iter, tol, n_init, warm_start, n_threads, random_state, verbose
        For EM, as in `HMM`. The search too begins `n_init` times, and with `warm_start` from the
        fitted graph.

    Examples
    --------
    >>> net = BayesianNetwork(
    ...     {"wet": ["rain"]}, tables={"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.2, 0.8]]}
    ... )
    >>> net.marginals({"wet": 1})["rain"].round(2)
    array([0.33, 0.67])
    """

    parents: ByVariable[Iterable[Label]] | str | None = None
    states: ByVariable[Iterable[Label] | int] | None = None
    tables: ByVariable[object] | None = None
    _: KW_ONLY
    alpha: float = 0.1
    criterion: str = "bic"
    equivalent_sample_size: float = 1.0
    max_parents: int | None = None
    required: Iterable[Edge] = ()
    forbidden: Iterable[Edge] = ()
    max_iter: int | None = None
    tol: float = 1e-5
    n_init: int = 1
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False

    @classmethod
    def from_bif(cls, path: Source, encoding: str = "utf-8-sig") -> Self:
        """Read a BIF file. Rounded probabilities are scaled to sum to 1.

        Parameters
        ----------
        path : path or binary file
        encoding : str

        Returns
        -------
        BayesianNetwork
        """
        parents, states, tables = bif.read(path, encoding)
        try:
            empty = BayesianTables.empty(checked_states(states), checked_parents(parents))
            return cls(parents, states).set_state(empty.with_tables(tables))
        except ValueError as error:
            raise ValueError(f"{source_name(path)}: {error}") from None

    def to_bif(self, path: Path) -> None:
        """Write a BIF file, from which names and states come back as strings."""
        state = self.state_
        write_lines(path, bif.text(state.parents, state.states, state.tables()))

    def fit(
        self,
        table: Inputs,
        y: object = None,
        sample_weight: SampleWeight = None,
        callback: Callback | None = None,
    ) -> Self:
        """Find any missing structure, and count the rows, or run EM if anything is hidden.

        `table` may be a Dask bag of rows.

        Parameters
        ----------
        table : table
        y
            Ignored; it is there for pipelines.
        sample_weight : array, optional
        callback : function, optional
            Gets each record of `history_`, and stops the search or EM by returning True.

        Returns
        -------
        self
        """
        alpha, given = checks.number(self.alpha, "alpha"), self._from_parameters()
        parts = shards_of(table, None, sample_weight, False)
        warm = (self._state or given) if checks.flag(self.warm_start, "warm_start") else None
        settings = Settings.of(self)
        if self._searches():
            return self._search(settings, parts, warm, alpha, callback)
        if settings.constrains:
            raise ValueError("max_parents, required and forbidden need parents='search'")
        parents = warm and self.parents is not None and checked_parents(self.parents)
        if warm and parents and any(old != parents.get(v, []) for v, old in warm.parents.items()):
            raise ValueError("warm_start cannot change the parents; set it to False")
        if (start := warm or given) is None:
            start, data = self._learn_structure(parts)
        else:
            tables = parts.map(training.read_table, list(start.states))
            if given is None:
                start = start.with_new_states(
                    training.all_values(tables), checked_states(self.states)
                )
            data = tables.map(training.numbered, start.states, start.factors if warm else None)
        steps = training.Steps(start, warm is not None, data, alpha, parts.threads(self.n_threads))
        if not steps.n_partial:
            state = steps.maximize()
            return self.set_state(state, Summary(steps.value(state), "counting", True, []))
        return self.set_state(*train_em(self, steps, callback))

    @property
    def parents_(self) -> Parents:
        """Each variable's parents."""
        return {name: list(parents) for name, parents in self.state_.parents.items()}

    @property
    def tables_(self) -> dict[Label, Floats]:
        """Each variable's probabilities, with an axis for each parent and a last for its states."""
        return self.state_.tables()

    @property
    def probabilities_(self) -> Mapping[tuple[Label, Label], float]:
        """The probabilities, keyed ``((variable, tuple of its parents' states), state)``."""
        return self.state_.named_probabilities

    @property
    def counts_(self) -> Mapping[tuple[Label, Label], float]:
        """The counts, expected where cells are hidden, keyed as `probabilities_` is."""
        return self.state_.named_counts

    def structure_score(self, table: Inputs, sample_weight: SampleWeight = None) -> float:
        """Return the `criterion` of this network's graph on complete rows. Higher is better.

        BIC is the highest log-likelihood that the graph allows, less half of log n for each free
        parameter. BDeu is the log marginal likelihood. Neither uses this network's probabilities.

        Parameters
        ----------
        table : table
        sample_weight : array, optional

        Returns
        -------
        float
        """
        rows = (state := self.state_).read(table)
        for i, v in np.argwhere(rows < 0)[:1]:
            name = list(state.states)[v]
            raise ValueError(f"item {i}: {name!r} is hidden, but a score needs complete rows")
        search = Search(Settings.of(self), state.states, checks.threads(self.n_threads))
        return search.score(state.parents, WeightedRows.of(rows, sample_weight))

    def intervene(self, settings: ByVariable[Label]) -> "BayesianNetwork":
        """Return a new network in which some variables are set from outside: Pearl's do().

        They lose their parents and have one certain state, so only their descendants change.

        Parameters
        ----------
        settings : dict
            Variables and their states.

        Returns
        -------
        BayesianNetwork
        """
        if len(numbered := (before := self.state_).evidence(settings)) < len(settings):
            raise ValueError(
                f"each variable must be set to one of its states, found {settings!r:.200}"
            )
        state = before.intervened(numbered)
        other = BayesianNetwork(n_threads=self.n_threads).set_state(state)
        return other.set_params(parents=other.parents_, states=other.states_)

    def to_loglinear(self) -> MarkovNetwork:
        """Return the `MarkovNetwork` whose factors are the log probabilities, so that its Z is 1.

        It has ``warm_start=True``, so `fit` goes on from there. Zero probabilities stay zero.

        Returns
        -------
        MarkovNetwork
        """
        state = self.state_
        tables = MarkovTables(state.states, replace(state.factors), given=True)
        return MarkovNetwork(warm_start=True, n_threads=self.n_threads).set_state(tables)

    def to_record(self) -> Record:
        parameters = (record := super().to_record())["parameters"]  # to hold lists and arrays
        if self.parents is not None and not self._searches():
            parameters["parents"] = checked_parents(self.parents)
        settings = Settings.of(self)
        parameters.update(required=tuple(settings.required), forbidden=tuple(settings.forbidden))
        if (given := self._from_parameters()) is not None:
            parameters["tables"] = given.tables()
        return record

    def _inference(self, graph: BayesianTables) -> FactorGraph:
        graph.factors.cache["log_z"] = Estimate(0.0)  # however wide the graph is
        return super()._inference(graph)

    def _sample(
        self, graph: BayesianTables, n: int, evidence: dict[int, int], seed: RandomState
    ) -> Ids:
        if evidence:
            return super()._sample(graph, n, evidence, seed)
        return graph.ancestral_samples(n, checks.generator(seed))

    def _from_parameters(self) -> BayesianTables | None:
        if (tables := self.tables) is None:
            return None
        if self._searches():
            raise ValueError("tables need given parents, not parents='search'")
        if not isinstance(tables, Mapping) or not tables:
            raise TypeError(f"tables must be a dict of variables and tables, found {tables!r:.60}")
        states = checked_states(self.states)
        for name, table in tables.items():
            if name not in states:
                row = next(iter(table.values()), ()) if isinstance(table, Mapping) else table
                size = np.atleast_1d(as_floats(row, f"the table of {name!r}")).shape[-1]
                states[name] = list(range(max(size, 1)))
        empty = BayesianTables.empty(states, checked_parents(self.parents or {}))
        return empty.with_tables(tables)

    def _searches(self) -> bool:
        if isinstance(self.parents, str) and self.parents != "search":
            raise TypeError(f"parents must be a dict or 'search', found {self.parents!r:.60}")
        return isinstance(self.parents, str)

    def _search(
        self,
        settings: Settings,
        parts: Shards[Part],
        warm: BayesianTables | None,
        alpha: float,
        callback: Callback | None,
    ) -> Self:
        """Fit the graph, and then its tables."""
        n_init, random = checks.count(self.n_init, "n_init"), checks.generator(self.random_state)
        if warm is None:
            tables, states = self._read(parts, {})
        else:
            tables = parts.map(training.read_table, list(warm.states))
            values = training.all_values(tables)
            states = warm.with_new_states(values, checked_states(self.states)).states
        training.refuse_identifiers(tables, states, checked_states(self.states), fewest=6)
        data, n_threads = tables.map(training.numbered, states, None), parts.threads(self.n_threads)
        search = Search(settings, states, checks.threads(self.n_threads))
        watcher = watching(callback, self, _itself)
        with Monitor(self.tol, None, watcher, self.verbose) as monitor:
            earlier = None if warm is None else warm.parents
            found = search.run(data, earlier, alpha, n_init, random, monitor)
        summary = Summary(-found.score, monitor.solver, found.is_exact or None, monitor.history)
        if found.tables is None:
            empty = BayesianTables.empty(states, found.parents)
            state = training.Steps(empty, False, data, alpha, n_threads).maximize()
            return self.set_state(state, summary)
        if monitor.stopped:
            return self.set_state(found.tables, summary)
        steps = training.Steps(found.tables, True, data, alpha, n_threads)
        state, last = train_em(self, steps, callback)
        return self.set_state(state, last._replace(history=monitor.history + last.history))

    def _learn_structure(self, parts: Shards[Part]) -> tuple[BayesianTables, Shards[WeightedRows]]:
        """Find the states, and any parents, that are not given. Also return the numbered rows."""
        parents = {} if self.parents is None else checked_parents(self.parents)
        tables, states = self._read(parts, parents)
        data = tables.map(training.numbered, states, None)
        if self.parents is None:
            training.refuse_identifiers(tables, states, checked_states(self.states), fewest=30)
            parents = training.chow_liu(states, data, parts.threads(self.n_threads))
        return BayesianTables.empty(states, parents), data

    def _read(self, parts: Shards[Part], parents: Parents) -> tuple[Shards[training.Table], States]:
        """Read the shards, and find the states that are not given."""
        known = checked_states(self.states)
        named = [name for child in parents for name in (child, *parents[child])]
        # An array's columns follow `states`, or else the keys of `parents`, if those are complete.
        variables = list(dict.fromkeys([*known, *named]))
        order = next((listed for listed in (known, parents) if len(listed) == len(variables)), None)
        tables = parts.map(training.read_table, column_names(order or variables), order is not None)
        return tables, table_states(training.all_values(tables), known, named)


def _itself(count: Callable[[], BayesianTables]) -> Callable[[], BayesianTables]:
    """Freeze a point of the search, which already is a function that builds its state."""
    return count
