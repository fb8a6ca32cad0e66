from . cimport records as c
from .glue cimport Index


cdef c.Engine* engine() noexcept nogil
cdef c.Corpus corpus_of(object corpus, Index n_attributes) except *
cdef c.FeatureIndex feature_index_of(object pairs) except *
cdef c.LabelSets label_sets_of(object labels, Index n_rows, Index n_labels) except *
cdef c.Normalization normalization_of(str name) except *


cdef class Scorer:
    cdef c.Scorer* scorer
    cdef Index n_attributes, n_labels
    cdef bint shares_columns
    cdef tuple arguments  # the scorer may read them in place


cdef class ChainKernel:
    cdef object transitions
    cdef Index n_labels
    cdef list idle
    cdef double temperature
    cdef ChainKernel tempered  # what `at` last made
    cdef readonly object second_order  # None, or what holds the arrays of `model`
    cdef c.SecondOrderModel model
    cdef Index n_attributes  # that a corpus may have, if the model prunes
    cdef ChainKernel at(self, double temperature)
    cdef int check(self, Scorer scorer) except -1
    cdef int run(self, c.LinearChains&, c.ChainOutputs&, int n_threads, bint keeps_gil) except -1
    cdef int run_briefly(self, c.LinearChains&, c.ChainOutputs&, int n_threads) except -1
