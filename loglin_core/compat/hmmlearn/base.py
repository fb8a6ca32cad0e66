"""What hmmlearn's models share: the ``(X, lengths)`` layout, the chain's tables and the verbs."""

import math
import sys
from collections import deque
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.features.labels import LabelSets
from loglin_core.models.chains.emissions import ratio
from loglin_core.models.chains.series_hmm import given_distributions
from loglin_core.solvers.em import em
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, as_floats, as_integers, log, starts_of
from loglin_core.support.errors import not_fitted
from loglin_core.support.estimator import Estimator
from loglin_core.support.types import RandomState

DECODER_ALGORITHMS = frozenset(("viterbi", "map"))
Lengths = ArrayLike | None
# Runs an E-step and updates the emissions. Returns the log-likelihood, and the counts of the
# transitions with those of the first states below them.
Step = Callable[[], tuple[float, Floats]]


class ConvergenceMonitor:
    """Keeps each iteration's log-likelihood in `history`, and says when EM is to stop."""

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose = tol, n_iter, verbose
        self.history: deque[float] = deque()
        self.iter = 0

    def __repr__(self) -> str:
        shown = vars(self) | {"history": list(self.history)}
        return f"{type(self).__name__}({', '.join(f'{k}={shown[k]}' for k in sorted(shown))})"

    def report(self, log_prob: float) -> None:
        """Record an iteration."""
        if self.verbose:
            gain = log_prob - self.history[-1] if self.history else np.nan
            sys.stderr.write(f"{self.iter + 1:10d} {log_prob:16.8f} {gain:+16.8f}\n")
        self.history.append(log_prob)
        self.iter += 1

    @property
    def converged(self) -> bool:
        """Whether `n_iter` iterations are done, or the last one gained less than `tol`."""
        has_stalled = len(self.history) > 1 and self.history[-1] - self.history[-2] < self.tol
        return self.iter == self.n_iter or has_stalled


class _Steps:
    """EM on a model's own attributes, which is where hmmlearn's users watch it."""

    def __init__(self, model: "BaseHMM", step: Step) -> None:
        self._model, self._step = model, step

    def start(self, random: "np.random.Generator", attempt: int) -> None:
        return None

    def step(self, tables: None) -> tuple[float, None]:
        model, (log_likelihood, counts) = self._model, self._step()
        if "s" in model.params:
            model.startprob_ = mode(counts[-1], model.startprob_prior, model.startprob_)
        if "t" in model.params:
            model.transmat_ = mode(counts[:-1], model.transmat_prior, model.transmat_)
        model.monitor_.report(log_likelihood)
        return -log_likelihood, None

    def value(self, tables: None) -> float:
        return 0.0  # there is one attempt, so nothing to compare


def mode(counts: Floats, prior: ArrayLike, old: ArrayLike, keeps_zeros: bool = True) -> Floats:
    """Return the mode of a Dirichlet posterior for each row. One with no mass stays as it was."""
    old = np.asarray(old, np.float64)
    mass = np.maximum(counts + (np.asarray(prior) - 1), 0) * (old > 0 if keeps_zeros else 1)
    return ratio(mass, mass.sum(axis=-1, keepdims=True), old)


