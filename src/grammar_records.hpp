// The plain records of grammars and charts; records.hpp says what holds for all records.
#pragma once

#include "records.hpp"

namespace loglin {

// The types of spans; kernels/chart/span_features.hpp tells them apart.
constexpr Index kLengthTypes = 10, kEdgeTypes = 25, kInnerTypes = 12;
constexpr Index kSpanTypes = kLengthTypes + kEdgeTypes + kInnerTypes;

// The kinds of words. The first five are the shapes of an edge, where later ones count as kMark.
enum WordKind { kLower, kCapital, kDigit, kComma, kMark, kOpening, kClosing, kQuote, kWordKinds };

// Where a TreeCRF finds the scores of a node. Each word has a row of n_tags + 2 n_phrases scores:
// for its tag, for the phrases that it begins, and for those that it ends.
struct NodeColumns {
  Index n_tags, n_phrases;
  const std::int32_t* tags;     // for each symbol, a column or -1; null without features
  const std::int32_t* phrases;  // the same
  const double* type_scores;    // kSpanTypes x n_phrases
};

// A weighted grammar whose rules have one child or two. Symbol 0 is the start.
struct Rules {
  Index n_symbols, n_rules, n_labels;
  const std::int32_t* rules;   // parent, left child, and right child or -1
  const double* scores;        // one for each rule
  FeatureIndex lexicon;        // which symbols yield each word
  const double* word_scores;   // one for each of those pairs
  const std::int32_t* labels;  // each symbol's label in trees; -1 for an intermediate symbol
  NodeColumns columns;
};

// A tree for each sentence, or no nodes where the grammar has none.
struct Derivations {
  const Index* starts;        // of each sentence's nodes
  const std::int32_t* nodes;  // symbol, rule or -1 above a word, start, end
};

struct Sentences {
  Index size;
  const Index* starts;        // size + 1
  const std::int32_t* words;  // a row of the lexicon, or -1
  const std::int32_t* kinds;  // for a TreeCRF: a WordKind for each word
};

// What scores the nodes besides the grammar; each part may be null.
struct NodeScores {
  const Scorer* scorer;  // computes the rows that NodeColumns describes
  Corpus corpus;
  const double* spans;           // for a lone sentence: start x end x label, (n + 1)^2 n_labels
  const Index* bracket_starts;   // for each sentence, where its brackets begin
  const std::int32_t* brackets;  // start and end of spans that no labelled node may cross
};

// Trees one after another. A node is a label, a start and an end; parents come before children.
struct Forest {
  std::vector<std::int32_t> nodes;
  std::vector<Index> ends;  // of each tree in `nodes`
  std::vector<double> scores;
};

enum class Decoding { kBest, kSample, kBrackets };

// What to compute for each sentence; null means not wanted. One with no parse writes only `log_z`,
// `inside`, `outside` and `prefixes`.
struct ChartOutputs {
  double* log_z;
  double* entropy;
  const double* weights;     // of the sentences, for `counts`
  double* counts;            // of the rules and then the lexicon's pairs, summed over the sentences
  double* marginals;         // shaped like NodeScores::spans
  double *inside, *outside;  // logarithms, for a lone sentence: start x end x symbol
  const double* log_masses;  // for each symbol, the log of the weight of all its trees
  double* prefixes;          // for each word, the log weight of the sentences that begin so
  Derivations given;
  double* given_scores;
  Forest* forests;
  Decoding decoding;
  Index n_trees;
  std::uint64_t seed;
};

// See refinement_records.hpp.
struct Refinement;
struct LatentRules;
struct GivenTrees;
struct GivenTreeOutputs;
class PrunedParser;

class Parser {
 public:
  virtual ~Parser() = default;
  // The peak memory of one thread for a sentence of n words.
  virtual double chart_bytes(Index n) const = 0;
  virtual bool has_cycles() const = 0;  // of unary rules
  virtual void run(const Sentences& sentences, const NodeScores& scores, const ChartOutputs& out,
                   Threads threads) const = 0;
  // Draws n trees of at most `longest` words, taking the scores as log probabilities.
  virtual void generate(Index n, Index longest, std::uint64_t seed, Forest& trees,
                        std::vector<std::int32_t>& words, std::vector<Index>& word_ends,
                        Threads threads) const = 0;
  // The caller owns the result, and keeps this parser and the refinement's arrays alive.
  virtual PrunedParser* refined(const Refinement& refinement) const = 0;
  virtual void sum_trees(const LatentRules& latent, const GivenTrees& trees,
                         const GivenTreeOutputs& out, Threads threads) const = 0;
};

// The second block is shared. Its weights, in flat order, are one for each rule and then the scores
// of the span types.
struct TreeData {
  Examples examples;
  Rules rules;  // its scores are fixed ones
  Sentences sentences;
  Derivations gold;
};

}  // namespace loglin
