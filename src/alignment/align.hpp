// One pass of an alignment model over a bitext. Each gives the log-likelihood.
#pragma once

#include "alignment_records.hpp"

namespace loglin {

double run_alignment(const AlignmentTask& task, const AlignmentOutputs& out, Threads threads);

// Models 1 and 2 and the diagonal model, in which each target word chooses alone.
double align_words(const AlignmentTask& task, const AlignmentOutputs& out, Threads threads);

// The others, which need a whole pair at once.
double align_pairs(const AlignmentTask& task, const AlignmentOutputs& out, Threads threads);

// Each thread's counts of the model's own parameters, added in order at the end.
class OwnCounts {
 public:
  // Tables of positions are large, so they limit the threads.
  OwnCounts(const AlignmentTask& task, double* total, Threads& threads)
      : size_(total ? task.n_own : 0), total_(total) {
    threads.count = std::clamp<Index>((Index{1} << 25) / (size_ + 1), 1, threads.count);
    others_.resize(threads.count - 1, std::vector<double>(size_));
  }

  double* of(const Worker& worker) {
    return total_ && worker.index ? others_[worker.index - 1].data() : total_;
  }

  void finish() {
    for (const std::vector<double>& own : others_)
      for (Index k = 0; k < size_; ++k) total_[k] += own[k];
  }

 private:
  Index size_;
  double* total_;
  std::vector<std::vector<double>> others_;
};

// Where each pair's J x (I + 1) cells begin.
inline std::vector<Index> cell_starts(const Bitext& text) {
  std::vector<Index> starts(text.size + 1);
  for (Index s = 0; s < text.size; ++s) starts[s + 1] = starts[s] + text.n_cells(s);
  return starts;
}

}  // namespace loglin
