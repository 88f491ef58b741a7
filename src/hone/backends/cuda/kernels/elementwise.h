#pragma once

#include <cmath>

#include "hone/backends/cuda/kernels/rows.h"
#include "hone/base/random.h"

namespace hone::kernels::gpu {

// A block for each row, of the queries, the keys and the values. A sign of -1 turns back.
struct Rotate {
  struct Part {
    Rows x, out;
    int width = 0;
    int pairs = 0;  // In each head. What follows them is copied.
  };

  std::array<Part, 3> parts;
  Rows cos, sin;
  int head_size;
  float sign;

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    const int64_t row = block.index;
    for (const Part& part : parts) {
      for_packs<N>(block, part.width, [&](int i) {
        Pack<N> values = part.x.load<N>(row, i);
        if (const int place = i % head_size; place < 2 * part.pairs) {
          const bool is_first = place < part.pairs;
          const int pair = is_first ? place : place - part.pairs;
          const Pack<N> others = part.x.load<N>(row, is_first ? i + part.pairs : i - part.pairs);
          const Pack<N> cosines = cos.load<N>(row, pair);
          const Pack<N> sines = sin.load<N>(row, pair);
          for (int k = 0; k < N; ++k)
            values[k] = values[k] * cosines[k] + (is_first ? -sign : sign) * others[k] * sines[k];
        }
        part.out.store<N>(row, i, values);
      });
    }
  }
};

// A block for each row: f(x) * up. With `grad`, `out` gets x's gradient and `up_grad` that of `up`.
struct Activate {
  Rows x, up, grad, out, up_grad;
  int width;
  ops::Activation kind;

  struct Point {
    float value, slope;
  };

  template <ops::Activation kKind>
  HONE_ON_GPU static Point at(float v) {
    if (kKind == ops::Activation::kRelu) return {v < 0 ? 0 : v, v > 0 ? 1.F : 0.F};
    if (kKind == ops::Activation::kGelu) {
      const float share = erfcf(-v * 0.70710678F) / 2;
      return {v * share, share + v * expf(-v * v / 2) * 0.39894228F};
    }
    // The tanh form of GELU is x times the sigmoid of a cubic.
    const bool is_silu = kKind == ops::Activation::kSilu;
    const float inner = is_silu ? v : 1.59576912F * (v + 0.044715F * v * v * v);
    const float inner_slope = is_silu ? 1 : 1.59576912F * (1 + 0.134145F * v * v);
    const float share = quick_inverse(1 + quick_exp(-inner));
    return {v * share, share + v * share * (1 - share) * inner_slope};
  }

  template <ops::Activation kKind, int N, class Block>
  HONE_ON_GPU void apply(const Block& block) const {
    const int64_t row = block.index;
    for_packs<N>(block, width, [&](int i) {
      Pack<N> values = x.load<N>(row, i);
      const Pack<N> gains = up.exists() ? up.load<N>(row, i) : filled<N>(1);
      if (grad.exists()) {
        Pack<N> pulls = grad.load<N>(row, i);
        for (int k = 0; k < N; ++k) {
          const Point point = at<kKind>(values[k]);
          values[k] = gains[k] * (pulls[k] * point.slope);
          pulls[k] *= point.value;
        }
        if (up_grad.exists()) up_grad.store<N>(row, i, pulls);
      } else {
        for (int k = 0; k < N; ++k) values[k] = gains[k] * at<kKind>(values[k]).value;
      }
      out.store<N>(row, i, values);
    });
  }

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    using Kind = ops::Activation;
    if (kind == Kind::kSilu) apply<Kind::kSilu, N>(block);
    if (kind == Kind::kGeluTanh) apply<Kind::kGeluTanh, N>(block);
    if (kind == Kind::kGelu) apply<Kind::kGelu, N>(block);
    if (kind == Kind::kRelu) apply<Kind::kRelu, N>(block);
  }
};

// A block for each row.
struct Dropout {
  Rows x, out;
  int width;
  const uint64_t* keys;
  uint32_t threshold;
  float gain;

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    const int64_t row = block.index;
    const uint64_t key = keys[row];
    for_packs<N>(block, width, [&](int i) {
      Pack<N> values = x.load<N>(row, i);
      for (int k = 0; k < N; ++k)
        values[k] = ops::is_kept(key, i + k, threshold) ? values[k] * gain : 0;
      out.store<N>(row, i, values);
    });
  }
};

// Over flat values, as Backend::random_bits() describes it.
struct RandomBits {
  const uint64_t* keys;
  uint64_t* out;
  int64_t rows, count;
  uint64_t first;

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    for_own_values<1>(block, rows * count,
                      [&](int64_t i) { out[i] = Random(keys[i % rows]).bits(first + i / rows); });
  }
};

}  // namespace hone::kernels::gpu
