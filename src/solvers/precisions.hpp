// A problem's packed weights in double or in single precision, for dual passes.
#pragma once

#include "problems/single.hpp"

namespace loglin {

class InDouble {
 public:
  using Real = double;

  explicit InDouble(const Problem& problem) : layout(problem.layout), problem_(problem) {}

  const Layout& layout;

  Index padded_size(Index n_parts) const { return n_parts; }
  void clear(Buffer<double>& packed) const { SetUp::clear(packed, layout.size, 0.0); }
  std::unique_ptr<Cursor> open(Worker& worker) const { return problem_.open(worker); }

  double loss(const double* packed, Index first, Index last, Worker& worker) const {
    return open(worker)->accumulate(problem_.design, first, last, packed, {}, nullptr);
  }

 private:
  const Problem& problem_;
};

// Rounding lets the weights drift from the sum that they stand for. That moves the fixed point's
// objective by l2 times the square of the drift, far below any tolerance that this is used for.
class InSingle {
 public:
  using Real = float;

  explicit InSingle(const Problem& problem)
      : layout(single_layout(problem)),
        problem_(problem),
        design_(problem_.examples.corpus, layout) {
    design_.deal_lists(problem_.examples.starts, problem_.size());
  }

  const Layout layout;

  Index padded_size(Index n_parts) const {
    return n_parts / problem_.layout.stride * layout.stride;
  }

  void clear(Buffer<float>& packed) const {
    SetUp::clear(packed, layout.size, -0.0f);
    serial({1, nullptr}, [&](Worker& worker) {
      layout.for_weights(worker, [&](Index, Index slot) { packed[slot] = 0; });
    });
  }

  std::unique_ptr<SingleCursor> open(Worker& worker) const {
    return std::unique_ptr<SingleCursor>(problem_.open_single(design_, worker));
  }

  double loss(const float* packed, Index first, Index last, Worker& worker) const {
    return open(worker)->accumulate(first, last, packed, nullptr, [] {});
  }

 private:
  const Problem& problem_;
  BasicDesign<float> design_;
};

}  // namespace loglin
