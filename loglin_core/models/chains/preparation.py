"""From a tagger's training data to the weights that it has, and the problems that train them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import LabelSequences, joined_labels, sorted_labels
from loglin_core.features.rich import WordCounts, rich_templates
from loglin_core.features.stream import Stream
from loglin_core.features.templates import TemplateEncoder, Templates, as_templates
from loglin_core.models.blocks import Block
from loglin_core.models.chains.constraints import Constraints, constraint_block
from loglin_core.models.chains.examples import Examples
from loglin_core.models.chains.span_coding import SpanCoding
from loglin_core.models.chains.weights import (
    CONTEXT_BLOCKS,
    MOST_SECOND_ORDER_LABELS,
    ChainWeights,
)
from loglin_core.models.chains.word_clusters import WordClusters
from loglin_core.models.linear import MOST_EDGE_LABELS
from loglin_core.sharding.shards import Part, Shards, add
from loglin_core.structures.chain_batch import MOST_LABELS
from loglin_core.structures.second_order import all_trigrams
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats
from loglin_core.support.arrow import arrow_column
from loglin_core.support.columns import as_collection
from loglin_core.support.normalization import Form

PAIRS = ("observed", "all")
MOST_WITH_ALL_TRIGRAMS = 24  # labels or first parts. With more, only observed triples get weights


class Parameters(Protocol):
    """The parameters of a tagger that decide which weights it has."""

    templates: Templates | str | None
    clusters: WordClusters | dict[int, dict[str, int]] | None
    order: int
    label_parts: str | None
    span_scheme: str | None
    pairs: str
    transition_pairs: str
    boundaries: bool
    min_count: int
    constraints: Constraints


def new_encoder(
    model: Parameters, parts: Shards[Part], earlier: ChainWeights | None, form: Form, is_batch: bool
) -> tuple[Encoder | None, Shards[Part]]:
    """Return the encoder that is to grow, or None if only the data can tell; and the data.

    The word lists of "rich" come from the data, but a later batch of `partial_fit` keeps them.
    """
    is_rich = isinstance(model.templates, str) and model.templates == "rich"
    if model.templates is None:
        if model.clusters is not None:
            raise ValueError("clusters need raw tokens; set templates, such as templates='rich'")
        return None if earlier is None else earlier.encoder.copy(), parts
    if earlier and not isinstance(earlier.encoder, TemplateEncoder):
        raise ValueError("a model fitted without templates cannot go on with them")
    if is_rich and is_batch and earlier:
        return earlier.encoder.copy(), parts
    if is_rich:
        parts = parts.map(_listed)
        templates = rich_templates(parts.sum(_count_words, form))
    else:
        templates = as_templates(model.templates)
    if (given := model.clusters) is not None:
        if not isinstance(given, WordClusters | dict):
            raise TypeError(
                f"clusters must be a fitted WordClusters or its clusters_, found {given!r:.60}"
            )
        templates = templates.with_clusters(given if isinstance(given, dict) else given.clusters_)
    if earlier is None:
        return TemplateEncoder(templates), parts
    assert isinstance(earlier.encoder, TemplateEncoder)
    return earlier.encoder.with_templates(templates), parts


def _listed(part: Part) -> Part:
    if isinstance(part.X, Stream):
        return part
    if (column := arrow_column(part.X)) is not None and column.is_nested:
        X = [x or [] for x in column]
    else:
        X = [list(x) if isinstance(x, Iterator) else x for x in as_collection(part.X, "sequences")]
    return Part(X, LabelSequences(part.y), part.sample_weight)


def _count_words(part: Part, form: Form) -> WordCounts:
    if isinstance(part.X, Stream):
        pieces = (Part(X, LabelSequences(y)) for X, y in part.X.preview())
        return reduce(add, (_count_words(piece, form) for piece in pieces))
    return WordCounts.of(cast("list[object]", part.X), cast("LabelSequences", part.y), form)


def new_state(
    model: Parameters, encoder: Encoder, examples: Shards[Examples], earlier: ChainWeights | None
) -> tuple[ChainWeights, Shards[Examples]]:
    """Choose the labels and the features. Also return the examples, in the chain's own labels."""
    _check_continuation(model, earlier)
    if not (named := examples.sum(Examples.named_labels)):
        raise unlabelled(type(model).__name__)
    labels: list[Any] = sorted_labels(joined_labels(earlier.user_labels if earlier else [], named))
    checks.count(len(labels), "the number of labels", 1, MOST_LABELS)
    spans = None
    constraints: Floats | None
    if model.span_scheme is not None:
        checks.choice(str(model.span_scheme).lower(), "span_scheme", ["iobes"])
        places = examples.sum(Examples.count_places, labels)
        spans = SpanCoding.learn(labels, places, None if earlier is None else earlier.spans)
        examples, labels = examples.map(Examples.recoded, spans), sorted_labels(spans.outer)
        constraints = spans.constraints(labels, constraint_block(model.constraints, spans.labels))
    else:
        constraints = constraint_block(model.constraints, labels)
    state = ChainWeights(
        encoder,
        labels,
        {},
        np.zeros(0),
        constraints=constraints,
        separator=model.label_parts,
        spans=spans,
    )
    choice = _Choice(
        examples,
        checks.choice(model.pairs, "pairs", PAIRS),
        checks.choice(model.transition_pairs, "transition_pairs", PAIRS),
        checks.flag(model.boundaries, "boundaries"),
        checks.count(model.min_count, "min_count"),
    )
    indexes = choice.first_order(state, has_edges=earlier is not None and "edges" in earlier.blocks)
    if checks.count(model.order, "order", 1, 2) == 2:
        state = choice.with_trigrams(state, earlier)
        assert state.contexts is not None
        shapes = zip(CONTEXT_BLOCKS, state.contexts.shapes(), strict=False)
        indexes |= {name: FeatureIndex(*shape) for name, shape in shapes}
    size = checks.cells(sum(index.size for index in indexes.values()), "the weights")
    blocks = {name: Block(index) for name, index in indexes.items()}
    return replace(state, blocks=blocks, weights=np.zeros(size)).continuing(earlier), examples


