"""The Markov network."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any, Self

import numpy as np

from loglin_core.features.discrete import DiscreteTable, column_names
from loglin_core.formats import model_file, uai
from loglin_core.models.networks.joint import JointTrained
from loglin_core.models.networks.network import (
    NamedGraph,
    Network,
    States,
    checked_states,
    column_states,
    number_of,
    states_from,
    with_plain_states,
)
from loglin_core.models.networks.objectives import objective_of
from loglin_core.models.networks.rows import Data, Learned
from loglin_core.solvers.objective import LogLinearObjective
from loglin_core.structures.factor_graph import factors_of
from loglin_core.structures.factors import MOST_STATES, Factors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, as_floats, is_sparse, log, read_only
from loglin_core.support.columns import as_collection
from loglin_core.support.estimator import estimator
from loglin_core.support.lines import Source, write_lines
from loglin_core.support.sparse import checked_sparse
from loglin_core.support.stored import Record
from loglin_core.support.values import check_storable


@dataclass(frozen=True, eq=False)
class MarkovTables(NamedGraph, kind="markov-tables"):
    """Each possible cell of each table is a weight."""

    method: str | None = None
    given: bool = False  # whether the factors were given, rather than made from edges

    @cached_property
    def learned(self) -> Learned:
        """The cells that are weights."""
        return Learned(self.factors, np.flatnonzero(self.factors.tables > -np.inf))

    @property
    def weights(self) -> Floats:
        """Their scores."""
        return self.factors.tables[self.learned.places]

    def with_weights(self, weights: Floats) -> Self:
        """Return the same network with other scores."""
        return replace(self, factors=self.learned.at(weights))

    def with_modes(self, modes: Ids | None) -> Self:
        """Return the same network, knowing a state in each of its modes."""
        return replace(self, factors=replace(self.factors, modes=modes))

    def tables(self) -> Iterator[tuple[tuple[Any, ...], Floats]]:
        """Yield each factor's variables and table."""
        variables = list(self.states)
        for scope, table in self.factors.shaped(read_only(self.factors.tables)):
            yield tuple(variables[v] for v in scope), table

    def names(self) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
        """Yield (variables, their states) for each weight."""
        for scope, table in self.tables():
            cells = zip(
                product(*(self.states[name] for name in scope)), table.ravel().tolist(), strict=True
            )
            yield from ((scope, states) for states, score in cells if score > -np.inf)


