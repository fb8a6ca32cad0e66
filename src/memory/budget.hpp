// Holds the large arrays of one thread's job within a budget, by moving them to temporary files.
//
// Arrays stay in memory until they fill half of the budget. Each later one is a mapping of a file
// that has no name, so the system removes it however the process ends. The system pages those
// mappings in and out by itself, but only under pressure. So on Linux a thread watches how many of
// their pages are resident, and drops them all whenever they exceed the rest of the budget.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "memory/mappings.hpp"
#include "support/basics.hpp"

namespace loglin {

class MemoryBudget {
 public:
  // From now until its destruction, this serves the calling thread. Arrays may outlive it.
  MemoryBudget(Index bytes, std::string folder)
      : bytes_(bytes), folder_(std::move(folder)), resident_before_(resident_file_bytes()) {
    if (resident_before_ >= 0) watcher_ = std::thread([this] { watch(); });
    outer_ = std::exchange(current_, this);
  }

  ~MemoryBudget() {
    current_ = outer_, is_done_ = true;
    if (watcher_.joinable()) watcher_.join();
    drop_all_pages();
    const std::lock_guard lock(registry().mutex);
    for (auto& [address, mapping] : registry().mappings)
      if (mapping.owner == this) mapping.owner = nullptr;
  }

  int error = 0;  // the errno of the last file that could not be made

  // Lets the system take back the pages of a part of an array, if that lies in a temporary file.
  static void drop_pages_of(const char* part, std::size_t bytes) {
    const std::lock_guard lock(registry().mutex);
    auto found = registry().mappings.upper_bound(const_cast<char*>(part));
    if (found == registry().mappings.begin()) return;
    const auto [start, mapping] = *--found;
    if (mapping.is_file && part + bytes <= start + mapping.bytes) drop_pages(part, bytes);
  }

  // The size of an array that `kAllocator` made, or 0.
  static std::size_t size_of(void* memory) {
    const std::lock_guard lock(registry().mutex);
    const auto found = registry().mappings.find(static_cast<char*>(memory));
    return found == registry().mappings.end() ? 0 : found->second.bytes;
  }

  // The second only frees. It is for a library that is handed arrays which another has made.
  static const LargeAllocator kAllocator, kReleaser;

 private:
  struct Mapping {
    std::size_t bytes;
    bool is_file;
    MemoryBudget* owner;
  };
  struct Registry {
    std::mutex mutex;
    std::map<char*, Mapping> mappings;
  };

  // It is never destroyed, since arrays may be freed as the process exits.
  static Registry& registry() {
    static Registry* const only = [] {
      around_fork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); });
      return new Registry;
    }();
    return *only;
  }

  static bool allocate(std::size_t bytes, void** memory) {
    MemoryBudget* const self = current_;
    if (!self) return false;
    const auto size = static_cast<Index>(bytes);
    const bool is_file = 8 * size > self->bytes_ || 2 * (self->in_memory_ + size) > self->bytes_;
    *memory = is_file ? map_temporary_file(self->folder_, bytes, self->error) : map_memory(bytes);
    if (!*memory) return true;
    const std::lock_guard lock(registry().mutex);
    registry().mappings[static_cast<char*>(*memory)] = {bytes, is_file, self};
    (is_file ? self->in_files_ : self->in_memory_) += size;
    return true;
  }

  static bool release(void* memory) {
    std::unique_lock lock(registry().mutex);
    const auto found = registry().mappings.find(static_cast<char*>(memory));
    if (found == registry().mappings.end()) return false;
    const auto [bytes, is_file, owner] = found->second;
    if (owner) (is_file ? owner->in_files_ : owner->in_memory_) -= bytes;
    registry().mappings.erase(found);
    lock.unlock();
    return unmap(memory, bytes), true;
  }

  static bool is_exceeded() { return current_ && 2 * current_->in_files_ > current_->bytes_; }

  void watch() {
    constexpr Index kLeast = 16 << 20;  // with fewer pages, a job would do little but fault
    for (; !is_done_; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
      // An eighth is left for what the job touches before the next look.
      const Index allowed = std::max<Index>(bytes_ - bytes_ / 8 - in_memory_, kLeast);
      if (in_files_ > allowed && resident_file_bytes() - resident_before_ > allowed)
        drop_all_pages();
    }
  }

  void drop_all_pages() {
    const std::lock_guard lock(registry().mutex);
    for (const auto& [address, mapping] : registry().mappings)
      if (mapping.is_file && mapping.owner == this) drop_pages(address, mapping.bytes);
  }

  static inline thread_local MemoryBudget* current_ = nullptr;
  const Index bytes_;
  const std::string folder_;
  const Index resident_before_;
  MemoryBudget* outer_;
  std::atomic<Index> in_memory_{0}, in_files_{0};
  std::atomic<bool> is_done_{false};
  std::thread watcher_;
};

inline const LargeAllocator MemoryBudget::kAllocator{allocate, release, is_exceeded};
inline const LargeAllocator MemoryBudget::kReleaser{[](std::size_t, void**) { return false; },
                                                    release, is_exceeded};

}  // namespace loglin
