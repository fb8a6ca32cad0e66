// Lets Ctrl-C stop a constructor that goes through a whole corpus, although it is given no Worker.
#pragma once

#include <utility>

#include "support/threads.hpp"

namespace loglin {

class Interruptible {
 public:
  // Returns make(). While that runs, the functions below check for an interrupt.
  template <class Make>
  static decltype(auto) run(Threads threads, Make&& make) {
    std::atomic<bool> stop{false};
    Worker worker(0, {1, threads.interrupted}, stop);
    const Interruptible scope(worker);
    return make();
  }

  // As Worker::tick.
  static void tick(Index work) {
    if (current_) current_->tick(work);
  }

  // For step k of a loop whose steps each cost about one cache miss.
  static void step(Index k) {
    if (k % 4096 == 0) tick(4096 * 20);
  }

  template <class T>
  static void fill(Buffer<T>& buffer, Index n, T value) {
    constexpr Index kPiece = 1 << 20;
    T* to = buffer.reserve(n);
    for (Index k = 0; k < n; k += kPiece, tick(kPiece))
      std::fill_n(to + k, std::min(kPiece, n - k), value);
  }

 private:
  explicit Interruptible(Worker& worker) : outer_(std::exchange(current_, &worker)) {}
  ~Interruptible() { current_ = outer_; }

  static inline thread_local Worker* current_ = nullptr;
  Worker* const outer_;
};

}  // namespace loglin
