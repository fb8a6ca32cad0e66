"""Joint log-linear models that a solver trains: the one `fit`, and what can be asked of weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Self, TypeVar

from loglin_core.models.base import Model, Summary
from loglin_core.models.checkpoint import watching
from loglin_core.models.networks.local import balancer_of, mended
from loglin_core.models.networks.network import mean_of
from loglin_core.models.networks.objectives import Local
from loglin_core.sharding.inputs import refuse_distributed
from loglin_core.solvers.monitor import Callback, Monitor, Result
from loglin_core.solvers.objective import LogLinearObjective, Objective
from loglin_core.solvers.sampled import Sampled, descend
from loglin_core.solvers.solve import SOLVERS, solve
from loglin_core.solvers.uncertainty import standard_errors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, read_only
from loglin_core.support.errors import warn
from loglin_core.support.stored import StoredFields

State = TypeVar("State", bound=StoredFields)


class JointTrained(Model[State], Generic[State]):
    """A state has `weights`, `method`, `names()` and `with_weights(w)`.

    One whose objective is `Local` also has `with_modes(modes)`.
    """

    l1: float
    l2: float
    solver: str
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
        validation: Any = None,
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

        def validate(weights: Floats) -> float:
            return mean_of(self._log_probability(state.with_weights(weights), held_out))

        def freeze(weights: Floats) -> Callable[[], Any]:
            return partial(state.with_weights, weights.copy())

        refuse_distributed(X, type(self).__name__)
        checked, callback = (
            None if validation is None else validate,
            watching(callback, self, freeze),
        )
        monitor = Monitor(self.tol, self.max_iter, callback, self.verbose, checked, self.patience)
        state, objective = self._prepare(X, sample_weight, self._earlier(), grow=True)
        if validation is not None:
            is_pair = (
                isinstance(validation, tuple) and len(validation) == 2 and validation[1] is None
            )
            held_out = self._read(state, validation[0] if is_pair else validation)
        state, result = self._solve(state, objective, monitor)
        if result.history and not monitor.stopped:
            result = _checked(result, objective)
        summary = Summary(result.objective, result.solver, result.converged, result.history)
        return self.set_state(state.with_weights(result.weights), summary)

    @property
    def weights_(self) -> Floats:
        """Every parameter, in the order of `weight_names`.

        Assign a whole array to change them. That clears `objective_`, `converged_` and the other
        records of training.
        """
        return read_only(self._weighted.weights)  # type: ignore[no-any-return]

    @weights_.setter
    def weights_(self, values: Any) -> None:
        weights = Objective(len(self.weights_)).checked(values, "weights_")
        self._change_state(lambda _: self._reweighted(weights.copy()))

    @property
    def method_(self) -> str | None:
        """How training dealt with Z; None if the model was not trained."""
        method: str | None = self._weighted.method
        return method if hasattr(self, "solver_") else None

    def weight_names(self) -> list[Any]:
        """Name each of `weights_`."""
        return list(self._weighted.names())

    def objective(self, X: Any, y: None = None, sample_weight: Any = None) -> Objective:
        """Return the training objective on some data, by the model's `method`.

        A sampled one also has ``sampled_gradient(w)``, which gives standard errors.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        Objective
        """
        return self._prepare(X, sample_weight, self._state, grow=self._state is None)[1]

    def expectations(
        self, X: Any, y: None = None, sample_weight: Any = None
    ) -> tuple[Floats, Floats]:
        """Give each feature's observed count, and its expected count by the model's `method`.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. Where something is hidden, the observed counts are expectations too.

        Returns
        -------
        observed, expected : ndarray, aligned with `weights_`
        """
        return self._prepare(X, sample_weight, self.state_, grow=False)[1].loss_and_counts(
            self.weights_
        )[1:]

    def standard_errors(self, X: Any, y: None = None, sample_weight: Any = None) -> Floats:
        """Give the roots of the diagonal of the inverse Hessian, as `CRF.standard_errors` does."""
        state, objective = self._prepare(X, sample_weight, self.state_, grow=False)
        if state.method != "exact":
            raise ValueError(f"standard errors need the exact likelihood, not {state.method!r}")
        return standard_errors(objective, self.weights_)

    def log_probability(self, X: Any) -> Floats:
        """Give the log probability of each example. It is an estimate where `log_partition` is."""
        return self._log_probability(self.state_, self._read(self.state_, X))

    def score(self, X: Any, y: None = None) -> float:
        """Return the mean of `log_probability`. `y` is for pipelines."""
        return mean_of(self.log_probability(X))

    @property
    def _weighted(self) -> Any:
        return self.state_

    def _reweighted(self, weights: Floats) -> Any:
        return self._weighted.with_weights(weights)

    def _earlier(self) -> State | None:
        return self._state if checks.flag(self.warm_start, "warm_start") else None

    def _solve(
        self, state: Any, objective: LogLinearObjective, monitor: Monitor
    ) -> tuple[Any, Result]:
        solver = checks.choice(self.solver, "solver", SOLVERS)
        balancer = (
            balancer_of(objective, self.random_state) if isinstance(objective, Local) else None
        )
        if not isinstance(objective, Sampled):
            result = solve(objective, state.weights, solver, monitor, self.random_state)
        elif solver in ("auto", "sgd"):
            correct = balancer.corrected if balancer else None
            result = descend(objective, state.weights, monitor, state.method, correct)
        else:
            raise ValueError(
                f"solver={solver!r} needs an exact objective, not {state.method!r}; use 'auto'"
            )
        if balancer and isinstance(objective, Local) and result.history:
            result, modes = mended(result, objective, balancer, self)
            state = state.with_modes(modes)
        return state, result

    def _prepare(
        self, X: Any, sample_weight: Any, earlier: Any, grow: bool
    ) -> tuple[Any, LogLinearObjective]:
        """Return a state and its objective. Without `grow`, it has the weights of `earlier`."""
        raise NotImplementedError

    def _read(self, state: Any, X: Any) -> Any:
        raise NotImplementedError

    def _log_probability(self, state: Any, rows: Any) -> Floats:
        raise NotImplementedError


def _checked(result: Result, objective: LogLinearObjective) -> Result:
    """Warn of an end that the solver could not tell from a good one."""
    w = result.weights
    free = result.converged and not (objective.l1 or objective.l2) and abs(w).max(initial=0) > 3
    if free and objective.value_at(64 * w) <= result.objective + 1e-6 * max(
        abs(result.objective), 1
    ):
        warn("the data is separable, so without a penalty the weights grow for ever; set l2 > 0")
        return replace(result, converged=False)
    return result
