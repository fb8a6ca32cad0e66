"""What Markov and Bayesian networks share: named variables over a factor graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from loglin_core.features.discrete import DiscreteTable, Numbering, valid_names
from loglin_core.features.labels import MOST_FRACTIONS, warn_of_lookalikes
from loglin_core.models.base import Fitted, Model
from loglin_core.models.networks.joint_model import mean_score
from loglin_core.models.networks.results import Marginals, Samples
from loglin_core.structures import factor_graph
from loglin_core.structures.estimates import Estimate
from loglin_core.structures.factor_graph import FactorGraph
from loglin_core.structures.factors import Factors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, as_floats, log
from loglin_core.support.columns import as_collection, is_missing
from loglin_core.support.stored import Record, StoredFields, expect, field
from loglin_core.support.types import Inputs, Label, RandomState
from loglin_core.support.values import check_storable, to_python

States = dict[Label, list[Label]]
Value = TypeVar("Value")
ByVariable: TypeAlias = Mapping[Any, Value]  # a user's dict, whose keys may be of any one type
Likelihoods = ByVariable[object] | None


@dataclass(frozen=True, eq=False)
class NamedGraph(StoredFields):
    """Each variable's states, in the order of the factors' variables."""

    states: States
    factors: Factors

    @cached_property
    def numbers(self) -> dict[Label, int]:
        """The number of each variable."""
        return {name: k for k, name in enumerate(self.states)}

    def number(self, name: Label) -> int:
        """Return a variable's number, by any equivalent form of its name."""
        return self.numbers[name] if name in self.numbers else number_of(name, self.states)

    def read(self, table: object) -> Ids:
        """Return a table's rows as state numbers."""
        return DiscreteTable(table, list(self.states)).rows(self.states)

    def evidence(self, evidence: ByVariable[Label] | None) -> dict[int, int]:
        """Turn evidence into numbers. None and NaN are no evidence."""
        numbered, all_states = {}, list(self.states.values())
        for name, state in factor_graph.evidence_dict(evidence).items():
            states = all_states[number := self.number(name)]
            if is_missing(state):
                continue
            k = states.index(state) if state in states else Numbering(states).get(state)
            if k is None:
                raise ValueError(
                    f"{name!r} has no state {state!r}; its states are {valid_names(states)}"
                )
            numbered[number] = k
        return numbered

    def weighed(self, likelihoods: ByVariable[object]) -> Factors:
        """Return the factors, with a table for the likelihood of each state of some variables."""
        scores, names = np.zeros(self.factors.state_starts[-1]), list(self.states)
        for name, given in likelihoods.items():
            v, what = self.number(name), f"the likelihoods of {name!r}"
            states = self.states[names[v]]
            values = as_floats(_in_order_of(states, given, what), what)
            if values.shape != (len(states),) or not ((values >= 0) & (values < np.inf)).all():
                raise ValueError(
                    f"{what} must be a finite number, not negative, for each of its states, "
                    f"{valid_names(states)}; found {given!r:.100}"
                )
            if not values.any():
                raise ValueError(f"{what} are all 0, which rules out every state")
            scores[self.factors.state_slices[v]] += log(values)
        return self.factors.with_unary_tables(scores)

    def samples(self, rows: Ids) -> Samples:
        """Return rows of state numbers as samples, which hold their own lists of states."""
        return Samples.of(self.named(rows), {v: states[:] for v, states in self.states.items()})

    def named(self, rows: Ids) -> np.ndarray:
        """Replace state numbers by the states."""
        return np.asarray(self._all_states[rows + self.factors.state_starts[:-1]])

    @cached_property
    def _all_states(self) -> np.ndarray:
        flat = [state for states in self.states.values() for state in states]
        is_numeric = set(map(type, flat)) in ({int}, {bool}, {float})
        return np.array(flat) if is_numeric else np.fromiter(flat, object)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        states, sizes = _stored_states(record["states"]), field(record, "factors", Factors).sizes
        expect([*map(len, states.values())] == sizes.tolist() != [], "states")
        record["states"] = states
        return cls(**record)


Graph = TypeVar("Graph", bound=NamedGraph)


