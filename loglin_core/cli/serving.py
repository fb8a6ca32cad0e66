"""`loglin calibrate` and `loglin compress`: a saved model, made ready for a service."""

import os

import click

import loglin_core as ll
from loglin_core.cli.convert import check_output, open_model
from loglin_core.cli.data_files import located
from loglin_core.cli.file_formats import open_data, reading_flags
from loglin_core.models.chains.series_hmm import SeriesHMM
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.choices.classifier import Classifier

_output_flag = click.option("-o", "--output", required=True, help="Where to save the new model.")


@click.command()
@click.argument("model")
@click.argument("file")
@_output_flag
@reading_flags(Tagger, Classifier, ll.SpanExtractor, SeriesHMM)
def calibrate(model: str, file: str, output: str, **options: object) -> None:
    """Calibrate a model's probabilities on a held-out file."""
    loaded = open_model(model)
    if not hasattr(loaded, "calibrate"):
        raise ValueError(f"{model} holds a {type(loaded).__name__}, which cannot be calibrated")
    check_output(output, file)
    data = open_data(type(loaded), file, options, loaded.reader_settings)
    data.adapt_to(loaded)
    if (examples := data.read()).y is None:
        raise data.error("there are no labels to calibrate on")
    with located(data.source, examples.lines):
        y = data.labels_for(loaded, examples)
        loaded.calibrate(examples.X, y, **examples.weight_argument)
    loaded.save(output)
    click.echo(f"the temperature is {loaded.temperature_:.4g}", err=True)


@click.command()
@click.argument("model")
@_output_flag
@click.option("--max-weights", type=int, help="How many weights to keep.  [default: all]")
@click.option("--bits", type=int, help="Of a weight.  [default: 16, and 8 for n-grams]")
def compress(model: str, output: str, **options: int | None) -> None:
    """Save a smaller copy of a model, for prediction."""
    check_output(output, model)
    loaded = open_model(model, mmap=True)
    if not hasattr(loaded, "compress"):
        raise ValueError(f"{model} holds a {type(loaded).__name__}, which cannot be compressed")
    if isinstance(loaded, ll.NGram) and options["max_weights"] is not None:
        raise ValueError("--max-weights is not for n-grams; to drop some, train with --prune")
    loaded.compress(**{k: value for k, value in options.items() if value is not None}).save(output)
    sizes = os.path.getsize(output), os.path.getsize(model)
    click.echo(f"the copy has {sizes[0]:,} bytes, and the model {sizes[1]:,}", err=True)
