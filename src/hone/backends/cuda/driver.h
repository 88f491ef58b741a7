#pragma once

#include <chrono>
#include <string>

#include "hone/ops/backend.h"

namespace hone::kernels::gpu {
struct Call;
}

namespace hone::backends::cuda {

struct Card {
  std::string name;
  int64_t memory = 0;
  bool has_bf16 = false;
  bool is_hopper_or_later = false;
};

// What only a GPU's own libraries can do. The module hone-cuda.so has one, so that nothing else
// depends on how hone was built.
class Driver : public ops::Collectives {
 public:
  // An Error with CUDA's message if it cannot start. After this call, a process that is forked
  // cannot use a GPU.
  virtual std::vector<Card> cards() = 0;
  // The card on which this process computes from now on.
  virtual at::Device select(int index) = 0;
  // In order with libtorch's own work on the card.
  virtual void launch(const kernels::gpu::Call& call) = 0;
  // Records the launches of `work` as a CUDA graph, and runs none. The result runs them all.
  virtual std::function<void()> capture(const std::function<void()>& work) = 0;
  // A copy in main memory that the card can fetch while the host goes on.
  virtual Tensor pinned(const Tensor& values) = 0;
  // The most that tensors on the card have taken at once.
  virtual int64_t peak_memory() = 0;
  virtual void reset_peak_memory() = 0;
};

extern "C" Driver* hone_gpu_driver();

inline constexpr const char* kHowToGetCuda =
    "put nvcc on PATH, and install it again with pip or build it with `make build CUDA=1`";

// Null in a build without CUDA.
Driver* driver();

}  // namespace hone::backends::cuda
