#pragma once

#include "hone/ops/context.h"

namespace hone::backends::cpu {

// On a shared machine, a few dozen attempts can all be disturbed.
inline constexpr int kPeakAttempts = 120;

// This CPU's multiply-add peak in FLOP/s: the best of some attempts, each about a millisecond long.
double measure_peak_flops(ops::Precision precision, int threads, int attempts);

}  // namespace hone::backends::cpu
