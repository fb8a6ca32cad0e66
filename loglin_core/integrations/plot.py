"""Pictures of models, with matplotlib.

Each draws on `ax`, or else on a new figure of a fitting size, and returns the Axes.
"""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import loglin_core as ll
from loglin_core.integrations import plot_axes as draw
from loglin_core.integrations import plot_tables as tables
from loglin_core.integrations.plot_axes import Axes
from loglin_core.integrations.plot_graph import network
from loglin_core.integrations.plot_series import series
from loglin_core.models.base import Model
from loglin_core.models.chains.series_hmm import SeriesHMM
from loglin_core.models.grammars.parser import Parser
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats, is_frame
from loglin_core.support.columns import Frame, as_collection, cells_of
from loglin_core.support.types import Label

__all__ = [
    "alignment",
    "convergence",
    "couplings",
    "learning_curves",
    "marginals",
    "network",
    "series",
    "top_features",
    "transitions",
]

_VISIBLE = 0.01  # a lower probability looks like 0


def convergence(
    model: object,
    ax: Axes | None = None,
    *,
    measure: str = "objective",
    by: str = "iteration",
    label: str | None = None,
) -> Axes:
    """Draw a model's `history_`, with a line for each solver that took part.

    Parameters
    ----------
    model : a model that a solver or EM trained
    ax : Axes, optional
    measure : {"objective", "validation"}
    by : {"iteration", "seconds"}
    label : str, optional
        Draw one line of this name, to compare runs on the same Axes.

    Returns
    -------
    Axes
    """
    checks.choice(measure, "measure", ("objective", "validation"))
    checks.choice(by, "by", ("iteration", "seconds"))
    if not isinstance(model, Model):
        raise tables.wrong_model("convergence", "a trained model", model)
    if model.state_ is None or not (history := getattr(model, "history_", [])):
        raise ValueError(
            f"this {type(model).__name__} took no iterations, since it was counted or built from "
            "given values; convergence draws a model that a solver or EM trained"
        )
    records = [{"iteration": k} | step for k, step in enumerate(history, 1) if measure in step]
    if not records:
        raise ValueError("history_ has no validation scores; fit with validation=(X, y)")
    ax = draw.axes(ax)
    for name, run in groupby(records, lambda step: label or step.get("solver", model.solver_)):
        x, y = np.array([(step[by], step[measure]) for step in run], float).T
        draw.line(ax, x, y, name, marker="." if len(x) <= 60 else "")
    values = np.concatenate([np.asarray(line.get_ydata(), float) for line in ax.lines])
    ax.set(xlabel=by, ylabel=measure)
    ax.set_yscale("log" if 0 < 20 * values.min() < values.max() else "linear")
    if by == "iteration":
        ax.xaxis.set_major_locator(draw.MaxNLocator("auto", integer=True, min_n_ticks=1))
    draw.legend(ax)
    return ax


