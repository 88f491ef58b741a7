#include "hone/backends/cuda/module/launch.h"

namespace hone::backends::cuda {
namespace {

using kernels::gpu::kMostThreads;
using kernels::gpu::kWarp;

struct Block {
  int64_t index;
  int thread;
  int threads;

  __device__ void sync() const { __syncthreads(); }

  __device__ float* shared() const {
    __shared__ float values[kernels::gpu::kSharedFloats];
    return values;
  }

  // Every thread gets the same bits.
  template <class Combine>
  __device__ float reduce(float value, Combine combine) const {
    __shared__ float warps[kMostThreads / kWarp];
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
    }
    if (thread % kWarp == 0) warps[thread / kWarp] = value;
    sync();
    value = warps[0];
    for (int warp = 1; warp < threads / kWarp; ++warp) value = combine(value, warps[warp]);
    sync();  // Before the next call writes.
    return value;
  }

  __device__ float sum(float value) const {
    return reduce(value, [](float a, float b) { return a + b; });
  }
  __device__ float max(float value) const {
    return reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }
};

template <int N, class Program>
__global__ void __launch_bounds__(kMostThreads) run(const __grid_constant__ Program program) {
  program.template run<N>(
      Block{blockIdx.x, static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)});
}

struct Launcher {
  const kernels::gpu::Call& call;
  cudaStream_t stream;

  template <class Program>
  void operator()(const Program& program) const {
    const auto kernel = call.is_wide ? run<kernels::gpu::kWide, Program> : run<1, Program>;
    kernel<<<static_cast<unsigned>(call.blocks), call.threads, 0, stream>>>(program);
  }
};

}  // namespace

cudaError_t launch(const kernels::gpu::Call& call, cudaStream_t stream) {
  std::visit(Launcher{call, stream}, call.program);
  return cudaGetLastError();
}

}  // namespace hone::backends::cuda
