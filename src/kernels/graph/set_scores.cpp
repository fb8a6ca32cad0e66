#include "kernels/graph/set_scores.hpp"

#include <numeric>

#include "support/vector_math.hpp"

namespace loglin {
namespace {

constexpr Index kBytes = kLanes == 2 ? 16 : 32, kBlock = 8 * kBytes;  // a vector of bits
constexpr int kNarrowStates = 32;
constexpr Index kAhead = 32;  // the rows that are prefetched; an order has as many spare entries
constexpr Index kKeysAtOnce = 1 << 14;    // of one pass of the counting sort
constexpr Index kCachedScores = 1 << 25;  // 256 MB
constexpr double kTabulatedCounts = 1 << 20;
using Words = std::uint64_t __attribute__((vector_size(kBytes)));

// Adds `weight` for each row in which a bit is set, to the first n of a block's sums. Sum p is for
// bit p / kBytes of byte p % kBytes. The rows, at most 255, are counted in half bytes 15 at a time,
// and those counts in bytes.
void add_bits(const std::uint8_t* bits, Index stride, const std::int32_t* rows, Index n_rows,
              double weight, Index n, double* __restrict sums) {
  constexpr std::uint64_t kOnes = 0x1111111111111111, kLow = 0x0f0f0f0f0f0f0f0f;
  Words bytes[8] = {};
  for (Index first = 0; first < n_rows; first += 15) {
    Words halves[4] = {};
    for (Index r = first, last = std::min(first + 15, n_rows); r < last; ++r) {
      prefetch(bits + rows[r + kAhead] * stride);
      Words row;
      std::memcpy(&row, bits + rows[r] * stride, kBytes);
      LOGLIN_UNROLL
      for (int k = 0; k < 4; ++k) halves[k] += row >> k & kOnes;
    }
    LOGLIN_UNROLL
    for (int k = 0; k < 4; ++k) bytes[k] += halves[k] & kLow, bytes[k + 4] += halves[k] >> 4 & kLow;
  }
  std::uint8_t counts[kBlock];
  LOGLIN_UNROLL
  for (int k = 0; k < 8; ++k) {
    const Words copy = bytes[k];
    std::memcpy(counts + k * kBytes, &copy, kBytes);
  }
  for (Index first = 0; first < n; first += kBytes)
    for (Index p = first; p < first + kBytes; ++p) sums[p] += weight * counts[p];
}

// Stirling's series, after lgamma(x) = lgamma(x + 8) - log(x (x + 1) ... (x + 7)) for small x.
Vec log_gamma(Vec x) {
  const Mask is_small = x < 8.0;
  Vec product = splat(1);
  for (int k = 0; k < 8; ++k) product *= is_small ? x + static_cast<double>(k) : splat(1);
  x = is_small ? x + 8.0 : x;
  const Vec r = 1.0 / x;
  Vec series{};
  for (const double term : {-691. / 360360, 1. / 1188, -1. / 1680, 1. / 1260, -1. / 360, 1. / 12})
    series = series * (r * r) + term;
  return (x - 0.5) * log(x) - x + 0.9189385332046728 + series * r - log(product);
}

// What counts add to F. For BDeu, `prior` is a and `of_prior` is lgamma(a).
LOGLIN_INLINE Vec bic_term(Vec count) { return count * log(max(count, splat(1e-300))); }
LOGLIN_INLINE Vec bdeu_term(Vec count, Vec prior, Vec of_prior) {
  if (!any(count > 0.0)) return Vec{};
  return count > 0.0 ? log_gamma(count + prior) - of_prior : Vec{};
}

}  // namespace

SetScores::SetScores(const Factors& variables, const Rows& rows, double equivalent_sample_size,
                     Worker& worker)
    : n(variables.n_variables),
      sizes(variables.sizes, variables.sizes + n),
      n_rows_(rows.size),
      sample_size_(equivalent_sample_size),
      weights_(n_rows_),
      run_ends_(n_rows_),
      narrow_(n),
      wide_(n) {
  std::vector<std::int32_t> order(n_rows_);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Index a, Index b) { return rows.weights[a] < rows.weights[b]; });
  for (Index r = n_rows_ - 1; r >= 0; --r) {
    total_weight += weights_[r] = rows.weights[order[r]];
    run_ends_[r] = r + 1 < n_rows_ && weights_[r] == weights_[r + 1] ? run_ends_[r + 1] : r + 1;
  }
  if (sample_size_ == 0) cell_penalty_ = std::log(std::max(total_weight, 1.0)) / 2;
  const auto is_whole = [](double weight) { return weight == std::floor(weight); };
  if (sample_size_ == 0 && total_weight <= kTabulatedCounts &&
      std::all_of(weights_.begin(), weights_.end(), is_whole)) {
    terms_.resize(padded(total_weight + 1));
    for (std::size_t k = 0; k < terms_.size(); k += kLanes)
      store(&terms_[k], bic_term(lane_numbers() + static_cast<double>(k)));
  }
  // No variable lies in two blocks, so that threads can share the blocks out.
  std::vector<Index> first_bits(n);
  for (Index v = 0; v < n; ++v) {
    if (sizes[v] > kNarrowStates) {
      wide_variables_.push_back(v), wide_[v].resize(n_rows_);
      continue;
    }
    if (blocks_.empty() || static_cast<Index>(blocks_.back().size()) + sizes[v] > kBlock)
      blocks_.emplace_back();
    first_bits[v] = (blocks_.size() - 1) * kBlock + blocks_.back().size();
    blocks_.back().insert(blocks_.back().end(), sizes[v], v), narrow_[v].resize(n_rows_);
  }
  const Index stride = blocks_.size() * kBytes;
  bits_.assign(n_rows_ * stride, 0);
  for (Index r = 0; r < n_rows_; ++r, worker.tick(4 * n)) {
    const std::int32_t* row = rows.states + order[r] * n;
    for (Index v = 0; v < n; ++v) {
      if (sizes[v] > kNarrowStates) {
        wide_[v][r] = row[v];
        continue;
      }
      const std::size_t bit = first_bits[v] + (narrow_[v][r] = row[v]);
      bits_[r * stride + bit / kBlock * kBytes + bit % kBytes] |= 1 << bit % kBlock / kBytes;
    }
  }
}

