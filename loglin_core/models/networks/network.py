"""What Markov and Bayesian networks share: named variables over a factor graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from loglin_core.features.discrete import DiscreteTable, Numbering, valid_names
from loglin_core.features.labels import MOST_FRACTIONS, warn_of_lookalikes
from loglin_core.structures.estimates import Estimate, Marginals
from loglin_core.structures.factor_graph import FactorGraph, evidence_items
from loglin_core.structures.factors import Factors
from loglin_core.structures.sampling import IMPOSSIBLE
from loglin_core.support.arrays import Floats, Ids
from loglin_core.support.columns import as_collection, is_missing
from loglin_core.support.stored import Record, StoredFields, expect, field
from loglin_core.support.values import check_storable, to_python

States = dict[Any, list[Any]]


@dataclass(frozen=True, eq=False)
class NamedGraph(StoredFields):
    """Each variable's states, in the order of the factors' variables."""

    states: States
    factors: Factors

    @cached_property
    def numbers(self) -> dict[Any, int]:
        """The number of each variable."""
        return {name: k for k, name in enumerate(self.states)}

    def log_z(self, n_threads: int | None) -> Estimate:
        """Return the log partition, estimated if need be."""
        return FactorGraph._of(self.factors, n_threads).log_partition()

    @cached_property
    def _values(self) -> NDArray[Any]:
        flat = [state for own in self.states.values() for state in own]
        kinds = set(map(type, flat))
        return np.array(flat) if kinds in ({int}, {bool}, {float}) else np.fromiter(flat, object)

    def named(self, rows: Ids) -> NDArray[Any]:
        """Replace state numbers by the states."""
        return np.asarray(self._values[rows + self.factors.state_starts[:-1]])

    def number(self, name: Any) -> int:
        """Return a variable's number."""
        return self.numbers[name] if name in self.numbers else number_of(name, self.states)

    def evidence(self, given: Any) -> dict[int, int]:
        """Turn evidence into numbers. None and NaN are no evidence."""
        numbered, states = {}, list(self.states.values())
        for name, state in evidence_items(given):
            own = states[number := self.number(name)]
            if is_missing(state):
                continue
            found = own.index(state) if state in own else Numbering(own).get(state)
            if found is None:
                raise ValueError(
                    f"{name!r} has no state {state!r}; its states are {valid_names(own)}"
                )
            numbered[number] = found
        return numbered

    @classmethod
    def from_record(cls, record: Record) -> Self:
        states = _stored_states(record["states"])
        expect(
            [*map(len, states.values())] == field(record, "factors", Factors).sizes.tolist() != [],
            "states",
        )
        record["states"] = states
        return cls(**record)


def number_of(name: Any, states: States) -> int:
    """Return a variable's position, by any equivalent spelling of its name."""
    if (number := Numbering(states).get(name)) is None:
        raise ValueError(f"there is no variable {name!r}; the variables are {valid_names(states)}")
    return number


def checked_states(given: Any) -> States:
    """Take a dict of lists of states, in which a number n stands for 0 to n - 1."""
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"states must be a dict of variables and their states, found {given!r:.60}")
    states = {}
    for name, own in (given or {}).items():
        listed = (
            range(min(own, 2**27))
            if isinstance(own, int | np.integer)
            else as_collection(own, "states")
        )
        states[to_python(name)] = own = [to_python(state) for state in listed]
        if not own or len(set(own)) < len(own) or any(map(is_missing, own)):
            raise ValueError(
                f"the states of {name!r} must be different, and not None; found {own!r:.100}"
            )
        check_storable(own, "state")
    check_storable(states, "variable name")
    return states


def _stored_states(given: Any) -> States:
    """Take states from a file, where a number may not stand for a list."""
    lists = isinstance(given, dict) and all(isinstance(own, list) for own in given.values())
    expect(lists, "states")
    return checked_states(given)


def with_plain_states(record: Record) -> Record:
    """Return a network's record with its `states` parameter as lists, whatever held them."""
    if record["parameters"]["states"] is not None:
        record["parameters"]["states"] = checked_states(record["parameters"]["states"])
    return record


def column_states(cells: DiscreteTable, name: Any, earlier: Sequence[Any] = ()) -> list[Any]:
    """Return a variable's earlier states and those that its column adds, refusing measurements."""
    states = cells.states_of(name, earlier)
    check_storable(new := states[len(earlier) :], "state")
    fractions = [state for state in new if isinstance(state, float)]
    if len(fractions) > MOST_FRACTIONS and not cells.is_declared(name):
        raise ValueError(
            f"{name!r} holds {len(fractions):,} different real numbers, such as {fractions[0]!r}, "
            "but a network's variables are discrete; put them in bins, as pandas.cut does, or "
            "list them in `states`"
        )
    if new:
        warn_of_lookalikes(states, "values", f"states of {name!r}")
    return states


def states_from(cells: DiscreteTable, known: States, others: Iterable[Any] = ()) -> States:
    """Return the known states, and for any other variable those that its column holds."""
    if not cells.n_rows or not cells.names:
        raise ValueError("there is nothing to train on")
    check_storable(names := dict.fromkeys((*cells.names, *known, *others)), "variable name")
    states = {name: known.get(name) or column_states(cells, name) for name in names}
    for name, own in states.items():
        if not own:
            raise ValueError(
                f"{name!r} is never observed, so drop it or give its `states`; "
                f"the columns are {valid_names(cells.names)}"
            )
    return states


