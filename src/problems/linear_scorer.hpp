// Scores corpora with a fitted model's weights.
#pragma once

#include "records.hpp"

namespace loglin {

// The scorer may go on reading the index, the weights, and `label_columns`, which is as in
// BlockData.
Scorer* new_scorer(const FeatureIndex& index, const StoredWeights& weights,
                   const FeatureIndex& label_columns);

// Writes each row's first label with the highest score + intercept, or -1 if all are impossible.
// Unless `forbidden.scorer` is null, its scores above 0 rule labels out. Scorers are
// `new_scorer`'s, with a column for each label.
void best_labels(const Scorer& scorer, const Corpus& corpus, const double* intercepts,
                 const ScoreSource& forbidden, std::int32_t* out, Threads threads);

}  // namespace loglin
