// The size type, and arrays aligned for vectors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <memory>
#include <new>
#include <vector>

#include "support/system.hpp"

namespace loglin {

using Index = std::int64_t;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Without the asm, GCC drops the calls of a function that does nothing but __builtin_prefetch.
inline __attribute__((always_inline)) void prefetch(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

template <class T>
struct AlignedAllocator {
  using value_type = T;
  AlignedAllocator() = default;
  template <class U>
  AlignedAllocator(AlignedAllocator<U>) {}
  T* allocate(std::size_t n) { return static_cast<T*>(allocate_aligned(n * sizeof(T))); }
  void deallocate(T* memory, std::size_t) { free_aligned(memory); }
  bool operator==(AlignedAllocator) const { return true; }
  bool operator!=(AlignedAllocator) const { return false; }
};

// For what grows with the corpus. Like a Buffer, it obeys a budget of memory.
template <class T>
using LargeVector = std::vector<T, AlignedAllocator<T>>;

// An array of plain values that starts on a cache line.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Index n, T value) { assign(n, value); }

  // Room for n values. What it held is lost if it has to grow.
  T* reserve(Index n) {
    if (n > capacity_ || !data_) grow(n);
    return data();
  }

  T* assign(Index n, T value) {
    std::fill_n(reserve(n), n, value);
    return data();
  }

  T* data() { return data_.get(); }
  const T* data() const { return data_.get(); }
  T& operator[](Index i) { return data_.get()[i]; }
  const T& operator[](Index i) const { return data_.get()[i]; }

 private:
  __attribute__((noinline)) void grow(Index n) {
    if (n > (Index{1} << 56)) throw std::bad_alloc();
    n = std::max(n, capacity_ + capacity_ / 2);
    data_.reset(static_cast<T*>(allocate_aligned(static_cast<std::size_t>(n) * sizeof(T) + 64)));
    capacity_ = n;
  }

  struct Free {
    void operator()(T* memory) const { free_aligned(memory); }
  };
  std::unique_ptr<T, Free> data_;
  Index capacity_ = 0;
};

}  // namespace loglin
