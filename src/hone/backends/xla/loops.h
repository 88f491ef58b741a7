#pragma once

#include <functional>

#include "hone/backends/xla/lazy_tensor.h"

// Loops within a program, which keep it short and its temporary memory small.
namespace hone::backends::xla {

// x = body(i, x) for each i below `count`, from the last down with `reverse`. Every call is traced.
// Neighbours that differ only in the tensors they use become one loop, and whatever tensor a call
// changes or leaves behind is a result of that loop.
Tensor fold(int64_t count, bool reverse, const Tensor& x,
            const std::function<Tensor(int64_t, const Tensor&)>& body);

// From one block of each of `blocked`, and all of `shared`, to that block of each result.
using BlockFunction = std::function<Tensors(const Tensors& blocks, const Tensors& shared)>;

// Applies a function to the blocks along the first dimension, one after another. Only the first
// result has a gradient. The backward pass computes each block again, and reaches the first of
// `blocked`, all of `shared`, and `parameters`, which are those that the function uses by itself.
Tensors map_blocks(const BlockFunction& function, const Tensors& blocked, const Tensors& shared,
                   const Tensors& parameters);

}  // namespace hone::backends::xla
