"""solver="auto": SDCA for large problems, Newton's method for small ones, and else L-BFGS.

Choices follow counted work and progress, never the clock, so that runs repeat.
"""

import math
from functools import cache, partial
from itertools import count

from loglin_core.problems import Problem
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.run import Run, Solution, why_unsuitable
from loglin_core.solvers.stopping import Iterate
from loglin_core.support.arrays import Floats

SDCA_BYTES = 2**31  # the most that SDCA's dual variables may take, unless the weights are many
NEWTON_WEIGHTS = 1500  # the most that Newton's method takes
CALL_WORK = 2e5  # the cost of calling a kernel, in multiply-adds


def newton_cost(objective: Objective) -> float:
    """Estimate what a Newton step costs, in evaluations; infinite where it does not apply."""
    traits, n = objective.traits, objective.n_weights
    if not traits.convex or n > NEWTON_WEIGHTS:
        return math.inf
    return (traits.hessian_cost or 3.0 * n) + n**3 / (2 * (traits.work + CALL_WORK))


def _newton_is_cheap(objective: Objective) -> bool:
    return newton_cost(objective) <= max(16, 1e8 / (objective.traits.work + CALL_WORK))


def suits_sdca(run: Run, start: Floats) -> bool:
    """Tell whether SDCA is likely to be the fastest solver."""
    objective = run.objective
    if not isinstance(objective, ExampleSum) or why_unsuitable("dual", objective):
        return False
    if _newton_is_cheap(objective) or (objective.traits.remote and start.any()):
        return False
    if objective.problems.first(_has_short_binary_rows):
        return False
    allowed = max(SDCA_BYTES, 100 * objective.n_weights)  # L-BFGS would take more than the latter
    return 4 * objective.n_dual_variables(run.precision("dual")) <= allowed


def try_sdca(run: Run, start: Solution) -> Solution:
    """Run SDCA for as long as it makes good progress, and never end above the start."""
    start_value = cache(partial(run.objective.value_at, start.weights))  # it is seldom needed
    gaps, values = list[float](), [math.inf]

    def is_slow(iterate: Iterate) -> bool:
        gaps.append(min([iterate.remaining, *gaps[-1:]]))
        values.append(iterate.objective)
        allowance = (30, 10, 3, 1.01)[min(len(gaps) - 1, 3)]
        if not values[-1] < values[-2] and not values[-1] < allowance * start_value():
            return True
        return len(gaps) > 10 and not gaps[-1] < 0.6 * gaps[-9]

    found = run.solve("dual", start, give_up=is_slow)
    if found.converged or found.value < start_value():
        return found
    return found._replace(weights=start.weights, value=start_value())


def _has_short_binary_rows(problem: Problem) -> bool:
    """Tell short rows of two classes, for which a batch pass costs a seventh of an SDCA epoch."""
    corpus, index, n = problem.corpus, problem.blocks[0].index, len(problem.sample_weights)
    is_short = len(corpus.ids) + n * len(corpus.dense_ids) <= 16 * n
    return problem.starts is None and index.n_labels == 1 and is_short and index.size + 1 < n


def descend(run: Run, solver: str, start: Solution) -> Solution:
    """Run a named solver, or for "auto" the batch solvers that suit the objective."""
    objective, traits, found = run.objective, run.objective.traits, start
    if not objective.n_weights:
        return start._replace(converged=True)
    if solver != "auto":
        return run.solve(solver, start)
    if (cost := newton_cost(objective)) < math.inf:
        if not _newton_is_cheap(objective):  # take cheap steps until they cost four of Newton's
            steps, budget = count(1), int(4 * cost)
            found = run.solve("owlqn", found, give_up=lambda _: next(steps) >= budget, single=False)
        if not found.converged:
            found = run.solve("newton", found, 50 if objective.l1 and traits.whitened else 200)
            if traits.has_outliers and not (found.stalled or objective.l1):
                return found  # a first-order method would mistake the same slowdown for the end
    if found.converged:
        return found
    # scipy spends about as long on a weight as the kernels do on 500 multiply-adds.
    # On a cluster, all workers would wait for that.
    is_light = 1000 * objective.n_weights > traits.work + CALL_WORK
    return run.solve("owlqn" if objective.l1 or is_light or traits.remote else "lbfgs", found)
