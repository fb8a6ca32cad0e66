# Native objectives and solvers. Neither serves two threads at once: the Python side locks.

import numpy as np

from libc.math cimport NAN
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector

from . cimport records as c
from .glue cimport (
    Index,
    Threads,
    copy_to_array,
    flags,
    ids_within,
    offsets_data,
    out_reals,
    raise_in_python,
    reals,
    threads_of,
)


cdef extern from "solvers/lasso.hpp" namespace "loglin" nogil:
    void minimize_lasso(
        const double*, double*, double*, Index, Index, double, Threads
    ) except +raise_in_python


cdef extern from "bindings/summed.hpp" namespace "loglin" nogil:
    ctypedef double (*Summing)(void*, const double*, c.Terms, const double*, int, double*) noexcept

    cdef cppclass CallbackLikelihood(c.Likelihood):
        CallbackLikelihood(
            Index, Index, c.Penalty, Summing, void*, vector[double], bint, bint
        ) except +raise_in_python


VALUES = ("signed", "absolute", "squared")
METHODS = ("owlqn", "gis", "iis", "sdca", "sgd", "perceptron", "margin")


cdef c.Precision precision_of(bint single) noexcept nogil:
    return c.Precision.kSingle if single else c.Precision.kDouble


cdef int read_examples(c.Examples* examples, problem, Index n_choices) except -1:
    cdef c.BlockData data
    cdef Index n_rows = problem.corpus.n_rows, n_labels = problem.n_labels
    for block in problem.blocks:
        memset(&data, 0, sizeof(data))
        data.index, data.is_penalized = feature_index_of(block.index), True
        if block.corpus is not None:
            data.corpus = corpus_of(block.corpus, data.index.n_attributes)
            if data.corpus.n_rows != n_rows:
                raise ValueError("the feature blocks differ in their number of rows")
        examples.blocks.push_back(data)
    examples.blocks[0].label_columns = label_columns_of(
        problem.label_columns, examples.blocks[0].index.n_labels
    )
    examples.size = n_rows if problem.starts is None else len(problem.starts) - 1
    examples.starts = offsets_data(problem.starts, examples.size, n_rows, 1)
    examples.weights = reals(problem.sample_weights, examples.size)
    examples.fixed_scores = reals(problem.fixed_scores, n_rows * n_labels)
    examples.gold = label_sets_of(problem.gold, n_rows, n_choices)
    if n_labels < 1 or examples.size < 1:
        raise ValueError("there is nothing to train")
    return 0


cdef int check_later_blocks(problem, list allowed) except -1:
    """Each block has a shape: (rows, columns) if it is shared, and (None, columns) if not."""
    shapes = [
        (block.index.n_attributes if block.corpus is None else None, block.index.n_labels)
        for block in problem.blocks[1:]
    ]
    if shapes not in allowed:
        raise ValueError(f"feature blocks of the shapes {shapes} do not suit this problem")
    return 0


cdef int read_chains(c.ChainData* data, problem, list last_shapes) except -1:
    cdef Index n = problem.n_labels
    shapes = [(n + 2, n)], [(n + 2, n), (None, n * n)]
    check_later_blocks(problem, [first + last_shapes for first in shapes])
    read_examples(&data.examples, problem, n)
    data.constraints = reals(problem.constraints, (n + 2) * n)
    data.normalization = normalization_of(problem.normalization)
    return 0


cdef c.Likelihood* new_chain_likelihood(problem, c.Penalty penalty, Threads threads) except NULL:
    cdef c.ChainData data
    read_chains(&data, problem, [])
    with nogil:
        return engine().new_chain_likelihood(data, penalty, threads)


