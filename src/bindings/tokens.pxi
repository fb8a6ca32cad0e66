# Reads raw tokens into columns, and applies the functions of templates to those.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from .glue cimport Index, check_sequence, copy_to_array, ids_within, offsets_data, raise_in_python
from .identity_cache cimport IdentityCache
from .strings cimport NativeTable, PyUnicode_IS_ASCII, Strings, prefetch, push, text_at


cdef extern from "features/lexicon.hpp" namespace "loglin" nogil:
    cdef cppclass NativeColumn "loglin::TokenColumn":
        const NativeTable* values
        vector[int32_t] ids, before, after
        void assign_mapped(const NativeColumn&, const int32_t*) except +raise_in_python

    void push_affix(const Strings&, Index, Index, bint, Strings&) except +raise_in_python
    bint push_ascii_case(const Strings&, Index, bint, Strings&) except +raise_in_python

    cdef cppclass NativeLexicon "loglin::Lexicon":
        NativeLexicon(const Strings&, const Index*, Index) except +raise_in_python
        void tag(const NativeColumn&, const Index*, Index, vector[int32_t]&) except +raise_in_python


cpdef str word_shape(str word):
    """Return X for capitals, x for other letters and d for digits, with runs collapsed."""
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


@cython.final
cdef class TokenColumn:
    """A string for each token, as its number among the distinct `values`, or -1 for none.

    A column never changes. Its methods return new ones, and treat the padding as they do tokens.
    """

    cdef NativeColumn native
    cdef readonly StringTable values

    def __cinit__(self):
        self.values = StringTable.__new__(StringTable)
        self.native.values = &self.values.table

    @property
    def ids(self):
        return copy_to_array(self.native.ids.data(), self.native.ids.size(), "int32")

    def transformed(self, str function, Index size):
        """Apply "lower" or "shape", or "prefix" or "suffix" with its size."""
        cdef const Strings* values = &self.values.table.strings()
        cdef Strings results
        cdef bint shape = function == "shape", suffix = function == "suffix"
        cdef bint affix = suffix or function == "prefix"
        cdef Index i
        for i in range(values.size()):
            if affix:
                push_affix(values[0], i, size, suffix, results)
            elif not push_ascii_case(values[0], i, shape, results):
                text = text_at(values[0], i)
                push(results, word_shape(text) if shape else text.lower())
        return self.with_values(results)

    def mapped(self, function):
        """Apply any function from strings to strings, once to each distinct value."""
        cdef Strings results
        for i in range(self.values.table.size()):
            push(results, function(self.values[i]))
        return self.with_values(results)

    def padded(self, before, after):
        """Set the strings 1, 2, ... places before and after each sequence. The last repeats."""
        cdef TokenColumn column = self.with_values(self.values.table.strings())
        column.native.before = column.values.add(before).tolist()
        column.native.after = column.values.add(after).tolist()
        return column

    cdef TokenColumn with_values(self, const Strings& texts):
        """Replace value v by texts[v]."""
        cdef StringTable table = StringTable.__new__(StringTable)
        cdef vector[int32_t] numbers
        numbers.resize(texts.size())
        table.table.add_all(texts, numbers.data())
        return self.renumbered(table, numbers.data())

    cdef TokenColumn renumbered(self, StringTable table, const int32_t* numbers):
        cdef TokenColumn column = TokenColumn.__new__(TokenColumn)
        column.values, column.native.values = table, &table.table
        column.native.assign_mapped(self.native, numbers)
        return column


@cython.final
cdef class ColumnReader:
    """Numbers one column's strings. A string object that it saw recently is not read again."""

    cdef Strings texts
    cdef vector[int32_t] places  # of each token's text
    cdef IdentityCache recent
    cdef bint has_non_ascii

    cdef inline int add(self, object text) except -1:
        cdef int32_t place = self.recent.find(<PyObject*>text)
        if place < 0:
            if self.texts.size() >= 2**31 - 1:
                raise MemoryError("there are too many tokens for one call")
            place = self.texts.size()
            push(self.texts, text)
            self.has_non_ascii |= not PyUnicode_IS_ASCII(text)
            self.recent.insert(text, place)
        self.places.push_back(place)
        return 0

    cdef TokenColumn finish(self, normalize):
        cdef TokenColumn column = TokenColumn()
        column.native.ids.swap(self.places)
        column = column.with_values(self.texts)
        if self.has_non_ascii and (merged := normalize(column.values)) is not None:
            table, numbers = merged
            return column.renumbered(table, ids_within(numbers, len(column.values), 0, len(table)))
        return column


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

    def tag(self, TokenColumn column not None, starts not None):
        """Return S, B, I or E for each token within a phrase, and no value for the others."""
        cdef Index n_sequences = len(starts) - 1
        cdef const Index* bounds = offsets_data(starts, n_sequences, column.native.ids.size(), 0)
        cdef TokenColumn tags = TokenColumn()
        tags.values.add("SBIE")
        self.native.tag(column.native, bounds, n_sequences, tags.native.ids)
        return tags
