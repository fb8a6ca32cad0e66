// A fitted model's weights, arranged to score raw tokens through its templates.
//
// Each attribute's name is taken apart once, into a template and the numbers of its values, so that
// tagging spells and hashes no names. It is bound by memory, so an attribute gets as little as will
// hold its weights: part of its slot, a list in one cache line, or a padded row.
// Building it takes about as long as tagging 50,000 tokens by their names.
#pragma once

#include <array>

#include "features/readings.hpp"
#include "problems/weight_table.hpp"
#include "support/perfect_hash.hpp"

namespace loglin {

class TokenTable : public TokenScorer {
 public:
  // Null if the table would be too large, or the names too ambiguous.
  static std::unique_ptr<TokenTable> make(const std::vector<Template>& templates, Index n_views,
                                          const StringTable& names, const Pairs& pairs,
                                          const double* weights, Worker& worker) {
    auto table = std::make_unique<TokenTable>(pairs.n_labels, n_views);
    std::vector<Readings> found;
    for (const Template& pattern : templates) found.emplace_back(pattern, table->values_);
    for (Index a = 0; a < names.size(); ++a, worker.tick(200)) {
      if (count(pairs, weights, a) == 0) continue;
      for (Readings& each : found)
        if (!each.add(names[a], a)) return nullptr;
    }
    return table->arrange(templates, found, pairs, weights) ? std::move(table) : nullptr;
  }

  TokenTable(Index n_labels, Index n_views)
      : n_labels_(n_labels), stride_(padded(n_labels)), values_(n_views) {}

  // Column by column: each token's distance from the start, from the end, and each view's number.
  void write_rows(const Column* views, const Index* starts, Index n_sequences,
                  std::int32_t* columns) const override {
    const Index n = starts[n_sequences];
    for (Index s = 0; s < n_sequences; ++s) {
      for (Index t = starts[s]; t < starts[s + 1]; ++t) {
        columns[t] = std::min<Index>(t - starts[s], INT32_MAX - 1);
        columns[n + t] = std::min<Index>(starts[s + 1] - 1 - t, INT32_MAX - 1);
      }
    }
    for (std::size_t v = 0; v < values_.size(); ++v) {
      std::vector<std::int32_t> known(views[v].values->size() + 1, -1);
      values_[v].find_all(views[v].values->strings(), known.data() + 1);
      for (Index t = 0; t < n; ++t) columns[(2 + v) * n + t] = known[views[v].ids[t] + 1] + 1;
    }
  }

  void score_all(const Corpus& x, double* out, Threads threads) const override {
    score_unpadded(*this, x, n_labels_, out, threads);
  }

  void score(const Corpus& x, Index first, Index n, double* out) const override {
    std::vector<Block> digits(places_.size()), rows(lookups_.size());
    Additions terms(kBlock * lookups_.size());
    for (Index t = 0; t < n; t += kBlock) {
      const Index size = std::min(kBlock, n - t);
      for (std::size_t k = 0; k < places_.size(); ++k)
        read(places_[k], x, first + t, size, digits[k]);
      score_block(digits.data(), size, rows.data(), terms, out + t * stride_);
    }
  }

 private:
  static constexpr Index kBlock = 64;
  static constexpr Index kFew = 12'000;  // a template with no more attributes gives each a row
  static constexpr double kMostBytes = 1 << 28;
  using Block = std::array<std::uint32_t, kBlock>;

  // A few weights in one cache line, where a row would take several. Spare ones are 0.
  struct alignas(64) List {
    static constexpr int kSize = 6;
    double weights[kSize];
    std::uint16_t labels[kSize];
  };
  struct Slot {
    static constexpr int kList = 0xfffe, kRow = 0xffff;
    std::uint64_t key : 48, label : 16;
    std::uint64_t content;  // the bits of a label's weight, a list's number, or where a row starts
  };
  // What templates read of a token's surroundings. Without a view, it is 1 where the offset leads
  // past the end, and else 0.
  struct Place {
    Index view, offset;
    std::vector<std::int32_t> beyond;  // by distance past the end: the value that stands there

