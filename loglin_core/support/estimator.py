"""scikit-learn's conventions for parameters, without depending on it."""

import inspect
import sys
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self, TypeVar, dataclass_transform

from loglin_core.support import checks
from loglin_core.support.arguments import unknown_parameter, with_suggestions
from loglin_core.support.arrays import is_sparse
from loglin_core.support.normalization import normal_form
from loglin_core.support.routing import RequestsMetadata
from loglin_core.support.snapshot import Snapshotting
from loglin_core.support.stored import Record, Stored, field


def parameter_defaults(cls: type[object]) -> dict[str, Any]:
    """Return the default of each parameter. As in scikit-learn, ``**options`` are none."""
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    gathering = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return {each.name: each.default for each in parameters if each.kind not in gathering}


class Estimator(Snapshotting, RequestsMetadata, Stored):
    """An object whose constructor only stores its arguments."""

    normalize: str | None  # a parameter of the estimators that read text

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments.

        Parameters
        ----------
        deep : bool
            Also give those of arguments that are estimators, as ``name__parameter``.

        Returns
        -------
        dict
        """
        parameters = {name: getattr(self, name) for name in parameter_defaults(type(self))}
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
            if name not in parameter_defaults(type(self)) or (
                inner and not isinstance(getattr(self, name), Estimator)
            ):
                raise ValueError(unknown_parameter(type(self).__name__, key, self.get_params()))
            if inner:
                getattr(self, name).set_params(**{inner: parameters[key]})
            else:
                setattr(self, name, parameters[key])
        return self

    def __repr__(self) -> str:
        shown = (
            (k, repr(getattr(self, k)), repr(v)) for k, v in parameter_defaults(type(self)).items()
        )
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

    def to_record(self) -> Record:
        parameters = self.get_params(deep=False)
        # A generator's state is no part of a model.
        if not hasattr(parameters.get("random_state", 0), "__index__"):
            parameters["random_state"] = None
        return {"parameters": parameters}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        parameters = field(record, "parameters", dict)
        if "normalize" in parameter_defaults(cls):
            # A model that was saved without the parameter learned its text as it was written.
            parameters = parameters | {"normalize": normal_form(parameters.get("normalize"))}
        return cls(**parameters)


Declared = TypeVar("Declared", bound=type[Estimator])


@dataclass_transform(eq_default=False)
def estimator(cls: Declared) -> Declared:
    """Make a class's annotated attributes the parameters of its constructor, as in a dataclass."""
    dataclass(eq=False, repr=False, match_args=False)(cls)
    cls.__init__ = with_suggestions(cls.__init__)  # type: ignore[method-assign]
    return cls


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
