# Converts sequences of labels or symbols to arrays of integer ids, and back.

import numpy as np

cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM, PyList_New, PyList_SET_ITEM
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from .engine cimport corpus_of
from . cimport records as c
from .glue cimport (
    Index,
    check_sequence,
    copy_to_array,
    ids_within,
    offsets_data,
    out_ids,
    out_offsets,
)
from .identity_cache cimport IdentityCache


cdef extern from "Python.h":
    bint PyGC_Disable()
    bint PyGC_Enable()


def encode_symbols(sequences, dict numbers, str noun, prepare=None):
    """Return (ids, starts). Symbols that `numbers` lacks are added to it; a set becomes frozen.

    `prepare` converts each sequence that is not a list.
    """
    cdef vector[int32_t] ids
    cdef vector[Index] starts
    cdef PyObject* found
    cdef IdentityCache cache
    cdef int32_t number
    cdef Index k
    if type(sequences) is list:  # reserving once avoids repeated page faults
        k = 0
        for sequence in <list>sequences:
            if type(sequence) is list:
                k += len(<list>sequence)
        ids.reserve(k)
    starts.push_back(0)
    for sequence in sequences:
        if prepare is not None and type(sequence) is not list:
            sequence = prepare(sequence)
        if type(sequence) is not list:
            check_sequence(sequence, starts.size() - 1, noun)
            sequence = sequence.tolist() if isinstance(sequence, np.ndarray) else list(sequence)
        k = 0
        with cython.critical_section(sequence):  # its items are borrowed references
            while k < len(<list>sequence):
                number = cache.find(PyList_GET_ITEM(sequence, k))
                k += 1
                if number >= 0:
                    ids.push_back(number)
                    continue
                symbol = (<list>sequence)[k - 1]
                if type(symbol) is set:
                    symbol = frozenset(symbol)
                try:
                    found = PyDict_GetItemWithError(numbers, symbol)
                except TypeError:
                    raise TypeError(
                        f"sequence {starts.size() - 1}, item {<Index>ids.size() - starts.back()}: "
                        f"a {noun} must be hashable, found {symbol!r:.60}"
                    ) from None
                if found:
                    ids.push_back(<object>found)
                    cache.insert(symbol, ids.back())
                else:
                    ids.push_back(len(numbers))
                    numbers[symbol] = len(numbers)
        starts.push_back(ids.size())
        PyErr_CheckSignals()
    return (
        copy_to_array(ids.data(), ids.size(), "int32"),
        copy_to_array(starts.data(), starts.size(), "int64"),
    )


def decode_symbols(ids, starts, list symbols):
    """Return a list of symbols for each sequence of ids."""
    cdef Index n = len(starts) - 1, i, k
    cdef const Index* bounds = offsets_data(starts, n, len(ids), 0)
    cdef const int32_t* numbers = ids_within(ids, len(ids), 0, len(symbols))
    result = []
    # These lists cannot be garbage, but allocating them would trigger many collections.
    cdef bint collecting = PyGC_Disable()
    try:
        for i in range(n):
            sequence = PyList_New(bounds[i + 1] - bounds[i])
            for k in range(bounds[i], bounds[i + 1]):
                symbol = symbols[numbers[k]]
                Py_INCREF(symbol)
                PyList_SET_ITEM(sequence, k - bounds[i], symbol)
            result.append(sequence)
    finally:
        if collecting:
            PyGC_Enable()
    return result


def count_pairs(corpus, Index n_attributes, list rows_by_label):
    """Return (offsets, labels, counts): in how many entries each attribute meets each label."""
    cdef c.Corpus x = corpus_of(corpus, n_attributes)
    cdef vector[int32_t] counts, touched, pair_attributes, pair_labels, pair_counts
    cdef const int32_t* rows
    cdef Index label, n, i, k
    cdef int32_t attribute
    counts.resize(n_attributes)
    offsets = np.zeros(n_attributes + 2, np.int64)
    cdef Index* ends = out_offsets(offsets, n_attributes + 2)
    for label in range(len(rows_by_label)):
        n = len(rows_by_label[label])
        rows = ids_within(rows_by_label[label], n, 0, x.n_rows)
        touched.clear()
        for i in range(n):
            for k in range(x.offsets[rows[i]], x.offsets[rows[i] + 1]):
                if counts[x.ids[k]] == 0:
                    touched.push_back(x.ids[k])
                counts[x.ids[k]] += 1
        for k in range(x.n_dense if n else 0):
            if counts[x.dense_ids[k]] == 0:
                touched.push_back(x.dense_ids[k])
            counts[x.dense_ids[k]] += n
        for attribute in touched:
            pair_attributes.push_back(attribute)
            pair_labels.push_back(label)
            pair_counts.push_back(counts[attribute])
            counts[attribute] = 0
            ends[attribute + 2] += 1
        PyErr_CheckSignals()
    np.cumsum(offsets, out=offsets)
    n = pair_labels.size()
    labels, totals = np.empty(n, np.int32), np.empty(n, np.int32)
    cdef int32_t* labels_out = out_ids(labels, n)
    cdef int32_t* totals_out = out_ids(totals, n)
    for i in range(n):
        k = ends[pair_attributes[i] + 1]
        ends[pair_attributes[i] + 1] += 1
        labels_out[k], totals_out[k] = pair_labels[i], pair_counts[i]
    return offsets[:n_attributes + 1], labels, totals
