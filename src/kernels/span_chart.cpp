// Inside-outside without a grammar. With s the scores of a span's labels,
//
//   inside(i, j) = log sum_l exp s(i, j, l) + log sum_k exp(inside(i, k) + inside(k, j)).
//
// The terms of the two sums, once normalised, are p(label | span) and q(split | span), which define
// the same distribution from the top down. All else is linear in those. A tree's entropy is the
// expectation of D = -sum log p - sum log q, and the gradient of the expectation of any such sum
// over nodes is its covariance with the nodes' indicators (Li and Eisner, 2009).
//
// The n^2 L / 2 labels are exponentiated once, in the precision of the scores. span_splits.hpp has
// the sums over splits.
#include "kernels/span_chart.hpp"

#include "kernels/span_splits.hpp"
#include "support/random.hpp"

namespace loglin {
namespace {

constexpr double kLargestScore = 1e100, kNaN = std::numeric_limits<double>::quiet_NaN();

struct Sentence : SpanSplits {
  Sentence(std::vector<Index> words, Index first_row)
      : SpanSplits(words.size()), words(std::move(words)), first_row(first_row) {}

  // A span's place among the real ones of the batch.
  Index row(Index start, Index width) const {
    return first_row + start * n - start * (start - 1) / 2 + width - 1;
  }

  std::vector<Index> words;  // the positions of the real ones
  Index first_row;
};

template <class Real>
class Charts final : public SpanCharts {
  using Lanes = Wide<Real>;
  static constexpr Index kStep = kWide<Real>;

 public:
  Charts(const SpanScores& given, Threads threads)
      : side_(given.n_words + 1),
        n_labels_(given.n_labels),
        stride_(padded_for<Real>(n_labels_)),
        costs_(1),
        log_z_(given.n_sentences) {
    Index n_rows = 0, n_cells = 0;
    for (Index b = 0; b < given.n_sentences; ++b) {
      std::vector<Index> words;
      for (Index t = 0; t < given.n_words; ++t)
        if (given.mask[b * given.n_words + t]) words.push_back(t);
      const Sentence& s = sentences_.emplace_back(std::move(words), n_rows);
      n_rows += s.n * (s.n + 1) / 2, n_cells += s.kTables * s.size;
      costs_.push_back(costs_.back() + 1 + s.n * s.n * (s.n + stride_));
    }
    for (Index k = 0; k < kStep; ++k) is_label_[k] = -(stride_ - kStep + k < n_labels_);
    rows_.reserve(n_rows * stride_), exps_.reserve(n_rows * stride_);
    double* cells = tables_.reserve(n_cells);
    for (Sentence& s : sentences_) s.data = cells, cells += s.kTables * s.size;
    for_sentences(threads, [&](Index b, Buffer<double>&, Worker& worker) {
      const bool is_valid = read(b, static_cast<const Real*>(given.scores), worker);
      log_z_[b] = is_valid ? sentences_[b].run_inside(worker) : kNaN;
    });
  }

  void log_partition(double* out) const override { std::copy(log_z_.begin(), log_z_.end(), out); }

  void entropy(double* out, Threads threads) const override {
    for_sentences(threads, [&](Index b, Buffer<double>& work, Worker& worker) {
      const Sentence& s = sentences_[b];
      double *own = work.assign(2 * s.size, 0.0), *below = own + s.size;
      expect_labels(b, 1, nullptr, nullptr, own);
      s.expect_subtrees(1, own, below, worker);
      out[b] = below[s.root];
    });
  }

