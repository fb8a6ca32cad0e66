// A hash table of the n-grams of one order, while a file lists them.
#pragma once

#include "support/string_table.hpp"

namespace loglin {

// Numbers 64-bit keys in the order in which they first appear.
class NumberedKeys {
 public:
  NumberedKeys() { rebuild(16); }

  Index size() const { return static_cast<Index>(keys.size()); }
  void prefetch(std::uint64_t key) const { __builtin_prefetch(&slots_[hash(key) & mask_]); }
  std::int32_t find(std::uint64_t key) const { return slots_[probe(key)].id; }

  std::int32_t add(std::uint64_t key) {
    Slot& slot = slots_[probe(key)];
    if (slot.id >= 0) return slot.id;
    if (size() >= INT32_MAX - 1)
      throw std::invalid_argument("more than 2**31 n-grams of one order");
    slot = {static_cast<std::uint32_t>(hash(key) >> 32), static_cast<std::int32_t>(size())};
    keys.push_back(key);
    if (2 * keys.size() > mask_) rebuild((mask_ + 1) * (mask_ < 1 << 22 ? 4 : 2));
    return size() - 1;
  }

  std::vector<std::uint64_t> keys;

 private:
  struct Slot {
    std::uint32_t check;
    std::int32_t id;
  };
  static std::uint64_t hash(std::uint64_t key) {
    return fold(key ^ 0xbf58476d1ce4e5b9, 0x9e3779b97f4a7c15);
  }

  std::size_t probe(std::uint64_t key) const {
    const std::uint64_t h = hash(key);
    std::size_t at = h & mask_;
    while (slots_[at].id >= 0 && (slots_[at].check != h >> 32 || keys[slots_[at].id] != key))
      at = (at + 1) & mask_;
    return at;
  }

  void rebuild(std::size_t n_slots) {
    slots_ = {};
    slots_.assign(n_slots, {0, -1}), mask_ = n_slots - 1;
    for (std::int32_t id = 0; id < size(); ++id) {
      prefetch(keys[std::min<Index>(id + 16, size() - 1)]);
      slots_[probe(keys[id])] = {static_cast<std::uint32_t>(hash(keys[id]) >> 32), id};
    }
  }

  Buffer<Slot> slots_;
  std::size_t mask_;
};

}  // namespace loglin
