#pragma once

#include <cuda_runtime_api.h>

#include "hone/backends/cuda/kernels/program.h"

namespace hone::backends::cuda {

cudaError_t launch(const kernels::gpu::Call& call, cudaStream_t stream);

}  // namespace hone::backends::cuda
