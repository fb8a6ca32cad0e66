// Finds out which CPU variants this machine can run, and opens one. Compiled for the baseline.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "engine.hpp"

namespace loglin {

// These checks include the operating system's support for the registers.
inline bool cpu_runs(const std::string& variant) {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (variant == "avx2") return avx2;
  if (variant == "avx512")
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl");
#endif
  return variant == "baseline";
}

// The library stays open, since objects made by it may live as long as the process.
inline Engine* open_engine(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "loglin_engine") : nullptr;
  if (!entry) throw std::runtime_error(dlerror());
  return reinterpret_cast<Engine* (*)()>(entry)();
}

}  // namespace loglin
