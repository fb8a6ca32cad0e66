// Prediction for a batch of second-order chains, on threads.
#pragma once

#include "kernels/chain_batch.hpp"

namespace loglin {

// The runner reads the model's arrays where they are.
ChainRunner* new_second_order_runner(const SecondOrderModel& model);

}  // namespace loglin
