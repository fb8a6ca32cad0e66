// Prediction for a batch of chains, on threads.
#pragma once

#include "records.hpp"

namespace loglin {

// Runs batches of chains under one transition block, one call at a time. It keeps the prepared
// transitions and a short call's buffers, which would otherwise take most of such a call.
class ChainRunner {
 public:
  virtual ~ChainRunner() = default;
  virtual void run(const LinearChains& chains, const ChainOutputs& outputs, Threads threads) = 0;
};

// The one path of no labels has score 0.
inline void write_empty_chain(const ChainOutputs& out, Index i) {
  for (double* values : {out.log_z, out.entropy, out.given_log_z})
    if (values) values[i] = 0;
  if (out.top_paths) out.top_scores[i].push_back(0);
}

// The runner copies the transition block. The temperature divides the scores of paths, after any
// local normalisation, so it never changes their order.
ChainRunner* new_chain_runner(const double* transitions, Index n_labels, double temperature,
                              Threads threads);

}  // namespace loglin
