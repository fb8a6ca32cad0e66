// Queries the tables of KenLM's probing binary format, where they lie in its file.
//
// An n-gram's key is a 64-bit hash of its words, from the last one back. Each order is a table with
// linear probing, in which the key 0 marks an empty slot. A slot holds the key, a log10 probability
// and, below the highest order, a log10 back-off, both as floats. A probability is never positive,
// so its sign is a flag: it is set if no longer n-gram ends in this one.
#pragma once

#include "ngrams/language_model.hpp"

namespace loglin {

class ProbingModel final : public LanguageModel {
 public:
  struct Table {
    const char* slots;
    Index n_slots, width, n_listed;
  };

  // `ids` has the file's number for each of our words. The first table holds the unigrams' values.
  ProbingModel(std::vector<Table> tables, const std::int32_t* ids, Index n_words, Threads threads)
      : tables_(std::move(tables)), ids_(ids), n_words_(n_words) {
    for (Index k = 0; k < n_words; ++k)
      if (!has_numbers(tables_[0].slots + 8 * Index{ids[k]}, true)) refuse();
    for (Index k = 1; k < order(); ++k) {
      const Table& table = tables_[k];
      const double n_used =
          parallel_sum(threads.for_work(4.0 * table.n_slots), [&](Worker& worker) {
            Index n = 0;
            bool is_fine = true;
            for (auto [i, last] = worker.share(table.n_slots); i < last; ++i) {
              const char* slot = table.slots + i * table.width;
              n += read_bytes<std::uint64_t>(slot) != 0,
                  is_fine &= has_numbers(slot + 8, table.width > 12);
              if (i % 4096 == 0) worker.tick(4 * 4096);
            }
            if (!is_fine) refuse();
            return n;
          });
      // A search ends only at an empty slot.
      if (n_used < table.n_listed || n_used >= table.n_slots) refuse();
    }
  }

  Index order() const override { return tables_.size(); }
  Index n_words() const override { return n_words_; }

 private:
  [[noreturn]] static void refuse() { throw std::invalid_argument("its tables are damaged"); }

  static bool has_numbers(const char* values, bool has_backoff) {
    const float probability = read_bytes<float>(values);
    return (probability == probability) &
           (read_bytes<float>(values + 4 * has_backoff) < 100 || !has_backoff);
  }

  void score_words(ScoredWords& text) const override {
    const std::int32_t n = text.words.size(), *words = text.words.data();
    text.pending.resize(std::max<Index>(text.pending.size(), n));
    text.hashes.resize(n), text.slots.resize(n), text.backoffs.resize(n);
    // A lookup's `place` tells whether an n-gram may end at its position, and extend that far left.
    ScoredWords::Lookup* pending = text.pending.data();
    Index size = 0;
    const auto take = [&](Index t, const char* values, bool has_backoff) {
      const float probability = read_bytes<float>(values);
      text.scores[t] = -kLogTen * std::fabs(probability);
      if (has_backoff) text.backoffs[t] = read_bytes<float>(values + 4);
      if (std::signbit(probability)) text.hashes[t] = kNoLonger;
    };
    for (Index t = 0; t < n; ++t)
      prefetch(tables_[0].slots + 8 * (text.hashes[t] = ids_[words[t]]));
    for (std::int32_t t = 0; t < n; ++t) {
      take(t, tables_[0].slots + 8 * text.hashes[t], true);
      pending[size].position = t, size += t > 0 && words[t - 1] != kEndWord;
    }
    for (Index k = 1; k < order() && size; ++k) {
      const Table& table = tables_[k];
      const auto extends = [&](Index t) {
        return text.lengths[t] == k && text.hashes[t] != kNoLonger;
      };
      // From the last position back, so that each still finds the back-off of its context.
      Index kept = size;
      for (Index end = size, first; end > 0; end = first) {
        first = std::max<Index>(end - 32, 0);
        for (Index i = first; i < end; ++i) {
          const Index t = pending[i].position;
          if (!(pending[i].place = extends(t))) continue;
          const std::uint64_t word = ids_[words[t - k]];
          text.hashes[t] =
              text.hashes[t] * 8978948897894561157u ^ (1 + word) * 17894857484156487943u;
          text.slots[t] = text.hashes[t] % table.n_slots;
          const char* slot = table.slots + text.slots[t] * table.width;
          prefetch(slot), prefetch(slot + 48);
        }
        for (Index i = end - 1; i >= first; --i) {
          const std::int32_t t = pending[i].position;
          const char* found =
              pending[i].place ? find(table, text.hashes[t], text.slots[t]) : nullptr;
          if (!found) {
            text.scores[t] += kLogTen * text.backoffs[t - 1];
            continue;
          }
          take(t, found, k + 1 < order()), text.lengths[t] = k + 1;
          if (t + 1 < n && words[t] != kEndWord) pending[--kept].position = t + 1;
        }
      }
      pending += kept, size -= kept;
    }
  }

  static const char* find(const Table& table, std::uint64_t key, Index i) {
    for (;; i = i + 1 < table.n_slots ? i + 1 : 0) {
      const char* slot = table.slots + i * table.width;
      const auto held = read_bytes<std::uint64_t>(slot);
      if (!held) return nullptr;
      if (held == key) return slot + 8;
    }
  }

  static constexpr std::uint64_t kNoLonger = UINT64_MAX;
  const std::vector<Table> tables_;
  const std::int32_t* const ids_;
  const Index n_words_;
};

}  // namespace loglin
