// What every binding needs from C++: Ctrl-C, exceptions, and checked access to arrays.
#pragma once

#include <Python.h>

#include <cstring>
#include <stdexcept>
#include <system_error>

#include "support/threads.hpp"

namespace loglin {

// Runs Python's signal handlers. An exception that one raises stays set for the binding to report.
inline int python_interrupted() {
  const PyGILState_STATE state = PyGILState_Ensure();
  const int raised = PyErr_CheckSignals();
  PyGILState_Release(state);
  return raised;
}

inline Threads threads_of(int count) { return {std::max(count, 1), python_interrupted}; }

inline void raise_in_python() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::length_error&) {
    PyErr_NoMemory();
  } catch (const std::system_error& error) {
    PyErr_Format(PyExc_OSError, "cannot start a thread (%s); lower n_threads", error.what());
  } catch (const std::exception& error) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, error.what());
  }
}

// The start of a C-contiguous array of exactly `size` values of type T, or null for None. The
// caller keeps the array alive.
template <class T>
T* array_data(PyObject* array, Index size) {
  if (array == Py_None) return nullptr;
  Py_buffer view;
  const int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (std::is_const_v<T> ? 0 : PyBUF_WRITABLE);
  if (PyObject_GetBuffer(array, &view, flags)) throw Interrupted();
  const char* kinds = std::is_floating_point_v<T> ? "d" : std::is_signed_v<T> ? "ilq" : "B?";
  const char* format = view.format + std::strspn(view.format, "@=<");
  const bool fits = view.itemsize == sizeof(T) && std::strchr(kinds, format[0]) &&
                    view.len == size * view.itemsize &&
                    (size == 0 || reinterpret_cast<std::uintptr_t>(view.buf) % sizeof(T) == 0);
  T* data = static_cast<T*>(view.buf);
  PyBuffer_Release(&view);
  if (!fits) throw std::invalid_argument("an array has the wrong type or size for the kernel");
  return data;
}

// The same, with every value in [low, high).
template <class T>
const T* bounded_data(PyObject* array, Index size, Index low, Index high) {
  const T* data = array_data<const T>(array, size);
  if (!data || size == 0) return data;
  const T least = static_cast<T>(low),
          most = static_cast<T>(std::min<Index>(high - 1, std::numeric_limits<T>::max()));
  T outside = 0;
  for (Index k = 0; k < size; ++k) outside |= (data[k] < least) | (data[k] > most);
  if (outside) throw std::invalid_argument("an index is out of range");
  return data;
}

// The n + 1 boundaries of n segments that cover [0, total), each at least `least` long.
inline const Index* offsets_data(PyObject* array, Index n, Index total, Index least) {
  const Index* data = bounded_data<Index>(array, n + 1, 0, total + 1);
  if (!data) return data;
  bool rising = n >= 0 && data[0] == 0 && data[n] == total;
  for (Index k = 0; k < n; ++k) rising &= data[k + 1] - data[k] >= least;
  if (!rising) throw std::invalid_argument("offsets must rise from 0 to the number of entries");
  return data;
}

}  // namespace loglin
