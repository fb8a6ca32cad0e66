"""What the models of binary units share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from loglin_core.features.discrete import DiscreteTable
from loglin_core.features.schema import Schema, are_positions
from loglin_core.models.networks.joint import JointTrained
from loglin_core.models.networks.rows import Learned
from loglin_core.structures.factors import Factors, check_modes
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, is_frame, read_only
from loglin_core.support.columns import Frame
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.support.values import check_storable

MOST_UNITS = 5000
WIRINGS = ("full", "spins", "restricted", "directed")


@dataclass(frozen=True, eq=False)
class Units(StoredFields, kind="binary-units"):
    """Units that are 0 or 1. The weights are a bias for each, and then a coupling for each link.

    The hidden layers come first, from the top down. A link leads to a later unit: to every one if
    the wiring is "full", else to those of the next layer, and if "directed" among the visible too.
    "spins" is "full" with units that count as -1 and 1.
    """

    variables: list[Any]  # the names of the visible units
    layers: list[int]
    wiring: str
    weights: Floats
    method: str | None = None
    modes: Ids | None = None  # as in `Factors`

    @classmethod
    def fresh(cls, variables: list[Any], layers: list[int], wiring: str, random_state: Any) -> Self:
        """Give weights of 0, with a little noise on the hidden units' links to tell them apart."""
        checks.count(len(variables) + sum(layers), "the number of units", 1, MOST_UNITS)
        self = cls(variables, layers, wiring, np.empty(0))
        noise = 0.1 * checks.generator(random_state).normal(size=len(self.links[0]))
        return self.with_weights(
            np.append(np.zeros(self.size), noise * (self.links[0] < self.n_hidden))
        )

    @property
    def n_hidden(self) -> int:
        """The number of hidden units."""
        return sum(self.layers)

    @property
    def size(self) -> int:
        """The number of units."""
        return self.n_hidden + len(self.variables)

    @cached_property
    def links(self) -> tuple[Offsets, Offsets]:
        """The two ends of each link."""
        depth = np.repeat(
            np.arange(len(self.layers) + 1, dtype=np.int16), [*self.layers, len(self.variables)]
        )
        joined: Flags = (depth[:, None] + 1 == depth) | (self.wiring in ("full", "spins"))
        joined[self.n_hidden :] = self.wiring != "restricted"
        first, second = np.nonzero(np.triu(joined, 1))
        return first, second

    @cached_property
    def learned(self) -> Learned:
        """The undirected graph, and the cells of its tables in which all units are 1."""
        n, m = self.size, len(self.links[0])
        blank = Factors.of_pairs(np.zeros((n, 2)), *self.links, np.zeros((m, 4)))
        return Learned(replace(blank, modes=self.modes), blank.table_starts[1:] - 1)

    @cached_property
    def factors(self) -> Factors:
        """That graph with these weights."""
        if self.wiring == "spins":
            biases, couplings = np.split(self.weights, [self.size])
            return Factors.of_pairs(
                np.outer(biases, [-1, 1]), *self.links, np.outer(couplings, [1, -1, -1, 1])
            )
        return self.learned.at(self.weights)

    def matrix(self, weights: Floats) -> Floats:
        """Lay weights out from unit to later unit, with the biases as one more row."""
        table = np.zeros((self.size + 1, self.size))
        table[self.links], table[-1] = weights[self.size :], weights[: self.size]
        return table

    def with_weights(self, weights: Floats) -> Self:
        """Return the same units with other weights."""
        return replace(self, weights=weights)

    def with_modes(self, modes: Ids | None) -> Self:
        """Return the same units, knowing a state in each of their modes."""
        return replace(self, modes=modes)

    def names(self) -> list[tuple[Any, ...]]:
        """Give ("bias", unit) and ("coupling", unit, unit); a hidden unit is ("hidden", number)."""
        units = [*(("hidden", k) for k in range(self.n_hidden)), *self.variables]
        pairs = zip(*(end.tolist() for end in self.links), strict=True)
        return [
            *(("bias", unit) for unit in units),
            *(("coupling", units[a], units[b]) for a, b in pairs),
        ]

    def padded(self, visible: Ids) -> Ids:
        """Put the hidden units, as -1, before each row."""
        return np.pad(visible, ((0, 0), (self.n_hidden, 0)), constant_values=-1)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(**record)
        layers = [checks.count(each, "a layer") for each in field(record, "layers", list)]
        expect(0 < len(set(field(record, "variables", list))) == len(self.variables), "variables")
        expect(self.wiring in WIRINGS and sum(layers) + len(self.variables) <= MOST_UNITS, "units")
        weights = array_field(record, "weights", np.float64, self.size + len(self.links[0]))
        expect((np.abs(weights) <= 1e150).all(), "weights")
        check_modes(record, np.full(self.size, 2))
        return self


