"""`loglin convert`: between the model file and other programs' formats."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import click

import loglin_core as ll
from loglin_core.cli.data_files import located
from loglin_core.formats import kenlm_binary, text_models
from loglin_core.formats.model_file import is_model_file
from loglin_core.support.lines import check_writable, numbered_lines, write_lines


def check_output(output: str, file: str) -> None:
    """Refuse now what would fail, or destroy the data, only after the work."""
    check_writable(output)
    if os.path.exists(output) and os.path.exists(file) and os.path.samefile(output, file):
        raise ValueError(f"saving to {output} would overwrite a file that this command reads")


def read_grammar(path: str, encoding: str) -> ll.PCFG:
    """Read a file in NLTK's notation."""
    text = "\n".join(line for _, line in numbered_lines(path, encoding))
    with located(path, []):
        return ll.PCFG.from_string(text)


def _read_crfsuite(path: str, encoding: str) -> ll.CRF:
    model = ll.CRF.from_crfsuite(path, encoding)
    model.reader_settings = {"format": "crfsuite"}  # it has no templates
    return model


class _Format(NamedTuple):
    kind: type
    read: Callable[[str, str], Any]
    write: Callable[[Any, str], None]


# These have no customary suffix, and cannot be written.
_TEXT_MODELS: dict[str | None, Callable[[str, str], ll.CRF | ll.MEMM]] = {
    "CRF++": ll.CRF.from_crfpp,
    "Wapiti": ll.CRF.from_wapiti,
    "Wapiti MEMM": ll.MEMM.from_wapiti,
}
_FORMATS = {
    "bif": _Format(ll.BayesianNetwork, ll.BayesianNetwork.from_bif, ll.BayesianNetwork.to_bif),
    "uai": _Format(ll.MarkovNetwork, ll.MarkovNetwork.from_uai, ll.MarkovNetwork.to_uai),
    "arpa": _Format(ll.NGram, ll.NGram.from_arpa, ll.NGram.to_arpa),
    "crfsuite": _Format(ll.CRF, _read_crfsuite, ll.CRF.to_crfsuite),
    "pcfg": _Format(
        ll.PCFG, read_grammar, lambda model, path: write_lines(path, [model.to_string()])
    ),
}


def _format_of(path: str) -> _Format | None:
    return _FORMATS.get(os.path.splitext(path.lower().removesuffix(".gz"))[1][1:])


def open_model(path: str, encoding: str = "utf-8-sig", mmap: bool = False) -> Any:
    """Open a model file, a model of KenLM, CRF++ or Wapiti, or a format that its name shows."""
    if kenlm_binary.is_binary(path):
        return ll.NGram.from_kenlm(path)
    if read := _TEXT_MODELS.get(text_models.kind_of(path)):
        model = read(path, encoding)
        if isinstance(model.templates, ll.Templates):  # they read a file's columns by position
            columns = ",".join(model.templates.columns)
            model.reader_settings = {"format": "conll", "columns": columns}
        return model
    foreign = _format_of(path)
    if foreign and not is_model_file(path):
        return foreign.read(path, encoding)
    return ll.load(path, mmap=mmap and os.path.isfile(path))


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("--encoding", default="utf-8-sig", show_default=True, help="Of the source.")
def convert(source: str, target: str, encoding: str) -> None:
    """Convert a model to or from another tool's format.

    The names show the format: .arpa, .bif, .crfsuite, .pcfg or .uai. SOURCE may also be KenLM's
    probing file, or a text model of CRF++ or Wapiti, under any name.
    """
    check_output(target, source)
    wanted = _format_of(target)
    if not (
        wanted
        or _format_of(source)
        or text_models.kind_of(source)
        or kenlm_binary.is_binary(source)
    ):
        raise ValueError(f"one of the two names must end in .{' or .'.join(_FORMATS)}")
    model = open_model(source, encoding)
    if wanted and wanted.kind is ll.MarkovNetwork and isinstance(model, ll.BayesianNetwork):
        model = model.to_loglinear()
    if not wanted:
        model.save(target)
    elif isinstance(model, wanted.kind):
        wanted.write(model, target)
    else:
        raise ValueError(f"{target} is for {wanted.kind.__name__}, not {type(model).__name__}")
