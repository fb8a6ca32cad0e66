# Checks the records of second-order chains, and calls the pruning of their labels.

import numpy as np

from libc.string cimport memset

from . cimport records as c
from .glue cimport Index, copy_to_array, ids_within, reals, threads_of


cdef c.LabelContexts label_contexts_of(contexts, Index n_labels) except *:
    cdef c.LabelContexts result
    cdef Index n = n_labels + 1
    memset(&result, 0, sizeof(result))
    result.trigrams = listed_index_of(contexts.trigrams, n * n, n)
    if contexts.parts is not None:
        result.parts = listed_index_of(contexts.parts, n_labels, contexts.parts.n_labels)
        n = contexts.part_trigrams.n_labels
        result.part_trigrams = listed_index_of(contexts.part_trigrams, n * n, n)
        result.first_parts = ids_within(contexts.first_parts, n_labels + 1, 0, n)
    return result


cdef c.Pruner pruner_of(pruner, transitions) except *:
    cdef Scorer scorer = <Scorer?>pruner.scorer
    if scorer.n_labels != transitions.shape[1] or pruner.most < 1:
        raise ValueError("the pruner does not match the labels")
    intercepts, has_constraints = pruner.intercepts, np.isinf(transitions).any()
    return c.Pruner(
        scorer.scorer, reals(intercepts, scorer.n_labels), pruner.beam, pruner.most, has_constraints
    )


cdef c.SecondOrderModel second_order_model_of(second_order, transitions) except *:
    cdef c.SecondOrderModel model
    cdef Index n = transitions.shape[1], b
    memset(&model, 0, sizeof(model))
    model.contexts = label_contexts_of(second_order.contexts, n)
    model.weights[0] = reals(transitions, (n + 2) * n)
    for b, (n_rows, n_columns) in enumerate(second_order.contexts.shapes()[:3]):
        model.weights[b + 1] = reals(second_order.weights[b], n_rows * n_columns)
    if second_order.pruner is not None:
        model.pruner = pruner_of(second_order.pruner, transitions)
    return model


def select_candidates(batch, pruner, given):
    """Return (offsets, labels, scores) for the rows of a batch whose scorer is the pruner's."""
    if batch.scorer is not pruner.scorer:
        raise ValueError("the pruner does not match the chains")
    cdef c.LinearChains chains = chains_of(batch)
    cdef c.Pruner native = pruner_of(pruner, batch.transitions)
    cdef const double* block = reals(batch.transitions, (chains.n_labels + 2) * chains.n_labels)
    cdef c.LabelSets known = label_sets_of(given, batch.starts[-1], chains.n_labels)
    cdef c.CandidateLists out
    cdef int n_threads = batch.n_threads
    with nogil:
        _engine.select_candidates(chains, native, block, known, out, threads_of(n_threads))
    return (
        copy_to_array(out.offsets.data(), out.offsets.size(), "int64"),
        copy_to_array(out.labels.data(), out.labels.size(), "int32"),
        copy_to_array(out.scores.data(), out.scores.size(), "float64"),
    )
