# Reads raw tokens into columns, and applies the functions of templates to those.

from collections.abc import Mapping
from unicodedata import normalize as unicode_normalize

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from .glue cimport Index, check_sequence, copy_to_array, ids_within, offsets_data, raise_in_python
from .id_cache cimport IdCache
from .strings cimport NativeTable, PyUnicode_IS_ASCII, Strings, prefetch, push, text_at


cdef extern from "<utility>" namespace "std" nogil:
    void swap(Strings&, Strings&)


cdef extern from "features/lexicon.hpp" namespace "loglin" nogil:
    cdef cppclass NativeColumn "loglin::TokenColumn":
        const Strings* values
        vector[int32_t] ids, before, after
        void copy_ids(const NativeColumn&) except +raise_in_python
        void merge_values(NativeTable&) except +raise_in_python
        void renumber(const vector[int32_t]&)

    void push_affix(const Strings&, Index, Index, bint, Strings&) except +raise_in_python
    bint push_substring(
        const Strings&, Index, Index, Index, Index, Strings&
    ) except +raise_in_python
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
    LOWER, SHAPE, PREFIX, SUFFIX, PAD, LOOK_UP, UNLESS, MAP, SUBSTRING, CLUSTER


cdef tuple FUNCTIONS = (
    "lower", "shape", "prefix", "suffix", "pad", "in", "unless", "map", "substring", "cluster"
)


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
    cdef vector[int32_t] numbers  # workspace

    def __cinit__(self):
        self.native.values = &self.texts

    @property
    def ids(self):
        return copy_to_array(self.native.ids.data(), self.native.ids.size(), "int32")

    def derived(self, str function, argument, starts not None):
        """Return the column that a function makes of this one.

        ==============  =====================================================================
        prefix, suffix  A size
        substring       (first character, size, the least length of a word that has one)
        in, unless      A Lexicon
        cluster         A WordMap
        map             A function from a string to a string, or to None for no value
        pad             The strings 1, 2, ... places before each sequence, and those after it
        ==============  =====================================================================

        That is the `argument` of each function. The last string of a padding repeats.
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
        self.clear()
        if function == LOOK_UP:  # S, B, I or E for each token within a phrase, and else no value
            for tag in ("S", "B", "I", "E"):
                push(self.texts, tag)
            (<Lexicon?>self.argument).tag(self.source, starts, n_sequences, self.native.ids)
            return self.merge()
        self.native.copy_ids(self.source.native)
        if function == UNLESS:
            (<Lexicon?>self.argument).tag(self.source, starts, n_sequences, self.numbers)
            for i in range(self.numbers.size()):
                if self.numbers[i] >= 0:
                    self.native.ids[i] = -1
        if function >= UNLESS:
            return self.compute_some(values[0])
        size = self.argument if function in (PREFIX, SUFFIX) else 0
        for i in range(values.size()):
            if function in (PREFIX, SUFFIX):
                push_affix(values[0], i, size, function == SUFFIX, self.texts)
            elif function == PAD:
                push_copy(self.texts, values[0], i)
            elif not push_ascii_case(values[0], i, function == SHAPE, self.texts):
                text = text_at(values[0], i)
                push(self.texts, word_shape(text) if function == SHAPE else text.lower())
        if function == PAD:
            self.pad(self.argument[0], self.native.before)
            self.pad(self.argument[1], self.native.after)
        return self.merge()

    cdef int compute_some(self, const Strings& values) except -1:
        """Apply a function that may leave a token without a value."""
        cdef Function function = self.function
        cdef Index i, first = 0, size = 0, least = 0, n = values.size()
        cdef WordMap clusters
        cdef bint is_kept
        self.numbers.assign(n + 1, -1)
        if function == SUBSTRING:
            first, size, least = self.argument
        elif function == CLUSTER:
            clusters = <WordMap?>self.argument
            clusters.words.table.find_all(values, self.numbers.data() + 1)
        elif function == UNLESS:
            for i in self.native.ids:
                if i >= 0:
                    self.numbers[i + 1] = i
        for i in range(n):
            if function == SUBSTRING:
                is_kept = push_substring(values, i, first, size, least, self.texts)
            elif function == MAP:
                text = self.argument(text_at(values, i))
                if is_kept := text is not None:
                    push(self.texts, text)
            elif is_kept := self.numbers[i + 1] >= 0:
                if function == UNLESS:
                    push_copy(self.texts, values, i)
                else:
                    clusters.push(self.numbers[i + 1], self.texts)
            self.numbers[i + 1] = self.texts.size() - 1 if is_kept else -1
        self.native.renumber(self.numbers)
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
            if self.native.values.size() < 10_000:  # taking the GIL back could cost more
                self.native.merge_values(self.values.table)
            else:
                with nogil:
                    self.native.merge_values(self.values.table)
        return 0


@cython.final
cdef class TokenReader:
    """Reads the first columns of some sequences' tokens."""

    cdef list columns
    cdef vector[Index] starts
    cdef list dicts  # for each token up to the last that ends in a dict: that dict, or ()
    cdef Index n_tokens, narrowest, widest  # the last two count a token's columns

    def __cinit__(self, list columns not None):
        self.columns = columns

    cdef int read(self, sequences, form) except -1:
        cdef Index width
        for column in self.columns:
            (<TokenColumn>column).clear()
        self.starts.assign(1, 0)
        self.dicts = None
        self.n_tokens, self.narrowest, self.widest = 0, 2**31 - 1, 0
        if type(sequences) is ArrowColumn:
            return self.read_column(sequences, form)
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

    cdef int read_column(self, ArrowColumn source, form) except -1:
        """Read lists whose items have a field for each column."""
        cdef ArrowRows rows
        cdef TokenColumn column
        cdef Index k
        for field, column in enumerate(self.columns):
            source.read_words(field, rows)
            if rows.strings.size() >= 2**31 - 1:
                raise MemoryError("there are too many tokens for one call")
            swap(column.texts, rows.strings)
            column.native.ids.resize(column.texts.size())
            for k in range(column.texts.size()):
                column.native.ids[k] = k
            column.has_non_ascii = True
            column.finish_reading(form)
        self.starts = rows.starts
        if self.starts.back():
            self.narrowest = self.widest = len(source.fields)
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
        if PyTuple_GET_SIZE(token) > n:
            self.note_dict(<object>PyTuple_GET_ITEM(token, PyTuple_GET_SIZE(token) - 1))
        return PyTuple_GET_SIZE(token)

    cdef inline int note_dict(self, last) except -1:
        if type(last) is not str and isinstance(last, Mapping):
            self.dicts = self.dicts or []
            while len(self.dicts) < self.n_tokens:
                self.dicts.append(())
            self.dicts.append(last)
        return 0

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
            self.note_dict(token[width - 1])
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
    """Return (starts, the first n_columns columns, (fewest, most) columns that a token has, dicts).

    Strings are put into any Unicode normal `form`. The last is as `TokenReader.dicts`, or None.
    """
    cdef TokenReader reader = TokenReader([TokenColumn() for _ in range(n_columns)])
    reader.read(sequences, form)
    starts = copy_to_array(reader.starts.data(), reader.starts.size(), "int64")
    return starts, reader.columns, (reader.narrowest, reader.widest), reader.dicts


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

    cdef int tag(
        self, TokenColumn column, const Index* starts, Index n_sequences, vector[int32_t]& tags
    ) except -1:
        self.native.tag(column.native, starts, n_sequences, tags)
        return 0


@cython.final
cdef class WordMap:
    """Maps the k-th of some words to ``values[numbers[k]]``."""

    cdef StringTable words, values
    cdef vector[int32_t] numbers

    def __cinit__(self, StringTable words not None, numbers not None, StringTable values not None):
        cdef const int32_t* checked = ids_within(numbers, len(words), 0, len(values))
        self.words, self.values = words, values
        self.numbers.assign(<int32_t*>checked, <int32_t*>checked + len(words))

    cdef inline int push(self, Index word, Strings& texts) except -1:
        return push_copy(texts, self.values.table.strings(), self.numbers.at(word))
