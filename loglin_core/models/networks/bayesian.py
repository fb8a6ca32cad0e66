"""The Bayesian network."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from loglin_core.features.discrete import column_names
from loglin_core.formats import bif, model_file
from loglin_core.models.base import Model, Summary
from loglin_core.models.checkpoint import watching
from loglin_core.models.networks.bayesian_tables import (
    BayesianTables,
    Parents,
    checked_parents,
)
from loglin_core.models.networks.bayesian_training import (
    Completion,
    chow_liu,
    distinct_cells,
    numbered,
    read_table,
)
from loglin_core.models.networks.markov import MarkovNetwork
from loglin_core.models.networks.network import (
    NamedGraph,
    Network,
    checked_states,
    states_from,
    with_plain_states,
)
from loglin_core.models.networks.rows import Data
from loglin_core.sharding.inputs import shards_of
from loglin_core.sharding.shards import Part, Shards
from loglin_core.solvers.em import em
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, as_floats, read_only
from loglin_core.support.estimator import estimator
from loglin_core.support.lines import Source, source_name, write_lines
from loglin_core.support.stored import Record


@estimator
class BayesianNetwork(Network, Model[BayesianTables], kind="bayesian-network"):
    """A directed model of discrete variables, each with a table of probabilities given its parents.

    Parameters
    ----------
    parents : dict, optional
        Each variable's list of parents. Without it, `fit` finds a Chow-Liu tree.
    states : dict, optional
        Variables' states. Others take those of their column, or 0, 1, ... along their table.
    tables : dict, optional
        A model that is ready for use. Each variable has an array with an axis for each parent and
        then its own, or a dict from tuples of its parents' states to its probabilities.
    alpha : float
        The pseudo-count of each cell.
    max_iter, tol, n_init, warm_start, n_threads, random_state, verbose
        For EM, as in `HMM`.

    Examples
    --------
    >>> net = BayesianNetwork(
    ...     {"wet": ["rain"]}, tables={"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.2, 0.8]]}
    ... )
    >>> net.marginals({"wet": 1})["rain"].round(2)
    array([0.33, 0.67])
    """

    _state_type = BayesianTables

    parents: Any = None
    states: Any = None
    tables: Any = None
    _: KW_ONLY
    alpha: float = 0.1
    max_iter: int | None = None
    tol: float = 1e-5
    n_init: int = 1
    warm_start: bool = False
    n_threads: int | None = None
    random_state: Any = 0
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
            return cls(parents, states).set_state(
                BayesianTables.uniform(states, parents).with_given(tables), None
            )
        except ValueError as error:
            raise ValueError(f"{source_name(path)}: {error}") from None

    def to_bif(self, path: model_file.Path) -> None:
        """Write a BIF file, from which names and states come back as strings."""
        write_lines(path, bif.parts(self.state_.parents, self.state_.states, self.tables_))

    def fit(
        self, table: Any, y: Any = None, sample_weight: Any = None, callback: Callback | None = None
    ) -> Self:
        """Count the rows, and run EM if cells are hidden or a variable has no column.

        `table` may be a Dask bag of rows.

        Parameters
        ----------
        table : table
        y
            Ignored; it is there for pipelines.
        sample_weight : array, optional
        callback : function, optional
            Gets each record of `history_`, and stops EM by returning True.

        Returns
        -------
        self
        """
        alpha, parts = (
            checks.number(self.alpha, "alpha"),
            shards_of(table, None, sample_weight, False),
        )
        given = self._from_parameters()
        warm = (self._state or given) if checks.flag(self.warm_start, "warm_start") else None
        wanted = warm and self.parents is not None and checked_parents(self.parents)
        if warm and wanted and any(own != wanted.get(k, []) for k, own in warm.parents.items()):
            raise ValueError("warm_start cannot change the parents; set it to False")
        if (first := warm or given) is not None:
            cells = parts.map(read_table, list(first.states))
            if warm and given is None:
                first = warm = warm.grown(distinct_cells(cells), checked_states(self.states))
            data = cells.map(numbered, first.states, warm.factors if warm else None)
        else:
            first, data = self._structure(parts)
        steps = Completion(first, warm is not None, data, alpha, parts.threads(self.n_threads))
        if not steps.n_partial:
            return self.set_state(
                tables := steps.counted(), Summary(steps.value(tables), "counting", True, [])
            )
        callback = watching(callback, self, lambda tables: lambda: tables)
        tables, value, converged, history = em(
            steps,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            random_state=self.random_state,
            verbose=self.verbose,
            callback=callback,
        )
        return self.set_state(tables, Summary(value, "em", converged, history))

    @property
    def parents_(self) -> Parents:
        """Each variable's parents."""
        return {name: list(own) for name, own in self.state_.parents.items()}

    @property
    def tables_(self) -> dict[Any, Floats]:
        """Each variable's probabilities, with an axis for each parent and then its own."""
        return self.state_.by_variable(read_only(self.state_.probabilities))

    @property
    def probabilities_(self) -> Mapping[tuple[Any, Any], float]:
        """The probabilities, keyed ``((variable, tuple of its parents' states), state)``."""
        return self.state_.named_probabilities

    @property
    def counts_(self) -> Mapping[tuple[Any, Any], float]:
        """The counts, expected where cells are hidden, keyed as `probabilities_` is."""
        return self.state_.named_counts

    def to_loglinear(self) -> MarkovNetwork:
        """Return the `MarkovNetwork` whose factors are the log probabilities, so that its Z is 1.

        It has ``warm_start=True``, so `fit` goes on from there. Zero probabilities stay zero.

        Returns
        -------
        MarkovNetwork
        """
        return MarkovNetwork._of(self.state_.states, self.state_.factors, self.n_threads)

    def to_record(self) -> Record:
        record = with_plain_states(super().to_record())
        parameters = record["parameters"]  # as lists and arrays, whatever held them
        if self.parents is not None:
            parameters["parents"] = checked_parents(self.parents)
        if (given := self._from_parameters()) is not None:
            parameters["tables"] = given.by_variable(given.probabilities)
        return record

    def _graph(self) -> NamedGraph:
        return self.state_

    def _draw(self, n: int, evidence: dict[int, int], random_state: Any) -> Ids:
        if evidence:
            return super()._draw(n, evidence, random_state)
        return self.state_.draw(n, checks.generator(random_state))

    def _from_parameters(self) -> BayesianTables | None:
        if self.tables is None:
            return None
        if not isinstance(self.tables, Mapping) or not self.tables:
            raise TypeError(
                f"tables must be a dict of variables and tables, found {self.tables!r:.60}"
            )
        states = checked_states(self.states)
        for name, table in self.tables.items():
            row = next(iter(table.values()), ()) if isinstance(table, Mapping) else table
            if name not in states:
                states[name] = list(
                    range(max(np.atleast_1d(as_floats(row, f"the table of {name!r}")).shape[-1], 1))
                )
        return BayesianTables.uniform(states, checked_parents(self.parents or {})).with_given(
            self.tables
        )

    def _structure(self, parts: Shards[Part]) -> tuple[BayesianTables, Shards[Data]]:
        known = checked_states(self.states)
        parents = None if self.parents is None else checked_parents(self.parents)
        named = [each for child, own in (parents or {}).items() for each in (child, *own)]
        # An array's columns follow `states`, or else the keys of `parents`, if those are complete.
        order = list(dict.fromkeys([*known, *named]))
        listed = next((each for each in (known, parents or {}) if len(each) == len(order)), None)
        cells = parts.map(read_table, column_names(listed or order), listed is not None)
        states = states_from(distinct_cells(cells), known, named)
        data = cells.map(numbered, states, None)
        return BayesianTables.uniform(
            states, chow_liu(states, data) if parents is None else parents
        ), data
