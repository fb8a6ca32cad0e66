// The part of a classifier's Hessian that lies between its dense columns and its intercepts.
//
// A row's curvature in its scores is a sum of terms c (e_k - e_j)(e_k - e_j)'. A softmax has one
// for each pair of labels, with c = p_k p_j. A label that stands against a score of 0 has one with
// no e_j, and c = p (1 - p). So each term needs one symmetric product X' diag(c) X, of which half
// is computed, and no entry is the difference of two large sums.
#pragma once

#include "records.hpp"
#include "support/simd.hpp"

namespace loglin {

class DenseHessian {
 public:
  static constexpr Index kBatch = 64;  // the most rows that `add` takes

  DenseHessian(const Corpus& corpus, bool has_intercepts, Index n_labels, bool is_softmax)
      : corpus_(corpus),
        n_columns_(corpus.n_dense + has_intercepts),
        width_(corpus.n_dense ? (padded(n_columns_) + kRows - 1) / kRows * kRows : 0),
        rows_(kBatch * width_, 0.0),
        scaled_(kBatch * width_, 0.0) {
    for (Index k = 0; corpus.n_dense && k < n_labels; ++k) {
      if (!is_softmax) terms_.emplace_back(k, -1);
      for (Index j = 0; is_softmax && j < k; ++j) terms_.emplace_back(k, j);
    }
    sums_.assign(terms_.size() * width_ * width_, 0.0);
  }

  // Adds n rows from `first` on, given their weights, and their probabilities `stride` apart.
  void add(Index first, Index n, const double* weights, const double* p, Index stride,
           Worker& worker) {
    const Index n_dense = corpus_.n_dense;
    for (Index r = 0; r < n; ++r) {
      std::copy_n(corpus_.dense + (first + r) * n_dense, n_dense, &rows_[r * width_]);
      if (n_columns_ > n_dense) rows_[r * width_ + n_dense] = 1;
    }
    double* sums = sums_.data();
    for (const auto& [k, j] : terms_) {
      for (Index r = 0; r < n; ++r) {
        const double* row = p + r * stride;
        const double curvature = weights[r] * row[k] * (j < 0 ? 1 - row[k] : row[j]);
        for (Index a = r * width_; a < (r + 1) * width_; a += kLanes)
          store(&scaled_[a], curvature * load(&rows_[a]));
      }
      add_lower_half(n, sums);
      sums += width_ * width_;
      worker.tick(n * width_ * width_ / 2);
    }
  }

  // A dense column may have sparse entries too. The caller adds such an entry's products to the
  // column's row of the matrix, and this adds their transposes, which `finish` cannot mirror.
  // `curvature` is the example's, between label k and each label.
  void add_sparse_entry(Index example, Index column, double value, Index k, const double* curvature,
                        double* hessian, Index size, Index stride) const {
    const Index n_dense = corpus_.n_dense;
    for (Index a = 0; a < n_columns_; ++a) {
      const double product = a < n_dense ? value * corpus_.dense[example * n_dense + a] : value;
      double* out = hessian + (first_weight(a, size, stride) + k) * size + column * stride;
      for (Index j = 0; j < stride; ++j) out[j] += product * curvature[j];
    }
  }

  // Adds the sums to a matrix over packed weights, whose rows for the dense columns come first and
  // whose row of intercepts comes last. Those rows also get their entries for the other attributes,
  // from the rows of those, which must be complete.
  void finish(double* hessian, Index size, Index stride) const {
    const Index n_dense = corpus_.n_dense, end = size - (n_columns_ - n_dense) * stride;
    const auto start = [&](Index a) { return first_weight(a, size, stride); };
    const double* sums = sums_.data();
    for (const auto& [k, j] : terms_) {
      for (Index a = 0; a < n_columns_; ++a) {
        for (Index b = 0; b < n_columns_; ++b) {
          const double sum = sums[std::max(a, b) * width_ + std::min(a, b)];
          double* block = hessian + start(a) * size + start(b);
          block[k * size + k] += sum;
          if (j < 0) continue;
          block[j * size + j] += sum, block[k * size + j] -= sum, block[j * size + k] -= sum;
        }
      }
      sums += width_ * width_;
    }
    for (Index a = 0; a < n_columns_; ++a)
      for (Index row = start(a); row < start(a) + stride; ++row)
        for (Index other = n_dense * stride; other < end; ++other)
          hessian[row * size + other] = hessian[other * size + row];
  }

 private:
  static constexpr int kRows = 4;  // of a tile of sums, which stays in registers

  // The position of a dense column's first packed weight, or after those of the first intercept.
  Index first_weight(Index a, Index size, Index stride) const {
    return a < corpus_.n_dense ? a * stride : size - stride;
  }

  // sums += scaled' rows, as far as the tiles that the diagonal crosses.
  void add_lower_half(Index n, double* sums) const {
    for (Index a = 0; a < n_columns_; a += kRows) {
      for_tiles<3>(padded(a + kRows), [&](auto vectors, Index b) LOGLIN_LAMBDA {
        constexpr int kVectors = vectors;
        Vec tile[kRows][kVectors] = {};
        const double *left = &scaled_[a], *right = &rows_[b];
        for (Index r = 0; r < n; ++r, left += width_, right += width_) {
          LOGLIN_UNROLL
          for (int i = 0; i < kRows; ++i) {
            LOGLIN_UNROLL
            for (int v = 0; v < kVectors; ++v) tile[i][v] += left[i] * load(right + v * kLanes);
          }
        }
        LOGLIN_UNROLL
        for (int i = 0; i < kRows; ++i) {
          LOGLIN_UNROLL
          for (int v = 0; v < kVectors; ++v)
            add_to(sums + (a + i) * width_ + b + v * kLanes, tile[i][v]);
        }
      });
    }
  }

  const Corpus& corpus_;
  const Index n_columns_, width_;               // the second with padding
  std::vector<std::pair<Index, Index>> terms_;  // (k, j), where -1 stands for the score of 0
  Buffer<double> rows_, scaled_;                // kBatch x width_: X, and diag(c) X
  Buffer<double> sums_;                         // width_ x width_ for each term
};

}  // namespace loglin
