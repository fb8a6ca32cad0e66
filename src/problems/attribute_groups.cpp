#include "problems/attribute_groups.hpp"

#include <numeric>
#include <unordered_map>

#include "support/interrupts.hpp"

namespace loglin {
namespace {

constexpr Index kLeastUses = 50;  // a rarer group costs more, in sums and in cache, than it saves
constexpr Index kCandidates = 64;

// A frequent attribute. Its followers are the attributes that stand in every row that it does.
struct Leader {
  const std::int32_t* candidates = nullptr;  // its first row
  std::uint64_t followers = 0;               // a bit for each of those
  std::int32_t last_group = -1;
};

struct Group {
  std::uint64_t followers;  // those that no other leader of the row had taken
  std::int32_t previous;    // the same leader's group before this one
};

using Rows = AttributeGroups::Rows;

template <class F>
inline __attribute__((always_inline)) void for_bits(std::uint64_t bits, F&& f) {
  for (; bits; bits &= bits - 1) f(__builtin_ctzll(bits));
}

class Finder {
 public:
  Finder(const Corpus& corpus, Index n_attributes) : x_(corpus), n_(n_attributes), ranks_(n_) {
    for (Index k = 0; k < x_.offsets[x_.n_rows]; ++k) ++ranks_[x_.ids[k]];
    std::int32_t n_leaders = 0;
    for (std::int32_t& rank : ranks_) rank = rank >= kLeastUses ? ++n_leaders : 0;
    leaders_.resize(n_leaders + 1);
    left_.resize(n_leaders + 1);
    find_followers();
    cover_rows();
    join_common();
    order_by_use();
  }

  Rows rows, members;

 private:
  // Calls f(ids, size) for each row, while `left_` counts the row's frequent attributes.
  template <class F>
  void for_corpus_rows(F&& f) {
    for (Index r = 0; r < x_.n_rows; ++r) {
      const std::int32_t* ids = x_.ids + x_.offsets[r];
      const Index size = x_.offsets[r + 1] - x_.offsets[r];
      for (Index k = 0; k < size; ++k) ++left_[ranks_[ids[k]]];
      left_[0] = 0;
      f(ids, size);
      for (Index k = 0; k < size; ++k) left_[ranks_[ids[k]]] = 0;
      Interruptible::tick(50 * size);
    }
  }

  // Those of a leader's followers that are left in this row.
  std::uint64_t present(const Leader& leader) const {
    std::uint64_t found = 0;
    for_bits(leader.followers,
             [&](int k) { found |= std::uint64_t{left_[ranks_[leader.candidates[k]]] > 0} << k; });
    return found;
  }

  void find_followers() {
    for_corpus_rows([&](const std::int32_t* ids, Index size) {
      std::uint64_t distinct = 0;  // found when first needed
      for (Index k = 0; k < size; ++k) {
        if (!ranks_[ids[k]]) continue;
        Leader& leader = leaders_[ranks_[ids[k]]];
        if (!leader.candidates) {
          for (Index j = 0, end = distinct ? 0 : std::min(size, kCandidates); j < end; ++j)
            distinct |= std::uint64_t{std::find(ids, ids + j, ids[j]) == ids + j} << j;
          leader = {ids, distinct & ~(k < kCandidates ? std::uint64_t{1} << k : 0),
                    -1};  // not itself
        }
        leader.followers = present(leader);
      }
    });
  }

  // In each row, the leaders with the most followers choose first.
  void cover_rows() {
    std::vector<std::pair<int, std::int32_t>> order;
    rows.ids.reserve(x_.offsets[x_.n_rows]);
    for_corpus_rows([&](const std::int32_t* ids, Index size) {
      order.clear();
      for (Index k = 0; k < size; ++k)
        if (const std::uint64_t followers = leaders_[ranks_[ids[k]]].followers)
          order.emplace_back(-__builtin_popcountll(followers), ids[k]);
      std::sort(order.begin(), order.end());
      for (const auto& [count, id] : order)
        if (left_[ranks_[id]] > 0) take_group(id);
      for (Index k = 0; k < size; ++k)
        if (!ranks_[ids[k]] || left_[ranks_[ids[k]]]-- > 0) rows.ids.push_back(ids[k]);
      rows.offsets.push_back(rows.ids.size());
    });
  }

