#pragma once

#include <functional>
#include <optional>
#include <span>

#include "hone/ops/adapter.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/tensor_parallel.h"

namespace hone::ops {

struct Linear {
  Weight weight;
  Tensor bias;  // [out], or undefined
  std::optional<Adapter> adapter;
  std::optional<TpShard> shard;  // If set, the tensors are only that part of the layer.

  int64_t inputs() const { return weight.inputs(); }
  int64_t outputs() const { return weight.outputs(); }
  bool is_sharded_by(TpShard::Kind kind) const { return shard && shard->kind == kind; }
  void remove_adapter();
};

// Those that may be trained. Some are undefined.
Tensors tensors_of(std::span<const Linear> layers);

// Ways for a caller to save a back end memory or time. Neither changes a gradient.
struct RematHints {
  std::function<Tensor()> remake_input;  // Called in the backward pass, in place of keeping x.
  bool output_unread = false;            // The outputs only start a backward pass.
};

// Each layer applied to x, which is [rows, in]. Their backward passes share one sum for x's
// gradient.
Tensors linear(const Context& context, const Tensor& x, std::span<const Linear> layers,
               const RematHints& hints = {});

// layer(x) + residual, which may be undefined.
Tensor linear(const Context& context, const Tensor& x, const Linear& layer,
              const Tensor& residual = {}, const RematHints& hints = {});

// The next two let a back end make the layers' input a row at a time, and never store it. One that
// cannot makes it again in the backward pass if `remakes` is set, and otherwise keeps it.

// Each layer applied to norm(x), and then x again, as norm_with_skip() gives it.
Tensors normed_linear(const Context& context, const Tensor& x, const Norm& norm,
                      std::span<const Linear> layers, bool remakes);

// The arguments of activate().
struct Activated {
  Activation kind;
  Tensor x;
  Tensor up;
  bool remakes = false;
};

// layer(activate(...)) + residual, which may be undefined.
Tensor activated_linear(const Context& context, const Activated& input, const Linear& layer,
                        const Tensor& residual, bool output_unread);

// The first counts[0] rows of x go through layers[0], and so on. `counts` is [layers] of int64. The
// layers have no DoRA, and under tp the caller does the talking.
Tensor grouped_linear(const Context& context, const Tensor& x, std::span<const Linear> layers,
                      const Tensor& counts, const RematHints& hints);

}  // namespace hone::ops
