"""`loglin compare`: counted and discriminative models, trained on growing parts of one file."""

import json
import os
import re
from typing import Any

import click
import numpy as np

import loglin_core as ll
from loglin_core.cli import files
from loglin_core.cli.convert import check_output
from loglin_core.cli.inputs import Examples, Format, Settings, located, write
from loglin_core.cli.reports import can_score_spans, measure
from loglin_core.cli.train import MODELS, _numbers, _templates
from loglin_core.cli.tree_inputs import NESTED
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.choices.classifier import Classifier
from loglin_core.models.grammars.parser import Parser
from loglin_core.support import checks
from loglin_core.support.arrays import is_sparse
from loglin_core.support.errors import warn
from loglin_core.support.estimator import parameter_defaults
from loglin_core.support.lines import Source, numbered_lines, replacing, source_name

_RIVALS: dict[type, list[Any]] = {
    Tagger: [ll.HMM, ll.MEMM, ll.CRF, ll.StructuredPerceptron],
    Classifier: [ll.NaiveBayes, ll.MaxEnt, ll.Perceptron],
    Parser: [ll.PCFG, ll.TreeCRF],
}
_FORMATS = {
    Tagger: ("conll", "conllu", "crfsuite"),
    Classifier: ("csv", "tsv", "libsvm", "svm", "svmlight"),
    Parser: ("trees", "mrg", "ptb"),
}
_READERS = [each for kinds in _RIVALS.values() for each in files.formats_of(kinds[0]).values()]
_N_SIZES, _GROWTH, _SMALLEST = 5, 3, 5


@click.command()
@click.argument("file")
@click.option("--models", help="Names as for train, such as hmm,crf.  [default: by the file]")
@click.option("--sizes", help="Numbers of examples, such as 100,1000.  [default: up to five]")
@click.option("--test", help="A labelled file to score on.")
@click.option("--held-out", type=float, help="Or the share of FILE to score on.  [default: 0.2]")
@click.option("--random-state", default=0, show_default=True, help="Seeds the shuffle.")
@click.option("--templates", help="For taggers with features, as for train.  [default: words]")
@click.option("--ngrams", type=int, help="For --text.  [default: 1]")
@click.option("--l2", type=float, help="For the models that have it.  [default: 1.0]")
@click.option("--max-iter", type=int, help="For the models that have it.")
@click.option("--n-threads", type=int)
@click.option("--json", "as_json", is_flag=True, help="Write JSON in place of the table.")
@click.option("--plot", help="Draw the learning curves to a file, such as curves.png.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@files.flags(_READERS)
def compare(
    file: str, test: str | None, plot: str | None, as_json: bool, quiet: bool, **options: Any
) -> None:
    """Train rival models on growing parts of a labelled file, and score them."""
    flags, generator = files.take_flags(options), checks.generator(options.pop("random_state"))
    names, wanted, share = (options.pop(name) for name in ("models", "sizes", "held_out"))
    if test is not None and (share is not None or test == file == "-"):
        clash = "--held-out and --test" if share is not None else "FILE and --test"
        raise ValueError(f"{clash} cannot both be {'given' if share is not None else '-'}")
    if not 0 < (share := 0.2 if share is None else share) < 1:
        raise ValueError(f"--held-out must be a share between 0 and 1, found {share}")
    if plot is not None:
        _check_picture(plot, [file, test or file])
    kinds = _RIVALS[_family(file, flags)] if names is None else _named(names)
    reader, source = files.format_for(kinds[0], file, flags), files.source_of(file)
    if reader.settings["format"] == "crfsuite" and names is None:
        kinds = [kind for kind in kinds if not issubclass(kind, JointTagger)]
    models = _models(kinds, reader, {k: v for k, v in options.items() if v is not None})

    data = _labelled(reader, source)
    order = generator.permutation(len(data.lines))
    if test is None:
        n_held = max(1, round(share * len(order)))
        test_source, held, order = source, _part(data, order[:n_held]), order[n_held:]
    else:
        held = _labelled(reader, test_source := files.source_of(test))
    if issubclass(kinds[0], Classifier):
        order = _with_two_classes_first(order, data.y)
        if names is None and _has_negative_values(data.X) | _has_negative_values(held.X):
            warn("NaiveBayes is left out, since it takes no negative values", UserWarning)
            del models["NaiveBayes"]
    with located(source, []):
        sizes = _sizes(wanted, len(order))
    what = _measure_for(kinds[0], [*data.y, *held.y])

    scores: dict[str, list[float]] = {name: [] for name in models}
    for size in sizes:
        part = _part(data, order[:size])
        for name, model in models.items():
            with located(source, part.lines):
                model.fit(_input(model, part.X), part.y, **part.weighting)
            with located(test_source, held.lines):
                scores[name].append(_score(model, _input(model, held.X), held.y, what))
            if not quiet:
                click.echo(f"{name} on {size:,} examples: {scores[name][-1]:.4f}", err=True)
    results = {"measure": what, "test_size": len(held.lines), "sizes": sizes, "scores": scores}
    title = what.replace("_f1", " F1")
    write(json.dumps(results) + "\n" if as_json else _table(title, len(held.lines), sizes, scores))
    if plot is not None:
        _draw(plot, title, sizes, scores)


def _family(path: str, flags: Settings) -> type:
    """Go by the flags, else by the file's name, else by its first lines."""
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1][1:]
    for family, formats in _FORMATS.items():
        if flags.get("format", suffix).lower() in formats:
            return family
    if "format" in flags:
        raise ValueError(
            f"compare reads conll, conllu, crfsuite, csv, libsvm or trees, not {flags['format']!r}"
        )
    if flags.keys() & {"text", "header", "decimal"}:
        return Classifier
    if os.path.isfile(path):  # a pipe can be read only once
        lines = (text for _, text in numbered_lines(path, flags["encoding"]))
        filled = (text for text in lines if text.strip() and text[0] != "#")
        first, second = next(filled, ""), next(filled, "")
        if NESTED.match(first) or NESTED.match(f"{first.strip()} {second.strip()}"):
            return Parser
        is_table = "label" in flags and "," in first and "," in second
        if is_table or re.match(r"\s*\S+\s+\d+:[-+.\d]", first):
            return Classifier
    return Tagger


