#include "kernels/chart/chart.hpp"

namespace loglin {

template <class Ring>
bool Chart<Ring>::prepare(const Sentence& given) {
  sentence = &given;
  const Index n_leaves = given.leaves.size();
  log_scales.assign(given.n, 0.0);
  leaf_values.assign(padded(n_leaves), 0.0);
  for (Index t = 0; t < given.n; ++t) {
    const Index first = given.leaf_starts[t], last = given.leaf_starts[t + 1];
    for (Index k = first; kScaled && k < last; ++k)
      if (k == first || given.leaves[k].score > log_scales[t])
        log_scales[t] = given.leaves[k].score;
    for (Index k = first; k < last; ++k) leaf_values[k] = given.leaves[k].score - log_scales[t];
  }
  if (!kScaled) return true;
  if (given.columns) {
    factors_.shape(given.n, given.spans.n_rows);
    if (!exponentiate(given.spans.block(1), factors_.size(), factors_.block(1))) return false;
  }
  return exponentiate(leaf_values.data(), padded(n_leaves), leaf_values.data());
}

template <class Ring>
double Chart<Ring>::run_inside(Next next, double floor) {
  const Index n = sentence->n;
  next_ = next;
  inside_.shape(n, grammar.n_symbols);
  pairs_.shape(next == kNothing ? 1 : n,
               grammar.n_pairs() * (next == kNothing ? padded(n) / kLanes : 1));
  widths_.assign(grammar.n_symbols, {INT32_MAX / 2, 0});
  maxima_.assign(n + 1, 0.0);
  for (Index width = 1; width <= n; ++width) {
    const Index stride = inside_.stride(width);
    double* block = inside_.block(width);
    std::fill_n(block, inside_.size(width) + kLanes, Ring::kZero);
    if (width == 1) {
      for (std::size_t k = 0; k < sentence->leaves.size(); ++k)
        block[sentence->leaves[k].symbol * stride + sentence->leaves[k].position] = leaf_values[k];
    } else {
      if (width == 2) make_hooks(floor);
      std::fill_n(pair_block(width), grammar.n_pairs() * stride, floor);
      for_ring_tiles<Ring, 10>((width - 1) * kLanes, [&](auto count, Index at) {
        inside_pairs<count>(width, 1 + at / kLanes);
      });
      for_ring_tiles<Ring, 6>(stride,
                              [&](auto count, Index at) { inside_hooks<count>(width, at); });
      grammar.pairs_up.multiply<Ring>(weights->pairs_up.data(), pair_block(width), stride, block);
    }
    const double top = maxima_[width] = finish(width, floor);
    if (kScaled && !(top < kInfinity)) return NAN;
    if (kScaled && top > 0 && (top > 1e40 || top < 1e-40)) rescale(width, top, floor);
    worker.tick(stride * (grammar.pairs_up.size() + grammar.n_hooks() + 4 * grammar.n_symbols));
  }
  // An outside value that underflows is harmless only while no inside value is huge.
  if (kScaled && *std::max_element(maxima_.begin(), maxima_.end()) > 1e150) return NAN;
  return Ring::log(inside(0, 0, n)) + std::accumulate(log_scales.begin(), log_scales.end(), 0.0);
}

// hook(A, C, i) = sum over A -> T C of  w inside(T, i, i + 1),  and the same for A -> C T.
template <class Ring>
void Chart<Ring>::make_hooks(double floor) {
  const Index stride = inside_.stride(1);
  double* rows = hooks_.assign(grammar.n_hooks() * stride + kLanes, floor);
  grammar.hooks_up.multiply<Ring>(weights->hooks_up.data(), inside_.block(1), stride, rows);
  live_.resize(grammar.n_hooks() + 1);
  Index n = 0;
  for (const bool has_phrase : {true, false}) {
    for (std::int32_t h = 0; h < grammar.n_hooks(); ++h) {
      const Grammar::Hook& hook = grammar.hooks[h];
      if (grammar.is_tag[hook.child] == has_phrase) continue;
      Mask possible{};
      for (Index i = 0; i < stride; i += kLanes)
        possible |= load(rows + h * stride + i) != Ring::kZero;
      live_[n] = {h, hook.parent, hook.child, hook.tag_first};
      n += any(possible) || next_ == kEveryOutside;
    }
    if (has_phrase) n_phrase_hooks_ = n;
  }
  live_.resize(n);
}

// A binarised grammar has few left children and many right ones. So for a few splits at a time,
// from a left width of k on, the left children are packed side by side, and each right child stays
// in registers while it is multiplied by them.
template <class Ring>
template <int Splits>
const Vec* Chart<Ring>::pack_lefts(Index width, Index k) {
  const Index stride = inside_.stride(width), step = grammar.lefts.size() * Splits;
  Vec* packed = lefts_.reserve(stride / kLanes * step);
  for (int s = 0; s < Splits; ++s) {
    const double* block = inside_.block(k + s);
    const Index from = inside_.stride(k + s);
    for (Index i = 0; i < stride; i += kLanes) {
      Vec* to = packed + i / kLanes * step + s;
      for (const Index left : grammar.lefts) *to = load(block + left * from + i), to += Splits;
    }
  }
  return packed;
}

// pair(B, C, i, j) = sum over k of  inside(B, i, k) inside(C, k, j)
template <class Ring>
template <int Splits>
void Chart<Ring>::inside_pairs(Index width, Index k) {
  const Index stride = inside_.stride(width), step = grammar.lefts.size() * Splits;
  const Vec* packed = pack_lefts<Splits>(width, k);
  const std::int32_t* pairs = grammar.pairs.data();
  double* out = pair_block(width);
  for (const auto [symbol, first, last] : grammar.runs) {
    if (!possible(symbol, width - k - Splits + 1, width - k)) continue;
    const double* rows[Splits];
    LOGLIN_UNROLL
    for (int s = 0; s < Splits; ++s) rows[s] = inside_.row(width - k - s, symbol) + k + s;
    const Vec* lefts = packed;
    for (Index i = 0; i < stride; i += kLanes, lefts += step) {
      Vec right[Splits];
      LOGLIN_UNROLL
      for (int s = 0; s < Splits; ++s) right[s] = load(rows[s] + i);
      double* to = out + first * stride + i;
      for (Index p = first; p < last; ++p, to += stride) {
        const Vec* left = lefts + pairs[p] * Splits;
        Vec sum[2] = {load(to), Ring::times(left[0], right[0])};
        LOGLIN_UNROLL
        for (int s = 1; s < Splits; ++s)
          sum[~s & 1] = plus_times<Ring>(sum[~s & 1], left[s], right[s]);
        store(to, Ring::plus(sum[0], sum[1]));
      }
    }
  }
  worker.tick(grammar.n_pairs() * stride * Splits);
}

template <class Ring>
template <int Width>
void Chart<Ring>::inside_hooks(Index width, Index at) {
  const Index stride = inside_.stride(width), narrower = inside_.stride(width - 1);
  const Index words = inside_.stride(1);
  const double *hooks = hooks_.data() + at, *children = inside_.block(width - 1) + at;
  double* parents = inside_.block(width) + at;
  for (const LiveHook *h = live_.data(), *end = h + n_live(width); h < end; ++h) {
    const double* hook = hooks + h->hook * words + (h->tag_first ? 0 : width - 1);
    const double* child = children + h->child * narrower + h->tag_first;
    double* parent = parents + h->parent * stride;
    LOGLIN_UNROLL
    for (int j = 0; j < Width * kLanes; j += kLanes)
      store(parent + j, plus_times<Ring>(load(parent + j), load(hook + j), load(child + j)));
  }
}

// Applies span factors and unary rules, clears the padding, and returns the largest value.
template <class Ring>
double Chart<Ring>::finish(Index width, double floor) {
  const Index stride = inside_.stride(width), last = stride - kLanes;
  double* row = inside_.block(width);
  grammar.unary_up.solve<Ring>(weights->by_rule.data(), row, stride, factors(width), floor, up_);
  const Mask real = first_lanes(sentence->n - width + 1 - last);
  Vec top = splat(Ring::kZero);
  for (Widths& widths : widths_) {
    Vec most = real ? load(row + last) : splat(Ring::kZero);
    store(row + last, most);
    for (Index i = 0; i < last; i += kLanes) most = max(most, load(row + i));
    const bool possible = any(most != Ring::kZero);
    widths.most = possible ? width : widths.most;
    widths.least = possible ? std::min<Index>(widths.least, width) : widths.least;
    top = max(top, most);
    row += stride;
  }
  return max_lanes(top);
}

// Multiplies every word's scale by one factor, so that the largest value of this width becomes 1.
template <class Ring>
void Chart<Ring>::rescale(Index width, double top, double floor) {
  const double step = std::pow(top, -1.0 / width);
  const auto scale = [&](double* values, Index n, double factor) {
    for (Index k = 0; k < n; ++k) values[k] = values[k] * factor + floor;
  };
  for (Index k = 1; k <= width; ++k) {
    const double factor = std::pow(step, k);
    scale(inside_.block(k), inside_.size(k), factor);
    if (k > 1 && next_ != kNothing) scale(pairs_.block(k), pairs_.size(k), factor);
    maxima_[k] *= factor;
  }
  if (width > 1) scale(hooks_.data(), grammar.n_hooks() * inside_.stride(1), step);
  scale(leaf_values.data(), leaf_values.size(), step);
  for (double& log_scale : log_scales) log_scale -= std::log(step);
}

// The outside pass is backpropagation through the inside pass: each product passes its parent's
// derivative on to both factors.
template <class Ring>
void Chart<Ring>::run_outside(double* counts) {
  const Index n = sentence->n, words = inside_.stride(1);
  outside_.shape(n, grammar.n_symbols);
  std::fill_n(outside_.block(1), outside_.size() + kLanes, Ring::kZero);
  hook_gradients_.assign(grammar.n_hooks() * words + kLanes, Ring::kZero);
  const double z = inside(0, 0, n) == Ring::kZero ? Ring::kOne : inside(0, 0, n);
  outside_.block(n)[0] = Ring::over(splat(Ring::kOne), splat(z))[0];
  for (Index width = n; width >= 1; --width) {
    const Index stride = inside_.stride(width);
    double* block = outside_.block(width);
    if (width == 1 && n > 1) {
      const double* gradients = hook_gradients_.data();
      grammar.hooks_down.multiply<Ring>(weights->hooks_down.data(), gradients, words, block);
      if (counts)
        grammar.hooks_up.count<Ring>(weights->hooks_up.data(), gradients, inside_.block(1), words,
                                     counts);
    }
    grammar.unary_down.solve<Ring>(weights->by_rule.data(), block, stride, factors(width),
                                   Ring::kZero, down_);
    for (const auto [parent, child, rule] : grammar.unary_up.steps()) {
      if (!counts) break;
      const double sum = inner<Ring>(block + parent * stride, inside_.row(width, child), stride);
      counts[rule] += Ring::number(Ring::times(weights->by_rule[rule], sum));
    }
    if (width == 1) break;
    double* gradients = pair_gradients_.assign(grammar.n_pairs() * stride, Ring::kZero);
    grammar.pairs_down.multiply<Ring>(weights->pairs_down.data(), block, stride, gradients);
    if (counts)
      grammar.pairs_up.count<Ring>(weights->pairs_up.data(), block, pair_block(width), stride,
                                   counts);
    for_ring_tiles<Ring, 6>((width - 1) * kLanes, [&](auto count, Index at) {
      outside_pairs<count>(width, 1 + at / kLanes);
    });
    for_ring_tiles<Ring, 6>(stride, [&](auto count, Index at) { outside_hooks<count>(width, at); });
    worker.tick(2 * stride * (grammar.pairs_up.size() + grammar.n_hooks() + grammar.n_symbols));
  }
}

template <class Ring>
template <int Splits>
void Chart<Ring>::outside_pairs(Index width, Index k) {
  const Index stride = inside_.stride(width), step = grammar.lefts.size() * Splits;
  const Vec* packed = pack_lefts<Splits>(width, k);
  Vec* to_lefts = left_gradients_.assign(stride / kLanes * step, splat(Ring::kZero));
  const std::int32_t* pairs = grammar.pairs.data();
  const double *parents = pair_gradients_.data(), *below = inside_.block(1);
  double* gradients = outside_.block(1);
  const auto add = [](double* to, Vec v) LOGLIN_LAMBDA { store(to, Ring::plus(load(to), v)); };
  for (const auto [symbol, first, last] : grammar.runs) {
    if (!possible(symbol, width - k - Splits + 1, width - k) && next_ != kEveryOutside) continue;
    Index rows[Splits];
    LOGLIN_UNROLL
    for (int s = 0; s < Splits; ++s) rows[s] = inside_.row(width - k - s, symbol) - below + k + s;
    for (Index i = 0, base = 0; i < stride; i += kLanes, base += step) {
      Vec right[Splits], change[Splits];
      LOGLIN_UNROLL
      for (int s = 0; s < Splits; ++s)
        right[s] = load(below + rows[s] + i), change[s] = splat(Ring::kZero);
      const double* from = parents + first * stride + i;
      for (Index p = first; p < last; ++p, from += stride) {
        const Vec parent = load(from);
        const Index left = base + pairs[p] * Splits;
        LOGLIN_UNROLL
        for (int s = 0; s < Splits; ++s) {
          change[s] = plus_times<Ring>(change[s], parent, packed[left + s]);
          to_lefts[left + s] = plus_times<Ring>(to_lefts[left + s], parent, right[s]);
        }
      }
      LOGLIN_UNROLL
      for (int s = 0; s < Splits; ++s) add(gradients + rows[s] + i, change[s]);
    }
  }
  for (int s = 0; s < Splits; ++s) {
    double* block = outside_.block(k + s);
    const Index to = inside_.stride(k + s);
    for (Index i = 0; i < stride; i += kLanes) {
      const Vec* from = to_lefts + i / kLanes * step + s;
      for (const Index left : grammar.lefts) add(block + left * to + i, *from), from += Splits;
    }
  }
  worker.tick(2 * grammar.n_pairs() * stride * Splits);
}

template <class Ring>
template <int Width>
void Chart<Ring>::outside_hooks(Index width, Index at) {
  const Index stride = inside_.stride(width), narrower = inside_.stride(width - 1);
  const Index words = inside_.stride(1);
  const double *hooks = hooks_.data(), *children = inside_.block(width - 1);
  const double* parents = outside_.block(width) + at;
  double *to_hooks = hook_gradients_.data(), *to_children = outside_.block(width - 1);
  for (const LiveHook *h = live_.data(), *end = h + n_live(width); h < end; ++h) {
    const Index hook = h->hook * words + (h->tag_first ? 0 : width - 1) + at;
    const Index child = h->child * narrower + h->tag_first + at;
    const double* parent = parents + h->parent * stride;
    LOGLIN_UNROLL
    for (int j = 0; j < Width * kLanes; j += kLanes) {
      const Vec gradient = load(parent + j);
      double *a = to_hooks + hook + j, *b = to_children + child + j;
      store(a, plus_times<Ring>(load(a), gradient, load(children + child + j)));
      store(b, plus_times<Ring>(load(b), gradient, load(hooks + hook + j)));
    }
  }
}

template class Chart<SumProduct>;
template class Chart<MaxSum>;
template class Chart<LogSum>;

}  // namespace loglin
