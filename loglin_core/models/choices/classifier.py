"""The verbs of classifiers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from loglin_core import kernels
from loglin_core.features.corpus import Corpus
from loglin_core.features.detect import encoder_for
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.features.frames import FrameEncoder, column_name
from loglin_core.features.labels import accuracy
from loglin_core.features.matrices import MatrixEncoder
from loglin_core.features.text import TextFeatures
from loglin_core.models.choices.targets import Targets
from loglin_core.models.linear import Linear
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, is_frame, read_only
from loglin_core.support.columns import Frame
from loglin_core.support.normalization import normal_form


class Classifier:
    """A subclass gives its fitted weights."""

    features: TextFeatures | None
    n_threads: int | None
    normalize: str | None
    _estimator_type = "classifier"  # what scikit-learn reads in place of the tags before 1.6

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted."""
        return self._linear.class_array.copy()

    @property
    def coef_(self) -> Floats:
        """The weights, shape (classes, attributes); one row if two classes share a vector."""
        return read_only(self._linear.attribute_table().T)

    @property
    def intercept_(self) -> Floats:
        """The intercept of each row of `coef_`."""
        state = self._linear
        return read_only(
            state.own_scores[0] if state.own != "none" else np.zeros(len(state.labels))
        )

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the matrix or DataFrame that the model was fitted on."""
        encoder = self._source()
        return len(encoder) if isinstance(encoder, MatrixEncoder) else len(self.feature_names_in_)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The columns of the DataFrame that the model was fitted on."""
        encoder = self._source()
        if not isinstance(encoder, FrameEncoder):
            raise AttributeError("the model was not fitted on a DataFrame")
        return np.array(list(encoder.schema.types), dtype=object)

    def decision_function(self, X: Any) -> Floats:
        """Return the score of each class.

        Parameters
        ----------
        X : matrix, DataFrame or iterable of items

        Returns
        -------
        ndarray
            Shape (n, classes); for two classes (n,), the second's score less the first's.
        """
        scores = self._scores(X)
        return _possible(scores)[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the highest score for each row.

        Parameters
        ----------
        X : matrix, DataFrame or iterable of items

        Returns
        -------
        ndarray
        """
        return self._linear.class_array.take(best(self._scores(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows that are classified right.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. Rows whose label is None are not counted.

        Returns
        -------
        float
        """
        scores = self._scores(X)
        gold = Targets(y, len(scores)).sets(self._linear.classes, strict=False)
        return accuracy(best(scores), gold, checks.sample_weights(sample_weight, len(scores)))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags

    @property
    def _linear(self) -> Linear:
        raise NotImplementedError

    def _source(self) -> Encoder:
        encoder = self._linear.encoder
        return getattr(encoder, "source", encoder)

    def _new_encoder(self, X: Any) -> tuple[Encoder, Any]:
        if self.features is None:
            return encoder_for(X, nested=False)
        if not isinstance(self.features, TextFeatures):
            raise TypeError(f"features must be a TextFeatures or None, found {self.features!r:.60}")
        if not is_frame(X):
            return self.features._new_encoder(), X
        form = normal_form(self.normalize)
        names = [column_name(key, form) for key in self.features._text_columns(Frame(X))]
        return FrameEncoder(texts={name: self.features._new_encoder() for name in names}), X

    def _read(self, encoder: Encoder, X: Any, grow: bool = False) -> Corpus:
        of_numbers = isinstance(getattr(encoder, "source", encoder), MatrixEncoder)
        if of_numbers and isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype == object:
            X = list(X)  # a column whose cells are vectors, such as embeddings
        n_threads, form = checks.threads(self.n_threads), normal_form(self.normalize)
        try:
            return encoder.read(X, ReadOptions(False, grow, n_threads, form, warns=True))
        except ValueError as error:  # scikit-learn's tools look for the model's name here
            error.args = (str(error).replace("the model is", f"{type(self).__name__} is"),)
            raise

    def _scores(self, X: Any) -> Floats:
        state = self._linear
        return class_scores(state, self._read(state.encoder, X), checks.threads(self.n_threads))


class ProbabilisticClassifier(Classifier):
    """A classifier whose scores are log probabilities, up to a constant for each row."""

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class.

        Parameters
        ----------
        X : matrix, DataFrame or iterable of items

        Returns
        -------
        ndarray, shape (n, classes)
        """
        return kernels.softmax(_possible(self._scores(X)), n_threads=self.n_threads)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithms of `predict_proba`.

        Parameters
        ----------
        X : matrix, DataFrame or iterable of items

        Returns
        -------
        ndarray, shape (n, classes)
        """
        scores = _possible(self._scores(X))
        return np.asarray(scores - kernels.logsumexp(scores, n_threads=self.n_threads)[:, None])

    def log_probability(self, X: Any, y: Any) -> Floats:
        """Return log p(y | x) for each row.

        Parameters
        ----------
        X, y
            A set of labels is summed over. A label that the model lacks gives ``-inf``.

        Returns
        -------
        ndarray
        """
        return self._of_labels(self.predict_log_proba(X), y)

    def _of_labels(self, logs: Floats, y: Any) -> Floats:
        targets, classes = Targets(y, len(logs)), self._linear.classes
        if targets.soft is not None:
            table = targets.table(classes)
            return np.asarray((table * np.where(table > 0, logs, 0)).sum(axis=1))
        members = targets.sets(classes, strict=False).members()
        allowed = np.where(members, logs, -np.inf)
        return np.asarray(kernels.logsumexp(allowed, n_threads=self.n_threads))


def class_scores(state: Linear, corpus: Corpus, n_threads: int) -> Floats:
    """Return a column of scores for each class."""
    scores = state.scores(corpus, n_threads)
    return scores if state.labels == state.classes else np.hstack([np.zeros_like(scores), scores])


def best(scores: Floats) -> Ids:
    """Return the first best class of each row."""
    return np.asarray(_possible(scores).argmax(axis=1), np.int32)


def check_classes(classes: list[Any]) -> None:
    """Require a choice."""
    if len(classes) < 2:
        found = f"one class, {classes[0]!r}" if classes else "no label at all"
        raise ValueError(
            f"y has {found}, and a classifier needs at least two classes to learn from "
            "(partial_fit takes them as `classes`)"
        )


def _possible(scores: Floats) -> Floats:
    if scores.min(initial=0) == -np.inf:
        for row in np.flatnonzero(scores.max(axis=1) == -np.inf)[:1]:
            raise ValueError(
                f"item {row}: this is impossible in every class; smooth with alpha > 0"
            )
    return scores
