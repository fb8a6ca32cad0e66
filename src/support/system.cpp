#include "support/system.hpp"

#include <atomic>
#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <new>

#if defined(__linux__)
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#elif defined(_WIN32)
#include <malloc.h>
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#endif

namespace loglin {

// Processors

#if defined(__x86_64__)

// Not __builtin_cpu_supports, which needs a runtime library that Clang does not link everywhere.
bool cpu_runs(const std::string& variant) {
  if (variant == "baseline") return true;
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d, saved;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return false;
  asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));  // the registers that the system saves
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2) || !has(saved, 0x06))
    return false;
  if (variant == "avx2") return true;
  return variant == "avx512" && has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL) &&
         has(saved, 0xe0);
}

constexpr std::uint64_t kFlushBits = 0x8040;  // flush to zero, and denormals are zero
static std::uint64_t read_control() { return _mm_getcsr(); }
static void write_control(std::uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }

#else

bool cpu_runs(const std::string& variant) { return variant == "baseline"; }

#if defined(__aarch64__)
constexpr std::uint64_t kFlushBits = 1 << 24;  // FZ, for both operands and results
static std::uint64_t read_control() {
  std::uint64_t bits;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
static void write_control(std::uint64_t bits) {
  asm volatile("msr fpcr, %0" : : "r"(bits) : "memory");
}
#else
constexpr std::uint64_t kFlushBits = 0;
static std::uint64_t read_control() { return 0; }
static void write_control(std::uint64_t) {}
#endif

#endif

FlushSubnormals::FlushSubnormals() : control_before_(read_control()) {
  write_control(control_before_ | kFlushBits);
}

FlushSubnormals::~FlushSubnormals() { write_control(control_before_); }

// Memory

constexpr std::size_t kCacheLine = 64;
[[maybe_unused]] constexpr std::size_t kHugePage = 2 << 20;

void use_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#if defined(MADV_HUGEPAGE)
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(memory) % kHugePage;
  if (bytes >= skipped + kHugePage)
    madvise(static_cast<char*>(memory) + skipped, bytes - skipped, MADV_HUGEPAGE);
#endif
}

#if defined(_WIN32)

static void* allocate_on_heap(std::size_t bytes) { return _aligned_malloc(bytes, kCacheLine); }
static void free_on_heap(void* memory) { _aligned_free(memory); }

#else

static void* allocate_on_heap(std::size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes >= kHugePage ? kHugePage : kCacheLine, bytes)) return nullptr;
  return use_huge_pages(memory, bytes), memory;
}

static void free_on_heap(void* memory) { std::free(memory); }

#endif

static std::atomic<const LargeAllocator*> large_allocator{nullptr};

void use_allocator(const LargeAllocator* allocator) { large_allocator = allocator; }

bool is_out_of_core() {
  const LargeAllocator* large = large_allocator;
  return large && large->is_exceeded();
}

void* allocate_aligned(std::size_t bytes) {
  const LargeAllocator* large = large_allocator;
  void* memory;
  if (!large || !large->takes(bytes, &memory)) memory = allocate_on_heap(bytes);
  return memory ? memory : throw std::bad_alloc();
}

void free_aligned(void* memory) {
  const LargeAllocator* large = large_allocator;
  if (!large || !large->frees(memory)) free_on_heap(memory);
}

// Numbers as text

#if defined(__cpp_lib_to_chars)

double parse_number(std::string_view text) {
  double value = NAN;
  const char* end = text.data() + text.size();
  return std::from_chars(text.data(), end, value).ptr == end ? value : NAN;
}

void append_number(double value, int significant_digits, std::string& text) {
  char digits[40];
  const auto format = std::chars_format::general;
  text.append(digits, std::to_chars(digits, digits + 40, value, format, significant_digits).ptr);
}

#else  // libc++, and libstdc++ before GCC 11: C's functions, which use the locale's decimal point

static std::string replaced(std::string text, std::string_view old, std::string_view replacement) {
  const std::size_t at = text.find(old);
  return at == text.npos ? text : text.replace(at, old.size(), replacement);
}

double parse_number(std::string_view text) {
  // strtod would also take spaces, a plus sign, hexadecimal digits and the locale's own point.
  if (text.empty() || text[0] == '+' ||
      text.find_first_not_of("+-.0123456789eEinftyINFTY") != text.npos)
    return NAN;
  const std::string local = replaced(std::string(text), ".", std::localeconv()->decimal_point);
  char* end;
  errno = 0;
  const double value = std::strtod(local.c_str(), &end);
  const bool out_of_range = errno == ERANGE && (value == 0 || std::isinf(value));
  return *end || out_of_range ? NAN : value;
}

void append_number(double value, int significant_digits, std::string& text) {
  char digits[40];
  std::snprintf(digits, sizeof digits, "%.*g", significant_digits, value);
  text += replaced(digits, std::localeconv()->decimal_point, ".");
}

#endif

// Threads

#if defined(__linux__)

struct ThreadPlacement::Cores {
  cpu_set_t all, others;
};

ThreadPlacement::ThreadPlacement() {
  cpu_set_t all;
  const int here = sched_getcpu();
  if (here < 0 || sched_getaffinity(0, sizeof all, &all) || CPU_COUNT(&all) < 2) return;
  cores_.reset(new Cores{all, all});
  CPU_CLR(here, &cores_->others);
}

void ThreadPlacement::move_to_other_cores(std::thread& started) const {
  if (cores_) pthread_setaffinity_np(started.native_handle(), sizeof(cpu_set_t), &cores_->others);
}

void ThreadPlacement::allow_all_cores() const {
  if (cores_) sched_setaffinity(0, sizeof(cpu_set_t), &cores_->all);
}

#else

struct ThreadPlacement::Cores {};
ThreadPlacement::ThreadPlacement() = default;
void ThreadPlacement::move_to_other_cores(std::thread&) const {}
void ThreadPlacement::allow_all_cores() const {}

#endif

ThreadPlacement::~ThreadPlacement() = default;

}  // namespace loglin