def binary_rows(X: Any, variables: list[Any] | None) -> tuple[list[Any], Ids]:
    """Return the columns' names, and rows of 0, 1, and -1 for None or NaN."""
    if variables and is_frame(X) and are_positions(variables):
        frame = Frame(X)
        if not set(frame.names) & set(variables) and len(frame.names) == len(variables):
            Schema().check_names(frame.names)
            X = {name: frame[own].cells() for name, own in zip(variables, frame.names, strict=True)}
    cells = DiscreteTable(X, variables)
    check_storable(cells.names, "column name")
    names = variables or cells.names
    if cells.n_rows and not names:
        raise ValueError(
            f"X has 0 feature(s) (shape=({cells.n_rows}, 0)) while a minimum of 1 is required."
        )
    return names, cells.rows(dict.fromkeys(names, [0, 1]))  # noqa: RUF024


def sigmoid(activations: Floats) -> Floats:
    """Return 1 / (1 + exp(-a))."""
    return np.asarray(1 / (1 + np.exp(np.minimum(-activations, 700))))


def softplus_sums(activations: Floats) -> tuple[Floats, Floats]:
    """Give each row's sum of log(1 + exp(a)), and the sigmoid of each a, from one exponential."""
    sums = np.maximum(activations, 0).sum(axis=1)
    above = 1 + np.exp(-np.abs(activations))
    for first in range(0, above.shape[1], 1000):  # each factor is at most 2
        sums += np.log(above[:, first : first + 1000].prod(axis=1))
    return sums, 0.5 + np.copysign(1 / above - 0.5, activations)


class BinaryModel(JointTrained[Units]):
    """X holds rows of 0 and 1: an array, a sparse matrix, lists, or a data frame.

    A frame's columns go by name. Other rows, and those that a model returns, follow `variables_`.
    """

    _state_type = Units
    _wiring = "full"
    _takes_hidden_cells = False

    @property
    def variables_(self) -> list[Any]:
        """The names of the visible units: the columns of training, or else 0, 1, and so on."""
        return list(self.state_.variables)

    @property
    def biases_(self) -> Floats:
        """A bias for each unit: the hidden ones first, from the top down, and then the visible."""
        return read_only(self.state_.weights[: self.state_.size])

    @property
    def couplings_(self) -> Floats:
        """The weights between units, in that order: symmetric, or from parent to child."""
        upper = self.state_.matrix(self.state_.weights)[:-1]
        return upper if self._wiring == "directed" else upper + upper.T

    def _layers(self) -> list[int]:
        return []

    def _units(self, X: Any, earlier: Units | None) -> tuple[Units, Ids]:
        if earlier is not None:
            if earlier.layers != self._layers():
                raise ValueError("the hidden layers have changed; fit anew, without warm_start")
            return earlier, self._read(earlier, X)
        names, rows = binary_rows(X, None)
        if not len(rows):
            raise ValueError("there is nothing to train on")
        return Units.fresh(names, self._layers(), self._wiring, self.random_state), self._whole(
            rows, names
        )

    def _read(self, state: Any, X: Any) -> Ids:
        return self._whole(binary_rows(X, state.variables)[1], state.variables)

    def _whole(self, rows: Ids, names: list[Any]) -> Ids:
        for i, k in () if self._takes_hidden_cells else np.argwhere(rows < 0)[:1]:
            raise ValueError(
                f"item {i}: {names[k]!r} is missing or NaN; BoltzmannMachine takes hidden cells"
            )
        return rows

    def check_state(self) -> None:
        expect(self.state_.wiring == self._wiring, "kind")
