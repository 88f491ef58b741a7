#include "hone/ops/threads.h"

#include <ATen/Parallel.h>

#include "hone/base/integers.h"

namespace hone::ops {

void parallel_ranges(int64_t count, int64_t item_size,
                     const std::function<void(int64_t, int64_t)>& range) {
  constexpr int64_t kWorthAThread = 8192;
  at::parallel_for(0, count, ceil_div(kWorthAThread, item_size), range);
}

}  // namespace hone::ops
