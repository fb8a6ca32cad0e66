# Reads raw tokens into columns, and applies the functions of templates to those.

from unicodedata import normalize as unicode_normalize

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from .glue cimport Index, check_sequence, copy_to_array, offsets_data, raise_in_python
from .id_cache cimport IdCache
from .strings cimport NativeTable, PyUnicode_IS_ASCII, Strings, prefetch, push, text_at


cdef extern from "features/lexicon.hpp" namespace "loglin" nogil:
    cdef cppclass NativeColumn "loglin::TokenColumn":
        const Strings* values
        vector[int32_t] ids, before, after
        void copy_ids(const NativeColumn&) except +raise_in_python
        void merge_values(NativeTable&) except +raise_in_python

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


cdef enum Function:
    LOWER, SHAPE, PREFIX, SUFFIX, PAD, LOOK_UP, MAP


cdef tuple FUNCTIONS = ("lower", "shape", "prefix", "suffix", "pad", "in", "map")


@cython.final
cdef class TokenColumn:
    """A string for each token, as its number among the distinct `values`, or -1 for none.

    A column is read from tokens, or is a function of another, which treats padding as it does
    tokens. In a short call equal strings are too few to be worth merging. A column that
    `is_reused` for such calls leaves them in `texts`, and has no `values`.
    """

    cdef NativeColumn native
    cdef readonly StringTable values
    cdef Strings texts  # the values before equal ones are merged
    cdef bint is_reused, has_non_ascii
    cdef IdCache recent
    cdef TokenColumn source
    cdef Function function
    cdef object argument

    def __cinit__(self):
        self.native.values = &self.texts

    @property
    def ids(self):
        return copy_to_array(self.native.ids.data(), self.native.ids.size(), "int32")

    def derived(self, str function, argument, starts not None):
        """Return the column that a function makes of this one.

        The argument of "prefix" and "suffix" is a size, that of "in" a Lexicon, and that of "map" a
        function from strings to strings. That of "pad" is the strings 1, 2, ... places before each
        sequence, and those after it; the last repeats.
        """
        cdef TokenColumn column = TokenColumn.__new__(TokenColumn)
        cdef Index n = len(starts) - 1
        column.source, column.argument = self, argument
        column.function = <Function><int>FUNCTIONS.index(function)
        column.compute(offsets_data(starts, n, self.native.ids.size(), 0), n)
        return column

    cdef int compute(self, const Index* starts, Index n_sequences) except -1:
        cdef const Strings* values = self.source.native.values
        cdef Function function = self.function
        cdef Index i, size
        cdef Lexicon lexicon
        self.clear()
        if function == LOOK_UP:  # S, B, I or E for each token within a phrase, and else no value
            for tag in ("S", "B", "I", "E"):
                push(self.texts, tag)
            if (lexicon := self.argument) is None:
                raise TypeError("there is no lexicon to look in")
            lexicon.native.tag(self.source.native, starts, n_sequences, self.native.ids)
            return self.merge()
        self.native.copy_ids(self.source.native)
        size = self.argument if function in (PREFIX, SUFFIX) else 0
        for i in range(values.size()):
            if function in (PREFIX, SUFFIX):
                push_affix(values[0], i, size, function == SUFFIX, self.texts)
            elif function == PAD:
                push_copy(self.texts, values[0], i)
            elif function == MAP:
                push(self.texts, self.argument(text_at(values[0], i)))
            elif not push_ascii_case(values[0], i, function == SHAPE, self.texts):
                text = text_at(values[0], i)
                push(self.texts, word_shape(text) if function == SHAPE else text.lower())
        if function == PAD:
            self.pad(self.argument[0], self.native.before)
            self.pad(self.argument[1], self.native.after)
        return self.merge()

    cdef int pad(self, texts, vector[int32_t]& ids) except -1:
        ids.clear()
        for text in texts:
            ids.push_back(self.texts.size())
            push(self.texts, text)
        return 0

    cdef inline void clear(self) noexcept:
        self.texts.clear()
        self.native.ids.clear()
        self.native.values, self.has_non_ascii = &self.texts, False

    cdef inline int add(self, object text) except -1:
        """Append a token's value, which is a string."""
        cdef int32_t place = self.recent.find(<PyObject*>text)
        if place < 0:
            if self.texts.size() >= 2**31 - 1:
                raise MemoryError("there are too many tokens for one call")
            place = self.texts.size()
            push(self.texts, text)
            self.has_non_ascii |= not PyUnicode_IS_ASCII(text)
            if not self.is_reused:
                self.recent.insert(text, place)
        self.native.ids.push_back(place)
        return 0

    cdef int finish_reading(self, form) except -1:
        cdef Strings raw
        cdef Index i
        self.merge()
        if form is None or not self.has_non_ascii or is_latin(self.native.values[0]):
            return 0
        for i in range(self.native.values.size()):
            push_copy(raw, self.native.values[0], i)
        self.texts.clear()
        self.native.values = &self.texts
        for i in range(raw.size()):
            push(self.texts, unicode_normalize(form, text_at(raw, i)))
        return self.merge()

    cdef inline int merge(self) except -1:
        if not self.is_reused:
            self.values = StringTable.__new__(StringTable)
            self.native.merge_values(self.values.table)
        return 0


