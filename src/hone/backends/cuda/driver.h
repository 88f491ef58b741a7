#pragma once

#include <chrono>
#include <string>

#include "hone/backends/cuda/kernels.h"
#include "hone/ops/backend.h"

namespace hone::backends::cuda {

struct Card {
  std::string name;
  int64_t memory = 0;
  bool has_bf16 = false;
};

// What only a GPU's own libraries can do. The module hone-cuda.so has one, so that nothing else
// depends on how hone was built.
class Driver : public ops::Collectives {
 public:
  // After this call, a process that is forked cannot use a GPU.
  virtual std::vector<Card> cards() = 0;
  // The card on which this process computes from now on.
  virtual at::Device select(int index) = 0;
  // In order with libtorch's own work on the card.
  virtual void launch(const kernels::gpu::Program& program, int64_t blocks) = 0;
};

extern "C" Driver* hone_gpu_driver();

// Null in a build without CUDA.
Driver* driver();

}  // namespace hone::backends::cuda
