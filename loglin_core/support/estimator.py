"""scikit-learn's conventions for parameters, without depending on it."""

import inspect
import sys
from importlib import import_module
from typing import Any, Self

from loglin_core.support import checks
from loglin_core.support.arguments import unknown_parameter
from loglin_core.support.arrays import is_sparse
from loglin_core.support.normalization import normal_form
from loglin_core.support.routing import RequestsMetadata
from loglin_core.support.snapshot import Snapshotting
from loglin_core.support.stored import Record, Stored, field


class Estimator(Snapshotting, RequestsMetadata, Stored):
    """An object whose constructor only stores its arguments."""

    normalize: str | None  # a parameter of the estimators that read text

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        return {each.name: each.default for each in parameters}

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()`, untouched."""
        vars(self).update((k, v) for k, v in arguments.items() if k not in ("self", "__class__"))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the constructor's arguments.

        Parameters
        ----------
        deep : bool
            Also give those of arguments that are estimators, as ``name__parameter``.

        Returns
        -------
        dict
        """
        parameters = {name: getattr(self, name) for name in self._defaults()}
        for name, value in list(parameters.items()):
            if deep and isinstance(value, Estimator):
                parameters.update({f"{name}__{k}": v for k, v in value.get_params().items()})
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Change arguments, by the names that `get_params` gives.

        Returns
        -------
        self
        """
        for key in sorted(parameters, key=lambda key: "__" in key):
            name, _, inner = key.partition("__")
            if name not in self._defaults() or (
                inner and not isinstance(getattr(self, name), Estimator)
            ):
                raise ValueError(unknown_parameter(type(self).__name__, key, self.get_params()))
            if inner:
                getattr(self, name).set_params(**{inner: parameters[key]})
            else:
                setattr(self, name, parameters[key])
        return self

    def __repr__(self) -> str:
        shown = ((k, repr(getattr(self, k)), repr(v)) for k, v in self._defaults().items())
        changed = [f"{name}={now:.200}" for name, now, default in shown if now != default]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_clone__(self) -> Self:
        from sklearn.base import clone

        given = self.get_params(deep=False)
        other = type(self)(**{name: clone(value, safe=False) for name, value in given.items()})
        own = vars(self)
        other._assign(**{name: own[name] for name in ("_output", "_requests") if name in own})
        return other

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def _to_record(self) -> Record:
        parameters = self.get_params(deep=False)
        # A generator's state is no part of a model.
        if not hasattr(parameters.get("random_state", 0), "__index__"):
            parameters["random_state"] = None
        return {"parameters": parameters}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        parameters = field(record, "parameters", dict)
        if "normalize" in cls._defaults():
            # A model that was saved without the parameter learned its text as it was written.
            parameters = parameters | {"normalize": normal_form(parameters.get("normalize"))}
        return cls(**parameters)


class Transformer:
    """An estimator whose `transform` can give a DataFrame."""

    _output: str | None = None

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what `transform` and `fit_transform` give, as in scikit-learn.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            A DataFrame is dense, and one of pandas has the index of the input. None changes
            nothing. Until this is set, dense output follows scikit-learn's ``transform_output``.

        Returns
        -------
        self
        """
        if transform is not None:
            self._output = checks.choice(transform, "transform", ("default", "pandas", "polars"))
        return self

    def get_feature_names_out(self, input_features: object = None) -> Any:
        """Name the columns that `transform` gives."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.transformer_tags = TransformerTags()
        return tags

    def _as_output(self, matrix: Any, X: Any) -> Any:
        output = self._output
        # A setting for the whole program does not make a matrix of terms dense.
        if output is None and not is_sparse(matrix) and (sklearn := sys.modules.get("sklearn")):
            output = sklearn.get_config()["transform_output"]
        if output is None or output == "default":
            return matrix
        library, names = import_module(output), self.get_feature_names_out()
        checks.cells(matrix.shape[0] * matrix.shape[1], "a dense DataFrame")
        dense = matrix.toarray() if is_sparse(matrix) else matrix
        if output == "polars":
            return library.DataFrame(dense, schema=names.tolist(), orient="row")
        index = X.index if isinstance(X, library.Series | library.DataFrame) else None
        return library.DataFrame(dense, index, names, copy=False)
