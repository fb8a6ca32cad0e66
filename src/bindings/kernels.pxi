# Opens a CPU variant, and calls its kernels for rows and for chains.

import ctypes

import numpy as np

from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset
from libcpp.string cimport string
from libcpp.vector cimport vector

from . cimport records as c
from .glue cimport (
    Index,
    copy_to_array,
    flags,
    ids_within,
    offsets_data,
    out_ids,
    out_reals,
    reals,
    threads_of,
)


cdef extern from "support/system.hpp" namespace "loglin":
    bint cpu_runs(const string&)


cdef c.Engine* _engine = NULL


cdef c.Engine* engine() noexcept nogil:
    return _engine


def cpu_supports(str variant):
    return cpu_runs(variant.encode())


def open_variant(path):
    """Use the engine in a library, which stays open since its objects may live until the exit."""
    global _engine
    entry = ctypes.CDLL(str(path)).loglin_engine
    entry.restype = ctypes.c_void_p
    _engine = <c.Engine*><size_t>entry()


def use_allocator(size_t address):
    _engine.use_allocator(<const c.LargeAllocator*>address)


cdef c.Corpus corpus_of(object corpus, Index n_attributes) except *:
    cdef c.Corpus x
    cdef Index size = len(corpus.ids)
    x.n_rows = len(corpus.offsets) - 1
    x.offsets = offsets_data(corpus.offsets, x.n_rows, size, 0)
    x.ids = ids_within(corpus.ids, size, 0, n_attributes)
    x.values = reals(corpus.values, size)
    x.n_dense = len(corpus.dense_ids)
    x.dense_ids = ids_within(corpus.dense_ids, x.n_dense, 0, n_attributes)
    x.dense = reals(corpus.dense, x.n_rows * x.n_dense)
    return x


cdef c.FeatureIndex feature_index_of(object pairs) except *:
    cdef c.FeatureIndex p
    cdef Index size = pairs.size
    p.n_attributes = pairs.n_attributes
    p.n_labels = pairs.n_labels
    p.offsets = offsets_data(pairs.offsets, p.n_attributes, size, 0)
    p.labels = ids_within(pairs.labels, size, 0, p.n_labels)
    return p


cdef c.FeatureIndex listed_index_of(object pairs, Index n_rows, Index n_columns) except *:
    """Return an index that must list its pairs and have this shape, or for None one of nulls."""
    cdef c.FeatureIndex p = c.FeatureIndex(0, 0, NULL, NULL)
    if pairs is not None:
        p = feature_index_of(pairs)
        if p.offsets == NULL or (p.n_attributes, p.n_labels) != (n_rows, n_columns):
            raise ValueError(f"expected a list of pairs from {n_rows} by {n_columns}")
    return p


cdef c.FeatureIndex label_columns_of(object columns, Index n_columns) except *:
    return listed_index_of(columns, 0 if columns is None else columns.n_attributes, n_columns)


cdef c.LabelSets label_sets_of(object labels, Index n_rows, Index n_labels) except *:
    cdef c.LabelSets known = c.LabelSets(NULL, NULL)
    cdef Index n_sets
    if labels is not None:
        n_sets = len(labels.sets)
        known.codes = ids_within(labels.codes, n_rows, -1 - n_sets, n_labels)
        known.sets = reals(labels.sets, n_sets * n_labels)
    return known


cdef c.Normalization normalization_of(str name) except *:
    return <c.Normalization><int>("global", "local", "none").index(name)


def normalize_rows(scores, probabilities, int n_threads):
    cdef Index n_rows = scores.shape[0], n = scores.shape[1]
    log_z = np.empty(n_rows)
    cdef const double* source = reals(scores, n_rows * n)
    cdef double* totals = out_reals(log_z, n_rows)
    cdef double* shares = out_reals(probabilities, n_rows * n)
    with nogil:
        _engine.normalize_rows(source, n_rows, n, totals, shares, threads_of(n_threads))
    return log_z


def take_logs(values, int n_threads):
    cdef Index n = values.size
    result = np.empty(values.shape)
    cdef const double* source = reals(values, n)
    cdef double* out = out_reals(result, n)
    with nogil:
        _engine.take_logs(source, n, out, threads_of(n_threads))
    return result


def multiply_rows(corpus, matrix, int n_threads):
    cdef Index n = matrix.shape[1]
    cdef c.Corpus x = corpus_of(corpus, len(matrix))
    result = np.empty((x.n_rows, n))
    cdef const double* weights = reals(matrix, len(matrix) * n)
    cdef double* out = out_reals(result, x.n_rows * n)
    with nogil:
        _engine.multiply_rows(x, weights, n, out, threads_of(n_threads))
    return result


