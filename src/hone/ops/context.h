#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "hone/kernels/matrix.h"
#include "hone/ops/tensor.h"

// Differentiable operations on fp32 activations, one row per token. Each exists twice: a reference
// in plain ATen, which defines it, and a fused path on the kernels.
namespace hone::ops {

using Precision = kernels::Type;

struct Context {
  Precision precision = Precision::kFloat32;  // What the factors of products are rounded to.
  bool fused = true;
  // The factor that the backward pass will start with. An op that computes gradients ahead of
  // time applies it early, so that they do not underflow in fp16.
  double loss_scale = 1;
  // A dropout key for each row. Null outside training, which turns dropout off.
  std::shared_ptr<const std::vector<uint64_t>> noise;

  bool fuses(const Tensor& input) const { return fused && input.is_cpu(); }
  bool drops(double rate) const { return noise != nullptr && rate > 0; }
};

// Sets the threads of libtorch and the kernels, and gives tensors their memory from the arena.
// Throws InputError if HONE_ISA names no instruction set of this CPU.
void start_runtime(int threads);

}  // namespace hone::ops
