"""N-gram counts and models. A vocabulary always opens with <unk>, <s> and </s>."""

import numpy as np

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int32_t, uint64_t
from libcpp.string cimport string
from libcpp.string_view cimport string_view
from libcpp.vector cimport vector

from .glue cimport (
    Index,
    Threads,
    copy_to_array,
    ids_within,
    indices_within,
    out_ids,
    out_offsets,
    out_reals,
    raise_in_python,
    reals,
    threads_of,
)
from .features cimport Batch, StringTable, TextBatch
from .strings cimport NativeTable


cdef extern from "ngrams/smoothing.hpp" namespace "loglin" nogil:
    cdef cppclass GramKeys "loglin::KeyTable":
        vector[uint64_t] keys

    cdef cppclass Grams:
        GramKeys table
        vector[Index] counts

    cdef cppclass NGramCounts:
        NGramCounts(Index) except +raise_in_python
        vector[Grams] orders
        void add(const TextBatch&, NativeTable&, Threads) except +raise_in_python
        void renumber(const int32_t*, Index, Threads) except +raise_in_python

    cdef enum class Smoothing:
        kNone

    double smooth(
        NGramCounts&, Smoothing, double, const Index*, vector[Index]&, Threads
    ) except +raise_in_python


cdef extern from "ngrams/sampler.hpp" namespace "loglin" nogil:
    void resize_table[T](vector[T]&, Index) except +raise_in_python

    cdef cppclass Level:
        vector[int32_t] buckets, tags, codes
        vector[double] scores, backoffs
        vector[Index] counts
        Index size()
        Index shape(Index, Index)

    cdef cppclass NGramModel:
        NGramModel() except +raise_in_python
        NGramModel(NGramCounts&, Threads) except +raise_in_python
        vector[Level] levels
        Index n_words()
        void check() except +raise_in_python
        Index find(const int32_t*, Index)
        void score(
            const TextBatch&, const NativeTable&, bint, bint, double*, Index*, Index*,
            vector[vector[double]]*, Threads,
        ) except +raise_in_python
        void next(const int32_t*, Index, double*)

    cdef cppclass NGramSampler:
        NGramSampler(const NGramModel&, Threads) except +raise_in_python
        void sample(
            Index, const vector[int32_t]&, Index, uint64_t, vector[int32_t]&, vector[Index]&,
            Threads,
        ) except +raise_in_python


cdef extern from "ngrams/arpa.hpp" namespace "loglin" nogil:
    cdef cppclass ArpaReader:
        bint has_zeros
        bint add(string_view, Index, NativeTable&, NGramCounts&) except +raise_in_python

    void check_marks "loglin::ArpaReader::check_marks"(NGramCounts&) except +raise_in_python

    cdef cppclass NGramListing:
        NGramListing(const NGramModel&) except +raise_in_python
        bint has_zeros()
        void write_words(Index, Index, int32_t*)
        string lines(Index, Index, Index, const NativeTable&) except +raise_in_python


MARKS = ("<unk>", "<s>", "</s>")
SMOOTHINGS = ("kneser-ney", "witten-bell", "additive", "none")


cdef extern from "support/system.hpp" namespace "loglin":
    cdef struct LargeAllocator:
        pass

    void use_native_allocator "loglin::use_allocator"(const LargeAllocator*)


def use_allocator(size_t address):
    use_native_allocator(<const LargeAllocator*>address)


