"""The base class of the estimator, which needs no scikit-learn."""

import inspect
from typing import Any

from loglin_core.support.estimator import Estimator


class BaseEstimator(Estimator):
    """As in scikit-learn, a subclass's ``**options`` are not parameters."""

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        parameters = inspect.signature(cls.__init__).parameters
        gathering = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
        return {k: v for k, v in super()._defaults().items() if parameters[k].kind not in gathering}
