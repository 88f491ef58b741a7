#pragma once

#include "hone/kernels/quantized.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/gpu/driver.h"
#include "hone/ops/softmax.h"

// The operations of the same names in ops, on hone's own GPU kernels.
namespace hone::ops::gpu {

Tensor norm(const Tensor& x, const Norm& layer);
Tensor rotate(const Tensor& x, const Rotation& rotation);
Tensor activate(Activation kind, const Tensor& x, const Tensor& up);
Tensor dropout(const Tensor& x, std::span<const uint64_t> keys, double rate);
void softmax_cross_entropy(const Tensor& logits, const Predictions& predictions);
// `out` is fp32 or bf16.
void expand(const kernels::QuantizedMatrix& matrix, const Tensor& out);
void adamw(const kernels::AdamWStep& step, const Tensor& grad, const Tensor& weight,
           const Tensor& mean, const Tensor& variance);

}  // namespace hone::ops::gpu
