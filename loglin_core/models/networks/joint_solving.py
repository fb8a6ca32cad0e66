"""Minimising a JointMaxEnt's objective, whatever the units of its features.

Real-valued features may differ in scale by many powers of ten, or be nearly equal, as a year and
its square are. So the solver works in variables that make the Hessian at its start the identity.
These come from a QR factorisation of the features, which loses half the digits that the Hessian
itself would. The curvature changes with the weights, so that is repeated until nothing is gained.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from loglin_core.kernels import softmax
from loglin_core.models.networks.joint_features import JointLikelihood, real_columns
from loglin_core.solvers.basis import orthonormalize
from loglin_core.solvers.monitor import Monitor, NestedMonitor, Result
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.solve import solve as run_solver
from loglin_core.support.arrays import Flags, Floats
from loglin_core.support.errors import warn

FEW_COLUMNS = 100  # up to here all are whitened together, and beyond it only the real-valued
MOST_COLUMNS, MOST_CELLS = 1500, 5 * 10**7  # to whiten; more are only scaled
MOST_ROUNDS = 200


def solve(
    objective: JointLikelihood,
    start: Floats,
    monitor: Monitor,
    solver: str,
    random_state: Any,
    warns: bool = True,
) -> Result:
    """Run a solver to convergence, and warn if that was not reached."""
    real = real_columns(objective.matrix)
    if not real.any() or solver in ("gis", "iis", "sgd", "dual"):  # which `run_solver` refuses
        return run_solver(objective, start, solver, monitor, random_state, warns=warns)
    if objective.l1:
        result = run_solver(objective, start, solver, monitor, random_state, warns=False)
        if monitor.iterations_left() > 0:
            result = _feature_sign_search(
                objective, result, real, monitor.tolerance(result.objective)
            )
    else:
        with monitor:
            result = _rewhitened(objective, start, real, monitor, solver)
    if warns and not result.converged and not monitor.stopped:
        warn(
            f"training stopped after {len(monitor.history)} iterations, short of "
            f"tol={monitor.tol:g}; use solver='auto', raise max_iter or tol, or penalise more"
        )
    return result


def _rewhitened(
    objective: JointLikelihood, w: Floats, real: Flags, monitor: Monitor, solver: str
) -> Result:
    value, name, converged = objective.value_at(w), "none", False
    for _ in range(MOST_ROUNDS):
        if monitor.iterations_left() <= 0:
            break
        whitened = _Whitened(objective, w, real, np.ones(len(w), bool), np.zeros(len(w)))
        stage = NestedMonitor(monitor, whitened.weights)
        found = run_solver(whitened, np.zeros(whitened.n_weights), solver, stage, warns=False)
        w, name = whitened.weights(found.weights), name if found.solver == "none" else found.solver
        before, value = value, objective.value_at(w)
        # Weights of nearly equal features can be too large for float64 to hold their difference.
        is_held = abs(value - found.objective) <= max(monitor.tolerance(value), 1e-11 * abs(value))
        converged = bool(found.converged) and is_held
        # While an outlier's probability vanishes, its curvature hides what is left to gain.
        z = found.weights
        is_flatter = z @ whitened.apply_hessian(z, z) < z @ whitened.apply_hessian(0 * z, z) / 2
        if not before - value > max(
            (not is_flatter) * monitor.tolerance(value), 1e-13 * abs(value)
        ):
            break
    if monitor.best is not None:
        w, value = monitor.best[1], monitor.history[monitor.best[0]]["objective"]
    return Result(w, value, name, converged, monitor.history)


def _feature_sign_search(
    objective: JointLikelihood, result: Result, real: Flags, allowed: float
) -> Result:
    """Finish an l1 problem, which is smooth while no weight changes sign (Lee et al., 2007)."""
    w, l1, converged = result.weights, objective.l1, False
    signs, tried = np.sign(w), np.zeros(len(w), bool)
    for _ in range(MOST_ROUNDS):
        whitened, before = (
            _Whitened(objective, w, real, signs != 0, l1 * signs),
            objective.value_at(w),
        )
        found = run_solver(
            whitened, np.zeros(whitened.n_weights), "auto", Monitor(1e-14, 30), warns=False
        )
        step = whitened.weights(found.weights) - w
        crossing = signs * (w + step) < 0
        reach = np.where(crossing, -w / np.where(crossing, step, 1), np.inf)
        share = reach.min(initial=1.0)
        w = np.where(reach == share, 0, w + share * step)
        signs, gained = np.sign(w), before - objective.value_at(w) > allowed / 10
        tried &= not gained
        if crossing.any() or gained:
            continue
        slope = objective.evaluate(w)[1]
        excess = (np.abs(slope) - l1) * objective.step_scales() * ((w == 0) & ~tried)
        if converged := bool(excess.max() <= 0):
            break
        k = excess.argmax()
        signs[k], tried[k] = -np.sign(slope[k]), True
    return replace(result, weights=w, objective=objective.value_at(w), converged=converged)


class _Whitened(Objective):
    """The smooth part of an objective plus ``slope . w``, over steps in its `free` weights."""

    def __init__(
        self, objective: JointLikelihood, start: Floats, real: Flags, free: Flags, slope: Floats
    ) -> None:
        from scipy.sparse import csr_array, diags, eye, hstack

        matrix, total, self._ridge = objective.matrix, objective._total, objective.l2
        mixed = free if free.sum() <= FEW_COLUMNS else free & real
        if mixed.sum() > MOST_COLUMNS or mixed.sum() * matrix.shape[0] > MOST_CELLS:
            mixed = np.zeros_like(free)
        scores, block = objective.scores(start), matrix[:, mixed].toarray()
        p = softmax(scores)
        roots = np.sqrt(total * p)[:, None]
        rounding = np.maximum(1e-14 * np.linalg.norm(roots * block, axis=0), 1e-100)
        ridge = np.sqrt(2 * objective.l2)
        stacked = np.vstack([roots * (block - p @ block), ridge * np.eye(len(rounding))])
        mixing = orthonormalize(stacked, np.minimum(rounding, ridge / 2 or np.inf))[1]

        units = csr_array(eye(len(start)))
        scaled = csr_array(diags(objective.step_scales()))[:, free & ~mixed]
        self._steps = csr_array(hstack([units[:, mixed] @ csr_array(mixing), scaled]))
        features = csr_array(hstack([csr_array(block @ mixing), matrix @ scaled]))
        observed = objective.observed @ self._steps
        self._loss = JointLikelihood(features, objective.sampled, observed, total, 0, 0, scores)
        self._start, self._slope, self._constant = start, slope, -float(objective.observed @ start)
        super().__init__(features.shape[1], n_threads=1)
        self.traits = self._loss.traits._replace(whitened=True, has_outliers=True)

    def weights(self, z: Floats) -> Floats:
        """Return the weights that some variables stand for."""
        return np.asarray(self._start + self._steps @ z)

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        (loss, gradient), weights = self._loss.loss_and_gradient(w), self.weights(w)
        pull = self._slope + self._ridge * weights
        loss += self._constant + float(pull @ weights)
        return loss, gradient + (pull + self._ridge * weights) @ self._steps

    def apply_hessian(self, w: Floats, v: Floats) -> Floats:
        penalty = 2 * self._ridge * (self._steps @ v) @ self._steps
        return np.asarray(self._loss.apply_hessian(w, v) + penalty)

    def hessian_matrix(self, w: Floats) -> Floats:
        penalty = 2 * self._ridge * (self._steps.T @ self._steps).toarray()
        return np.asarray(self._loss.hessian_matrix(w) + penalty)