  void take_group(std::int32_t id) {
    Leader& leader = leaders_[ranks_[id]];
    const std::uint64_t followers = present(leader);
    std::int32_t group = leader.last_group;
    int n_tried = 0;
    for (; group >= 0 && groups_[group].followers != followers; ++n_tried)
      group = groups_[group].previous;
    if (!followers || (group < 0 && n_tried >= 8)) return;
    if (group < 0) {
      groups_.push_back({followers, leader.last_group});
      group = leader.last_group = static_cast<std::int32_t>(groups_.size() - 1);
      members.ids.push_back(id);
      for_bits(followers, [&](int k) { members.ids.push_back(leader.candidates[k]); });
      members.offsets.push_back(members.ids.size());
    }
    --left_[ranks_[id]];
    for_bits(followers, [&](int k) { --left_[ranks_[leader.candidates[k]]]; });
    rows.ids.push_back(static_cast<std::int32_t>(n_ + group));
  }

  // Yes-or-no tests of a token's neighbours follow from nothing, but have few combinations. So the
  // ids that are still in a quarter of the rows get a group for each frequent combination.
  void join_common() {
    std::vector<std::int32_t> uses(n_ + groups_.size()), common;
    for (const std::int32_t id : rows.ids)
      if (++uses[id] == x_.n_rows / 4 + 1 && common.size() < kCandidates) common.push_back(id);
    if (common.size() < 4) return;
    LargeVector<std::uint64_t> bits(uses.size()), sets(x_.n_rows);  // by id; by row
    for (std::size_t k = 0; k < common.size(); ++k) bits[common[k]] = std::uint64_t{1} << k;
    struct Combination {
      Index uses = 0, group = -1;
    };
    std::unordered_map<std::uint64_t, Combination> combinations;
    for (Index r = 0; r < x_.n_rows; ++r) {
      for (Index k = rows.offsets[r]; k < rows.offsets[r + 1]; ++k) sets[r] |= bits[rows.ids[k]];
      ++combinations[sets[r]].uses;
      Interruptible::tick(200);
    }
    Index size = 0;
    for (Index r = 0, k = 0; r < x_.n_rows; rows.offsets[++r] = size) {
      Combination& found = combinations[sets[r]];
      const bool joins = found.uses >= kLeastUses && __builtin_popcountll(sets[r]) > 1;
      if (joins && found.group < 0) found.group = join(common, sets[r]);
      // An id that repeats within a row joins only once.
      for (std::uint64_t left = joins ? sets[r] : 0; k < rows.offsets[r + 1]; ++k) {
        const std::int32_t id = rows.ids[k];
        if (!(left & bits[id])) rows.ids[size++] = id;
        left &= ~bits[id];
      }
      if (joins) rows.ids[size++] = static_cast<std::int32_t>(n_ + found.group);
      Interruptible::tick(200);
    }
    rows.ids.resize(size);
  }

  // Returns a new group of the chosen ids, each of which is an attribute or a group.
  Index join(const std::vector<std::int32_t>& ids, std::uint64_t chosen) {
    for_bits(chosen, [&](int k) {
      const Index group = ids[k] - n_;
      if (group < 0) return members.ids.push_back(ids[k]);
      for (Index j = members.offsets[group]; j < members.offsets[group + 1]; ++j)
        members.ids.push_back(std::int32_t{members.ids[j]});
    });
    members.offsets.push_back(members.ids.size());
    groups_.emplace_back();
    return groups_.size() - 1;
  }

  // As WeightLayout orders the rows of attributes.
  void order_by_use() {
    std::vector<Index> uses(groups_.size()), order(groups_.size()), numbers(groups_.size());
    for (const Index id : rows.ids)
      if (id >= n_) ++uses[id - n_];
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](Index a, Index b) { return uses[a] > uses[b]; });
    Rows sorted;
    for (const Index group : order) {
      numbers[group] = n_ + sorted.offsets.size() - 1;
      sorted.ids.insert(sorted.ids.end(), members.ids.begin() + members.offsets[group],
                        members.ids.begin() + members.offsets[group + 1]);
      sorted.offsets.push_back(sorted.ids.size());
    }
    members = std::move(sorted);
    for (std::int32_t& id : rows.ids)
      if (id >= n_) id = static_cast<std::int32_t>(numbers[id - n_]);
  }

  const Corpus& x_;
  const Index n_;
  std::vector<std::int32_t> ranks_;  // by attribute: its leader's number, or 0 if it is rare
  std::vector<Leader> leaders_;
  std::vector<std::int32_t> left_;  // by leader: its occurrences in this row that are in no group
  std::vector<Group> groups_;
};

}  // namespace

std::unique_ptr<AttributeGroups> AttributeGroups::find(const Corpus& corpus, Index n_attributes) {
  const Index size = corpus.offsets[corpus.n_rows];
  if (corpus.values || size < 3 * corpus.n_rows || size >> 30) return nullptr;
  Finder found(corpus, n_attributes);
  if (found.rows.ids.size() + 2 * found.members.ids.size() >= 0.85 * size) return nullptr;
  return std::make_unique<AttributeGroups>(
      AttributeGroups{std::move(found.rows), std::move(found.members)});
}

}  // namespace loglin
