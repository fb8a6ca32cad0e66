// Brings together the items that concern one range of keys, and takes the answers back to them.
//
// Estimating a model visits tables at random that are far larger than the cache, or than memory.
// So each item writes a record into the run for its key's range. A run is then handled within a
// small window of the tables, by one thread, and the records are read back in the items' order.
// All access is sequential within a few thousand runs, so the records may lie on disk. Within a
// run they keep the items' order, so no result depends on the number of threads.
#pragma once

#include "support/array.hpp"
#include "support/tasks.hpp"

namespace loglin {

class DistributionSort {
 public:
  explicit DistributionSort(Threads threads) : threads(threads) {}

  const Threads threads;

  // Item k of n has the key key_of(k), below `n_keys`, and the record make(k). With the key -1 it
  // has no record.
  template <class Record, class Key, class Make>
  void distribute(Index n, Index n_keys, Key&& key_of, Make&& make) {
    n_ = n, n_keys_ = n_keys, busy_ = threads.for_work(20.0 * n);
    // A run's records and its keys should both fit into the second-level cache.
    const Index wanted = std::min(std::max(n, n_keys) >> 14 | 1, kMostRuns);
    for (shift_ = 4; n_keys >> shift_ >= wanted;) ++shift_;
    n_runs_ = (n_keys >> shift_) + 1;
    if (Index(runs_.size()) < n) runs_ = {}, runs_.resize_unset(n);
    std::uint16_t* runs = runs_.data();
    starts_.assign(busy_.count, std::vector<Index>(n_runs_ + 1));
    parallel(busy_, [&](Worker& worker) {
      Index* sizes = starts_[worker.index].data();
      for_items(worker, [&, shift = shift_, none = n_runs_](Index k) {
        const Index key = key_of(k);
        ++sizes[runs[k] = key < 0 ? none : key >> shift];
      });
    });
    Index total = 0;
    for (Index run = 0; run <= n_runs_; ++run)
      for (std::vector<Index>& starts : starts_)
        total += std::exchange(starts[run], total) * (run < n_runs_);
    if (bytes_.size() < total * sizeof(Record))
      bytes_ = {}, bytes_.resize_unset(total * sizeof(Record));
    replay<Record>([&](Index k, Record* record) {
      if (record) *record = make(k);
    });
  }

  // Calls visit(first record, end, first key, end of the keys) for each run.
  template <class Record, class Visit>
  void for_runs(Visit&& visit) {
    Record* records = reinterpret_cast<Record*>(bytes_.data());
    for_each_task(busy_, n_runs_, [&](Index run, Worker& worker) {
      const Index first = starts_[0][run], end = starts_[0][run + 1];
      visit(records + first, records + end, run << shift_, std::min((run + 1) << shift_, n_keys_));
      worker.tick(50 * (end - first));
    });
  }

  // Calls take(k, its record or null) for each item.
  template <class Record, class Take>
  void replay(Take&& take) {
    Record* records = reinterpret_cast<Record*>(bytes_.data());
    const std::uint16_t* runs = runs_.data();
    parallel(busy_, [&](Worker& worker) {
      std::vector<Index> next = starts_[worker.index];
      for_items(worker, [&, none = n_runs_, next = next.data()](Index k) {
        if (runs[k] == none) return take(k, static_cast<Record*>(nullptr));
        Record* record = records + next[runs[k]]++;
        prefetch(record + 128 / sizeof(Record));
        take(k, record);
      });
    });
  }

  // Calls take(k, table[index_of(k)]) for each of n items.
  template <class Value, class IndexOf, class Take>
  void gather(Index n, const Array<Value>& table, IndexOf&& index_of, Take&& take) {
    union Record {
      std::int32_t index;
      Value value;
    };
    distribute<Record>(n, table.size(), index_of,
                       [&](Index k) { return Record{static_cast<std::int32_t>(index_of(k))}; });
    for_runs<Record>([&](Record* record, Record* end, Index, Index) {
      for (; record < end; ++record) record->value = table[record->index];
    });
    replay<Record>([&](Index k, const Record* record) {
      if (record) take(k, record->value);
    });
  }

  void release() { bytes_ = {}, runs_ = {}; }

 private:
  static constexpr Index kMostRuns = 2048;

  template <class F>
  void for_items(Worker& worker, F&& f) const {
    for (auto [k, last] = worker.share(n_); k < last; worker.tick(10 << 16))
      for (const Index end = std::min(last, k + (1 << 16)); k < end; ++k) f(k);
  }

  Index n_ = 0, n_keys_ = 0, shift_ = 0, n_runs_ = 0;
  Threads busy_{};
  Array<std::uint16_t> runs_;               // by item
  std::vector<std::vector<Index>> starts_;  // by thread and run: its first record there
  Array<char> bytes_;
};

}  // namespace loglin
