// The size type, and arrays aligned for vectors.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <memory>
#include <new>
#include <vector>

namespace loglin {

using Index = std::int64_t;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Asks for memory. GCC drops the calls of a function that does nothing but __builtin_prefetch.
inline __attribute__((always_inline)) void prefetch(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

constexpr std::size_t kHugePage = 2 << 20;

// Large tables are visited at random, so with small pages most visits would miss the TLB.
inline void use_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(memory) % kHugePage;
  if (bytes >= skipped + kHugePage)
    madvise(static_cast<char*>(memory) + skipped, bytes - skipped, MADV_HUGEPAGE);
#endif
}

template <class T>
void resize_table(std::vector<T>& table, Index n) {
  table.reserve(n);
  use_huge_pages(table.data(), n * sizeof(T));
  table.resize(n);
}

// An array of plain values that starts on a cache line.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Index n, T value) { assign(n, value); }

  // Room for n values. What it held is lost if it has to grow.
  T* reserve(Index n) {
    if (n > capacity_ || !data_) {
      if (n > (Index{1} << 56)) throw std::bad_alloc();
      n = std::max(n, capacity_ + capacity_ / 2);
      const std::size_t bytes = static_cast<std::size_t>(n) * sizeof(T) + 64;
      void* memory = nullptr;
      if (posix_memalign(&memory, bytes >= kHugePage ? kHugePage : 64, bytes))
        throw std::bad_alloc();
      use_huge_pages(memory, bytes);
      data_.reset(static_cast<T*>(memory));
      capacity_ = n;
    }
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
  struct Free {
    void operator()(T* memory) const { std::free(memory); }
  };
  std::unique_ptr<T, Free> data_;
  Index capacity_ = 0;
};

}  // namespace loglin
