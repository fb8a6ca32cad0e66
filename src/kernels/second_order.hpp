// The second-order chain, over a list of candidate labels at each position.
//
// A path's score sums the scores of its labels, of its pairs and of its triples of adjacent labels.
// A state is the pair of candidates (i, j) that ends at a position, so with the factors F =
// exp(score)
//
//   a[t][i][j] = F[t][j] F[t][i][j] sum_h a[t-1][h][i] F[t][h][i][j].
//
// That takes k^3 steps a position for k candidates. A matrix over pairs of labels would take k^4.
// The factors are scaled, and a chain whose sums might underflow is done in logarithms.
//
// Read from right to left, the states are a Markov chain: h given (i, j). All that follows the
// forward pass walks that chain, so it holds for scaled and log-space passes alike.
#pragma once

#include "records.hpp"
#include "support/random.hpp"

namespace loglin {

// Says where the labels, pairs and triples of one sequence lie in a vector of scores or of counts.
// The labels come first. Before the first position and after the last stands the boundary, a label
// of its own, so a sequence of T positions has T + 1 steps.
class Trellis {
 public:
  struct Step {
    Index n_h, n_i, n_j;  // the candidates two positions back, one back, and here
    const std::int32_t *labels_h, *labels_i, *labels_j;
    Index nodes, pairs, triples;          // where its tables [j], [i][j] and [h][i][j] begin
    Index states;                         // where its states begin, among those of all steps
    bool repeats_pairs, repeats_triples;  // whether the table is that of the step before
  };

  explicit Trellis(Index n_labels);

  // Takes `length` rows of candidates from `first` on. Where every label is a candidate, the inner
  // steps share one table of triples, and unless `pairs_vary` one of pairs.
  void lay_out(Candidates candidates, Index first, Index length, bool pairs_vary);

  Index length() const { return static_cast<Index>(steps.size()) - 1; }

  // Rules out the candidates that some labels rule out. Those count their rows from `first`.
  void restrict(LabelSets labels, Index first, double* scores) const;

  // Finds the place of each label among its position's candidates, which must hold it.
  void find(const std::int32_t* labels, std::int32_t* path) const;

  // Calls f(cell) for each label, pair and triple of a path of such places.
  template <class F>
  void for_path(const std::int32_t* path, F&& f) const {
    for (Index t = 0, h = 0, i = 0; t <= length(); ++t) {
      const Step& step = steps[t];
      const Index j = t < length() ? path[t] : 0;
      f(step.nodes + j), f(step.pairs + i * step.n_j + j);
      f(step.triples + (h * step.n_i + i) * step.n_j + j);
      h = i, i = j;
    }
  }

  double score_of(const std::int32_t* path, const double* scores) const;

  const Index n_labels;  // the boundary's number
  std::vector<Step> steps;
  Index n_nodes = 0, size = 0;  // the labels' cells, and all. Both are padded for either precision
  Index n_states = 0, work = 0;

 private:
  std::vector<std::int32_t> all_;  // every label, and then the boundary
};

// One thread's workspace. It works on the trellis as that is laid out at the time. A path is the
// place of each label among the candidates.
class SecondOrderLattice {
 public:
  SecondOrderLattice(const Trellis& trellis, Worker& worker) : trellis_(trellis), worker_(worker) {}

  // Writes the best path and returns its score. Ties go to the first candidates.
  double best(const double* scores, std::int32_t* path);

  // Appends up to k paths, best first.
  void top(const double* scores, Index k, std::vector<std::int32_t>& paths);

  // Returns log Z. Unless that is -inf, the methods below then describe this chain.
  double forward(const double* scores);

  // Adds `weight` times the expected counts.
  void add_counts(double weight, double* counts);

  // Adds `scale` times the rate at which those counts change as the scores move along `direction`.
  void add_change(const double* direction, double scale, double* out);

  void sample(Random& random, std::int32_t* path);
  double entropy();

  // As Posterior::spans. `labels` are those of the path, and not their places.
  void spans(const std::int32_t* labels, const std::int32_t* types, const double* continues,
             double* out);

 private:
  using Step = Trellis::Step;

  bool exponentiate();
  double forward_scaled();
  template <bool Sums>
  double forward_in_logs();

  // Returns P(h | i, j) at a step, as a table [h][i][j].
  const double* predecessors(Index t);

  // Fills `p_` with the probabilities of the last step's states, and zeros for the others.
  void start_walk();

  const double* before(const double* states, Index t, const double* start) const {
    return t ? states + trellis_.steps[t - 1].states : start;
  }

  const Trellis& trellis_;
  Worker& worker_;
  const double* scores_ = nullptr;
  bool in_logs_ = false;
  Buffer<double> factors_;         // like the scores
  Buffer<double> alpha_, sums_;    // by state: a, and the sum over h that it was made from
  Buffer<double> p_;               // by state: its probability
  Buffer<double> past_, carried_;  // by state: what a walk carries beside those
  Buffer<double> given_;           // one table of triples
};

}  // namespace loglin
