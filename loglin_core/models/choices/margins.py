"""Classifiers that learn scores without probabilities. Two classes share one weight vector."""

from dataclasses import KW_ONLY

from loglin_core.features.text import TextFeatures
from loglin_core.models.calibration import once_calibrated
from loglin_core.models.choices import classifier
from loglin_core.models.choices.conditional import LinearClassifier
from loglin_core.models.choices.targets import ClassWeight
from loglin_core.models.training import Loss
from loglin_core.support.estimator import estimator
from loglin_core.support.types import RandomState


@estimator
class Perceptron(LinearClassifier, kind="perceptron"):
    """The averaged perceptron. Its objective counts the wrong rows of a pass.

    Parameters
    ----------
    max_iter : int, optional
        The number of passes; 10 by default.
    fit_intercept, class_weight, features
        As for `MaxEnt`.
    patience, warm_start, n_threads, random_state, verbose, normalize
        As for `CRF`.
    """

    _: KW_ONLY
    fit_intercept: bool = True
    class_weight: ClassWeight = None
    features: TextFeatures | None = None
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    tol = 0.0  # it runs all its passes

    predict_proba = once_calibrated(classifier.predict_proba)
    predict_log_proba = once_calibrated(classifier.predict_log_proba)
    log_probability = once_calibrated(classifier.log_probability)

    def _loss(self) -> Loss:
        return Loss("perceptron")


@estimator
class LinearSVM(LinearClassifier, kind="linear-svm"):
    """A linear SVM: the hinge loss for two classes, and Crammer and Singer's for more.

    Parameters
    ----------
    C : float
        The objective is the summed loss + ``|w|^2 / (2 C)``. Intercepts are not penalised.
    tol : float
        Stop when the duality gap is below ``tol * max(1, objective)``.
    fit_intercept, class_weight, features, multilabel
        As for `MaxEnt`.
    max_iter, patience, warm_start, n_threads, random_state, verbose, normalize
        As for `CRF`, but `warm_start` keeps only the classes and attributes.
    """

    C: float = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    class_weight: ClassWeight = None
    features: TextFeatures | None = None
    multilabel: bool = False
    tol: float = 1e-3
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    predict_proba = once_calibrated(classifier.predict_proba)
    predict_log_proba = once_calibrated(classifier.predict_log_proba)
    log_probability = once_calibrated(classifier.log_probability)

    def _loss(self) -> Loss:
        return Loss.hinge(self.C)
