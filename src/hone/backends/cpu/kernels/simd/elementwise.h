#pragma once

#include <cmath>

#include "hone/backends/cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

inline void scale(float* x, int64_t size, float factor) {
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    store(hn::Mul(load(x + i, count), broadcast(factor)), x + i, count);
  });
}

inline void scale_each(float* x, int64_t size, const float* factors) {
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    store(hn::Mul(load(x + i, count), load(factors + i, count)), x + i, count);
  });
}

inline void add(const float* x, int64_t size, float* out) {
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    store(hn::Add(load(out + i, count), load(x + i, count)), out + i, count);
  });
}

inline void add_rows(const Rows& x, const Rows& out) {
  const Rows from = x;  // Copies, which the stores cannot alias.
  const Rows to = out;
  for (int64_t row = 0; row < from.rows; ++row)
    add(from.data + row * from.stride, from.cols, to.data + row * to.stride);
}

inline void rotate(const float* x, const float* cos, const float* sin, float sign, int64_t heads,
                   int64_t half, float* out) {
  for (int64_t head = 0; head < heads; ++head, x += 2 * half, out += 2 * half) {
    for_vectors(half, [&](int64_t i, int64_t count) HWY_ATTR {
      const Vec c = load(cos + i, count);
      const Vec s = hn::Mul(load(sin + i, count), broadcast(sign));
      const Vec first = load(x + i, count);
      const Vec second = load(x + half + i, count);
      store(hn::NegMulAdd(second, s, hn::Mul(first, c)), out + i, count);
      store(hn::MulAdd(first, s, hn::Mul(second, c)), out + half + i, count);
    });
  }
}

HWY_INLINE Vec hyperbolic_tangent(Vec x) {
  const Vec small = exponential(hn::Mul(hn::Abs(x), broadcast(-2)));
  const Vec far = hn::Div(hn::Sub(broadcast(1), small), hn::Add(broadcast(1), small));
  // Near zero that difference cancels, and the Taylor series is exact to the last place.
  const Vec square = hn::Mul(x, x);
  Vec series = broadcast(62.F / 2835);
  for (const float coefficient : {-17.F / 315, 2.F / 15, -1.F / 3, 1.F}) {
    series = hn::MulAdd(series, square, broadcast(coefficient));
  }
  return hn::IfThenElse(hn::Lt(square, broadcast(0.0625F)), hn::Mul(x, series),
                        hn::CopySignToAbs(far, x));
}

inline HWY_FLATTEN void soft_cap(float* x, int64_t size, float cap, float* slopes) {
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const Vec bounded = hyperbolic_tangent(hn::Mul(load(x + i, count), broadcast(1 / cap)));
    store(hn::Mul(bounded, broadcast(cap)), x + i, count);
    if (slopes != nullptr) store(hn::NegMulAdd(bounded, bounded, broadcast(1)), slopes + i, count);
  });
}

// Every activation is x * share(x).
struct Share {
  Vec value;
  Vec slope;
};

HWY_INLINE Share sigmoid(Vec x) {
  const Vec small = exponential(hn::Neg(hn::Abs(x)));
  const Vec large = hn::Div(broadcast(1), hn::Add(broadcast(1), small));
  const Vec rest = hn::Mul(small, large);
  return {hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), rest, large), hn::Mul(rest, large)};
}

// The normal distribution, by Abramowitz and Stegun's formula 26.2.17: within 7.5e-8.
HWY_INLINE Share normal_distribution(Vec x) {
  const Vec density =
      hn::Mul(exponential(hn::Mul(hn::Mul(x, x), broadcast(-0.5F))), broadcast(0.39894228F));
  const Vec t = hn::Div(broadcast(1), hn::MulAdd(hn::Abs(x), broadcast(0.2316419F), broadcast(1)));
  Vec series = broadcast(1.330274429F);
  for (const float coefficient : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F, 0.F}) {
    series = hn::MulAdd(series, t, broadcast(coefficient));
  }
  const Vec tail = hn::Mul(density, series);
  return {hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), tail, hn::Sub(broadcast(1), tail)), density};
}

