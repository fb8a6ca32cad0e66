"""A JointMaxEnt's objective, and its minimisation whatever the units of the features.

Real-valued features may differ in scale by many powers of ten, or be nearly equal, as a year and
its square are. So the solver works in variables that make the Hessian at its start the identity.
These come from a QR factorisation of the features, which loses half the digits that the Hessian
itself would. The curvature changes with the weights, so that is repeated until nothing is gained.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.kernels import logsumexp, softmax
from loglin_core.models.networks.maxent_state import MaxEntWeights, real_valued
from loglin_core.solvers.basis import orthonormalize
from loglin_core.solvers.monitor import Monitor, NestedMonitor, Result
from loglin_core.solvers.objective import LogLinearObjective, Objective, Traits
from loglin_core.solvers.solve import solve
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats
from loglin_core.support.errors import warn
from loglin_core.support.types import RandomState

FEW_COLUMNS = 100  # up to here all are whitened together, and above it only the real-valued
MAX_COLUMNS, MAX_CELLS = 1500, 5 * 10**7  # to whiten; more are only scaled
MAX_ROUNDS = 200


class MaxEntLikelihood(LogLinearObjective):
    """``total * log Z(w) - counts . w``, where Z sums over a space or averages over samples.

    The features and their counts are centred, which changes only the counts that are reported.
    """

    def __init__(
        self, state: MaxEntWeights, counts: Floats, total: float, l1: float = 0, l2: float = 0
    ) -> None:
        super().__init__(len(counts), l1, l2, 0, 1)
        self.state, self.matrix, self.is_sampled = state, state.features, state.space is None
        # Z does not depend on a feature that no sample has, so its weight would only diverge.
        self.unseen = self.is_sampled & (counts != 0) & (abs(self.matrix).sum(axis=0) == 0)
        self.counts, self.observed, self.total = counts, np.where(self.unseen, 0, counts), total
        self.base_scores: Floats | float = 0.0
        work = 2 * self.matrix.nnz + 20 * (n := self.matrix.shape[0])
        self.traits = Traits(work, 1 + n * len(counts) * (4 + len(counts) / 8) / work, convex=True)

    def scores(self, w: Floats) -> Floats:
        """Return the score of each outcome or sample."""
        return np.asarray(self.matrix @ w + self.base_scores)

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        log_z = logsumexp(scores := self.scores(w))
        loss = self.total * (log_z - self.is_sampled * np.log(len(scores))) - self.observed @ w
        return float(loss), self.total * (np.exp(scores - log_z) @ self.matrix) - self.observed

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        loss, gradient = self.loss_and_gradient(w)
        observed = self.observed + self.total * self.state.centres
        return loss, observed, observed + gradient

    def sampled_gradient(self, w: ArrayLike) -> tuple[Floats, Floats]:
        """Return the gradient of the loss, and its standard error, which is 0 over a space."""
        p = softmax(self.scores(checks.weight_vector(w, "w", self.n_weights)))
        means, squares = p @ self.matrix, p * p
        spread = squares @ self.matrix.power(2) - 2 * means * (squares @ self.matrix)
        errors = np.sqrt(np.maximum(spread + means**2 * squares.sum(), 0))
        return self.total * means - self.observed, self.is_sampled * self.total * errors

    def apply_hessian(self, w: Floats, v: Floats) -> Floats:
        p, along = softmax(self.scores(w)), self.matrix @ v
        return np.asarray(self.total * ((p * (along - p @ along)) @ self.matrix) + 2 * self.l2 * v)

    def hessian_matrix(self, w: Floats) -> Floats:
        p, step = softmax(self.scores(w)), 2**20 // max(len(w), 1) + 1
        means, covariance = p @ self.matrix, np.zeros((len(w), len(w)))
        for first in range(0, len(p), step):
            rows = self.matrix[first : first + step].toarray() - means
            covariance += (rows.T * p[first : first + step]) @ rows
        return np.asarray(self.total * covariance + 2 * self.l2 * np.eye(len(w)))

    def step_scales(self) -> Floats:
        variances = self.matrix.power(2).mean(axis=0) - self.matrix.mean(axis=0) ** 2
        curvatures = self.total * np.maximum(variances, 0) + 2 * self.l2
        return np.asarray(np.where(curvatures > 1e-200, curvatures, 1) ** -0.5)


def minimize(
    objective: MaxEntLikelihood,
    start: Floats,
    monitor: Monitor,
    solver: str = "auto",
    random_state: RandomState = 0,
    warns: bool = True,
) -> Result:
    """Run a solver to convergence, and warn if that was not reached."""
    real = real_valued(objective.matrix)
    if not real.any() or solver in ("gis", "iis", "sgd", "dual"):  # which `solve` refuses
        return solve(objective, start, solver, monitor, random_state, warns=warns)
    if objective.l1:
        result = solve(objective, start, solver, monitor, random_state, warns=False)
        if monitor.iterations_left() > 0:
            result = _feature_sign_search(objective, result, real, monitor)
    else:
        with monitor:
            result = _solve_whitened(objective, start, real, monitor, solver)
    if warns and not result.converged and not monitor.stopped:
        warn(
            f"training stopped after {len(monitor.history)} iterations, short of "
            f"tol={monitor.tol:g}; use solver='auto', raise max_iter or tol, or penalise more"
        )
    return result


def match_moments(state: MaxEntWeights, columns: list[int], means: Floats) -> Result | None:
    """Return weights, on some columns only, under which those have these means; else None."""
    chosen = replace(state, matrix=(matrix := state.features[:, columns]))
    objective = MaxEntLikelihood(chosen, means - state.centres[columns], 1.0)
    # At the optimum the objective is an entropy, so a value below all entropies rules one out.
    bound = -1e-6 - objective.is_sampled * np.log(matrix.shape[0])
    monitor = Monitor(1e-15, 500, lambda record: record["objective"] < bound)
    result = minimize(objective, np.zeros(len(means)), monitor, warns=False)
    sizes = abs(matrix).max(axis=0).toarray().ravel() if len(means) else 0
    gaps = objective.loss_and_gradient(result.weights)[1] - objective.unseen * objective.counts
    if monitor.stopped or (np.abs(gaps) > 1e-8 * sizes + 4 * np.spacing(np.abs(means))).any():
        return None
    (weights := np.zeros(len(state.encoder)))[columns] = result.weights
    return replace(result, weights=weights)


def _solve_whitened(
    objective: MaxEntLikelihood, w: Floats, real: Flags, monitor: Monitor, solver: str
) -> Result:
    """Solve in whitened variables, and whiten again, until the objective stops falling."""
    value, converged = objective.value_at(w), False
    for _ in range(MAX_ROUNDS):
        if monitor.iterations_left() <= 0:
            break
        whitened = _Whitened(objective, w, real, np.ones(len(w), bool), np.zeros(len(w)))
        nested = NestedMonitor(monitor, whitened.weights)
        inner = solve(whitened, np.zeros(whitened.n_weights), solver, nested, warns=False)
        w = whitened.weights(z := inner.weights)
        before, value = value, objective.value_at(w)
        # Weights of nearly equal features can be too large for float64 to hold their difference.
        rounding, tolerance = abs(value - inner.objective), monitor.tolerance(value)
        converged = bool(inner.converged) and rounding <= max(tolerance, 1e-11 * abs(value))
        # While an outlier's probability vanishes, its curvature hides what is left to gain.
        is_flatter = z @ whitened.apply_hessian(z, z) < z @ whitened.apply_hessian(0 * z, z) / 2
        if not before - value > max(0 if is_flatter else tolerance, 1e-13 * abs(value)):
            break
    return monitor.result(w, value, converged)


def _feature_sign_search(
    objective: MaxEntLikelihood, result: Result, real: Flags, monitor: Monitor
) -> Result:
    """Finish an l1 problem, which is smooth while no weight changes sign (Lee et al., 2007)."""
    w, l1, tolerance = result.weights, objective.l1, monitor.tolerance(result.objective) / 10
    signs, tried, converged = np.sign(w), np.zeros(len(w), bool), False
    for _ in range(MAX_ROUNDS):
        whitened = _Whitened(objective, w, real, signs != 0, l1 * signs)
        start, before = np.zeros(whitened.n_weights), objective.value_at(w)
        inner = solve(whitened, start, "auto", Monitor(1e-14, 30), warns=False)
        step = whitened.weights(inner.weights) - w
        crossing = signs * (w + step) < 0
        reach = np.where(crossing, -w / np.where(crossing, step, 1), np.inf)
        length = reach.min(initial=1.0)
        w = np.where(reach == length, 0, w + length * step)
        signs, gained = np.sign(w), before - objective.value_at(w) > tolerance
        tried &= not gained
        if crossing.any() or gained:
            continue
        gradient = objective.evaluate(w)[1]
        excess = (np.abs(gradient) - l1) * objective.step_scales() * ((w == 0) & ~tried)
        if converged := bool(excess.max() <= 0):
            break
        k = excess.argmax()
        signs[k], tried[k] = -np.sign(gradient[k]), True
    return replace(result, weights=w, objective=objective.value_at(w), converged=converged)


class _Whitened(Objective):
    """The smooth part of an objective plus ``slope . w``, over steps in its `free` weights."""

    def __init__(
        self, objective: MaxEntLikelihood, start: Floats, real: Flags, free: Flags, slope: Floats
    ) -> None:
        from scipy.sparse import csr_array, diags, eye, hstack

        matrix, total, self._l2 = objective.matrix, objective.total, objective.l2
        mixed = free if free.sum() <= FEW_COLUMNS else free & real
        if mixed.sum() > MAX_COLUMNS or mixed.sum() * matrix.shape[0] > MAX_CELLS:
            mixed = np.zeros_like(free)
        scores, block = objective.scores(start), matrix[:, mixed].toarray()
        p, ridge = softmax(scores), np.sqrt(2 * objective.l2)
        roots = np.sqrt(total * p)[:, None]
        rounding = np.maximum(1e-14 * np.linalg.norm(roots * block, axis=0), 1e-100)
        stacked = np.vstack([roots * (block - p @ block), ridge * np.eye(len(rounding))])
        mixing = orthonormalize(stacked, np.minimum(rounding, ridge / 2 or np.inf))[1]

        identity = csr_array(eye(len(start)))
        scaled = csr_array(diags(objective.step_scales()))[:, free & ~mixed]
        self._steps = csr_array(hstack([identity[:, mixed] @ csr_array(mixing), scaled]))
        features = csr_array(hstack([csr_array(block @ mixing), matrix @ scaled]))
        state = replace(objective.state, matrix=features)
        self._loss = MaxEntLikelihood(state, objective.observed @ self._steps, total)
        self._loss.base_scores = scores
        self._start, self._slope, self._constant = start, slope, -float(objective.observed @ start)
        super().__init__(features.shape[1], n_threads=1)
        self.traits = self._loss.traits._replace(whitened=True, has_outliers=True)

    def weights(self, z: Floats) -> Floats:
        """Return the weights that some variables stand for."""
        return np.asarray(self._start + self._steps @ z)

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        (loss, gradient), weights = self._loss.loss_and_gradient(w), self.weights(w)
        linear = self._slope + self._l2 * weights
        loss += self._constant + float(linear @ weights)
        return loss, gradient + (linear + self._l2 * weights) @ self._steps

    def apply_hessian(self, w: Floats, v: Floats) -> Floats:
        penalty = 2 * self._l2 * (self._steps @ v) @ self._steps
        return np.asarray(self._loss.apply_hessian(w, v) + penalty)

    def hessian_matrix(self, w: Floats) -> Floats:
        penalty = 2 * self._l2 * (self._steps.T @ self._steps).toarray()
        return np.asarray(self._loss.hessian_matrix(w) + penalty)
