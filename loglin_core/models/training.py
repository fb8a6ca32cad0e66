"""What models train by: `train` for a solver, `train_one_pass` for a batch, and `train_em`."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from loglin_core.features.stream import Stream
from loglin_core.models.base import Summary
from loglin_core.models.checkpoint import Checkpoint, Freeze, watching
from loglin_core.models.linear import Linear
from loglin_core.models.tuning import is_auto
from loglin_core.sharding.inputs import refuse_distributed
from loglin_core.sharding.shards import Part
from loglin_core.solvers import Objective, Result
from loglin_core.solvers.em import Steps, Tables, em
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.monitor import Callback, Monitor
from loglin_core.solvers.solve import SOLVERS
from loglin_core.solvers.solve import solve as run_solver
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.lines import check_writable
from loglin_core.support.memory import budget_bytes, within
from loglin_core.support.types import RandomState

LARGE_VALUE = 100  # beyond this, a small weight may matter much, and so may its last digits


class Weighted(Protocol):
    """A fitted state that is a function of a flat vector of weights."""

    @property
    def weights(self) -> Floats:
        """The weights, which must not be changed."""

    def with_weights(self, weights: Floats, /) -> Self:
        """Return the state with other weights."""


State = TypeVar("State", bound=Weighted)
LinearState = TypeVar("LinearState", bound=Linear)


class Trainable(Protocol):
    """A model with the parameters that steer a solver."""

    tol: float
    max_iter: int | None
    patience: int | None
    random_state: RandomState
    verbose: bool


class TrainableByEM(Protocol):
    """A model with the parameters that steer EM."""

    tol: float
    max_iter: int | None
    n_init: int
    random_state: RandomState
    verbose: bool


class Penalized(Protocol):
    """A model with the parameters of a penalised likelihood."""

    solver: str
    l1: float
    l2: float | str


class Loss(NamedTuple):
    """What training minimises, and with which solver."""

    solver: str  # "perceptron" and "margin" also name losses; the others use the likelihood
    l1: float = 0.0
    l2: float = 0.0

    @classmethod
    def likelihood(cls, model: Penalized) -> Self:
        """Return the negative log-likelihood, with a model's solver and penalties."""
        if (l2 := getattr(model, "l2_", None) if is_auto(model) else model.l2) is None and is_auto(
            model
        ):
            raise ValueError("l2='auto' is chosen by fit; call that first, or set l2 to a number")
        if isinstance(l2, str):
            raise ValueError(f"l2 must be a number or 'auto', found {l2!r:.60}")
        penalties = checks.number(model.l1, "l1"), checks.number(l2, "l2")
        return cls(checks.choice(model.solver, "solver", SOLVERS), *penalties)

    @classmethod
    def hinge(cls, C: float) -> Self:
        """Return the hinge loss plus ``|w|^2 / (2 C)``."""
        return cls("margin", l2=0.5 / checks.number(C, "C", positive=True))

    @property
    def is_likelihood(self) -> bool:
        """Whether the loss can sum over hidden labels, and over the shards of a cluster."""
        return self.solver not in ("perceptron", "margin")


class Options:
    """The settings of one run of training. Make them first: bad ones are refused at once.

    `validation` and `callback` are those of `fit`.
    """

    def __init__(
        self,
        model: Trainable,
        loss: Loss,
        validation: object = None,
        callback: Callback | None = None,
    ) -> None:
        self.model, self.solver, self.callback = model, loss.solver, callback
        self.monitor(callback, None if validation is None else lambda _: 0.0)  # which checks them
        if isinstance(callback, Checkpoint):
            check_writable(callback.path)

    def monitor(
        self, callback: Callback | None, validate: Callable[[Floats], float] | None
    ) -> Monitor:
        """Return the monitor that decides when training stops."""
        model = self.model
        return Monitor(model.tol, model.max_iter, callback, model.verbose, validate, model.patience)