cdef c.Likelihood* new_second_order_likelihood(
    problem, c.Penalty penalty, Threads threads
) except NULL:
    cdef c.SecondOrderData data
    cdef Index n_rows = problem.corpus.n_rows
    data.contexts = label_contexts_of(problem.contexts, problem.n_labels)
    read_chains(&data.chains, problem, problem.contexts.shapes())
    for b in range(data.chains.examples.blocks.size()):
        data.chains.examples.blocks[b].is_read_by_row = True
    data.candidates = c.Candidates(NULL, NULL, NULL)
    if problem.candidates is not None:
        offsets, labels, scores = problem.candidates
        if not len(labels) == len(scores) >= len(offsets) - 1:
            raise ValueError("each row needs a candidate, and each candidate a score")
        data.candidates.scores = reals(scores, len(labels))
        data.candidates.offsets = offsets_data(offsets, n_rows, len(labels), 1)
        data.candidates.labels = ids_within(labels, len(labels), 0, problem.n_labels)
    with nogil:
        return engine().new_second_order_likelihood(data, penalty, threads)


cdef c.Likelihood* new_choice_likelihood(problem, c.Penalty penalty, Threads threads) except NULL:
    cdef c.ChoiceData data
    cdef Index n = problem.n_labels
    check_later_blocks(problem, [[], [(1, n)]])
    is_multilabel = problem.kernel == "multilabel"
    read_examples(&data.examples, problem, n if is_multilabel else max(n, 2))
    data.examples.blocks.back().is_penalized = len(problem.blocks) == 1
    data.targets = reals(problem.targets, problem.corpus.n_rows * n)
    data.any_of = flags(problem.any_of, data.examples.size)
    if is_multilabel:
        extras = problem.starts, problem.targets, problem.any_of, problem.label_columns
        if any([extra is not None for extra in extras]) or problem.gold.codes.max() > -2:
            raise ValueError("every example must be one row, with a set of labels")
    elif problem.targets is None and problem.gold.codes.min() < 0:
        raise ValueError("every example needs a label")
    with nogil:
        return engine().new_choice_likelihood(data, penalty, threads)


cdef c.Likelihood* new_tree_likelihood(problem, c.Penalty penalty, Threads threads) except NULL:
    cdef c.TreeData data
    cdef Index n = problem.n_labels
    sentences = problem.sentences
    check_later_blocks(problem, [[(problem.blocks[-1].index.n_attributes, n)]])
    read_examples(&data.examples, problem, n)
    data.rules = rules_of(problem.rules)
    data.sentences = sentences_of(sentences, data.rules)
    data.gold = derivations_of(problem.node_starts, problem.nodes, sentences.starts, data.rules)
    if not (
        np.array_equal(problem.starts, sentences.starts)
        and data.rules.columns.tags != NULL
        and data.rules.columns.n_tags + 2 * data.rules.columns.n_phrases == n
    ):
        raise ValueError("the trees do not match the grammar")
    with nogil:
        return engine().new_tree_likelihood(data, penalty, threads)


