"""scikit-learn's metadata routing, which sends arguments such as `sample_weight` to a step."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

_METHODS = ("fit", "partial_fit", "predict", "predict_proba", "decision_function", "score")
_TARGETS = ("y", "chosen", "target")
Request = bool | str | None


class RequestsMetadata:
    """An estimator with a ``set_<method>_request`` for each of its methods that can be routed to.

    Requests are kept as plain values, so that a pickle opens without scikit-learn.
    """

    _requests: tuple[tuple[str, str, Request], ...] = ()  # method, argument, request; latest last

    if TYPE_CHECKING:

        def set_fit_request(self, **requests: Request) -> Self: ...
        def set_partial_fit_request(self, **requests: Request) -> Self: ...
        def set_predict_request(self, **requests: Request) -> Self: ...
        def set_predict_proba_request(self, **requests: Request) -> Self: ...
        def set_decision_function_request(self, **requests: Request) -> Self: ...
        def set_score_request(self, **requests: Request) -> Self: ...

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for method in _METHODS:
            if hasattr(cls, method) and not hasattr(cls, name := f"set_{method}_request"):
                setattr(cls, name, _setter(method))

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
        unset = [(method, name, None) for method in _METHODS for name in self._metadata(method)]
        for method, name, request in (*known, *unset, *self._requests):
            getattr(routing, method).add_request(param=name, alias=request)
        return routing

    def _metadata(self, method: str) -> list[str]:
        """Name a method's arguments besides the examples and their labels."""
        if not hasattr(self, method):
            return []
        parameters = list(inspect.signature(getattr(self, method)).parameters.values())[1:]
        named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return [name for name in named if name not in _TARGETS]


def _setter(method: str) -> Callable[..., Any]:
    def set_request(self: RequestsMetadata, **requests: Request) -> RequestsMetadata:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request has no effect until routing is on; "
                "call sklearn.set_config(enable_metadata_routing=True) first"
            )
        for name, request in requests.items():
            if name not in (known := self._metadata(method)):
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
