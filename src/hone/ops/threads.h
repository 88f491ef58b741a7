#pragma once

#include <cstdint>
#include <functional>

namespace hone::ops {

// Calls range(begin, end) on libtorch's threads, for items of about `item_size` values each.
void parallel_ranges(int64_t count, int64_t item_size,
                     const std::function<void(int64_t, int64_t)>& range);

}  // namespace hone::ops
