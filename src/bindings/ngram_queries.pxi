# Scores one sentence or one word a call, as a filter or a decoder asks, and as `kenlm` does.

from unicodedata import normalize

cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport INFINITY, pow
from libc.stdint cimport int32_t
from libcpp.string_view cimport string_view
from libcpp.vector cimport vector

from .features cimport StringTable
from .glue cimport Index, raise_in_python
from .strings cimport PyUnicode_IS_ASCII, Strings


cdef extern from "ngrams/language_model.hpp" namespace "loglin" nogil:
    const int32_t kUnknownWord, kStartWord, kEndWord
    const double kLogTen
    ScoredWords& short_call_workspace()
    void split_words(string_view, Strings&) except +raise_in_python
    void split_characters(string_view, Strings&) except +raise_in_python


cdef inline object in_form(text, form):
    """Return a string in a normal form. Bytes stay as they are."""
    if isinstance(text, bytes):
        return text
    if not isinstance(text, str):
        raise TypeError(f"expected a string, found {text!r:.60}")
    return text if form is None or PyUnicode_IS_ASCII(text) else normalize(form, text)


cdef inline string_view bytes_of(text) except *:
    cdef Py_ssize_t size
    cdef const char* data
    if isinstance(text, bytes):
        return string_view(<const char*><bytes>text, len(<bytes>text))
    data = PyUnicode_AsUTF8AndSize(text, &size)
    return string_view(data, size)


@cython.final
cdef class Queries:
    """No Python code runs while a call uses its thread's workspace."""

    cdef Table table
    cdef StringTable vocabulary
    cdef bint characters

    def __cinit__(self, Table table not None, StringTable vocabulary not None, bint characters):
        table.check(vocabulary)
        self.table, self.vocabulary, self.characters = table, vocabulary, characters

    cdef int32_t number(self, word, form) except -1:
        cdef Strings* tokens
        cdef int32_t found
        word = in_form(word, form)
        cdef string_view text = bytes_of(word)
        tokens = &short_call_workspace().tokens
        tokens.clear()
        tokens.extend(text.data(), text.size())
        tokens.close()
        self.vocabulary.table.find_all(tokens[0], &found)
        return max(found, kUnknownWord)

    def sentence(self, sentence, form, bint bos, bint eos):
        """Return the log probability of a line, or of a list of words."""
        cdef string_view view
        cdef double total
        cdef Index length, n_unknown
        cdef bint is_line = isinstance(sentence, str)
        parts = [in_form(part, form) for part in ([sentence] if is_line else sentence)]
        cdef ScoredWords* text = &short_call_workspace()
        text.tokens.clear()
        for part in parts:
            view = bytes_of(part)
            if not is_line:
                text.tokens.extend(view.data(), view.size())
                text.tokens.close()
            elif self.characters:
                split_characters(view, text.tokens)
            else:
                split_words(view, text.tokens)
        text.ends.assign(1, text.tokens.size())
        self.table.model.score_tokens(
            self.vocabulary.table, bos, eos, text[0], SentenceScores(&total, &length, &n_unknown),
            NULL,
        )
        return total

    def step(self, state, word, form):
        """Return (log probability, the next state). A state is the bytes of some words' numbers."""
        if type(state) is not bytes or len(<bytes>state) % sizeof(int32_t):
            raise TypeError(f"expected a state from start or step, found {state!r:.60}")
        cdef int32_t number = self.number(word, form)
        cdef int32_t* words = <int32_t*><char*><bytes>state
        cdef ScoredWords* text = &short_call_workspace()
        cdef double score = self.advance(
            text, words, len(<bytes>state) // sizeof(int32_t),
            kUnknownWord if number == kStartWord else number,
        )
        if text.words.empty():
            return score, b""
        return score, (<char*>text.words.data())[:text.words.size() * sizeof(int32_t)]

    cdef double advance(self, ScoredWords* text, int32_t* words, Index n, int32_t word) except? 1:
        cdef Index k
        for k in range(n):
            if not 0 <= words[k] < self.table.model.n_words():
                raise ValueError("the state is that of another model")
        text.words.assign(words, words + n)
        text.words.push_back(word)
        return self.table.model.step(text[0])


