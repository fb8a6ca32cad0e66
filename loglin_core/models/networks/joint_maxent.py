"""The joint log-linear model with any features."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, replace
from itertools import islice
from operator import length_hint
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from loglin_core.features.discrete import valid_names
from loglin_core.kernels import logsumexp, softmax
from loglin_core.models.base import Summary
from loglin_core.models.networks.joint import JointTrained
from loglin_core.models.networks.joint_features import (
    GROWN_TAIL,
    HEAVY_TAIL,
    WARNED_TAIL,
    JointLikelihood,
    JointWeights,
    centred,
    centres_of,
    feature_rows,
    feature_sums,
    tail_share,
)
from loglin_core.models.networks.joint_solving import solve
from loglin_core.solvers.monitor import Monitor, Result
from loglin_core.solvers.objective import LogLinearObjective
from loglin_core.solvers.solve import SOLVERS
from loglin_core.structures.estimates import Estimate
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats
from loglin_core.support.columns import as_collection
from loglin_core.support.errors import warn
from loglin_core.support.estimator import estimator
from loglin_core.support.stored import Record, expect

MOST_OUTCOMES = 10**7
MOST_GROWTH = 16  # how many times `n_samples` may be drawn in all


@estimator
class JointMaxEnt(JointTrained[JointWeights], kind="joint-maxent"):
    """A distribution over any outcomes: ``p(x) = base(x) exp(w . features(x)) / Z``.

    Give either `space` or `base`. A file holds no function, so open it with
    ``load(path, feature_function=...)``.

    Parameters
    ----------
    feature_function : function
        Gives an outcome's features, in any form that a classifier takes as one row.
    space : iterable, optional
        All outcomes. Z is then exact.
    base : model, optional
        Anything with ``sample(n, random_state=...)`` and ``log_probability(outcomes)``, such as an
        `NGram`. Z is then estimated from its samples, by importance weighting.
    n_samples : int
        Samples of `base` to start with. Whenever their effective number falls below half of this,
        or the heaviest few carry too much, as many again join them, up to 16 times this in all.
    l1, l2, solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose
        As for `CRF`.

    Examples
    --------
    >>> die = JointMaxEnt(lambda face: {"value": face}, range(1, 7)).fit_moments({"value": 4.5})
    >>> round(die.probabilities_[6], 4)
    0.3475
    """

    _state_type = JointWeights

    feature_function: Callable[[Any], Any]
    space: Iterable[Any] | None = None
    base: Any = None
    _: KW_ONLY
    n_samples: int = 20_000
    l1: float = 0.0
    l2: float = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: Any = 0
    verbose: bool = False

    def fit_moments(self, targets: Mapping[Any, float]) -> Self:
        """Find the distribution with the most entropy, or the nearest to `base`, with given means.

        There is no penalty. Features without a target get no weight.

        Parameters
        ----------
        targets : dict of features and their means

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If no distribution has those means.
        """
        if not isinstance(targets, Mapping):
            raise TypeError(f"targets must be a dict of features and means, found {targets!r:.60}")
        means = as_floats(list(targets.values()), "targets")
        if means.ndim != 1 or not (np.abs(means) <= 1e100).all():
            raise ValueError("each target must be one finite number")
        state = self._started(None, [])
        while True:
            columns = [state.encoder.number(name) for name in targets]
            found = None if min(columns, default=0) < 0 else _meet(state, columns, means)
            enough = found is not None and self._is_enough(state.matrix[:, columns] @ found.weights)
            if enough or (larger := self._enlarged(state, grow=True)) is None:
                break
            state = larger
        if min(columns, default=0) < 0:
            name = list(targets)[columns.index(-1)]
            raise ValueError(
                f"there is no feature {name!r}; the features are {valid_names(state.names())}"
            )
        if found is None:
            over = "the space" if state.space else f"{state.matrix.shape[0]:,} samples of the base"
            raise ValueError(
                f"the targets are infeasible: no distribution over {over} has those means"
            )
        weights = np.zeros(len(state.encoder))
        weights[columns] = found.weights
        state = state.with_weights(weights)
        is_sound = self._is_sound(state, state.log_weights)
        return self.set_state(
            state, Summary(found.objective, found.solver, is_sound, found.history)
        )

    @property
    def probabilities_(self) -> Mapping[Any, float]:
        """The probability of each outcome of the space, in which a list is keyed as a tuple."""
        space, scores = self._enumerated()
        return MappingProxyType(dict(zip(map(_key, space), softmax(scores).tolist(), strict=True)))

    @property
    def effective_sample_size_(self) -> float:
        """How many plain samples the weighted ones of `base` are worth; inf over a space."""
        state = self.state_
        return np.inf if state.space else _effective_size(state.log_weights)

    def entropy(self) -> float:
        """Return the entropy over the space, in nats."""
        scores = self._enumerated()[1]
        return max(float(logsumexp(scores) - softmax(scores) @ scores), 0.0)

    def log_partition(self) -> Estimate:
        """Return log Z, with its ``method`` and ``standard_error``."""
        return self.state_.log_z

    def sample(self, n: int, random_state: Any = None) -> list[Any]:
        """Draw outcomes: exactly from a space, or by weight from fresh samples of the base.

        Parameters
        ----------
        n : int
        random_state : int or numpy generator, optional

        Returns
        -------
        list
        """
        state, random = self.state_, checks.generator(random_state)
        pool, scores = state.space, state.log_weights
        checks.count(n, "n", 0, 100 * MOST_OUTCOMES)
        if pool is None:
            wanted = 4 * n * len(scores) / self.effective_sample_size_
            # A small pool would lack the rare outcomes of high weight that training relied on.
            least = len(scores) if tail_share(scores) > GROWN_TAIL / 3 else 1000
            most = MOST_GROWTH * max(self.n_samples, n)
            pool = self._drawn(int(np.clip(wanted, least, most)), random)
            scores = state.scores(self.feature_function, pool)
        return [pool[k] for k in random.choice(len(pool), n, p=softmax(scores))]

    def _enumerated(self) -> tuple[list[Any], Floats]:
        if self.state_.space is None:
            raise AttributeError("this needs an enumerated space, not a base model")
        return self.state_.space, self.state_.log_weights

    def _drawn(self, n: int, random: "np.random.Generator") -> list[Any]:
        drawn = self.base.sample(n, random_state=int(random.integers(2**31)))
        # Models with labels give them beside the outcomes.
        return list(drawn[0] if isinstance(drawn, tuple) and len(drawn) == 2 != n else drawn)

    def _started(
        self, earlier: JointWeights | None, outcomes: list[Any], grow: bool = True
    ) -> JointWeights:
        """Return a state with the matrix of the space, or of the first samples."""
        if (self.space is None) == (self.base is None):
            raise ValueError(
                "give either `space`, the outcomes to enumerate, or `base`, a model to sample"
            )
        space = None
        if self.space is not None:
            checks.count(length_hint(self.space), "the size of the space", 0, MOST_OUTCOMES)
            # A generator is spent by the first fit.
            space = list(islice(self.space, MOST_OUTCOMES + 1)) or (
                self._state.space if self._state else []
            )
            checks.count(len(space or ()), "the size of the space", 1, MOST_OUTCOMES)
            if len(set(map(_key, space or ()))) < len(space or ()):
                raise ValueError("the space lists an outcome twice")
        n = checks.count(self.n_samples, "n_samples", 3, MOST_OUTCOMES)
        pool = space or self._drawn(n, checks.generator(self.random_state))
        encoder, matrix = feature_rows(
            self.feature_function, pool + outcomes, earlier.encoder if earlier else None, grow
        )
        weights = np.zeros(len(encoder))
        if earlier is not None:
            weights[: len(earlier.weights)] = earlier.weights
        centres = centres_of(matrix := matrix[: len(pool)])
        return JointWeights(encoder, weights, space, np.empty(0), centred(matrix, centres), centres)

    def _enlarged(self, state: JointWeights, grow: bool) -> JointWeights | None:
        """Return the state with twice the samples, if more may be drawn."""
        from scipy.sparse import vstack

        n = state.matrix.shape[0]
        if state.space or 2 * n > MOST_GROWTH * self.n_samples:
            return None
        random = np.random.default_rng([n, checks.seed(self.random_state)])
        encoder, more = feature_rows(
            self.feature_function, self._drawn(n, random), state.encoder, grow
        )
        (matrix := state.matrix.copy()).resize(n, len(encoder))
        assert state.centres is not None
        weights, centres = (
            np.pad(each, (0, len(encoder) - len(each))) for each in (state.weights, state.centres)
        )
        matrix = vstack([matrix, centred(more, centres)], "csr")
        return replace(state, encoder=encoder, weights=weights, matrix=matrix, centres=centres)

    def _is_enough(self, scores: Floats) -> bool:
        """Tell whether samples with these scores need no more beside them."""
        return _effective_size(scores) >= self.n_samples / 2 and tail_share(scores) <= GROWN_TAIL

    def _is_sound(self, state: JointWeights, scores: Floats) -> bool:
        """Tell whether the samples can stand for the model, and warn if not."""
        if state.space is not None:
            return True
        if (effective := _effective_size(scores)) < self.n_samples / 20:
            warn(
                f"the {len(scores):,} samples are worth only {effective:.0f}, so the model is too "
                "far from its base to be trusted; raise n_samples or l2, or bound the features"
            )
        elif tail_share(scores) > WARNED_TAIL:
            warn(f"the model's means may be far from those that it was fitted to: {HEAVY_TAIL}")
        else:
            return True
        return False

    def _prepare(
        self, X: Any, sample_weight: Any, earlier: Any, grow: bool
    ) -> tuple[Any, LogLinearObjective]:
        if not (outcomes := list(as_collection(X, "outcomes"))):
            raise ValueError("there is nothing to train on")
        weights = checks.sample_weights(sample_weight, len(outcomes))
        state = self._started(earlier, [] if self.space is not None else outcomes, grow)
        for i in np.flatnonzero(~_within(state, outcomes))[:1]:
            raise ValueError(f"item {i}: {outcomes[i]!r:.60} is not in the space")
        observed = feature_sums(self.feature_function, outcomes, state, weights)
        return state, self._likelihood(state, observed, float(weights.sum()))

    def _likelihood(self, state: JointWeights, observed: Floats, total: float) -> JointLikelihood:
        given = state.matrix, state.space is None, observed, total, self.l1, self.l2
        return JointLikelihood(*given, centres=state.centres)

    def _solve(self, state: Any, objective: Any, monitor: Monitor) -> tuple[Any, Result]:
        solver = checks.choice(self.solver, "solver", SOLVERS)
        while True:
            result = solve(objective, state.weights, monitor, solver, self.random_state)
            scores = objective.scores(result.weights)
            if self._is_enough(scores) or monitor.iterations_left() <= 0:
                break
            if (larger := self._enlarged(state, grow=False)) is None:
                break
            state = replace(larger, weights=result.weights)
            objective = self._likelihood(state, objective.counts, objective._total)
        if len(unseen := np.flatnonzero(objective.unseen)):
            warn(
                f"{len(unseen):,} feature(s) of the data, such as "
                f"{state.encoder.name(int(unseen[0]))!r}, are in no sample of the base, "
                "and get no weight; raise n_samples"
            )
        return state, result if self._is_sound(state, scores) else replace(result, converged=False)

    def _read(self, state: Any, X: Any) -> list[Any]:
        return list(as_collection(X, "outcomes"))

    def _log_probability(self, state: Any, rows: list[Any]) -> Floats:
        if not rows:
            return np.empty(0)
        inside, scores = _within(state, rows), np.full(len(rows), -np.inf)
        if kept := [row for row, is_inside in zip(rows, inside, strict=True) if is_inside]:
            scores[inside] = state.scores(self.feature_function, kept) - float(state.centred_log_z)
        return scores if state.space else np.asarray(scores + self.base.log_probability(rows))

    def _reweighted(self, weights: Floats) -> JointWeights:
        return self._started(self.state_, [], grow=False).with_weights(weights)

    def __sklearn_clone__(self) -> Self:
        other = super().__sklearn_clone__()
        vars(other)["base"] = self.base  # it is sampled, not trained, so it must stay fitted
        return other

    def to_record(self) -> Record:
        record = super().to_record()
        record["parameters"] |= {"feature_function": None, "space": None}
        return record

    def _check_function(self) -> None:
        state = self.state_
        pool = state.space[:1000] if state.space else self._drawn(1000, np.random.default_rng(0))
        try:
            scores = state.scores(self.feature_function, pool)
        except (TypeError, LookupError, AttributeError, ArithmeticError) as error:
            if not callable(self.feature_function):
                raise
            raise ValueError(f"feature_function fails on the model's outcomes: {error}") from error
        if state.space:
            alike = np.allclose(scores, state.log_weights[:1000])
        else:
            # A function with other features gives every outcome the same score.
            usual = np.median(state.log_weights)
            alike = bool(np.ptp(scores)) or np.mean(state.log_weights != usual) < 0.05
        if not alike:
            raise ValueError(
                "feature_function does not give the features that the model was fit on"
            )

    def check_state(self) -> None:
        self.space = self.state_.space
        expect(self.space or hasattr(self.base, "sample"), "space")
        if self.feature_function is not None:  # `load` sets it after reading the file
            self._check_function()


def _key(outcome: Any) -> Any:
    if isinstance(outcome, np.ndarray | list | tuple):
        return tuple(map(_key, outcome.tolist() if isinstance(outcome, np.ndarray) else outcome))
    if isinstance(outcome, set | dict):
        return frozenset(map(_key, outcome.items() if isinstance(outcome, dict) else outcome))
    return outcome


def _within(state: JointWeights, outcomes: list[Any]) -> Any:
    known = state.space and set(map(_key, state.space))
    return np.array([not known or _key(outcome) in known for outcome in outcomes])


def _effective_size(scores: Floats) -> float:
    """Return the number of plain samples that samples with these scores are worth."""
    return 1 / float(np.square(softmax(scores)).sum())


def _meet(state: JointWeights, columns: list[int], means: Floats) -> Result | None:
    """Return the weights of some columns that meet their means; None if there are none."""
    assert state.centres is not None
    matrix, sampled = state.matrix[:, columns], state.space is None
    objective = JointLikelihood(matrix, sampled, means - state.centres[columns], 1.0, 0, 0)
    # At the optimum the objective is an entropy, so a value below all entropies rules one out.
    least = -1e-6 - sampled * np.log(matrix.shape[0])
    monitor = Monitor(1e-15, 500, lambda record: record["objective"] < least)
    result = solve(objective, np.zeros(len(means)), monitor, "auto", 0, warns=False)
    sizes = abs(matrix).max(axis=0).toarray().ravel() if len(means) else 0
    allowed = 1e-8 * sizes + 4 * np.spacing(np.abs(means))
    gaps = objective.loss_and_gradient(result.weights)[1] - objective.unseen * objective.counts
    return None if monitor.stopped or (np.abs(gaps) > allowed).any() else result
