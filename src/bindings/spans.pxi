# Splits raw text into tokens that know their offsets, and finds the spans that labels mark.

cimport cython
from cpython.unicode cimport PyUnicode_Substring
from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from .glue cimport Index, copy_to_array, ids_within, offsets_data, reals
from .strings cimport PyUnicode_IS_ASCII


cdef extern from "Python.h":
    bint Py_UNICODE_ISSPACE(Py_UCS4)


TOKENIZERS = ("words", "whitespace", "characters")
cdef enum Tokenizer:
    WORDS, WHITESPACE, CHARACTERS


cdef inline bint is_gap(uint32_t c) noexcept:
    """White space, control characters, the zero-width space and the byte order mark."""
    return c <= 32 or Py_UNICODE_ISSPACE(c) or 0x7F <= c < 0xA0 or c in (0x200B, 0xFEFF)


cdef inline bint is_attached(uint32_t c) noexcept:
    """Marks, joiners, soft hyphens, keycaps, skin tones, emoji tags and the later Hangul jamo."""
    return c >= 0xAD and (
        class_with_marks(c) >= kCombiningMark or c == 0xAD or 0x20DD <= c <= 0x20E4
        or 0x1F3FB <= c <= 0x1F3FF or 0xE0020 <= c <= 0xE007F or 0x1160 <= c <= 0x11FF
    )


cdef inline bint is_in_word(uint32_t c) noexcept:
    """Letters and digits, but not those of Thai, Lao, Myanmar, Khmer, the kana or Han."""
    return Py_UNICODE_ISALNUM(c) and not (c >= 0xE00 and (
        c <= 0xEFF or 0x1000 <= c <= 0x109F or 0x1780 <= c <= 0x17FF or 0x3005 <= c <= 0x30FF
        or 0x31F0 <= c <= 0x31FF or 0x3400 <= c <= 0x9FFF or 0xF900 <= c <= 0xFAFF
        or 0xFF66 <= c <= 0xFF9F or 0x20000 <= c <= 0x3FFFF
    ))


cdef inline bint is_half_a_flag(uint32_t c) noexcept:
    return 0x1F1E6 <= c <= 0x1F1FF


cdef Index end_of_character(str text, Index start) except -1:
    """Return the end of what shows as one character: a letter with its marks, or a whole emoji."""
    cdef Index end = start + 1, n = len(text)
    if is_half_a_flag(<Py_UCS4>text[start]) and end < n and is_half_a_flag(<Py_UCS4>text[end]):
        end += 1
    while end < n and is_attached(<Py_UCS4>text[end]):
        end += 1
        if text[end - 1] == u"\u200d" and end < n and <uint32_t><Py_UCS4>text[end] >= 0x2190:
            end += not (Py_UNICODE_ISALNUM(text[end]) or is_gap(<Py_UCS4>text[end]))
    return end


