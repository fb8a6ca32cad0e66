// The headers that nearly every unit of the engine needs, parsed once for each CPU variant.
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>

#include "support/simd.hpp"
#include "support/threads.hpp"
