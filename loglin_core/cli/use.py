"""The commands that use a saved model, and `loglin info`."""

import json
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import click

import loglin_core as ll
from loglin_core.cli import files
from loglin_core.cli.convert import open_model
from loglin_core.cli.inputs import Format, Predict, located, write
from loglin_core.cli.reports import describe, measure
from loglin_core.cli.row_inputs import Csv
from loglin_core.cli.sequence_inputs import Conll
from loglin_core.cli.table_inputs import Records, states_of
from loglin_core.metrics.report import Report
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.networks.binary_units import BinaryModel
from loglin_core.models.networks.network import Network
from loglin_core.support.text import printable

_PREDICTIONS = ("predict", "impute", "recall")
_json = click.option("--json", "as_json", is_flag=True, help="Write JSON.")


def _decoding(command: Callable[..., None]) -> Callable[..., None]:
    ways = "grow-diag-final-and (the default), intersection, union, forward or reverse"
    command = click.option("--symmetrize", help=f"For an aligner: {ways}.")(command)
    return click.option("--decoder", help="For a grammar: viterbi (the default) or brackets.")(
        command
    )


def _reader(model: Any, file: str, options: dict[str, Any]) -> Format:
    reader = files.format_for(type(model), file, files.take_flags(options), model.reader_settings)
    # A model that was saved from Python says what it reads only through its state.
    if isinstance(reader, Records):
        reader.states = states_of(model)
    if isinstance(model, JointTagger):
        reader.settings["words"] = True
    if reader.settings["format"] == "libsvm":
        reader.settings.setdefault("width", len(model.state_.encoder))
    reads_text = getattr(model, "features", None) is not None
    if isinstance(reader, Conll) and not isinstance(model, JointTagger):
        reader.n_columns = model.state_.encoder.schema.width
    if isinstance(reader, Csv) and not reads_text:
        encoder = model.state_.encoder
        reader.attributes = [str(encoder.name(k)) for k in range(len(encoder))]
    if reads_text and reader.settings["format"] == "csv" and "text" not in reader.settings:
        raise ValueError("say which column holds the text with --text, or use --format text")
    return reader


def _predictor(model: Any, options: dict[str, Any]) -> Predict:
    """Return what the model makes of an input, with the flags that are its own arguments."""
    given = {
        name: value
        for name in ("decoder", "symmetrize")
        if (value := options.pop(name, None)) is not None
    }
    method = next(getattr(model, name) for name in (*_PREDICTIONS, "score") if hasattr(model, name))
    if foreign := set(given) - set(signature(method).parameters):
        raise ValueError(f"--{min(foreign)} does not apply to {type(model).__name__}")
    return partial(method, **given)


@click.command()
@click.argument("model")
@click.argument("file", default="-")
@_decoding
@files.flags()
def predict(model: str, file: str, **options: Any) -> None:
    """Write the predictions for a file, which need not have labels."""
    loaded = open_model(model)
    if not any(hasattr(loaded, name) for name in _PREDICTIONS):
        raise ValueError(f"{type(loaded).__name__} does not predict; try evaluate, score or sample")
    run = _predictor(loaded, options)
    for text in _reader(loaded, file, options).predictions(files.source_of(file), run):
        write(text)


@click.command()
@click.argument("model")
@click.argument("file")
@_json
@click.option("--links", help="For an aligner: the file of gold links.")
@click.option(
    "--links-base", type=click.IntRange(0, 1), help="Whether their positions count from 0 or 1."
)
@_decoding
@files.flags()
def evaluate(model: str, file: str, as_json: bool, **options: Any) -> None:
    """Score a model on a labelled file."""
    loaded, source = open_model(model), files.source_of(file)
    if isinstance(loaded, ll.Aligner) and options["links"] is None:
        raise ValueError("name the file of gold links with --links")
    run = _predictor(loaded, options)
    X, y, lines, _ = _reader(loaded, file, options).read(source)
    with located(source, lines):
        if y is None and not isinstance(loaded, ll.NGram | Network | BinaryModel):
            raise ValueError("there are no labels to score against")
        results = measure(loaded, X, y, run)
    if as_json:
        plain = {
            k: {str(a): b for a, b in v.items()} if isinstance(v, Report) else v
            for k, v in results.items()
        }
        write(json.dumps(plain) + "\n")
        return
    reports = [value for value in results.values() if isinstance(value, Report)]
    figures = [
        f"{k.replace('_', ' ')}: {v:.4f}" for k, v in results.items() if isinstance(v, float)
    ]
    write("\n".join([*(f"{each}\n" for each in reports[-1:]), *figures, ""]))


@click.command()
@click.argument("model")
@click.option("--top", default=5, type=click.IntRange(0), help="Attributes to show for each label.")
@_json
def inspect(model: str, top: int, as_json: bool) -> None:
    """Describe a model: its parameters, its size and its strongest attributes."""
    loaded = open_model(model)
    sizes, strongest = describe(loaded, top)
    facts: dict[str, Any] = {"model": repr(loaded), **sizes}
    if hasattr(loaded, "objective_"):
        facts |= {"objective": loaded.objective_, "iterations": loaded.n_iter_}
        facts |= {"solver": loaded.solver_, "converged": loaded.converged_}
    if as_json:
        write(json.dumps(facts | {"top_features": strongest}, default=str) + "\n")
        return
    for name, value in facts.items():
        write(f"{name}: {printable(' '.join(value) if isinstance(value, list) else value)}\n")
    for label, features in strongest.items() if top else ():
        write("\n" + (f"{printable(label)}\n" if list(strongest) != ["None"] else ""))
        write("".join(f"  {weight:8.3f}  {printable(name)}\n" for name, weight in features))


@click.command()
@_json
def info(as_json: bool) -> None:
    """Show the version, the CPU variant and the number of threads."""
    facts = {"version": ll.__version__, **ll.info()}
    write(json.dumps(facts) + "\n" if as_json else "".join(f"{k}: {v}\n" for k, v in facts.items()))