  void gradient(const double* weights, const double* entropy_weights, const void* direction,
                void* out, Threads threads) const override {
    for_sentences(threads, [&](Index b, Buffer<double>& work, Worker& worker) {
      const Sentence& s = sentences_[b];
      // Here, so that the rows are still in the cache when they are written.
      const Index size = side_ * side_ * n_labels_;
      std::fill_n(static_cast<Real*>(out) + b * size, size, Real{});
      if (log_z_[b] == -kInfinity) return;
      const double c = entropy_weights ? entropy_weights[b] : 0;
      const Real* along = static_cast<const Real*>(direction);
      const bool is_plain = c == 0 && !along;
      double* p = work.assign((is_plain ? 1 : 4) * s.size, 0.0);
      p[s.root] = 1;
      s.push_down(p, worker, [](Index, Index, Index, Vec) { return Vec{}; });
      if (is_plain) return write(b, weights[b], p, static_cast<Real*>(out));
      double *own = p + s.size, *below = own + s.size, *change = below + s.size;
      expect_labels(b, c, along, p, own);
      s.expect_subtrees(c, own, below, worker);
      s.push_down(change, worker, [&](Index span, Index left, Index right, Vec log_q) {
        const Vec mean = load(below + span) - load(own + span);
        return load(p + span) * (load(below + left) + load(below + right) - c * log_q - mean);
      });
      write(b, weights[b], p, c, along, own, change, static_cast<Real*>(out));
    });
  }

  void trees(Index n, bool best, std::uint64_t seed, Index* labels,
             Threads threads) const override {
    for_sentences(threads, [&](Index b, Buffer<double>& work, Worker& worker) {
      const Sentence& s = sentences_[b];
      double* inside = best ? work.assign(s.size, -kInfinity) : s[s.kInside];
      if (best) s.run_viterbi(inside, worker);
      std::vector<double> terms(std::max(s.n, n_labels_));
      Random random(seed, b);
      const auto pick = [&](Index count) -> Index {
        const auto top = std::max_element(terms.begin(), terms.begin() + count);
        if (best) return top - terms.begin();
        const double shift = *top;
        for (Index k = 0; k < count; ++k) terms[k] = std::exp(terms[k] - shift);
        return random.choose(terms.data(), count);
      };
      for (Index draw = 0; draw < n; ++draw) {
        descend(s, [&](Index i, Index width) {
          std::copy_n(row(s, i, width), n_labels_, terms.begin());
          labels[draw * n_spans() + place(b, i, width)] = pick(n_labels_);
          for (Index k = 1; k < width; ++k)
            terms[k - 1] = inside[s.at(i, k)] + inside[s.at(i + k, width - k)];
          worker.tick(20 * (width + n_labels_));
          return width > 1 ? 1 + pick(width - 1) : 0;
        });
      }
    });
  }

  void log_probability(Index n, const Index* labels, double* out, Index* cells,
                       Threads threads) const override {
    for_sentences(threads, [&](Index b, Buffer<double>&, Worker& worker) {
      for (Index draw = 0; draw < n; ++draw, worker.tick(side_ * side_)) {
        const Index k = draw * sentences_.size() + b;
        out[k] = score_tree(b, labels + draw * n_spans(), cells + k * 2 * (side_ - 1));
      }
    });
  }

 private:
  template <class Job>
  void for_sentences(Threads threads, const Job& job) const {
    parallel(threads.for_work(costs_.back()), [&](Worker& worker) {
      const FlushSubnormals flushing;
      Buffer<double> work;
      for (auto [b, last] = worker.share(costs_.data(), sentences_.size()); b < last; ++b)
        job(b, work, worker);
    });
  }

  // Calls split(start, width) for each node from the root down. It returns the width of the left
  // child, or 0 for none.
  template <class Split>
  static void descend(const Sentence& s, Split&& split) {
    std::vector<std::pair<Index, Index>> open(s.n > 0, {0, s.n});
    while (!open.empty()) {
      const auto [i, width] = open.back();
      open.pop_back();
      if (const Index k = split(i, width)) open.insert(open.end(), {{i + k, width - k}, {i, k}});
    }
  }

  Index n_spans() const { return sentences_.size() * side_ * side_; }
  Index place(Index b, Index start, Index width) const {
    const std::vector<Index>& words = sentences_[b].words;
    return (b * side_ + words[start]) * side_ + words[start + width - 1] + 1;
  }
  const Real* row(const Sentence& s, Index i, Index width) const {
    return &rows_[s.row(i, width) * stride_];
  }

