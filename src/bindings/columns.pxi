# Splits a regular CoNLL file in one call. Anything unusual is left to the reader in Python.

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from .glue cimport Index, copy_to_array
from .strings cimport Strings, text_at


cdef extern from "Python.h":
    bint PyGC_Disable()
    bint PyGC_Enable()
    void PyObject_GC_UnTrack(void*)
    int PyOS_strnicmp(const char*, const char*, Py_ssize_t)


cdef inline bint is_blank(char c) noexcept:
    return c == 32 or 9 <= c <= 13


cdef Index split_line(const char* at, const char* end, bint tabs, Strings& cells) except -1:
    """Return the number of cells added. `-DOCSTART-` has none."""
    cdef const char* start
    cdef const char* stop
    cdef Index n = 0
    while True:
        while at < end and is_blank(at[0]):
            at += 1
        if at == end or (n == 0 and at[0] == 45 and not PyOS_strnicmp(at, b"-DOCSTART-", 10)):
            return n
        start = stop = at
        while at < end and (at[0] != 9 if tabs else not is_blank(at[0])):
            at += 1
            stop = stop if is_blank(at[-1]) else at
        cells.extend(start, stop - start)
        cells.close()
        n += 1


def split_columns(bytes text not None, bint tabs, Index width, kept, Index label):
    """Return X, y, each sentence's first line and the distinct labels; None if widths differ.

    The text is UTF-8, and a LF ends each line. A token is the tuple of the `kept` columns.
    """
    cdef const char* at = text
    cdef const char* end = at + len(text)
    cdef const char* stop
    cdef Index line = 0, n, n_tokens = 0
    cdef vector[Index] starts, lines
    cdef vector[int32_t] ids
    cdef Strings cells
    cdef StringTable table = StringTable()
    cdef bint inside = False
    cdef vector[Index] columns = kept
    cdef vector[char] is_label
    if not 0 <= min(label, min(kept)) <= max(label, max(kept)) < width:
        raise ValueError("there is no such column")
    while at < end:
        stop, line = at, line + 1
        while stop < end and stop[0] != 10:
            stop += 1
        n = split_line(at, stop, tabs, cells)
        if n and n != width:
            return None
        if n and not inside:
            starts.push_back(n_tokens)
            lines.push_back(line)
        inside, n_tokens, at = n > 0, n_tokens + (n > 0), stop + 1
        if cells.size() >= 2048 or at >= end:
            ids.resize(n_tokens * width)
            table.table.add_all(cells, ids.data() + ids.size() - cells.size())
            cells.clear()
            PyErr_CheckSignals()
    starts.push_back(n_tokens)
    words = [text_at(table.table.strings(), k) for k in range(len(table))]
    X, y = sentences_of(words, ids, starts, width, columns, label)
    is_label.resize(len(words))
    for n in range(n_tokens):
        is_label[ids[n * width + label]] = True
    labels = [words[n] for n in range(len(words)) if is_label[n]]
    return X, y, copy_to_array(lines.data(), lines.size(), "int64"), labels


cdef tuple sentences_of(
    list words,
    const vector[int32_t]& ids,
    const vector[Index]& starts,
    Index width,
    const vector[Index]& columns,
    Index label,
):
    cdef list X = [], y = [], tokens, labels
    cdef Index i, t, j
    # None of these can be garbage, but making them would set off one collection after another.
    cdef bint collecting = PyGC_Disable()
    try:
        for i in range(<Index>starts.size() - 1):
            tokens, labels = [], []
            for t in range(starts[i], starts[i + 1]):
                token = PyTuple_New(columns.size())
                for j in range(<Index>columns.size()):
                    word = words[ids[t * width + columns[j]]]
                    Py_INCREF(word)
                    PyTuple_SET_ITEM(token, j, word)
                PyObject_GC_UnTrack(<void*>token)
                tokens.append(token)
                labels.append(words[ids[t * width + label]])
            X.append(tokens)
            y.append(labels)
            PyErr_CheckSignals()
    finally:
        if collecting:
            PyGC_Enable()
    return X, y
