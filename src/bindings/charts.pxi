# The chart kernel. src/grammar_records.hpp describes the records that are checked here.

import numpy as np

from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from . cimport records as c
from .glue cimport Index, copy_to_array, ids_within, offsets_data, out_reals, reals, threads_of

DECODINGS = ("best", "sample", "brackets")


cdef c.Rules rules_of(object rules) except *:
    cdef c.Rules r
    memset(&r, 0, sizeof(r))
    r.n_symbols, r.n_rules, r.n_labels = len(rules.labels), len(rules.rules), rules.n_labels
    r.rules = ids_within(rules.rules, 3 * r.n_rules, -1, r.n_symbols)
    r.scores = reals(rules.scores, r.n_rules)
    r.lexicon = feature_index_of(rules.lexicon)
    r.word_scores = reals(rules.word_scores, rules.lexicon.size)
    r.labels = ids_within(rules.labels, r.n_symbols, -1, r.n_labels)
    if r.n_symbols < 1 or r.lexicon.n_labels != r.n_symbols or (rules.rules[:, :2] < 0).any():
        raise ValueError("the rules do not match the symbols")
    if rules.columns is not None:
        r.columns.n_tags, r.columns.n_phrases, tags, phrases, type_scores = rules.columns
        r.columns.tags = ids_within(tags, r.n_symbols, -1, r.columns.n_tags)
        r.columns.phrases = ids_within(phrases, r.n_symbols, -1, r.columns.n_phrases)
        r.columns.type_scores = reals(type_scores, c.kSpanTypes * r.columns.n_phrases)
    return r


cdef c.Sentences sentences_of(object sentences, const c.Rules& rules) except *:
    cdef c.Sentences s
    cdef Index n_words = len(sentences.words)
    s.size = len(sentences.starts) - 1
    s.starts = offsets_data(sentences.starts, s.size, n_words, 0)
    s.words = ids_within(sentences.words, n_words, -1, rules.lexicon.n_attributes)
    s.kinds = ids_within(sentences.kinds, n_words, 0, c.kWordKinds)
    if rules.columns.tags != NULL and sentences.kinds is None:
        raise ValueError("span features need the kinds of the words")
    return s


cdef c.Derivations derivations_of(starts, nodes, word_starts, const c.Rules& rules) except *:
    cdef c.Derivations d
    d.starts = offsets_data(starts, len(word_starts) - 1, len(nodes), 0)
    d.nodes = ids_within(nodes, 4 * len(nodes), -1, 2**31)
    symbol, rule, start, end = nodes.T
    known = (0 <= symbol) & (symbol < rules.n_symbols) & (rule < rules.n_rules)
    length = np.repeat(np.diff(word_starts), np.diff(starts))
    if not (known & (0 <= start) & (start < end) & (end <= length)).all():
        raise ValueError("the trees do not match the grammar")
    return d


cdef object unpack(const c.Forest& forest):
    nodes = copy_to_array(forest.nodes.const_data(), forest.nodes.size(), "int32")
    return nodes, forest.ends, forest.scores


cdef class Parser:
    cdef c.Parser* native
    cdef c.Rules rules
    cdef object source  # owns the arrays that `native` reads

    def __cinit__(self, rules):
        self.source, self.rules = rules, rules_of(rules)
        with nogil:
            self.native = engine().new_parser(self.rules)

    def __dealloc__(self):
        del self.native

    def chart_bytes(self, Index n):
        return self.native.chart_bytes(n)

    def has_cycles(self):
        return self.native.has_cycles()

    cdef c.NodeScores scores_of(self, batch, Index n_spans) except *:
        cdef c.NodeScores scores
        cdef Scorer scorer = batch.scorer
        cdef c.NodeColumns columns = self.rules.columns
        memset(&scores, 0, sizeof(scores))
        scores.spans = reals(batch.span_scores, n_spans * self.rules.n_labels)
        if batch.brackets is not None:
            starts, spans = batch.brackets
            scores.bracket_starts = offsets_data(starts, len(batch.starts) - 1, len(spans), 0)
            scores.brackets = ids_within(spans, 2 * len(spans), 0, 2**31)
        if scorer is not None:
            scores.scorer = scorer.scorer
            scores.corpus = corpus_of(batch.corpus, scorer.n_attributes)
            if (
                columns.tags == NULL
                or scores.corpus.n_rows != len(batch.words)
                or scorer.n_labels != columns.n_tags + 2 * columns.n_phrases
            ):
                raise ValueError("the scores do not match the grammar")
        return scores

    def run(
        self, batch, *, log_z=None, entropy=None, weights=None, counts=None, marginals=None,
        inside=None, outside=None, log_masses=None, prefixes=None, decoding=None, Index n_trees=1,
        uint64_t seed=0, given=None, given_scores=None
    ):
        cdef c.Sentences sentences = sentences_of(batch, self.rules)
        cdef Index n = sentences.size, n_words = len(batch.words), i
        cdef Index n_spans = (n_words + 1) * (n_words + 1) if n == 1 else -1
        cdef c.NodeScores scores = self.scores_of(batch, n_spans)
        cdef c.ChartOutputs out
        cdef vector[c.Forest] forests
        cdef int n_threads = batch.n_threads
        memset(&out, 0, sizeof(out))
        out.log_z, out.entropy = out_reals(log_z, n), out_reals(entropy, n)
        if weights is not None:
            out.weights = reals(weights, n)
            out.counts = out_reals(counts, self.rules.n_rules + self.source.lexicon.size)
        out.marginals = out_reals(marginals, n_spans * self.rules.n_labels)
        out.inside = out_reals(inside, n_spans * self.rules.n_symbols)
        out.outside = out_reals(outside, n_spans * self.rules.n_symbols)
        if log_masses is not None:
            out.log_masses = reals(log_masses, self.rules.n_symbols)
            out.prefixes = out_reals(prefixes, n_words)
        if given is not None:
            out.given = derivations_of(given[0], given[1], batch.starts, self.rules)
            out.given_scores = out_reals(given_scores, n)
        if decoding is not None:
            forests.resize(n)
            out.forests, out.decoding = forests.data(), <c.Decoding><int>DECODINGS.index(decoding)
            out.n_trees, out.seed = max(n_trees, 0), seed
        with nogil:
            self.native.run(sentences, scores, out, threads_of(n_threads))
        return [unpack(forests[i]) for i in range(<Index>forests.size())]

    def generate(self, Index n, Index longest, uint64_t seed):
        cdef c.Forest trees
        cdef vector[int32_t] words
        cdef vector[Index] ends
        with nogil:
            self.native.generate(n, longest, seed, trees, words, ends, threads_of(1))
        return unpack(trees), copy_to_array(words.data(), words.size(), "int32"), ends
