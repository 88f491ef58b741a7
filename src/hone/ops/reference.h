#pragma once

#include "hone/ops/attention.h"
#include "hone/ops/cross_entropy.h"
#include "hone/ops/divergence.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/update.h"

// Every operation in plain ATen, differentiated by autograd: the definition that the fused paths
// are tested against, and the path for a device without kernels.
namespace hone::ops::reference {

Tensor embed(const Tensor& table, const Tensor& index);
Tensor norm(const Tensor& x, const Norm& layer);
Tensor rotate(const Tensor& x, const Rotation& rotation);
Tensor activate(Activation kind, const Tensor& x, const Tensor& up);
Tensor dropout(const Tensor& x, std::span<const uint64_t> keys, double rate);
Tensor soft_cap(const Tensor& x, double cap);
// The weight, the bias and the adapter's two matrices.
Tensor affine(const Context& context, const Tensor& x, const Linear& layer);
Tensor attention(const Context& context, const Tensor& query, const Tensor& key,
                 const Tensor& value, std::span<const data::Segment> segments,
                 AttentionShape shape);
CrossEntropy cross_entropy(const Context& context, const Tensor& hidden, const Linear& head,
                           std::span<const int32_t> targets, std::span<const float> weights);
Tensor log_probabilities(const Context& context, const Tensor& hidden, const Linear& head,
                         std::span<const int32_t> targets, double temperature);
Divergence divergence(const Context& context, const Tensor& hidden, const Linear& head,
                      const Teacher& teacher, std::span<const float> weights);

double sum_of_squares(const Tensor& values);
void adamw(const AdamWStep& step, const Tensor& grad, const Tensor& weight, const Tensor& mean,
           const Tensor& variance);

}  // namespace hone::ops::reference
