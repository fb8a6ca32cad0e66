"""The base class of the estimator, which needs no scikit-learn."""

from loglin_core.support.estimator import Estimator


class BaseEstimator(Estimator):
    """Provides `get_params` and `set_params`."""
