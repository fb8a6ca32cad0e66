# Makes a plain table, from text or from the entries of an ARPA file.

import numpy as np

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int32_t, uint32_t
from libcpp.string_view cimport string_view
from libcpp.vector cimport vector

from .features cimport Batch, StringTable, TextBatch
from .glue cimport (
    Index, Threads, copy_to_array, ids_within, out_offsets, raise_in_python, threads_of,
)
from .strings cimport Array, NativeTable


cdef extern from "ngrams/smoothing.hpp" namespace "loglin" nogil:
    cdef struct LargeAllocator:
        pass

    void use_native_allocator "loglin::use_allocator"(const LargeAllocator*)

    cdef cppclass WordStream:
        WordStream(Index, bint)
        Array[int32_t] words
        Array[uint32_t] weights
        void add(const TextBatch&, NativeTable&, Threads) except +raise_in_python
        void add(const int32_t*, const uint32_t*, Index, const int32_t*) except +raise_in_python
        void renumber(const int32_t*)
        void count_words(Index, Index*)

    cdef enum class Smoothing:
        kNone

    cdef cppclass Estimation:
        Estimation(Smoothing, double, vector[Index], Threads) except +raise_in_python
        double log_likelihood
        vector[Index] fallbacks
        NGramModel* run(WordStream&, Index) except +raise_in_python


cdef extern from "ngrams/arpa.hpp" namespace "loglin" nogil:
    cdef cppclass NativeArpaReader "loglin::ArpaReader":
        NativeArpaReader(Index, bint) except +raise_in_python
        bint add(string_view, Index, NativeTable&) except +raise_in_python
        void check_marks() except +raise_in_python
        NGramModel* finish(Threads) except +raise_in_python


SMOOTHINGS = ("kneser-ney", "witten-bell", "additive", "none")


def use_allocator(size_t address):
    use_native_allocator(<const LargeAllocator*>address)


cdef class Counts:
    """Text to count; see ngrams/word_stream.hpp. `estimate` uses it up."""

    cdef WordStream* native
    cdef readonly StringTable vocabulary
    cdef Index order
    cdef int n_threads

    def __cinit__(self, Index order, int n_threads=1, bint is_thorough=False):
        self.order, self.n_threads = max(order, 1), n_threads
        self.native, self.vocabulary = new WordStream(self.order, is_thorough), StringTable(MARKS)

    def __dealloc__(self):
        del self.native

    def add(self, Batch batch not None):
        with nogil:
            self.native.add(batch.native[0], self.vocabulary.table, threads_of(self.n_threads))

    def contents(self):
        """Return what `absorb` takes."""
        cdef Index n = self.native.words.size()
        words = copy_to_array(self.native.words.data(), n, "int32")
        return self.vocabulary, words, copy_to_array(self.native.weights.data(), n, "int32")

    def absorb(self, StringTable vocabulary not None, words not None, weights not None):
        numbers = self.vocabulary.add(vocabulary)
        cdef Index n = len(words), n_words = len(numbers)
        self.native.add(
            ids_within(words, n, -1, n_words), <const uint32_t*>any_ids(weights, n), n,
            any_ids(numbers, n_words),
        )

    def word_counts(self):
        counts = np.empty(len(self.vocabulary), np.int64)
        self.native.count_words(len(counts), out_offsets(counts, len(counts)))
        return counts

    def keep_words(self, kept):
        numbers = np.where(kept, np.cumsum(kept) - 1, 0).astype(np.int32)
        self.native.renumber(ids_within(numbers, len(self.vocabulary), 0, kept.sum()))
        self.vocabulary = self.vocabulary.subset(np.flatnonzero(kept))

    def estimate(self, str method, double alpha, vector[Index] thresholds):
        """Return the table, the log-likelihood, and the orders whose discounts fell back."""
        cdef int number = SMOOTHINGS.index(method)
        cdef Index n_words = len(self.vocabulary)
        cdef NGramModel* model
        thresholds.resize(self.order)
        cdef Estimation* estimation = new Estimation(
            <Smoothing>number, alpha, thresholds, threads_of(self.n_threads)
        )
        try:
            with nogil:
                model = estimation.run(self.native[0], n_words)
            return plain_table(model), estimation.log_likelihood, estimation.fallbacks
        finally:
            del estimation


cdef class ArpaReader:
    cdef NativeArpaReader* native
    cdef readonly StringTable vocabulary

    def __cinit__(self, Index order, bint has_zeros):
        self.native = new NativeArpaReader(max(order, 1), has_zeros)
        self.vocabulary = StringTable(MARKS)

    def __dealloc__(self):
        del self.native

    def add_entry(self, str line, size_t order):
        """Return whether the n-gram is new."""
        cdef Py_ssize_t size
        cdef const char* text = PyUnicode_AsUTF8AndSize(line, &size)
        return self.native.add(string_view(text, size), order, self.vocabulary.table)

    def check_marks(self):
        self.native.check_marks()

    def finish(self):
        cdef NGramModel* model
        with nogil:
            model = self.native.finish(threads_of(1))
        return plain_table(model)
