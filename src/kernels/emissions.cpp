#include "kernels/emissions.hpp"

#include <array>

namespace loglin {
namespace {

constexpr Index kChunk = 64;  // rows
constexpr int kTile = 8;      // rows that are scored side by side
// Between the columns of deviations. At a power of two they would share few sets of the cache.
constexpr Index kStep = kChunk + 2;
constexpr double kLogTwoPi = 1.8378770664093453;

LOGLIN_INLINE Vec where(Mask keep, Vec v) { return (Vec)((Mask)v & keep); }

// Stirling's series is exact to rounding past the table. std::lgamma writes to a global variable.
double log_factorial(double n) {
  static const auto table = [] {
    std::array<double, 256> logs{};
    for (std::size_t k = 2; k < logs.size(); ++k) logs[k] = logs[k - 1] + std::log(double(k));
    return logs;
  }();
  if (!(n > 1)) return 0;
  if (n < table.size()) return table[static_cast<int>(n)];
  return (n + 0.5) * std::log(n) - n + kLogTwoPi / 2 + (1 / 12.0 - 1 / (360 * n * n)) / n;
}

}  // namespace

Index EmissionKernel::row_work(const EmissionTables& tables) {
  const Index width = tables.width, terms = tables.family == EmissionFamily::kFull ? width / 2 : 0;
  return padded(tables.n_states) * tables.n_mixtures * (width * (terms + 2) + 8);
}

EmissionKernel::EmissionKernel(const EmissionTables& tables, bool has_missing, Worker& worker)
    : stride(padded(tables.n_states)),
      share_stride(tables.n_mixtures > 1 ? tables.n_mixtures * stride : 0),
      family_(tables.family),
      n_states_(tables.n_states),
      n_mixtures_(tables.n_mixtures),
      width_(tables.width),
      n_blocks_(n_mixtures_ * stride / kLanes),
      n_factors_(family_ == EmissionFamily::kFull ? width_ * width_ : width_),
      n_moments_(1 + 2 * width_ + n_factors_),
      has_missing_(has_missing),
      worker_(worker),
      moments_(n_blocks_ * n_moments_, Vec{}) {
  // Padding lanes repeat the last state, so that their arithmetic is as sound as any other's.
  const auto pack = [&](const double* table, Index size, Buffer<Vec>& packed) {
    packed.assign(n_blocks_ * size, Vec{});
    for (Index column = 0; column < n_blocks_ * kLanes; ++column) {
      const Index state = std::min(column % stride, n_states_ - 1);
      const double* row = table + (state * n_mixtures_ + column / stride) * size;
      for (Index k = 0; k < size; ++k) packed[column / kLanes * size + k][column % kLanes] = row[k];
    }
  };
  pack(tables.log_weights, 1, log_weights_), pack(tables.log_weights, 1, constants_);
  pack(tables.offsets, width_, offsets_), pack(tables.means, width_, means_);
  pack(tables.factors, n_factors_, factors_);
  for (Index k = 0; k < n_blocks_ * width_; ++k) constants_[k / width_] += offsets_[k];
  if (family_ == EmissionFamily::kFull)  // with three columns of zeros, which complete a tile
    deviations_.assign((width_ + 3) * kStep, Vec{}), weighted_.assign(2 * kChunk, Vec{});
}

void EmissionKernel::score(const double* x, Index n, double* scores, double* shares) {
  for (; n > 0; n -= kChunk, x += kChunk * width_) {
    const Index rows = std::min(n, kChunk);
    double* out = share_stride ? shares : scores;
    if (family_ == EmissionFamily::kFull) {
      for (Index block = 0; block < n_blocks_; ++block) score_full(x, rows, block, out);
    } else if (family_ == EmissionFamily::kPoisson) {
      score_columns<true, true>(x, rows, out);
    } else {
      has_missing_ ? score_columns<false, true>(x, rows, out)
                   : score_columns<false, false>(x, rows, out);
    }
    if (share_stride) mix(rows, shares, scores);
    if (family_ == EmissionFamily::kPoisson) subtract_log_factorials(x, rows, scores);
    scores += rows * stride, shares += rows * share_stride;
    worker_.tick(rows * n_blocks_ * kLanes * n_factors_);
  }
}

template <bool kPoisson, bool kMissing>
void EmissionKernel::score_columns(const double* x, Index n, double* out) const {
  const Index width = width_, step = n_blocks_ * kLanes;
  for (Index block = 0; block < n_blocks_; ++block) {
    const Vec *means = &means_[block * width], *factors = &factors_[block * width];
    const Vec* offsets = &offsets_[block * width];
    const Vec constant = kMissing ? log_weights_[block] : constants_[block];
    const auto tile = [&](auto count, Index first) LOGLIN_LAMBDA {
      constexpr int kCount = count;
      Vec sums[kCount];
      LOGLIN_UNROLL
      for (int r = 0; r < kCount; ++r) sums[r] = constant;
      for (Index d = 0; d < width; ++d) {
        const Vec mean = means[d], factor = factors[d];
        LOGLIN_UNROLL
        for (int r = 0; r < kCount; ++r) {
          const Vec value = splat(x[(first + r) * width + d]), deviation = value - mean;
          if constexpr (kPoisson) {  // a rate of 0 has the factor -inf
            sums[r] += where(value >= 0, offsets[d]) + where(value > 0, value * factor);
          } else if constexpr (kMissing) {
            sums[r] += where(value == value, offsets[d] - deviation * factor * deviation);
          } else {
            sums[r] -= deviation * factor * deviation;
          }
        }
      }
      LOGLIN_UNROLL
      for (int r = 0; r < kCount; ++r) store(out + (first + r) * step + block * kLanes, sums[r]);
    };
    Index first = 0;
    for (; first + kTile <= n; first += kTile) tile(Constant<kTile>{}, first);
    for (; first < n; ++first) tile(Constant<1>{}, first);
  }
}

void EmissionKernel::subtract_log_factorials(const double* x, Index n, double* scores) const {
  for (Index r = 0; r < n; ++r) {
    double total = 0;
    for (Index d = 0; d < width_; ++d) total += log_factorial(*x++);
    for (Index j = 0; j < stride; j += kLanes) add_to(scores + r * stride + j, splat(-total));
  }
}

// Turns the components' scores into shares, and writes the log of their sum for each state.
void EmissionKernel::mix(Index n, double* shares, double* scores) const {
  for (Index r = 0; r < n; ++r, shares += share_stride, scores += stride) {
    for (Index j = 0; j < stride; j += kLanes) {
      Vec top = splat(-kInfinity), sum{};
      for (Index k = j; k < share_stride; k += stride) top = max(top, load(shares + k));
      const Vec shift = where(top > -kInfinity, top);
      for (Index k = j; k < share_stride; k += stride) {
        store(shares + k, exp(load(shares + k) - shift));
        sum += load(shares + k);
      }
      sum = max(sum, splat(0.5));  // it is at least 1, unless the state is impossible
      const Vec inverse = 1 / sum;
      for (Index k = j; k < share_stride; k += stride)
        store(shares + k, load(shares + k) * inverse);
      store(scores + j, top + log(sum));
    }
  }
}

// Inverts P[m, m] by Gauss-Jordan elimination, whose pivots multiply to its determinant.
void EmissionKernel::condition(Index block) {
  const Index n = missing_.size(), width = width_;
  if (!precisions_.data()) {
    precisions_.assign(n_blocks_ * n_factors_, Vec{});
    for (Index row = 0; row < n_blocks_ * width; ++row) {
      const Vec* f = &factors_[row * width];
      Vec* p = &precisions_[row / width * n_factors_];
      for (Index i = 0; i <= row % width; ++i)
        for (Index j = 0; j <= row % width; ++j) p[i * width + j] += f[i] * f[j];
      worker_.tick(n_factors_ * kLanes);
    }
  }
  Vec* c = conditional_.reserve(n * n);
  for (Index i = 0; i < n; ++i)
    for (Index j = 0; j < n; ++j)
      c[i * n + j] = precisions_[block * n_factors_ + missing_[i] * width + missing_[j]];
  conditional_score_ = splat(n * kLogTwoPi / 2);
  for (Index k = 0; k < n; ++k) {
    const Vec pivot = max(c[k * n + k], splat(1e-300)), inverse = 1 / pivot;
    conditional_score_ -= log(pivot) / 2;
    c[k * n + k] = splat(1);
    for (Index j = 0; j < n; ++j) c[k * n + j] *= inverse;
    for (Index i = 0; i < n; ++i) {
      if (i == k) continue;
      const Vec multiple = c[i * n + k];
      c[i * n + k] = Vec{};
      for (Index j = 0; j < n; ++j) c[i * n + j] -= multiple * c[k * n + j];
    }
    worker_.tick(n * n * kLanes);
  }
  conditioned_ = missing_, conditioned_block_ = block;
}

LOGLIN_INLINE Vec EmissionKernel::deviations(const double* row, Index block, Vec* d) {
  const Index width = width_;
  const Vec* means = &means_[block * width];
  for (Index j = 0; j < width; ++j) d[j * kStep] = row[j] - means[j];
  if (!has_missing_) return Vec{};
  missing_.clear();
  for (Index j = 0; j < width; ++j)
    if (std::isnan(row[j])) missing_.push_back(j), d[j * kStep] = Vec{};
  const Index n = missing_.size();
  if (n == 0 || n == width) return Vec{};
  if (block != conditioned_block_ || missing_ != conditioned_) condition(block);
  Vec* pulls = pulls_.assign(n, Vec{});
  for (Index i = 0; i < n; ++i) {
    const Vec* precision = &precisions_[block * n_factors_ + missing_[i] * width];
    for (Index j = 0; j < width; ++j) pulls[i] += precision[j] * d[j * kStep];
  }
  for (Index i = 0; i < n; ++i)
    for (Index j = 0; j < n; ++j) d[missing_[i] * kStep] -= conditional_[i * n + j] * pulls[j];
  return conditional_score_;
}

void EmissionKernel::score_full(const double* x, Index n, Index block, double* out) {
  const Index width = width_, step = n_blocks_ * kLanes;
  const Vec* factors = &factors_[block * n_factors_];
  for (Index first = 0; first < n; first += kTile) {
    const Index rows = std::min<Index>(kTile, n - first);
    Vec constants[kTile], squares[kTile] = {}, *d = deviations_.data();
    for (Index r = 0; r < rows; ++r) {
      constants[r] = constants_[block] + deviations(x + (first + r) * width, block, d + r);
      if (Index(missing_.size()) == width) constants[r] = log_weights_[block];
    }
    for (Index i = 0; i < width; ++i) {
      Vec z[kTile] = {};
      for (Index j = 0; j <= i; ++j) {
        LOGLIN_UNROLL
        for (int r = 0; r < kTile; ++r) z[r] += factors[i * width + j] * d[j * kStep + r];
      }
      LOGLIN_UNROLL
      for (int r = 0; r < kTile; ++r) squares[r] += z[r] * z[r];
    }
    for (Index r = 0; r < rows; ++r)  // an overflow may have left NaN, which `max` replaces
      store(out + (first + r) * step + block * kLanes,
            max(constants[r] - squares[r] / 2, splat(-kInfinity)));
  }
}

void EmissionKernel::add_moments(const double* x, Index n, const double* marginals,
                                 double* shares) {
  for (; n > 0; n -= kChunk, x += kChunk * width_) {
    const Index rows = std::min(n, kChunk);
    for (Index r = 0; share_stride && r < rows; ++r)
      for (Index k = r * share_stride; k < (r + 1) * share_stride; k += stride)
        for (Index j = 0; j < stride; j += kLanes)
          store(shares + k + j, load(shares + k + j) * load(marginals + r * stride + j));
    for (Index block = 0; block < n_blocks_; ++block) {
      const double* weights = (share_stride ? shares : marginals) + block * kLanes;
      if (family_ == EmissionFamily::kFull) {
        add_full(x, rows, weights, block);
      } else {
        has_missing_ ? add_columns<true>(x, rows, weights, block)
                     : add_columns<false>(x, rows, weights, block);
      }
    }
    marginals += rows * stride, shares += rows * share_stride;
    worker_.tick(rows * n_blocks_ * kLanes * n_factors_);
  }
}

template <bool kMissing>
void EmissionKernel::add_columns(const double* x, Index n, const double* weights, Index block) {
  constexpr int kMost = kMissing ? 2 : kRegisters == 32 ? 6 : 4;  // columns whose sums fit
  const Index width = width_, step = n_blocks_ * kLanes;
  Vec* moments = &moments_[block * n_moments_];
  for (Index first = 0; first < width; first += kMost) {
    with_constant<kMost>(width - first, [&](auto count) LOGLIN_LAMBDA {
      const Vec* means = &means_[block * width + first];
      constexpr int kCount = count;
      Vec mass{}, observed[kCount] = {}, sums[kCount] = {}, squares[kCount] = {};
      for (Index r = 0; r < n; ++r) {
        const Vec weight = load(weights + r * step);
        mass += weight;
        LOGLIN_UNROLL
        for (int d = 0; d < kCount; ++d) {
          const Vec value = splat(x[r * width + first + d]);
          const Vec deviation =
              kMissing ? where(value == value, value - means[d]) : value - means[d];
          if (kMissing) observed[d] += where(value == value, weight);
          const Vec weighted = weight * deviation;
          sums[d] += weighted, squares[d] += weighted * deviation;
        }
      }
      if (first == 0) moments[0] += mass;
      LOGLIN_UNROLL
      for (int d = 0; d < kCount; ++d) {
        Vec* column = moments + 1 + first + d;
        column[0] += kMissing ? observed[d] : mass;
        column[width] += sums[d], column[2 * width] += squares[d];
      }
    });
  }
}

void EmissionKernel::add_full(const double* x, Index n, const double* weights, Index block) {
  const Index width = width_, step = n_blocks_ * kLanes;
  Vec *moments = &moments_[block * n_moments_], *products = moments + 1 + 2 * width;
  Vec *d = deviations_.data(), *weighted = weighted_.data(), observed{};
  for (Index r = 0; r < n; ++r) {
    const Vec weight = load(weights + r * step);
    deviations(x + r * width, block, d + r);
    moments[0] += weight;
    const Index n_missing = missing_.size();
    if (n_missing == width) continue;
    observed += weight;
    for (Index i = 0; i < n_missing; ++i)
      for (Index j = 0; j <= i; ++j)
        products[missing_[i] * width + missing_[j]] += weight * conditional_[i * n_missing + j];
  }
  // The products go by tiles of two rows and four columns.
  for (Index i = 0; i < width; i += 2) {
    Vec sums[2] = {};
    for (Index r = 0; r < n; ++r) {
      LOGLIN_UNROLL
      for (int a = 0; a < 2; ++a)
        sums[a] += weighted[2 * r + a] = load(weights + r * step) * d[(i + a) * kStep + r];
    }
    for (int a = 0; a < 2 && i + a < width; ++a)
      moments[1 + i + a] += observed, moments[1 + width + i + a] += sums[a];
    for (Index j = 0; j <= i; j += 4) {
      Vec tile[8] = {};
      for (Index r = 0; r < n; ++r) {
        LOGLIN_UNROLL
        for (int k = 0; k < 8; ++k) tile[k] += weighted[2 * r + k % 2] * d[(j + k / 2) * kStep + r];
      }
      LOGLIN_UNROLL
      for (int k = 0; k < 8; ++k)
        if (const Index row = i + k % 2, column = j + k / 2; column <= row && row < width)
          products[row * width + column] += tile[k];
    }
  }
}

void EmissionKernel::write_moments(double* table) const {
  for (Index state = 0; state < n_states_; ++state) {
    for (Index column = state; column < n_mixtures_ * stride; column += stride)
      for (Index k = 0; k < n_moments_; ++k)
        *table++ += moments_[column / kLanes * n_moments_ + k][column % kLanes];
  }
}

}  // namespace loglin
