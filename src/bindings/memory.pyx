"""Large arrays: a budget that moves them to temporary files, and their checksums."""

import os
import zlib

from numpy._core._multiarray_umath import _ARRAY_API

from libc.stdint cimport uint32_t
from libcpp.string cimport string

from .glue cimport Index, Threads, flags, raise_in_python, threads_of


cdef extern from "bindings/numpy_allocator.hpp" namespace "loglin":
    cdef cppclass MemoryBudget:
        MemoryBudget(Index, string) except +raise_in_python
        int error

    const void* allocator "(&loglin::MemoryBudget::kAllocator)"
    const void* releaser "(&loglin::MemoryBudget::kReleaser)"
    void drop_pages_of "loglin::MemoryBudget::drop_pages_of"(const char*, size_t)
    object budget_handler()
    object set_numpy_handler(object, object)


cdef extern from "memory/crc_folding.hpp" namespace "loglin" nogil:
    bint fold_crc(const char*, Index, uint32_t&, Threads) except +raise_in_python


# For the `use_allocator` of the other compiled modules.
ALLOCATOR, RELEASER = <size_t>allocator, <size_t>releaser


cdef class Budget:
    """Within a `with`, this thread's large arrays take at most so many bytes of memory."""

    cdef MemoryBudget* native
    cdef Index n_bytes
    cdef object folder, earlier_handler

    def __cinit__(self, Index n_bytes, folder):
        self.n_bytes, self.folder = n_bytes, folder

    def __enter__(self):
        if self.native != NULL:
            raise ValueError("this budget is in use")
        self.native = new MemoryBudget(self.n_bytes, os.fsencode(self.folder))
        self.earlier_handler = set_numpy_handler(_ARRAY_API, budget_handler())

    def __exit__(self, _kind, error, _traceback):
        if self.native == NULL:
            return
        cdef int number = self.native.error
        del self.native
        self.native = NULL
        set_numpy_handler(_ARRAY_API, self.earlier_handler)
        if number and isinstance(error, MemoryError):
            cause = f"{os.strerror(number)}, for temporary files; set TMPDIR to another folder"
            raise OSError(number, cause, self.folder) from None


def drop_pages(data not None):
    """Let the system take back the memory of some bytes, if they lie in a budget's file."""
    drop_pages_of(<const char*>flags(data, len(data)), len(data))


def crc32(data not None, uint32_t crc=0, int n_threads=1):
    """Return what `zlib.crc32` does."""
    cdef Index n_blocks = len(data) // 64
    cdef const char* start = <const char*>flags(data, len(data))
    cdef bint is_folded
    with nogil:
        is_folded = fold_crc(start, n_blocks, crc, threads_of(n_threads))
    return zlib.crc32(data[64 * n_blocks:] if is_folded else data, crc)
