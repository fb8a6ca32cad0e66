# Counts the words and word n-grams of texts.

import unicodedata

import numpy as np

cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport log, sqrt
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libcpp.string_view cimport string_view

from .glue cimport (
    Index,
    Threads,
    ids_within,
    offsets_data,
    out_ids,
    out_offsets,
    out_reals,
    raise_in_python,
    reals,
    threads_of,
)
from .strings cimport NativeTable, PyUnicode_IS_ASCII, text_at


cdef extern from "Python.h":
    bint Py_UNICODE_ISALNUM(Py_UCS4) noexcept nogil


cdef extern from "features/arrow.hpp" namespace "loglin" nogil:
    bint is_ascii(string_view)


cdef extern from "features/text.hpp" namespace "loglin" nogil:
    cdef enum CharacterClass:
        kSeparator, kAlphanumeric, kCombiningMark, kJoiner

    cdef cppclass TextCounter:
        TextCounter(Index, CharacterClass (*)(uint32_t) noexcept nogil) except +raise_in_python
        void add(const char*, Index) except +raise_in_python
        Index count(NativeTable&, bint, Threads) except +raise_in_python
        Index n_found()
        void write(Index*, int32_t*, int32_t*) except +raise_in_python


# The class of each code point, plus 1. Only `unicodedata` knows the marks, and it needs the GIL, so
# a character is entered when a text first holds it.
cdef uint8_t classes[0x110000]


cdef int enter_classes(str text) except -1:
    cdef Py_UCS4 character
    cdef uint32_t code_point
    for character in text:
        code_point = character
        if classes[code_point]:
            continue
        # The zero-width non-joiner and joiner, the word joiner, and the variation selectors.
        if code_point in (0x200C, 0x200D, 0x2060) or 0xFE00 <= code_point <= 0xFE0F:
            classes[code_point] = 1 + kJoiner
        elif unicodedata.category(character) in ("Mn", "Mc"):
            classes[code_point] = 1 + kCombiningMark
        else:
            classes[code_point] = 1 + class_without_marks(code_point)
    return 0


cdef CharacterClass class_without_marks(uint32_t code_point) noexcept nogil:
    return kAlphanumeric if Py_UNICODE_ISALNUM(code_point) else kSeparator


cdef CharacterClass class_with_marks(uint32_t code_point) noexcept nogil:
    if code_point < 128:
        return class_without_marks(code_point)
    return <CharacterClass>(classes[code_point] - 1)


cdef bytes in_lower_case(text, form):
    text = str.lower(text if form is None else unicodedata.normalize(form, text))
    enter_classes(text)
    return text.encode("utf-8", "surrogatepass")


def count_terms(
    texts, Index order, StringTable table not None, bint grow, int n_threads, form, bint marks
):
    """Return (offsets, columns, counts, the number of entries dropped as unknown).

    Texts are put into any Unicode normal `form`. Without `marks`, a combining mark ends a word.
    """
    cdef TextCounter* counter = new TextCounter(
        order, &class_with_marks if marks else &class_without_marks
    )
    cdef Py_ssize_t size
    cdef const char* data
    cdef Index n_entries, n_unknown
    cdef Index* offsets_out
    cdef int32_t* columns_out
    cdef int32_t* counts_out
    cdef ArrowRows rows
    cdef Index k, n_texts = 0
    kept = []
    try:
        if type(texts) is ArrowColumn and not texts.is_nested:
            (<ArrowColumn>texts).read(0, rows)
            n_texts, texts = rows.strings.size(), ()
        for k in range(n_texts):
            data = rows.strings.bytes.data() + rows.strings.offsets[k]
            size = rows.strings.offsets[k + 1] - rows.strings.offsets[k]
            if not is_ascii(string_view(data, size)):
                kept.append(text := in_lower_case(text_at(rows.strings, k), form))
                data, size = text, len(text)
            counter.add(data, size)
        for text in texts:
            if not isinstance(text, str):
                raise TypeError(f"text {n_texts} should be a string, found {text!r:.60}")
            if PyUnicode_IS_ASCII(text):
                data = PyUnicode_AsUTF8AndSize(text, &size)
            else:
                text = in_lower_case(text, form)
                data, size = text, len(text)
            kept.append(text)
            counter.add(data, size)
            n_texts += 1
        with nogil:
            n_entries = counter.count(table.table, grow, threads_of(n_threads))
        n_unknown = counter.n_found() - n_entries
        offsets = np.empty(n_texts + 1, np.int64)
        columns, counts = np.empty(n_entries, np.int32), np.empty(n_entries, np.int32)
        offsets_out = out_offsets(offsets, len(offsets))
        columns_out, counts_out = out_ids(columns, n_entries), out_ids(counts, n_entries)
        with nogil:
            counter.write(offsets_out, columns_out, counts_out)
    finally:
        del counter
    return offsets, columns, counts, n_unknown


def weigh_terms(offsets not None, columns not None, counts not None, idf):
    """Return each entry's ``(1 + log count) * idf``, in rows of length 1, or else its count."""
    cdef Index n = len(offsets) - 1, size = len(columns), row, k
    if idf is None:
        return counts.astype(np.float64)
    cdef const Index* bounds = offsets_data(offsets, n, size, 0)
    cdef const int32_t* terms = ids_within(columns, size, 0, len(idf))
    cdef const int32_t* times = ids_within(counts, size, 1, 2**31)
    cdef const double* weights = reals(idf, len(idf))
    result = np.empty(size)
    cdef double* values = out_reals(result, size)
    cdef double total
    with nogil, cython.cdivision(True):
        for row in range(n):
            total = 0
            for k in range(bounds[row], bounds[row + 1]):
                values[k] = weights[terms[k]] * (1 if times[k] == 1 else 1 + log(times[k]))
                total += values[k] * values[k]
            total = sqrt(total)
            for k in range(bounds[row], bounds[row + 1]):
                values[k] /= total
    return result
