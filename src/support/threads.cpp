#include "support/threads.hpp"

#include <condition_variable>
#include <mutex>

namespace loglin {

void Worker::check_interrupt() {
  work_ = 0;
  // Polling takes the interpreter's lock, which another thread may hold for a while.
  if (index == 0 && !stop_ && Clock::now() - polled_ > std::chrono::milliseconds(100)) {
    if (interrupted_()) stop_ = true;
    polled_ = Clock::now();
  }
  if (stop_) throw Interrupted();
}

void run_workers(Threads threads, void (*call)(const void*, Worker&), const void* job) {
  std::atomic<bool> stop{false};
  Worker first(0, threads, stop);
  if (threads.count == 1) return call(job, first);

  std::mutex mutex;
  std::condition_variable finished;
  std::exception_ptr failure;
  std::atomic<std::size_t> n_finished{0};
  const auto guarded = [&](auto&& action) {
    try {
      action();
    } catch (const Interrupted&) {
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
      stop = true;
    }
  };
  std::vector<std::thread> helpers;
  helpers.reserve(threads.count);
  const ThreadPlacement placement;
  guarded([&] {
    for (int i = 1; i < threads.count; ++i) {
      const std::lock_guard placing(mutex);
      helpers.emplace_back([&, i] {
        std::unique_lock lock(mutex);
        lock.unlock();
        placement.allow_all_cores();
        Worker worker(i, threads, stop);
        guarded([&] { call(job, worker); });
        lock.lock();
        ++n_finished;
        finished.notify_one();
      });
      placement.move_to_other_cores(helpers.back());
    }
    call(job, first);
  });
  const auto all_finished = [&] { return n_finished == helpers.size(); };
  while (!all_finished()) {
    guarded([&] { first.check_interrupt(); });
    std::unique_lock lock(mutex);
    finished.wait_for(lock, std::chrono::milliseconds(50), all_finished);
  }
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
  if (stop) throw Interrupted();
}

}  // namespace loglin
