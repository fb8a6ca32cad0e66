// The weights of a refined grammar, arranged for ForestSums. For the n edges of one rule, `inside`
// adds to the parent's vector, and `outside` adds to the children's and sets the posteriors.
#pragma once

#include "kernels/chart/forest_sums.hpp"
#include "refinement_records.hpp"

namespace loglin {

// A dense block for each rule. The edges are summed first, so a block is read once for all splits:
//
//   pairs[b][c] = sum over edges of  left[b] right[c],      parent[a] += w[a] . pairs
//
// That costs |B| |C| for each edge, and |A| |B| |C| for each rule. An only child is taken as C.
template <class Number>
class LatentTable {
 public:
  using Real = Number;

  // Only the entries that are `used` are arranged; null means all.
  LatentTable(const Rules& rules, const LatentRules& given, const std::uint8_t* used = nullptr)
      : sizes(given.sizes), rules_(rules), blocks_(rules.n_rules + rules.lexicon.size()) {
    for (Index entry = 0; entry < n_entries(); ++entry) {
      if (used && !used[entry]) continue;
      Block& block = blocks_[entry];
      const Index height = sizes[parent(entry)];
      block.at = size_, block.n_left = block.n_right = 1;
      if (entry >= rules.n_rules) {
        size_ += padded_for<Real>(height);
        continue;
      }
      const std::int32_t* rule = rules.rules + 3 * entry;
      block.is_unary = rule[2] < 0;
      block.n_left = block.is_unary ? 1 : sizes[rule[1]];
      block.n_right = sizes[rule[block.is_unary ? 1 : 2]];
      size_ += height * block.length(), longest_ = std::max(longest_, block.length());
    }
    weights_.assign(size_, 0);
    for (Index entry = 0; entry < n_entries(); ++entry) {
      double most = 0;
      for_cells(given, entry, [&](Index, Index k) { most = std::max(most, given.weights[k]); });
      const double scale = power_of_two(-(blocks_[entry].exponent = exponent_of(most)));
      for_cells(given, entry, [&](Index at, Index k) { weights_[at] = given.weights[k] * scale; });
    }
  }

  Index size() const { return size_; }
  Index work_size() const { return longest_; }
  double exponent(Index entry) const { return blocks_[entry].exponent; }
  double leaf_score(const Sentence*, const PackedForest::Item&) const { return 0; }

  Index parent(Index entry) const {
    const Index pair = entry - rules_.n_rules;
    return pair < 0 ? rules_.rules[3 * entry] : rules_.lexicon.label(pair);
  }

  template <bool>
  void inside(Index entry, Index symbol, const Term<Real>* terms, Index n, const Real* values,
              Real* out, Real* pairs) const {
    const Block& block = blocks_[entry];
    const Real* w = weights_.data() + block.at;
    const Index height = sizes[symbol], length = block.length();
    if (entry >= rules_.n_rules) {
      for (Index a = 0; a < height; a += kStep) add_to(out + a, terms->factor * load(w + a));
      return;
    }
    sum_pairs(block, terms, n, values, pairs);
    for (Index a = 0; a < height; a += 4) {
      with_constant<4>(height - a, [&](auto rows) LOGLIN_LAMBDA {
        constexpr int kRows = rows;
        Vector sums[kRows] = {};
        for (Index k = 0; k < length; k += kStep) {
          LOGLIN_UNROLL
          for (int i = 0; i < kRows; ++i)
            sums[i] += load(w + (a + i) * length + k) * load(pairs + k);
        }
        LOGLIN_UNROLL
        for (int i = 0; i < kRows; ++i) out[a + i] += sum_lanes(sums[i]);
      });
    }
  }

