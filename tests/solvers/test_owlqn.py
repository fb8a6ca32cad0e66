"""The compiled L-BFGS, against the two-loop recursion as textbooks give it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from loglin_core.solvers import Objective, minimize, run


class Bowl(Objective):
    """A smooth convex function whose weights have scales of their own."""

    def __init__(self, n, unit, n_threads):
        super().__init__(n, n_threads=n_threads)
        random = np.random.default_rng(0)
        self.scales = unit * random.uniform(0.5, 2, n)
        self.centre, self.steepness = random.normal(size=n), random.uniform(0.05, 1, n)

    def loss_and_gradient(self, w):
        z = w / self.scales - self.centre
        slopes = self.steepness * (z + np.tanh(z)) / self.scales
        return self.steepness @ (z * z / 2 + np.log(np.cosh(z))), slopes

    def step_scales(self):
        return self.scales


def textbook_values(objective, n_iterations, history):
    """Return the objective after each of some steps, which backtrack to a parabola's minimum."""
    w, pairs, values = np.zeros(objective.n_weights), [], []
    metric, (value, gradient) = objective.scales**2, objective.loss_and_gradient(w)
    for _ in range(n_iterations):
        step, alphas = -gradient, []
        for s, y in reversed(pairs):
            alphas.append(s @ step / (s @ y))
            step = step - alphas[-1] * y
        if pairs:
            s, y = pairs[-1]
            step = metric * step * (s @ y) / (y @ (metric * y))
        else:
            step = metric * step / max(1, np.sqrt(step @ (metric * step)))
        for s, y in pairs:
            step = step + (alphas.pop() - y @ step / (s @ y)) * s
        while (rise := objective.loss_and_gradient(w + step)[0] - value) > 1e-4 * (step @ gradient):
            step = step * np.clip(step @ gradient / (2 * (step @ gradient - rise)), 0.1, 0.5)
        w = w + step
        value, later = objective.loss_and_gradient(w)
        pairs, gradient = [*pairs, (step, later - gradient)][-history:], later
        values.append(value)
    return values


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
@pytest.mark.parametrize(("n", "history"), [(37, 48), (2051, 8), (100_003, 8)])
@pytest.mark.parametrize(("single", "tolerance"), [(False, 1e-9), (True, 1e-4)])
@pytest.mark.parametrize("unit", [1, 1e60])  # which floats cannot hold
def test_it_takes_the_textbook_steps(monkeypatch, n, history, single, tolerance, unit):
    monkeypatch.setattr(run, "SINGLE_WORK", 0)
    objective = Bowl(n, unit, n_threads=2)
    objective.traits = objective.traits._replace(supports_single=single)
    found = minimize(objective, solver="owlqn", max_iter=12, tol=1e-6)
    values = [record["objective"] for record in found.history]
    assert_allclose(values, textbook_values(objective, 12, history), tolerance)
    assert single != np.allclose(values, textbook_values(objective, 12, history), 1e-11, 0)
