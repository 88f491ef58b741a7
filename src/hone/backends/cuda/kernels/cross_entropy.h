#pragma once

#include <cfloat>
#include <cmath>

#include "hone/backends/cuda/kernels/rows.h"

namespace hone::kernels::gpu {

// A block for each row, as ChunkedBackend::softmax_cross_entropy() describes it. One pass finds
// both the highest logit and the sum, and a second writes the gradient.
struct CrossEntropy {
  Rows logits;
  int width;
  const int32_t* targets;
  const float* weights;
  float* losses;
  bool* correct;
  float sharpness;  // 1 over the temperature.

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    const int64_t row = block.index;
    const int32_t target = targets[row];
    const float chosen = logits.load<1>(row, target)[0];  // Before any thread overwrites it.
    float own_highest = -FLT_MAX;
    float own_sum = 0;
    float earlier = -FLT_MAX;  // The highest before the target.
    for_packs<N>(block, width, [&](int i) {
      const Pack<N> values = logits.load<N>(row, i);
      const float before = own_highest;
      for (const float value : values) own_highest = fmaxf(own_highest, value);
      if (i + N <= target) {
        earlier = own_highest;
      } else if (i < target) {
        for (int k = 0; k < N; ++k) earlier = i + k < target ? fmaxf(earlier, values[k]) : earlier;
      }
      own_sum *= quick_exp((before - own_highest) * sharpness);
      for (const float value : values) own_sum += quick_exp((value - own_highest) * sharpness);
    });
    const float highest = block.max(own_highest);
    const float sum = block.sum(own_sum * expf((own_highest - highest) * sharpness));
    if (correct != nullptr) earlier = block.max(earlier);
    if (block.thread == 0) {
      losses[row] = logf(sum) + (highest - chosen) * sharpness;
      if (correct != nullptr) correct[row] = chosen == highest && earlier < highest;
    }
    if (weights != nullptr) write_gradient<N>(block, highest, sum);
  }

  template <int N, class Block>
  HONE_ON_GPU void write_gradient(const Block& block, float highest, float sum) const {
    const int64_t row = block.index;
    const int32_t target = targets[row];
    const float weight = weights[row];
    const float share = weight / sum;
    for_packs<N>(block, width, [&](int i) {
      Pack<N> values = logits.load<N>(row, i);
      for (float& value : values) value = quick_exp((value - highest) * sharpness) * share;
      if (i <= target && target < i + N) {
        for (int k = 0; k < N; ++k) values[k] -= i + k == target ? weight : 0;
      }
      logits.store<N>(row, i, values);
    });
  }
};

}  // namespace hone::kernels::gpu