  // A vector of a row of the caller's. A real span is followed by the side_ spans with the last
  // start, so a vector may run past its row unless those are very few numbers.
  LOGLIN_INLINE Lanes load_labels(const Real* from, Index l, Real fill) const {
    if (l + kStep <= n_labels_) return load(from + l);
    Lanes v{};
    if (side_ * n_labels_ >= kStep)
      v = load(from + l);
    else
      for (Index k = 0; l + k < n_labels_; ++k) v[k] = from[l + k];
    return is_label_ ? v : fill - Lanes{};
  }

  // It may write zeros to the next rows, so rows must be written in order.
  LOGLIN_INLINE void store_labels(Real* to, Index l, Lanes v) const {
    if (l + kStep <= n_labels_) return store(to + l, v);
    if (side_ * n_labels_ >= kStep) return store(to + l, is_label_ ? v : Lanes{});
    for (Index k = 0; l + k < n_labels_; ++k) to[l + k] = v[k];
  }

  // Fills the rows and the two tables of the labels. Returns whether all scores are valid.
  bool read(Index b, const Real* scores, Worker& worker) {
    const Sentence& s = sentences_[b];
    constexpr Real kLargest = std::min<double>(kLargestScore, std::numeric_limits<Real>::max());
    constexpr Real kNothing = -kInfinity;
    const Index stride = stride_;
    double *tops = s[s.kLabelTop], *sums = s[s.kLabelScale];
    s.clear();
    WideMask<Real> is_bad{};
    for (Index i = 0; i < s.n; ++i) {
      const Index first = s.row(i, 1) * stride, n_spans = s.n - i;
      Real *x = &rows_[first], *e = &exps_[first];
      for (Index k = 0; k < n_spans; ++k) {
        const Real* given = scores + place(b, i, k + 1) * n_labels_;
        Lanes most = kNothing - Lanes{};
        for (Index l = 0; l < stride; l += kStep) {
          prefetch(given + side_ * n_labels_ + l);  // the span with the next start
          const Lanes v = load_labels(given, l, kNothing);
          most = max(v, most), is_bad |= ~(v <= kLargest), store(x + k * stride + l, v);
        }
        worker.tick(10 * stride);
        tops[s.at(i, k + 1)] = max_lanes(most);
      }
      for (Index k = 0; k < n_spans; ++k) {
        const Real top = tops[s.at(i, k + 1)], shift = top > kNothing ? top : 0;
        for (Index l = k * stride; l < (k + 1) * stride; l += kStep)
          store(x + l, load(x + l) - shift);
      }
      for_exps(
          n_spans * stride, [&](Index l) LOGLIN_LAMBDA { return load(x + l); },
          [&](Index l, Lanes v) LOGLIN_LAMBDA { store(e + l, v); });
      for (Index k = 0; k < n_spans; ++k) {
        Lanes sum{};
        for (Index l = k * stride; l < (k + 1) * stride; l += kStep) sum += load(e + l);
        sums[s.at(i, k + 1)] = std::max<Real>(sum_lanes(sum), 1);
      }
    }
    return !any(is_bad);
  }

  // Calls take(l, p, direction - c log p) for each vector of a span's labels.
  template <class Take>
  LOGLIN_INLINE void for_labels(Index b, Index i, Index width, Real c, const Real* direction,
                                const double* marginals, Take&& take) const {
    const Sentence& s = sentences_[b];
    const Index at = s.at(i, width), first = s.row(i, width) * stride_;
    const Real log_sum = s[s.kLabelLog][at], scale = s[s.kLabelScale][at];
    const Real* along = direction ? direction + place(b, i, width) * n_labels_ : nullptr;
    const Real marginal = direction ? marginals[at] * s[s.kLabelScale][at] : 0;
    for (Index l = 0; l < stride_; l += kStep) {
      const Lanes e = load(&exps_[first + l]);
      Lanes d{};
      if (along) d = e * marginal > 0 ? load_labels(along, l, 0) : d;
      if (c != 0) d -= c * max(load(&rows_[first + l]) - log_sum, Real{kLeastLog} - Lanes{});
      take(l, e * scale, d);
    }
  }

