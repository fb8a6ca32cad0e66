// Lets a constructor that goes through a whole corpus use threads, and lets Ctrl-C stop it,
// although it is given neither Threads nor a Worker.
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
    const Interruptible scope(worker, threads);
    return make();
  }

  // Those that `run` was given.
  static Threads threads() {
    return current_ ? current_->threads_ : Threads{1, [] { return 0; }};
  }

  // As Worker::tick.
  static void tick(Index work) {
    if (current_) current_->worker_.tick(work);
  }

  // For step k of a loop whose steps each cost about one cache miss.
  static void step(Index k) {
    if (k % 4096 == 0) tick(4096 * 20);
  }

 private:
  Interruptible(Worker& worker, Threads threads)
      : worker_(worker), threads_(threads), outer_(std::exchange(current_, this)) {}
  ~Interruptible() { current_ = outer_; }

  static inline thread_local Interruptible* current_ = nullptr;
  Worker& worker_;
  const Threads threads_;
  Interruptible* const outer_;
};

// Most of the time goes into the first touch of each page, which threads can share.
template <class T>
void fill_in_parallel(Buffer<T>& buffer, Index n, T value, Threads threads) {
  constexpr Index kPiece = 1 << 20;
  T* to = buffer.reserve(n);
  parallel(threads.for_work(2.0 * n), [&](Worker& worker) {
    for (auto [k, last] = worker.share(n); k < last; k += kPiece, worker.tick(kPiece))
      std::fill_n(to + k, std::min(kPiece, last - k), value);
  });
}

}  // namespace loglin
