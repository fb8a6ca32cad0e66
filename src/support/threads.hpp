// All threading: workers that are started and joined within one call, and that hear Ctrl-C.
//
// No thread outlives a call, so `fork` is safe; a start costs about 40 microseconds.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "support/basics.hpp"

namespace loglin {

// Under ThreadSanitizer even the smallest test shares its work out, so that races can be seen.
#ifdef __SANITIZE_THREAD__
constexpr double kThreadWork = 10;
#else
constexpr double kThreadWork = 4e5;
#endif

struct Threads {
  int count;
  int (*interrupted)();  // asked on the calling thread only; nonzero abandons the call

  // As many as `work` (roughly, multiply-adds) can keep busy: small calls run inline.
  Threads for_work(double work) const {
    const double busy = std::clamp(work / kThreadWork, 1.0, static_cast<double>(count));
    return {static_cast<int>(busy), interrupted};
  }
};

struct Interrupted : std::exception {};

class Worker {
 public:
  Worker(int index, Threads threads, std::atomic<bool>& stop)
      : index(index), count(threads.count), interrupted_(threads.interrupted), stop_(stop) {}

  const int index, count;

  // Reports work done (roughly, multiply-adds). Throws Interrupted once the call is abandoned.
  void tick(Index work) {
    if ((work_ += work) >= 4'000'000) listen();
  }

  // This worker's part of [0, n).
  std::pair<Index, Index> share(Index n) const {
    return {n * index / count, n * (index + 1) / count};
  }

  // Its part of the items whose running total of cost is `totals`, of length n + 1.
  std::pair<Index, Index> share(const Index* totals, Index n) const {
    return {cut(totals, n, index, count), cut(totals, n, index + 1, count)};
  }

  // The first item of part `part` out of `parts` of about equal cost.
  static Index cut(const Index* totals, Index n, Index part, Index parts) {
    if (part >= parts) return n;
    const Index cost = totals[0] + (totals[n] - totals[0]) * part / parts;
    return std::lower_bound(totals, totals + n, cost) - totals;
  }

  void listen() {
    work_ = 0;
    // Asking takes the interpreter's lock, which another thread may hold for a while.
    if (index == 0 && !stop_ && Clock::now() - asked_ > std::chrono::milliseconds(100)) {
      if (interrupted_()) stop_ = true;
      asked_ = Clock::now();
    }
    if (stop_) throw Interrupted();
  }

 private:
  using Clock = std::chrono::steady_clock;
  int (*interrupted_)();
  std::atomic<bool>& stop_;
  Index work_ = 0;
  Clock::time_point asked_ = Clock::now();
};

// Linux often starts a thread on its parent's core, and takes milliseconds to move it to an idle
// one: as long as many of our calls last. So a helper is started elsewhere, and then set free
// again.
class Placement {
 public:
#ifdef __linux__
  Placement() {
    const int here = sched_getcpu();
    useful_ = here >= 0 && !sched_getaffinity(0, sizeof all_, &all_) && CPU_COUNT(&all_) > 1;
    others_ = all_;
    if (useful_) CPU_CLR(here, &others_);
  }
  void send_away(std::thread& helper) const {
    if (useful_) pthread_setaffinity_np(helper.native_handle(), sizeof others_, &others_);
  }
  void set_free() const {
    if (useful_) sched_setaffinity(0, sizeof all_, &all_);
  }

 private:
  cpu_set_t all_{}, others_{};
  bool useful_;
#else
  void send_away(std::thread&) const {}
  void set_free() const {}
#endif
};

// Runs job(worker) once for each thread. The first exception stops the others and is rethrown.
template <class Job>
void parallel(Threads threads, Job&& job) {
  std::atomic<bool> stop{false};
  Worker first(0, threads, stop);
  if (threads.count == 1) return job(first);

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
  const Placement placement{};
  guarded([&] {
    for (int i = 1; i < threads.count; ++i) {
      const std::lock_guard placing(mutex);
      helpers.emplace_back([&, i] {
        std::unique_lock lock(mutex);
        lock.unlock();
        placement.set_free();
        Worker worker(i, threads, stop);
        guarded([&] { job(worker); });
        lock.lock();
        ++n_finished;
        finished.notify_one();
      });
      placement.send_away(helpers.back());
    }
    job(first);
  });
  const auto all_finished = [&] { return n_finished == helpers.size(); };
  while (!all_finished()) {
    guarded([&] { first.listen(); });
    std::unique_lock lock(mutex);
    finished.wait_for(lock, std::chrono::milliseconds(50), all_finished);
  }
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
  if (stop) throw Interrupted();
}

// Runs job(worker) on the calling thread alone.
template <class Job>
void serial(Threads threads, Job&& job) {
  parallel({1, threads.interrupted}, job);
}

// The sum of job(worker) over the threads, added in a fixed order.
template <class Job>
double parallel_sum(Threads threads, Job&& job) {
  std::vector<double> sums(threads.count);
  parallel(threads, [&](Worker& worker) { sums[worker.index] = job(worker); });
  double total = 0;
  for (const double sum : sums) total += sum;
  return total;
}

}  // namespace loglin
