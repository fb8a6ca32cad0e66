#include "kernels/chart/dense_chart.hpp"

namespace loglin {
namespace {

constexpr Index kBatchWords = 120, kLongest = 200;
constexpr double kLeastZ = 1e-250, kMostWeight = 1e30;
// So many spans, and so many pairs of each, fit in the second-level cache beside their rules.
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
      if (n < 2 || n > kLongest || !(weight < kMostWeight && weight > 1 / kMostWeight)) {
        left_out.push_back(first);
        continue;
      }
      Member& member = batch_.emplace_back();
      member.number = first, member.first_word = n_words_, n_words_ += n;
      member.sentence.read(g_.grammar.given, all, first);
    }
    if (batch_.empty()) break;
    begin_batch();
    for (const Member& member : batch_) {
      const Crossings crosses(given, member.number, member.sentence.n);
      const double z = run_inside(member, crosses);
      const bool trusted = z > kLeastZ;
      if (trusted) out.log_z[member.number] = std::log(z) + member.log_scale;
      if (!trusted) left_out.push_back(member.number);
      if (counts)
        run_outside(member, crosses, trusted ? out.weights[member.number] / z : 0, counts);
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
  for (Member& member : batch_) {
    const Sentence& sentence = member.sentence;
    member.leaves.assign(padded(sentence.leaves.size()), 0.0), member.log_scale = 0;
    for (Index t = 0; t < sentence.n; ++t) {
      const Index first = sentence.leaf_starts[t], last = sentence.leaf_starts[t + 1];
      double scale = -kInfinity;
      for (Index k = first; k < last; ++k)
        scale = std::max(scale, sentence.leaves[k].score - g_.log_room[sentence.leaves[k].symbol]);
      for (Index k = first; k < last; ++k) member.leaves[k] = sentence.leaves[k].score - scale;
      member.log_scale += scale;
    }
    exponentiate(member.leaves.data(), member.leaves.size(), member.leaves.data());
    for (std::size_t k = 0; k < sentence.leaves.size(); ++k) {
      const Leaf& leaf = sentence.leaves[k];
      if (g_.grammar.is_tag[leaf.symbol])
        tags_[(member.first_word + leaf.position) * tags + g_.places[leaf.symbol]] =
            member.leaves[k];
    }
  }
  twos_.assign(n_words_ * g_.stride, 0.0);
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
  join(tag_joins(), twos_.data());
}

// The same in reverse, down to the counts of the words.
void DenseChart::end_batch(double* counts) {
  const Index tags = padded(g_.n_tags);
  if (!tags) return;
  double* above_tags = &tags_[tags_size()];
  part(tag_joins(), twos_.data());
  for (const bool last : {false, true}) {
    const RuleTensor& rules = g_.tensors[g_.kTagFirst + last];
    for (Index child = 0; child < g_.n_phrases; ++child) {
      const double* above = hook(0, last) + child * g_.stride;
      multiply_small<true>({above, hook_step(), 1}, {g_.down(rules, child), tags},
                           {above_tags, tags}, n_words_, g_.n_phrases, tags,
                           &derivatives_[g_.cell(rules, child)]);
      multiply_small<true>({tags_.data(), 1, tags}, {above, hook_step()},
                           {&derivatives_[g_.cell(rules, child)], g_.stride}, g_.n_tags, n_words_,
                           g_.stride, g_.down(rules, child) + g_.n_phrases * tags);
      worker_.tick(2 * n_words_ * g_.n_tags * g_.stride);
    }
  }
  for (const Member& member : batch_) {
    for (std::size_t k = 0; k < member.sentence.leaves.size(); ++k) {
      const Leaf& leaf = member.sentence.leaves[k];
      if (!g_.grammar.is_tag[leaf.symbol]) continue;
      const Index at = (member.first_word + leaf.position) * tags + g_.places[leaf.symbol];
      counts[g_.grammar.given.n_rules + leaf.pair] += member.leaves[k] * above_tags[at];
    }
  }
}

// Returns the scaled Z.
double DenseChart::run_inside(const Member& member, const Crossings& crosses) {
  const Index n = member.sentence.n, word = member.first_word, stride = g_.stride;
  rows_ = n | 1, chart_size_ = (n + 1) * rows_ * stride;
  chart_.reserve(2 * chart_size_);
  for (Index width = 1; width <= n; ++width)
    std::fill_n(inside(0, width), (n - width + 1) * stride, 0.0);
  for (std::size_t k = 0; g_.narrowest == 1 && k < member.sentence.leaves.size(); ++k) {
    const Leaf& leaf = member.sentence.leaves[k];
    if (!g_.grammar.is_tag[leaf.symbol])
      inside(leaf.position, 1)[g_.places[leaf.symbol]] = member.leaves[k];
  }
  std::copy_n(&twos_[word * stride], (n - 1) * stride, inside(0, 2));
  for (Index width = 2; width <= n; ++width) {
    for (Index i = 0; g_.n_tags && width > g_.narrowest && i + width <= n; ++i) {
      for (const bool last : {false, true})
        multiply_small<true>({inside(i + !last, width - 1), 0, 1},
                             {hook(word + i + last * (width - 1), last), stride},
                             {inside(i, width), 0}, 1, g_.n_phrases, stride);
    }
    if (width >= 2 * g_.narrowest) join(phrase_joins(n, width), inside(0, width));
    clear(crosses, n, width, inside(0, width));
  }
  return inside(0, n)[0];
}

// Leaves the derivatives in the hooks and the spans of two tags for `end_batch`.
void DenseChart::run_outside(const Member& member, const Crossings& crosses, double derivative,
                             double* counts) {
  const Index n = member.sentence.n, word = member.first_word, stride = g_.stride;
  for (Index width = 1; width <= n; ++width)
    std::fill_n(above(0, width), (n - width + 1) * stride, 0.0);
  above(0, n)[0] = derivative;
  for (Index width = n; width >= 2; --width) {
    clear(crosses, n, width, above(0, width));
    if (width >= 2 * g_.narrowest) part(phrase_joins(n, width), above(0, width));
    for (Index i = 0; g_.n_tags && width > g_.narrowest && i + width <= n; ++i) {
      for (const bool last : {false, true})
        add_dots(hook(word + i + last * (width - 1), last), g_.n_phrases, stride, above(i, width),
                 above(i + !last, width - 1));
    }
  }
  const Index least = g_.narrowest, wider = rows_ * stride;
  for (Index t = 0; g_.n_tags && t < n; ++t) {
    multiply_small<false>({inside(t + 1, least), 1, wider}, {above(t, least + 1), wider},
                          {hook(word + t, false), stride}, g_.n_phrases, n - t - least, stride);
    multiply_small<false>({inside(t - least, least), 1, wider - stride},
                          {above(t - least, least + 1), wider - stride},
                          {hook(word + t, true), stride}, g_.n_phrases, t + 1 - least, stride);
  }
  std::copy_n(above(0, 2), (n - 1) * stride, &twos_[word * stride]);
  std::fill_n(&twos_[(word + n - 1) * stride], stride, 0.0);  // it reaches into the next sentence
  for (std::size_t k = 0; g_.narrowest == 1 && k < member.sentence.leaves.size(); ++k) {
    const Leaf& leaf = member.sentence.leaves[k];
    if (!g_.grammar.is_tag[leaf.symbol])
      counts[g_.grammar.given.n_rules + leaf.pair] +=
          member.leaves[k] * above(leaf.position, 1)[g_.places[leaf.symbol]];
  }
}

void DenseChart::clear(const Crossings& crosses, Index n, Index width, double* spans) const {
  for (Index i = 0; i + width <= n; ++i)
    if (crosses(i, width)) std::fill_n(spans + i * g_.stride, g_.stride, 0.0);
}

DenseChart::Joins DenseChart::phrase_joins(Index n, Index width) {
  const Index least = g_.narrowest, wider = rows_ * g_.stride;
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

DenseChart::Joins DenseChart::tag_joins() {
  const Index tags = padded(g_.n_tags);
  return {g_.tensors[g_.kTags], n_words_ - 1, tags, &tags_[0], &tags_[tags], 1, 0, 0, tags_size()};
}

// Fills `pairs_` for some spans and some left children at a time, and calls
// use(first span, spans, first left child, left children, step from span to span).
template <class Use>
void DenseChart::for_pairs(const Joins& joins, Use&& use) {
  const Index n_lefts = joins.rules.n_panels, most = std::max<Index>(kPairsAtOnce / joins.step, 4);
  const Index step = std::min(most, n_lefts) * joins.step + kLanes;
  pairs_.reserve(kSpansAtOnce * step);
  for (Index left = 0; left < n_lefts; left += most) {
    for (Index first = 0; first < joins.n; first += kSpansAtOnce) {
      const Index n = std::min(kSpansAtOnce, joins.n - first),
                  lefts = std::min(most, n_lefts - left);
      for (Index i = 0; i < n; ++i) {
        const Index at = (first + i) * joins.step;
        multiply_small<false>({joins.left + at + left, 1, joins.left_step},
                              {joins.right + at, joins.right_step}, {&pairs_[i * step], joins.step},
                              lefts, joins.n_splits, joins.step);
      }
      use(first, n, left, lefts, step);
      worker_.tick(2 * n * step * (g_.stride + joins.n_splits));
    }
  }
}

void DenseChart::join(const Joins& joins, double* parents) {
  for_pairs(joins, [&](Index first, Index n, Index left, Index lefts, Index step) {
    for (Index k = 0; k < lefts; ++k)
      multiply_small<true>(
          {&pairs_[k * joins.step], step, 1}, {g_.up(joins.rules, left + k), g_.stride},
          {parents + first * g_.stride, g_.stride}, n, joins.rules.n_inner, g_.stride,
          g_.up(joins.rules, left + k) + joins.rules.n_inner * g_.stride);
  });
}

// The pairs are made again, since keeping them would cost more in memory traffic.
void DenseChart::part(const Joins& joins, const double* above) {
  for_pairs(joins, [&](Index first, Index n, Index left, Index lefts, Index step) {
    const double* parents = above + first * g_.stride;
    for (Index k = 0; k < lefts; ++k) {
      double* pairs = &pairs_[k * joins.step];
      multiply_small<true>({pairs, 1, step}, {parents, g_.stride},
                           {&derivatives_[g_.cell(joins.rules, left + k)], g_.stride},
                           joins.rules.n_inner, n, g_.stride, g_.down(joins.rules, left + k));
      multiply_small<false>(
          {parents, g_.stride, 1}, {g_.down(joins.rules, left + k), joins.step}, {pairs, step}, n,
          g_.n_phrases, joins.step,
          &derivatives_[g_.cell(joins.rules, left + k)] + joins.rules.n_inner * g_.stride);
    }
    for (Index i = 0; i < n; ++i) {
      double *a = joins.left + (first + i) * joins.step + left,
             *b = joins.right + (first + i) * joins.step;
      multiply_small<true>({a, joins.left_step, 1}, {&pairs_[i * step], joins.step},
                           {b + joins.mirror, joins.right_step}, joins.n_splits, lefts, joins.step);
      for (Index s = 0; s < joins.n_splits; ++s, a += joins.left_step, b += joins.right_step)
        add_dots(&pairs_[i * step], lefts, joins.step, b, a + joins.mirror);
    }
  });
}

}  // namespace loglin
