"""Word alignment. src/alignment_records.hpp describes the records that are checked here."""

import numpy as np

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memset
from libcpp.memory cimport unique_ptr
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from . cimport records as c
from .engine cimport engine
from .glue cimport (
    Index,
    Threads,
    copy_to_array,
    ids_within,
    indices_within,
    offsets_data,
    out_ids,
    out_offsets,
    out_reals,
    raise_in_python,
    reals,
    threads_of,
)


cdef extern from "alignment/gibbs_sampler.hpp" namespace "loglin" nogil:
    void find_cooccurrences(
        const c.Bitext&, Index*, vector[int32_t]&, Threads
    ) except +raise_in_python

    cdef cppclass GibbsSampler:
        GibbsSampler(const c.Bitext&, double, double, double, uint64_t) except +raise_in_python
        void start(const int32_t*, Threads) except +raise_in_python
        void add_parameter_counts(double*)
        vector[Index] kept_keys, kept_counts

    double sweep_all(const vector[GibbsSampler*]&, int, bint, Threads) except +raise_in_python


cdef extern from "alignment/translation_update.hpp" namespace "loglin" nogil:
    cdef cppclass TranslationUpdate:
        TranslationUpdate(const int32_t*, const double*, Index, Index) except +raise_in_python
        vector[uint8_t] kept
        double smoothed(double, Index, double*, double*, Threads) except +raise_in_python
        double variational(double, Index, double*, double*, Threads) except +raise_in_python


cdef extern from "alignment/symmetrize.hpp" namespace "loglin" nogil:
    cdef enum class Symmetrization:
        kUnion

    vector[pair[int32_t, int32_t]] join "loglin::symmetrize"(
        const int32_t*, Index, const int32_t*, Index, Symmetrization
    ) except +raise_in_python


MODELS = ("ibm1", "diagonal", "ibm2", "hmm", "ibm3", "ibm4", "ibm5", "gibbs")
SYMMETRIZATIONS = ("grow-diag-final-and", "intersection", "union", "forward", "reverse")
LONGEST, ZERO_STEP, STEPS, FERTILITIES = c.kLongestSentence, c.kZeroStep, c.kSteps, c.kFertilities
JUMPS_AT, HEADS_AT, TAILS_AT = c.kJumpsAt, c.kHeadsAt, c.kTailsAt
SPURIOUS_AT, FERTILITIES_AT = c.kSpuriousAt, c.kFertilitiesAt


cdef c.Bitext bitext_of(text) except *:
    cdef c.Bitext b
    source, target = text
    b.size, b.n_source_words, b.n_target_words = len(source.starts) - 1, source.size, target.size
    b.source_starts = offsets_data(source.starts, b.size, len(source.ids), 0)
    b.target_starts = offsets_data(target.starts, b.size, len(target.ids), 0)
    b.source = ids_within(source.ids, len(source.ids), 1, b.n_source_words)
    b.target = ids_within(target.ids, len(target.ids), 1, b.n_target_words)
    lengths = np.diff([source.starts, target.starts])
    if lengths.max(initial=0) > LONGEST or (lengths.any(axis=0) != lengths.all(axis=0)).any():
        raise ValueError("a pair is too long, or has an empty side")
    if b.size >= 2**31 or min(b.n_source_words, b.n_target_words) < 1:
        raise ValueError("there must be under 2**31 pairs, and a null word")
    return b


def cooccurrences(text):
    cdef c.Bitext b = bitext_of(text)
    cdef vector[int32_t] sources
    offsets = np.empty(b.n_target_words + 1, np.int64)
    cdef Index* out = out_offsets(offsets, b.n_target_words + 1)
    with nogil:
        find_cooccurrences(b, out, sources, threads_of(1))
    return offsets, copy_to_array(sources.data(), sources.size(), "int32")


