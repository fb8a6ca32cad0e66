#include "kernels/chart/dense_chart.hpp"

namespace loglin {
namespace {

constexpr Index kBatchWords = 120, kMaxLength = 200;
constexpr double kMinZ = 1e-250, kMaxWeight = 1e30;
// A block of this many spans and pairs fits in the L2 cache together with its rules.
constexpr Index kSpansAtOnce = 30, kPairsAtOnce = 1024;

// out[i] += (row i of the matrix) . v
void add_dots(const double* __restrict matrix, Index n, Index stride, const double* __restrict v,
              double* __restrict out) {
  with_stride(stride, [&](auto width) LOGLIN_LAMBDA {
    Index i = 0;
    for (; i + 4 <= n; i += 4) {
      Vec sums[4];
      LOGLIN_UNROLL
      for (int k = 0; k < 4; ++k) sums[k] = load(matrix + (i + k) * width) * load(v);
      for (Index j = kLanes; j < width; j += kLanes) {
        LOGLIN_UNROLL
        for (int k = 0; k < 4; ++k) sums[k] += load(matrix + (i + k) * width + j) * load(v + j);
      }
      double totals[4];
      plus_lanes_of_four<SumProduct>(sums, totals);
      for (int k = 0; k < 4; ++k) out[i + k] += totals[k];
    }
    for (; i < n; ++i) out[i] += inner<SumProduct>(matrix + i * width, v, width);
  });
}

}  // namespace

std::vector<Index> DenseChart::run(const Sentences& all, const NodeScores& given, Index first,
                                   Index last, const ChartOutputs& out, double* counts) {
  std::vector<Index> left_out;
  if (counts) derivatives_.assign(g_.size, 0.0);
  while (first < last) {
    const FlushSubnormals flushing;
    batch_.clear();
    for (n_words_ = 0; first < last && n_words_ < kBatchWords; ++first) {
      const Index n = all.starts[first + 1] - all.starts[first];
      const double weight = counts && out.weights[first] != 0 ? std::abs(out.weights[first]) : 1;
      if (n < 2 || n > kMaxLength || !(weight < kMaxWeight && weight > 1 / kMaxWeight)) {
        left_out.push_back(first);
        continue;
      }
      BatchItem& item = batch_.emplace_back();
      item.number = first, item.first_word = n_words_, n_words_ += n;
      item.sentence.read(g_.grammar.given, all, first);
    }
    if (batch_.empty()) break;
    begin_batch();
    for (const BatchItem& item : batch_) {
      const Crossings crosses(given, item.number, item.sentence.n);
      const double z = run_inside(item, crosses);
      const bool accurate = z > kMinZ;
      if (accurate) out.log_z[item.number] = std::log(z) + item.log_scale;
      if (!accurate) left_out.push_back(item.number);
      if (counts) run_outside(item, crosses, accurate ? out.weights[item.number] / z : 0, counts);
    }
    if (counts) end_batch(counts);
  }
  if (counts) g_.add_counts(derivatives_.data(), counts);
  return left_out;
}

// Scales the words' weights, and applies the rules that have a tag to them.
void DenseChart::begin_batch() {
  const Index tags = padded(g_.n_tags);
  tags_.assign(2 * tags_size(), 0.0);
  for (BatchItem& item : batch_) {
    const Sentence& sentence = item.sentence;
    item.leaves.assign(padded(sentence.leaves.size()), 0.0), item.log_scale = 0;
    for (Index t = 0; t < sentence.n; ++t) {
      const Index first = sentence.leaf_starts[t], last = sentence.leaf_starts[t + 1];
      double scale = -kInfinity;
      for (Index k = first; k < last; ++k)
        scale = std::max(scale, sentence.leaves[k].score - g_.log_room[sentence.leaves[k].symbol]);
      for (Index k = first; k < last; ++k) item.leaves[k] = sentence.leaves[k].score - scale;
      item.log_scale += scale;
    }
    exponentiate(item.leaves.data(), item.leaves.size(), item.leaves.data());
    for (std::size_t k = 0; k < sentence.leaves.size(); ++k) {
      const Leaf& leaf = sentence.leaves[k];
      if (g_.grammar.is_tag[leaf.symbol])
        tags_[(item.first_word + leaf.position) * tags + g_.places[leaf.symbol]] = item.leaves[k];
    }
  }
  tag_pairs_.assign(n_words_ * g_.stride, 0.0);
  if (!tags) return;
  hooks_.reserve(n_words_ * hook_step());
  for (const bool last : {false, true}) {
    for (Index child = 0; child < g_.n_phrases; ++child) {
      multiply_small<false>(
          {tags_.data(), tags, 1}, {g_.up(g_.tensors[g_.kTagFirst + last], child), g_.stride},
          {hook(0, last) + child * g_.stride, hook_step()}, n_words_, g_.n_tags, g_.stride,
          g_.up(g_.tensors[g_.kTagFirst + last], child) + g_.n_tags * g_.stride);
      worker_.tick(n_words_ * g_.n_tags * g_.stride);
    }
  }
  forward(tag_spans(), tag_pairs_.data());
}

// Backpropagates through `begin_batch`, down to the counts of the lexical rules.
void DenseChart::end_batch(double* counts) {
  const Index tags = padded(g_.n_tags);
  if (!tags) return;
  double* tag_gradients = &tags_[tags_size()];
  backward(tag_spans(), tag_pairs_.data());
  for (const bool last : {false, true}) {
    const RuleTensor& rules = g_.tensors[g_.kTagFirst + last];
    for (Index child = 0; child < g_.n_phrases; ++child) {
      const double* outside = hook(0, last) + child * g_.stride;
      multiply_small<true>({outside, hook_step(), 1}, {g_.down(rules, child), tags},
                           {tag_gradients, tags}, n_words_, g_.n_phrases, tags,
                           &derivatives_[g_.cell(rules, child)]);
      multiply_small<true>({tags_.data(), 1, tags}, {outside, hook_step()},
                           {&derivatives_[g_.cell(rules, child)], g_.stride}, g_.n_tags, n_words_,
                           g_.stride, g_.down(rules, child) + g_.n_phrases * tags);
      worker_.tick(2 * n_words_ * g_.n_tags * g_.stride);
    }
  }
  for (const BatchItem& item : batch_) {
    for (std::size_t k = 0; k < item.sentence.leaves.size(); ++k) {
      const Leaf& leaf = item.sentence.leaves[k];
      if (!g_.grammar.is_tag[leaf.symbol]) continue;
      const Index at = (item.first_word + leaf.position) * tags + g_.places[leaf.symbol];
      counts[g_.grammar.given.n_rules + leaf.pair] += item.leaves[k] * tag_gradients[at];
    }
  }
}

// Returns the scaled Z.
double DenseChart::run_inside(const BatchItem& item, const Crossings& crosses) {
  const Index n = item.sentence.n, word = item.first_word, stride = g_.stride;
  rows_ = n | 1, chart_size_ = (n + 1) * rows_ * stride;
  chart_.reserve(2 * chart_size_);
  for (Index width = 1; width <= n; ++width)
    std::fill_n(inside(0, width), (n - width + 1) * stride, 0.0);
  for (std::size_t k = 0; g_.min_width == 1 && k < item.sentence.leaves.size(); ++k) {
    const Leaf& leaf = item.sentence.leaves[k];
    if (!g_.grammar.is_tag[leaf.symbol])
      inside(leaf.position, 1)[g_.places[leaf.symbol]] = item.leaves[k];
  }
  std::copy_n(&tag_pairs_[word * stride], (n - 1) * stride, inside(0, 2));
  for (Index width = 2; width <= n; ++width) {
    for (Index i = 0; g_.n_tags && width > g_.min_width && i + width <= n; ++i) {
      for (const bool last : {false, true})
        multiply_small<true>({inside(i + !last, width - 1), 0, 1},
                             {hook(word + i + last * (width - 1), last), stride},
                             {inside(i, width), 0}, 1, g_.n_phrases, stride);
    }
    if (width >= 2 * g_.min_width) forward(phrase_spans(n, width), inside(0, width));
    zero_crossing(crosses, n, width, inside(0, width));
  }
  return inside(0, n)[0];
}

// Leaves the derivatives in the hooks and the spans of two tags for `end_batch`.
void DenseChart::run_outside(const BatchItem& item, const Crossings& crosses, double derivative,
                             double* counts) {
  const Index n = item.sentence.n, word = item.first_word, stride = g_.stride;
  for (Index width = 1; width <= n; ++width)
    std::fill_n(outside(0, width), (n - width + 1) * stride, 0.0);
  outside(0, n)[0] = derivative;
  for (Index width = n; width >= 2; --width) {
    zero_crossing(crosses, n, width, outside(0, width));
    if (width >= 2 * g_.min_width) backward(phrase_spans(n, width), outside(0, width));
    for (Index i = 0; g_.n_tags && width > g_.min_width && i + width <= n; ++i) {
      for (const bool last : {false, true})
        add_dots(hook(word + i + last * (width - 1), last), g_.n_phrases, stride, outside(i, width),
                 outside(i + !last, width - 1));
    }
  }
  const Index least = g_.min_width, wider = rows_ * stride;
  for (Index t = 0; g_.n_tags && t < n; ++t) {
    multiply_small<false>({inside(t + 1, least), 1, wider}, {outside(t, least + 1), wider},
                          {hook(word + t, false), stride}, g_.n_phrases, n - t - least, stride);
    multiply_small<false>({inside(t - least, least), 1, wider - stride},
                          {outside(t - least, least + 1), wider - stride},
                          {hook(word + t, true), stride}, g_.n_phrases, t + 1 - least, stride);
  }
  std::copy_n(outside(0, 2), (n - 1) * stride, &tag_pairs_[word * stride]);
  std::fill_n(&tag_pairs_[(word + n - 1) * stride], stride,
              0.0);  // it reaches into the next sentence
  for (std::size_t k = 0; g_.min_width == 1 && k < item.sentence.leaves.size(); ++k) {
    const Leaf& leaf = item.sentence.leaves[k];
    if (!g_.grammar.is_tag[leaf.symbol])
      counts[g_.grammar.given.n_rules + leaf.pair] +=
          item.leaves[k] * outside(leaf.position, 1)[g_.places[leaf.symbol]];
  }
}

void DenseChart::zero_crossing(const Crossings& crosses, Index n, Index width,
                               double* spans) const {
  for (Index i = 0; i + width <= n; ++i)
    if (crosses(i, width)) std::fill_n(spans + i * g_.stride, g_.stride, 0.0);
}

DenseChart::SpanGroup DenseChart::phrase_spans(Index n, Index width) {
  const Index least = g_.min_width, wider = rows_ * g_.stride;
  return {g_.tensors[g_.kPhrases],
          n - width + 1,
          g_.stride,
          inside(0, least),
          inside(least, width - least),
          width - 2 * least + 1,
          wider,
          g_.stride - wider,
          chart_size_};
}

DenseChart::SpanGroup DenseChart::tag_spans() {
  const Index tags = padded(g_.n_tags);
  return {g_.tensors[g_.kTags], n_words_ - 1, tags, &tags_[0], &tags_[tags], 1, 0, 0, tags_size()};
}

// Fills `pairs_` for some spans and some left children at a time, and calls
// use(first span, spans, first left child, left children, step from span to span).
template <class Use>
void DenseChart::for_pairs(const SpanGroup& spans, Use&& use) {
  const Index n_lefts = spans.rules.n_panels, most = std::max<Index>(kPairsAtOnce / spans.step, 4);
  const Index step = std::min(most, n_lefts) * spans.step + kLanes;
  pairs_.reserve(kSpansAtOnce * step);
  for (Index left = 0; left < n_lefts; left += most) {
    for (Index first = 0; first < spans.n; first += kSpansAtOnce) {
      const Index n = std::min(kSpansAtOnce, spans.n - first),
                  lefts = std::min(most, n_lefts - left);
      for (Index i = 0; i < n; ++i) {
        const Index at = (first + i) * spans.step;
        multiply_small<false>({spans.left + at + left, 1, spans.left_step},
                              {spans.right + at, spans.right_step}, {&pairs_[i * step], spans.step},
                              lefts, spans.n_splits, spans.step);
      }
      use(first, n, left, lefts, step);
      worker_.tick(2 * n * step * (g_.stride + spans.n_splits));
    }
  }
}

void DenseChart::forward(const SpanGroup& spans, double* parents) {
  for_pairs(spans, [&](Index first, Index n, Index left, Index lefts, Index step) {
    for (Index k = 0; k < lefts; ++k)
      multiply_small<true>(
          {&pairs_[k * spans.step], step, 1}, {g_.up(spans.rules, left + k), g_.stride},
          {parents + first * g_.stride, g_.stride}, n, spans.rules.n_inner, g_.stride,
          g_.up(spans.rules, left + k) + spans.rules.n_inner * g_.stride);
  });
}

// The pairs are recomputed, since storing them would cost more in memory traffic.
void DenseChart::backward(const SpanGroup& spans, const double* outside) {
  for_pairs(spans, [&](Index first, Index n, Index left, Index lefts, Index step) {
    const double* parents = outside + first * g_.stride;
    for (Index k = 0; k < lefts; ++k) {
      double* pairs = &pairs_[k * spans.step];
      multiply_small<true>({pairs, 1, step}, {parents, g_.stride},
                           {&derivatives_[g_.cell(spans.rules, left + k)], g_.stride},
                           spans.rules.n_inner, n, g_.stride, g_.down(spans.rules, left + k));
      multiply_small<false>(
          {parents, g_.stride, 1}, {g_.down(spans.rules, left + k), spans.step}, {pairs, step}, n,
          g_.n_phrases, spans.step,
          &derivatives_[g_.cell(spans.rules, left + k)] + spans.rules.n_inner * g_.stride);
    }
    for (Index i = 0; i < n; ++i) {
      double *a = spans.left + (first + i) * spans.step + left,
             *b = spans.right + (first + i) * spans.step;
      multiply_small<true>({a, spans.left_step, 1}, {&pairs_[i * step], spans.step},
                           {b + spans.gradient_offset, spans.right_step}, spans.n_splits, lefts,
                           spans.step);
      for (Index s = 0; s < spans.n_splits; ++s, a += spans.left_step, b += spans.right_step)
        add_dots(&pairs_[i * step], lefts, spans.step, b, a + spans.gradient_offset);
    }
  });
}

}  // namespace loglin
