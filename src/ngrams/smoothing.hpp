// Probabilities from counts. Every method here has the form
//
//   p(w | h) = (discounted(h w) + reserved(h) p(w | h without its first word)) / total(h),
//
// ending in the uniform distribution over all words but <s>. A pruned n-gram adds its whole count
// to the reserved mass. reserved / total is then the back-off weight of an ARPA file.
//
// Kneser-Ney is the modified form of Chen and Goodman (1998), as Heafield et al. (2013) state it.
#pragma once

#include "ngrams/backoff_model.hpp"
#include "ngrams/counting.hpp"

namespace loglin {

enum class Smoothing { kKneserNey, kWittenBell, kAdditive, kNone };

struct Discounts {
  std::array<double, 4> by_count{0, 0.5, 1, 1.5};

  // Takes how many n-grams have each count up to 4. Returns false if those do not suffice.
  bool estimate(const double* n) {
    std::array<double, 4> found{};
    for (int k = 1; k <= 3; ++k) {
      found[k] = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k];
      if (!(n[k] > 0 && found[k] > 0)) return false;
    }
    return by_count = found, true;
  }
};

class Estimation {
 public:
  // An n-gram is kept if its count is above its order's threshold.
  Estimation(Smoothing method, double alpha, std::vector<Index> thresholds, Threads threads)
      : method_(method), alpha_(alpha), thresholds_(std::move(thresholds)), sort_(threads) {}

  double log_likelihood = 0;     // of the counted text
  std::vector<Index> fallbacks;  // the orders, from 1, whose discounts could not be estimated

  // Empties the stream, to make room.
  NGramModel* run(WordStream& text, Index n_words) {
    NGramCounts all(text, n_words, thresholds_.size(), sort_);
    text.clear(), sort_.release();
    added_ = method_ == Smoothing::kAdditive ? alpha_ * (n_words - 1) : 0;
    for (std::size_t order = 0; order < all.levels.size(); ++order) smooth(all, order);
    finish(all.levels.back(), [](Index) { return 1.0; });
    all.levels[0].scores[kStartWord] = -kInfinity;
    prune(all.levels);
    auto model = std::make_unique<NGramModel>();
    model->levels = std::move(all.levels);
    return model.release();
  }

 private:
  // Each n-gram's number of different words before it. It is 0 for just those that open with <s>.
  Array<std::uint32_t> count_continuations(Index n, const Array<std::int32_t>& suffixes) {
    Array<std::uint32_t> counts;
    counts.resize_unset(n);
    const auto suffix = [suffixes = suffixes.data()](Index k) { return suffixes[k]; };
    sort_.distribute<std::int32_t>(suffixes.size(), n, suffix, suffix);
    sort_.for_runs<std::int32_t>([&](std::int32_t* id, std::int32_t* end, Index low, Index high) {
      std::fill(counts.data() + low, counts.data() + high, 0);
      for (; id < end; ++id) ++counts[*id];
    });
    return counts;
  }

  // Fills a level's `scores` with probabilities, and finishes the level below.
  void smooth(NGramCounts& all, Index order) {
    Level& level = all.levels[order];
    const Index n = level.size(), n_contexts = order ? all.levels[order - 1].size() : 1;
    const bool is_top = order + 1 == Index(all.levels.size());
    const auto continuations =
        is_top ? Array<std::uint32_t>() : count_continuations(n, all.suffixes[order + 1]);
    const auto is_longest = [&](Index k) { return is_top || !continuations[k]; };
    // Below the highest order, Kneser-Ney uses continuation counts, and additive smoothing none.
    const auto adjusted = [&](Index k) -> std::uint32_t {
      if (is_longest(k) || method_ == Smoothing::kWittenBell || method_ == Smoothing::kNone)
        return level.codes[k];
      return method_ == Smoothing::kKneserNey ? continuations[k] : 0;
    };
    const Discounts discounts = discounts_of(order, n, adjusted);

    Array<std::int32_t> ids = std::move(all.suffixes[order]);
    double* scores = level.scores.resize_unset(n);
    if (order) {
      sort_.gather(
          n, all.levels[order - 1].scores, [&](Index k) { return ids[k]; },
          [=](Index k, double lower) { scores[k] = lower; });
    } else {
      std::fill_n(scores, n, 1.0 / (n - 1));
    }

    struct Record {
      std::uint32_t context : 31, is_pruned : 1, count;
      double probability;  // at first that of the lower order
    };
    list_contexts(level, ids, sort_.threads);
    sort_.distribute<Record>(
        n, n_contexts, [&](Index k) { return ids[k]; },
        [&](Index k) {
          const bool is_pruned = order && level.codes[k] <= thresholds_[order];
          return Record{static_cast<std::uint32_t>(ids[k]), is_pruned, adjusted(k), scores[k]};
        });
    ids = {};
    if (is_top) level.scores = {};  // memory peaks here, so they make way for the back-offs
    Array<double> backoffs;
    backoffs.resize_unset(n_contexts);
    sort_.for_runs<Record>([&](Record* first, Record* end, Index low, Index high) {
      const auto discounted = [&](const Record* r) {
        return r->is_pruned ? 0 : r->count - discounts.by_count[std::min<Index>(r->count, 3)];
      };
      struct Context {
        double total, reserved;
      };
      std::vector<Context> contexts(high - low, {added_, added_});
      for (const Record* r = first; r < end; ++r) {
        const double total = double(r->count) + (method_ == Smoothing::kWittenBell && r->count);
        Context& context = contexts[r->context - low];
        context.total += total, context.reserved += total - discounted(r);
      }
      for (Index k = low; k < high; ++k) {
        Context& context = contexts[k - low];
        if (context.total == 0) context = {1, 1};
        backoffs[k] = context.reserved / context.total;
      }
      for (Record* r = first; r < end; ++r) {
        const auto [total, reserved] = contexts[r->context - low];
        r->probability = (discounted(r) + reserved * r->probability) / total;
      }
    });
    if (order) finish(all.levels[order - 1], [&](Index k) { return backoffs[k]; });
    backoffs = {}, scores = level.scores.resize_unset(n);
    sort_.replay<Record>([=](Index k, const Record* r) { scores[k] = r->probability; });
    if (is_top) sort_.release();
    longest_.resize_unset(n);
    parallel(sort_.threads.for_work(n), [&](Worker& worker) {
      for (auto [k, last] = worker.share(n); k < last; ++k) longest_[k] = is_longest(k);
    });
  }