std::vector<const double*> SetScores::of(const std::vector<VariableSet>& sets, Threads threads,
                                         Worker& worker) {
  if (static_cast<Index>(cache_.size()) * (n + 16) > kCachedScores) cache_.clear();
  std::vector<const VariableSet*> missing;
  for (const VariableSet& set : sets)
    if (!cache_.count(set)) missing.push_back(&set);
  const Index n_blocks = blocks_.size(), n_parts = n_blocks + wide_variables_.size();
  const Index n_missing = missing.size(), work = n_missing * n_rows_ * (8 + 6 * n_parts);
  std::vector<std::vector<double>> results(n_missing, std::vector<double>(n + 1));
  threads = threads.for_work(work);
  workspaces_.resize(std::max<Index>(workspaces_.size(), threads.count));
  // Threads that share a set each group its rows, and then count different variables.
  const auto count_share = [&](Worker& counter) {
    Workspace& space = workspaces_[counter.index];
    const auto [first, last] = counter.share(n_missing * n_parts);
    for (Index k = first / n_parts; k * n_parts < last; ++k) {
      const Index begin = std::max<Index>(first - k * n_parts, 0);
      const Index end = std::min(last - k * n_parts, n_parts);
      if (begin == end) continue;
      double *out = results[k].data(), n_cells = cells(*missing[k]);
      group(*missing[k], space);
      if (begin == 0) out[n] = count_groups(n_cells, space);
      if (begin < n_blocks)
        count_blocks(begin, std::min(end, n_blocks), n_cells, space, out, counter);
      for (Index part = std::max(begin, n_blocks); part < end; ++part) {
        const Index v = wide_variables_[part - n_blocks];
        out[v] = count_variable(v, n_cells, space), counter.tick(10 * n_rows_);
      }
    }
  };
  if (n_missing) parallel(threads, count_share);
  for (Index k = 0; k < n_missing; ++k) cache_[*missing[k]] = std::move(results[k]);
  n_passes_ += n_missing;
  worker.tick(work + 100 * sets.size());
  std::vector<const double*> found;
  for (const VariableSet& set : sets) found.push_back(cache_[set].data());
  return found;
}

