"""The commands for joint models: `score` and `sample`."""

import re
from collections.abc import Iterable
from typing import Any, cast

import click
import numpy as np

import loglin_core as ll
from loglin_core.cli import files, query
from loglin_core.cli.convert import open_model
from loglin_core.cli.inputs import batches, located, write
from loglin_core.cli.table_inputs import csv_text, states_of
from loglin_core.cli.tree_inputs import NESTED
from loglin_core.formats.conll_cells import conll_text
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.networks.binary_units import BinaryModel
from loglin_core.models.networks.network import Network
from loglin_core.support.lines import problem, sentence_lines, tokens_of
from loglin_core.support.text import escaped


def _sentence_model(model: Any, path: str) -> Any:
    if not isinstance(model, ll.NGram | ll.PCFG | JointTagger):
        raise ValueError(f"the {type(model).__name__} in {path} is no model of sentences")
    return model


@click.command()
@click.argument("model")
@click.argument("file", default="-")
@click.option("--encoding", default="utf-8-sig", show_default=True)
@click.option(
    "--unknown", is_flag=True, help="For an n-gram model: add the share of unknown words."
)
def score(model: str, file: str, encoding: str, unknown: bool) -> None:
    """Write the perplexity of each line of a text, counting its end as a word."""
    loaded, source = _sentence_model(open_model(model), model), files.source_of(file)
    if unknown and not isinstance(loaded, ll.NGram):
        raise ValueError("--unknown is for n-gram models")
    for batch in batches(sentence_lines(source, encoding), 5000):
        lines = ll.formats.Lines([text for _, text in batch])
        if isinstance(loaded, ll.NGram):
            values = loaded.perplexities(lines)
        else:
            for number, text in batch:
                if NESTED.match(text):
                    raise problem(source, number, "this is a tree; score takes a sentence a line")
            X = [tokens_of(text) for _, text in batch]
            with located(source, [[number] for number, _ in batch]), np.errstate(over="ignore"):
                values = np.exp(-loaded.log_probability(X) / [len(x) + 1 for x in X])
        columns = [values, loaded.unknown_shares(lines)] if unknown else [values]
        cells = [[f"{value:.4f}" for value in column.tolist()] for column in columns]
        write("".join("\t".join(row) + "\n" for row in zip(*cells, strict=True)))


@click.command()
@click.argument("model")
@click.option("-n", default=10, type=click.IntRange(0), show_default=True, help="How many.")
@click.option("--labels", is_flag=True, help="Write trees, or a word and its label a line.")
@click.option("--random-state", type=click.IntRange(0), help="A seed, for samples that repeat.")
@query.given
def sample(
    model: str, n: int, labels: bool, random_state: int | None, given: tuple[str, ...]
) -> None:
    """Write random sentences, one a line, or a network's rows as CSV."""
    loaded = open_model(model)
    if given and not isinstance(loaded, Network):
        raise ValueError("--given is for Markov and Bayesian networks")
    if isinstance(loaded, Network | BinaryModel):
        options: Any = (
            {"evidence": query.evidence_of(loaded, given)} if isinstance(loaded, Network) else {}
        )
        rows = cast(Any, loaded).sample(n, random_state=random_state, **options)
        write(csv_text(states_of(loaded), rows.tolist()))
        return
    drawn = _sentence_model(loaded, model).sample(n, random_state)
    if isinstance(loaded, ll.NGram):
        lines = map("".join if loaded.state_.characters else _sentence, drawn)
        write("".join(re.sub("[\r\n]", lambda end: escaped(end[0]), each) + "\n" for each in lines))
        return
    for words, label in zip(*drawn, strict=True):
        if not labels:
            write(_sentence(words) + "\n")
        elif isinstance(label, ll.Tree):
            write(f"{label}\n")
        else:
            write(conll_text([list(zip(words, label, strict=True))]))


def _sentence(words: Iterable[Any]) -> str:
    """Join words so that as many are read back."""
    return " ".join("_".join(tokens_of(str(word))) or "_" for word in words)
