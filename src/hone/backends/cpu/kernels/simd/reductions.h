#pragma once

#include <algorithm>
#include <array>

#include "hone/backends/cpu/kernels/simd/vector.h"

// Sums over a row, and what is built on them: norms and softmax.
HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

// The sum of term(index, count) over a row's vectors; lanes past `count` must be zero.
template <class Term>
HWY_INLINE float sum_of(int64_t size, const Term& term) {
  Vec even = hn::Zero(kFloats);
  Vec odd = hn::Zero(kFloats);
  int64_t i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
    even = hn::Add(even, term(i, kLanes));
    odd = hn::Add(odd, term(i + kLanes, kLanes));
  }
  for (; i < size; i += kLanes) even = hn::Add(even, term(i, size - i));
  return hn::ReduceSum(kFloats, hn::Add(even, odd));
}

inline float dot(const float* x, const float* y, int64_t size) {
  return sum_of(size, [&](int64_t i, int64_t count)
                          HWY_ATTR { return hn::Mul(load(x + i, count), load(y + i, count)); });
}

inline float max_of(const float* x, int64_t size, float least) {
  Vec even = broadcast(least);
  Vec odd = even;
  int64_t i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
    even = hn::Max(even, load(x + i));
    odd = hn::Max(odd, load(x + i + kLanes));
  }
  for (; i < size; i += kLanes) even = hn::Max(even, hn::LoadNOr(even, kFloats, x + i, size - i));
  return hn::ReduceMax(kFloats, hn::Max(even, odd));
}

inline SoftmaxSummary exponentiate(float* x, int64_t size, float least_max) {
  const float max = max_of(x, size, least_max);
  const float sum = sum_of(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const Vec value = exponential(hn::Sub(load(x + i, count), broadcast(max)));
    store(value, x + i, count);
    return first_lanes(value, count);
  });
  return {max, sum};
}

HWY_INLINE Vec normalised(const float* x, NormStatistics statistics, int64_t count) {
  const Vec centred = hn::Sub(load(x, count), broadcast(statistics.mean));
  return first_lanes(hn::Mul(centred, broadcast(statistics.inverse_deviation)), count);
}

inline void normalize(const NormRow& row, NormStatistics statistics, float* out) {
  const auto [x, weight, bias, size, kind] = row;
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const Vec shift = bias != nullptr ? load(bias + i, count) : hn::Zero(kFloats);
    store(hn::MulAdd(normalised(x + i, statistics, count), load(weight + i, count), shift), out + i,
          count);
  });
}

inline NormStatistics norm(const NormRow& row, float eps, float* out) {
  const auto [x, weight, bias, size, kind] = row;
  NormStatistics statistics{0, 1};
  if (kind == NormKind::kLayer) {
    const auto value = [&](int64_t i, int64_t count) HWY_ATTR { return load(x + i, count); };
    statistics.mean = sum_of(size, value) / size;
  }
  const float squares = sum_of(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const Vec centred = normalised(x + i, statistics, count);
    return hn::Mul(centred, centred);
  });
  statistics.inverse_deviation = 1 / __builtin_sqrtf(squares / size + eps);
  normalize(row, statistics, out);
  return statistics;
}

inline void norm_backward(const NormRow& row, NormStatistics statistics, const float* out_grad,
                          float* x_grad, float* weight_grad) {
  const auto [x, weight, bias, size, kind] = row;
  const auto weighted = [&](int64_t i, int64_t count) HWY_ATTR {
    return hn::Mul(load(out_grad + i, count), load(weight + i, count));
  };
  const auto aligned = [&](int64_t i, int64_t count) HWY_ATTR {
    return hn::Mul(weighted(i, count), normalised(x + i, statistics, count));
  };
  const Vec mean = broadcast(kind == NormKind::kLayer ? sum_of(size, weighted) / size : 0);
  const Vec projection = broadcast(sum_of(size, aligned) / size);
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const Vec unit = normalised(x + i, statistics, count);
    const Vec grad = hn::NegMulAdd(unit, projection, hn::Sub(weighted(i, count), mean));
    if (weight_grad != nullptr) {
      store(hn::MulAdd(load(out_grad + i, count), unit, load(weight_grad + i, count)),
            weight_grad + i, count);
    }
    store(hn::Mul(grad, broadcast(statistics.inverse_deviation)), x_grad + i, count);
  });
}

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
