"""Linear models that a solver trains: the one `fit`, and what can be asked of weights."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.models.base import Model, Summary
from loglin_core.models.checkpoint import watching
from loglin_core.models.linear import Linear, WeightName
from loglin_core.sharding.inputs import refuse_distributed, shards_of
from loglin_core.sharding.shards import Part, Shards
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.monitor import Callback, Monitor, Result
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.solve import SOLVERS, solve
from loglin_core.solvers.uncertainty import standard_errors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats, read_only
from loglin_core.support.stored import expect

Explanation = list[tuple[Any, float, float, float]]


class Data(NamedTuple):
    """What `fit` was given. `extra` is the Ranker's offsets, or the classes of `partial_fit`."""

    X: Any
    y: Any
    sample_weight: Any = None
    extra: Any = None


class Trained(Model[Linear]):
    """A subclass says how data becomes an objective, and how a state is scored."""

    _own: ClassVar[tuple[str, ...]]  # the kinds of own rows that suit it
    tol: float
    max_iter: int | None
    patience: int | None
    warm_start: bool
    random_state: Any
    verbose: bool

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        validation: tuple[Any, Any] | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X, y
            The examples and their labels. Each is read once. Models trained by likelihood also
            take, as `X` alone, a Dask bag of (x, y) pairs or a list of its partitions.
        sample_weight : array, optional
            How many times each example counts.
        validation : (X, y), optional
            Its `score` goes into `history_` after each iteration, and `patience` follows it.
        callback : function, optional
            Gets each record of `history_`, and stops training by returning True. See `Checkpoint`.

        Returns
        -------
        self
        """
        return self._fit(Data(X, y, sample_weight), validation, callback)

    @property
    def weights_(self) -> Floats:
        """Every parameter, in the order of `weight_names`.

        Assign a whole array to change them. That clears `objective_`, `converged_` and the other
        records of training.
        """
        return read_only(self.state_.weights)

    @weights_.setter
    def weights_(self, values: Any) -> None:
        weights = Objective(self.state_.pairs.size).checked(
            as_floats(values, "weights_"), "weights_"
        )
        self._change_state(lambda state: replace(state, weights=weights.copy()))

    def weight_names(self) -> list[WeightName]:
        """Name each of `weights_`.

        Returns
        -------
        list of (kind, source, label)
            The kind is "attribute" or "transition", with the attribute or the label before as its
            source; or "start", "end" or "intercept", with None.
        """
        return self.state_.names()

    def top_features(self, label: Any = None, n: int = 10) -> list[tuple[Any, float]]:
        """Return the attributes with the highest weights for a label.

        Parameters
        ----------
        label
            May be left out if the model has a single weight for each attribute.
        n : int

        Returns
        -------
        list of (attribute, weight)
        """
        state, (column, sign) = self.state_, self._column(label)
        attributes, columns = np.divmod(state.pairs.keys(0, state.n_attributes), len(state.labels))
        own = np.flatnonzero(columns == column)
        if state.forbidden is not None:
            own = own[~np.isin(state.pairs.keys()[own], state.forbidden.keys())]
        own = own[np.argsort(-sign * state.weights[own], kind="stable")[: checks.count(n, "n", 0)]]
        return [
            (state.encoder.name(int(attributes[k])), sign * float(state.weights[k])) for k in own
        ]

    def _prepare(self, data: Data, earlier: Linear | None, grow: bool) -> tuple[Linear, Objective]:
        """Return a state and its objective. Without `grow`, the state is `earlier` itself."""
        raise NotImplementedError

    def _parts(self, data: Data, needs_y: bool = True) -> Shards[Part]:
        if not isinstance(self, ByLikelihood):
            refuse_distributed(data.X, type(self).__name__)
        return shards_of(data.X, data.y, data.sample_weight, needs_y)

    def _scoring(self, state: Linear, data: Data) -> Callable[[Linear], float]:
        """Read data once, and return the function that scores any weights of this state on it."""
        raise NotImplementedError

    def _solver(self, objective: Objective, monitor: Monitor, partial: bool) -> str:
        raise NotImplementedError

    def _fit(self, data: Data, validation: Any, callback: Callback | None) -> Self:
        earlier = self._state if checks.flag(self.warm_start, "warm_start") else None
        if validation is not None and not (
            isinstance(validation, tuple | list) and len(validation) in (2, 3)
        ):
            raise TypeError("validation must be a pair (X, y)")

        def validate(weights: Floats) -> float:
            return score(replace(state, weights=weights))

        def freeze(weights: Floats) -> Callable[[], Linear]:
            frozen = replace(state, weights=weights.copy())
            return lambda: frozen

        checked, callback = (
            None if validation is None else validate,
            watching(callback, self, freeze),
        )
        monitor = Monitor(self.tol, self.max_iter, callback, self.verbose, checked, self.patience)
        state, objective = self._prepare(data, earlier, grow=True)
        if validation is not None:
            X, y, extra = [*validation, None][:3]
            score = self._scoring(state, Data(X, y, None, extra))
        solver = self._solver(objective, monitor, False)
        result = solve(objective, state.weights, solver, monitor, self.random_state)
        return self._finish(state, objective, result, 0)

    def _partial_fit(self, data: Data) -> Self:
        state, objective = self._prepare(data, self._state, grow=True)
        solver = self._solver(objective, monitor := Monitor(0, 1), True)
        result = solve(
            objective, state.weights, solver, monitor, self.random_state, seen=state.seen
        )
        return self._finish(state, objective, result, state.seen)

    def _finish(self, state: Linear, objective: Objective, result: Result, seen: float) -> Self:
        seen += objective.n_examples if isinstance(objective, ExampleSum) else 0
        summary = Summary(result.objective, result.solver, result.converged, result.history)
        return self.set_state(replace(state, weights=result.weights, seen=seen), summary)

    def _column(self, label: Any) -> tuple[int, float]:
        """Return the column of weights that votes for a label, and its sign."""
        state = self.state_
        if label in state.labels:
            return state.labels.index(label), 1.0
        if len(state.labels) == 1 and (label is None or label in state.classes):
            return 0, 1.0 if label is None else -1.0
        raise ValueError(f"there is no label {label!r}; the labels are {state.classes!r:.300}")

    def _explain(self, corpus: Corpus, row: int, label: Any) -> Explanation:
        state, (column, sign) = self.state_, self._column(label)
        values = [(k, state.encoder.name(k), value) for k, value in corpus.row(row).items()]
        if state.own == "intercept":
            values.append((state.n_attributes, "(intercept)", 1.0))
        rows = []
        for attribute, name, value in values:
            if state.forbidden is not None and state.forbidden.index(attribute, column) >= 0:
                rows.append((name, value, -np.inf, -np.inf))
            elif (index := state.pairs.index(attribute, column)) >= 0:
                weight = sign * float(state.weights[index])
                rows.append((name, value, weight, value * weight))
        return sorted(rows, key=lambda each: -abs(each[3]))

    def check_state(self) -> None:
        expect(self.state_.own in self._own, "kind")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class ByLikelihood(Trained):
    """Models that minimise a penalised negative log-likelihood."""

    l1: float
    l2: float
    solver: str

    def objective(self, X: Any, y: Any = None, sample_weight: Any = None) -> Objective:
        """Return the training objective on some data.

        Its weights are laid out as `weights_` if the model is fitted, and else as `fit` would.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        Objective
        """
        return self._objective(Data(X, y, sample_weight))

    def expectations(
        self, X: Any, y: Any = None, sample_weight: Any = None
    ) -> tuple[Floats, Floats]:
        """Give each feature's observed count, and its expected count under the model.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. Where labels are hidden, the observed counts are expectations too.

        Returns
        -------
        observed, expected : ndarray, aligned with `weights_`
        """
        return self._expectations(Data(X, y, sample_weight))

    def standard_errors(self, X: Any, y: Any = None, sample_weight: Any = None) -> Floats:
        """Return the roots of the diagonal of the inverse Hessian of the objective.

        The l2 penalty counts as a prior. An attribute's weights for all the labels, if only their
        differences matter, are taken to sum to zero; so are the intercepts. A weight that the data
        does not identify, as for each level of a category beside an intercept, gets ``inf``. The
        model may have up to 5,000 weights.

        Parameters
        ----------
        X, y, sample_weight
            The training data.

        Returns
        -------
        ndarray, aligned with `weights_`
        """
        return self._standard_errors(Data(X, y, sample_weight))

    def _penalty(self) -> tuple[float, float]:
        return checks.number(self.l1, "l1"), checks.number(self.l2, "l2")

    def _solver(self, objective: Objective, monitor: Monitor, partial: bool) -> str:
        solver = checks.choice(self.solver, "solver", SOLVERS)
        return "sgd" if partial else solver

    def _objective(self, data: Data) -> Objective:
        return self._prepare(data, self._state, grow=self._state is None)[1]

    def _expectations(self, data: Data) -> tuple[Floats, Floats]:
        weights, objective = self.state_.weights, self._objective(data)
        return objective.loss_and_counts(weights)[1:]

    def _standard_errors(self, data: Data) -> Floats:
        weights = self.state_.weights
        return standard_errors(self._objective(data), weights)


class ByPerceptron(Trained):
    """Models that the averaged perceptron trains."""

    tol = 0.0

    def _penalty(self) -> tuple[float, float]:
        return 0.0, 0.0

    def _solver(self, objective: Objective, monitor: Monitor, partial: bool) -> str:
        return "perceptron"


class ByMargin(Trained):
    """Models that minimise a hinge loss plus ``|w|^2 / (2 C)``."""

    C: float

    def _penalty(self) -> tuple[float, float]:
        return 0.0, 0.5 / checks.number(self.C, "C", positive=True)

    def _solver(self, objective: Objective, monitor: Monitor, partial: bool) -> str:
        return "margin"
