"""Chooses how a file is read, and declares the flags that say so."""

import os
import re
import sys
from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar

import click

from loglin_core.cli import row_inputs, sequence_inputs, table_inputs, text_inputs, tree_inputs
from loglin_core.cli.inputs import Format, Settings
from loglin_core.formats.other_formats import refuse_other_formats
from loglin_core.models.alignment.aligner import Aligner
from loglin_core.models.chains.ngram import NGram
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.choices.classifier import Classifier
from loglin_core.models.grammars.parser import Parser
from loglin_core.models.networks.binary_units import BinaryModel
from loglin_core.models.networks.network import Network
from loglin_core.support.lines import Source, numbered_lines
from loglin_core.support.stored import expect

_F = TypeVar("_F", bound=Callable[..., Any])
_SHOWN = 2000  # characters that show a line's format; searching them takes quadratic time
_ATTRIBUTES = re.compile(r"\t[^\t ]+\]?[=:][^\t]+\t[^\t ]+[=:][^\t]")
_SCALED = re.compile(r"[^:]+:[0-9.]+")
_STORED = {"names": list, "kinds": dict, "width": int, "base": int}
_STORED |= {"positions": list}
_STORED |= dict.fromkeys(["format", "label", "label_name", "text", "columns", "sentence"], str)
_FORMAT = "conll, conllu, crfsuite, csv, libsvm, text, trees or brackets."
_FLAGS: dict[str, dict[str, Any]] = {
    "label": {
        "help": "The label's column: a name or a number from 0. In CoNLL-U, fields such as "
        "upos,feats or misc:name."
    },
    "text": {"help": "A column of text to classify by, in place of the other columns."},
    "columns": {"help": "The columns or CoNLL-U fields that make a token, with commas between."},
    "sentence": {"help": "The column that numbers the sentences, if that does not show."},
    "separator": {
        "type": click.Choice(["space", "tab", ",", ";", "|"]),
        "metavar": "TEXT",
        "help": "What stands between CoNLL columns, if that does not show: space, tab, or , ; |",
    },
    "hidden": {"help": "A label that stands for an unknown one, such as ?."},
    "unlabelled": {"is_flag": True, "help": "The file has no labels, or they are to be ignored."},
    "repair": {"is_flag": True, "help": "Rewrite spans as legal IOB2 or IOBES."},
    "header": {"help": "Whether the table's columns have names, if that does not show."},
    "decimal": {"type": click.Choice(".,"), "help": "The decimal mark, if that does not show."},
}


def formats_of(model: type) -> dict[str, type[Format]]:
    """Return the formats that a kind of model reads; the first is its default."""
    if issubclass(model, Tagger):
        return {
            "conll": sequence_inputs.Conll,
            "conllu": sequence_inputs.Conllu,
            "crfsuite": sequence_inputs.Crfsuite,
            "text": sequence_inputs.Sentences,
        }
    if issubclass(model, Network | BinaryModel):
        return {"csv": table_inputs.Records if issubclass(model, Network) else table_inputs.Bits}
    if issubclass(model, NGram):
        return {"text": text_inputs.PlainText}
    if issubclass(model, Aligner):
        return {"pairs": text_inputs.ParallelText}
    if issubclass(model, Parser):
        return dict.fromkeys(("auto", "trees", "text", "brackets"), tree_inputs.Trees)
    if issubclass(model, Classifier):
        return {"csv": row_inputs.Csv, "libsvm": row_inputs.Libsvm, "text": row_inputs.Texts}
    return {"libsvm": row_inputs.Queries}


def flags(formats: list[type[Format]] | None = None) -> Callable[[_F], _F]:
    """Add the flags that say how to read a file, for some formats or for all."""

    def decorate(command: _F) -> _F:
        for name, details in reversed(_FLAGS.items()):
            if formats is None or any(name in each.options for each in formats):
                declared = "--header/--no-header" if name == "header" else f"--{name}"
                command = click.option(declared, default=None, **details)(command)
        if formats is None or text_inputs.ParallelText in formats:
            command = click.argument("target", required=False)(command)
        command = click.option("--encoding", default="utf-8-sig", show_default=True)(command)
        return click.option("--format", help=_FORMAT)(command)

    return decorate


def take_flags(options: dict[str, Any]) -> Settings:
    """Remove the reading flags from a command's options, and give those that were set."""
    names = (*_FLAGS, "target", "links", "links_base", "format", "encoding")
    taken = {name: options.pop(name, None) for name in names}
    return {name: value for name, value in taken.items() if value is not None}


