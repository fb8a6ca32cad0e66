// Prediction for a batch of chains, on threads.
#pragma once

#include "records.hpp"

namespace loglin {

void run_chains(const LinearChains& chains, const ChainOutputs& outputs, Threads threads);

// For a few items, `run_chains` spends most of its time allocating a workspace and arranging the
// transitions. A decoder keeps both between calls.
ChainDecoder* new_chain_decoder(const double* transitions, Index n_labels, Threads threads);

}  // namespace loglin
