"""`loglin query`: a network's marginals, given evidence."""

import json
from typing import Any

import click

from loglin_core.cli.convert import open_model
from loglin_core.cli.inputs import write
from loglin_core.cli.table_inputs import spelled
from loglin_core.formats import read_uai_evidence
from loglin_core.models.networks.network import Network
from loglin_core.support.text import escaped

given = click.option(
    "--given", "-g", multiple=True, metavar="VARIABLE=STATE", help="Evidence; may be repeated."
)


def evidence_of(network: Network, texts: tuple[str, ...]) -> dict[Any, Any]:
    """Read the --given flags."""
    evidence, states = dict[Any, Any](), network.states_
    for text in texts:
        # Names such as "age>=65" and states such as "<=50K" have the sign too.
        cuts = [(text[:k], "=", text[k + 1 :]) for k, sign in enumerate(text) if sign == "="]
        known = (cut for cut in cuts if spelled(cut[0].strip(), states) in states)
        name, equals, state = (part.strip() for part in next(known, text.partition("=")))
        if not equals or (variable := spelled(name, states)) in evidence:
            raise ValueError(f"give each variable once, as --given VARIABLE=STATE; found {text!r}")
        evidence[variable] = spelled(state, states.get(variable, ()))
    return evidence


@click.command()
@click.argument("model")
@click.argument("variables", nargs=-1)
@given
@click.option("--evidence", "evidence_file", help="A UAI evidence file.")
@click.option("--method", default="auto", show_default=True, help="auto, exact or gibbs.")
@click.option("--n-samples", type=int, help="For gibbs.")
@click.option("--random-state", default=0, type=click.IntRange(0), show_default=True)
@click.option("--best", is_flag=True, help="Write the likeliest state of all variables together.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON.")
def query(
    model: str,
    variables: tuple[str, ...],
    given: tuple[str, ...],
    evidence_file: str | None,
    best: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Write the distributions of a network's variables, by default of all."""
    network = open_model(model)
    if not isinstance(network, Network):
        raise ValueError(
            f"the {type(network).__name__} in {model} is no Markov or Bayesian network"
        )
    states = network.states_
    evidence = (read_uai_evidence(evidence_file) if evidence_file else {}) | evidence_of(
        network, given
    )
    wanted = [spelled(name, states) for name in variables] or list(states)
    if best:
        for name in wanted:
            network.state_.number(name)
        found = network.best(evidence)
        chosen = {str(name): found[name] for name in wanted}
        write(
            json.dumps(chosen, default=str) + "\n"
            if as_json
            else "".join(f"{escaped(k)}\t{escaped(v)}\n" for k, v in chosen.items())
        )
        return
    marginals = network.marginals(evidence, wanted, **options)
    shares = {
        str(k): dict(zip(map(str, states[k]), p.tolist(), strict=True))
        for k, p in marginals.items()
    }
    facts = {"method": marginals.method, "standard_error": marginals.standard_error} | vars(
        marginals
    )
    if as_json:
        write(json.dumps(facts | {"marginals": shares}) + "\n")
        return
    click.echo(
        ", ".join(
            f"{k.replace('_', ' ')}: {v if k == 'method' else f'{v:.4g}'}" for k, v in facts.items()
        ),
        err=True,
    )
    for name, own in shares.items():
        write("".join(f"{escaped(name)}\t{escaped(state)}\t{p:.6f}\n" for state, p in own.items()))
