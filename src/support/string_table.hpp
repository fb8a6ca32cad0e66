// Numbers distinct byte strings 0, 1, ... in the order in which they first appear.
//
// The model file stores a table's slots, so the hash function is part of the file format.
#pragma once

#include <cstring>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "support/array.hpp"

namespace loglin {

// The two halves of a 128-bit product, folded together: one multiplication mixes every bit.
inline std::uint64_t fold(std::uint64_t a, std::uint64_t b) {
  const __uint128_t product = static_cast<__uint128_t>(a) * b;
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

template <class T>
T read_bytes(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Most strings here are too short to be worth a call of memcpy or memcmp. This covers n bytes with
// a few pieces of fixed size, which may overlap, and calls f(position, a value of the piece's
// type).
template <class F>
inline __attribute__((always_inline)) void for_pieces(std::size_t n, F&& f) {
  if (n >= 8) {
    for (std::size_t i = 0; i + 8 < n; i += 8) f(i, std::uint64_t{});
    f(n - 8, std::uint64_t{});
  } else if (n >= 4) {
    f(0, std::uint32_t{}), f(n - 4, std::uint32_t{});
  } else if (n > 0) {
    f(0, std::uint8_t{}), f(n / 2, std::uint8_t{}), f(n - 1, std::uint8_t{});
  }
}

inline bool same_bytes(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  std::uint64_t difference = 0;
  for_pieces(a.size(), [&](std::size_t i, auto piece) {
    using Piece = decltype(piece);
    difference |= read_bytes<Piece>(a.data() + i) ^ read_bytes<Piece>(b.data() + i);
  });
  return difference == 0;
}

// Strings end to end.
class Strings {
 public:
  Index size() const { return static_cast<Index>(offsets.size()) - 1; }

  std::string_view operator[](Index i) const {
    return {bytes.data() + offsets[i], static_cast<std::size_t>(offsets[i + 1] - offsets[i])};
  }

  // Adds to the string that `close` will end.
  void extend(const char* text, Index length) {
    if (static_cast<std::size_t>(end + length) > bytes.size())
      bytes.resize_unset(end + length + std::min<Index>(end + 64, 1 << 16));
    char* to = bytes.data() + end;
    end += length;
    for_pieces(length,
               [=](std::size_t i, auto piece) { std::memcpy(to + i, text + i, sizeof piece); });
  }
  void extend(std::string_view text) { extend(text.data(), text.size()); }
  void close() { offsets.push_back(end); }
  void abandon() { end = offsets.back(); }

  void push(std::string_view text) {
    extend(text);
    close();
  }

  void clear() {
    end = 0;
    offsets.resize(1);
  }

  Array<char> bytes;  // the first `end` are in use
  Index end = 0;
  Array<Index> offsets{0};
};

class StringTable {
 public:
  Index size() const { return strings_.size(); }
  const Strings& strings() const { return strings_; }
  std::string_view operator[](Index i) const { return strings_[i]; }

  // The number of `text`, or -1.
  std::int32_t find(std::string_view text) const { return slots_[probe(text, hash(text))].id; }

  std::int32_t add(std::string_view text) { return add(text, hash(text)); }

  __attribute__((flatten)) void find_all(const Strings& texts, std::int32_t* ids) const {
    pipeline(texts, [&](Index i, std::uint32_t h) { ids[i] = slots_[probe(texts[i], h)].id; });
  }

  __attribute__((flatten)) void add_all(const Strings& texts, std::int32_t* ids) {
    pipeline(texts, [&](Index i, std::uint32_t h) { ids[i] = add(texts[i], h); });
  }

  __attribute__((noinline)) void reserve(Index n) {
    std::size_t n_slots = slots_.size();
    while (n_slots < 2 * static_cast<std::size_t>(n)) n_slots *= 2;
    if (n_slots == slots_.size()) return;
    Array<Slot> slots(n_slots);
    for (const Slot& slot : slots_) {
      if (slot.id < 0) continue;
      std::size_t at = slot.hash & (n_slots - 1);
      while (slots[at].id >= 0) at = (at + 1) & (n_slots - 1);
      slots[at] = slot;
    }
    slots_.swap(slots);
  }

  // Reads another table, which must outlive this one and never change, until a string is added.
  void borrow(const StringTable& other) {
    strings_.bytes.borrow(other.strings_.bytes.data(), strings_.end = other.strings_.end);
    strings_.offsets.borrow(other.strings_.offsets.data(), other.strings_.offsets.size());
    slots_.borrow(other.slots_.data(), other.slots_.size());
  }
  bool is_borrowed() const { return slots_.is_borrowed(); }

  Index n_slots() const { return slots_.size(); }

  // Writes two numbers for each slot: its string's hash, and its string's number or -1.
  void write_slots(std::int32_t* out) const {
    std::memcpy(out, slots_.data(), slots_.size() * sizeof(Slot));
  }

  // Takes over stored strings, borrows the slots that `write_slots` wrote, and checks the two.
  void restore(Strings& strings, const std::int32_t* slots, Index n) {
    Index n_used = 0;
    bool damaged = n < 2 || n & (n - 1) || 2 * strings.size() > n || strings.size() > (1 << 30);
    for (Index k = 0; k < n; ++k) {
      n_used += slots[2 * k + 1] >= 0;
      damaged |= (slots[2 * k + 1] < -1) | (slots[2 * k + 1] >= strings.size());
    }
    if (!damaged && n_used == strings.size()) {
      slots_.borrow(reinterpret_cast<const Slot*>(slots), n);
      std::swap(strings_, strings);
      pipeline(strings_,
               [&](Index i, std::uint32_t h) { damaged |= slots_[probe(strings_[i], h)].id != i; });
      if (!damaged) return;
    }
    throw std::invalid_argument("a table of strings does not match its slots");
  }

 private:
  struct Slot {
    std::uint32_t hash = 0;
    std::int32_t id = -1;
  };

  static std::uint32_t hash(std::string_view text) {
    std::uint64_t h = (text.size() + 1) * 0xbf58476d1ce4e5b9;
    for_pieces(text.size(), [&](std::size_t i, auto piece) {
      h = fold(h ^ read_bytes<decltype(piece)>(text.data() + i), 0x9e3779b97f4a7c15);
    });
    return static_cast<std::uint32_t>(h ^ h >> 32);
  }

  std::size_t probe(std::string_view text, std::uint32_t h) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t at = h & mask;
    while (slots_[at].id >= 0 &&
           (slots_[at].hash != h || !same_bytes(strings_[slots_[at].id], text)))
      at = (at + 1) & mask;
    return at;
  }

  std::int32_t add(std::string_view text, std::uint32_t h) {
    const std::size_t at = probe(text, h);
    if (slots_[at].id >= 0) return slots_[at].id;
    if (size() >= (1 << 30)) throw std::invalid_argument("more than 2**30 distinct strings");
    const auto id = static_cast<std::int32_t>(size());
    strings_.push(text);
    slots_.own();
    slots_[at] = {h, id};
    if (2 * static_cast<std::size_t>(size()) > slots_.size()) reserve(size());
    return id;
  }

  // A look-up misses the cache three times in a row: slot, offset, bytes. Taking each step for a
  // group of strings before the next lets their misses overlap.
  template <class Visit>
  void pipeline(const Strings& texts, Visit&& visit) const {
    constexpr Index kGroup = 64;
    std::uint32_t hashes[kGroup];
    std::int32_t guesses[kGroup];
    for (Index first = 0; first < texts.size(); first += kGroup) {
      const Index n = std::min(kGroup, texts.size() - first);
      const std::size_t mask = slots_.size() - 1;
      for (Index i = 0; i < n; ++i) {
        hashes[i] = hash(texts[first + i]);
        __builtin_prefetch(&slots_[hashes[i] & mask]);
      }
      for (Index i = 0; i < n; ++i) {
        guesses[i] = std::max(slots_[hashes[i] & mask].id, 0);
        __builtin_prefetch(&strings_.offsets[guesses[i]]);
      }
      for (Index i = 0; i < n; ++i)
        __builtin_prefetch(strings_.bytes.data() + strings_.offsets[guesses[i]]);
      for (Index i = 0; i < n; ++i) visit(first + i, hashes[i]);
    }
  }

  Strings strings_;
  Array<Slot> slots_ = Array<Slot>(16);  // open addressing, at most half full
};

// Cython cannot catch the exceptions of an assignment, but can those of a call.
inline void copy_table(const StringTable& from, StringTable& to) { to = from; }

}  // namespace loglin