    bool operator==(const Place& other) const {
      return view == other.view && offset == other.offset && beyond == other.beyond;
    }
  };
  struct Digit {
    Index place;
    std::uint64_t base;
  };
  // A key with a digit of 0 belongs to no attribute.
  struct Lookup {
    std::vector<Digit> digits;
    std::vector<std::uint32_t> rows;  // by key; or else there are slots
    Buffer<Slot> slots;
    PerfectHash hash;  // of the slots; if it has no size, keys are places themselves
    Index n_attributes;
  };

  static Index count(const Pairs& pairs, const double* weights, Index a) {
    return std::count_if(weights + pairs.first(a), weights + pairs.first(a + 1),
                         [](double weight) { return weight != 0; });
  }

  bool arrange(const std::vector<Template>& templates, const std::vector<Readings>& found,
               const Pairs& pairs, const double* weights) {
    std::vector<const Readings*> used;
    std::vector<std::vector<std::uint64_t>> keys;
    Index n_rows = 1, n_lists = 1;  // the first of each is all zeros
    const auto has_row = [&](const Lookup& lookup, Index a) {
      return !lookup.rows.empty() ||
             count(pairs, weights, a) > std::min<Index>(List::kSize, stride_ / 3);
    };
    for (std::size_t k = 0; k < templates.size(); ++k) {
      if (found[k].attributes.empty()) continue;
      if (!add_lookup(templates[k], found[k], keys.emplace_back())) return false;
      used.push_back(&found[k]);
      for (const Index a : found[k].attributes)
        has_row(lookups_.back(), a) ? ++n_rows : n_lists += count(pairs, weights, a) > 1;
    }
    if (8.0 * n_rows * stride_ > kMostBytes) return false;
    rows_.assign(n_rows * stride_, 0.0), std::fill_n(lists_.reserve(n_lists), n_lists, List{});
    n_rows = n_lists = 1;
    for (std::size_t k = 0; k < used.size(); ++k) {
      Lookup& lookup = lookups_[k];
      const std::uint64_t* next = keys[k].data();
      for (const Index a : used[k]->attributes) {
        Slot slot = has_row(lookup, a) ? as_row(pairs, weights, a, n_rows++)
                                       : as_list(pairs, weights, a, n_lists);
        const std::uint64_t key = slot.key = *next++;
        if (lookup.rows.empty()) lookup.slots[lookup.hash.size() ? lookup.hash(key) : key] = slot;
        if (!lookup.rows.empty()) lookup.rows[key] = static_cast<std::uint32_t>(slot.content);
      }
    }
    return true;
  }

  Slot as_row(const Pairs& pairs, const double* weights, Index a, Index row) {
    for (Index j = pairs.first(a); j < pairs.first(a + 1); ++j)
      rows_[row * stride_ + pairs.label(j)] = weights[j];
    return {0, Slot::kRow, static_cast<std::uint64_t>(row * stride_)};
  }

  // A single weight stays in the slot.
  Slot as_list(const Pairs& pairs, const double* weights, Index a, Index& n_lists) {
    List list{};
    int n = 0;
    for (Index j = pairs.first(a); j < pairs.first(a + 1); ++j)
      if (weights[j] != 0) list.weights[n] = weights[j], list.labels[n++] = pairs.label(j);
    if (n == 1) return {0, list.labels[0], read_bytes<std::uint64_t>((const char*)list.weights)};
    lists_[n_lists] = list;
    return {0, Slot::kList, static_cast<std::uint64_t>(n_lists++)};
  }

