"""`loglin sample` and `query`: inference with joint models."""

import json
import re
from collections.abc import Iterable

import click
import numpy as np

import loglin_core as ll
from loglin_core.cli.convert import open_model
from loglin_core.cli.data_files import write
from loglin_core.cli.file_formats import json_flag
from loglin_core.cli.network_files import States, csv_lines, name_in, states_of
from loglin_core.formats.conll_cells import conll_text
from loglin_core.models.networks.binary_units import BinaryModel
from loglin_core.models.networks.network import NamedGraph, Network
from loglin_core.support.lines import tokens_of
from loglin_core.support.text import escaped
from loglin_core.support.types import Label

SentenceModel = ll.NGram | ll.PCFG | ll.HMM | ll.FeatureHMM
_Named = Network[NamedGraph] | ll.BayesianNetwork
_given_flag = click.option(
    "--given", "-g", multiple=True, metavar="VARIABLE=STATE", help="Evidence; may be repeated."
)
_likelihood_flag = click.option(
    "--likelihood",
    "likelihoods",
    multiple=True,
    metavar="VARIABLE=P,P,...",
    help="Soft evidence, with a number for each state; may be repeated.",
)
_do_flag = click.option(
    "--do", multiple=True, metavar="VARIABLE=STATE", help="An intervention; may be repeated."
)


@click.command()
@click.argument("model")
@click.option("-n", default=10, type=click.IntRange(0), show_default=True, help="How many.")
@click.option("--labels", is_flag=True, help="Write trees, or a word and its label a line.")
@click.option("--random-state", type=click.IntRange(0), help="A seed, for samples that repeat.")
@_given_flag
@_likelihood_flag
@_do_flag
def sample(
    model: str,
    n: int,
    labels: bool,
    random_state: int | None,
    given: tuple[str, ...],
    likelihoods: tuple[str, ...],
    do: tuple[str, ...],
) -> None:
    """Write random sentences, one a line, or a network's rows as CSV."""
    loaded = _intervened(open_model(model), do)
    if (given or likelihoods) and not isinstance(loaded, Network):
        flag = "--given" if given else "--likelihood"
        raise ValueError(f"{flag} is for Markov and Bayesian networks")
    if isinstance(loaded, Network | BinaryModel):
        if isinstance(loaded, Network):
            evidence, soft = _evidence(loaded, given), _likelihoods(loaded, likelihoods)
            rows: np.ndarray = loaded.sample(n, evidence, random_state, soft)
        else:
            rows = loaded.sample(n, random_state)
        write("".join(csv_lines(states_of(loaded), rows.tolist())))
    elif isinstance(loaded := _sentence_model(loaded, model), ll.NGram):
        join = "".join if loaded.state_.characters else _joined
        for line in map(join, loaded.sample(n, random_state)):
            write(re.sub("[\r\n]", lambda end: escaped(end[0]), line) + "\n")
    else:
        for words, hidden in zip(*loaded.sample(n, random_state), strict=True):
            if not labels:
                write(_joined(words) + "\n")
            elif isinstance(hidden, ll.Tree):
                write(f"{hidden}\n")
            else:
                write(conll_text([zip(words, hidden, strict=True)]))


