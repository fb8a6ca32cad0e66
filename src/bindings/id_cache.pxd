from cpython.ref cimport PyObject
from libc.stdint cimport int32_t


cdef extern from "bindings/id_cache.hpp" namespace "loglin":
    cdef cppclass IdCache:
        int32_t find(PyObject*)
        void insert(object, int32_t) except +
