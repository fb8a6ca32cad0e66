"""Training by the methods that never see Z, and mending what they get wrong."""

from dataclasses import replace
from typing import Any

import numpy as np

from loglin_core.models.networks.balancing import Balanced, Balancer
from loglin_core.models.networks.objectives import Local, Persistent
from loglin_core.models.networks.rows import Learned
from loglin_core.solvers.monitor import Monitor, Result
from loglin_core.solvers.sampled import Sampled, descend
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids
from loglin_core.support.errors import warn

MOST_MISFIT = 0.015  # in a share or a state's frequency, before the pseudo-likelihood is refined
WARNED_MISFIT = 0.15
REFINING_ITERATIONS = 8


def balancer_of(objective: Local, random_state: Any) -> Balancer:
    """Return a balancer of the objective's graph and rows."""
    random = np.random.default_rng(checks.seed(random_state))
    return Balancer(
        objective._cells, objective._data, objective.l1 > 0, random, objective.n_threads
    )


def mended(
    result: Result, objective: Local, balancer: Balancer, model: Any
) -> tuple[Result, Ids | None]:
    """Return the result with its modes balanced, and a state in each of them.

    If the model names the pseudo-likelihood as its method, the weights stay at that optimum.
    """
    w, plain = result.weights, model.method == "pseudo"
    pull = (
        objective.l1 + 2 * objective.l2 * np.abs(w).max(initial=0)
    ) / objective._data.weights.sum()

    def misfit(found: Balanced) -> float:
        """Return how far the model is from the data, beyond what the penalties explain."""
        return max(found.gap, balancer.misfit(found.weights)) - float(pull)

    found = balancer.balanced(w, 0) if plain else balancer.balanced(w)
    gap = misfit(found)
    if gap > MOST_MISFIT and not plain and not isinstance(objective, Sampled):
        found = balancer.balanced(_refined(found.weights, objective, model))
        gap = misfit(found)
    if gap > WARNED_MISFIT:
        advice = "method='auto'" if plain else "a larger l2, more rows, or a directed model"
        warn(
            f"after training, the probability of some state or cluster of states is {gap:.2f} "
            f"from its frequency in the data; try {advice}"
        )
    if found.weights is not w:  # they are no longer the optimum of that objective
        value = objective.value_at(found.weights)
        result = replace(result, weights=found.weights, objective=value, converged=None)
    return result, found.modes


def _refined(w: Floats, objective: Local, model: Any) -> Floats:
    """Move towards the likelihood's optimum by small steps of persistent contrastive divergence."""
    free, w = (w != 0) | (not objective.l1), w.copy()  # edges that l1 took out stay out
    sampled = Persistent(
        Learned(objective._cells.at(w), objective._cells.places[free]), objective._data, model
    )
    sampled._rate /= 4
    own = balancer_of(sampled, model.random_state)
    w[free] = descend(
        sampled, w[free], Monitor(0, REFINING_ITERATIONS), "pcd", own.corrected
    ).weights
    return w
