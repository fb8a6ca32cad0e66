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

    cdef struct FeatureIndex:
        Index n_attributes
        Index n_labels
        const Index* offsets
        const int32_t* labels

    cdef struct LabelSets:
        const int32_t* codes
        const double* sets

    cdef enum class EmissionFamily:
        kDiagonal

    cdef struct EmissionTables:
        EmissionFamily family
        Index n_states, n_mixtures, width
        const double* log_weights
        const double* offsets
        const double* means
        const double* factors

    cdef struct Series:
        Index n_sequences
        const Index* starts
        const double* values
        bint has_missing
        LabelSets labels
        const double* weights

    cdef struct SeriesCounts:
        double* log_likelihood
        double* transitions
        double* moments

    cdef struct FilterTask:
        Index n_sequences, n_labels
        const Index* starts
        const double* scores
        const double* transitions
        const double* log_belief
        double* probabilities
        double* last_beliefs
        double* log_z

    cdef cppclass Scorer:
        void score_all(const Corpus&, double*, Threads) except +raise_in_python

    cdef enum class Normalization:
        kGlobal

    cdef struct ScoreSource:
        const double* scores
        const Scorer* scorer
        Corpus corpus

    cdef struct LargeAllocator:
        pass

    cdef struct StoredWeights:
        const void* codes
        int width
        const double* levels
        bint is_shared

    cdef struct LinearChains:
        Index n_sequences
        Index n_labels
        const Index* starts
        ScoreSource labels
        ScoreSource edges
        Normalization normalization
        LabelSets allowed

    cdef struct ChainOutputs:
        double* log_z
        double* entropy
        double* marginals
        double* edge_marginals
        double* transition_counts
        double* trigram_counts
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

    cdef struct Candidates:
        const Index* offsets
        const int32_t* labels
        const double* scores

    cdef cppclass CandidateLists:
        vector[Index] offsets
        vector[int32_t] labels
        vector[double] scores

    cdef struct Pruner:
        const Scorer* scorer
        const double* intercepts
        double beam
        Index most
        bint has_constraints

    cdef struct LabelContexts:
        FeatureIndex trigrams
        FeatureIndex parts
        FeatureIndex part_trigrams
        const int32_t* first_parts

    cdef struct SecondOrderModel:
        LabelContexts contexts
        const double* weights[4]
        Pruner pruner
        double temperature

    cdef cppclass ChainRunner:
        void run(const LinearChains&, const ChainOutputs&, Threads) except +raise_in_python

    cdef enum class Precision:
        kDouble, kSingle

    cdef struct BlockData:
        FeatureIndex index
        Corpus corpus
        bint is_penalized
        FeatureIndex label_columns
        bint is_read_by_row

    cdef cppclass Examples:
        vector[BlockData] blocks
        Index size
        const Index* starts
        const double* weights
        const double* fixed_scores
        LabelSets gold

    cdef cppclass ChainData:
        Examples examples
        const double* constraints
        Normalization normalization

    cdef cppclass SecondOrderData:
        ChainData chains
        LabelContexts contexts
        Candidates candidates

    cdef cppclass ChoiceData:
        Examples examples
        const double* targets
        const uint8_t* any_of

    cdef struct NodeColumns:
        Index n_tags
        Index n_phrases
        const int32_t* tags
        const int32_t* phrases
        const double* type_scores

    cdef struct Rules:
        Index n_symbols
        Index n_rules
        Index n_labels
        const int32_t* rules
        const double* scores
        FeatureIndex lexicon
        const double* word_scores
        const int32_t* labels
        NodeColumns columns

    cdef struct Derivations:
        const Index* starts
        const int32_t* nodes

    cdef struct Sentences:
        Index size
        const Index* starts
        const int32_t* words
        const int32_t* kinds

    cdef struct NodeScores:
        const Scorer* scorer
        Corpus corpus
        const double* spans
        const Index* bracket_starts
        const int32_t* brackets

    cdef cppclass Forest:
        vector[int32_t] nodes
        vector[Index] ends
        vector[double] scores

    cdef enum class Decoding:
        kBest

    cdef struct ChartOutputs:
        double* log_z
        double* entropy
        const double* weights
        double* counts
        double* marginals
        double* inside
        double* outside
        const double* log_masses
        double* prefixes
        Derivations given
        double* given_scores
        Forest* forests
        Decoding decoding
        Index n_trees
        uint64_t seed

    cdef cppclass Parser:
        double chart_bytes(Index)
        bint has_cycles()
        void run(
            const Sentences&, const NodeScores&, const ChartOutputs&, Threads
        ) except +raise_in_python
        void generate(
            Index, Index, uint64_t, Forest&, vector[int32_t]&, vector[Index]&, Threads
        ) except +raise_in_python

    cdef cppclass TreeData:
        Examples examples
        Rules rules
        Sentences sentences
        Derivations gold

    const Index kSpanTypes
    const Index kWordKinds

    cdef struct Bitext:
        Index size
        Index n_source_words
        Index n_target_words
        const Index* source_starts
        const Index* target_starts
        const int32_t* source
        const int32_t* target

    cdef struct Translations:
        const Index* offsets
        const int32_t* sources
        const double* probabilities
        const double* floors

    cdef enum class AlignmentModel:
        kIbm1

    cdef struct AlignmentTask:
        Bitext text
        Translations t
        AlignmentModel model
        AlignmentModel counted
        double null_probability
        double tension
        const double* parameters
        Index n_parameters
        const Index* positions
        uint64_t seed

    cdef struct AlignmentOutputs:
        double* translation_counts
        double* parameter_counts
        int32_t* links
        double* posteriors

    const Index kLongestSentence, kZeroStep, kSteps, kFertilities
    const Index kJumpsAt, kHeadsAt, kTailsAt, kSpuriousAt, kFertilitiesAt

    cdef struct Factors:
        Index n_variables
        Index size
        const int32_t* sizes
        const Index* state_starts
        const Index* scope_starts
        const int32_t* scopes
        const Index* table_starts
        const double* tables

    cdef struct Rows:
        Index size
        const int32_t* states
        const double* weights

    cdef struct ExactOutputs:
        double* log_z
        double* marginals
        double* counts
        bint best
        Index n_draws
        int32_t* draws
        uint64_t seed

    cdef struct GibbsRun:
        const int32_t* evidence
        Index n_chains
        Index n_temperatures
        Index n_sweeps
        const double* betas
        const double* schedule
        int32_t* states
        bint initialize
        const uint8_t* clamped
        uint64_t seed
        double* scores
        double* sums
        double* log_weights
        double* rejections
        Index thinning
        int32_t* trace

    cdef struct BeliefNetRun:
        Index n_rows
        Index n_units
        Index n_hidden
        Index n_sweeps
        const double* weights
        const double* schedule
        int32_t* states
        bint initialize
        uint64_t seed
        double* log_weights

    cdef struct SearchSettings:
        double equivalent_sample_size
        Index max_parents
        double max_cells
        const uint8_t* required
        const uint8_t* forbidden

    cdef cppclass StructureSearch:
        double score(const uint8_t*, Threads) except +raise_in_python
        void start(const uint8_t*, uint64_t, Threads) except +raise_in_python
        bint improve(Threads) except +raise_in_python
        double best(uint8_t*)
        bint is_exact()

    cdef struct SpanScores:
        Index n_sentences
        Index n_words
        Index n_labels
        const uint8_t* mask
        const void* scores
        bint is_single

    cdef cppclass SpanCharts:
        void log_partition(double*)
        void entropy(double*, Threads) except +raise_in_python
        void gradient(
            const double*, const double*, const void*, void*, Threads
        ) except +raise_in_python
        void trees(Index, bint, uint64_t, Index*, Threads) except +raise_in_python
        void log_probability(Index, const Index*, double*, Index*, Threads) except +raise_in_python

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
        double evaluate(const double*, double*, Precision, Threads) except +raise_in_python

    ctypedef double (*Function)(void*, const double*, double*) noexcept

    cdef cppclass CallbackObjective(Objective):
        CallbackObjective(Index, Index, Penalty, Function, void*) except +raise_in_python

    cdef cppclass Likelihood(Objective):
        double sum(
            const double*, Terms, const uint8_t*, int, double*, Threads
        ) except +raise_in_python
        void hessian_vector(const double*, const double*, double*, Threads) except +raise_in_python
        bint hessian(const double*, double*, Threads) except +raise_in_python
        vector[double] masses() except +raise_in_python
        bint supports_single()
        bint any_negative()
        bint fully_observed()
        Index work()
        Index n_dual_variables(Precision) except +raise_in_python

    cdef struct Progress:
        double objective
        double remaining
        bint stalled

    cdef cppclass Solver:
        Progress step(Threads) except +raise_in_python
        void weights(double*, Threads) except +raise_in_python
        void finish() except +raise_in_python

    cdef cppclass SdcaShard:
        Index n_rounds()
        void describe(double*, double*, Threads) except +raise_in_python
        double round(const double*, double*, double*, Threads) except +raise_in_python
        double loss_at(const double*, Threads) except +raise_in_python

    cdef enum class Method:
        kOwlqn

    cdef struct Start:
        const double* weights
        const double* scales
        uint64_t seed
        double examples_seen
        Precision precision
        const double* column_rates
        double inflation

    cdef cppclass Engine:
        void normalize_rows(
            const double*, Index, Index, double*, double*, Threads
        ) except +raise_in_python
        void take_logs(const double*, Index, double*, Threads) except +raise_in_python
        void multiply_rows(
            const Corpus&, const double*, Index, double*, Threads
        ) except +raise_in_python
        ChainRunner* new_chain_runner(const double*, Index, double, Threads) except +raise_in_python
        ChainRunner* new_second_order_runner(const SecondOrderModel&) except +raise_in_python
        void select_candidates(
            const LinearChains&, const Pruner&, const double*, LabelSets, CandidateLists&, Threads
        ) except +raise_in_python
        void use_allocator(const LargeAllocator*)
        void filter_chains(const FilterTask&, Threads) except +raise_in_python
        void score_series(
            const EmissionTables&, const Series&, double*, Threads
        ) except +raise_in_python
        bint count_series(
            const EmissionTables&, const Series&, const double*, Index, const SeriesCounts&, Threads
        ) except +raise_in_python
        Scorer* new_scorer(
            const FeatureIndex&, const StoredWeights&, const FeatureIndex&
        ) except +raise_in_python
        void best_labels(
            const Scorer&, const Corpus&, const double*, const ScoreSource&, int32_t*, Threads
        ) except +raise_in_python
        Likelihood* new_chain_likelihood(const ChainData&, Penalty, Threads) except +raise_in_python
        Likelihood* new_second_order_likelihood(
            const SecondOrderData&, Penalty, Threads
        ) except +raise_in_python
        Likelihood* new_choice_likelihood(
            const ChoiceData&, Penalty, Threads
        ) except +raise_in_python
        Parser* new_parser(const Rules&) except +raise_in_python
        Likelihood* new_tree_likelihood(const TreeData&, Penalty, Threads) except +raise_in_python
        double run_alignment(
            const AlignmentTask&, const AlignmentOutputs&, Threads
        ) except +raise_in_python
        bint run_exact(
            const Factors&, const Rows&, const ExactOutputs&, double, Threads
        ) except +raise_in_python
        Index run_gibbs(const Factors&, const GibbsRun&, Threads) except +raise_in_python
        void score_rows(
            const Factors&, const Rows&, double*, double*, Threads
        ) except +raise_in_python
        double pseudo_likelihood(
            const Factors&, const Rows&, double*, Threads
        ) except +raise_in_python
        void sample_belief_net(const BeliefNetRun&, Threads) except +raise_in_python
        StructureSearch* new_structure_search(
            const Factors&, const Rows&, const SearchSettings&, Threads
        ) except +raise_in_python
        SpanCharts* new_span_charts(const SpanScores&, Threads) except +raise_in_python
        double exchange_words(
            const Corpus&, const Corpus&, Index, int32_t*, Threads
        ) except +raise_in_python
        Solver* new_solver(Method, Objective*, Start, Threads) except +raise_in_python
        SdcaShard* new_sdca_shard(
            Likelihood*, Penalty, Start, int, Threads
        ) except +raise_in_python
