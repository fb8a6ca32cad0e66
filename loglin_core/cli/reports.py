"""What `evaluate` and `inspect` say of each family of models."""

from collections import defaultdict
from functools import singledispatch
from typing import Any

import numpy as np

import loglin_core as ll
from loglin_core.cli.inputs import Predict
from loglin_core.cli.table_inputs import states_of
from loglin_core.formats import cells
from loglin_core.models.alignment.bitext import MARKS, NULL
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.grammars.parser import Parser
from loglin_core.models.networks.network import Network
from loglin_core.models.networks.units import BinaryModel
from loglin_core.models.trained import Trained
from loglin_core.support import schemes

Strongest = dict[str, list[tuple[Any, float]]]


def _as_classes(y: Any, classes: list[str]) -> list[str | None]:
    """Spell labels as the model does, for which 1 and 1.0 are the same."""

    def value(text: str) -> float | str:
        return cells.readings(text).get(".", text)

    spellings = {value(name): name for name in classes}
    texts = {label: str(label) for label in set(y) - {None}}
    names = {
        k: text if text in classes else spellings.get(value(text), text)
        for k, text in texts.items()
    }
    if names and not set(names.values()) & set(classes):
        raise ValueError(f"no label is one of the model's, which are {classes!r:.200}")
    return [names.get(label) for label in y]


@singledispatch
def measure(model: Any, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    """Score a model on labelled examples."""
    predicted = predict(X)
    if not isinstance(model, Tagger):
        predicted = [str(label) for label in predicted]
        y = _as_classes(y, [str(label) for label in model.classes_])
    elif not any(isinstance(label, str) for label in model.classes_):  # states without names
        return {"many_to_one": ll.metrics.many_to_one(y, predicted)}
    report = ll.metrics.label_report(y, predicted)
    if not report.micro["support"]:
        raise ValueError("there are no labels to score against")
    results = {"accuracy": report.micro["f1"], "macro_f1": report.macro["f1"], "labels": report}
    known = isinstance(model, Tagger) and not any(None in labels for labels in y)
    if known and all(label == "O" or schemes.has_prefix(label) for label in model.classes_):
        spans = ll.metrics.span_report(y, predicted)
        results |= {f"span_{k}": spans.micro[k] for k in ("precision", "recall", "f1")}
        results["spans"] = spans
    return results


@measure.register
def _(model: ll.Ranker, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    return {"accuracy": model.score(X, y)}


@measure.register
def _(model: Parser, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    parses = predict(X)
    report = ll.metrics.bracket_report(y, parses)
    return {
        "parsed": 1 - parses.count(None) / len(parses),
        **{f"bracket_{k}": report.micro[k] for k in ("precision", "recall")},
        "bracket_f1": ll.metrics.bracket_f1(y, parses),
        "brackets": report,
    }


@measure.register
def _(model: ll.NGram, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    return {"perplexity": model.perplexity(X)}


@measure.register
def _(model: ll.Aligner, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    return {"alignment_error_rate": ll.metrics.alignment_error_rate(y[0], predict(*X), y[1])}


@measure.register(Network)
@measure.register(BinaryModel)
def _(model: Any, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    error = model.log_partition().standard_error
    return {"mean_log_likelihood": model.score(X), "standard_error_of_log_z": error}


@singledispatch
def describe(model: Any, top: int) -> tuple[dict[str, Any], Strongest]:
    """Give a model's sizes, and its strongest attributes under each heading."""
    labels = list(model.classes_) if hasattr(model, "classes_") else [None]
    facts: dict[str, Any] = {"attributes": len(model._fitted.encoder)}
    if labels != [None]:
        facts["labels"] = [str(label) for label in labels]
    weighted = model if isinstance(model, Trained) else model.to_loglinear()
    facts |= {"weights": len(weighted.weights_), "nonzero": int((weighted.weights_ != 0).sum())}
    return facts, {str(label): weighted.top_features(label, top) for label in labels}


@describe.register
def _(model: ll.PCFG, top: int) -> tuple[dict[str, Any], Strongest]:
    rules: Strongest = defaultdict(list)
    for (parent, decision), p in model.probabilities_.items():
        rules[parent].append(
            (repr(decision) if isinstance(decision, str) else " ".join(decision), p)
        )
    facts = {"labels": model.classes_, "symbols": len(rules), "rules": len(model.probabilities_)}
    return facts, {k: sorted(own, key=lambda rule: -rule[1])[:top] for k, own in rules.items()}


@describe.register
def _(model: ll.NGram, top: int) -> tuple[dict[str, Any], Strongest]:
    facts = {f"{k}-grams": n for k, n in enumerate(model._fitted.table.sizes(), 1)}
    words = [(word, model.probabilities_[(), word]) for word in model.vocabulary_]
    return facts, {"unigrams": sorted(words, key=lambda each: -each[1])[:top]}


@describe.register
def _(model: ll.Aligner, top: int) -> tuple[dict[str, Any], Strongest]:
    state = model._fitted
    sizes = [len(words) - len(MARKS) for words in (state.source_words, state.target_words)]
    facts = {"source words": sizes[0], "target words": sizes[1], "translations": len(model.counts_)}
    tables, strongest = state.forward, []
    assert tables.counts is not None
    counts = np.where(tables.sources == NULL, -1, tables.counts)
    for k in np.argsort(-counts, kind="stable")[: min(top, (counts >= 0).sum())]:
        target = state.target_words[int(np.searchsorted(tables.offsets, k, "right")) - 1]
        source = state.source_words[tables.sources[k]]
        strongest.append((f"{source} -> {target}", float(tables.probabilities[k])))
    return facts, {"most frequent translations": strongest}


@describe.register
def _(model: ll.BayesianNetwork, top: int) -> tuple[dict[str, Any], Strongest]:
    arcs = [f"{parent}->{name}" for name, own in model.parents_.items() for parent in own]
    return {"variables": [*map(str, model.variables_)], "arcs": arcs}, {}


@describe.register(ll.MarkovNetwork)
@describe.register(BinaryModel)
def _(model: Any, top: int) -> tuple[dict[str, Any], Strongest]:
    weights, names = model.weights_, model.weight_names()
    facts = {"variables": [*map(str, states_of(model))], "method": model.method_}
    facts |= {"weights": len(weights), "nonzero": int(np.count_nonzero(weights))}
    strongest = np.argsort(-np.abs(weights), kind="stable")[:top]
    return facts, {
        "strongest": [(" ".join(map(str, names[k])), float(weights[k])) for k in strongest]
    }
