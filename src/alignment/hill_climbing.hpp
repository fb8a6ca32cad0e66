// Models 3 to 5 of Brown et al. (1993), with one class of words. With m null links among J,
//
//   p(target, links) = C(J - m, m) p0^(J - 2m) p1^m * product of n(fertility | e) and t(f | e)
//                      * the distortion, in which alone the models differ.
//
// The sum over all alignments is intractable. So this hill-climbs from a given alignment by moving
// one link or swapping two, and sums over the local optimum and its neighbours. In pairs of more
// than kMaxExactCells cells, a neighbour is pruned if its probability ratio, without the
// distortion, is at most kMinRatio.
#pragma once

#include "alignment/jumps.hpp"

namespace loglin {

class HillClimber {
 public:
  static constexpr Index kMaxExactCells = 64;
  static constexpr double kMinRatio = 1e-3;

  HillClimber(const AlignmentTask& task, Worker& worker)
      : task_(task), parameters_(task.parameters), worker_(worker), sums_(2 * kSteps) {
    std::partial_sum(parameters_ + kHeadsAt, parameters_ + kHeadsAt + kSteps - 1,
                     sums_.begin() + 1);
    std::partial_sum(parameters_ + kTailsAt, parameters_ + kTailsAt + kSteps - 1,
                     sums_.begin() + kSteps + 1);
  }

  // Starts on pair s, from links that it will change in place.
  void start(Index s, const double* cells, std::int32_t* links) {
    I_ = task_.text.source_length(s), J_ = task_.text.target_length(s);
    source_ = task_.text.source + task_.text.source_starts[s] - 1;
    table_ = task_.positions ? task_.positions[s] : -1;
    cells_ = cells, links_ = links;
    fertilities_.assign(I_ + 1, 0), next_.resize(J_), firsts_.resize(I_ + 1);
    for (Index j = 0; j < J_; ++j) ++fertilities_[links[j]];
    for (Index j = 0; 2 * fertilities_[0] > J_; ++j)  // at most half may be null
      if (!links[j]) link(j, std::max_element(&t(j, 1), &t(j, 1) + I_) - &t(j, 0));
    neighbours_.clear(), total_ = 1;
  }

  // Returns the log of the summed probability of the local optimum and its neighbours.
  double hill_climb() {
    distortion_ = distortion();
    for (int round = 0; sweep(round < 30); ++round) {
    }
    LogProduct product;
    for (Index j = 0; j < J_; ++j) product.times(std::max(t(j, links_[j]), 1e-140));
    for (Index i = 1; i <= I_; ++i)
      for (Index k = 0; k <= fertilities_[i]; ++k) product.times(k ? gain(i, k - 1) : n(i, 0));
    for (Index m = 0; m < fertilities_[0]; ++m) product.times(gain(0, m));
    return product.value() + J_ * std::log(parameters_[kSpuriousAt]) + distortion_ +
           std::log(total_);
  }

  // Writes the posteriors, which may take the place of the cells, and adds to `counts` unless null.
  void finish(double* posteriors, double* counts) {
    std::fill_n(posteriors, J_ * (I_ + 1), 0.0);
    for (Index j = 0; j < J_; ++j) posteriors[j * (I_ + 1) + links_[j]] = 1;
    double counted = 0;
    for (const Neighbour& other : neighbours_) {
      const double share = other.weight / total_;
      const auto shift = [&](Index j, Index to) {
        posteriors[j * (I_ + 1) + links_[j]] -= share, posteriors[j * (I_ + 1) + to] += share;
      };
      shift(other.j, other.i);
      if (other.swapped >= 0) shift(other.swapped, links_[other.j]);
      if (counts && (share > 1e-5 || is_small()))
        visit(other, [&] { count(share, counts), counted += share; });
    }
    if (counts) count(1 - counted, counts);
  }

 private:
  struct Neighbour {
    Index j, i, swapped;  // word j takes link i, and word `swapped`, unless -1, takes j's link
    double weight;        // relative to the local optimum
  };

  const double& t(Index j, Index i) const { return cells_[j * (I_ + 1) + i]; }
  bool is_small() const { return I_ * J_ <= kMaxExactCells; }
  Index fertility_at(Index i, Index k) const {
    return kFertilitiesAt + source_[i] * kFertilities + std::min(k, kFertilities - 1);
  }
  double n(Index i, Index k) const { return parameters_[fertility_at(i, k)]; }

  // The factor for raising the fertility of position i from k.
  double gain(Index i, Index k) const {
    if (i == 0) {
      const double p0 = parameters_[kSpuriousAt], p1 = parameters_[kSpuriousAt + 1];
      return 2 * k + 2 > J_
                 ? 0
                 : (J_ - 2.0 * k) * (J_ - 2 * k - 1) / ((J_ - k) * (k + 1)) * p1 / (p0 * p0);
    }
    const double orders = task_.model == AlignmentModel::kIbm3 ? k + 1 : 1;
    return orders * (k + 1 < kFertilities ? n(i, k + 1) / n(i, k) : kExcessFertility);
  }

  void link(Index j, Index i) { --fertilities_[links_[j]], ++fertilities_[links_[j] = i]; }
  void apply(const Neighbour& other) {
    if (other.swapped >= 0) link(other.swapped, links_[other.j]);
    link(other.j, other.i);
  }
  template <class F>
  void visit(const Neighbour& other, F&& f) {
    const Index before = links_[other.j];
    apply(other), f(), apply({other.j, before, other.swapped, 0});
  }

