from libc.stdint cimport int32_t, uint8_t, uint64_t
from libcpp.vector cimport vector

from .glue cimport Index, Threads, raise_in_python


cdef extern from "engine.hpp" namespace "loglin" nogil:
    cdef struct Corpus:
        Index n_rows
        const Index* offsets
        const int32_t* ids
        const double* values
        Index n_dense
        const int32_t* dense_ids
        const double* dense

    cdef struct Pairs:
        Index n_attributes
        Index n_labels
        const Index* offsets
        const int32_t* labels

    cdef struct LabelSets:
        const int32_t* codes
        const double* sets

    cdef cppclass Scorer:
        void score_all(const Corpus&, double*, Threads) except +raise_in_python

    cdef enum class Normalization:
        kGlobal

    cdef struct Chains:
        Index n_sequences
        Index n_labels
        const Index* starts
        const double* transitions
        const double* scores
        const Scorer* scorer
        Corpus corpus
        Normalization normalization
        LabelSets allowed

    cdef struct ChainOutputs:
        double* log_z
        double* entropy
        double* marginals
        double* transition_counts
        int32_t* best
        LabelSets given
        double* given_log_z
        const int32_t* span_types
        const double* span_continues
        double* span_probabilities
        Index n_samples
        uint64_t seed
        int32_t* samples
        Index k
        vector[int32_t]* top_paths
        vector[double]* top_scores

    cdef struct Examples:
        Corpus corpus
        Pairs pairs
        Index size
        const Index* starts
        const double* weights
        const double* offsets
        LabelSets gold

    cdef struct ChainTask:
        Examples examples
        const double* constraints
        Normalization normalization

    cdef struct ChoiceTask:
        Examples examples
        bint intercept
        const double* targets
        const uint8_t* any_of

    cdef enum Values "loglin::Terms::Values":
        pass

    cdef struct Terms:
        double expected
        double observed
        Values values

    cdef struct Penalty:
        double l1
        double l2

    cdef cppclass Objective:
        const Index n_weights
        const Index n_penalized
        double evaluate(const double*, double*, Threads) except +raise_in_python

    ctypedef double (*Function)(void*, const double*, double*) noexcept

    cdef cppclass CallbackObjective(Objective):
        CallbackObjective(Index, Index, Penalty, Function, void*) except +raise_in_python

    cdef cppclass Likelihood(Objective):
        double sum(
            const double*, Terms, const uint8_t*, int, double*, Threads
        ) except +raise_in_python
        void hessian_vector(const double*, const double*, double*, Threads) except +raise_in_python
        bint hessian(const double*, double*, Threads) except +raise_in_python
        bint fully_observed()
        Index work()
        Index n_parts()

    cdef struct Progress:
        double objective
        double remaining
        bint stalled

    cdef cppclass Solver:
        Progress step(Threads) except +raise_in_python
        void weights(double*, Threads) except +raise_in_python

    cdef enum class Method:
        kOwlqn

    cdef struct Start:
        const double* weights
        const double* scales
        uint64_t seed
        double examples_seen

    cdef cppclass Engine:
        void normalize_rows(
            const double*, Index, Index, double*, double*, Threads
        ) except +raise_in_python
        void multiply_rows(
            const Corpus&, const double*, Index, double*, Threads
        ) except +raise_in_python
        void run_chains(const Chains&, const ChainOutputs&, Threads) except +raise_in_python
        Scorer* new_scorer(const Pairs&, const double*) except +raise_in_python
        Likelihood* new_chain_likelihood(const ChainTask&, Penalty) except +raise_in_python
        Likelihood* new_choice_likelihood(const ChoiceTask&, Penalty) except +raise_in_python
        Solver* new_solver(Method, Objective*, Start) except +raise_in_python
