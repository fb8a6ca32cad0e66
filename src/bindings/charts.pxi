# Trees, and the chart kernel. src/grammar_records.hpp describes the records that are checked here.

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from . cimport records as c
from .glue cimport (
    Index,
    Threads,
    ids_within,
    indices_within,
    offsets_data,
    out_reals,
    raise_in_python,
    reals,
    threads_of,
)


cdef extern from "refinement_records.hpp" namespace "loglin" nogil:
    cdef struct LatentRules:
        const int32_t* sizes
        const Index* starts
        const Index* strides
        const double* weights
        Index n_weights

    cdef struct AnnotatedRules:
        const int32_t* sizes
        const Index* starts
        const int32_t* rules
        const double* scores

    cdef struct Refinement:
        const LatentRules* levels
        Index n_levels
        AnnotatedRules annotated

    cdef struct GivenTrees:
        Index size
        const Index* starts
        const int32_t* entries

    cdef struct GivenTreeOutputs:
        double* log_probabilities
        const double* weights
        double* counts
        const double* frequencies
        double* losses

    cdef cppclass NativePrunedParser "loglin::PrunedParser":
        void run(
            const c.Sentences&, const c.NodeScores&, const c.ChartOutputs&, double, Threads
        ) except +raise_in_python

    cdef cppclass CoarseParser "loglin::Parser":
        NativePrunedParser* refined(const Refinement&) except +raise_in_python
        void sum_trees(
            const LatentRules&, const GivenTrees&, const GivenTreeOutputs&, Threads
        ) except +raise_in_python


DECODINGS = ("viterbi", "sample", "brackets")
MAX_DEPTH = 1_000_000


def walk(root, kind):
    """List each node as it opens, each word, and None as a node closes, without recursion."""
    cdef list items = [], stack = []
    cdef Py_ssize_t most = MAX_DEPTH
    cdef bint has_children = not issubclass(kind, list)
    siblings = iter((root,))
    while True:
        child = next(siblings, stack)
        if child is stack:  # there are no more
            if not stack:
                return items
            child, siblings = None, stack.pop()
        elif not isinstance(child, str):
            if not isinstance(child, kind):
                raise TypeError(f"a tree's leaves must be words, found {child!r:.60}")
            if len(stack) >= most:
                raise ValueError(f"a tree may be nested at most {MAX_DEPTH:,} deep")
            PyErr_CheckSignals()
            stack.append(siblings)
            siblings = iter(child.children if has_children else child)
        items.append(child)


cdef c.Rules rules_of(object weighted) except *:
    cdef c.Rules r
    grammar, features = weighted.grammar, weighted.features
    memset(&r, 0, sizeof(r))
    r.n_symbols, r.n_rules = len(grammar.symbols), len(grammar.rules)
    r.n_labels = len(grammar.labels)
    r.rules = ids_within(grammar.rules, 3 * r.n_rules, -1, r.n_symbols)
    r.lexicon = feature_index_of(grammar.lexicon)
    r.scores = reals(weighted.scores, r.n_rules + grammar.lexicon.size)
    r.word_scores = r.scores + r.n_rules
    r.labels = ids_within(grammar.label_ids, r.n_symbols, -1, r.n_labels)
    if r.n_symbols < 1 or r.lexicon.n_labels != r.n_symbols or (grammar.rules[:, :2] < 0).any():
        raise ValueError("the rules do not match the symbols")
    if features is not None:
        columns = features.columns
        r.columns.n_tags, r.columns.n_phrases = len(columns.tag_names), len(columns.phrase_names)
        r.columns.tags = ids_within(columns.tags, r.n_symbols, -1, r.columns.n_tags)
        r.columns.phrases = ids_within(columns.phrases, r.n_symbols, -1, r.columns.n_phrases)
        r.columns.type_scores = reals(features.type_scores, c.kSpanTypes * r.columns.n_phrases)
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


cdef const int32_t* sub_symbol_sizes(sizes, const c.Rules& rules, Index most) except NULL:
    if sizes[0] != 1:
        raise ValueError("the start symbol must have one sub-symbol")
    return ids_within(sizes, rules.n_symbols, 1, most + 1)


