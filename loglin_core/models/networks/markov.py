"""The Markov network."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.features.discrete import DiscreteTable, column_names
from loglin_core.formats import uai
from loglin_core.models.networks.graph_likelihoods import TrainableGraph, graph_likelihood
from loglin_core.models.networks.joint_model import JointModel
from loglin_core.models.networks.likelihood import RowLikelihood, WeightedRows
from loglin_core.models.networks.mode_balancing import minimize_and_balance
from loglin_core.models.networks.network import (
    ByVariable,
    NamedGraph,
    Network,
    States,
    checked_states,
    column_states,
    number_of,
    table_states,
)
from loglin_core.sharding.shards import Part
from loglin_core.solvers.monitor import Monitor, Result
from loglin_core.structures.factor_graph import checked_factors, factor_pairs
from loglin_core.structures.factors import MAX_STATES, Factors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, as_floats, is_sparse, log, read_only
from loglin_core.support.columns import as_collection
from loglin_core.support.estimator import estimator
from loglin_core.support.lines import Source, write_lines
from loglin_core.support.sparse import checked_sparse
from loglin_core.support.stored import Record
from loglin_core.support.types import Label, Path, RandomState, Sparse
from loglin_core.support.values import check_storable

Scope = tuple[Label, ...]


@dataclass(frozen=True, eq=False)
class MarkovTables(NamedGraph, kind="markov-tables"):
    """Each possible cell of each table is a weight."""

    method: str | None = None
    given: bool = False  # whether the factors were given, rather than made from edges

    @cached_property
    def trainable(self) -> TrainableGraph:
        """The cells that are weights."""
        return TrainableGraph(self.factors, np.flatnonzero(self.factors.tables > -np.inf))

    @property
    def weights(self) -> Floats:
        """Their scores."""
        return self.factors.tables[self.trainable.cells]

    def with_weights(self, weights: Floats) -> Self:
        """Return the same network with other scores."""
        return replace(self, factors=self.trainable.at(weights))

    def tables(self) -> Iterator[tuple[Scope, Floats]]:
        """Yield each factor's variables and table."""
        variables = list(self.states)
        for scope, table in self.factors.shaped(read_only(self.factors.tables)):
            yield tuple(variables[v] for v in scope), table

    def names(self) -> Iterator[tuple[Scope, Scope]]:
        """Yield (variables, their states) for each weight."""
        for scope, table in self.tables():
            cells = zip(product(*map(self.states.__getitem__, scope)), table.flat, strict=True)
            yield from ((scope, states) for states, score in cells if score > -np.inf)

    def with_weights_of(self, other: "MarkovTables") -> Self:
        """Take the scores of the cells that another network has too, and 0 for the rest."""
        old, new = ([frozenset(zip(*n, strict=True)) for n in net.names()] for net in (other, self))
        weights = dict(zip(old, other.weights, strict=True))
        return self.with_weights(np.array([weights.get(cell, 0.0) for cell in new]))


