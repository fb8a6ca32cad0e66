#include "kernels/max_plus.hpp"

namespace loglin {
namespace {

constexpr Index kFewRows = 16;  // raising the bound costs about as much as taking a few rows
constexpr int kMostRounds = 4;

struct Largest {
  Index place;
  double value;
};

// Finds the first largest number in a padded row, whose vectors are given by read(column).
template <class Read>
LOGLIN_INLINE Largest find_largest(Index stride, Read&& read) {
  Vec even = read(stride - kLanes), odd = even;
  for (Index j = 0; j + kLanes < stride; j += 2 * kLanes)
    even = max(even, read(j)), odd = max(odd, read(j + kLanes));
  const double top = max_lanes(max(even, odd));
  for (Index j = 0; j < stride; j += kLanes)
    if (const std::uint64_t lanes = equal_lanes(read(j), splat(top)))
      return {j + __builtin_ctzll(lanes), top};
  return {0, -kInfinity};
}

}  // namespace

void MaxPlusBounds::set(const double* matrix, const double* transpose, Index n) {
  matrix_ = matrix, transpose_ = transpose, n_ = n, stride_ = padded(n);
  listed_.clear();
  ceilings_.assign(stride_, -kInfinity);
  excluded_.assign(stride_, kInfinity);
  for (std::int32_t j = 0; j < n; ++j) {
    const double* column = transpose + j * stride_;
    if (16 * (n - std::count(column, column + n, -kInfinity)) > n) {
      excluded_[j] = -kInfinity;
      for (Index i = 0; i < stride_; i += kLanes)
        store(&ceilings_[i], max(load(&ceilings_[i]), load(column + i)));
    } else {
      for (std::int32_t i = 0; i < n; ++i)
        if (column[i] != -kInfinity) listed_.push_back({i, j, column[i]});
    }
  }
}

Index MaxPlusBounds::select(const double* d, double least, std::int32_t* rows) const {
  Index n_rows = 0;
  for (Index first = 0; first < stride_; first += 64) {
    std::uint64_t skipped = 0;
    const Index size = std::min<Index>(64, stride_ - first);
    for (Index k = 0; k < size; k += kLanes) {
      const Vec reach = load(d + first + k) + load(&ceilings_[first + k]);
      skipped |= equal_lanes(max(reach, splat(least)), splat(least)) << k;
    }
    for (std::uint64_t rest = ~skipped & ~std::uint64_t{0} >> (64 - size); rest; rest &= rest - 1)
      rows[n_rows++] = static_cast<std::int32_t>(first + __builtin_ctzll(rest));
  }
  return n_rows;
}

template <int Count>
void MaxPlusBounds::take_rows(const double* d, const std::int32_t* rows, double* out) const {
  Vec before[Count];
  const double* scores[Count];
  for (int k = 0; k < Count; ++k)
    before[k] = splat(d[rows[k]]), scores[k] = matrix_ + rows[k] * stride_;
  for (Index j = 0, stride = stride_; j < stride; j += kLanes) {
    Vec top = load(out + j);
    LOGLIN_UNROLL
    for (int k = 0; k < Count; ++k) top = max(top, before[k] + load(scores[k] + j));
    store(out + j, top);
  }
}

Index MaxPlusBounds::multiply(const double* d, double* out, std::int32_t* rows) const {
  std::fill_n(out, stride_, -kInfinity);
  Largest next = find_largest(stride_, [&](Index i) { return load(d + i); });
  Index n_rows = 0;
  for (int round = 1; next.value > -kInfinity; ++round) {
    rows[0] = static_cast<std::int32_t>(next.place);
    take_rows<1>(d, rows, out);
    const Largest worst =
        find_largest(stride_, [&](Index j) { return -max(load(out + j), load(&excluded_[j])); });
    n_rows = select(d, -worst.value, rows);
    if (n_rows <= kFewRows || round == kMostRounds) break;
    const double* column = transpose_ + worst.place * stride_;
    next = find_largest(stride_, [&](Index i) { return load(d + i) + load(column + i); });
    if (next.value <= -worst.value) break;
  }
  if (n_rows) std::fill_n(rows + n_rows, 3, rows[n_rows - 1]);
  for (Index k = 0; k < n_rows; k += 4) take_rows<4>(d, rows + k, out);
  for (const Cell& cell : listed_)
    out[cell.column] = std::max(out[cell.column], d[cell.row] + cell.score);
  return n_rows;
}

}  // namespace loglin
