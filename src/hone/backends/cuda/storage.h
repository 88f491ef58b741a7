#pragma once

#include <span>

#include "hone/ops/tensor.h"

// Tensors as parts of a larger one.
namespace hone::backends::cuda {

// Whether it can be moved with set_data(), since no other tensor has its storage.
inline bool is_alone(const Tensor& tensor) { return tensor.storage().use_count() == 1; }

// A view from its first value on, which autograd does not connect with it.
inline Tensor reaching(const Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides) {
  return tensor.variable_data().as_strided(sizes, strides);
}

// Matrices that follow each other in one storage along `dim`, as one. Otherwise undefined.
inline Tensor as_one(std::span<const Tensor> parts, int64_t dim) {
  const Tensor& first = parts[0];
  std::vector<int64_t> sizes = first.sizes().vec();
  sizes[dim] = 0;
  for (const Tensor& part : parts) {
    if (!part.is_alias_of(first) || part.dtype() != first.dtype() ||
        part.strides() != first.strides() ||
        part.storage_offset() != first.storage_offset() + sizes[dim] * first.stride(dim))
      return {};
    sizes[dim] += part.size(dim);
  }
  if (parts.size() > 1 && (first.stride(1) != 1 || sizes[1] > first.stride(0))) return {};
  return reaching(first, sizes, first.strides());
}

// Remembers a storage without keeping its memory.
class StorageMark {
 public:
  explicit StorageMark(const Tensor& tensor) : storage_(tensor.storage().getWeakStorageImpl()) {}

  bool is_gone() const { return storage_.expired(); }
  bool marks(const Tensor& tensor) const {
    return storage_._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl();
  }

 private:
  c10::weak_intrusive_ptr<c10::StorageImpl> storage_;
};

}  // namespace hone::backends::cuda
