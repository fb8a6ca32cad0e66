"""The interface of sklearn-crfsuite. Only `scorers` and some of `metrics` need scikit-learn."""

from loglin_core.compat.sklearn_crfsuite import metrics, scorers, trainer, utils
from loglin_core.compat.sklearn_crfsuite.estimator import CRF

__all__ = ["CRF", "metrics", "scorers", "trainer", "utils"]