  template <class F>
  static LOGLIN_INLINE void for_spans(const Sentence& s, F&& f) {
    for (Index i = 0; i < s.n; ++i)
      for (Index width = 1; i + width <= s.n; ++width) f(i, width, s.at(i, width));
  }

  // own = sum over a span's labels of p * (direction - c log p).
  void expect_labels(Index b, double c, const Real* direction, const double* marginals,
                     double* own) const {
    for_spans(sentences_[b], [&](Index i, Index width, Index at) LOGLIN_LAMBDA {
      Lanes sum{};
      for_labels(b, i, width, c, direction, marginals,
                 [&](Index, Lanes p, Lanes d) LOGLIN_LAMBDA { sum += p * d; });
      own[at] = sum_lanes(sum);
    });
  }

  // gradient = p * marginal * weight.
  void write(Index b, double weight, const double* marginals, Real* out) const {
    const Sentence& s = sentences_[b];
    const Real* e = &exps_[s.first_row * stride_];
    for_spans(s, [&](Index i, Index width, Index at) LOGLIN_LAMBDA {
      const Real factor = weight * marginals[at] * s[s.kLabelScale][at];
      Real* to = out + place(b, i, width) * n_labels_;
      for (Index l = 0; l < stride_; l += kStep, e += kStep) store_labels(to, l, load(e) * factor);
    });
  }

  // gradient = p * (change + marginal * (weight + direction - c log p - own)).
  void write(Index b, double weight, const double* marginals, double c, const Real* direction,
             const double* own, const double* change, Real* out) const {
    for_spans(sentences_[b], [&](Index i, Index width, Index at) LOGLIN_LAMBDA {
      const Real marginal = marginals[at], mean = own[at];
      const Real common = weight * marginals[at] + change[at];
      Real* to = out + place(b, i, width) * n_labels_;
      for_labels(b, i, width, c, direction, marginals,
                 [&](Index l, Lanes p, Lanes d)
                     LOGLIN_LAMBDA { store_labels(to, l, p * (common + marginal * (d - mean))); });
    });
  }

  double score_tree(Index b, const Index* labels, Index* cells) const {
    const Sentence& s = sentences_[b];
    const auto has = [&](Index i, Index width) { return labels[place(b, i, width)] >= 0; };
    Index n_given = 0, n_found = 0;
    for_spans(s, [&](Index i, Index width, Index) { n_given += has(i, width); });
    if (s.n == 0) return 0;
    if (n_given != 2 * s.n - 1 || !has(0, s.n)) return kNaN;
    double score = 0;
    descend(s, [&](Index i, Index width) {
      const Index label = labels[place(b, i, width)];
      score += s[s.kLabelTop][s.at(i, width)] + row(s, i, width)[label];
      cells[n_found++] = place(b, i, width) * n_labels_ + label;
      Index k = width - 1;
      while (k > 0 && !(has(i, k) && has(i + k, width - k))) --k;
      return k;
    });
    if (n_found != n_given) return kNaN;
    return score > -kInfinity && log_z_[b] > -kInfinity ? std::min(score - log_z_[b], 0.0)
                                                        : -kInfinity;
  }

  const Index side_, n_labels_, stride_;
  WideMask<Real> is_label_{};  // the lanes of a row's last vector
  std::vector<Sentence> sentences_;
  std::vector<Index> costs_;  // a running total over the sentences
  std::vector<double> log_z_;
  Buffer<Real> rows_;      // real span x stride: the scores, less the span's largest
  Buffer<Real> exps_;      // their exponentials
  Buffer<double> tables_;  // for each sentence, kTables tables
};

}  // namespace

SpanCharts* new_span_charts(const SpanScores& scores, Threads threads) {
  if (scores.is_single) return new Charts<float>(scores, threads);
  return new Charts<double>(scores, threads);
}

}  // namespace loglin
