from cpython.ref cimport PyObject
from libc.stdint cimport int32_t


cdef extern from "bindings/identity_cache.hpp" namespace "loglin":
    cdef cppclass IdentityCache:
        int32_t find(PyObject*)
        void insert(object, int32_t) except +
