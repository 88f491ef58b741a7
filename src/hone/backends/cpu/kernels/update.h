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

// A moment in 8 bits: see ops/moment_levels.h.
struct CodedMoment {
  uint8_t* codes;
  float* scales;
};

void coded_adamw(const AdamWStep& step, std::span<const float> grad, float* weight,
                 CodedMoment mean, CodedMoment variance);

}  // namespace hone::kernels::cpu
