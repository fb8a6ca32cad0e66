"""A model's parameters as flags, and the text of those flags as the parameters' values."""

import os
from collections.abc import Iterable, Iterator
from inspect import Parameter, signature

import click

import loglin_core as ll
from loglin_core.cli.data_files import Examples, Options, located
from loglin_core.cli.file_formats import AnyFile
from loglin_core.cli.network_files import name_in
from loglin_core.cli.tagger_files import Conll, Crfsuite
from loglin_core.features.patterns import PRESETS
from loglin_core.features.template_files import language_of
from loglin_core.formats.model_file import is_model_file
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.chains.span_extractor import default_tagger
from loglin_core.support.estimator import parameter_defaults
from loglin_core.support.lines import numbered_lines
from loglin_core.support.types import Label

_WITHOUT_FLAGS = ("states", "tables", "factors", "warm_start", "verbose")
_AS_TEXT = {
    "templates": "rich, words, chunking, or a file: ours, CRF++'s or Wapiti's.",
    "l2": "A number, or auto to choose it on held-out data.",
    "label_parts": "What stands between the parts of a label, such as |.",
    "span_scheme": "iobes, to train on that scheme inside.",
    "clusters": "A file of `loglin train wordclusters`, or the paths file of Brown clustering.",
    "n_clusters": "The size of each clustering, such as 100,500.",
    "prune": "Drop n-grams that occur at most so often, or by order, as in 0,0,1.",
    "edges": "all, or groups of columns such as a:b,b:c.",
    "parents": "search, or arcs to children such as rain:wet,hose:wet.  [default: a Chow-Liu tree]",
    "criterion": "The score of the search: bic or bdeu.",
    "required": "Arcs that the search must have, such as rain:wet,hose:wet.",
    "forbidden": "Arcs that it must not have.",
    "layers": "The sizes of the hidden layers from the top, such as 10,20.",
    "memory": "The most to keep in memory, such as 500MB. The rest goes to temporary files.",
    "tokenizer": "words, whitespace, characters, or a regular expression that matches a token.",
    "constraints": "iob2 or iobes.",
    "class_weight": "balanced, or weights such as spam=2,ham=1.",
}


def flags_of(kind: type) -> Iterator[click.Option]:
    """Yield the flags that set a model's parameters."""
    for name, parameter in signature(kind).parameters.items():
        if name == "features":
            yield click.Option(["--ngrams"], type=int, help="For --text.  [default: 1]")
            yield click.Option(["--tfidf/--no-tfidf"], default=None, help="For --text.")
        elif name == "tagger":
            default = default_tagger()
            for shown in ("templates", "clusters", "order", "l1", "l2", "max_iter"):
                parameter = signature(ll.CRF).parameters[shown]
                yield _flag(parameter.replace(default=getattr(default, shown)))
        elif name == "normalize":
            yield click.Option(
                ["--normalize"],
                type=click.Choice(["NFC", "none"]),
                default=parameter.default,
                show_default=True,
                help="The Unicode normal form that text is put into.",
                callback=lambda context, option, value: None if value == "none" else value,
            )
        elif name not in _WITHOUT_FLAGS:
            yield _flag(parameter)


def _flag(parameter: Parameter) -> click.Option:
    name, dashed = parameter.name, parameter.name.replace("_", "-")
    default = parameter.default
    default = ",".join(map(str, default)) or None if isinstance(default, tuple) else default
    if isinstance(default, bool):
        return click.Option([f"--{dashed}/--no-{dashed}"], default=default, show_default=True)
    number = float if parameter.annotation == float | None else int
    text = None if name == "prune" and number is float else _AS_TEXT.get(name)  # a grammar's
    kind = str if text else number if default is None else type(default)
    names = list(dict.fromkeys([f"--{dashed}", f"--{dashed.lower()}", name]))
    return click.Option(names, type=kind, default=default, show_default=True, help=text)


def parse_features(kind: type, data: AnyFile, options: Options) -> None:
    """Parse the flags that say how to make features, before the file is read."""
    data.settings.multilabel = options.get("multilabel") or data.settings.multilabel
    text = {k: v for k in ("ngrams", "tfidf") if (v := options.pop(k, None)) is not None}
    if data.settings.text is not None and "features" in parameter_defaults(kind):
        text.setdefault("tfidf", kind is not ll.NaiveBayes)
        options["features"] = ll.TextFeatures(**text)
    elif text:
        raise ValueError(f"--{min(text)} needs --text, the column of text")
    if isinstance(options.get("l2"), str):
        options["l2"] = _penalty(options["l2"])
    if (path := options.get("clusters")) is not None:
        options["clusters"] = _clusters(path, data.encoding)
    if isinstance(data, Crfsuite):
        if options.get("templates") or issubclass(kind, JointTagger):
            raise ValueError("a CRFsuite file holds attributes, not the words that are needed here")
    elif "templates" in parameter_defaults(kind):
        options["templates"] = _templates(options.get("templates") or "words", data)
    elif kind is ll.SpanExtractor:
        options["templates"] = _templates(options["templates"], data)
        of_tagger = {name: options.pop(name) for name in list(options) if name != "tokenizer"}
        options["tagger"] = default_tagger().set_params(**of_tagger)


