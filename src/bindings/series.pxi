# Checks the records of src/series_records.hpp, and calls their kernels.

import numpy as np

from libc.string cimport memset

from . cimport records as c
from .glue cimport Index, offsets_data, out_reals, reals, threads_of


cdef const double* required_reals(values, Index size) except? NULL:
    if values is None:
        raise TypeError("an array is missing")
    return reals(values, size)


cdef c.EmissionTables emission_tables_of(tables) except *:
    cdef c.EmissionTables result
    result.family = <c.EmissionFamily><int>("diagonal", "full", "poisson").index(tables.family)
    result.n_states, result.n_mixtures, result.width = tables.means.shape
    cdef Index n = result.n_states * result.n_mixtures, size = n * result.width
    if size == 0:
        raise ValueError("emissions need a state, a component and a column")
    result.log_weights = required_reals(tables.log_weights, n)
    result.offsets = required_reals(tables.offsets, size)
    result.means = required_reals(tables.means, size)
    size *= result.width if tables.family == "full" else 1
    result.factors = required_reals(tables.factors, size)
    return result


cdef c.Series series_of(series, Index width) except *:
    cdef c.Series result
    cdef Index n_rows = len(series.values)
    memset(&result, 0, sizeof(result))
    result.n_sequences = len(series.starts) - 1
    result.starts = offsets_data(series.starts, result.n_sequences, n_rows, 0)
    result.values = required_reals(series.values, n_rows * width)
    result.has_missing = series.has_missing
    return result


def score_series(tables, series, int n_threads):
    cdef c.EmissionTables native = emission_tables_of(tables)
    cdef c.Series rows = series_of(series, native.width)
    scores = np.empty((len(series.values), native.n_states))
    cdef double* out = out_reals(scores, scores.size)
    with nogil:
        _engine.score_series(native, rows, out, threads_of(n_threads))
    return scores


def count_series(tables, series, labels, weights, transitions, Index margin, int n_threads):
    """Return (log-likelihood, transition counts, moments), or None if the margin is too short."""
    cdef c.EmissionTables native = emission_tables_of(tables)
    cdef c.Series rows = series_of(series, native.width)
    cdef Index n = native.n_states, width = native.width
    if margin < 1:
        raise ValueError("the margin must be at least 1")
    rows.labels = label_sets_of(labels, len(series.values), n)
    rows.weights = required_reals(weights, rows.n_sequences)
    cdef const double* block = required_reals(transitions, (n + 2) * n)
    size = 1 + width * (width + 2 if tables.family == "full" else 3)
    counts, moments = np.zeros((n + 1, n)), np.zeros((n, native.n_mixtures, size))
    cdef double log_likelihood = 0
    cdef c.SeriesCounts out = c.SeriesCounts(
        &log_likelihood, out_reals(counts, counts.size), out_reals(moments, moments.size)
    )
    cdef bint is_exact
    with nogil:
        is_exact = _engine.count_series(native, rows, block, margin, out, threads_of(n_threads))
    return (log_likelihood, counts, moments) if is_exact else None


def filter_chains(scores, starts not None, transitions, log_belief, int n_threads):
    """Return the probabilities, and each chain's last log belief and log weight."""
    cdef c.FilterTask task
    cdef Index n_rows = scores.shape[0], n = scores.shape[1]
    if n < 1:
        raise ValueError("a chain needs at least one label")
    task.n_sequences, task.n_labels = len(starts) - 1, n
    task.starts = offsets_data(starts, task.n_sequences, n_rows, 0)
    task.scores = reals(scores, n_rows * n)
    task.transitions = required_reals(transitions, (n + 2) * n)
    task.log_belief = reals(log_belief, n)
    probabilities, log_z = np.empty((n_rows, n)), np.zeros(task.n_sequences)
    beliefs = np.zeros((task.n_sequences, n))
    task.probabilities = out_reals(probabilities, n_rows * n)
    task.last_beliefs = out_reals(beliefs, beliefs.size)
    task.log_z = out_reals(log_z, task.n_sequences)
    with nogil:
        _engine.filter_chains(task, threads_of(n_threads))
    return probabilities, beliefs, log_z
