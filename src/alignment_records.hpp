// The plain records of word alignment; records.hpp says what holds for all records.
//
// Each target word comes from one word of the source, or from the null word. Word 0 is the null
// word. A sentence's positions count from 1, with 0 for null, so a link is a number from 0 to I.
#pragma once

#include "records.hpp"

namespace loglin {

constexpr Index kLongestSentence = 1000;

// Each pair has words on both sides, or on neither.
struct Bitext {
  Index size, n_source_words, n_target_words;
  const Index *source_starts, *target_starts;
  const std::int32_t *source, *target;

  Index source_length(Index s) const { return source_starts[s + 1] - source_starts[s]; }
  Index target_length(Index s) const { return target_starts[s + 1] - target_starts[s]; }
  Index n_cells(Index s) const { return (source_length(s) + 1) * target_length(s); }
};

// t(target word | source word), in a row for each target word.
struct Translations {
  const Index* offsets;
  const std::int32_t* sources;  // sorted within a row
  const double* probabilities;
  const double* floors;  // for each source word, the probability of a pair that is not listed
};

enum class AlignmentModel { kIbm1, kDiagonal, kIbm2, kHmm, kIbm3, kIbm4, kIbm5, kGibbs };

// The layout of the flat vector of distortion and fertility parameters, and of their counts.
//
// A distortion table has a weight for each distance, with 0 at kZeroStep. Some models normalise the
// weights over the distances that are possible. The M-step then divides each distance's count by
// sum(count / normaliser) over the decisions in which it was possible. The next kSteps counts hold
// the first differences of those sums.
constexpr Index kZeroStep = kLongestSentence + 1, kSteps = 2 * kZeroStep + 2;
constexpr Index kJumpsAt = 0;              // the HMM's, from one source position to the next
constexpr Index kHeadsAt = 2 * kSteps;     // Models 4 and 5: a source word's first target word
constexpr Index kTailsAt = 4 * kSteps;     // and its later ones
constexpr Index kSpuriousAt = 6 * kSteps;  // p0 and p1
constexpr Index kFertilitiesAt = kSpuriousAt + 2, kFertilities = 8;  // for each source word
constexpr double kExcessFertility = 0.01;  // the factor for each link over the largest fertility

struct AlignmentTask {
  Bitext text;
  Translations t;
  AlignmentModel model;
  AlignmentModel counted;  // whose parameters are counted: this model's, or the next one's
  double null_probability, tension;
  const double* parameters;
  Index n_parameters;
  // For Models 2 and 3, where each pair's table of positions lies in `parameters`, or -1. It is
  // J x (I + 1) for Model 2, and I x J for Model 3.
  const Index* positions;
  std::uint64_t seed;
};

// A null pointer means that the output is not wanted.
struct AlignmentOutputs {
  double *translation_counts, *parameter_counts;  // both or neither
  std::int32_t* links;                            // for each target word
  double* posteriors;                             // J x (I + 1) for each pair, end to end
};

}  // namespace loglin
