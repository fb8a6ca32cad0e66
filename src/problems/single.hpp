// A corpus arranged for gradients in single precision: half the memory, and twice the lanes.
//
// A float that takes a great many terms loses their last digits. So the sums of busy attributes are
// moved to doubles every few thousand rows, and a gradient stays within about 1e-6 of its counts.
#pragma once

#include <functional>

#include "problems/grouped_design.hpp"
#include "problems/problem.hpp"

namespace loglin {

// Rows of parts are padded for floats.
class SingleCursor : public ExampleCursor<float> {
 public:
  // Gives the loss of examples [first, last), and writes their gradient over `sums`, which are 0 or
  // null. Calls relieve() every few thousand rows.
  virtual double accumulate(Index first, Index last, const float* packed, float* sums,
                            const std::function<void()>& relieve) = 0;
};

// `constraints` is a transition block with rows padded for doubles.
std::unique_ptr<SingleCursor> open_single_chains(const Problem& problem, const double* constraints,
                                                 const BasicDesign<float>& design, Worker& worker);

inline Layout single_layout(const Problem& problem) {
  const Examples& all = problem.examples;
  return {all.pairs, all.corpus, padded_for<float>(all.pairs.n_labels), problem.layout.n_own};
}

class SinglePass {
 public:
  // Whether the examples' weights and values leave floats enough range.
  static bool suits(const Problem& problem) {
    const Corpus& x = problem.examples.corpus;
    const auto moderate = [](const double* values, Index n, double least) {
      return !values || std::all_of(values, values + n, [&](double value) {
        return value == 0 || (std::fabs(value) >= least && std::fabs(value) <= 1e6);
      });
    };
    return problem.has_single && moderate(problem.examples.weights, problem.size(), 1e-6) &&
           moderate(x.values, x.offsets[x.n_rows], 0) && moderate(x.dense, x.n_rows * x.n_dense, 0);
  }

  SinglePass(const Problem& problem, const Groups* groups)
      : problem_(problem),
        layout_(single_layout(problem)),
        design(problem.examples, layout_, groups, nullptr, true) {
    const Corpus& x = problem.examples.corpus;
    const Index most = std::clamp<Index>(x.n_rows / 256, 256, UINT16_MAX - 1);
    std::vector<std::uint16_t> uses(design.size());
    design.rows().for_entries([&](Index at, Index size) {
      if (uses[at] == most) busy_.push_back({at, size}), n_busy_ += size;
      uses[at] += uses[at] <= most;
    });
    busy_.push_back({layout_.rows_start, x.n_dense * layout_.stride});
    n_busy_ += busy_.back().second;
    // A dense column may have sparse entries too, whose row would then be listed twice.
    const auto in_dense = [&](auto stretch) {
      return stretch.first >= layout_.rows_start &&
             stretch.first < layout_.rows_start + x.n_dense * layout_.stride;
    };
    busy_.erase(std::remove_if(busy_.begin(), busy_.end() - 1, in_dense), busy_.end() - 1);
  }

  // Returns the loss of examples [first, last), and writes their gradient.
  double run(Index first, Index last, const float* packed, float* sums, Worker& worker) const {
    const std::unique_ptr<SingleCursor> cursor(problem_.open_single(design.rows(), worker));
    std::vector<double> totals(n_busy_);
    const auto for_busy = [&](auto&& f) {
      double* total = totals.data();
      for (const auto& [at, size] : busy_)
        for (Index k = 0; k < size; ++k) f(*total++, sums[at + k]);
    };
    const double loss = cursor->accumulate(first, last, packed, sums, [&] {
      for_busy([](double& total, float& sum) { total += std::exchange(sum, 0.0f); });
    });
    for_busy([](double total, float& sum) { sum = static_cast<float>(total); });
    design.fold(sums);
    return loss;
  }

 private:
  const Problem& problem_;
  const Layout layout_;
  std::vector<std::pair<Index, Index>> busy_;  // stretches of a packed vector
  Index n_busy_ = 0;

 public:
  GroupedDesign<float> design;
};

}  // namespace loglin
