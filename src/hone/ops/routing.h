#pragma once

#include <functional>

#include "hone/ops/context.h"

// Sending tokens to experts and back.
namespace hone::ops {

// A route is a token at one of its experts. Routes are sorted by expert, and then by token. A back
// end's lanes each sort their own.
class Routes {
 public:
  // `chosen` is [tokens, experts per token] of int64, and holds the experts' numbers.
  Routes(const Backend& backend, const Tensor& chosen, int64_t experts);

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

  const Backend* backend_;
  int64_t lanes_ = 1;
  Tensor choices_;  // [routes]: places in the flattened `chosen`.
  Tensor tokens_;   // [routes]
  Tensor routes_;   // [tokens, experts per token]
  Tensor counts_;
};

// make() times `factors`, which is [rows, 1]. The backward pass calls make() again.
Tensor scale_rows(const std::function<Tensor()>& make, const Tensor& factors);

}  // namespace hone::ops
