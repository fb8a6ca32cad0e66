// Products with an n x n Toeplitz matrix, T[i][k] = h(k - i), whose entries are positive.
//
// A small matrix is held whole. With a large one a product is a convolution, which a fast Fourier
// transform takes in n log n steps. Let m >= n be a power of two. A real polynomial modulo
// x^2m + 1 is a complex one modulo x^m - i, and each level of the transform splits a modulus
// x^2k - r^2 into x^k - r and x^k + r. It stops at blocks of one vector, which are multiplied
// directly, so no step moves numbers between lanes.
//
// A transform errs by about 1e-16 of its largest result. For a vector that is not negative, no
// result is below min h / max h of that. So a matrix whose entries spread too far is held whole
// too.
#pragma once

#include <cmath>

#include "kernels/dense.hpp"

namespace loglin {

// Vectors have `stride` numbers, of which those from n on are 0 in arguments, and any in results.
class Toeplitz {
 public:
  // h is read from 1 - n to n - 1.
  Toeplitz(const double* h, Index n) : n(n), stride(padded(n)) {
    const auto [least, most] = std::minmax_element(h + 1 - n, h + n);
    if (n > kLargestWhole && *most <= kWidestSpread * *least) {
      prepare_transforms(h);
      return;
    }
    double* matrix = matrices_.assign(2 * n * stride, 0.0);
    for (const Index sign : {1, -1})
      for (Index i = 0; i < n; ++i, matrix += stride)
        for (Index k = 0; k < n; ++k) matrix[k] = h[sign * (k - i)];
    sums_.assign(n * stride, 0.0);
  }

  const Index n, stride;

  // Makes room for a run of `forward` with steps from 0 up, and then of `backward` down to 0.
  void begin(Index n_steps) {
    n_steps_ = n_steps;
    kept_.reserve(2 * n_steps * (m_ ? m_ : stride));
  }

  // out = a T.
  void forward(Index step, const double* a, double* out) {
    if (!m_) {
      std::copy_n(a, stride, &kept_[step * stride]);
      return write_vector_times_matrix<SumProduct>(a, n, matrices_.data(), stride, out);
    }
    transform(a, &kept_[step * 2 * m_]);
    convolve(&kept_[step * 2 * m_], matrices_.data(), out);
  }

  // out = T b. It also adds a[i] b[k], with this step's a, to the sum for the distance k - i.
  void backward(Index step, const double* b, double* out) {
    if (!m_) {
      double* kept = &kept_[n_steps_ * stride];
      std::copy_n(b, stride, kept + step * stride);
      write_vector_times_matrix<SumProduct>(b, n, &matrices_[n * stride], stride, out);
      if (!step) multiply_add({kept_.data(), 1, stride}, kept, n, n_steps_, stride, sums_.data());
      return;
    }
    transform(b, work_.data());
    correlate(&kept_[step * 2 * m_], work_.data());
    convolve(work_.data(), &matrices_[4 * m_], out);
  }

  // Returns the sums of `backward` for the distances from 1 - n to n - 1.
  std::vector<double> sums_by_distance() {
    std::vector<double> sums(2 * n - 1);
    if (!m_) {
      for (Index i = 0; i < n; ++i)
        for (Index k = 0; k < n; ++k) sums[n - 1 + k - i] += sums_[i * stride + k];
      return sums;
    }
    double* z = work_.assign(2 * m_, 0.0);
    for (Index block = 0; block < n_blocks_; ++block) {
      for (Index i = 0; i < kLanes; ++i) {
        const double* row = &sums_[(block * kLanes + i) * kBlock];
        for (Index k = 0; k < kLanes; ++k) {
          Complex<double> term{row[k], row[kLanes + k]};
          if (k < i) term = term.times(modulus(block).conjugate());
          double* to = z + block * kBlock + (k - i + kLanes) % kLanes;
          to[0] += term.real, to[kLanes] += term.imaginary;
        }
      }
    }
    invert(z);
    for (Index d = 1 - n; d < n; ++d)
      sums[n - 1 + d] = std::max((d < 0 ? -1 : 1) * coefficient(z, d) / n_blocks_, 0.0);
    return sums;
  }

 private:
  static constexpr Index kLargestWhole = 48;
  // Training keeps jumps within a factor of 1e9, so that even the least result has six digits.
  static constexpr double kWidestSpread = 2e9;
  static constexpr Index kBlock = 2 * kLanes;  // a vector of real parts, then one of imaginary

  template <class T>
  struct Complex {
    T real, imaginary;

    LOGLIN_INLINE Complex conjugate() const { return {real, -imaginary}; }
    LOGLIN_INLINE Complex times(Complex<double> z) const {
      return {real * z.real - imaginary * z.imaginary, imaginary * z.real + real * z.imaginary};
    }
    LOGLIN_INLINE Complex plus(Complex x, Complex<double> z) const {  // this + x z
      return {real + x.real * z.real - x.imaginary * z.imaginary,
              imaginary + x.imaginary * z.real + x.real * z.imaginary};
    }
  };
  using Block = Complex<Vec>;

  static LOGLIN_INLINE Block read(const double* at) { return {load(at), load(at + kLanes)}; }
  static LOGLIN_INLINE void write(double* at, Block z) {
    store(at, z.real), store(at + kLanes, z.imaginary);
  }

  // The r for which a block of a spectrum is a polynomial modulo x^kLanes - r.
  Complex<double> modulus(Index block) const {
    return roots_[(n_blocks_ + block) / 2].times({block % 2 ? -1.0 : 1.0, 0});
  }