@estimator
class MarkovNetwork(Network, JointTrained[MarkovTables], kind="markov-network"):
    """An undirected model of discrete variables: a sum of tables of scores, normalised once.

    Parameters
    ----------
    edges : "all" or list of tuples of variables
        `fit` learns a table for each, and for each variable alone. A tuple may be of any length.
    states : dict, optional
        Variables' states. Others take those of their column, or 0, 1, ... along a factor's axis.
    factors : list of (variables, table of log scores), optional
        A model that is ready for use. `fit` then learns these tables instead, and keeps their -inf.
    method : {"auto", "exact", "pseudo", "pcd"}
        The exact likelihood, the pseudo-likelihood, or persistent contrastive divergence. "auto" is
        exact where that is cheap, and else "pseudo", or "pcd" if cells are hidden.
    l1, l2, solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose
        As for `CRF`. `l1` selects edges.

    Examples
    --------
    >>> net = MarkovNetwork(factors=[(("a", "b"), [[1, 0], [0, 1]])])
    >>> net.marginals({"a": 1})["b"].round(2)
    array([0.27, 0.73])
    """

    _state_type = MarkovTables

    edges: Any = "all"
    states: Any = None
    factors: Any = None
    _: KW_ONLY
    method: str = "auto"
    l1: float = 0.0
    l2: float = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: Any = 0
    verbose: bool = False

    @classmethod
    def from_uai(cls, path: Source, encoding: str = "utf-8-sig") -> Self:
        """Read a UAI file. Its variables and their states are 0, 1, and so on.

        Parameters
        ----------
        path : path or binary file
        encoding : str

        Returns
        -------
        MarkovNetwork
        """
        sizes, scopes, weights = uai.read(path, encoding)
        factors = Factors.of_scopes(sizes, scopes, log(weights))
        return cls._of({v: list(range(size)) for v, size in enumerate(sizes)}, factors)

    @classmethod
    def from_ising(cls, fields: Any, couplings: Any) -> Self:
        """Make the model with the score ``sum h[i] s[i] + sum over i < j of J[i, j] s[i] s[j]``.

        Its variables are 0, 1, and so on, and their states -1 and 1.

        Parameters
        ----------
        fields : array, shape (n,)
        couplings : sparse matrix or array, shape (n, n)
            Symmetric, with nothing on its diagonal.

        Returns
        -------
        MarkovNetwork
        """
        from scipy.sparse import csr_array, triu

        h = as_floats(fields, "fields")
        given = (checked_sparse if is_sparse(couplings) else as_floats)(couplings, "couplings")
        if h.ndim != 1 or not len(h) or given.shape != 2 * h.shape:
            raise ValueError(
                f"expected the shapes (n,) and (n, n), found {h.shape} and {given.shape}"
            )
        matrix = csr_array(given, dtype=float, copy=True)
        matrix.sum_duplicates()
        if not (np.abs(np.append(h, matrix.data)) <= 1e100).all():
            raise ValueError("fields and couplings must be finite")
        if abs(matrix - matrix.T).max() > 1e-12 * abs(matrix).max() or matrix.diagonal().any():
            raise ValueError(
                "couplings must be symmetric, with a zero diagonal; for a triangle, give J + J.T"
            )
        upper = triu(matrix, 1, format="coo")
        factors = Factors.of_pairs(
            np.outer(h, [-1, 1]), upper.row, upper.col, np.outer(upper.data, [1, -1, -1, 1])
        )
        return cls._of({v: [-1, 1] for v in range(len(h))}, factors)

    def to_uai(self, path: model_file.Path) -> None:
        """Write a UAI file, in which variables and states are their positions here."""
        factors = self.state_.factors
        write_lines(path, uai.parts(factors.sizes.tolist(), factors.shaped(factors.tables)))

    @property
    def factors_(self) -> list[tuple[tuple[Any, ...], Floats]]:
        """Each factor's variables, and its table of log scores."""
        return list(self.state_.tables())

    @property
    def edges_(self) -> list[tuple[Any, ...]]:
        """The factors of two or more variables whose tables are not all 0."""
        return [scope for scope, table in self.state_.tables() if len(scope) > 1 and table.any()]

    @classmethod
    def _of(cls, states: States, factors: Factors, n_threads: int | None = None) -> Self:
        return cls(warm_start=True, n_threads=n_threads).set_state(
            MarkovTables(states, factors, given=True), None
        )

    def to_record(self) -> Record:
        record = with_plain_states(super().to_record())
        parameters = record["parameters"]  # as lists and arrays, whatever held them
        if not isinstance(self.edges, str | None):
            edges = as_collection(self.edges, "edges")
            parameters["edges"] = [e if isinstance(e, tuple | list) else tuple(e) for e in edges]
        if (given := self._from_parameters()) is not None:
            parameters["factors"] = list(given.tables())
        return record

    def _graph(self) -> NamedGraph:
        return self.state_

    def _from_parameters(self) -> MarkovTables | None:
        for name in ("edges", "factors"):
            if isinstance(getattr(self, name), Iterator):  # which would be empty the next time
                setattr(self, name, list(getattr(self, name)))
        if self.factors is None:
            return None
        states, pairs = checked_states(self.states), []
        for k, pair in enumerate(
            self.factors.items() if isinstance(self.factors, Mapping) else self.factors
        ):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"factor {k} must be a pair (variables, table), found {pair!r:.60}")
            scope = pair[0] if isinstance(pair[0], tuple | list) else [pair[0]]
            pairs.append((scope, table := as_floats(pair[1], f"the table of factor {k}")))
            if self.states is None:
                states |= {
                    name: list(range(n))
                    for name, n in zip(scope, table.shape, strict=False)
                    if name not in states
                }
        checks.count(len(states), "the number of variables")
        check_storable(states, "variable name")
        numbered = zip(
            _numbered([scope for scope, _ in pairs], states),
            (table for _, table in pairs),
            strict=True,
        )
        return MarkovTables(states, factors_of([*map(len, states.values())], numbered), given=True)

    def _read(self, state: Any, X: Any) -> Ids:
        return DiscreteTable(X, list(state.states)).rows(state.states)

    def _trains_from_given(self) -> bool:
        return True  # without `warm_start`, from its factors with scores of 0

    def _earlier(self) -> MarkovTables | None:
        given = self._from_parameters()
        if checks.flag(self.warm_start, "warm_start"):
            return self._state or given
        if given is None and isinstance(self.edges, str):
            given = self._starting_state()
        return given and given.with_weights(np.zeros_like(given.weights))

    def _prepare(
        self, X: Any, sample_weight: Any, earlier: Any, grow: bool
    ) -> tuple[Any, LogLinearObjective]:
        state = earlier or self._from_parameters()
        if state and (state.given or not grow):
            rows = self._read(state, X)
        else:
            state, rows = self._grown(X, state)
        if grow and (rows < 0).all(axis=0).any() and not state.weights.any():
            # At zero, the states of a variable that is never observed would stay alike for ever.
            noise = checks.generator(self.random_state).normal(0, 0.3, len(state.weights))
            state = state.with_weights(noise)
        method, objective = objective_of(
            state.learned, Data.of(rows, sample_weight, state.factors), self
        )
        return replace(state, method=method), objective

    def _grown(self, X: Any, earlier: MarkovTables | None) -> tuple[MarkovTables, Ids]:
        known = checked_states(self.states)
        cells = DiscreteTable(X, column_names(earlier.states if earlier else known))
        for name, own in earlier.states.items() if earlier else ():
            known.setdefault(name, column_states(cells, name, own))
        states = states_from(cells, known)
        sizes = [len(own) for own in states.values()]
        if isinstance(self.edges, str):
            checks.choice(self.edges, "edges, unless a list,", ["all"])
            checks.count(
                sum(sizes), 'with edges="all", the number of states', 1, int(MOST_STATES**0.5 / 4)
            )
            edges: Any = combinations(range(len(sizes)), 2)
        else:
            edges = {
                frozenset(scope): scope for scope in _numbered(self.edges, states) if len(scope) > 1
            }.values()
        state = MarkovTables(
            states, Factors.of_scopes(sizes, [*([v] for v in range(len(sizes))), *edges])
        )
        if earlier is not None:
            before = {
                frozenset(zip(*name, strict=True)): w
                for name, w in zip(earlier.names(), earlier.weights, strict=True)
            }
            state = state.with_weights(
                np.array(
                    [before.get(frozenset(zip(*name, strict=True)), 0.0) for name in state.names()]
                )
            )
        return state, cells.rows(states)


def _numbered(scopes: Any, states: States) -> Iterator[list[int]]:
    numbers = {name: k for k, name in enumerate(states)}
    for edge in as_collection(scopes, "edges"):
        names = list(as_collection(edge, "variables"))
        scope = [numbers[name] if name in numbers else number_of(name, states) for name in names]
        if len(set(scope)) < len(scope):
            raise ValueError(f"{tuple(names)!r:.100} names a variable twice")
        yield scope
