"""`loglin train MODEL`: a command for each model, with its parameters as flags."""

import math
import re
import sys
from inspect import signature
from typing import Any

import click
from click.core import ParameterSource

import loglin_core as ll
from loglin_core.cli import parameters
from loglin_core.cli.convert import check_output, read_grammar
from loglin_core.cli.data_files import Examples, Options, located
from loglin_core.cli.file_formats import AnyFile, formats_of, open_data, reading_flags
from loglin_core.models.chains.series_hmm import SeriesHMM
from loglin_core.models.chains.span_extractor import default_tagger
from loglin_core.models.tuning import METRICS, is_auto
from loglin_core.support.estimator import parameter_defaults
from loglin_core.support.lines import source_name

MODELS: dict[str, Any] = {
    name.lower(): kind
    for name in ll.__all__
    if isinstance(kind := getattr(ll, name), type) and formats_of(kind)
}
_ON_CLUSTERS = (
    *(ll.CRF, ll.MEMM, ll.MaxEnt, ll.LogisticRegression, ll.HMM, ll.FeatureHMM),
    ll.NGram,
    *(ll.NaiveBayes, ll.PCFG, ll.Aligner, ll.BayesianNetwork, ll.GaussianHMM, ll.PoissonHMM),
)
_SAVE = "Save the best model so far to the output this often. Ctrl-C always does."
_METRIC = "What --validation and --l2 auto are scored by.  [default: accuracy]"
_RESUME = "Go on from a saved model, with its parameters unless flags set others."
_SCHEDULER = "Train on this Dask scheduler's workers, which must be able to read the file."


class _ModelCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(MODELS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = re.sub("[-_]", "", cmd_name.lower())
        if name == "jointmaxent":
            ctx.fail("a JointMaxEnt needs a feature function, so train it from Python")
        if name not in MODELS:
            ctx.fail(f"there is no model {cmd_name!r}; use {', '.join(sorted(MODELS))}")
        return _command(name)


@click.group(cls=_ModelCommands, subcommand_metavar="MODEL FILE -o OUTPUT [FLAGS]")
def train() -> None:
    """Train a model, and save it."""


def _command(name: str) -> click.Command:
    kind = MODELS[name]

    @click.command(name, help=(kind.__doc__ or "").splitlines()[0])
    @click.argument("file")
    @click.option("-o", "--output", required=True, help="Where to save the model.")
    @click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
    @reading_flags(kind)
    def command(file: str, output: str, quiet: bool, **options: object) -> None:
        _train(kind, file, output, quiet, options)

    flags, defaults = command.params, parameter_defaults(kind)
    fit_arguments = signature(kind.fit).parameters
    if "validation" in fit_arguments:
        flags.append(click.Option(["--validation"], help="A file to score after each iteration."))
    if "metric" in fit_arguments:
        flags.append(click.Option(["--metric"], type=click.Choice(METRICS), help=_METRIC))
    if "warm_start" in defaults:
        flags.append(click.Option(["--checkpoint"], type=float, metavar="SECONDS", help=_SAVE))
        flags.append(click.Option(["--resume"], metavar="MODEL", help=_RESUME))
    if issubclass(kind, _ON_CLUSTERS):
        flags.append(click.Option(["--scheduler"], metavar="ADDRESS", help=_SCHEDULER))
    if kind is ll.PCFG:
        flags.append(click.Option(["--grammar"], help="Start EM from a file in NLTK's notation."))
    flags += parameters.flags_of(kind)
    return command


def _train(kind: type, file: str, output: str, quiet: bool, options: Options) -> None:
    """Read the file, fit and save. Each step takes its flags out of `options`."""
    others = map(options.get, ("target", "validation", "templates", "clusters", "grammar"))
    for path in (file, *filter(None, others)):
        check_output(output, path)
    resume, address, validation, seconds = (
        options.pop(name, None) for name in ("resume", "scheduler", "validation", "checkpoint")
    )
    metric = options.pop("metric", None)
    resumed = None if resume is None else ll.load(resume)
    if resumed is not None and type(resumed) is not kind:
        raise ValueError(f"{resume} holds a {type(resumed).__name__}, not a {kind.__name__}")
    data = open_data(kind, file, options, getattr(resumed, "reader_settings", None))
    parameters.parse_features(kind, data, options)

    if address:
        from loglin_core.cli import remote

        client = click.get_current_context().with_resource(remote.connect(address))
        partitions, examples = remote.read(client, data)
        arguments: tuple[object, ...] = (partitions,)
    else:
        examples = data.stream() if options.get("memory") else data.read()
        arguments = examples.X, examples.y
    model = _model(kind, data, examples, options, resumed)
    if "verbose" in parameter_defaults(kind):
        model.set_params(verbose=not quiet and sys.stderr.isatty())
    if kind is ll.SpanExtractor:
        model.tagger.set_params(verbose=not quiet and sys.stderr.isatty())

    keywords = examples.weight_argument
    if validation is not None:
        keywords["validation"] = data.another(validation).read()[:2]
    if metric is not None:
        keywords["metric"] = metric
    checkpoint = ll.Checkpoint(output, math.inf if seconds is None else seconds)
    checkpoint.reader_settings = data.settings.to_record()
    if "callback" in signature(model.fit).parameters:
        keywords["callback"] = checkpoint
    try:
        with located(data.source, examples.lines):
            model.fit(*arguments, **keywords)
    except KeyboardInterrupt:
        saved = f"saved the best model so far to {output}; go on with --resume"
        outcome = saved if checkpoint.saved else "no model was saved"
        click.echo(f"loglin: interrupted; {outcome}", err=True)
        raise
    model.reader_settings = data.settings.to_record()
    if not quiet:
        size = f"{_counted(len(examples.lines), 'example')} of " if examples.lines else ""
        if isinstance(model, SeriesHMM) and examples.lines:
            rows = _counted(sum(map(len, examples.lines)), "row")
            size = f"{rows} in {_counted(len(examples.lines), 'sequence')} of "
        steps = f" after {_counted(model.n_iter_, 'iteration')}" if model.n_iter_ else ""
        outcome = f"objective {model.objective_:.2f}{steps} ({model.solver_})"
        outcome += f", with l2={model.l2_:g}" if is_auto(model) else ""
        click.echo(f"trained on {size}{source_name(data.source)}: {outcome}", err=True)
    model.save(output)


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def _model(kind: type, data: AnyFile, examples: Examples, options: Options, resumed: Any) -> Any:
    """Return the model to fit: a new one, a grammar from a file, or one that is resumed."""
    parameters.parse_structure(examples, options)
    grammar = options.pop("grammar", None)
    if resumed is not None:
        origin = click.get_current_context().get_parameter_source
        typed = {k: v for k, v in options.items() if origin(k) is ParameterSource.COMMANDLINE}
        if kind is ll.SpanExtractor:  # most of whose flags are its tagger's
            given, tagger = options["tagger"].get_params(), resumed.tagger or default_tagger()
            shared = given.keys() & tagger.get_params().keys()
            changed = {k: given[k] for k in shared if origin(k) is ParameterSource.COMMANDLINE}
            typed["tagger"] = tagger.set_params(**changed)
        return resumed.set_params(**typed, warm_start=True)
    if grammar is not None:
        names = ("max_iter", "tol", "n_init", "n_threads", "random_state")
        return read_grammar(grammar, data.encoding).set_params(**{k: options[k] for k in names})
    return kind(**options)
