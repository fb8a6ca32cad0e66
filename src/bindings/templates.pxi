# The attributes of a template model: their integer keys, their names, and the expansion of tokens.

import numpy as np

cimport cython
from libc.stdint cimport int32_t, uint8_t
from libcpp.string cimport string
from libcpp.vector cimport vector

from .glue cimport (
    Index,
    Threads,
    copy_to_array,
    flags,
    ids_within,
    offsets_data,
    out_ids,
    out_offsets,
    raise_in_python,
    threads_of,
)
from .strings cimport NativeTable, Strings, push


cdef extern from "features/templates.hpp" namespace "loglin" nogil:
    void copy_table(const NativeTable&, NativeTable&) except +raise_in_python

    cdef cppclass KeyMap:
        void append_cells(vector[int32_t]&) except +raise_in_python

    cdef cppclass NativeKeys "loglin::KeyTable":
        NativeKeys(vector[vector[string]]) except +raise_in_python
        NativeTable values
        Index size()
        Index n_formats()
        KeyMap& map(Index)
        Index number_of(const vector[string]&)
        void number_all(const Strings&, bint, int32_t*, Threads) except +raise_in_python
        void absorb(const NativeKeys&, const uint8_t*) except +raise_in_python
        void write_names(Strings&) except +raise_in_python
        void write_formats(int32_t*) except +raise_in_python
        void write_list(vector[int32_t]&) except +raise_in_python
        void add_list(const int32_t*, Index) except +raise_in_python
        void index_by_value() except +raise_in_python
        void restore(const int32_t*, const Index*) except +raise_in_python

    cdef enum Anchor "loglin::Reference::Anchor":
        pass

    cdef enum Where "loglin::Template::Where":
        pass

    cdef struct Reference:
        Index column
        Index offset
        Anchor anchor

    cdef cppclass Template:
        Index format
        vector[Index] references
        Where where

    cdef cppclass TemplateSet:
        vector[Reference] references
        vector[Template] templates

    cdef cppclass Expansion:
        Expansion(const TemplateSet&, vector[const NativeColumn*]) except +raise_in_python
        void run(
            NativeKeys&, bint, const Index*, Index, Index*, int32_t*, Threads
        ) except +raise_in_python