def run(
    text, tables, positions, str counted, int n_threads, *, counts=None, links=None, posteriors=None
):
    cdef c.AlignmentTask task
    cdef c.AlignmentOutputs out
    cdef Index size = len(tables.sources)
    cdef double likelihood
    task.text = bitext_of(text)
    task.t.offsets = offsets_data(tables.offsets, task.text.n_target_words, size, 0)
    task.t.sources = ids_within(tables.sources, size, 0, task.text.n_source_words)
    task.t.probabilities = reals(tables.probabilities, size)
    task.t.floors = reals(tables.floors, task.text.n_source_words)
    task.model = <c.AlignmentModel><int>MODELS.index(tables.model)
    task.counted = <c.AlignmentModel><int>MODELS.index(counted)
    task.null_probability, task.tension, task.seed = tables.null_probability, tables.tension, 0
    task.n_parameters = len(tables.parameters)
    task.parameters = reals(tables.parameters, task.n_parameters)
    task.positions = indices_within(positions, task.text.size, -1, task.n_parameters)
    widths, heights = np.diff([side.starts for side in text])
    ends = (positions + (widths + (tables.model == "ibm2")) * heights)[positions >= 0]
    least = FERTILITIES_AT + FERTILITIES * task.text.n_source_words
    if task.n_parameters < ends.max(initial=least):
        raise ValueError("the tables do not match the text")
    memset(&out, 0, sizeof(out))
    if counts is not None:
        out.translation_counts = out_reals(counts[0], size)
        out.parameter_counts = out_reals(counts[1], task.n_parameters)
    out.links = out_ids(links, len(text[1].ids))
    out.posteriors = out_reals(posteriors, (widths + 1) @ heights)
    with nogil:
        likelihood = engine().run_alignment(task, out, threads_of(n_threads))
    return likelihood


def update_translations(tables, double alpha, Index n_words, floors):
    cdef Index size = len(tables.sources), n_sources = len(floors)
    cdef const int32_t* sources = ids_within(tables.sources, size, 0, n_sources)
    cdef const double* counts = reals(tables.counts, size)
    cdef double* probabilities = out_reals(tables.probabilities, size)
    cdef double* unlisted = out_reals(floors, n_sources)
    cdef bint variational = alpha > 0 and tables.model == "diagonal"
    cdef unique_ptr[TranslationUpdate] owner
    cdef TranslationUpdate* update
    cdef double penalty
    with nogil:
        update = new TranslationUpdate(sources, counts, size, n_sources)
        owner.reset(update)
        if variational:
            penalty = update.variational(alpha, n_words, probabilities, unlisted, threads_of(1))
        else:
            penalty = update.smoothed(alpha, n_words, probabilities, unlisted, threads_of(1))
    return penalty, copy_to_array(update.kept.data(), update.kept.size(), "bool")


cdef class Sampler:
    cdef GibbsSampler* native
    cdef object text  # owns the arrays that `native` reads

    def __cinit__(self, text, links, double alpha, double null, double tension, uint64_t seed):
        self.text = text
        self.native = new GibbsSampler(bitext_of(text), alpha, null, tension, seed)
        self.native.start(ids_within(links, len(text[1].ids), 0, LONGEST + 1), threads_of(1))

    def __dealloc__(self):
        del self.native

    def take_counts(self, parameter_counts):
        """Add to the jump and fertility counts, and return the kept counts of translations."""
        cdef Index size = FERTILITIES_AT + FERTILITIES * self.text[0].size
        self.native.add_parameter_counts(out_reals(parameter_counts, size))
        cdef Index n = self.native.kept_keys.size()
        keys = copy_to_array(self.native.kept_keys.data(), n, "int64")
        counts = copy_to_array(self.native.kept_counts.data(), n, "int64")
        self.native.kept_keys.clear()
        self.native.kept_counts.clear()
        return keys, counts


def sweep(list samplers, int stage, bint keep, int n_threads):
    cdef vector[GibbsSampler*] natives
    cdef double value
    for sampler in samplers:
        natives.push_back((<Sampler?>sampler).native)
    with nogil:
        value = sweep_all(natives, stage, keep, threads_of(n_threads))
    return value


def symmetrize(text, forward, reverse, str name):
    cdef c.Bitext b = bitext_of(text)
    cdef const int32_t* by_target = ids_within(forward, len(text[1].ids), 0, LONGEST + 1)
    cdef const int32_t* by_source = ids_within(reverse, len(text[0].ids), 0, LONGEST + 1)
    cdef int method = SYMMETRIZATIONS.index(name)
    cdef vector[int32_t] codes
    cdef vector[Index] starts = [0]
    cdef vector[pair[int32_t, int32_t]] links
    cdef Index s, k
    for s in range(b.size):
        links = join(
            by_target + b.target_starts[s], b.target_starts[s + 1] - b.target_starts[s],
            by_source + b.source_starts[s], b.source_starts[s + 1] - b.source_starts[s],
            <Symmetrization>method,
        )
        for k in range(<Index>links.size()):
            codes.push_back(links[k].first * c.kLongestSentence + links[k].second)
        starts.push_back(codes.size())
    return (
        copy_to_array(codes.data(), codes.size(), "int32"),
        copy_to_array(starts.data(), starts.size(), "int64"),
    )
