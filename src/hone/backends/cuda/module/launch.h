#pragma once

#include "hone/backends/cuda/kernels.h"

namespace hone::backends::cuda {

// On the default stream, which is libtorch's too. Gives CUDA's error, or null.
const char* launch(const kernels::gpu::Program& program, int64_t blocks, int card);

}  // namespace hone::backends::cuda
