# Charts without a grammar. src/kernels/span_chart.hpp describes the arrays that are checked here.

import numpy as np

from libc.stdint cimport uint64_t

from . cimport records as c
from .glue cimport Index, flags, indices_within, out_offsets, out_reals, reals, threads_of


cdef class SpanCharts:
    """The charts of a padded batch of span scores."""

    cdef c.SpanCharts* charts
    cdef tuple shape
    cdef object dtype
    cdef int n_threads
    cdef double least_log_z
    cdef readonly object log_z

    def __cinit__(self, scores not None, mask not None, int n_threads):
        cdef c.SpanScores given
        given.n_sentences, given.n_words = mask.shape
        given.n_labels, given.is_single = scores.shape[3], scores.dtype == np.float32
        if given.n_labels < 1:
            raise ValueError("a chart needs a label")
        self.shape = given.n_sentences, given.n_words + 1, given.n_words + 1, given.n_labels
        self.dtype = np.dtype(np.float32 if given.is_single else np.float64)
        given.mask, given.scores = flags(mask, mask.size), self.like_scores(scores)
        with nogil:
            self.charts = engine().new_span_charts(given, threads_of(n_threads))
        self.log_z, self.n_threads = np.empty(given.n_sentences), n_threads
        self.charts.log_partition(out_reals(self.log_z, given.n_sentences))
        self.least_log_z = self.log_z.min(initial=0)

    def __dealloc__(self):
        del self.charts

    cdef void* like_scores(self, array) except? NULL:
        if array is None:
            return NULL
        if (array.shape, array.dtype) != (self.shape, self.dtype) or not (
            array.flags.c_contiguous and array.flags.aligned
        ):
            raise ValueError("an array has the wrong type or size for the kernel")
        return <void*><size_t>array.__array_interface__["data"][0]

    cdef Index n_sentences(self, bint needs_trees=False) except -1:
        if np.isnan(self.least_log_z) or (needs_trees and self.least_log_z == -np.inf):
            raise ValueError("a sentence has a bad score, or no possible tree")
        return self.shape[0]

    def entropy(self):
        result = np.empty(self.n_sentences(True))
        cdef double* out = out_reals(result, len(result))
        with nogil:
            self.charts.entropy(out, threads_of(self.n_threads))
        return result

    def gradient(self, weights not None, entropy_weights=None, direction=None):
        cdef const double* of_log_z = reals(weights, self.n_sentences())
        cdef const double* of_entropy = reals(entropy_weights, self.n_sentences())
        result = np.empty(self.shape, self.dtype)
        cdef const void* along = self.like_scores(direction)
        cdef void* out = self.like_scores(result)
        with nogil:
            self.charts.gradient(of_log_z, of_entropy, along, out, threads_of(self.n_threads))
        return result

    def trees(self, Index n, bint best, uint64_t seed):
        labels = np.full((n, self.n_sentences(True), *self.shape[1:3]), -1, np.int64)
        cdef Index* out = out_offsets(labels, labels.size)
        with nogil:
            self.charts.trees(n, best, seed, out, threads_of(self.n_threads))
        return labels

    def log_probability(self, labels not None):
        cdef Index n = len(labels), size = self.n_sentences(), side = self.shape[1]
        cdef const Index* given = indices_within(labels, n * size * side * side, -1, self.shape[3])
        values, cells = np.empty((n, size)), np.full((n, size, 2 * (side - 1)), -1, np.int64)
        cdef double* out = out_reals(values, values.size)
        cdef Index* out_cells = out_offsets(cells, cells.size)
        with nogil:
            self.charts.log_probability(n, given, out, out_cells, threads_of(self.n_threads))
        return values, cells