class _Choice(NamedTuple):
    """Chooses features by their counts."""

    examples: Shards[Examples]
    pairs: str
    transition_pairs: str
    boundaries: bool
    min_count: int

    def first_order(self, state: ChainWeights, has_edges: bool) -> dict[str, FeatureIndex]:
        """Return the indexes of the attributes, the transitions and any edges."""
        examples, pairs, _, _, least = self
        encoder, labels, n = state.encoder, state.labels, len(state.labels)
        transitions = np.ones((n + 2, n), bool)
        if self.transition_pairs == "observed":
            transitions[:-2] = examples.sum(Examples.count_transitions, labels) >= least
        transitions[-2:] = self.boundaries
        if isinstance(encoder, TemplateEncoder) and not encoder.templates.has_transitions:
            transitions[:] = False
        if state.constraints is not None:
            transitions &= state.constraints == 0

        size, (unigram, bigram) = len(encoder), _kinds(encoder)
        counts = examples.sum(Examples.count_pairs, labels, pairs, least, state.label_columns)
        indexes = {
            "attributes": FeatureIndex.choose(
                pairs, least, counts, size, len(state.column_names), unigram
            ),
            "transitions": FeatureIndex.of_table(transitions),
        }
        if bigram.any() or has_edges:
            checks.count(n, "the number of labels, with bigram attributes,", 1, MOST_EDGE_LABELS)
            counts = examples.sum(Examples.count_edges, labels, pairs, least)
            indexes["edges"] = FeatureIndex.choose(pairs, least, counts, size, n * n, bigram)
        return indexes

    def with_trigrams(self, state: ChainWeights, earlier: ChainWeights | None) -> ChainWeights:
        """Choose the triples of labels, and of first parts, that get a weight."""
        n, parts = len(state.labels), state.parts
        most = MOST_SECOND_ORDER_LABELS
        checks.count(
            max(n, len(parts.names) if parts else 0),
            "with order=2, the number of labels or parts",
            1,
            most,
        )
        symbols = {"trigrams": np.arange(n + 1, dtype=np.int32)} | (
            {"part_trigrams": parts.first_parts} if parts else {}
        )
        keys = {}
        for name, codes in symbols.items():
            if self.transition_pairs == "all" and codes[-1] <= MOST_WITH_ALL_TRIGRAMS:
                keys[name] = all_trigrams(int(codes[-1]) + 1, self.boundaries)
            else:
                counts = self.examples.sum(
                    Examples.count_trigrams, state.labels, codes, self.boundaries
                )
                keys[name] = counts.keys[counts.sums >= self.min_count]
            if earlier is not None:
                keys[name] = np.union1d(keys[name], state.trigrams_of(earlier, name))
        return replace(state, trigram_keys=keys)


def _check_continuation(model: Parameters, earlier: ChainWeights | None) -> None:
    if earlier is None:
        return
    if (model.label_parts, model.span_scheme is None) != (earlier.separator, earlier.spans is None):
        raise ValueError(
            "a fitted model cannot go on with another label_parts or span_scheme; fit a new one"
        )
    if model.order != 1 and any(block.forbidden for block in earlier.blocks.values()):
        raise ValueError(
            "a model that keeps a counted model's zero probabilities cannot go on with order=2"
        )


def _kinds(encoder: Encoder) -> tuple[Flags, Flags]:
    """Return for each attribute whether it scores labels, and whether pairs of labels."""
    if isinstance(encoder, TemplateEncoder) and any(p.bigram for p in encoder.templates.patterns):
        return encoder.kinds()
    return np.ones(len(encoder), bool), np.zeros(len(encoder), bool)


def unlabelled(model: str) -> ValueError:
    """Return the error for training data without labels."""
    return ValueError(
        f"{model} models p(y | x), so without a single label it has nothing to learn from; "
        "HMM and FeatureHMM can learn from unlabelled sequences"
    )