  void outside(Index entry, Index symbol, Term<Real>* terms, Index n, const Real* values,
               const Real* above, Real* outsides, Real* gradients, Real* pairs) const {
    const Block& block = blocks_[entry];
    const Real* w = weights_.data() + block.at;
    const Index height = sizes[symbol], length = block.length(), width = block.width();
    if (entry >= rules_.n_rules) {
      Vector sum{};
      for (Index a = 0; a < height; a += kStep) {
        sum += load(above + a) * load(w + a);
        if (gradients) add_to(gradients + block.at + a, terms->factor * load(above + a));
      }
      terms->posterior = terms->factor * sum_lanes(sum);
      return;
    }
    if (gradients) sum_pairs(block, terms, n, values, pairs);
    // gradients[a] += above[a] pairs,  and then  pairs = sum over a of  above[a] w[a]
    for_tiles<6, Real>(length, [&](auto count, Index at) LOGLIN_LAMBDA {
      constexpr int kCount = count;
      Vector sums[kCount] = {};
      if (gradients) {
        Vector below[kCount];
        LOGLIN_UNROLL
        for (int j = 0; j < kCount; ++j) below[j] = load(pairs + at + j * kStep);
        for (Index a = 0; a < height; ++a) {
          Real *row = gradients + block.at + a * length + at, share = above[a];
          LOGLIN_UNROLL
          for (int j = 0; j < kCount; ++j) add_to(row + j * kStep, share * below[j]);
        }
      }
      for (Index a = 0; a < height; ++a) {
        LOGLIN_UNROLL
        for (int j = 0; j < kCount; ++j)
          sums[j] += above[a] * load(w + a * length + at + j * kStep);
      }
      LOGLIN_UNROLL
      for (int j = 0; j < kCount; ++j) store(pairs + at + j * kStep, sums[j]);
    });
    const Index n_left = block.n_left;
    for (Term<Real>* term = terms; term < terms + n; ++term) {
      const auto [left, right] = block.children(*term);
      const Real factor = term->factor, *lefts = values + left, *rights = values + right;
      Real *to_lefts = outsides + left, *to_rights = outsides + right;
      Vector total{};
      for_tiles<kTile, Real>(width, [&](auto count, Index at) LOGLIN_LAMBDA {
        constexpr int kCount = count;
        Vector below[kCount], sums[kCount] = {};
        LOGLIN_UNROLL
        for (int j = 0; j < kCount; ++j) below[j] = factor * load(rights + at + j * kStep);
        for (Index b = 0; b < n_left; ++b) {
          Vector across{};
          LOGLIN_UNROLL
          for (int j = 0; j < kCount; ++j) {
            const Vector pair = load(pairs + b * width + at + j * kStep);
            sums[j] += lefts[b] * pair, across += pair * below[j];
          }
          to_lefts[b] += sum_lanes(across);
        }
        LOGLIN_UNROLL
        for (int j = 0; j < kCount; ++j)
          add_to(to_rights + at + j * kStep, factor * sums[j]), total += sums[j] * below[j];
      });
      term->posterior = sum_lanes(total);
    }
  }

  // Adds the expected counts, times `scale`, in the layout of the given weights.
  void add_counts(const LatentRules& given, const Real* gradients, double scale,
                  double* counts) const {
    for (Index entry = 0; entry < n_entries(); ++entry)
      for_cells(given, entry,
                [&](Index at, Index k) { counts[k] += scale * gradients[at] * weights_[at]; });
  }

  const std::int32_t* const sizes;

 private:
  using Vector = Wide<Real>;
  static constexpr Index kStep = kWide<Real>;
  static constexpr int kTile = 2;  // of a child's vectors; most children need no more

  // A rule's is |A| x |B| x |C| padded, and a word's is |A| padded.
  struct Block {
    Index at = 0;
    double exponent = 0;
    std::int32_t n_left = 0, n_right = 0;
    bool is_unary = false;

    Index width() const { return padded_for<Real>(n_right); }
    Index length() const { return n_left * width(); }
    std::pair<Index, Index> children(const Term<Real>& term) const {
      return {is_unary ? term.right : term.left, is_unary ? term.left : term.right};
    }
  };

  Index n_entries() const { return blocks_.size(); }

  // Calls f(index here, index in the given weights) for each weight of an entry.
  template <class F>
  void for_cells(const LatentRules& given, Index entry, F&& f) const {
    const Block block = blocks_[entry];
    if (!block.n_left) return;
    const Index symbol = parent(entry), width = entry < rules_.n_rules ? block.width() : 1;
    for (Index a = 0, at = block.at; a < sizes[symbol]; ++a) {
      Index from = given.starts[entry] + a * given.strides[symbol];
      for (Index b = 0; b < block.n_left; ++b, at += width, from += block.n_right)
        for (Index c = 0; c < block.n_right; ++c) f(at + c, from + c);
    }
  }