@cython.final
cdef class TokenizedTexts:
    """The tokens of some texts. `tokenizer` is a number in TOKENIZERS, or a compiled pattern.

    Each text makes one sequence, or with `by_paragraph` one for each paragraph.
    """

    cdef readonly list tokens  # a list for each sequence
    cdef list texts
    cdef vector[Index] bounds  # each token's first character and its end, side by side
    cdef vector[Index] starts  # of each sequence's tokens
    cdef vector[Index] firsts  # of each text's sequences

    def __cinit__(self, list texts not None, tokenizer, bint by_paragraph):
        cdef Index k, n_tokens
        self.texts, self.tokens = texts, []
        self.starts.push_back(0)
        self.firsts.push_back(0)
        for text in texts:
            if not isinstance(text, str):
                k = self.firsts.size() - 1
                raise TypeError(f"item {k}: expected a text, found {text!r:.60}")
            text = str.__str__(text)
            if type(tokenizer) is int:
                self.split(text, <Tokenizer><int>tokenizer)
            else:
                self.match(text, tokenizer)
            if not PyUnicode_IS_ASCII(text):
                text = without_surrogates(text)
            n_tokens = self.bounds.size() // 2
            for k in range(self.starts.back() + 1, n_tokens if by_paragraph else 0):
                if ends_paragraph(text, self.bounds[2 * k - 1], self.bounds[2 * k]):
                    self.close_sequence(text, k)
            self.close_sequence(text, n_tokens)
            self.firsts.push_back(len(self.tokens))

    cdef int close_sequence(self, str text, Index end) except -1:
        cdef Index k
        self.tokens.append([
            PyUnicode_Substring(text, self.bounds[2 * k], self.bounds[2 * k + 1])
            for k in range(self.starts.back(), end)
        ])
        self.starts.push_back(end)
        return 0

    cdef int split(self, str text, Tokenizer mode) except -1:
        cdef Index at = 0, n = len(text)
        cdef bint is_word
        if not PyUnicode_IS_ASCII(text):
            enter_classes(text)
        while at < n:
            if is_gap(<Py_UCS4>text[at]):
                at += 1
                continue
            self.bounds.push_back(at)
            is_word = mode == WORDS and is_in_word(<Py_UCS4>text[at])
            at = end_of_character(text, at)
            while at < n and mode == WHITESPACE and not is_gap(<Py_UCS4>text[at]):
                at += 1
            while at < n and is_word and is_in_word(<Py_UCS4>text[at]):
                at = end_of_character(text, at)
            self.bounds.push_back(at)
        return 0

    cdef int match(self, str text, pattern) except -1:
        cdef Index start, end
        for found in pattern.finditer(text):
            start, end = found.span()
            if start < end:
                self.bounds.push_back(start)
                self.bounds.push_back(end)
        return 0

    def offsets(self, size_t i):
        """Return a row (start, end) for each token of the i-th text."""
        cdef Index first = 2 * self.starts[self.firsts.at(i)]
        cdef Index size = 2 * self.starts[self.firsts.at(i + 1)] - first
        return copy_to_array(self.bounds.data() + first, size, "int64").reshape(-1, 2)

    def first_sequences(self):
        """Return the number of each text's first sequence, and last the number of sequences."""
        return copy_to_array(self.firsts.data(), self.firsts.size(), "int64")

    def located(self, list spans not None, span_type, list_type):
        """Turn each sequence's spans of tokens into each text's spans of characters."""
        cdef Index i, k, start, end
        cdef const Index* bounds
        results = []
        for i in range(<Index>self.firsts.size() - 1):
            found = list_type()
            for k in range(self.firsts[i], self.firsts[i + 1]):
                bounds = self.bounds.data() + 2 * self.starts[k]
                for start, end, label, probability in spans[k]:
                    if not 0 <= start < end <= self.starts[k + 1] - self.starts[k]:
                        raise ValueError("the tagger's span does not lie within the tokens")
                    start, end = bounds[2 * start], bounds[2 * end - 1]
                    list.append(found, tuple.__new__(span_type, (start, end, label, probability)))
            found.text = self.texts[i]
            results.append(found)
        return results


cdef inline bint ends_paragraph(str text, Index start, Index end) except -1:
    """Tell whether the gap between two tokens holds a blank line or a paragraph separator."""
    cdef Index at, n_line_ends = 0
    for at in range(start, end):
        n_line_ends += (text[at] == u"\n") + 2 * (text[at] == u"\u2029")
    return n_line_ends > 1


cdef str without_surrogates(str text):
    """Replace halves of UTF-16 pairs, which UTF-8 cannot hold, one for one."""
    cdef Py_UCS4 c
    for c in text:
        if 0xD800 <= <uint32_t>c <= 0xDFFF:
            return text.encode("utf-8", "replace").decode("utf-8")
    return text


@cython.final
cdef class SpanRoles:
    """Each label's type of span or -1, which label continues which, and the types' names."""

    cdef readonly object types, continues
    cdef list names
    cdef const int32_t* type_data
    cdef const double* continue_data

    def __cinit__(self, types not None, continues not None, list names not None):
        cdef Index n = len(names)
        self.types, self.continues, self.names = types, continues, names
        self.type_data, self.continue_data = ids_within(types, n, -1, n), reals(continues, n * n)

    def spans(self, best not None, probabilities not None, starts not None):
        """Return (start, end, type, probability) for the spans of each sequence."""
        cdef Index n = len(starts) - 1, size = len(best), i
        cdef const Index* at = offsets_data(starts, n, size, 0)
        cdef const int32_t* path = ids_within(best, size, 0, len(self.names))
        cdef const double* shares = reals(probabilities, size)
        return [self.spans_of(path + at[i], shares + at[i], at[i + 1] - at[i]) for i in range(n)]

    cdef list spans_of(self, const int32_t* path, const double* probabilities, Index length):
        cdef Index start = 0, end, n = len(self.names)
        cdef list found = []
        while start < length:
            end = start + 1
            if self.type_data[path[start]] >= 0:
                while end < length and self.continue_data[path[end - 1] * n + path[end]]:
                    end += 1
                found.append((start, end, self.names[path[start]], min(probabilities[start], 1.0)))
            start = end
        return found