def exchange_words(following, preceding, Index n_classes, classes not None, int n_threads):
    """The two corpora must hold one matrix of counts and its transpose. This changes `classes`."""
    cdef Index n = len(classes)
    cdef c.Corpus after = corpus_of(following, n), before = corpus_of(preceding, n)
    if not (after.n_rows == before.n_rows == n > 1 and classes[n - 1] == n_classes > 0):
        raise ValueError("the counts do not match the classes")
    if not (following.values.min() >= 1 and preceding.values.min() >= 1):
        raise ValueError("a bigram's count is below 1")
    ids_within(classes[:n - 1], n - 1, 0, n_classes)
    cdef int32_t* out = out_ids(classes, n)
    cdef double value
    with nogil:
        value = _engine.exchange_words(after, before, n_classes, out, threads_of(n_threads))
    return value


cdef c.StoredWeights stored_weights_of(weights, Index size, bint is_shared) except *:
    if not hasattr(weights, "codes"):
        return c.StoredWeights(reals(weights, size), 8, NULL, is_shared)
    codes, levels = weights.codes, weights.levels
    if codes.dtype != np.float32 and (
        codes.dtype not in (np.uint8, np.uint16) or (size and codes.max() >= len(levels))
    ):
        raise ValueError("the narrowed weights do not match their levels")
    cdef const void* data = flags(codes.view(np.uint8), size * codes.itemsize)
    return c.StoredWeights(data, codes.itemsize, reals(levels, len(levels)), is_shared)


cdef class Scorer:
    """The weights are float64, or have `codes` and `levels`. If `is_shared`, none is copied."""

    def __init__(self, pairs, weights, label_columns=None, bint is_shared=False):
        if self.scorer != NULL:
            raise TypeError("a Scorer is made only once")
        cdef c.FeatureIndex p = feature_index_of(pairs)
        cdef c.StoredWeights w = stored_weights_of(weights, pairs.size, is_shared)
        cdef c.FeatureIndex columns = label_columns_of(label_columns, p.n_labels)
        self.shares_columns = label_columns is not None
        self.arguments = pairs, weights, label_columns
        self.n_attributes = p.n_attributes
        self.n_labels = columns.n_attributes if self.shares_columns else p.n_labels
        with nogil:
            self.scorer = _engine.new_scorer(p, w, columns)

    def __dealloc__(self):
        del self.scorer

    def __reduce__(self):
        return Scorer, self.arguments

    def scores(self, corpus, int n_threads):
        cdef c.Corpus x = corpus_of(corpus, self.n_attributes)
        result = np.empty((x.n_rows, self.n_labels))
        cdef double* out = out_reals(result, x.n_rows * self.n_labels)
        with nogil:
            self.scorer.score_all(x, out, threads_of(n_threads))
        return result

    def best(self, corpus, intercepts not None, int n_threads, Scorer forbidden=None, present=None):
        if self.shares_columns:
            raise TypeError("labels that share columns are scored only in chains")
        cdef c.Corpus x = corpus_of(corpus, self.n_attributes)
        cdef c.ScoreSource mask = score_source_of(None, forbidden, present, x.n_rows, self.n_labels)
        cdef const double* shared = reals(intercepts, self.n_labels)
        result = np.empty(x.n_rows, np.int32)
        cdef int32_t* out = out_ids(result, x.n_rows)
        with nogil:
            _engine.best_labels(self.scorer[0], x, shared, mask, out, threads_of(n_threads))
        return result


cdef c.ScoreSource score_source_of(
    scores, Scorer scorer, corpus, Index n_rows, Index width
) except *:
    cdef c.ScoreSource source
    memset(&source, 0, sizeof(source))
    source.scores = reals(scores, n_rows * width)
    if scorer is not None:
        source.scorer = scorer.scorer
        source.corpus = corpus_of(corpus, scorer.n_attributes)
        if source.corpus.n_rows != n_rows or scorer.n_labels != width:
            raise ValueError("the scores do not match the chains")
    return source


cdef class Runner:
    cdef c.ChainRunner* native

    def __dealloc__(self):
        del self.native


