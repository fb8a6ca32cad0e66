"""`loglin train MODEL`: a command for each model, with its parameters as flags."""

import contextlib
import math
import os
import re
import sys
from inspect import Parameter, signature
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

import loglin_core as ll
from loglin_core.cli import files
from loglin_core.cli.convert import check_output, read_grammar
from loglin_core.cli.inputs import Format, located
from loglin_core.cli.sequence_inputs import Conll
from loglin_core.cli.table_inputs import Records, spelled
from loglin_core.features.templates import PRESETS
from loglin_core.models.base import Model
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.networks.joint_model import JointModel
from loglin_core.models.trained import Trained
from loglin_core.support.estimator import parameter_defaults
from loglin_core.support.lines import numbered_lines, source_name

MODELS: dict[str, type[Model[Any]]] = {
    name.lower(): each
    for name in ll.__all__
    if isinstance(each := getattr(ll, name), type)
    and issubclass(each, Model)
    and each is not Model
    and each is not ll.JointMaxEnt
}
_HELP = {
    "templates": "words, chunking, or a file of templates, ours or CRF++'s.  [default: words]",
    "prune": "Drop n-grams that occur at most so often, or by order, as in 0,0,1.",
    "edges": "all, or groups of columns such as a:b,b:c.",
    "parents": "Arcs from parent to child, such as rain:wet,hose:wet.  [default: a Chow-Liu tree]",
    "layers": "The sizes of the hidden layers from the top, such as 10,20.",
    "constraints": "iob2 or iobes.",
    "class_weight": "balanced, or weights such as spam=2,ham=1.",
}
_NO_FLAG = ("features", "states", "tables", "factors", "warm_start", "verbose")
_SAVING = "Save the best model so far to the output this often. Ctrl-C always does."
_RESUMING = "Go on from a saved model, with its parameters unless flags give others."
_SCHEDULER = "Train on this Dask scheduler's workers, which must be able to read the file."
_ON_CLUSTERS = (
    *(ll.CRF, ll.MEMM, ll.MaxEnt, ll.LogisticRegression, ll.HMM, ll.FeatureHMM),
    *(ll.NaiveBayes, ll.PCFG, ll.Aligner, ll.BayesianNetwork),
)


class _Run(NamedTuple):
    output: str
    quiet: bool
    client: Any
    resumed: Any


