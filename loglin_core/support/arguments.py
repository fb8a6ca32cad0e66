"""Messages for arguments that a call does not take, which know what other libraries call them."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

# Names from scikit-learn, CRFsuite, hmmlearn, pgmpy, NLTK and pytorch-crf, and the candidates for
# each, of which the first that a model has is suggested.
_OTHER_NAMES = {
    "c1": "l1 l1_ratio",
    "c2 lambda_ weight_decay": "l2 C",
    "C c alpha l2": "C l2 c2",
    "penalty l1 l1_ratio": "l1_ratio l1 C c1",
    "n_components n_states num_states": "n_hidden layers",
    "n_jobs num_threads nthread threads workers": "n_threads",
    "max_iterations maxiter n_iter n_iterations iterations epochs n_epochs": "max_iter",
    "max_iter": "max_iterations",
    "algorithm optimizer": "solver method model",
    "delta epsilon eps": "tol",
    "n_iter_no_change early_stopping": "patience",
    "seed": "random_state",
    "min_freq min_df cutoff unk_cutoff": "min_count",
    "all_possible_states": "pairs",
    "all_possible_transitions": "transition_pairs",
    "gamma smoothing pseudo_counts": "alpha",
    "ngram_range": "ngrams",
    "use_idf": "tfidf",
    "n": "order",
    "ebunch edges": "edges parents",
    "X_dev y_dev X_val y_val eval_set validation_data": "validation",
    "num_tags num_labels": "n_labels",
}
_CONVERSIONS = {
    ("C", "l2"): "l2 = 1 / (2 C)",
    ("c", "l2"): "l2 = 1 / (2 C)",
    ("l2", "C"): "C = 1 / (2 l2)",
    ("c2", "C"): "C = 1 / (2 c2)",
}


def unknown_parameter(owner: str, name: str, known: Collection[str]) -> str:
    """Say that there is no such parameter, which one was probably meant, and which there are."""
    from difflib import get_close_matches

    ours = " ".join(own for theirs, own in _OTHER_NAMES.items() if name in theirs.split())
    meant = [each for each in ours.split() if each in known]
    fault, listed = f"{owner} has no parameter {name!r}", ", ".join(known) or "none"
    if not (meant := meant or get_close_matches(name, known, 1, 0.7)):
        return f"{fault}; it has {listed}"
    conversion = _CONVERSIONS.get((name, meant[0]))
    where = f", where {conversion}" if conversion else ""
    return f"{fault}; did you mean {meant[0]!r}{where}? It has {listed}"


def reword(
    error: TypeError, self: object, method: Callable[..., Any], names: Iterable[str]
) -> None:
    """Name the public class in an error from the caller's frame, where arguments did not fit."""
    if error.__traceback__ is None or error.__traceback__.tb_next is not None:
        return  # the method itself raised it
    owner = type(self).__name__ + f".{method.__name__}".removesuffix(".__init__")
    parameters = list(inspect.signature(method).parameters.values())[1:]
    known = [each.name for each in parameters]
    unknown = [name for name in names if name not in known]
    if unknown and all(each.kind != each.VAR_KEYWORD for each in parameters):
        error.args = (unknown_parameter(owner, unknown[0], known),)
    else:
        error.args = (str(error).replace(method.__qualname__, owner),)


def with_suggestions(constructor: Method) -> Method:
    """Make a constructor `reword` its errors."""

    @functools.wraps(constructor)
    def construct(self: object, /, *arguments: Any, **options: Any) -> None:
        try:
            constructor(self, *arguments, **options)
        except TypeError as error:
            reword(error, self, constructor, options)
            raise

    return cast(Method, construct)
