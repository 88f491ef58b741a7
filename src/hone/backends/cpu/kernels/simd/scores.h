#pragma once

#include <algorithm>
#include <cmath>

#include "hone/backends/cpu/kernels/simd/vector.h"

// Attention's softmax, on one vector of queries at a time.
HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

struct KeyRange {
  int64_t begin;
  int64_t end;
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

inline HWY_FLATTEN void attention_weights(const ScoreBlock& block, float* maxes, float* sums,
                                          const Rows& weighted) {
  const Rows scores = block.scores;  // Copies, which the stores cannot alias.
  const Rows so_far = weighted;
  const Vec scale = broadcast(block.scale);
  for (int64_t col = 0; col < scores.cols; col += kLanes) {
    const KeyRange seen = hide_unseen(block, col);
    const Vec old_max = load(maxes + col);
    const Vec max = column_max(scores.data + col, scores.stride, seen, old_max);
    Vec sum = hn::Zero(kFloats);
    for (int64_t key = seen.begin; key < seen.end; ++key) {
      float* values = scores.data + key * scores.stride + col;
      const Vec weights = exponential(hn::Mul(hn::Sub(load(values), max), scale));
      store(weights, values);
      sum = hn::Add(sum, weights);
    }
    clear_unseen(scores, col, seen);
    const Vec shrink = exponential(hn::Mul(hn::Sub(old_max, max), scale));
    store(max, maxes + col);
    store(hn::MulAdd(load(sums + col), shrink, sum), sums + col);
    for (int64_t row = 0; row < so_far.rows; ++row) {
      float* values = so_far.data + row * so_far.stride + col;
      store(hn::Mul(load(values), shrink), values);
    }
  }
}

inline HWY_FLATTEN void attention_weights_backward(const ScoreBlock& block, const float* log_sums,
                                                   const float* mean_grads, const Rows& grads) {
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

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
