#include "hone/backends/cuda/driver.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_runtime_api.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "hone/backends/cuda/module/launch.h"
#include "hone/base/error.h"

namespace hone::backends::cuda {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw Error("CUDA: {}", cudaGetErrorString(status));
}

class CudaDriver final : public Driver {
 public:
  std::vector<Card> cards() override {
    int count = 0;
    check(cudaGetDeviceCount(&count));
    std::vector<Card> all;
    for (int index = 0; index < count; ++index) {
      cudaDeviceProp card{};
      check(cudaGetDeviceProperties(&card, index));
      all.push_back(
          {card.name, static_cast<int64_t>(card.totalGlobalMem), card.major >= 8, card.major >= 9});
    }
    return all;
  }

  at::Device select(int index) override {
    card_ = static_cast<c10::DeviceIndex>(index);
    at::globalContext().lazyInitDevice(at::kCUDA);
    c10::cuda::set_device(card_);
    // Otherwise cuBLAS may add a product's parts in 16 bits.
    at::globalContext().setAllowBF16ReductionCuBLAS(false);
    at::globalContext().setAllowFP16ReductionCuBLAS(false);
    return {at::kCUDA, card_};
  }

  void launch(const kernels::gpu::Call& call) override {
    check(cudaSetDevice(card_));  // This module has a copy of CUDA's runtime to itself.
    check(backends::cuda::launch(call, c10::cuda::getCurrentCUDAStream(card_)));
  }

  std::function<void()> capture(const std::function<void()>& work) override {
    // A graph's memory is its own, and what libtorch has cached cannot be freed during a capture.
    constexpr size_t kRoom = size_t{2} << 30;
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    if (free < kRoom) c10::cuda::CUDACachingAllocator::emptyCache();
    // The default stream cannot capture, and cuBLAS keeps a workspace for each other one.
    static const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool(false, card_);
    const c10::cuda::CUDAStreamGuard guard(stream);
    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    graph->capture_begin({0, 0}, cudaStreamCaptureModeRelaxed);
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    graph->capture_end();
    if (failure) std::rethrow_exception(failure);
    return [graph] { graph->replay(); };
  }

  Tensor pinned(const Tensor& values) override { return values.pin_memory(); }

  int64_t peak_memory() override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(card_).allocated_bytes[0].peak;
  }
  void reset_peak_memory() override { c10::cuda::CUDACachingAllocator::resetPeakStats(card_); }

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
