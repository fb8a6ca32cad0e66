// The best paths of a chain.
//
//   d[t][j] = s[t][j] + max_i (d[t-1][i] + M[i][j])
//
// The forward pass keeps no back pointers: finding the best predecessor again costs L a position,
// against L * L comparisons for recording them all. Ties go to the lowest label. With many labels
// most rows of the product are skipped, exactly; see max_plus.hpp.
#pragma once

#include <vector>

#include "kernels/transitions.hpp"
#include "support/threads.hpp"

namespace loglin {

class Viterbi {
 public:
  Viterbi(const Transitions& transitions, Worker& worker)
      : m_(transitions), worker_(worker), stride_(transitions.stride), row_(stride_, 0.0) {}

  // Writes the best path and returns its score, which is -inf if there is none.
  double best(const double* scores, Index length, std::int32_t* path,
              const double* matrices = nullptr);

  // Appends up to k paths to `paths`, best first.
  void top(const double* scores, Index length, Index k, std::vector<std::int32_t>& paths,
           const double* matrices);

 private:
  template <class Width>
  void forward(Width width, const double* scores);
  void forward_with_bounds(const double* scores);

  // The scores of the step from each label at t into the path's next label.
  const double* step(Index t, const std::int32_t* path) {
    if (t + 1 == length_) return m_.end_scores();
    return matrices_ ? column(t + 1, path[t + 1]) : m_.scores_into(path[t + 1]);
  }

  // Column j of position t's own matrix.
  const double* column(Index t, Index j) {
    double* out = column_.assign(stride_, -kInfinity);
    for (Index i = 0; i < m_.n_labels; ++i) out[i] = m_.matrix(matrices_, t)[i * stride_ + j];
    return out;
  }

  // For each label at t, the best score up to and including that step.
  const double* reach(Index t, const std::int32_t* path) {
    const double* into = step(t, path);
    for (Index j = 0; j < stride_; j += kLanes)
      store(&row_[j], load(&best_[t * stride_ + j]) + load(into + j));
    return row_.data();
  }

  // Fills the positions before `end` with the best labels that lead to it. Which label wins cannot
  // be predicted, so it is found without a branch, among 64 at a time.
  void complete(Index end, std::int32_t* path);

  const Transitions& m_;
  Worker& worker_;
  const Index stride_;
  Index length_ = 0;
  const double* matrices_ = nullptr;
  Buffer<double> best_;          // length x stride: d
  Buffer<double> row_, column_;  // stride
  Buffer<std::int32_t> rows_;    // those that a step takes
};

}  // namespace loglin
