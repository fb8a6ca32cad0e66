# Answers a call on a few examples, as a service makes it, without returning to Python in between.
#
# The work is done by the same readers, scorers and kernels as in a batch. What is saved is the
# arrays and objects that would pass between them, and their workspaces. Only plain input is taken.
# Whatever might be refused or warned of gets None, and the caller then takes the general way.

from unicodedata import normalize as unicode_normalize

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t
from libc.string cimport memset
from libcpp.vector cimport vector

from . cimport records as c
from .engine cimport ChainKernel, Scorer, engine, normalization_of
from .glue cimport Index, ids_within, offsets_data, out_reals, reals, threads_of
from .strings cimport PyUnicode_IS_ASCII

# A batch is too small to judge if it has both fewer examples and fewer items than these.
FEW_EXAMPLES, FEW_ITEMS = 20, 50
cdef Index few_examples = FEW_EXAMPLES, few_items = FEW_ITEMS
# Beyond these the general way's fixed cost is small, and it can use threads.
cdef Index MOST_ITEMS = 1000, MOST_CHARACTERS = 30_000
cdef object empty_array = np.empty, array_type = np.ndarray


cdef class RowReader:
    """One thread's workspace for reading short input into a corpus."""

    cdef c.Corpus corpus
    cdef vector[Index] starts, offsets
    cdef vector[int32_t] ids, path
    cdef vector[double] log_z, span_probabilities

    cdef bint read(self, X) except -1:
        """Fill `corpus`, and for sequences `starts`. Return False unless X is plain."""
        return False

    cdef bint use(self, vector[Index]& offsets, vector[int32_t]& ids) noexcept:
        """Make these the corpus. Return False if it may be judged to hold too little."""
        self.corpus.n_rows = offsets.size() - 1
        self.corpus.offsets, self.corpus.ids = offsets.data(), ids.data()
        return self.corpus.n_rows < few_items or offsets.back() > self.corpus.n_rows


@cython.final
cdef class TokenRows(RowReader):
    """Reads raw tokens.

    `columns` maps views to columns without tokens, each after its source, and this takes them
    over. Tokens must have `width` columns, unless that is 0. `categories` lists the usual values
    of each column that is read, or None.
    """

    cdef KeyTable keys
    cdef TokenReader reader
    cdef Expansion* expansion
    cdef list derived, categories
    cdef Index width
    cdef object form

    def __cinit__(self, KeyTable keys not None, columns, Index width, list categories, form):
        cdef TokenColumn column
        self.expansion = keys.new_expansion([columns[view] for view in keys.views], 0)
        self.keys, self.width, self.form = keys, width, form
        self.categories = [None if usual is None else StringTable(usual) for usual in categories]
        self.reader, self.derived = TokenReader([]), []
        for column in columns.values():
            column.is_reused, column.values = True, None
            (self.reader.columns if column.source is None else self.derived).append(column)

    def __dealloc__(self):
        del self.expansion

    cdef bint read(self, X) except -1:
        cdef TokenReader reader = self.reader
        reader.read(X, self.form)
        cdef Index n = reader.n_tokens, n_sequences = reader.starts.size() - 1
        if self.width and not reader.narrowest == reader.widest == self.width:
            if not reader.widest == len(reader.columns) == 1:
                return False
        if reader.dicts is not None or (n >= few_items and not self.has_usual_values()):
            return False
        self.starts = reader.starts
        for column in self.derived:
            (<TokenColumn>column).compute(self.starts.data(), n_sequences)
        self.offsets.resize(n + 1)
        self.ids.resize(max(self.ids.size(), n * self.keys.compiled.templates.size()))
        self.expansion.run(
            self.keys.native[0], False, self.starts.data(), n_sequences, self.offsets.data(),
            self.ids.data(), threads_of(1)
        )
        return self.use(self.offsets, self.ids)

    cdef bint has_usual_values(self) except -1:
        cdef TokenColumn column
        cdef StringTable usual
        cdef vector[int32_t] found
        cdef Index k, n_usual
        for column, usual in zip(self.reader.columns, self.categories):
            if usual is not None:
                found.resize(column.texts.size())
                usual.table.find_all(column.texts, found.data())
                n_usual = 0
                for k in range(column.texts.size()):
                    n_usual += found[k] >= 0
                if 2 * n_usual < column.texts.size():
                    return False
        return True


