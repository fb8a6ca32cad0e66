// Lets constructors that go through a whole corpus hear Ctrl-C, though they have no Worker at hand.
#pragma once

#include <utility>

#include "support/threads.hpp"

namespace loglin {

class SetUp {
 public:
  // Returns make(). Meanwhile `tick` reports to a worker on this thread.
  template <class Make>
  static auto run(Threads threads, Make&& make) {
    std::atomic<bool> stop{false};
    Worker worker(0, {1, threads.interrupted}, stop);
    const SetUp scope(worker);
    return make();
  }

  static void tick(Index work) {
    if (current_) current_->tick(work);
  }

  // For step k of a loop whose steps are each about one miss of the cache.
  static void step(Index k) {
    if (k % 4096 == 0) tick(4096 * 20);
  }

  template <class T>
  static void clear(Buffer<T>& buffer, Index n, T value) {
    constexpr Index kPiece = 1 << 20;
    T* to = buffer.reserve(n);
    for (Index k = 0; k < n; k += kPiece, tick(kPiece))
      std::fill_n(to + k, std::min(kPiece, n - k), value);
  }

 private:
  explicit SetUp(Worker& worker) : outer_(std::exchange(current_, &worker)) {}
  ~SetUp() { current_ = outer_; }

  static inline thread_local Worker* current_ = nullptr;
  Worker* const outer_;
};

}  // namespace loglin