@click.command()
@click.argument("model")
@click.argument("variables", nargs=-1)
@_given_flag
@_likelihood_flag
@_do_flag
@click.option("--evidence", "evidence_file", help="A UAI evidence file.")
@click.option("--method", default="auto", show_default=True, help="auto, exact or gibbs.")
@click.option("--n-samples", type=int, help="For gibbs.")
@click.option("--random-state", default=0, type=click.IntRange(0), show_default=True)
@click.option("--best", is_flag=True, help="Write the likeliest state of all variables together.")
@json_flag
def query(
    model: str,
    variables: tuple[str, ...],
    given: tuple[str, ...],
    likelihoods: tuple[str, ...],
    do: tuple[str, ...],
    evidence_file: str | None,
    method: str,
    n_samples: int | None,
    random_state: int,
    best: bool,
    as_json: bool,
) -> None:
    """Write the marginals of a network's variables, or of some."""
    if not isinstance(network := _intervened(open_model(model), do), Network):
        kind = type(network).__name__
        raise ValueError(f"the {kind} in {model} is no Markov or Bayesian network")
    from_file = ll.formats.read_uai_evidence(evidence_file) if evidence_file else {}
    states, evidence = network.states_, from_file | _evidence(network, given)
    wanted = [name_in(name, states) for name in variables] or list(states)
    soft = _likelihoods(network, likelihoods)
    if best:
        for name in wanted:
            network.state_.number(name)  # which refuses an unknown one
        likeliest = network.best(evidence, soft)
        chosen = {str(name): likeliest[name] for name in wanted}
        lines = (f"{escaped(name)}\t{escaped(state)}\n" for name, state in chosen.items())
        write(json.dumps(chosen, default=str) + "\n" if as_json else "".join(lines))
        return
    found = network.marginals(evidence, wanted, method, n_samples, random_state, likelihoods=soft)
    facts = {"method": found.method, "standard_error": found.standard_error} | vars(found)
    marginals = {
        str(name): dict(zip(map(str, states[name]), probabilities.tolist(), strict=True))
        for name, probabilities in found.items()
    }
    if as_json:
        write(json.dumps(facts | {"marginals": marginals}) + "\n")
        return
    figures = (f"{k.replace('_', ' ')}: {v:.4g}" for k, v in facts.items() if k != "method")
    click.echo(", ".join([f"method: {found.method}", *figures]), err=True)
    for variable, marginal in marginals.items():
        for state, probability in marginal.items():
            write(f"{escaped(variable)}\t{escaped(state)}\t{probability:.6f}\n")


def _sentence_model(model: object, path: str) -> SentenceModel:
    if not isinstance(model, SentenceModel):
        hint = "; call its sample method from Python" if hasattr(model, "sample") else ""
        raise ValueError(
            f"{path} holds a {type(model).__name__}, but sample takes a model of sentences or a "
            f"network{hint}"
        )
    return model


def _joined(words: Iterable[object]) -> str:
    """Join words so that as many are read back."""
    return " ".join("_".join(tokens_of(str(word))) or "_" for word in words)


def _intervened(model: object, flags: tuple[str, ...]) -> object:
    """Apply the --do flags."""
    if not flags:
        return model
    if not isinstance(model, ll.BayesianNetwork):
        raise ValueError("--do is for Bayesian networks")
    return model.intervene(_evidence(model, flags, "--do"))


def _evidence(network: _Named, flags: Iterable[str], flag: str = "--given") -> dict[Label, Label]:
    """Parse flags that set variables to states."""
    states = network.states_
    texts = _by_variable(states, flags, f"{flag} VARIABLE=STATE")
    return {variable: name_in(text, states.get(variable, ())) for variable, text in texts.items()}


def _likelihoods(network: _Named, flags: Iterable[str]) -> dict[Label, list[float]]:
    """Parse the --likelihood flags."""
    texts = _by_variable(network.states_, flags, usage := "--likelihood VARIABLE=0.2,0.8")
    try:
        return {variable: list(map(float, text.split(","))) for variable, text in texts.items()}
    except ValueError as error:
        raise ValueError(f"give a number for each state, as in {usage}; {error}") from None


def _by_variable(states: States, flags: Iterable[str], usage: str) -> dict[Label, str]:
    """Split each flag into a variable and the text after its equals sign."""
    texts = dict[Label, str]()
    for text in flags:
        # A name such as "age>=65" and a state such as "<=50K" hold the sign too.
        cuts = [(text[:k], text[k + 1 :]) for k, sign in enumerate(text) if sign == "="]
        pairs = [(name_in(name.strip(), states), state.strip()) for name, state in cuts]
        pairs.sort(key=lambda pair: pair[0] not in states)
        if not pairs or pairs[0][0] in texts:
            raise ValueError(f"name each variable once, as {usage}; found {text!r}")
        texts[pairs[0][0]] = pairs[0][1]
    return texts
