// A hash table from tuples of value ids to attribute numbers, for one template.
//
// It uses linear probing and is at most half full. A slot holds its whole key, so a look-up usually
// reads one cache line. The model file stores the slots as they are, so the hash function is part
// of the file format.
#pragma once

#include <array>
#include <stdexcept>
#include <utility>

#include "support/array.hpp"
#include "support/huge_pages.hpp"

namespace loglin {

class KeyMap {
 public:
  explicit KeyMap(Index arity, Index n_slots = 2) : arity_(arity) {
    reserve(n_slots);
    std::fill_n(cells_.data(), n_cells(), -1);
  }

  Index size() const { return size_; }

  // Slot after slot: the value ids, then the attribute. An empty slot has the attribute -1.
  void append_cells(std::vector<std::int32_t>& out) const {
    out.insert(out.end(), cells_.data(), cells_.data() + n_cells());
  }

  // Borrows the cells of a stored map whose ids are below `n_values`, and returns how many keys it
  // has.
  Index restore(const std::int32_t* cells, Index n_cells, Index n_values) {
    const Index n_slots = n_cells / (arity_ + 1);
    if (n_cells % (arity_ + 1) || n_slots < 2 || n_slots > Index{1} << 31 ||
        n_slots & (n_slots - 1))
      throw std::invalid_argument("a table of keys has the wrong size");
    Index size = 0;
    bool damaged = false;
    for (const std::int32_t* slot = cells; slot < cells + n_cells; slot += arity_ + 1) {
      const bool used = slot[arity_] >= 0;
      size += used;
      damaged |= slot[arity_] < -1;
      for (Index j = 0; j < arity_; ++j) damaged |= used & ((slot[j] < 0) | (slot[j] >= n_values));
    }
    if (damaged || 2 * size > n_slots) throw std::invalid_argument("a table of keys is damaged");
    cells_.borrow(cells, n_cells);
    set_size(n_slots);
    return size_ = size;
  }

  // Calls visit(key, attribute) for each entry, in the order of the slots.
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (Index k = 0, end = n_cells(); k < end; k += arity_ + 1)
      if (cells_[k + arity_] >= 0) visit(&cells_[k], cells_[k + arity_]);
  }

  // The key's attribute, or -1.
  std::int32_t find(const std::int32_t* key) const { return cells_[slot_of(key) + arity_]; }

  // Returns the key's attribute, which becomes `attribute` if the key is new.
  std::int32_t add(const std::int32_t* key, std::int32_t attribute) {
    cells_.own();
    std::int32_t* slot = &cells_[slot_of(key)];
    if (slot[arity_] >= 0) return slot[arity_];
    fill(slot, key, attribute);
    by_value_.clear();
    if (2 * ++size_ > Index{mask_} + 1) grow();
    return attribute;
  }

  // Adds the keys of a map whose attributes are 0, 1, ..., in that order. New ones are numbered
  // from `first` on.
  void add_all(KeyMap&& other, std::int32_t first) {
    if (!size_) {
      *this = std::move(other);
      return renumber(0, first);
    }
    std::vector<const std::int32_t*> keys(other.size_);
    other.for_each([&](const std::int32_t* key, Index attribute) { keys[attribute] = key; });
    for (const std::int32_t* key : keys) first += add(key, first) == first;
  }

  // Raises the attributes from `first` on.
  void renumber(std::int32_t first, std::int32_t increase) {
    by_value_.clear(), cells_.own();
    for (Index k = arity_, end = increase ? n_cells() : 0; k < end; k += arity_ + 1)
      cells_[k] += increase & -(cells_[k] >= first);
  }

  // Keys of one value are found faster in a plain array, which is also far smaller than the slots.
  // This makes one, unless it would be mostly empty. It lasts until the map changes.
  void index_by_value(Index n_values) {
    if (arity_ != 1 || n_values > std::max<Index>(1 << 16, 4 * n_cells())) return;
    by_value_.assign(n_values + 1, -1);
    for_each([&](const std::int32_t* key, std::int32_t attribute) { by_value_[*key] = attribute; });
  }

  // Finding n keys takes two steps, between which their cache misses overlap. Key t is
  // columns[0][t], columns[1][t], ... The first step writes where each search starts.
  void start_finding(const std::int32_t* const* columns, Index n, std::int32_t* out) const {
    if (!by_value_.empty()) {
      const std::int32_t *attributes = by_value_.data(), *ids = columns[0];
      const auto none = static_cast<std::uint32_t>(by_value_.size() - 1);
      for (Index t = 0; t < n; ++t) out[t] = attributes[std::min<std::uint32_t>(ids[t], none)];
      return;
    }
    with_keys(columns, [&](Index arity, auto key) {
      const std::int32_t* cells = cells_.data();
      std::int32_t* __restrict slots = out;
      const int shift = shift_;
      for (Index t = 0; t < n; ++t) {
        const std::uint32_t slot = home(arity, shift, key(t));
        __builtin_prefetch(cells + slot * (arity + 1));
        slots[t] = static_cast<std::int32_t>(slot);
      }
    });
  }

