// A direct-mapped cache from Python objects to their ids. A corpus mostly repeats a few thousand
// words and tags, and one that is found here need not be copied, hashed or compared.
//
// A short ASCII string is known by its characters, since a file's reader makes a new object for
// each token. Any other object is known by its address.
#pragma once

#include <Python.h>

#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

namespace loglin {

class IdCache {
 public:
  IdCache() = default;
  IdCache(const IdCache&) = delete;
  ~IdCache() {
    for (const Entry& entry : entries_) Py_XDECREF(entry.held);
  }

  // Returns -1 on a miss.
  std::int32_t find(PyObject* object) const {
    if (entries_.empty()) return -1;
    const Key key = key_of(object);
    const Entry& entry = entries_[slot(key)];
    return (entry.key.head ^ key.head) | (entry.key.tail ^ key.tail) ? -1 : entry.number;
  }

  // An object that is known by its address is held, so that the address is not reused. A short call
  // is not worth a table.
  void insert(PyObject* object, std::int32_t number) {
    if (entries_.empty() && ++n_inserted_ < 512) return;
    entries_.resize(1 << kBits);
    const Key key = key_of(object);
    PyObject* held = key.head == kByAddress ? object : nullptr;
    if (held && Py_REFCNT(held) <= 2) return;  // only its sequence and the caller have it
    Py_XINCREF(held);
    const Entry old = std::exchange(entries_[slot(key)], {key, held, number});
    Py_XDECREF(old.held);
  }

 private:
  static constexpr int kBits = 12;
  static constexpr std::uint64_t kByAddress = ~std::uint64_t{0};
  struct Key {
    std::uint64_t head, tail;
  };
  struct Entry {
    Key key{};
    PyObject* held = nullptr;
    std::int32_t number = -1;
  };

  // A string's key is the 16 bytes that end where it does, with its length in the first. Those
  // before its start belong to the object's header, and are masked out without a branch.
  static Key key_of(PyObject* object) {
    if (!PyUnicode_CheckExact(object) || !PyUnicode_IS_COMPACT_ASCII(object) ||
        PyUnicode_GET_LENGTH(object) > 15)
      return {kByAddress, reinterpret_cast<std::uintptr_t>(object)};
    static constexpr std::uint64_t kMasks[] = {0, 0, kByAddress, kByAddress};
    const Py_ssize_t length = PyUnicode_GET_LENGTH(object);
    Key key, mask;
    std::memcpy(&key, static_cast<const char*>(PyUnicode_DATA(object)) + length - 16, 16);
    std::memcpy(&mask, reinterpret_cast<const char*>(kMasks) + length, 16);
    return {(key.head & mask.head) | length, key.tail & mask.tail};
  }

  static std::size_t slot(Key key) {
    const std::uint64_t mixed = (key.head + (key.tail >> 32)) * 0xbf58476d1ce4e5b9 + key.tail;
    return mixed * 0x9e3779b97f4a7c15 >> (64 - kBits);
  }

  std::vector<Entry> entries_;
  int n_inserted_ = 0;
};

}  // namespace loglin
