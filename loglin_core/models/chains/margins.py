"""Taggers that learn scores without probabilities."""

from dataclasses import KW_ONLY

from loglin_core.features.templates import Templates
from loglin_core.models.calibration import once_calibrated
from loglin_core.models.chains import tagger
from loglin_core.models.chains.conditional import LinearTagger
from loglin_core.models.chains.constraints import Constraints
from loglin_core.models.chains.word_clusters import WordClusters
from loglin_core.models.training import Loss
from loglin_core.support.estimator import estimator
from loglin_core.support.types import RandomState


@estimator
class StructuredPerceptron(LinearTagger, kind="structured-perceptron"):
    """The averaged structured perceptron. Its objective counts the wrong sequences of a pass.

    Parameters
    ----------
    max_iter : int, optional
        The number of passes; 10 by default.
    templates, order, label_parts, span_scheme, clusters
        As for `CRF`.
    pairs, transition_pairs, boundaries, min_count, constraints
        As for `CRF`.
    patience, warm_start, n_threads, random_state, verbose, normalize
        As for `CRF`.
    """

    templates: Templates | str | None = None
    _: KW_ONLY
    order: int = 1
    label_parts: str | None = None
    span_scheme: str | None = None
    clusters: WordClusters | dict[int, dict[str, int]] | None = None
    pairs: str = "observed"
    transition_pairs: str = "all"
    boundaries: bool = True
    min_count: int = 1
    constraints: Constraints = None
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    tol = 0.0  # it runs all its passes

    predict_marginals = once_calibrated(tagger.predict_marginals)
    predict_spans = once_calibrated(tagger.predict_spans)
    predict_top_k = once_calibrated(tagger.predict_top_k)
    log_probability = once_calibrated(tagger.log_probability)

    def _loss(self) -> Loss:
        return Loss("perceptron")


@estimator
class StructuredSVM(LinearTagger, kind="structured-svm"):
    """A structured SVM: gold labels must beat any others by as much as those have mistakes.

    Parameters
    ----------
    C : float
        The objective is the summed hinge loss + ``|w|^2 / (2 C)``.
    tol : float
        Stop when the duality gap is below ``tol * max(1, objective)``.
    templates, order, label_parts, span_scheme, clusters
        As for `CRF`.
    pairs, transition_pairs, boundaries, min_count, constraints
        As for `CRF`.
    max_iter, patience, warm_start, n_threads, random_state, verbose, normalize
        As for `CRF`, but `warm_start` keeps only the labels and attributes.
    """

    templates: Templates | str | None = None
    _: KW_ONLY
    order: int = 1
    label_parts: str | None = None
    span_scheme: str | None = None
    clusters: WordClusters | dict[int, dict[str, int]] | None = None
    pairs: str = "observed"
    transition_pairs: str = "all"
    boundaries: bool = True
    min_count: int = 1
    constraints: Constraints = None
    C: float = 0.1
    tol: float = 1e-2
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    predict_marginals = once_calibrated(tagger.predict_marginals)
    predict_spans = once_calibrated(tagger.predict_spans)
    predict_top_k = once_calibrated(tagger.predict_top_k)
    log_probability = once_calibrated(tagger.log_probability)

    def _loss(self) -> Loss:
        return Loss.hinge(self.C)