cdef class State:
    """The context that `Model.BaseScore` reads and writes. States can be compared and hashed."""

    cdef vector[int32_t] words

    def __richcmp__(self, other, int operation):
        if not isinstance(other, State):
            return NotImplemented
        first, second = (self.words.size(), self.words), (
            (<State>other).words.size(), (<State>other).words
        )
        below, above = first < second, first > second
        return (below, not above, below == above, below != above, above, not below)[operation]

    def __hash__(self):
        return hash(tuple(self.words))

    def __copy__(self):
        cdef State other = State()
        other.words = self.words
        return other

    def __deepcopy__(self, _memo=None):
        return self.__copy__()


cdef inline double in_log10(double score) noexcept:
    return -99 if score == -INFINITY else score / kLogTen


cdef class KenlmQueries:
    """The calls of `compat.kenlm.Model` that score. As there, every mark in the text is a word."""

    cdef Queries queries
    cdef object form

    def _use(self, Queries queries not None, form):
        self.queries, self.form = queries, form

    cdef Queries opened(self):
        if self.queries is None:
            raise ValueError("no model has been opened")
        return self.queries

    cdef ScoredWords* scored(self, sentence, bint bos, bint eos) except NULL:
        cdef Queries queries = self.opened()
        sentence = in_form(sentence, self.form)
        cdef string_view line = bytes_of(sentence)
        cdef ScoredWords* text = &short_call_workspace()
        cdef Index k
        text.tokens.clear()
        split_words(line, text.tokens)
        text.words.assign(bos + text.tokens.size() + eos, kEndWord)
        if bos:
            text.words[0] = kStartWord
        queries.vocabulary.table.find_all(text.tokens, text.words.data() + bos)
        for k in range(<Index>text.words.size()):
            text.words[k] = max(text.words[k], kUnknownWord)
        queries.table.model.score(text[0])
        return text

    def score(self, sentence, bint bos=True, bint eos=True):
        """Return the log10 probability of a line.

        Parameters
        ----------
        sentence : str or bytes
        bos, eos : bool
            Whether it follows ``<s>``, and whether ``</s>`` is scored after it.

        Returns
        -------
        float
        """
        return total_of(self.scored(sentence, bos, eos), bos)

    def perplexity(self, sentence):
        """Return the perplexity of a line, counting its end as a word.

        Parameters
        ----------
        sentence : str or bytes

        Returns
        -------
        float
        """
        cdef ScoredWords* text = self.scored(sentence, True, True)
        return pow(10, -total_of(text, True) / (text.words.size() - 1))

    def full_scores(self, sentence, bint bos=True, bint eos=True):
        """Score each word of a line.

        Parameters
        ----------
        sentence, bos, eos
            As for `score`.

        Returns
        -------
        iterator of (log10 probability, length of the matched n-gram, whether the word is unknown)
        """
        cdef ScoredWords* text = self.scored(sentence, bos, eos)
        cdef vector[double] scores = text.scores
        cdef vector[int32_t] lengths = text.lengths, words = text.words
        cdef Index t
        return iter([
            (in_log10(scores[t]), lengths[t], words[t] == kUnknownWord)
            for t in range(bos, <Index>words.size())
        ])

    def BeginSentenceWrite(self, State state not None):
        """Make a state that of the start of a sentence.

        Parameters
        ----------
        state : State
        """
        state.words.assign(1, kStartWord)

    def NullContextWrite(self, State state not None):
        """Make a state that of no context.

        Parameters
        ----------
        state : State
        """
        state.words.clear()

    def BaseScore(self, State in_state not None, word, State out_state not None):
        """Return the log10 probability of a word after a state, and write the next state.

        Parameters
        ----------
        in_state : State
        word : str
        out_state : State

        Returns
        -------
        float
        """
        return in_log10(self.stepped(in_state, word, out_state).scores.back())

    def _base_full_score(self, State in_state not None, word, State out_state not None):
        cdef ScoredWords* text = self.stepped(in_state, word, out_state)
        cdef double score = in_log10(text.scores.back())
        cdef int32_t length = text.lengths.back()
        return score, length, word not in self

    cdef ScoredWords* stepped(self, State before, word, State after) except NULL:
        cdef int32_t number = self.opened().number(word, self.form)
        cdef ScoredWords* text = &short_call_workspace()
        self.queries.advance(text, before.words.data(), before.words.size(), number)
        after.words = text.words
        return text

    def __contains__(self, word):
        return self.opened().number(word, self.form) != kUnknownWord


cdef double total_of(ScoredWords* text, Index first) noexcept:
    cdef double total = 0
    cdef Index t
    for t in range(first, <Index>text.words.size()):
        total += in_log10(text.scores[t])
    return total
