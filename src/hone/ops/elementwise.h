#pragma once

#include <span>

#include "hone/kernels/options.h"
#include "hone/ops/context.h"

// Operations that treat each token's row alone.
namespace hone::ops {

using kernels::Activation;
using kernels::NormKind;

// Rows of `table`, as fp32.
Tensor embed(const Context& context, const Tensor& table, std::span<const int32_t> ids);

struct Norm {
  NormKind kind = NormKind::kRms;
  double eps = 0;
  Tensor weight;
  Tensor bias;            // May be undefined.
  bool adds_one = false;  // Scales by 1 + weight, as in Gemma.
};

// A weight narrower than the rows normalises each head of its width alone.
Tensor norm(const Context& context, const Tensor& x, const Norm& layer);

// Each token's angles, [tokens, pairs].
struct Rotation {
  Tensor cos;
  Tensor sin;
  int64_t head_size = 0;  // If it is more than twice the pairs, the rest is not turned.

  static Rotation at(std::span<const int32_t> positions, std::span<const float> frequencies,
                     double amplitude = 1, int64_t head_size = 0);
  Rotation to(c10::Device device) const { return {cos.to(device), sin.to(device), head_size}; }
};

// Rotary position embedding. Element i of each head pairs with element i + pairs.
Tensor rotate(const Context& context, const Tensor& x, const Rotation& rotation);

// f(x), times `up` if that is defined.
Tensor activate(const Context& context, Activation kind, const Tensor& x, const Tensor& up = {});

// The mask is a function of the context's noise and `site`, so recomputing draws it again.
// x may be the columns from `first_column` on of wider rows.
Tensor dropout(const Context& context, const Tensor& x, double rate, uint64_t site,
               int64_t first_column = 0);
std::vector<uint64_t> dropout_keys(const Context& context, uint64_t site, int64_t first_column = 0);

}  // namespace hone::ops
