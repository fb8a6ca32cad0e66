"""The EM loop of every counted model with hidden parts: restarts, history and stopping."""

from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from loglin_core.solvers.monitor import Callback, Monitor, remaining_decrease
from loglin_core.support import checks
from loglin_core.support.errors import warn

Tables = TypeVar("Tables")
DEFAULT_ITERATIONS = 500


class Steps(Protocol[Tables]):
    """What a model gives the loop. Its objective is the negative log-likelihood, with any prior."""

    def start(self, random: "np.random.Generator", attempt: int) -> Tables:
        """Return the first tables of one attempt."""

    def step(self, tables: Tables) -> tuple[float, Tables]:
        """Give the objective of these tables, and the tables of the counts expected under them."""

    def value(self, tables: Tables) -> float:
        """Return the objective alone."""


class Fit(NamedTuple, Generic[Tables]):
    """The best attempt. Each record of the history holds the objective before that update."""

    tables: Tables
    objective: float
    converged: bool
    history: list[dict[str, Any]]


def run_em(
    steps: Steps[Tables], model: Any, callback: Callback | None, usual: int | None = None
) -> Fit[Tables]:
    """Run EM with the model's `n_init`, `max_iter`, `tol`, `random_state` and `verbose`.

    It warns if the best attempt stops short of `tol`, unless a set number of iterations is asked
    for: by ``tol=0``, or by a model whose schedule has its own `usual` number.
    """
    random, fits = checks.generator(model.random_state), []
    for attempt in range(checks.count(model.n_init, "n_init")):
        with Monitor(model.tol, model.max_iter, callback, model.verbose) as monitor:
            tables, values, converged = steps.start(random, attempt), [], False
            for _ in range(monitor.room(usual or DEFAULT_ITERATIONS)):
                value, tables = steps.step(tables)
                values.append(value)
                monitor.record("em", value, lambda now=tables: now)  # type: ignore[misc]
                converged = remaining_decrease(values) < monitor.allowed(value)
                if converged or monitor.stopped:
                    break
        fits.append(Fit(tables, steps.value(tables), converged, monitor.history))
        fits = [min(fits, key=lambda fit: fit.objective)]
        if monitor.stopped:
            break
    if usual is None and monitor.tol and not fits[0].converged and not monitor.stopped:
        warn(
            f"EM stopped after {len(fits[0].history)} iterations, short of tol={monitor.tol:g}; "
            "raise max_iter or tol"
        )
    return fits[0]
