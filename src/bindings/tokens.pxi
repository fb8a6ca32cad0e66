# Raw tokens: their columns, views of those, lexicons, templates and the n-grams of texts.

import unicodedata

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport PyObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libcpp.string cimport string
from libcpp.vector cimport vector

from . cimport records as c
from .engine cimport Scorer, engine, feature_index_of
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
    reals,
    threads_of,
)
from .recent cimport Recent
from .strings cimport NativeTable, PyUnicode_IS_ASCII, Strings, prefetch, push, text_at


cdef extern from "Python.h":
    bint Py_UNICODE_ISALNUM(Py_UCS4) noexcept nogil


cdef extern from "features/lexicon.hpp" namespace "loglin" nogil:
    cdef struct NativeColumn "loglin::Column":
        const NativeTable* values
        const int32_t* ids

    cdef cppclass Reference:
        string before
        NativeColumn column
        Index offset
        Index view

    cdef enum Where "loglin::Template::Where":
        pass

    cdef cppclass Template:
        vector[Reference] references
        string after
        Where where
        bint pad

    cdef cppclass Expansion:
        Expansion(const vector[Template]&, const Index*, Index)
        void run(NativeTable&, bint, Index*, int32_t*, Threads) except +raise_in_python

    cdef cppclass NativeScorer "loglin::TokenScorer"(c.Scorer):
        void write_rows(const NativeColumn*, const Index*, Index, int32_t*) except +raise_in_python

    cdef cppclass NativeLexicon "loglin::Lexicon":
        NativeLexicon(const Strings&, const Index*, Index) except +raise_in_python
        void tag(NativeColumn, const Index*, Index, int32_t*) except +raise_in_python


cdef extern from "engine.hpp" namespace "loglin" nogil:
    cdef cppclass TokenEngine "loglin::Engine":
        NativeScorer* new_token_scorer(
            const vector[Template]&, Index, const NativeTable&, const c.FeatureIndex&,
            const double*, Threads
        ) except +raise_in_python


cdef extern from "features/text.hpp" namespace "loglin" nogil:
    cdef enum CharacterClass:
        kSeparator, kAlphanumeric, kCombiningMark, kJoiner

    cdef cppclass TextCounter:
        TextCounter(Index, CharacterClass (*)(uint32_t) noexcept nogil) except +raise_in_python
        void add(const char*, Index) except +raise_in_python
        Index count(NativeTable&, bint, Threads) except +raise_in_python
        Index n_found()
        void write(Index*, int32_t*, int32_t*) except +raise_in_python


cpdef str word_shape(str word):
    """Capitals become X, other letters x and digits d; runs of one class collapse."""
    cdef Py_UCS4 letter, kind, last = 0
    kinds = []
    for letter in word:
        kind = letter
        if letter.isalpha():
            kind = u"X" if letter.isupper() else u"x"
        elif letter.isdigit():
            kind = u"d"
        if kind != last:
            kinds.append(kind)
        last = kind
    return "".join(kinds)


cdef class TokenColumn:
    """A string for each token, as a number in a table of the distinct ones; -1 for none."""

    cdef readonly StringTable values
    cdef readonly object ids

    def __cinit__(self, StringTable values not None, ids):
        self.values, self.ids = values, ids

    cdef NativeColumn native(self, Index n) except *:
        return NativeColumn(&self.values.table, ids_within(self.ids, n, -1, len(self.values)))

    def view(self, str function, Index size):
        cdef const Strings* own = &self.values.table.strings()
        cdef Strings results
        cdef StringTable values = StringTable()
        cdef Index i, first, end, at, left
        cdef bint lower = function == "lower", suffix = function == "suffix"
        cdef bint affix = suffix or function == "prefix"
        for i in range(own.size()):
            if not affix:
                text = text_at(own[0], i)
                push(results, text.lower() if lower else word_shape(text))
                continue
            first, end, left = own.offsets[i], own.offsets[i + 1], size
            at = end if suffix else first
            while left and at != (first if suffix else end):
                at += -1 if suffix else 1
                left -= at == end or own.bytes[at] & 0xC0 != 0x80
            first, end = (at, end) if suffix else (first, at)
            results.extend(own.bytes.const_data() + first, end - first)
            results.close()
        numbers = np.append(values.number(results, True), np.int32(-1))
        return TokenColumn(values, numbers[self.ids])


