// Scores corpora with a fitted model's weights.
#pragma once

#include "records.hpp"

namespace loglin {

// The scorer copies what it needs of the index and the flat weights.
Scorer* new_scorer(const FeatureIndex& index, const double* weights);

}  // namespace loglin
