// Expands templates over columns of tokens into rows of attribute numbers.
//
// An attribute is a string, but few are ever spelled out. Each template first numbers the distinct
// combinations of values that it meets, which takes integer work alone, and only those are written
// and looked up. Templates are independent of each other, so threads take them in turn.
#pragma once

#include <numeric>
#include <string>
#include <utility>

#include "records.hpp"
#include "support/string_table.hpp"

namespace loglin {

// A value for each token.
struct Column {
  const StringTable* values;
  const std::int32_t* ids;  // -1 where the token has none
};

struct Reference {
  std::string before;  // text that precedes the value in the attribute
  Column column;
  Index offset;
  Index view;  // the column's number among those that the templates read
};

struct Template {
  enum Where { kEverywhere, kFirst, kLast };
  std::vector<Reference> references;
  std::string after;
  Where where = kEverywhere;
  bool pad = false;  // past the ends, read _B-1, _B+1, ... as CRF++ does; otherwise give nothing
};

// The value that stands so far before the start, or after the end.
inline std::string past_the_end(Index far) {
  return (far < 0 ? "_B" : "_B+") + std::to_string(far);
}

// Scores tokens without their attributes. Its corpus has the rows that `write_rows` gives.
class TokenScorer : public Scorer {
 public:
  // Writes two numbers more than there are views, for each token.
  virtual void write_rows(const Column* views, const Index* starts, Index n_sequences,
                          std::int32_t* rows) const = 0;
};

class Expansion {
 public:
  Expansion(const std::vector<Template>& templates, const Index* starts, Index n_sequences)
      : templates_(templates),
        starts_(starts),
        n_sequences_(n_sequences),
        n_(starts[n_sequences]) {}

