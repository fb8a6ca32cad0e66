from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

ctypedef int64_t Index


cdef extern from "bindings/glue.hpp" namespace "loglin":
    cdef struct Threads:
        int count

    Threads threads_of(int count) noexcept nogil
    void raise_in_python()

    const double* reals "loglin::array_data<const double>"(object, Index) except +raise_in_python
    const uint8_t* flags "loglin::array_data<const uint8_t>"(object, Index) except +raise_in_python
    double* out_reals "loglin::array_data<double>"(object, Index) except +raise_in_python
    int32_t* out_ids "loglin::array_data<int32_t>"(object, Index) except +raise_in_python
    Index* out_offsets "loglin::array_data<int64_t>"(object, Index) except +raise_in_python
    const int32_t* ids_within "loglin::bounded_data<int32_t>"(
        object, Index size, Index low, Index high
    ) except +raise_in_python
    const Index* indices_within "loglin::bounded_data<int64_t>"(
        object, Index size, Index low, Index high
    ) except +raise_in_python
    const Index* offsets_data(object, Index n, Index total, Index least) except +raise_in_python


cdef inline object copy_to_array(const void* data, Index size, str dtype):
    import numpy

    array = numpy.empty(size, dtype)
    if size:
        memcpy(<void*><size_t>array.__array_interface__["data"][0], data, array.nbytes)
    return array


cdef inline int check_sequence(object sequence, Index number, str noun) except -1:
    # Iterating over a string yields its letters, and over a table its column names.
    if (
        isinstance(sequence, (str, bytes, dict))
        or not hasattr(sequence, "__iter__")
        or hasattr(sequence, "columns")
    ):
        raise TypeError(
            f"sequence {number} should be a list of {noun}s, "
            f"found the {type(sequence).__name__} {sequence!r:.60}"
        )
    return 0
