#pragma once

#include <functional>
#include <memory>

#include "hone/base/files.h"
#include "hone/ops/tensor.h"

// Tensors that need not be in memory.
namespace hone::model {

// A tensor that is made only when it is needed, so that a model need not fit in memory.
struct LazyTensor {
  std::vector<int64_t> shape;
  at::ScalarType type = at::kFloat;
  std::function<Tensor()> make;
  bool is_made = false;  // So that make() costs neither time nor memory.

  static LazyTensor of(const Tensor& tensor) {
    return {tensor.sizes().vec(), tensor.scalar_type(), [tensor] { return tensor; }, true};
  }
};

using LazyTensors = std::map<std::string, LazyTensor>;

// The context and the deleter of a tensor's storage that lies in a mapped file.
using Mapping = std::shared_ptr<const MappedFile>;
void release_mapping(void* mapping);

// Takes a tensor that lies in a mapped file out of resident memory. It stays readable.
void evict(const Tensor& tensor);

}  // namespace hone::model
