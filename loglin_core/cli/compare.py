"""`loglin compare`: counted and discriminative models, trained on growing parts of one file."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

import loglin_core as ll
from loglin_core.cli.convert import check_output
from loglin_core.cli.data_files import Examples, Options, located, write
from loglin_core.cli.file_formats import AnyFile, family_for, json_flag, open_data, reading_flags
from loglin_core.cli.parameters import parse_features, whole_numbers
from loglin_core.cli.tagger_files import Crfsuite, can_score_spans
from loglin_core.cli.train import MODELS
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.choices.classifier import Classifier
from loglin_core.models.grammars.parser import Parser
from loglin_core.support import checks
from loglin_core.support.arrays import is_sparse
from loglin_core.support.errors import warn
from loglin_core.support.estimator import parameter_defaults
from loglin_core.support.lines import replacing
from loglin_core.support.types import Label

_RIVALS: dict[type, list[type]] = {
    Tagger: [ll.HMM, ll.MEMM, ll.CRF, ll.StructuredPerceptron],
    Classifier: [ll.NaiveBayes, ll.MaxEnt, ll.Perceptron],
    Parser: [ll.PCFG, ll.TreeCRF],
}
_N_SIZES, _GROWTH, _SMALLEST = 5, 3, 5
_Curves = dict[str, list[float]]  # each model's score at each size


@click.command()
@click.argument("file")
@click.option("--models", help="Names as for train, such as hmm,crf.  [default: by the file]")
@click.option("--sizes", help="Numbers of examples, such as 100,1000.  [default: up to five]")
@click.option("--test", help="A labelled file to score on.")
@click.option("--held-out", type=float, help="Or the share of FILE to score on.  [default: 0.2]")
@click.option("--random-state", default=0, show_default=True, help="Seeds the shuffle.")
@click.option("--templates", help="For taggers with features, as for train.  [default: words]")
@click.option("--ngrams", type=int, help="For --text.  [default: 1]")
@click.option("--l2", type=float, help="For the models that have it.  [default: 1.0]")
@click.option("--max-iter", type=int, help="For the models that have it.")
@click.option("--n-threads", type=int, help="For the models that have it.  [default: all cores]")
@json_flag
@click.option("--plot", help="Draw the learning curves to a file, such as curves.png.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@reading_flags(*_RIVALS)
def compare(
    file: str,
    models: str | None,
    sizes: str | None,
    test: str | None,
    held_out: float | None,
    random_state: int,
    as_json: bool,
    plot: str | None,
    quiet: bool,
    **options: object,
) -> None:
    """Score rival models, trained on growing parts of a file."""
    generator = checks.generator(random_state)
    if test is not None and held_out is not None:
        raise ValueError("--held-out and --test cannot both be given")
    if test == file == "-":
        raise ValueError("FILE and --test cannot both be -")
    if not 0 < (share := 0.2 if held_out is None else held_out) < 1:
        raise ValueError(f"--held-out must be a share between 0 and 1, found {share}")
    if plot is not None:
        _check_picture(plot, [file, test or file])
    kinds = _RIVALS[family_for(file, options)] if models is None else _named(models)
    family = next(family for family in _RIVALS if issubclass(kinds[0], family))
    data = test_data = open_data(family, file, options)
    if isinstance(data, Crfsuite) and models is None:
        kinds = [kind for kind in kinds if not issubclass(kind, JointTagger)]
    rivals = _rivals(kinds, data, {k: v for k, v in options.items() if v is not None})

    examples = _labelled(data)
    order = generator.permutation(len(examples.lines))
    if test is None:
        n_held_out = max(1, round(share * len(order)))
        scored, order = _subset(examples, order[:n_held_out]), order[n_held_out:]
    else:
        scored = _labelled(test_data := data.another(test))
    if family is Classifier:
        order = _with_two_classes_first(order, examples.y)
        if models is None and (_has_negative_values(examples) or _has_negative_values(scored)):
            warn("NaiveBayes is left out, since it takes no negative values", UserWarning)
            del rivals["NaiveBayes"]
    with located(data.source):
        steps = _sizes(sizes, len(order))
    measure = "bracket_f1" if family is Parser else "accuracy"
    if family is Tagger and can_score_spans(set().union(*examples.y, *scored.y)):
        measure = "span_f1"

    curves: _Curves = {name: [] for name in rivals}
    for size in steps:
        part = _subset(examples, order[:size])
        for name, model in rivals.items():
            with located(data.source, part.lines):
                model.fit(_inputs(model, part), part.y, **part.weight_argument)
            with located(test_data.source, scored.lines):
                curves[name].append(_score(model, test_data, scored, measure))
            if not quiet:
                click.echo(f"{name} on {size:,} examples: {curves[name][-1]:.4f}", err=True)
    title, n_scored = measure.replace("_f1", " F1"), len(scored.lines)
    results = {"measure": measure, "test_size": n_scored, "sizes": steps, "scores": curves}
    write(json.dumps(results) + "\n" if as_json else _table(title, n_scored, steps, curves))
    if plot is not None:
        _draw(plot, title, steps, curves)


def _named(text: str) -> list[type]:
    known = {name: kind for name, kind in MODELS.items() if issubclass(kind, tuple(_RIVALS))}
    names = [re.sub(r"[-_\s]", "", name.lower()) for name in text.split(",")]
    for name in names:
        if name not in known:
            raise ValueError(f"compare has no model {name!r}; use {', '.join(sorted(known))}")
    kinds = [known[name] for name in dict.fromkeys(names)]
    if not any(all(issubclass(kind, family) for kind in kinds) for family in _RIVALS):
        raise ValueError(f"--models must be all taggers, classifiers or grammars; found {text!r}")
    return kinds


def _rivals(kinds: list[type], data: AnyFile, options: Options) -> dict[str, Any]:
    """Make each model, with those of the flags that are its parameters."""
    for name in options.keys() - {"ngrams"}:
        if not any(name in parameter_defaults(kind) for kind in kinds):
            listed = ", ".join(kind.__name__ for kind in kinds)
            raise ValueError(f"--{name.replace('_', '-')} does not apply to {listed}")
    models = {}
    for kind in kinds:
        kept = {k: v for k, v in options.items() if k in ("ngrams", *parameter_defaults(kind))}
        parse_features(kind, data, kept)
        models[kind.__name__] = kind(**kept)
    return models


def _labelled(data: AnyFile) -> Examples:
    if (examples := data.read()).y is None:
        raise data.error("there are no labels or trees to learn or score")
    return examples


def _subset(examples: Examples, chosen: np.ndarray) -> Examples:
    X, y, lines, weights = examples
    return Examples(
        X[chosen] if is_sparse(X) else [X[k] for k in chosen],
        [y[k] for k in chosen],
        [lines[k] for k in chosen],
        weights and [weights[k] for k in chosen],
    )


def _with_two_classes_first(order: np.ndarray, y: Sequence[Label]) -> np.ndarray:
    """Move the first examples of two classes to the front, so that any size can be fitted."""
    firsts: dict[Label, int] = {}
    for position, k in enumerate(order):
        if y[k] is not None and len(firsts) < 2:
            firsts.setdefault(y[k], position)
    positions = list(firsts.values())
    return np.append(order[positions], np.delete(order, positions))


def _has_negative_values(examples: Examples) -> bool:
    if is_sparse(X := examples.X):
        return bool((X.data < 0).any())
    values = (value for row in X if isinstance(row, dict) for value in row.values())
    return any(isinstance(value, int | float) and value < 0 for value in values)


def _sizes(text: str | None, n: int) -> list[int]:
    if n < 2:
        raise ValueError(
            f"comparing needs at least 2 examples to train on, found {n}; "
            "if the file is not read as it should be, set --format"
        )
    if text is None:
        smaller = (round(n / _GROWTH**k) for k in range(_N_SIZES - 1, 0, -1))
        return [*(size for size in smaller if size >= _SMALLEST), n]
    sizes = sorted(set(whole_numbers(text, "--sizes")))
    if not sizes or sizes[0] < 1 or sizes[-1] > n:
        raise ValueError(f"--sizes must be from 1 to {n}, the examples to train on; found {text!r}")
    return sizes


def _inputs(model: object, examples: Examples) -> list[object]:
    """Return X, of whose tokens an HMM reads the first column alone."""
    X = examples.X
    return [[token[0] for token in x] for x in X] if isinstance(model, JointTagger) else X


def _score(model: Any, data: AnyFile, examples: Examples, measure: str) -> float:
    X, y = _inputs(model, examples), examples.y
    if measure == "span_f1":
        return ll.metrics.span_f1(y, model.predict(X))
    if isinstance(model, Classifier) and not set(y) <= {*model.classes_, None}:
        accuracy = data.scores(model, examples)["accuracy"]  # which knows that 1.0 is 1
        assert isinstance(accuracy, float)
        return accuracy
    return float(model.score(X, y))


def _table(title: str, n_scored: int, sizes: list[int], curves: _Curves) -> str:
    columns = [["examples", *(f"{size:,}" for size in sizes)]]
    columns += [[name, *(f"{score:.4f}" for score in curve)] for name, curve in curves.items()]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    rows = ("  ".join(row) for row in zip(*padded, strict=True))
    return "\n".join([f"{title} on {n_scored:,} held-out examples", *rows, ""])


def _check_picture(path: str, inputs: list[str]) -> None:
    from loglin_core.integrations.plot_axes import Figure

    for file in inputs:
        check_output(path, file)
    if os.path.splitext(path)[1][1:].lower() not in Figure().canvas.get_supported_filetypes():
        raise ValueError(f"--plot must end in a picture format, such as .png; found {path!r}")


def _draw(path: str, title: str, sizes: list[int], curves: _Curves) -> None:
    from loglin_core.integrations.plot import learning_curves
    from loglin_core.integrations.plot_axes import Figure

    figure = Figure((6.4, 4.2), layout="constrained")  # without pyplot, no display is needed
    learning_curves(sizes, curves, figure.subplots(), measure=title)
    with replacing(path) as file:
        figure.savefig(file, format=os.path.splitext(path)[1][1:].lower(), dpi=150)
