# Sentences, as lines or as lists of tokens, copied out of Python a batch at a time.

from collections.abc import Set
from unicodedata import normalize

cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int32_t
from libc.string cimport memchr
from libcpp.string_view cimport string_view
from libcpp.vector cimport vector

from .glue cimport Index, check_sequence, copy_to_array
from .strings cimport Strings, push, text_at


cdef extern from "Python.h":
    Py_UCS4 PyUnicode_MAX_CHAR_VALUE(object)


cdef tuple MARKS = ("<unk>", "<s>", "</s>")
cdef Index BATCH_BYTES = 1 << 22


@cython.final
cdef class Batch:
    def __cinit__(self, rest, Index number, bint lines, bint characters, str form):
        """Take sentences from an iterator, or all of an Arrow column, or all lines of a text.

        `number` is that of the first sentence, for messages.
        """
        self.native = new TextBatch(characters)
        self.characters, self.form = characters, form
        if type(rest) is ArrowColumn:
            self.take_column(rest)
            return
        if type(rest) is str:
            self.take_lines(rest)
            return
        for sentence in rest:
            if isinstance(sentence, str) and (lines or characters):
                self.take(sentence.rstrip("\r\n") if lines and characters else sentence, number, 0)
                self.native.close(True)
            elif lines:
                raise TypeError(f"line {number + 1} should be a string, found {sentence!r:.60}")
            else:
                self.take_tokens(sentence, number)
            number += 1
            if self.native.totals.back() > BATCH_BYTES:
                break

    def __dealloc__(self):
        del self.native

    def __len__(self):
        return self.native.size()

    cdef int take_lines(self, str text) except -1:
        """Each line ends in a line feed."""
        cdef Py_ssize_t size
        if self.form is not None and <Index>PyUnicode_MAX_CHAR_VALUE(text) > 0xff:
            text = normalize(self.form, text)
        cdef const char* start = PyUnicode_AsUTF8AndSize(text, &size)
        cdef const char* stop = start + size
        cdef const char* end
        while (end := <const char*>memchr(start, 10, stop - start)) != NULL:
            self.native.pieces.extend(start, end - start)
            self.native.pieces.close()
            self.native.close(True)
            start = end + 1
        return 0

    cdef int take_column(self, column) except -1:
        """A string is a line, and a list holds words. A null row is an empty sentence."""
        cdef ArrowRows rows
        cdef Index row, k
        cdef bint is_line = not column.is_nested
        (<ArrowColumn?>column).read_words(0, rows)
        cdef bint is_normal = self.form is None or is_latin(rows.strings)
        for row in range(<Index>rows.starts.size() - 1):
            for k in range(rows.starts[row], rows.starts[row + 1]):
                if is_normal or is_ascii(string_in(rows.strings, k)):
                    push_copy(self.native.pieces, rows.strings, k)
                else:
                    self.take(text_at(rows.strings, k), row, k)
            self.native.close(is_line)
        return 0

    cdef int take_tokens(self, sentence, Index number) except -1:
        cdef Index k = 0
        if type(sentence) is not list:
            if isinstance(sentence, str):
                raise TypeError(
                    f"sequence {number} should be a list of words, found the str "
                    f"{sentence!r:.60}; split it, or wrap the lines in loglin_core.formats.Lines"
                )
            check_sequence(sentence, number, "word")
            if isinstance(sentence, Set):
                raise TypeError(f"sequence {number} is a set, so its words have no order")
            # The items of a pyarrow array are not Python's strings.
            sentence = sentence.to_pylist() if hasattr(sentence, "to_pylist") else list(sentence)
        if self.characters:
            for token in <list>sentence:
                if isinstance(token, str) and len(token) == 1:
                    k += 1
                elif isinstance(token, str) and token not in MARKS:
                    self.n_long += 1
            if k == len(sentence):  # as one string, in which an accent can join its letter
                self.take("".join(sentence), number, 0)
                self.native.close(True)
                return 0
            k = 0
        for token in <list>sentence:
            self.take(token, number, k)
            k += 1
        self.native.close(False)
        return 0

    cdef int take(self, token, Index number, Index k) except -1:
        if not isinstance(token, str):
            raise TypeError(
                f"sequence {number}, item {k}: a word must be a string, found {token!r:.60}"
            )
        if self.form is not None and <Index>PyUnicode_MAX_CHAR_VALUE(token) > 0xff:
            token = normalize(self.form, token)  # Latin-1 is in NFC already
        return push(self.native.pieces, token)

    def numbers(self, StringTable table not None, bint grow):
        """Return the tokens' numbers, with -1 for unknown ones, and each sentence's length."""
        cdef Strings tokens
        cdef vector[Index] ends, lengths
        cdef vector[int32_t] ids
        cdef Index k, before
        while <Index>lengths.size() < self.native.size():
            self.native.split(lengths.size(), self.native.size(), tokens, ends)
            before = ids.size()
            ids.resize(before + tokens.size())
            if grow:
                table.table.add_all(tokens, ids.data() + before)
            else:
                table.table.find_all(tokens, ids.data() + before)
            for k in range(<Index>ends.size()):
                lengths.push_back(ends[k] - (ends[k - 1] if k else 0))
        return (
            copy_to_array(ids.data(), ids.size(), "int32"),
            copy_to_array(lengths.data(), lengths.size(), "int64"),
        )


