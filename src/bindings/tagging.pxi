# Tags one sequence at a time, without the NumPy arrays that would dominate a short call.

import threading

cimport cython
from libc.math cimport exp
from libc.stdint cimport int32_t
from libc.string cimport memset
from libcpp.vector cimport vector

from . cimport records as c
from .engine cimport ChainKernel, Scorer
from .glue cimport Index


cdef class Items:
    """A sequence whose attributes are converted once, for any number of models."""

    cdef ItemReader reader

    def __cinit__(self):
        self.reader = ItemReader(None, False, True)

    def __init__(self, pyseq):
        cdef ItemReader reader = ItemReader(None, False, True)
        read_into(reader, pyseq)
        self.reader = reader

    def __len__(self):
        return self.reader.offsets.size() - 1

    def items(self):
        """Return ``{attribute: value}`` for each item. A repeated attribute has its last value."""
        return [
            {name.partition("\0")[0]: value for name, value in row} for row in self.reader.rows()
        ]


def append_items(ItemReader reader not None, Items items not None):
    """Add a sequence to those that a reader holds."""
    reader.take(items.reader)


cdef int read_into(ItemReader reader, sequence) except -1:
    if type(sequence) is not list and isinstance(sequence, Items):
        reader.take((<Items>sequence).reader)
        return 0
    try:
        reader.read(sequence)
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"item {reader.n_rows}: {error}") from error
    return 0


@cython.final
cdef class Weights:
    """A chain model that never changes."""

    cdef StringTable table
    cdef Scorer scorer
    cdef ChainKernel kernel
    cdef tuple labels
    cdef dict numbers

    def __cinit__(self, StringTable table not None, Scorer scorer not None, transitions, labels):
        cdef Index n = scorer.n_labels
        self.table, self.scorer, self.kernel = table, scorer, ChainKernel(transitions)
        self.labels = tuple(labels)
        self.numbers = {label: k for k, label in enumerate(self.labels)}
        if not len(self.labels) == self.kernel.n_labels == n or len(table) > scorer.n_attributes:
            raise ValueError("the weights do not match the labels and attributes")

    cdef Index number_of(self, label) except -1:
        number = self.numbers.get(label.decode("utf-8") if isinstance(label, bytes) else label)
        if number is None:
            raise RuntimeError(f"there is no label {label!r}; the labels are {self.labels!r:.300}")
        return number


@cython.final
cdef class Current:
    """One thread's sequence. Its buffers serve the next sequence too."""

    cdef Weights weights
    cdef ItemReader reader
    cdef vector[int32_t] path
    cdef vector[double] marginals  # (items, labels), or empty until they are needed
    cdef bint busy  # a generator of items or a signal handler may call the tagger again

    def __cinit__(self, Weights weights not None):
        self.weights, self.reader = weights, ItemReader(weights.table, False, True)

    cdef c.Corpus corpus(self) noexcept:
        cdef c.Corpus corpus
        memset(&corpus, 0, sizeof(corpus))
        corpus.n_rows = self.length()
        corpus.offsets, corpus.ids = self.reader.offsets.data(), self.reader.ids.data()
        if not self.reader.values.empty():
            corpus.values = self.reader.values.data()
        return corpus

    cdef inline Index length(self) noexcept:
        return self.reader.offsets.size() - 1

    cdef int read(self, sequence) except -1:
        self.reader.clear()
        self.marginals.clear()
        self.busy = True
        try:
            read_into(self.reader, sequence)
            self.reader.settle()
        except BaseException:
            self.reader.clear()
            raise
        finally:
            self.busy = False
        return 0

    cdef double run(self, c.ChainOutputs& out) except? -1:
        """Fill the outputs, and return log Z, or the best score if only `best` is wanted."""
        cdef c.LinearChains chains
        cdef Index[2] starts = [0, self.length()]
        cdef double log_z = 0
        memset(&chains, 0, sizeof(chains))
        chains.n_sequences, chains.starts = 1, starts
        chains.labels.scorer, chains.labels.corpus = self.weights.scorer.scorer, self.corpus()
        (&out).log_z = &log_z
        self.busy = True
        try:
            self.weights.kernel.run_briefly(chains, out, 1)
        finally:
            self.busy = False
        return log_z

    cdef list best(self):
        cdef c.ChainOutputs out
        cdef Index t, length = self.length()
        cdef tuple labels = self.weights.labels
        self.path.resize(length)
        if length:
            memset(&out, 0, sizeof(out))
            out.best = self.path.data()
            self.run(out)
        return [labels[self.path[t]] for t in range(length)]

    cdef int need_marginals(self) except -1:
        cdef c.ChainOutputs out
        cdef vector[double] marginals
        if self.marginals.empty() and self.length():
            memset(&out, 0, sizeof(out))
            marginals.resize(self.length() * self.weights.scorer.n_labels)
            out.marginals = marginals.data()
            self.run(out)
            self.marginals.swap(marginals)
        return 0


