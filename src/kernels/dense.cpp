#include "kernels/dense.hpp"

namespace loglin {

template <class Ring>
void write_vector_times_matrix(const double* x, Index n, const double* matrix, Index stride,
                               double* out) {
  vector_times_matrix<Ring>(x, n, matrix, stride,
                            [out](Index j, Vec v) LOGLIN_LAMBDA { store(out + j, v); });
}

template void write_vector_times_matrix<SumProduct>(const double*, Index, const double*, Index,
                                                    double*);
template void write_vector_times_matrix<MaxSum>(const double*, Index, const double*, Index,
                                                double*);

template <class Real>
void multiply_add(Strided<std::common_type_t<Real>> a, const Real* b, Index rows, Index depth,
                  Index stride, Real* c) {
  // A tile's strip of b stays in the first-level cache. A transposed `a` must stay there too, and
  // rows that lie far apart share few of the cache's sets.
  const Index most = a.column_step == 1 ? 320 : stride * sizeof(Real) <= 96 ? 128 : 64;
  for (Index k = 0; k < depth; k += most) {
    for_tiles<kTileWidth, Real>(stride, [&](auto width, Index column) {
      // Rows of features stream from memory, so the first strip prefetches the four after next.
      const bool streams = a.column_step == 1 && column == 0 && k == 0;
      const Index n = std::min(most, depth - k);
      const Spaced<const Real> strip{b + k * stride + column, stride};
      for (Index i = 0; i < rows; i += 4) {
        const Strided<Real> from{a.data + i * a.row_step + k * a.column_step, a.row_step,
                                 a.column_step};
        const Spaced<Real> to{c + i * stride + column, stride};
        if (streams && i + 4 <= rows) {
          multiply_tile<4, decltype(width)::value, 4>(from, strip, n, to,
                                                      from.data + 8 * a.row_step);
          continue;
        }
        with_constant<4>(rows - i, [&](auto height) LOGLIN_LAMBDA {
          multiply_tile<height, decltype(width)::value, 0>(from, strip, n, to, strip.data);
        });
      }
    });
  }
}

template void multiply_add(Strided<double>, const double*, Index, Index, Index, double*);
template void multiply_add(Strided<float>, const float*, Index, Index, Index, float*);

}  // namespace loglin
