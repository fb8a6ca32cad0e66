// Gives each of a fixed set of keys a place of its own, without a probe or a branch.
//
// Keys fall into buckets of about three. Largest first, each bucket tries salts until its keys all
// land on free places. The salts take under a byte a key, so they stay in the cache.
#pragma once

#include <numeric>

#include "support/basics.hpp"

namespace loglin {

class PerfectHash {
 public:
  // The keys are distinct, and under 2^31 in number. False if no salt fits some bucket.
  bool build(const std::vector<std::uint64_t>& keys) {
    const Index n = keys.size();
    size_ = n + n / 4 + 8;
    salts_.assign(n / 3 + 1, 0);
    std::vector<std::uint32_t> starts(salts_.size() + 2), order(salts_.size());
    for (const std::uint64_t key : keys) ++starts[bucket(mix(key)) + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<std::uint64_t> hashes(n);
    for (const std::uint64_t key : keys) hashes[starts[bucket(mix(key)) + 1]++] = mix(key);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](Index a, Index b) {
      return starts[a + 1] - starts[a] > starts[b + 1] - starts[b];
    });
    std::vector<char> taken(size_);
    for (const Index b : order) {
      for (Index k = starts[b]; k < starts[b + 1];) {
        if (char& at = taken[place(hashes[k], salts_[b])]; !at) {
          at = 1, ++k;
          continue;
        }
        while (k > starts[b]) taken[place(hashes[--k], salts_[b])] = 0;
        if (++salts_[b] == 0) return false;
      }
    }
    return true;
  }

  Index size() const { return size_; }

  // Any other key gets some place too.
  std::uint32_t operator()(std::uint64_t key) const {
    return place(mix(key), salts_[bucket(mix(key))]);
  }

 private:
  static std::uint64_t mix(std::uint64_t key) {
    key *= 0x9e3779b97f4a7c15;
    return (key ^ key >> 32) * 0xbf58476d1ce4e5b9;
  }
  std::uint32_t bucket(std::uint64_t hash) const { return (hash >> 32) * salts_.size() >> 32; }
  std::uint32_t place(std::uint64_t hash, std::uint64_t salt) const {
    return ((hash ^ salt * 0x9e3779b97f4a7c15) * 0x94d049bb133111eb >> 32) * size_ >> 32;
  }

  std::vector<std::uint16_t> salts_;
  std::uint64_t size_ = 0;
};

}  // namespace loglin
