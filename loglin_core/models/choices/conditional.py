"""The base class of the classifiers that a solver trains."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import ClassVar, Self

from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import accuracy
from loglin_core.models import compression, linear_methods
from loglin_core.models.choices.classifier import Classifier, best
from loglin_core.models.choices.examples import Examples, classes_of
from loglin_core.models.choices.targets import ClassTargets, ClassWeight, class_weights
from loglin_core.models.linear import Linear
from loglin_core.models.training import Loss, Options, check_validation, fit_linear, train_one_pass
from loglin_core.models.tuning import (
    Metric,
    check_metric,
    fit_with_auto_l2,
    is_auto,
    validation_score,
)
from loglin_core.sharding.inputs import refuse_distributed, shards_of
from loglin_core.sharding.shards import Part, Shards
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.monitor import Callback
from loglin_core.solvers.sharded import likelihood_of
from loglin_core.support import checks
from loglin_core.support.stored import expect
from loglin_core.support.types import Inputs, Label, RandomState, SampleWeight, Targets


class LinearClassifier(Classifier[Linear]):
    """A classifier whose scores are linear in the attributes. A subclass chooses the loss."""

    # Whether even two classes have a weight vector each, as soft targets need.
    _always_multinomial: ClassVar[bool] = False
    pairs = "all"
    fit_intercept: bool
    class_weight: ClassWeight
    tol: float
    max_iter: int | None
    patience: int | None
    random_state: RandomState
    verbose: bool

    def fit(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
        validation: tuple[Inputs, Targets] | None = None,
        callback: Callback | None = None,
        metric: Metric = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X, y
            The rows and their labels. Each is read once. `MaxEnt` and `LogisticRegression` also
            take, as `X` alone, a Dask bag of (x, y) pairs or a list of its partitions. With
            `memory`, `X` alone may be any iterable of such pairs, or of (matrix, labels) batches.
        sample_weight, validation, callback, metric
            As for `CRF.fit`.

        Returns
        -------
        self
        """
        check_metric(self, metric, validation := check_validation(validation))
        if is_auto(self):
            data = {"X": X, "y": y, "sample_weight": sample_weight}
            return fit_with_auto_l2(self, data, validation, "Xy", callback=callback, metric=metric)
        options = Options(self, loss := self._loss(), validation, callback)
        state, result = fit_linear(
            Part(X, y, sample_weight),
            partial(self._prepare, earlier=self._warm_state(), grow=True),
            lambda start: validation_score(self, metric, validation, partial(self._scoring, start)),
            options,
            nested=False,
        )
        return self.set_state(_centred(state, loss), result)

    def partial_fit(
        self,
        X: Inputs,
        y: Targets,
        classes: Iterable[Label] | None = None,
        sample_weight: SampleWeight = None,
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
        start, objective = self._prepare(Part(X, y, sample_weight), self._state, True, classes)
        state, result = train_one_pass(objective, start, loss := self._loss(), self.random_state)
        return self.set_state(_centred(state, loss), result)

    compress = compression.compress
    weights_ = linear_methods.weights_
    weight_names = linear_methods.weight_names
    top_features = linear_methods.top_features

    def check_state(self) -> None:
        expect(self.state_.blocks.keys() <= {"attributes", "intercepts"}, "blocks")

    @property
    def _linear(self) -> Linear:
        return self.state_

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _scoring(self, start: Linear, X: object, y: object) -> Callable[[Linear], float]:
        """Read validation data once, and return the function that scores a state on it."""
        corpus, n_threads = self._read(start.encoder, X), checks.threads(self.n_threads)
        gold = ClassTargets(y, corpus.n_rows).sets(start.classes, strict=False)
        return lambda state: accuracy(best(state, corpus, n_threads), gold)

    def _prepare(
        self, data: Part, earlier: Linear | None, grow: bool, declared: object = None
    ) -> tuple[Linear, ExampleSum]:
        """Return the state to start from, which without `grow` is `earlier`, and its objective."""
        loss, name = self._loss(), type(self).__name__
        if not loss.is_likelihood:
            refuse_distributed(data.X, name)
        first = None if earlier is None else earlier.encoder.copy() if grow else earlier.encoder
        encoder, rows = self._read_shards(shards_of(*data), first, grow)
        classes = earlier.classes if earlier else []
        classes = classes_of(rows, classes, declared) if grow else classes
        examples = rows.map(Examples.of_rows, classes, name, self._always_multinomial)
        if self.class_weight is not None:
            by_class = class_weights(
                self.class_weight, classes, examples.sum(Examples.class_totals)
            )
            examples = examples.map(Examples.reweighted, by_class)
        if earlier is not None and not grow:
            state = earlier
        else:
            state = self._new_state(encoder, examples, classes).continuing(earlier)
        problems = examples.map(Examples.problem, state)
        return state, likelihood_of(problems, loss.l1, loss.l2, self.n_threads)

    def _new_state(
        self, encoder: Encoder, examples: Shards[Examples], classes: list[Label]
    ) -> Linear:
        """Choose the features that get a weight."""
        width = 1 if len(classes) == 2 and not self._always_multinomial else len(classes)
        pairs, n = checks.choice(self.pairs, "pairs", ("all", "observed")), len(encoder)
        counts = examples.sum(Examples.count_pairs, n) if pairs == "observed" else None
        indexes = {"attributes": FeatureIndex.choose(pairs, 1, counts, n, width)}
        if checks.flag(self.fit_intercept, "fit_intercept"):
            indexes["intercepts"] = FeatureIndex(1, width)
        return Linear.zeros(encoder, classes, **indexes)


def _centred(state: Linear, loss: Loss) -> Linear:
    """Centre unpenalised rows in place, since adding the same to every class changes nothing."""
    if (n := len(state.labels)) > 1:
        is_free = not (loss.l1 or loss.l2) and state.blocks["attributes"].index.offsets is None
        for name in state.blocks:
            if is_free or name == "intercepts":
                rows = state.weights_of(name).reshape(-1, n)
                rows -= rows.mean(axis=1, keepdims=True)
    return state