  // Also writes the key of each reading.
  bool add_lookup(const Template& pattern, const Readings& found,
                  std::vector<std::uint64_t>& keys) {
    Lookup& lookup = lookups_.emplace_back();
    double n_keys = 1;
    const auto add_digit = [&](const Place& place, std::uint64_t base) {
      const Index k = std::find(places_.begin(), places_.end(), place) - places_.begin();
      if (k == static_cast<Index>(places_.size())) places_.push_back(place);
      lookup.digits.push_back({k, base});
      n_keys *= static_cast<double>(base);
    };
    if (pattern.where != Template::kEverywhere)
      add_digit({-1, pattern.where == Template::kFirst ? -1 : 1, {}}, 2);
    for (const Reference& each : pattern.references) {
      const StringTable& values = values_[each.view];
      std::vector<std::int32_t> beyond(pattern.pad ? std::abs(each.offset) + 1 : 0);
      for (Index far = 1; pattern.pad && far <= std::abs(each.offset); ++far)
        beyond[far] = values.find(past_the_end(each.offset < 0 ? -far : far)) + 1;
      add_digit({each.view, each.offset, beyond}, values.size() + 1);
    }
    if (n_keys >= 0x1p48) return false;
    const Index n_attributes = lookup.n_attributes = found.attributes.size();
    const std::int32_t* value = found.digits.data();
    keys.assign(n_attributes, lookup.digits.empty());
    for (std::uint64_t& key : keys)
      for (const auto [place, base] : lookup.digits)
        key = key * base + (places_[place].view < 0 ? 1 : *value++);
    if (n_keys <= 1 << 18 && n_attributes <= kFew) {
      lookup.rows.resize(static_cast<std::size_t>(n_keys) + 1);
    } else if (n_keys <= 4.0 * n_attributes) {
      lookup.slots.assign(static_cast<Index>(n_keys), {});
    } else {
      if (!lookup.hash.build(keys)) return false;
      lookup.slots.assign(lookup.hash.size(), {});
    }
    return true;
  }

  void read(const Place& place, const Corpus& x, Index first, Index n, Block& digits) const {
    const std::int32_t* room = x.ids + (place.offset > 0) * x.n_rows + first;
    const auto reach = static_cast<std::int32_t>(std::abs(place.offset));
    if (place.view < 0) {
      for (Index t = 0; t < n; ++t) digits[t] = room[t] == 0;
      return;
    }
    const Index at = first + place.offset, from = std::clamp<Index>(-at, 0, n);
    const Index to = std::clamp<Index>(x.n_rows - at, from, n);
    const std::int32_t* values = x.ids + (2 + place.view) * x.n_rows;
    digits.fill(0);
    for (Index t = from; t < to; ++t) digits[t] = values[at + t] & -(room[t] >= reach);
    for (Index t = 0; !place.beyond.empty() && t < n; ++t)
      if (room[t] < reach) digits[t] = place.beyond[reach - room[t]];
  }

  template <class Key>
  LOGLIN_INLINE static void write_keys(const Lookup& lookup, const Block* digits,
                                       Key (&keys)[kBlock]) {
    std::fill_n(keys, kBlock, lookup.digits.empty());
    for (const auto [place, base] : lookup.digits)
      for (Index t = 0; t < kBlock; ++t)
        keys[t] = keys[t] * static_cast<Key>(base) + digits[place][t];
  }

  // What a block's tokens add beside the small tables' rows: an entry for each slot that was found.
  struct Additions {
    explicit Additions(Index n) {
      contents.reserve(n), cells.reserve(n);
      singles.reserve(n), lists.reserve(n), rows.reserve(n);
    }
    Buffer<std::uint64_t> contents;              // at first the keys
    Buffer<std::uint32_t> cells;                 // where in the scores; at first, in the slots
    Buffer<std::uint32_t> singles, lists, rows;  // the entries of each kind
    Index n_singles, n_lists, n_rows;
  };

  void ask_for_slots(const Block* digits, Index n, Additions& found) const {
    std::uint64_t keys[kBlock], *wanted = found.contents.data();
    std::uint32_t* places = found.cells.data();
    for (const Lookup& lookup : lookups_) {
      if (!lookup.rows.empty()) continue;
      write_keys(lookup, digits, keys);
      const Slot* slots = lookup.slots.data();
      const bool hashed = lookup.hash.size();
      for (Index t = 0; t < n; ++t, ++places) {
        *places = hashed ? lookup.hash(keys[t]) : static_cast<std::uint32_t>(keys[t]);
        prefetch(slots + *places);
      }
      wanted = std::copy_n(keys, n, wanted);
    }
  }