template <class F>
void SetScores::with_column(Index v, F&& f) const {
  if (sizes[v] <= kNarrowStates) return f(narrow_[v].data());
  f(wide_[v].data());
}

// A radix sort, whose every pass takes as many variables as have few joint states.
void SetScores::group(const VariableSet& set, Workspace& work) const {
  Index n_passes = 0;
  for (std::size_t first = 0, last = 0; n_passes == 0 || first < set.size(); first = last) {
    for (Index keys = 1; last < set.size(); keys *= sizes[set[last++]])
      if (last > first && keys * sizes[set[last]] > kKeysAtOnce) break;
    sort_by(set.data() + first, last - first, n_passes++ == 0, work);
  }
  if (n_passes == 1) return;
  std::uint32_t* differs = work.keys.assign(n_rows_, 0);
  const std::int32_t* order = work.order.data();
  for (const Index v : set) {
    with_column(v, [&](const auto* column) {
      for (Index k = 1; k < n_rows_; ++k) differs[k] |= column[order[k]] ^ column[order[k - 1]];
    });
  }
  work.ends.clear();
  for (Index k = 1; k <= n_rows_; ++k)
    if (k == n_rows_ || differs[k]) work.ends.push_back(k);
}

// One stable pass. Most rows have one of a few keys, so it keeps separate counters for each quarter
// of the rows, or every increment would wait for the one before.
void SetScores::sort_by(const std::int32_t* variables, Index count, bool is_first,
                        Workspace& work) const {
  constexpr Index kWays = 4;
  const Index n_rows = n_rows_, part = n_rows / kWays;
  std::uint32_t* __restrict keys = work.keys.assign(n_rows, 0);
  Index n_keys = 1;
  for (Index k = 0; k < count; n_keys *= sizes[variables[k++]]) {
    with_column(variables[k], [&](const auto* __restrict column) {
      const std::uint32_t size = sizes[variables[k]];
      for (Index r = 0; r < n_rows; ++r) keys[r] = keys[r] * size + column[r];
    });
  }
  std::swap(work.order, work.other_order);
  std::int32_t* order = work.order.reserve(n_rows + kAhead);
  std::fill_n(order + n_rows, kAhead, 0);
  work.places.assign(n_keys * kWays, 0), work.ends.clear();
  std::int32_t* places = work.places.data();
  const auto sort = [&](auto row_at) {
    const auto for_rows = [&](auto f) LOGLIN_LAMBDA {
      for (Index k = 0; k < part; ++k) {
        Index rows[kWays], at[kWays];
        LOGLIN_UNROLL
        for (Index way = 0; way < kWays; ++way)
          rows[way] = row_at(way * part + k), at[way] = keys[rows[way]] * kWays + way;
        LOGLIN_UNROLL
        for (Index way = 0; way < kWays; ++way) f(rows[way], places[at[way]]);
      }
      for (Index k = kWays * part; k < n_rows; ++k)
        f(row_at(k), places[keys[row_at(k)] * kWays + kWays - 1]);
    };
    for_rows([](Index, std::int32_t& place) { ++place; });
    for (Index key = 0, end = 0; key < n_keys; ++key) {
      const Index start = end;
      for (Index at = key * kWays; at < (key + 1) * kWays; ++at)
        end += places[at], places[at] = end - places[at];
      if (end > start) work.ends.push_back(end);
    }
    for_rows([&](Index row, std::int32_t& place) { order[place++] = row; });
  };
  if (is_first) return sort([](Index k) { return k; });
  sort([before = work.other_order.data()](Index k) { return Index{before[k]}; });
}

