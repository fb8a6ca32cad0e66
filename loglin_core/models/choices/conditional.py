"""The base class of the classifiers that a solver trains."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex, PairCounts
from loglin_core.models import compression, linear_methods
from loglin_core.models.choices.classifier import Classifier
from loglin_core.models.choices.coefficients import CoefficientTable
from loglin_core.models.choices.examples import Examples, Rows, classes_of
from loglin_core.models.choices.long_format import GroupIds, numbered
from loglin_core.models.choices.multilabel import (
    ListedRows,
    MultilabelExamples,
    MultilabelWeights,
    expects_lists,
    labels_of,
    read_lists,
)
from loglin_core.models.choices.summary import Request, Sample, check_size, summarize
from loglin_core.models.choices.targets import ClassWeight, class_weights
from loglin_core.models.linear import Linear
from loglin_core.models.training import Loss, Options, check_validation, fit_linear, train_one_pass
from loglin_core.models.tuning import (
    Metric,
    check_metric,
    fit_with_auto_l2,
    is_auto,
    validation_score,
)
from loglin_core.problems import ChoiceProblem
from loglin_core.sharding.inputs import read_alike, refuse_distributed, shards_of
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
    multilabel = False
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

    def _linear_of(self, state: Linear) -> Linear:
        return state

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _scoring(self, start: Linear, X: object, y: object) -> Callable[[Linear], float]:
        """Read validation data once, and return the function that scores a state on it."""
        score = self._accuracy(start, self._read(start.encoder, X), y)
        return lambda state: score(state, None)

    def _prepare(
        self, data: Part, earlier: Linear | None, grow: bool, declared: object = None
    ) -> tuple[Linear, ExampleSum]:
        """Return the state to start from, which without `grow` is `earlier`, and its objective."""
        if not (loss := self._loss()).is_likelihood:
            refuse_distributed(data.X, type(self).__name__)
        is_multilabel = checks.flag(self.multilabel, "multilabel")
        if earlier is not None and isinstance(earlier, MultilabelWeights) != is_multilabel:
            raise ValueError(
                f"the model was fitted with multilabel={not is_multilabel}; set that again, or fit "
                "a new model"
            )
        read = self._multilabel_problems if is_multilabel else self._problems
        state, problems, _ = read(data, earlier, grow, declared)
        return state, likelihood_of(problems, loss.l1, loss.l2, self.n_threads)

    def _problems(
        self, data: Part, earlier: Linear | None, grow: bool, declared: object = None
    ) -> tuple[Linear, Shards[ChoiceProblem], Shards[Rows]]:
        """Return the state to start from, each shard's problem, and its rows as they were read."""
        encoder, rows = self._read_shards(shards_of(*data), _encoder_of(earlier, grow), grow)
        classes = earlier.classes if earlier else []
        classes = classes_of(rows, classes, declared) if grow else classes
        name, is_multinomial = type(self).__name__, self._always_multinomial
        examples = rows.map(Examples.of_rows, classes, name, is_multinomial)
        if self.class_weight is not None:
            by_class = class_weights(
                self.class_weight, classes, examples.sum(Examples.class_totals)
            )
            examples = examples.map(Examples.reweighted, by_class)
        if earlier is not None and not grow:
            state = earlier
        else:
            width = 1 if len(classes) == 2 and not is_multinomial else len(classes)
            indexes = self._indexes(
                len(encoder), width, lambda n: examples.sum(Examples.count_pairs, n)
            )
            state = Linear.zeros(encoder, classes, **indexes).continuing(earlier)
        return state, examples.map(Examples.problem, state), rows

    def _multilabel_problems(
        self, data: Part, earlier: Linear | None, grow: bool, declared: object = None
    ) -> tuple[Linear, Shards[ChoiceProblem], Shards[ListedRows]]:
        """Do the same for several labels a row."""
        if self.class_weight is not None:
            raise ValueError(
                "class_weight needs one class a row; with multilabel=True pass sample_weight, or "
                "compare each label's decision_function with a threshold of its own"
            )
        parts = shards_of(*data)
        read = partial(parts.delegate(self)._read_listed_part, expects_lists(earlier))
        encoder, rows = read_alike(parts, read, _encoder_of(earlier, grow), grow)
        labels = earlier.classes if earlier else []
        labels = labels_of(rows, labels, declared) if grow else labels
        examples = rows.map(MultilabelExamples.of_rows, labels)
        if earlier is not None and not grow:
            state = earlier
        else:
            indexes = self._indexes(
                len(encoder), len(labels), lambda n: examples.sum(MultilabelExamples.count_pairs, n)
            )
            is_matrix = rows.first(lambda shard: shard.targets.is_matrix)
            is_matrix = getattr(earlier, "is_matrix", is_matrix)
            state = replace(
                MultilabelWeights.zeros(encoder, labels, **indexes), is_matrix=is_matrix
            )
            state = state.continuing(earlier)
        return state, examples.map(MultilabelExamples.problem, state), rows

    def _read_listed_part(
        self, are_lists: bool, part: Part, encoder: Encoder | None, grow: bool
    ) -> ListedRows:
        read_labels = partial(read_lists, are_lists=are_lists)
        return ListedRows(*self._read_rows(read_labels, part, encoder, grow))

    def _indexes(
        self, n: int, width: int, count_pairs: Callable[[int], PairCounts | None]
    ) -> dict[str, FeatureIndex]:
        """Choose the features that get a weight, for n attributes and `width` columns."""
        pairs = checks.choice(self.pairs, "pairs", ("all", "observed"))
        counts = count_pairs(n) if pairs == "observed" else None
        indexes = {"attributes": FeatureIndex.choose(pairs, 1, counts, n, width)}
        if checks.flag(self.fit_intercept, "fit_intercept"):
            indexes["intercepts"] = FeatureIndex(1, width)
        return indexes


