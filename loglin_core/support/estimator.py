"""scikit-learn's conventions for parameters and metadata routing, without depending on it."""

import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, TypeVar, dataclass_transform

import numpy as np

from loglin_core.support import checks
from loglin_core.support.arguments import named_parameters, unknown_parameter, with_suggestions
from loglin_core.support.arrays import is_sparse
from loglin_core.support.normalization import normal_form
from loglin_core.support.stored import Record, field, register

_ROUTED = ("fit", "partial_fit", "predict", "predict_proba", "decision_function", "score")
Request = bool | str | None


def parameter_defaults(cls: type[object]) -> Record:
    """Return the default of each of a constructor's parameters."""
    return named_parameters(cls.__init__)


class Estimator:
    """An object whose constructor only stores its arguments.

    It can go into a model file, as a `Stored` object can. For each method that scikit-learn routes
    metadata to, a subclass gets a ``set_<method>_request``.
    """

    normalize: str | None  # a parameter of the estimators that read text
    _requires_y = False  # for scikit-learn's tags
    _output: str | None = None  # what a transformer's `set_output` chose
    # Each is (method, argument, request): plain values, so that a pickle needs no scikit-learn.
    _requests: tuple[tuple[str, str, Request], ...] = ()

    if TYPE_CHECKING:

        def set_fit_request(self, **requests: Request) -> Self: ...
        def set_partial_fit_request(self, **requests: Request) -> Self: ...
        def set_predict_request(self, **requests: Request) -> Self: ...
        def set_predict_proba_request(self, **requests: Request) -> Self: ...
        def set_decision_function_request(self, **requests: Request) -> Self: ...
        def set_score_request(self, **requests: Request) -> Self: ...

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        register(cls, kind)
        for name in ("__init__", "fit"):
            if inspect.isfunction(member := vars(cls).get(name)):
                setattr(cls, name, with_suggestions(member))
        for method in _ROUTED:
            if hasattr(cls, method) and not hasattr(cls, name := f"set_{method}_request"):
                setattr(cls, name, _request_setter(method))

    def get_params(self, deep: bool = True) -> Record:
        """Return the constructor's arguments.

        Parameters
        ----------
        deep : bool
            Include those of arguments that are estimators, as ``name__parameter``.

        Returns
        -------
        dict
        """
        parameters = {name: getattr(self, name) for name in parameter_defaults(type(self))}
        for name, value in list(parameters.items()):
            if deep and isinstance(value, Estimator):
                parameters.update({f"{name}__{k}": v for k, v in value.get_params().items()})
        return parameters

    def set_params(self, **parameters: object) -> Self:
        """Change arguments, by the names that `get_params` returns.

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

    def get_metadata_routing(self) -> Any:
        """Return the requests for metadata, in the form that scikit-learn's routers read.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
        """
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(owner=type(self).__name__)
        # Pipeline.score always routes sample_weight, if only as None, and some step must know it.
        known = [("score", "sample_weight", None)] * hasattr(self, "score")
        unset = [(method, name, None) for method in _ROUTED for name in _metadata(self, method)]
        for method, name, request in (*known, *unset, *self._requests):
            getattr(routing, method).add_request(param=name, alias=request)
        return routing

    def __repr__(self) -> str:
        changed = [
            f"{name}={shown:.200}"
            for name, default in parameter_defaults(type(self)).items()
            if (shown := repr(getattr(self, name))) != repr(default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_clone__(self) -> Self:
        from sklearn.base import clone

        other = type(self)(**{k: clone(v, safe=False) for k, v in self.get_params(False).items()})
        vars(other).update({k: v for k, v in vars(self).items() if k in ("_output", "_requests")})
        return other

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        tags = Tags(estimator_type=None, target_tags=TargetTags(required=self._requires_y))
        if hasattr(self, "set_output"):
            tags.transformer_tags = TransformerTags()
        return tags

    def to_record(self) -> Record:
        """Return what a model file holds of the estimator."""
        parameters = self.get_params(deep=False)
        # A generator's state is no part of a model.
        if not hasattr(parameters.get("random_state", 0), "__index__"):
            parameters["random_state"] = None
        return {"parameters": parameters}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Build the estimator from what `to_record` returned, and check it."""
        parameters = field(record, "parameters", dict)
        if parameter_defaults(cls).get("normalize") == "NFC":
            # A model that was saved without the parameter learned its text as it was written.
            parameters = parameters | {"normalize": normal_form(parameters.get("normalize"))}
        return cls(**parameters)


Declared = TypeVar("Declared", bound=type[Estimator])
Transformer = TypeVar("Transformer", bound=Estimator)


@dataclass_transform(eq_default=False)
def estimator(cls: Declared) -> Declared:
    """Make a class's annotated attributes the parameters of its constructor, as in a dataclass."""
    dataclass(eq=False, repr=False, match_args=False)(cls)
    cls.__init__ = with_suggestions(cls.__init__)  # type: ignore[method-assign]
    return cls


def _metadata(estimator: Estimator, method: str) -> list[str]:
    """Name a method's arguments besides the examples and their labels."""
    if not hasattr(estimator, method):
        return []
    names = list(named_parameters(getattr(type(estimator), method)))[1:]
    return [name for name in names if name not in ("y", "chosen", "target")]


def _request_setter(method: str) -> Callable[..., Estimator]:
    def set_request(self: Estimator, **requests: Request) -> Estimator:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request has no effect until routing is on; "
                "call sklearn.set_config(enable_metadata_routing=True) first"
            )
        for name, request in requests.items():
            if name not in (known := _metadata(self, method)):
                raise TypeError(
                    f"{type(self).__name__}.{method} takes no metadata {name!r}; "
                    f"it takes {', '.join(known) or 'none'}"
                )
            is_alias = isinstance(request, str) and request.isidentifier()
            if not is_alias and request not in (True, False, None, UNCHANGED):
                raise ValueError(
                    f"the request for {name} must be True, False, None or a name, found {request!r}"
                )
        self._requests += tuple((method, k, v) for k, v in requests.items() if v != UNCHANGED)
        return self

    set_request.__name__ = set_request.__qualname__ = f"set_{method}_request"
    set_request.__doc__ = f"""Say which metadata scikit-learn's routers should pass to `{method}`.

        Parameters
        ----------
        **requests : bool, None or str
            For each argument of `{method}`: True to get it, False not to, a name to get the
            metadata of that name, or None to refuse it.

        Returns
        -------
        self
        """
    return set_request


def set_output(self: Transformer, *, transform: str | None = None) -> Transformer:
    """Choose what `transform` and `fit_transform` return, as in scikit-learn.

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


def as_output(transformer: Estimator, matrix: Any, X: object, names: Iterable[str]) -> Any:
    """Return what `transform` made of X in the form that `set_output` chose."""
    output = transformer._output
    # A setting for the whole program does not make a matrix of terms dense.
    if output is None and not is_sparse(matrix) and (sklearn := sys.modules.get("sklearn")):
        output = sklearn.get_config()["transform_output"]
    if output is None or output == "default":
        return matrix
    checks.cells(matrix.shape[0] * matrix.shape[1], "a dense DataFrame")
    library, dense = import_module(output), matrix.toarray() if is_sparse(matrix) else matrix
    if output == "polars":
        return library.DataFrame(dense, schema=list(names), orient="row")
    index = X.index if isinstance(X, library.Series | library.DataFrame) else None
    return library.DataFrame(dense, index, np.array(list(names), object), copy=False)
