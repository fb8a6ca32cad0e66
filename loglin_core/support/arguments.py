"""Messages for arguments that a call does not take, which know what other libraries call them."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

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

    candidates = " ".join(ours for theirs, ours in _OTHER_NAMES.items() if name in theirs.split())
    meant = [candidate for candidate in candidates.split() if candidate in known]
    fault, listed = f"{owner} has no parameter {name!r}", ", ".join(known) or "none"
    if not (meant := meant or get_close_matches(name, known, 1, 0.7)):
        return f"{fault}; it has {listed}"
    conversion = _CONVERSIONS.get((name, meant[0]))
    where = f", where {conversion}" if conversion else ""
    return f"{fault}; did you mean {meant[0]!r}{where}? It has {listed}"


def named_parameters(method: Callable[..., object]) -> dict[str, object]:
    """Return the default of each parameter but ``self``, ``*args`` and ``**kwargs``."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return {
        p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def with_suggestions(method: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Make a method name the public class, and suggest a parameter, when arguments do not fit."""

    @functools.wraps(method)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        try:
            return method(*arguments, **options)
        except TypeError as error:
            if arguments and error.__traceback__ and not error.__traceback__.tb_next:  # not entered
                name = f"{type(arguments[0]).__name__}.{method.__name__}".removesuffix(".__init__")
                known = named_parameters(method)
                unknown = [key for key in options if key not in known]
                if unknown and "unexpected keyword" in str(error):
                    error.args = (unknown_parameter(name, unknown[0], known),)
                else:
                    error.args = (str(error).replace(method.__qualname__, name),)
            raise

    return call
