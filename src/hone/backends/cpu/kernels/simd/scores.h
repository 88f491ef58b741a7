#pragma once

#include <algorithm>
#include <cmath>

#include "hone/backends/cpu/kernels/simd/words.h"

// Attention's softmax, on one vector of queries at a time.
HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

struct KeyRange {
  int64_t begin;
  int64_t end;

  bool has(int64_t key) const { return key >= begin && key < end; }
};

// The keys that any query from `col` on in a vector sees. Those that only some of them see get a
// score of minus infinity for the others.
HWY_INLINE KeyRange hide_unseen(const ScoreBlock& block, int64_t col) {
  const Rows scores = block.scores;
  const auto clamped = [&](int64_t key) { return std::clamp<int64_t>(key, 0, scores.rows); };
  const int64_t own = block.distance + col;  // The first query's own key.
  const KeyRange seen{block.window > 0 ? clamped(own + 1 - block.window) : 0,
                      clamped(own + kLanes)};
  for (int64_t key = clamped(own + 1); key < seen.end; ++key) {
    hn::StoreN(broadcast(-INFINITY), kFloats, scores[key] + col, key - own);
  }
  const int64_t seen_by_all = block.window > 0 ? clamped(own + kLanes - block.window) : 0;
  for (int64_t key = seen.begin; key < seen_by_all; ++key) {
    const auto is_near = hn::FirstN(kFloats, key - own + block.window);
    float* values = scores[key] + col;
    store(hn::IfThenElse(is_near, load(values), broadcast(-INFINITY)), values);
  }
  return seen;
}

HWY_INLINE void clear_unseen(const Rows& values, int64_t col, KeyRange seen) {
  for (int64_t key = 0; key < seen.begin; ++key) store(hn::Zero(kFloats), values[key] + col);
  for (int64_t key = seen.end; key < values.rows; ++key)
    store(hn::Zero(kFloats), values[key] + col);
}

HWY_INLINE Vec column_max(const float* column, int64_t stride, KeyRange seen, Vec least) {
  Vec even = least;
  Vec odd = least;
  for (int64_t key = seen.begin; key < seen.end; key += 2) {
    even = hn::Max(even, load(column + key * stride));
    odd = hn::Max(odd, load(column + HWY_MIN(key + 1, seen.end - 1) * stride));
  }
  return hn::Max(even, odd);
}

// To within 1e-4, which rounding to bf16 hides. It takes half the instructions of exponential().
HWY_INLINE Vec rough_power_of_two(Vec x) {
  const Vec shifted = hn::Add(x, broadcast(12582912.F));  // As in exponential().
  const Vec r = hn::Sub(x, hn::Sub(shifted, broadcast(12582912.F)));
  Vec series = broadcast(0.05500893F);
  // NOLINTNEXTLINE(modernize-use-std-numbers): fitted, and only near ln 2.
  for (const float coefficient : {0.24221097F, 0.69328293F, 1.F})
    series = hn::MulAdd(series, r, broadcast(coefficient));
  const auto power =
      hn::Add(hn::ShiftLeft<23>(hn::BitCast(kBits, shifted)), hn::BitCast(kBits, broadcast(1)));
  return hn::IfThenZeroElse(hn::Lt(x, broadcast(-86)),
                            hn::Mul(series, hn::BitCast(kFloats, power)));
}

inline HWY_FLATTEN void attention_weights(const ScoreBlock& block, float* maxes, float* sums,
                                          const Rows& weighted, PairedScores by_key) {
  const Rows scores = block.scores;  // Copies, which the stores cannot alias.
  const Rows so_far = weighted;
  const Vec scale = broadcast(block.scale);
  const Vec binary_scale = broadcast(block.scale * std::numbers::log2e_v<float>);
  for (int64_t col = 0; col < scores.cols; col += kLanes) {
    const KeyRange seen = hide_unseen(block, col);
    const Vec old_max = load(maxes + col);
    const Vec max = column_max(scores.data + col, scores.stride, seen, old_max);
    const auto below_max = [&](int64_t key) HWY_ATTR {
      return hn::Sub(load(scores.data + key * scores.stride + col), max);
    };
    Vec sum = hn::Zero(kFloats);
    if (by_key == nullptr) {
      for (int64_t key = seen.begin; key < seen.end; ++key) {
        const Vec weights = exponential(hn::Mul(below_max(key), scale));
        store(weights, scores.data + key * scores.stride + col);
        sum = hn::Add(sum, weights);
      }
      clear_unseen(scores, col, seen);
    } else {
      const auto weights_of = [&](int64_t key) HWY_ATTR {
        return seen.has(key) ? rough_power_of_two(hn::Mul(below_max(key), binary_scale))
                             : hn::Zero(kFloats);
      };
      for (int64_t key = 0; key < scores.rows; key += 2) {
        const Vec even = weights_of(key);
        const Vec odd = weights_of(key + 1);
        store(paired<float>(even, odd), by_key + key / 2 * scores.stride + col);
        sum = hn::Add(sum, hn::Add(even, odd));
      }
    }
    const Vec shrink = exponential(hn::Mul(hn::Sub(old_max, max), scale));
    store(max, maxes + col);
    store(hn::MulAdd(load(sums + col), shrink, sum), sums + col);
    for (int64_t row = 0; row < so_far.rows; ++row) {
      float* values = so_far.data + row * so_far.stride + col;
      store(hn::Mul(load(values), shrink), values);
    }
  }
}

