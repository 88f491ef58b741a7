#pragma once

#include <functional>

#include "hone/ops/context.h"

// Sending tokens to experts and back.
namespace hone::ops {

// A route is a token at one of its experts. Routes are sorted by expert, and then by token. A back
// end's lanes each sort their own.
//
// Where lanes divide the experts, each sees the tokens of all its neighbours. Their routes to the
// experts of other lanes come last, are not counted, and have 0 in sorted().
class Routes {
 public:
  // `own` is [tokens, experts per token] of int64, and holds the chosen experts' numbers.
  Routes(const Backend& backend, const Tensor& own, int64_t experts);

  // [experts] or [lanes, experts], of int64: how many routes each has.
  const Tensor& counts() const { return counts_; }

  // [tokens, width] to [routes, width].
  Tensor dispatch(const Tensor& x) const;
  // [routes, width] to [tokens, width], as the sum over each token's routes.
  Tensor combine(const Tensor& y) const;
  // [tokens, experts per token] to [routes, 1].
  Tensor sorted(const Tensor& values) const;
  // The context in which each route has its token's dropout.
  Context context_for(Context context) const;

 private:
  Tensor gathered(const Tensor& x) const;
  Tensor summed(const Tensor& y) const;

  Tensor rows_of(const Tensor& x, const Tensor& rows) const;
  // From each lane's rows to those of all its neighbours, and back as their sum.
  Tensor with_neighbours(const Tensor& x) const;
  Tensor sum_over_neighbours(const Tensor& y) const;

  const Backend* backend_;
  int64_t lanes_ = 1;
  int64_t neighbours_ = 1;  // A lane is one of its own.
  Tensor is_foreign_;       // Shaped like `routes_`, or undefined.
  Tensor choices_;          // [routes]: places among the flattened choices.
  Tensor tokens_;           // [routes]
  Tensor routes_;           // [tokens, experts per token]
  Tensor counts_;
};

// make() times `factors`, which is [rows, 1]. The backward pass calls make() again.
Tensor scale_rows(const std::function<Tensor()>& make, const Tensor& factors);

}  // namespace hone::ops
