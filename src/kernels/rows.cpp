#include "kernels/rows.hpp"

#include "kernels/softmax.hpp"
#include "kernels/sparse.hpp"

namespace loglin {
namespace {

constexpr Index kBlock = 64;  // rows whose logarithms are taken together

// `largest` passes over NaN. Beside a finite score it shows in the sum; this finds it elsewhere.
bool holds_nan(const double* scores, Index n) {
  return std::any_of(scores, scores + n, [](double score) { return score != score; });
}

void normalize_block(const double* scores, Index n_rows, Index n, double* log_z, double* p) {
  double totals[kBlock];
  std::fill_n(totals, kBlock, 1.0);
  for (Index r = 0; r < n_rows; ++r) log_z[r] = largest(scores + r * n, n);
  for (Index r = 0; r < n_rows; ++r, scores += n) {
    double total = sum_exp(scores, n, log_z[r], p ? p + r * n : nullptr);
    if (total >= 1) {
      totals[r] = total;
    } else if (log_z[r] != -kInfinity || holds_nan(scores, n)) {
      log_z[r] = std::numeric_limits<double>::quiet_NaN();
    }
    total = 1 / total;
    for (Index j = 0; p && j < n; ++j) p[r * n + j] *= total;
  }
  for (Index r = 0; r < n_rows; r += kLanes) store(totals + r, log(load(totals + r)));
  for (Index r = 0; r < n_rows; ++r) log_z[r] += totals[r];
}

}  // namespace

void normalize_rows(const double* scores, Index n_rows, Index n, double* log_z,
                    double* probabilities, Threads threads) {
  parallel(threads.for_work(4.0 * n_rows * n), [&](Worker& worker) {
    const auto [first, last] = worker.share(n_rows);
    for (Index r = first; r < last; r += kBlock) {
      normalize_block(scores + r * n, std::min(kBlock, last - r), n, log_z + r,
                      probabilities ? probabilities + r * n : nullptr);
      worker.tick(20 * kBlock * n);
    }
  });
}

void take_logs(const double* values, Index n, double* out, Threads threads) {
  const auto log_of = [](Vec x) LOGLIN_LAMBDA {
    const Mask is_subnormal = x < std::numeric_limits<double>::min();
    const Vec logs = log(x * (is_subnormal ? splat(0x1p64) : splat(1)));
    return x == 0 ? splat(-kInfinity) : is_subnormal ? logs - 64 * 0.6931471805599453 : logs;
  };
  parallel(threads.for_work(4.0 * n), [&](Worker& worker) {
    auto [k, last] = worker.share(n);
    for (; k + kLanes <= last; k += kLanes) store(out + k, log_of(load(values + k)));
    store_first(out + k, last - k, log_of(load_first(values + k, last - k, 1)));
  });
}

void multiply_rows(const Corpus& x, const double* matrix, Index n, double* out, Threads threads) {
  const Index n_entries = x.offsets[x.n_rows];
  parallel(threads.for_work(n_entries * (n + 4.0)), [&](Worker& worker) {
    const auto [first, last] = worker.share(x.offsets, x.n_rows);
    for (Index r = first; r < last; ++r) {
      const Index at = x.offsets[r];
      const SparseRow row{x.ids + at, x.values ? x.values + at : nullptr, x.offsets[r + 1] - at,
                          n_entries - at};
      worker.tick(row.size * (n + 4));
      if (n == 1) {
        out[r] = sparse_dot(row, matrix, [](double weight) { return weight; });
        continue;
      }
      const auto read = [&](const double* from, Index j, bool at_end) LOGLIN_LAMBDA {
        return at_end && j + kLanes > n ? load_first(from, n - j, 0) : load(from);
      };
      const auto take = [&](Index j, Vec sum) LOGLIN_LAMBDA {
        if (j + kLanes <= n) return store(out + r * n + j, sum);
        store_first(out + r * n + j, n - j, sum);
      };
      for_tiles<kSparseTile>(padded(n), [&](auto width, Index column) {
        gather<width>(row, matrix, n, column, read, take);
      });
    }
  });
}

}  // namespace loglin
