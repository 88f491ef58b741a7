#pragma once

#include "hone/kernels/gpu/programs.h"

namespace hone::cuda {

// On the default stream, which is libtorch's too. Gives CUDA's error, or null.
const char* launch(const kernels::gpu::Program& program, int64_t blocks, int card);

}  // namespace hone::cuda
