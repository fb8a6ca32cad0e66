// The chart kernel over a batch of sentences, on threads.
#pragma once

#include "grammar_records.hpp"

namespace loglin {

Parser* new_parser(const Rules& rules);

}  // namespace loglin
