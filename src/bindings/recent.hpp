// Remembers the numbers of objects by their addresses. A corpus mostly repeats the same objects,
// and one that is found here need not be read at all.
#pragma once

#include <Python.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace loglin {

class Recent {
 public:
  Recent() = default;
  Recent(const Recent&) = delete;
  ~Recent() {
    for (const Entry& entry : entries_) Py_XDECREF(entry.object);
  }

  // -1 if it is not here.
  std::int32_t find(PyObject* object) const {
    if (entries_.empty()) return -1;
    const Entry entry = entries_[place(object)];
    return entry.object == object ? entry.number : -1;
  }

  // It keeps a reference, so that the address is not used again. A short call is not worth a table,
  // and an object that only its sequence and the caller hold will not come again.
  void note(PyObject* object, std::int32_t number) {
    if (entries_.empty() && ++n_noted_ < 512) return;
    entries_.resize(1 << kBits);
    if (Py_REFCNT(object) <= 2) return;
    Py_INCREF(object);
    Py_XDECREF(std::exchange(entries_[place(object)], {object, number}).object);
  }

 private:
  static constexpr int kBits = 13;
  struct Entry {
    PyObject* object;
    std::int32_t number;
  };

  static std::size_t place(PyObject* object) {
    return (reinterpret_cast<std::uintptr_t>(object) >> 4) * 0x9e3779b97f4a7c15 >> (64 - kBits);
  }

  std::vector<Entry> entries_;
  int n_noted_ = 0;
};

}  // namespace loglin
