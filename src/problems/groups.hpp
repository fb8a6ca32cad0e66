// Attributes that always occur together, merged for the passes in which weights stay fixed.
//
// A word brings its suffixes, and a tag triple its pairs and single tags. A pass can sum such a
// group's weights once, use one row wherever the group occurs, and hand the row's gradient back at
// the end:
//
//   F = rows * members
//
// Template features shrink to about half. This needs all values to be 1, and costs a few passes to
// set up, so online solvers and single evaluations do without it.
#pragma once

#include "problems/design.hpp"

namespace loglin {

class Groups {
 public:
  // Null where grouping would save little.
  static std::unique_ptr<Groups> find(const Corpus& corpus, const Layout& layout, Worker& worker);

  // Packed vectors need room for so many more numbers, after `layout.size`.
  Index extra_size() const { return n_groups_ * layout_.stride; }

  // Stands in for the corpus's own Design, between `expand` and `fold`.
  const Design& rows() const { return *rows_; }

  void expand(double* packed, const Worker& worker) const {
    const auto [first, last] = worker.share(n_groups_);
    Buffer<double> scratch;
    members_->score(first, last - first, {packed}, packed + layout_.size + first * layout_.stride,
                    scratch);
  }

  void fold(double* sums) const {
    Buffer<double> scratch;
    members_->add(0, n_groups_, sums + layout_.size, 1, Target::sums(sums, Terms::kSigned),
                  scratch);
  }

  explicit Groups(const Layout& layout) : layout_(layout) {}

 private:
  const Layout& layout_;
  Index n_groups_ = 0;
  std::unique_ptr<Design> rows_, members_;
};

}  // namespace loglin