  // Where a real polynomial keeps its term of a degree, or for a negative degree minus that term.
  double& coefficient(double* z, Index degree) const {
    const Index k = degree < 0 ? degree + m_ : degree;
    return z[k / kLanes * kBlock + k % kLanes + (degree < 0) * kLanes];
  }

  void prepare_transforms(const double* h) {
    for (m_ = 2 * kLanes; m_ < n;) m_ *= 2;
    n_blocks_ = m_ / kLanes;
    constexpr double kPi = 3.141592653589793;
    std::vector<double> angles(2 * n_blocks_, kPi / 2);
    roots_.resize(n_blocks_);
    for (Index k = 1; k < n_blocks_; ++k) {
      const double half = angles[k] / 2;
      roots_[k] = {std::cos(half), std::sin(half)};
      angles[2 * k] = half, angles[2 * k + 1] = half - std::copysign(kPi, half);
    }
    // For T and then its transpose: each block's terms of the degrees from -kLanes to kLanes - 1.
    double* table = matrices_.reserve(8 * m_);
    for (const Index sign : {1, -1}) {
      double* z = work_.assign(2 * m_, 0.0);
      for (Index d = 1 - n; d < n; ++d)
        coefficient(z, d) = (d < 0 ? -1 : 1) * h[sign * d] / n_blocks_;
      split(z, 1);
      for (Index block = 0; block < n_blocks_; ++block, table += 2 * kBlock) {
        const Block terms = read(z + block * kBlock), wrapped = terms.times(modulus(block));
        write(table, {wrapped.real, terms.real});
        write(table + kBlock, {wrapped.imaginary, terms.imaginary});
      }
    }
    sums_.assign(m_ * kBlock, 0.0);
  }

  // Calls f(low, high, root) for the pairs of blocks of the level that has `n_parts` moduli.
  template <class F>
  LOGLIN_INLINE void for_pairs(double* z, Index n_parts, F&& f) const {
    const Index half = m_ / n_parts;
    const Complex<double>* roots = &roots_[n_parts];
    for (Index part = 0; part < n_parts; ++part, z += half) {
      const Complex<double> root = roots[part];
      for (const double* end = z + half; z < end; z += kBlock) f(z, z + half, root);
    }
  }

  void split(double* z, Index n_parts) const {
    for (; n_parts < n_blocks_; n_parts *= 2) {
      for_pairs(z, n_parts, [](double* low, double* high, Complex<double> root) LOGLIN_LAMBDA {
        const Block a = read(low), sum = a.plus(read(high), root);
        write(low, sum), write(high, {2 * a.real - sum.real, 2 * a.imaginary - sum.imaginary});
      });
    }
  }

  // Undoes `split`, but for a factor of `n_blocks_`.
  void invert(double* z) const {
    for (Index n_parts = n_blocks_ / 2; n_parts; n_parts /= 2) {
      for_pairs(z, n_parts, [](double* low, double* high, Complex<double> root) LOGLIN_LAMBDA {
        const Block a = read(low), b = read(high);
        write(low, {a.real + b.real, a.imaginary + b.imaginary});
        write(high, Block{a.real - b.real, a.imaginary - b.imaginary}.times(root.conjugate()));
      });
    }
  }

  // The first level is simpler, since x is real.
  void transform(const double* x, double* z) const {
    const Index half = m_ / 2, size = stride;
    for_pairs(z, 1, [&, k = Index{0}](double* low, double* high, auto root) mutable {
      const Vec a = load(x + k), b = half + k < size ? load(x + half + k) : Vec{};
      write(low, {a + root.real * b, root.imaginary * b});
      write(high, {a - root.real * b, -root.imaginary * b});
      k += kLanes;
    });
    split(z, 2);
  }

  void convolve(const double* spectrum, const double* table, double* out) {
    double* z = work_.data();
    for (Index at = 0, end = 2 * m_; at < end; at += kBlock, table += 2 * kBlock) {
      Block sum{};
      LOGLIN_UNROLL
      for (int i = 0; i < kLanes; ++i)
        sum = sum.plus({load(table + kLanes - i), load(table + kBlock + kLanes - i)},
                       {spectrum[at + i], spectrum[at + kLanes + i]});
      write(z + at, sum);
    }
    invert(z);
    for (Index k = 0, end = stride; k < end; k += kLanes) store(out + k, load(z + 2 * k));
  }

  // Adds the products of b's terms with those of a(1 / x), which are the conjugates of a's.
  void correlate(const double* a, const double* b) {
    double* sums = sums_.data();
    for (Index at = 0, end = 2 * m_; at < end; at += kBlock) {
      const Block terms = read(b + at);
      LOGLIN_UNROLL
      for (int i = 0; i < kLanes; ++i, sums += kBlock)
        write(sums, read(sums).plus(terms, {a[at + i], -a[at + kLanes + i]}));
    }
  }

  Index m_ = 0, n_blocks_ = 0, n_steps_ = 0;  // m is 0 for a matrix that is held whole
  std::vector<Complex<double>> roots_;        // a heap: number k splits into 2 k and 2 k + 1
  Buffer<double> matrices_;                   // T and its transpose, or their spectra
  Buffer<double> kept_;                       // each step's a and then b, or the spectrum of a
  Buffer<double> sums_;                       // of a[i] b[k], or of such products in each block
  Buffer<double> work_;                       // one spectrum
};

}  // namespace loglin