class Network(Model[Graph]):
    """Inference over named variables. Evidence is a dict of variables and their states.

    Soft evidence, `likelihoods`, gives for each state of some variables the probability of what was
    observed, as a list or as a dict by state. It multiplies the distribution, as in Pearl's
    virtual evidence.

    A table is a data frame of pandas, polars or pyarrow, a dict of columns, a list of dicts, or
    rows in the order of `variables_`. Its None and NaN cells are hidden.
    """

    states: ByVariable[Iterable[Label] | int] | None
    _n_changes = 0  # to the parameters
    _built: tuple[int, Graph | None] = (-1, None)  # `_from_parameters`, after so many changes

    @property
    def variables_(self) -> list[Label]:
        """The variables, in the order of the columns of samples."""
        return list(self.state_.states)

    @property
    def states_(self) -> States:
        """Each variable's states, in the order of its marginals."""
        return {name: list(states) for name, states in self.state_.states.items()}

    def marginals(
        self,
        evidence: ByVariable[Label] | None = None,
        variables: Iterable[Label] | None = None,
        method: str = "auto",
        n_samples: int | None = None,
        random_state: RandomState = 0,
        tempering: bool | None = None,
        likelihoods: Likelihoods = None,
    ) -> Marginals:
        """Return each variable's distribution, given the evidence.

        Parameters
        ----------
        evidence : dict, optional
        variables : list, optional
            All by default, the observed ones too.
        method, n_samples, random_state, tempering
            As for `FactorGraph.marginals`.
        likelihoods : dict, optional
            Soft evidence.

        Returns
        -------
        dict of ndarray
            With the attributes ``method``, ``standard_error``, ``r_hat`` and
            ``effective_sample_size``. It prints its ``states``, and has ``to_pandas`` and
            ``to_polars``.
        """
        graph = self.state_
        wanted, states = graph.numbers, graph.states
        if variables is not None:
            wanted = {name: graph.number(name) for name in as_collection(variables, "variables")}
            all_states = list(states.values())
            states = {name: all_states[k] for name, k in wanted.items()}
        listed = self._given(graph, likelihoods).marginals(
            graph.evidence(evidence), method, n_samples, random_state, tempering
        )
        marginals = Marginals.of({name: listed[k] for name, k in wanted.items()}, states)
        return marginals.with_diagnostics(**vars(listed))

    def log_partition(
        self,
        evidence: ByVariable[Label] | None = None,
        method: str = "auto",
        n_samples: int | None = None,
        random_state: RandomState = 0,
        likelihoods: Likelihoods = None,
    ) -> Estimate:
        """Return log Z over the states that agree with the evidence; -inf if there are none.

        Parameters
        ----------
        evidence : dict, optional
        method, n_samples, random_state
            As for `FactorGraph.log_partition`.
        likelihoods : dict, optional
            Soft evidence.

        Returns
        -------
        float
            With the attributes ``method`` and ``standard_error``.
        """
        numbered = (graph := self.state_).evidence(evidence)
        inference = self._given(graph, likelihoods)
        return inference.log_partition(numbered, method, n_samples, random_state)

    def log_probability(self, table: Inputs) -> Floats:
        """Return the log probability of each row's observed cells.

        Where the graph is too wide, this is an estimate, as that of `log_partition` is.

        Parameters
        ----------
        table : table

        Returns
        -------
        ndarray
        """
        graph = self.state_
        return self._log_probability(graph, graph.read(table))

    def score(self, table: Inputs, y: None = None) -> float:
        """Return the mean of `log_probability`. `y` is for pipelines."""
        return mean_score(self.log_probability(table))

    def best(
        self, evidence: ByVariable[Label] | None = None, likelihoods: Likelihoods = None
    ) -> dict[Label, Label]:
        """Return the likeliest state of all variables together, as `FactorGraph.best` finds it."""
        graph = self.state_
        row = self._given(graph, likelihoods).best(graph.evidence(evidence))
        return dict(zip(graph.states, graph.named(row).tolist(), strict=True))

    def impute(self, table: Inputs) -> Any:
        """Fill each row's hidden cells with their likeliest states together.

        Parameters
        ----------
        table : table

        Returns
        -------
        A new table of the same kind, with a column for every variable.
        """
        graph, n_threads = self.state_, checks.threads(self.n_threads)
        cells = DiscreteTable(table, variables := list(graph.states))
        rows = factor_graph.best_completions(graph.factors, cells.rows(graph.states), n_threads)
        return cells.like_given(graph.named(rows), variables)

    def sample(
        self,
        n: int,
        evidence: ByVariable[Label] | None = None,
        random_state: RandomState = None,
        likelihoods: Likelihoods = None,
    ) -> Samples:
        """Draw rows, exactly if the graph allows, and else as `FactorGraph.sample` does.

        Parameters
        ----------
        n : int
        evidence : dict, optional
        random_state : int or numpy generator, optional
        likelihoods : dict, optional
            Soft evidence.

        Returns
        -------
        ndarray of states, shape (n, number of variables)
            It prints as a table, and has ``to_pandas`` and ``to_polars``.
        """
        numbered = (graph := self.state_).evidence(evidence)
        if factor_graph.evidence_dict(likelihoods, "likelihoods"):
            return graph.samples(self._given(graph, likelihoods).sample(n, random_state, numbered))
        return graph.samples(self._sample(graph, n, numbered, random_state))

    def gibbs(
        self,
        n_sweeps: int,
        n_chains: int = 1,
        evidence: ByVariable[Label] | None = None,
        random_state: RandomState = None,
        likelihoods: Likelihoods = None,
    ) -> Samples:
        """Run plain chains from random possible states, with no check of their mixing.

        Parameters
        ----------
        n_sweeps, n_chains : int
        evidence : dict, optional
        random_state : int or numpy generator, optional
        likelihoods : dict, optional
            Soft evidence.

        Returns
        -------
        ndarray of the last states, shape (n_chains, number of variables)
        """
        numbered = (graph := self.state_).evidence(evidence)
        inference = self._given(graph, likelihoods)
        return graph.samples(inference.gibbs(n_sweeps, n_chains, numbered, random_state))

    def check_state(self) -> None:
        """Refuse loaded parameters that `save` would not have written."""
        if self.states is not None:
            _stored_states(self.states)
        self.to_record()

    def to_record(self) -> Record:
        record = super().to_record()
        if self.states is not None:  # as lists, whatever held them
            record["parameters"]["states"] = checked_states(self.states)
        return record

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if not name.startswith("_"):
            self._n_changes += 1

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None or self._from_parameters() is not None

    def _from_parameters(self) -> Graph | None:
        """Return the graph that the parameters define without any training, if they do."""
        raise NotImplementedError

    def _require_fitted(self) -> Fitted[Graph]:
        if (fitted := self._fitted) is not None:
            return fitted
        if self._built[0] != (n_changes := self._n_changes):
            self._built = n_changes, self._from_parameters()
        graph = self._built[1]
        return super()._require_fitted() if graph is None else Fitted(graph, None, None)

    def _inference(self, graph: Graph) -> FactorGraph:
        return FactorGraph(graph.factors.sizes, graph.factors, self.n_threads)

    def _given(self, graph: Graph, likelihoods: Likelihoods) -> FactorGraph:
        if soft := factor_graph.evidence_dict(likelihoods, "likelihoods"):
            return FactorGraph(graph.factors.sizes, graph.weighed(soft), self.n_threads)
        return self._inference(graph)

    def _sample(self, graph: Graph, n: int, evidence: dict[int, int], seed: RandomState) -> Ids:
        return self._inference(graph).sample(n, seed, evidence)

    def _log_probability(self, state: Graph, rows: Ids) -> Floats:
        log_z, n_threads = self._inference(state).log_partition(), checks.threads(self.n_threads)
        return factor_graph.log_probabilities(state.factors, rows, log_z, n_threads)


