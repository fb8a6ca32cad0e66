// Inside-outside over a packed forest, with a vector of sub-symbols at each item:
//
//   inside(A)[a] = d(A) * sum over edges A -> B C, b and c of  w[a][b][c] inside(B)[b] inside(C)[c]
//
// where d is the item's span factor. A `Table` (refined_rules.hpp) holds w, and does the sums over
// the edges of one rule. Each vector, and each rule's weights, is divided by a power of 2 that
// brings its largest value near 1, so floats hold sentences of any length. Outside values are
// scaled so that their inner product with the inside values is the item's posterior.
#pragma once

#include <cmath>

#include "kernels/chart/packed_forest.hpp"
#include "kernels/chart/sentence.hpp"

namespace loglin {

constexpr double kLogTwo = 0.693147180559945309;

// For a whole k. It is 0 below the range of doubles, and for NaN.
LOGLIN_INLINE double power_of_two(double k) {
  const std::uint64_t bits =
      k > -1023 ? std::uint64_t(std::int64_t(std::min(k, 1023.0)) + 1023) : 0;
  const std::uint64_t shifted = bits << 52;
  double power;
  std::memcpy(&power, &shifted, sizeof power);
  return power;
}

// The k for which 2^k <= x < 2^(k + 1), or -inf for 0.
LOGLIN_INLINE double exponent_of(double x) {
  std::uint64_t bits;
  std::memcpy(&bits, &x, sizeof bits);
  return x > 0 ? static_cast<double>(static_cast<std::int64_t>(bits >> 52) - 1023) : -kInfinity;
}

// The exponential of a score, as `rest` times 2 to the whole `exponent`.
struct Scale {
  explicit Scale(double score) {
    if (score == 0) return;
    exponent = std::floor(score / kLogTwo);
    rest = score > -kInfinity ? std::exp2(score / kLogTwo - exponent) : 0;
  }
  double exponent = 0, rest = 1;
};

// An edge as a Table sees it. A missing child is the vector [1].
template <class Real>
struct Term {
  Index left, right;  // where the children's vectors begin
  Real factor;        // makes up for the scales of the children, the rule and the parent
  Real posterior;
};

template <class Table>
class ForestSums {
 public:
  using Real = typename Table::Real;

  explicit ForestSums(Worker& worker) : worker_(worker) {}

  // Returns the log weight of all trees, or with `Max` of the best. `sentence` may be null.
  template <bool Max = false>
  double run_inside(const PackedForest& forest, const Table& table, const Sentence* sentence) {
    forest_ = &forest, table_ = &table;
    // The place before the first item stands for a missing child.
    places_.resize(forest.items.size() + 1), terms_.resize(forest.edges.size());
    Place* places = places_.data() + 1;
    places[-1] = {0, 0}, size_ = kWide<Real>;
    for (Index k = 0; k <= forest.root(); ++k)
      places[k].at = size_, size_ += padded_for<Real>(table.sizes[forest.items[k].symbol]);
    Real* values = inside_.assign(size_, 0);
    values[0] = 1;
    Real* work = work_.reserve(table.work_size());
    for (Index k = 0; k <= forest.root(); ++k) {
      const PackedForest::Item& item = forest.items[k];
      const Scale leaf(item.width == 1 ? table.leaf_score(sentence, item) : 0);
      const auto exponent = [&](const PackedForest::Edge& edge) {
        const double below = places[edge.left].exponent + places[edge.right].exponent;
        return table.exponent(edge.entry) + (edge.left < 0 ? leaf.exponent : below);
      };
      double top = -kInfinity;
      for (Index e = item.first; e < item.last; ++e) top = std::max(top, exponent(forest.edges[e]));
      for (Index e = item.first; e < item.last; ++e) {
        const PackedForest::Edge& edge = forest.edges[e];
        const double factor = power_of_two(exponent(edge) - top) * (edge.left < 0 ? leaf.rest : 1);
        terms_[e] = {places[edge.left].at, places[edge.right].at, static_cast<Real>(factor), 0};
      }
      Real* out = values + places[k].at;
      for_rules(item, [&](Index entry, Term<Real>* terms, Index n) {
        table.template inside<Max>(entry, item.symbol, terms, n, values, out, work);
      });
      const double score = sentence ? sentence->span_score(item.symbol, item.start, item.width) : 0;
      places[k].exponent = top + normalize(item, score, out);
    }
    const Place root = places[forest.root()];
    return std::log(double{values[root.at]}) + root.exponent * kLogTwo;
  }

  // Finds the posteriors, where there is a tree. With `gradients`, it adds `weight` times the
  // derivatives of log Z to them, for the Table to turn into counts.
  void run_outside(Real* gradients = nullptr, Real weight = 1) {
    const Place* places = places_.data() + 1;
    Real* values = outside_.assign(size_, 0);
    values[places[forest_->root()].at] = weight / inside(forest_->root())[0];
    for (Index k = forest_->root(); k >= 0; --k) {
      const PackedForest::Item& item = forest_->items[k];
      for_rules(item, [&](Index entry, Term<Real>* terms, Index n) {
        table_->outside(entry, item.symbol, terms, n, inside_.data(), values + places[k].at, values,
                        gradients, work_.data());
      });
    }
  }

  const Real* inside(Index item) const { return inside_.data() + places_[item + 1].at; }
  const Real* outside(Index item) const { return outside_.data() + places_[item + 1].at; }
  double posterior(Index edge) const { return terms_[edge].posterior; }
  Real factor(Index edge) const { return terms_[edge].factor; }

 private:
  struct Place {
    Index at;
    double exponent;
  };

  // Calls f(entry, terms, n) for each run of an item's edges that share a rule.
  template <class F>
  void for_rules(const PackedForest::Item& item, F&& f) {
    for (Index first = item.first, last = first; first < item.last; first = last) {
      const Index entry = forest_->edges[first].entry;
      while (last < item.last && forest_->edges[last].entry == entry) ++last;
      f(entry, &terms_[first], last - first);
    }
    worker_.tick((item.last - item.first) * (table_->work_size() + 100));
  }

  // Applies the span score, and scales the vector and its terms. Returns the exponent taken out.
  double normalize(const PackedForest::Item& item, double score, Real* values) {
    const Index size = padded_for<Real>(table_->sizes[item.symbol]);
    Wide<Real> most = load(values);
    for (Index a = kWide<Real>; a < size; a += kWide<Real>) most = max(most, load(values + a));
    const double exponent = exponent_of(max_lanes(most));
    if (exponent == -kInfinity) return exponent;
    const Scale span(score);
    const auto scale = static_cast<Real>(span.rest * power_of_two(-exponent));
    for (Index a = 0; a < size; a += kWide<Real>) store(values + a, load(values + a) * scale);
    for (Index e = item.first; e < item.last; ++e) terms_[e].factor *= scale;
    return exponent + span.exponent;
  }

  Worker& worker_;
  const PackedForest* forest_ = nullptr;
  const Table* table_ = nullptr;
  std::vector<Place> places_;
  std::vector<Term<Real>> terms_;
  Index size_ = 0;
  Buffer<Real> inside_, outside_, work_;
};

}  // namespace loglin