void SetScores::count_blocks(Index first, Index last, double n_cells, Workspace& work, double* out,
                             Worker& worker) const {
  const Index size = (last - first) * kBlock, stride = blocks_.size() * kBytes;
  work.sums.assign(4 * size, 0.0);
  double *sums = work.sums.data(), *totals = sums + size;
  double *priors = totals + size, *of_priors = priors + size;
  for (Index p = 0; sample_size_ > 0 && p < size; ++p) {
    const std::vector<std::int32_t>& owners = blocks_[first + p / kBlock];
    const Index v = owners[std::min<Index>(p % kBlock, owners.size() - 1)];
    priors[p] = sample_size_ / (n_cells * sizes[v]);
  }
  for (Index p = 0; sample_size_ > 0 && p < size; p += kLanes)
    store(of_priors + p, log_gamma(load(priors + p)));
  const std::int32_t *order = work.order.data(), *row = order;
  for (const Index end : work.ends) {
    while (row < order + end) {
      const Index count = run_length(row, std::min<Index>(order + end - row, 255));
      for (Index b = first; b < last; ++b)
        add_bits(&bits_[b * kBytes], stride, row, count, weights_[*row], blocks_[b].size(),
                 sums + (b - first) * kBlock);
      row += count, worker.tick(size + count * (last - first));
    }
    for (Index b = first, at = 0; b < last; ++b, at += kBlock) {
      const Index stop = at + padded(blocks_[b].size());
      if (!terms_.empty()) {
        for (Index p = at; p < stop; ++p) totals[p] += terms_[static_cast<std::int32_t>(sums[p])];
      } else if (sample_size_ == 0) {
        for (Index p = at; p < stop; p += kLanes) add_to(totals + p, bic_term(load(sums + p)));
      } else {
        for (Index p = at; p < stop; p += kLanes)
          add_to(totals + p, bdeu_term(load(sums + p), load(priors + p), load(of_priors + p)));
      }
      std::fill(sums + at, sums + stop, 0.0);
    }
  }
  for (Index b = first; b < last; ++b, totals += kBlock)
    for (std::size_t p = 0; p < blocks_[b].size(); ++p)
      out[blocks_[b][p]] += totals[p] - cell_penalty_ * n_cells;
}

// How many of the next rows of a group, at least one, have the same weight.
Index SetScores::run_length(const std::int32_t* rows, Index most) const {
  const std::int32_t bound = run_ends_[*rows];
  if (rows[most - 1] < bound) return most;
  return rows[1] >= bound ? 1 : std::lower_bound(rows, rows + most, bound) - rows;
}

double SetScores::count_variable(Index v, double n_cells, Workspace& work) const {
  const std::int32_t *column = wide_[v].data(), *order = work.order.data();
  work.sums.assign(sizes[v], 0.0), work.counts.clear();
  double* sums = work.sums.data();
  const auto take = [&](Index state) {
    if (sums[state] > 0) work.counts.push_back(sums[state]), sums[state] = 0;
  };
  Index start = 0;
  for (const Index end : work.ends) {
    for (Index k = start; k < end; ++k) sums[column[order[k]]] += weights_[order[k]];
    if (end - start < sizes[v]) {
      for (Index k = start; k < end; ++k) take(column[order[k]]);
    } else {
      for (Index state = 0; state < sizes[v]; ++state) take(state);
    }
    start = end;
  }
  return score(work.counts, n_cells * sizes[v]);
}

double SetScores::count_groups(double n_cells, Workspace& work) const {
  const std::int32_t *row = work.order.data(), *first = row;
  work.counts.clear();
  for (const Index end : work.ends) {
    double sum = 0;
    for (Index count; row < first + end; row += count)
      sum += weights_[*row] * (count = run_length(row, first + end - row));
    work.counts.push_back(sum);
  }
  return score(work.counts, n_cells);
}

double SetScores::score(std::vector<double>& counts, double n_cells) const {
  const Vec prior = splat(sample_size_ > 0 ? sample_size_ / n_cells : 1),
            of_prior = log_gamma(prior);
  counts.resize(padded(counts.size()));
  Vec total{};
  for (std::size_t k = 0; k < counts.size(); k += kLanes) {
    const Vec count = load(&counts[k]);
    total += sample_size_ > 0 ? bdeu_term(count, prior, of_prior) : bic_term(count);
  }
  return sum_lanes(total) - cell_penalty_ * n_cells;
}

}  // namespace loglin