  static LOGLIN_INLINE void sum_pairs(const Block& block, const Term<Real>* terms, Index n,
                                      const Real* values, Real* pairs) {
    const Index width = block.width(), n_left = block.n_left;
    for (Index e = 0; e < n; ++e) {
      const auto [left, right] = block.children(terms[e]);
      const Real factor = terms[e].factor, *lefts = values + left, *rights = values + right;
      for_tiles<kTile, Real>(width, [&](auto count, Index at) LOGLIN_LAMBDA {
        constexpr int kCount = count;
        Vector below[kCount];
        LOGLIN_UNROLL
        for (int j = 0; j < kCount; ++j) below[j] = factor * load(rights + at + j * kStep);
        for (Index b = 0; b < n_left; ++b) {
          Real *to = pairs + b * width + at, share = lefts[b];
          LOGLIN_UNROLL
          for (int j = 0; j < kCount; ++j)
            store(to + j * kStep, (e ? load(to + j * kStep) : Vector{}) + share * below[j]);
        }
      });
    }
  }

  const Rules& rules_;
  std::vector<Block> blocks_;
  Buffer<Real> weights_;
  Index size_ = 0, longest_ = 0;
};

// A list of annotated rules for each coarse one. Words keep the scores that the sentence has.
class AnnotatedTable {
 public:
  using Real = double;

  struct Annotated {
    std::int32_t parent, left, right;
    double weight;
  };

  AnnotatedTable(const Rules& rules, const AnnotatedRules& given)
      : sizes(given.sizes), n_rules_(rules.n_rules), starts_(given.starts) {
    for (Index r = 0; r < n_rules_; ++r) {
      double most = -kInfinity;
      for (Index k = starts_[r]; k < starts_[r + 1]; ++k) most = std::max(most, given.scores[k]);
      const Scale scale(most);
      exponents_.push_back(scale.exponent);
      for (Index k = starts_[r]; k < starts_[r + 1]; ++k) {
        const double weight = scale.rest ? scale.rest * std::exp(given.scores[k] - most) : 0;
        rules_.push_back(
            {given.rules[3 * k], given.rules[3 * k + 1], given.rules[3 * k + 2], weight});
      }
    }
  }

  Index work_size() const { return 0; }
  double exponent(Index entry) const { return entry < n_rules_ ? exponents_[entry] : 0; }
  double leaf_score(const Sentence* sentence, const PackedForest::Item& item) const {
    return sentence->leaf_score(item.symbol, item.start);
  }

  // Calls f(annotated rule) for an entry. A word has one, whose children are both missing.
  template <class F>
  LOGLIN_INLINE void for_rules(Index entry, F&& f) const {
    if (entry >= n_rules_) return f(Annotated{0, 0, 0, 1.0});
    for (Index k = starts_[entry]; k < starts_[entry + 1]; ++k) f(rules_[k]);
  }

  template <bool Max>
  void inside(Index entry, Index, const Term<Real>* terms, Index n, const Real* values, Real* out,
              Real*) const {
    const auto plus = [](double a, double b) { return Max ? std::max(a, b) : a + b; };
    for_rules(entry, [&](const Annotated& rule) LOGLIN_LAMBDA {
      double sum = 0;
      for (const Term<Real>* term = terms; term < terms + n; ++term)
        sum = plus(
            sum, term->factor * values[term->left + rule.left] * values[term->right + rule.right]);
      out[rule.parent] = plus(out[rule.parent], rule.weight * sum);
    });
  }

  void outside(Index entry, Index, Term<Real>* terms, Index n, const Real* values,
               const Real* above, Real* outsides, Real*, Real*) const {
    for_rules(entry, [&](const Annotated& rule) LOGLIN_LAMBDA {
      const double share = above[rule.parent] * rule.weight;
      for (Term<Real>* term = terms; share && term < terms + n; ++term) {
        const Index left = term->left + rule.left, right = term->right + rule.right;
        const double to_left = share * term->factor * values[right];
        outsides[left] += to_left, outsides[right] += share * term->factor * values[left];
        term->posterior += to_left * values[left];
      }
    });
  }

  const std::int32_t* const sizes;

 private:
  const Index n_rules_;
  const Index* const starts_;
  std::vector<Annotated> rules_;
  std::vector<double> exponents_;
};

}  // namespace loglin
