"""The base class of classifiers, and the methods that the probabilistic ones list."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self, TypeVar, overload

import numpy as np

from loglin_core import kernels
from loglin_core.features.corpus import Corpus
from loglin_core.features.detect import encoder_for
from loglin_core.features.encoder import Encoder
from loglin_core.features.labels import accuracy
from loglin_core.features.stream import Stream
from loglin_core.features.text import TextFeatures
from loglin_core.models.base import Fitted, Model, State
from loglin_core.models.calibration import best_temperature
from loglin_core.models.choices import multilabel
from loglin_core.models.choices.examples import Rows
from loglin_core.models.choices.multilabel import MultilabelWeights
from loglin_core.models.choices.targets import ClassTargets
from loglin_core.models.linear import Explanation, Linear
from loglin_core.sharding.inputs import read_alike
from loglin_core.sharding.shards import Part, Shards
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, is_frame, is_instance, is_sparse, read_only
from loglin_core.support.arrow import ArrowArray, arrow_column, map_pieces, wants_arrow
from loglin_core.support.normalization import normal_form
from loglin_core.support.sparse import checked_sparse
from loglin_core.support.types import Inputs, Label, SampleWeight, Targets

_Labels = TypeVar("_Labels")
_IMPOSSIBLE = "item {}: this is impossible in every class; smooth with alpha > 0"


class Classifier(Model[State]):
    """A choice among classes by linear scores. A subclass provides the weights, by `_linear_of`."""

    features: TextFeatures | None
    normalize: str | None
    _takes_negatives = True
    _estimator_type = "classifier"  # what scikit-learn reads in place of the tags before 1.6

    def decision_function(self, X: Inputs) -> Floats:
        """Return the score of each class.

        Parameters
        ----------
        X : matrix, DataFrame or iterable of items

        Returns
        -------
        ndarray
            Shape (n, classes); for two classes (n,), the second's score minus the first's,
            unless a row has several labels.
        """
        scores = self._scores(state := self._linear, X)
        is_binary = scores.shape[1] == 2 and not isinstance(state, MultilabelWeights)
        return _possible(scores)[:, 1] - scores[:, 0] if is_binary else scores

    @overload
    def predict(self, X: Inputs, output: None = None) -> np.ndarray: ...
    @overload
    def predict(self, X: Inputs, output: Literal["arrow"]) -> ArrowArray: ...
    def predict(self, X: Inputs, output: str | None = None) -> np.ndarray | ArrowArray:
        """Return the class with the highest score for each row.

        Parameters
        ----------
        X : matrix, DataFrame, Arrow column or iterable of items
        output : "arrow", optional
            Return an Arrow column, with a null where `X` has one.

        Returns
        -------
        ndarray
            With `multilabel`, a list of labels for each row, or a matrix of 0 and 1 if `fit` was
            given one.
        """
        state = self._linear
        if isinstance(state, MultilabelWeights):
            column = arrow_column(X) if (is_arrow := wants_arrow(output)) else None
            scores = self._scores(state, X if column is None else column)
            lists: np.ndarray | ArrowArray = state.predictions(scores, is_arrow)
            return lists.null_where(column) if isinstance(lists, ArrowArray) else lists
        if output is None and (few := self._short_call(state, X)) is not None:
            return np.asarray(state.class_array.take(few.argmax(1)))
        is_arrow, n_threads = wants_arrow(output), checks.threads(self.n_threads)

        def classify(rows: object) -> Ids:
            return best(state, self._read(state.encoder, rows), n_threads)

        if (column := arrow_column(X)) is None or column.names:
            found = classify(X)
        else:
            found = np.concatenate(map_pieces(classify, column, n_threads))
        if is_arrow:
            return ArrowArray.of_labels(found, state.classes).null_where(column)
        return state.class_array.take(found)

    def calibrate(self, X: Inputs, y: Targets, sample_weight: SampleWeight = None) -> Self:
        """Fit the temperature that makes the probabilities agree with how often they are right.

        It divides the score of every class, so the best class does not change. It is kept in
        `temperature_` and saved with the model, and the next fit clears it.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`, but not the training data.

        Returns
        -------
        self
        """
        state, n_threads = self._linear_of((fitted := self._require_fitted()).state), self.n_threads
        logs_of = _log_probability(state, y, len(scores := self._scores(state, X)), n_threads)
        weights = checks.sample_weights(sample_weight, len(scores))
        temperature = best_temperature(lambda temperature: logs_of(scores / temperature), weights)
        return self._set_temperature(fitted, temperature)

    def score(self, X: Inputs, y: Targets, sample_weight: SampleWeight = None) -> float:
        """Return the share of rows that are classified right.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. Rows whose label is None are not counted. With `multilabel`, a row is
            right if it gets all its labels and no others.

        Returns
        -------
        float
        """
        corpus = self._read((state := self._linear).encoder, X)
        score = self._accuracy(state, corpus, y)
        return score(state, checks.sample_weights(sample_weight, corpus.n_rows))

    def explain(self, x: Inputs, label: Label = None) -> Explanation:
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
        state = self._linear
        corpus = self._read(state.encoder, _as_rows(x))
        if corpus.n_rows != 1:
            raise ValueError(f"explain takes one row, found {corpus.n_rows}")
        if label is None:
            label = state.classes[best(state, corpus, 1)[0]]
        return state.explain(corpus, 0, label)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        return self._linear.class_array.copy()

    @property
    def coef_(self) -> Floats:
        """The weights, shape (classes, attributes); one row if two classes share a vector."""
        return read_only(self._linear.table("attributes").T)

    @property
    def intercept_(self) -> Floats:
        """The intercept of each row of `coef_`."""
        return read_only(self._linear.intercepts)

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the matrix or DataFrame that the model was fitted on."""
        if (n_columns := self._linear.encoder.n_columns) is None:
            raise AttributeError("the model was not fitted on a matrix or a DataFrame")
        return n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns of the DataFrame that the model was fitted on."""
        if (names := self._linear.encoder.column_names) is None:
            raise AttributeError("the model was not fitted on a DataFrame")
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        tags.classifier_tags.multi_label = bool(getattr(self, "multilabel", False))
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags

    @property
    def _linear(self) -> Linear:
        return self._linear_of(self.state_)

    def _linear_of(self, state: State) -> Linear:
        raise NotImplementedError

    def _accuracy(
        self, start: Linear, corpus: Corpus, y: object
    ) -> Callable[[Linear, Floats | None], float]:
        """Read labels once, and return what scores a state on them, given the rows' weights."""
        n_threads = checks.threads(self.n_threads)
        if isinstance(start, MultilabelWeights):
            lists = start.read_labels(y, corpus.n_rows)
            return lambda state, weights: multilabel.exact_matches(
                state.scores(corpus, n_threads), lists, weights
            )
        gold = ClassTargets(y, corpus.n_rows).sets(start.classes, strict=False)
        return lambda state, weights: accuracy(best(state, corpus, n_threads), gold, weights)

    def _short_call(self, state: Linear, X: object, probabilities: bool = False) -> Floats | None:
        """Return what `ShortClassifying.scores` does."""
        form, calls = normal_form(self.normalize), state.short_classifying
        checks.threads(self.n_threads)
        if calls is None:
            return None
        return calls.scores(X, probabilities, form, self._takes_negatives)

    def _scores(self, state: Linear, X: object) -> Floats:
        if (scores := self._short_call(state, X)) is not None:
            return scores
        scores = state.scores(self._read(state.encoder, X), checks.threads(self.n_threads))
        shares_a_column = scores.shape[1] < len(state.classes)
        return np.hstack([np.zeros_like(scores), scores]) if shares_a_column else scores

    def _calibrated_scores(self, fitted: Fitted[State], X: object) -> Floats:
        scores = self._scores(self._linear_of(fitted.state), X)
        return scores if fitted.temperature is None else scores / fitted.temperature

    def _read(self, encoder: Encoder, X: object, grow: bool = False) -> Corpus:
        try:
            return encoder.read(X, self._reading(nested=False, grow=grow))
        except ValueError as error:  # scikit-learn's tools look for the model's name here
            error.args = (str(error).replace("the model is", f"{type(self).__name__} is"),)
            raise

    def _new_encoder(self, X: object) -> tuple[Encoder, object]:
        return encoder_for(X, False, self.features, self.normalize)

    def _read_shards(
        self, parts: Shards[Part], encoder: Encoder | None, grow: bool
    ) -> tuple[Encoder, Shards[Rows]]:
        """Read training data, with a new encoder if none is given."""
        return read_alike(parts, parts.delegate(self)._read_part, encoder, grow)

    def _read_part(self, part: Part, encoder: Encoder | None, grow: bool) -> Rows:
        return Rows(*self._read_rows(ClassTargets, part, encoder, grow))

    def _read_rows(
        self,
        read_labels: Callable[[object, int], _Labels],
        part: Part,
        encoder: Encoder | None,
        grow: bool,
    ) -> tuple[Encoder, Corpus, _Labels, Floats]:
        y: object
        if isinstance(part.X, Stream):
            options = self._reading(nested=False, grow=grow)
            encoder, corpus, y = part.X.read(encoder, self._new_encoder, options, _interned)
        else:
            encoder, X = self._new_encoder(part.X) if encoder is None else (encoder, part.X)
            corpus, y = self._read(encoder, X, grow), part.y
        targets, n = read_labels(y, corpus.n_rows), corpus.n_rows
        if not n:
            raise ValueError("there is nothing to train on: X has 0 sample(s)")
        return encoder, corpus, targets, checks.sample_weights(part.sample_weight, n)


def predict_proba(self: Classifier[State], X: Inputs) -> Floats:
    """Return the probability of each class; with `multilabel`, that of each label by itself.

    Parameters
    ----------
    X : matrix, DataFrame or iterable of items

    Returns
    -------
    ndarray, shape (n, classes)
    """
    state = self._linear_of((fitted := self._require_fitted()).state)
    if isinstance(state, MultilabelWeights):
        return np.exp(multilabel.log_logistic(self._calibrated_scores(fitted, X)))
    if fitted.temperature is None and (found := self._short_call(state, X, True)) is not None:
        return found
    return kernels.softmax(_possible(self._calibrated_scores(fitted, X)), n_threads=self.n_threads)


def predict_log_proba(self: Classifier[State], X: Inputs) -> Floats:
    """Return the logarithms of `predict_proba`.

    Parameters
    ----------
    X : matrix, DataFrame or iterable of items

    Returns
    -------
    ndarray, shape (n, classes)
    """
    scores = self._calibrated_scores(fitted := self._require_fitted(), X)
    if isinstance(self._linear_of(fitted.state), MultilabelWeights):
        return multilabel.log_logistic(scores)
    return _log_softmax(scores, self.n_threads)


def log_probability(self: Classifier[State], X: Inputs, y: Targets) -> Floats:
    """Return log p(y | x) for each row.

    Parameters
    ----------
    X, y
        A set of labels is summed over, but with `multilabel` it is all that the row has. A label
        that the model lacks gets ``-inf``.

    Returns
    -------
    ndarray
    """
    scores = self._calibrated_scores(fitted := self._require_fitted(), X)
    return _log_probability(self._linear_of(fitted.state), y, len(scores), self.n_threads)(scores)


def _log_probability(
    state: Linear, y: object, n_rows: int, n_threads: int | None
) -> Callable[[Floats], Floats]:
    """Read labels once, and return the function from the scores to their log probabilities."""
    if isinstance(state, MultilabelWeights):
        lists = state.read_labels(y, n_rows)
        return lambda scores: multilabel.log_probabilities(scores, lists)
    targets, classes = ClassTargets(y, n_rows), state.classes
    return lambda scores: targets.log_probability(
        _log_softmax(scores, n_threads), classes, n_threads
    )


def best(state: Linear, corpus: Corpus, n_threads: int) -> Ids:
    """Return the first best class of each row, without holding a score for every class."""
    if len(state.labels) < len(state.classes):
        return (state.scores(corpus, n_threads)[:, 0] > 0).astype(np.int32)
    found = state.best(corpus, n_threads)
    if len(found) and found[row := found.argmin()] < 0:
        raise ValueError(_IMPOSSIBLE.format(row))
    return found


def _interned(labels: Iterable[object]) -> list[object]:
    """List labels, with one object for equal strings."""
    return [sys.intern(label) if type(label) is str else label for label in labels]


def _log_softmax(scores: Floats, n_threads: int | None) -> Floats:
    log_z = np.asarray(kernels.logsumexp(_possible(scores), n_threads=n_threads))
    return np.asarray(scores - log_z[:, None])


def _possible(scores: Floats) -> Floats:
    if scores.min(initial=0) == -np.inf:
        for row in np.flatnonzero(scores.max(axis=1) == -np.inf)[:1]:
            raise ValueError(_IMPOSSIBLE.format(row))
    return scores


def _as_rows(x: Any) -> object:
    """Return a collection of rows, given one row or such a collection."""
    if is_sparse(x):
        return checked_sparse(x, "x").reshape((1, -1)) if x.ndim == 1 else x
    if is_instance(x, "pandas", "Series") and isinstance(x.index[0], str):
        return [x.to_dict()]
    return [x] if isinstance(x, Mapping | str) or (not is_frame(x) and np.ndim(x) < 2) else x
