// Lets a MemoryBudget serve numpy's arrays too, through numpy's data allocators (NEP 49).
#pragma once

#include <Python.h>

#include <cstring>

#include "memory/budget.hpp"

namespace loglin {

// The layout of numpy's PyDataMem_Handler, version 1, whose header the build does not need.
struct NumpyHandler {
  char name[127] = "loglin_core";
  std::uint8_t version = 1;
  void* context = nullptr;
  void* (*malloc)(void*, std::size_t) = [](void*, std::size_t bytes) {
    return allocate(bytes, false);
  };
  void* (*calloc)(void*, std::size_t, std::size_t) = [](void*, std::size_t n, std::size_t size) {
    return allocate(n * size, true);
  };
  void* (*realloc)(void*, void*, std::size_t) = [](void*, void* old, std::size_t bytes) {
    const std::size_t before = MemoryBudget::size_of(old);
    if (!before) return std::realloc(old, bytes);
    void* memory = allocate(bytes, false);
    if (memory) std::memcpy(memory, old, std::min(before, bytes)), release(old);
    return memory;
  };
  void (*free)(void*, void*, std::size_t) = [](void*, void* old, std::size_t) { release(old); };

  static void* allocate(std::size_t bytes, bool zeros) {
    void* memory;
    if (MemoryBudget::kAllocator.takes(bytes, &memory)) return memory;
    return zeros ? std::calloc(bytes, 1) : std::malloc(bytes);
  }
  static void release(void* memory) {
    if (!MemoryBudget::kAllocator.frees(memory)) std::free(memory);
  }
};

inline PyObject* budget_handler() {
  static NumpyHandler handler;
  return PyCapsule_New(&handler, "mem_handler", nullptr);
}

// Calls PyDataMem_SetHandler, which is entry 304 of numpy's table of functions, and returns the
// earlier handler. The choice holds for the current context, and so for this thread alone.
inline PyObject* set_numpy_handler(PyObject* functions, PyObject* handler) {
  void** table = static_cast<void**>(PyCapsule_GetPointer(functions, nullptr));
  return table ? reinterpret_cast<PyObject* (*)(PyObject*)>(table[304])(handler) : nullptr;
}

}  // namespace loglin
