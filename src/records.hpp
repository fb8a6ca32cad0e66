// The plain records that cross from the bindings to a CPU variant. They own nothing, and the
// bindings have checked every size and index in them.
#pragma once

#include <vector>

#include "support/threads.hpp"

namespace loglin {

// Rows of attribute values: compressed sparse rows beside a dense block.
struct Corpus {
  Index n_rows;
  const Index* offsets;     // n_rows + 1
  const std::int32_t* ids;  // attribute numbers
  const double* values;     // null when all are 1
  Index n_dense;
  const std::int32_t* dense_ids;  // the attribute of each dense column, all different
  const double* dense;            // n_rows x n_dense
};

// Which (attribute, label) pairs have a weight. Flat weight vectors list them in this order.
struct FeatureIndex {
  Index n_attributes, n_labels;
  const Index* offsets;        // n_attributes + 1; null when every pair has one
  const std::int32_t* labels;  // rising within an attribute

  Index first(Index attribute) const { return offsets ? offsets[attribute] : attribute * n_labels; }
  Index count(Index attribute) const { return first(attribute + 1) - first(attribute); }
  Index label(Index weight) const { return offsets ? labels[weight] : weight % n_labels; }
  Index size() const { return first(n_attributes); }
};

// What is known of each row's label.
struct LabelSets {
  static constexpr std::int32_t kAny = -1;
  const std::int32_t* codes;  // a label, kAny, or -2 - k for set k; null when nothing is known
  const double* sets;         // one row of n_labels for each set: 0 for members, else -inf

  bool admits(Index row, Index n_labels, Index label) const {
    const Index code = codes[row];
    return code >= 0 ? label == code : code == kAny || sets[(-2 - code) * n_labels + label] == 0;
  }

  // Rules out the other labels in a row of scores.
  template <class Real>
  void restrict(Index row, Index n_labels, Real* scores) const {
    const Index code = codes[row];
    if (code == kAny) return;
    for (Index j = 0; j < n_labels; ++j)
      if (code >= 0 ? j != code : sets[(-2 - code) * n_labels + j] != 0) scores[j] = -kInfinity;
  }
};

// Flat weights as a model holds them.
struct StoredWeights {
  const void* codes;  // doubles or floats, or unsigned integers of 1 or 2 bytes that pick a level
  int width;          // of a code, in bytes
  const double* levels;
  bool is_shared;  // with other processes, so that they are not to be copied
};

// Weights arranged for prediction.
class Scorer {
 public:
  virtual ~Scorer() = default;
  // Writes the scores of n rows, each padded to whole vectors.
  virtual void score(const Corpus& corpus, Index first, Index n, double* out) const = 0;
  // Writes the scores of n labels in one row.
  virtual void score_labels(const Corpus& corpus, Index row, const std::int32_t* labels, Index n,
                            double* out, Buffer<double>& scratch) const = 0;
  // Writes all of them, n_labels to a row.
  virtual void score_all(const Corpus& corpus, double* out, Threads threads) const = 0;
};

enum class Normalization { kGlobal, kLocal, kNone };

enum class Precision { kDouble, kSingle };

template <class Real>
constexpr Precision precision_of = sizeof(Real) == 4 ? Precision::kSingle : Precision::kDouble;

// A row of scores for each position: the sum of given scores and of a scorer's. Either may be null.
struct ScoreSource {
  const double* scores;
  const Scorer* scorer;
  Corpus corpus;

