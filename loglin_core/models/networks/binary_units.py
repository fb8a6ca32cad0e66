"""What Boltzmann machines, Hopfield networks, RBMs and sigmoid belief nets share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from loglin_core.features.discrete import DiscreteTable
from loglin_core.features.schema import are_positions, warn_of_ignored_names
from loglin_core.models.networks.graph_likelihoods import TrainableGraph
from loglin_core.models.networks.joint_model import JointModel
from loglin_core.models.networks.likelihood import RowLikelihood, WeightedRows
from loglin_core.models.networks.mode_balancing import minimize_and_balance
from loglin_core.sharding.shards import Part
from loglin_core.solvers.monitor import Monitor, Result
from loglin_core.structures.estimates import Estimate
from loglin_core.structures.factor_graph import FactorGraph, log_probabilities
from loglin_core.structures.factors import Factors, check_modes
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, is_frame, read_only
from loglin_core.support.columns import Frame
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.support.types import Label, RandomState
from loglin_core.support.values import check_storable

MAX_UNITS = 5000


@dataclass(frozen=True, eq=False)
class Units(StoredFields, kind="binary-units"):
    """Units that are 0 or 1. The weights are a bias for each, and then a coupling for each edge.

    The hidden layers come first, from the top down. An edge leads to a later unit: to every one if
    the wiring is "full"; to those of the next layer if "restricted"; and if "directed", to those
    and among the visible units. "spins" is "full" with units that count as -1 and 1.
    """

    variables: list[Label]  # the names of the visible units
    layers: list[int]
    wiring: str
    weights: Floats
    method: str | None = None
    modes: Ids | None = None  # as in `Factors`

    @classmethod
    def initial(
        cls, variables: list[Label], layers: list[int], wiring: str, random_state: RandomState
    ) -> Self:
        """Return weights of 0, with noise on the hidden units' edges to break their symmetry."""
        checks.count(len(variables) + sum(layers), "the number of units", 1, MAX_UNITS)
        first = (self := cls(variables, layers, wiring, np.empty(0))).edges[0]
        noise = 0.1 * checks.generator(random_state).normal(size=len(first))
        return self.with_weights(np.append(np.zeros(self.size), noise * (first < self.n_hidden)))

    @property
    def n_hidden(self) -> int:
        """The number of hidden units."""
        return sum(self.layers)

    @property
    def size(self) -> int:
        """The number of units."""
        return self.n_hidden + len(self.variables)

    @cached_property
    def edges(self) -> tuple[Offsets, Offsets]:
        """The two ends of each edge."""
        sizes = [*self.layers, len(self.variables)]
        depth = np.repeat(np.arange(len(sizes), dtype=np.int16), sizes)
        joined: Flags = (depth[:, None] + 1 == depth) | (self.wiring in ("full", "spins"))
        joined[self.n_hidden :] = self.wiring != "restricted"
        first, second = np.nonzero(np.triu(joined, 1))
        return first, second

    @cached_property
    def trainable(self) -> TrainableGraph:
        """The undirected graph, whose weights are the cells in which all units are 1."""
        zeros = Factors.ising(np.zeros(self.size), *self.edges, np.zeros(len(self.edges[0])))
        return TrainableGraph(replace(zeros, modes=self.modes), zeros.table_starts[1:] - 1)

    @cached_property
    def factors(self) -> Factors:
        """The undirected graph with these weights."""
        if self.wiring == "spins":
            return Factors.ising(self.weights[: self.size], *self.edges, self.weights[self.size :])
        return self.trainable.at(self.weights)

    def matrix(self, weights: Floats) -> Floats:
        """Lay weights out from unit to later unit, with the biases as one more row."""
        table = np.zeros((self.size + 1, self.size))
        table[self.edges], table[-1] = weights[self.size :], weights[: self.size]
        return table

    def with_weights(self, weights: Floats) -> Self:
        """Return the same units with other weights."""
        return replace(self, weights=weights)

    def names(self) -> list[Label]:
        """Return ("bias", unit) and ("coupling", unit, unit). Hidden units are ("hidden", k)."""
        units = [*(("hidden", k) for k in range(self.n_hidden)), *self.variables]
        pairs = zip(*(end.tolist() for end in self.edges), strict=True)
        couplings = (("coupling", units[a], units[b]) for a, b in pairs)
        return [*(("bias", unit) for unit in units), *couplings]

    def padded(self, visible: Ids) -> Ids:
        """Put the hidden units, as -1, before each row."""
        return np.pad(visible, ((0, 0), (self.n_hidden, 0)), constant_values=-1)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(**record)
        for size in field(record, "layers", list):
            checks.count(size, "a layer")
        expect(0 < len(set(field(record, "variables", list))) == len(self.variables), "variables")
        expect(self.wiring in ("full", "spins", "restricted", "directed"), "wiring")
        expect(self.size <= MAX_UNITS, "units")
        weights = array_field(record, "weights", np.float64, self.size + len(self.edges[0]))
        expect((np.abs(weights) <= 1e150).all(), "weights")
        check_modes(record, np.full(self.size, 2))
        return self


