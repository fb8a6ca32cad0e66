"""Which files each family of models reads, how a file's format is chosen, and the reading flags."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice
from typing import Any, TypeVar

import click

from loglin_core.cli.classifier_files import Csv, Libsvm, Queries, Texts
from loglin_core.cli.data_files import DataFile, Options, Settings, source_of
from loglin_core.cli.network_files import BitTable, StateTable
from loglin_core.cli.tagger_files import Conll, Conllu, Crfsuite, Sentences
from loglin_core.cli.text_files import SURELY_A_TREE, ParallelText, PlainText, Trees
from loglin_core.formats.other_formats import refuse_other_formats
from loglin_core.models.alignment.aligner import Aligner
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.chains.ngram import NGram
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.choices.classifier import Classifier
from loglin_core.models.grammars.parser import Parser
from loglin_core.models.networks.binary_units import BinaryModel
from loglin_core.models.networks.network import Network
from loglin_core.support.lines import numbered_lines

AnyFile = DataFile[Any]
_Command = TypeVar("_Command", bound=Callable[..., None])

# The formats of each family, with its default first. A model is of the first family that it fits.
_FORMATS: dict[type, dict[str, type[AnyFile]]] = {
    Tagger: {"conll": Conll, "conllu": Conllu, "crfsuite": Crfsuite, "text": Sentences},
    Classifier: {"csv": Csv, "libsvm": Libsvm, "text": Texts},
    Parser: dict.fromkeys(["auto", "trees", "text", "brackets"], Trees),
    Network: {"csv": StateTable},
    BinaryModel: {"csv": BitTable},
    NGram: {"text": PlainText},
    Aligner: {"pairs": ParallelText},
    object: {"libsvm": Queries},
}
_SUFFIXES = {"tsv": "csv", "svm": "libsvm", "svmlight": "libsvm"}
_FLAGS = {
    "label": "The label's column: a name or a number from 0. In CoNLL-U, fields such as "
    "upos,feats or misc:name.",
    "text": "A column of text to classify by, in place of the other columns.",
    "columns": "The columns or CoNLL-U fields that make a token, with commas between.",
    "sentence": "The column that numbers the sentences, if that does not show.",
    "separator": "What stands between CoNLL columns, if that does not show: space, tab, or , ; |",
    "hidden": "A label that stands for an unknown one, such as ?.",
    "unlabelled": "The file has no labels, or they are to be ignored.",
    "repair": "Rewrite spans as legal IOB2 or IOBES.",
    "header": "Whether the table's columns have names, if that does not show.",
    "decimal": "The decimal mark, if that does not show.",
}
_FLAG_TYPES: dict[str, Options] = {
    "separator": {"type": click.Choice(["space", "tab", ",", ";", "|"]), "metavar": "TEXT"},
    "unlabelled": {"is_flag": True},
    "repair": {"is_flag": True},
    "decimal": {"type": click.Choice(".,")},
}
_LIBSVM_LINE = re.compile(r"\s*\S+\s+(qid|cost|sid|\d+):")
_TWO_ATTRIBUTES = re.compile(r"\t[^\t ]+\]?[=:][^\t]+\t[^\t ]+[=:][^\t]")
_SCALED_LABEL = re.compile(r"[^:]+:[0-9.]+")
_SEARCHED = 2000  # characters of a line; the search for attributes takes quadratic time

encoding_flag = click.option("--encoding", default="utf-8-sig", show_default=True)
json_flag = click.option("--json", "as_json", is_flag=True, help="Write JSON.")


def _formats_of(kind: type) -> dict[str, type[AnyFile]]:
    return next(formats for family, formats in _FORMATS.items() if issubclass(kind, family))


def _flags_of(kinds: Iterable[type]) -> set[str]:
    return {flag for kind in kinds for file in _formats_of(kind).values() for flag in file.flags}


def reading_flags(*kinds: type) -> Callable[[_Command], _Command]:
    """Add to a command the flags that say how to read the files of some models, or of all."""

    def decorate(command: _Command) -> _Command:
        flags = _flags_of(kinds or _FORMATS)
        for name in filter(flags.__contains__, reversed(_FLAGS)):
            declared = "--header/--no-header" if name == "header" else f"--{name}"
            details = _FLAG_TYPES.get(name, {})
            command = click.option(declared, default=None, help=_FLAGS[name], **details)(command)
        if "target" in flags:
            command = click.argument("target", required=False)(command)
        formats = "conll, conllu, crfsuite, csv, libsvm, text, trees or brackets."
        return click.option("--format", help=formats)(encoding_flag(command))

    return decorate


def take_reading_flags(options: Options) -> Options:
    """Remove the reading flags from a command's options, and return those that were set."""
    taken = {name: options.pop(name, None) for name in ("format", "encoding", *_flags_of(_FORMATS))}
    return {name: value for name, value in taken.items() if value is not None}


