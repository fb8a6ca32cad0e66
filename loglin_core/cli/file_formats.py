"""Which files each family of models reads, how a file's format is chosen, and the reading flags."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, TypeVar

import click

import loglin_core as ll
from loglin_core.cli.classifier_files import Csv, Libsvm, Texts
from loglin_core.cli.data_files import DataFile, Options, Settings, source_of
from loglin_core.cli.network_files import BitTable, StateTable
from loglin_core.cli.parquet_files import Parquet, ParquetRows, ParquetText
from loglin_core.cli.ranker_files import Choices, Queries
from loglin_core.cli.series_files import MeasurementTable, SeriesTable
from loglin_core.cli.span_files import Annotations, RawTexts
from loglin_core.cli.tagger_files import Conll, Conllu, Crfsuite, Sentences
from loglin_core.cli.text_files import SURELY_A_TREE, ParallelText, PlainText, Trees
from loglin_core.formats.other_formats import refuse_other_formats
from loglin_core.formats.spans import OFFSETS
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.chains.series_hmm import SeriesHMM
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.choices.classifier import Classifier
from loglin_core.models.grammars.parser import Parser
from loglin_core.models.networks.binary_units import BinaryModel
from loglin_core.models.networks.network import Network
from loglin_core.support.lines import numbered_lines

AnyFile = DataFile[Any]
_Command = TypeVar("_Command", bound=Callable[..., None])

# The formats that each family of models reads, with its default first.
_FORMATS: dict[type, dict[str, type[AnyFile]]] = {
    ll.GaussianHMM: {"csv": MeasurementTable},
    SeriesHMM: {"csv": SeriesTable},
    Tagger: {
        "conll": Conll,
        "conllu": Conllu,
        "crfsuite": Crfsuite,
        "text": Sentences,
        "parquet": Parquet,
    },
    Classifier: {"csv": Csv, "libsvm": Libsvm, "text": Texts, "parquet": ParquetRows},
    ll.SpanExtractor: {"jsonl": Annotations, "text": RawTexts, "parquet": Parquet},
    Parser: dict.fromkeys(["auto", "trees", "text", "brackets"], Trees),
    Network: {"csv": StateTable},
    BinaryModel: {"csv": BitTable},
    ll.NGram: {"text": PlainText, "parquet": ParquetText},
    ll.WordClusters: {"text": PlainText},
    ll.Aligner: {"pairs": ParallelText},
    ll.Ranker: {"libsvm": Queries, "csv": Choices},
}
_LABELLED: dict[str, type] = dict.fromkeys(["conll", "conllu", "crfsuite"], Tagger)
_LABELLED |= dict.fromkeys(["csv", "libsvm"], Classifier)
_LABELLED |= dict.fromkeys(["trees", "mrg", "ptb"], Parser)
_SUFFIXES = {
    "tsv": "csv",
    "svm": "libsvm",
    "svmlight": "libsvm",
    "json": "jsonl",
    "ndjson": "jsonl",
    "pq": "parquet",
}
_FLAGS = {
    "label": "The label's column: a name or a number from 0. In CoNLL-U, fields such as "
    "upos,feats or misc:name.",
    "text": "The column or JSON field of the text. A classifier reads it in place of the others.",
    "columns": "The columns or CoNLL-U fields that make a token or a row, with commas between.",
    "cases": "For a ranker: the column whose equal cells make the rows of one case.",
    "sentence": "The column that numbers the sentences, if that does not show.",
    "sequence": "In a table of series, the column that tells one sequence from the next.",
    "log_returns": "The columns hold prices: model the logarithm of each over the one before.",
    "separator": "What stands between CoNLL columns, if that does not show: space, tab, or , ; |",
    "hidden": "A label or state that stands for an unknown one, such as ?.",
    "unlabelled": "The file has no labels, or they are to be ignored.",
    "repair": "Rewrite spans as legal IOB2 or IOBES.",
    "header": "Whether the table's columns have names, if that does not show.",
    "decimal": "The decimal mark, if that does not show.",
    "offsets": "What the offsets of spans count, if that does not show.",
}
_FLAG_TYPES: dict[str, Options] = {
    "separator": {"type": click.Choice(["space", "tab", ",", ";", "|"]), "metavar": "TEXT"},
    "unlabelled": {"is_flag": True},
    "repair": {"is_flag": True},
    "offsets": {"type": click.Choice(OFFSETS)},
    "decimal": {"type": click.Choice(".,")},
}
_SWITCHES = ("header", "log_returns")
_LIBSVM_LINE = re.compile(r"\s*\S+\s+(qid|cost|sid|\d+):")
_TWO_ATTRIBUTES = re.compile(r"\t[^\t ]+\]?[=:][^\t]+\t[^\t ]+[=:][^\t]")
_SCALED_LABEL = re.compile(r"[^:]+:[0-9.]+")
_SEARCHED = 2000  # characters of a line; the search for attributes takes quadratic time

encoding_flag = click.option("--encoding", default="utf-8-sig", show_default=True)
json_flag = click.option("--json", "as_json", is_flag=True, help="Write JSON.")


def formats_of(kind: type) -> dict[str, type[AnyFile]]:
    """Return the formats that a kind of model reads, by name."""
    return next((formats for family, formats in _FORMATS.items() if issubclass(kind, family)), {})


def _flags_of(kinds: Iterable[type]) -> set[str]:
    return {flag for kind in kinds for file in formats_of(kind).values() for flag in file.flags}


def reading_flags(*kinds: type) -> Callable[[_Command], _Command]:
    """Add to a command the flags that say how to read the files of some models, or of all."""

    def decorate(command: _Command) -> _Command:
        flags = _flags_of(kinds or _FORMATS)
        for name in filter(flags.__contains__, reversed(_FLAGS)):
            dashed = name.replace("_", "-")
            declared = f"--{dashed}/--no-{dashed}" if name in _SWITCHES else f"--{dashed}"
            details = _FLAG_TYPES.get(name, {})
            command = click.option(declared, default=None, help=_FLAGS[name], **details)(command)
        if "target" in flags:
            command = click.argument("target", required=False)(command)
        formats = "conll, conllu, crfsuite, csv, libsvm, jsonl, parquet, text, trees or brackets."
        return click.option("--format", help=formats)(encoding_flag(command))

    return decorate


def open_data(
    kind: type, path: str, options: Options, record: Mapping[str, object] | None = None
) -> AnyFile:
    """Return a data file for a kind of model, whose training left its settings in `record`.

    This takes the reading flags out of the command's `options`. The format comes from the flag,
    else from the file's name, else from training, else from the first lines.
    """
    if not (formats := formats_of(kind)):
        raise ValueError(f"the command reads no data for a {kind.__name__}; use it from Python")
    encoding, name = options.pop("encoding"), options.pop("format", None)
    flags = {k: v for k in _flags_of(_FORMATS) if (v := options.pop(k, None)) is not None}
    trained = Settings.checked(record or {})
    if name is None:
        name = named_format(path)
        reads_any_line = issubclass(kind, ll.NGram | ll.WordClusters | Parser)
        if reads_any_line and (name == "text" or name not in formats):
            refuse_records(kind, path, encoding)
        if name == "txt" and kind is ll.SpanExtractor:
            name, trained = "text", {"format": "text"}
        if name not in formats or name == "text":
            guesses = chain(_apparent_formats(path, encoding, flags), formats)
            name = trained.get("format") or next(filter(formats.__contains__, guesses))
    if (name := name.lower()) not in formats:
        raise ValueError(f"{kind.__name__} reads {', '.join(formats)} files, not {name!r}")
    if extra := flags.keys() - formats[name].flags:
        what = "a second file" if "target" in extra else f"--{min(extra).replace('_', '-')}"
        raise ValueError(f"{what} does not apply to {name} files, for {kind.__name__}")
    if (earlier := trained.get("format", name)) != name:
        if "crfsuite" in (name, earlier):
            raise ValueError(f"the model was trained on a {earlier} file, not a {name} one")
        trained = {}
    # A flag also overrides what training derived from it.
    derived = {f"{flag}_name" for flag in flags}
    if name == "conll" and flags.keys() & {"label", "columns", "sentence"}:
        derived |= {"width", "positions"}
    values = {k: v for k, v in trained.items() if k not in derived} | flags
    values |= {"format": name, "words": issubclass(kind, JointTagger)}
    return formats[name](source_of(path), encoding, Settings(**values))


def family_for(path: str, options: Options) -> type:
    """Tell whether a labelled file is for taggers, classifiers or parsers."""
    flags = {name: value for name, value in options.items() if value is not None}
    if (name := flags.get("format", "").lower()) and name not in _LABELLED:
        known = "conll, conllu, crfsuite, csv, libsvm or trees"
        raise ValueError(f"compare reads {known}, not {name!r}")
    names = chain([name, named_format(path)], _apparent_formats(path, flags["encoding"], flags))
    return next((_LABELLED[name] for name in names if name in _LABELLED), Tagger)


def named_format(path: str) -> str:
    """Return the format that a file's name suggests."""
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1][1:]
    return _SUFFIXES.get(suffix, suffix)


