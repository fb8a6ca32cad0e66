"""The base class of joint models that a solver trains."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Generic, Protocol, Self, TypeVar

from loglin_core.models import linear_methods, tuning
from loglin_core.models.base import Model
from loglin_core.models.training import Loss, Options, Weighted, train
from loglin_core.sharding.inputs import refuse_distributed
from loglin_core.sharding.shards import Part
from loglin_core.solvers.monitor import Callback, Monitor, Result
from loglin_core.solvers.objective import LogLinearObjective, Objective
from loglin_core.solvers.uncertainty import standard_errors
from loglin_core.support.arrays import Floats
from loglin_core.support.errors import warn
from loglin_core.support.types import Inputs, Label, RandomState, SampleWeight


class JointState(Weighted, Protocol):
    """The fitted state of a joint model."""

    @property
    def method(self) -> str | None:
        """How training dealt with Z."""

    def names(self) -> Iterable[Label]:
        """Name each weight."""


State = TypeVar("State", bound=JointState)
Examples = TypeVar("Examples")
Likelihood = TypeVar("Likelihood", bound=LogLinearObjective)


class JointModel(Model[State], Generic[State, Examples, Likelihood]):
    """A distribution over examples. A subclass defines the four private methods at the end."""

    l1: float
    l2: float | str
    solver: str
    tol: float
    max_iter: int | None
    patience: int | None
    random_state: RandomState
    verbose: bool

    def fit(
        self,
        X: Inputs,
        y: object = None,
        sample_weight: SampleWeight = None,
        validation: object = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X
            The examples, which are read once.
        y
            Ignored; it is there for pipelines.
        sample_weight : array, optional
        validation : optional
            More examples, or ``(examples, None)``. Their `score` goes into `history_` after each
            iteration, and `patience` follows it.
        callback : function, optional
            Gets each record of `history_`, and stops training by returning True.

        Returns
        -------
        self
        """
        refuse_distributed(X, type(self).__name__)
        if isinstance(validation, tuple) and len(validation) == 2 and validation[1] is None:
            validation = validation[0]
        if tuning.is_auto(self):
            data, given = (
                {"X": X, "sample_weight": sample_weight},
                None if validation is None else [validation],
            )
            return tuning.fit_with_auto_l2(self, data, given, "X", callback=callback)
        options = Options(self, Loss.likelihood(self), validation, callback)
        state, objective = self._prepare(Part(X, y, sample_weight), self._warm_state(), grow=True)
        held_out = None if validation is None else self._read(state, validation)
        score = None if held_out is None else partial(self._mean_log_probability, rows=held_out)

        def solve(_: Objective, start: Floats, monitor: Monitor) -> Result:
            nonlocal state
            state, result = self._solve(state, objective, monitor)
            return result if monitor.stopped else _unless_separable(result, objective)

        result = train(objective, state, options, score, solve=solve)
        return self.set_state(state.with_weights(result.weights), result)

    l2_ = tuning.l2_
    weights_ = linear_methods.weights_
    objective = linear_methods.objective
    expectations = linear_methods.expectations

    @property
    def method_(self) -> str | None:
        """How training dealt with Z; None if the model was not trained."""
        fitted = self._require_fitted()
        return None if fitted.summary is None else fitted.state.method

    def weight_names(self) -> list[Label]:
        """Name each of `weights_`."""
        return list(self.state_.names())

    def standard_errors(
        self, X: Inputs, y: None = None, sample_weight: SampleWeight = None
    ) -> Floats:
        """Return the roots of the inverse Hessian's diagonal, as `CRF.standard_errors` does."""
        state, objective = self._prepare(Part(X, y, sample_weight), self.state_, grow=False)
        if state.method != "exact":
            raise ValueError(f"standard errors need the exact likelihood, not {state.method!r}")
        return standard_errors(objective, state.weights)

    def log_probability(self, X: Inputs) -> Floats:
        """Return each example's log probability. It is an estimate where `log_partition` is."""
        state = self.state_
        return self._log_probability(state, self._read(state, X))

    def score(self, X: Inputs, y: None = None) -> float:
        """Return the mean of `log_probability`. `y` is for pipelines."""
        return mean_score(self.log_probability(X))

    def _mean_log_probability(self, state: State, rows: Examples) -> float:
        return mean_score(self._log_probability(state, rows))

    def _read(self, state: State, X: object) -> Examples:
        raise NotImplementedError

    def _log_probability(self, state: State, rows: Examples) -> Floats:
        raise NotImplementedError

    def _prepare(self, data: Part, earlier: State | None, grow: bool) -> tuple[State, Likelihood]:
        """Return a starting state and its objective. Unless `grow`, `earlier` keeps its weights."""
        raise NotImplementedError

    def _solve(self, state: State, objective: Likelihood, monitor: Monitor) -> tuple[State, Result]:
        """Minimise the objective. Return the state that the weights belong to, and the result."""
        raise NotImplementedError


def mean_score(log_probabilities: Floats) -> float:
    """Return the mean of at least one log probability."""
    if not len(log_probabilities):
        raise ValueError("there is nothing to score")
    return float(log_probabilities.mean())


def _unless_separable(result: Result, objective: Objective) -> Result:
    """Withdraw a claim of convergence, with a warning, if the weights could grow for ever."""
    w, bound = result.weights, result.objective + 1e-6 * max(abs(result.objective), 1)
    is_unchecked = result.history and result.converged and not (objective.l1 or objective.l2)
    if is_unchecked and abs(w).max(initial=0) > 3 and objective.value_at(64 * w) <= bound:
        warn("the data is separable, so without a penalty the weights grow for ever; set l2 > 0")
        return replace(result, converged=False)
    return result
