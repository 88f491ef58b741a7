#pragma once

#include <chrono>
#include <string>

#include "hone/kernels/gpu/programs.h"
#include "hone/ops/context.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

// The fused paths on a GPU.
namespace hone::ops::gpu {

struct Card {
  std::string name;
  int64_t memory = 0;
  bool has_bf16 = false;
};

// What only a GPU's own libraries can do. The module hone-cuda.so has one, so that nothing else
// depends on how hone was built.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  // After this call, a process that is forked cannot use a GPU.
  virtual std::vector<Card> cards() = 0;
  // The card on which this process computes from now on.
  virtual at::Device select(int index) = 0;
  // In order with libtorch's own work on the card.
  virtual void launch(const kernels::gpu::Program& program, int64_t blocks) = 0;
  // NCCL. Without it, `backend` stays null.
  virtual void join(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                    std::chrono::seconds timeout, c10::intrusive_ptr<c10d::Backend>& backend) = 0;
};

extern "C" Driver* hone_gpu_driver();

// Null in a build without CUDA.
Driver* driver();

enum class Kernel {
  kNorm,
  kRotate,
  kActivate,
  kDropout,
  kExpand,
  kProduct,
  kCrossEntropy,
  kAttention,
  kAdamW
};

// Whether x is on a GPU and the kernel is to be used.
bool uses(Kernel kernel, const Context& context, const Tensor& x);
// Leaves that operation to its reference.
void turn_off(Kernel kernel);

}  // namespace hone::ops::gpu
