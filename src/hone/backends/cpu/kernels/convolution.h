#pragma once

#include <span>

#include "hone/backends/cpu/kernels/matrix.h"

namespace hone::kernels::cpu {

// Causal, and of each channel alone.
struct Convolution {
  Rows x;
  Rows taps;                          // [taps, channels]; the last is for the token itself.
  std::span<const int32_t> previous;  // The token before each, or a negative number.
};

void convolve(const Convolution& problem, const Rows& out);

// Adds to `taps_grad` unless it is empty.
void convolve_backward(const Convolution& problem, const Rows& out_grad, const Rows& x_grad,
                       const Rows& taps_grad);

}  // namespace hone::kernels::cpu
