// The best path of one short chain after another, under one model.
//
// For a few items, `run_chains` spends most of its time allocating a workspace and arranging the
// transitions. This keeps both between calls. Being part of a binding it is baseline code, so it
// loses once the recurrence outweighs that set-up. The paths are the same in every CPU variant,
// since the search only adds and compares.
#pragma once

#include "kernels/viterbi.hpp"
#include "records.hpp"

namespace loglin {

class ShortChains {
 public:
  ShortChains(const double* block, Index n_labels, Threads threads)
      : worker_(0, threads, stop_), transitions_(n_labels), viterbi_(transitions_, worker_) {
    transitions_.set(block, n_labels);
    transitions_.prepare_search();
    row_.reserve(n_labels + kMostPadding);
  }

  // The corpus is one chain, of at least one row.
  void best(const Scorer& scorer, const Corpus& corpus, std::int32_t* path) {
    const Index stride = transitions_.stride;
    double* scores = scores_.reserve(corpus.n_rows * stride);
    // The scorer pads rows to its own variant's vectors, which are at least as wide as these.
    for (Index t = 0; t < corpus.n_rows; ++t) {
      scorer.score(corpus, t, 1, row_.data());
      std::copy_n(row_.data(), stride, scores + t * stride);
    }
    stop_.store(false, std::memory_order_relaxed);  // an earlier call may have been interrupted
    viterbi_.best(scores, corpus.n_rows, path);
  }

 private:
  static constexpr Index kMostPadding = 64;
  std::atomic<bool> stop_{false};
  Worker worker_;
  Transitions transitions_;
  Viterbi viterbi_;
  Buffer<double> row_, scores_;  // one padded row; length x stride
};

}  // namespace loglin