  // The second replaces those by the attributes. Whether a search ends at its first slot cannot be
  // predicted, so the few that do not are marked without a branch, and go on afterwards.
  void finish_finding(const std::int32_t* const* columns, Index n, std::int32_t* out) const {
    if (!by_value_.empty()) return;
    with_keys(columns, [&](Index arity, auto key) {
      const std::int32_t* cells = cells_.data();
      for (Index first = 0; first < n; first += 64) {
        std::int32_t attributes[64];
        std::uint64_t collided = 0;
        const Index size = std::min<Index>(64, n - first);
        for (Index k = size - 1; k >= 0; --k) {
          const std::int32_t* slot = cells + out[first + k] * (arity + 1);
          collided = 2 * collided + holds_another(arity, slot, key(first + k));
          attributes[k] = slot[arity];
        }
        for (; collided; collided &= collided - 1) {
          const Index k = __builtin_ctzll(collided);
          const std::uint32_t next = (out[first + k] + 1u) & mask_;
          attributes[k] = cells[probe(arity, next, key(first + k)) + arity];
        }
        std::copy_n(attributes, size, out + first);
      }
    });
  }

 private:
  Index n_cells() const { return (Index{mask_} + 1) * (arity_ + 1); }

  // Calls f(0) to f(arity - 1). It is written out, since GCC at -O2 leaves a loop of three a loop.
  template <class F>
  static void for_each_value(Index arity, F&& f) {
    if (arity > 0) f(0);
    if (arity > 1) f(1);
    if (arity > 2) f(2);
    for (Index j = 3; j < arity; ++j) f(j);
  }

  // The number of the slot at which the search for value(0), value(1), ... starts.
  template <class Value>
  static std::uint32_t home(Index arity, int shift, Value&& value) {
    std::uint64_t hash = 0;
    for_each_value(arity, [&](Index j) {
      hash =
          ((hash << 32 | hash >> 32) ^ static_cast<std::uint32_t>(value(j))) * 0x9e3779b97f4a7c15;
    });
    return static_cast<std::uint32_t>(hash >> shift);
  }

  // One test tells both the key's slot and an empty one from the rest, so a key that is absent
  // costs no mispredicted branch.
  template <class Value>
  static bool holds_another(Index arity, const std::int32_t* slot, Value&& value) {
    std::int32_t difference = 0;
    for_each_value(arity, [&](Index j) { difference |= slot[j] ^ value(j); });
    return difference & ~(slot[arity] >> 31);
  }

  // The first cell of the slot that holds the key, or of the empty one that would.
  template <class Value>
  Index probe(Index arity, std::uint32_t slot, Value&& value) const {
    while (holds_another(arity, &cells_[slot * (arity + 1)], value)) slot = (slot + 1) & mask_;
    return slot * (arity + 1);
  }

  Index slot_of(const std::int32_t* key) const {
    const auto value = [=](Index j) { return key[j]; };
    return probe(arity_, home(arity_, shift_, value), value);
  }

  // Calls f(arity, key), where key(t)(j) is value j of key t. It is compiled for each usual arity.
  template <class F>
  __attribute__((flatten)) void with_keys(const std::int32_t* const* columns, F&& f) const {
    const auto keys_of = [](auto lists) {
      return [=](Index t) { return [=](Index j) { return lists[j][t]; }; };
    };
    if (arity_ == 1) return f(1, keys_of(std::array{columns[0]}));
    if (arity_ == 2) return f(2, keys_of(std::array{columns[0], columns[1]}));
    if (arity_ == 3) return f(3, keys_of(std::array{columns[0], columns[1], columns[2]}));
    f(arity_, keys_of(columns));
  }

  void fill(std::int32_t* slot, const std::int32_t* key, std::int32_t attribute) const {
    for (Index j = 0; j < arity_; ++j) slot[j] = key[j];
    slot[arity_] = attribute;
  }

  void reserve(Index n_slots) {
    cells_.resize_unset(table_size<std::int32_t>(n_slots * (arity_ + 1)));
    set_size(n_slots);
  }

  void set_size(Index n_slots) {
    by_value_.clear();
    mask_ = static_cast<std::uint32_t>(n_slots - 1);
    shift_ = __builtin_clzll(n_slots - 1);
  }

  void grow() {
    KeyMap larger(arity_, 2 * (Index{mask_} + 1));
    for_each([&](const std::int32_t* key, std::int32_t attribute) {
      fill(&larger.cells_[larger.slot_of(key)], key, attribute);
    });
    larger.size_ = size_;
    *this = std::move(larger);
  }

  Index arity_, size_ = 0;
  Array<std::int32_t> cells_;
  std::vector<std::int32_t> by_value_;  // empty, or each id's attribute and then a -1
  std::uint32_t mask_;                  // the number of slots, less 1
  int shift_;                           // leaves as many bits of a hash as number a slot
};

}  // namespace loglin
