#include "kernels/exchange.hpp"

#include <cmath>
#include <deque>
#include <numeric>

#include "support/float_lanes.hpp"

namespace loglin {
namespace {

constexpr Index kShortlist = 3;          // classes whose gain is computed exactly
constexpr Index kBatchWork = 4'000'000;  // multiply-adds for each 500 classes between two updates

// f(N + n) - f(N) = n (1 + log m), where m, the identric mean of N and N + n, is near this.
template <class T>
LOGLIN_INLINE T identric_mean(T count, float n) {
  return count + 0.5f * n - (n * n / 24) / (count + 0.3154f * n);
}

// Within 2e-4 for positive x, and 128 for infinity.
LOGLIN_INLINE Reals rough_log2(Reals x) {
  const Reals m = (Reals)(((Ints)x & 0x007fffff) | 0x3f800000) - 1;
  return __builtin_convertvector(((Ints)x >> 23) - 127, Reals) +
         m * (1.43855f + m * (-0.67808f + m * (0.32363f - 0.08429f * m)));
}

// The counts of classes and of their pairs.
class ClassCounts {
 public:
  ClassCounts(const Corpus& next, Index n_classes, const std::int32_t* classes)
      : n(n_classes + 1),
        stride((n + kFloatLanes - 1) / kFloatLanes * kFloatLanes),
        pairs_(n * n),
        totals_(n),
        table_(1 << 15),
        means_((2 * n + 1) * stride, identric_mean(0.0f, 1)) {
    for (std::size_t x = 1; x < table_.size(); ++x) table_[x] = x * std::log(x);
    for (Index word = 0; word < next.n_rows; ++word) {
      for (Index k = next.offsets[word]; k < next.offsets[word + 1]; ++k)
        pairs_[classes[word] * n + classes[next.ids[k]]] += next.values[k];
    }
    for (Index a = 0; a < n; ++a) {
      for (Index b = 0; b < n; ++b) add(a, b, 0);
      add_total(a, std::accumulate(&pairs_[a * n], &pairs_[a * n] + n, 0.0));
    }
  }

  const Index n, stride;

  double f(double x) const { return x < table_.size() ? table_[Index(x)] : x * std::log(x); }
  double pair(Index a, Index b) const { return pairs_[a * n + b]; }
  double total(Index a) const { return totals_[a]; }

  // Rows over the classes c of the mean of N and N + 1, for N[c][b], N[a][c] and N[c].
  const float* before(Index b) const { return &means_[b * stride]; }
  const float* after(Index a) const { return &means_[(n + a) * stride]; }
  const float* totals() const { return &means_[2 * n * stride]; }

  void add(Index a, Index b, double count) {
    const float mean = identric_mean(static_cast<float>(pairs_[a * n + b] += count), 1);
    means_[b * stride + a] = means_[(n + a) * stride + b] = mean;
  }
  void add_total(Index a, double count) {
    means_[2 * n * stride + a] = identric_mean(static_cast<float>(totals_[a] += count), 1);
  }

  double log_likelihood() const {
    double sum = -f(totals_.back());  // the boundary is the only word of its class
    for (const double count : pairs_) sum += f(count);
    for (Index a = 0; a + 1 < n; ++a) sum -= 2 * f(totals_[a]);
    return sum;
  }

 private:
  std::vector<double> pairs_, totals_, table_;
  Buffer<float> means_;
};

// One word's counts with each class beside it. It serves one thread.
class Neighbours {
 public:
  Neighbours(const Corpus& next, const Corpus& previous, ClassCounts& counts, std::int32_t* classes)
      : corpora_{&next, &previous}, counts_(counts), classes_(classes), scores_(counts.stride, 0) {
    for (Side& side : sides_) side.counts.resize(counts.n);
  }

  void read(Index word) {
    word_ = word, own_ = classes_[word];
    for (int s = 0; s < 2; ++s) {
      auto& [listed, counts] = sides_[s];
      for (const Index c : listed) counts[c] = 0;
      listed.clear(), repeats_ = total_ = 0;
      const Corpus& x = *corpora_[s];
      for (Index k = x.offsets[word]; k < x.offsets[word + 1]; total_ += x.values[k++]) {
        const std::int32_t c = classes_[x.ids[k]];
        if (x.ids[k] == word) {
          repeats_ = x.values[k];
          continue;
        }
        if (!counts[c]) listed.push_back(c);
        counts[c] += x.values[k];
      }
    }
  }

  // Returns the best class that the rough scores suggest, which may be the word's own.
  std::int32_t propose() {
    score_roughly();
    Index best = own_;
    double most = gain(own_) + 1e-6;
    float* scores = scores_.data();
    std::fill(scores + counts_.n - 1, scores + counts_.stride, scores[own_] = kNever);
    for (Index k = 0; k < std::min(kShortlist, counts_.n - 2); ++k) {
      Singles tops = load(scores);
      for (Index c = 0; c < counts_.stride; c += kWide<float>) tops = max(tops, load(scores + c));
      float* top = std::find(scores, scores + counts_.n - 2, max_lanes(tops));
      *top = kNever;
      if (const double found = gain(top - scores); found > most) most = found, best = top - scores;
    }
    return static_cast<std::int32_t>(best);
  }

  void move_if_better(std::int32_t c) {
    if (!(gain(c) > gain(own_) + 1e-6)) return;
    for (const auto& [to, sign] : {std::pair<Index, double>{own_, -1}, {c, 1}}) {
      for (const Index b : sides_[0].listed) counts_.add(to, b, sign * sides_[0].counts[b]);
      for (const Index a : sides_[1].listed) counts_.add(a, to, sign * sides_[1].counts[a]);
      counts_.add(to, to, sign * repeats_), counts_.add_total(to, sign * total_);
    }
    classes_[word_] = c;
  }

