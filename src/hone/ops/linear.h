#pragma once

#include <memory>
#include <optional>
#include <span>

#include "hone/ops/context.h"

namespace hone::ops {

// Adds scale * dropout(x) A^T B^T to a linear layer.
struct Adapter {
  Tensor a;  // [rank, in]
  Tensor b;  // [out, rank]
  double scale = 1;
  double dropout = 0;
  uint64_t site = 0;  // Tells this dropout's masks from all others.
};

struct PackedWeight;

struct Linear {
  Tensor weight;            // fp32, or if frozen also bf16 or fp16.
  Tensor bias;              // May be undefined.
  bool transposed = false;  // The weight is [in, out], as in GPT-2, and not [out, in].
  std::optional<Adapter> adapter;
  std::shared_ptr<const PackedWeight> packed;

  int64_t inputs() const { return weight.size(transposed ? 0 : 1); }
  int64_t outputs() const { return weight.size(transposed ? 1 : 0); }
  Tensor out_by_in() const { return transposed ? weight.t() : weight; }
  Tensors parameters() const;

  // Lays out a weight that will not change again for the forward and the backward product.
  void pack(Precision precision);
};

// Each layer applied to x. Their backward passes share one sum for x's gradient.
Tensors linear(const Context& context, const Tensor& x, std::span<const Linear> layers);

// layer(x) + residual, which may be undefined.
Tensor linear(const Context& context, const Tensor& x, const Linear& layer,
              const Tensor& residual = {});

}  // namespace hone::ops
