// Every verb of a chain, over a batch and on threads.
#pragma once

#include "records.hpp"

namespace loglin {

void run_chains(const Chains& chains, const ChainOutputs& outputs, Threads threads);

}  // namespace loglin