@cython.final
cdef class KeyTable:
    """Numbers the attributes that some patterns make; see features/key_table.hpp.

    `stored` is what `to_stored` returned for the same patterns, and is checked. If it
    `is_shared` with other processes, no table is built beside it.
    """

    cdef NativeKeys* native
    cdef TemplateSet compiled
    cdef object borrowed  # the stored tables, which are read in place
    cdef list views  # the columns that the patterns read

    def __cinit__(self, patterns, stored=None, bint is_shared=False):
        cdef vector[vector[string]] formats
        cdef Template* template
        cdef Index k, j
        patterns, views, references = list(patterns), {}, {}
        formats.resize(len(patterns))
        for k, pattern in enumerate(patterns):
            for text in pattern.texts:
                formats[k].push_back(text.encode())
        self.compiled.templates.resize(len(patterns))
        for k, pattern in enumerate(patterns):
            template = &self.compiled.templates[k]
            template.where = <Where><int>("everywhere", "first", "last").index(pattern.where)
            for reference in pattern.references:
                template.references.push_back(references.setdefault(reference, len(references)))
            j = template.references.size()
            if <Index>formats[k].size() != j + 1 or (j and <int>template.where):
                raise ValueError(f"the texts of {pattern!r:.200} do not match its references")
        for view, offset, anchor in references:
            k, j = views.setdefault(view, len(views)), ("token", "start", "end").index(anchor)
            self.compiled.references.push_back(Reference(k, <int32_t>offset, <Anchor>j))
        self.native, self.views = new NativeKeys(formats), list(views)
        for k in range(len(patterns)):
            self.compiled.templates[k].format = self.native.number_of(formats[k])
        if stored is not None:
            values, cells, starts = stored
            self.restore(values, cells, starts)
        if not is_shared:
            self.native.index_by_value()

    def __dealloc__(self):
        del self.native

    def __len__(self):
        return self.native.size()

    cdef Expansion* new_expansion(self, list columns, Index n_tokens) except NULL:
        """Take a TokenColumn for each of `views`. The caller keeps them alive."""
        cdef vector[const NativeColumn*] pointers
        cdef TokenColumn column
        for column in columns:
            if column is None or <Index>column.native.ids.size() != n_tokens:
                raise ValueError("a column does not have a value for each token")
            pointers.push_back(&column.native)
        return new Expansion(self.compiled, pointers)

    def expand(self, columns, starts not None, bint grow, int n_threads):
        """Return (offsets, ids) with a row for each token. `columns` maps views to TokenColumns."""
        cdef Index n = starts[-1], n_sequences = len(starts) - 1
        cdef const Index* bounds = offsets_data(starts, n_sequences, n, 0)
        cdef list used = [columns[view] for view in self.views]
        offsets = np.empty(n + 1, np.int64)
        attributes = np.empty(n * self.compiled.templates.size(), np.int32)
        cdef Index* ends = out_offsets(offsets, n + 1)
        cdef int32_t* ids = out_ids(attributes, len(attributes))
        cdef Threads threads = threads_of(n_threads)
        cdef Expansion* expansion = self.new_expansion(used, n)
        try:
            with nogil:
                expansion.run(self.native[0], grow, bounds, n_sequences, ends, ids, threads)
        finally:
            del expansion
        if grow:
            self.native.index_by_value()
        return offsets, attributes[:ends[n]]

    def numbers(self, names, bint grow):
        """Return the attribute of each name. A new one is added if `grow`, and is -1 otherwise."""
        cdef Strings batch
        cdef const Strings* texts = &batch
        if isinstance(names, StringTable):
            texts = &(<StringTable>names).table.strings()
        else:
            for name in names:
                push(batch, name)
        result = np.empty(texts.size(), np.int32)
        self.native.number_all(texts[0], grow, out_ids(result, texts.size()), threads_of(1))
        if grow:
            self.native.index_by_value()
        return result

    def names(self):
        """Build the name of every attribute."""
        cdef Strings names
        cdef StringTable table = StringTable()
        self.native.write_names(names)
        table.table.reserve(names.size())
        table.number(names, True)
        if len(table) != len(self):
            raise ValueError("two attributes have the same name, so the model's file is damaged")
        return table

    def pattern_numbers(self):
        """Return for each attribute the first pattern that has its format, or -1."""
        formats, firsts = np.empty(len(self), np.int32), np.full(self.native.n_formats(), -1)
        self.native.write_formats(out_ids(formats, len(self)))
        for k in reversed(range(self.compiled.templates.size())):
            firsts[self.compiled.templates[k].format] = k
        return firsts[formats]

    def absorb(self, KeyTable other not None, kept=None):
        """Add the attributes of a table of the same patterns, or only those that are `kept`."""
        self.native.absorb(other.native[0], flags(kept, len(other)))
        self.native.index_by_value()

    def to_stored(self, bint compact=False):
        """Return the values, the slots of all formats end to end, and where each format's begin.

        If `compact`, return the values, a list of the keys, and None.
        """
        cdef StringTable values = StringTable()
        cdef vector[int32_t] cells
        copy_table(self.native.values, values.table)
        starts = [0]
        if compact:
            self.native.write_list(cells)
        else:
            for f in range(self.native.n_formats()):
                self.native.map(f).append_cells(cells)
                starts.append(cells.size())
        array = copy_to_array(cells.data(), cells.size(), "int32")
        return values, array, None if compact else np.array(starts, np.int64)

    cdef restore(self, values, cells, starts):
        cdef Index n = len(cells)
        cdef const int32_t* checked = ids_within(cells, n, -1, 2**30)
        if not isinstance(values, StringTable):
            raise ValueError("the keys have no table of values")
        if starts is None or not (<StringTable>values).table.is_borrowed():
            copy_table((<StringTable>values).table, self.native.values)
        else:
            self.native.values.borrow((<StringTable>values).table)
        if starts is None:
            self.native.add_list(checked, n)
        else:
            self.borrowed = cells, (<StringTable>values).borrowed
            self.native.restore(checked, offsets_data(starts, self.native.n_formats(), n, 0))
