#pragma once

#include <functional>

#include "hone/ops/tensor.h"

namespace hone::ops {

// From the outputs' gradients to the inputs'; an undefined tensor is no gradient.
using Backward = std::function<Tensors(const Tensors& output_grads)>;

// How it gets them. With kRowsApart, a matrix may be some columns of a wider one.
enum class Gradients { kContiguous, kRowsApart };

// Records that `outputs` were computed from `inputs` and `parameters`, any of which may be
// undefined. `backward` runs once and is then destroyed, with what it captured. It adds the
// parameters' gradients to gradient_of() itself, which saves autograd's pass over each.
Tensors with_backward(Tensors outputs, const Tensors& inputs, const Tensors& parameters,
                      Backward backward, Gradients layout = Gradients::kContiguous);

inline bool is_trained(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

// The parameter's gradient, zeros at first.
Tensor gradient_of(const Tensor& parameter);

// function(x), keeping none of its activations: the backward pass calls it again.
Tensor recompute(const std::function<Tensor(const Tensor&)>& function, const Tensor& x,
                 const Tensors& parameters);

}  // namespace hone::ops
