// The M-step for a table of translation probabilities t(f | e), with a Dirichlet prior alpha on
// each of the V target words. The table may fill much of the memory, so it is updated in place.
//
//   smoothed (Moore, 2004):      t = (c(e, f) + alpha) / (c(e) + V alpha)
//   variational Bayes:           t = exp(digamma(c(e, f) + alpha) - digamma(c(e) + V alpha))
//
// Both keep rare source words from collecting links. Each returns the prior's term of the
// objective, and writes to `floors` the value of t for a pair with no count.
#pragma once

#include <cmath>

#include "alignment_records.hpp"
#include "support/threads.hpp"

namespace loglin {

// log Gamma(x) and its derivative for x > 0, by Stirling's series at an argument of at least 10.
// std::lgamma writes to a global variable, and there is no std::digamma.
struct LogGamma {
  double value, digamma;

  explicit LogGamma(double x) {
    double product = 1, slope = 0;  // x (x + 1) ... and its derivative
    for (; x < 10; x += 1) slope = slope * x + product, product *= x;
    // B(2k) / 2k for the Bernoulli numbers B, from k = 6 down to 1.
    constexpr double kTerms[] = {-691. / 32760, 1. / 132, -1. / 240, 1. / 252, -1. / 120, 1. / 12};
    constexpr double kHalfLogTwoPi = 0.9189385332046727;
    const double log_x = std::log(x), r = 1 / x;
    double series = 0, derivative = 0;
    for (int k = 0; k < 6; ++k) {
      series = series * r * r + kTerms[k] * (1. / (11 - 2 * k));
      derivative = derivative * r * r + kTerms[k];
    }
    value = (x - 0.5) * log_x - x + kHalfLogTwoPi + series * r - std::log(product);
    digamma = log_x - 0.5 * r - derivative * r * r - slope / product;
  }
};

class TranslationUpdate {
 public:
  // A table of more than kLargeTable pairs is pruned of those with a count below kMinCount, when
  // that makes it a tenth smaller.
  static constexpr Index kLargeTable = 100'000;
  static constexpr double kMinCount = 1e-4;

  TranslationUpdate(const std::int32_t* sources, const double* counts, Index size, Index n_sources)
      : sources_(sources), counts_(counts), size_(size), totals_(n_sources) {
    for (Index k = 0; k < size; ++k) totals_[sources[k]] += counts[k];
    if (size <= kLargeTable) return;
    kept.resize(size);
    Index n_kept = 0;
    for (Index k = 0; k < size; ++k)
      n_kept += kept[k] = counts[k] >= kMinCount * std::min(totals_[sources[k]], 1.0);
    if (10 * n_kept >= 9 * size) kept.clear();
  }

  // With alpha = 0 this is maximum likelihood, and `floors` is left as it is.
  double smoothed(double alpha, Index n_words, double* t, double* floors, Threads threads) const {
    const double prior = alpha * n_words;
    std::vector<double> normalizers(totals_.size());
    double penalty = 0;
    for (std::size_t e = 0; e < totals_.size(); ++e) {
      normalizers[e] = totals_[e] + prior > 0 ? totals_[e] + prior : 1;
      if (alpha > 0) penalty -= prior * std::log(floors[e] = alpha / normalizers[e]);
    }
    return penalty - alpha * sum_over_kept(threads, [&](Index k) {
                       t[k] = (counts_[k] + alpha) / normalizers[sources_[k]];
                       return alpha > 0 ? std::log1p(counts_[k] / alpha) : 0;
                     });
  }

  // Returns the KL divergence of the Dirichlet posterior from the prior.
  double variational(double alpha, Index n_words, double* t, double* floors,
                     Threads threads) const {
    const LogGamma of_alpha(alpha), of_prior(alpha * n_words);
    std::vector<double> digammas(totals_.size());
    double divergence = 0;
    for (std::size_t e = 0; e < totals_.size(); ++e) {
      const LogGamma of_total(totals_[e] + alpha * n_words);
      digammas[e] = of_total.digamma, floors[e] = std::exp(of_alpha.digamma - of_total.digamma);
      divergence += of_total.value - of_prior.value;
    }
    return divergence + sum_over_kept(threads, [&](Index k) {
             const LogGamma of_count(counts_[k] + alpha);
             const double log_t = of_count.digamma - digammas[sources_[k]];
             t[k] = std::exp(log_t);
             return counts_[k] * log_t - of_count.value + of_alpha.value;
           });
  }

  std::vector<std::uint8_t> kept;  // for each pair; empty if none is pruned

 private:
  template <class F>
  double sum_over_kept(Threads threads, F&& f) const {
    double sum = 0;
    serial(threads, [&](Worker& worker) {
      for (Index k = 0; k < size_; ++k, worker.tick(50))
        if (kept.empty() || kept[k]) sum += f(k);
    });
    return sum;
  }

  const std::int32_t* sources_;
  const double* counts_;
  const Index size_;
  std::vector<double> totals_;  // c(e)
};

}  // namespace loglin
