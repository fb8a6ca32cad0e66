from cpython.ref cimport PyObject
from libc.stdint cimport int32_t


cdef extern from "bindings/recent.hpp" namespace "loglin":
    cdef cppclass Recent:
        int32_t find(PyObject*)
        void note(object, int32_t) except +
