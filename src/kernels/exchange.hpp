// The exchange algorithm for the class-based bigram model (Kneser and Ney, 1993).
//
// The model is p(w | v) = p(c(w) | c(v)) p(w | c(w)). With f(x) = x log x and the counts N of
// classes and their pairs, its log-likelihood is a constant plus
//
//   sum_ab f(N[a][b]) - 2 sum_a f(N[a]).
//
// Each word in turn moves to the class that raises this the most. Trying all K classes costs K
// logarithms for each class beside the word. That is done roughly, in floats, and only the best few
// are then computed exactly, so no move lowers the likelihood.
#pragma once

#include "records.hpp"

namespace loglin {

// Makes one pass, and returns the sum above. The rows of `next` and `previous` list each word's
// neighbours with their counts. The last word is the sentence boundary, and stays alone in class
// `n_classes`. The result does not depend on the thread count.
double exchange_words(const Corpus& next, const Corpus& previous, Index n_classes,
                      std::int32_t* classes, Threads threads);

}  // namespace loglin
