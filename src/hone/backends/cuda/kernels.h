#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <variant>

#include "hone/ops/options.h"
#include "hone/ops/quantized_matrix.h"

#ifdef __CUDACC__
#define HONE_ON_GPU __device__
#else
#define HONE_ON_GPU
#endif

// The GPU's kernels. Each is what one block of threads does, written against a `Block`: its
// `index`, this `thread` of `threads`, and sum() and max() over them. They hold nothing of CUDA's
// own, so a CPU can run them too.
namespace hone::kernels::gpu {

using ops::Activation;
using ops::is_kept;
using ops::Quantization;
using ops::QuantizedMatrix;

inline constexpr int64_t kValuesPerBlock = 4096;  // For kernels over flat values.

// fp32 rows that are each contiguous.
struct Strided {
  float* data = nullptr;
  int64_t stride = 0;

  HONE_ON_GPU float* operator[](int64_t row) const { return data + row * stride; }
};

template <class Block, class Body>
HONE_ON_GPU void for_range(const Block& block, int64_t begin, int64_t end, const Body& body) {
  for (int64_t i = begin + block.thread; i < end; i += block.threads) body(i);
}

template <class Block, class Body>
HONE_ON_GPU void for_own_values(const Block& block, int64_t size, const Body& body) {
  const int64_t begin = block.index * kValuesPerBlock;
  for_range(block, begin, begin + kValuesPerBlock < size ? begin + kValuesPerBlock : size, body);
}

template <class Block, class Term>
HONE_ON_GPU float sum_over(const Block& block, int64_t count, const Term& term) {
  float sum = 0;
  for_range(block, 0, count, [&](int64_t i) { sum += term(i); });
  return block.sum(sum);
}

// A block for each row. With `grad` it is the backward pass: `out` gets x's gradient, and
// `weight_terms`, if any, each row's part of the weight's.
struct Norm {
  Strided x, grad, out, weight_terms;
  int64_t width;
  const float* weight;
  const float* bias;
  float eps;
  bool centres;

  template <class Block>
  HONE_ON_GPU void operator()(const Block& block) const {
    const int64_t row = block.index;
    const float* in = x[row];
    const auto mean_of = [&](const auto& term) { return sum_over(block, width, term) / width; };
    const float mean = centres ? mean_of([&](int64_t i) { return in[i]; }) : 0;
    const float scale =
        1 / sqrtf(mean_of([&](int64_t i) { return (in[i] - mean) * (in[i] - mean); }) + eps);
    const auto unit = [&](int64_t i) { return (in[i] - mean) * scale; };
    if (grad.data == nullptr) {
      for_range(block, 0, width, [&](int64_t i) {
        out[row][i] = unit(i) * weight[i] + (bias != nullptr ? bias[i] : 0);
      });
      return;
    }
    const auto pull = [&](int64_t i) { return grad[row][i] * weight[i]; };
    const float shift = centres ? mean_of(pull) : 0;
    const float along = mean_of([&](int64_t i) { return pull(i) * unit(i); });
    for_range(block, 0, width, [&](int64_t i) {
      out[row][i] = (pull(i) - shift - along * unit(i)) * scale;
      if (weight_terms.data != nullptr) weight_terms[row][i] = grad[row][i] * unit(i);
    });
  }
};

// A block for each row. A sign of -1 turns back.
struct Rotate {
  Strided x, out, cos, sin;
  int64_t width, head_size, pairs;
  float sign;

  template <class Block>
  HONE_ON_GPU void operator()(const Block& block) const {
    const int64_t row = block.index;
    const float* in = x[row];
    for_range(block, 0, width, [&](int64_t i) {
      const int64_t place = i % head_size;
      if (place >= 2 * pairs) {
        out[row][i] = in[i];
        return;
      }
      const float other = place < pairs ? -in[i + pairs] : in[i - pairs];
      out[row][i] = in[i] * cos[row][place % pairs] + sign * other * sin[row][place % pairs];
    });
  }
};

// A block for each row: f(x) * up. With `grad`, `out` gets x's gradient and `up_grad` that of `up`.
struct Activate {
  Strided x, up, grad, out, up_grad;
  int64_t width;
  Activation kind;

  struct Point {
    float value, slope;
  };

