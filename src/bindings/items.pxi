# Reads feature dicts and lists of attributes into compressed sparse rows.

from collections.abc import Mapping
from numbers import Real
from unicodedata import normalize as unicode_normalize

import numpy as np

cimport cython
from cpython.dict cimport PyDict_Copy
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM
from libc.math cimport fabs
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memchr
from libcpp.vector cimport vector

from .glue cimport Index, copy_to_array
from .strings cimport Strings, extend, prefetch, push, text_at

LARGEST_VALUE = 1e100
cdef double largest_value = LARGEST_VALUE
cdef int MAX_DEPTH = 32
# After n items the sample skips n / 32, so a million items leave a sample of about 350.
cdef Index SAMPLE_THINNING = 32


@cython.final
cdef class ItemReader:
    """Builds the name of each attribute of some items, and looks the names up in a table.

    Names that the table lacks are added if `grow`, and dropped otherwise. Without a table the
    names are kept, for another reader to `take`. With `nfc`, names are normalised. With
    `crfsuite`, unusual input means what it does in python-crfsuite: a string is an item of its
    characters, a name ends at a NUL, and whatever converts to a float is a value.
    """

    cdef StringTable table
    cdef bint grow, crfsuite, skips_zeros
    cdef Strings pending  # names that are not yet looked up
    cdef Strings prefix  # the keys of the dicts that enclose the current value
    cdef vector[int32_t] ids
    cdef vector[double] values  # up to the last one that is not 1
    cdef vector[Index] offsets
    cdef StringTable raw_names  # names that needed normalising; None if names are not normalised
    cdef Strings normal_forms  # of each of the raw names
    cdef readonly Index n_unknown  # dropped attributes, not counting those whose value is 0
    cdef readonly dict arrays  # name -> ([row, ...], [1-D array, ...])
    cdef public list sample  # if set, receives copies of some items; {} for one that is no dict
    cdef Index next_sampled

    def __cinit__(self, StringTable table, bint grow, bint crfsuite=False, bint nfc=False):
        self.table, self.grow, self.crfsuite, self.arrays = table, grow, crfsuite, {}
        self.skips_zeros = crfsuite and table is not None and not grow
        self.raw_names = StringTable() if nfc else None
        self.offsets.push_back(0)

    @property
    def n_rows(self):
        return self.offsets.size() - 1

    cpdef read(self, items):
        for item in items:
            self.prefix.end = 0
            if self.sample is not None and <Index>self.offsets.size() > self.next_sampled:
                self.add_to_sample(item)
            if type(item) is list:
                self.read_attributes(item)
            elif isinstance(item, (dict, Mapping)):
                self.read_mapping(item, 0)
            elif isinstance(item, (set, frozenset)):
                self.read_attributes(sorted(item, key=str))
            elif self.crfsuite and isinstance(item, str):
                self.read_attributes(list(item))
            elif isinstance(item, (str, bytes)) or not hasattr(item, "__iter__"):
                raise TypeError(f"expected a dict or a list of attributes, found {item!r:.60}")
            else:
                self.read_attributes(list(item))
            self.offsets.push_back(self.ids.size() + self.pending.size())
            if self.pending.size() >= 2048:
                self.flush()

    cdef int add_to_sample(self, item) except -1:
        if type(item) is dict:
            self.sample.append(PyDict_Copy(item))  # a generator may go on to change it
        elif type(item) is not list and isinstance(item, Mapping):
            self.sample.append(dict(item))
        else:
            self.sample.append({})
        self.next_sampled += 1 + self.next_sampled // SAMPLE_THINNING
        return 0

    cpdef take(self, ItemReader other):
        """Append the rows of a reader that has no table."""
        if other is None or other is self or other.table is not None:
            raise ValueError("rows can be taken only from another reader that has no table")
        cdef Index k, done = self.ids.size() + self.pending.size(), base = self.pending.end
        if not other.values.empty():
            self.values.resize(done, 1.0)
            self.values.insert(self.values.end(), other.values.begin(), other.values.end())
        self.pending.extend(other.pending.bytes.data(), other.pending.end)
        for k in range(other.pending.size()):
            self.pending.offsets.push_back(base + other.pending.offsets[k + 1])
        for k in range(1, <Index>other.offsets.size()):
            self.offsets.push_back(done + other.offsets[k])
        self.flush()

    def rows(self):
        """Return a list of (name, value) for each row of a reader that has no table."""
        cdef Index row, k, n_values = self.values.size()
        if self.table is not None:
            raise ValueError("a reader that has a table keeps no names")
        return [
            [
                (text_at(self.pending, k), self.values[k] if k < n_values else 1.0)
                for k in range(self.offsets[row], self.offsets[row + 1])
            ]
            for row in range(<Index>self.offsets.size() - 1)
        ]

    def finish(self):
        """Return (offsets, ids, values or None)."""
        self.settle()
        cdef Index size = self.ids.size()
        return (
            copy_to_array(self.offsets.data(), self.offsets.size(), "int64"),
            copy_to_array(self.ids.data(), size, "int32"),
            None if self.values.empty() else copy_to_array(self.values.data(), size, "float64"),
        )

    cdef int clear(self) except -1:
        self.pending.clear()
        self.ids.clear()
        self.values.clear()
        self.offsets.resize(1)
        self.arrays.clear()
        if self.normal_forms.size():
            self.raw_names = StringTable()
            self.normal_forms.clear()
        return 0

    cdef int settle(self) except -1:
        """Look up every name, and close the gaps that unknown ones leave."""
        cdef Index row, k = 0, size = 0
        cdef bint valued = not self.values.empty()
        if self.table is None:
            raise ValueError("a reader that has no table cannot number attributes")
        self.flush()
        if valued:
            self.values.resize(self.ids.size(), 1.0)
        for row in range(1, <Index>self.offsets.size()):
            while k < self.offsets[row]:
                self.ids[size] = self.ids[k]
                if valued:
                    self.values[size] = self.values[k]
                self.n_unknown += self.ids[k] < 0 and (not valued or self.values[k] != 0)
                size += self.ids[k] >= 0
                k += 1
            self.offsets[row] = size
        self.ids.resize(size)
        if valued:
            self.values.resize(size)
        return 0

    cdef int flush(self) except -1:
        cdef Index done = self.ids.size()
        if self.table is None:
            return PyErr_CheckSignals()
        if self.crfsuite and self.pending.end:
            if memchr(self.pending.bytes.data(), 0, self.pending.end):
                cut_at_nuls(self.pending)
        self.ids.resize(done + self.pending.size())
        if self.raw_names is None or is_latin(self.pending):
            self.look_up(self.pending, self.ids.data() + done)
        else:
            self.look_up_normalized(self.ids.data() + done)
        self.pending.clear()
        return PyErr_CheckSignals()

    cdef int look_up(self, const Strings& names, int32_t* ids) except -1:
        if self.grow:
            self.table.table.add_all(names, ids)
        else:
            self.table.table.find_all(names, ids)
        return 0

    cdef int look_up_normalized(self, int32_t* ids) except -1:
        """Normalise only the pending names that the table lacks, and each distinct one once."""
        cdef Strings absent, normal
        cdef vector[int32_t] numbers
        cdef Index k, j = 0
        self.table.table.find_all(self.pending, ids)
        for k in range(self.pending.size()):
            if ids[k] < 0:
                push_copy(absent, self.pending, k)
        numbers.resize(absent.size())
        self.raw_names.table.add_all(absent, numbers.data())
        for k in range(absent.size()):
            if numbers[k] == self.normal_forms.size():
                push(self.normal_forms, unicode_normalize("NFC", text_at(absent, k)))
            push_copy(normal, self.normal_forms, numbers[k])
        self.look_up(normal, numbers.data())
        for k in range(self.pending.size()):
            if ids[k] < 0:
                ids[k] = numbers[j]
                j += 1
        return 0

    cdef inline object text_of(self, key):
        if type(key) is str or self.crfsuite and isinstance(key, str):
            return key
        return key.decode("utf-8") if isinstance(key, bytes) else str(key)

    cdef str name_of(self, key):
        if not self.prefix.end:
            return "" + key
        return self.prefix.bytes.data()[:self.prefix.end].decode("utf-8") + key

    cdef int read_attributes(self, list item) except -1:
        cdef Py_ssize_t k
        with cython.critical_section(item):
            for k in range(len(item)):
                prefetch(<char*>PyList_GET_ITEM(item, k))
                prefetch(<char*>PyList_GET_ITEM(item, k) + 64)
        for attribute in item:
            if isinstance(attribute, str):
                push(self.pending, attribute)
            elif isinstance(attribute, bytes):
                push(self.pending, self.text_of(attribute))
            else:
                raise TypeError(
                    f"an attribute must be a string, found {attribute!r:.60}; "
                    "put values in a dict, as {name: value}"
                )
        return 0

    cdef int add_number(self, key, double value) except -1:
        if not fabs(value) <= largest_value:
            raise ValueError(
                f"feature {self.name_of(key)!r} is {value}; "
                f"values must be finite and within ±{LARGEST_VALUE}"
            )
        if value != 1:
            if value == 0 and self.skips_zeros:
                return 0
            self.values.resize(self.ids.size() + self.pending.size(), 1.0)
            self.values.push_back(value)
        if self.prefix.end:
            self.pending.extend(self.prefix.bytes.data(), self.prefix.end)
        return push(self.pending, key)

    cdef int read_mapping(self, item, int depth) except -1:
        if depth > MAX_DEPTH:
            raise ValueError(f"feature {self.name_of('')!r:.60} nests more than {MAX_DEPTH} deep")
        if type(item) is dict:
            for key, value in (<dict>item).items():
                self.read_value(self.text_of(key), value, depth)
        else:
            for key, value in item.items():
                self.read_value(self.text_of(key), value, depth)
        return 0

    cdef int read_nested(self, key, item, int depth) except -1:
        cdef Index outer = self.prefix.end
        extend(self.prefix, key)
        self.prefix.extend(":", 1)
        self.read_mapping(item, depth + 1)
        self.prefix.end = outer
        return 0

    cdef int read_value(self, key, value, int depth) except -1:
        if value is True or value is False:
            return self.add_number(key, value is True)
        if isinstance(value, (str, bytes)):
            if self.prefix.end:
                self.pending.extend(self.prefix.bytes.data(), self.prefix.end)
            extend(self.pending, key)
            self.pending.extend(":", 1)
            return push(self.pending, self.text_of(value))
        if type(value) is dict:
            return self.read_nested(key, value, depth)
        if isinstance(value, (float, int)):
            return self.add_number(key, value)
        if self.crfsuite and hasattr(value, "__float__"):
            return self.add_number(key, value)
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf":
            rows, arrays = self.arrays.setdefault(self.name_of(key), ([], []))
            rows.append(self.n_rows)
            arrays.append(value.copy())  # a generator may go on to fill the same array again
            return 0
        if isinstance(value, Mapping):
            return self.read_nested(key, value, depth)
        if isinstance(value, (set, frozenset)):
            value = sorted(value, key=str)
        if isinstance(value, (list, tuple)) or isinstance(value, np.ndarray) and value.ndim == 1:
            for position, element in enumerate(value):
                if isinstance(element, (str, bytes)):
                    self.read_value(key, element, depth)
                else:
                    self.read_nested(key, {position: element}, depth)
            return 0
        if isinstance(value, (Real, np.bool_)):
            return self.add_number(key, float(value))
        raise TypeError(
            f"feature {self.name_of(key)!r} is {value!r:.60}; expected a number, a string, a list"
            + (" or a dict" if self.crfsuite else ", a dict or a 1-D array")
        )


