#pragma once

#include <cfloat>
#include <cmath>

#include "hone/backends/cuda/kernels/rows.h"
#include "hone/ops/sampling.h"

namespace hone::kernels::gpu {

// A block for each row, as ops/sampling.h describes it, where no row sorts. The running sum goes
// over whole tiles, and then through the one in which it passes the share.
struct Sample {
  static constexpr int kTile = 2048;
  static constexpr int kMostTiles = kSharedFloats - kTile;

  Rows logits;  // In fp32.
  int width;
  const ops::SampleSettings* settings;
  float* choices;  // [rows, 3]

  // Takes the terms off `rest`, up to the one that is more than that. Rounding may leave none such,
  // and the last that is not 0 then stands in.
  HONE_ON_GPU static int find_passing(const float* terms, int count, float& rest) {
    int last = 0;
    for (int i = 0; i < count; ++i) {
      if (terms[i] > rest) return i;
      rest -= terms[i];
      if (terms[i] > 0) last = i;
    }
    rest = INFINITY;
    return last;
  }

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    const int64_t row = block.index;
    const ops::SampleSettings own = settings[row];
    float highest = -FLT_MAX;
    for_packs<N>(block, width, [&](int i) {
      for (const float value : logits.load_as<float, N>(row, i)) highest = fmaxf(highest, value);
    });
    highest = block.max(highest);
    const auto for_tile = [&](int tile, const auto& body) {
      const int first = tile * kTile;
      for_packs<N>(block, width - first < kTile ? width - first : kTile, [&](int i) {
        const Pack<N> values = logits.load_as<float, N>(row, first + i);
        for (int k = 0; k < N; ++k) {
          const float scaled = (values[k] - highest) * own.sharpness;
          const float weight = quick_exp(scaled);  // The likeliest token weighs 1.
          body(i + k, values[k], scaled, weight, weight < own.min_p ? 0 : weight);
        }
      });
    };

    const int tiles = (width + kTile - 1) / kTile;
    float* weights = block.shared();  // [tile]
    float* sums = weights + kTile;    // [tiles]
    float total = 0;
    float moment = 0;
    float all_kept = 0;
    float likeliest = width - 1;
    for (int tile = 0; tile < tiles; ++tile) {
      float sum = 0;
      for_tile(tile, [&](int i, float value, float scaled, float weight, float kept) {
        total += weight;
        sum += kept;
        if (weight > 0) moment += weight * scaled;
        if (value == highest) likeliest = fminf(likeliest, tile * kTile + i);
      });
      sum = block.sum(sum);
      all_kept += sum;
      if (block.thread == 0) sums[tile] = sum;
    }
    total = block.sum(total);
    moment = block.sum(moment);
    int token = static_cast<int>(-block.max(-likeliest));
    if (float rest = all_kept * own.share; rest < all_kept) {
      const int tile = find_passing(sums, tiles, rest);
      for_tile(tile, [&](int i, float, float, float, float kept) { weights[i] = kept; });
      block.sync();
      const int first = tile * kTile;
      if (block.thread == 0)
        token = first + find_passing(weights, width - first < kTile ? width - first : kTile, rest);
    }
    if (block.thread != 0) return;
    choices[3 * row] = token;
    choices[3 * row + 1] =
        (logits.load_as<float, 1>(row, token)[0] - highest) * own.sharpness - logf(total);
    choices[3 * row + 2] = fmaxf(logf(total) - moment / total, 0);
  }
};

}  // namespace hone::kernels::gpu