  HONE_ON_GPU Point at(float v) const {
    if (kind == Activation::kRelu) return {v < 0 ? 0 : v, v > 0 ? 1.F : 0.F};
    if (kind == Activation::kGelu) {
      const float share = erfcf(-v * 0.70710678F) / 2;
      return {v * share, share + v * expf(-v * v / 2) * 0.39894228F};
    }
    // The tanh form of GELU is x times the sigmoid of a cubic.
    const bool is_silu = kind == Activation::kSilu;
    const float inner = is_silu ? v : 1.59576912F * (v + 0.044715F * v * v * v);
    const float inner_slope = is_silu ? 1 : 1.59576912F * (1 + 0.134145F * v * v);
    const float share = 1 / (1 + expf(-inner));
    return {v * share, share + v * share * (1 - share) * inner_slope};
  }

  template <class Block>
  HONE_ON_GPU void operator()(const Block& block) const {
    const int64_t row = block.index;
    for_range(block, 0, width, [&](int64_t i) {
      const Point point = at(x[row][i]);
      const float gain = up.data != nullptr ? up[row][i] : 1;
      out[row][i] = gain * (grad.data != nullptr ? grad[row][i] * point.slope : point.value);
      if (up_grad.data != nullptr) up_grad[row][i] = grad[row][i] * point.value;
    });
  }
};

// A block for each row.
struct Dropout {
  Strided x, out;
  int64_t width;
  const uint64_t* keys;
  uint32_t threshold;
  float gain;

  template <class Block>
  HONE_ON_GPU void operator()(const Block& block) const {
    const int64_t row = block.index;
    for_range(block, 0, width, [&](int64_t i) {
      out[row][i] = is_kept(keys[row], static_cast<uint32_t>(i), threshold) ? x[row][i] * gain : 0;
    });
  }
};

// A block for each row, as ops::softmax_cross_entropy() describes it.
struct CrossEntropy {
  Strided logits;
  int64_t width;
  const int32_t* targets;
  const float* weights;
  float* losses;
  bool* correct;
  float temperature;

  template <class Block>
  HONE_ON_GPU void operator()(const Block& block) const {
    const int64_t row = block.index;
    float* values = logits[row];
    const int32_t target = targets[row];
    const float chosen = values[target];  // Before any thread overwrites it.
    float highest = -INFINITY;
    for_range(block, 0, width, [&](int64_t i) { highest = fmaxf(highest, values[i]); });
    highest = block.max(highest);
    const auto odds = [&](int64_t i) { return expf((values[i] - highest) / temperature); };
    const float sum = sum_over(block, width, odds);
    const bool may_win = correct != nullptr && chosen == highest;
    const bool wins = may_win && sum_over(block, target, [&](int64_t i) {
                                   return values[i] == highest ? 1.F : 0.F;
                                 }) == 0;
    if (block.thread == 0) {
      losses[row] = logf(sum) + (highest - chosen) / temperature;
      if (correct != nullptr) correct[row] = wins;
    }
    if (weights == nullptr) return;
    for_range(block, 0, width, [&](int64_t i) {
      values[i] = weights[row] * (odds(i) / sum - (i == target ? 1 : 0));
    });
  }
};

// Over flat values: a quantised matrix in fp32 or, rounded to the nearest, in bf16.
struct Expand {
  QuantizedMatrix matrix;
  std::array<float, 16> levels;
  float* floats;
  uint16_t* halves;

  template <class Block>
  HONE_ON_GPU void operator()(const Block& block) const {
    for_own_values(block, matrix.rows * matrix.cols, [&](int64_t i) {
      const float level = matrix.kind == Quantization::kNf4
                              ? levels[matrix.codes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15]
                              : static_cast<int8_t>(matrix.codes[i]);
      const float value = level * matrix.scales[i / matrix.block];
      if (floats != nullptr) {
        floats[i] = value;
        return;
      }
      uint32_t bits = 0;
      memcpy(&bits, &value, sizeof bits);
      halves[i] = static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    });
  }
};

// Over flat values.
struct AdamW {
  int64_t size;
  const float* grad;
  float* weight;
  float* mean;
  float* variance;
  float gradient_scale, mean_share, variance_share, eps;
  float kept;  // What the decay leaves of a weight.
  float rate;  // Over the mean's bias correction.
  float variance_correction;

  template <class Block>
  HONE_ON_GPU void operator()(const Block& block) const {
    for_own_values(block, size, [&](int64_t i) {
      const float g = grad[i] * gradient_scale;
      mean[i] += mean_share * (g - mean[i]);
      variance[i] += variance_share * (g * g - variance[i]);
      weight[i] =
          weight[i] * kept - rate * mean[i] / (sqrtf(variance[i] / variance_correction) + eps);
    });
  }
};

using Program = std::variant<Norm, Rotate, Activate, Dropout, CrossEntropy, Expand, AdamW>;

}  // namespace hone::kernels::gpu
