"""The picture of a series of numbers, shaded by its states."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.features.series import read_series
from loglin_core.integrations import plot_axes as draw
from loglin_core.integrations import plot_tables as tables
from loglin_core.integrations.plot_axes import Axes
from loglin_core.models.chains.series_hmm import SeriesHMM
from loglin_core.support import checks
from loglin_core.support.arrays import is_instance
from loglin_core.support.types import Inputs, Label

_STYLES = ("-", "--", ":", "-.")


def series(
    model: object,
    x: Inputs,
    ax: Axes | None = None,
    *,
    states: str = "best",
    columns: Iterable[Label] | None = None,
    values: "Inputs | None" = None,
    times: ArrayLike | None = None,
) -> Axes:
    """Draw a series as lines, over a band of colour for the state at each time.

    Parameters
    ----------
    model : GaussianHMM or PoissonHMM
    x : array or frame
        One sequence, as the model reads it.
    ax : Axes, optional
    states : {"best", "smoothed", "filtered"}
        The best path, or the likeliest state by `predict_marginals` or by `filter`.
    columns : list, optional
        Draw only these: names, or for a model without names numbers.
    values : array or frame, optional
        What to draw in place of `x`, such as the prices whose returns the model reads.
    times : array, optional
        The place of each row on the axis; by default a pandas index of rising numbers or dates.

    Returns
    -------
    Axes
    """
    if not isinstance(model, SeriesHMM):
        raise tables.wrong_model("series", "a GaussianHMM or a PoissonHMM", model)
    checks.choice(states, "states", ("best", "smoothed", "filtered"))
    x = list(x) if isinstance(x, Iterator) else x
    rows = model.state_.read([x]) if values is None else read_series([values])
    if states == "best":
        numbers = {state: k for k, state in enumerate(model.classes_)}
        path = np.array([numbers[state] for state in model.predict([x])[0]], np.int64)
    else:
        path = (model.filter if states == "filtered" else model.predict_marginals)([x])[0].argmax(1)
    if not len(path):
        raise ValueError("the series is empty")
    times = _index(x, len(path)) if times is None else np.asarray(times)
    for name, length in (("values", len(rows.values)), ("times", times.size)):
        if length != len(path):
            raise ValueError(f"the series has {len(path)} rows, but {name} has {length}")
    first, second = _pandas_index(x), _pandas_index(values)
    are_alike = first is not None and second is not None and first.dtype == second.dtype
    if are_alike and not first.equals(second):
        raise ValueError("values has another index than x; align it, as by values.loc[x.index]")
    if times.dtype.kind in "US":
        raise TypeError("times must be numbers or dates, found strings")
    names: list[Label] = [*(rows.columns or range(rows.width))]
    kept = tables.indices_of(columns, names, "columns")

    ax = draw.axes(ax, 9.0, 3.6)
    handles, texts = list[draw.Artist](), list[str]()
    for k, j in enumerate(kept):
        grey = str(0.1 + 0.2 * (k // 4 % 3))
        (line,) = ax.plot(times, rows.values[:, j], _STYLES[k % 4], color=grey, linewidth=0.8)
        if len(kept) > 1:
            handles.append(line)
            texts.append(draw.short_name(names[j]))
    if len(kept) == 1 and rows.columns:
        ax.set_ylabel(draw.short_name(names[kept[0]]), **draw.LITERAL)
    # Each row's band reaches halfway to its neighbours.
    places = np.asarray(ax.xaxis.convert_units(times), np.float64)  # type: ignore[no-untyped-call]
    step = np.diff(places) if len(places) > 1 else np.ones(1)
    edges = np.r_[
        places[0] - step[0] / 2, places[:-1] + np.diff(places) / 2, places[-1] + step[-1] / 2
    ]
    firsts = np.flatnonzero(np.diff(path, prepend=-1))
    lefts, rights = edges[firsts], edges[np.append(firsts[1:], len(path))]
    classes = model.classes_
    for state in np.unique(path).tolist():
        runs = np.column_stack([lefts, rights])[path[firsts] == state]
        colour = draw.category_colour(state, len(classes))
        where = ax.get_xaxis_transform()
        bands = draw.bands(runs, facecolor=colour, alpha=0.3, linewidth=0, transform=where)
        handles.append(ax.add_collection(bands, autolim=False))
        texts.append(draw.short_name(f"state {classes[state]}"))
    ax.set_xlim(edges.min(), edges.max())
    box = ax.legend(
        handles,
        ["?"] * len(texts),
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=1 + (len(texts) - 1) // 14,
    )
    for shown, text in zip(box.get_texts(), texts, strict=True):
        shown.set(text=text, **draw.LITERAL)
    return ax


def _pandas_index(x: Any) -> Any:
    is_pandas = is_instance(x, "pandas", "Series") or is_instance(x, "pandas", "DataFrame")
    return x.index if is_pandas else None


def _index(x: object, length: int) -> np.ndarray:
    if (index := _pandas_index(x)) is not None:
        index = index.to_timestamp() if hasattr(index, "to_timestamp") else index
        if index.dtype.kind in "iufM" and index.is_monotonic_increasing and index.is_unique:
            return np.asarray(index)
    return np.arange(length)
