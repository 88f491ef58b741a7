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

// The bits of the weights in products of integers, or 0 for products in the context's precision.
// See ops/int8.h.
struct IntegerProducts {
  uint8_t layer_bits = 0;  // 8, or outside training 4.
  uint8_t head_bits = 0;   // 8
};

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
  IntegerProducts integers;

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
  Context with(IntegerProducts products) const {
    Context changed = *this;
    changed.integers = products;
    return changed;
  }
  // In which a head is a linear layer like any other.
  Context for_head() const { return with({integers.head_bits, integers.head_bits}); }
  Context for_inference() const {
    return {.precision = precision, .backend = backend, .integers = integers};
  }
  // The same back end, in fp32 and without dropout.
  Context exact() const { return {.backend = backend}; }
};

}  // namespace hone::ops