@cython.final
cdef class ItemRows(RowReader):
    """Reads feature dicts and lists of attributes. The first must pass any test `is_usual`."""

    cdef ItemReader reader
    cdef object is_usual
    cdef bint nested

    def __cinit__(self, StringTable table not None, bint nested, is_usual, form):
        self.reader = ItemReader(table, False, False, form is not None)
        self.nested, self.is_usual = nested, is_usual

    cdef bint read(self, X) except -1:
        cdef ItemReader reader = self.reader
        if type(X) is not list:
            return False
        reader.clear()
        self.starts.assign(1, 0)
        for items in X if self.nested else [X]:
            for item in items:
                if type(item) is not dict and type(item) is not list:  # it might be an iterator
                    return False
            if items and self.is_usual is not None and not self.starts.back():
                if not self.is_usual(items[0]):
                    return False
            reader.read(items)
            self.starts.push_back(reader.offsets.size() - 1)
        reader.settle()
        self.corpus.values = NULL
        if not reader.values.empty():
            self.corpus.values = reader.values.data()
        return not reader.arrays and self.use(reader.offsets, reader.ids)


@cython.final
cdef class SymbolRows(RowReader):
    """Reads strings and integers as one attribute each. `row` numbers those not in `numbers`."""

    cdef dict numbers
    cdef object row, form

    def __cinit__(self, dict numbers not None, row, form):
        self.numbers, self.row, self.form = numbers, row, form

    cdef bint read(self, X) except -1:
        cdef Index n_known = 0, n, k
        cdef int32_t number
        self.ids.clear()
        self.starts.assign(1, 0)
        for sequence in X:
            for symbol in sequence:
                if type(symbol) is str:
                    if self.form is not None and not PyUnicode_IS_ASCII(symbol):
                        symbol = unicode_normalize(self.form, symbol)
                elif type(symbol) is not int:
                    return False
                found = self.numbers.get(symbol)
                n_known += found is not None
                number = self.row(symbol) if found is None else found
                if number < 0:
                    return False
                self.ids.push_back(number)
            self.starts.push_back(self.ids.size())
        n = self.ids.size()
        for k in range(<Index>self.offsets.size(), n + 1):
            self.offsets.push_back(k)
        self.offsets.resize(n + 1)
        self.use(self.offsets, self.ids)
        # Sequences of one symbol each may be one sequence, laid out as for hmmlearn.
        return n_known > (n // 10 if n >= few_items else 0) and not n == len(X) > 3


@cython.final
cdef class TextRows(RowReader):
    """Reads texts. The arguments are those of `count_terms` and `weigh_terms`."""

    cdef tuple arguments, arrays
    cdef object idf

    def __cinit__(self, order, StringTable table not None, form, marks, idf):
        self.arguments, self.idf = (order, table, False, 1, form, marks), idf

    cdef bint read(self, X) except -1:
        if type(X) is not list:
            return False
        for text in X:
            if type(text) is not str or len(<str>text) > MOST_CHARACTERS // len(X):
                return False
        offsets, ids, counts, _ = count_terms(X, *self.arguments)
        values = weigh_terms(offsets, ids, counts, self.idf)
        self.arrays = offsets, ids, values
        self.corpus.n_rows = len(offsets) - 1
        self.corpus.offsets = offsets_data(offsets, self.corpus.n_rows, len(ids), 0)
        self.corpus.ids = ids_within(ids, len(ids), 0, 2**30)
        self.corpus.values = reals(values, len(ids))
        return True


@cython.final
cdef class MatrixRows(RowReader):
    """Reads a dense array of numbers, or lists of floats."""

    cdef vector[double] cells

    def __cinit__(self, Index width):
        self.corpus.n_dense = width

    cdef bint read(self, X) except -1:
        cdef Index n = len(X), width = self.corpus.n_dense, k
        cdef const double* given
        cdef bint in_range = True
        if type(X) is list:
            self.cells.clear()
            for row in X:
                if type(row) is not list or len(<list>row) != width:
                    return False
                for cell in <list>row:
                    if type(cell) is not float and (type(cell) is not int or abs(cell) > 2**53):
                        return False
                    self.cells.push_back(cell)
        elif X.shape == (n, width) and X.dtype.kind in "fiub":
            X = np.ascontiguousarray(X, np.float64)
            given = reals(X, n * width)
            self.cells.assign(<double*>given, <double*>given + n * width)
        else:
            return False
        for k in range(<Index>self.cells.size()):
            in_range &= fabs(self.cells[k]) <= largest_value
        for k in range(<Index>self.ids.size(), width):
            self.ids.push_back(k)
        self.offsets.assign(n + 1, 0)
        self.use(self.offsets, self.ids)
        self.corpus.dense_ids, self.corpus.dense = self.ids.data(), self.cells.data()
        return in_range and <Index>self.cells.size() == n * width


cdef class ShortCalls:
    """Keeps the readers that are idle. ``new_reader(nested, form)`` makes one, or returns None."""

    cdef object new_reader
    cdef Scorer scorer
    cdef list idle, idle_without_form

    def __cinit__(self, new_reader, Scorer scorer not None, *others):
        self.new_reader, self.scorer = new_reader, scorer
        self.idle, self.idle_without_form = [], []

    cdef RowReader read(self, X, bint nested, form):
        """Return a reader that holds X, or None. No other call gets it until `release`."""
        cdef RowReader reader
        cdef list idle = self.idle_without_form if form is None else self.idle
        cdef int32_t highest = -1
        cdef Index k, n_entries
        try:
            reader = idle.pop()
        except IndexError:
            reader = self.new_reader(nested, form)
            if reader is None:
                return None
        try:
            if not reader.read(X):
                return self.release(reader, form)
        except (TypeError, ValueError, OverflowError):
            return None
        cdef const int32_t* ids = reader.corpus.ids
        n_entries = reader.corpus.offsets[reader.corpus.n_rows]
        for k in range(n_entries):
            highest = max(highest, ids[k])
        if max(highest + 1, reader.corpus.n_dense) > self.scorer.n_attributes:
            raise ValueError("the weights do not match the attributes")
        return reader

    cdef release(self, RowReader reader, form):
        (self.idle_without_form if form is None else self.idle).append(reader)


@cython.final
cdef class ShortTagging(ShortCalls):
    cdef Scorer edge_scorer
    cdef ChainKernel kernel
    cdef list labels

    def __cinit__(self, _new_reader, Scorer scorer, edges, ChainKernel kernel not None, labels):
        cdef Index n = kernel.n_labels
        kernel.check(scorer)
        self.edge_scorer, self.kernel, self.labels = edges, kernel, list(labels)
        if not scorer.n_labels == len(self.labels) == n or edges is not None and (
            self.edge_scorer.n_labels != n * n
            or self.edge_scorer.n_attributes != scorer.n_attributes
        ):
            raise ValueError("the weights do not match the labels")

    def run(
        self, X, bint marginals, form, str normalization, int n_threads, double temperature=1,
        SpanRoles roles=None,
    ):
        """Return for each sequence its best labels, marginals, or with `roles` spans. Or None."""
        cdef Index n = 0, i
        if type(X) is not list or len(<list>X) >= few_examples:
            return None
        for sequence in <list>X:
            if type(sequence) is not list:
                return None
            n += len(<list>sequence)
        cdef RowReader reader = self.read(X, True, form) if 0 < n <= MOST_ITEMS else None
        if reader is None:
            return None
        cdef const Index* starts = reader.starts.data()
        cdef c.LinearChains chains
        cdef c.ChainOutputs out
        memset(&chains, 0, sizeof(chains))
        memset(&out, 0, sizeof(out))
        chains.n_sequences, chains.starts = reader.starts.size() - 1, starts
        chains.labels.scorer, chains.labels.corpus = self.scorer.scorer, reader.corpus
        if self.edge_scorer is not None:
            chains.edges.scorer, chains.edges.corpus = self.edge_scorer.scorer, reader.corpus
        if normalization != "global":
            chains.normalization = normalization_of(normalization)
        n = reader.corpus.n_rows
        reader.log_z.resize(chains.n_sequences)
        out.log_z = reader.log_z.data()
        if marginals:
            rows = empty_array((n, len(self.labels)))
            out.marginals = out_reals(rows, n * len(self.labels))
        else:
            reader.path.resize(n)
            out.best = reader.path.data()
        if roles is not None and not marginals:
            if len(roles.names) != len(self.labels):
                raise ValueError("the roles do not match the labels")
            reader.span_probabilities.resize(n)
            out.span_types, out.span_continues = roles.type_data, roles.continue_data
            out.span_probabilities = reader.span_probabilities.data()
        self.kernel.at(temperature).run_briefly(chains, out, n_threads)
        results = []
        for i in range(chains.n_sequences):
            if not out.log_z[i] > -INFINITY:
                return None
            if marginals:
                results.append(rows[starts[i]:starts[i + 1]])
            elif roles is not None:
                results.append(roles.spans_of(
                    out.best + starts[i], out.span_probabilities + starts[i],
                    starts[i + 1] - starts[i],
                ))
            else:
                results.append(named(out.best + starts[i], starts[i + 1] - starts[i], self.labels))
        self.release(reader, form)
        return results


@cython.final
cdef class ShortClassifying(ShortCalls):
    """The intercepts are finite. Of two classes that share a column, the first scores 0."""

    cdef vector[double] intercepts
    cdef Index n_classes

    def __cinit__(self, _new_reader, Scorer scorer, intercepts, Index n_classes):
        self.intercepts, self.n_classes = intercepts, n_classes
        if len(intercepts) != scorer.n_labels or (
            n_classes != scorer.n_labels and (n_classes, scorer.n_labels) != (2, 1)
        ):
            raise ValueError("the weights do not match the classes")

    def scores(self, X, bint probabilities, form, bint takes_negatives):
        """Return a row of scores for each example, or of their softmax. Or return None."""
        if type(X) is not list and (type(X) is not array_type or X.ndim != 2):
            return None
        cdef RowReader reader = self.read(X, False, form) if 0 < len(X) < few_examples else None
        if reader is None:
            return None
        if not takes_negatives and has_negatives(reader.corpus):
            return None
        cdef Index n = reader.corpus.n_rows, width = self.scorer.n_labels, i, j
        cdef vector[double] sums
        result = empty_array((n, self.n_classes))
        cdef double* out = out_reals(result, n * self.n_classes)
        sums.resize(n * self.n_classes)
        self.scorer.scorer.score_all(reader.corpus, out, threads_of(1))
        for i in range(n):
            for j in range(width):
                sums[(i + 1) * self.n_classes - width + j] = out[i * width + j] + self.intercepts[j]
        if probabilities:
            reader.log_z.resize(n)
            engine().normalize_rows(
                sums.data(), n, self.n_classes, reader.log_z.data(), out, threads_of(1)
            )
        else:
            for i in range(n * self.n_classes):
                out[i] = sums[i]
        self.release(reader, form)
        return result


cdef bint has_negatives(const c.Corpus& x) noexcept:
    cdef bint found = False
    cdef Index k
    for k in range(x.offsets[x.n_rows] if x.values else 0):
        found |= x.values[k] < 0
    for k in range(x.n_rows * x.n_dense):
        found |= x.dense[k] < 0
    return found
