# A native table of distinct strings, numbered in the order in which they were added.

import numpy as np

from libc.stdint cimport INT32_MAX, INT32_MIN

from .glue cimport Index, copy_to_array, flags, ids_within, indices_within, offsets_data, out_ids


cdef extern from "support/system.hpp" namespace "loglin":
    cdef struct LargeAllocator:
        pass

    void use_native_allocator "loglin::use_allocator"(const LargeAllocator*)


def use_allocator(size_t address):
    use_native_allocator(<const LargeAllocator*>address)


cdef class StringTable:
    def __init__(self, texts=()):
        self.add(texts)

    def __len__(self):
        return self.table.size()

    def __getitem__(self, Index i):
        if not 0 <= i < self.table.size():
            raise IndexError(i)
        return text_at(self.table.strings(), i)

    def __iter__(self):
        return map(self.__getitem__, range(self.table.size()))

    def __reduce__(self):
        return table_from_arrays, self.to_arrays()

    cdef object number(self, const Strings& texts, bint grow):
        result = np.empty(texts.size(), np.int32)
        if grow:
            self.table.add_all(texts, out_ids(result, texts.size()))
        else:
            self.table.find_all(texts, out_ids(result, texts.size()))
        return result

    def numbers(self, texts, bint grow):
        cdef Strings batch
        if isinstance(texts, StringTable):
            return self.number((<StringTable>texts).table.strings(), grow)
        for text in texts:
            push(batch, text)
        return self.number(batch, grow)

    def add(self, texts):
        return self.numbers(texts, True)

    def find(self, texts):
        return self.numbers(texts, False)

    def subset(self, numbers):
        cdef StringTable result = StringTable()
        cdef const Strings* strings = &self.table.strings()
        cdef Strings batch
        cdef Index n = len(numbers), i, start
        cdef const Index* chosen = indices_within(numbers, n, 0, self.table.size())
        for i in chosen[:n]:
            start = strings.offsets[i]
            batch.extend(strings.bytes.const_data() + start, strings.offsets[i + 1] - start)
            batch.close()
        result.table.reserve(batch.size())
        result.number(batch, True)
        return result

    def to_arrays(self):
        cdef const Strings* strings = &self.table.strings()
        return (
            copy_to_array(strings.bytes.const_data(), strings.end, "uint8"),
            copy_to_array(strings.offsets.const_data(), strings.offsets.size(), "int64"),
        )

    def slots(self):
        """Return the hash table, with a row for each slot."""
        slots = np.empty((self.table.n_slots(), 2), np.int32)
        self.table.write_slots(out_ids(slots, slots.size))
        return slots


def table_from_arrays(data not None, offsets not None, slots=None):
    """Check what `to_arrays` and `slots` returned.

    With the slots, the table reads all three arrays in place. Without, it is built anew.
    """
    cdef StringTable result = StringTable()
    cdef Strings batch
    cdef Index n = len(offsets) - 1, size = len(data), i
    cdef const Index* bounds = offsets_data(offsets, n, size, 0)
    cdef const unsigned char* raw = flags(data, size)
    str(data, "utf-8")  # raises if it is not
    for i in range(n):
        if bounds[i] < size and raw[bounds[i]] & 0xC0 == 0x80:
            raise ValueError("a string starts inside a character")
    batch.bytes.borrow(<const char*>raw, size)
    batch.offsets.borrow(bounds, n + 1)
    batch.end = size
    if slots is not None:
        cells = ids_within(slots, 2 * len(slots), INT32_MIN, <Index>INT32_MAX + 1)
        result.borrowed = data, offsets, slots
        result.table.restore(batch, cells, len(slots))
        return result
    result.table.reserve(n)
    result.number(batch, True)
    if result.table.size() != n:
        raise ValueError("a string is listed twice")
    return result