def top_features(model: object, label: Label = None, n: int = 15, ax: Axes | None = None) -> Axes:
    """Draw the attributes with the highest weights, or in a counted model probabilities, as bars.

    Parameters
    ----------
    model : classifier, Ranker, tagger, grammar or JointMaxEnt
        A `JointMaxEnt` shows its largest weights of either sign. A `PCFG` shows rules, by their
        counts if they belong to several symbols.
    label : optional
        By default all labels compete.
    n : int
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    ranking, meaning = tables.top_ranking(model, label, checks.count(n, "n"))
    if not ranking:
        raise ValueError(f"the model has no attribute with a weight for the label {label!r}")
    names, values = zip(*ranking, strict=True)
    ax = draw.axes(ax, height=min(1.2 + 0.24 * len(names), 20))
    ax.barh(range(len(names)), values, color=["C0" if value >= 0 else "C3" for value in values])
    ax.set(xlabel=meaning, ylim=(len(names) - 0.4, -0.6))
    draw.name_ticks(ax, "y", names, 44)
    if label is not None:
        ax.set_title(draw.short_name(label, 50), **draw.LITERAL)
    return ax


def transitions(
    model: object, ax: Axes | None = None, *, labels: Iterable[Label] | None = None
) -> Axes:
    """Draw the weight, or in a locally normalised HMM the probability, of each label after each.

    Where transitions depend on the input, this is the part that all positions share.

    Parameters
    ----------
    model : tagger or CRFLayer
    ax : Axes, optional
    labels : list, optional
        Only these, in this order.

    Returns
    -------
    Axes
    """
    block, names, local = tables.transition_block(model)
    kept = tables.indices_of(labels, names, "labels")
    table = np.vstack([block[-2, kept], block[np.ix_(kept, kept)]])
    rows, columns = ["(start)", *(names[k] for k in kept)], [names[k] for k in kept]
    if not np.isnan(block[-1]).all():
        table, columns = np.c_[table, np.append(np.nan, block[-1, kept])], [*columns, "(end)"]
    ax = draw.grid_axes(ax, *table.shape)
    ax.set(xlabel="to", ylabel="from")
    table, meaning = (np.exp(table), "probability") if local else (table, "weight")
    return draw.heatmap(ax, table, rows, columns, meaning, local)


def marginals(
    model: object,
    x: Any,
    ax: Axes | None = None,
    *,
    words: Iterable[Label] | None = None,
    labels: Iterable[Label] | None = None,
) -> Axes:
    """Draw each label's probability at each token of a sentence, with a dot on the best path.

    For a grammar, draw the expected number of phrases, up to 1, over each span of two or more
    words. That is the span's probability, unless unary rules stack phrases on it.

    Parameters
    ----------
    model : tagger with probabilities, or grammar
    x : sequence
        One sentence, as the model reads it.
    ax : Axes, optional
    words : list, optional
        What to write under the tokens; by default their first column, or else their numbers.
    labels : list, optional
        Only these. By default a tagger shows those that reach 1% somewhere, or are on the best
        path.

    Returns
    -------
    Axes
    """
    if not isinstance(model, Parser | ll.CRF | ll.MEMM | ll.HMM | ll.FeatureHMM | SeriesHMM):
        wanted = "a grammar, or a tagger that has probabilities"
        raise tables.wrong_model("marginals", wanted, model)
    x = x if hasattr(x, "shape") else list(as_collection(x, "tokens"))
    if not (length := x.shape[0] if hasattr(x, "shape") else len(x)):
        raise ValueError("the sentence is empty")
    names = _words(x, length) if words is None else list(as_collection(words, "words"))
    if len(names) != length:
        raise ValueError(f"the sentence has {length} tokens, but words has {len(names)}")
    if isinstance(model, Parser):
        chart = model.chart(x)
        kept = tables.indices_of(labels, list(chart.labels), "labels")
        spans = chart.marginals()[:-1, 1:, kept].sum(axis=2).clip(0, 1)
        spans[np.tril_indices(length)] = np.nan
        ax = draw.grid_axes(ax, length, length)
        ax.set(xlabel="last word", ylabel="first word")
        return draw.heatmap(ax, spans, names, names, "expected phrases", True)
    chain, classes = model.chain(x), model.classes_
    table, best = chain.marginals().T, chain.best()
    kept = tables.indices_of(labels, classes, "labels")
    if labels is None:
        kept = np.union1d(np.flatnonzero(table.max(axis=1) >= _VISIBLE), best).tolist()
    ax = draw.grid_axes(ax, len(kept), length)
    if len(kept) < len(classes):
        ax.set_ylabel(f"{len(kept)} of {len(classes)} labels")
    draw.heatmap(ax, table[kept], [classes[k] for k in kept], names, "probability", True)
    _dots(ax, [(kept.index(k), t) for t, k in enumerate(best.tolist()) if k in kept])
    return ax


def alignment(
    model: ll.Aligner,
    source: Iterable[str],
    target: Iterable[str],
    ax: Axes | None = None,
    *,
    gold: Iterable[tuple[int, int]] = (),
    symmetrize: str = "grow-diag-final-and",
) -> Axes:
    """Draw the probability of each link in a pair of sentences, with dots on the predicted links.

    Parameters
    ----------
    model : Aligner
    source, target : list of str
        The rows, and the columns.
    ax : Axes, optional
    gold : list of (source index, target index), optional
        Links to frame.
    symmetrize : str
        As for `Aligner.predict`. The colours are the mean of the two directions, unless this names
        one.

    Returns
    -------
    Axes
    """
    if not isinstance(model, ll.Aligner):
        raise tables.wrong_model("alignment", "an Aligner", model)
    rows, columns = (list(as_collection(side, "words")) for side in (source, target))
    if not rows or not columns:
        raise ValueError("a sentence of the pair is empty")
    for i, j in (framed := list(gold)):
        if not (0 <= i < len(rows) and 0 <= j < len(columns)):
            raise ValueError(
                f"the gold link {(i, j)} lies outside {len(rows)} by {len(columns)} words"
            )
    links, both = model.predict([rows], [columns], symmetrize)[0], ("forward", "reverse")
    ways = [symmetrize] if symmetrize in both else both
    table = np.mean([model.predict_proba([rows], [columns], way)[0] for way in ways], axis=0)
    ax = draw.grid_axes(ax, *table.shape)
    ax.set(xlabel="target", ylabel="source")
    draw.heatmap(ax, table, rows, columns, "probability", True)
    _dots(ax, links)
    for i, j in framed:
        x, y = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) / 2
        ax.plot(j + x, i + y, color="C1", linewidth=1.5)
    return ax


def couplings(
    model: object, ax: Axes | None = None, *, variables: Iterable[Label] | None = None
) -> Axes:
    """Draw how strongly a network ties each pair of variables.

    Binary units show `couplings_`: an `RBM` from hidden to visible, and a `SigmoidBeliefNet` from
    parent to child. Markov and Bayesian networks show the log odds ratio of each pair's factor.
    That has a sign if all factors are pairs of binary variables; otherwise it is the largest over
    the states and the factors.

    Parameters
    ----------
    model : MarkovNetwork, BayesianNetwork, BoltzmannMachine, Hopfield, RBM or SigmoidBeliefNet
    ax : Axes, optional
    variables : list, optional
        Only these, in this order, beside any hidden units.

    Returns
    -------
    Axes
    """
    table, rows, columns, meaning = tables.coupling_table(model, variables)
    return draw.heatmap(draw.grid_axes(ax, *table.shape), table, rows, columns, meaning)


def learning_curves(
    sizes: ArrayLike,
    scores: Mapping[str, ArrayLike],
    ax: Axes | None = None,
    *,
    measure: str = "score",
) -> Axes:
    """Draw each model's score against the number of training examples.

    Parameters
    ----------
    sizes : array, shape (n,)
    scores : dict of names and arrays
        Of shape (n,), or (n, repeats) as scikit-learn's ``learning_curve`` returns them. Repeats
        are drawn as their mean, in a band from the lowest to the highest.
    ax : Axes, optional
    measure : str
        What the scores are.

    Returns
    -------
    Axes
    """
    x = as_floats(sizes, "sizes")
    if x.ndim != 1 or not len(x) or not ((x > 0) & (x < np.inf)).all():
        raise ValueError(f"sizes must be a list of numbers above 0, found {sizes!r:.60}")
    if not isinstance(scores, Mapping) or not scores:
        raise TypeError(f"scores must be a dict of names and their scores, found {scores!r:.60}")
    order = np.argsort(x)
    curves = {name: _curve(curve, name, len(x))[order] for name, curve in scores.items()}
    ax, x = draw.axes(ax), x[order]
    for k, (name, curve) in enumerate(curves.items()):
        colour = draw.line(ax, x, curve.mean(axis=1), name, marker="os^Dv"[k % 5], size=5)
        if curve.shape[1] > 1:
            ax.fill_between(x, curve.min(axis=1), curve.max(axis=1), color=colour, alpha=0.2, lw=0)
    ax.set(xscale="log" if x[-1] >= 8 * x[0] else "linear", xlabel="training examples")
    ax.set_ylabel(draw.short_name(measure, 50), **draw.LITERAL)
    places = np.log(x) if ax.get_xscale() == "log" else x
    ticks = [0]  # of the sizes, those that are far enough apart to be read
    for k in range(1, len(x)):
        ticks += [k] * bool(places[k] - places[ticks[-1]] > np.ptp(places) / 10)
    ax.set_xticks(x[ticks], [f"{size:,.10g}" for size in x[ticks]])
    ax.set_xticks([], minor=True)
    ax.grid(alpha=0.3)
    draw.legend(ax)
    return ax


def _curve(scores: ArrayLike, name: str, n: int) -> Floats:
    curve = as_floats(scores, f"the scores of {name!r}")
    if curve.ndim not in (1, 2) or len(curve) != n or not curve.size:
        raise ValueError(f"the scores of {name!r} have shape {curve.shape}, for {n} sizes")
    return curve.reshape(n, -1)


def _words(x: object, length: int) -> list[object]:
    items = (frame := Frame(x))[frame.names[0]].cells() if is_frame(x) else cells_of(x)
    firsts = [item[0] if isinstance(item, tuple) and item else item for item in items]
    return firsts if all(isinstance(word, str | int) for word in firsts) else list(range(length))


def _dots(ax: Axes, cells: list[tuple[int, int]]) -> None:
    rows, columns = np.reshape(cells, (-1, 2)).T
    ax.scatter(columns, rows, s=14, color="white", edgecolors="black", linewidths=0.6)
