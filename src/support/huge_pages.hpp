// Room for tables that prediction visits at random.
#pragma once

#include "support/basics.hpp"

namespace loglin {

// A Buffer gets huge pages only where it fills them. A table of a few megabytes would then lie
// largely on small pages, and most visits would miss the TLB. So it is rounded up to whole ones.
template <class T>
Index table_size(Index n) {
  constexpr Index kPerPage = (2 << 20) / sizeof(T);
  return 2 * n < kPerPage ? n : (n + kPerPage - 1) / kPerPage * kPerPage;
}

template <class T>
T* reserve_table(Buffer<T>& table, Index n) {
  return table.reserve(table_size<T>(n));
}

}  // namespace loglin
