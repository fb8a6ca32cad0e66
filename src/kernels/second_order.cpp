#include "kernels/second_order.hpp"

#include <numeric>

#include "kernels/softmax.hpp"

namespace loglin {
namespace {

// Three factors within exp(+-kLargestScore), times a state's share of at least kLeastShare, are far
// from underflow.
constexpr double kLargestScore = 100, kLeastShare = 1e-120;
constexpr double kZero = 0, kOne = 1;

Index padded_for_both(Index n) { return padded(padded_for<float>(n)); }

// Calls f(cell of the triple, state before, state, j) for each triple of a step. All count from the
// start of their table.
template <class F>
LOGLIN_INLINE void for_triples(const Trellis::Step& step, F&& f) {
  const Index n_i = step.n_i, n_j = step.n_j;
  for (Index h = 0, from = 0; h < step.n_h; ++h)
    for (Index i = 0; i < n_i; ++i, ++from)
      for (Index j = 0; j < n_j; ++j) f(from * n_j + j, from, i * n_j + j, j);
}

// Calls f(state, i, j) for each state of a step.
template <class F>
LOGLIN_INLINE void for_states(const Trellis::Step& step, F&& f) {
  const Index n_j = step.n_j;
  for (Index i = 0; i < step.n_i; ++i)
    for (Index j = 0; j < n_j; ++j) f(i * n_j + j, i, j);
}

}  // namespace

Trellis::Trellis(Index n_labels) : n_labels(n_labels), all_(n_labels + 1) {
  std::iota(all_.begin(), all_.end(), 0);
}

void Trellis::lay_out(Candidates candidates, Index first, Index length, bool pairs_vary) {
  const Index* offsets = candidates.offsets ? candidates.offsets + first : nullptr;
  const std::int32_t* boundary = &all_[n_labels];
  size = n_nodes =
      padded_for_both((offsets ? offsets[length] - offsets[0] : length * n_labels) + 1);
  n_states = work = 0;
  steps.resize(length + 1);
  Step step{1, 1, 1, boundary, boundary, boundary, -1, 0, 0, 0, false, false};
  for (Index t = 0; t <= length; steps[t++] = step) {
    step.nodes += step.n_j;
    step.n_h = step.n_i, step.labels_h = step.labels_i;
    step.n_i = step.n_j, step.labels_i = step.labels_j;
    if (t == length) {
      step.n_j = 1, step.labels_j = boundary;
    } else if (offsets) {
      step.n_j = offsets[t + 1] - offsets[t], step.labels_j = candidates.labels + offsets[t];
    } else {
      step.n_j = n_labels, step.labels_j = all_.data();
    }
    const Index n_pairs = step.n_i * step.n_j;
    step.repeats_pairs = !offsets && !pairs_vary && 2 <= t && t < length;
    step.repeats_triples = !offsets && 3 <= t && t < length;
    if (!step.repeats_pairs) step.pairs = size, size += n_pairs;
    if (!step.repeats_triples) step.triples = size, size += step.n_h * n_pairs;
    step.states = n_states, n_states += n_pairs;
    work += 10 * step.n_h * n_pairs + 100;
  }
  size = padded_for_both(size);
}

void Trellis::restrict(LabelSets labels, Index first, double* scores) const {
  for (Index t = 0; t < length(); ++t)
    for (Index j = 0; j < steps[t].n_j; ++j)
      if (!labels.admits(first + t, n_labels, steps[t].labels_j[j]))
        scores[steps[t].nodes + j] = -kInfinity;
}

void Trellis::find(const std::int32_t* labels, std::int32_t* path) const {
  for (Index t = 0; t < length(); ++t) {
    const std::int32_t* listed = steps[t].labels_j;
    path[t] =
        static_cast<std::int32_t>(std::find(listed, listed + steps[t].n_j - 1, labels[t]) - listed);
  }
}

double Trellis::score_of(const std::int32_t* path, const double* scores) const {
  double total = 0;
  for_path(path, [&](Index cell) { total += scores[cell]; });
  return total;
}

double SecondOrderLattice::forward(const double* scores) {
  scores_ = scores;
  const double log_z = exponentiate() ? forward_scaled() : NAN;
  in_logs_ = std::isnan(log_z);
  return in_logs_ ? forward_in_logs<true>() : log_z;
}

// Each position's labels are shifted by their largest score. Returns false if a score is too large.
bool SecondOrderLattice::exponentiate() {
  double* f = factors_.reserve(trellis_.size);
  std::copy_n(scores_, trellis_.n_nodes, f);
  for (const Step& step : trellis_.steps) {
    const double top = *std::max_element(f + step.nodes, f + step.nodes + step.n_j);
    if (top == -kInfinity) return false;
    for (Index j = 0; j < step.n_j; ++j) f[step.nodes + j] -= top;
  }
  Vec furthest{};
  const auto read = [&](Index k) LOGLIN_LAMBDA {
    const Vec x = load((k < trellis_.n_nodes ? f : scores_) + k);
    furthest = max(furthest, x > -kInfinity ? abs(x) : Vec{});
    return min(x, splat(kLargestScore));
  };
  for_exps(trellis_.size, read, [f](Index k, Vec factor) LOGLIN_LAMBDA { store(f + k, factor); });
  return max_lanes(furthest) <= kLargestScore;
}

// Returns NaN if a state's share is too small.
double SecondOrderLattice::forward_scaled() {
  double *alpha = alpha_.reserve(trellis_.n_states), *all_sums = sums_.assign(trellis_.n_states, 0);
  const double *f = factors_.data(), *a = &kOne;
  LogProduct totals;
  double shifts = 0;
  for (const Step& step : trellis_.steps) {
    double* __restrict sums = all_sums + step.states;
    double* __restrict next = alpha + step.states;
    const double *triples = f + step.triples, *pairs = f + step.pairs, *nodes = f + step.nodes;
    for_triples(step, [&](Index cell, Index from, Index to, Index)
                          LOGLIN_LAMBDA { sums[to] += a[from] * triples[cell]; });
    double total = 0, least = kInfinity;
    for_states(step, [&](Index k, Index, Index j) LOGLIN_LAMBDA {
      total += next[k] = sums[k] * pairs[k] * nodes[j];
      least = std::min(least, next[k] > 0 ? next[k] : kInfinity);
    });
    if (total == 0) return -kInfinity;
    if (!(least > kLeastShare * total && total > 1e-150)) return NAN;
    const double inverse = 1 / total;
    for (Index k = 0; k < step.n_i * step.n_j; ++k) next[k] *= inverse;
    totals.times(total), a = next;
    shifts += *std::max_element(scores_ + step.nodes, scores_ + step.nodes + step.n_j);
    worker_.tick(2 * step.n_h * step.n_i * step.n_j + 50);
  }
  return shifts + totals.value();
}

// With `Sums` this returns log Z, and otherwise the best score. Each step's largest a becomes 0.
template <bool Sums>
double SecondOrderLattice::forward_in_logs() {
  double *alpha = alpha_.reserve(trellis_.n_states),
         *all_sums = sums_.assign(trellis_.n_states, -kInfinity);
  const double* a = &kZero;
  double shifts = 0;
  for (const Step& step : trellis_.steps) {
    double* __restrict sums = all_sums + step.states;
    double* __restrict next = alpha + step.states;
    const double* triples = scores_ + step.triples;
    const Index n = step.n_i * step.n_j;
    for_triples(step, [&](Index cell, Index from, Index to, Index) LOGLIN_LAMBDA {
      sums[to] = std::max(sums[to], a[from] + triples[cell]);
    });
    if constexpr (Sums) {
      std::fill_n(next, n, 0.0);
      for_triples(step, [&](Index cell, Index from, Index to, Index) {
        if (sums[to] > -kInfinity) next[to] += std::exp(a[from] + triples[cell] - sums[to]);
      });
      for (Index k = 0; k < n; ++k) sums[k] += std::log(next[k]);
    }
    double top = -kInfinity;
    for_states(step, [&](Index k, Index, Index j) LOGLIN_LAMBDA {
      top = std::max(top, next[k] = sums[k] + scores_[step.pairs + k] + scores_[step.nodes + j]);
    });
    if (top == -kInfinity) return top;
    for (Index k = 0; k < n; ++k) next[k] -= top;
    shifts += top, a = next;
    worker_.tick((Sums ? 40 : 2) * step.n_h * n + 50);
  }
  return Sums ? shifts + log_sum_exp(a, trellis_.steps.back().n_i) : shifts;
}

double SecondOrderLattice::best(const double* scores, std::int32_t* path) {
  scores_ = scores;
  const double score = forward_in_logs<false>();
  const Step& last = trellis_.steps.back();
  const double* a = &alpha_[last.states];
  Index i = score > -kInfinity ? std::max_element(a, a + last.n_i) - a : 0, j = 0;
  for (Index t = trellis_.length(); t > 0; --t) {
    const Step& step = trellis_.steps[t];
    a = before(alpha_.data(), t, nullptr);
    const auto by_way_of = [&](Index h) {
      return a[h * step.n_i + i] + scores[step.triples + (h * step.n_i + i) * step.n_j + j];
    };
    Index chosen = 0;
    for (Index h = 1; score > -kInfinity && h < step.n_h; ++h)
      if (by_way_of(h) > by_way_of(chosen)) chosen = h;
    path[t - 1] = static_cast<std::int32_t>(i);
    j = i, i = chosen;
  }
  return score;
}

// Each further path follows an earlier one from the end as far as some position, takes another
// candidate there, and then goes on to the start in the best way (Lawler, 1972).
void SecondOrderLattice::top(const double* scores, Index k, std::vector<std::int32_t>& paths) {
  scores_ = scores;
  if (forward_in_logs<false>() == -kInfinity) return;
  struct Branch {
    double loss;  // against the best path
    Index parent, position, candidate;
    bool operator<(const Branch& other) const {
      return std::tie(other.loss, other.parent, other.position, other.candidate) <
             std::tie(loss, parent, position, candidate);
    }
  };
  const Index length = trellis_.length(), start = paths.size();
  std::vector<Branch> heap;
  for (Index i = 0; i < trellis_.steps.back().n_i; ++i)
    if (const double a = alpha_[trellis_.steps.back().states + i]; a > -kInfinity)
      heap.push_back({-a, -1, length - 1, i}), std::push_heap(heap.begin(), heap.end());
  for (Index n = 0; n < k && !heap.empty(); ++n) {
    std::pop_heap(heap.begin(), heap.end());
    const Branch branch = heap.back();
    heap.pop_back();
    paths.resize(paths.size() + length);
    std::int32_t* path = &paths[start + n * length];
    if (branch.parent >= 0) std::copy_n(&paths[start + branch.parent * length], length, path);
    path[branch.position] = static_cast<std::int32_t>(branch.candidate);
    for (Index t = branch.position + 1; t >= 2; --t) {
      const Step& step = trellis_.steps[t];
      const Index i = path[t - 1], j = t < length ? path[t] : 0;
      const double* a = before(alpha_.data(), t, nullptr);
      double* values = given_.reserve(step.n_h);
      for (Index h = 0; h < step.n_h; ++h)
        values[h] = a[h * step.n_i + i] + scores[step.triples + (h * step.n_i + i) * step.n_j + j];
      const Index chosen = std::max_element(values, values + step.n_h) - values;
      path[t - 2] = static_cast<std::int32_t>(chosen);
      for (Index h = 0; h < step.n_h; ++h) {
        if (h == chosen || values[h] == -kInfinity) continue;
        heap.push_back({branch.loss + (values[chosen] - values[h]), n, t - 2, h});
        std::push_heap(heap.begin(), heap.end());
      }
      worker_.tick(100 * step.n_h);
    }
    if (const Index wanted = k - n; static_cast<Index>(heap.size()) > 2 * wanted + 64) {
      std::nth_element(heap.begin(), heap.end() - wanted, heap.end());
      heap.erase(heap.begin(), heap.end() - wanted);
      std::make_heap(heap.begin(), heap.end());
    }
  }
}

const double* SecondOrderLattice::predecessors(Index t) {
  const Step& step = trellis_.steps[t];
  double* given = given_.reserve(step.n_h * step.n_i * step.n_j);
  const double *a = before(alpha_.data(), t, in_logs_ ? &kZero : &kOne),
               *sums = &sums_[step.states];
  for_triples(step, [&](Index cell, Index from, Index to, Index) {
    if (in_logs_) {
      const double sum = a[from] + scores_[step.triples + cell];
      given[cell] = sum > -kInfinity ? std::exp(sum - sums[to]) : 0;
    } else {
      given[cell] = sums[to] > 0 ? a[from] * factors_[step.triples + cell] / sums[to] : 0;
    }
  });
  worker_.tick(20 * step.n_h * step.n_i * step.n_j + 50);
  return given;
}

void SecondOrderLattice::start_walk() {
  const Step& last = trellis_.steps.back();
  double* p = p_.assign(trellis_.n_states + kLanes, 0) + last.states;
  if (in_logs_) {
    softmax(&alpha_[last.states], last.n_i, p);
  } else {
    std::copy_n(&alpha_[last.states], last.n_i, p);
  }
}

void SecondOrderLattice::add_counts(double weight, double* counts) {
  start_walk();
  double unused = 0;
  for (Index t = trellis_.length(); t >= 0; --t) {
    const Step& step = trellis_.steps[t];
    const Index n_i = step.n_i, n_j = step.n_j;
    double* __restrict p = &p_[step.states];
    double* __restrict earlier = t ? &p_[trellis_.steps[t - 1].states] : &unused;
    double* __restrict triples = counts + step.triples;
    for_states(step, [&](Index k, Index, Index j) LOGLIN_LAMBDA {
      counts[step.pairs + k] += weight * p[k], counts[step.nodes + j] += weight * p[k];
    });
    if (in_logs_) {
      const double* given = predecessors(t);
      for_triples(step, [&](Index cell, Index from, Index to, Index) {
        triples[cell] += weight * given[cell] * p[to], earlier[from] += given[cell] * p[to];
      });
      continue;
    }
    // The same, without the table of predecessors.
    const double *a = before(alpha_.data(), t, &kOne), *sums = &sums_[step.states];
    const double* f = &factors_[step.triples];
    for (Index k = 0; k < n_i * n_j; ++k) p[k] /= std::max(sums[k], 1e-300);
    for (Index h = 0, from = 0; h < step.n_h; ++h) {
      for (Index i = 0; i < n_i; ++i, ++from, f += n_j, triples += n_j) {
        double total = 0;
        for (Index j = 0; j < n_j; ++j) {
          const double onward = f[j] * p[i * n_j + j];
          triples[j] += weight * a[from] * onward, total += onward;
        }
        earlier[from] = a[from] * total;
      }
    }
    worker_.tick(3 * step.n_h * n_i * n_j + 50);
  }
}

// With u the direction, let B[t][i][j] be the expected sum of u before the pair (i, j) itself:
//   B[t][i][j] = sum_h P(h | i, j) (A[t-1][h][i] + u[h][i][j]),   A = B + u[i][j] + u[j]
//   d P(h | i, j) = P(h | i, j) (A[t-1][h][i] + u[h][i][j] - B[t][i][j])
void SecondOrderLattice::add_change(const double* u, double scale, double* out) {
  double* past = past_.assign(2 * trellis_.n_states, 0);
  double* sums = past + trellis_.n_states;
  for (Index t = 0; t <= trellis_.length(); ++t) {
    const Step& step = trellis_.steps[t];
    const double *given = predecessors(t), *a = before(past, t, &kZero);
    double* b = sums + step.states;
    for_triples(step, [&](Index cell, Index from, Index to, Index) {
      b[to] += given[cell] * (a[from] + u[step.triples + cell]);
    });
    for_states(step, [&](Index k, Index, Index j) {
      past[step.states + k] = b[k] + u[step.pairs + k] + u[step.nodes + j];
    });
  }
  start_walk();
  double* changes = carried_.assign(trellis_.n_states, 0);
  const Step& last = trellis_.steps.back();
  const double mean = dot(&p_[last.states], past + last.states, last.n_i);
  for (Index k = last.states; k < trellis_.n_states; ++k)
    changes[k] = (p_[k] *= scale) * (past[k] - mean);
  for (Index t = trellis_.length(); t >= 0; --t) {
    const Step& step = trellis_.steps[t];
    const double *given = predecessors(t), *a = before(past, t, &kZero), *b = sums + step.states;
    const double *p = &p_[step.states], *change = changes + step.states;
    const Index earlier = t ? trellis_.steps[t - 1].states : 0;
    for_states(step, [&](Index k, Index, Index j) {
      out[step.pairs + k] += change[k], out[step.nodes + j] += change[k];
    });
    for_triples(step, [&](Index cell, Index from, Index to, Index) {
      const double excess = a[from] + u[step.triples + cell] - b[to];
      const double term = given[cell] * (change[to] + p[to] * excess);
      out[step.triples + cell] += term;
      if (t) changes[earlier + from] += term, p_[earlier + from] += given[cell] * p[to];
    });
  }
}

void SecondOrderLattice::sample(Random& random, std::int32_t* path) {
  const Step& last = trellis_.steps.back();
  const auto choose = [&](Index n, auto&& value_of) {
    double* weights = given_.reserve(padded(n));
    for (Index k = 0; k < n; ++k) weights[k] = value_of(k);
    if (in_logs_) softmax(weights, n, weights);
    return random.choose(weights, n);
  };
  Index i = choose(last.n_i, [&](Index k) { return alpha_[last.states + k]; }), j = 0;
  for (Index t = trellis_.length(); t > 0; --t) {
    const Step& step = trellis_.steps[t];
    const double* a = before(alpha_.data(), t, nullptr);
    path[t - 1] = static_cast<std::int32_t>(i);
    const Index chosen = choose(step.n_h, [&](Index h) {
      const Index from = h * step.n_i + i, cell = step.triples + from * step.n_j + j;
      return in_logs_ ? a[from] + scores_[cell] : a[from] * factors_[cell];
    });
    j = i, i = chosen;
    worker_.tick(8 * step.n_h + 50);
  }
}

// H = H(last state) + sum_t sum_ij p[t][i][j] H(h | i, j), in which no term is negative.
double SecondOrderLattice::entropy() {
  const auto plogp = [](double p) { return p > 0 ? p * std::log(p) : 0; };
  start_walk();
  double sum = 0;
  for (Index k = trellis_.steps.back().states; k < trellis_.n_states; ++k) sum -= plogp(p_[k]);
  for (Index t = trellis_.length(); t > 0; --t) {
    const double *given = predecessors(t), *p = &p_[trellis_.steps[t].states];
    double* earlier = &p_[trellis_.steps[t - 1].states];
    for_triples(trellis_.steps[t], [&](Index cell, Index from, Index to, Index) {
      sum -= p[to] * plogp(given[cell]), earlier[from] += given[cell] * p[to];
    });
  }
  return std::max(sum, 0.0);
}

// `inside` is the mass of the paths through a state that agree with the span from there to its end.
void SecondOrderLattice::spans(const std::int32_t* labels, const std::int32_t* types,
                               const double* continues, double* out) {
  const Index length = trellis_.length(), n = trellis_.n_labels;
  start_walk();
  double* all_inside = carried_.assign(trellis_.n_states, 0);
  for (Index t = length; t > 0; --t) {
    const Step& step = trellis_.steps[t];
    const double *given = predecessors(t), *p = &p_[step.states];
    double *inside = all_inside + step.states, cut = 0;
    const bool goes_on = t < length && continues[labels[t - 1] * n + labels[t]] != 0;
    for_states(step, [&](Index k, Index i, Index j) {
      const double joins = t < length ? continues[step.labels_i[i] * n + step.labels_j[j]] : 0;
      const bool is_alike = types[step.labels_i[i]] == types[labels[t - 1]];
      cut += inside[k] * (1 - joins);
      inside[k] = goes_on ? inside[k] * joins : is_alike * p[k] * (1 - joins);
    });
    if (t < length) out[t] = cut;
    const Index earlier = trellis_.steps[t - 1].states;
    for_triples(step, [&](Index cell, Index from, Index to, Index) {
      p_[earlier + from] += given[cell] * p[to];
      all_inside[earlier + from] += given[cell] * inside[to];
    });
  }
  out[0] = std::accumulate(all_inside, all_inside + trellis_.steps[0].n_j, 0.0);
}

}  // namespace loglin
