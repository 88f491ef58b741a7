#pragma once

#include "hone/ops/options.h"
#include "hone/ops/tensor.h"

// Differentiable operations on activations that have one row for each token. Each checks its
// arguments and leaves the arithmetic to the context's back end.
namespace hone::ops {

class Backend;

// Plain ATen on the CPU, which defines every operation.
const Backend& reference();
// The back end for tensors in main memory. It is the reference until the runtime is started.
const Backend& host();
void set_host(const Backend& backend);

struct Context {
  Precision precision = Precision::kFloat32;  // What the factors of products are rounded to.
  const Backend* backend = &host();
  // The factor that the backward pass will start with. An op that computes gradients ahead of
  // time applies it early, so that they do not underflow in fp16.
  double loss_scale = 1;
  // [rows] of int64: a dropout key for each. Undefined outside training, which turns dropout off.
  Tensor noise;
  int64_t logits_at_once = int64_t{1} << 25;  // For a loss that takes the rows in chunks.
  bool needs_fp32_results = false;            // Even of a back end whose activations are narrower.
  // Linear layers multiply by their weights in 8 bits, in both directions: see ops/int8.h.
  bool has_int8_products = false;

  bool drops(double rate) const { return noise.defined() && rate > 0; }
  // For a back end that can hand on results in 16 bits. fp16's range is too small for that.
  at::ScalarType activation_type() const {
    return precision == Precision::kBFloat16 && !needs_fp32_results ? at::kBFloat16 : at::kFloat;
  }
  Context with_fp32_results() const {
    Context wide = *this;
    wide.needs_fp32_results = true;
    return wide;
  }
  Context without_int8() const {
    Context wide = *this;
    wide.has_int8_products = false;
    return wide;
  }
  Context for_inference() const {
    return {.precision = precision, .backend = backend, .has_int8_products = has_int8_products};
  }
  // The same back end, in fp32 and without dropout.
  Context exact() const { return {.backend = backend}; }
};

}  // namespace hone::ops
