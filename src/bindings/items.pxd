from libc.stdint cimport int32_t
from libcpp.vector cimport vector

cimport cython

from .glue cimport Index
from .strings cimport Strings, StringTable


@cython.final
cdef class ItemReader:
    cdef StringTable table
    cdef bint grow, crfsuite, skips_zeros
    cdef Strings pending  # names that are not yet looked up
    cdef Strings prefix  # one open string: the keys of the dicts around the current value
    cdef vector[int32_t] ids
    cdef vector[double] values  # as far as the last one that is not 1
    cdef vector[Index] offsets
    cdef StringTable spellings  # names that needed normalising; None if names are not normalised
    cdef Strings normal_forms  # of each of the spellings
    cdef readonly Index n_unknown  # attributes that were dropped, but for those whose value is 0
    cdef readonly dict blocks  # name -> ([row, ...], [1-D array, ...])

    cpdef read(self, items)
    cpdef take(self, ItemReader other)
    cdef void clear(self) noexcept
    cdef int settle(self) except -1
    cdef int flush(self) except -1
    cdef int look_up(self, const Strings& names, int32_t* ids) except -1
    cdef int look_up_normalized(self, int32_t* ids) except -1
    cdef inline object text_of(self, key)
    cdef str name_of(self, key)
    cdef int read_attributes(self, list item) except -1
    cdef int add_number(self, key, double value) except -1
    cdef int read_mapping(self, item, int depth) except -1
    cdef int read_nested(self, key, item, int depth) except -1
    cdef int read_value(self, key, value, int depth) except -1
