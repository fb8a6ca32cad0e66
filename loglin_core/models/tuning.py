"""Scores models on held-out data, by the `metric` of `fit`, and chooses ``l2="auto"`` by that."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from loglin_core.metrics import span_f1
from loglin_core.models.base import Model, State
from loglin_core.sharding.inputs import is_distributed
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, is_frame, is_sparse
from loglin_core.support.columns import Frame, cells_of
from loglin_core.support.errors import warn

Metric: TypeAlias = str | Callable[[Any, Any], float] | None
METRICS = ("accuracy", "span_f1", "log_likelihood")
FEWEST_EXAMPLES = 20  # that are split
STEP, MOST_STEPS = 10**0.5, 16  # the path's ratio of penalties, and its reach on either side
PATH_TOL = 2e-3  # predictions settle long before the objective does
Tuned = TypeVar("Tuned", bound=Model[Any])


def is_auto(model: object) -> bool:
    """Tell whether a model is to choose its own `l2`."""
    return isinstance(l2 := getattr(model, "l2", None), str) and l2 == "auto"


def _get_l2(self: Model[State]) -> float:
    """`l2`, or the value that ``l2="auto"`` chose."""
    chosen = self._require_fitted().chosen_l2
    if not is_auto(self):
        return checks.number(self.get_params(False)["l2"], "l2")
    if chosen is None:
        raise AttributeError("l2='auto' has not been chosen yet; call fit")
    return chosen


l2_ = property(_get_l2)


def check_metric(model: object, metric: Metric, validation: object) -> None:
    """Refuse a metric that a model cannot have, or that nothing would use."""
    if metric is None:
        return
    if not callable(metric):
        checks.choice(metric, "metric", METRICS)
    needs = {"span_f1": "chain", "log_likelihood": "log_probability"}.get(str(metric), "score")
    # A method that `calibrate` unlocks is no plain function, and the next fit locks it again.
    if not inspect.isfunction(inspect.getattr_static(model, needs, None)):
        raise ValueError(f"{type(model).__name__} cannot be scored by metric={metric!r}")
    if validation is None and not is_auto(model):
        raise ValueError("metric needs validation data or l2='auto', since it scores held-out data")


def validation_score(
    model: Model[State],
    metric: Metric,
    validation: Sequence[object] | None,
    by_default: Callable[..., Callable[[State], float]],
) -> Callable[[State], float] | None:
    """Return what scores a state. ``by_default(*validation)`` makes that for the accuracy."""
    if validation is None:
        return None
    if metric in (None, "accuracy"):
        return by_default(*validation)
    data = list(map(_repeatable, validation))
    return lambda state: _score(copy.copy(model).set_state(state), metric, data)


def fit_with_auto_l2(
    self: Tuned,
    examples: Mapping[str, object],
    validation: Sequence[object] | None,
    scored: Sequence[str],
    **others: object,
) -> Tuned:
    """Choose `l2`, and then fit as if the model had been given that value.

    `examples` are the arguments of `fit` that have an entry for each example, and `scored` names
    those that `score` takes, as `validation` holds them. `others` go to the last fit.
    """
    if getattr(self, "memory", None) is not None and isinstance(examples["X"], Iterator):
        raise ValueError("l2='auto' would hold a whole generator in memory; choose l2 on a sample")
    data = {name: _repeatable(value) for name, value in examples.items()}
    held_out = None if validation is None else list(map(_repeatable, validation))
    metric, problem, model = cast("Metric", others.get("metric")), "", copy.copy(self)
    # An earlier fit may have seen the held-out data, so only a state that was given is a start.
    if (given := self._starting_state()) is None:
        model.set_params(warm_start=False)
    else:
        model.set_state(given)
    if held_out is not None:
        l2 = _search(
            model, data, partial(_scores, metric, held_out), _noise(model, metric, held_out)
        )
        others["validation"] = tuple(held_out) if len(held_out) > 1 else held_out[0]
    else:
        others.pop("metric", None)
        l2, problem = _search_on_split(model, data, scored, metric)
    final: Any = copy.copy(self).set_params(l2=l2)
    final.fit(**data, **others)
    if problem:
        warn(f"l2='auto' fell back to l2={l2:g}, because {problem}; pass validation", UserWarning)
    return self._take_fit(final, l2)


def _search_on_split(
    model: Model[State], data: Mapping[str, Any], scored: Sequence[str], metric: Metric
) -> tuple[float, str]:
    """Return the penalty, and if it could not be chosen the reason."""
    first = next(iter(data.values()))
    if is_distributed(first):
        raise ValueError("l2='auto' cannot split a Dask bag; pass validation data")
    sizes = set(map(_size, data.values())) - {0}
    if len(sizes) != 1:
        return 1.0, "the examples could not be counted"
    n = sizes.pop()
    order = checks.generator(model.get_params(False).get("random_state")).permutation(n)
    weights = checks.sample_weights(data.get("sample_weight"), n)
    if (n := len(order := order[weights[order] > 0])) < FEWEST_EXAMPLES:
        return 1.0, f"there are fewer than {FEWEST_EXAMPLES} examples to split"
    rows, others = map(np.sort, np.split(order, [max(n // 10, min(n // 5, 2000))]))
    kept = {name: _take(values, others) for name, values in data.items()}
    held = [_take(data[name], _by_weight(rows, weights[rows])) for name in scored]
    is_scoring = False

    def scores(trial: Model[State]) -> tuple[float, float]:
        nonlocal is_scoring
        is_scoring = metric is not None
        result = _scores(metric, held, trial)
        is_scoring = False
        return result

    try:
        return _search(model, kept, scores, _noise(model, metric, held)), ""
    except (TypeError, ValueError) as error:
        if is_scoring:
            raise
        # If the fault is in the data, the last fit names its true place.
        return 1.0, f"the data could not be split ({error})"


def _by_weight(rows: Offsets, weights: Floats) -> Offsets:
    """Resample rows systematically, so that any metric heeds their weights."""
    ends = np.cumsum(weights)
    marks = (np.arange(len(rows)) + 0.5) * ends[-1] / len(rows)
    return np.asarray(rows[np.searchsorted(ends, marks)])


def _noise(model: object, metric: Metric, data: Sequence[Any]) -> Floats:
    """Return the gains in `_scores` that say nothing: one mistake, and one nat in all."""
    if is_distributed(data[0]) or not (n := _size(data[0])):
        return np.zeros(2)
    if callable(metric):
        return np.array([0, 1 / n])
    counts_tokens = hasattr(model, "chain") and metric != "log_likelihood"
    n_labels = sum(_size(labels) or 1 for labels in data[-1]) if counts_tokens else n
    return np.array([1 / n_labels, 1 / n])


def _search(
    model: Model[State],
    data: Mapping[str, Any],
    scores: Callable[[Model[State]], tuple[float, float]],
    noise: Floats,
) -> float:
    """Walk from a usual penalty towards better ones, with each fit starting from its neighbour."""
    tol = max(checks.number(model.get_params(False)["tol"], "tol"), PATH_TOL)
    start: Any = model.set_params(patience=None, tol=tol)
    weights = data.get("sample_weight")
    usual = float(checks.sample_weights(weights, _size(weights) or 1).mean())
    found = {0: scores(start.set_params(l2=usual).fit(**data))}
    for direction in (-1, 1):
        trial = copy.copy(start).set_params(warm_start=True)
        for k in range(direction, direction * MOST_STEPS, direction):
            tops = np.max(list(found.values()), axis=0)
            found[k] = scores(trial.set_params(l2=usual * STEP**k).fit(**data))
            if not (found[k] > tops + noise / 10).any():  # by neither the metric nor the likelihood
                break
        if (np.array(found[-1]) > found[0]).all():
            break
    # A count of mistakes is noisy, so each is averaged with its neighbours'. A likelihood is not.
    steps = sorted(found)
    values = np.pad(np.array([found[k] for k in steps]), ((1, 1), (0, 0)), "edge")
    metrics, likelihoods = values[1:-1].T
    if (metrics != likelihoods).any():
        metrics = (values[:-2, 0] + 2 * metrics + values[2:, 0]) / 4
    # Of the values that the data cannot tell from the best, take the nearest to the usual one.
    is_good = metrics >= metrics.max() - noise[0] - 1e-12
    is_good &= likelihoods >= likelihoods[is_good].max() - noise[1]
    best = min(np.array(steps)[is_good].tolist(), key=abs)
    return float(f"{usual * STEP**best:.2g}")


def _scores(metric: Metric, data: Sequence[object], model: object) -> tuple[float, float]:
    """Return the metric, and the likelihood, which settles ties."""
    value = _score(model, metric, data)
    is_likelihood = metric == "log_likelihood" or not hasattr(model, "predict")
    return value, value if is_likelihood else _score(model, "log_likelihood", data)


def _score(model: Any, metric: Metric, data: Sequence[Any]) -> float:
    if metric in (None, "accuracy"):
        return float(model.score(*data))
    if metric == "log_likelihood":
        logs = model.log_probability(*data)
        possible = logs[logs > -np.inf]  # a label that training never saw says nothing of a fit
        return float(possible.sum() / max(len(possible), 1))
    value = float(
        (metric if callable(metric) else span_f1)(data[1], model.predict(data[0], *data[2:]))
    )
    if np.isnan(value):
        raise ValueError("the metric returned NaN")
    return value


def _repeatable(values: object) -> object:
    """Return data in a form that can be read many times, and by row."""
    if is_distributed(values) or is_frame(values) or isinstance(values, str | bytes | np.ndarray):
        return values
    if is_sparse(values):
        return values.tocsr()
    if isinstance(values, Mapping):
        return {name: _repeatable(column) for name, column in values.items()}
    if not isinstance(values := cells_of(values), Iterable):
        return values
    return [list(value) if isinstance(value, Iterator) else value for value in values]


def _size(values: Any) -> int:
    """Return the number of examples, or 0 for None or one value that serves them all."""
    if isinstance(values, Mapping):
        return min(map(_size, values.values()), default=0)
    if is_sparse(values):
        return int(values.shape[0])
    is_rows = isinstance(values, list) or is_frame(values) or np.ndim(values) > 0
    return len(values) if is_rows else 0


def _take(values: Any, rows: Offsets) -> object:
    if isinstance(values, Mapping):
        return {name: _take(column, rows) for name, column in values.items()}
    if isinstance(values, list):
        return [values[k] for k in rows.tolist()]
    if is_frame(values):
        return Frame(values).take(rows)
    return values[rows] if _size(values) else values
