"""Maximum-entropy classification, in this package's terms and in scikit-learn's."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Self, TypeVar

import numpy as np

from loglin_core._native.features import StringTable
from loglin_core.features.corpus import MOST_COLUMNS
from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.features.items import ItemEncoder
from loglin_core.features.labels import sorted_labels
from loglin_core.features.matrices import MatrixEncoder
from loglin_core.features.text import TextFeatures
from loglin_core.models import linear_methods, tuning
from loglin_core.models.choices import classifier, conditional
from loglin_core.models.choices.conditional import LinearClassifier
from loglin_core.models.choices.targets import ClassWeight
from loglin_core.models.linear import Linear
from loglin_core.models.training import Loss
from loglin_core.solvers.solve import SOLVERS
from loglin_core.support import checks
from loglin_core.support.estimator import estimator
from loglin_core.support.memory import Memory
from loglin_core.support.normalization import normalized_names
from loglin_core.support.types import RandomState
from loglin_core.support.values import to_python

_Attribute = TypeVar("_Attribute", bound=Hashable)
_Class = TypeVar("_Class", bound=Hashable)


@estimator
class MaxEnt(LinearClassifier, kind="maxent"):
    """A maximum-entropy classifier: a softmax over a weight for each (attribute, class).

    `X` is a sparse matrix, an array, a DataFrame, or an iterable of feature dicts or of lists of
    attribute strings. `y` holds labels, sets of labels (one of these), or a distribution for each
    row, as a dict or as a row of a matrix.

    Parameters
    ----------
    pairs : {"all", "observed"}
        Which (attribute, class) pairs get a weight.
    fit_intercept : bool
        Add a constant to the score of each class. It is not penalised.
    class_weight : dict or "balanced", optional
    features : TextFeatures, optional
        Makes the model take raw strings.
    multilabel : bool
        A row has any number of labels, each with a logistic regression of its own. `y` is then a
        list of labels for each row, or a matrix of 0 and 1.
    l1, l2, solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose, normalize
        As for `CRF`.
    memory : int or str, optional
        As for `CRF`.

    Examples
    --------
    >>> model = MaxEnt().fit([{"word": "good"}, {"word": "bad"}], ["yes", "no"])
    >>> model.predict([{"word": "good", "length": 4}]).tolist()
    ['yes']
    """

    _always_multinomial = True

    _: KW_ONLY
    pairs: str = "all"
    fit_intercept: bool = True
    class_weight: ClassWeight = None
    features: TextFeatures | None = None
    multilabel: bool = False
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
    memory: Memory = None

    predict_proba = classifier.predict_proba
    predict_log_proba = classifier.predict_log_proba
    log_probability = classifier.log_probability
    objective = linear_methods.objective
    expectations = linear_methods.expectations
    standard_errors = linear_methods.standard_errors
    summary = conditional.summary
    l2_ = tuning.l2_

    def _loss(self) -> Loss:
        return Loss.likelihood(self)

    @classmethod
    def from_weights(cls, weights: Mapping[tuple[_Attribute, _Class], float]) -> Self:
        """Build a model, without intercepts, from its weights.

        Parameters
        ----------
        weights : dict
            Keyed (attribute, label). Attributes are all strings, or all column numbers.

        Returns
        -------
        MaxEnt
        """
        if not isinstance(weights, Mapping) or not all(
            isinstance(key, tuple) and len(key) == 2 for key in weights
        ):
            raise TypeError("weights must be a dict keyed (attribute, label)")
        if not weights:
            raise ValueError("weights is empty")
        attributes, form = normalized_names([attribute for attribute, _ in weights])
        encoder, classes = (
            _encoder_of(attributes),
            sorted_labels({to_python(y) for _, y in weights}),
        )
        columns = {label: j for j, label in enumerate(classes)}
        keys = np.array([encoder.number(name) for name in attributes]) * len(classes)
        keys += [columns[label] for _, label in weights]
        index = FeatureIndex.of_keys(np.sort(keys), len(encoder), len(classes))
        model = cls(pairs="observed", fit_intercept=False, normalize=form)
        model.set_state(Linear.zeros(encoder, classes, attributes=index))
        model.weights_ = np.array(list(weights.values()))[np.argsort(keys)]
        return model


@estimator
class LogisticRegression(LinearClassifier, kind="logistic-regression"):
    """`MaxEnt` with scikit-learn's parameters and optimum. Two classes share one weight vector.

    Parameters
    ----------
    C : float
        The inverse of the penalty's strength; ``inf`` turns it off.
    l1_ratio : float
        ``l1 = l1_ratio / C`` and ``l2 = (1 - l1_ratio) / (2 C)``.
    fit_intercept, class_weight, features, multilabel
        As for `MaxEnt`.
    solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose, normalize
        As for `CRF`.
    memory : int or str, optional
        As for `CRF`.
    """

    C: float = 1.0
    l1_ratio: float = 0.0
    _: KW_ONLY
    fit_intercept: bool = True
    class_weight: ClassWeight = None
    features: TextFeatures | None = None
    multilabel: bool = False
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"
    memory: Memory = None

    predict_proba = classifier.predict_proba
    predict_log_proba = classifier.predict_log_proba
    log_probability = classifier.log_probability
    objective = linear_methods.objective
    expectations = linear_methods.expectations
    standard_errors = linear_methods.standard_errors
    summary = conditional.summary

    def _loss(self) -> Loss:
        strength = 1 / checks.number(self.C, "C", positive=True, most=np.inf)
        ratio = checks.number(self.l1_ratio, "l1_ratio", most=1)
        solver = checks.choice(self.solver, "solver", SOLVERS)
        return Loss(solver, ratio * strength, (1 - ratio) * strength / 2)


def _encoder_of(attributes: Sequence[object]) -> Encoder:
    """Return the encoder that knows these names, or these columns of a matrix."""
    if len(names := [name for name in attributes if isinstance(name, str)]) == len(attributes):
        return ItemEncoder(StringTable(names))
    columns = [int(column) for column in attributes if isinstance(column, Integral)]
    if len(columns) == len(attributes) and min(columns) >= 0:
        return MatrixEncoder(checks.count(max(columns) + 1, "columns", 1, MOST_COLUMNS))
    raise TypeError("attributes must be all strings, or all column numbers")
