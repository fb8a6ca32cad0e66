# The forms of an n-gram model: plain, packed, KenLM's probing tables, and a mixture.

import numpy as np

cimport cython
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libcpp.string cimport string
from libcpp.vector cimport vector

from .features cimport Batch, StringTable, TextBatch
from .glue cimport (
    Index,
    Threads,
    copy_to_array,
    flags,
    ids_within,
    indices_within,
    out_offsets,
    out_reals,
    raise_in_python,
    reals,
    threads_of,
)
from .strings cimport Array, NativeTable, Strings


cdef extern from "ngrams/sampler.hpp" namespace "loglin" nogil:
    cdef cppclass ScoredWords:
        vector[int32_t] words, lengths, ids
        vector[double] scores
        Strings tokens
        vector[Index] ends

    cdef struct SentenceScores:
        double* totals
        Index* lengths
        Index* unknown

    cdef cppclass LanguageModel:
        Index order()
        Index n_words()
        void score(ScoredWords&) except +raise_in_python
        double step(ScoredWords&) except +raise_in_python
        void next(const int32_t*, Index, double*) except +raise_in_python
        void score_tokens(
            const NativeTable&, bint, bint, ScoredWords&, SentenceScores, vector[double]*
        ) except +raise_in_python
        void score_batch(
            const TextBatch&, const NativeTable&, bint, bint, SentenceScores,
            vector[vector[double]]*, Threads,
        ) except +raise_in_python

    cdef cppclass Level:
        Index range, shift
        Array[int32_t] buckets, tags
        Array[uint32_t] codes
        Array[double] scores, backoffs
        Array[Index] counts
        Index size()
        Index n_buckets()
        double score(Index)
        Index count(Index)
        void check(Index) except +raise_in_python
        void check_arrays(Threads) except +raise_in_python

    cdef cppclass LevelShape:
        Index range, shift

    LevelShape usual_shape "loglin::LevelShape::of"(Index, Index)

    cdef cppclass PackedLevel:
        PackedLevel()
        PackedLevel(
            const Level&, Index, const int32_t*, Index, const int32_t*, Index, Threads
        ) except +raise_in_python
        Index range, shift, n, tag_bits, score_bits, backoff_bits, distance_bits
        Array[int32_t] bases
        Array[char] distances, entries
        Array[double] scores, backoffs
        Level unpacked() except +raise_in_python
        void check(Index) except +raise_in_python
        void check_arrays(bint) except +raise_in_python

    cdef cppclass NGramModel(LanguageModel):
        vector[Level] levels
        Index find(const int32_t*, Index)

    cdef cppclass PackedModel(LanguageModel):
        vector[PackedLevel] levels

    cdef cppclass Sampler:
        void sample(
            Index, const vector[int32_t]&, Index, uint64_t, vector[int32_t]&, vector[Index]&,
            Threads,
        ) except +raise_in_python

    Sampler* new_sampler(const LanguageModel&, Threads) except +raise_in_python


cdef extern from "ngrams/probing_model.hpp" namespace "loglin" nogil:
    cdef struct ProbingSlots "loglin::ProbingModel::Table":
        const char* slots
        Index n_slots
        Index width
        Index n_listed

    cdef cppclass ProbingModel(LanguageModel):
        ProbingModel(vector[ProbingSlots], const int32_t*, Index, Threads) except +raise_in_python


cdef extern from "ngrams/mixture.hpp" namespace "loglin" nogil:
    cdef cppclass Mixture(LanguageModel):
        Mixture(Index)
        void add(const LanguageModel&, const int32_t*, double) except +raise_in_python


cdef extern from "ngrams/arpa.hpp" namespace "loglin" nogil:
    cdef cppclass NGramListing:
        NGramListing(const NGramModel&, Threads) except +raise_in_python
        bint has_zeros()
        void write_words(Index, Index, int32_t*)
        string lines(Index, Index, Index, const NativeTable&) except +raise_in_python


@cython.final
cdef class View:
    """Shows numpy some of a table's memory, and keeps the table alive."""

    cdef readonly dict __array_interface__
    cdef object owner


cdef object view_of(owner, const void* data, Index size, str typestr):
    if not size:
        return np.empty(0, typestr)
    cdef View view = View.__new__(View)
    view.owner = owner
    view.__array_interface__ = {"shape": (size,), "typestr": typestr, "data": (<size_t>data, True)}
    return np.asarray(view)


cdef const int32_t* any_ids(array, Index size) except? NULL:
    """Check only the type and the size."""
    if array.dtype != np.int32 or array.shape != (size,) or not array.flags.aligned:
        raise ValueError("inconsistent n-grams")
    return <const int32_t*>flags(array.view(np.uint8), 4 * size)