  // Scores each neighbour, and with `moves` goes to any that is better. Returns whether it moved.
  bool sweep(bool moves) {
    neighbours_.clear(), total_ = 1;
    bool moved = false;
    const double least = is_small() ? 0 : kMinRatio;
    gains_.resize(I_ + 1);
    for (Index i = 0; i <= I_; ++i) gains_[i] = gain(i, fertilities_[i]);
    const auto consider = [&](Neighbour other) {
      double score = 0;
      visit(other, [&] { score = distortion(); });
      other.weight *= std::exp(std::min(score - distortion_, 200.0));
      if (!moves || !(other.weight > 1 + 1e-9))
        return neighbours_.push_back(other), total_ += other.weight, false;
      const Index before = links_[other.j];
      apply(other), distortion_ = score;
      for (const Index i : {before, other.i}) gains_[i] = gain(i, fertilities_[i]);
      return moved = true;
    };
    for (Index j = 0; j < J_; ++j) {
      const auto leaving = [&] {
        return 1 / (t(j, links_[j]) * gain(links_[j], fertilities_[links_[j]] - 1));
      };
      double scale = leaving();
      for (Index i = 0; i <= I_; ++i) {
        const double ratio = scale * t(j, i) * gains_[i];
        if (ratio > least && i != links_[j] && consider({j, i, -1, ratio})) scale = leaving();
      }
      for (Index k = j + 1; k < J_; ++k) {
        const Index a = links_[j], b = links_[k];
        const double after = t(j, b) * t(k, a), before = t(j, a) * t(k, b);
        if (after > least * before && a != b) consider({j, b, k, after / before});
      }
      worker_.tick(4 * (I_ + J_));
    }
    return moved;
  }

  // Calls f(parameter, first, last) for each factor of the distortion. Where first <= last, the
  // parameter is a weight to be normalised over that range.
  template <class F>
  void for_factors(AlignmentModel model, F&& f) {
    worker_.tick(8 * (I_ + J_));
    if (model == AlignmentModel::kIbm3) {  // d(j | i, I, J)
      for (Index j = 0; j < J_ && table_ >= 0; ++j)
        if (links_[j]) f(table_ + (links_[j] - 1) * J_ + j, 1, 0);
      return;
    }
    for (Index j = J_ - 1; j >= 0; --j) next_[j] = firsts_[links_[j]], firsts_[links_[j]] = j;
    std::uint64_t taken[kLongestSentence / 64 + 1] = {};
    // Model 4 measures steps in positions, and Model 5 in the positions that are still vacant.
    const bool vacancies = model == AlignmentModel::kIbm5;
    const auto measure = [&](Index position) {
      Index count = position;
      for (Index k = 0; vacancies && 64 * k <= position; ++k)
        count -= __builtin_popcountll(position - 64 * k < 64 ? taken[k] << (63 - position % 64)
                                                             : taken[k]);
      return count;
    };
    for (Index i = 1, centre = 0, vacant = J_; i <= I_; ++i) {
      const Index size = fertilities_[i];
      Index sum = 0;
      for (Index k = 0, j = firsts_[i], from = centre; k < size; ++k, from = j + 1, j = next_[j]) {
        const Index zero = (k ? kTailsAt : kHeadsAt) + kZeroStep - measure(from);
        const Index first = k ? kTailsAt + kZeroStep + 1 : zero + 1;
        f(zero + measure(j + 1), first, vacancies ? zero + vacant - (size - 1 - k) : 0);
        taken[(j + 1) / 64] |= std::uint64_t{1} << (j + 1) % 64;
        --vacant, sum += j + 1;
      }
      if (size) centre = size == 1 ? sum : (sum + size - 1) / size;
    }
  }

  double normalizer(Index first, Index last) const {
    const Index shift = first < kTailsAt ? kHeadsAt : kTailsAt - kSteps;
    return sums_[last + 1 - shift] - sums_[first - shift];
  }

  double distortion() {
    LogProduct product;
    for_factors(task_.model, [&](Index k, Index first, Index last) {
      product.times(first <= last ? parameters_[k] / normalizer(first, last) : parameters_[k]);
    });
    const bool uniform = task_.model == AlignmentModel::kIbm3 && table_ < 0;
    return uniform ? (fertilities_[0] - J_) * std::log(J_) : product.value();
  }

  void count(double share, double* counts) {
    counts[kSpuriousAt] += share * (J_ - 2 * fertilities_[0]);
    counts[kSpuriousAt + 1] += share * fertilities_[0];
    for (Index i = 1; i <= I_; ++i) counts[fertility_at(i, fertilities_[i])] += share;
    for_factors(task_.counted, [&](Index k, Index first, Index last) {
      counts[k] += share;
      if (first <= last) count_normalizer(counts, first, last, share / normalizer(first, last));
    });
  }

  const AlignmentTask& task_;
  const double* parameters_;
  Worker& worker_;
  std::vector<double> sums_;  // of the heads' weights before each, and then the tails'
  Index I_, J_, table_;
  const std::int32_t* source_;  // by position
  const double* cells_;
  std::int32_t* links_;
  std::vector<std::int32_t> fertilities_, firsts_, next_;
  std::vector<double> gains_;
  std::vector<Neighbour> neighbours_;
  double distortion_, total_;
};

}  // namespace loglin