class BinaryModel(JointModel[Units, Ids, RowLikelihood]):
    """A model of rows of 0 and 1: an array, a sparse matrix, lists, or a data frame.

    A frame's columns go by name. Other rows, and those that a model returns, follow `variables_`.
    A subclass states its wiring, its hidden layers and its likelihood. Inference here is that of
    an undirected graph.
    """

    _wiring: ClassVar[str]
    _allows_missing: ClassVar[bool] = False

    @property
    def variables_(self) -> list[Label]:
        """The names of the visible units: the columns of training, or else 0, 1, and so on."""
        return list(self.state_.variables)

    @property
    def biases_(self) -> Floats:
        """A bias for each unit: the hidden ones first, from the top down, and then the visible."""
        state = self.state_
        return read_only(state.weights[: state.size])

    @property
    def couplings_(self) -> Floats:
        """The weights between units, in that order: symmetric, or from parent to child."""
        upper = (state := self.state_).matrix(state.weights)[:-1]
        return upper if self._wiring == "directed" else upper + upper.T

    def log_partition(
        self, method: str = "auto", n_samples: int | None = None, random_state: RandomState = 0
    ) -> Estimate:
        """Return log Z, with its ``method`` and ``standard_error``, as `FactorGraph` does."""
        return self._inference(self.state_).log_partition(None, method, n_samples, random_state)

    def sample(self, n: int, random_state: RandomState = None) -> Ids:
        """Draw n rows of the visible units, as `FactorGraph.sample` does."""
        state = self.state_
        return self._inference(state).sample(n, random_state)[:, state.n_hidden :]

    def check_state(self) -> None:
        expect(self.state_.wiring == self._wiring, "kind")

    def _layers(self) -> list[int]:
        raise NotImplementedError

    def _likelihood(self, state: Units, data: WeightedRows) -> RowLikelihood:
        """Return the objective of the model's method, on rows that start with the hidden units."""
        raise NotImplementedError

    def _inference(self, state: Units) -> FactorGraph:
        return FactorGraph(state.factors.sizes, state.factors, self.n_threads)

    def _log_probability(self, state: Units, rows: Ids) -> Floats:
        log_z, n_threads = self._inference(state).log_partition(), checks.threads(self.n_threads)
        return log_probabilities(state.factors, state.padded(rows), log_z, n_threads)

    def _read(self, state: Units, X: object) -> Ids:
        return _binary_rows(X, state.variables, self._allows_missing)[1]

    def _prepare(
        self, data: Part, earlier: Units | None, grow: bool
    ) -> tuple[Units, RowLikelihood]:
        if earlier and earlier.layers != self._layers():
            raise ValueError("the hidden layers have changed; fit anew, without warm_start")
        variables = earlier.variables if earlier else None
        names, rows = _binary_rows(data.X, variables, self._allows_missing)
        if not len(rows):
            raise ValueError("there is nothing to train on")
        state = earlier or Units.initial(names, self._layers(), self._wiring, self.random_state)
        objective = self._likelihood(state, WeightedRows.of(state.padded(rows), data.sample_weight))
        return replace(state, method=objective.method), objective

    def _solve(
        self, state: Units, objective: RowLikelihood, monitor: Monitor
    ) -> tuple[Units, Result]:
        if objective.method not in ("pseudo", "pcd", "cd"):
            return state, objective.minimize(state.weights, monitor)
        result, modes = minimize_and_balance(state.trainable, objective, state.weights, monitor)
        return replace(state, modes=modes), result


def _binary_rows(
    X: object, variables: list[Label] | None, allows_missing: bool
) -> tuple[list[Label], Ids]:
    """Return the columns' names, and rows of 0, 1, and -1 for None or NaN."""
    if variables and is_frame(X) and are_positions(variables):
        frame = Frame(X)
        if not set(frame.names) & set(variables) and len(frame.names) == len(variables):
            warn_of_ignored_names(frame.names)
            X = {v: frame[name].cells() for v, name in zip(variables, frame.names, strict=True)}
    table = DiscreteTable(X, variables)
    check_storable(table.names, "column name")
    if not (names := variables or table.names) and table.n_rows:
        raise ValueError(
            f"X has 0 feature(s) (shape=({table.n_rows}, 0)) while a minimum of 1 is required."
        )
    rows = table.rows({name: [0, 1] for name in names})
    for i, k in () if allows_missing else np.argwhere(rows < 0)[:1]:
        raise ValueError(
            f"item {i}: {names[k]!r} is missing or NaN; BoltzmannMachine takes hidden cells"
        )
    return names, rows


def sigmoid(activations: Floats) -> Floats:
    """Return 1 / (1 + exp(-a))."""
    return np.asarray(1 / (1 + np.exp(np.minimum(-activations, 700))))


def softplus_sums(activations: Floats) -> tuple[Floats, Floats]:
    """Return each row's sum of log(1 + exp(a)), and each a's sigmoid, from one exponential."""
    sums = np.maximum(activations, 0).sum(axis=1)
    factors = 1 + np.exp(-np.abs(activations))
    for first in range(0, factors.shape[1], 1000):  # each factor is at most 2
        sums += np.log(factors[:, first : first + 1000].prod(axis=1))
    return sums, 0.5 + np.copysign(1 / factors - 0.5, activations)
