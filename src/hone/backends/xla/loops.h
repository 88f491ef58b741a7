#pragma once

#include <functional>

#include "hone/backends/xla/lazy_tensor.h"

// Loops within a program, which keep it short and its temporary memory small.
namespace hone::backends::xla {

// carries = body(i, carries) for each i from `begin` to before `end`. All three are single int32
// numbers. The body is traced once, and autograd does not see the loop.
using LoopBody = std::function<Tensors(const Tensor& i, const Tensors& carries)>;
Tensors loop(const Tensor& begin, const Tensor& end, const Tensors& carries, const LoopBody& body);

// The same for each i below `count`. What the body gives beyond the carries is stacked, and follows
// them in the result. With `end`, it stops there, and the other elements are zeros.
Tensors scan(int64_t count, const Tensors& carries, const LoopBody& body, const Tensor& end = {});

// Along the first dimension, by such an i.
Tensor element_at(const Tensor& stack, const Tensor& i);
Tensor with_element(const Tensor& stack, const Tensor& i, const Tensor& element);

// x = body(i, x) for each i below `count`, from the last down with `reverse`. Every call is traced.
// Neighbours that differ only in the tensors they use become one loop, and whatever tensor a call
// changes or leaves behind is a result of that loop.
Tensor fold(int64_t count, bool reverse, const Tensor& x,
            const std::function<Tensor(int64_t, const Tensor&)>& body);

}  // namespace hone::backends::xla