class Network:
    """A subclass gives its NamedGraph. Evidence is a dict of variables and their states.

    A table is a data frame of pandas, polars or pyarrow, a dict of columns, a list of dicts, or
    rows in the order of `variables_`. Its None and NaN cells are hidden.
    """

    n_threads: int | None

    @property
    def variables_(self) -> list[Any]:
        """The variables, in the order of the columns of samples."""
        return list(self._graph().states)

    @property
    def states_(self) -> States:
        """Each variable's states, in the order of its marginals."""
        return {name: list(own) for name, own in self._graph().states.items()}

    def marginals(
        self,
        evidence: Any = None,
        variables: Iterable[Any] | None = None,
        method: str = "auto",
        n_samples: int | None = None,
        random_state: Any = 0,
        tempering: bool | None = None,
    ) -> Marginals:
        """Give each variable's distribution, given the evidence.

        Parameters
        ----------
        evidence : dict, optional
        variables : list, optional
            All by default, the observed ones too.
        method, n_samples, random_state, tempering
            As for `FactorGraph.marginals`.

        Returns
        -------
        dict of ndarray
            With the attributes ``method``, ``standard_error``, ``r_hat`` and
            ``effective_sample_size``.
        """
        graph = self._graph()
        wanted = graph.numbers
        if variables is not None:
            wanted = {name: graph.number(name) for name in as_collection(variables, "variables")}
        found = self._inference().marginals(
            graph.evidence(evidence), method, n_samples, random_state, tempering
        )
        return Marginals(zip(wanted, map(found.__getitem__, wanted.values()), strict=True))._like(
            found
        )

    def log_partition(
        self,
        evidence: Any = None,
        method: str = "auto",
        n_samples: int | None = None,
        random_state: Any = 0,
    ) -> Estimate:
        """Return log Z over the states that agree with the evidence; -inf if there are none.

        Parameters
        ----------
        evidence : dict, optional
        method, n_samples, random_state
            As for `FactorGraph.log_partition`.

        Returns
        -------
        float
            With the attributes ``method`` and ``standard_error``.
        """
        graph = self._graph()
        if not (numbered := graph.evidence(evidence)) and (method, n_samples, random_state) == (
            "auto",
            None,
            0,
        ):
            return graph.log_z(self.n_threads)
        return self._inference().log_partition(numbered, method, n_samples, random_state)

    def log_probability(self, table: Any) -> Floats:
        """Return the log probability of each row's observed cells.

        Where the graph is too wide, this is an estimate, as that of `log_partition` is.

        Parameters
        ----------
        table : table

        Returns
        -------
        ndarray
        """
        graph = self._graph()
        return self._log_probability(
            graph, DiscreteTable(table, list(graph.states)).rows(graph.states)
        )

    def score(self, table: Any, y: None = None) -> float:
        """Return the mean of `log_probability`. `y` is for pipelines."""
        return mean_of(self.log_probability(table))

    def best(self, evidence: Any = None) -> dict[Any, Any]:
        """Return the likeliest state of all variables together, as `FactorGraph.best` finds it."""
        graph = self._graph()
        row = self._inference().best(graph.evidence(evidence))
        return dict(zip(graph.states, graph.named(row).tolist(), strict=True))

    def impute(self, table: Any) -> Any:
        """Fill each row's hidden cells with their likeliest states together.

        Parameters
        ----------
        table : table

        Returns
        -------
        A new table of the same kind, with a column for every variable.
        """
        graph = self._graph()
        cells = DiscreteTable(table, variables := list(graph.states))
        return cells.like_given(
            graph.named(self._inference()._completed(cells.rows(graph.states))), variables
        )

    def sample(self, n: int, evidence: Any = None, random_state: Any = None) -> NDArray[Any]:
        """Draw rows, exactly if the graph allows, and else as `FactorGraph.sample` does.

        Parameters
        ----------
        n : int
        evidence : dict, optional
        random_state : int or numpy generator, optional

        Returns
        -------
        ndarray of states, shape (n, number of variables)
        """
        graph = self._graph()
        return graph.named(self._draw(n, graph.evidence(evidence), random_state))

    def gibbs(
        self, n_sweeps: int, n_chains: int = 1, evidence: Any = None, random_state: Any = None
    ) -> NDArray[Any]:
        """Run plain chains from random possible states, with no check of their mixing.

        Parameters
        ----------
        n_sweeps, n_chains : int
        evidence : dict, optional
        random_state : int or numpy generator, optional

        Returns
        -------
        ndarray of the last states, shape (n_chains, number of variables)
        """
        graph = self._graph()
        return graph.named(
            self._inference().gibbs(n_sweeps, n_chains, graph.evidence(evidence), random_state)
        )

    def check_state(self) -> None:
        """Refuse a loaded state whose variables do not match its tables."""
        if (states := vars(self)["states"]) is not None:
            _stored_states(states)

    def _graph(self) -> NamedGraph:
        raise NotImplementedError

    def _inference(self) -> FactorGraph:
        return FactorGraph._of(self._graph().factors, self.n_threads)

    def _draw(self, n: int, evidence: dict[int, int], random_state: Any) -> Ids:
        return self._inference().sample(n, random_state, evidence)

    def _log_probability(self, state: Any, rows: Ids) -> Floats:
        if (log_z := float(state.log_z(self.n_threads))) == -np.inf:
            raise ValueError(IMPOSSIBLE)
        return FactorGraph._of(state.factors, self.n_threads)._log_weights(rows) - log_z


def mean_of(log_probabilities: Floats) -> float:
    """Return the mean of at least one."""
    if not len(log_probabilities):
        raise ValueError("there is nothing to score")
    return float(log_probabilities.mean())