def open_data(
    kind: type, path: str, flags: Options, record: Mapping[str, object] | None = None
) -> AnyFile:
    """Return a data file for a kind of model, whose training left its settings in `record`.

    The format comes from the flag, else the file's name, else training, else the first lines.
    """
    formats, flags, trained = _formats_of(kind), dict(flags), Settings.checked(record or {})
    encoding, name = flags.pop("encoding"), flags.pop("format", None)
    if name is None:
        if issubclass(kind, NGram | Parser):
            _refuse_records(kind, path, encoding)
        name = _named_format(path)
        if name not in formats or name == "text":
            name = trained.get("format") or _guess_format(path, encoding, formats, flags)
    if (name := name.lower()) not in formats:
        raise ValueError(f"{kind.__name__} reads {', '.join(formats)} files, not {name!r}")
    if extra := flags.keys() - formats[name].flags:
        what = "a second file" if "target" in extra else f"--{min(extra).replace('_', '-')}"
        raise ValueError(f"{what} does not apply to {name} files")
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


def family_for(path: str, flags: Options) -> type:
    """Tell whether a labelled file is for taggers, classifiers or parsers."""
    name = flags.get("format", "").lower()
    name = _SUFFIXES.get(name, name) or _named_format(path)
    if name in ("trees", "mrg", "ptb"):
        return Parser
    for family in (Tagger, Classifier):
        if name != "text" and name in _FORMATS[family]:
            return family
    if "format" in flags:
        raise ValueError(
            f"compare reads conll, conllu, crfsuite, csv, libsvm or trees, not {name!r}"
        )
    if flags.keys() & {"text", "header", "decimal"}:
        return Classifier
    first, second, *_ = *_first_lines(path, flags["encoding"]), "", ""
    if SURELY_A_TREE.match(f"{first.strip()} {second.strip()}"):
        return Parser
    is_table = "label" in flags and "," in first and "," in second
    return Classifier if is_table or re.match(r"\s*\S+\s+\d+:[-+.\d]", first) else Tagger


def _named_format(path: str) -> str:
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1][1:]
    return _SUFFIXES.get(suffix, suffix)


def _first_lines(path: str, encoding: str) -> list[str]:
    """Return the first lines of data, or none from a pipe, which can be read only once."""
    lines = numbered_lines(path, encoding) if os.path.isfile(path) else ()
    return list(islice((text for _, text in lines if text.strip() and text[0] != "#"), 20))


def _refuse_records(kind: type, path: str, encoding: str) -> None:
    """Refuse a file of records for a model that would take any line for a sentence."""
    expected = "a sentence or a tree a line" if issubclass(kind, Parser) else "a sentence a line"
    expected += "; to read it as that, pass --format text"
    if path.lower().removesuffix(".gz").endswith((".conll", ".conllu", ".csv")):
        raise ValueError(f"{path} is named as a {_named_format(path)} file; expected {expected}")
    if os.path.isfile(path):
        refuse_other_formats(path, islice(numbered_lines(path, encoding), 5), expected)


def _guess_format(path: str, encoding: str, formats: Collection[str], flags: Options) -> str:
    texts = _first_lines(path, encoding)
    if texts and not flags.keys() & {"sentence", "separator"}:
        if "libsvm" in formats and "label" not in flags and _LIBSVM_LINE.match(texts[0]):
            return "libsvm"
        if "conllu" in formats and texts[0].count("\t") == 9 and re.match(r"1(-\d+)?\t", texts[0]):
            return "conllu"
        if "crfsuite" in formats and _is_crfsuite(texts):
            return "crfsuite"
    return next(iter(formats))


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