  bool is_given() const { return scores || scorer; }
};

// A batch of chains over L labels.
struct LinearChains {
  Index n_sequences, n_labels;
  const Index* starts;  // n_sequences + 1
  ScoreSource labels;   // rows of L
  ScoreSource edges;    // optional rows of L * L, which add to the step into their position
  Normalization normalization;
  LabelSets allowed;
};

// What to compute for each chain; null means not wanted. `log_z` is always written, except that
// with only `best` wanted it receives the best path's score. An impossible chain has marginals of
// 0, and its other outputs mean nothing.
struct ChainOutputs {
  double* log_z;
  double* entropy;
  double* marginals;          // a row of L for each position
  double* edge_marginals;     // a row of L * L for each position, if the chains have `edges`
  double* transition_counts;  // shaped like the transitions, summed over the chains
  double* trigram_counts;     // of a second-order chain; needs `transition_counts`
  std::int32_t* best;         // one label for each position
  LabelSets given;
  double* given_log_z;             // log of the summed weight of the paths that agree with `given`
  const std::int32_t* span_types;  // for each label, or -1 for one outside all spans
  const double* span_continues;    // n_labels x n_labels: 1 where a span goes on, else 0
  double* span_probabilities;  // needs `best`; written at the first position of each of its spans
  Index n_samples;
  std::uint64_t seed;
  std::int32_t* samples;  // chain after chain, n_samples x length
  Index k;
  std::vector<std::int32_t>* top_paths;  // for each chain, up to k x length
  std::vector<double>* top_scores;       // for each chain, their log probabilities
};

// The labels that each row may take, in rising order. Null offsets stand for all of them.
struct Candidates {
  const Index* offsets;  // n_rows + 1
  const std::int32_t* labels;
  const double* scores;  // the pruner's, which the chain's own add to
};

struct CandidateLists {
  std::vector<Index> offsets{0};
  std::vector<std::int32_t> labels;
  std::vector<double> scores;
};

// A classifier of single positions, which chooses their candidates: see kernels/candidates.hpp.
struct Pruner {
  const Scorer* scorer;  // null if nothing is pruned
  const double* intercepts;
  double beam;  // how far a candidate may score below the best label
  Index most;   // candidates
  bool has_constraints;
};

// Which weights a second-order chain has beyond its transitions: see problems/label_contexts.hpp.
// An index of trigrams over n symbols, of which the boundary is the last, has the row h * n + i.
struct LabelContexts {
  FeatureIndex trigrams;
  FeatureIndex parts;  // a row for each label; null offsets if labels have no parts
  FeatureIndex part_trigrams;
  const std::int32_t* first_parts;  // the symbol there of each label, and of the boundary
};

struct SecondOrderModel {
  LabelContexts contexts;
  const double* weights[4];  // by ContextBlock. The transitions hold the constraints too
  Pruner pruner;
  double temperature;  // divides the scores of paths, after any pruning
};

// One feature block of a training problem: see problems/feature_blocks.hpp.
struct BlockData {
  FeatureIndex index;
  Corpus corpus;  // all null and 0 if the block is shared by all examples
  bool is_penalized;
  FeatureIndex label_columns;  // null offsets, unless labels share: see problems/label_parts.hpp
  bool is_read_by_row;         // rather than by whole examples

  Index n_labels() const {
    return label_columns.offsets ? label_columns.n_attributes : index.n_labels;
  }
  bool is_shared() const { return !corpus.offsets; }
};

// Training examples. Example i holds rows starts[i] to starts[i + 1], or row i if that is null.
struct Examples {
  std::vector<BlockData> blocks;  // the first scores each row's labels
  Index size;
  const Index* starts;
  const double* weights;       // one for each example
  const double* fixed_scores;  // added to the first block's scores; may be null
  LabelSets gold;

  Index n_rows() const { return blocks[0].corpus.n_rows; }
  Index n_labels() const { return blocks[0].n_labels(); }
};

// The second block is the shared transitions. An optional third has a column for each pair of
// labels.
struct ChainData {
  Examples examples;
  const double* constraints;  // a transition block of fixed scores
  Normalization normalization;
};

// The blocks of those chains are followed by the shared ones that `contexts` describes.
struct SecondOrderData {
  ChainData chains;
  LabelContexts contexts;
  Candidates candidates;
};

// A choice among a row's labels, or, with `starts` and one label, among an example's rows. One
// label without `starts` is a choice between that label (code 0) and one that scores 0 (code 1).
// An optional second block is the intercepts.
struct ChoiceData {
  Examples examples;
  const double* targets;       // in place of `gold`: a distribution for each example
  const std::uint8_t* any_of;  // examples whose target only marks acceptable choices; may be null
};

// What to sum over the examples: expected times the features' expected counts, plus observed times
// their observed counts, of the values themselves, their magnitudes or their squares.
struct Terms {
  enum Values { kSigned, kAbsolute, kSquared };
  double expected, observed;
  Values values;
};

struct Penalty {
  double l1, l2;
};

}  // namespace loglin