def refuse_records(kind: type, path: str, encoding: str) -> None:
    """Refuse a file of records for a model that would take any line for a sentence."""
    expected = "a sentence or a tree a line" if issubclass(kind, Parser) else "a sentence a line"
    expected += "; to read it as that, pass --format text"
    if path.lower().removesuffix(".gz").endswith((".conll", ".conllu", ".csv")):
        raise ValueError(f"{path} is named as a {named_format(path)} file; expected {expected}")
    if os.path.isfile(path):
        refuse_other_formats(path, islice(numbered_lines(path, encoding), 5), expected)


def _apparent_formats(path: str, encoding: str, flags: Options) -> Iterator[str]:
    """Yield the formats that the flags and the first lines suggest, the likeliest first."""
    if flags.keys() & {"sentence", "separator"}:
        yield "conll"
    if flags.keys() & {"text", "header", "decimal", "cases"}:
        yield "csv"
    lines = numbered_lines(path, encoding) if os.path.isfile(path) else ()  # a pipe is read once
    texts = list(islice((text for _, text in lines if text.strip() and text[0] != "#"), 20))
    first, second, *_ = *texts, "", ""
    looks = {
        "trees": SURELY_A_TREE.match(f"{first.strip()} {second.strip()}"),
        "libsvm": "label" not in flags and _LIBSVM_LINE.match(first),
        "conllu": first.count("\t") == 9 and re.match(r"1(-\d+)?\t", first),
        "crfsuite": texts and _is_crfsuite(texts),
        "csv": "label" in flags and "," in first and "," in second,
    }
    yield from (name for name, fits in looks.items() if fits)


def _is_crfsuite(texts: list[str]) -> bool:
    """Tell CRFsuite's lines, with the label first, from CoNLL columns of URLs or features."""
    if any(text.startswith("@weight:") for text in texts):
        return True
    rows = [text.rstrip().split("\t") for text in texts]
    firsts, lasts = {row[0] for row in rows}, {row[-1] for row in rows}
    if 2 * sum(bool(_TWO_ATTRIBUTES.search(text[:_SEARCHED])) for text in texts) > len(texts):
        may_be_labels = len(set(map(len, rows))) == 1 and not re.search("[=:]|__", "\t".join(lasts))
        return not (may_be_labels and 1 < len(lasts) < len(firsts))
    # With one attribute a line, the labels have CRFsuite's scale or are the fewer.
    labels_are_first = all(map(_SCALED_LABEL.fullmatch, firsts)) or 2 * len(firsts) <= len(lasts)
    return labels_are_first and all(len(row) == 2 and "=" in row[1] for row in rows)
