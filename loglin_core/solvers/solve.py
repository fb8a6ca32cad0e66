"""The entry point of training: runs a solver by name, and reports how that ended."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.solvers import auto, preconditioning
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.monitor import DEFAULT_TOL, Callback, Monitor, NestedMonitor, Result
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.run import Run, Solution, why_unsuitable
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.blas import numpy_blas
from loglin_core.support.errors import warn
from loglin_core.support.types import RandomState

SOLVERS = ("auto", "lbfgs", "gis", "iis", "cg", "newton-cg", "gd", "sgd", "owlqn", "dual")
PERCEPTRON_EPOCHS = 10  # without max_iter


def minimize(
    objective: Objective,
    start: ArrayLike | None = None,
    *,
    solver: str = "auto",
    tol: float = DEFAULT_TOL,
    max_iter: int | None = None,
    callback: Callback | None = None,
    random_state: RandomState = 0,
    verbose: bool = False,
) -> Result:
    """Minimise an objective, as a model's `fit` does.

    Parameters
    ----------
    objective : Objective
    start : array, optional
        The first weights; zeros by default.
    solver : str
        "gis", "iis", "sgd" and "dual" need the objective of a conditional model.
    tol, max_iter, callback, random_state, verbose
        As for the models.

    Returns
    -------
    Result
    """
    n = objective.n_weights
    weights = np.zeros(n) if start is None else checks.weight_vector(start, "start", n)
    monitor = Monitor(tol, max_iter, callback, verbose)
    checks.choice(solver, "solver", SOLVERS)
    return solve(objective, weights, solver, monitor, random_state)


def solve(
    objective: Objective,
    start: Floats,
    solver: str,
    monitor: Monitor,
    random_state: RandomState = 0,
    *,
    warns: bool = True,
    seen: float | None = None,
) -> Result:
    """Run one of `SOLVERS`, "margin" or "perceptron", and warn if it does not converge.

    With `seen`, an online solver goes on from so many examples in earlier batches. It then runs the
    monitor's `max_iter` epochs, with no preconditioning and no test of convergence.
    """
    run = Run(objective, monitor, checks.seed(random_state) + int(seen or 0), seen or 0.0)
    if reason := why_unsuitable(solver, objective):
        raise ValueError(f"{f'solver={solver!r}' if seen is None else 'partial_fit'} {reason}")
    if seen is not None or solver == "perceptron":
        return _result(run, _run_epochs(run, solver, start, whitens=seen is None), None)

    is_rounded, is_tiny = False, objective.n_weights < 64 and objective.traits.work < 4096
    with monitor, numpy_blas.held(not (objective.traits.user_defined or is_tiny)):
        if isinstance(objective, ExampleSum) and objective.n_weights:
            found, is_rounded = preconditioning.solve(objective, start, solver, monitor, run.seed)
        else:
            found = auto.descend(run, solver, Solution(start))
    if is_separable := _is_separable(objective, found):
        warn("the data is separable, so without a penalty the weights grow for ever; set l2 > 0")
    elif is_rounded:
        warn(
            "float64 weights cannot hold the optimum, because some features differ only in "
            "their last digits; subtract their offsets or strengthen the penalty"
        )
    elif warns and not found.converged and not monitor.stopped:
        who = repr(monitor.solver) if monitor.history else "training"
        advice = "" if solver in ("auto", "margin") else "use solver='auto', "
        warn(
            f"{who} stopped after {len(monitor.history)} iterations, short of "
            f"tol={monitor.tol:g}; {advice}raise max_iter, tol or the penalty"
        )
    converged = found.converged and not is_separable and not is_rounded
    return _result(run, found, None if monitor.settled and not converged else converged)


def _run_epochs(run: Run, solver: str, start: Floats, whitens: bool) -> Solution:
    """Run a set number of epochs, on whitened columns where their units would stall them."""
    monitor = run.monitor
    assert isinstance(run.objective, ExampleSum)
    change = preconditioning.ChangeOfVariables(run.objective)
    if whitens:
        change = preconditioning.whiten_large_columns(run.objective)
    monitor.tol = 0
    monitor.expect_noise()
    run = replace(run, objective=change.objective, monitor=NestedMonitor(monitor, change.undo))
    with monitor:
        found = run.solve(solver, Solution(change.apply(start)), PERCEPTRON_EPOCHS)
    return found._replace(weights=change.undo(found.weights))


def _is_separable(objective: Objective, found: Solution) -> bool:
    if objective.l1 or objective.l2 or not isinstance(objective, ExampleSum):
        return False
    if math.isnan(found.value) or not found.weights.any():
        return False
    # Only if every example is already right does the loss vanish as the weights are stretched.
    return objective.value_at(64 * found.weights) <= max(1e-3 * found.value, 1e-9)


def _result(run: Run, found: Solution, converged: bool | None) -> Result:
    result = run.monitor.result(found.weights, found.evaluated(run.objective).value, converged)
    if not -1e150 <= result.weights.min(initial=0) <= result.weights.max(initial=0) <= 1e150:
        raise ValueError("the weights overflowed; scale the features or strengthen the penalty")
    return result