HWY_INLINE Share share(Activation kind, Vec x) {
  if (kind == Activation::kSilu) return sigmoid(x);
  if (kind == Activation::kGelu) return normal_distribution(x);
  if (kind == Activation::kRelu) {
    return {hn::IfThenElseZero(hn::Gt(x, hn::Zero(kFloats)), broadcast(1)), hn::Zero(kFloats)};
  }
  // (1 + tanh u) / 2 is sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3).
  constexpr float kLinear = 1.59576912F;
  constexpr float kCubic = kLinear * 0.044715F;
  const Vec square = hn::Mul(x, x);
  const Share outer =
      sigmoid(hn::Mul(x, hn::MulAdd(square, broadcast(kCubic), broadcast(kLinear))));
  const Vec inner_slope = hn::MulAdd(square, broadcast(3 * kCubic), broadcast(kLinear));
  return {outer.value, hn::Mul(outer.slope, inner_slope)};
}

inline HWY_FLATTEN void activate(Activation kind, const float* x, const float* up, int64_t size,
                                 float* out) {
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const Vec input = load(x + i, count);
    const Vec value = hn::Mul(input, share(kind, input).value);
    store(up != nullptr ? hn::Mul(value, load(up + i, count)) : value, out + i, count);
  });
}

inline HWY_FLATTEN void activate_backward(Activation kind, const float* x, const float* up,
                                          const float* out_grad, int64_t size, float* x_grad,
                                          float* up_grad) {
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const Vec input = load(x + i, count);
    const auto [value, slope] = share(kind, input);
    Vec grad = load(out_grad + i, count);
    if (up != nullptr) {
      const Vec gated = hn::Mul(grad, load(up + i, count));
      store(hn::Mul(grad, hn::Mul(input, value)), up_grad + i, count);
      grad = gated;
    }
    store(hn::Mul(grad, hn::MulAdd(input, slope, value)), x_grad + i, count);
  });
}

// The compiler vectorises this, and the hash stays in one place for the reference to share.
inline void dropout(const float* x, uint64_t key, double rate, int64_t size, bool add, float* out) {
  const uint32_t threshold = dropout_threshold(rate);
  const auto boost = static_cast<float>(1 / (1 - rate));
  for (int64_t i = 0; i < size; ++i) {
    const float value = x[i] * (is_kept(key, static_cast<uint32_t>(i), threshold) ? boost : 0.F);
    out[i] = add ? out[i] + value : value;
  }
}

inline void dropout_column(float* x, const uint64_t* keys, uint32_t column, double rate,
                           int64_t size) {
  const uint32_t threshold = dropout_threshold(rate);
  const auto boost = static_cast<float>(1 / (1 - rate));
  for (int64_t i = 0; i < size; ++i) x[i] *= is_kept(keys[i], column, threshold) ? boost : 0.F;
}

inline void adamw(const AdamWStep& step, int64_t size, const float* grad, float* weight,
                  float* mean, float* variance) {
  const auto count_of_steps = static_cast<double>(step.step);
  const Vec gradient_scale = broadcast(step.gradient_scale);
  const Vec decay = broadcast(1 - step.learning_rate * step.weight_decay);
  const Vec rate = broadcast(step.learning_rate / (1 - std::pow(step.beta1, count_of_steps)));
  const Vec unbias = broadcast(1 / std::sqrt(1 - std::pow(step.beta2, count_of_steps)));
  const Vec mean_share = broadcast(1 - step.beta1);
  const Vec variance_share = broadcast(1 - step.beta2);
  const Vec beta2 = broadcast(step.beta2);
  const Vec eps = broadcast(step.eps);
  for_vectors(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const Vec g = hn::Mul(load(grad + i, count), gradient_scale);
    const Vec old_mean = load(mean + i, count);
    const Vec m = hn::MulAdd(hn::Sub(g, old_mean), mean_share, old_mean);
    const Vec v =
        hn::MulAdd(hn::Mul(g, g), variance_share, hn::Mul(load(variance + i, count), beta2));
    const Vec update = hn::Div(m, hn::MulAdd(hn::Sqrt(v), unbias, eps));
    store(m, mean + i, count);
    store(v, variance + i, count);
    store(hn::NegMulAdd(update, rate, hn::Mul(load(weight + i, count), decay)), weight + i, count);
  });
}

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