cdef class ChainKernel:
    """Runs chains under a transition block that never changes. Threads may share it.

    A call takes a runner from those that are idle, or makes one, so it needs no lock.
    """

    def __cinit__(self, transitions not None, second_order=None, double temperature=1):
        if not 1e-100 < temperature < 1e100:
            raise ValueError("the temperature must be positive")
        self.temperature = temperature
        self.transitions, self.n_labels, self.idle = transitions, transitions.shape[1], []
        if self.n_labels < 1:
            raise ValueError("a chain needs at least one label")
        if second_order is not None:
            self.second_order = second_order
            self.model = second_order_model_of(second_order, transitions)
            self.model.temperature = temperature
            if second_order.pruner is not None:
                self.n_attributes = (<Scorer>second_order.pruner.scorer).n_attributes

    def __reduce__(self):
        return ChainKernel, (self.transitions, self.second_order, self.temperature)

    cdef ChainKernel at(self, double temperature):
        """Return the kernel that divides the scores of paths by a temperature."""
        cdef ChainKernel other = self if temperature == self.temperature else self.tempered
        if other is None or other.temperature != temperature:
            self.tempered = other = ChainKernel(self.transitions, self.second_order, temperature)
        return other

    cdef int check(self, Scorer scorer) except -1:
        """Require that the pruner, if there is one, can read the corpus that a scorer reads."""
        if self.model.pruner.scorer and (scorer is None or scorer.n_attributes > self.n_attributes):
            raise ValueError("the pruner does not match the attributes")
        return 0

    cdef int run(
        self, c.LinearChains& chains, c.ChainOutputs& out, int n_threads, bint keeps_gil
    ) except -1:
        cdef Runner runner
        cdef const double* block
        (&chains).n_labels = self.n_labels
        try:
            runner = self.idle.pop()
        except IndexError:
            runner = Runner()
            block = reals(self.transitions, (self.n_labels + 2) * self.n_labels)
            if self.second_order is not None:
                runner.native = _engine.new_second_order_runner(self.model)
            else:
                with nogil:
                    runner.native = _engine.new_chain_runner(
                        block, self.n_labels, self.temperature, threads_of(1)
                    )
        if keeps_gil:
            runner.native.run(chains, out, threads_of(n_threads))
        else:
            with nogil:
                runner.native.run(chains, out, threads_of(n_threads))
        self.idle.append(runner)
        return 0

    cdef int run_briefly(
        self, c.LinearChains& chains, c.ChainOutputs& out, int n_threads
    ) except -1:
        """Run scored corpora, and keep the GIL if taking it back could cost more than the work."""
        cdef Index n = chains.labels.corpus.n_rows
        cdef double width = self.n_labels, n_entries = chains.labels.corpus.offsets[n]
        return self.run(chains, out, n_threads, width * (width * n + n_entries) < 1e5)


cdef c.LinearChains chains_of(batch) except *:
    cdef c.LinearChains chains
    cdef Index n = batch.starts[-1], n_labels = batch.transitions.shape[1]
    chains.n_sequences = len(batch.starts) - 1
    chains.n_labels = n_labels
    chains.starts = offsets_data(batch.starts, chains.n_sequences, n, 0)
    chains.labels = score_source_of(batch.scores, batch.scorer, batch.corpus, n, n_labels)
    chains.edges = score_source_of(
        batch.edge_scores, batch.edge_scorer, batch.edge_corpus, n, n_labels * n_labels
    )
    chains.normalization = normalization_of(batch.normalization)
    chains.allowed = label_sets_of(batch.allowed, n, n_labels)
    return chains


def run_chains(
    batch, *, entropy=None, marginals=None, edge_marginals=None, transition_counts=None,
    trigram_counts=None, best=None, given=None, given_log_z=None, spans=None, samples=None,
    Index n_samples=0, uint64_t seed=0, list top=None, Index k=0
):
    cdef ChainKernel kernel = batch.kernel
    if kernel is None or kernel.transitions is not batch.transitions:
        kernel = ChainKernel(batch.transitions)
    kernel = kernel.at(batch.temperature)
    kernel.check(batch.scorer)
    cdef c.LinearChains chains = chains_of(batch)
    cdef c.ChainOutputs out
    cdef Index n_chains = chains.n_sequences, n = chains.starts[n_chains], i
    cdef vector[vector[int32_t]] paths
    cdef vector[vector[double]] scores
    cdef int n_threads = batch.n_threads
    memset(&out, 0, sizeof(out))
    log_z = np.empty(n_chains)
    out.log_z = out_reals(log_z, n_chains)
    out.entropy = out_reals(entropy, n_chains)
    out.marginals = out_reals(marginals, n * chains.n_labels)
    if edge_marginals is not None and not batch.has_edges:
        raise ValueError("only chains with a matrix for each position have marginals for each")
    out.edge_marginals = out_reals(edge_marginals, n * chains.n_labels * chains.n_labels)
    out.transition_counts = out_reals(transition_counts, batch.transitions.size)
    if trigram_counts is not None:
        out.trigram_counts = out_reals(trigram_counts, kernel.second_order.contexts.trigrams.size)
    out.best = out_ids(best, n)
    if given is not None:
        out.given = label_sets_of(given, n, chains.n_labels)
        out.given_log_z = out_reals(given_log_z, n_chains)
    if spans is not None and best is not None:
        out.span_types = ids_within(spans[0], chains.n_labels, -1, chains.n_labels)
        out.span_continues = reals(spans[1], chains.n_labels * chains.n_labels)
        out.span_probabilities = out_reals(spans[2], n)
    out.samples = out_ids(samples, n * n_samples)
    out.n_samples, out.seed, out.k = n_samples, seed, k
    if top is not None:
        paths.resize(n_chains)
        scores.resize(n_chains)
        out.top_paths, out.top_scores = paths.data(), scores.data()
    kernel.run(chains, out, n_threads, False)
    for i in range(<Index>paths.size()):
        top.append((copy_to_array(paths[i].data(), paths[i].size(), "int32"), scores[i]))
    return log_z
