#pragma once

#include <cmath>

#include "hone/backends/cuda/kernels/rows.h"

namespace hone::kernels::gpu {

// A block for each row. The backward pass needs only `unit`, which is the row before its weights,
// and `scales`. In 16 bits that is half of what x would take.
struct Norm {
  Rows x, weight, bias, out, unit;
  float* scales;
  int width;
  float eps;
  bool centres;

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    const int64_t row = block.index;
    const auto mean_of = [&](const auto& term) {
      float sum = 0;
      for_packs<N>(block, width, [&](int i) {
        for (const float value : x.load<N>(row, i)) sum += term(value);
      });
      return block.sum(sum) / width;
    };
    const float mean = centres ? mean_of([](float v) { return v; }) : 0;
    const float scale = 1 / sqrtf(mean_of([&](float v) { return (v - mean) * (v - mean); }) + eps);
    if (scales != nullptr && block.thread == 0) scales[row] = scale;
    for_packs<N>(block, width, [&](int i) {
      Pack<N> values = x.load<N>(row, i);
      for (float& value : values) value = (value - mean) * scale;
      if (unit.exists()) unit.store<N>(row, i, values);
      const Pack<N> gains = weight.load<N>(0, i);
      const Pack<N> shifts = bias.exists() ? bias.load<N>(0, i) : Pack<N>{};
      for (int k = 0; k < N; ++k) values[k] = values[k] * gains[k] + shifts[k];
      out.store<N>(row, i, values);
    });
  }
};

// A block for each row. `out` gets x's gradient plus `skip_grad`, and `rounded` gets the same.
struct NormBackward {
  Rows unit, weight, grad, skip_grad, out, rounded;
  const float* scales;
  int width;
  bool centres;

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    const int64_t row = block.index;
    const auto pulls_at = [&](int i) {
      Pack<N> pulls = grad.load<N>(row, i);
      const Pack<N> gains = weight.load<N>(0, i);
      for (int k = 0; k < N; ++k) pulls[k] *= gains[k];
      return pulls;
    };
    float shift = 0;
    float along = 0;
    for_packs<N>(block, width, [&](int i) {
      const Pack<N> pulls = pulls_at(i);
      const Pack<N> units = unit.load<N>(row, i);
      for (int k = 0; k < N; ++k) {
        shift += pulls[k];
        along += pulls[k] * units[k];
      }
    });
    shift = centres ? block.sum(shift) / width : 0;
    along = block.sum(along) / width;
    const float scale = scales[row];
    for_packs<N>(block, width, [&](int i) {
      Pack<N> pulls = pulls_at(i);
      const Pack<N> units = unit.load<N>(row, i);
      const Pack<N> skips = skip_grad.exists() ? skip_grad.load<N>(row, i) : Pack<N>{};
      for (int k = 0; k < N; ++k)
        pulls[k] = (pulls[k] - shift - along * units[k]) * scale + skips[k];
      out.store<N>(row, i, pulls);
      if (rounded.exists()) rounded.store<N>(row, i, pulls);
    });
  }
};

// A block for each row of `out`, which gets the sum of kRows rows of left * right.
struct ColumnSums {
  static constexpr int kRows = 32;

  Rows left, right, out;
  int64_t rows;
  int width;

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    const int64_t first = block.index * kRows;
    for_packs<N>(block, width, [&](int i) {
      Pack<N> sums{};
      for (int64_t row = first; row < first + kRows && row < rows; ++row) {
        const Pack<N> a = left.load<N>(row, i);
        const Pack<N> b = right.load<N>(row, i);
        for (int k = 0; k < N; ++k) sums[k] += a[k] * b[k];
      }
      out.store<N>(block.index, i, sums);
    });
  }
};

}  // namespace hone::kernels::gpu