cdef class Likelihood:
    cdef c.Likelihood* native
    cdef object problem  # it holds the arrays that `native` reads
    cdef readonly Index n_weights, n_penalized, work
    cdef readonly bint fully_observed, supports_single

    def __cinit__(self, problem, double l1, double l2, int n_threads):
        cdef c.Penalty penalty = c.Penalty(l1, l2)
        self.problem = problem
        if problem.kernel == "chain":
            self.native = new_chain_likelihood(problem, penalty, threads_of(n_threads))
        elif problem.kernel == "second-order":
            self.native = new_second_order_likelihood(problem, penalty, threads_of(n_threads))
        elif problem.kernel == "chart":
            self.native = new_tree_likelihood(problem, penalty, threads_of(n_threads))
        else:
            self.native = new_choice_likelihood(problem, penalty, threads_of(n_threads))
        self.n_weights, self.n_penalized = self.native.n_weights, self.native.n_penalized
        self.work = self.native.work()
        self.fully_observed = self.native.fully_observed()
        self.supports_single = self.native.supports_single()

    def __dealloc__(self):
        del self.native

    def evaluate(self, weights, gradient, int n_threads, bint single):
        cdef const double* w = reals(weights, self.n_weights)
        cdef double* out = out_reals(gradient, self.n_weights)
        cdef double value
        with nogil:
            value = self.native.evaluate(w, out, precision_of(single), threads_of(n_threads))
        return value

    def sum(self, weights, double expected, double observed, str values, bounds, int n_threads):
        cdef int kind = VALUES.index(values), n_levels = 1 if bounds is None else len(bounds)
        cdef c.Terms terms = c.Terms(expected, observed, <c.Values>kind)
        cdef const double* w = reals(weights, self.n_weights)
        cdef const uint8_t* by_level = NULL
        if not 1 <= n_levels <= 256:
            raise ValueError("there may be up to 256 levels")
        if n_levels > 1:
            levels = np.searchsorted(bounds[:-1], self.masses()).astype(np.uint8)
            by_level = flags(levels, len(levels))
        result = np.empty(n_levels * self.n_weights)
        cdef double* out = out_reals(result, result.size)
        cdef double value
        with nogil:
            value = self.native.sum(w, terms, by_level, n_levels, out, threads_of(n_threads))
        return value, result

    def masses(self):
        cdef vector[double] masses = self.native.masses()
        return copy_to_array(masses.data(), masses.size(), "float64")

    def n_dual_variables(self, bint single):
        return self.native.n_dual_variables(precision_of(single))

    def any_negative(self):
        return self.native.any_negative()

    def hessian_vector(self, weights, direction, int n_threads):
        cdef const double* w = reals(weights, self.n_weights)
        cdef const double* v = reals(direction, self.n_weights)
        result = np.empty(self.n_weights)
        cdef double* out = out_reals(result, self.n_weights)
        with nogil:
            self.native.hessian_vector(w, v, out, threads_of(n_threads))
        return result

    def hessian(self, weights, int n_threads):
        cdef const double* w = reals(weights, self.n_weights)
        result = np.empty((self.n_weights, self.n_weights))
        cdef double* out = out_reals(result, result.size)
        cdef bint done
        with nogil:
            done = self.native.hessian(w, out, threads_of(n_threads))
        return result if done else None


cdef class Callback:
    """An objective that is computed in Python: for OWL-QN, or with `scaling` for GIS and IIS."""

    cdef c.Objective* native
    cdef object function, failure
    cdef tuple methods

    def __cinit__(
        self, function, Index n_weights, Index n_penalized, double l1, double l2, scaling=None
    ):
        cdef c.Penalty penalty = c.Penalty(l1, l2)
        self.function, self.methods = function, ("owlqn",) if scaling is None else ("gis", "iis")
        if scaling is None:
            self.native = new c.CallbackObjective(
                n_weights, n_penalized, penalty, call_back, <void*>self
            )
        else:
            masses, negative, observed = scaling
            self.native = new CallbackLikelihood(
                n_weights, n_penalized, penalty, sum_back, <void*>self, masses, negative, observed
            )

    def __dealloc__(self):
        del self.native


cdef double call_back(void* owner, const double* w, double* gradient) noexcept with gil:
    cdef Callback self = <Callback>owner
    cdef Index n = self.native.n_weights
    try:
        value, result = self.function(copy_to_array(w, n, "float64"))
        if gradient != NULL and n:
            memcpy(gradient, reals(result, n), n * sizeof(double))
        return value
    except BaseException as error:
        self.failure = error
        return NAN


cdef double sum_back(
    void* owner, const double* w, c.Terms terms, const double* bounds, int n_levels, double* out
) noexcept with gil:
    cdef Callback self = <Callback>owner
    cdef Index n = self.native.n_weights
    try:
        value, result = self.function(
            copy_to_array(w, n, "float64"),
            terms.expected,
            terms.observed,
            VALUES[<int>terms.values],
            copy_to_array(bounds, n_levels, "float64"),
        )
        memcpy(out, reals(result, n_levels * n), n_levels * n * sizeof(double))
        return value
    except BaseException as error:
        self.failure = error
        return NAN