cdef class Table:
    """Any form of model. It reads the arrays that it was made from in place."""

    cdef LanguageModel* model
    cdef Sampler* sampler
    cdef object borrowed

    def __dealloc__(self):
        del self.sampler
        del self.model

    @property
    def order(self):
        return self.model.order()

    @property
    def n_words(self):
        return self.model.n_words()

    def score(
        self, Batch batch not None, StringTable vocabulary not None, bint bos, bint eos,
        bint per_word, int n_threads,
    ):
        cdef Index n = len(batch)
        cdef vector[vector[double]] word_scores
        totals, lengths, unknown = np.empty(n), np.empty(n, np.int64), np.empty(n, np.int64)
        cdef SentenceScores out = SentenceScores(
            out_reals(totals, n), out_offsets(lengths, n), out_offsets(unknown, n)
        )
        self.check(vocabulary)
        with nogil:
            self.model.score_batch(
                batch.native[0], vocabulary.table, bos, eos, out,
                &word_scores if per_word else NULL, threads_of(n_threads),
            )
        parts = [
            copy_to_array(word_scores[k].data(), word_scores[k].size(), "float64")
            for k in range(word_scores.size())
        ]
        return totals, lengths, unknown, np.concatenate([np.empty(0), *parts])

    def next(self, words):
        cdef Index n = self.model.n_words()
        scores = np.empty(n)
        self.model.next(ids_within(words, len(words), 0, n), len(words), out_reals(scores, n))
        return scores

    def sample(self, Index n, prefix, Index longest, uint64_t seed):
        cdef vector[int32_t] first, words
        cdef vector[Index] ends = [0]
        cdef int32_t* given = <int32_t*>ids_within(prefix, len(prefix), 0, self.model.n_words())
        first.assign(given, given + len(prefix))
        with cython.critical_section(self):
            if self.sampler == NULL:
                self.sampler = new_sampler(self.model[0], threads_of(1))
        with nogil:
            self.sampler.sample(n, first, longest, seed, words, ends, threads_of(1))
        return (
            copy_to_array(words.data(), words.size(), "int32"),
            copy_to_array(ends.data(), ends.size(), "int64"),
        )

    cdef int check(self, StringTable vocabulary) except -1:
        if len(vocabulary) != self.model.n_words():
            raise ValueError("the vocabulary does not match the n-grams")
        return 0

    cdef int check_size(self) except -1:
        if not self.model.order() or not len(MARKS) <= self.model.n_words() <= 2**27:
            raise ValueError("inconsistent n-grams")
        return 0


cdef class PlainTable(Table):
    cdef NGramModel* native

    def __init__(self, levels, int n_threads):
        """Check what `arrays` returned. Without its shape, a level has the usual one."""
        cdef Level* level
        cdef Index order, n, n_codes
        cdef LevelShape usual
        if self.model != NULL:
            raise TypeError("a table is made only once")
        self.model = self.native = new NGramModel()
        self.borrowed = levels = [tuple(arrays) for arrays in levels]
        self.native.levels.resize(len(levels))
        for order, (shape, buckets, tags, scores, codes, backoffs, counts) in enumerate(levels):
            level, n, n_codes = &self.native.levels[order], len(scores), len(counts)
            level.scores.borrow(reals(scores, n), n)
            level.codes.borrow(<const uint32_t*>any_ids(codes, n), n)
            level.backoffs.borrow(reals(backoffs, n_codes), len(backoffs))
            level.counts.borrow(indices_within(counts, n_codes, 0, 2**62), n_codes)
            if order:
                usual = usual_shape(n, (level - 1).size())
                level.range, level.shift = (usual.range, usual.shift) if shape is None else shape
                level.check((level - 1).size())
                level.buckets.borrow(any_ids(buckets, level.n_buckets() + 1), len(buckets))
                level.tags.borrow(any_ids(tags, n), n)
            with nogil:
                level.check_arrays(threads_of(n_threads))
        self.check_size()

    def arrays(self):
        """Return the shape of each level, and views of its arrays."""
        cdef Level* level
        levels = []
        for order in range(self.native.levels.size()):
            level = &self.native.levels[order]
            levels.append([
                (level.range, level.shift),
                view_of(self, level.buckets.data(), level.buckets.size(), "<i4"),
                view_of(self, level.tags.data(), level.tags.size(), "<i4"),
                view_of(self, level.scores.data(), level.size(), "<f8"),
                view_of(self, level.codes.data(), level.size(), "<i4"),
                view_of(self, level.backoffs.data(), level.backoffs.size(), "<f8"),
                view_of(self, level.counts.data(), level.counts.size(), "<i8"),
            ])
        return levels

    def sizes(self):
        return [self.native.levels[k].size() for k in range(self.native.levels.size())]

    def find(self, words):
        """Return an n-gram's log probability and count, or None."""
        cdef Index n = len(words), k = -1
        if n:
            k = self.native.find(ids_within(words, n, 0, self.model.n_words()), n)
        if k < 0:
            return None
        return self.native.levels[n - 1].score(k), self.native.levels[n - 1].count(k)

    def packed_level(self, size_t order, score_codes, scores, backoff_codes, backoffs):
        """Return a level as `PackedTable` takes it, given codes for its scores and back-offs."""
        cdef Level* level = &self.native.levels.at(order)
        cdef PackedLevel* packed = new PackedLevel(
            level[0], self.model.n_words(),
            ids_within(score_codes, level.size(), 0, len(scores)), len(scores),
            ids_within(backoff_codes, level.backoffs.size(), 0, len(backoffs)), len(backoffs),
            threads_of(1),
        )
        try:
            return [
                (packed.range, packed.shift, packed.n),
                (packed.tag_bits, packed.score_bits, packed.backoff_bits, packed.distance_bits),
                copy_to_array(packed.bases.data(), packed.bases.size(), "int32"),
                copy_to_array(packed.distances.data(), packed.distances.size(), "uint8"),
                copy_to_array(packed.entries.data(), packed.entries.size(), "uint8"),
                np.pad(scores, (0, (<Index>1 << packed.score_bits) - len(scores))),
                np.pad(backoffs, (0, (<Index>1 << packed.backoff_bits) - len(backoffs))),
            ]
        finally:
            del packed


