#pragma once

namespace hone::backends::cuda {

// NVIDIA's GPUs that CUDA_VISIBLE_DEVICES leaves visible, by the driver's management library. That
// needs no build with CUDA, and does not start CUDA, so a process that is forked later still can.
int count_visible_gpus();

}  // namespace hone::backends::cuda