  // Sorts what the slots hold by kind, without a branch.
  void find_additions(Index n, Additions& found) const {
    std::uint64_t* contents = found.contents.data();
    std::uint32_t *singles = found.singles.data(), *lists = found.lists.data();
    std::uint32_t *rows = found.rows.data(), *cells = found.cells.data(), k = 0;
    for (const Lookup& lookup : lookups_) {
      if (!lookup.rows.empty()) continue;
      std::uint32_t labels[kBlock];
      const Slot* slots = lookup.slots.data();
      for (Index t = 0; t < n; ++t) {
        const Slot slot = slots[cells[k + t]];
        const std::uint64_t hit = -std::uint64_t{slot.key == contents[k + t]};
        contents[k + t] = slot.content & hit, labels[t] = slot.label & hit;
      }
      for (Index t = 0; t < n; ++t)
        cells[k + t] = t * stride_ + (labels[t] < Slot::kList ? labels[t] : 0);
      for (Index t = 0; t < n; ++t, ++k) {
        const std::uint32_t label = labels[t],
                            is_single = (label < Slot::kList) & (contents[k] != 0);
        *singles = *lists = *rows = k;
        singles += is_single, rows += (label + 1) >> 16, lists += ((label + 2) >> 16) & ~label & 1;
      }
    }
    found.n_singles = singles - found.singles.data();
    found.n_lists = lists - found.lists.data(), found.n_rows = rows - found.rows.data();
  }

  void ask_for_row(std::uint64_t row) const {
    for (Index j = 0; j < 24; j += 8) prefetch(rows_.data() + row + j);
  }

  // Each step misses the cache, so it is taken for the whole block before the next.
  void score_block(const Block* digits, Index n, Block* chosen, Additions& found,
                   double* out) const {
    ask_for_slots(digits, n, found);
    Index n_small = 0;
    for (const Lookup& lookup : lookups_) {
      if (lookup.rows.empty()) continue;
      std::uint32_t keys[kBlock];
      write_keys(lookup, digits, keys);
      Block& own = chosen[n_small++];
      for (Index t = 0; t < n; ++t) own[t] = lookup.rows[keys[t]];
      for (Index t = 0; lookup.n_attributes > kFew / 8 && t < n; ++t) ask_for_row(own[t]);
    }
    find_additions(n, found);
    const std::uint64_t* contents = found.contents.data();
    const std::uint32_t *cells = found.cells.data(), *rows = found.rows.data();
    std::uint32_t *singles = found.singles.data(), *lists = found.lists.data();
    for (Index k = 0; k < found.n_rows; ++k) ask_for_row(contents[rows[k]]);
    for (Index k = 0; k < found.n_lists; ++k) prefetch(&lists_[contents[lists[k]]]);
    for_tiles<kSparseTile>(stride_, [&](auto count, Index column) {
      constexpr int kWidth = count;
      const double* table = rows_.data() + column;
      for (Index t = 0; t < n; ++t) {
        Vec sum[kWidth] = {};
        for (Index k = 0; k < n_small; ++k) {
          LOGLIN_UNROLL
          for (int j = 0; j < kWidth; ++j) sum[j] += load(table + chosen[k][t] + j * kLanes);
        }
        LOGLIN_UNROLL
        for (int j = 0; j < kWidth; ++j) store(out + t * stride_ + column + j * kLanes, sum[j]);
      }
      for (Index k = 0; k < found.n_rows; ++k) {
        const double* row = table + contents[rows[k]];
        double* to = out + cells[rows[k]] + column;
        LOGLIN_UNROLL
        for (int j = 0; j < kWidth * kLanes; j += kLanes) add_to(to + j, load(row + j));
      }
    });
    add_each(
        found.n_singles, [&](Index k) { return out + cells[singles[k]]; },
        [&](Index k) { return read_bytes<double>((const char*)&contents[singles[k]]); });
    // The first weight of every list, then the second, then the third of those that have one.
    const auto list = [&](Index k) -> const List& { return lists_[contents[lists[k]]]; };
    for (Index j = 0, n_left = found.n_lists; n_left; ++j) {
      add_each(
          n_left, [&](Index k) { return out + cells[lists[k]] + list(k).labels[j]; },
          [&](Index k) { return list(k).weights[j]; });
      if (j == 0) continue;
      Index n_longer = 0;
      for (Index k = 0; j + 1 < List::kSize && k < n_left; ++k) {
        const bool longer = list(k).weights[j + 1] != 0;
        lists[n_longer] = lists[k], n_longer += longer;
      }
      n_left = n_longer;
    }
  }

  const Index n_labels_, stride_;
  std::vector<StringTable> values_;  // by view
  std::vector<Place> places_;
  std::vector<Lookup> lookups_;
  Buffer<double> rows_;
  Buffer<List> lists_;
};

}  // namespace loglin