def _named(text: str) -> list[Any]:
    known = {k: kind for k, kind in MODELS.items() if issubclass(kind, tuple(_RIVALS))}
    names = [re.sub(r"[-_\s]", "", name.lower()) for name in text.split(",")]
    for name in names:
        if name not in known:
            raise ValueError(f"compare has no model {name!r}; use {', '.join(sorted(known))}")
    kinds = [known[name] for name in dict.fromkeys(names)]
    if not any(all(issubclass(kind, family) for kind in kinds) for family in _RIVALS):
        raise ValueError(f"--models must be all taggers, classifiers or grammars; found {text!r}")
    return kinds


def _models(kinds: list[Any], reader: Format, given: dict[str, Any]) -> dict[str, Any]:
    ngrams, text = given.pop("ngrams", None), "text" in reader.settings
    if ngrams is not None and not text:
        raise ValueError("--ngrams needs --text, the column of text")
    for name in given:
        if not any(name in parameter_defaults(kind) for kind in kinds):
            listed = ", ".join(kind.__name__ for kind in kinds)
            raise ValueError(f"--{name.replace('_', '-')} does not apply to {listed}")
    if reader.settings["format"] != "crfsuite":
        given["templates"] = _templates(given.get("templates", "words"), reader)
    elif "templates" in given or any(issubclass(kind, JointTagger) for kind in kinds):
        raise ValueError("a CRFsuite file holds attributes, not the words that are needed here")
    models = {}
    for kind in kinds:
        if text:
            tfidf = kind is not ll.NaiveBayes
            given["features"] = ll.TextFeatures(1 if ngrams is None else ngrams, tfidf)
        models[kind.__name__] = kind(
            **{k: v for k, v in given.items() if k in parameter_defaults(kind)}
        )
    return models


