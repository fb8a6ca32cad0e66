# Arrow columns of strings and of lists of them, in and out through the PyCapsule interface.

import numpy as np

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer
from libcpp.memory cimport make_shared, shared_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector

from .glue cimport Index, copy_to_array, flags, raise_in_python
from .strings cimport Strings, text_at


cdef extern from "bindings/arrow_capsules.hpp" namespace "loglin":
    cdef struct ArrowSchema:
        pass

    cdef struct ArrowArray:
        pass

    cdef struct ArrowArrayStream:
        void* release

    cdef cppclass ArrowRows:
        Strings strings
        vector[Index] starts, null_rows, null_strings

    cdef cppclass NativeArrow "loglin::ArrowColumn":
        bint is_nested()
        vector[string] names
        Index n_fields()
        Index size()
        bint take_type(const ArrowSchema&) except +raise_in_python
        bint take_stream_type "take_type"(ArrowArrayStream&) except +raise_in_python
        void take_chunk(ArrowArray&) except +raise_in_python
        void take_chunks(ArrowArrayStream&) except +raise_in_python
        Index end_of_piece(Index, Index, Index) except +raise_in_python
        void read(Index, Index, Index, ArrowRows&) except +raise_in_python nogil

    cdef cppclass OwnedArrow:
        string format, name
        Index length, null_count
        vector[shared_ptr[OwnedArrow]] children
        shared_ptr[OwnedArrow] dictionary
        void add_buffer(const char*, Index) except +raise_in_python

    object arrow_capsule[T](const shared_ptr[OwnedArrow]&, const char*) except +raise_in_python


@cython.final
cdef class ArrowColumn:
    """Some rows of a column. Iterating yields Python's values, which compiled readers avoid."""

    cdef shared_ptr[NativeArrow] native
    cdef readonly Index first  # the number of its first row in the whole column
    cdef Index last
    cdef readonly list fields  # the numbers of those that make an item

    @staticmethod
    def of(source):
        """Import a column, or return None if it is of another type."""
        cdef ArrowColumn self = ArrowColumn.__new__(ArrowColumn)
        cdef ArrowArrayStream* stream
        self.native = make_shared[NativeArrow]()
        cdef NativeArrow* native = self.native.get()
        if hasattr(type(source), "__arrow_c_stream__"):
            chunks = source.__arrow_c_stream__()
            stream = <ArrowArrayStream*>PyCapsule_GetPointer(chunks, "arrow_array_stream")
            if stream.release == NULL:
                raise ValueError("the Arrow stream has been read already")
            if not native.take_stream_type(stream[0]):
                return None
            native.take_chunks(stream[0])
        else:
            schema, chunks = source.__arrow_c_array__()
            pointer = PyCapsule_GetPointer(schema, "arrow_schema")
            if not native.take_type((<ArrowSchema*>pointer)[0]):
                return None
            native.take_chunk((<ArrowArray*>PyCapsule_GetPointer(chunks, "arrow_array"))[0])
        self.last, self.fields = native.size(), list(range(native.n_fields()))
        return self

    def __init__(self):
        raise TypeError("use ArrowColumn.of")

    def __len__(self):
        return self.last - self.first

    def __iter__(self):
        for piece in self.pieces(50_000):
            yield from (<ArrowColumn>piece).to_list()

    def __reduce__(self):
        return list, (self.to_list(),)

    @property
    def is_nested(self):
        return self.native.get().is_nested()

    @property
    def names(self):
        """The names of the fields, if the items of the lists are structs."""
        return [name.decode("utf-8", "replace") for name in self.native.get().names]

    def selecting(self, list fields not None):
        """Return the column whose structs have these fields, by number."""
        cdef ArrowColumn other = self.rows(self.first, self.last)
        other.fields = fields
        return other

    cdef ArrowColumn rows(self, Index first, Index last):
        cdef ArrowColumn other = ArrowColumn.__new__(ArrowColumn)
        other.native, other.first, other.last, other.fields = self.native, first, last, self.fields
        return other

    def pieces(self, Index n_words):
        """Yield consecutive columns of about so many words."""
        cdef Index first = self.first, end
        while first < self.last:
            end = self.native.get().end_of_piece(first, self.last, n_words)
            yield self.rows(first, end)
            first = end

    def null_rows(self):
        """Return the numbers of the rows that are null, counted in the whole column."""
        cdef ArrowRows rows
        self.read(-1, rows)
        return self.first + copy_to_array(rows.null_rows.data(), rows.null_rows.size(), "int64")

    def factorize(self):
        """Return (ids, starts, the distinct strings), where a null string has the id -1."""
        cdef ArrowRows rows
        cdef StringTable table = StringTable()
        self.read(0, rows)
        ids = table.number(rows.strings, True)
        if rows.null_strings.empty():
            distinct = list(table)
        else:  # the empty string may be there only for them
            ids[copy_to_array(rows.null_strings.data(), rows.null_strings.size(), "int64")] = -1
            used = np.unique(ids)
            ids = np.searchsorted(used, ids).astype(np.int32) - 1
            distinct = list(table.subset(used[1:].astype(np.int64)))
        return ids, copy_to_array(rows.starts.data(), rows.starts.size(), "int64"), distinct

    cdef int read(self, Index field, ArrowRows& rows) except -1:
        field = field if field < 0 else self.fields[field]
        with nogil:
            self.native.get().read(self.first, self.last, field, rows)
        return 0

    cdef int read_words(self, Index field, ArrowRows& rows) except -1:
        """Read strings of which none may be null within a list."""
        cdef Index row = 0
        self.read(field, rows)
        if rows.null_strings.empty():
            return 0
        while rows.starts[row + 1] <= rows.null_strings[0]:
            row += 1
        raise ValueError(
            f"row {self.first + row} of the Arrow column: item "
            f"{rows.null_strings[0] - rows.starts[row]} is null, but a word must be a string"
        )

    cdef list to_list(self):
        cdef ArrowRows rows
        cdef Index k
        cdef list items, fields = []
        for field in range(len(self.fields)):
            self.read(field, rows)
            fields.append(items := [text_at(rows.strings, k) for k in range(rows.strings.size())])
            for k in rows.null_strings:
                items[k] = None
        if self.names:
            items = list(zip(*fields))
        if self.is_nested:
            items = [items[rows.starts[k]:rows.starts[k + 1]] for k in range(len(self))]
        for k in rows.null_rows:
            items[k] = None
        return items


@cython.final
cdef class ArrowData:
    """An Arrow array to export. It copies the buffers, of which the first is for validity."""

    cdef shared_ptr[OwnedArrow] native

    def __cinit__(
        self, str format, Index length, buffers, children=(), ArrowData dictionary=None,
        Index null_count=0, str name="",
    ):
        self.native = make_shared[OwnedArrow]()
        cdef OwnedArrow* native = self.native.get()
        native.format, native.name = format.encode(), name.encode()
        native.length, native.null_count = length, null_count
        for buffer in buffers:
            data = np.ascontiguousarray(buffer).view(np.uint8)
            native.add_buffer(<const char*>flags(data, len(data)), len(data))
        for child in children:
            native.children.push_back((<ArrowData?>child).native)
        if dictionary is not None:
            native.dictionary = dictionary.native

    def __len__(self):
        return self.native.get().length

    def schema(self):
        return arrow_capsule[ArrowSchema](self.native, "arrow_schema")

    def array(self):
        return arrow_capsule[ArrowArray](self.native, "arrow_array")

    def stream(self):
        return arrow_capsule[ArrowArrayStream](self.native, "arrow_array_stream")