cdef PlainTable plain_table(NGramModel* native):
    cdef PlainTable table = PlainTable.__new__(PlainTable)
    table.model = table.native = native
    return table


cdef class PackedTable(Table):
    cdef PackedModel* native

    def __cinit__(self, levels):
        cdef PackedLevel* level
        cdef Index order
        self.model = self.native = new PackedModel()
        self.borrowed = levels = [tuple(arrays) for arrays in levels]
        self.native.levels.resize(len(levels))
        for order, (shape, bits, bases, distances, entries, scores, backoffs) in enumerate(levels):
            level = &self.native.levels[order]
            level.range, level.shift, level.n = shape
            level.tag_bits, level.score_bits, level.backoff_bits, level.distance_bits = bits
            level.bases.borrow(any_ids(bases, len(bases)), len(bases))
            level.distances.borrow(<const char*>flags(distances, len(distances)), len(distances))
            level.entries.borrow(<const char*>flags(entries, len(entries)), len(entries))
            level.scores.borrow(reals(scores, len(scores)), len(scores))
            level.backoffs.borrow(reals(backoffs, len(backoffs)), len(backoffs))
            level.check((level - 1).n if order else 1)
            level.check_arrays(order > 0)
        self.check_size()

    def sizes(self):
        return [self.native.levels[k].n for k in range(self.native.levels.size())]

    def unpacked(self):
        cdef PlainTable table = plain_table(new NGramModel())
        table.native.levels.resize(self.native.levels.size())
        for k in range(self.native.levels.size()):
            table.native.levels[k] = self.native.levels[k].unpacked()
        return table


cdef class ProbingTable(Table):
    """`tables` has (first byte, slots, bytes a slot, n-grams) for each order."""

    def __cinit__(self, data not None, tables, ids not None, int n_threads):
        cdef const char* start = <const char*>flags(data, len(data))
        cdef vector[ProbingSlots] slots
        cdef Index n_words = len(ids)
        for k, (first, n_slots, width, n_listed) in enumerate(tables):
            is_inside = 0 <= first <= first + n_slots * width <= len(data) and n_slots > 0
            if not is_inside or width != (8 if k == 0 else 16 if k + 1 < len(tables) else 12):
                raise ValueError("its tables do not fit into it")
            slots.push_back(ProbingSlots(start + <Index>first, n_slots, width, n_listed))
        cdef const int32_t* numbers = ids_within(ids, n_words, 0, slots.at(0).n_slots)
        self.borrowed = data, ids
        with nogil:
            self.model = new ProbingModel(slots, numbers, n_words, threads_of(n_threads))
        self.check_size()


cdef class MixtureTable(Table):
    """`ids` has a row for each table, with its number for each word."""

    def __cinit__(self, list tables not None, ids not None, weights):
        cdef Index n = ids.shape[1]
        cdef Table table
        cdef Mixture* native = new Mixture(n)
        self.model, self.borrowed = native, (list(tables), ids)
        for given, row, weight in zip(tables, ids, weights, strict=True):
            table = <Table?>given
            native.add(table.model[0], ids_within(row, n, 0, table.model.n_words()), weight)
        self.check_size()


cdef class Listing:
    cdef NGramListing* native
    cdef PlainTable table

    def __cinit__(self, PlainTable table not None):
        self.table, self.native = table, new NGramListing(table.native[0], threads_of(1))

    def __dealloc__(self):
        del self.native

    def has_zeros(self):
        return self.native.has_zeros()

    def words(self, size_t order, size_t first, size_t most):
        cdef Index n = len(range(self.table.sizes()[order])[first:first + most]), k
        cdef vector[int32_t] rows = vector[int32_t](n * (order + 1))
        for k in range(n):
            self.native.write_words(order, first + k, &rows[k * (order + 1)])
        return copy_to_array(rows.data(), rows.size(), "int32").reshape(n, order + 1)

    def lines(self, size_t order, size_t first, size_t most, StringTable vocabulary not None):
        cdef Index last = min(first + most, self.table.sizes()[order])
        self.table.check(vocabulary)
        return self.native.lines(order, first, last, vocabulary.table)
