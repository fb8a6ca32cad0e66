// The sums over the splits of one sentence's spans, for span_chart.cpp.
//
// An inside weight is kept as a mantissa and a separate exponent of 2. So nothing can underflow, as
// with logarithms, and yet the n^3 / 6 splits need no exponentials.
//
// The lanes of a vector hold spans of one width. Those past the last span have the weight 0.
#pragma once

#include "support/threads.hpp"
#include "support/vector_math.hpp"

namespace loglin {

constexpr double kLeastLog = -1000;  // stands for log 0 in a product with a probability

// A view of a sentence's tables. Each has a row for each width from 1, which is one shorter than
// the row before and ends in spare lanes.
class SpanSplits {
 public:
  enum Table {
    kLabelTop,    // a span's largest score
    kLabelScale,  // 1 / the sum of the exponentials of its scores less that
    kLabelLog,    // the logarithm of that sum
    kInside,      // the logarithm of mantissa * 2^exponent
    kMantissa,
    kExponent,
    kSplitExponent,  // the largest among a span's splits
    kSplitScale,     // 1 / the sum over them, relative to that
    kSplitLog,       // the logarithm of the whole sum
    kTables
  };

  explicit SpanSplits(Index n) : n(n), size(at(0, n + 1) + kLanes), root(n ? at(0, n) : 0) {}

  const Index n, size, root;  // the words; the cells of a table; that of the whole sentence
  double* data = nullptr;     // kTables * size

  Index at(Index start, Index width) const {
    return (width - 1) * (n + kLanes) - width * (width - 1) / 2 + start;
  }
  double* operator[](Table k) const { return data + k * size; }

  // Afterwards, write each span's kLabelTop, and to kLabelScale the plain sum.
  void clear() const {
    for (const Table k : {kLabelTop, kInside, kExponent}) std::fill_n((*this)[k], size, -kInfinity);
    for (const Table k : {kLabelScale, kMantissa}) std::fill_n((*this)[k], size, 1.0);
  }

  // Fills the other tables, and returns log Z.
  double run_inside(Worker& worker) const {
    const auto get = [&](Table k, Index cell) LOGLIN_LAMBDA { return load((*this)[k] + cell); };
    for_vectors<false>(worker, [&](Index i, Index width, Index cell) LOGLIN_LAMBDA {
      const auto put = [&](Table k, Vec v) LOGLIN_LAMBDA { store((*this)[k] + cell, v); };
      const Vec top = best_split((*this)[kExponent], i, width);
      const Vec shift = top > -kInfinity ? top : Vec{};
      Vec sum{};
      for_weights(i, width, shift, splat(1), [&](Index, Index, Vec w) LOGLIN_LAMBDA { sum += w; });
      sum = max(sum, splat(1));
      const Vec score = get(kLabelTop, cell), labels = get(kLabelScale, cell);
      const Vec whole = (score / kLn2 + kRound) - kRound;
      const Vec rest = min(max(score - whole * kLn2, splat(-1)), splat(1));
      Vec exponent = top + whole;
      put(kMantissa, split_exponent(sum * labels * exp(rest), exponent)), put(kExponent, exponent);
      put(kSplitExponent, shift), put(kSplitScale, 1.0 / sum), put(kLabelScale, 1.0 / labels);
      const Vec log_labels = log(labels), log_splits = shift * kLn2 + log(sum);
      put(kLabelLog, log_labels), put(kSplitLog, log_splits);
      put(kInside, exponent > -kInfinity ? log_splits + score + log_labels : exponent);
    });
    return n ? (*this)[kInside][root] : 0;
  }

  // Writes the score of each span's best subtree to a table of -inf.
  void run_viterbi(double* best, Worker& worker) const {
    for_vectors<false>(worker, [&](Index i, Index width, Index cell) LOGLIN_LAMBDA {
      store(best + cell, best_split(best, i, width) + load((*this)[kLabelTop] + cell));
    });
  }

