// Aligns one pair under the model of gibbs_sampler.hpp, with its parameters held fixed. It runs
// Gibbs sweeps from given links, and averages their conditional distributions.
#pragma once

#include "alignment/gibbs_sampler.hpp"
#include "support/vector_math.hpp"

namespace loglin {

class GibbsDecoder {
 public:
  static constexpr int kSweeps = 18;

  GibbsDecoder(const AlignmentTask& task, Worker& worker) : task_(task), worker_(worker) {}

  // Replaces the cells with posteriors, and the links with the likeliest of each word.
  void run(Index s, double* cells, std::int32_t* links) {
    const Index I = task_.text.source_length(s), J = task_.text.target_length(s);
    const std::int32_t* source = task_.text.source + task_.text.source_starts[s];
    const double* jumps = task_.parameters + kJumpsAt + kZeroStep;
    double *p = buffer_.assign((J + 3) * (I + 1), 0.0), *gains = p + I + 1, *ones = gains + I + 1;
    double* sums = ones + I + 1;
    std::fill_n(ones, I + 1, 1.0);
    fertilities_.assign(I + 1, 0), due_.assign(J, 0);
    const auto change = [&](Index i, Index by) {
      const Index k = fertilities_[i] += by;
      if (!i) return;
      const double* n = task_.parameters + kFertilitiesAt + source[i - 1] * kFertilities;
      gains[i] = k + 1 < kFertilities ? n[k + 1] / n[k] : kExcessFertility;
    };
    for (Index i = 1; i <= I; ++i) change(i, 0);
    for (Index j = 0; j < J; ++j) change(links[j], 1);
    Random random(task_.seed);  // the same for every pair, so that a batch's order does not matter
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
      for (Index j = 0; j < J; ++j) {
        if (sweep < due_[j]) continue;
        const auto [before, after] = neighbours(links, j, I, J);
        const double* t = cells + j * (I + 1);
        change(links[j], -1);
        p[0] = task_.null_probability * t[0] * jumps[after - before];
        for (Index i = 1; i <= I; ++i)
          p[i] = t[i] * gains[i] * jumps[i - before] * jumps[after - i];
        const double total = std::max(dot(p, ones, I + 1), 1e-300);
        // A nearly certain link skips some sweeps, and this visit is weighted to make up for them.
        due_[j] = std::min(sweep + (p[links[j]] > 0.98 * total ? 6 : 1), kSweeps);
        add_scaled((due_[j] - sweep) / (kSweeps * total), p, I + 1, sums + j * (I + 1));
        double left = random.uniform() * total - p[links[j]];  // most links stay
        for (Index i = 0, kept = links[j]; left >= 0 && i <= I; ++i)
          if (i != kept) left -= p[links[j] = i];
        change(links[j], 1);
      }
      worker_.tick(4 * I * J);
    }
    std::copy_n(sums, J * (I + 1), cells);
    for (Index j = 0; j < J; ++j, sums += I + 1)
      links[j] = std::max_element(sums, sums + I + 1) - sums;
  }

 private:
  const AlignmentTask& task_;
  Worker& worker_;
  Buffer<double> buffer_;
  std::vector<Index> fertilities_;
  std::vector<int> due_;  // each word's next sweep
};

}  // namespace loglin