def source_of(path: str) -> Source:
    """Return a path, or standard input for -."""
    return sys.stdin.buffer if path == "-" else path


def format_for(model: type, path: str, given: Settings, trained: Settings | None = None) -> Format:
    """Choose by the flag, else by the file's name, else as in training, else by its first lines."""
    formats, given, trained = formats_of(model), dict(given), trained or {}
    sound = all(isinstance(value, _STORED.get(key, object)) for key, value in trained.items())
    expect(sound, "settings in the model file")
    encoding = given.pop("encoding")
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1][1:]
    named = {"tsv": "csv", "svm": "libsvm", "svmlight": "libsvm"}.get(suffix, suffix)
    name = given.get("format") or (named if named in formats and named != "text" else None)
    if "format" not in given:
        _check_is_text(model, path, encoding, suffix)
    name = (name or trained.get("format") or _guess(path, encoding, list(formats), given)).lower()
    if name not in formats:
        raise ValueError(f"{model.__name__} reads {', '.join(formats)} files, not {name!r}")
    if extra := set(given) - {"format", *formats[name].options}:
        what = "a second file" if "target" in extra else f"--{min(extra).replace('_', '-')}"
        raise ValueError(f"{what} does not apply to {name} files")
    # What concerns the labels of the training file alone does not carry over.
    kept = {k: v for k, v in trained.items() if k not in ("unlabelled", "repair")}
    kept = {k: v for k, v in kept.items() if k.removesuffix("_name") not in given}
    if name == "conll" and given.keys() & {"label", "columns", "sentence"}:
        kept = {k: v for k, v in kept.items() if k not in ("width", "positions")}
    if name != trained.get("format"):
        if "crfsuite" in (name, trained.get("format")) and trained:
            raise ValueError(
                f"the model was trained on a {trained['format']} file, not a {name} one"
            )
        kept = {k: v for k, v in kept.items() if k == "words"}
    return formats[name](encoding, kept | given | {"format": name})


def _check_is_text(model: type, path: str, encoding: str, suffix: str) -> None:
    """Refuse a file of records for a model that would take any line for a sentence."""
    if not issubclass(model, NGram | Parser):
        return
    expected = "a sentence or a tree a line" if issubclass(model, Parser) else "a sentence a line"
    expected += "; to read it as that, give --format text"
    if suffix in ("conll", "conllu", "csv"):
        raise ValueError(f"{path} is named as a {suffix} file; expected {expected}")
    if os.path.isfile(path):
        refuse_other_formats(path, islice(numbered_lines(path, encoding), 5), expected)


def _guess(path: str, encoding: str, names: list[str], given: Settings) -> str:
    if not os.path.isfile(path):  # a pipe can be read only once
        return names[0]
    lines = (text for _, text in numbered_lines(path, encoding) if text.strip() and text[0] != "#")
    texts = list(islice(lines, 20))
    first = texts[0] if texts else ""
    if given.keys() & {"sentence", "separator"}:
        return names[0]
    if (
        "libsvm" in names
        and "label" not in given
        and re.match(r"\s*\S+\s+(qid|cost|sid|\d+):", first)
    ):
        return "libsvm"
    if "conllu" in names and first.count("\t") == 9 and re.match(r"1(-\d+)?\t", first):
        return "conllu"
    is_weighted = any(text.startswith("@weight:") for text in texts)
    if "crfsuite" in names and (is_weighted or _has_attributes(texts)):
        return "crfsuite"
    return names[0]


def _has_attributes(texts: list[str]) -> bool:
    """Tell CRFsuite's lines, with the label first, from CoNLL columns of URLs or features."""
    rows = [text.rstrip().split("\t") for text in texts]
    firsts, lasts = {row[0] for row in rows}, {row[-1] for row in rows}
    if 2 * sum(bool(_ATTRIBUTES.search(text[:_SHOWN])) for text in texts) <= len(texts):
        # With one attribute a line, the labels have CRFsuite's scale or are the fewer.
        is_scaled = all(_SCALED.fullmatch(first) for first in firsts)
        has_one = bool(rows) and all(len(row) == 2 and "=" in row[1] for row in rows)
        return has_one and (is_scaled or 2 * len(firsts) <= len(lasts))
    ends_in_labels = len(set(map(len, rows))) == 1 and not re.search("[=:]|__", "\t".join(lasts))
    return not (ends_in_labels and 1 < len(lasts) < len(firsts))