  // Writes n + 1 offsets, and at most one attribute number for each token and template. Attributes
  // that the table lacks are added if `grow`, and dropped otherwise.
  void run(StringTable& table, bool grow, Index* offsets, std::int32_t* ids,
           Threads threads) const {
    const Index n_templates = templates_.size();
    // Template by template, a number for each token. It is read in order, so it needs no Buffer.
    const std::unique_ptr<std::int32_t[]> all(new std::int32_t[n_templates * n_]);
    const auto renumber = [&](Index k, const Strings& names) {
      std::vector<std::int32_t> known(names.size() + 1, -1);
      grow ? table.add_all(names, known.data() + 1) : table.find_all(names, known.data() + 1);
      for (Index t = k * n_; t < (k + 1) * n_; ++t) all[t] = known[all[t] + 1];
    };
    // The costliest go first, so that the threads finish together.
    std::vector<Index> order(n_templates);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](Index a, Index b) { return n_keys(templates_[a]) > n_keys(templates_[b]); });
    std::vector<Strings> kept(grow ? n_templates : 0);
    std::atomic<Index> next{0};
    parallel(threads.for_work(20.0 * n_ * n_templates), [&](Worker& worker) {
      KeyNumbers numbers;
      Strings reused;
      for (Index turn; (turn = next++) < n_templates; worker.tick(50 * n_)) {
        const Index k = order[turn];
        reused.clear();
        number(templates_[k], &all[k * n_], grow ? kept[k] : reused, numbers);
        if (!grow) renumber(k, reused);
      }
    });
    serial(threads, [&](Worker& worker) {
      for (Index k = 0; grow && k < n_templates; ++k, worker.tick(50 * n_))
        renumber(k, std::exchange(kept[k], {}));
    });
    transpose(all.get(), offsets, ids, threads);
  }

 private:
  // From template order to token order, without the -1s. Counting first frees the copying of any
  // dependence between tokens.
  void transpose(const std::int32_t* all, Index* offsets, std::int32_t* ids,
                 Threads threads) const {
    const Index n_templates = templates_.size();
    std::vector<std::int32_t> counts(n_);
    for (Index k = 0; k < n_templates; ++k)
      for (Index t = 0; t < n_; ++t) counts[t] += all[k * n_ + t] >= 0;
    offsets[0] = 0;
    for (Index t = 0; t < n_; ++t) offsets[t + 1] = offsets[t] + counts[t];
    parallel(threads.for_work(2.0 * n_ * n_templates), [&](Worker& worker) {
      const auto [first, last] = worker.share(n_);
      for (Index t = first; t < last; ++t) {
        std::int32_t* to = ids + offsets[t];
        for (Index k = 0; k < n_templates; ++k)
          if (const std::int32_t id = all[k * n_ + t]; id >= 0) *to++ = id;
      }
    });
  }

  // Numbers distinct 64-bit keys: directly if they are small, and else by open addressing.
  class KeyNumbers {
   public:
    void reset(double n_possible, Index most) {
      direct_ = n_possible <= 4.0 * most;
      keys_.clear();
      while (!direct_ && (Index{1} << bits_) < most + most / 2 + 1) ++bits_;
      numbers_.assign(direct_ ? static_cast<Index>(n_possible) : Index{1} << bits_, -1);
    }

    // A number that has not been given before is the count of those that have.
    std::int32_t operator()(std::uint64_t key) {
      std::size_t at = home(key);
      while (!direct_ && numbers_[at] >= 0 && keys_[numbers_[at]] != key)
        at = (at + 1) & (numbers_.size() - 1);
      if (numbers_[at] < 0) {
        numbers_[at] = static_cast<std::int32_t>(keys_.size());
        keys_.push_back(key);
      }
      return numbers_[at];
    }

    void prefetch(std::uint64_t key) const { __builtin_prefetch(&numbers_[home(key)]); }

   private:
    std::size_t home(std::uint64_t key) const {
      return direct_ ? key : key * 0x9e3779b97f4a7c15 >> (64 - bits_);
    }

    bool direct_ = true;
    int bits_ = 1;
    std::vector<std::int32_t> numbers_;
    std::vector<std::uint64_t> keys_;
  };

  // How many combinations of values a template could meet.
  static double n_keys(const Template& pattern) {
    double product = 1;
    for (const Reference& each : pattern.references)
      product *= static_cast<double>(each.column.values->size() + 1);
    return product;
  }

  // Gives each token the number of its attribute among `names`, or -1.
  void number(const Template& pattern, std::int32_t* out, Strings& names,
              KeyNumbers& numbers) const {
    const double n_possible = n_keys(pattern);
    Index lowest = 0, highest = 0;
    for (const Reference& each : pattern.references) {
      lowest = std::min(lowest, each.offset);
      highest = std::max(highest, each.offset);
    }
    const bool keyed = n_possible < 1e19;
    numbers.reset(keyed ? n_possible : 0, n_);
    std::vector<std::int32_t> name_of;  // by key number
    std::vector<std::uint64_t> keys;
    std::fill_n(out, n_, -1);
    for (Index s = 0; s < n_sequences_; ++s) {
      const Index first = starts_[s], end = starts_[s + 1];
      const Index from = pattern.where == Template::kLast ? std::max(first, end - 1) : first;
      const Index to = pattern.where == Template::kFirst ? std::min(end, first + 1) : end;
      // The tokens in [inner, outer) have all their references within the sequence.
      const Index inner = std::min(to, std::max(from, first - lowest));
      const Index outer = std::max(inner, std::min(to, end - highest));
      for (Index t = from; (pattern.pad || !keyed) && t < to; ++t)
        if (t < inner || t >= outer ? pattern.pad : !keyed)
          out[t] = spell(pattern, t, first, end, names);
      if (!keyed || inner == outer) continue;
      keys.assign(outer - inner, 0);
      for (const Reference& each : pattern.references) {
        const std::int32_t* ids = each.column.ids + (inner + each.offset);
        const std::uint64_t base = each.column.values->size() + 1;
        for (Index k = 0; k < outer - inner; ++k) keys[k] = keys[k] * base + (ids[k] + 1);
      }
      for (const std::uint64_t key : keys) numbers.prefetch(key);
      for (Index t = inner; t < outer; ++t) {
        const std::size_t k = numbers(keys[t - inner]);
        if (k == name_of.size()) name_of.push_back(spell(pattern, t, first, end, names));
        out[t] = name_of[k];
      }
    }
  }

  // Returns -1 if a token has no value.
  static std::int32_t spell(const Template& pattern, Index t, Index first, Index end,
                            Strings& names) {
    for (const Reference& each : pattern.references) {
      const Index at = t + each.offset;
      names.extend(each.before);
      if (at < first || at >= end) {
        names.extend(past_the_end(at < first ? at - first : at - end + 1));
      } else if (each.column.ids[at] >= 0) {
        names.extend((*each.column.values)[each.column.ids[at]]);
      } else {
        names.abandon();
        return -1;
      }
    }
    names.push(pattern.after);
    return static_cast<std::int32_t>(names.size() - 1);
  }

  const std::vector<Template>& templates_;
  const Index* starts_;
  const Index n_sequences_, n_;
};

}  // namespace loglin
