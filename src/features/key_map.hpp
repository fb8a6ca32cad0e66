// A hash table from tuples of value ids to attribute numbers, for one template.
//
// It uses linear probing and is at most half full. A slot holds its whole key, so a look-up usually
// reads one cache line. The model file stores the slots as they are, so the hash function is part
// of the file format.
#pragma once

#include <stdexcept>
#include <utility>

#include "support/basics.hpp"

namespace loglin {

class KeyMap {
 public:
  explicit KeyMap(Index arity, Index n_slots = 2) : arity_(arity) {
    reserve(n_slots);
    cells_.assign(n_slots * (arity_ + 1), -1);
  }

  Index size() const { return size_; }

  // Slot after slot: the value ids, then the attribute. An empty slot has the attribute -1.
  void append_cells(std::vector<std::int32_t>& out) const {
    out.insert(out.end(), cells_.begin(), cells_.end());
  }

  // Takes the cells of a stored map whose ids are below `n_values`, and returns how many keys it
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
    reserve(n_slots);
    cells_.assign(cells, cells + n_cells);
    return size_ = size;
  }

  // Calls visit(key, attribute) for each entry, in the order of the slots.
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (std::size_t k = 0; k < cells_.size(); k += arity_ + 1)
      if (cells_[k + arity_] >= 0) visit(&cells_[k], cells_[k + arity_]);
  }

  // The key's attribute, or -1.
  std::int32_t find(const std::int32_t* key) const { return cells_[slot_of(key) + arity_]; }

  // Returns the key's attribute, which becomes `attribute` if the key is new.
  std::int32_t add(const std::int32_t* key, std::int32_t attribute) {
    std::int32_t* slot = &cells_[slot_of(key)];
    if (slot[arity_] >= 0) return slot[arity_];
    fill(slot, key, attribute);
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
    for (std::size_t k = arity_; increase && k < cells_.size(); k += arity_ + 1)
      cells_[k] += increase & -(cells_[k] >= first);
  }

  // Writes the attributes of n keys. Key t is columns[0][t], columns[1][t], ...
  void find_all(const std::int32_t* const* columns, Index n, std::int32_t* attributes) const {
    if (arity_ == 1) return find_block<1>(columns, n, attributes);
    if (arity_ == 2) return find_block<2>(columns, n, attributes);
    if (arity_ == 3) return find_block<3>(columns, n, attributes);
    find_block<0>(columns, n, attributes);
  }

 private:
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
  std::uint32_t home(Index arity, Value&& value) const {
    std::uint64_t hash = 0;
    for_each_value(arity, [&](Index j) {
      hash =
          ((hash << 32 | hash >> 32) ^ static_cast<std::uint32_t>(value(j))) * 0x9e3779b97f4a7c15;
    });
    return static_cast<std::uint32_t>(hash >> shift_);
  }

  // The first cell of the slot that holds the key, or of the empty one that would. One test covers
  // both, so a key that is absent costs no mispredicted branch.
  template <class Value>
  Index probe(Index arity, std::uint32_t slot, Value&& value) const {
    for (;; slot = (slot + 1) & mask_) {
      const Index first = slot * (arity + 1);
      std::int32_t difference = 0;
      for_each_value(arity, [&](Index j) { difference |= cells_[first + j] ^ value(j); });
      if (!(difference & ~(cells_[first + arity] >> 31))) return first;
    }
  }

  Index slot_of(const std::int32_t* key) const {
    const auto value = [=](Index j) { return key[j]; };
    return probe(arity_, home(arity_, value), value);
  }

  // Each slot is prefetched some keys before it is read. An Arity of 0 stands for any.
  template <int Arity>
  void find_block(const std::int32_t* const* columns, Index n, std::int32_t* __restrict out) const {
    constexpr Index kAhead = 24;
    const Index arity = Arity ? Arity : arity_;
    const auto key = [=](Index t) { return [=](Index j) { return columns[j][t]; }; };
    for (Index t = -kAhead; t < n; ++t) {
      if (const Index next = t + kAhead; next < n) {
        out[next] = home(arity, key(next));
        __builtin_prefetch(&cells_[out[next] * (arity + 1)]);
      }
      if (t >= 0) out[t] = cells_[probe(arity, out[t], key(t)) + arity];
    }
  }

  void fill(std::int32_t* slot, const std::int32_t* key, std::int32_t attribute) const {
    for (Index j = 0; j < arity_; ++j) slot[j] = key[j];
    slot[arity_] = attribute;
  }

  void reserve(Index n_slots) {
    cells_.reserve(n_slots * (arity_ + 1));
    use_huge_pages(cells_.data(), cells_.capacity() * sizeof(std::int32_t));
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
  std::vector<std::int32_t> cells_;
  std::uint32_t mask_;  // the number of slots, less 1
  int shift_;           // leaves as many bits of a hash as number a slot
};

}  // namespace loglin
