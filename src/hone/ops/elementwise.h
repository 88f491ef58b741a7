#pragma once

#include <array>

#include "hone/ops/context.h"

// Operations that treat each token's row alone. x is [rows, width].
namespace hone::ops {

struct Norm {
  NormKind kind = NormKind::kRms;
  double eps = 0;
  Tensor weight;          // [width]
  Tensor bias;            // [width], or undefined
  bool adds_one = false;  // Scales by 1 + weight, as in Gemma.

  // The same norm without adds_one, as back ends take it.
  Norm with_whole_weight() const { return adds_one ? Norm{kind, eps, weight.add(1), bias} : *this; }
};

// A weight narrower than the rows normalises each head of its width alone.
Tensor norm(const Context& context, const Tensor& x, const Norm& layer);

// norm(x), and x again for the residual stream to go on from. A back end can then add up x's two
// gradients in the norm's own pass.
Tensors norm_with_skip(const Context& context, const Tensor& x, const Norm& layer);

// Each token's angles.
struct Rotation {
  Tensor cos;             // [tokens, pairs]
  Tensor sin;             // [tokens, pairs]
  int64_t head_size = 0;  // If it is more than twice the pairs, the rest is not turned.

  // `positions` is [tokens], and `frequencies` is [pairs].
  static Rotation at(const Tensor& positions, const Tensor& frequencies, double amplitude = 1,
                     int64_t head_size = 0);
};

// Rotary position embedding. Element i of each head pairs with element i + pairs.
Tensor rotate(const Context& context, const Tensor& x, const Rotation& rotation);

// The same for attention's queries and keys. The third, its values, is only passed on.
Tensors rotate_projections(const Context& context, const Tensors& projections,
                           const Rotation& rotation);

// The same after a norm of the queries and one of the keys.
Tensors norm_and_rotate(const Context& context, const Tensors& projections,
                        const std::array<Norm, 2>& norms, const Rotation& rotation);

// f(x), times `up` if that is defined.
Tensor activate(const Context& context, Activation kind, const Tensor& x, const Tensor& up = {});

// The mask is a function of the context's noise and `site`, so recomputing draws it again.
// x may be the columns from `first_column` on of wider rows.
Tensor dropout(const Context& context, const Tensor& x, double rate, uint64_t site,
               int64_t first_column = 0);
// [rows] of int64, for is_kept().
Tensor dropout_keys(const Context& context, uint64_t site, int64_t first_column = 0);
// is_kept() on tensors, which are broadcast together.
Tensor dropout_mask(const Tensor& keys, const Tensor& columns, double rate);

}  // namespace hone::ops