def number_of(name: Label, states: States) -> int:
    """Return a variable's position, by any equivalent form of its name."""
    if (number := Numbering(states).get(name)) is None:
        raise ValueError(f"there is no variable {name!r}; the variables are {valid_names(states)}")
    return number


def _in_order_of(states: list[Label], given: object, what: str) -> object:
    """Put a dict or a Series by state into the order of the states. Anything else is in order."""
    if not hasattr(given, "items"):
        return given
    pairs, numbering = list(given.items()), Numbering(states)
    values = {numbering.get(state): value for state, value in pairs}
    if None not in values and len(values) == len(pairs) == len(states):
        return [values[k] for k in range(len(states))]
    if not isinstance(given, Mapping) and [key for key, _ in pairs] == list(range(len(pairs))):
        return given
    raise ValueError(f"{what} must name each of its states once: {valid_names(states)}")


def checked_states(given: object) -> States:
    """Check a dict of lists of states, in which a number n stands for 0 to n - 1."""
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"states must be a dict of variables and their states, found {given!r:.60}")
    checked: States = {}
    for name, listed in (given or {}).items():
        if isinstance(listed, int | np.integer):
            listed = range(min(listed, 2**27))
        checked[to_python(name)] = states = [*map(to_python, as_collection(listed, "states"))]
        if not states or len(set(states)) < len(states) or any(map(is_missing, states)):
            raise ValueError(
                f"the states of {name!r} must be different, and not None; found {states!r:.100}"
            )
        check_storable(states, "state")
    check_storable(checked, "variable name")
    return checked


def _stored_states(stored: object) -> States:
    """Check the states in a file, where a number may not stand for a list."""
    expect(isinstance(stored, dict) and {*map(type, stored.values())} <= {list}, "states")
    return checked_states(stored)


def column_states(table: DiscreteTable, name: Label, earlier: Sequence[Label] = ()) -> list[Label]:
    """Return a variable's earlier states and those that its column adds, refusing measurements."""
    states = table.states_of(name, earlier)
    check_storable(new := states[len(earlier) :], "state")
    fractions = [state for state in new if isinstance(state, float)]
    if len(fractions) > MOST_FRACTIONS and not table.is_declared(name):
        raise ValueError(
            f"{name!r} holds {len(fractions):,} different real numbers, such as {fractions[0]!r}, "
            "but a network's variables are discrete; put them in bins, as pandas.cut does, or "
            "list them in `states`"
        )
    if new:
        warn_of_lookalikes(states, "values", f"states of {name!r}")
    return states


def table_states(table: DiscreteTable, known: States, others: Iterable[Label] = ()) -> States:
    """Return the known states, and for any other variable those that its column holds."""
    if not table.n_rows or not table.names:
        raise ValueError("there is nothing to train on")
    check_storable(names := dict.fromkeys((*table.names, *known, *others)), "variable name")
    states = {name: known.get(name) or column_states(table, name) for name in names}
    for name in states:
        if not states[name]:
            raise ValueError(
                f"{name!r} is never observed, so drop it or list its `states`; "
                f"the columns are {valid_names(table.names)}"
            )
    return states