class _Models(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(MODELS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = re.sub("[-_]", "", cmd_name.lower())
        if name == "jointmaxent":
            raise click.UsageError(
                "a JointMaxEnt needs a feature function, so train it from Python"
            )
        if name not in MODELS:
            raise click.UsageError(
                f"there is no model {cmd_name!r}; use {', '.join(sorted(MODELS))}"
            )
        return _command(name, MODELS[name])


@click.group(cls=_Models, subcommand_metavar="MODEL FILE -o OUTPUT [FLAGS]")
def train() -> None:
    """Train a model, and save it."""


def _command(name: str, kind: type[Model[Any]]) -> click.Command:
    @click.command(name, help=(kind.__doc__ or "").splitlines()[0])
    @click.argument("file")
    @click.option("-o", "--output", required=True, help="Where to save the model.")
    @click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
    @files.flags(list(files.formats_of(kind).values()))
    def command(file: str, output: str, quiet: bool, **options: Any) -> None:
        others = ("target", "validation", "templates", "grammar")
        for each in (file, *filter(None, map(options.get, others))):
            check_output(output, each)
        resumed = _resumed(kind, options.pop("resume", None))
        reader = files.format_for(
            kind, file, files.take_flags(options), resumed and resumed.reader_settings
        )
        with contextlib.ExitStack() as stack:
            client = None
            if address := options.pop("scheduler", None):
                from loglin_core.cli import remote

                client = stack.enter_context(remote.connected(address))
            _train(kind, file, reader, _Run(output, quiet, client, resumed), options).save(output)

    extra = []
    if issubclass(kind, Trained | JointModel):
        extra.append(click.Option(["--validation"], help="A file to score after each iteration."))
    if "warm_start" in parameter_defaults(kind):
        extra.append(click.Option(["--checkpoint"], type=float, metavar="SECONDS", help=_SAVING))
        extra.append(click.Option(["--resume"], metavar="MODEL", help=_RESUMING))
    if issubclass(kind, _ON_CLUSTERS):
        extra.append(click.Option(["--scheduler"], metavar="ADDRESS", help=_SCHEDULER))
    if "features" in parameter_defaults(kind):
        extra.append(click.Option(["--ngrams"], type=int, help="For --text.  [default: 1]"))
        extra.append(click.Option(["--tfidf/--no-tfidf"], default=None, help="For --text."))
    if kind is ll.PCFG:
        extra.append(click.Option(["--grammar"], help="Start EM from a file in NLTK's notation."))
    command.params += extra + [
        _flag(each) for k, each in signature(kind).parameters.items() if k not in _NO_FLAG
    ]
    return command


def _flag(parameter: Parameter) -> click.Option:
    name, default = parameter.name, parameter.default
    default = None if default == () else default
    dashed = name.replace("_", "-")
    if isinstance(default, bool):
        return click.Option([f"--{dashed}/--no-{dashed}"], default=default, show_default=True)
    if name == "normalize":
        return click.Option(
            ["--normalize"],
            type=click.Choice(["NFC", "none"]),
            default=default,
            show_default=True,
            help="The Unicode normal form that text is put into.",
            callback=lambda context, option, value: None if value == "none" else value,
        )
    number = float if parameter.annotation == float | None else int
    kind = str if name in _HELP else number if default is None else type(default)
    names = dict.fromkeys([f"--{dashed}", f"--{dashed.lower()}", name])
    return click.Option(
        list(names), type=kind, default=default, show_default=True, help=_HELP.get(name)
    )


def _train(
    kind: type[Model[Any]], file: str, reader: Format, run: _Run, options: dict[str, Any]
) -> Model[Any]:
    source, validation = files.source_of(file), options.pop("validation", None)
    seconds, quiet = options.pop("checkpoint", None), run.quiet
    text: dict[str, Any] = {name: options.pop(name, None) for name in ("ngrams", "tfidf")}
    text = {name: value for name, value in text.items() if value is not None}
    if text and "text" not in reader.settings:
        raise ValueError(f"--{min(text)} needs --text, the column of text")
    if "text" in reader.settings:
        text.setdefault("tfidf", kind is not ll.NaiveBayes)
        options["features"] = ll.TextFeatures(**text)
    if issubclass(kind, JointTagger):
        reader.settings["words"] = True
    if reader.settings["format"] == "crfsuite":
        if options.get("templates") or issubclass(kind, JointTagger):
            raise ValueError("a CRFsuite file holds attributes, not the words that are needed here")
    elif "templates" in options:
        options["templates"] = _templates(options["templates"] or "words", reader)
    if run.client is None:
        X, y, lines, _ = examples = reader.read(source)
        data: tuple[Any, ...] = X, y
    else:
        from loglin_core.cli import remote

        parts, examples = remote.read_on(run.client, reader, file)
        X, y, lines, _ = examples
        data = (parts,)
    if options.get("class_weight"):
        options["class_weight"] = _class_weights(options["class_weight"], y)
    if "prune" in options:
        prune = _numbers(options["prune"], "--prune")
        options["prune"] = prune[0] if len(prune) == 1 else prune
    if "layers" in options:
        options["layers"] = tuple(_numbers(options["layers"] or "", "--layers"))
    if options.get("edges", "all") != "all":
        options["edges"] = _groups(options["edges"], X, "--edges")
    if arcs := options.get("parents"):
        options["parents"] = {}
        for *parents, child in _groups(arcs, X, "--parents"):
            options["parents"].setdefault(child, []).extend(parents)
    held_out = {}
    if validation is not None:
        if isinstance(reader, Records):
            reader.states = {name: [] for name in X}
        held_out["validation"] = reader.read(files.source_of(validation))[:2]
    grammar = options.pop("grammar", None)
    model: Any = kind(**options) if grammar is None else _from_grammar(grammar, reader, options)
    if run.resumed is not None:
        origin = click.get_current_context().get_parameter_source
        given = {k: v for k, v in options.items() if origin(k) is ParameterSource.COMMANDLINE}
        model = run.resumed.set_params(**given, warm_start=True)
    if "verbose" in parameter_defaults(kind):
        model.set_params(verbose=not quiet and sys.stderr.isatty())
    checkpoint = ll.Checkpoint(run.output, math.inf if seconds is None else seconds)
    checkpoint.reader_settings = reader.settings
    following = {"callback": checkpoint} if "callback" in signature(kind.fit).parameters else {}  # type: ignore[attr-defined]
    try:
        with located(source, lines):
            model.fit(*data, **examples.weighting, **held_out, **following)
    except KeyboardInterrupt:
        kept = "no model was saved"
        if checkpoint.saved:
            kept = f"saved the best model so far to {run.output}; go on with --resume"
        click.echo(f"loglin: interrupted; {kept}", err=True)
        raise
    model.reader_settings = reader.settings
    if not quiet:
        size = f"{len(lines):,} examples of " if lines else ""
        steps = f" after {model.n_iter_} iterations" if model.n_iter_ else ""
        click.echo(
            f"trained on {size}{source_name(source)}: objective "
            f"{model.objective_:.2f}{steps} ({model.solver_})",
            err=True,
        )
    return model  # type: ignore[no-any-return]


def _resumed(kind: type[Model[Any]], path: str | None) -> Any:
    if path is not None and type(model := ll.load(path)) is not kind:
        raise ValueError(f"{path} holds a {type(model).__name__}, not a {kind.__name__}")
    return None if path is None else model


def _from_grammar(path: str, reader: Format, options: dict[str, Any]) -> ll.PCFG:
    kept = ("max_iter", "tol", "n_init", "n_threads", "random_state")
    return read_grammar(path, reader.encoding).set_params(**{k: options[k] for k in kept})


def _templates(text: str, reader: Format) -> Any:
    """Read a preset's name, or a file: CRF++'s, or ours with a line such as `columns: word pos`."""
    if text.lower() in PRESETS:
        return text.lower()
    if not os.path.exists(text):
        raise ValueError(f"--templates must be {', '.join(PRESETS)} or a file; {text!r} is neither")
    lines = [line.strip() for _, line in numbered_lines(text, reader.encoding)]
    lines = [line for line in lines if line and not line.startswith("#")]
    if any("%x[" in line.lower() for line in lines):
        if isinstance(reader, Conll):
            reader.by_position = True
        return ll.Templates.from_crfpp(text, reader.encoding)
    columns = ["word"]
    if lines and lines[0].lower().startswith("columns:"):
        columns = lines.pop(0)[len("columns:") :].replace(",", " ").split()
    with located(text, []):
        return ll.Templates(lines, columns)


def _numbers(text: str, flag: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not all(map(str.isdecimal, parts)):
        raise ValueError(f"{flag} should be whole numbers with commas between; found {text!r}")
    return list(map(int, parts))


def _groups(text: str, columns: Any, flag: str) -> list[list[Any]]:
    groups = [
        [spelled(name.strip(), columns) for name in group.split(":")] for group in text.split(",")
    ]
    if min(map(len, groups)) < 2:
        raise ValueError(f"{flag} should look like a:b,b:c; found {text!r}")
    return groups


def _class_weights(text: str, y: Any) -> Any:
    if "=" not in text:
        return text
    labels = {str(label): label for label in y}
    pairs = (each.strip().rpartition("=") for each in text.split(","))
    try:
        return {
            labels.get(k, labels.get(k.lstrip("+"), k)): float(weight) for k, _, weight in pairs
        }
    except ValueError:
        raise ValueError(f"--class-weight should look like spam=2,ham=1; found {text!r}") from None
