"""A choice among candidates that each have their own features."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from loglin_core.features.corpus import Corpus
from loglin_core.features.detect import encoder_for
from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.models.linear import Linear
from loglin_core.models.trained import ByLikelihood, Data, Explanation
from loglin_core.problems import ChoiceProblem, FeatureBlock
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.solvers.monitor import Callback
from loglin_core.solvers.objective import Objective
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Offsets, as_floats, position, read_only, split
from loglin_core.support.columns import as_collection
from loglin_core.support.estimator import estimator
from loglin_core.support.stored import expect


@estimator
class Ranker(ByLikelihood, kind="ranker"):
    """A softmax over each case's own candidates: reranking, or discrete choice.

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

    _own = ("none",)

    _: KW_ONLY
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
    normalize: str | None = "NFC"

    def fit(  # type: ignore[override]
        self,
        candidates: Iterable[Any],
        chosen: Iterable[Any],
        offset: Iterable[Any] | None = None,
        sample_weight: Any = None,
        validation: tuple[Any, ...] | None = None,
        callback: Callback | None = None,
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
        callback : function, optional

        Returns
        -------
        self
        """
        return self._fit(Data(candidates, chosen, sample_weight, offset), validation, callback)

    def partial_fit(
        self, candidates: Any, chosen: Any, offset: Any = None, sample_weight: Any = None
    ) -> Self:
        """Go on training with one stochastic pass over a batch, given as for `fit`.

        Returns
        -------
        self
        """
        return self._partial_fit(Data(candidates, chosen, sample_weight, offset))

    def objective(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Objective:
        """Return the objective on candidates `X` and choices `y`, as `CRF.objective` does."""
        return self._objective(Data(X, y, sample_weight, offset))

    def expectations(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the observed and the expected feature counts, as `CRF.expectations` does."""
        return self._expectations(Data(X, y, sample_weight, offset))

    def standard_errors(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Floats:
        """Return the standard error of each weight, as `CRF.standard_errors` does."""
        return self._standard_errors(Data(X, y, sample_weight, offset))

    @property
    def coef_(self) -> Floats:
        """The weight of each attribute."""
        return read_only(self.state_.weights)

    def decision_function(self, candidates: Iterable[Any], offset: Any = None) -> list[Floats]:
        """Give each case's scores.

        Parameters
        ----------
        candidates, offset
            As for `fit`.

        Returns
        -------
        list of ndarray
        """
        cases = self._cases(self.state_.encoder, candidates, offset)
        return split(self._scores(self.state_, cases), cases.starts)

    def predict(self, candidates: Iterable[Any], offset: Any = None) -> NDArray[np.int64]:
        """Return the index of each case's best candidate.

        Parameters
        ----------
        candidates, offset
            As for `fit`.

        Returns
        -------
        ndarray of int
        """
        cases = self._cases(self.state_.encoder, candidates, offset)
        return cases.best(self._scores(self.state_, cases)) - cases.starts[:-1]

    def predict_proba(self, candidates: Iterable[Any], offset: Any = None) -> list[Floats]:
        """Return the probability of each case's candidates.

        Parameters
        ----------
        candidates, offset
            As for `fit`.

        Returns
        -------
        list of ndarray
        """
        cases = self._cases(self.state_.encoder, candidates, offset)
        return split(np.exp(cases.normalized(self._scores(self.state_, cases))), cases.starts)

    def log_probability(self, candidates: Any, chosen: Any, offset: Any = None) -> Floats:
        """Return the log probability of each case's choice; for weights, its weighted mean.

        Parameters
        ----------
        candidates, chosen, offset
            As for `fit`.

        Returns
        -------
        ndarray
        """
        cases = self._cases(self.state_.encoder, candidates, offset)
        logs, firsts = cases.normalized(self._scores(self.state_, cases)), cases.starts[:-1]
        targets, any_of, _ = cases.choices(chosen)
        mean = np.add.reduceat(targets * np.where(targets > 0, logs, 0), firsts)
        total = np.logaddexp.reduceat(np.where(targets > 0, logs, -np.inf), firsts)
        return np.where(any_of, total, mean)

    def score(self, candidates: Any, chosen: Any, offset: Any = None) -> float:
        """Return the share of cases whose best candidate was chosen, or has the highest weight.

        Parameters
        ----------
        candidates, chosen, offset
            As for `fit`.

        Returns
        -------
        float
        """
        return self._scoring(self.state_, Data(candidates, chosen, None, offset))(self.state_)

    def explain(self, x: Any, label: int | None = None) -> Explanation:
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
        cases = self._cases(self.state_.encoder, [[x] if isinstance(x, dict) else x], None)
        row = cases.best(self._scores(self.state_, cases))[0] if label is None else label
        return self._explain(
            cases.corpus, checks.count(row, "label", 0, cases.corpus.n_rows - 1), None
        )

    def _cases(self, encoder: Encoder, X: Any, offset: Any, grow: bool = False) -> "_Cases":
        corpus = encoder.read(X, self._reading(True, grow))
        sizes = np.diff(corpus.bounds)
        if not sizes.all():
            raise ValueError(f"case {np.argmin(sizes)} has no candidates")
        offsets = np.zeros(corpus.n_rows)
        if offset is not None:
            given = [as_floats(each, "offset") for each in as_collection(offset, "offsets")]
            if [each.shape for each in given] != [(size,) for size in sizes]:
                raise ValueError("offset must have a list for each case, of a score a candidate")
            offsets = np.concatenate([offsets[:0], *given])
            for row in np.flatnonzero(~(offsets <= 1e100))[:1]:
                raise ValueError(
                    f"{position(row, corpus.starts, 'case')}: the offset is {offsets[row]}"
                )
        return _Cases(corpus, corpus.bounds, offsets)

    def _scores(self, state: Linear, cases: "_Cases") -> Floats:
        return state.scores(cases.corpus, checks.threads(self.n_threads))[:, 0] + cases.offsets

    def _scoring(self, state: Linear, data: Data) -> Callable[[Linear], float]:
        cases = self._cases(state.encoder, data.X, data.extra)
        targets = cases.choices(data.y)[0]
        top = targets == cases.spread(np.maximum.reduceat(targets, cases.starts[:-1]))
        return lambda trial: float(top[cases.best(self._scores(trial, cases))].mean())

    def _prepare(self, data: Data, earlier: Linear | None, grow: bool) -> tuple[Linear, Objective]:
        if earlier is None:
            encoder, X = encoder_for(data.X, nested=True)
        else:
            encoder, X = earlier.encoder.copy() if grow else earlier.encoder, data.X
        cases = self._cases(encoder, X, data.extra, grow)
        targets, any_of, totals = cases.choices(data.y)
        for row in np.flatnonzero((targets > 0) & (cases.offsets == -np.inf))[:1]:
            raise ValueError(
                f"{position(row, cases.starts, 'case')} is chosen, but its offset is -inf"
            )
        weights = totals * checks.sample_weights(data.sample_weight, len(totals))
        state = Linear(
            encoder, [None], "none", FeatureIndex(len(encoder), 1), np.zeros(len(encoder)), [None]
        )
        state = state.continuing(earlier) if earlier else state
        problem = ChoiceProblem(
            (FeatureBlock(state.pairs, cases.corpus),),
            weights,
            starts=cases.starts,
            fixed_scores=cases.offsets,
            targets=targets,
            any_of=any_of,
        )
        return state, Likelihood(problem, *self._penalty(), self.n_threads)

    def check_state(self) -> None:
        super().check_state()
        expect(self.state_.classes == [None] and self.state_.pairs.offsets is None, "weights")


class _Cases(NamedTuple):
    corpus: Corpus
    starts: Offsets
    offsets: Floats

    def spread(self, values: Floats) -> Floats:
        """Repeat a value of each case for its candidates."""
        return np.repeat(values, np.diff(self.starts))

    def normalized(self, scores: Floats) -> Floats:
        shifted = scores - self.spread(scores[self.best(scores)])
        return shifted - self.spread(np.log(np.add.reduceat(np.exp(shifted), self.starts[:-1])))

    def best(self, scores: Floats) -> Offsets:
        """Return the row of each case's first best candidate."""
        tops = np.maximum.reduceat(scores, self.starts[:-1])
        for case in np.flatnonzero(tops == -np.inf)[:1]:
            raise ValueError(f"case {case}: every candidate has an offset of -inf")
        rows = np.flatnonzero(scores == self.spread(tops))
        return rows[np.searchsorted(rows, self.starts[:-1])]

    def choices(self, chosen: Any) -> tuple[Floats, Flags, Floats]:
        """Give each candidate's share, which cases are sets, and each case's total weight."""
        chosen, n = list(as_collection(chosen, "choices")), len(self.starts) - 1
        if len(chosen) != n or not n:
            raise ValueError(f"there are {n} cases and {len(chosen)} choices; each case needs one")
        targets, any_of, totals = np.zeros(len(self.offsets)), np.zeros(n, bool), np.ones(n)
        for i, (choice, own) in enumerate(zip(chosen, split(targets, self.starts), strict=True)):
            if isinstance(choice, float) and choice.is_integer():
                choice = int(choice)
            if isinstance(choice, Integral | set | frozenset):
                indices = choice if isinstance(choice, set | frozenset) else [choice]
                own[
                    [checks.count(k, f"in case {i}, the index", 0, len(own) - 1) for k in indices]
                ] = 1
                any_of[i] = len(indices) > 1
            else:
                given = as_floats(choice, f"the choice of case {i}")
                if given.shape != own.shape or not ((given >= 0) & (given <= 1e100)).all():
                    raise ValueError(
                        f"case {i}: expected an index, a set of indices, or {len(own)} weights "
                        f"that are not negative; found {choice!r:.60}"
                    )
                own[:], totals[i] = given, given.sum()
            if not own.any():
                raise ValueError(f"case {i}: no candidate is chosen")
            own /= own.sum()
        return targets, any_of, totals
