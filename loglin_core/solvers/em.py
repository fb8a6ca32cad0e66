"""Expectation maximisation, for every model that is fitted by counting and has hidden parts."""

from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from loglin_core.solvers.monitor import DEFAULT_TOL, Callback, Monitor, Record
from loglin_core.solvers.stopping import remaining_decrease
from loglin_core.support import checks
from loglin_core.support.errors import warn
from loglin_core.support.types import RandomState

Tables = TypeVar("Tables")
DEFAULT_ITERATIONS = 500


class Steps(Protocol[Tables]):
    """A model's part in EM. Its objective is the negative log-likelihood, with any prior.

    `tol` is relative to the objective. That of a density shifts with the data's units, so there the
    steps have an attribute `scale`, which takes the objective's place in that rule.
    """

    def start(self, random: "np.random.Generator", attempt: int) -> Tables:
        """Return the first tables of one attempt."""

    def step(self, tables: Tables) -> tuple[float, Tables]:
        """Return the objective of these tables, and the tables after an E-step and an M-step."""

    def value(self, tables: Tables) -> float:
        """Return the objective alone."""


class Fit(NamedTuple, Generic[Tables]):
    """The best attempt. Each record of the history holds the objective before that update."""

    tables: Tables
    objective: float
    converged: bool
    history: list[Record]


def em(
    steps: Steps[Tables],
    *,
    n_init: int = 1,
    max_iter: int | None = None,
    tol: float = DEFAULT_TOL,
    random_state: RandomState = 0,
    verbose: bool = False,
    callback: Callback | None = None,
    default_iter: int | None = None,
) -> Fit[Tables]:
    """Run EM from `n_init` starts, and return the attempt with the lowest objective.

    It warns if that attempt stops short of `tol`, unless a set number of iterations was asked for:
    by ``tol=0``, or by a model whose schedule has `default_iter` of them.
    """
    random, fits = checks.generator(random_state), list[Fit[Tables]]()
    for attempt in range(checks.count(n_init, "n_init")):
        with Monitor(tol, max_iter, callback, verbose) as monitor:
            tables, values, converged = steps.start(random, attempt), [], False
            for _ in range(monitor.iterations_left(default_iter or DEFAULT_ITERATIONS)):
                value, tables = steps.step(tables)
                values.append(value)
                monitor.record("em", value, lambda now=tables: now)  # type: ignore[misc]
                scale = getattr(steps, "scale", None)
                tolerance = monitor.tolerance(value) if scale is None else monitor.tol * scale
                converged = remaining_decrease(values) < tolerance
                if converged or monitor.stopped:
                    break
        fits.append(Fit(tables, steps.value(tables), converged, monitor.history))
        fits = [min(fits, key=lambda fit: fit.objective)]
        if monitor.stopped:
            break
    if default_iter is None and tol and not fits[0].converged and not monitor.stopped:
        warn(
            f"EM stopped after {len(fits[0].history)} iterations, short of tol={tol:g}; "
            "raise max_iter or tol"
        )
    return fits[0]
