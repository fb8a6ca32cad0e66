"""Training for the classifiers that a solver fits."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from loglin_core.features.centring import distant_columns
from loglin_core.features.labels import LabelSets, accuracy, plain
from loglin_core.features.pairs import Pairs
from loglin_core.models.choices.classifier import Classifier, best, check_classes, class_scores
from loglin_core.models.choices.targets import Targets, class_weights
from loglin_core.models.linear import Linear
from loglin_core.models.trained import Data, Explanation, Trained
from loglin_core.solvers.likelihood import Likelihood, Task
from loglin_core.solvers.monitor import Result
from loglin_core.solvers.objective import Objective
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, is_frame, is_sparse


class ConditionalClassifier(Classifier, Trained):
    """A choice among classes, whose scores are linear in the attributes."""

    _own = ("intercept", "none")
    _shares_a_vector: ClassVar[bool] = True  # whether two classes have one weight an attribute
    _takes_soft_targets: ClassVar[bool] = False
    _centres_columns: ClassVar[bool] = True  # harmless wherever training finds an optimum
    pairs = "all"
    fit_intercept: bool
    class_weight: Any

    def partial_fit(
        self, X: Any, y: Any, classes: Iterable[Any] | None = None, sample_weight: Any = None
    ) -> Self:
        """Go on training with one stochastic pass over a batch.

        New classes and attributes join the model at zero.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : list, optional
            Classes to have from now on, even if this batch lacks them.

        Returns
        -------
        self
        """
        return self._partial_fit(Data(X, y, sample_weight, classes))

    def explain(self, x: Any, label: Any = None) -> Explanation:
        """Show how one row's attributes vote for a class.

        Parameters
        ----------
        x : item, text or row of a matrix
        label : optional
            By default the predicted class.

        Returns
        -------
        list of (attribute, value, weight, contribution)
            Largest first, with any intercept as ``"(intercept)"``. The contributions sum to the
            class's score.
        """
        state = self._fitted
        if is_sparse(x):
            x = x.reshape(1, -1) if x.ndim == 1 else x
        elif hasattr(x, "to_dict") and not is_frame(x) and isinstance(x.index[0], str):
            x = [x.to_dict()]
        elif isinstance(x, Mapping | str) or (not is_frame(x) and np.ndim(x) < 2):
            x = [x]
        corpus = self._read(state.encoder, x)
        if corpus.n_rows != 1:
            raise ValueError(f"explain takes one row, found {corpus.n_rows}")
        if label is None:
            label = state.classes[best(class_scores(state, corpus, 1))[0]]
        return self._explain(corpus, 0, label)

    @property
    def _linear(self) -> Linear:
        return self._fitted

    def _penalty(self) -> tuple[float, float]:
        raise NotImplementedError

    def _scoring(self, state: Linear, data: Data) -> Callable[[Linear], float]:
        corpus, n_threads = self._read(state.encoder, data.X), checks.threads(self.n_threads)
        gold = Targets(data.y, corpus.n_rows).sets(state.classes, strict=False)
        return lambda trial: accuracy(best(class_scores(trial, corpus, n_threads)), gold)

    def _prepare(self, data: Data, earlier: Linear | None, grow: bool) -> tuple[Linear, Objective]:
        penalty, name = self._penalty(), type(self).__name__
        if earlier is None:
            encoder, X = self._new_encoder(data.X)
        else:
            encoder, X = earlier.encoder.copy() if grow else earlier.encoder, data.X
        corpus = self._read(encoder, X, grow)
        targets = Targets(data.y, corpus.n_rows)
        if not corpus.n_rows:
            raise ValueError("there is nothing to train on: X has 0 sample(s)")
        classes = earlier.classes if earlier else []
        if grow:
            declared = [] if data.extra is None else map(plain, data.extra)
            classes = targets.classes([*classes, *declared])
        if classes:
            targets.require_labels(classes, name)
        check_classes(classes)
        gold = targets.sets(classes)
        any_of = gold.codes < 0
        table = targets.table(classes) if targets.soft is not None or any_of.any() else None
        if table is not None and not self._takes_soft_targets:
            raise ValueError(f"{name} needs one label a row; MaxEnt takes sets and distributions")
        weights = checks.sample_weights(data.sample_weight, corpus.n_rows)
        if self.class_weight is not None:
            weights, table = self._weigh_classes(classes, gold, table, weights)

        if earlier is not None and not grow:
            state = earlier
        else:
            labels = classes[1:] if len(classes) == 2 and self._shares_a_vector else classes
            pairs = Pairs(len(encoder), len(labels))
            if checks.choice(self.pairs, "pairs", ("all", "observed")) == "observed":
                named = gold if table is None else _support(table)
                pairs = Pairs.choose("observed", 1, corpus, len(encoder), named, weights > 0)
            intercept = checks.flag(self.fit_intercept, "fit_intercept")
            pairs = pairs.followed_by(Pairs(int(intercept), len(labels)))
            own = "intercept" if intercept else "none"
            state = Linear(encoder, labels, own, pairs, np.zeros(pairs.size), classes)
            state = state.continuing(earlier) if earlier else state

        fixed = state.fixed_scores(corpus)
        if state.own == "intercept" and state.own_fixed.any():
            fixed = np.tile(state.own_fixed, (corpus.n_rows, 1)) + (0 if fixed is None else fixed)
        if fixed is not None:
            for row in np.flatnonzero(((targets.table(classes) > 0) & (fixed < 0)).any(axis=1))[:1]:
                raise ValueError(f"item {row}: the counted model gave its label probability 0")
        if state.labels != classes:  # the kernel counts the class with weights first
            gold = LabelSets.of_codes(1 - gold.codes, 2)
        centres, movable = None, data.solving and self._centres_columns and state.own == "intercept"
        if movable and (found := distant_columns(corpus, state.n_attributes)):
            corpus, centres = replace(found[0], dense=found[0].dense - found[1]), found[1]
        task = Task(
            corpus,
            state.pairs,
            weights,
            gold,
            offsets=fixed,
            intercept=state.own == "intercept",
            targets=table,
            any_of=any_of,
            centres=centres,
        )
        return state, Likelihood(task, *penalty, self.n_threads)

    def _finish(self, state: Linear, objective: Objective, result: Result, seen: float) -> Self:
        # Adding the same to every class changes nothing, so unpenalised rows are centred.
        n = len(state.labels)
        free = not (objective.l1 or objective.l2) and state.pairs.offsets is None
        if n > 1:
            weights = result.weights.copy()
            rows = weights[0 if free else len(weights) - objective.n_intercepts :].reshape(-1, n)
            rows -= rows.mean(axis=1, keepdims=True)
            result = replace(result, weights=weights)
        return super()._finish(state, objective, result, seen)

    def _weigh_classes(
        self, classes: list[Any], gold: LabelSets, table: Floats | None, weights: Floats
    ) -> tuple[Floats, Floats | None]:
        if table is None:
            totals = np.bincount(gold.codes, weights, len(classes)).astype(np.float64)
            weights = weights * class_weights(self.class_weight, classes, totals)[gold.codes]
        else:
            shares = table / table.sum(axis=1, keepdims=True)
            shares *= class_weights(self.class_weight, classes, weights @ shares)
            sums = shares.sum(axis=1)
            weights, table = weights * sums, shares / np.where(sums, sums, 1)[:, None]
        return checks.sample_weights(weights, len(weights)), table


def _support(table: Floats) -> LabelSets:
    """Give the labels to which each row of a table gives any weight."""
    sets, which = np.unique(table > 0, axis=0, return_inverse=True)
    return LabelSets((-2 - which.ravel()).astype(np.int32), np.where(sets, 0.0, -np.inf))