// Two keys by two vectors of queries at a time, which make whole words in both directions.
HWY_INLINE void write_score_factors(const ScoreBlock& block, const float* log_sums,
                                    const float* mean_grads, Rows grads, ScoreFactors out) {
  const Rows scores = block.scores;
  const Vec scale = broadcast(block.scale);
  const Vec log2e = broadcast(std::numbers::log2e_v<float>);
  for (int64_t col = 0; col < scores.cols; col += 2 * kLanes) {
    const bool has_second = col + kLanes < scores.cols;
    const std::array<KeyRange, 2> seen = {
        hide_unseen(block, col), has_second ? hide_unseen(block, col + kLanes) : KeyRange{}};
    for (int64_t key = 0; key < scores.rows; key += 2) {
      std::array<std::array<Vec, 2>, 2> slopes;
#pragma GCC unroll 2
      for (int k = 0; k < 2; ++k) {
        const int64_t start = (key + k) * scores.stride;
        std::array<Vec, 2> weights;
#pragma GCC unroll 2
        for (int v = 0; v < 2; ++v) {
          const int64_t query = col + v * kLanes;
          weights[v] = slopes[k][v] = hn::Zero(kFloats);
          if (!seen[v].has(key + k)) continue;
          const Vec logarithm =
              hn::MulSub(load(scores.data + start + query), scale, load(log_sums + query));
          weights[v] = rough_power_of_two(hn::Mul(logarithm, log2e));
          slopes[k][v] = hn::Mul(
              weights[v], hn::Sub(load(grads.data + start + query), load(mean_grads + query)));
        }
        store(paired_along(weights[0], weights[1]), out.weights_by_query + start + col / 2);
        store(paired_along(slopes[k][0], slopes[k][1]), out.grads_by_query + start + col / 2);
      }
#pragma GCC unroll 2
      for (int v = 0; v < 2; ++v)
        store(paired<float>(slopes[0][v], slopes[1][v]),
              out.grads_by_key + key / 2 * scores.stride + col + v * kLanes);
    }
  }
}

inline HWY_FLATTEN void attention_weights_backward(const ScoreBlock& block, const float* log_sums,
                                                   const float* mean_grads, const Rows& grads,
                                                   const ScoreFactors& factors) {
  if (factors.grads_by_key != nullptr) {
    write_score_factors(block, log_sums, mean_grads, grads, factors);
    return;
  }
  const Rows scores = block.scores;
  const Rows slopes = grads;
  const Vec scale = broadcast(block.scale);
  for (int64_t col = 0; col < scores.cols; col += kLanes) {
    const KeyRange seen = hide_unseen(block, col);
    const Vec log_sum = load(log_sums + col);
    const Vec mean_grad = load(mean_grads + col);
    for (int64_t key = seen.begin; key < seen.end; ++key) {
      float* values = scores.data + key * scores.stride + col;
      float* value_grads = slopes.data + key * slopes.stride + col;
      const Vec weights = exponential(hn::MulSub(load(values), scale, log_sum));
      store(weights, values);
      store(hn::Mul(weights, hn::Sub(load(value_grads), mean_grad)), value_grads);
    }
    clear_unseen(scores, col, seen);
    clear_unseen(slopes, col, seen);
  }
}

inline HWY_FLATTEN void row_dots(const Rows& x, Type precision, const Rows& y, float* out) {
  for (int64_t row = 0; row < x.rows; ++row) {
    Vec sum = hn::Zero(kFloats);
    for_vectors(x.cols, [&](int64_t i, int64_t count) HWY_ATTR {
      Vec values = load(x[row] + i, count);
      if (precision == Type::kBFloat16) values = hn::BitCast(kFloats, bf16_bits(values));
      if (precision == Type::kFloat16) values = rounded<Type::kFloat16>(values);
      sum = hn::MulAdd(values, load(y[row] + i, count), sum);
    });
    out[row] = hn::ReduceSum(kFloats, sum);
  }
}

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
