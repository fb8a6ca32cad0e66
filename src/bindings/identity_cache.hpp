// A direct-mapped cache from the address of a Python object to its id. A corpus mostly repeats the
// same objects, and one that is found here need not be hashed or even read.
#pragma once

#include <Python.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace loglin {

class IdentityCache {
 public:
  IdentityCache() = default;
  IdentityCache(const IdentityCache&) = delete;
  ~IdentityCache() {
    for (const Entry& entry : entries_) Py_XDECREF(entry.object);
  }

  // Returns -1 on a miss.
  std::int32_t find(PyObject* object) const {
    if (entries_.empty()) return -1;
    const Entry entry = entries_[slot(object)];
    return entry.object == object ? entry.number : -1;
  }

  // Keeps a reference, so that the address is not reused. A short call is not worth a table, and an
  // object that only its sequence and the caller hold will not occur again.
  void insert(PyObject* object, std::int32_t number) {
    if (entries_.empty() && ++n_inserted_ < 512) return;
    entries_.resize(1 << kBits);
    if (Py_REFCNT(object) <= 2) return;
    Py_INCREF(object);
    Py_XDECREF(std::exchange(entries_[slot(object)], {object, number}).object);
  }

 private:
  static constexpr int kBits = 13;
  struct Entry {
    PyObject* object;
    std::int32_t number;
  };

  static std::size_t slot(PyObject* object) {
    return (reinterpret_cast<std::uintptr_t>(object) >> 4) * 0x9e3779b97f4a7c15 >> (64 - kBits);
  }

  std::vector<Entry> entries_;
  int n_inserted_ = 0;
};

}  // namespace loglin