class BaseHMM(Estimator):
    """The verbs of hmmlearn's models.

    `X` has a row for each item of all sequences, end to end, and `lengths` has their lengths. The
    tables are plain attributes, which may be assigned at any time.
    """

    _tables: ClassVar[dict[str, str]]  # the attribute that each letter of `params` stands for
    n_components: int
    startprob_prior: ArrayLike
    transmat_prior: ArrayLike
    algorithm: str
    random_state: RandomState
    n_iter: int
    tol: float
    verbose: bool
    params: str
    init_params: str
    implementation: str
    startprob_: ArrayLike
    transmat_: ArrayLike

    def __post_init__(self) -> None:
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)

    def fit(self, X: ArrayLike, lengths: Lengths = None) -> Self:
        """Run EM. Tables in `init_params`, and any that are not set, are first estimated anew."""
        n_iter, monitor = checks.count(self.n_iter, "n_iter", 0), self.monitor_
        checks.count(self.n_components, "n_components", 1, MOST_LABELS)
        checks.choice(self.implementation, "implementation", ("log", "scaling"))
        values, before = checked_matrix(X), dict(vars(self))
        unset = {
            k for k, v in self._tables.items() if k in self.init_params or not hasattr(self, v)
        }
        if type(monitor) is ConvergenceMonitor and monitor.n_iter != n_iter:  # after `set_params`
            monitor.n_iter = n_iter
        try:
            steps = _Steps(self, self._prepare(values, _starts(lengths, len(values)), unset))
            monitor.iter = 0
            monitor.history.clear()
            em(steps, max_iter=n_iter, tol=0, callback=lambda _: monitor.converged)
        except Exception:
            vars(self).clear()
            vars(self).update(before)
            raise
        return self

    def score(self, X: ArrayLike, lengths: Lengths = None) -> float:
        """Return the log-likelihood of all the sequences."""
        return float(self._chains(X, lengths).log_partition().sum())

    def score_samples(self, X: ArrayLike, lengths: Lengths = None) -> tuple[float, Floats]:
        """Return the log-likelihood, and each row's posterior over the states."""
        chains = self._chains(X, lengths)
        return float(chains.log_partition().sum()), chains.marginals()

    def decode(
        self, X: ArrayLike, lengths: Lengths = None, algorithm: str | None = None
    ) -> tuple[float, Offsets]:
        """Return the best path's log probability, and its states.

        With ``"map"`` each row gets its likeliest state, and the number is the sum of their
        posteriors, as in hmmlearn.
        """
        chains, states = self._decoded(X, lengths, algorithm or self.algorithm)
        if (algorithm or self.algorithm) == "map":
            return float(chains.marginals().max(axis=1).sum()), states
        path = LabelSets.of_codes(states, chains.n_labels)
        return float(chains.log_weights(path)[0].sum()), states

    def predict(self, X: ArrayLike, lengths: Lengths = None) -> Offsets:
        """Return the states that `decode` finds."""
        return self._decoded(X, lengths, self.algorithm)[1]

    def predict_proba(self, X: ArrayLike, lengths: Lengths = None) -> Floats:
        """Return each row's posterior over the states."""
        return self._chains(X, lengths).marginals()

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, currstate: int | None = None
    ) -> tuple[np.ndarray, Offsets]:
        """Draw one sequence, and return its rows and states. `currstate` fixes the first state."""
        block, n = self._block(), self.n_components
        random = checks.generator(self.random_state if random_state is None else random_state)
        if currstate is not None:
            block[n] = log(np.eye(n)[checks.count(currstate, "currstate", 0, n - 1)])
        checks.cells(checks.count(n_samples, "n_samples") * n, "the sample")
        chains = ChainBatch(starts_of([n_samples]), block, 1, np.zeros((n_samples, n)))
        states = chains.sample(1, random)[0][0].astype(np.int64)
        return self._draw(states, random), states

    def get_stationary_distribution(self) -> Floats:
        """Return the distribution of the states that `transmat_` leaves as it is."""
        n, matrix = self.n_components, self._distributions("transmat_", self.n_components)
        equations = np.vstack([matrix.T - np.eye(n), np.ones(n)])
        return np.asarray(np.linalg.lstsq(equations, np.eye(n + 1)[n], rcond=None)[0].clip(0))

    def aic(self, X: ArrayLike, lengths: Lengths = None) -> float:
        """Return Akaike's information criterion."""
        return -2 * self.score(X, lengths) + 2 * self._n_parameters()

    def bic(self, X: ArrayLike, lengths: Lengths = None) -> float:
        """Return the Bayesian information criterion."""
        n_rows = len(checked_matrix(X))
        return -2 * self.score(X, lengths) + self._n_parameters() * math.log(n_rows)

    def _prepare(self, values: Floats, starts: Offsets, unset: set[str]) -> Step:
        """Give the `unset` tables a start, and return the step of EM on this data."""
        raise NotImplementedError

    def _compute_log_likelihood(self, X: ArrayLike) -> Floats:
        """Return the log probability of each row in each state."""
        raise NotImplementedError

    def _draw(self, states: Offsets, random: "np.random.Generator") -> np.ndarray:
        raise NotImplementedError

    def _n_parameters(self) -> int:
        return self.n_components**2 - 1

    def _table(self, name: str) -> Floats:
        if not hasattr(self, name):
            raise not_fitted(f"this {type(self).__name__} has no {name} yet; call fit, or set it")
        return as_floats(getattr(self, name), name)

    def _distributions(self, name: str, *sizes: int) -> Floats:
        """Return a table that has a row for each state, or with no sizes just one."""
        table = self._table(name)
        given_distributions(table, name, self.n_components, *sizes)
        return table

    def _block(self) -> Floats:
        n = self.n_components
        start, matrix = self._distributions("startprob_"), self._distributions("transmat_", n)
        return log(np.vstack([matrix, start, np.ones(n)]))

    def _chains(self, X: ArrayLike, lengths: Lengths) -> ChainBatch:
        block, scores = self._block(), as_floats(self._compute_log_likelihood(X), "the scores")
        return ChainBatch(_starts(lengths, len(scores)), block, checks.threads(None), scores)

    def _decoded(
        self, X: ArrayLike, lengths: Lengths, algorithm: str
    ) -> tuple[ChainBatch, Offsets]:
        checks.choice(algorithm, "algorithm", sorted(DECODER_ALGORITHMS))
        chains = self._chains(X, lengths)
        states = chains.marginals().argmax(axis=1) if algorithm == "map" else chains.best()
        return chains, states.astype(np.int64)


def checked_matrix(X: ArrayLike) -> Floats:
    """Return X as a matrix with no missing values."""
    values = as_floats(X, "X")
    if values.ndim != 2 or not values.size:
        raise ValueError(
            f"X must have the shape (n_samples, n_features), found {values.shape}; "
            "for one feature, pass X.reshape(-1, 1)"
        )
    if np.isnan(values.min()):
        row, column = divmod(int(np.isnan(values).argmax()), values.shape[1])
        raise ValueError(
            f"X contains NaN, in row {row}, column {column}; loglin_core's own HMMs take it "
            "as a missing value"
        )
    return values


def _starts(lengths: Lengths, n_rows: int) -> Offsets:
    sizes = np.array([n_rows]) if lengths is None else as_integers(lengths, "lengths")
    if sizes.ndim != 1 or (sizes < 0).any() or (sizes > n_rows).any() or sizes.sum() != n_rows:
        raise ValueError(f"lengths must sum to the {n_rows} rows of X, found {lengths!r:.80}")
    return starts_of(sizes)
