// Vectors of sums that threads fill apart, and that are added in a fixed order.
#pragma once

#include "support/threads.hpp"

namespace loglin {

// Runs job(worker, sums), where `sums` is the thread's own, and adds those to `total`. Both are
// null if no sums are wanted. Returns the sum of what the jobs return.
template <class Job>
double parallel_sums(Threads threads, Index size, double* total, Job&& job) {
  // The threads' own vectors together stay within 256 MiB.
  if (total) threads.count = std::clamp<Index>((Index{1} << 25) / (size + 1), 1, threads.count);
  std::vector<std::vector<double>> others(threads.count);
  const double value = parallel_sum(threads, [&](Worker& worker) {
    if (total && worker.index) others[worker.index].resize(size);
    return job(worker, total && worker.index ? others[worker.index].data() : total);
  });
  for (const std::vector<double>& sums : others)
    for (std::size_t k = 0; k < sums.size(); ++k) total[k] += sums[k];
  return value;
}

}  // namespace loglin