cdef const double* rates_of(rates, objective) except? NULL:
    if rates is None:
        return NULL
    return reals(rates, (<Likelihood?>objective).problem.blocks[0].index.n_attributes)


cdef class Solver:
    cdef c.Solver* native
    cdef bint finished
    cdef object objective
    cdef Index n_weights

    def __cinit__(
        self, str method, objective, weights, scales, uint64_t seed, double seen, bint single,
        column_rates, double inflation, int n_threads
    ):
        cdef c.Objective* target
        cdef int number = METHODS.index(method)
        if isinstance(objective, Callback) and method in (<Callback>objective).methods:
            target = (<Callback>objective).native
        else:
            target = (<Likelihood?>objective).native
        self.objective, self.n_weights = objective, target.n_weights
        cdef c.Start start = c.Start(
            reals(weights, self.n_weights),
            reals(scales, self.n_weights),
            seed,
            seen,
            precision_of(single),
            rates_of(column_rates, objective),
            inflation,
        )
        with nogil:
            self.native = engine().new_solver(
                <c.Method>number, target, start, threads_of(n_threads)
            )

    def __dealloc__(self):
        del self.native

    def step(self, int n_threads):
        cdef c.Progress progress
        if self.finished:
            raise ValueError("the solver has finished")
        try:
            with nogil:
                progress = self.native.step(threads_of(n_threads))
        except ValueError:
            if isinstance(self.objective, Callback) and (<Callback>self.objective).failure:
                raise (<Callback>self.objective).failure from None
            raise
        return progress.objective, progress.remaining, progress.stalled

    def finish(self):
        if not self.finished:
            self.finished = True
            with nogil:
                self.native.finish()

    def weights(self, int n_threads):
        result = np.empty(self.n_weights)
        cdef double* out = out_reals(result, self.n_weights)
        with nogil:
            self.native.weights(out, threads_of(n_threads))
        return result


cdef class SdcaShard:
    cdef c.SdcaShard* native
    cdef Likelihood objective
    cdef int n_threads
    cdef readonly Index n_rounds

    def __cinit__(
        self, Likelihood objective not None, double l1, double l2, uint64_t seed, bint single,
        int n_shards, int n_threads
    ):
        cdef c.Start start = c.Start(NULL, NULL, seed, 0, precision_of(single), NULL, 1)
        self.objective, self.n_threads = objective, n_threads
        with nogil:
            self.native = engine().new_sdca_shard(
                objective.native, c.Penalty(l1, l2), start, n_shards, threads_of(n_threads)
            )
        self.n_rounds = self.native.n_rounds()

    def __dealloc__(self):
        del self.native

    def describe(self):
        cdef Index n = self.objective.n_weights
        result = np.empty((2, n))
        cdef double* out = out_reals(result, 2 * n)
        with nogil:
            self.native.describe(out, out + n, threads_of(self.n_threads))
        return result

    def round(self, weights):
        cdef Index n = self.objective.n_weights
        cdef const double* w = reals(weights, n)
        result = np.empty((2, n))
        cdef double* out = out_reals(result, 2 * n)
        cdef double gap
        with nogil:
            gap = self.native.round(w, out, out + n, threads_of(self.n_threads))
        return result[0], result[1], gap

    def loss_at(self, weights):
        cdef const double* w = reals(weights, self.objective.n_weights)
        cdef double loss
        with nogil:
            loss = self.native.loss_at(w, threads_of(self.n_threads))
        return loss


def lasso(hessian, gradient, weights, Index n_penalized, double l1):
    cdef Index n = len(weights)
    slope, result = gradient.copy(), weights.copy()
    cdef const double* matrix = reals(hessian, n * n)
    cdef double* g = out_reals(slope, n)
    cdef double* x = out_reals(result, n)
    with nogil:
        minimize_lasso(matrix, g, x, n, n_penalized, l1, threads_of(1))
    return result
