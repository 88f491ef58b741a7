#include "hone/backends/cpu/views.h"

#include "hone/base/error.h"

namespace hone::backends::cpu {

using kernels::Type;

namespace {

void require_cpu(const Tensor& tensor) {
  require(tensor.is_cpu(), "a CPU kernel was given a tensor on another device");
}

}  // namespace

kernels::Matrix matrix_of(const Tensor& tensor) {
  require_cpu(tensor);
  require(tensor.dim() == 2, "a kernel needs a matrix, not {} dimensions", tensor.dim());
  // libtorch leaves any stride on a dimension of size 1.
  const int64_t col_stride = tensor.size(1) == 1 ? 1 : tensor.stride(1);
  require(col_stride == 1 || tensor.stride(0) == 1,
          "a kernel needs a matrix with contiguous rows or columns");
  for (const Type type : {Type::kFloat32, Type::kBFloat16, Type::kFloat16}) {
    if (ops::scalar_type_of(type) != tensor.scalar_type()) continue;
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

std::span<const uint64_t> keys_of(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  require_cpu(tensor);
  return {static_cast<const uint64_t*>(tensor.const_data_ptr()),
          static_cast<size_t>(tensor.numel())};
}

}  // namespace hone::backends::cpu
