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

// The runner copies the transition block.
ChainRunner* new_chain_runner(const double* transitions, Index n_labels, Threads threads);

}  // namespace loglin