cdef class Counts:
    """Filled from text or from ARPA entries; `finish` then uses it up."""

    cdef NGramCounts* native
    cdef ArpaReader reader
    cdef readonly StringTable vocabulary

    def __cinit__(self, Index order, bint has_zeros=False):
        self.native, self.vocabulary = new NGramCounts(max(order, 1)), StringTable(MARKS)
        self.reader.has_zeros = has_zeros

    def __dealloc__(self):
        del self.native

    def add(self, Batch batch not None):
        with nogil:
            self.native.add(batch.native[0], self.vocabulary.table, threads_of(1))

    def word_counts(self):
        cdef vector[Index]* counts = &self.native.orders[0].counts
        return copy_to_array(counts.data(), counts.size(), "int64")

    def bigrams(self):
        """Return the first word, the second word and the count of each bigram."""
        cdef Grams* grams = &self.native.orders.at(1)
        keys = copy_to_array(grams.table.keys.data(), grams.counts.size(), "int64")
        return keys >> 32, keys & 0xFFFFFFFF, copy_to_array(grams.counts.data(), len(keys), "int64")

    def keep_words(self, kept):
        numbers = np.where(kept, np.cumsum(kept) - 1, 0).astype(np.int32)
        cdef Index before = len(self.vocabulary), n = kept.sum()
        cdef const int32_t* moved = ids_within(numbers, before, 0, n)
        with nogil:
            self.native.renumber(moved, n, threads_of(1))
        self.vocabulary = self.vocabulary.subset(np.flatnonzero(kept))

    def smooth(self, str method, double alpha, vector[Index] thresholds):
        cdef int number = SMOOTHINGS.index(method)
        cdef vector[Index] fallbacks
        cdef double value
        thresholds.resize(self.native.orders.size())
        with nogil:
            value = smooth(
                self.native[0], <Smoothing>number, alpha, thresholds.data(), fallbacks,
                threads_of(1),
            )
        return value, fallbacks

    def add_entry(self, str line, size_t order):
        """Return whether the n-gram is new."""
        cdef Py_ssize_t size
        cdef const char* text = PyUnicode_AsUTF8AndSize(line, &size)
        if order >= self.native.orders.size():
            raise IndexError(order)
        return self.reader.add(
            string_view(text, size), order, self.vocabulary.table, self.native[0]
        )

    def check_marks(self):
        check_marks(self.native[0])

    def finish(self):
        cdef Table table = Table.__new__(Table)
        with nogil:
            table.native = new NGramModel(self.native[0], threads_of(1))
        return table


