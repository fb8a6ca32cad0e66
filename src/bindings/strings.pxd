from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int32_t

from .glue cimport Index, raise_in_python


cdef extern from "support/string_table.hpp" namespace "loglin" nogil:
    cdef cppclass Array[T]:
        size_t size()
        T* data()
        const T* const_data "data"()
        T& operator[](size_t)
        void push_back(T) except +raise_in_python
        void resize(size_t) except +raise_in_python
        void borrow(const T*, size_t)

    cdef cppclass Strings:
        Array[char] bytes
        Index end
        Array[Index] offsets
        Index size()
        void extend(const char*, Index) except +raise_in_python
        void close() except +raise_in_python
        void clear()

    cdef cppclass NativeTable "loglin::StringTable":
        Index size()
        const Strings& strings()
        void find_all(const Strings&, int32_t*)
        void add_all(const Strings&, int32_t*) except +raise_in_python
        void reserve(Index) except +raise_in_python
        void borrow(const NativeTable&)
        bint is_borrowed()
        Index n_slots()
        void write_slots(int32_t*)
        void restore(Strings&, const int32_t*, Index) except +raise_in_python


cdef extern from "Python.h":
    void prefetch "__builtin_prefetch"(const void*) noexcept nogil
    bint PyUnicode_IS_ASCII(object)
    const void* PyUnicode_DATA(object)
    Py_ssize_t PyUnicode_GET_LENGTH(object)


cdef inline int extend(Strings& strings, object text) except -1:
    cdef Py_ssize_t size
    cdef const char* data
    if type(text) is str and PyUnicode_IS_ASCII(text):
        data, size = <const char*>PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text)
    else:
        data = PyUnicode_AsUTF8AndSize(text, &size)
    strings.extend(data, size)
    return 0


cdef inline int push(Strings& strings, object text) except -1:
    extend(strings, text)
    strings.close()
    return 0


cdef inline str text_at(const Strings& strings, Index i):
    if strings.offsets[i] == strings.offsets[i + 1]:
        return ""
    return (&strings.bytes[0])[strings.offsets[i]:strings.offsets[i + 1]].decode("utf-8")
