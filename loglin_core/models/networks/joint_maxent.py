"""The joint log-linear model with any features."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, replace
from itertools import compress, islice
from operator import length_hint
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.features.discrete import valid_names
from loglin_core.kernels import logsumexp, softmax
from loglin_core.models import linear_methods
from loglin_core.models.networks import maxent_state
from loglin_core.models.networks.joint_model import JointModel
from loglin_core.models.networks.maxent_likelihood import MaxEntLikelihood, match_moments, minimize
from loglin_core.models.networks.maxent_state import (
    HEAVY_TAIL,
    RESAMPLED_TAIL,
    WARNED_TAIL,
    FeatureFunction,
    MaxEntWeights,
    effective_size,
    tail_share,
)
from loglin_core.models.training import Loss
from loglin_core.sharding.shards import Part
from loglin_core.solvers.monitor import Monitor, Result
from loglin_core.structures.estimates import Estimate
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, as_floats
from loglin_core.support.columns import as_collection
from loglin_core.support.errors import warn
from loglin_core.support.estimator import estimator
from loglin_core.support.stored import Record, expect
from loglin_core.support.types import RandomState

MAX_OUTCOMES = 10**7
MAX_GROWTH = 16  # how many times `n_samples` may be drawn in all


@estimator
class JointMaxEnt(JointModel[MaxEntWeights, list[object], MaxEntLikelihood], kind="joint-maxent"):
    """A distribution over any outcomes: ``p(x) = base(x) exp(w . features(x)) / Z``.

    Pass either `space` or `base`. A file holds no function, so open it with
    ``load(path, feature_function=...)``.

    Parameters
    ----------
    feature_function : function
        Returns an outcome's features, in any form that a classifier takes as one row.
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

    feature_function: FeatureFunction
    space: Iterable[object] | None = None
    base: Any = None
    _: KW_ONLY
    n_samples: int = 20_000
    l1: float = 0.0
    l2: float | str = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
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
        state = self._initial_state(None, [])
        while True:
            columns = [state.encoder.number(name) for name in targets]
            result = None if -1 in columns else match_moments(state, columns, means)
            is_done = result and self._has_enough_samples(state.features @ result.weights)
            if is_done or (larger := self._with_more_samples(state, grow=True)) is None:
                break
            state = larger
        if -1 in columns:
            name, known = list(targets)[columns.index(-1)], valid_names(state.names())
            raise ValueError(f"there is no feature {name!r}; the features are {known}")
        if result is None:
            n = state.features.shape[0]
            over = "the space" if state.space else f"{n:,} samples of the base"
            raise ValueError(
                f"the targets are infeasible: no distribution over {over} has those means"
            )
        state = state.with_weights(result.weights)
        converged = bool(state.space) or self._trusts_samples(state.log_weights)
        return self.set_state(state, replace(result, converged=converged))

    def _set_weights(self, values: ArrayLike) -> None:
        """Score the space or the samples again, which needs their features."""

        def change(state: MaxEntWeights) -> MaxEntWeights:
            weights = checks.weight_vector(values, "weights_", len(state.weights)).copy()
            return self._initial_state(state, [], grow=False).with_weights(weights)

        self._change_state(change)

    weights_ = linear_methods.weights_.setter(_set_weights)

    @property
    def probabilities_(self) -> Mapping[Hashable, float]:
        """The probability of each outcome of the space, in which a list is keyed as a tuple."""
        space, scores = self._enumerated()
        return MappingProxyType(dict(zip(map(_key, space), softmax(scores).tolist(), strict=True)))

    @property
    def effective_sample_size_(self) -> float:
        """How many plain samples the weighted ones of `base` are worth; inf over a space."""
        state = self.state_
        return np.inf if state.space else effective_size(state.log_weights)

    def entropy(self) -> float:
        """Return the entropy over the space, in nats."""
        scores = self._enumerated()[1]
        return max(float(logsumexp(scores) - softmax(scores) @ scores), 0.0)

    def log_partition(self) -> Estimate:
        """Return log Z, with its ``method`` and ``standard_error``."""
        state = self.state_
        log_z, shift = state.centred_log_z, float(state.centres @ state.weights)
        return Estimate(log_z + shift, log_z.method, log_z.standard_error)

    def sample(self, n: int, random_state: RandomState = None) -> list[Any]:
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
        checks.count(n, "n", 0, 100 * MAX_OUTCOMES)
        if pool is None:
            wanted = 4 * n * len(scores) / effective_size(scores)
            # A small pool would lack the rare outcomes of high weight that training relied on.
            least = len(scores) if tail_share(scores) > RESAMPLED_TAIL / 3 else 1000
            size = np.clip(wanted, least, MAX_GROWTH * max(self.n_samples, n))
            scores = state.scores(
                self.feature_function, pool := self._sample_base(int(size), random)
            )
        return [pool[k] for k in random.choice(len(pool), n, p=softmax(scores))]

    def check_state(self) -> None:
        """Refuse a loaded state with no outcomes, or a function other than that of training."""
        state = self.state_
        self.space = state.space
        expect(self.space or hasattr(self.base, "sample"), "space")
        if self.feature_function is None:  # `load` sets it after reading the file
            return
        pool = state.space[:1000] if state.space else self._sample_base(1000, checks.generator(0))
        try:
            scores = state.scores(self.feature_function, pool)
        except (TypeError, LookupError, AttributeError, ArithmeticError) as error:
            if not callable(self.feature_function):
                raise
            raise ValueError(f"feature_function fails on the model's outcomes: {error}") from error
        if state.space:
            agrees = np.allclose(scores, state.log_weights[:1000])
        else:  # under a function with other features, every outcome has the same score
            unusual = state.log_weights != np.median(state.log_weights)
            agrees = bool(np.ptp(scores)) or np.mean(unusual) < 0.05
        if not agrees:
            raise ValueError(
                "feature_function does not return the features that the model was fit on"
            )

    def to_record(self) -> Record:
        record = super().to_record()
        record["parameters"] |= {"feature_function": None, "space": None}
        return record

    def __sklearn_clone__(self) -> Self:
        other = super().__sklearn_clone__()
        other.base = self.base  # it is sampled, not trained, so it must stay fitted
        return other

    def _read(self, state: MaxEntWeights, X: object) -> list[object]:
        return list(as_collection(X, "outcomes"))

    def _log_probability(self, state: MaxEntWeights, rows: list[object]) -> Floats:
        inside, scores = _in_space(state, rows), np.full(len(rows), -np.inf)
        if kept := list(compress(rows, inside)):
            scores[inside] = state.scores(self.feature_function, kept) - float(state.centred_log_z)
        if kept and state.space is None:
            scores += self.base.log_probability(rows)
        return scores

    def _prepare(
        self, data: Part, earlier: MaxEntWeights | None, grow: bool
    ) -> tuple[MaxEntWeights, MaxEntLikelihood]:
        if not (outcomes := list(as_collection(data.X, "outcomes"))):
            raise ValueError("there is nothing to train on")
        weights = checks.sample_weights(data.sample_weight, len(outcomes))
        state = self._initial_state(earlier, outcomes if self.space is None else [], grow)
        for i in np.flatnonzero(~_in_space(state, outcomes))[:1]:
            raise ValueError(f"item {i}: {outcomes[i]!r:.60} is not in the space")
        counts = state.counts(self.feature_function, outcomes, weights)
        _, l1, l2 = Loss.likelihood(self)
        return state, MaxEntLikelihood(state, counts, float(weights.sum()), l1, l2)

    def _solve(
        self, state: MaxEntWeights, objective: MaxEntLikelihood, monitor: Monitor
    ) -> tuple[MaxEntWeights, Result]:
        """Minimise, and again with more samples for as long as the weights make them too few."""
        while True:
            result = minimize(objective, state.weights, monitor, self.solver, self.random_state)
            scores = objective.scores(result.weights)
            is_done = self._has_enough_samples(scores) or monitor.iterations_left() <= 0
            if is_done or (larger := self._with_more_samples(state, grow=False)) is None:
                break
            state = replace(larger, weights=result.weights)
            objective = MaxEntLikelihood(
                state, objective.counts, objective.total, objective.l1, objective.l2
            )
        if len(unseen := np.flatnonzero(objective.unseen)):
            warn(
                f"{len(unseen):,} feature(s) of the data, such as "
                f"{state.encoder.name(int(unseen[0]))!r}, are in no sample of the base, "
                "and get no weight; raise n_samples"
            )
        is_trusted = state.space or self._trusts_samples(scores)
        return state, result if is_trusted else replace(result, converged=False)

    def _initial_state(
        self, earlier: MaxEntWeights | None, outcomes: list[object], grow: bool = True
    ) -> MaxEntWeights:
        """Return a state with the matrix of the space or the first samples, and all features."""
        if (self.space is None) == (self.base is None):
            raise ValueError(
                "pass either `space`, the outcomes to enumerate, or `base`, a model to sample"
            )
        space = None
        if self.space is not None:
            checks.count(length_hint(self.space), "the size of the space", 0, MAX_OUTCOMES)
            space = list(islice(self.space, MAX_OUTCOMES + 1))
            if not space and (fitted := earlier or self._state):  # a generator is spent by now
                space = fitted.space or []
            checks.count(len(space), "the size of the space", 1, MAX_OUTCOMES)
            if len(set(map(_key, space))) < len(space):
                raise ValueError("the space lists an outcome twice")
        n = checks.count(self.n_samples, "n_samples", 3, MAX_OUTCOMES)
        pool = space or self._sample_base(n, checks.generator(self.random_state))
        encoder, matrix = maxent_state.feature_matrix(
            self.feature_function, pool + outcomes, earlier.encoder if earlier else None, grow
        )
        weights = earlier.weights if earlier else np.zeros(0)
        weights = np.pad(weights, (0, len(encoder) - len(weights)))
        centres = maxent_state.centres_of(matrix := matrix[: len(pool)])
        matrix = maxent_state.centred(matrix, centres)
        return MaxEntWeights(encoder, weights, space, np.empty(0), centres, matrix)

    def _enumerated(self) -> tuple[list[object], Floats]:
        if (state := self.state_).space is None:
            raise AttributeError("this needs an enumerated space, not a base model")
        return state.space, state.log_weights

    def _sample_base(self, n: int, random: "np.random.Generator") -> list[object]:
        drawn = self.base.sample(n, random_state=int(random.integers(2**31)))
        # Models with labels return them beside the outcomes.
        return list(drawn[0] if isinstance(drawn, tuple) and len(drawn) == 2 != n else drawn)

    def _with_more_samples(self, state: MaxEntWeights, grow: bool) -> MaxEntWeights | None:
        """Return the state with twice the samples, if more may be drawn."""
        if state.space or 2 * (n := state.features.shape[0]) > MAX_GROWTH * self.n_samples:
            return None
        random = np.random.default_rng([n, checks.seed(self.random_state)])
        return state.with_samples(self.feature_function, self._sample_base(n, random), grow)

    def _has_enough_samples(self, scores: Floats) -> bool:
        return effective_size(scores) >= self.n_samples / 2 and tail_share(scores) <= RESAMPLED_TAIL

    def _trusts_samples(self, scores: Floats) -> bool:
        """Tell whether samples with these scores can stand for the model, and warn if not."""
        if (effective := effective_size(scores)) < self.n_samples / 20:
            warn(
                f"the {len(scores):,} samples are worth only {effective:.0f}, so the model is too "
                "far from its base to be trusted; raise n_samples or l2, or bound the features"
            )
        elif tail_share(scores) > WARNED_TAIL:
            warn(f"the model's means may be far from those that it was fitted to: {HEAVY_TAIL}")
        else:
            return True
        return False


def _key(outcome: object) -> Hashable:
    """Return an outcome in a form that can be hashed."""
    if isinstance(outcome, np.ndarray | list | tuple):
        return tuple(map(_key, outcome.tolist() if isinstance(outcome, np.ndarray) else outcome))
    if isinstance(outcome, set | dict):
        return frozenset(map(_key, outcome.items() if isinstance(outcome, dict) else outcome))
    return outcome


def _in_space(state: MaxEntWeights, outcomes: list[object]) -> Flags:
    known = state.space and set(map(_key, state.space))
    return np.array([not known or _key(outcome) in known for outcome in outcomes], bool)
