#pragma once

#include "hone/ops/context.h"

namespace hone::train {

// This CPU's multiply-add peak in FLOP/s: the best of some attempts, each a few milliseconds long.
double measure_peak_flops(ops::Precision precision, int threads, int attempts);

}  // namespace hone::train