def batch_of_texts(rest, Index number, bint characters, str form):
    """Take texts from an iterator, or all of an Arrow column of strings. Each line is a sentence.

    Return the batch, and where each text starts in it. `number` is that of the first text.
    """
    cdef Batch batch = Batch((), 0, True, characters, form)
    cdef vector[Index] starts
    cdef Strings normal
    cdef ArrowRows rows
    cdef Index row, k
    cdef bint is_normal
    cdef string_view view
    if type(rest) is ArrowColumn:
        (<ArrowColumn>rest).read_words(0, rows)
        is_normal = form is None or is_latin(rows.strings)
        for row in range(<Index>rows.starts.size() - 1):
            starts.push_back(batch.native.size())
            k = rows.starts[row]
            if k == rows.starts[row + 1]:  # a null
                batch.native.close(True)
                continue
            view = string_in(rows.strings, k)
            if not is_normal and not is_ascii(view):
                normal.clear()
                push(normal, normalize(form, text_at(rows.strings, k)))
                view = string_in(normal, 0)
            add_lines(batch.native[0], view.data(), view.data() + view.size())
    else:
        for text in rest:
            if text is None:  # as a null is
                text = ""
            if not isinstance(text, str):
                number += starts.size() + 1
                raise TypeError(f"line {number} should be a string, found {text!r:.60}")
            if form is not None and <Index>PyUnicode_MAX_CHAR_VALUE(text) > 0xff:
                text = normalize(form, text)
            starts.push_back(batch.native.size())
            normal.clear()
            push(normal, text)
            view = string_in(normal, 0)
            add_lines(batch.native[0], view.data(), view.data() + view.size())
            if batch.native.totals.back() > BATCH_BYTES:
                break
    return batch, copy_to_array(starts.data(), starts.size(), "int64")


cdef inline string_view string_in(const Strings& strings, Index k) noexcept:
    cdef Index start = strings.offsets[k]
    return string_view(strings.bytes.const_data() + start, strings.offsets[k + 1] - start)


cdef int add_lines(TextBatch& batch, const char* start, const char* stop) except -1:
    """Add a text's lines, without their line ends. Of several, the blank ones are left out."""
    cdef Index before = batch.size()
    cdef const char* end
    cdef const char* last
    cdef const char* letter
    while stop > start and (stop[-1] == 10 or stop[-1] == 13):
        stop -= 1
    cdef const char* first = start
    while start < stop:
        end = <const char*>memchr(start, 10, stop - start)
        end = stop if end == NULL else end
        letter, last = start, end
        while letter < end and (letter[0] == 32 or 9 <= letter[0] <= 13):
            letter += 1
        if letter < end or (start == first and end == stop):
            while last[-1] == 13:
                last -= 1
            batch.pieces.extend(start, last - start)
            batch.pieces.close()
            batch.close(True)
        start = end + (end < stop)
    if batch.size() == before:
        batch.close(True)
    return 0
