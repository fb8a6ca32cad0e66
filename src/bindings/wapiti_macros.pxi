# What the macros of Wapiti's templates make of a token.

from .glue cimport Index, raise_in_python


cdef extern from "features/byte_regex.hpp" namespace "loglin" nogil:
    cdef struct ByteMatch "loglin::ByteRegex::Match":
        Index start
        Index length

    cdef cppclass ByteRegex:
        ByteRegex()
        ByteRegex(const char*, Index) except +raise_in_python
        ByteMatch search(const char*, Index) except +raise_in_python


cdef class WapitiMacro:
    """%x, %t or %m, or with a capital letter the same in ASCII lower case, as a function of a word.

    Wapiti sees the bytes of `encoding`. Where a match cuts a character, its bytes become \\xNN.
    """

    cdef ByteRegex regex
    cdef str encoding
    cdef tuple key  # equal macros are applied only once
    cdef bint tests, matches, lowers

    def __cinit__(self, str letter not None, str expression not None, str encoding not None):
        cdef bytes raw = expression.encode(encoding)
        self.regex, self.encoding = ByteRegex(raw, len(raw)), encoding
        self.tests, self.matches, self.lowers = letter in "tT", letter in "mM", letter.isupper()
        self.key = letter, expression, encoding

    def __eq__(self, other):
        return isinstance(other, WapitiMacro) and self.key == (<WapitiMacro>other).key

    def __hash__(self):
        return hash(self.key)

    def __call__(self, str word not None):
        cdef bytes raw = word.encode(self.encoding, "backslashreplace")
        cdef ByteMatch match
        if self.tests:
            return "true" if self.regex.search(raw, len(raw)).start >= 0 else "false"
        if self.matches:
            match = self.regex.search(raw, len(raw))
            raw = raw[match.start:match.start + match.length]
        return (raw.lower() if self.lowers else raw).decode(self.encoding, "backslashreplace")