cdef class Table:
    cdef NGramModel* native
    cdef NGramSampler* sampler

    def __init__(self, levels):
        """Build a table from the result of `arrays`, and check it."""
        cdef Level* level
        cdef Index order, n
        cdef const Index* listed
        self.native = new NGramModel()
        self.native.levels.resize(max(len(levels), 1))
        for order, (sizes, tags, scores, codes, backoffs, counts) in enumerate(levels):
            level, n = &self.native.levels[order], len(scores)
            take_reals(level.scores, scores, n)
            take_reals(level.backoffs, backoffs, len(counts))
            take_ids(level.codes, codes, n, len(counts))
            if len(counts):
                listed = indices_within(counts, len(counts), 0, 2**62)
                level.counts.assign(<Index*>listed, <Index*>listed + len(counts))
            if order:
                if sizes.min(initial=0) < 0 or sizes.sum() != n:
                    raise ValueError("inconsistent n-grams")
                buckets = np.append(0, np.cumsum(sizes)).astype(np.int32)
                take_ids(level.buckets, buckets, level.shape(n, (level - 1).size()), n + 1)
                take_ids(level.tags, tags, n, 2**31)
        if self.native.n_words() < len(MARKS):
            raise ValueError("inconsistent n-grams")
        self.native.check()

    def __dealloc__(self):
        del self.sampler
        del self.native

    def arrays(self):
        cdef Level* level
        levels = []
        for order in range(self.native.levels.size()):
            level = &self.native.levels[order]
            levels.append([
                np.diff(copy_to_array(level.buckets.data(), level.buckets.size(), "int32")),
                copy_to_array(level.tags.data(), level.tags.size(), "int32"),
                copy_to_array(level.scores.data(), level.size(), "float64"),
                copy_to_array(level.codes.data(), level.size(), "int32"),
                copy_to_array(level.backoffs.data(), level.backoffs.size(), "float64"),
                copy_to_array(level.counts.data(), level.counts.size(), "int64"),
            ])
        return levels

    def sizes(self):
        return [self.native.levels[k].size() for k in range(self.native.levels.size())]

    def find(self, words):
        """Return an n-gram's log probability and count, or None."""
        cdef Index n = len(words), k = -1
        if n:
            k = self.native.find(ids_within(words, n, 0, self.native.n_words()), n)
        if k < 0:
            return None
        cdef Level* level = &self.native.levels[n - 1]
        return level.scores[k], level.counts[level.codes[k]]

    def score(
        self, Batch batch not None, StringTable vocabulary not None, bint bos, bint eos,
        bint per_word, int n_threads,
    ):
        cdef Index n = len(batch)
        cdef vector[vector[double]] word_scores
        totals, lengths, unknown = np.empty(n), np.empty(n, np.int64), np.empty(n, np.int64)
        cdef double* to_totals = out_reals(totals, n)
        cdef Index* to_lengths = out_offsets(lengths, n)
        cdef Index* to_unknown = out_offsets(unknown, n)
        self.check(vocabulary)
        with nogil:
            self.native.score(
                batch.native[0], vocabulary.table, bos, eos, to_totals, to_lengths, to_unknown,
                &word_scores if per_word else NULL, threads_of(n_threads),
            )
        parts = [
            copy_to_array(word_scores[k].data(), word_scores[k].size(), "float64")
            for k in range(word_scores.size())
        ]
        return totals, lengths, unknown, np.concatenate([np.empty(0), *parts])

    def next(self, words):
        cdef Index n = self.native.n_words()
        scores = np.empty(n)
        self.native.next(ids_within(words, len(words), 0, n), len(words), out_reals(scores, n))
        return scores

    def sample(self, Index n, prefix, Index longest, uint64_t seed):
        cdef vector[int32_t] first, words
        cdef vector[Index] ends = [0]
        take_ids(first, prefix, len(prefix), self.native.n_words())
        if self.sampler == NULL:
            self.sampler = new NGramSampler(self.native[0], threads_of(1))
        with nogil:
            self.sampler.sample(n, first, longest, seed, words, ends, threads_of(1))
        return (
            copy_to_array(words.data(), words.size(), "int32"),
            copy_to_array(ends.data(), ends.size(), "int64"),
        )

    cdef int check(self, StringTable vocabulary) except -1:
        if len(vocabulary) != self.native.n_words():
            raise ValueError("the vocabulary does not match the n-grams")
        return 0


cdef class Listing:
    cdef NGramListing* native
    cdef Table table

    def __cinit__(self, Table table not None):
        self.table, self.native = table, new NGramListing(table.native[0])

    def __dealloc__(self):
        del self.native

    def has_zeros(self):
        return self.native.has_zeros()

    def words(self, size_t order, size_t first, size_t most):
        cdef Index n = len(range(self.table.sizes()[order])[first:first + most]), k
        rows = np.empty((n, order + 1), np.int32)
        cdef int32_t* out = out_ids(rows, rows.size)
        for k in range(n):
            self.native.write_words(order, first + k, out + k * (order + 1))
        return rows

    def lines(self, size_t order, size_t first, size_t most, StringTable vocabulary not None):
        cdef Index last = min(first + most, self.table.sizes()[order])
        self.table.check(vocabulary)
        return self.native.lines(order, first, last, vocabulary.table)


cdef int take_ids(vector[int32_t]& to, array, Index n, Index high) except -1:
    cdef int32_t* data = <int32_t*>ids_within(array, n, 0, high)
    resize_table(to, n)
    to.assign(data, data + n)
    return 0


cdef int take_reals(vector[double]& to, array, Index n) except -1:
    cdef double* data = <double*>reals(array, n)
    if not (array < 1000).all():
        raise ValueError("inconsistent n-grams")
    resize_table(to, n)
    to.assign(data, data + n)
    return 0
