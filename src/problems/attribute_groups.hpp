// Attributes that always occur together, merged for the passes in which weights stay fixed.
//
// A word brings its suffixes, and a tag triple its pairs and single tags. A pass can sum such a
// group's weights once, use one row wherever the group occurs, and pass the row's gradient on to
// the members at the end:
//
//   F = rows * members
//
// Template features shrink to about half. This needs all values to be 1, and costs a few passes to
// set up, so online solvers and single evaluations do without it.
#pragma once

#include "records.hpp"

namespace loglin {

struct AttributeGroups {
  struct Rows {
    LargeVector<Index> offsets{0};
    LargeVector<std::int32_t> ids;
  };

  // Null where grouping would save little.
  static std::unique_ptr<AttributeGroups> find(const Corpus& corpus, Index n_attributes);

  Rows rows, members;  // among the rows' ids, groups follow the attributes
};

}  // namespace loglin
