"""A choice among candidates, each with features."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY
from functools import partial
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.features.detect import encoder_for
from loglin_core.features.index import FeatureIndex
from loglin_core.models import linear_methods, tuning
from loglin_core.models.base import Model
from loglin_core.models.choices.cases import Cases
from loglin_core.models.linear import Explanation, Linear
from loglin_core.models.training import Loss, Options, check_validation, train, train_one_pass
from loglin_core.models.tuning import (
    Metric,
    check_metric,
    fit_with_auto_l2,
    is_auto,
    validation_score,
)
from loglin_core.problems import ChoiceProblem
from loglin_core.sharding.shards import Part
from loglin_core.solvers import Objective, uncertainty
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, position, read_only, split
from loglin_core.support.estimator import estimator
from loglin_core.support.stored import expect
from loglin_core.support.types import Inputs, RandomState, SampleWeight, Targets

FixedScores: TypeAlias = Iterable[ArrayLike] | None  # for each case, a score for each candidate


@estimator
class Ranker(Model[Linear], kind="ranker"):
    """A softmax over each case's candidates: reranking, or discrete choice.

    A case is a list of feature dicts or of lists of attributes, or a matrix, with a row for each
    candidate. There is one weight for each attribute.

    Parameters
    ----------
    l1, l2, solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose, normalize
        As for `CRF`.

    Examples
    --------
    >>> trips = [[{"price": 3}, {"price": 5}], [{"price": 4}, {"price": 2}, {"price": 6}]]
    >>> Ranker().fit(trips, [0, 1]).predict([[{"price": 9}, {"price": 7}]]).tolist()
    [1]
    """

    _requires_y = True

    _: KW_ONLY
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
    normalize: str | None = "NFC"

    def fit(
        self,
        candidates: Inputs,
        chosen: Targets,
        offset: FixedScores = None,
        sample_weight: SampleWeight = None,
        validation: tuple[object, ...] | None = None,
        callback: Callback | None = None,
        metric: Metric = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        candidates : iterable of cases
        chosen : iterable
            For each case an index, a set of indices (any of these), or a weight for each candidate.
        offset : iterable of arrays, optional
            A fixed score for each candidate, such as a base model's; ``-inf`` rules one out.
        sample_weight : array, optional
        validation : (candidates, chosen) or (candidates, chosen, offset), optional
        callback, metric
            As for `CRF.fit`.

        Returns
        -------
        self
        """
        check_metric(self, metric, validation := check_validation(validation, 3))
        if is_auto(self):
            scored = {"candidates": candidates, "chosen": chosen, "offset": offset}
            examples = scored | {"sample_weight": sample_weight}
            return fit_with_auto_l2(
                self, examples, validation, [*scored], callback=callback, metric=metric
            )
        options = Options(self, Loss.likelihood(self), validation, callback)
        data = Part(candidates, chosen, sample_weight)
        start, objective = self._prepare(data, offset, self._warm_state(), grow=True)
        score = validation_score(self, metric, validation, partial(self._scoring, start))
        result = train(objective, start, options, score)
        return self.set_state(start.with_weights(result.weights, objective.n_examples), result)

    def partial_fit(
        self,
        candidates: Inputs,
        chosen: Targets,
        offset: FixedScores = None,
        sample_weight: SampleWeight = None,
    ) -> Self:
        """Go on training with one stochastic pass over a batch, given as for `fit`.

        Returns
        -------
        self
        """
        loss, data = Loss.likelihood(self), Part(candidates, chosen, sample_weight)
        start, objective = self._prepare(data, offset, self._state, grow=True)
        return self.set_state(*train_one_pass(objective, start, loss, self.random_state))

    def objective(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
        offset: FixedScores = None,
    ) -> Objective:
        """Return the objective on candidates `X` and choices `y`, as `CRF.objective` does."""
        state = self._state
        return self._prepare(Part(X, y, sample_weight), offset, state, grow=state is None)[1]

    def expectations(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
        offset: FixedScores = None,
    ) -> tuple[Floats, Floats]:
        """Return the observed and the expected feature counts, as `CRF.expectations` does."""
        state, likelihood = self._prepare(Part(X, y, sample_weight), offset, self.state_, False)
        return likelihood.loss_and_counts(state.weights)[1:]

    def standard_errors(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
        offset: FixedScores = None,
    ) -> Floats:
        """Return the standard error of each weight, as `CRF.standard_errors` does."""
        state, likelihood = self._prepare(Part(X, y, sample_weight), offset, self.state_, False)
        return uncertainty.standard_errors(likelihood, state.weights)

    l2_ = tuning.l2_
    weights_ = linear_methods.weights_
    weight_names = linear_methods.weight_names
    top_features = linear_methods.top_features

    @property
    def coef_(self) -> Floats:
        """The weight of each attribute."""
        return read_only(self.state_.weights)

    def decision_function(self, candidates: Inputs, offset: FixedScores = None) -> list[Floats]:
        """Return each case's scores.

        Parameters
        ----------
        candidates, offset
            As for `fit`.

        Returns
        -------
        list of ndarray
        """
        cases, scores = self._scored(self.state_, candidates, offset)
        return split(scores, cases.starts)

    def predict(self, candidates: Inputs, offset: FixedScores = None) -> Offsets:
        """Return the index of each case's best candidate.

        Parameters
        ----------
        candidates, offset
            As for `fit`.

        Returns
        -------
        ndarray of int
        """
        cases, scores = self._scored(self.state_, candidates, offset)
        return cases.best(scores) - cases.starts[:-1]

    def predict_proba(self, candidates: Inputs, offset: FixedScores = None) -> list[Floats]:
        """Return the probability of each case's candidates.

        Parameters
        ----------
        candidates, offset
            As for `fit`.

        Returns
        -------
        list of ndarray
        """
        cases, scores = self._scored(self.state_, candidates, offset)
        return split(np.exp(cases.log_softmax(scores)), cases.starts)

    def log_probability(
        self, candidates: Inputs, chosen: Targets, offset: FixedScores = None
    ) -> Floats:
        """Return the log probability of each case's choice; for weights, its weighted mean.

        Parameters
        ----------
        candidates, chosen, offset
            As for `fit`.

        Returns
        -------
        ndarray
        """
        cases, scores = self._scored(self.state_, candidates, offset)
        logs, firsts = cases.log_softmax(scores), cases.starts[:-1]
        targets, any_of, _ = cases.choices(chosen)
        mean = np.add.reduceat(targets * np.where(targets > 0, logs, 0), firsts)
        total = np.logaddexp.reduceat(np.where(targets > 0, logs, -np.inf), firsts)
        return np.where(any_of, total, mean)

    def score(self, candidates: Inputs, chosen: Targets, offset: FixedScores = None) -> float:
        """Return the share of cases whose best candidate was chosen, or has the highest weight.

        Parameters
        ----------
        candidates, chosen, offset
            As for `fit`.

        Returns
        -------
        float
        """
        state = self.state_
        return self._scoring(state, candidates, chosen, offset)(state)

    def explain(self, x: Inputs, label: int | None = None) -> Explanation:
        """Show how a candidate's attributes make up its score.

        Parameters
        ----------
        x : case
        label : int, optional
            The candidate's index; by default the best.

        Returns
        -------
        list of (attribute, value, weight, contribution)
        """
        state = self.state_
        cases, scores = self._scored(state, [[x] if isinstance(x, dict) else x], None)
        row = cases.best(scores)[0] if label is None else label
        return state.explain(cases.corpus, checks.count(row, "label", 0, len(scores) - 1), None)

    def check_state(self) -> None:
        state = self.state_
        expect(state.classes == [None] and len(state.blocks) == 1, "blocks")
        expect(len(state.weights) == len(state.encoder), "weights")

    def _scored(self, state: Linear, X: object, offset: object) -> tuple[Cases, Floats]:
        cases = Cases.read(state.encoder, X, offset, self._reading(nested=True))
        return cases, cases.scores(state, self.n_threads)

    def _scoring(
        self, start: Linear, X: object, chosen: object, offset: object = None
    ) -> Callable[[Linear], float]:
        """Read cases once, and return the function that scores a state on them."""
        cases = Cases.read(start.encoder, X, offset, self._reading(nested=True))
        targets = cases.choices(chosen)[0]
        top = targets == cases.spread(np.maximum.reduceat(targets, cases.starts[:-1]))
        return lambda state: float(top[cases.best(cases.scores(state, self.n_threads))].mean())

    def _prepare(
        self, data: Part, offset: object, earlier: Linear | None, grow: bool
    ) -> tuple[Linear, Likelihood]:
        """Return the state to start from, and its objective. `grow` admits new attributes."""
        loss = Loss.likelihood(self)
        if earlier is None:
            encoder, X = encoder_for(data.X, nested=True)
        else:
            encoder, X = earlier.encoder.copy() if grow else earlier.encoder, data.X
        cases = Cases.read(encoder, X, offset, self._reading(nested=True, grow=grow))
        targets, any_of, totals = cases.choices(data.y)
        for row in np.flatnonzero((targets > 0) & (cases.offsets == -np.inf))[:1]:
            raise ValueError(
                f"{position(row, cases.starts, 'case')} is chosen, but its offset is -inf"
            )
        state = Linear.zeros(encoder, [None], attributes=FeatureIndex(len(encoder), 1))
        problem = ChoiceProblem(
            state.feature_blocks(attributes=cases.corpus),
            totals * checks.sample_weights(data.sample_weight, len(totals)),
            cases.starts,
            fixed_scores=cases.offsets,
            targets=targets,
            any_of=any_of,
        )
        return state.continuing(earlier), Likelihood(problem, loss.l1, loss.l2, self.n_threads)
