"""`loglin inspect` and `loglin info`: what a model holds, and how the library runs."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import singledispatch
from itertools import islice
from typing import Any

import click
import numpy as np

import loglin_core as ll
from loglin_core._native.ngrams import PackedTable, PlainTable
from loglin_core.cli import series_files
from loglin_core.cli.convert import open_model
from loglin_core.cli.data_files import write
from loglin_core.cli.file_formats import json_flag, reading_flags
from loglin_core.cli.summary import write_summary
from loglin_core.models.alignment.bitext import MARKS, NULL
from loglin_core.models.chains.series_hmm import SeriesHMM
from loglin_core.models.networks.binary_units import BinaryModel
from loglin_core.models.tuning import is_auto
from loglin_core.support.arrays import Floats
from loglin_core.support.text import printable

# A model's sizes, and its strongest features with their weights under each heading.
_Description = tuple[Mapping[str, object], Mapping[str, Sequence[tuple[object, float]]]]


@click.command()
@click.argument("model")
@click.argument("file", required=False)
@click.option("--top", default=5, type=click.IntRange(0), help="Attributes to show for each label.")
@click.option("--covariance", type=click.Choice(["hessian", "robust"]), help="[default: hessian]")
@click.option(
    "--clusters", metavar="COLUMN", help="The column of ids that errors are clustered by."
)
@click.option("--reference", multiple=True, metavar="COLUMN=LEVEL", help="A reference level.")
@click.option("--reference-class", metavar="CLASS", help="[default: the first]")
@json_flag
@reading_flags(ll.MaxEnt, ll.Ranker)
def inspect(model: str, file: str | None, top: int, as_json: bool, **options: object) -> None:
    """Show a model's parameters, size and strongest attributes.

    With its training FILE, show the estimates of a logistic regression, a MaxEnt or a ranker with
    their errors.
    """
    loaded = open_model(model)
    if file is not None:
        write_summary(loaded, file, as_json, options)
        return
    for name in (k for k, value in options.items() if k != "encoding" and value not in (None, ())):
        raise ValueError(f"--{name.replace('_', '-')} needs the training file after the model")
    sizes, strongest = _describe(loaded, top)
    facts = {"model": repr(loaded), **sizes}
    if is_auto(loaded):
        facts["l2"] = loaded.l2_
    if loaded.is_calibrated:
        facts["temperature"] = loaded.temperature_
    if hasattr(loaded, "objective_"):
        facts |= {"objective": loaded.objective_, "iterations": loaded.n_iter_}
        facts |= {"solver": loaded.solver_, "converged": loaded.converged_}
    if as_json:
        write(json.dumps(facts | {"top_features": strongest}, default=str) + "\n")
        return
    for name, value in facts.items():
        write(f"{name}: {printable(_shown(value))}\n")
    form = "12.6g" if isinstance(loaded, SeriesHMM) else "8.3f"  # a measurement has any scale
    for heading, features in strongest.items() if top else ():
        write("\n" if list(strongest) == ["None"] else f"\n{printable(heading)}\n")
        write("".join(f"  {weight:{form}}  {printable(name)}\n" for name, weight in features))


@click.command()
@json_flag
def info(as_json: bool) -> None:
    """Show the version, the CPU variant and the number of threads."""
    facts = {"version": ll.__version__, **ll.info()}
    write(json.dumps(facts) + "\n" if as_json else "".join(f"{k}: {v}\n" for k, v in facts.items()))


def _shown(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e4 else f"{value:.2f}"
    return " ".join(value) if isinstance(value, list) else value


def _weight_counts(weights: Floats) -> dict[str, object]:
    return {"weights": len(weights), "nonzero": int(np.count_nonzero(weights))}


def _likeliest(items: Iterable[tuple[str, float]], top: int) -> list[tuple[str, float]]:
    return sorted(items, key=lambda item: -item[1])[:top]


@singledispatch
def _describe(model: Any, top: int) -> _Description:
    """Describe a model that has a weight for each attribute and label, or an equivalent one."""
    labels = list(getattr(model, "classes_", [None]))  # a ranker has none
    sizes: dict[str, object] = {"attributes": len(model.state_.encoder)}
    if labels != [None]:
        sizes["labels"] = list(map(str, labels))
    linear = model if hasattr(model, "weights_") else model.to_loglinear()
    strongest = {str(label): linear.top_features(label, top) for label in labels}
    return sizes | _weight_counts(linear.weights_), strongest


@_describe.register
def _(model: ll.SpanExtractor, top: int) -> _Description:
    return _describe(model.tagger_, top)


@_describe.register
def _(model: ll.PCFG, top: int) -> _Description:
    rules = defaultdict(list)
    for (parent, right), probability in model.probabilities_.items():
        shown = repr(right) if isinstance(right, str) else " ".join(right)
        rules[parent].append((shown, probability))
    sizes = {"labels": model.classes_, "symbols": len(rules), "rules": len(model.probabilities_)}
    return sizes, {parent: _likeliest(choices, top) for parent, choices in rules.items()}


@_describe.register
def _(model: ll.GaussianHMM | ll.PoissonHMM, top: int) -> _Description:
    return series_files.describe(model, top)


@_describe.register
def _(model: ll.NGram, top: int) -> _Description:
    state, sizes = model.state_, {"1-grams": len(model.state_.vocabulary)}
    if isinstance(state.table, PlainTable | PackedTable):
        sizes = {f"{k}-grams": n for k, n in enumerate(state.table.sizes(), 1)}
    words = zip(state.words, np.exp(state.table.next(np.zeros(0, np.int32))).tolist(), strict=True)
    return sizes, {"unigrams": _likeliest(words, top)}


@_describe.register
def _(model: ll.WordClusters, top: int) -> _Description:
    state, members = model.state_, defaultdict[str, list[tuple[str, float]]](list)
    counts = np.ones(len(state.words)) if state.counts is None else state.counts[:-1]
    shares = np.bincount(numbers := np.unique(state.clusters[0], return_inverse=True)[1], counts)
    for (word, name), share in zip(state.mapping(0).items(), counts / shares[numbers], strict=True):
        members[f"cluster {name}"].append((word, float(share)))
    sizes = {"words": len(state.words), "clusterings": list(map(str, state.sizes))}
    return sizes, {name: _likeliest(words, top) for name, words in members.items()}


@_describe.register
def _(model: ll.Aligner, top: int) -> _Description:
    state = model.state_
    sizes = {
        "source words": len(state.source_words) - len(MARKS),
        "target words": len(state.target_words) - len(MARKS),
        "translations": len(model.counts_),
    }
    tables, translations = state.forward, []
    counts = np.where(tables.sources == NULL, -1, tables.counts)
    for k in np.argsort(-counts, kind="stable")[: min(top, (counts >= 0).sum())]:
        target = state.target_words[int(np.searchsorted(tables.offsets, k, "right")) - 1]
        source = state.source_words[tables.sources[k]]
        translations.append((f"{source} -> {target}", float(tables.probabilities[k])))
    return sizes, {"most frequent translations": translations}


@_describe.register
def _(model: ll.BayesianNetwork, top: int) -> _Description:
    arcs = [f"{parent}->{child}" for child, parents in model.parents_.items() for parent in parents]
    states, tables = model.states_, {}
    for child, table in model.tables_.items():
        names = [*model.parents_[child], child]
        rows = list[tuple[str, float]]()
        for cell in islice(np.ndindex(table.shape), top * table.shape[-1]):
            *given, own = (f"{k}={states[k][at]}" for k, at in zip(names, cell, strict=True))
            rows.append((f"{own} | {', '.join(given)}" if given else own, float(table[cell])))
        rest = f", first {len(rows)} of {table.size:,}" if len(rows) < table.size else ""
        tables[f"{child}{rest}"] = rows
    return {"variables": list(map(str, model.variables_)), "arcs": arcs}, tables


@_describe.register
def _(model: ll.MarkovNetwork | BinaryModel, top: int) -> _Description:
    weights, names = model.weights_, model.weight_names()
    sizes = {"variables": list(map(str, model.variables_)), "method": model.method_}
    order = np.argsort(-np.abs(weights), kind="stable")[:top]
    strongest = [(" ".join(map(str, names[k])), float(weights[k])) for k in order]
    return sizes | _weight_counts(weights), {"strongest": strongest}