 private:
  struct Side {
    std::vector<std::int32_t> listed;  // the classes whose count is not 0
    std::vector<double> counts;        // by class
  };

  // The rise in the likelihood when the word, taken out of its class, is put into class c.
  double gain(Index c) const {
    const std::vector<double>&next = sides_[0].counts, &previous = sides_[1].counts;
    const auto rise = [&](Index a, Index b, double count) {
      const double own =
          (a == own_) * next[b] + (b == own_) * (previous[a] + (a == own_) * repeats_);
      const double without = counts_.pair(a, b) - own;
      return counts_.f(without + count) - counts_.f(without);
    };
    const double size = counts_.total(c) - (c == own_) * total_;
    double sum = rise(c, c, next[c] + previous[c] + repeats_);
    for (const Index b : sides_[0].listed) sum += b == c ? 0 : rise(c, b, next[b]);
    for (const Index a : sides_[1].listed) sum += a == c ? 0 : rise(a, c, previous[a]);
    return sum - 2 * (counts_.f(size + total_) - counts_.f(size));
  }

  // `gain` in bits, less a constant, as if the word were in no class, and no pair lay within one.
  void score_roughly() {
    std::fill_n(scores_.data(), counts_.stride, 0);
    add_logs(counts_.totals(), static_cast<float>(total_), -2);
    // A small count adds the logarithm of a product of a few means, and several share one.
    constexpr int kFactors = 5;
    const float* rows[kFactors];
    float steps[kFactors];
    int n = 0;
    for (int s = 0; s < 2; ++s) {
      for (const Index c : sides_[s].listed) {
        const float* means = s ? counts_.after(c) : counts_.before(c);
        const auto count = static_cast<float>(sides_[s].counts[c]);
        if (count > kFactors) add_logs(means, count, 1);
        for (float step = 0; count <= kFactors && step < count; ++step) {
          rows[n] = means, steps[n] = 1.03f * step;
          if (++n < kFactors) continue;
          add_to_scores([=](Index k) {
            const auto at = [&](int i) { return read_lanes(rows[i] + k) + steps[i]; };
            return rough_log2(at(0) * at(1) * (at(2) * at(3)) * at(4));
          });
          n = 0;
        }
      }
    }
    while (n--)
      add_to_scores([=](Index k) { return rough_log2(read_lanes(rows[n] + k) + steps[n]); });
  }

  void add_logs(const float* means, float n, float scale) {
    add_to_scores([=](Index k) {
      return scale * n * rough_log2(identric_mean(max(read_lanes(means + k) - 0.48f, Reals{}), n));
    });
  }

  static Reals read_lanes(const float* from) { return *reinterpret_cast<const Reals*>(from); }

  template <class F>
  LOGLIN_INLINE void add_to_scores(F&& term) {
    float* __restrict scores = scores_.data();
    for (Index k = 0, n = counts_.stride; k < n; k += kFloatLanes)
      *reinterpret_cast<Reals*>(scores + k) += term(k);
  }

  const Corpus* const corpora_[2];
  ClassCounts& counts_;
  std::int32_t* const classes_;
  Index word_ = 0, own_ = 0;
  Side sides_[2];                   // the words after it, and before it
  double repeats_ = 0, total_ = 0;  // how often it follows itself, and occurs
  Buffer<float> scores_;            // by class
};

}  // namespace

// The threads propose moves for a batch of words against the same counts. One thread then checks
// each against the counts as they are, and makes it.
double exchange_words(const Corpus& next, const Corpus& previous, Index n_classes,
                      std::int32_t* classes, Threads threads) {
  ClassCounts counts(next, n_classes, classes);
  const Index n_words = next.n_rows - 1;
  std::vector<Index> work{0};
  for (Index word = 0; word < n_words; ++word) {
    const Index n = next.offsets[word + 1] - next.offsets[word] + previous.offsets[word + 1] -
                    previous.offsets[word];
    work.push_back(work.back() + 20 * n + (std::min(n, n_classes) + 4) * (counts.stride + 50));
  }
  std::deque<Neighbours> workspaces;
  for (int t = 0; t < threads.count; ++t) workspaces.emplace_back(next, previous, counts, classes);
  std::vector<std::int32_t> proposed(n_words);
  std::atomic<bool> stop{false};
  Worker caller(0, {1, threads.interrupted}, stop);  // it hears Ctrl-C between the short batches
  // A small vocabulary gets small batches, in which proposals seldom spoil one another.
  const Index batch = std::min(kBatchWork * (1 + n_classes / 500), work.back() / 100);
  for (Index first = 0, last; first < n_words; first = last) {
    last = std::upper_bound(&work[first + 1], &work[n_words], work[first] + batch) - work.data();
    parallel(threads.for_work(work[last] - work[first]), [&](Worker& worker) {
      Neighbours& neighbours = workspaces[worker.index];
      for (auto [k, end] = worker.share(&work[first], last - first); k < end; ++k) {
        neighbours.read(first + k);
        proposed[first + k] = neighbours.propose();
      }
    });
    for (Index word = first; word < last; ++word) {
      if (proposed[word] == classes[word]) continue;
      workspaces[0].read(word);
      workspaces[0].move_if_better(proposed[word]);
    }
    caller.tick(work[last] - work[first]);
  }
  return counts.log_likelihood();
}

}  // namespace loglin
