"""A tagger's state from the models of CRFsuite, CRF++ and Wapiti, and to CRFsuite's.

Labels keep a file's order, so that ties fall as they do in the other program.
"""

import numpy as np

from loglin_core._native.features import StringTable
from loglin_core.features.encoder import NamedEncoder
from loglin_core.features.index import FeatureIndex
from loglin_core.features.items import ItemEncoder
from loglin_core.features.templates import TemplateEncoder
from loglin_core.formats.crfsuite_binary import Contents
from loglin_core.formats.text_models import TextModel
from loglin_core.models.chains.weights import ChainWeights
from loglin_core.models.linear import MOST_EDGE_LABELS, Linear
from loglin_core.structures.chain_batch import MOST_LABELS
from loglin_core.support import checks
from loglin_core.support.types import Label


def from_text_model(model: TextModel) -> Linear:
    """Return the state of a model of CRF++ or Wapiti."""
    labels, templates, names, states, transitions, edges, _ = model
    most = MOST_EDGE_LABELS if len(edges.keys) else MOST_LABELS
    n = checks.count(len(labels), "the number of labels", 1, most)
    indexes = {
        "attributes": FeatureIndex.of_keys(states.keys, len(names), n),
        "transitions": FeatureIndex.of_keys(transitions.keys, n + 2, n),
    }
    if len(edges.keys):
        indexes["edges"] = FeatureIndex.of_keys(edges.keys, len(names), n * n)
    encoder = TemplateEncoder.of_names(templates, names) if templates else ItemEncoder(names)
    weights = np.concatenate([states.sums, transitions.sums, edges.sums])
    return Linear.zeros(encoder, list(labels), **indexes).with_weights(weights).ready()


def from_crfsuite(contents: Contents) -> Linear:
    """Return the state of a CRFsuite model."""
    labels: list[Label] = list(contents.labels)
    n = checks.count(len(labels), "the number of labels", 1, MOST_LABELS)
    size, encoder = len(contents.attributes), ItemEncoder(contents.attributes)
    first, second = np.split(contents.keys, [np.searchsorted(contents.keys, size * n)])
    attributes = FeatureIndex.of_keys(first, size, n)
    transitions = FeatureIndex.of_keys(second - size * n, n + 2, n)
    state = Linear.zeros(encoder, labels, attributes=attributes, transitions=transitions)
    return state.with_weights(contents.weights)


def to_crfsuite(state: ChainWeights) -> Contents:
    """Return the weights that are not zero, or refuse a model that would then answer otherwise."""
    if state.trigram_keys or state.parts or state.spans:
        raise ValueError(
            "CRFsuite has no second order, label parts or recoded spans; "
            "train without order, label_parts and span_scheme"
        )
    for label in state.labels:
        if not isinstance(label, str):
            raise ValueError(
                f"CRFsuite's labels are strings, but the model has the label {label!r}; "
                "train on str(label)"
            )
    if "edges" in state.blocks and state.weights_of("edges").any():
        raise ValueError(
            "CRFsuite's transitions cannot depend on the input, but this model's do; "
            "train without bigram templates or `transitions`"
        )
    if any(block.forbidden for block in state.blocks.values()):
        raise ValueError(
            "CRFsuite cannot rule anything out, but this model keeps a counted model's zero "
            "probabilities; train a new CRF with boundaries=False"
        )
    if state.mask("transitions").any():
        raise ValueError(
            "CRFsuite cannot rule transitions out, but the model has constraints; "
            "train with constraints=None and boundaries=False"
        )
    index = state.blocks["attributes"].index.followed_by(state.blocks["transitions"].index)
    end = index.first(index.n_attributes - 2)
    if (weights := state.widened().weights)[end:].any():
        raise ValueError(
            "CRFsuite has no start or end weights, but the model has; train with boundaries=False, "
            "and mark the first and the last item with attributes if they matter"
        )
    encoder = state.encoder
    if isinstance(encoder, NamedEncoder):
        attributes = encoder.table
    elif isinstance(encoder, TemplateEncoder):
        attributes = encoder.names
    else:
        attributes = StringTable(str(encoder.name(k)) for k in range(len(encoder)))
    keys, weights = index.keys()[:end], weights[:end]
    return Contents(StringTable(map(str, state.labels)), attributes, keys, weights).without_zeros()
