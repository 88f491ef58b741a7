#pragma once

#include <span>

#include "hone/backends/cpu/kernels/matrix.h"

// Kernels over whole parameters.
namespace hone::kernels::cpu {

// Does not depend on the number of threads.
double sum_of_squares(std::span<const float> values);

// `weight`, `mean` and `variance` are as long as `grad`.
void adamw(const AdamWStep& step, std::span<const float> grad, float* weight, float* mean,
           float* variance);

}  // namespace hone::kernels::cpu
