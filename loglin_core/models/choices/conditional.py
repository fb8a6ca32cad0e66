"""Training for the classifiers that a solver fits."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import accuracy, joined_labels, sorted_labels
from loglin_core.models.choices.classifier import Classifier, best, check_classes, class_scores
from loglin_core.models.choices.examples import Examples, Rows
from loglin_core.models.choices.targets import Targets, class_weights
from loglin_core.models.linear import Linear
from loglin_core.models.trained import Data, Explanation, Trained
from loglin_core.sharding.inputs import read_alike
from loglin_core.solvers.monitor import Result
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.sharded import likelihood_of
from loglin_core.support import checks
from loglin_core.support.arrays import is_frame, is_instance, is_sparse
from loglin_core.support.columns import cells_of
from loglin_core.support.sparse import checked_sparse
from loglin_core.support.values import to_python


class ConditionalClassifier(Classifier, Trained):
    """A choice among classes, whose scores are linear in the attributes."""

    _own = ("intercept", "none")
    _shares_a_vector: ClassVar[bool] = True  # whether two classes have one weight an attribute
    _takes_soft_targets: ClassVar[bool] = False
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
        state = self.state_
        if is_sparse(x):
            x = checked_sparse(x, "x").reshape(1, -1) if x.ndim == 1 else x
        elif is_instance(x, "pandas", "Series") and isinstance(x.index[0], str):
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
        return self.state_

    def _penalty(self) -> tuple[float, float]:
        raise NotImplementedError

    def _scoring(self, state: Linear, data: Data) -> Callable[[Linear], float]:
        corpus, n_threads = self._read(state.encoder, data.X), checks.threads(self.n_threads)
        gold = Targets(data.y, corpus.n_rows).sets(state.classes, strict=False)
        return lambda trial: accuracy(best(class_scores(trial, corpus, n_threads)), gold)

    def _prepare(self, data: Data, earlier: Linear | None, grow: bool) -> tuple[Linear, Objective]:
        penalty, parts = self._penalty(), self._parts(data)
        own = parts.delegate(self)
        first = None if earlier is None else earlier.encoder.copy() if grow else earlier.encoder
        encoder, rows = read_alike(parts, partial(Rows.read, own), first, grow)
        classes = earlier.classes if earlier else []
        if grow:
            declared = [] if data.extra is None else map(to_python, cells_of(data.extra))
            classes = sorted_labels(joined_labels(classes, {*rows.sum(Rows.classes), *declared}))
        shards = rows.map(own._examples, classes)
        if self.class_weight is not None:
            totals = shards.sum(Examples.class_totals)
            shards = shards.map(Examples.weighed, class_weights(self.class_weight, classes, totals))

        if earlier is not None and not grow:
            state = earlier
        else:
            labels = classes[1:] if len(classes) == 2 and self._shares_a_vector else classes
            kind, n = checks.choice(self.pairs, "pairs", ("all", "observed")), len(encoder)
            counts = shards.sum(Examples.count_pairs, n) if kind == "observed" else None
            intercept = checks.flag(self.fit_intercept, "fit_intercept")
            pairs = FeatureIndex.choose(kind, 1, counts, n, len(labels))
            pairs = pairs.followed_by(FeatureIndex(int(intercept), len(labels)))
            rest = "intercept" if intercept else "none", pairs, np.zeros(pairs.size), classes
            state = Linear(encoder, labels, *rest)
            state = state.continuing(earlier) if earlier else state

        tasks = shards.map(Examples.task, state)
        return state, likelihood_of(tasks, *penalty, self.n_threads)

    def _examples(self, rows: Rows, classes: list[Any]) -> Examples:
        targets, name = rows.targets, type(self).__name__
        if classes:
            targets.require_labels(classes, name)
        check_classes(classes)
        gold = targets.sets(classes)
        table = (
            targets.table(classes) if targets.soft is not None or (gold.codes < 0).any() else None
        )
        if table is not None and not self._takes_soft_targets:
            raise ValueError(f"{name} needs one label a row; MaxEnt takes sets and distributions")
        return Examples(rows.corpus, gold, table, rows.weights)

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
