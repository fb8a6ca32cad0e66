"""A choice among candidates, each with features."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.features.index import FeatureIndex
from loglin_core.models import linear_methods, tuning
from loglin_core.models.base import Model
from loglin_core.models.choices.cases import Candidates, Cases
from loglin_core.models.choices.coefficients import CoefficientTable
from loglin_core.models.choices.long_format import GroupIds, LongFormat, numbered
from loglin_core.models.choices.summary import Request, Sample, check_size, summarize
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
from loglin_core.solvers import Objective, uncertainty
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, read_only
from loglin_core.support.estimator import estimator
from loglin_core.support.stored import expect
from loglin_core.support.types import Inputs, RandomState, SampleWeight, Targets

FixedScores: TypeAlias = Iterable[ArrayLike] | None  # for each case, a score for each candidate


@estimator
class Ranker(Model[Linear], kind="ranker"):
    """A softmax over each case's candidates: reranking, or discrete choice.

    A case is a list of feature dicts or of lists of attributes, or a matrix, with a row for each
    candidate. With `cases`, the methods take all candidates in one table. There is one weight for
    each attribute.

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
        cases: GroupIds = None,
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
        cases : column of ids, optional
            For long format. `candidates` is then one table with a row for each candidate, and rows
            with the same id make a case. `chosen` is a column of 0 and 1 or of other weights, and
            `offset` is a column too. `sample_weight` has an entry for each row or for each case.
            `validation` ends with its own column of ids.

        Returns
        -------
        self
        """
        given = Candidates.of(candidates, offset, cases)
        validation = validation if cases is None else _long_validation(validation)
        check_metric(self, metric, validation := check_validation(validation, 3))
        if is_auto(self):
            values = candidates, chosen, offset
            nested = values if given.layout is None else given.layout.nested(*values)
            scored = dict(zip(("candidates", "chosen", "offset"), nested, strict=False))
            examples = scored | {"sample_weight": given.case_weights(sample_weight)}
            return fit_with_auto_l2(
                self, examples, validation, [*scored], callback=callback, metric=metric
            )
        options = Options(self, Loss.likelihood(self), validation, callback)
        start, objective = self._prepare(given, chosen, sample_weight, self._warm_state(), True)
        score = validation_score(self, metric, validation, partial(self._scoring, start))
        result = train(objective, start, options, score)
        return self.set_state(start.with_weights(result.weights, objective.n_examples), result)

    def partial_fit(
        self,
        candidates: Inputs,
        chosen: Targets,
        offset: FixedScores = None,
        sample_weight: SampleWeight = None,
        cases: GroupIds = None,
    ) -> Self:
        """Go on training with one stochastic pass over a batch, given as for `fit`.

        Returns
        -------
        self
        """
        loss, given = Loss.likelihood(self), Candidates.of(candidates, offset, cases)
        start, objective = self._prepare(given, chosen, sample_weight, self._state, grow=True)
        return self.set_state(*train_one_pass(objective, start, loss, self.random_state))

    def objective(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
        offset: FixedScores = None,
        cases: GroupIds = None,
    ) -> Objective:
        """Return the objective on candidates `X` and choices `y`, as `CRF.objective` does."""
        state, given = self._state, Candidates.of(X, offset, cases)
        return self._prepare(given, y, sample_weight, state, grow=state is None)[1]

    def expectations(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
        offset: FixedScores = None,
        cases: GroupIds = None,
    ) -> tuple[Floats, Floats]:
        """Return the observed and the expected feature counts, as `CRF.expectations` does."""
        given = Candidates.of(X, offset, cases)
        state, likelihood = self._prepare(given, y, sample_weight, self.state_, False)
        return likelihood.loss_and_counts(state.weights)[1:]

    def standard_errors(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
        offset: FixedScores = None,
        cases: GroupIds = None,
    ) -> Floats:
        """Return the standard error of each weight, as `CRF.standard_errors` does."""
        given = Candidates.of(X, offset, cases)
        state, likelihood = self._prepare(given, y, sample_weight, self.state_, False)
        return uncertainty.standard_errors(likelihood, state.weights)

    def summary(
        self,
        X: Inputs,
        y: Targets,
        covariance: str = "hessian",
        clusters: GroupIds = None,
        *,
        sample_weight: SampleWeight = None,
        offset: FixedScores = None,
        cases: GroupIds = None,
        reference: Mapping[Any, Any] | None = None,
        confidence: float = 0.95,
    ) -> CoefficientTable:
        """Return the estimates with their errors, tests and intervals, and measures of the fit.

        Parameters
        ----------
        X, y, sample_weight, offset, cases
            The training candidates and choices, as for `fit`.
        covariance, reference, confidence
            As for `MaxEnt.summary`.
        clusters : column of ids, optional
            One for each case, or with `cases` for each row.

        Returns
        -------
        CoefficientTable
        """
        check_size(state := self.state_)
        loss, given = Loss.likelihood(self), Candidates.of(X, offset, cases)
        _, problem, repeats = self._problem(given, y, sample_weight, state, grow=False)
        groups = None if clusters is None else numbered(clusters, "clusters")[1]
        if groups is not None and given.layout is not None:
            groups = given.layout.by_case(groups, "clusters")
        sample = Sample(problem, repeats, X, loss.l1, loss.l2, self.tol, self.n_threads)
        request = Request(covariance, groups, reference, None, confidence)
        return summarize(type(self).__name__, state, sample, request)

    l2_ = tuning.l2_
    weights_ = linear_methods.weights_
    weight_names = linear_methods.weight_names
    top_features = linear_methods.top_features

    @property
    def coef_(self) -> Floats:
        """The weight of each attribute."""
        return read_only(self.state_.weights)

    def decision_function(
        self, candidates: Inputs, offset: FixedScores = None, cases: GroupIds = None
    ) -> Any:
        """Return each case's scores.

        Parameters
        ----------
        candidates, offset, cases
            As for `fit`.

        Returns
        -------
        list of ndarray
            With `cases`, one array with a value for each row.
        """
        read, scores = self._scored(self.state_, Candidates.of(candidates, offset, cases))
        return read.as_given(scores)

    def predict(
        self, candidates: Inputs, offset: FixedScores = None, cases: GroupIds = None
    ) -> Offsets:
        """Return the index of each case's best candidate.

        Parameters
        ----------
        candidates, offset, cases
            As for `fit`.

        Returns
        -------
        ndarray of int
            With `cases`, a 1 for each row that is the best of its case, and a 0 for the others.
        """
        read, scores = self._scored(self.state_, Candidates.of(candidates, offset, cases))
        if read.layout is None:
            return read.best(scores) - read.starts[:-1]
        return read.layout.by_row(np.bincount(read.best(scores), minlength=len(scores)))

    def predict_proba(
        self, candidates: Inputs, offset: FixedScores = None, cases: GroupIds = None
    ) -> Any:
        """Return the probability of each case's candidates.

        Parameters
        ----------
        candidates, offset, cases
            As for `fit`.

        Returns
        -------
        list of ndarray
            With `cases`, one array with a value for each row.
        """
        read, scores = self._scored(self.state_, Candidates.of(candidates, offset, cases))
        return read.as_given(np.exp(read.log_softmax(scores)))

    def log_probability(
        self,
        candidates: Inputs,
        chosen: Targets,
        offset: FixedScores = None,
        cases: GroupIds = None,
    ) -> Floats:
        """Return the log probability of each case's choice; for weights, its weighted mean.

        Parameters
        ----------
        candidates, chosen, offset, cases
            As for `fit`.

        Returns
        -------
        ndarray
            With `cases`, they are in the order of their first rows.
        """
        read, scores = self._scored(self.state_, Candidates.of(candidates, offset, cases))
        logs, firsts = read.log_softmax(scores), read.starts[:-1]
        targets, any_of, _ = read.choices(chosen)
        mean = np.add.reduceat(targets * np.where(targets > 0, logs, 0), firsts)
        total = np.logaddexp.reduceat(np.where(targets > 0, logs, -np.inf), firsts)
        return np.where(any_of, total, mean)

    def score(
        self,
        candidates: Inputs,
        chosen: Targets,
        offset: FixedScores = None,
        cases: GroupIds = None,
    ) -> float:
        """Return the share of cases whose best candidate was chosen, or has the highest weight.

        Parameters
        ----------
        candidates, chosen, offset, cases
            As for `fit`.

        Returns
        -------
        float
        """
        state = self.state_
        return self._scoring(state, candidates, chosen, offset, cases)(state)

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
        cases, scores = self._scored(state, Candidates([[x] if isinstance(x, dict) else x]))
        row = cases.best(scores)[0] if label is None else label
        return state.explain(cases.corpus, checks.count(row, "label", 0, len(scores) - 1), None)

    def check_state(self) -> None:
        state = self.state_
        expect(state.classes == [None] and len(state.blocks) == 1, "blocks")
        expect(len(state.weights) == len(state.encoder), "weights")

    def _scored(self, state: Linear, given: Candidates) -> tuple[Cases, Floats]:
        cases = Cases.read(state.encoder, given, self._reading(nested=True))
        return cases, cases.scores(state, self.n_threads)

    def _scoring(
        self, start: Linear, X: object, chosen: object, offset: object = None, ids: object = None
    ) -> Callable[[Linear], float]:
        """Read cases once, and return the function that scores a state on them."""
        cases = Cases.read(start.encoder, Candidates.of(X, offset, ids), self._reading(nested=True))
        targets = cases.choices(chosen)[0]
        top = targets == cases.spread(np.maximum.reduceat(targets, cases.starts[:-1]))
        return lambda state: float(top[cases.best(cases.scores(state, self.n_threads))].mean())

    def _prepare(
        self, given: Candidates, chosen: object, weights: object, earlier: Linear | None, grow: bool
    ) -> tuple[Linear, Likelihood]:
        """Return the state to start from, and its objective. `grow` admits new attributes."""
        loss = Loss.likelihood(self)
        state, problem, _ = self._problem(given, chosen, weights, earlier, grow)
        return state, Likelihood(problem, loss.l1, loss.l2, self.n_threads)

    def _problem(
        self, given: Candidates, chosen: object, weights: object, earlier: Linear | None, grow: bool
    ) -> tuple[Linear, ChoiceProblem, Floats]:
        """Return the state to start from, its problem, and each case's sample weight."""
        if earlier is None:
            encoder, given = given.new_encoder()
        else:
            encoder = earlier.encoder.copy() if grow else earlier.encoder
        cases = Cases.read(encoder, given, self._reading(nested=True, grow=grow))
        targets, any_of, totals = cases.choices(chosen)
        for row in np.flatnonzero((targets > 0) & (cases.offsets == -np.inf))[:1]:
            raise ValueError(f"{cases.position(row)} is chosen, but its offset is -inf")
        repeats = checks.sample_weights(given.case_weights(weights), len(totals))
        state = Linear.zeros(encoder, [None], attributes=FeatureIndex(len(encoder), 1))
        problem = ChoiceProblem(
            state.feature_blocks(attributes=cases.corpus),
            totals * repeats,
            cases.starts,
            fixed_scores=cases.offsets,
            targets=targets,
            any_of=any_of,
        )
        return state.continuing(earlier), problem, repeats


def _long_validation(validation: object) -> tuple[object, ...] | None:
    """Return validation data in long format as lists with an entry for each case."""
    if validation is None:
        return None
    if not isinstance(validation, tuple | list) or len(validation) not in (3, 4):
        raise TypeError(
            "with cases, validation must be (rows, chosen, cases) or (rows, chosen, offset, cases)"
        )
    return LongFormat.of(validation[-1]).nested(*validation[:-1])
