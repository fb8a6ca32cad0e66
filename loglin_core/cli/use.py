"""The commands that use a saved model, and `loglin info`."""

import io
import json
import sys
from typing import Any

import click

import loglin_core as ll
from loglin_core.cli import files
from loglin_core.cli.inputs import Format, located
from loglin_core.formats import cells
from loglin_core.metrics.report import Report, printable
from loglin_core.models.chains.joint import JointTagger
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.trained import Trained
from loglin_core.support import schemes

_json = click.option("--json", "as_json", is_flag=True, help="Write JSON.")


def _reader(model: Any, file: str, options: dict[str, Any]) -> Format:
    reader = files.format_for(type(model), file, files.take_flags(options), model._input)
    # A model that was saved from Python says what it reads only through its state.
    if isinstance(model, JointTagger):
        reader.settings["words"] = True
    if reader.settings["format"] == "libsvm":
        reader.settings.setdefault("width", len(model._fitted.encoder))
    reads_text = getattr(model, "features", None) is not None
    if reads_text and reader.settings["format"] == "csv" and "text" not in reader.settings:
        raise ValueError("say which column holds the text with --text, or use --format text")
    return reader


def _write(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(encoding="utf-8")
    sys.stdout.write(text)


@click.command()
@click.argument("model")
@click.argument("file", default="-")
@files.flags()
def predict(model: str, file: str, **options: Any) -> None:
    """Write the predictions for a file, which need not have labels."""
    loaded = ll.load(model)
    for text in _reader(loaded, file, options).predictions(files.source_of(file), loaded.predict):
        _write(text)


@click.command()
@click.argument("model")
@click.argument("file")
@_json
@files.flags()
def evaluate(model: str, file: str, as_json: bool, **options: Any) -> None:
    """Score a model on a labelled file."""
    loaded, source = ll.load(model), files.source_of(file)
    X, y, lines = _reader(loaded, file, options).read(source)
    with located(source, lines):
        if y is None:
            raise ValueError("there are no labels to score against")
        results = _measure(loaded, X, y)
    if as_json:
        plain = {
            k: {str(a): b for a, b in v.items()} if isinstance(v, Report) else v
            for k, v in results.items()
        }
        _write(json.dumps(plain) + "\n")
        return
    reports = [value for value in results.values() if isinstance(value, Report)]
    figures = [
        f"{k.replace('_', ' ')}: {v:.4f}" for k, v in results.items() if isinstance(v, float)
    ]
    _write("\n".join([*(f"{each}\n" for each in reports[-1:]), *figures, ""]))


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


def _measure(model: Any, X: Any, y: Any) -> dict[str, Any]:
    if isinstance(model, ll.Ranker):
        return {"accuracy": model.score(X, y)}
    predicted = model.predict(X)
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


@click.command()
@click.argument("model")
@click.option("--top", default=5, type=click.IntRange(0), help="Attributes to show for each label.")
@_json
def inspect(model: str, top: int, as_json: bool) -> None:
    """Describe a model: its parameters, its size and its strongest attributes."""
    loaded = ll.load(model)
    labels = list(loaded.classes_) if hasattr(loaded, "classes_") else [None]
    facts: dict[str, Any] = {"model": repr(loaded), "attributes": len(loaded._fitted.encoder)}
    if labels != [None]:
        facts["labels"] = [str(label) for label in labels]
    if hasattr(loaded, "objective_"):
        facts |= {"objective": loaded.objective_, "iterations": loaded.n_iter_}
        facts |= {"solver": loaded.solver_, "converged": loaded.converged_}
    weighted = loaded if isinstance(loaded, Trained) else loaded.to_loglinear()
    facts |= {"weights": len(weighted.weights_), "nonzero": int((weighted.weights_ != 0).sum())}
    strongest = {str(label): weighted.top_features(label, top) for label in labels}
    if as_json:
        _write(json.dumps(facts | {"top_features": strongest}, default=str) + "\n")
        return
    for name, value in facts.items():
        _write(f"{name}: {printable(' '.join(value) if isinstance(value, list) else value)}\n")
    for label, features in strongest.items() if top else ():
        _write("\n" + (f"{printable(label)}\n" if labels != [None] else ""))
        _write("".join(f"  {weight:8.3f}  {printable(name)}\n" for name, weight in features))


@click.command()
@_json
def info(as_json: bool) -> None:
    """Show the version, the CPU variant and the number of threads."""
    facts = {"version": ll.__version__, **ll.info()}
    _write(
        json.dumps(facts) + "\n" if as_json else "".join(f"{k}: {v}\n" for k, v in facts.items())
    )