def summary(
    self: LinearClassifier,
    X: Inputs,
    y: Targets,
    covariance: str = "hessian",
    clusters: GroupIds = None,
    *,
    sample_weight: SampleWeight = None,
    reference: Mapping[Any, Any] | None = None,
    reference_class: Label = None,
    confidence: float = 0.95,
) -> CoefficientTable:
    """Return the estimates with their errors, tests and intervals, and measures of the fit.

    They have their usual meaning if the model has no penalty. The table's notes say where they
    do not, and name the weights that are not identified or that separate the data.

    Parameters
    ----------
    X, y, sample_weight
        The training data.
    covariance : {"hessian", "robust"}
        The inverse Hessian, or the sandwich estimator.
    clusters : column of ids, optional
        One for each row. The errors then allow for dependence among the rows with the same id.
    reference : dict, optional
        For some categories, the level that the others are shown against; by default the first.
    reference_class : optional
        The class that the others are shown against; by default the first.
    confidence : float
        Of the intervals.

    Returns
    -------
    CoefficientTable
    """
    if isinstance(state := self.state_, MultilabelWeights):
        raise ValueError("a summary is for one label a row; fit the label of interest by itself")
    check_size(state)
    refuse_distributed(X, "summary")
    loss, (_, problems, rows) = (
        self._loss(),
        self._problems(Part(X, y, sample_weight), state, False),
    )
    groups = None if clusters is None else numbered(clusters, "clusters")[1]
    sample = Sample(problems.only, rows.only.weights, X, loss.l1, loss.l2, self.tol, self.n_threads)
    request = Request(covariance, groups, reference, reference_class, confidence)
    return summarize(type(self).__name__, state, sample, request)


def _encoder_of(earlier: Linear | None, grow: bool) -> Encoder | None:
    return None if earlier is None else earlier.encoder.copy() if grow else earlier.encoder


def _centred(state: Linear, loss: Loss) -> Linear:
    """Centre unpenalised rows in place, since adding the same to every class changes nothing."""
    if (n := len(state.labels)) > 1 and not isinstance(state, MultilabelWeights):
        is_free = not (loss.l1 or loss.l2) and state.blocks["attributes"].index.offsets is None
        for name in state.blocks:
            if is_free or name == "intercepts":
                rows = state.weights_of(name).reshape(-1, n)
                rows -= rows.mean(axis=1, keepdims=True)
    return state
