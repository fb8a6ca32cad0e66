# The long parts of Wapiti's and CRF++'s text models: their lists of names and of weights.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport ldexp, pow
from libc.stdint cimport uint64_t
from libc.string cimport memchr
from libcpp.vector cimport vector

from .glue cimport Index, copy_to_array
from .strings cimport Strings, push


cdef inline int digit_value(char character) noexcept:
    """Return a hexadecimal digit's value, or 16 for any other character."""
    if c"0" <= character <= c"9":
        return character - c"0"
    character |= 32
    return character - c"a" + 10 if c"a" <= character <= c"f" else 16


@cython.final
cdef class ModelScanner:
    """Reads a text model from the top. Spaces, tabs and CRs before a line's LF are skipped.

    Memory grows with what has been read, never with a count that the file states. The NUL that ends
    every bytes object stops each loop over digits.
    """

    cdef bytes data
    cdef str encoding
    cdef const char* at
    cdef const char* end
    cdef readonly Index line_number  # of the line that was read last, or is being read

    def __cinit__(self, bytes data not None, str encoding not None):
        self.data, self.encoding, self.at = data, encoding, data
        self.end = self.at + len(data)

    def line(self):
        """Return the next line."""
        self.start_line()
        cdef const char* first = self.at
        return first[:self.rest_of_line()].decode(self.encoding)

    def finish(self):
        """Require that only blank lines remain."""
        while self.at < self.end:
            self.start_line()
            self.end_line("the end of the file")

    def netstrings(self, Index n, tuple cut=()):
        """Read n lines `size:bytes,`; return the distinct strings, and each line's id among them.

        A string that begins with one of the prefixes in `cut` may hold parts of characters.
        """
        cdef StringTable table = StringTable()
        cdef Strings strings
        cdef Index size
        for _ in range(n):
            self.start_line()
            size = self.integer(c":", "a string such as '3:abc,'")
            if size >= self.end - self.at or self.at[size] != c",":
                raise ValueError(f"expected a string of {size:,} bytes, and then a comma")
            self.decode(strings, self.at, size, cut)
            self.at += size + 1
            self.end_line("the end of the line")
        return table, table.number(strings, True)

    def numbered_names(self):
        """Read lines `number name` up to a blank one; return the distinct names and the numbers."""
        cdef StringTable table = StringTable()
        cdef Strings strings
        cdef vector[Index] numbers
        cdef const char* first
        self.start_line()
        while digit_value(self.at[0]) < 10:
            numbers.push_back(self.integer(c" ", "an attribute such as '0 U00:word'"))
            first = self.at
            self.decode(strings, first, self.rest_of_line(), ())
            self.start_line()
        self.end_line("an attribute such as '0 U00:word', or a blank line")
        table.number(strings, True)
        return table, copy_to_array(numbers.data(), numbers.size(), "int64")

    def weights(self, Index n, Index size, bint numbered):
        """Read n of `size` weights, one a line; return the indices and values of all but zeros.

        A `numbered` line is `index=weight`, and the indices rise.
        """
        cdef vector[Index] indices
        cdef vector[double] values
        cdef Index index, previous = -1
        cdef double value
        for _ in range(n):
            self.start_line()
            index = self.integer(c"=", "a weight such as '7=0x1p-2'") if numbered else previous + 1
            if not previous < index < size:
                raise ValueError(f"weight {index:,} is out of order, or not among the {size:,}")
            previous, value = index, self.real()
            self.end_line("a weight alone on its line")
            if value != 0:
                indices.push_back(index)
                values.push_back(value)
        return (
            copy_to_array(indices.data(), indices.size(), "int64"),
            copy_to_array(values.data(), values.size(), "float64"),
        )

    cdef int start_line(self) except -1:
        self.line_number += 1
        if self.at == self.end:
            raise ValueError("the file is cut short")
        return PyErr_CheckSignals() if self.line_number % 65536 == 0 else 0

    cdef int end_line(self, str expected) except -1:
        while self.at[0] in b" \t\r":
            self.at += 1
        if self.at[0] != c"\n":
            raise self.unexpected(expected)
        self.at += 1
        return 0

    cdef Index rest_of_line(self) except -1:
        """Move to the next line, and return the number of bytes before this one's end."""
        cdef const char* first = self.at
        cdef const char* last = <const char*>memchr(first, c"\n", self.end - first)
        if last == NULL:
            raise ValueError("the file is cut short")
        self.at = last + 1
        while last > first and last[-1] in b" \t\r":
            last -= 1
        return last - first

    cdef object unexpected(self, str expected):
        if self.at == self.end:
            return ValueError("the file is cut short, or its last line has no end")
        found = self.at[:min(self.end - self.at, 40)].partition(b"\n")[0]
        return ValueError(f"expected {expected}, found {found.decode(errors='replace')!r}")

    cdef int decode(self, Strings& strings, const char* text, Index size, tuple cut) except -1:
        cdef Index i
        for i in range(size):
            if text[i] & 0x80:
                raw = text[:size]
                errors = "backslashreplace" if raw.startswith(cut) else "strict"
                return push(strings, raw.decode(self.encoding, errors))
        strings.extend(text, size)
        strings.close()
        return 0

    cdef Index digits(self, Index most) noexcept:
        """Read decimal digits while their value is at most `most`; -1 if there is none."""
        cdef Index value = 0
        cdef const char* first = self.at
        while digit_value(self.at[0]) < 10 and value <= most:
            value = 10 * value + digit_value(self.at[0])
            self.at += 1
        return value if self.at > first else -1

    cdef Index integer(self, char separator, str expected) except -1:
        cdef const char* first = self.at
        cdef Index value = self.digits(1LL << 56)
        if value < 0 or self.at[0] != separator:
            self.at = first
            raise self.unexpected(expected)
        self.at += 1
        return value

    cdef int sign(self) noexcept:
        cdef char character = self.at[0]
        self.at += character == c"-" or character == c"+"
        return -1 if character == c"-" else 1

    cdef double real(self) except? -1:
        """Read a number in any locale: exactly if hexadecimal, and to rounding if decimal."""
        cdef const char* first = self.at
        cdef int sign = self.sign(), base = 10
        cdef uint64_t mantissa = 0
        cdef Index n_digits = 0, shift = 0, exponent = 0  # the shift is in digits
        cdef bint in_fraction = False
        cdef double value
        if self.at[0] == c"0" and self.at[1] | 32 == c"x":
            self.at, base = self.at + 2, 16
        while digit_value(self.at[0]) < base or (self.at[0] == c"." and not in_fraction):
            if self.at[0] == c".":
                in_fraction = True
            elif mantissa >> 59:
                shift += not in_fraction
            else:
                mantissa = mantissa * base + digit_value(self.at[0])
                n_digits, shift = n_digits + 1, shift - in_fraction
            self.at += 1
        if self.at[0] | 32 == (c"p" if base == 16 else c"e"):
            self.at += 1
            exponent = self.sign()
            n_digits *= digit_value(self.at[0]) < 10
            exponent *= self.digits(9999)
        if base == 16:
            value = ldexp(<double>mantissa, <int>max(-9999, min(exponent + 4 * shift, 9999)))
        else:
            value = mantissa * pow(10, exponent + shift) if mantissa else 0
        if not n_digits or not value <= 1e100:
            self.at = first
            raise self.unexpected("a finite weight")
        return sign * value
