// Probabilities from counts. Every method here has the form
//
//   p(w | h) = (discounted(h w) + reserved(h) p(w | h without its first word)) / total(h),
//
// ending in the uniform distribution over all words but <s>. A pruned n-gram adds its whole count
// to the reserved mass. reserved / total is then the back-off weight of an ARPA file.
//
// Kneser-Ney is the modified form of Chen and Goodman (1998), as Heafield et al. (2013) state it.
#pragma once

#include <array>
#include <cmath>

#include "ngrams/counts.hpp"

namespace loglin {

enum class Smoothing { kKneserNey, kWittenBell, kAdditive, kNone };

struct Discounts {
  std::array<double, 4> by_count{0, 0.5, 1, 1.5};
  bool estimated = false;

  explicit Discounts(const std::vector<Index>& counts) {
    double n[6] = {};  // how many n-grams have each count
    for (const Index count : counts) ++n[std::min<Index>(count, 5)];
    std::array<double, 4> found{};
    for (int k = 1; k <= 3; ++k) {
      found[k] = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k];
      if (!(n[k] > 0 && found[k] > 0)) return;
    }
    by_count = found, estimated = true;
  }
};

// Fills the scores and back-offs. An n-gram is kept if its count is above its order's threshold.
// Returns the log-likelihood of the counted text, and lists the orders, from 1, whose Kneser-Ney
// discounts could not be estimated.
inline double smooth(NGramCounts& all, Smoothing method, double alpha, const Index* thresholds,
                     std::vector<Index>& fallbacks, Threads threads) {
  double likelihood = 0;
  serial(threads, [&](Worker& worker) {
    const Index n_orders = all.orders.size();
    const double n_words = all.orders[0].size() - 1;
    std::vector<double> lower{1 / n_words};
    std::vector<bool> from_start{false};
    for (Grams& grams : all.orders) grams.table.release();
    for (Index order = 0; order < n_orders; ++order) {
      Grams& grams = all.orders[order];
      const Index n = grams.size();
      const bool top = order + 1 == n_orders;
      std::vector<bool> starts(n);
      for (Index k = 0; k < n; ++k)
        starts[k] = order ? from_start[grams.context(k)] : k == kStartWord;

      // Below the highest order, Kneser-Ney uses continuation counts, and additive smoothing none.
      std::vector<Index> counts = grams.counts;
      if (!top && (method == Smoothing::kKneserNey || method == Smoothing::kAdditive))
        for (Index k = 0; k < n; ++k) counts[k] *= starts[k];
      if (!top && method == Smoothing::kKneserNey)
        for (const Index suffix : all.orders[order + 1].suffixes) ++counts[suffix];
      Discounts discounts(counts);
      if (method != Smoothing::kKneserNey) {
        discounts.by_count = {};
      } else if (n && !discounts.estimated) {
        fallbacks.push_back(order + 1);
      }
      const auto pruned = [&](Index k) { return order && grams.counts[k] <= thresholds[order]; };
      const auto discounted = [&](Index k) {
        return pruned(k) ? 0 : counts[k] - discounts.by_count[std::min<Index>(counts[k], 3)];
      };

      struct Context {
        double total, reserved;
      };
      const double added = method == Smoothing::kAdditive ? alpha * n_words : 0;
      std::vector<Context> contexts(lower.size(), {added, added});
      for (Index k = 0; k < n; ++k) {
        const double total = counts[k] + (method == Smoothing::kWittenBell && counts[k]);
        Context& context = contexts[grams.context(k)];
        context.total += total, context.reserved += total - discounted(k);
      }
      for (Context& context : contexts)
        if (context.total == 0) context = {1, 1};
      worker.tick(20 * n);

      std::vector<double> probabilities;
      for (auto* table : {&probabilities, &grams.scores, &grams.backoffs}) resize_table(*table, n);
      for (Index k = 0; k < n; ++k, worker.tick(50)) {
        const auto [total, reserved] = contexts[grams.context(k)];
        probabilities[k] = (discounted(k) + reserved * lower[grams.suffixes[k]]) / total;
        const double score = std::min(std::log(probabilities[k]), 0.0);
        grams.scores[k] = pruned(k) ? NAN : score;
        if ((top || starts[k]) && grams.counts[k]) likelihood += grams.counts[k] * score;
      }
      if (order == 0) grams.scores[kStartWord] = -kInfinity;
      for (std::size_t k = 0; order && k < contexts.size(); ++k)
        all.orders[order - 1].backoffs[k] = std::log(contexts[k].reserved / contexts[k].total);
      lower.swap(probabilities), from_start.swap(starts);
    }
  });
  return likelihood;
}

}  // namespace loglin
