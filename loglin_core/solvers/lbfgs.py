"""L-BFGS through scipy."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from loglin_core.solvers.objective import Objective, Precision
from loglin_core.solvers.stopping import Iterate
from loglin_core.support.arrays import Floats
from loglin_core.support.blas import scipy_blas

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

# scipy's time goes with the history's length. Where that matters, 4 is hardly worse than more.
HISTORY, SHORT_HISTORY, MANY_WEIGHTS = 10, 4, 50_000
# For few weights and many examples a long one costs little, and may halve the iterations.
LONG_HISTORY, FEW_WEIGHTS, MUCH_WORK = 80, 500, 2e6
# scipy's workspace has (2 * history + 5) numbers a weight, and unchecked 32-bit offsets.
MAX_WEIGHTS = (2**31 - 10_000) // (2 * SHORT_HISTORY + 5)


def lbfgs(
    objective: Objective,
    start: Floats,
    precision: Precision,
    should_stop: Callable[[Iterate], bool],
) -> Iterate:
    """Minimise in variables scaled by the objective's preconditioner; return the last iterate."""
    from scipy.optimize import minimize

    scales = objective.step_scales()
    halted, release = False, -objective.traits.user_defined

    def evaluate(z: Floats) -> tuple[float, Floats]:
        with scipy_blas.held(release):
            value, gradient = objective.evaluate(z * scales, precision)
        gradient *= scales
        return value, gradient

    def after_iteration(intermediate_result: "OptimizeResult") -> None:
        nonlocal halted
        state = intermediate_result
        with scipy_blas.held(release):
            halted = should_stop(Iterate(float(state.fun), lambda: state.x * scales))
        if halted:
            raise StopIteration

    history = HISTORY if len(start) < MANY_WEIGHTS else SHORT_HISTORY
    if len(start) < FEW_WEIGHTS and objective.traits.work > MUCH_WORK:
        history = LONG_HISTORY
    # Stopping is ours, so scipy's tests are off.
    options = {"maxcor": history, "ftol": 0, "gtol": 0, "maxiter": 2**30, "maxfun": 2**30}
    with scipy_blas.held():
        result = minimize(  # type: ignore[call-overload]
            evaluate,
            start / scales,
            jac=True,
            method="L-BFGS-B",
            callback=after_iteration,
            options={**options, "maxls": 50},
        )
    weights = result.x * scales
    if halted:
        return Iterate(float(result.fun), lambda: weights)
    # The line search found no lower point.
    last = Iterate(objective.evaluate(weights, precision)[0], lambda: weights, np.inf, stalled=True)
    should_stop(last)
    return last