  template <class Adjusted>
  Discounts discounts_of(Index order, Index n, Adjusted&& adjusted) {
    Discounts discounts;
    if (method_ != Smoothing::kKneserNey) return discounts.by_count = {}, discounts;
    const Threads threads = sort_.threads.for_work(4.0 * n);
    std::vector<std::array<Index, 24>> found(threads.count);
    parallel(threads, [&](Worker& worker) {
      std::array<Index, 24> sizes{};  // four tallies, so that equal counts do not wait in line
      for (auto [k, last] = worker.share(n); k < last; ++k)
        ++sizes[4 * std::min<Index>(adjusted(k), 5) + (k & 3)];
      found[worker.index] = sizes;
    });
    double sizes[6] = {};
    for (const auto& share : found)
      for (int j = 0; j < 24; ++j) sizes[j / 4] += share[j];
    if (!discounts.estimate(sizes) && n) fallbacks.push_back(order + 1);
    return discounts;
  }

  // Takes the logarithms of a level, once the one above has no more need of its probabilities.
  template <class BackoffOf>
  void finish(Level& level, BackoffOf&& backoff_of) {
    log_likelihood +=
        parallel_sum(sort_.threads.for_work(30.0 * level.size()), [&](Worker& worker) {
          double sum = 0;
          for (auto [k, last] = worker.share(level.size()); k < last; ++k, worker.tick(30)) {
            level.scores[k] = std::min(std::log(level.scores[k]), 0.0);
            if (longest_[k] && level.codes[k]) sum += level.codes[k] * level.scores[k];
          }
          return sum;
        });
    encode_pairs(level, backoff_of, sort_.threads);
    for (double& backoff : level.backoffs) backoff = std::log(backoff);
  }

  // Lays out again each level that loses n-grams, or whose contexts have new ids.
  void prune(std::vector<Level>& levels) {
    Array<std::int32_t> new_ids, contexts, origins;
    for (std::size_t order = 1; order < levels.size(); ++order) {
      if (!thresholds_[order]) continue;
      const Level& old = levels[order];
      list_contexts(old, contexts, sort_.threads);
      if (!new_ids.empty())
        sort_.gather(
            old.size(), new_ids, [&](Index k) { return contexts[k]; },
            [&](Index k, std::int32_t id) { contexts[k] = id; });
      new_ids.resize_unset(old.size());
      const auto at = [&](Index k) {
        const std::int32_t context = old.count(k) > thresholds_[order] ? contexts[k] : -1;
        return Occurrence{context, old.tags[k] >> old.shift, std::int32_t(k), old.codes[k]};
      };
      Level level = place_ngrams(sort_, old.size(), levels[order - 1].size(), at, origins,
                                 [&](Index k, std::int32_t id) { new_ids[k] = id; });
      level.scores.resize_unset(level.size());
      sort_.gather(
          level.size(), old.scores, [&](Index k) { return origins[k]; },
          [&](Index k, double score) { level.scores[k] = score; });
      // The weights that were summed are the old codes, of which many are no longer used.
      contexts.resize_unset(level.size());
      for (Index k = 0; k < level.size(); ++k)
        contexts[k] = level.codes[k], level.codes[k] = old.counts[contexts[k]];
      encode_pairs(level, [&](Index k) { return old.backoffs[contexts[k]]; }, sort_.threads);
      levels[order] = std::move(level);
    }
  }

  const Smoothing method_;
  const double alpha_;
  const std::vector<Index> thresholds_;
  DistributionSort sort_;
  double added_ = 0;
  Array<bool> longest_;  // of the unfinished level: whether no longer n-gram holds its occurrences
};

}  // namespace loglin
