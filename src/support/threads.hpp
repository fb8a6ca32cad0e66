// All threading: workers that are started and joined within one call, and that stop on Ctrl-C.
//
// No thread outlives a call, so `fork` is safe; a start costs about 40 microseconds.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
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
    if ((work_ += work) >= 4'000'000) check_interrupt();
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

  // Throws Interrupted if the call is abandoned.
  void check_interrupt();

 private:
  using Clock = std::chrono::steady_clock;
  int (*interrupted_)();
  std::atomic<bool>& stop_;
  Index work_ = 0;
  Clock::time_point polled_ = Clock::now();
};

// Runs call(job, worker) once for each thread. The first exception stops the others and is
// rethrown.
void run_workers(Threads threads, void (*call)(const void* job, Worker& worker), const void* job);

// The same for job(worker). Only the job is compiled for each use, and only once.
template <class Job>
void parallel(Threads threads, const Job& job) {
  const auto call = [](const void* given, Worker& worker) {
    (*static_cast<const Job*>(given))(worker);
  };
  run_workers(threads, call, &job);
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
