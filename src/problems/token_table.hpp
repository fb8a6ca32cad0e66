// A fitted model's weights, arranged to score raw tokens through its templates.
//
// Each attribute's name is taken apart once, into a template and the numbers of its values, so that
// tagging spells and hashes no names. It is bound by memory, so the weights are packed.
// Building it takes about as long as tagging 100,000 tokens by their names.
#pragma once

#include <array>

#include "features/readings.hpp"
#include "kernels/packed_rows.hpp"
#include "problems/weight_table.hpp"
#include "support/perfect_hash.hpp"

namespace loglin {

class TokenTable : public TokenScorer {
 public:
  // Null if the table would be too large, or the names too ambiguous.
  static std::unique_ptr<TokenTable> make(const std::vector<Template>& templates, Index n_views,
                                          const StringTable& names, const FeatureIndex& pairs,
                                          const double* weights, Worker& worker) {
    if (pairs.size() + names.size() * (pairs.n_labels / 32 + 1) > kMostCells) return nullptr;
    auto table = std::make_unique<TokenTable>(pairs, n_views);
    std::vector<Readings> found;
    for (const Template& pattern : templates) found.emplace_back(pattern, table->values_);
    std::vector<std::uint32_t> rows(names.size());
    for (Index a = 0; a < names.size(); ++a, worker.tick(200)) {
      const Index first = pairs.first(a), last = pairs.first(a + 1);
      if (std::all_of(weights + first, weights + last, [](double w) { return w == 0; })) continue;
      rows[a] = table->rows_.add(weights, first, last, [&](Index j) { return pairs.label(j); });
      for (Readings& each : found)
        if (!each.add(names[a], a)) return nullptr;
    }
    for (std::size_t k = 0; k < templates.size(); ++k, worker.listen())
      if (!found[k].attributes.empty() && !table->add_lookup(templates[k], found[k], rows))
        return nullptr;
    auto& all = table->lookups_;
    table->n_few_ =
        std::stable_partition(all.begin(), all.end(), [](const Lookup& each) { return each.few; }) -
        all.begin();
    return table;
  }

  TokenTable(const FeatureIndex& pairs, Index n_views)
      : n_labels_(pairs.n_labels),
        values_(n_views),
        rows_(n_labels_, pairs.n_attributes, pairs.size()) {}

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

  // Each step misses the cache, so it is taken for a whole block of tokens before the next.
  void score(const Corpus& x, Index first, Index n, double* out) const override {
    const Index n_lookups = lookups_.size();
    std::vector<Block> digits(places_.size()), rows(n_lookups);
    std::vector<Keys> keys(n_lookups);
    for (Index t = 0; t < n; t += kBlock) {
      const Index size = std::min(kBlock, n - t);
      for (std::size_t k = 0; k < places_.size(); ++k)
        read(places_[k], x, first + t, size, digits[k]);
      for (Index k = 0; k < n_lookups; ++k)
        ask_for_slots(lookups_[k], digits.data(), size, keys[k], rows[k]);
      for (Index k = 0; k < n_lookups; ++k) ask_for_rows(lookups_[k], size, keys[k], rows[k]);
      rows_.sum(rows.data(), n_few_, n_lookups, size, out + t * padded(n_labels_));
    }
  }

 private:
  static constexpr Index kBlock = 32, kMostCells = 1 << 27;
  static constexpr Index kFew = 40'000;  // so many of one template's weights stay in the cache
  using Block = std::array<std::uint32_t, kBlock>;
  using Keys = std::array<std::uint64_t, kBlock>;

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
  struct __attribute__((packed)) Slot {
    std::uint64_t key;
    std::uint32_t row;
  };
  // A key with a digit of 0 belongs to no attribute.
  struct Lookup {
    std::vector<Digit> digits;
    Buffer<std::uint32_t> rows;  // by key; or else there are slots
    Buffer<Slot> slots;
    PerfectHash hash;
    bool few;  // whether its rows are kept whole
  };

  bool add_lookup(const Template& pattern, const Readings& found,
                  const std::vector<std::uint32_t>& rows) {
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
    if (n_keys >= 0x1p63) return false;
    const Index n = found.attributes.size();
    const std::int32_t* value = found.digits.data();
    std::vector<std::uint64_t> keys(n, lookup.digits.empty());
    for (std::uint64_t& key : keys)
      for (const auto [place, base] : lookup.digits)
        key = key * base + (places_[place].view < 0 ? 1 : *value++);
    lookup.few = n * padded(n_labels_) <= kFew;
    const auto row = [&](Index k) {
      return lookup.few ? rows_.keep_whole(rows[found.attributes[k]]) : rows[found.attributes[k]];
    };
    if (n_keys <= std::max(16.0 * n, 1e5)) {
      lookup.rows.assign(static_cast<Index>(n_keys) + 1, 0);
      for (Index k = 0; k < n; ++k) lookup.rows[keys[k]] = row(k);
      return true;
    }
    if (!lookup.hash.build(keys)) return false;
    lookup.slots.assign(lookup.hash.size(), {});
    for (Index k = 0; k < n; ++k) lookup.slots[lookup.hash(keys[k])] = {keys[k], row(k)};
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
                                       Key* __restrict keys) {
    std::fill_n(keys, kBlock, lookup.digits.empty());
    for (const auto [place, base] : lookup.digits)
      for (Index t = 0; t < kBlock; ++t)
        keys[t] = keys[t] * static_cast<Key>(base) + digits[place][t];
  }

  // Writes where each token's row will be found.
  __attribute__((noinline)) static void ask_for_slots(const Lookup& lookup, const Block* digits,
                                                      Index n, Keys& keys, Block& at) {
    if (const std::uint32_t* rows = lookup.rows.data()) {
      write_keys(lookup, digits, at.data());
      for (Index t = 0; !lookup.few && t < n; ++t) prefetch(rows + at[t]);
      return;
    }
    write_keys(lookup, digits, keys.data());
    for (Index t = 0; t < n; ++t) at[t] = lookup.hash(keys[t]);
    for (Index t = 0; t < n; ++t) prefetch(&lookup.slots[at[t]]);
  }

  // Replaces that by the row.
  __attribute__((noinline)) void ask_for_rows(const Lookup& lookup, Index n, const Keys& keys,
                                              Block& at) const {
    if (const std::uint32_t* rows = lookup.rows.data()) {
      for (Index t = 0; t < n; ++t) at[t] = rows[at[t]];
    } else {
      for (Index t = 0; t < n; ++t) {
        const Slot& slot = lookup.slots[at[t]];
        at[t] = slot.row & -std::uint32_t{slot.key == keys[t]};
      }
    }
    for (Index t = 0; !lookup.few && t < n; ++t) rows_.ask_for(at[t]);
  }

  const Index n_labels_;
  std::vector<StringTable> values_;  // by view
  std::vector<Place> places_;
  std::vector<Lookup> lookups_;
  Index n_few_ = 0;
  PackedRows rows_;
};

}  // namespace loglin
