cimport cython
from libcpp.vector cimport vector

from .glue cimport Index, raise_in_python
from .strings cimport NativeTable, Strings


cdef extern from "ngrams/sentences.hpp" namespace "loglin" nogil:
    cdef cppclass TextBatch:
        TextBatch(bint) except +raise_in_python
        Strings pieces
        vector[Index] totals
        void close(bint) except +raise_in_python
        Index size()
        void split(Index, Index, Strings&, vector[Index]&) except +raise_in_python


cdef class StringTable:
    cdef NativeTable table
    cdef object borrowed  # the arrays that the table reads in place
    cdef object number(self, const Strings& texts, bint grow)


@cython.final
cdef class Batch:
    cdef TextBatch* native
    cdef str form
    cdef bint characters
    cdef readonly Index n_long  # tokens that should have been single characters
    cdef int take_tokens(self, sentence, Index number) except -1
    cdef int take_lines(self, str text) except -1
    cdef int take_column(self, column) except -1
    cdef int take(self, token, Index number, Index k) except -1