@estimator
class MarkovNetwork(
    Network[MarkovTables], JointModel[MarkovTables, Ids, RowLikelihood], kind="markov-network"
):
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

    edges: str | Iterable[Iterable[Label]] = "all"
    states: ByVariable[Iterable[Label] | int] | None = None
    factors: Iterable[tuple[object, ArrayLike]] | ByVariable[ArrayLike] | None = None
    _: KW_ONLY
    method: str = "auto"
    l1: float = 0.0
    l2: float | str = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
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
        states: States = {v: list(range(size)) for v, size in enumerate(sizes)}
        return cls(warm_start=True).set_state(MarkovTables(states, factors, given=True))

    @classmethod
    def from_ising(cls, fields: ArrayLike, couplings: "ArrayLike | Sparse") -> Self:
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
        J = (checked_sparse if is_sparse(couplings) else as_floats)(couplings, "couplings")
        if h.ndim != 1 or not len(h) or J.shape != 2 * h.shape:
            raise ValueError(f"expected the shapes (n,) and (n, n), found {h.shape} and {J.shape}")
        (matrix := csr_array(J).astype(np.float64)).sum_duplicates()
        if not (np.abs(np.append(h, matrix.data)) <= 1e100).all():
            raise ValueError("fields and couplings must be finite")
        if abs(matrix - matrix.T).max() > 1e-12 * abs(matrix).max() or matrix.diagonal().any():
            raise ValueError(
                "couplings must be symmetric, with a zero diagonal; for a triangle, pass J + J.T"
            )
        upper = triu(matrix, 1, format="coo")
        factors = Factors.ising(h, upper.row, upper.col, upper.data)
        states: States = {v: [-1, 1] for v in range(len(h))}
        return cls(warm_start=True).set_state(MarkovTables(states, factors, given=True))

    def to_uai(self, path: Path) -> None:
        """Write a UAI file, in which variables and states are their positions here."""
        factors = self.state_.factors
        write_lines(path, uai.text(factors.sizes.tolist(), factors.shaped(factors.tables)))

    @property
    def factors_(self) -> list[tuple[Scope, Floats]]:
        """Each factor's variables, and its table of log scores."""
        return list(self.state_.tables())

    @property
    def edges_(self) -> list[Scope]:
        """The factors of two or more variables whose tables are not all 0."""
        return [scope for scope, table in self.state_.tables() if len(scope) > 1 and table.any()]

    def to_record(self) -> Record:
        parameters = (record := super().to_record())["parameters"]  # to hold lists and arrays
        if not isinstance(self.edges, str | None):
            edges = as_collection(self.edges, "edges")
            parameters["edges"] = [e if isinstance(e, tuple | list) else tuple(e) for e in edges]
        if (given := self._from_parameters()) is not None:
            parameters["factors"] = list(given.tables())
        return record

    def _from_parameters(self) -> MarkovTables | None:
        for name in ("edges", "factors"):
            if isinstance(getattr(self, name), Iterator):  # which would be empty the next time
                setattr(self, name, list(getattr(self, name)))
        if self.factors is None:
            return None
        states, pairs = checked_states(self.states), list(factor_pairs(self.factors))
        scopes = [scope if isinstance(scope, tuple | list) else [scope] for scope, _ in pairs]
        tables = [table for _, table in pairs]
        for scope, table in zip(scopes, tables, strict=True) if self.states is None else ():
            for variable, size in zip(scope, table.shape, strict=False):
                states.setdefault(variable, list(range(size)))
        check_storable(states, "variable name")
        numbered = zip(_numbered(scopes, states), tables, strict=True)
        factors = checked_factors([*map(len, states.values())], numbered)
        return MarkovTables(states, factors, given=True)

    def _trains_from_given(self) -> bool:
        return True  # without `warm_start`, from its factors with scores of 0

    def _warm_state(self) -> MarkovTables | None:
        given = self._from_parameters()
        if checks.flag(self.warm_start, "warm_start"):
            return self._state or given
        if given is None and isinstance(self.edges, str):
            given = self._starting_state()
        return given and given.with_weights(np.zeros_like(given.weights))

    def _read(self, state: MarkovTables, X: object) -> Ids:
        return state.read(X)

    def _prepare(
        self, data: Part, earlier: MarkovTables | None, grow: bool
    ) -> tuple[MarkovTables, RowLikelihood]:
        state = earlier or self._from_parameters()
        if state and (state.given or not grow):
            rows = state.read(data.X)
        else:
            state, rows = self._build(data.X, state)
        if grow and (rows < 0).all(axis=0).any() and not state.weights.any():
            # At zero, the states of a variable that is never observed would stay alike for ever.
            noise = checks.generator(self.random_state).normal(0, 0.3, len(state.weights))
            state = state.with_weights(noise)
        weighted = WeightedRows.of(rows, data.sample_weight, state.factors)
        objective = graph_likelihood(state.trainable, weighted, self)
        return replace(state, method=objective.method), objective

    def _solve(
        self, state: MarkovTables, objective: RowLikelihood, monitor: Monitor
    ) -> tuple[MarkovTables, Result]:
        result, modes = minimize_and_balance(state.trainable, objective, state.weights, monitor)
        return replace(state, factors=replace(state.factors, modes=modes)), result

    def _build(self, X: object, earlier: MarkovTables | None) -> tuple[MarkovTables, Ids]:
        """Return the network of `edges` over a table's variables and states, and its rows."""
        known = checked_states(self.states)
        table = DiscreteTable(X, column_names(earlier.states if earlier else known))
        for name, listed in earlier.states.items() if earlier else ():
            known.setdefault(name, column_states(table, name, listed))
        sizes = [*map(len, (states := table_states(table, known)).values())]
        scopes: list[Sequence[int]] = [[v] for v in range(len(sizes))]
        if isinstance(self.edges, str):
            checks.choice(self.edges, "edges, unless a list,", ["all"])
            limit = int(MAX_STATES**0.5 / 4)
            checks.count(sum(sizes), 'with edges="all", the number of states', 1, limit)
            scopes += combinations(range(len(sizes)), 2)
        else:
            edges = {frozenset(edge): edge for edge in _numbered(self.edges, states)}
            scopes += [edge for edge in edges.values() if len(edge) > 1]
        state = MarkovTables(states, Factors.of_scopes(sizes, scopes))
        return state.with_weights_of(earlier) if earlier else state, table.rows(states)


def _numbered(scopes: object, states: States) -> Iterator[list[int]]:
    """Yield the numbers of the variables of each scope."""
    numbers = {name: k for k, name in enumerate(states)}
    for edge in as_collection(scopes, "edges"):
        names = list(as_collection(edge, "variables"))
        scope = [numbers[name] if name in numbers else number_of(name, states) for name in names]
        if len(set(scope)) < len(scope):
            raise ValueError(f"{tuple(names)!r:.100} names a variable twice")
        yield scope
