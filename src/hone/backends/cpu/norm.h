#pragma once

#include "hone/backends/cpu/kernels/matmul.h"
#include "hone/backends/cpu/kernels/rowwise.h"
#include "hone/backends/cpu/views.h"
#include "hone/ops/autograd.h"
#include "hone/ops/elementwise.h"

namespace hone::backends::cpu {

// A norm of some rows, with what its backward pass needs.
class NormOfRows {
 public:
  NormOfRows(Tensor x, ops::Norm layer)
      : x_(std::move(x)), layer_(std::move(layer)), statistics_(new_floats({x_.size(0), 2})) {}

  kernels::cpu::Norm problem() const {
    return {rows_of(x_), floats_of(layer_.weight), floats_of(layer_.bias), layer_.kind,
            rows_of(statistics_)};
  }
  float eps() const { return static_cast<float>(layer_.eps); }

  // Adds to the weight's and the bias's gradients too. `x_grad` may be `out_grad`.
  void backward(const Tensor& out_grad, const Tensor& x_grad, const Tensor& skip_grad = {}) const {
    const auto gradient = [](const Tensor& parameter) {
      return ops::is_trained(parameter) ? floats_of(ops::gradient_of(parameter)) : nullptr;
    };
    if (float* sums = gradient(layer_.bias)) kernels::cpu::add_column_sums(rows_of(out_grad), sums);
    kernels::cpu::norm_backward(problem(), rows_of(out_grad), rows_of(x_grad),
                                gradient(layer_.weight), rows_of(skip_grad));
  }

 private:
  Tensor x_;
  ops::Norm layer_;
  Tensor statistics_;
};

}  // namespace hone::backends::cpu
