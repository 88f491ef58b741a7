#include "hone/backends/cuda/driver.h"

#include <ATen/Context.h>
#include <c10/cuda/CUDAFunctions.h>
#include <cuda_runtime_api.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "hone/backends/cuda/module/launch.h"
#include "hone/base/error.h"

namespace hone::backends::cuda {
namespace {

class CudaDriver final : public Driver {
 public:
  std::vector<Card> cards() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess) return {};
    std::vector<Card> all;
    for (int index = 0; index < count; ++index) {
      cudaDeviceProp card{};
      cudaGetDeviceProperties(&card, index);
      all.push_back({card.name, static_cast<int64_t>(card.totalGlobalMem), card.major >= 8});
    }
    return all;
  }

  at::Device select(int index) override {
    card_ = static_cast<c10::DeviceIndex>(index);
    at::globalContext().lazyInitDevice(at::kCUDA);
    c10::cuda::set_device(card_);
    return {at::kCUDA, card_};
  }

  void launch(const kernels::gpu::Program& program, int64_t blocks) override {
    if (const char* error = backends::cuda::launch(program, blocks, card_))
      throw Error("CUDA: {}", error);
  }

#ifdef USE_C10D_NCCL
  void join(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
            std::chrono::seconds timeout, c10::intrusive_ptr<c10d::Backend>& backend) override {
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = timeout;
    backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, size, options);
  }
#else
  void join(const c10::intrusive_ptr<c10d::Store>& /*store*/, int /*rank*/, int /*size*/,
            std::chrono::seconds /*timeout*/,
            c10::intrusive_ptr<c10d::Backend>& /*backend*/) override {}
#endif

 private:
  c10::DeviceIndex card_ = 0;
};

}  // namespace
}  // namespace hone::backends::cuda

hone::backends::cuda::Driver* hone::backends::cuda::hone_gpu_driver() {
  static hone::backends::cuda::CudaDriver driver;
  return &driver;
}
