"""What every solver shares: history, stopping, validation, the callback and the progress bar."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from loglin_core.support import checks
from loglin_core.support.arrays import Floats

Callback = Callable[[dict[str, Any]], object]
DEFAULT_TOL = 1e-5


class Keeper:
    """A callback that also sees the solver's points, so that it can save one."""

    latest_is_best = False

    def __call__(self, record: dict[str, Any]) -> object:
        """Tell whether to stop."""
        raise NotImplementedError

    def offer(self, history: list[dict[str, Any]], point: Callable[[], Any]) -> None:
        """Take the point of the history's last record."""
        raise NotImplementedError

    def save(self) -> None:
        """Save the best point, unless that is done."""
        raise NotImplementedError


class Iterate(NamedTuple):
    """What a solver yields after each iteration. It ends by itself only if it can go no further."""

    objective: float
    weights: Callable[[], Floats]  # valid until the solver goes on
    remaining: float = math.nan  # the solver's own estimate of the decrease still to come
    final: bool = False  # no step was possible, so this repeats the last point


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
    history: list[dict[str, Any]]


def remaining_decrease(values: Sequence[float]) -> float:
    """Estimate how much further a falling sequence will fall.

    The falls over the last two windows are continued as a geometric series, and that is doubled;
    at least the last fall is taken to be left. The windows grow with the run, so that
    a slow tail is not taken for the end.
    """
    window = max(3, len(values) // 8)
    if len(values) <= 2 * window:
        return math.inf
    earlier = values[-1 - 2 * window] - values[-1 - window]
    later = values[-1 - window] - values[-1]
    if later <= 1e-15 * abs(values[-1]):
        return 0.0
    return max(later, 2 * later * later / (earlier - later)) if later < earlier else math.inf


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
        self.history: list[dict[str, Any]] = []
        self.best: tuple[int, Floats] | None = None  # with patience: an iteration and its weights
        self.stopped = False  # by the callback, by patience or by settling
        self.settled = False
        self._settling: tuple[int, float] | None = None
        self.is_rough = False  # whether a solver's own estimate is enough to stop
        self._callback, self._validate, self._verbose = callback, validate, verbose
        self._bar: Any = None
        self._began = time.perf_counter()

    def __enter__(self) -> Self:
        if self._verbose:
            from tqdm import tqdm

            self._bar = tqdm(total=self.max_iter, desc="training", unit=" iterations")
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
        if kind is KeyboardInterrupt and isinstance(self._callback, Keeper):
            self._callback.save()

    def expect_noise(self) -> None:
        """Note that the objectives to come are estimates, or counts of a pass."""
        if isinstance(self._callback, Keeper):
            self._callback.latest_is_best = True

    def settle_after(self, n_iterations: int, gain: float) -> None:
        """From then on, stop once iterations lower the objective by less than a share `gain`.

        This is for jobs whose predictions settle long before their objective. It applies only
        while `tol` and `max_iter` have their defaults.
        """
        if self.max_iter is None and self.tol == DEFAULT_TOL:
            self._settling = n_iterations, gain

    def allowed(self, objective: float) -> float:
        """Return the remaining decrease below which a solver may stop."""
        return self.tol * max(1.0, abs(objective))

    def room(self, default: int) -> int:
        """Return how many more iterations may run; `default` applies without `max_iter`."""
        if self.stopped:
            return 0
        return default if self.max_iter is None else self.max_iter - len(self.history)

    def record(self, solver: str, objective: float, weights: Callable[[], Any] | None) -> None:
        """Note an iteration. `weights` gives its point, which for EM is the tables."""
        seconds = time.perf_counter() - self._began
        record: dict[str, Any] = {"objective": objective, "seconds": seconds, "solver": solver}
        if self._validate is not None and weights is not None:
            current = weights()
            score = record["validation"] = self._validate(current)
            if self.patience is not None:
                if self.best is None or score > self.history[self.best[0]]["validation"]:
                    self.best = len(self.history), current.copy()
                self.stopped = len(self.history) - self.best[0] >= self.patience
        self.history.append(record)
        if self._settling is not None and len(self.history) >= self._settling[0]:
            window = max(3, self._settling[0] // 50)
            values = [each["objective"] for each in self.history[-2 * window :]]
            fall = min(values[:window]) - min(values[window:])
            self.settled = abs(fall) < window * self._settling[1] * abs(objective)
            self.stopped |= self.settled
        if isinstance(self._callback, Keeper) and weights is not None:
            self._callback.offer(self.history, weights)
        if self._bar is not None:
            shown = (f"{k} {record[k]:.7g}" for k in ("objective", "validation") if k in record)
            self._bar.set_postfix_str(", ".join([solver, *shown]), refresh=False)
            self._bar.update()
        if self._callback is not None and self._callback(dict(record)):
            self.stopped = True


class Stage(Monitor):
    """Follows a run in other variables, and reports to the monitor of the run that it is part of.

    `weights` and `value` translate a point. The stage's objective is `unit` times smaller than the
    outer one, and it may leave `share` of what the outer one allows.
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

    def allowed(self, objective: float) -> float:
        return self._share * self._outer.allowed(objective * self._unit) / self._unit

    def record(self, solver: str, objective: float, weights: Callable[[], Any] | None) -> None:
        assert weights is not None
        if self._value is not None:
            objective = self._value(objective, self._weights(weights()))
        self._outer.record(solver, objective, lambda: self._weights(weights()))
        self.stopped = self._outer.stopped


class Verdict(NamedTuple):
    """The outcome of checking a claim of convergence."""

    is_near: bool
    cost: int = 0  # in Hessian-vector products


Check = Callable[[Floats, float, int], Verdict]  # weights, the decrease allowed, iterations so far


class Phase:
    """One solver's share of a run. `check` confirms its estimate of the remaining decrease."""

    def __init__(
        self, monitor: Monitor, solver: str, default_limit: int, check: Check | None
    ) -> None:
        self.monitor, self.solver = monitor, solver
        self._check, self._next_check = check, 0
        self.room = monitor.room(default_limit)
        self.converged = False
        self.last: Iterate | None = None
        self._lowest: list[float] = []

    def note(self, iterate: Iterate) -> bool:
        """Take an iteration, and tell whether the solver should stop."""
        self.last, value = iterate, iterate.objective
        if not iterate.final or not self.monitor.history:
            self.monitor.record(self.solver, value, iterate.weights)
        self.room -= 1
        self._lowest.append(min([value, *self._lowest[-1:]]))
        remaining = iterate.remaining
        if math.isnan(remaining):
            remaining = remaining_decrease(self._lowest) + value - self._lowest[-1]
        # A solver that cannot move has converged if rounding explains that.
        allowed = max(self.monitor.allowed(value), iterate.final * 1e-11 * max(1.0, abs(value)))
        self.converged = math.isfinite(value) and (remaining < allowed)
        if self._check and math.isfinite(value) and (self.converged or iterate.final):
            # A plateau can pass for the end.
            n = len(self._lowest)
            self.converged = False
            if n >= self._next_check or iterate.final or self.room <= 0:
                self.converged, cost = self._check(iterate.weights(), allowed, n)
                self._next_check = n + 1 + max(n // 20, cost)
        return self.converged or iterate.final or self.room <= 0 or self.monitor.stopped
