// The HMM of Vogel, Ney and Tillmann (1996) on the chain kernel.
//
// State i < I is source position i + 1, and state I + i is the null word after a visit to it, so
// that a null link remembers the last position (Och and Ney, 2003). From either, position i' has
// probability
//
//   (1 - null probability) jump(i' - i) / sum over the positions of jump(. - i).
#pragma once

#include <numeric>

#include "alignment_records.hpp"
#include "kernels/chain.hpp"
#include "kernels/viterbi.hpp"

namespace loglin {

// Adds to the M-step's denominators of the distances from `first` to `last`; see
// alignment_records.hpp.
inline void count_normalizer(double* counts, Index first, Index last,
                             double count_over_normalizer) {
  counts[kSteps + first] += count_over_normalizer,
      counts[kSteps + last + 1] -= count_over_normalizer;
}

// For source sentences of one length. A pair's cells are J x (I + 1) translation probabilities.
class JumpChain {
 public:
  JumpChain(const AlignmentTask& task, Index length, Worker& worker)
      : length(length),
        jumps_(task.parameters + kJumpsAt + kZeroStep),
        m_(2 * length),
        lattice_(m_, worker),
        viterbi_(m_, worker),
        counts_(m_) {
    const Index I = length, n = 2 * I;
    const double stay = std::log(task.null_probability), move = std::log1p(-task.null_probability);
    std::vector<double> block((n + 2) * n, -kInfinity), logs(n);
    for (Index step = 1 - I; step <= I; ++step) logs[step + I - 1] = std::log(jumps_[step]);
    for (Index from = -1; from < I; ++from) {
      double* row = &block[(from < 0 ? n : from) * n];
      const double log_total = std::log(total(from));
      for (Index to = 0; to < I; ++to) {
        row[to] = move + logs[to - from + I - 1] - log_total;
        if (from < 0) row[I + to] = row[to] - move + stay;
      }
      if (from >= 0) row[I + from] = stay, std::copy_n(row, n, row + I * n);
    }
    std::fill_n(&block[(n + 1) * n], n, 0.0);
    m_.set(block.data(), n), m_.prepare_sums(), m_.prepare_search();
  }

  const Index length;

  void read(const double* cells, Index J) {
    n_words_ = J;
    double* row = scores_.reserve(J * m_.stride + kLanes);
    for (Index j = 0; j < J; ++j, cells += length + 1, row += m_.stride) {
      for (Index i = 0; i < length; i += kLanes)
        store(row + i, log(load_first(cells + 1 + i, std::min<Index>(kLanes, length - i), 1)));
      std::fill(row + length, row + m_.stride, std::log(cells[0]));
    }
  }

  void best(std::int32_t* links) {
    viterbi_.best(scores_.data(), n_words_, links);
    for (Index j = 0; j < n_words_; ++j) links[j] = links[j] < length ? links[j] + 1 : 0;
  }

  // Returns the log-likelihood, and writes the posteriors over the cells.
  double infer(double* cells) {
    const double likelihood = lattice_.forward(scores_.data(), n_words_);
    double* row = marginals_.assign(n_words_ * m_.stride, 0.0);
    if (likelihood > -kInfinity) lattice_.backward(1, row, &counts_);
    for (Index j = 0; j < n_words_; ++j, cells += length + 1, row += m_.stride) {
      cells[0] = std::accumulate(row + length, row + 2 * length, 0.0);
      std::copy_n(row, length, cells + 1);
    }
    return likelihood;
  }

  // Once, after the last pair.
  void add_counts(double* counts) {
    const Index I = length;
    const double* block = counts_.finish();
    for (Index from = -1; from < I; ++from) {
      const double* row = block + (from < 0 ? 2 * I : from) * m_.stride;
      const double* null_row = from < 0 ? row + I : row + I * m_.stride;
      double sum = 0;
      for (Index to = 0; to < I; ++to)
        counts[kJumpsAt + kZeroStep + to - from] += row[to] + null_row[to],
            sum += row[to] + null_row[to];
      count_normalizer(counts + kJumpsAt, kZeroStep - from, kZeroStep - from + I - 1,
                       sum / total(from));
    }
  }

 private:
  double total(Index from) const {
    return std::accumulate(jumps_ - from, jumps_ - from + length, 0.0);
  }

  const double* jumps_;
  Transitions m_;
  Lattice lattice_;
  Viterbi viterbi_;
  TransitionCounts counts_;
  Buffer<double> scores_, marginals_;
  Index n_words_ = 0;
};

}  // namespace loglin
