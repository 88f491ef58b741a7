#pragma once

#include <functional>
#include <optional>
#include <string>

#include "hone/base/files.h"
#include "hone/ops/tensor.h"

namespace hone::model {

// Read-only views of the mapped file, which stays mapped while any of them lives. A file that is
// cut short or malformed is an InputError.
NamedTensors read_safetensors(const fs::path& path);

// Takes a tensor that lies in a mapped file out of resident memory. It stays readable.
void evict(const Tensor& tensor);

// A tensor that is made only when it is needed, so that a model need not fit in memory.
struct LazyTensor {
  std::vector<int64_t> shape;
  at::ScalarType type = at::kFloat;
  std::function<Tensor()> make;

  static LazyTensor of(const Tensor& tensor) {
    return {tensor.sizes().vec(), tensor.scalar_type(), [tensor] { return tensor; }};
  }
};

using LazyTensors = std::map<std::string, LazyTensor>;

std::string write_lazily(const fs::path& path, const LazyTensors& tensors,
                         std::optional<at::ScalarType> stored_as = {});

// Returns the file's checksum. With `stored_as`, tensors are converted one at a time.
std::string write_safetensors(const fs::path& path, const NamedTensors& tensors,
                              std::optional<at::ScalarType> stored_as = {});

}  // namespace hone::model