@cython.final
cdef class TokenReader:
    """Reads the first columns of some sequences' tokens."""

    cdef list columns
    cdef vector[Index] starts
    cdef Index n_tokens, narrowest, widest  # the last two count a token's columns

    def __cinit__(self, list columns not None):
        self.columns = columns

    cdef int read(self, sequences, form) except -1:
        cdef Index width
        for column in self.columns:
            (<TokenColumn>column).clear()
        self.starts.assign(1, 0)
        self.n_tokens, self.narrowest, self.widest = 0, 2**31 - 1, 0
        for sequence in sequences:
            if type(sequence) is list:
                prefetch_tokens(<list>sequence)
            else:
                check_sequence(sequence, self.starts.size() - 1, "token")
            for token in sequence:
                width = self.add(token)
                self.narrowest, self.widest = min(self.narrowest, width), max(self.widest, width)
                self.n_tokens += 1
            self.starts.push_back(self.n_tokens)
            PyErr_CheckSignals()
        for column in self.columns:
            (<TokenColumn>column).finish_reading(form)
        return 0

    cdef inline Index add(self, token) except -1:
        """Append a token, and return how many columns it has."""
        cdef Index j, n = len(self.columns)
        cdef PyObject* cell
        if isinstance(token, str) and n == 1:
            (<TokenColumn>PyList_GET_ITEM(self.columns, 0)).add(token)
            return 1
        if type(token) is not tuple or PyTuple_GET_SIZE(token) < n:
            return self.add_unusual(token)
        for j in range(n):
            cell = PyTuple_GET_ITEM(token, j)
            if not isinstance(<object>cell, str):
                raise self.error(TypeError, token)
            (<TokenColumn>PyList_GET_ITEM(self.columns, j)).add(<object>cell)
        return PyTuple_GET_SIZE(token)

    cdef Index add_unusual(self, token) except -1:
        cdef Index j
        try:
            if isinstance(token, (str, dict, set, bytes)):
                raise IndexError if isinstance(token, str) else TypeError
            width = len(token)
            for j in range(len(self.columns)):
                if not isinstance(cell := token[j], str):
                    raise TypeError
                (<TokenColumn>self.columns[j]).add(cell)
            return width
        except (TypeError, IndexError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise self.error(kind, token) from None

    cdef error(self, kind, token):
        cdef Index n = len(self.columns)
        return kind(
            f"sequence {self.starts.size() - 1}, item {self.n_tokens - self.starts.back()}: "
            f"the templates need {'a word' if n == 1 else f'a tuple of {n} strings'}, "
            f"found {token!r:.60}"
        )


cdef inline int prefetch_tokens(list tokens) except -1:
    cdef Index j
    with cython.critical_section(tokens):
        for j in range(len(tokens)):
            prefetch(PyList_GET_ITEM(tokens, j))
    return 0


def read_columns(sequences, Index n_columns, form):
    """Return (starts, the first n_columns columns, (fewest, most) columns that a token has).

    Strings are put into any Unicode normal `form`.
    """
    cdef TokenReader reader = TokenReader([TokenColumn() for _ in range(n_columns)])
    reader.read(sequences, form)
    starts = copy_to_array(reader.starts.data(), reader.starts.size(), "int64")
    return starts, reader.columns, (reader.narrowest, reader.widest)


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
