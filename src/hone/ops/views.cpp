#include "hone/ops/views.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "hone/base/error.h"

namespace hone::ops {

using kernels::Type;

namespace {

void require_cpu(const Tensor& tensor) {
  require(tensor.is_cpu(), "a CPU kernel was given a tensor on another device");
}

}  // namespace

at::ScalarType scalar_type_of(Type type) {
  if (type == Type::kFloat32) return at::kFloat;
  return type == Type::kBFloat16 ? at::kBFloat16 : at::kHalf;
}

kernels::Matrix matrix_of(const Tensor& tensor) {
  require_cpu(tensor);
  require(tensor.dim() == 2, "a kernel needs a matrix, not {} dimensions", tensor.dim());
  // libtorch leaves any stride on a dimension of size 1.
  const int64_t col_stride = tensor.size(1) == 1 ? 1 : tensor.stride(1);
  require(col_stride == 1 || tensor.stride(0) == 1,
          "a kernel needs a matrix with contiguous rows or columns");
  for (const Type type : {Type::kFloat32, Type::kBFloat16, Type::kFloat16}) {
    if (scalar_type_of(type) != tensor.scalar_type()) continue;
    return {tensor.const_data_ptr(), type,      tensor.size(0), tensor.size(1),
            tensor.stride(0),        col_stride};
  }
  throw Error("no kernel reads {}", c10::toString(tensor.scalar_type()));
}

kernels::Rows rows_of(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  require_cpu(tensor);
  require(tensor.dim() == 2 && (tensor.stride(1) == 1 || tensor.size(1) == 1),
          "a kernel needs a matrix with contiguous rows");
  return {tensor.data_ptr<float>(), tensor.size(0), tensor.size(1), tensor.stride(0)};
}

float* floats_of(const Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  require_cpu(tensor);
  require(tensor.is_contiguous(), "a kernel needs a contiguous tensor");
  return tensor.data_ptr<float>();
}

Tensor new_floats(at::IntArrayRef sizes) { return at::empty(sizes, at::kFloat); }

Tensor index_tensor(std::span<const int32_t> values) {
  Tensor tensor = at::empty({std::ssize(values)}, at::kLong);
  std::ranges::copy(values, tensor.data_ptr<int64_t>());
  return tensor;
}

Tensor float_tensor(std::span<const float> values) {
  Tensor tensor = new_floats({std::ssize(values)});
  std::ranges::copy(values, tensor.data_ptr<float>());
  return tensor;
}

}  // namespace hone::ops
