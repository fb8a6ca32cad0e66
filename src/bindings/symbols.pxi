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
    Threads,
    check_sequence,
    copy_to_array,
    ids_within,
    offsets_data,
    out_ids,
    out_offsets,
    raise_in_python,
    threads_of,
)
from .id_cache cimport IdCache


cdef extern from "Python.h":
    bint PyGC_Disable()
    bint PyGC_Enable()


cdef extern from "features/pair_counter.hpp" namespace "loglin" nogil:
    cdef cppclass PairCounter:
        PairCounter(const c.Corpus&, Index, Threads) except +raise_in_python
        void add_label(const int32_t*, Index) except +raise_in_python
        void count(Index*) except +raise_in_python
        void write(const Index*, int32_t*, int32_t*) except +raise_in_python


def encode_symbols(sequences, dict numbers, str noun, prepare=None):
    """Return (ids, starts). Symbols that `numbers` lacks are added to it; a set becomes frozen.

    `prepare` converts each sequence that is not a list.
    """
    cdef vector[int32_t] ids
    cdef vector[Index] starts
    cdef PyObject* found
    cdef IdCache cache
    cdef int32_t number
    cdef Index k
    if type(sequences) is ArrowColumn and sequences.is_nested and not sequences.names:
        codes, bounds, distinct = sequences.factorize()
        distinct += [None] * int(codes.min(initial=0) < 0)
        found_ids = [numbers.setdefault(symbol, len(numbers)) for symbol in distinct]
        return np.array(found_ids, np.int32)[codes], bounds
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


cdef list named(const int32_t* ids, Index n, list symbols):
    cdef list sequence = PyList_New(n)
    cdef Index k
    for k in range(n):
        symbol = symbols[ids[k]]
        Py_INCREF(symbol)
        PyList_SET_ITEM(sequence, k, symbol)
    return sequence


def decode_symbols(ids, starts, list symbols):
    """Return a list of symbols for each sequence of ids."""
    cdef Index n = len(starts) - 1, i
    cdef const Index* bounds = offsets_data(starts, n, len(ids), 0)
    cdef const int32_t* numbers = ids_within(ids, len(ids), 0, len(symbols))
    result = []
    # These lists cannot be garbage, but allocating them would trigger many collections.
    cdef bint collecting = PyGC_Disable()
    try:
        for i in range(n):
            result.append(named(numbers + bounds[i], bounds[i + 1] - bounds[i], symbols))
    finally:
        if collecting:
            PyGC_Enable()
    return result


def count_pairs(corpus, Index n_attributes, list rows_by_label, int n_threads=1):
    """Return (offsets, labels, counts): in how many entries each attribute meets each label."""
    cdef c.Corpus x = corpus_of(corpus, n_attributes)
    offsets = np.empty(n_attributes + 1, np.int64)
    cdef Index* ends = out_offsets(offsets, n_attributes + 1)
    cdef int32_t* labels_out
    cdef int32_t* counts_out
    cdef PairCounter* counter = new PairCounter(x, n_attributes, threads_of(n_threads))
    try:
        for rows in rows_by_label:
            counter.add_label(ids_within(rows, len(rows), 0, x.n_rows), len(rows))
        with nogil:
            counter.count(ends)
        labels, counts = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.int32)
        labels_out, counts_out = out_ids(labels, len(labels)), out_ids(counts, len(counts))
        with nogil:
            counter.write(ends, labels_out, counts_out)
    finally:
        del counter
    return offsets, labels, counts
