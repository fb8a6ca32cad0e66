"""Follows a training run: its history, validation, the callback and the progress bar."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from loglin_core.solvers.progress import ProgressBar
from loglin_core.support import checks
from loglin_core.support.arrays import Floats

Record = dict[str, Any]  # one iteration: its objective, seconds, solver, and perhaps validation
Callback = Callable[[Record], object]
LazyPoint = Callable[[], Any]  # returns the current weights, or for EM the tables
DEFAULT_TOL = 1e-5


@dataclass(frozen=True)
class Result:
    """The outcome of `minimize`.

    Attributes
    ----------
    weights : ndarray
    objective : float
    solver : str
        The solver that took the last step.
    converged : bool or None
        None if training ended by a rule that does not test `tol`.
    history : list of dict
        One record an iteration, with ``objective``, ``seconds`` and ``solver``.
    """

    weights: Floats
    objective: float
    solver: str
    converged: bool | None
    history: list[Record]


class CheckpointCallback(ABC):
    """A callback that also sees the solver's points, so that it can save one."""

    latest_is_best = False  # set where objectives are too noisy to compare

    @abstractmethod
    def __call__(self, record: Record) -> object:
        """Return whether to stop."""

    @abstractmethod
    def offer(self, history: list[Record], point: LazyPoint) -> None:
        """Consider the point of the history's last record."""

    @abstractmethod
    def save(self) -> None:
        """Save the best point, unless that is done."""


class Monitor:
    """Follows one training run, through however many solvers take part. Use it in a `with`."""

    def __init__(
        self,
        tol: float,
        max_iter: int | None,
        callback: Callback | None = None,
        verbose: bool = False,
        validate: Callable[[Floats], float] | None = None,
        patience: int | None = None,
    ) -> None:
        self.tol = checks.number(tol, "tol")
        self.max_iter = None if max_iter is None else checks.count(max_iter, "max_iter", 0)
        self.patience = None if patience is None else checks.count(patience, "patience")
        if patience is not None and validate is None:
            raise ValueError("patience needs validation data: fit(X, y, validation=(X, y))")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, found {callback!r:.60}")
        self.history: list[Record] = []
        self.best: tuple[int, Floats] | None = None  # with patience: an iteration and its weights
        self.stopped = False  # by the callback, by patience or by `settle_after`
        self.settled = False  # by `settle_after`
        self._settling: tuple[int, float] | None = None
        self._callback, self._validate, self._verbose = callback, validate, verbose
        self._checkpoint = callback if isinstance(callback, CheckpointCallback) else None
        self._bar: ProgressBar | None = None
        self._began = time.perf_counter()

    def __enter__(self) -> Self:
        if self._verbose:
            self._bar = ProgressBar(self.max_iter)
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        if self._bar is not None:
            self._bar.close(is_finished=kind is None)
        if kind is KeyboardInterrupt and self._checkpoint is not None:
            self._checkpoint.save()

    @property
    def solver(self) -> str:
        """The solver of the last iteration."""
        return str(self.history[-1]["solver"]) if self.history else "none"

    def expect_noise(self) -> None:
        """Note that the objectives to come are estimates, or an epoch's counts of mistakes."""
        if self._checkpoint is not None:
            self._checkpoint.latest_is_best = True

    def settle_after(self, n_iterations: int, gain: float) -> None:
        """After so many iterations, stop once each lowers the objective by under a share `gain`.

        This is for models whose predictions settle long before their objective. It applies only
        while `tol` and `max_iter` have their defaults.
        """
        if self.max_iter is None and self.tol == DEFAULT_TOL:
            self._settling = n_iterations, gain

    def tolerance(self, objective: float) -> float:
        """Return the remaining decrease below which a solver may stop."""
        return self.tol * max(1.0, abs(objective))

    def iterations_left(self, default: int = 1) -> int:
        """Return how many more iterations may run; `default` applies without `max_iter`."""
        if self.stopped:
            return 0
        return default if self.max_iter is None else self.max_iter - len(self.history)

    def record(self, solver: str, objective: float, point: LazyPoint | None) -> None:
        """Add an iteration to the history, and decide whether training has `stopped`."""
        seconds = time.perf_counter() - self._began
        record: Record = {"objective": objective, "seconds": seconds, "solver": solver}
        if self._validate is not None and point is not None:
            weights = point()
            score = record["validation"] = self._validate(weights)
            if self.patience is not None:
                if self.best is None or score > self.history[self.best[0]]["validation"]:
                    self.best = len(self.history), weights.copy()
                self.stopped = len(self.history) - self.best[0] >= self.patience
        self.history.append(record)
        if self._settling is not None and len(self.history) >= self._settling[0]:
            window = max(3, self._settling[0] // 50)
            values = [past["objective"] for past in self.history[-2 * window :]]
            fall = min(values[:window]) - min(values[window:])
            self.settled = abs(fall) < window * self._settling[1] * abs(objective)
            self.stopped |= self.settled
        if self._checkpoint is not None and point is not None:
            self._checkpoint.offer(self.history, point)
        if self._bar is not None:
            self._bar.update(record, self.tolerance(objective))
        if self._callback is not None and self._callback(dict(record)):
            self.stopped = True

    def result(self, weights: Floats, objective: float, converged: bool | None) -> Result:
        """Return the result of a run that ended here; with patience, its best iteration."""
        if self.best is not None:
            weights, objective = self.best[1], self.history[self.best[0]]["objective"]
        return Result(weights, objective, self.solver, converged, self.history)


class NestedMonitor(Monitor):
    """Follows a run in other variables, and reports it to the `outer` monitor in the user's.

    `weights` translates a point, and `value` an objective given the translated point. The inner
    objective is `unit` times smaller than the outer one, and gets `share` of its tolerance.
    """

    def __init__(
        self,
        outer: Monitor,
        weights: Callable[[Floats], Floats],
        value: Callable[[float, Floats], float] | None = None,
        share: float = 1.0,
        unit: float = 1.0,
    ) -> None:
        super().__init__(outer.tol * share, outer.max_iter)
        self.history, self.stopped = outer.history, outer.stopped
        self._outer, self._weights, self._value = outer, weights, value
        self._share, self._unit = share, unit

    def tolerance(self, objective: float) -> float:
        return self._share * self._outer.tolerance(objective * self._unit) / self._unit

    def record(self, solver: str, objective: float, point: LazyPoint | None) -> None:
        assert point is not None
        if self._value is not None:
            objective = self._value(objective, self._weights(point()))
        self._outer.record(solver, objective, lambda: self._weights(point()))
        self.stopped = self._outer.stopped