cdef class SequenceTagger:
    """The calls of `compat.pycrfsuite.Tagger` that concern the current sequence."""

    cdef Weights weights
    cdef object local

    def _use(self, Weights weights):
        self.local, self.weights = threading.local(), weights

    cdef Current current(self, sequence):
        """Return this thread's sequence, after replacing it unless `sequence` is None."""
        cdef Weights weights = self.weights
        if weights is None:
            raise ValueError("the tagger has no model; call open or open_inmemory first")
        local = self.local
        cdef Current current = getattr(local, "current", None)
        if current is not None and not current.busy:
            if sequence is not None:
                current.read(sequence)
            return current
        outer, current = current, Current(weights)
        if sequence is not None:
            current.read(sequence)
        if outer is None:
            local.current = current
        return current

    def set(self, xseq):
        """Make a sequence the current one of this thread.

        Parameters
        ----------
        xseq : list of items, or ItemSequence
        """
        if xseq is None:
            raise TypeError("expected a list of items, found None")
        self.current(xseq)

    def tag(self, xseq=None):
        """Return the best labels.

        Parameters
        ----------
        xseq : list of items or ItemSequence, optional
            It becomes the current sequence. By default the current one is tagged.

        Returns
        -------
        list of str
        """
        return self.current(xseq).best()

    def marginal(self, y, Index pos):
        """Return the probability of a label at one position of the current sequence.

        Parameters
        ----------
        y : str
        pos : int

        Returns
        -------
        float
        """
        cdef Current current = self.current(None)
        if not 0 <= pos < current.length():
            raise ValueError(
                f"there is no position {pos}: the sequence that this thread last set or tagged "
                f"has {current.length()} items"
            )
        cdef Index label = current.weights.number_of(y)
        current.need_marginals()
        return current.marginals.at(pos * current.weights.scorer.n_labels + label)

    def probability(self, yseq):
        """Return the probability of a labelling of the current sequence.

        Parameters
        ----------
        yseq : list of str

        Returns
        -------
        float
        """
        cdef list labels = list(yseq)
        cdef Current current = self.current(None)
        cdef vector[int32_t] codes = [current.weights.number_of(label) for label in labels]
        cdef c.ChainOutputs out
        cdef double score = 0, log_z
        if len(labels) != current.length():
            raise ValueError(
                f"found {len(labels)} labels, but the sequence that this thread last set or "
                f"tagged has {current.length()} items"
            )
        if not labels:
            return 0.0  # as CRFsuite answers
        memset(&out, 0, sizeof(out))
        out.given.codes, out.given_log_z = codes.data(), &score
        log_z = current.run(out)
        return exp(min(score - log_z, 0.0))

    def marginals(self, xseq):
        """Return ``{label: probability}`` for each item. python-crfsuite has no such method.

        Parameters
        ----------
        xseq : list of items, or ItemSequence
            It becomes the current sequence.

        Returns
        -------
        list of dict
        """
        self.set(xseq)
        cdef Current current = self.current(None)
        cdef tuple labels = current.weights.labels
        cdef Index t, j, n = len(labels)
        current.need_marginals()
        return [
            {labels[j]: current.marginals.at(t * n + j) for j in range(n)}
            for t in range(current.length())
        ]