@cython.final
cdef class ColumnReader:
    """Numbers one column's strings. Most are objects that it met lately, and need no reading."""

    cdef Strings texts
    cdef vector[int32_t] places  # of each token's text
    cdef Recent recent
    cdef bint beyond_ascii

    cdef inline int add(self, object text) except -1:
        cdef int32_t place = self.recent.find(<PyObject*>text)
        if place < 0:
            if self.texts.size() >= 2**31 - 1:
                raise MemoryError("there are too many tokens for one call")
            place = self.texts.size()
            push(self.texts, text)
            self.beyond_ascii |= not PyUnicode_IS_ASCII(text)
            self.recent.note(text, place)
        self.places.push_back(place)
        return 0

    cdef TokenColumn finish(self, normalize):
        cdef StringTable values = StringTable()
        places = copy_to_array(self.places.data(), self.places.size(), "int32")
        numbers = values.number(self.texts, True)
        if self.beyond_ascii and (merged := normalize(values)) is not None:
            values, numbers = merged[0], merged[1].take(numbers)
        return TokenColumn(values, numbers.take(places))


def read_columns(sequences, Index n_columns, normalize):
    """Return (starts, the first n_columns columns, (fewest, most) columns that a token has).

    `normalize` gets the table of each column that is not ASCII, and acts as `normalized_table`.
    """
    cdef list readers = [ColumnReader() for _ in range(n_columns)]
    cdef vector[Index] starts
    cdef Index n = 0, j, width, narrowest = 2**31 - 1, widest = 0
    starts.push_back(0)
    for sequence in sequences:
        if type(sequence) is list:
            with cython.critical_section(sequence):
                for j in range(len(<list>sequence)):
                    prefetch(PyList_GET_ITEM(sequence, j))
        else:
            check_sequence(sequence, starts.size() - 1, "token")
        for token in sequence:
            try:
                if type(token) is tuple:
                    width = len(<tuple>token)
                    for j in range(n_columns):
                        (<ColumnReader>readers[j]).add((<tuple>token)[j])
                elif isinstance(token, str) and n_columns == 1:
                    width = 1
                    (<ColumnReader>readers[0]).add(token)
                elif isinstance(token, (str, dict, set, bytes)):
                    raise IndexError if isinstance(token, str) else TypeError
                else:
                    width = len(token)
                    for j in range(n_columns):
                        (<ColumnReader>readers[j]).add(token[j])
            except (TypeError, IndexError) as error:
                raise (TypeError if isinstance(error, TypeError) else ValueError)(
                    f"sequence {starts.size() - 1}, item {n - starts.back()}: the templates need "
                    + ("a word" if n_columns == 1 else f"a tuple of {n_columns} strings")
                    + f", found {token!r:.60}"
                ) from None
            narrowest, widest = min(narrowest, width), max(widest, width)
            n += 1
        starts.push_back(n)
        PyErr_CheckSignals()
    columns = [(<ColumnReader>reader).finish(normalize) for reader in readers]
    return copy_to_array(starts.data(), starts.size(), "int64"), columns, (narrowest, widest)


cdef class Lexicon:
    cdef NativeLexicon* native

    def __cinit__(self, phrases):
        cdef Strings words
        cdef vector[Index] starts
        starts.push_back(0)
        for phrase in phrases:
            for word in phrase:
                push(words, word)
            starts.push_back(words.size())
        self.native = new NativeLexicon(words, starts.data(), starts.size() - 1)

    def __dealloc__(self):
        del self.native

    def tag(self, TokenColumn column not None, starts):
        cdef Index n = len(column.ids), n_sequences = len(starts) - 1
        tags = np.empty(n, np.int32)
        self.native.tag(
            column.native(n), offsets_data(starts, n_sequences, n, 0), n_sequences, out_ids(tags, n)
        )
        return TokenColumn(StringTable("SBIE"), tags)