def match_columns(list rows, list names, list numeric):
    """Tell whether each row is a dict of exactly these keys, with numbers in those that are
    `numeric` and strings in the others.
    """
    cdef Py_ssize_t k
    cdef dict places = {name: place for place, name in enumerate(names)}
    names = list(names)  # it takes the rows' key objects, which are then matched by identity
    for row in rows:
        if type(row) is not dict or len(<dict>row) != len(names):
            return False
        k = 0
        for key, value in (<dict>row).items():
            if k == len(names) or key is not names[k]:
                k = places.get(key, -1)
                if k < 0:
                    return False
                names[k] = key
            if numeric[k] is True:
                if not (type(value) is float or type(value) is int or type(value) is bool):
                    return False
            elif type(value) is not str:
                return False
            k += 1
    return True


cdef bint is_latin(const Strings& names) noexcept:
    """Tell whether all characters come before the combining marks, so that they are in NFC."""
    cdef const uint8_t* text = <const uint8_t*>names.bytes.const_data()
    cdef uint8_t highest = 0
    cdef Index k
    for k in range(names.end):
        highest = max(highest, text[k])
    return highest < 0xCC  # the first byte of U+0300


cdef inline int push_copy(Strings& target, const Strings& source, Index k) except -1:
    cdef Index start = source.offsets[k]
    target.extend(source.bytes.const_data() + start, source.offsets[k + 1] - start)
    target.close()
    return 0


cdef void cut_at_nuls(Strings& names) noexcept:
    cdef Index i, k, start = 0
    names.end = 0
    for i in range(names.size()):
        for k in range(start, names.offsets[i + 1]):
            if names.bytes[k] == 0:
                break
            names.bytes[names.end] = names.bytes[k]
            names.end += 1
        start = names.offsets[i + 1]
        names.offsets[i + 1] = names.end
