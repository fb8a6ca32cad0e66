# CRFsuite's string tables. Numbers are little-endian u32, and offsets count from the table.
#
#     "CQDB", size, flags, byte order mark, number of strings, offset of the list by number
#     256 x (offset, number of slots) of the hash tables
#     a record for each string: its number, its size, its bytes with a closing NUL
#     the hash tables: twice as many slots as strings, each (hash, offset of the record)
#     the list by number: the offset of each record
#
# A hash picks its table by its low byte, and its first slot by the rest.

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memchr, memcmp, memcpy
from libcpp.vector cimport vector

from .glue cimport Index, copy_to_array, flags
from .strings cimport Strings

cdef enum:
    BYTE_ORDER_MARK = 0x62445371
    TABLES = 24
    RECORDS = TABLES + 256 * 8


cdef inline uint32_t get(const uint8_t* at) noexcept:
    return at[0] | <uint32_t>at[1] << 8 | <uint32_t>at[2] << 16 | <uint32_t>at[3] << 24


cdef inline void put(uint8_t* at, Index value) noexcept:
    cdef int k
    for k in range(4):
        at[k] = <uint8_t>(value >> 8 * k)


cdef inline uint32_t rotated(uint32_t x, int bits) noexcept:
    return x << bits | x >> (32 - bits)


cdef uint32_t lookup3(const uint8_t* key, Index size) noexcept:
    """Bob Jenkins' `hashlittle` with seed 0, for a key that is not empty."""
    cdef int[6] mixing = [4, 6, 8, 16, 19, 4]
    cdef int[7] closing = [14, 11, 25, 16, 4, 14, 24]
    cdef uint32_t a, b, c
    cdef uint8_t[12] last = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
    cdef int k
    a = b = c = 0xDEADBEEFU + <uint32_t>size
    # Each step changes one word by another, and the three then move up one role.
    while size > 12:
        a, b, c = a + get(key), b + get(key + 4), c + get(key + 8)
        for k in range(6):
            a, b, c = b, c + b, (a - c) ^ rotated(c, mixing[k])
        key, size = key + 12, size - 12
    memcpy(last, key, size)
    a, b, c = a + get(last), b + get(last + 4), c + get(last + 8)
    for k in range(7):
        a, b, c = b, (c ^ b) - rotated(b, closing[k]), a
    return b


cdef int require(bint condition, str cause) except -1:
    if not condition:
        raise ValueError(cause)
    return 0


def unpack_cqdb(data, Index n):
    """Return the (bytes, offsets) of the n strings of the table with which `data` begins."""
    require(len(data) >= RECORDS, "its header is cut short")
    cdef const uint8_t* table = flags(data, len(data))
    cdef Index size = get(table + 4), listing = get(table + 20)
    cdef Index i, k, at, length, first, n_slots, all_slots = 0, n_hashed = 0
    cdef Strings strings
    cdef vector[uint32_t] hashes
    require(not memcmp(table, b"CQDB", 4) and get(table + 12) == BYTE_ORDER_MARK, "it is missing")
    require(RECORDS <= size <= len(data), "it runs past the end of the file")
    require(get(table + 16) == n and listing + 4 * n <= size, "it has the wrong number of strings")
    for i in range(n):
        at = get(table + listing + 4 * i)
        require(RECORDS <= at <= size - 8 and get(table + at) == i, "a string is misplaced")
        length = <Index>get(table + at + 4) - 1
        # Records that overlap could add up to far more than the file holds.
        require(0 <= length < size - max(at + 8, strings.end), "a string is too long")
        require(
            memchr(table + at + 8, 0, length + 1) == table + at + 8 + length,
            "a string does not end where it should",
        )
        strings.extend(<const char*>table + at + 8, length)
        strings.close()
        hashes.push_back(lookup3(table + at + 8, length + 1))
    # The hashes are the only checksums that the file has.
    for k in range(256):
        first, n_slots = get(table + TABLES + 8 * k), get(table + TABLES + 8 * k + 4)
        all_slots += n_slots
        require(max(first + 8 * n_slots, 8 * all_slots) <= size, "a hash table is misplaced")
        for i in range(n_slots):
            at = get(table + first + 8 * i + 4)
            if at:
                require(at <= size - 8 and get(table + at) < n, "a hash table is damaged")
                require(hashes[get(table + at)] == get(table + first + 8 * i), "a string differs")
                n_hashed += 1
    require(n_hashed == n, "a hash table is damaged")
    return (
        copy_to_array(strings.bytes.data(), strings.end, "uint8"),
        copy_to_array(strings.offsets.data(), n + 1, "int64"),
    )


def pack_cqdb(StringTable names not None):
    """Return the table of some strings, which must hold no NUL."""
    cdef const Strings* strings = &names.table.strings()
    cdef Index n = names.table.size(), size = RECORDS + strings.end + (9 + 16 + 4) * n
    cdef Index i, k, slot, length, at = RECORDS, listing = size - 4 * n
    cdef vector[uint32_t] hashes = vector[uint32_t](n)
    cdef vector[Index] firsts = vector[Index](256), n_slots = vector[Index](256)
    require(size < 1LL << 32, "the names take over 4 GiB, which is more than the format holds")
    result = bytearray(size)
    cdef uint8_t* table = result
    memcpy(table, b"CQDB", 4)
    put(table + 4, size)
    put(table + 12, BYTE_ORDER_MARK)
    put(table + 16, n)
    put(table + 20, listing if n else 0)
    for i in range(n):
        length = strings.offsets[i + 1] - strings.offsets[i]
        put(table + listing + 4 * i, at)
        put(table + at, i)
        put(table + at + 4, length + 1)
        if length:
            memcpy(table + at + 8, &strings.bytes[0] + strings.offsets[i], length)
        hashes[i] = lookup3(table + at + 8, length + 1)
        n_slots[hashes[i] & 255] += 2
        at += 9 + length
    for k in range(256):
        firsts[k] = at
        put(table + TABLES + 8 * k, at if n_slots[k] else 0)
        put(table + TABLES + 8 * k + 4, n_slots[k])
        at += 8 * n_slots[k]
    for i in range(n):
        k = hashes[i] & 255
        slot = (hashes[i] >> 8) % n_slots[k]
        while get(table + firsts[k] + 8 * slot + 4):
            slot = (slot + 1) % n_slots[k]
        put(table + firsts[k] + 8 * slot, hashes[i])
        put(table + firsts[k] + 8 * slot + 4, get(table + listing + 4 * i))
    return result
