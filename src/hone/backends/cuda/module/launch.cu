#include "hone/backends/cuda/module/launch.h"

namespace hone::backends::cuda {
namespace {

constexpr int kWarp = 32;

struct Block {
  static constexpr int threads = 256;

  int64_t index;
  int thread;

  // Every thread gets the same bits.
  template <class Combine>
  __device__ float reduce(float value, Combine combine) const {
    __shared__ float warps[threads / kWarp];
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
    }
    if (thread % kWarp == 0) warps[thread / kWarp] = value;
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < threads / kWarp; ++warp) value = combine(value, warps[warp]);
    __syncthreads();  // Before the next call writes.
    return value;
  }

  __device__ float sum(float value) const {
    return reduce(value, [](float a, float b) { return a + b; });
  }
  __device__ float max(float value) const {
    return reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }
};

template <class Program>
__global__ void __launch_bounds__(Block::threads) run(const __grid_constant__ Program program) {
  program(Block{blockIdx.x, static_cast<int>(threadIdx.x)});
}

struct Launcher {
  unsigned blocks;

  template <class Program>
  void operator()(const Program& program) const {
    run<<<blocks, Block::threads>>>(program);
  }
};

}  // namespace

const char* launch(const kernels::gpu::Program& program, int64_t blocks, int card) {
  cudaSetDevice(card);
  std::visit(Launcher{static_cast<unsigned>(blocks)}, program);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace hone::backends::cuda
