// A design matrix for the passes in which weights stay fixed, over groups of attributes if it has
// any.
#pragma once

#include <optional>

#include "problems/design.hpp"
#include "problems/groups.hpp"

namespace loglin {

template <class Real>
class GroupedDesign {
 public:
  // `plain`, unless it is null, is the corpus's own Design under this layout. `in_batches` says
  // that passes only ever take whole examples.
  GroupedDesign(const Examples& examples, const Layout& layout, const Groups* groups,
                const BasicDesign<Real>* plain, bool in_batches)
      : layout(layout), n_groups_(groups ? groups->members.offsets.size() - 1 : 0), rows_(plain) {
    Corpus corpus = examples.corpus;
    if (groups) {
      const auto& [offsets, ids] = groups->members;
      members_.emplace(Corpus{n_groups_, offsets.data(), ids.data(), {}, 0, {}, {}}, layout);
      std::vector<Index> cuts{0};
      while (cuts.back() < n_groups_) cuts.push_back(std::min(cuts.back() + kBlock, n_groups_));
      members_->deal_lists(cuts.data(), cuts.size() - 1);
      members_->cut_into_chunks();
      corpus.offsets = groups->rows.offsets.data(), corpus.ids = groups->rows.ids.data();
    }
    if (groups || !plain) rows_ = &own_rows_.emplace(corpus, layout);
    if (!own_rows_ || !in_batches) return;
    own_rows_->deal_lists(examples.starts, examples.size);
    own_rows_->cut_into_chunks();
  }

  const Layout& layout;

  // Of its packed vectors, in which a row for each group follows the layout's own.
  Index size() const { return layout.size + n_groups_ * layout.stride; }

  // Serves between `pack` and `fold`.
  const BasicDesign<Real>& rows() const { return *rows_; }

  const Real* pack(const double* w, Threads threads) {
    if (!packed_.data()) packed_.assign(size(), 0);
    layout.pack(w, packed_.data(), threads);
    if (!members_) return packed_.data();
    parallel(threads.for_work(8.0 * n_groups_ * layout.stride), [&](Worker& worker) {
      Buffer<Real> scratch;
      for (auto [block, end] = worker.share((n_groups_ + kBlock - 1) / kBlock); block < end;
           ++block) {
        const Index first = block * kBlock;
        members_->score(first, std::min(kBlock, n_groups_ - first), {packed_.data()},
                        &packed_[layout.size + first * layout.stride], scratch);
      }
    });
    return packed_.data();
  }

  void fold(Real* sums) const {
    Buffer<Real> scratch;
    for (Index first = 0; first < n_groups_; first += kBlock)
      members_->add(first, std::min(kBlock, n_groups_ - first),
                    sums + layout.size + first * layout.stride, 1,
                    BasicTarget<Real>::sums(sums, Terms::kSigned), scratch);
  }

 private:
  static constexpr Index kBlock = 128;  // groups whose rows stay in the first-level cache

  const Index n_groups_;
  const BasicDesign<Real>* rows_;
  std::optional<BasicDesign<Real>> own_rows_, members_;
  Buffer<Real> packed_;
};

}  // namespace loglin
