"""`loglin predict` and `loglin evaluate`: a saved model on a data file."""

import json
from collections.abc import Iterator

import click

import loglin_core as ll
from loglin_core.cli.convert import check_output, open_model
from loglin_core.cli.data_files import Examples, Options, located, write, write_all
from loglin_core.cli.file_formats import AnyFile, json_flag, named_format, open_data, reading_flags
from loglin_core.cli.parquet_files import Parquet, ParquetModel, names_parquet, write_parquet
from loglin_core.cli.tagger_files import AnyTagger, Conllu, Sentences
from loglin_core.formats.json_records import json_line
from loglin_core.metrics.report import Report
from loglin_core.models.grammars.parser import Parser

_decoder_flag = click.option("--decoder", help="For a grammar: viterbi (the default) or brackets.")
_prune_flag = click.option("--prune", type=float, help="For a grammar: the least posterior kept.")
_symmetrize_flag = click.option(
    "--symmetrize",
    help="For an aligner: grow-diag-final-and (default), intersection, union, forward or reverse.",
)


def _open(path: str, file: str, flags: Options) -> tuple[object, AnyFile]:
    model = open_model(path)
    if (prune := flags.pop("prune")) is not None:
        if not isinstance(model, Parser):
            raise ValueError(f"--prune is for grammars, but {path} holds a {type(model).__name__}")
        model.set_params(prune=prune)
    data = open_data(type(model), file, flags, model.reader_settings)
    data.adapt_to(model)
    return model, data


@click.command()
@click.argument("model")
@click.argument("file", default="-")
@click.option("-o", "--output", help="A file to write. It may be Parquet if the input is.")
@click.option(
    "--probabilities",
    is_flag=True,
    default=None,
    help="For a classifier, a ranker or a series: add columns of probabilities.",
)
@click.option(
    "--filtered",
    is_flag=True,
    default=None,
    help="For a series: judge each row without looking at later ones.",
)
@_decoder_flag
@_prune_flag
@_symmetrize_flag
@reading_flags()
def predict(model: str, file: str, output: str | None, **options: object) -> None:
    """Write the predictions for a file, which need not have labels."""
    loaded, data = _open(model, file, options)
    for path in (model, file) if output else ():
        check_output(str(output), path)
    if named_format(output or "") == "conllu" and not isinstance(data, Conllu):
        if not (isinstance(data, Sentences) and isinstance(loaded, AnyTagger)):
            raise ValueError("the output can be CoNLL-U only if the input is, or is plain text")
        write_all(output, data.as_conllu(loaded))
    elif not names_parquet(output):
        write_all(output, data.predictions(loaded))
    elif isinstance(data, Parquet) and isinstance(loaded, ParquetModel):
        write_parquet(str(output), data.tables(loaded))
    else:
        raise ValueError("the output can be Parquet only if the input is")


@click.command()
@click.argument("model")
@click.argument("file")
@json_flag
@click.option("--errors", is_flag=True, help="List the mistakes among spans instead, as JSONL.")
@click.option("--links", help="For an aligner: the file of gold links.")
@click.option("--links-base", type=click.IntRange(0, 1), help="The position of their first word.")
@_decoder_flag
@_prune_flag
@_symmetrize_flag
@reading_flags()
def evaluate(model: str, file: str, as_json: bool, errors: bool, **options: object) -> None:
    """Score a model on a labelled file."""
    loaded, data = _open(model, file, options)
    examples = data.read()
    if examples.y is None and data.needs_labels:
        raise data.error("there are no labels to score against")
    with located(data.source, examples.lines):
        if errors:
            write_all(None, _span_errors(loaded, examples))
            return
        scores = data.scores(loaded, examples)
    if as_json:
        write(json.dumps(scores, default=lambda rows: {str(k): rows[k] for k in rows}) + "\n")
        return
    reports = [f"{value}\n\n" for value in scores.values() if isinstance(value, Report)]
    figures = {k.replace("_", " "): v for k, v in scores.items() if isinstance(v, float)}
    write("".join([*reports[-1:], *(f"{name}: {value:.4f}\n" for name, value in figures.items())]))


def _span_errors(model: object, examples: Examples) -> Iterator[str]:
    if not isinstance(model, AnyTagger | ll.SpanExtractor):
        raise ValueError(f"--errors lists spans, and a {type(model).__name__} has none")
    X, y, lines, _ = examples
    for error in ll.metrics.span_errors(X, y, model.predict(X)):
        record = error._asdict()
        if lines:  # a text has one line, and a sentence one for each token
            record["line"] = lines[error.item][: error.start + 1][-1]
        yield json_line(record)
