#include "problems/step_rates.hpp"

#include <cmath>

#include "problems/problem.hpp"

namespace loglin {
namespace {

constexpr Index kListRun = 256;  // listed weights that share one count of uses

// Rounds up to a power of the square root of 2, so that neighbours come out equal.
double rounded(double x) { return x > 1 ? std::exp2(std::ceil(2 * std::log2(x) - 0.25) / 2) : 1; }

struct Usage {
  std::vector<double> rows, squares, lists;  // uses and squared values by row; uses by run
};

template <class Real>
Usage measure_usage(const Corpus& x, const FeatureBlock<Real>& block, Threads threads) {
  const WeightLayout& layout = block.layout;
  const Usage none{std::vector<double>(layout.n_rows), std::vector<double>(layout.n_rows),
                   std::vector<double>(layout.rows_start / kListRun + 1)};
  std::vector<Usage> shares(threads.count, none);
  parallel(threads, [&](Worker& worker) {
    auto& [rows, squares, lists] = shares[worker.index];
    const auto [first, last] = worker.share(x.offsets, x.n_rows);
    for (Index r = first; r < last; ++r) {
      const SparseRowOf<Real> row = block.matrix().sparse_row(r);
      for (Index k = 0; k < row.size; ++k) ++rows[row.ids[k]];
      for (Index k = 0; row.values && k < row.size; ++k)
        squares[row.ids[k]] += double{row.values[k]} * row.values[k];
      for (Index j = 0; j < x.n_dense; ++j)
        squares[j] += x.dense[r * x.n_dense + j] * x.dense[r * x.n_dense + j];
      worker.tick(4 * (row.size + x.n_dense));
    }
    for (Index j = 0; !x.values && j < layout.n_rows; ++j) squares[j] += rows[j];
    for (Index j = 0; j < x.n_dense; ++j) rows[j] += last - first;
    block.matrix().for_listed(first, last, [&lists = lists](Index at) { ++lists[at / kListRun]; });
  });
  for (int t = 1; t < threads.count; ++t)
    for (const auto field : {&Usage::rows, &Usage::squares, &Usage::lists})
      add_scaled(1, (shares[t].*field).data(), (none.*field).size(), (shares[0].*field).data());
  return std::move(shares[0]);
}

}  // namespace

template <class Real>
StepRates<Real>::StepRates(const Problem& problem, const FeatureBlocks<Real>& blocks,
                           Options options, Threads threads)
    : are_all_one(options.least == 1 && !options.of_columns && !options.needs_uses),
      of_shared(options.least),
      of_rows(problem.examples.blocks.size()),
      norms(problem.examples.blocks.size()) {
  if (are_all_one) {
    ranges.push_back({0, blocks.n_penalized, 1, 1, kInfinity});
    return;
  }
  Index b = 0;
  for (const FeatureBlock<Real>& block : blocks) {
    if (!block.is_shared()) {
      add_block(problem, b, block, options, threads.for_work(problem.work.back() / 20.0));
    } else if (block.start < blocks.n_penalized) {
      add_range({block.start, block.size(), of_shared, 1, static_cast<double>(problem.size())});
    }
    ++b;
  }
}

template <class Real>
void StepRates<Real>::add_block(const Problem& problem, Index b, const FeatureBlock<Real>& block,
                                Options options, Threads threads) {
  const Corpus& x = problem.examples.blocks[b].corpus;
  const WeightLayout& layout = block.layout;
  const Usage usage = measure_usage(x, block, threads);
  for (Index at = 0; at < layout.rows_start; at += kListRun) {
    const Index size = std::min(kListRun, layout.rows_start - at);
    add_range({block.start + at, size, 1, 1, rounded(usage.lists[at / kListRun] / size)});
  }
  std::vector<Real>& rates = of_rows[b];
  std::vector<double> by_values(layout.n_rows, 1.0);
  for (Index a = 0; b == 0 && options.of_columns && a < layout.index.n_attributes; ++a)
    if (layout.place(a) >= 0) by_values[layout.place(a)] = std::max(options.of_columns[a], 1e-30);
  for (std::int32_t j = 0, n = 0; b == 0 && options.of_columns && j < layout.n_rows; ++j)
    large_columns.push_back(by_values[j] < 1 ? n++ : -1);
  for (Index j = 0; j < layout.n_rows; ++j) {
    const double squares = usage.squares[j], by_value = by_values[j];
    const double by_use = 1 / rounded(1 + squares * by_value / options.half_at);
    rates.push_back(static_cast<Real>(by_value * std::max(by_use, options.least)));
    add_range({block.start + layout.rows_start + j * layout.stride, layout.stride, rates.back(),
               by_value, rounded(usage.rows[j])});
  }

  norms[b].resize(x.n_rows);
  parallel(threads, [&](Worker& worker) {
    for (auto [r, last] = worker.share(x.offsets, x.n_rows); r < last; ++r) {
      const SparseRowOf<Real> row = block.matrix().sparse_row(r);
      double all = 0, slowed = 0;
      const auto add = [&](double square, Index j) { all += square, slowed += square * rates[j]; };
      for (Index k = 0; k < row.size; ++k)
        add(row.values ? double{row.values[k]} * row.values[k] : 1, row.ids[k]);
      for (Index j = 0; j < x.n_dense; ++j)
        add(x.dense[r * x.n_dense + j] * x.dense[r * x.n_dense + j], j);
      norms[b][r] = static_cast<Real>(slowed + std::max(problem.squared_norm(r, b) - all, 0.0));
      worker.tick(4 * (row.size + x.n_dense));
    }
  });
  if (std::all_of(rates.begin(), rates.end(), [](Real rate) { return rate == 1; })) rates.clear();
}

template <class Real>
void StepRates<Real>::add_range(Range range) {
  if (!ranges.empty()) {
    Range& last = ranges.back();
    if (last.rate == range.rate && last.value_rate == range.value_rate &&
        std::max(last.uses, range.uses) <= 1.5 * std::min(last.uses, range.uses)) {
      last.size += range.size;
      return;
    }
  }
  ranges.push_back(range);
}

template struct StepRates<double>;
template struct StepRates<float>;

}  // namespace loglin