  // Each split passes q * (its parent's value + extra(parent, left, right, log q)) to its children.
  template <class Extra>
  void push_down(double* values, Worker& worker, Extra&& extra) const {
    for_vectors<true>(worker, [&](Index i, Index width, Index cell) LOGLIN_LAMBDA {
      const Vec parent = load(values + cell);
      for_splits(i, width, [&](Index left, Index right, Vec log_q, Vec q) LOGLIN_LAMBDA {
        const Vec share = q * (parent + extra(cell, left, right, log_q));
        add_to(values + left, share), add_to(values + right, share);
      });
    });
  }

  // below = own + the sum over the splits of q * (below left + below right - c log q).
  void expect_subtrees(double c, const double* own, double* below, Worker& worker) const {
    for_vectors<false>(worker, [&](Index i, Index width, Index cell) LOGLIN_LAMBDA {
      Vec sum = load(own + cell);
      for_splits(i, width, [&](Index left, Index right, Vec log_q, Vec q) LOGLIN_LAMBDA {
        sum += q * (load(below + left) + load(below + right) - c * log_q);
      });
      store(below + cell, sum);
    });
  }

 private:
  static constexpr double kLn2 = 0.6931471805599453, kRound = 0x1.8p52;

  // 2^x for whole x <= 0. It is 0 below the normal numbers.
  static LOGLIN_INLINE Vec power_of_two(Vec x) {
    return (Vec)((Bits)(max(x, splat(-1023)) + (kRound + 1023)) << 52);
  }

  // Returns the mantissa of a positive normal number, and adds its exponent.
  static LOGLIN_INLINE Vec split_exponent(Vec x, Vec& exponent) {
    exponent += (Vec)((Bits)x >> 52 | 0x4330000000000000) - (0x1p52 + 1023);
    return (Vec)(((Bits)x & 0x000fffffffffffff) | 0x3ff0000000000000);
  }

  // Calls f(first start, width, cell) for each vector of spans, from the narrowest or the widest.
  template <bool kFromRoot, class F>
  LOGLIN_INLINE void for_vectors(Worker& worker, F&& f) const {
    for (Index k = 1; k <= n; ++k) {
      const Index width = kFromRoot ? n + 1 - k : k;
      for (Index i = 0; i + width <= n; i += kLanes) f(i, width, at(i, width));
      worker.tick(4 * (width + 10) * (n + 1 - width));
    }
  }

  // Calls f(left child, right child) for each split of a vector of spans.
  template <class F>
  LOGLIN_INLINE void for_children(Index i, Index width, F&& f) const {
    Index left = i, right = at(i + 1, width - 1);
    for (Index k = 1, row = n + kLanes; k < width; ++k) {
      f(left, right);
      left += row - k, right -= row - width + k;
    }
  }

  LOGLIN_INLINE Vec best_split(const double* table, Index i, Index width) const {
    Vec top = splat(width > 1 ? -kInfinity : 0);
    for_children(i, width, [&](Index left, Index right) LOGLIN_LAMBDA {
      top = max(load(table + left) + load(table + right), top);
    });
    return top;
  }

  // Calls take(left, right, the product of their inside weights and `scale`, over 2^top).
  template <class Take>
  LOGLIN_INLINE void for_weights(Index i, Index width, Vec top, Vec scale, Take&& take) const {
    const double *m = (*this)[kMantissa], *e = (*this)[kExponent];
    for_children(i, width, [&](Index left, Index right) LOGLIN_LAMBDA {
      const Vec power = power_of_two((load(e + left) + load(e + right)) - top);
      take(left, right, load(m + left) * load(m + right) * scale * power);
    });
  }

  // Calls take(left, right, log q, q).
  template <class Take>
  LOGLIN_INLINE void for_splits(Index i, Index width, Take&& take) const {
    const auto own = [&](Table k) LOGLIN_LAMBDA { return load((*this)[k] + at(i, width)); };
    const double* inside = (*this)[kInside];
    const Vec total = own(kSplitLog);
    for_weights(i, width, own(kSplitExponent), own(kSplitScale),
                [&](Index left, Index right, Vec q) LOGLIN_LAMBDA {
                  const Vec log_q = (load(inside + left) + load(inside + right)) - total;
                  take(left, right, min(max(log_q, splat(kLeastLog)), Vec{}), q);
                });
  }
};

}  // namespace loglin