cdef LatentRules latent_rules_of(layout, weights, grammar, const c.Rules& rules) except *:
    cdef LatentRules r
    cdef Index k, parent, end, n_entries = rules.n_rules + grammar.lexicon.size
    cdef const Index* parents = indices_within(grammar.parents, n_entries, 0, rules.n_symbols)
    r.n_weights = len(weights)
    r.weights = reals(weights, r.n_weights)
    r.sizes = sub_symbol_sizes(layout.sizes, rules, 2**16)
    r.starts = indices_within(layout.starts, n_entries, 0, r.n_weights)
    r.strides = indices_within(layout.strides, rules.n_symbols, 0, r.n_weights + 1)
    for k in range(n_entries):
        parent, end = parents[k], 1
        if k < rules.n_rules:
            end = r.sizes[rules.rules[3 * k + 1]]
            end *= 1 if rules.rules[3 * k + 2] < 0 else r.sizes[rules.rules[3 * k + 2]]
        if r.starts[k] + (r.sizes[parent] - 1) * r.strides[parent] + end > r.n_weights:
            raise ValueError("the weights do not match the sub-symbols")
    return r


cdef AnnotatedRules annotated_rules_of(annotated, coarse, const c.Rules& rules) except *:
    cdef AnnotatedRules r
    cdef Index n = len(annotated.scores)
    r.sizes = sub_symbol_sizes(annotated.sizes, rules, 2**31 - 1)
    r.starts = offsets_data(annotated.starts, rules.n_rules, n, 0)
    r.rules = ids_within(annotated.rules, 3 * n, 0, 2**31)
    r.scores = reals(annotated.scores, n)
    limits = np.append(annotated.sizes, [1])[np.repeat(coarse.rules, np.diff(annotated.starts), 0)]
    if (annotated.rules >= limits).any():
        raise ValueError("the rules do not match the sub-symbols")
    return r


cdef class Parser:
    cdef c.Parser* native
    cdef c.Rules rules
    cdef object grammar, scores, features  # these own the arrays that `native` reads
    cdef object tree_type

    def __cinit__(self, weighted, tree_type):
        self.grammar, self.scores = weighted.grammar, weighted.scores
        self.features, self.rules, self.tree_type = weighted.features, rules_of(weighted), tree_type
        with nogil:
            self.native = engine().new_parser(self.rules)

    def __dealloc__(self):
        del self.native

    def chart_bytes(self, Index n):
        return self.native.chart_bytes(n)

    def has_cycles(self):
        return self.native.has_cycles()

    cdef object tree_of(self, const c.Forest& forest, Index index, object words):
        """Build one tree of a forest. Unless it has a single top node, it gets the label ROOT."""
        cdef Index k = forest.ends[index - 1] if index else 0, done = 0, start
        cdef vector[Index] ends = [len(words)]
        cdef list top = [], stack = [top], children  # the children of each open node
        labels, new = self.grammar.labels, self.tree_type.__new__
        while True:
            start = forest.nodes[k + 1] if k < forest.ends[index] else ends[0]
            while ends.size() and ends.back() <= start:
                children = stack.pop()
                if done < ends.back():
                    children.extend(words[done:ends.back()])
                done = ends.back()
                ends.pop_back()
            if not stack:
                is_single = len(top) == 1 and not isinstance(top[0], str)
                return top[0] if is_single else self.tree_type("ROOT", top)
            children, node = stack[len(stack) - 1], new(self.tree_type)
            if done < start:
                children.extend(words[done:start])
            children.append(node)
            node.label = labels[forest.nodes[k]]
            node.children = children = []
            stack.append(children)
            ends.push_back(forest.nodes[k + 2])
            k, done = k + 3, start

    cdef c.NodeScores scores_of(self, batch, Index n_spans) except *:
        cdef c.NodeScores scores
        cdef Scorer scorer = None if self.features is None else self.features.scorer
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
        cdef Index n = sentences.size, n_words = len(batch.words)
        cdef Index n_spans = (n_words + 1) * (n_words + 1) if n == 1 else -1
        cdef c.NodeScores scores = self.scores_of(batch, n_spans)
        cdef c.ChartOutputs out
        cdef vector[c.Forest] forests
        cdef int n_threads = batch.n_threads
        memset(&out, 0, sizeof(out))
        if log_z is None and decoding in DECODINGS[1:]:  # these decoders follow the inside pass
            log_z = np.empty(n)
        out.log_z, out.entropy = out_reals(log_z, n), out_reals(entropy, n)
        if weights is not None:
            out.weights = reals(weights, n)
            out.counts = out_reals(counts, self.rules.n_rules + self.grammar.lexicon.size)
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
        return self.trees_of(forests, batch, sentences)

    def sum_trees(
        self, layout, probabilities, starts, entries, int n_threads, *, weights=None, counts=None,
        frequencies=None, losses=None
    ):
        """Return each tree's log probability, and with `weights` add to `counts` or `losses`."""
        cdef LatentRules latent = latent_rules_of(layout, probabilities, self.grammar, self.rules)
        cdef GivenTrees trees
        cdef GivenTreeOutputs out
        trees.size = len(starts) - 1
        trees.starts = offsets_data(starts, trees.size, len(entries), 0)
        trees.entries = ids_within(entries, len(entries), 0, len(layout.starts))
        memset(&out, 0, sizeof(out))
        log_probabilities = np.full(trees.size, -np.inf)
        out.log_probabilities = out_reals(log_probabilities, trees.size)
        if weights is not None:
            out.weights = reals(weights, trees.size)
            out.counts = out_reals(counts, latent.n_weights)
            if frequencies is not None:
                out.frequencies = reals(frequencies, layout.sizes.sum())
                out.losses = out_reals(losses, len(frequencies))
        with nogil:
            (<CoarseParser*>self.native).sum_trees(latent, trees, out, threads_of(n_threads))
        return log_probabilities

    cdef list trees_of(self, vector[c.Forest]& forests, batch, const c.Sentences& sentences):
        cdef Index i, k
        results = []
        for i in range(<Index>forests.size()):
            words, trees = batch.sentences[i], []
            if len(words) != sentences.starts[i + 1] - sentences.starts[i]:
                raise ValueError("the words do not match their ids")
            for k in range(<Index>forests[i].ends.size()):
                PyErr_CheckSignals()
                trees.append(self.tree_of(forests[i], k, words))
            results.append((trees, forests[i].scores))
        return results

    def generate(self, Index n, Index longest, uint64_t seed):
        cdef c.Forest trees
        cdef vector[int32_t] words
        cdef vector[Index] ends
        cdef Index i, k
        with nogil:
            self.native.generate(n, longest, seed, trees, words, ends, threads_of(1))
        names, sentences, parses = self.grammar.words.names, [], []
        for i in range(n):
            PyErr_CheckSignals()
            sentence = [names[words[k]] for k in range(ends[i - 1] if i else 0, ends[i])]
            sentences.append(sentence)
            parses.append(self.tree_of(trees, i, sentence))
        return sentences, parses