def train(
    objective: Objective,
    start: State,
    options: Options,
    score: Callable[[State], float] | None = None,
    *,
    settle: tuple[int, float] | None = None,
    solve: Callable[[Objective, Floats, Monitor], Result] | None = None,
) -> Result:
    """Minimise an objective, beginning at the weights of the state `start`.

    Parameters
    ----------
    score
        Scores a state on the validation data.
    settle : (iterations, gain)
        After so many iterations, stop once they lower the objective by less than this share.
    solve
        Replaces the solver, for an objective that needs another method.
    """

    def freeze(weights: Floats) -> Callable[[], State]:
        return partial(start.with_weights, weights.copy())

    validate = None if score is None else lambda weights: score(start.with_weights(weights))
    monitor = options.monitor(watching(options.callback, options.model, freeze), validate)
    if settle is not None:
        monitor.settle_after(*settle)
    if solve is not None:
        return solve(objective, start.weights, monitor)
    # The hinge loss is minimised in the dual, which cannot start from given weights.
    weights = np.zeros(len(start.weights)) if options.solver == "margin" else start.weights
    return run_solver(objective, weights, options.solver, monitor, options.model.random_state)


def fit_linear(
    data: Part,
    prepare: Callable[[Part], tuple[LinearState, ExampleSum]],
    scoring: Callable[[LinearState], Callable[[LinearState], float] | None],
    options: Options,
    nested: bool,
) -> tuple[LinearState, Result]:
    """Prepare a linear model's objective and `train` it, within any `memory` that it has.

    `scoring` takes the state to start from, and returns the `score` of `train`.
    """
    n_bytes = budget_bytes(getattr(options.model, "memory", None))
    if n_bytes is not None:
        refuse_distributed(data.X, "a model with a budget of `memory`")
        if Stream.suits(data.X):
            data = Part(Stream(data.X, data.y, nested, n_bytes), None, data.sample_weight)
    with within(n_bytes):
        start, objective = prepare(data)
        result = train(objective, start, options, scoring(start))
        state = start.with_weights(result.weights, objective.n_examples)
        state = state.noting_large(_large_attributes(objective))
    # A copy holds no temporary file open.
    return state if n_bytes is None else copy.deepcopy(state), result


def _large_attributes(objective: ExampleSum) -> set[int]:
    if objective.is_binary:
        return set()
    return objective.problems.sum(lambda problem: problem.corpus.attributes_above(LARGE_VALUE))


def train_one_pass(
    objective: ExampleSum, start: LinearState, loss: Loss, random_state: RandomState
) -> tuple[LinearState, Result]:
    """Make one stochastic pass from `start`. Its steps shrink with the examples seen before."""
    solver, monitor = "sgd" if loss.is_likelihood else loss.solver, Monitor(tol=0, max_iter=1)
    result = run_solver(objective, start.weights, solver, monitor, random_state, seen=start.seen)
    state = start.with_weights(result.weights, start.seen + objective.n_examples)
    return state.noting_large(_large_attributes(objective)), result


def train_em(
    model: TrainableByEM,
    steps: Steps[Tables],
    callback: Callback | None,
    freeze: Freeze[Tables, object] = lambda tables: lambda: tables,
    default_iter: int | None = None,
) -> tuple[Tables, Summary]:
    """Run `em` with a model's parameters. `freeze` makes a Checkpoint's state from the tables."""
    fit = em(
        steps,
        n_init=model.n_init,
        max_iter=model.max_iter,
        tol=model.tol,
        random_state=model.random_state,
        verbose=model.verbose,
        callback=watching(callback, model, freeze),
        default_iter=default_iter,
    )
    return fit.tables, Summary(fit.objective, "em", fit.converged, fit.history)


def check_validation(validation: object, n_used: int = 2) -> Any:
    """Return None, or the first entries of a `validation` that is like the arguments of `score`."""
    if validation is None:
        return None
    if isinstance(validation, tuple | list) and len(validation) in (2, 3):
        return tuple(validation[:n_used])
    raise TypeError("validation must be a pair (X, y)")