cdef vector[Template] templates_of(patterns, views, const NativeColumn* columns) except *:
    cdef vector[Template] templates
    cdef Reference reference
    cdef Index k
    places = {view: k for k, view in enumerate(views)}
    templates.resize(len(patterns))
    for k, pattern in enumerate(patterns):
        for before, view, offset in pattern.references:
            reference.before = before.encode()
            reference.offset, reference.view = offset, places[view]
            reference.column = columns[reference.view] if columns else NativeColumn(NULL, NULL)
            templates[k].references.push_back(reference)
        templates[k].after = pattern.after.encode()
        templates[k].where = <Where><int>("everywhere", "first", "last").index(pattern.where)
        templates[k].pad = pattern.pad
    return templates


cdef vector[NativeColumn] columns_of(columns, Index n) except *:
    cdef vector[NativeColumn] checked
    for column in columns:
        checked.push_back((<TokenColumn?>column).native(n))
    return checked


cdef class TokenScorer(Scorer):
    """Scores a corpus of its own `rows`. Use it only if it is `built`."""

    cdef list views

    def __init__(
        self, patterns, list views not None, StringTable table not None, pairs, weights
    ):
        cdef vector[Template] templates = templates_of(patterns, views, NULL)
        cdef c.FeatureIndex p = feature_index_of(pairs)
        cdef const double* w = reals(weights, pairs.size)
        cdef Index n_views = len(views)
        if len(table) > p.n_attributes or self.scorer != NULL:
            raise ValueError("the attributes do not match the weights")
        self.views, self.n_attributes, self.n_labels = views, 2**31 - 1, p.n_labels
        with nogil:
            self.scorer = (<TokenEngine*>engine()).new_token_scorer(
                templates, n_views, table.table, p, w, threads_of(1)
            )

    @property
    def built(self):
        return self.scorer != NULL

    def rows(self, columns, starts):
        """Return (offsets, ids). `columns` maps each view."""
        cdef Index n = starts[-1], n_sequences = len(starts) - 1, width = len(self.views) + 2
        cdef const Index* bounds = offsets_data(starts, n_sequences, n, 0)
        cdef vector[NativeColumn] checked = columns_of([columns[view] for view in self.views], n)
        ids = np.empty(n * width, np.int32)
        cdef int32_t* out = out_ids(ids, n * width)
        with nogil:
            (<NativeScorer*>self.scorer).write_rows(checked.data(), bounds, n_sequences, out)
        return np.arange(0, (n + 1) * width, width), ids


def expand_templates(
    patterns, columns, starts, StringTable table not None, bint grow, int n_threads
):
    """Return (offsets, ids). `columns` maps the view of each of the patterns' references."""
    cdef Index n = starts[-1], n_sequences = len(starts) - 1
    cdef const Index* bounds = offsets_data(starts, n_sequences, n, 0)
    cdef vector[NativeColumn] checked = columns_of(columns.values(), n)
    cdef vector[Template] templates = templates_of(patterns, columns, checked.data())
    offsets, ids = np.empty(n + 1, np.int64), np.empty(n * len(patterns), np.int32)
    cdef Index* offsets_out = out_offsets(offsets, n + 1)
    cdef int32_t* ids_out = out_ids(ids, len(ids))
    cdef Expansion* expansion = new Expansion(templates, bounds, n_sequences)
    try:
        with nogil:
            expansion.run(table.table, grow, offsets_out, ids_out, threads_of(n_threads))
    finally:
        del expansion
    return offsets, ids[:offsets[n]]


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
    kept = []
    try:
        for text in texts:
            if not isinstance(text, str):
                raise TypeError(f"text {len(kept)} should be a string, found {text!r:.60}")
            if PyUnicode_IS_ASCII(text):
                data = PyUnicode_AsUTF8AndSize(text, &size)
            else:
                text = str.lower(text if form is None else unicodedata.normalize(form, text))
                enter_classes(text)
                text = text.encode("utf-8", "surrogatepass")
                data, size = text, len(text)
            kept.append(text)
            counter.add(data, size)
        with nogil:
            n_entries = counter.count(table.table, grow, threads_of(n_threads))
        n_unknown = counter.n_found() - n_entries
        offsets = np.empty(len(kept) + 1, np.int64)
        columns, counts = np.empty(n_entries, np.int32), np.empty(n_entries, np.int32)
        offsets_out = out_offsets(offsets, len(offsets))
        columns_out, counts_out = out_ids(columns, n_entries), out_ids(counts, n_entries)
        with nogil:
            counter.write(offsets_out, columns_out, counts_out)
    finally:
        del counter
    return offsets, columns, counts, n_unknown
