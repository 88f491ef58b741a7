#pragma once

#include <variant>

#include "hone/backends/cuda/kernels/cross_entropy.h"
#include "hone/backends/cuda/kernels/elementwise.h"
#include "hone/backends/cuda/kernels/norm.h"
#include "hone/backends/cuda/kernels/norm_rotate.h"
#include "hone/backends/cuda/kernels/paged.h"
#include "hone/backends/cuda/kernels/sample.h"
#include "hone/backends/cuda/kernels/weights.h"

namespace hone::kernels::gpu {

using Program = std::variant<Norm, NormBackward, ColumnSums, Rotate, NormRotate, NormRotateBackward,
                             Activate, Dropout, RandomBits, CrossEntropy, Copy, Expand, AdamW,
                             PagedStore, PagedAttention, MergeSplits, Sample>;

struct Call {
  Program program;
  int64_t blocks = 0;
  int threads = kMostThreads;  // A multiple of kWarp.
  bool is_wide = true;
  int64_t bytes = 0;  // Of the tensors that it reads and writes.
};

}  // namespace hone::kernels::gpu