def parse_structure(examples: Examples, options: Options) -> None:
    """Parse the flags that hold lists, some of which name the file's columns or classes."""
    if "=" in (options.get("class_weight") or ""):
        options["class_weight"] = _class_weights(options["class_weight"], examples.y)
    if isinstance(options.get("prune"), str):
        counts = whole_numbers(options["prune"], "--prune")
        options["prune"] = counts[0] if len(counts) == 1 else counts
    if "n_clusters" in options:
        options["n_clusters"] = tuple(whole_numbers(options["n_clusters"], "--n-clusters"))
    if "layers" in options:
        options["layers"] = tuple(whole_numbers(options["layers"] or "", "--layers"))
    if options.get("edges", "all") != "all":
        options["edges"] = _groups(options["edges"], examples.X, "--edges")
    for name in options.keys() & {"required", "forbidden"}:
        groups = _groups(options[name], examples.X, f"--{name}") if options[name] else []
        options[name] = tuple((parent, child) for *parents, child in groups for parent in parents)
    if (arcs := options.get("parents")) and arcs.lower() == "search":
        options["parents"] = "search"
    elif arcs:
        options["parents"] = {}
        for *parents, child in _groups(arcs, examples.X, "--parents"):
            options["parents"].setdefault(child, []).extend(parents)


def whole_numbers(text: str, flag: str) -> list[int]:
    """Parse a flag such as 10,20."""
    parts = text.replace(",", " ").split()
    if not all(map(str.isdecimal, parts)):
        raise ValueError(f"{flag} should be whole numbers with commas between; found {text!r}")
    return list(map(int, parts))


def _penalty(text: str) -> float | str:
    try:
        return "auto" if text.lower() == "auto" else float(text)
    except ValueError:
        raise ValueError(f"--l2 should be a number or auto; found {text!r}") from None


def _clusters(path: str, encoding: str) -> ll.WordClusters:
    if not is_model_file(path):
        return ll.WordClusters.from_brown(path, encoding=encoding)
    if not isinstance(model := ll.load(path), ll.WordClusters):
        raise ValueError(
            f"--clusters needs word clusters, but {path} holds a {type(model).__name__}"
        )
    return model


def _templates(text: str, data: AnyFile) -> ll.Templates | str:
    """Read a preset's name, or a template file in any of the three languages."""
    presets = ["rich", *PRESETS]
    if text.lower() in presets:
        return text.lower()
    if not os.path.exists(text):
        raise ValueError(f"--templates must be {', '.join(presets)} or a file; {text!r} is neither")
    lines = [line.strip() for _, line in numbered_lines(text, data.encoding)]
    lines = [line for line in lines if line and not line.startswith("#")]
    if language := language_of(lines):
        if isinstance(data, Conll):
            data.by_position = True
        read = ll.Templates.from_wapiti if language == "wapiti" else ll.Templates.from_crfpp
        return read(text, data.encoding)
    columns = ["word"]
    if lines and lines[0].lower().startswith("columns:"):
        columns = lines.pop(0)[len("columns:") :].replace(",", " ").split()
    marked = {line for line in lines if line.lower().startswith("transitions:")}
    transitions = [line.partition(":")[2].strip() for line in lines if line in marked]
    with located(text):
        return ll.Templates([k for k in lines if k not in marked], columns, transitions=transitions)


def _groups(text: str, columns: Iterable[Label], flag: str) -> list[list[Label]]:
    groups = [[name_in(k.strip(), columns) for k in group.split(":")] for group in text.split(",")]
    if min(map(len, groups)) < 2:
        raise ValueError(f"{flag} should look like a:b,b:c; found {text!r}")
    return groups


def _class_weights(text: str, y: Iterable[Label]) -> dict[Label, float]:
    classes = {str(label): label for label in y}
    pairs = (pair.strip().rpartition("=") for pair in text.split(","))
    try:
        return {classes.get(k, classes.get(k.lstrip("+"), k)): float(v) for k, _, v in pairs}
    except ValueError:
        raise ValueError(f"--class-weight should look like spam=2,ham=1; found {text!r}") from None