def _labelled(reader: Format, source: Source) -> Examples:
    data = reader.read(source)
    if data.y is None:
        raise ValueError(f"{source_name(source)}: there are no labels or trees to learn or score")
    return data


def _part(data: Examples, chosen: Any) -> Examples:
    given = (own for own in data if own is not None)
    return Examples(*(own[chosen] if is_sparse(own) else [own[k] for k in chosen] for own in given))


def _with_two_classes_first(order: Any, y: Any) -> Any:
    """Move the first examples of two classes to the front, so that any size can be fitted."""
    firsts: dict[Any, int] = {}
    for place, k in enumerate(order):
        if y[k] is not None and len(firsts) < 2:
            firsts.setdefault(y[k], place)
    places = list(firsts.values())
    return np.append(order[places], np.delete(order, places))


def _has_negative_values(X: Any) -> bool:
    if is_sparse(X):
        return bool((X.data < 0).any())
    values = (value for item in X if isinstance(item, dict) for value in item.values())
    return any(isinstance(value, int | float) and value < 0 for value in values)


def _sizes(text: str | None, n: int) -> list[int]:
    if n < 2:
        raise ValueError(
            f"comparing needs at least 2 examples to train on, found {n}; "
            "if the file is not read as it should be, set --format"
        )
    if text is None:
        smaller = (round(n / _GROWTH**k) for k in range(_N_SIZES - 1, 0, -1))
        return [*(size for size in smaller if size >= _SMALLEST), n]
    sizes = sorted(set(_numbers(text, "--sizes")))
    if not sizes or sizes[0] < 1 or sizes[-1] > n:
        raise ValueError(f"--sizes must be from 1 to {n}, the examples to train on; found {text!r}")
    return sizes


def _measure_for(kind: type, y: list[Any]) -> str:
    if issubclass(kind, Parser):
        return "bracket_f1"
    labels = {label for own in y for label in own} if issubclass(kind, Tagger) else set()
    return "span_f1" if can_score_spans(labels) else "accuracy"


def _input(model: Any, X: Any) -> Any:
    """Return a model of symbols the first column alone."""
    return [[token[0] for token in x] for x in X] if isinstance(model, JointTagger) else X


def _score(model: Any, X: Any, y: Any, what: str) -> float:
    if what == "span_f1":
        return ll.metrics.span_f1(y, model.predict(X))
    if isinstance(model, Classifier) and not set(y) <= {*model.classes_, None}:
        return float(measure(model, X, y, model.predict)[what])  # which knows that 1.0 is 1
    return float(model.score(X, y))


def _table(title: str, n_held: int, sizes: list[int], scores: dict[str, list[float]]) -> str:
    columns = [["examples", *(f"{size:,}" for size in sizes)]]
    columns += [[name, *(f"{value:.4f}" for value in own)] for name, own in scores.items()]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    rows = ("  ".join(row) for row in zip(*padded, strict=True))
    return "\n".join([f"{title} on {n_held:,} held-out examples", *rows, ""])


def _check_picture(path: str, inputs: list[str]) -> None:
    from loglin_core.integrations.plot_axes import Figure

    for each in inputs:
        check_output(path, each)
    if os.path.splitext(path)[1][1:].lower() not in Figure().canvas.get_supported_filetypes():
        raise ValueError(
            f"--plot must end in a picture format such as .png or .svg; found {path!r}"
        )


def _draw(path: str, title: str, sizes: list[int], scores: dict[str, list[float]]) -> None:
    from loglin_core.integrations.plot import learning_curves
    from loglin_core.integrations.plot_axes import Figure

    figure = Figure((6.4, 4.2), layout="constrained")  # without pyplot, no display is needed
    learning_curves(sizes, scores, figure.subplots(), measure=title)
    with replacing(path) as file:
        figure.savefig(file, format=os.path.splitext(path)[1][1:].lower(), dpi=150)
