"""Reads feature dicts and lists of attributes into compressed sparse rows."""

from collections.abc import Mapping
from numbers import Real

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM
from libc.math cimport fabs
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from .glue cimport Index, copy_to_array
from .strings cimport Strings, StringTable, extend, prefetch, push

LARGEST_VALUE = 1e100
cdef double largest_value = LARGEST_VALUE
cdef int DEEPEST = 32


cdef str text_of(key):
    if isinstance(key, bytes):
        return key.decode("utf-8")
    return key if type(key) is str else str(key)


cdef class ItemReader:
    """Attributes that the table lacks are added if `grow`, and dropped otherwise."""

    cdef StringTable table
    cdef bint grow
    cdef Strings pending  # names that are not yet looked up
    cdef vector[int32_t] ids
    cdef vector[double] values  # as far as the last one that is not 1
    cdef vector[Index] offsets
    cdef readonly dict blocks  # name -> ([row, ...], [1-D array, ...])

    def __cinit__(self, StringTable table not None, bint grow):
        self.table, self.grow, self.blocks = table, grow, {}
        self.offsets.push_back(0)

    @property
    def n_rows(self):
        return self.offsets.size() - 1

    def read(self, items):
        for item in items:
            if type(item) is list:
                self.read_attributes(item)
            elif isinstance(item, (dict, Mapping)):
                self.read_mapping(item, "", 0)
            elif isinstance(item, (set, frozenset)):
                self.read_attributes(sorted(item, key=str))
            elif isinstance(item, (str, bytes)) or not hasattr(item, "__iter__"):
                raise TypeError(f"expected a dict or a list of attributes, found {item!r:.60}")
            else:
                self.read_attributes(list(item))
            self.offsets.push_back(self.ids.size() + self.pending.size())
            if self.pending.size() >= 2048:
                self.flush()

    def finish(self):
        """Give (offsets, ids, values or None)."""
        cdef Index row, k = 0, size = 0
        cdef bint valued = not self.values.empty()
        self.flush()
        if valued:
            self.values.resize(self.ids.size(), 1.0)
        for row in range(1, <Index>self.offsets.size()):
            while k < self.offsets[row]:
                self.ids[size] = self.ids[k]
                if valued:
                    self.values[size] = self.values[k]
                size += self.ids[k] >= 0
                k += 1
            self.offsets[row] = size
        return (
            copy_to_array(self.offsets.data(), self.offsets.size(), "int64"),
            copy_to_array(self.ids.data(), size, "int32"),
            copy_to_array(self.values.data(), size, "float64") if valued else None,
        )

    cdef int flush(self) except -1:
        cdef Index done = self.ids.size()
        self.ids.resize(done + self.pending.size())
        if self.grow:
            self.table.table.add_all(self.pending, self.ids.data() + done)
        else:
            self.table.table.find_all(self.pending, self.ids.data() + done)
        self.pending.clear()
        return PyErr_CheckSignals()

    cdef int read_attributes(self, list item) except -1:
        cdef Py_ssize_t k
        for k in range(len(item)):
            prefetch(<char*>PyList_GET_ITEM(item, k))
            prefetch(<char*>PyList_GET_ITEM(item, k) + 64)
        for attribute in item:
            if isinstance(attribute, str):
                push(self.pending, attribute)
            elif isinstance(attribute, bytes):
                push(self.pending, text_of(attribute))
            else:
                raise TypeError(
                    f"an attribute must be a string, found {attribute!r:.60}; "
                    "give values in a dict, as {name: value}"
                )
        return 0

    cdef int add_number(self, str prefix, str key, double value) except -1:
        if not fabs(value) <= largest_value:
            raise ValueError(
                f"feature {prefix + key!r} is {value}; "
                f"values must be finite and within ±{LARGEST_VALUE}"
            )
        if value != 1:
            self.values.resize(self.ids.size() + self.pending.size(), 1.0)
            self.values.push_back(value)
        if prefix:
            extend(self.pending, prefix)
        return push(self.pending, key)

    cdef int read_mapping(self, item, str prefix, int depth) except -1:
        if depth > DEEPEST:
            raise ValueError(f"feature {prefix!r:.60} nests more than {DEEPEST} deep")
        if type(item) is dict:
            for key, value in (<dict>item).items():
                self.read_value(prefix, text_of(key), value, depth)
        else:
            for key, value in item.items():
                self.read_value(prefix, text_of(key), value, depth)
        return 0

    cdef int read_value(self, str prefix, str key, value, int depth) except -1:
        if isinstance(value, (str, bytes)):
            if prefix:
                extend(self.pending, prefix)
            extend(self.pending, key)
            self.pending.extend(":", 1)
            return push(self.pending, text_of(value))
        if isinstance(value, (float, int)):
            return self.add_number(prefix, key, value)
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf":
            rows, arrays = self.blocks.setdefault(prefix + key, ([], []))
            rows.append(self.n_rows)
            arrays.append(value.copy())  # a generator may go on to fill the same array again
            return 0
        if isinstance(value, Mapping):
            return self.read_mapping(value, f"{prefix}{key}:", depth + 1)
        if isinstance(value, (set, frozenset)):
            value = sorted(value, key=str)
        if isinstance(value, (list, tuple)) or isinstance(value, np.ndarray) and value.ndim == 1:
            for position, element in enumerate(value):
                if isinstance(element, (str, bytes)):
                    self.read_value(prefix, key, element, depth)
                else:
                    self.read_mapping({position: element}, f"{prefix}{key}:", depth + 1)
            return 0
        if isinstance(value, (Real, np.bool_)):
            return self.add_number(prefix, key, float(value))
        raise TypeError(
            f"feature {prefix + key!r} is {value!r:.60}; "
            "expected a number, a string, a list, a dict or a 1-D array"
        )
