#include "hone/ops/host_tensors.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "hone/base/error.h"

namespace hone::ops {
namespace {

template <class Stored, class Given>
Tensor copied(std::span<const Given> values) {
  Tensor tensor = at::empty({std::ssize(values)}, c10::CppTypeToScalarType<Stored>::value);
  std::ranges::copy(values, tensor.data_ptr<Stored>());
  return tensor;
}

}  // namespace

Tensor new_floats(at::IntArrayRef sizes) { return at::empty(sizes, at::kFloat); }

float* floats_of(const Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  require(tensor.is_cpu() && tensor.is_contiguous(), "a tensor is not contiguous in main memory");
  return tensor.data_ptr<float>();
}

Tensor index_tensor(std::span<const int32_t> values) { return copied<int64_t>(values); }
Tensor key_tensor(std::span<const uint64_t> keys) { return copied<int64_t>(keys); }
Tensor float_tensor(std::span<const float> values) { return copied<float>(values); }
Tensor double_tensor(std::span<const double> values) { return copied<double>(values); }

at::ScalarType scalar_type_of(Precision precision) {
  if (precision == Precision::kFloat32) return at::kFloat;
  return precision == Precision::kBFloat16 ? at::kBFloat16 : at::kHalf;
}

Precision precision_of(const Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  if (type == at::kFloat) return Precision::kFloat32;
  require(type == at::kBFloat16 || type == at::kHalf, "no kernel takes {}", c10::toString(type));
  return type == at::kBFloat16 ? Precision::kBFloat16 : Precision::kFloat16;
}

}  // namespace hone::ops
