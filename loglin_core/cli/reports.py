"""What `evaluate` and `inspect` say of each family of models."""

from collections import defaultdict
from functools import singledispatch
from itertools import chain
from typing import Any

import numpy as np

import loglin_core as ll
from loglin_core.cli.inputs import Predict
from loglin_core.cli.table_inputs import states_of
from loglin_core.features.labels import sorted_labels
from loglin_core.formats import cells
from loglin_core.metrics.brackets import compare_trees
from loglin_core.metrics.links import check_inside
from loglin_core.models.alignment.bitext import MARKS, NULL
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.grammars.parser import Parser
from loglin_core.models.networks.binary_units import BinaryModel
from loglin_core.models.networks.network import Network
from loglin_core.models.trained import Trained
from loglin_core.support import schemes
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import tokens_of

Strongest = dict[str, list[tuple[Any, float]]]


def _as_classes(y: Any, classes: list[str]) -> list[str | None]:
    """Spell labels as the model does, for which 1 is 1.0, and Spam is spam."""
    spellings = cells.Spellings(classes)
    names = {label: spellings.get(str(label), str(label)) for label in set(y) - {None}}
    if names and not set(names.values()) & set(classes):
        raise ValueError(f"no label is one of the model's, which are {classes!r:.200}")
    return [names.get(label) for label in y]


def can_score_spans(labels: set[Any]) -> bool:
    """Tell whether labels mark spans in one scheme, and warn if only most of them do."""
    if None in labels or not schemes.mark_spans(labels):
        return False
    try:
        schemes.roles_of(sorted_labels(labels))
    except ValueError as error:
        cause = str(error).partition("; ")[0]  # without its advice, which is for Python
        warn(f"spans are not scored, since {cause}", InputWarning)
        return False
    return True


@singledispatch
def measure(model: Any, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    """Score a classifier on labelled examples."""
    classes = [str(label) for label in model.classes_]
    return _by_label(_as_classes(y, classes), [str(label) for label in predict(X)])


@measure.register
def _(model: Tagger, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    predicted = predict(X)
    if isinstance(model, JointTagger) and not any(isinstance(k, str) for k in model.classes_):
        return {"many_to_one": ll.metrics.many_to_one(y, predicted)}  # states without names
    classes = [str(label) for label in model.classes_]
    flat = _as_classes(list(chain.from_iterable(y)), classes)
    results = _by_label(flat, [str(label) for label in chain.from_iterable(predicted)])
    if can_score_spans({*classes, *flat}):
        spans = ll.metrics.span_report(y, predicted)
        results |= {f"span_{k}": spans.micro[k] for k in ("precision", "recall", "f1")}
        results["spans"] = spans
    return results


def _by_label(gold: list[str | None], predicted: list[str]) -> dict[str, Any]:
    if all(label is None for label in gold):
        raise ValueError("there are no labels to score against")
    report = ll.metrics.label_report(gold, predicted)
    return {"accuracy": report.micro["f1"], "macro_f1": report.macro["f1"], "labels": report}


@measure.register
def _(model: ll.Ranker, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    # Where all candidates have the same label, as when none is relevant, no choice can be wrong.
    telling = [k for k, chosen in enumerate(y) if len(chosen) < X[k].shape[0]]
    if not telling:
        raise ValueError("in every qid all labels are the same, so there is nothing to score")
    return {"accuracy": model.score([X[k] for k in telling], [y[k] for k in telling])}


@measure.register
def _(model: Parser, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    parses = predict(X)
    report, f1 = compare_trees(y, parses, model.state_.weighted.grammar.markov.stripping)
    return {
        "parsed": 1 - parses.count(None) / len(parses),
        **{f"bracket_{k}": report.micro[k] for k in ("precision", "recall")},
        "bracket_f1": f1,
        "evalb_f1": ll.metrics.bracket_f1(y, parses, evalb=True),
        "brackets": report,
    }


@measure.register
def _(model: ll.NGram, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    # Unknown words may be cheap, so a perplexity means little without their share.
    scores = model.state_.score(X, model.normalize, model.n_threads)
    return {"perplexity": scores.perplexity(), "unknown_share": scores.unknown_share()}


@measure.register
def _(model: ll.Aligner, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    check_inside(y[1], np.array([[len(tokens_of(line)) for line in side] for side in X]))
    return {"alignment_error_rate": ll.metrics.alignment_error_rate(y[0], predict(*X), y[1])}


@measure.register(Network)
@measure.register(BinaryModel)
def _(model: Any, X: Any, y: Any, predict: Predict) -> dict[str, Any]:
    error = model.log_partition().standard_error
    return {"mean_log_likelihood": model.score(X), "standard_error_of_log_z": error}


@singledispatch
def describe(model: Any, top: int) -> tuple[dict[str, Any], Strongest]:
    """Return a model's sizes, and its strongest attributes under each heading."""
    labels = list(model.classes_) if hasattr(model, "classes_") else [None]
    facts: dict[str, Any] = {"attributes": len(model.state_.encoder)}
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
    facts = {f"{k}-grams": n for k, n in enumerate(model.state_.table.sizes(), 1)}
    words = [(word, model.probabilities_[(), word]) for word in model.vocabulary_]
    return facts, {"unigrams": sorted(words, key=lambda each: -each[1])[:top]}


@describe.register
def _(model: ll.Aligner, top: int) -> tuple[dict[str, Any], Strongest]:
    state = model.state_
    sizes = [len(words) - len(MARKS) for words in (state.source_words, state.target_words)]
    facts = {"source words": sizes[0], "target words": sizes[1], "translations": len(model.counts_)}
    tables, strongest = state.forward, []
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
