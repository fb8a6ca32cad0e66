// Shares out tasks of uneven cost.
#pragma once

#include "support/threads.hpp"

namespace loglin {

// Runs job(task, worker) for each task below n. Which worker gets a task varies from run to run, so
// no result may depend on it.
template <class Job>
void for_each_task(Threads threads, Index n, const Job& job) {
  std::atomic<Index> next{0};
  threads.count = static_cast<int>(std::clamp<Index>(n, 1, threads.count));
  parallel(threads, [&](Worker& worker) {
    for (Index task; (task = next++) < n;) job(task, worker);
  });
}

}  // namespace loglin
