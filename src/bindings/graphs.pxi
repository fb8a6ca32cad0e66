# Factor graphs. src/graph_records.hpp describes the records that are checked here.

import numpy as np

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from . cimport records as c
from .glue cimport (
    Index,
    Threads,
    copy_to_array,
    flags,
    ids_within,
    indices_within,
    offsets_data,
    out_ids,
    out_reals,
    raise_in_python,
    reals,
    threads_of,
)


cdef extern from "kernels/graph/counting.hpp" namespace "loglin" nogil:
    cdef cppclass PairCounts:
        vector[Index] keys
        vector[double] sums

    vector[PairCounts] count_state_pairs(
        const c.Factors&, const c.Rows&, Index, Index, Threads
    ) except +raise_in_python
    void mutual_information(
        const c.Factors&, const Index*, const double*, Index, double*
    ) except +raise_in_python
    void normalize_tables(
        const c.Factors&, double, double*, double*, Threads
    ) except +raise_in_python


cdef class Graph:
    """The structure of a factor graph, checked once. Each call passes the tables."""

    cdef c.Factors factors
    cdef object arrays  # owns what `factors` points to

    def __cinit__(self, sizes, state_starts, scope_starts, scopes, table_starts):
        cdef c.Factors* f = &self.factors
        cdef Index v, k, cells
        self.arrays = sizes, state_starts, scope_starts, scopes, table_starts
        f.n_variables, f.size = len(sizes), len(scope_starts) - 1
        f.sizes = ids_within(sizes, f.n_variables, 1, 2**31)
        f.state_starts = offsets_data(state_starts, f.n_variables, state_starts[-1], 1)
        f.scope_starts = offsets_data(scope_starts, f.size, len(scopes), 0)
        f.scopes = ids_within(scopes, len(scopes), 0, f.n_variables)
        f.table_starts = offsets_data(table_starts, f.size, table_starts[-1], 1)
        cdef vector[Index] seen = vector[Index](f.n_variables, -1)
        cdef bint consistent = (np.diff(state_starts) == sizes).all()
        for k in range(f.size):
            cells = 1
            for v in f.scopes[f.scope_starts[k]:f.scope_starts[k + 1]]:
                cells, consistent = min(cells * f.sizes[v], 2**31), consistent and seen[v] != k
                seen[v] = k
            consistent = consistent and cells == f.table_starts[k + 1] - f.table_starts[k] < 2**31
        if not consistent:
            raise ValueError("the tables do not match their variables")

    cdef c.Factors with_tables(self, tables) except *:
        cdef c.Factors f = self.factors
        f.tables = reals(tables, f.table_starts[f.size])
        return f

    cdef const int32_t* states_of(self, states, Index n_rows, int32_t least) except? NULL:
        cdef Index n = self.factors.n_variables, r, v
        cdef const int32_t* data = ids_within(states, n_rows * n, least, 2**31)
        for r in range(n_rows):
            for v in range(n):
                if data[r * n + v] >= self.factors.sizes[v]:
                    raise ValueError("a state is out of range")
        return data

    cdef c.Rows rows_of(self, rows, weights) except *:
        return c.Rows(len(rows), self.states_of(rows, len(rows), -1), reals(weights, len(rows)))

    def exact(
        self, tables, rows, double budget, int n_threads, *, log_z=None, weights=None,
        marginals=None, counts=None, bint best=False, draws=None, uint64_t seed=0
    ):
        cdef c.Factors f = self.with_tables(tables)
        cdef c.Rows checked = self.rows_of(rows, weights)
        cdef c.ExactOutputs out
        cdef bint fits
        memset(&out, 0, sizeof(out))
        out.log_z, out.best, out.seed = out_reals(log_z, checked.size), best, seed
        if weights is not None:
            out.marginals = out_reals(marginals, f.state_starts[f.n_variables])
            out.counts = out_reals(counts, f.table_starts[f.size])
        if draws is not None:
            out.n_draws = draws.shape[1]
            out.draws = out_ids(draws, checked.size * out.n_draws * f.n_variables)
        with nogil:
            fits = engine().run_exact(f, checked, out, min(budget, 2.0**30), threads_of(n_threads))
        return fits

    def gibbs(
        self, tables, evidence, states, betas, Index n_sweeps, uint64_t seed, int n_threads, *,
        bint initialize=False, clamped=None, schedule=None, sums=None, log_weights=None,
        rejections=None, trace=None, Index thinning=1
    ):
        cdef c.Factors f = self.with_tables(tables)
        cdef c.GibbsRun run
        run.n_chains, run.n_temperatures, run.n_sweeps = len(states), len(betas), n_sweeps
        if 32 % run.n_temperatures or thinning < 1:
            raise ValueError("the number of temperatures must divide 32")
        cdef Index n = run.n_chains * run.n_temperatures, work
        scores = np.empty(n)
        run.evidence = self.states_of(evidence, 1, -1)
        self.states_of(states, n, 0)
        run.states = out_ids(states, n * f.n_variables)
        run.initialize, run.seed = initialize, seed
        run.betas, run.schedule = reals(betas, run.n_temperatures), reals(schedule, n_sweeps)
        run.clamped, run.scores = flags(clamped, n * f.n_variables), out_reals(scores, n)
        run.sums = out_reals(sums, run.n_chains * f.state_starts[f.n_variables])
        run.log_weights, run.rejections = out_reals(log_weights, n), out_reals(rejections, n)
        run.thinning = thinning
        run.trace = out_ids(trace, n_sweeps // thinning * run.n_chains * f.n_variables)
        with nogil:
            work = engine().run_gibbs(f, run, threads_of(n_threads))
        return scores, work

    def observe(self, tables, rows, int n_threads, *, scores=None, weights=None, counts=None):
        cdef c.Factors f = self.with_tables(tables)
        cdef c.Rows checked = self.rows_of(rows, weights)
        cdef double* totals = out_reals(scores, checked.size)
        cdef double* sums = out_reals(None if weights is None else counts, len(tables))
        with nogil:
            engine().score_rows(f, checked, totals, sums, threads_of(n_threads))

    def pseudo_likelihood(self, tables, rows, weights not None, int n_threads):
        cdef c.Factors f = self.with_tables(tables)
        cdef c.Rows checked = self.rows_of(rows, weights)
        gradient = np.zeros(len(tables))
        cdef double* out = out_reals(gradient, len(tables))
        cdef double loss
        with nogil:
            loss = engine().pseudo_likelihood(f, checked, out, threads_of(n_threads))
        return loss, gradient

    def count_pairs(self, rows, weights not None, Index first, Index last, int n_threads):
        cdef c.Rows checked = self.rows_of(rows, weights)
        cdef vector[PairCounts] found
        if not 0 <= first <= last <= self.factors.n_variables:
            raise ValueError("a variable is out of range")
        with nogil:
            found = count_state_pairs(self.factors, checked, first, last, threads_of(n_threads))
        counts = []
        for k in range(last - first):
            keys = copy_to_array(found[k].keys.data(), found[k].keys.size(), "int64")
            counts.append((keys, copy_to_array(found[k].sums.data(), len(keys), "float64")))
        return counts

    def information(self, keys not None, sums not None):
        cdef Index n = len(keys), n_variables = self.factors.n_variables
        cdef Index n_states = min(self.factors.state_starts[n_variables], 2**31)
        cdef const Index* pairs = indices_within(keys, n, 0, n_states * n_states)
        cdef const double* counts = reals(sums, n)
        result = np.empty(n_variables)
        cdef double* out = out_reals(result, n_variables)
        with nogil:
            mutual_information(self.factors, pairs, counts, n, out)
        return result

    def normalize(self, weights not None, double alpha, int n_threads):
        cdef c.Factors f = self.with_tables(weights)
        probabilities, logs = np.empty(len(weights)), np.empty(len(weights))
        cdef double* out = out_reals(probabilities, len(weights))
        cdef double* out_logs = out_reals(logs, len(weights))
        with nogil:
            normalize_tables(f, alpha, out, out_logs, threads_of(n_threads))
        return probabilities, logs


cdef class StructureSearch:
    """The search for a Bayesian network over complete rows; see structure_search.hpp."""

    cdef c.StructureSearch* search
    cdef Index n
    cdef int n_threads

    def __cinit__(
        self, Graph variables not None, rows, weights not None, double equivalent_sample_size,
        Index max_parents, double max_cells, required not None, forbidden not None, int n_threads
    ):
        cdef c.SearchSettings settings
        cdef c.Rows checked = variables.rows_of(rows, weights)
        self.n, self.n_threads = variables.factors.n_variables, n_threads
        variables.states_of(rows, checked.size, 0)
        if not (0 < checked.size < 2**31 and self.n > 0 and (weights > 0).all()):
            raise ValueError("the search needs variables, and rows with positive weights")
        settings.equivalent_sample_size = equivalent_sample_size
        settings.max_parents, settings.max_cells = max_parents, max_cells
        settings.required = flags(required, self.n * self.n)
        settings.forbidden = flags(forbidden, self.n * self.n)
        with nogil:
            self.search = engine().new_structure_search(
                variables.factors, checked, settings, threads_of(n_threads)
            )

    def __dealloc__(self):
        del self.search

    def score(self, graph not None):
        cdef const uint8_t* edges = flags(graph, self.n * self.n)
        cdef double total
        with nogil:
            total = self.search.score(edges, threads_of(self.n_threads))
        return total

    def start(self, graph not None, uint64_t seed):
        cdef const uint8_t* edges = flags(graph, self.n * self.n)
        with nogil:
            self.search.start(edges, seed, threads_of(self.n_threads))

    def improve(self):
        cdef bint goes_on
        with nogil:
            goes_on = self.search.improve(threads_of(self.n_threads))
        return goes_on

    def best(self):
        graph = np.empty((self.n, self.n), bool)
        return self.search.best(<uint8_t*>flags(graph, self.n * self.n)), graph

    def is_exact(self):
        return self.search.is_exact()


def sample_belief_net(
    weights, Index n_hidden, states, schedule, bint initialize, uint64_t seed, int n_threads
):
    cdef c.BeliefNetRun run
    run.n_rows, run.n_units = states.shape
    run.n_hidden, run.n_sweeps = min(max(n_hidden, 0), run.n_units), len(schedule)
    run.weights = reals(weights, (run.n_units + 1) * run.n_units)
    run.schedule, run.states = reals(schedule, run.n_sweeps), out_ids(states, states.size)
    log_weights = np.empty(run.n_rows)
    run.initialize, run.seed = initialize, seed
    run.log_weights = out_reals(log_weights, run.n_rows)
    with nogil:
        engine().sample_belief_net(run, threads_of(n_threads))
    return log_weights
