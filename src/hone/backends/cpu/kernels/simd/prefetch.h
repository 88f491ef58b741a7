#pragma once

#include "hone/backends/cpu/kernels/simd.h"

namespace hone::kernels::cpu {

// Works through an Upcoming, into the second-level cache.
struct Prefetcher {
  static constexpr int64_t kLine = 64;

  Upcoming upcoming;
  int64_t offset = 0;

  [[gnu::always_inline]] void next_line() {
    if (upcoming.runs == 0) return;
    __builtin_prefetch(upcoming.run + offset, 0, 2);
    offset += kLine;
    if (offset < upcoming.run_bytes) return;
    offset = 0;
    upcoming.run += upcoming.run_stride;
    --upcoming.runs;
  }

  [[gnu::always_inline]] void next_lines(int64_t count) {
    for (; count > 0; --count) next_line();
  }
  int64_t lines() const { return upcoming.runs * ceil_div(upcoming.run_bytes, kLine); }
};

}  // namespace hone::kernels::cpu
