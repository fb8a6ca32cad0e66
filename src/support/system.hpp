// All that depends on the operating system, on the C++ library's age or on the processor's state.
// Vector instructions are in simd.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#if defined(_WIN32)
#define LOGLIN_EXPORT __declspec(dllexport)
#else
#define LOGLIN_EXPORT __attribute__((visibility("default")))
#endif

namespace loglin {

// Whether the processor and the operating system can run the CPU variant of that name.
bool cpu_runs(const std::string& variant);

// Memory that starts on a cache line, and on a huge page if it is large. Throws std::bad_alloc.
void* allocate_aligned(std::size_t bytes);
void free_aligned(void* memory);

// Takes over large allocations while a job has a budget of memory; see memory/budget.hpp.
struct LargeAllocator {
  bool (*allocate)(std::size_t bytes, void** memory);  // false if this thread has no budget
  bool (*release)(void* memory);                       // false if it is not one of these
  bool (*is_exceeded)();                               // whether much now lies in files

  bool takes(std::size_t bytes, void** memory) const {
    return bytes >= 1 << 16 && allocate(bytes, memory);
  }
  bool frees(void* memory) const {
    return reinterpret_cast<std::uintptr_t>(memory) % 4096 == 0 && release(memory);
  }
};

// Makes `allocate_aligned` ask it first, in this library.
void use_allocator(const LargeAllocator* allocator);

// Whether this thread's arrays lie mostly in files, so that they should be visited in long runs.
bool is_out_of_core();

// Large tables are visited at random, so with small pages most visits would miss the TLB.
void use_huge_pages(void* memory, std::size_t bytes);

// Decimal numbers, whatever the locale. Text that is not wholly a number in range yields NaN.
double parse_number(std::string_view text);
void append_number(double value, int significant_digits, std::string& text);

// While it lives, subnormal numbers count as 0 on this thread. Some processors are very slow on
// them.
class FlushSubnormals {
 public:
  FlushSubnormals();
  FlushSubnormals(const FlushSubnormals&) = delete;
  ~FlushSubnormals();

 private:
  const std::uint64_t control_before_;
};

// Linux often starts a thread on its parent's core, and takes milliseconds to move it to an idle
// one: as long as many of our calls last. So a thread is started on the other cores, and then
// allowed on all again. Elsewhere this does nothing.
class ThreadPlacement {
 public:
  ThreadPlacement();
  ~ThreadPlacement();
  void move_to_other_cores(std::thread& started) const;
  void allow_all_cores() const;  // for the calling thread

 private:
  struct Cores;
  std::unique_ptr<Cores> cores_;  // null if there is no other core
};

}  // namespace loglin
