#include "problems/problem.hpp"

#include <cmath>
#include <numeric>

#include "support/interrupts.hpp"

namespace loglin {
namespace {

// Whether the predicate holds for any value of any block.
template <class Predicate>
bool any_value(const Examples& examples, Predicate&& holds) {
  return std::any_of(examples.blocks.begin(), examples.blocks.end(), [&](const BlockData& block) {
    const Corpus& x = block.corpus;
    return (x.values && std::any_of(x.values, x.values + x.offsets[x.n_rows], holds)) ||
           std::any_of(x.dense, x.dense + x.n_rows * x.n_dense, holds);
  });
}

}  // namespace

Problem::Problem(const Examples& given, Index stride) : examples(given) {
  for (const BlockData& block : examples.blocks) {
    const Index n = block.index.n_labels, step = n == examples.n_labels() ? stride : padded(n);
    std::get<0>(arranged_).layouts.push_back(block.is_shared()
                                                 ? WeightLayout::of_matrix(block.index, step)
                                                 : WeightLayout(block.index, step, block.corpus));
  }
  const FeatureIndex& columns = examples.blocks[0].label_columns;
  for (Index label = 0; columns.offsets && label < columns.n_attributes; ++label)
    most_columns_ = std::max(most_columns_, columns.count(label));
}

Problem::Problem(const Problem& other, const Examples& examples)
    : examples(examples), fully_observed(other.fully_observed), most_columns_(other.most_columns_) {
  std::get<0>(arranged_).layouts = std::get<0>(other.arranged_).layouts;
}

void Problem::measure(Index kernel_work_per_row) {
  for (Index i = 0; i <= size(); ++i) {
    const Index row = first_row(i);
    double blocks_work = 0;
    for (std::size_t b = 0; b < examples.blocks.size(); ++b) {
      const WeightLayout& layout = std::get<0>(arranged_).layouts[b];
      if (const Corpus& x = examples.blocks[b].corpus; x.offsets)
        blocks_work +=
            x.offsets[row] * layout.work_per_entry + row * (x.n_dense + 2.0) * (layout.stride + 3);
    }
    work.push_back(static_cast<Index>(2 * blocks_work) + kernel_work_per_row * row);
    if (i < size()) most_parts = std::max(most_parts, n_parts(i));
  }
  if (most_parts >> 32) throw std::invalid_argument("an example has more than 2**32 scores");
}

template <class Real>
const FeatureBlocks<Real>& Problem::blocks(Access access) const {
  auto& [layouts, by_example, for_passes] = std::get<Arranged<Real>>(arranged_);
  if (layouts.empty())
    for (const WeightLayout& layout : std::get<0>(arranged_).layouts)
      layouts.push_back(layout.with_stride(padded_for<Real>(layout.index.n_labels)));
  // Without groups, both arrangements are the same in double precision.
  if (access == Access::kWholePass && (find_groups() || std::is_same_v<Real, float>))
    return for_passes ? *for_passes : for_passes.emplace(examples, layouts, access, groups_);
  if (by_example) return *by_example;
  // A fit in single precision ends with one evaluation in double, which is faster than a set-up.
  std::shared_ptr<MatrixPattern> pattern;
  if (const auto& single = std::get<Arranged<float>>(arranged_).by_example;
      single && (*single)[0].layout.stride == layouts[0].stride &&
      !examples.blocks[0].corpus.values)
    pattern = (*single)[0].matrix().pattern;
  return by_example.emplace(examples, layouts, Access::kByExample, decltype(groups_){}, pattern);
}

template const FeatureBlocks<double>& Problem::blocks(Access) const;
template const FeatureBlocks<float>& Problem::blocks(Access) const;

bool Problem::find_groups() const {
  for (std::size_t b = groups_.size(); b < examples.blocks.size(); ++b) {
    const BlockData& block = examples.blocks[b];
    const bool may_gain = !block.is_shared() && std::get<0>(arranged_).layouts[b].stride > 1;
    groups_.push_back(may_gain ? AttributeGroups::find(block.corpus, block.index.n_attributes)
                               : nullptr);
  }
  return std::any_of(groups_.begin(), groups_.end(), [](const auto& found) { return !!found; });
}

bool Problem::supports_single() const {
  const auto is_extreme = [](double weight) { return weight && (weight < 1e-6 || weight > 1e6); };
  return has_single_kernel &&
         std::none_of(examples.weights, examples.weights + size(), is_extreme) &&
         !any_value(examples, [](double value) { return std::fabs(value) > 1e6; });
}

Index Problem::n_parts(Index i, Precision precision) const {
  Index total = 0;
  for (const BlockData& block : examples.blocks) {
    const Index n = block.n_labels();
    if (block.is_shared() && has_sparse_counts) continue;
    total += (block.is_shared() ? block.index.n_attributes : n_rows(i)) *
             (precision == Precision::kSingle ? padded_for<float>(n) : padded(n));
  }
  return total;
}

Index Problem::n_weights(bool only_penalized) const {
  Index total = 0;
  for (const BlockData& block : examples.blocks)
    if (block.is_penalized || !only_penalized) total += block.index.size();
  return total;
}

double Problem::mean_weight() const {
  return std::accumulate(examples.weights, examples.weights + size(), 0.0) / size();
}

bool Problem::any_negative() const {
  return any_value(examples, [](double value) { return value < 0; });
}

double Problem::row_mass(Index row) const {
  double total = 0;
  for (const BlockData& block : examples.blocks) {
    if (block.is_shared()) continue;
    const Corpus& x = block.corpus;
    for (Index k = x.offsets[row]; k < x.offsets[row + 1]; ++k)
      total += x.values ? std::fabs(x.values[k]) : 1;
    for (Index j = 0; j < x.n_dense; ++j) total += std::fabs(x.dense[row * x.n_dense + j]);
  }
  return total * most_columns_;
}

double Problem::squared_norm(Index row) const {
  double total = 0;
  for (const LargeVector<double>& norms : squared_norms_) total += norms.empty() ? 0 : norms[row];
  return total;
}

double Problem::mean_squared_norm() const {
  for (std::size_t b = squared_norms_.size(); b < examples.blocks.size(); ++b)
    squared_norms_.push_back(squared_norms_of(examples.blocks[b]));
  double sum = 0, total = 0;
  for (Index i = 0; i < size(); ++i) {
    for (Index r = first_row(i); r < first_row(i + 1); ++r) sum += weight(i) * squared_norm(r);
    total += weight(i) * n_rows(i);
  }
  return sum > 0 ? sum / total : 1;
}

LargeVector<double> Problem::squared_norms_of(const BlockData& block) const {
  const Corpus& x = block.corpus;
  LargeVector<double> norms(x.n_rows), sums(diagonal_is_exact ? block.index.n_attributes : 0);
  for (Index r = 0; r < x.n_rows; ++r) {
    double norm = x.n_dense ? dot(x.dense + r * x.n_dense, x.dense + r * x.n_dense, x.n_dense) : 0;
    // An attribute may repeat within a row. That is ignored where the norm is only a guide.
    for (Index k = x.offsets[r]; k < x.offsets[r + 1]; ++k) {
      const double value = x.values ? x.values[k] : 1;
      norm += value * value;
      if (!diagonal_is_exact) continue;
      norm += 2 * value * sums[x.ids[k]];
      sums[x.ids[k]] += value;
    }
    for (Index k = x.offsets[r]; diagonal_is_exact && k < x.offsets[r + 1]; ++k) sums[x.ids[k]] = 0;
    norms[r] = std::max(norm, 0.0);
  }
  return norms;
}

template <class Real>
void Workspace<Real>::score(Index i, Weights<Real> w, bool with_fixed, Real* scores) {
  const Index first = problem_.first_row(i), n = problem_.n_rows(i);
  Real* out = scores;
  for_blocks([&](Index, const FeatureBlock<Real>& block) {
    block.score(first, n, w, out, scratch_);
    out += block.n_scores(n);
  });
  if (with_fixed) add_fixed_scores(first, n, scores);
  worker_.tick(problem_.work[i + 1] - problem_.work[i]);
}

template <class Real>
void Workspace<Real>::add(Index i, const Real* counts, Step step, Real* packed) {
  const Index first = problem_.first_row(i), n = problem_.n_rows(i);
  for_blocks([&](Index b, const FeatureBlock<Real>& block) {
    Target<Real> target = Target<Real>::weights(packed);
    if (rates) target.rates = rates->of_block(b);
    const double scale = step.weights * (rates && block.is_shared() ? rates->of_shared : 1);
    block.add(first, n, counts, static_cast<Real>(scale), target, scratch_);
    counts += block.n_scores(n);
  });
}

template <class Real>
void Workspace<Real>::diagonal(Index i, Step step, Real* out) {
  const auto fill = [&](Index n, double value) {
    for (const Real* end = out + n; out < end; out += kWide<Real>)
      store(out, static_cast<Real>(value) - Wide<Real>{});
  };
  for_blocks([&](Index b, const FeatureBlock<Real>& block) {
    if (block.is_shared()) return fill(block.size(), step.weights * (rates ? rates->of_shared : 1));
    for (Index r = problem_.first_row(i), end = problem_.first_row(i + 1); r < end; ++r)
      fill(block.stride, step.weights * squared_norm(r, b));
  });
}

template <class Real>
void Workspace<Real>::drop_small_rows(Index i, Real* direction) const {
  const auto largest = [](const Real* values, Index n) {
    Wide<Real> top{};
    for (Index k = 0; k < n; k += kWide<Real>) top = max(top, abs(load(values + k)));
    return top;
  };
  for_blocks([&](Index, const FeatureBlock<Real>& block) {
    const Index size = block.n_scores(problem_.n_rows(i)), stride = block.stride;
    Real* const rows = std::exchange(direction, direction + size);
    if (block.is_shared()) return;
    const Real least = kSmallRow * max_lanes(largest(rows, size));
    for (Real* row = rows; row < rows + size; row += stride) {
      const Real kept = any(largest(row, stride) > least);
      for (Index k = 0; k < stride; k += kWide<Real>) store(row + k, kept * load(row + k));
    }
  });
}

// The first block's rows are taken as independent distributions.
template <class Real>
double Workspace<Real>::divergence(Index i, const Real* p, const Real* difference) const {
  return chi_square(p, difference, blocks_[0].n_scores(problem_.n_rows(i)));
}

template <class Real>
void Workspace<Real>::prefetch(const std::vector<Index>& order, std::size_t k) const {
  const DesignMatrix<Real>& matrix = blocks_[0].matrix();
  if (problem_.examples.starts) {
    if (k + 3 >= order.size()) return;
    loglin::prefetch(problem_.examples.starts + order[k + 3]);
    matrix.prefetch_offsets(problem_.first_row(order[k + 2]));
    matrix.prefetch_offsets(problem_.first_row(order[k + 2] + 1));
    const Index first = problem_.first_row(order[k + 1]), n = problem_.n_rows(order[k + 1]);
    problem_.prefetch_rows(first, n), matrix.prefetch(first, n);
    if (rates)
      loglin::prefetch(&rates->norms[0][first]), loglin::prefetch(&rates->norms[0][first + n - 1]);
  } else if (k + 8 < order.size()) {
    // An example of one row takes less time than a cache miss, so this looks further ahead.
    const Index i = order[k + 8];
    matrix.prefetch_offsets(i), matrix.prefetch_entries(order[k + 4]);
    problem_.prefetch_rows(i, 1);
    if (rates) loglin::prefetch(&rates->norms[0][i]);
    loglin::prefetch(&problem_.work[i]), loglin::prefetch(problem_.examples.weights + i);
  }
}

template <class Real>
void Workspace<Real>::add_fixed_scores(Index first, Index n, Real* scores) const {
  const double* fixed = problem_.examples.fixed_scores;
  if (!fixed) return;
  const Index n_labels = problem_.examples.n_labels(), stride = blocks_[0].stride;
  for (Index r = first; r < first + n; ++r, scores += stride)
    for (Index j = 0; j < n_labels; ++j) scores[j] += static_cast<Real>(fixed[r * n_labels + j]);
}

template class Workspace<double>;
template class Workspace<float>;

}  // namespace loglin