cdef class PrunedParser:
    """Parses with a refinement of a Parser's grammar: latent `levels`, or `annotated` rules."""

    cdef NativePrunedParser* native
    cdef Parser coarse
    cdef object owners  # of the arrays that `native` reads

    def __cinit__(self, Parser coarse not None, levels=(), annotated=None):
        cdef vector[LatentRules] latent
        cdef Refinement refinement
        memset(&refinement, 0, sizeof(refinement))
        self.coarse, self.owners = coarse, [annotated]
        for layout, weights in levels:
            latent.push_back(latent_rules_of(layout, weights, coarse.grammar, coarse.rules))
            self.owners.append(layout.sizes)
        refinement.levels, refinement.n_levels = latent.data(), latent.size()
        if latent.empty():
            refinement.annotated = annotated_rules_of(annotated, coarse.grammar, coarse.rules)
        with nogil:
            self.native = (<CoarseParser*>coarse.native).refined(refinement)

    def __dealloc__(self):
        del self.native

    def run(self, batch, double threshold, decoding, Index n_trees=1):
        cdef c.Sentences sentences = sentences_of(batch, self.coarse.rules)
        cdef Index side = len(batch.words) + 1
        cdef Index n_spans = side * side if sentences.size == 1 else -1
        cdef c.NodeScores scores = self.coarse.scores_of(batch, n_spans)
        cdef c.ChartOutputs out
        cdef vector[c.Forest] forests
        cdef int n_threads = batch.n_threads
        if not 0 <= threshold <= 1 or n_trees < 1:
            raise ValueError("the threshold must be a probability, and a tree must be asked for")
        memset(&out, 0, sizeof(out))
        forests.resize(sentences.size)
        out.forests, out.decoding = forests.data(), <c.Decoding><int>DECODINGS.index(decoding)
        out.n_trees = n_trees
        with nogil:
            self.native.run(sentences, scores, out, threshold, threads_of(n_threads))
        return [trees for trees, _ in self.coarse.trees_of(forests, batch, sentences)]
